//! Capture methods. Each yields committed transactions, in order, to the one CD writer.

mod postgres;
mod triggers;

use crate::restart::Durable;
use crate::writer::Writer;
use capply_sql::control::Schema;
use capply_sql::control::registration::Registration;
use capply_sql::data::{Encoding, Table};
use capply_sql::engine::{Address, Pruned, Session, Sql};
use capply_sql::{Result, Server, Stop};
use jiff::Timestamp;
use std::time::Duration;

pub fn method_for(server: &Server, schema: &Schema) -> Box<dyn Method> {
    match &server.address {
        Address::Postgres(address) => Box::new(postgres::Slot::new(address, schema)),
        Address::Sqlite(_) => Box::new(triggers::Triggers::new(schema)),
    }
}

/// What it takes to have one table's changes logged.
#[derive(Default)]
pub struct Attachment {
    pub statements: Vec<Sql>,
    /// Becomes the registration's `log_state`.
    pub state: String,
    /// What this does to the table that its owner should know.
    pub notes: Vec<String>,
}

pub enum Verdict {
    /// Every change is being logged. Holds the `log_state` as it should be now.
    Sound(String),
    /// Changes may have been missed. Says how the table changed.
    Broken(String),
}

/// Sets a source up for one way of capturing, and takes that down again.
pub trait Method: Send + Sync {
    /// What the method imposes on a source, for the user who first registers a table there.
    fn notes(&self) -> Vec<String>;
    /// Makes what is missing of the method's own objects, for tables of up to `width` columns.
    fn prepare(&self, db: &mut dyn Session, width: usize) -> Result<Vec<Sql>>;
    /// Has the source keep its log from now on, unless it already does. Runs after `prepare`, outside a transaction.
    fn retain(&self, db: &mut dyn Session) -> Result<Option<Sql>>;
    /// Forgets the log so far, so that `prepare` and `retain` start afresh.
    fn discard(&self, db: &mut dyn Session) -> Result<()>;
    fn remove(&self, db: &mut dyn Session) -> Result<()>;

    /// Safe to repeat for a table that is attached.
    fn attach(&self, db: &mut dyn Session, source: &Registration, table: &Table) -> Result<Attachment>;
    /// Takes away what `attach` made for this registration alone, when a new one takes its place.
    fn supersede(&self, old: &Registration) -> Vec<Sql>;
    /// Undoes as much of `attach` as is still in place.
    fn detach(&self, db: &mut dyn Session, source: &Registration) -> Result<Vec<Sql>>;
    /// Looks for changes that leave no rows in the log. Each table still has its registered shape.
    fn examine(&self, db: &mut dyn Session, sources: &[(&Registration, Table)]) -> Result<Vec<Verdict>>;

    /// When the oldest change after `resume` was made, as near as is known. `None` if there is none.
    fn oldest_unread(&self, db: &mut dyn Session, resume: u64) -> Result<Option<Timestamp>>;
    /// The offset after which the source still has its log. `None` if it keeps none for us.
    fn origin(&self, db: &mut dyn Session) -> Result<Option<u64>>;
    /// `db` is the reader's own.
    fn open(
        &self,
        db: Box<dyn Session>,
        from: u64,
        sources: &[Registration],
        label: &str,
        stop: &Stop,
    ) -> Result<Box<dyn Log>>;
}

pub trait Log {
    /// The encoding of the cells that it gives the writer.
    fn encoding(&self) -> Encoding;
    /// Gives the writer whole transactions until it is due to commit, or `wait` passes with none.
    fn read(&mut self, writer: &mut Writer<'_>, wait: Duration) -> Result<()>;
    /// Lets the source discard its log up to a position.
    fn release(&mut self, position: Durable) -> Result<()>;
    /// Clears away what was released, where the source does not do that by itself.
    fn tidy(&mut self) -> Result<Pruned>;
}
