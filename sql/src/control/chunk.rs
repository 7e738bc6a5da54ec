//! CAPPLY_CHUNK: Capture's account of each batch that it writes to the CD tables.
//!
//! Chunks are numbered without holes, and so are the CD rows, by IBMSNAP_INTENTSEQ. Apply uses them to size its
//! reads, to skip quiet tables, and to prove that it has read every row.

use super::Schema;
use crate::data::{Position, Row};
use crate::engine::{Session, Sql};
use crate::{Result, sql};
use jiff::Timestamp;

const SELECT: &str = "SELECT SYNCHPOINT, CHUNK_ID, WHOLE, TOKEN, SYNCHTIME, LAST_INTENTSEQ, BYTES, ROW_COUNTS,
                        REGISTER_CHANGED FROM ASN.CAPPLY_CHUNK";
const NEWEST_FIRST: &str = "ORDER BY SYNCHPOINT DESC, CHUNK_ID DESC LIMIT 1";

#[derive(Clone, Debug, Default)]
pub struct Chunk {
    /// The commit position of its last transaction.
    pub position: Position,
    /// Counts from 1.
    pub id: i64,
    /// It ends where a transaction does.
    pub whole: bool,
    /// Random, so that a restored source cannot write the same chunk again.
    pub token: i64,
    pub time: Timestamp,
    pub last_intent: Position,
    pub bytes: u64,
    /// Rows for each registration's id.
    pub counts: Vec<(i64, u64)>,
    /// A registration may have started or ended here.
    pub register_changed: bool,
}

/// The notification channel on which Capture announces chunks.
pub fn channel(schema: &Schema) -> String {
    format!("capply_{}", schema.name())
}

fn read(row: &mut Row) -> Result<Chunk> {
    Ok(Chunk {
        position: row.get()?,
        id: row.get()?,
        whole: row.get()?,
        token: row.get()?,
        time: row.get()?,
        last_intent: row.get()?,
        bytes: row.get()?,
        counts: serde_json::from_str(&row.get::<String>()?)?,
        register_changed: row.get()?,
    })
}

impl Chunk {
    pub fn insert(&self, schema: &Schema) -> Result<Sql> {
        let insert = schema.sql("INSERT INTO ASN.CAPPLY_CHUNK VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {NOW})");
        let Self { position, id, whole, token, time, last_intent, bytes, register_changed, .. } = *self;
        let counts = serde_json::to_string(&self.counts)?;
        Ok(sql!(insert, position, id, whole, token, time, last_intent, bytes, counts, register_changed, self.rows()))
    }

    fn rows(&self) -> u64 {
        self.counts.iter().map(|(_, rows)| rows).sum()
    }

    /// Deletes up to `most` chunks from `oldest` on. This one stays, so that a reader at it can find its place.
    pub fn delete_earlier(&self, schema: &Schema, most: i64, oldest: &Self) -> Sql {
        let delete = "DELETE FROM ASN.CAPPLY_CHUNK WHERE SYNCHPOINT >= ? AND SYNCHPOINT <= ? AND CHUNK_ID < ?";
        sql!(schema.sql(delete), oldest.position, self.position, self.id.min(oldest.id + most))
    }
}

/// Up to `most` chunks from `first` on, itself included, of transactions that Capture has finished.
pub fn starting_with(db: &mut dyn Session, schema: &Schema, first: &Chunk, most: usize) -> Result<Vec<Chunk>> {
    let query = format!(
        "{SELECT} WHERE SYNCHPOINT >= ? AND CHUNK_ID >= ? AND SYNCHPOINT <= (SELECT MAX_COMMITSEQ
            FROM ASN.IBMSNAP_RESTART)
         ORDER BY SYNCHPOINT, CHUNK_ID LIMIT {most}"
    );
    db.query_map(sql!(schema.sql(&query), first.position, first.id), read)
}

pub fn oldest(db: &mut dyn Session, schema: &Schema) -> Result<Option<Chunk>> {
    Ok(starting_with(db, schema, &Chunk::default(), 1)?.pop())
}

/// The last chunk that ends a transaction at or before `position`.
pub fn whole_through(db: &mut dyn Session, schema: &Schema, position: Position) -> Result<Option<Chunk>> {
    db.query_first(
        sql!(schema.sql(&format!("{SELECT} WHERE SYNCHPOINT <= ? AND WHOLE = 'Y' {NEWEST_FIRST}")), position),
        read,
    )
}

/// The last chunk that ends a transaction and was written before `time`.
pub fn whole_before(db: &mut dyn Session, schema: &Schema, time: Timestamp) -> Result<Option<Chunk>> {
    // Nearly always there is none, which the oldest row alone shows.
    let oldest = schema.sql("SELECT WRITTEN FROM ASN.CAPPLY_CHUNK ORDER BY SYNCHPOINT, CHUNK_ID LIMIT 1");
    if db.value::<Timestamp>(oldest)?.is_none_or(|written| written > time) {
        return Ok(None);
    }
    db.query_first(sql!(schema.sql(&format!("{SELECT} WHERE WRITTEN <= ? AND WHOLE = 'Y' {NEWEST_FIRST}")), time), read)
}

/// Whether the chunks after `position` hold no more than `bytes`.
pub fn little_follows(db: &mut dyn Session, schema: &Schema, position: Position, bytes: u64) -> Result<bool> {
    const MOST_CHUNKS: u64 = 20_000;
    let query = format!(
        "SELECT count(*), CAST(coalesce(sum(BYTES), 0) AS BIGINT)
         FROM (SELECT BYTES FROM ASN.CAPPLY_CHUNK WHERE SYNCHPOINT > ? LIMIT {MOST_CHUNKS}) AS later"
    );
    let is_little = |row: &mut Row| Ok(row.get::<u64>()? < MOST_CHUNKS && row.get::<u64>()? <= bytes);
    Ok(db.query_first(sql!(schema.sql(&query), position), is_little)? == Some(true))
}

/// What follows a position. Beyond its first chunks, the rest is taken to be like them.
#[derive(Default)]
pub struct Volume {
    /// The time of the first.
    pub since: Option<Timestamp>,
    pub rows: u64,
    pub bytes: u64,
    /// The rows of the registrations that were asked about.
    pub own_rows: u64,
}

pub fn volume(db: &mut dyn Session, schema: &Schema, after: Position, is_own: impl Fn(i64) -> bool) -> Result<Volume> {
    const SAMPLE: usize = 100;
    let sample =
        starting_with(db, schema, &Chunk { position: after.at(after.offset + 1), ..Chunk::default() }, SAMPLE)?;
    let newest = (sample.len() == SAMPLE).then(|| whole_through(db, schema, Position::LAST)).transpose()?.flatten();
    let beyond = newest
        .zip(sample.last())
        .map_or(0, |(newest, last)| newest.last_intent.offset.saturating_sub(last.last_intent.offset));
    let seen: u64 = sample.iter().map(Chunk::rows).sum();
    let scaled = |amount: u64| (u128::from(amount) * u128::from(seen + beyond) / u128::from(seen.max(1))) as u64;
    let own = sample.iter().flat_map(|chunk| &chunk.counts).filter(|(id, _)| is_own(*id)).map(|(_, rows)| rows).sum();
    Ok(Volume {
        since: sample.first().map(|chunk| chunk.time),
        rows: seen + beyond,
        bytes: scaled(sample.iter().map(|chunk| chunk.bytes).sum()),
        own_rows: if seen == 0 { beyond } else { scaled(own) },
    })
}
