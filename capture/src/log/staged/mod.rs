//! Capture by triggers on a server: they append to staging tables, and the sequencer orders what they have staged.
//!
//! Staged rows are deleted in the transaction that writes their CD rows, so after a crash each is either still staged
//! or captured. The application only ever inserts, and so never waits for Capture.

mod reader;
mod sequencer;
#[cfg(test)]
mod simulation;
mod tables;

pub use reader::{Reader, Stride};
pub use sequencer::Id;
pub use tables::backlog;

use crate::writer::Writer;
use capply_sql::Result;
use capply_sql::data::{Batch, TableName};
use capply_sql::engine::Session;
use jiff::Timestamp;

/// The source id under which signals are staged.
pub const SIGNALS: i64 = 0;
/// SEQ, TXID, STAMP and OPERATION come before a stage's values.
pub const LEADING: usize = 4;
pub const OPERATION: usize = 3;

/// A staging table, with the columns SEQ, TXID, STAMP and OPERATION.
pub struct Stage {
    pub table: TableName,
    /// `None` if its first value is each row's source.
    pub source: Option<i64>,
    pub values: Vec<String>,
    /// An expression for the bytes of a row.
    pub size: String,
}

/// How one engine's triggers stage rows.
pub trait Layout {
    /// A query whose answer changes when the stages do. `None` if they never do.
    fn digest(&self) -> Option<String>;
    fn stages(&mut self, db: &mut dyn Session) -> Result<Vec<Stage>>;
    fn next_number(&self) -> String;
    /// Ends a query that only estimates, and must not wait.
    fn without_waiting(&self) -> &'static str;

    fn integer(&self, cell: &[u8]) -> Option<i64>;
    fn id(&self, cell: &[u8]) -> Option<Id>;
    fn id_text(&self, id: Id) -> String;
    fn time(&self, cell: &[u8]) -> Option<Timestamp>;

    /// Hands a row to the writer: a signal, or a change to the source at `place`.
    fn emit(
        &mut self,
        stage: &Stage,
        row: (&Batch, usize),
        place: Option<usize>,
        writer: &mut Writer<'_>,
    ) -> Result<()>;
    fn end_transaction(&mut self, _writer: &mut Writer<'_>) -> Result<()> {
        Ok(())
    }
    /// Clears away what deleting has left behind.
    fn tidy(&self) -> Option<String>;
}

pub fn bytes(batch: &Batch, row: usize, column: usize) -> &[u8] {
    if let capply_sql::data::Cell::Value(cell) = batch.cell(row, column) { cell } else { &[] }
}
