//! Merges the rows that were read from several CD tables into one piece, in source order.

use super::joining::Joining;
use super::{Piece, Verdict};
use crate::member::{Members, Trailer};
use capply_sql::control::progress::Checkpoint;
use capply_sql::data::{Batch, Cell, Position};
use capply_sql::engine::{Dialect, Image};
use capply_sql::{Error, Result};
use foldhash::HashMap;
use std::cmp::Reverse;

pub struct Sequence<'a> {
    members: &'a Members,
    piece: Piece,
    judged: Vec<Judged>,
    /// The commit and the intent of each, if the rows were read with their commits.
    places: Option<Vec<(Position, Position)>>,
    /// The id of each transaction, if a member must skip those that its load saw.
    transactions: HashMap<Position, u32>,
}

struct Judged {
    /// Its intent, or where to find its place.
    order: u64,
    member: usize,
    row: u32,
    verdict: Verdict,
}

impl<'a> Sequence<'a> {
    pub fn new(members: &'a Members, rows: usize, with_commit: bool, transactions: HashMap<Position, u32>) -> Self {
        let places = with_commit.then(|| Vec::with_capacity(rows));
        Self { members, piece: Piece::empty(members), judged: Vec::with_capacity(rows), places, transactions }
    }

    /// Takes a member's rows, except those of the transactions up to `floor`.
    pub fn add(&mut self, joining: &Joining, floor: Option<Position>, mut batch: Batch) -> Result<()> {
        let member = &self.members.list[joining.member];
        let (dialect, table) = (member.source_dialect(), &member.table().name);
        let malformed =
            || member.gap(format_args!("a row in the CD table of {table} is damaged, or its UOW row is gone"));
        let mut verdicts = vec![None; batch.len()];
        for (row, verdict) in verdicts.iter_mut().enumerate() {
            let cell = |cell| payload(dialect, &batch, row, member.trailer(cell));
            let intent = Position::from_bytes(cell(Trailer::Intent)).ok_or_else(malformed)?;
            let mut order = intent.offset;
            if let Some(places) = &mut self.places {
                let commit = Position::from_bytes(cell(Trailer::Commit)).ok_or_else(malformed)?;
                if Some(commit) <= floor {
                    continue;
                }
                if let Some(snapshot) = &joining.snapshot
                    && snapshot.sees(*self.transactions.get(&commit).ok_or_else(malformed)?)
                {
                    continue;
                }
                if member.layout.into.is_keyless() && joining.may_hold(commit) {
                    let cause = format!(
                        "{table} has no key and changed while it was loaded, so the load may or may not hold those changes"
                    );
                    let remedy = format!(
                        "let a load hold up its writers with `capply member alter --lock`, or give it a --key; then run {}",
                        member.reload
                    );
                    return Err(Error::gap(cause, remedy).about(&member.target.name));
                }
                order = places.len() as u64;
                places.push((commit, intent));
            }
            if cell(Trailer::Verdict) != b"-" {
                *verdict = Some(Verdict::from_code(cell(Trailer::Verdict)).ok_or_else(malformed)?);
            }
            self.piece.has_unsent |= member.mark_unsent(&mut batch, row, *verdict)?;
            if verdict.is_some_and(|verdict| verdict.has(Image::New)) {
                member.check_key(&batch, row)?;
            }
            self.judged.extend(verdict.map(|verdict| Judged {
                order,
                member: joining.member,
                row: row as u32,
                verdict,
            }));
        }
        self.piece.batches[joining.member] = member.convert(batch, |row| verdicts[row])?;
        Ok(())
    }

    /// With a `step`, the piece has a stop at the end of a transaction after each so many changes.
    pub fn into_piece(self, step: Option<usize>, checkpoint: impl Fn(Position) -> Checkpoint) -> Piece {
        let Self { members, mut piece, mut judged, places, .. } = self;
        match &places {
            Some(places) => judged.sort_by_key(|judged| places[judged.order as usize]),
            None => judged.sort_by_key(|judged| judged.order),
        }
        let commit = |judged: &Judged| step.and(places.as_ref()).map(|places| places[judged.order as usize].0);
        piece.changes.reserve(judged.len());
        let mut previous = None;
        for transaction in judged.chunk_by_mut(|a, b| commit(a) == commit(b)) {
            let pending = piece.changes.len() - piece.stops.last().map_or(0, |&(at, _)| at);
            if let Some((ended, step)) = previous.zip(step)
                && pending + transaction.len() > step
            {
                piece.stops.push((piece.changes.len(), checkpoint(ended)));
            }
            previous = commit(&transaction[0]);
            // One statement may truncate parents and children. Apart, the children must go first.
            let are_truncates = |a: &Judged, b: &Judged| [a.verdict, b.verdict] == [Verdict::Truncate; 2];
            transaction.chunk_by_mut(are_truncates).for_each(|run| run.sort_by_key(|judged| Reverse(judged.member)));
            transaction.iter().for_each(|judged| piece.take(members, judged.member, judged.row, judged.verdict));
        }
        piece
    }
}

#[inline]
pub fn payload<'a>(dialect: &dyn Dialect, batch: &'a Batch, row: usize, column: usize) -> &'a [u8] {
    if let Cell::Value(cell) = batch.cell(row, column) { dialect.payload(cell) } else { &[] }
}
