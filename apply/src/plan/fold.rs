//! Folds one member's changes to a net change for each key.
//!
//! Keys are compared as bytes, and a key that changes at all counts as another key. Deletes are written first and
//! inserts last, so the result is right under any coarser equality of the database's too.

use super::order::Order;
use super::{Expect, Planned, Rows};
use crate::feed::Change;
use capply_sql::data::Operation;
use capply_sql::engine::{Image, Verb};
use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;

pub(super) fn fold(rows: Rows<'_>, changes: &[Change]) -> Vec<Planned> {
    let truncate = changes.iter().rposition(|change| change.operation == Operation::Truncate);
    let mut writes: Vec<_> = truncate.map(|at| rows.write(Verb::Clear, vec![changes[at].row])).into_iter().collect();
    let changes = &changes[truncate.map_or(0, |at| at + 1)..];
    let (layout, is_keyless) = (rows.layout, rows.layout.into.is_keyless());
    // A delete and an insert would lose the target's own values, or bring in a row that was kept out.
    let moves_in_place = layout.has_own_columns
        || (layout.may_lack_rows && changes.iter().any(|change| change.operation == Operation::Update));
    if changes.iter().all(|change| change.operation == Operation::Insert) && (is_keyless || !layout.may_hold_rows) {
        writes.push(rows.write(Verb::Insert, changes.iter().map(|change| change.row).collect()));
    } else if is_keyless && !moves_in_place {
        writes.extend(fold_counts(rows, changes));
    } else {
        // A row that takes values to its new key which the change does not carry must be moved in place.
        let is_barrier = |change: &Change| {
            let moves = || change.operation == Operation::Update && !rows.keeps_key(change.row);
            is_keyless || ((moves_in_place || !rows.is_whole(change.row)) && moves())
        };
        for run in changes.chunk_by(|a, b| is_barrier(a) == is_barrier(b)) {
            if is_barrier(&run[0]) {
                let mut order = Order::new(true);
                run.iter().for_each(|&change| order.push(rows, change));
                writes.extend(order.writes);
            } else {
                writes.extend(fold_keys(rows, run));
            }
        }
    }
    writes.retain(|write| !write.rows.is_empty());
    writes
}

/// Without a key, a table is a count of each distinct row.
fn fold_counts(rows: Rows<'_>, changes: &[Change]) -> [Planned; 2] {
    let steps = || {
        changes.iter().flat_map(|&Change { row, operation, .. }| {
            let old = (operation != Operation::Insert).then(|| (row, rows.key(row, Image::Old), -1));
            old.into_iter().chain((operation != Operation::Delete).then(|| (row, rows.key(row, Image::New), 1)))
        })
    };
    let mut net: HashMap<&[u8], i64> = HashMap::with_capacity(changes.len());
    steps().for_each(|(_, image, step)| *net.entry(image).or_default() += step);
    let (mut deletes, mut inserts) = (Vec::new(), Vec::new());
    for (row, image, step) in steps() {
        let left = net.entry(image).or_default();
        if left.signum() == step {
            *left -= step;
            if step < 0 { deletes.push(row) } else { inserts.push(row) }
        }
    }
    [rows.write(Verb::Delete, deletes), rows.write(Verb::Insert, inserts)]
}

/// What happens to one key.
#[derive(Default)]
struct Net {
    /// Its first delete, and whether the row was there before these changes.
    removal: Option<(u32, bool)>,
    /// The row that it ends with.
    last: Option<u32>,
    is_inserted: bool,
    /// Updates after `last` that carry too few values to stand in for it.
    patches: Vec<u32>,
}

impl Net {
    fn insert(&mut self, row: u32) {
        *self = Self { removal: self.removal, last: Some(row), is_inserted: true, patches: Vec::new() };
    }

    fn delete(&mut self, row: u32) {
        *self = Self { removal: self.removal.or(Some((row, !self.is_inserted))), ..Self::default() };
    }

    fn update(&mut self, rows: Rows<'_>, row: u32) {
        let fields = 0..rows.layout.into.fields.len();
        let covers = |earlier: u32| {
            rows.is_whole(row) || fields.clone().all(|field| rows.is_sent(row, field) || !rows.is_sent(earlier, field))
        };
        self.patches.retain(|&patch| !covers(patch));
        if self.patches.is_empty() && self.last.is_none_or(covers) {
            self.last = Some(row);
        } else {
            self.patches.push(row);
        }
    }
}

fn fold_keys(rows: Rows<'_>, changes: &[Change]) -> Vec<Planned> {
    let (mut places, mut nets) = (HashMap::with_capacity(changes.len()), Vec::<Net>::with_capacity(changes.len()));
    for &Change { row, operation, .. } in changes {
        let mut apply = |image, step: &dyn Fn(&mut Net)| {
            let place = *places.entry(rows.key(row, image)).or_insert(nets.len());
            nets.resize_with(nets.len().max(place + 1), Net::default);
            step(&mut nets[place]);
        };
        if operation == Operation::Update && rows.keeps_key(row) {
            apply(Image::Old, &|net| net.update(rows, row));
            continue;
        }
        if operation != Operation::Insert {
            apply(Image::Old, &|net| net.delete(row));
        }
        if operation != Operation::Delete {
            apply(Image::New, &|net| net.insert(row));
        }
    }
    let removals = |existed| {
        in_key_order(
            rows,
            nets.iter().filter_map(|net| net.removal).filter(|removal| removal.1 == existed).map(|(row, _)| row),
        )
    };
    let lasts = |inserted| nets.iter().filter(move |net| net.is_inserted == inserted).filter_map(|net| net.last);
    let stray = if rows.layout.may_lack_rows { Expect::Any } else { Expect::Exactly(0) };
    let mut writes = vec![
        rows.write(Verb::Delete, removals(true)),
        // A stray row on the target with such a key would not survive a replay in order.
        Planned { expect: stray, ..rows.write(Verb::Delete, removals(false)) },
    ];
    writes.extend(updates(rows, lasts(false)));
    writes.push(rows.write(Verb::Insert, lasts(true).collect()));
    for round in 0..nets.iter().map(|net| net.patches.len()).max().unwrap_or(0) {
        writes.extend(updates(rows, nets.iter().filter_map(|net| net.patches.get(round).copied())));
    }
    writes
}

/// One write for each choice of fields that the rows carry.
fn updates(rows: Rows<'_>, updated: impl Iterator<Item = u32>) -> Vec<Planned> {
    let (whole, partial): (Vec<_>, Vec<_>) =
        in_key_order(rows, updated).into_iter().partition(|&row| rows.is_whole(row));
    let whole = whole.first().copied().map(|first| (rows.update(first), whole));
    let groups = whole.into_iter().chain(partial.into_iter().into_group_map_by(|&row| rows.update(row)));
    groups.map(|(verb, group)| rows.write(verb, group)).collect()
}

/// Neighbouring keys share index pages. A rough order by the first bytes is enough for that.
fn in_key_order(rows: Rows<'_>, unordered: impl Iterator<Item = u32>) -> Vec<u32> {
    let prefix = |row| {
        let (key, mut prefix) = (rows.key(row, Image::Old), [0; 16]);
        prefix[..key.len().min(16)].copy_from_slice(&key[..key.len().min(16)]);
        u128::from_be_bytes(prefix)
    };
    unordered.map(|row| (prefix(row), row)).sorted_unstable().map(|(_, row)| row).collect()
}
