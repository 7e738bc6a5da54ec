//! IBM's ASNCLP scripts for SQL Replication.
//!
//! A script is parsed whole. Its commands about sets then edit an export of the stored definitions, and the result is
//! deployed as a file would be.

mod columns;
pub mod control_tables;
mod edit;
mod parse;
mod parse_registration;
mod parse_set;
mod sources;
#[cfg(test)]
mod tests;
mod words;

pub use edit::{Edited, edit};
pub use sources::Sources;

use super::document::{Entry, Value};
use super::input::on_line;
use capply_sql::control::subscription::SetId;
use capply_sql::{Error, Result};

#[derive(Default)]
pub struct Script {
    pub steps: Vec<Step>,
    /// What is accepted and has no effect, with its line.
    pub notes: Vec<(usize, &'static str)>,
}

pub struct Step {
    pub line: usize,
    /// SET RUN SCRIPT NOW is in force.
    is_now: bool,
    pub action: Action,
}

/// A server's name, and a capture schema on it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub server: String,
    pub schema: String,
}

/// Names of tables and columns are as SQL has them, with their quotes.
pub enum Action {
    CreateCaptureTables(Place),
    CreateApplyTables(Place),
    DropCaptureTables(Place),
    DropApplyTables(Place),
    Register(Place, Vec<String>, Registration),
    Unregister(Place, Vec<String>),
    /// With the control server, if the script has named one.
    Set(Option<String>, SetId, SetChange),
}

#[derive(Clone, Default)]
pub struct Registration {
    /// The table must be registered, and `columns` are added to its own.
    alters: bool,
    is_refresh_only: bool,
    columns: Option<Vec<String>>,
    before_images: bool,
    prefix: Option<String>,
    recaptures: Option<bool>,
    allows_refresh: Option<bool>,
}

/// Settings of a definitions file. `None` takes one out.
type Settings = Vec<(&'static str, Option<Value>)>;

pub enum SetChange {
    Create(Settings),
    Alter(Settings),
    Drop,
    AddMember(NewMember),
    DropMember { table: String, target: Option<String> },
    AddStatement(u32, Entry),
    DropStatements,
}

pub struct NewMember {
    /// All of it that needs no look at the source.
    entry: Entry,
    columns: Columns,
    is_replica: bool,
    /// What it changes in its set.
    settings: Settings,
}

#[derive(PartialEq)]
enum Columns {
    All,
    /// Expressions, each with its name on the target if that is given.
    Include(Vec<(String, Option<String>)>),
    Exclude(Vec<String>),
}

impl Script {
    /// What is to run later could be needed by what runs now, so a script does one or the other.
    pub fn runs_now(&self) -> Result<bool> {
        let is_now = self.steps.first().is_some_and(|step| step.is_now);
        match self.steps.iter().find(|step| step.is_now != is_now) {
            None => Ok(is_now),
            Some(step) => Err(on_line(step.line)(Error::setup(
                "some commands are to run now, and others later",
                "put one SET RUN SCRIPT at the top, or split the script",
            ))),
        }
    }
}
