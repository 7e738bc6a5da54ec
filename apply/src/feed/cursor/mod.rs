//! A set's place in its source's changes, and the choice of what to read next.

mod chunks;
mod foreign;

pub use chunks::Chunks;
pub use foreign::Synchpoints;

use super::joining::Joining;
use crate::member::Stretch;
use capply_sql::Result;
use capply_sql::control::progress::Checkpoint;
use capply_sql::data::Position;
use capply_sql::engine::Session;

#[derive(Default)]
pub struct Outlook {
    /// Nothing is known to follow what was chosen.
    pub is_drained: bool,
    /// A member may have started or lost its place.
    pub is_notable: bool,
}

/// What one member reads of the choice.
pub struct Portion {
    pub joining: usize,
    pub stretch: Stretch,
    /// How many rows the CD table must have there, if that is known.
    pub rows: Option<u64>,
    /// Set if it begins with transactions, up to this one, that the member must not take.
    pub floor: Option<Position>,
}

pub trait Cursor: Send {
    /// The last end of a transaction that was passed.
    fn reached(&self) -> Checkpoint;

    fn is_between_transactions(&self) -> bool;

    /// Chooses a piece's worth, which ends with a transaction if it can.
    fn look_ahead(&mut self, db: &mut dyn Session) -> Result<Outlook>;

    /// The transaction in which the choice ends. `None` if nothing is chosen.
    fn chosen_through(&self) -> Option<Position>;

    /// Ends the choice at a position before that. Its portions may still hold later rows.
    fn cut(&mut self, end: Position, time: Option<jiff::Timestamp>);

    fn portions(&self, joinings: &[Joining]) -> Vec<Portion>;

    /// The end of one of the chosen transactions.
    fn checkpoint(&self, commit: Position) -> Checkpoint;

    /// Moves past the choice, which came to `bytes`.
    fn pass(&mut self, bytes: usize);
}
