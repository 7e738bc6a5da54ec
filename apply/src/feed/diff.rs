//! The rows in which a target differs from its source. It serves compare, repair and refresh.
//!
//! The target's rows are kept as hashes, and the source's are read past them. Neither side is sorted, so collations and
//! keys of any kind make no difference. Where the hashes outgrow their room, the rest waits for another pass.

use super::{Piece, Verdict};
use crate::member::{KeyRange, Member, Members, Standard, Values};
use crate::target::Target;
use capply_sql::data::{Batch, Cell, Operation, Row};
use capply_sql::engine::Session;
use capply_sql::{Error, ErrorKind, Result};
use foldhash::HashMap;
use foldhash::quality::FixedState;
use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

/// They take about 50 MB.
const MOST_HASHES: usize = 1_800_000;
const READ_BYTES: usize = 1 << 20;
const FOUND_BYTES: usize = 8 << 20;

/// Rows, each with its key again as the old one, and what the target must do with each.
pub struct Differences {
    pub rows: Batch,
    pub list: Vec<Difference>,
}

#[derive(Clone, Copy)]
pub struct Difference {
    pub operation: Operation,
    pub row: u32,
    pub key: u64,
    /// The target has, or should have, another row like it.
    pub has_twin: bool,
}

impl Differences {
    /// Deletes come first and inserts last. So does a row that a filter may keep an update from.
    pub fn into_piece(mut self, members: &Members, member: usize) -> Result<Piece> {
        let (mut piece, is_guarded) = (
            Piece::empty(members),
            members.layouts[member].into.guard.is_some() && members.layouts[member].may_lack_rows,
        );
        let (records, mut how) =
            (members.list[member].definition.kind.records_changes(), vec![(Values::All, "U"); self.rows.len()]);
        for &Difference { operation, row, .. } in &self.list {
            how[row as usize] = (
                if records && operation == Operation::Delete { Values::OnlyKey } else { Values::All },
                operation.code(),
            );
        }
        (piece.batches[member], piece.has_unsent) =
            (members.stamp_all(&members.list[member], self.rows, how.into_iter())?, records);
        self.list.sort_by_key(|difference| std::cmp::Reverse(difference.operation as u8));
        for Difference { operation, row, .. } in self.list {
            let verdict = match operation {
                Operation::Delete if records => Verdict::Update,
                Operation::Delete => Verdict::Delete,
                Operation::Update if !is_guarded => Verdict::Update,
                _ => Verdict::Insert,
            };
            piece.take(members, member, row, verdict);
        }
        Ok(piece)
    }
}

/// The keys whose hashes end in `bits`, under `mask`.
#[derive(Clone, Copy, Default)]
struct Share {
    mask: u64,
    bits: u64,
}

struct Stored {
    values: u64,
    /// How many of the target's rows with the key are not matched yet.
    unmatched: u32,
    has_twin: bool,
    is_removable: bool,
}

pub struct Diff<'a> {
    member: &'a Member,
    standard: Standard,
    compared: Vec<usize>,
    /// Tell it of every so many differences.
    pub most_found: usize,
    hashing: FixedState,
}

pub type Sink<'s, 't> = &'s mut dyn FnMut(&mut Target<'t>, Differences) -> Result<()>;

impl<'a> Diff<'a> {
    pub fn new(member: &'a Member, standard: Standard, seed: u64) -> Self {
        Self {
            member,
            standard,
            compared: member.compared_fields(standard),
            most_found: 50_000,
            hashing: FixedState::with_seed(seed),
        }
    }

    pub fn key(&self, batch: &Batch, row: usize, cells: Range<usize>) -> u64 {
        self.hash(batch, row, cells.zip(0..))
    }

    /// Tells `progress` of the source's rows as it passes them.
    pub fn run<'t>(
        &self,
        source: &mut dyn Session,
        target: &mut Target<'t>,
        range: KeyRange,
        progress: &mut dyn FnMut(u64),
        sink: Sink<'_, 't>,
    ) -> Result<()> {
        if let Some(rows) = self.rows_if_digests_agree(source, target.db(), range)? {
            progress(rows);
            return Ok(());
        }
        let mut shares = vec![Share::default()];
        while let Some(mut share) = shares.pop() {
            let (mut stored, mut found) =
                (self.hash_target(target.db(), range, &mut share, &mut shares)?, self.nothing());
            source.stream(&self.member.source_rows(self.standard, range), READ_BYTES, &mut |batch| {
                (0..batch.len()).try_for_each(|row| self.member.check_key(&batch, row))?;
                let (batch, mut passed) = (self.member.convert(batch, |_| Some(Verdict::Insert))?, 0);
                for row in 0..batch.len() {
                    passed += u64::from(self.find(target.db(), (&batch, row), (share, &mut stored), &mut found)?);
                    if self.is_full(&found) {
                        sink(target, std::mem::replace(&mut found, self.nothing()))?;
                    }
                }
                progress(passed);
                Ok(())
            })?;
            stored.retain(|_, stored| stored.unmatched > 0 && stored.is_removable && !self.excuses(Operation::Delete));
            while !stored.is_empty() && self.find_extra(target.db(), range, &mut stored, &mut found)? {
                sink(target, std::mem::replace(&mut found, self.nothing()))?;
            }
            if !found.list.is_empty() {
                sink(target, found)?;
            }
        }
        Ok(())
    }

    fn rows_if_digests_agree(
        &self,
        source: &mut dyn Session,
        target: &mut dyn Session,
        range: KeyRange,
    ) -> Result<Option<u64>> {
        let Some([at_source, stored]) = self.member.digests(self.standard, range) else { return Ok(None) };
        let read = |row: &mut Row| Ok((row.get::<u64>()?, row.get::<Option<String>>()?));
        let (at_source, stored) = std::thread::scope(|scope| {
            let stored = scope.spawn(|| target.query_first(stored, read));
            (source.query_first(at_source, read), stored.join().expect("a query does not panic"))
        });
        let (at_source, stored) = (at_source?, stored?);
        Ok(at_source.filter(|digest| Some(digest) == stored.as_ref()).map(|(rows, _)| rows))
    }

    /// Halves `share` until it fits, and adds what it leaves to `later`.
    fn hash_target(
        &self,
        target: &mut dyn Session,
        range: KeyRange,
        share: &mut Share,
        later: &mut Vec<Share>,
    ) -> Result<HashMap<u64, Stored>> {
        let (into, mut stored) = (&self.member.layout.into, HashMap::<u64, Stored>::default());
        let dialect = target.dialect();
        target.stream(&self.member.stored_rows(into.fields.len(), range), READ_BYTES, &mut |batch| {
            for row in 0..batch.len() {
                if stored.len() >= MOST_HASHES {
                    let bit = share.mask + 1;
                    share.mask |= bit;
                    later.push(Share { bits: share.bits | bit, ..*share });
                    stored = std::mem::take(&mut stored).into_iter().filter(|(key, _)| key & bit == 0).collect();
                }
                let (key, values) = self.hashes(&batch, row);
                if key & share.mask == share.bits {
                    let is_removable = super::sequence::payload(dialect, &batch, row, into.fields.len()) == b"Y";
                    let entry =
                        stored.entry(key).or_insert(Stored { values, unmatched: 0, has_twin: false, is_removable });
                    entry.unmatched += 1;
                    entry.has_twin = entry.unmatched > 1;
                }
            }
            Ok(())
        })?;
        if !into.is_keyless() && stored.values().any(|stored| stored.has_twin) {
            let cause = format!("{} holds two rows with one key", into.table);
            return Err(Error::new(ErrorKind::Duplicate, cause).fix(format!("run {}", self.member.reload)));
        }
        Ok(stored)
    }

    /// Matches a source row with the target's. Tells whether it is of this share.
    fn find(
        &self,
        target: &mut dyn Session,
        (batch, row): (&Batch, usize),
        (share, stored): (Share, &mut HashMap<u64, Stored>),
        found: &mut Differences,
    ) -> Result<bool> {
        let (mut key, mut values) = self.hashes(batch, row);
        if stored.get(&key).is_none_or(|stored| stored.values != values)
            && let Some(respelled) = self.member.respelled(target, batch, row)?
        {
            (key, values) = self.hashes(&respelled, 0);
        }
        if key & share.mask != share.bits {
            return Ok(false);
        }
        let (operation, has_twin) = match stored.get_mut(&key) {
            Some(stored) if stored.unmatched > 0 => {
                stored.unmatched -= 1;
                if stored.values == values {
                    return Ok(true);
                }
                (Operation::Update, false)
            }
            stored => (Operation::Insert, stored.is_some()),
        };
        if !self.excuses(operation) {
            self.note(found, Difference { operation, row: 0, key, has_twin }, batch, row);
        }
        Ok(true)
    }

    /// Reads the keys of unmatched rows, and tells whether there was no room for them all.
    fn find_extra(
        &self,
        target: &mut dyn Session,
        range: KeyRange,
        stored: &mut HashMap<u64, Stored>,
        found: &mut Differences,
    ) -> Result<bool> {
        let width = self.member.layout.into.key_width;
        target.stream(&self.member.stored_rows(width, range), READ_BYTES, &mut |batch| {
            for row in 0..batch.len() {
                let key = self.key(&batch, row, 0..width);
                if let Some(extra) = stored.get_mut(&key).filter(|extra| extra.unmatched > 0 && !self.is_full(found)) {
                    extra.unmatched -= 1;
                    self.note(
                        found,
                        Difference { operation: Operation::Delete, row: 0, key, has_twin: extra.has_twin },
                        &batch,
                        row,
                    );
                }
            }
            Ok(())
        })?;
        Ok(self.is_full(found))
    }

    fn note(&self, found: &mut Differences, difference: Difference, batch: &Batch, row: usize) {
        let into = &self.member.layout.into;
        found.list.push(Difference { row: found.rows.len() as u32, ..difference });
        for field in (0..into.fields.len()).chain(0..into.key_width) {
            let is_read = field < into.key_width || difference.operation != Operation::Delete;
            found.rows.push(if is_read { batch.cell(row, field) } else { Cell::Null });
        }
    }

    fn excuses(&self, operation: Operation) -> bool {
        self.standard == Standard::Stream && self.member.excuses(operation)
    }

    fn nothing(&self) -> Differences {
        let into = &self.member.layout.into;
        Differences { rows: Batch::new(into.fields.len() + into.key_width), list: Vec::new() }
    }

    fn is_full(&self, found: &Differences) -> bool {
        found.list.len() >= self.most_found || found.rows.size() >= FOUND_BYTES
    }

    /// Of the key, and of the other values.
    #[inline]
    fn hashes(&self, batch: &Batch, row: usize) -> (u64, u64) {
        let into = &self.member.layout.into;
        let compared = if into.is_keyless() { &[] } else { &self.compared[..] };
        (self.key(batch, row, 0..into.key_width), self.hash(batch, row, compared.iter().map(|&field| (field, field))))
    }

    #[inline]
    fn hash(&self, batch: &Batch, row: usize, cells: impl Iterator<Item = (usize, usize)>) -> u64 {
        let mut hasher = self.hashing.build_hasher();
        cells.for_each(|(cell, field)| self.member.hash_cell(batch.cell(row, cell), field, &mut hasher));
        hasher.finish()
    }
}
