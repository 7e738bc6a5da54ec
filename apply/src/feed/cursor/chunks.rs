//! A set's place among Capture's chunks.
//!
//! The chunk at the set's position must still hold the token that the set saw there, which a restored source cannot
//! repeat, and the chunks after it must have no hole.

use super::{Cursor, Outlook, Portion};
use crate::feed::joining::Joining;
use crate::member::{Members, Stretch};
use crate::pipe::{LEAST_PIECE_BYTES, piece_bytes};
use crate::plan::Method;
use capply_sql::control::Schema;
use capply_sql::control::chunk::{self, Chunk};
use capply_sql::control::progress::Checkpoint;
use capply_sql::control::subscription::Set;
use capply_sql::data::Position;
use capply_sql::engine::Session;
use capply_sql::{Error, Result};
use foldhash::HashMap;
use std::collections::BTreeMap;

const CHUNKS_A_READ: usize = 2000;

pub struct Chunks<'a> {
    set: &'a Set,
    schema: &'a Schema,
    /// The joinings of the members that read each registration.
    readers: HashMap<i64, Vec<usize>>,
    /// The last chunk read. Its id is 0 before Capture's first.
    chunk: Chunk,
    chosen: Vec<Chunk>,
    /// Where the choice ends, if that is inside its last chunk.
    ends_at: Option<Checkpoint>,
    reached: Checkpoint,
    /// Pieces double in size while there is a backlog: the target idles until the first is read.
    piece_bytes: usize,
    /// Unfolded, each update of a hot row must step over all its earlier versions in the transaction.
    may_grow: bool,
}

impl<'a> Chunks<'a> {
    /// `verify` checks the members for gaps after the chunks were looked at, and gives the position that the source
    /// believes the set has applied.
    pub fn find(
        db: &mut dyn Session,
        (set, schema, members): (&'a Set, &'a Schema, &Members),
        from: Checkpoint,
        joinings: &mut [Joining],
        verify: impl FnOnce(&mut dyn Session, &mut [Joining]) -> Result<Position>,
    ) -> Result<Self> {
        let (own, oldest) = (chunk::whole_through(db, schema, from.position)?, chunk::oldest(db, schema)?);
        let is_known = from
            .token
            .is_none_or(|token| own.as_ref().is_some_and(|own| (own.position, own.token) == (from.position, token)))
            || {
                // A set that takes small steps stops inside a chunk.
                let around = chunk::starting_with(
                    db,
                    schema,
                    &Chunk { position: from.position, ..Chunk::default() },
                    CHUNKS_A_READ,
                )?;
                around.iter().any(|chunk| Some(chunk.token) == from.token)
            };
        let released = verify(db, joinings)?;
        let restored =
            |server| set.gap(format_args!("{server} is not where the set left it: was it restored from a backup?"));
        let chunk = match (own, oldest.filter(|oldest| oldest.id > 1)) {
            (Some(own), _) if is_known => own,
            (None, Some(_)) if from.position < released => return Err(restored(&set.target_server)),
            // Retention has passed the set by, and none of its own changes were among those pruned.
            (None, Some(oldest)) => oldest,
            (None, None) if is_known => Chunk::default(),
            _ => return Err(restored(&set.source_server)),
        };
        let mut readers: HashMap<_, Vec<_>> = HashMap::default();
        for (at, joining) in joinings.iter().enumerate() {
            readers.entry(members.list[joining.member].registration().id).or_default().push(at);
        }
        let (chosen, may_grow) = (vec![chunk], members.method == Method::Fold);
        let mut cursor = Self {
            set,
            schema,
            readers,
            chunk: Chunk::default(),
            chosen,
            ends_at: None,
            reached: from,
            piece_bytes: LEAST_PIECE_BYTES,
            may_grow,
        };
        cursor.pass(0);
        Ok(cursor)
    }

    /// The bytes that the set would read of a chunk.
    fn weigh(&self, chunk: &Chunk) -> usize {
        let copies = chunk.counts.iter().filter_map(|(source, _)| self.readers.get(source)).map(Vec::len).max();
        chunk.bytes as usize * copies.unwrap_or(0)
    }
}

impl Cursor for Chunks<'_> {
    fn reached(&self) -> Checkpoint {
        self.reached
    }

    fn is_between_transactions(&self) -> bool {
        self.chunk.whole || self.chunk.id == 0
    }

    fn look_ahead(&mut self, db: &mut dyn Session) -> Result<Outlook> {
        let mut chunks = chunk::starting_with(db, self.schema, &self.chunk, CHUNKS_A_READ)?;
        let is_all = chunks.len() < CHUNKS_A_READ;
        let is_in_place = match self.chunk.id {
            0 => chunks.first().is_none_or(|first| first.id == 1),
            _ => !chunks.is_empty() && chunks.remove(0).token == self.chunk.token,
        };
        if !is_in_place {
            return Err(Error::stale("the chunk at the set's position is gone"));
        }
        if let Some((after_hole, _)) = chunks.iter().zip(self.chunk.id + 1..).find(|(chunk, id)| chunk.id != *id) {
            return Err(self.set.gap(format_args!("CAPPLY_CHUNK has lost rows before chunk {}", after_hole.id)));
        }
        if !chunks.is_empty() {
            db.await_standbys()?;
        }
        let (mut fitting, mut bytes) = (0, 0);
        while fitting < chunks.len() && bytes < self.piece_bytes {
            bytes += self.weigh(&chunks[fitting]);
            fitting += 1;
        }
        if self.may_grow {
            self.piece_bytes = (2 * bytes).clamp(LEAST_PIECE_BYTES, piece_bytes());
        }
        let taken = chunks[..fitting].iter().rposition(|chunk| chunk.whole).map_or(fitting, |last| last + 1);
        let is_drained = is_all && taken == chunks.len();
        chunks.truncate(taken);
        self.chosen = chunks;
        Ok(Outlook { is_drained, is_notable: self.chosen.iter().any(|chunk| chunk.register_changed) })
    }

    fn chosen_through(&self) -> Option<Position> {
        self.chosen.last().map(|chunk| chunk.position)
    }

    fn cut(&mut self, end: Position, time: Option<jiff::Timestamp>) {
        let whole = self.chosen.partition_point(|chunk| chunk.position <= end);
        let ends_inside =
            end > self.reached.position && self.chosen[..whole].last().is_none_or(|last| last.position < end);
        self.chosen.truncate(whole + usize::from(ends_inside));
        self.ends_at = ends_inside.then(|| Checkpoint { time: time.or(self.reached.time), ..self.checkpoint(end) });
    }

    fn portions(&self, joinings: &[Joining]) -> Vec<Portion> {
        let Some(last) = self.chosen.last() else { return Vec::new() };
        // For each joining with rows: the chunk that they follow, and how many they are.
        let mut expected = BTreeMap::<usize, (&Chunk, u64)>::new();
        for (chunk, previous) in self.chosen.iter().zip([&self.chunk].into_iter().chain(&self.chosen)) {
            for (source, rows) in &chunk.counts {
                let has_started = |at: &&usize| joinings[**at].start.is_some_and(|start| start < chunk.position);
                for &at in self.readers.get(source).into_iter().flatten().filter(has_started) {
                    expected.entry(at).or_insert((previous, 0)).1 += rows;
                }
            }
        }
        let portion = |(joining, (previous, rows)): (usize, (&Chunk, u64))| {
            let stretch = Stretch {
                intents: (Some(previous.last_intent), Some(last.last_intent)),
                commits: (self.reached.position, last.position),
                images_from: joinings[joining].images_from.unwrap_or(last.position),
            };
            let floor = joinings[joining].start.max(Some(self.reached.position));
            Portion {
                joining,
                stretch,
                rows: Some(rows),
                floor: floor
                    .filter(|&floor| floor > previous.position || !previous.whole && floor == previous.position),
            }
        };
        expected.into_iter().map(portion).collect()
    }

    fn checkpoint(&self, commit: Position) -> Checkpoint {
        let around = self.chosen.iter().find(|chunk| chunk.position >= commit);
        Checkpoint { position: commit, token: around.map(|chunk| chunk.token), ..self.reached }
    }

    fn pass(&mut self, _bytes: usize) {
        if let Some(end) = self.ends_at.take() {
            self.chosen.pop();
            self.reached = end;
        }
        let Some(chunk) = self.chosen.pop() else { return };
        if chunk.whole && chunk.position >= self.reached.position {
            self.reached = Checkpoint { position: chunk.position, time: Some(chunk.time), token: Some(chunk.token) };
        }
        (self.chunk, self.chosen) = (chunk, Vec::new());
    }
}
