//! The change stream: follows Capture's chunks, and reads the CD rows that they account for.
//!
//! No read relies on a snapshot. Each is checked against the chunks' counts instead, so rows that were pruned or
//! deleted are a gap and never a silence.

use super::cursor::Cursor;
use super::joining::{self, Joining};
use super::{Change, Piece};
use crate::member::{Member, Members, Trailer};
use capply_sql::control::Schema;
use capply_sql::control::chunk::{self, Chunk};
use capply_sql::control::progress::{Checkpoint, TableCopy};
use capply_sql::control::shape::COMMITSEQ;
use capply_sql::control::subscription::Set;
use capply_sql::data::{Batch, Cell, Operation, Position};
use capply_sql::engine::{Dialect, Session, Step};
use capply_sql::{Result, Stop, failpoint, sql};
use foldhash::HashMap;
use std::cmp::Reverse;
use std::time::{Duration, Instant};

/// How often to look without being woken, and to move a set past chunks that hold nothing of its own.
const POLL: Duration = Duration::from_secs(1);
/// Verifying takes at most one part in this many of the feed's time.
const VERIFY_SHARE: u32 = 300;

pub struct Changes<'a> {
    db: Box<dyn Session>,
    schema: Schema,
    set: &'a Set,
    members: &'a [Member],
    joinings: Vec<Joining>,
    /// The members that read each registration.
    readers: HashMap<i64, Vec<usize>>,
    cursor: Cursor,
    next_verification: Instant,
}

impl<'a> Changes<'a> {
    /// `copies` has one for each member.
    pub fn open(
        mut db: Box<dyn Session>,
        set: &'a Set,
        members: &'a Members,
        copies: &[TableCopy],
        from: Checkpoint,
    ) -> Result<Self> {
        let schema = Schema::named(&set.capture_schema, db.dialect())?;
        let mut readers: HashMap<_, Vec<_>> = HashMap::default();
        members
            .list
            .iter()
            .enumerate()
            .for_each(|(place, member)| readers.entry(member.registration.id).or_default().push(place));
        let mut joinings: Vec<_> =
            members.list.iter().zip(copies).map(|(member, copy)| Joining::new(member, copy)).collect();
        let verify =
            |db: &mut dyn Session| joining::verify(db, &schema, set, &members.list, &mut joinings, from.position);
        let cursor = Cursor::find(&mut *db, &schema, (set, members.method), from, verify)?;
        Ok(Self {
            db,
            schema,
            set,
            members: &members.list,
            joinings,
            readers,
            cursor,
            next_verification: Instant::now() + POLL,
        })
    }

    /// Sends pieces until stopped or, with a `goal`, until that is reached. It always sends one, so that a set with
    /// nothing to do shows that it is well.
    pub fn follow(
        mut self,
        goal: Option<Position>,
        delay: Duration,
        stop: &Stop,
        send: &mut dyn FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        let channel = chunk::channel(&self.schema);
        let (mut sent, mut last_sent) = (None, Instant::now());
        loop {
            let weigh = |chunk: &Chunk| {
                let copies = chunk.counts.iter().filter_map(|(source, _)| self.readers.get(source)).map(Vec::len).max();
                chunk.bytes * copies.unwrap_or(0) as u64
            };
            let (chunks, is_drained) = self.cursor.look_ahead(&mut *self.db, &self.schema, self.set, weigh)?;
            let is_notable = chunks.iter().any(|chunk| chunk.register_changed);
            if is_notable || Instant::now() >= self.next_verification {
                self.verify()?;
            }
            let mut piece = self.read(&chunks)?;
            let is_whole = self.cursor.is_between_transactions();
            let is_done = is_whole && goal.is_some_and(|goal| is_drained || self.cursor.reached.position >= goal);
            let is_owed = match sent {
                Some(sent) => sent != self.cursor.reached && (is_notable || is_done || last_sent.elapsed() >= POLL),
                // Either nothing was sent yet, or the target is inside a transaction that has now ended.
                None => true,
            };
            if !piece.changes.is_empty() || (is_whole && is_owed) {
                piece.end = is_whole.then_some(self.cursor.reached);
                if is_whole {
                    let position = self.cursor.reached.position;
                    piece.arrivals = self
                        .joinings
                        .iter_mut()
                        .enumerate()
                        .filter_map(|(member, joining)| joining.arrive(member, position))
                        .collect();
                }
                (sent, last_sent) = (piece.end, Instant::now());
                send(piece)?;
            }
            if is_done {
                return Ok(());
            }
            if is_drained {
                stop.sleep(delay)?;
                self.db.await_notice(&channel, POLL)?;
            }
        }
    }

    fn verify(&mut self) -> Result<()> {
        let (started, position) = (Instant::now(), self.cursor.reached.position);
        joining::verify(&mut *self.db, &self.schema, self.set, self.members, &mut self.joinings, position)?;
        self.next_verification = Instant::now() + (started.elapsed() * VERIFY_SHARE).clamp(POLL, 30 * POLL);
        Ok(())
    }

    /// Reads the chunks' rows and moves past them.
    fn read(&mut self, chunks: &[Chunk]) -> Result<Piece> {
        let mut piece = Piece::empty(self.members.len());
        let Some(last) = chunks.last() else { return Ok(piece) };
        // For each member with rows: the intent that they follow, and how many they are.
        let mut expected = std::collections::BTreeMap::<usize, (Position, u64)>::new();
        for (chunk, previous) in chunks.iter().zip([&self.cursor.chunk].into_iter().chain(chunks)) {
            for (source, rows) in &chunk.counts {
                let has_started =
                    |member: &&usize| self.joinings[**member].start.is_some_and(|start| start < chunk.position);
                for &member in self.readers.get(source).into_iter().flatten().filter(has_started) {
                    expected.entry(member).or_insert((previous.last_intent, 0)).1 += rows;
                }
            }
        }
        if !expected.is_empty() {
            failpoint("apply.before_read");
        }
        let skips = |member: usize| self.joinings[member].snapshot.is_some();
        let queries = expected
            .iter()
            .map(|(&member, &(after, _))| self.members[member].changes_query(after, last.last_intent, skips(member)));
        let replies = self.db.run(&queries.map(Step::Read).collect::<Vec<_>>())?;
        let transactions =
            if expected.keys().any(|&member| skips(member)) { self.transactions(last)? } else { HashMap::default() };

        let mut ordered = Vec::with_capacity(replies.iter().map(|reply| reply.batch.len()).sum());
        for ((&member, &(_, rows)), reply) in expected.iter().zip(replies) {
            if reply.batch.len() as u64 != rows {
                self.verify()?;
                let (member, found) = (&self.members[member], reply.batch.len());
                return Err(member.gap(format_args!(
                    "the CD table of {} holds {found} rows where Capture wrote {rows}",
                    member.source.name
                )));
            }
            self.take(member, reply.batch, &transactions, &mut piece, &mut ordered)?;
        }
        ordered.sort_by_key(|&(intent, _)| intent);
        piece.changes = ordered.into_iter().map(|(_, change)| change).collect();
        // One statement may truncate parents and children. Apart, the children must go first.
        let are_truncates = |a: &Change, b: &Change| [a.operation, b.operation] == [Operation::Truncate; 2];
        piece.changes.chunk_by_mut(are_truncates).for_each(|run| run.sort_by_key(|change| Reverse(change.member)));

        self.cursor.pass(last.clone());
        Ok(piece)
    }

    /// The id of each transaction from the last that was reached through `last`.
    fn transactions(&mut self, last: &Chunk) -> Result<HashMap<Position, u32>> {
        let query = format!(
            "SELECT {COMMITSEQ}, IBMSNAP_UOWID FROM ASN.IBMSNAP_UOW WHERE {COMMITSEQ} > ? AND {COMMITSEQ} <= ?"
        );
        let batch = self
            .db
            .run(&[Step::Read(sql!(self.schema.sql(&query), self.cursor.reached.position, last.position))])?
            .remove(0)
            .batch;
        let cell = |row, column| payload(self.schema.dialect(), &batch, row, column);
        let entry = |row| Some((Position::from_bytes(cell(row, 0))?, u32::from_be_bytes(*cell(row, 1).last_chunk()?)));
        Ok((0..batch.len()).filter_map(entry).collect())
    }

    fn take(
        &self,
        place: usize,
        mut batch: Batch,
        transactions: &HashMap<Position, u32>,
        piece: &mut Piece,
        ordered: &mut Vec<(u64, Change)>,
    ) -> Result<()> {
        let (member, dialect) = (&self.members[place], self.schema.dialect());
        let malformed = || {
            member
                .gap(format_args!("a row in the CD table of {} is damaged, or its UOW row is gone", member.source.name))
        };
        let mut is_wanted = vec![true; batch.len()];
        for (row, is_wanted) in is_wanted.iter_mut().enumerate() {
            let cell = |cell| payload(dialect, &batch, row, member.trailer(cell));
            if let Some(snapshot) = &self.joinings[place].snapshot {
                let commit = Position::from_bytes(cell(Trailer::Commit)).ok_or_else(malformed)?;
                *is_wanted = commit.offset > snapshot.through
                    || !snapshot.sees(*transactions.get(&commit).ok_or_else(malformed)?);
            }
            if *is_wanted {
                let intent = Position::from_bytes(cell(Trailer::Intent)).ok_or_else(malformed)?;
                let operation = Operation::from_code(cell(Trailer::Operation)).ok_or_else(malformed)?;
                ordered.push((intent.offset, Change { member: place, row: row as u32, operation }));
                piece.has_unsent |= member.mark_unsent(&mut batch, row)?;
                if operation != Operation::Truncate {
                    member.check_key(&batch, row)?;
                }
            }
        }
        piece.batches[place] = member.convert(batch, |row| is_wanted[row])?;
        Ok(())
    }
}

#[inline]
fn payload<'a>(dialect: &dyn Dialect, batch: &'a Batch, row: usize, column: usize) -> &'a [u8] {
    if let Cell::Value(cell) = batch.cell(row, column) { dialect.payload(cell) } else { &[] }
}
