//! Follows the slot and hands its transactions to the writer.
//!
//! The slot is only ever told of a position that is stored in IBMSNAP_RESTART, on the standbys too. So a slot that
//! is ahead of that row is not ours, and Capture reports a gap.

use super::decoder::Decoder;
use super::route::{Route, Router};
use super::watch::LogState;
use super::{Slot, explain};
use crate::log::Log;
use crate::restart::Durable;
use crate::writer::Writer;
use capply_sql::control::registration::{Registration, State};
use capply_sql::data::Encoding;
use capply_sql::engine::postgres::Received;
use capply_sql::engine::{Pruned, Session};
use capply_sql::{Error, Result, Stop};
use std::time::{Duration, Instant};

const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// How much log is held, or for how long, before a reader that may not report starts over to release it.
const UNREPORTED_BYTES: u64 = 256 << 20;
const UNREPORTED_TIME: Duration = Duration::from_secs(600);

pub struct Reader {
    router: Router,
    /// `None` between two stretches of the log.
    route: Option<Route>,
    /// The next part of the stretch, which the server is already decoding.
    next_route: Option<Route>,
    /// The last stretch held something, and its query was not refused, as when it outgrows `temp_file_limit`.
    may_query: bool,
    decoder: Decoder,
    /// Any standby counts as synchronous here, and commits would wait for us if we said what we had stored.
    must_not_report: bool,
    opened: (u64, Instant),
    reported: Instant,
    released: u64,
    /// Where the rows end that were logged before their tables changed.
    binary_from: Option<u64>,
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
        let (mut is_binary, mut past_ends) = (true, 0);
        for source in sources {
            let seen = LogState::of(source)?.seen;
            is_binary &= source.state != State::Stopped && seen.as_ref().is_some_and(|seen| seen.is_binary);
            past_ends = past_ends.max(seen.and_then(|seen| seen.past).map_or(0, |past| past.until));
        }
        // As text, a value of a narrower type is also one of the wider.
        let binary_from = Some(past_ends).filter(|&end| is_binary && from < end);
        is_binary &= binary_from.is_none();
        let (router, now) = (Router::new(slot, &mut *db, label, is_binary, stop)?, Instant::now());
        Ok(Self {
            route: Some(router.open(&mut *db, from, true)?),
            router,
            next_route: None,
            may_query: false,
            must_not_report: any_standby_is_synchronous(&mut *db)?,
            decoder: Decoder::new(db, &slot.schema, if is_binary { Encoding::Binary } else { Encoding::Text }, stop)?,
            opened: (from, now),
            reported: now,
            released: from,
            binary_from,
        })
    }

    fn report(&mut self) -> Result<()> {
        self.reported = Instant::now();
        let Some(route) = self.route.as_mut().filter(|route| route.end.is_none()) else { return Ok(()) };
        let (from, since) = self.opened;
        let holds_too_much = self.released - from > UNREPORTED_BYTES || since.elapsed() > UNREPORTED_TIME;
        let must_not_report = any_standby_is_synchronous(&mut *self.decoder.catalog)?;
        if must_not_report != self.must_not_report || (must_not_report && holds_too_much) {
            return Err(Error::stale("the slot must be opened again"));
        }
        self.decoder.catalog.await_standbys()?;
        route.stream.report(self.released, if must_not_report { 0 } else { self.released })
    }
}

impl Log for Reader {
    fn encoding(&self) -> Encoding {
        self.decoder.encoding
    }

    /// Returns early at the end of a stretch, so that all of it is stored before the slot moves on.
    fn read(&mut self, writer: &mut Writer<'_>, wait: Duration) -> Result<()> {
        if self.binary_from.is_some_and(|from| self.released >= from) {
            return Err(Error::stale("the log can be read as binary again"));
        }
        if self.route.is_none() {
            self.route = Some(self.router.open(
                &mut *self.decoder.catalog,
                self.released,
                std::mem::take(&mut self.may_query),
            )?);
        }
        let (deadline, mut has_waited) = (Instant::now() + wait, false);
        while let Some(route) = &mut self.route {
            let is_between = self.decoder.is_between_transactions();
            if is_between && writer.must_commit() {
                break;
            }
            let received = route.stream.take();
            // A query has let go of the slot by the time that it answers.
            if !route.later_ends.is_empty() && matches!(received, Ok(Some(_))) {
                self.next_route = Some(self.router.query(&std::mem::take(&mut route.later_ends))?);
            }
            match received {
                Ok(Some(Received::Data(message))) => {
                    self.may_query = true;
                    self.decoder.take(message, writer)?;
                }
                Ok(Some(Received::Passed(offset))) if is_between => writer.passed(offset),
                Ok(Some(Received::Passed(_))) => {}
                Ok(Some(Received::End)) => {
                    writer.passed(route.end.unwrap_or(0));
                    self.route = self.next_route.take();
                }
                Ok(None) => {
                    let left = deadline.saturating_duration_since(Instant::now());
                    match writer.patience() {
                        Some(patience) if !patience.is_zero() => {
                            if !route.stream.gather(patience)? && is_between && writer.pace.at_least.is_zero() {
                                break;
                            }
                        }
                        _ if !is_between && writer.is_in_pieces() => drop(route.stream.gather(Stop::PATIENCE)?),
                        _ if !is_between => route.stream.wait(Stop::PATIENCE)?,
                        None if !(has_waited && left.is_zero()) => route.stream.wait(left)?,
                        _ => break,
                    }
                    has_waited = true;
                }
                Err(error) if route.end.is_some() && is_between && error.sqlstate().is_some() => {
                    (self.route, self.next_route, self.may_query) = (None, None, false);
                }
                Err(error) => return Err(explain(error)),
            }
        }
        Ok(())
    }

    fn release(&mut self, position: Durable) -> Result<()> {
        self.released = position.offset();
        if self.reported.elapsed() >= REPORT_INTERVAL { self.report() } else { Ok(()) }
    }

    fn tidy(&mut self) -> Result<Pruned> {
        self.report().map(|()| Pruned::All)
    }
}
