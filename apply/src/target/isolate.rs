//! Gets changes written when the first plan fails, or finds the one row that cannot be.
//!
//! Folding can fail where the source's order would not: two rows swap a unique value, or a child precedes its
//! parent. Halving the changes keeps most of them folded, a short run is replayed in order, and a single change
//! that still fails is the one at fault.

use super::{Setback, Target};
use crate::feed::{Change, Piece};
use crate::plan::{Method, Planned, plan, rework};
use capply_sql::data::{Cell, Encoding, Operation};
use capply_sql::{Error, ErrorKind, Result};

/// Up to this many changes, replaying in order costs less than halving further.
const SHORT_RUN: usize = 2048;

impl Target<'_> {
    /// `planned` is the plan of `changes` by `method`.
    pub(super) fn settle(
        &mut self,
        piece: &Piece,
        changes: &[Change],
        (method, planned): (Method, Vec<Planned>),
        reworks: bool,
    ) -> Result<()> {
        let Some(mut setback) = self.attempt(piece, &planned)? else { return Ok(()) };
        let may_be_drift = !matches!(&setback, Setback::Refused(error) if error.kind() != ErrorKind::Duplicate);
        if reworks && may_be_drift {
            let Some(again) = self.attempt(piece, &rework(&self.members.layouts, piece, planned))? else {
                return Ok(());
            };
            setback = again;
        }
        match changes {
            [change] if method != Method::Fold => Err(self.blame(piece, *change, setback)?),
            _ if method == Method::Fold && changes.len() <= SHORT_RUN => {
                self.plan_and_settle(piece, changes, Method::Runs, reworks)
            }
            _ => {
                let (first, second) = changes.split_at(changes.len() / 2);
                [first, second].into_iter().try_for_each(|half| self.plan_and_settle(piece, half, method, reworks))
            }
        }
    }

    pub(super) fn plan_and_settle(
        &mut self,
        piece: &Piece,
        changes: &[Change],
        method: Method,
        reworks: bool,
    ) -> Result<()> {
        self.settle(piece, changes, (method, plan(&self.members.layouts, piece, changes, method)), reworks)
    }

    /// Ends the transaction, and words the error.
    fn blame(&mut self, piece: &Piece, change: Change, setback: Setback) -> Result<Error> {
        // The row is not at fault if another Apply has written it meanwhile.
        self.move_to(self.position)?.execute("ROLLBACK")?;
        let (member, batch) = (&self.members.list[change.member], &piece.batches[change.member]);
        let is_missing = matches!(setback, Setback::Drift);
        let mut error = match setback {
            Setback::Refused(error) => error,
            Setback::Drift => Error::new(
                ErrorKind::Refused,
                "the target's row is missing or cannot be changed, and the change alone cannot replace it",
            )
            .fix(format!("run {}", member.reload)),
        };
        if let Some(way_out) = self.members.keys_checked.as_ref().filter(|_| error.sqlstate() == Some("23503")) {
            error = error.fix(format!("replicate both tables of the foreign key, or {way_out}"));
        }
        if change.operation == Operation::Truncate {
            return Ok(error.context(format_args!("emptying table {}", member.target.name)).about(&member.target.name));
        }
        let (into, mut at_fault, mut shown) = (&member.layout.into, None, Vec::new());
        for (at, field) in into.fields.iter().enumerate() {
            shown.push(match batch.cell(change.row as usize, at) {
                Cell::Value(cell) if at < into.key_width || field.encoding == Encoding::Text => {
                    self.db.display(cell, field).unwrap_or_else(|_| {
                        at_fault.get_or_insert(&field.column.name[..]);
                        String::from_utf8_lossy(cell).into_owned()
                    })
                }
                Cell::Unsent if is_missing => {
                    at_fault.get_or_insert(&field.column.name[..]);
                    String::new()
                }
                _ => "NULL".to_owned(),
            });
        }
        Ok(member.fault(error, |at| shown[at].clone(), at_fault))
    }
}
