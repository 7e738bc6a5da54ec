//! A set's place among Capture's chunks.
//!
//! The chunk at the set's position must still hold the token that the set saw there, which a restored source cannot
//! repeat, and the chunks after it must have no hole.

use crate::pipe::{LEAST_PIECE_BYTES, piece_bytes};
use crate::plan::Method;
use capply_sql::control::Schema;
use capply_sql::control::chunk::{self, Chunk};
use capply_sql::control::progress::Checkpoint;
use capply_sql::control::subscription::Set;
use capply_sql::data::Position;
use capply_sql::engine::Session;
use capply_sql::{Error, Result};

const CHUNKS_A_READ: usize = 2000;

pub struct Cursor {
    /// The last chunk read. Its id is 0 before Capture's first.
    pub chunk: Chunk,
    /// The last end of a transaction that was read.
    pub reached: Checkpoint,
    /// Pieces double in size while there is a backlog: the target idles until the first is read.
    piece_bytes: usize,
    /// Unfolded, each update of a hot row must step over all its earlier versions in the transaction.
    may_grow: bool,
}

impl Cursor {
    /// `verify` checks the members for gaps after the chunks were looked at, and gives the position that the source
    /// believes the set has applied.
    pub fn find(
        db: &mut dyn Session,
        schema: &Schema,
        (set, method): (&Set, Method),
        from: Checkpoint,
        verify: impl FnOnce(&mut dyn Session) -> Result<Position>,
    ) -> Result<Self> {
        let (own, oldest) = (chunk::whole_through(db, schema, from.position)?, chunk::oldest(db, schema)?);
        let released = verify(db)?;
        let restored =
            |server| set.gap(format_args!("{server} is not where the set left it: was it restored from a backup?"));
        let chunk = match (own, oldest.filter(|oldest| oldest.id > 1)) {
            (Some(own), _) if from.token.is_none_or(|token| (own.position, own.token) == (from.position, token)) => own,
            (None, Some(_)) if from.position < released => return Err(restored(&set.target_server)),
            // Retention has passed the set by, and none of its own changes were among those pruned.
            (None, Some(oldest)) => oldest,
            (None, None) if from.token.is_none() => Chunk::default(),
            _ => return Err(restored(&set.source_server)),
        };
        let may_grow = method == Method::Fold;
        let mut cursor = Self { chunk: Chunk::default(), reached: from, piece_bytes: LEAST_PIECE_BYTES, may_grow };
        cursor.pass(chunk);
        Ok(cursor)
    }

    pub fn is_between_transactions(&self) -> bool {
        self.chunk.whole || self.chunk.id == 0
    }

    pub fn pass(&mut self, chunk: Chunk) {
        if chunk.whole && chunk.position >= self.reached.position {
            self.reached = Checkpoint { position: chunk.position, time: Some(chunk.time), token: Some(chunk.token) };
        }
        self.chunk = chunk;
    }

    /// The chunks of the next piece, which ends with a transaction if it can, and whether they are all there are.
    /// `weigh` gives the bytes that the set would read of a chunk.
    pub fn look_ahead(
        &mut self,
        db: &mut dyn Session,
        schema: &Schema,
        set: &Set,
        weigh: impl Fn(&Chunk) -> u64,
    ) -> Result<(Vec<Chunk>, bool)> {
        let mut chunks = chunk::starting_with(db, schema, &self.chunk, CHUNKS_A_READ)?;
        let is_all = chunks.len() < CHUNKS_A_READ;
        let is_in_place = match self.chunk.id {
            0 => chunks.first().is_none_or(|first| first.id == 1),
            _ => !chunks.is_empty() && chunks.remove(0).token == self.chunk.token,
        };
        if !is_in_place {
            return Err(Error::stale("the chunk at the set's position is gone"));
        }
        if let Some((after_hole, _)) = chunks.iter().zip(self.chunk.id + 1..).find(|(chunk, id)| chunk.id != *id) {
            return Err(set.gap(format_args!("CAPPLY_CHUNK has lost rows before chunk {}", after_hole.id)));
        }
        let (mut fitting, mut bytes) = (0, 0);
        while fitting < chunks.len() && bytes < self.piece_bytes {
            bytes += weigh(&chunks[fitting]) as usize;
            fitting += 1;
        }
        if self.may_grow {
            self.piece_bytes = (2 * bytes).clamp(LEAST_PIECE_BYTES, piece_bytes());
        }
        let taken = chunks[..fitting].iter().rposition(|chunk| chunk.whole).map_or(fitting, |last| last + 1);
        let is_drained = is_all && taken == chunks.len();
        chunks.truncate(taken);
        Ok((chunks, is_drained))
    }
}
