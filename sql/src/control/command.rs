//! CAPPLY_COMMAND: what running programs have been told.
//!
//! A STOP ends the programs that were running when it was written. A SUSPEND holds for as long as its row is there.
//! Capture deletes a PRUNE when it has pruned.

use super::Schema;
use crate::engine::{Session, Sql};
use crate::{Result, sql};
use jiff::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Capture,
    Apply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Stop,
    Suspend,
    Prune,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    pub verb: Verb,
    /// Empty for all.
    pub qualifier: String,
    requested: Timestamp,
}

fn word(name: impl std::fmt::Debug) -> String {
    format!("{name:?}").to_ascii_uppercase()
}

impl Command {
    pub fn covers(&self, qualifier: &str) -> bool {
        self.qualifier.is_empty() || self.qualifier == qualifier
    }
}

pub fn list(db: &mut dyn Session, schema: &Schema, program: Program) -> Result<Vec<Command>> {
    let query =
        schema.sql("SELECT upper(COMMAND), APPLY_QUAL, REQUESTED FROM ASN.CAPPLY_COMMAND WHERE upper(PROGRAM) = ?");
    let commands = db.query_map(sql!(query, word(program)), |row| {
        let (text, qualifier, requested) = (row.get::<String>()?, row.get()?, row.get()?);
        let verb = [Verb::Stop, Verb::Suspend, Verb::Prune].into_iter().find(|&verb| word(verb) == text.trim());
        Ok(verb.map(|verb| Command { verb, qualifier, requested }))
    })?;
    Ok(commands.into_iter().flatten().collect())
}

pub fn holds(commands: &[Command], verb: Verb, qualifier: &str) -> bool {
    commands.iter().any(|command| command.verb == verb && command.covers(qualifier))
}

pub fn give(schema: &Schema, program: Program, qualifier: &str, verb: Verb) -> [Sql; 2] {
    let insert = schema.sql("INSERT INTO ASN.CAPPLY_COMMAND VALUES (?, ?, ?, {NOW})");
    [withdraw(schema, program, qualifier, verb), sql!(insert, word(program), qualifier, word(verb))]
}

/// With no qualifier, from all.
pub fn withdraw(schema: &Schema, program: Program, qualifier: &str, verb: Verb) -> Sql {
    let delete = schema.sql("DELETE FROM ASN.CAPPLY_COMMAND WHERE upper(PROGRAM) = ? AND upper(COMMAND) = ?");
    match qualifier {
        "" => sql!(delete, word(program), word(verb)),
        _ => sql!(delete + " AND APPLY_QUAL = ?", word(program), word(verb), qualifier),
    }
}
