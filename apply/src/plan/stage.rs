//! A ledger is written after its member's rows. So the changes are cut wherever a write would read it too soon.

use super::{Layout, Rows};
use crate::feed::{Change, Piece};
use capply_sql::data::Operation;
use capply_sql::engine::{Image, Verb};
use foldhash::HashSet;

pub(super) fn stages<'a>(layouts: &[Layout], piece: &Piece, changes: &'a [Change]) -> Vec<&'a [Change]> {
    if layouts.iter().all(|layout| layout.on_truncate == Verb::Clear) {
        return vec![changes];
    }
    let is_guarded = |layout: &Layout| layout.reads_ledgers && layout.into.guard.is_some();
    let has_guards = layouts.iter().any(is_guarded);
    let (mut stages, mut start) = (Vec::new(), 0);
    // The keys that ledgers gain or lose in this stage.
    let mut listed = HashSet::default();
    let is_truncate = |at: usize| changes[at].operation == Operation::Truncate;
    for (at, &Change { member, row, operation, .. }) in changes.iter().enumerate() {
        let rows = Rows::of(layouts, piece, member);
        let is_too_soon = is_guarded(rows.layout)
            && matches!(operation, Operation::Update | Operation::Delete)
            && listed.contains(rows.key(row, Image::Old));
        if is_too_soon || (at > start && is_truncate(at) != is_truncate(at - 1)) {
            stages.push(&changes[start..at]);
            (start, listed) = (at, HashSet::default());
        }
        if has_guards && !is_truncate(at) && rows.layout.is_ledger {
            listed.insert(rows.key(row, Image::New));
        }
    }
    stages.push(&changes[start..]);
    stages
}
