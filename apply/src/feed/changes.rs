//! The change stream: follows Capture's chunks, and reads the CD rows that they account for.
//!
//! No read relies on a snapshot. Each is checked against the chunks' counts instead, so rows that were pruned or
//! deleted are a gap and never a silence.

use super::cursor::Cursor;
use super::joining::{self, Joining};
use super::{Piece, Verdict};
use crate::member::{Members, Stretch, Trailer};
use capply_sql::control::Schema;
use capply_sql::control::chunk::{self, Chunk};
use capply_sql::control::progress::{Checkpoint, TableCopy};
use capply_sql::control::shape::COMMITSEQ;
use capply_sql::control::subscription::Set;
use capply_sql::data::{Batch, Cell, Position};
use capply_sql::engine::{Dialect, Image, Session, Step};
use capply_sql::{Error, Result, Stop, failpoint, sql};
use foldhash::HashMap;
use std::cmp::Reverse;
use std::time::{Duration, Instant};

/// How often to look without being woken, and to move a set past chunks that hold nothing of its own.
const POLL: Duration = Duration::from_secs(1);
/// Verifying takes at most one part in this many of the feed's time.
const VERIFY_SHARE: u32 = 300;

#[derive(Clone, Copy)]
pub struct Until {
    pub goal: Option<Position>,
    /// A member is then due to be loaded again, which takes a new attempt.
    pub refresh: Option<Instant>,
}

pub struct Changes<'a> {
    db: Box<dyn Session>,
    schema: Schema,
    set: &'a Set,
    members: &'a Members,
    joinings: Vec<Joining>,
    /// The joinings of the members that read each registration.
    readers: HashMap<i64, Vec<usize>>,
    cursor: Cursor,
    next_verification: Instant,
}

impl<'a> Changes<'a> {
    /// `copies` are those of the members to follow, by their numbers.
    pub fn open(
        mut db: Box<dyn Session>,
        set: &'a Set,
        members: &'a Members,
        copies: &[(usize, &TableCopy)],
        from: Checkpoint,
    ) -> Result<Self> {
        let schema = Schema::named(&set.capture_schema, db.dialect())?;
        let mut readers: HashMap<_, Vec<_>> = HashMap::default();
        for (at, &(member, _)) in copies.iter().enumerate() {
            readers.entry(members.list[member].registration().id).or_default().push(at);
        }
        let mut joinings: Vec<_> =
            copies.iter().map(|&(place, copy)| Joining::new(place, &members.list[place], copy)).collect();
        let verify =
            |db: &mut dyn Session| joining::verify(db, &schema, set, &members.list, &mut joinings, from.position);
        let cursor = Cursor::find(&mut *db, &schema, (set, members.method), from, verify)?;
        Ok(Self { db, schema, set, members, joinings, readers, cursor, next_verification: Instant::now() + POLL })
    }

    /// Sends pieces until stopped or, with a `goal`, until that is reached. It always sends one, so that a set with
    /// nothing to do shows that it is well.
    pub fn follow(
        mut self,
        Until { goal, refresh }: Until,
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
                    piece.arrivals = self.joinings.iter_mut().filter_map(|joining| joining.arrive(position)).collect();
                }
                (sent, last_sent) = (piece.end, Instant::now());
                send(piece)?;
            }
            if is_done {
                return Ok(());
            }
            if is_whole && refresh.is_some_and(|due| Instant::now() >= due) {
                return Err(Error::stale("a refresh is due"));
            }
            if is_drained {
                stop.sleep(delay)?;
                self.db.await_notice(&channel, POLL)?;
            }
        }
    }

    fn verify(&mut self) -> Result<()> {
        let (started, position) = (Instant::now(), self.cursor.reached.position);
        joining::verify(&mut *self.db, &self.schema, self.set, &self.members.list, &mut self.joinings, position)?;
        self.next_verification = Instant::now() + (started.elapsed() * VERIFY_SHARE).clamp(POLL, 30 * POLL);
        Ok(())
    }

    /// Reads the chunks' rows and moves past them.
    fn read(&mut self, chunks: &[Chunk]) -> Result<Piece> {
        let (members, mut piece) = (self.members, Piece::empty(self.members));
        let Some(last) = chunks.last() else { return Ok(piece) };
        // For each joining with rows: the intent that they follow, and how many they are.
        let mut expected = std::collections::BTreeMap::<usize, (Position, u64)>::new();
        for (chunk, previous) in chunks.iter().zip([&self.cursor.chunk].into_iter().chain(chunks)) {
            for (source, rows) in &chunk.counts {
                let has_started = |at: &&usize| self.joinings[**at].start.is_some_and(|start| start < chunk.position);
                for &at in self.readers.get(source).into_iter().flatten().filter(has_started) {
                    expected.entry(at).or_insert((previous.last_intent, 0)).1 += rows;
                }
            }
        }
        if !expected.is_empty() {
            failpoint("apply.before_read");
        }
        let mut steps = Vec::new();
        for (&at, &(after, _)) in &expected {
            let (joining, commits) = (&self.joinings[at], (self.cursor.reached.position, last.position));
            let stretch = Stretch {
                intents: (after, last.last_intent),
                commits,
                images_from: joining.images_from.unwrap_or(last.position),
            };
            let member = &members.list[joining.member];
            steps.push(Step::Read(member.changes_query(&self.schema, stretch, joining.snapshot.is_some())));
            // Rows that are there afterwards were there for the read.
            steps.extend(member.selection.is_filtered().then(|| member.count_query(&self.schema, stretch).into()));
        }
        let mut replies = self.db.run(&steps).map_err(|error| self.explain(error))?.into_iter();
        let skips = expected.keys().any(|&at| self.joinings[at].snapshot.is_some());
        let transactions = if skips { self.transactions(last)? } else { HashMap::default() };
        let mut ordered = Vec::with_capacity(replies.as_slice().iter().map(|reply| reply.batch.len()).sum());
        for (&at, &(_, rows)) in &expected {
            let (member, mut reply) = (&members.list[self.joinings[at].member], || replies.next().unwrap_or_default());
            let batch = reply().batch;
            let found = if member.selection.is_filtered() { reply().rows[0].get()? } else { batch.len() as u64 };
            if found != rows {
                self.verify()?;
                let table = &member.table().name;
                return Err(
                    member.gap(format_args!("the CD table of {table} holds {found} rows where Capture wrote {rows}"))
                );
            }
            self.take(&self.joinings[at], batch, &transactions, &mut piece, &mut ordered)?;
        }
        ordered.sort_by_key(|judged| judged.intent);
        // One statement may truncate parents and children. Apart, the children must go first.
        let are_truncates = |a: &Judged, b: &Judged| [a.verdict, b.verdict] == [Verdict::Truncate; 2];
        ordered.chunk_by_mut(are_truncates).for_each(|run| run.sort_by_key(|judged| Reverse(judged.member)));
        piece.changes.reserve(ordered.len());
        ordered.into_iter().for_each(|judged| piece.take(members, judged.member, judged.row, judged.verdict));
        piece.overlapping =
            self.joinings.iter().filter(|joining| joining.is_overlapping()).map(|joining| joining.member).collect();
        self.cursor.pass(last.clone());
        Ok(piece)
    }

    /// A filter or a computed column can fail on a value, as by dividing by zero.
    fn explain(&self, error: Error) -> Error {
        if !error.is_about_a_row() {
            return error;
        }
        let remedy = format!("make it hold for every row, with `capply member alter {}`", self.set.id);
        error.context("the source cannot evaluate a filter or a computed column").fix(remedy)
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
        joining: &Joining,
        mut batch: Batch,
        transactions: &HashMap<Position, u32>,
        piece: &mut Piece,
        ordered: &mut Vec<Judged>,
    ) -> Result<()> {
        let (member, dialect) = (&self.members.list[joining.member], self.schema.dialect());
        let malformed = || {
            member.gap(format_args!(
                "a row in the CD table of {} is damaged, or its UOW row is gone",
                member.table().name
            ))
        };
        let mut verdicts = vec![None; batch.len()];
        for (row, verdict) in verdicts.iter_mut().enumerate() {
            let cell = |cell| payload(dialect, &batch, row, member.trailer(cell));
            if let Some(snapshot) = &joining.snapshot {
                let commit = Position::from_bytes(cell(Trailer::Commit)).ok_or_else(malformed)?;
                if commit.offset <= snapshot.through && snapshot.sees(*transactions.get(&commit).ok_or_else(malformed)?)
                {
                    continue;
                }
            }
            let intent = Position::from_bytes(cell(Trailer::Intent)).ok_or_else(malformed)?.offset;
            if cell(Trailer::Verdict) != b"-" {
                *verdict = Some(Verdict::from_code(cell(Trailer::Verdict)).ok_or_else(malformed)?);
            }
            piece.has_unsent |= member.mark_unsent(&mut batch, row, *verdict)?;
            if verdict.is_some_and(|verdict| verdict.has(Image::New)) {
                member.check_key(&batch, row)?;
            }
            ordered.extend(verdict.map(|verdict| Judged { intent, member: joining.member, row: row as u32, verdict }));
        }
        piece.batches[joining.member] = member.convert(batch, |row| verdicts[row])?;
        Ok(())
    }
}

struct Judged {
    intent: u64,
    member: usize,
    row: u32,
    verdict: Verdict,
}

#[inline]
fn payload<'a>(dialect: &dyn Dialect, batch: &'a Batch, row: usize, column: usize) -> &'a [u8] {
    if let Cell::Value(cell) = batch.cell(row, column) { dialect.payload(cell) } else { &[] }
}
