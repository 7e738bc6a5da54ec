//! Follows the slot's stream and hands its transactions to the writer.
//!
//! The slot is only ever told of a position that is stored in IBMSNAP_RESTART. So a slot that is ahead of that row
//! is not ours, and Capture reports a gap.

use super::decoder::Decoder;
use super::watch::LogState;
use super::{Slot, explain, once_slot_is_free};
use crate::log::Log;
use crate::restart::Durable;
use crate::writer::Writer;
use capply_sql::control::registration::{Registration, State};
use capply_sql::data::Encoding;
use capply_sql::engine::postgres::{Received, ReplicationStream};
use capply_sql::engine::{Pruned, Session};
use capply_sql::{Error, Result, Stop, sql};
use std::time::{Duration, Instant};

const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// How much log is held, or for how long, before a reader that may not report starts over to release it.
const UNREPORTED_BYTES: u64 = 256 << 20;
const UNREPORTED_TIME: Duration = Duration::from_secs(600);

pub struct Reader {
    stream: ReplicationStream,
    decoder: Decoder,
    /// Any standby counts as synchronous here, and commits would wait for us if we said what we had stored.
    must_not_report: bool,
    opened: (u64, Instant),
    reported: Instant,
    released: u64,
}

fn any_standby_is_synchronous(db: &mut dyn Session) -> Result<bool> {
    db.exists("SELECT 1 WHERE strpos(current_setting('synchronous_standby_names'), '*') > 0")
}

impl Reader {
    pub fn open(
        slot: &Slot,
        mut db: Box<dyn Session>,
        from: u64,
        sources: &[Registration],
        label: &str,
        stop: &Stop,
    ) -> Result<Self> {
        // Binary is all or nothing, and a CD table keeps a user's types as text.
        let mut is_binary = true;
        for source in sources {
            is_binary &=
                source.state != State::Stopped && LogState::of(source)?.seen.is_some_and(|seen| seen.is_binary);
        }
        let (name, start) = (slot.name(&mut *db)?, format!("{:X}/{:X}", from >> 32, from as u32));
        let must_not_report = any_standby_is_synchronous(&mut *db)?;
        if must_not_report {
            once_slot_is_free(|| db.execute(sql!("SELECT pg_replication_slot_advance(?, ?)", &name, &start)))?;
        }
        let command = format!(
            "START_REPLICATION SLOT {name} LOGICAL {start} (proto_version '1', publication_names '{}', binary '{is_binary}')",
            slot.publication
        );
        let stream = once_slot_is_free(|| ReplicationStream::open(&slot.address, label, &command, stop))?;
        let decoder = Decoder::new(db, &slot.schema, if is_binary { Encoding::Binary } else { Encoding::Text }, stop)?;
        let now = Instant::now();
        Ok(Self { stream, decoder, must_not_report, opened: (from, now), reported: now, released: from })
    }

    fn report(&mut self) -> Result<()> {
        self.reported = Instant::now();
        let (from, since) = self.opened;
        let holds_too_much = self.released - from > UNREPORTED_BYTES || since.elapsed() > UNREPORTED_TIME;
        if any_standby_is_synchronous(&mut *self.decoder.catalog)? != self.must_not_report
            || (self.must_not_report && holds_too_much)
        {
            return Err(Error::stale("the slot must be opened again"));
        }
        self.stream.report(self.released, if self.must_not_report { 0 } else { self.released })
    }
}

impl Log for Reader {
    fn encoding(&self) -> Encoding {
        self.decoder.encoding
    }

    fn read(&mut self, writer: &mut Writer<'_>, wait: Duration) -> Result<()> {
        let deadline = Instant::now() + wait;
        let mut has_waited = false;
        loop {
            let is_between = self.decoder.is_between_transactions();
            if is_between && writer.must_commit() {
                return Ok(());
            }
            match self.stream.take().map_err(explain)? {
                Some(Received::Data(message)) => self.decoder.take(message, writer)?,
                Some(Received::Passed(offset)) if is_between => writer.passed(offset),
                Some(Received::Passed(_)) => {}
                None => {
                    let left = deadline.saturating_duration_since(Instant::now());
                    match writer.patience() {
                        Some(patience) if !patience.is_zero() => self.stream.gather(patience)?,
                        _ if !is_between => self.stream.wait(Stop::PATIENCE)?,
                        None if !(has_waited && left.is_zero()) => self.stream.wait(left)?,
                        _ => return Ok(()),
                    }
                    has_waited = true;
                }
            }
        }
    }

    fn release(&mut self, position: Durable) -> Result<()> {
        self.released = position.offset();
        if self.reported.elapsed() >= REPORT_INTERVAL { self.report() } else { Ok(()) }
    }

    fn tidy(&mut self) -> Result<Pruned> {
        self.report().map(|()| Pruned::All)
    }
}
