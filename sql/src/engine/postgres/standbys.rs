//! Keeps replication behind the physical standbys that may take the server's place.
//!
//! `synchronized_standby_slots` holds back only the decoding. Capture's own commits come later in the log than the
//! changes that they store, so a promoted standby could lack CD rows that Apply has read, or hold a slot that is ahead
//! of IBMSNAP_RESTART. Either would be a gap. So both programs wait here before they rely on a commit.

use crate::engine::Session;
use crate::{Error, ErrorKind, Result, Stop};
use std::time::{Duration, Instant};

/// For how long a server that lists no standby is not asked again.
const RECHECK: Duration = Duration::from_secs(1);
/// A standby that receives nothing for this long is reported.
const STALL: Duration = Duration::from_secs(5);

/// The listed slot that is furthest behind, how far it has come, and the end of the log.
const SLOWEST: &str = r"
    SELECT listed[1], coalesce((restart_lsn - '0/0')::bigint, 0), (pg_current_wal_flush_lsn() - '0/0')::bigint
    FROM regexp_matches(lower(current_setting('synchronized_standby_slots', true)), '\w+', 'g') AS listed
    LEFT JOIN pg_replication_slots ON slot_name = listed[1] ORDER BY 2 LIMIT 1";

/// Each row is something to set, on a primary or on a standby.
const ADVICE: &str = r"
    WITH server AS (
        SELECT pg_is_in_recovery() AS is_standby, current_setting('server_version_num')::int >= 170000 AS is_recent,
            EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical') OR EXISTS (
                SELECT FROM pg_stat_replication r WHERE NOT EXISTS (
                    SELECT FROM pg_replication_slots WHERE active_pid = r.pid)) AS has_standbys),
    ours AS (SELECT to_jsonb(s) AS slot FROM pg_replication_slots s
        WHERE slot_name ~ '^capply_' AND database = current_database())
    SELECT advice FROM server, LATERAL (VALUES
        (NOT is_recent AND (is_standby OR has_standbys),
            'upgrade to PostgreSQL 17, or capture with --triggers'),
        (is_recent AND NOT is_standby AND has_standbys AND current_setting('synchronized_standby_slots', true) = '',
            'name that standby''s physical slot in synchronized_standby_slots, and run `capply check` on the standby'),
        (is_recent AND NOT is_standby AND has_standbys AND EXISTS (SELECT FROM ours WHERE slot ->> 'failover' = 'false'),
            'make Capture''s slot a failover slot: see docs/failover.md'),
        (is_recent AND is_standby AND current_setting('sync_replication_slots', true) = 'off',
            'set sync_replication_slots = on here'),
        (is_recent AND is_standby AND current_setting('hot_standby_feedback') = 'off',
            'set hot_standby_feedback = on here'),
        (is_recent AND is_standby AND current_setting('primary_slot_name') = '',
            'set primary_slot_name here, to a physical slot of the primary'),
        (is_recent AND is_standby AND NOT EXISTS (SELECT FROM ours
            WHERE slot @> jsonb_build_object('synced', true, 'temporary', false, 'invalidation_reason', NULL)),
            'wait until this one has a lasting copy of Capture''s slot, which takes a dbname in primary_conninfo')
    ) AS rules (applies, advice) WHERE applies";

/// What one session knows of the standbys.
#[derive(Clone, Copy, Default)]
pub(super) struct Standbys {
    found_none: Option<Instant>,
}

impl Standbys {
    /// Waits until each listed standby has all that is committed now.
    pub(super) fn await_all(self, db: &mut dyn Session, stop: &Stop) -> Result<Self> {
        if self.found_none.is_some_and(|when| when.elapsed() < RECHECK) {
            return Ok(self);
        }
        let (mut goal, mut furthest, mut moved) = (None, 0, Instant::now());
        loop {
            let slowest = db.query_first(SLOWEST, |row| Ok((row.get::<String>()?, row.get::<u64>()?, row.get()?)))?;
            let Some((slot, received, end)) = slowest else { return Ok(Self { found_none: Some(Instant::now()) }) };
            if received >= *goal.get_or_insert(end) {
                return Ok(Self::default());
            }
            if received > furthest {
                (furthest, moved) = (received, Instant::now());
            } else if moved.elapsed() > STALL {
                let cause = format!("waiting for the standby on slot {slot}, which is receiving nothing");
                let remedy = "start that standby, or take its slot out of synchronized_standby_slots";
                return Err(Error::new(ErrorKind::Outage, cause).fix(remedy));
            }
            stop.sleep((moved.elapsed() / 4).max(Duration::from_millis(1)))?;
        }
    }
}

pub(super) fn advice(db: &mut dyn Session) -> Result<Vec<String>> {
    db.query_map(ADVICE, |row| {
        Ok(format!("for Capture to survive the promotion of a standby, {}", row.get::<String>()?))
    })
}
