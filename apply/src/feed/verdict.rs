//! What a member's filters make of a change, and the changes to its rows and ledgers that follow.

use super::{Change, Piece};
use crate::member::Members;
use capply_sql::data::{Batch, Operation};
use capply_sql::engine::Image;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Insert,
    Update,
    /// An update that leaves the row in the subset, where it may not have been.
    Merge,
    Delete,
    /// A delete that is dropped.
    Keep,
    Truncate,
    /// A truncate that is dropped.
    KeepAll,
}

impl Verdict {
    #[inline]
    pub fn from_code(code: &[u8]) -> Option<Self> {
        Some(match code {
            b"I" => Self::Insert,
            b"U" => Self::Update,
            b"M" => Self::Merge,
            b"D" => Self::Delete,
            b"K" => Self::Keep,
            b"T" => Self::Truncate,
            b"A" => Self::KeepAll,
            _ => return None,
        })
    }

    pub fn has(self, image: Image) -> bool {
        match self {
            Self::Update | Self::Merge => true,
            Self::Insert => image == Image::New,
            Self::Delete | Self::Keep => image == Image::Old,
            Self::Truncate | Self::KeepAll => false,
        }
    }
}

impl Piece {
    /// Adds what follows from a row of the member's batch.
    #[inline]
    pub fn take(&mut self, members: &Members, member: usize, row: u32, verdict: Verdict) {
        let (scope, into) = (&members.list[member].scope, &members.layouts[member].into);
        let key = |image| self.batches[member].framed(row as usize, into.key_cells(image));
        let is_updated = matches!(verdict, Verdict::Update | Verdict::Merge);
        let cares = verdict == Verdict::Merge || scope.owned.is_some() || scope.kept.is_some();
        let moves = is_updated && cares && (into.is_keyless() || key(Image::New) != key(Image::Old));
        let operations: &[Operation] = match verdict {
            Verdict::Merge if moves => &[Operation::Delete, Operation::Insert],
            Verdict::Insert | Verdict::Merge => &[Operation::Insert],
            Verdict::Update => &[Operation::Update],
            Verdict::Delete => &[Operation::Delete],
            Verdict::Truncate => &[Operation::Truncate],
            Verdict::Keep | Verdict::KeepAll => &[],
        };
        self.changes.extend(operations.iter().map(|&operation| Change::new(member, row, operation)));
        if !cares {
            return;
        }
        let (leaves, arrives) = (moves || verdict == Verdict::Delete, moves || operations.contains(&Operation::Insert));
        // Without a key, a new row is one more, and never a kept one's successor.
        let may_replace = arrives && !into.is_keyless();
        let mut list = |ledger: Option<usize>, is_due: bool, operation, image| {
            if let Some(ledger) = ledger.filter(|_| is_due) {
                let cells = if operation == Operation::Truncate { None } else { Some(into.key_cells(image)) };
                self.list(ledger, operation, cells.map(|cells| (member, row, cells)));
            }
        };
        list(scope.owned, leaves, Operation::Delete, Image::Old);
        list(scope.owned, arrives, Operation::Insert, Image::New);
        list(scope.owned, verdict == Verdict::Truncate, Operation::Truncate, Image::New);
        list(scope.kept, may_replace, Operation::Delete, Image::New);
        list(scope.kept, verdict == Verdict::Keep, Operation::Insert, Image::Old);
        list(scope.kept, verdict == Verdict::KeepAll, Operation::Truncate, Image::New);
    }

    /// Adds a change to a ledger, for the key in these cells of a member's row.
    pub fn list(&mut self, ledger: usize, operation: Operation, key: Option<(usize, u32, std::ops::Range<usize>)>) {
        self.changes.push(Change::new(ledger, self.batches[ledger].len() as u32, operation));
        if let Some((member, row, cells)) = key {
            let [rows, keys] = self.batches.get_disjoint_mut([member, ledger]).expect("a ledger is no member");
            push_key(keys, rows, row as usize, cells);
        }
    }
}

/// Adds a row that holds a key as both the new and the old one.
pub fn push_key(keys: &mut Batch, rows: &Batch, row: usize, cells: std::ops::Range<usize>) {
    if keys.is_empty() {
        *keys = Batch::new(2 * cells.len());
    }
    cells.clone().chain(cells).for_each(|cell| keys.push(rows.cell(row, cell)));
}
