//! Turns changes into an ordered list of set-wise writes. Nothing here does I/O.

mod fold;
mod order;
mod rework;
mod stage;
#[cfg(test)]
mod tests;

pub use rework::{removal, replacing, rework};

use crate::feed::{Change, Piece};
use capply_sql::data::{Batch, Cell, Operation};
use capply_sql::engine::{Destination, Image, Verb};
use stage::stages;

/// What a plan needs to know of a member's target.
#[derive(Clone, Debug)]
pub struct Layout {
    pub into: Destination,
    /// It has columns that the source does not feed, which a delete and an insert would lose.
    pub has_own_columns: bool,
    /// A filter may have kept out the row that a change is to.
    pub may_lack_rows: bool,
    /// A filter may have left a row in the way of a new one.
    pub may_hold_rows: bool,
    /// An insert is as likely to find its row as not.
    pub upserts: bool,
    /// A row that does not meet its guard is another source's, and never gives way.
    pub is_shared: bool,
    pub on_truncate: Verb,
    /// Its guard or its truncate reads a ledger.
    pub reads_ledgers: bool,
    /// It lists keys for a member, and is written after that member's rows.
    pub is_ledger: bool,
    /// Its deletes find nothing unless some other write has met a row that it did not expect.
    pub deletes_can_wait: bool,
}

impl Layout {
    /// Of a table that holds just what the source does.
    pub fn exact(into: Destination) -> Self {
        Self {
            into,
            has_own_columns: false,
            may_lack_rows: false,
            may_hold_rows: false,
            upserts: false,
            is_shared: false,
            on_truncate: Verb::Clear,
            reads_ledgers: false,
            is_ledger: false,
            deletes_can_wait: false,
        }
    }

    /// How many rows a write to `rows` of the source's must touch.
    fn expect(&self, verb: &Verb, rows: usize) -> Expect {
        match verb {
            Verb::Clear | Verb::Run(_) => Expect::Any,
            Verb::Update { .. } | Verb::Delete if self.may_lack_rows => Expect::Any,
            _ => Expect::Exactly(rows as u64),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// One net change for each key.
    Fold,
    /// Every change in order, with neighbours written together where that makes no difference.
    Runs,
    /// Every change in order, each by itself.
    OneByOne,
}

/// How many rows a write must touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Any,
    /// Any other count means that the target is not as the source was.
    Exactly(u64),
    /// Any other count is put up with, and counted as rework.
    Usually(u64),
    /// With the write before it, at least this many.
    Together(u64),
}

#[derive(Clone, Debug)]
pub struct Planned {
    pub member: usize,
    pub verb: Verb,
    pub rows: Vec<u32>,
    pub expect: Expect,
}

pub fn plan(layouts: &[Layout], piece: &Piece, changes: &[Change], method: Method) -> Vec<Planned> {
    let writes = stages(layouts, piece, changes).into_iter().flat_map(|stage| {
        // A truncate of part of a table is a delete like any other, and does not end what went before it.
        let is_partial = |change: &Change| layouts[change.member].on_truncate != Verb::Clear;
        let are_truncates = stage.iter().all(|change| change.operation == Operation::Truncate);
        plan_run(
            layouts,
            piece,
            stage,
            if are_truncates && stage.iter().any(is_partial) { Method::OneByOne } else { method },
        )
    });
    let upsert = |write: Planned| match write.verb == Verb::Insert && layouts[write.member].upserts {
        true => rework(layouts, piece, vec![write], false),
        false => vec![write],
    };
    writes.flat_map(upsert).collect()
}

/// The plan of loaded rows, none of which may be there already.
pub fn inserts(changes: &[Change]) -> Vec<Planned> {
    let write = |run: &[Change]| Planned {
        member: run[0].member,
        verb: Verb::Insert,
        rows: run.iter().map(|change| change.row).collect(),
        expect: Expect::Exactly(run.len() as u64),
    };
    changes.chunk_by(|a, b| a.member == b.member).map(write).collect()
}

fn plan_run(layouts: &[Layout], piece: &Piece, changes: &[Change], method: Method) -> Vec<Planned> {
    let rows = |member: usize| Rows::of(layouts, piece, member);
    if method != Method::Fold {
        let mut order = order::Order::new(method == Method::Runs);
        changes.iter().for_each(|&change| order.push(rows(change.member), change));
        return order.writes;
    }
    let mut by_member = vec![Vec::new(); layouts.len()];
    changes.iter().for_each(|&change| by_member[change.member].push(change));
    // Children lose rows before their parents do, and gain rows after, in case foreign keys are checked.
    let (mut removals, mut rest) = (Vec::new(), Vec::new());
    for (member, changes) in by_member.iter().enumerate().filter(|(_, changes)| !changes.is_empty()) {
        let mut writes = fold::fold(rows(member), changes);
        let is_removal =
            |write: &&Planned| matches!(write.verb, Verb::Delete | Verb::Clear) && !layouts[member].is_ledger;
        let leading = writes.iter().take_while(is_removal).count();
        rest.extend(writes.split_off(leading));
        removals.push(writes);
    }
    removals.into_iter().rev().flatten().chain(rest).collect()
}

/// For each member, how many rows differed from what the plan expected. `None` if that is more than it allows.
pub fn judge(plan: &[&Planned], counts: impl Iterator<Item = u64>) -> Option<Vec<(usize, u64)>> {
    let (mut reworked, mut previous) = (Vec::new(), 0);
    for (write, count) in plan.iter().zip(counts) {
        match write.expect {
            Expect::Exactly(rows) if count != rows => return None,
            Expect::Together(rows) if previous + count < rows => return None,
            Expect::Usually(rows) if count != rows => reworked.push((write.member, rows.abs_diff(count))),
            _ => {}
        }
        previous = count;
    }
    Some(reworked)
}

/// One member's rows in a piece.
#[derive(Clone, Copy)]
struct Rows<'a> {
    member: usize,
    layout: &'a Layout,
    batch: &'a Batch,
    has_unsent: bool,
    sweeps: &'a [((usize, u32), String)],
}

impl<'a> Rows<'a> {
    fn of(layouts: &'a [Layout], piece: &'a Piece, member: usize) -> Self {
        Self {
            member,
            layout: &layouts[member],
            batch: &piece.batches[member],
            has_unsent: piece.has_unsent,
            sweeps: &piece.sweeps,
        }
    }

    fn truncate(self, row: u32) -> Verb {
        let own = self.sweeps.iter().find(|(change, _)| *change == (self.member, row));
        own.map_or_else(|| self.layout.on_truncate.clone(), |(_, statement)| Verb::Run(statement.clone()))
    }

    /// A write that finds each of its rows as the source had it.
    fn write(self, verb: Verb, rows: Vec<u32>) -> Planned {
        Planned { member: self.member, expect: self.layout.expect(&verb, rows.len()), verb, rows }
    }

    #[inline]
    fn key(self, row: u32, image: Image) -> &'a [u8] {
        self.batch.framed(row as usize, self.layout.into.key_cells(image))
    }

    #[inline]
    fn keeps_key(self, row: u32) -> bool {
        self.key(row, Image::Old) == self.key(row, Image::New)
    }

    fn is_sent(self, row: u32, field: usize) -> bool {
        !self.has_unsent || self.batch.cell(row as usize, field) != Cell::Unsent
    }

    #[inline]
    fn is_whole(self, row: u32) -> bool {
        !self.has_unsent || (0..self.layout.into.fields.len()).all(|field| self.is_sent(row, field))
    }

    /// Sets what the row carries. A key that stays is left alone.
    fn update(self, row: u32) -> Verb {
        let into = &self.layout.into;
        let first = if self.keeps_key(row) && !into.is_keyless() { into.key_width } else { 0 };
        Verb::Update {
            fields: (first..into.fields.len()).filter(|&field| self.is_sent(row, field)).collect(),
            by: Image::Old,
        }
    }
}
