//! Chooses how the next stretch of the log is fetched.
//!
//! The server pays a third as much to decode a backlog into a query's result as to stream it. But a query answers
//! only when it is done, holds its result on the server, and reads from the slot's restart point each time. So
//! queries take the backlog that Capture starts with, in bounded stretches, and the live stream takes the rest.

use super::{Slot, explain, once_slot_is_free};
use capply_sql::engine::Session;
use capply_sql::engine::postgres::ReplicationStream;
use capply_sql::{Error, Result, Stop, sql};

const LEAST_BACKLOG: u64 = 16 << 20;
const LONGEST_STRETCH: u64 = 512 << 20;
/// A stretch is fetched in these parts of its length, each from its start, so that while one is decoded there is
/// work to do on the one before.
const PARTS: [u64; 3] = [12, 3, 1];

pub struct Router {
    slot: Slot,
    name: String,
    label: String,
    is_binary: bool,
    stop: Stop,
}

/// A stream that ends at `end`, if it is a query's.
pub struct Route {
    pub stream: ReplicationStream,
    pub end: Option<u64>,
    /// The ends of the queries that follow it in its stretch.
    pub later_ends: Vec<u64>,
}

fn lsn(offset: u64) -> String {
    format!("{:X}/{:X}", offset >> 32, offset as u32)
}

impl Router {
    pub fn new(slot: &Slot, db: &mut dyn Session, label: &str, is_binary: bool, stop: &Stop) -> Result<Self> {
        Ok(Self { slot: slot.clone(), name: slot.name(db)?, label: label.to_owned(), is_binary, stop: stop.clone() })
    }

    /// `from` must be stored: the slot is moved there.
    pub fn open(&self, db: &mut dyn Session, from: u64, may_query: bool) -> Result<Route> {
        db.await_standbys()?;
        let (mut restart, mut flushed) = self.advance(db, from, false)?;
        if from.saturating_sub(restart) >= LEAST_BACKLOG {
            // The restart point moves only one step past what was confirmed before the call.
            (restart, flushed) = self.advance(db, from, true)?;
        }
        let stretch = flushed.saturating_sub(from).min(LONGEST_STRETCH);
        if may_query && stretch >= LEAST_BACKLOG && from.saturating_sub(restart) <= stretch {
            return self.query(&PARTS.map(|part| from + stretch / part));
        }
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names '{}', binary '{}')",
            self.name,
            lsn(from),
            self.slot.publication,
            self.is_binary
        );
        let stream =
            once_slot_is_free(|| ReplicationStream::live(&self.slot.address, &self.label, &command, &self.stop))
                .map_err(explain)?;
        Ok(Route { stream, end: None, later_ends: Vec::new() })
    }

    /// Returns the slot's restart point and the end of the log. A short way is not worth the call.
    fn advance(&self, db: &mut dyn Session, to: u64, again: bool) -> Result<(u64, u64)> {
        let advance = "SELECT pg_replication_slot_advance(slot_name, ?::pg_lsn) FROM pg_replication_slots
                       WHERE slot_name = ? AND (active OR ? OR ?::pg_lsn - confirmed_flush_lsn >= ?)";
        once_slot_is_free(|| db.execute(sql!(advance, lsn(to), &self.name, again, lsn(to), LEAST_BACKLOG)))?;
        let bounds = "SELECT (restart_lsn - '0/0')::bigint, (pg_current_wal_flush_lsn() - '0/0')::bigint
                      FROM pg_replication_slots WHERE slot_name = ? AND restart_lsn IS NOT NULL";
        db.query_first(sql!(bounds, &self.name), |row| Ok((row.get()?, row.get()?)))?
            .ok_or_else(|| Error::stale("the slot is gone"))
    }

    /// Yields every transaction from the slot's position up to the first of `ends`, and leaves the slot where it is.
    pub fn query(&self, ends: &[u64]) -> Result<Route> {
        let query = format!(
            "SELECT data FROM pg_logical_slot_peek_binary_changes('{}', '{}', NULL,
               'proto_version', '1', 'publication_names', '{}', 'binary', '{}')",
            self.name,
            lsn(ends[0]),
            self.slot.publication,
            self.is_binary
        );
        let stream = ReplicationStream::query(&self.slot.address, &self.label, &query, &self.stop)?;
        Ok(Route { stream, end: Some(ends[0]), later_ends: ends[1..].to_vec() })
    }
}
