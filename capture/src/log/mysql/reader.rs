//! Follows the binlog and hands its transactions to the writer.
//!
//! The writer is told of a new place only together with the statement that stores its bookmark, so the two are
//! committed as one.

use super::Binlog;
use super::bookmark::Bookmark;
use super::follower::Follower;
use super::router::Router;
use super::transactions::{Next, Transactions};
use crate::log::Log;
use crate::restart::Durable;
use crate::writer::Writer;
use capply_sql::data::Encoding;
use capply_sql::engine::mysql::binlog::Start;
use capply_sql::engine::{Pruned, Session};
use capply_sql::{Error, ErrorKind, Result};
use foldhash::HashSet;
use std::time::{Duration, Instant};

/// How often the place is stored while the binlog holds nothing for us.
const IDLE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Reader {
    log: Transactions,
    router: Router,
    bookmark: Bookmark,
    marked: Instant,
    /// That of the sources, when the followers were last matched with them.
    generation: u64,
}

impl Reader {
    pub fn open(binlog: Binlog, db: Box<dyn Session>, bookmark: Bookmark) -> Result<Self> {
        let stream = binlog.origin.open(Start::At(bookmark.place), true)?;
        if stream.file() != Some(bookmark.file) {
            return Err(Error::stale("the binlog has been replaced"));
        }
        let mut log = Transactions::over(stream, &binlog.origin);
        log.gtids.clone_from(&bookmark.gtids);
        log.recall(&bookmark.prepared);
        Ok(Self { log, router: Router::new(binlog, db)?, bookmark, marked: Instant::now(), generation: 0 })
    }

    /// Only when all that has been read is committed.
    fn match_sources(&mut self, writer: &mut Writer<'_>) -> Result<()> {
        let Self { router, bookmark, log, .. } = self;
        let (list, count) = (&writer.sources.list, router.followers.len());
        router.followers.retain(|follower| follower.is_of(&list[follower.place]));
        let known: HashSet<_> = router.followers.iter().map(|follower| follower.place).collect();
        for (place, source) in list.iter().enumerate().filter(|(place, _)| !known.contains(place)) {
            router.followers.extend(Follower::new(place, source, &router.binlog.schema, bookmark)?);
        }
        if (known.len(), router.followers.len()) == (count, count) {
            return Ok(());
        }
        router.generation += 1;
        log.widen();
        let is_behind =
            |follower: &mut Follower| follower.cascades.is_some() && !bookmark.linked.contains(&follower.id);
        let behind: Vec<_> = router.followers.extract_if(.., is_behind).collect();
        if !behind.is_empty() {
            let others = std::mem::replace(&mut router.followers, behind);
            router.catch_up(log, writer)?;
            router.followers.extend(others);
            router.generation += 1;
        }
        bookmark.linked = router
            .followers
            .iter()
            .filter(|follower| follower.cascades.is_some())
            .map(|follower| follower.id)
            .collect();
        Ok(())
    }

    fn mark(&mut self, writer: &mut Writer<'_>) -> Result<()> {
        let (place, file) = self.log.boundary.expect("reading pauses only at a boundary");
        let will_commit = writer.patience().is_some() || !writer.sources.decisions.is_empty();
        let is_due = self.marked.elapsed() >= IDLE_INTERVAL && place != self.bookmark.place;
        if !(std::mem::take(&mut self.router.has_linked) || will_commit || is_due) {
            return Ok(());
        }
        for at in 0..self.router.followers.len() {
            self.router.guarded(at, writer, |follower, writer| {
                follower.cascades.iter_mut().try_for_each(|links| links.flush(writer))
            })?;
        }
        let bookmark = &mut self.bookmark;
        (bookmark.place, bookmark.file, bookmark.gtids, bookmark.prepared) =
            (place, file, self.log.gtids.clone(), self.log.prepared());
        writer.sources.decisions.push(bookmark.store(&self.router.binlog.schema)?);
        writer.passed(place);
        self.marked = Instant::now();
        Ok(())
    }
}

impl Log for Reader {
    fn encoding(&self) -> Encoding {
        Encoding::Binary
    }

    fn read(&mut self, writer: &mut Writer<'_>, wait: Duration) -> Result<()> {
        if std::mem::replace(&mut self.generation, writer.sources.generation) != writer.sources.generation {
            self.match_sources(writer)?;
        }
        let deadline = Instant::now() + wait.max(Duration::from_millis(20));
        let mut has_paused = false;
        loop {
            let (patience, left) = (writer.patience(), deadline.saturating_duration_since(Instant::now()));
            let is_over = match patience {
                Some(patience) => writer.must_commit() || (patience.is_zero() && (has_paused || left.is_zero())),
                None => left.is_zero() || (has_paused && wait.is_zero()),
            };
            if is_over && self.log.boundary.is_some() {
                return self.mark(writer);
            }
            let wait = if is_over { IDLE_INTERVAL } else { patience.unwrap_or(left.min(wait)) };
            let next = self.log.next(wait, &|table| self.router.is_wanted(table))?;
            has_paused = matches!(next, Next::Nothing);
            if matches!(next, Next::End) {
                return Err(Error::new(ErrorKind::Outage, "the server has ended the binlog's stream"));
            }
            self.router.deliver(next, &self.log, writer)?;
        }
    }

    /// The server purges its binlog by its own rules.
    fn release(&mut self, _position: Durable) -> Result<()> {
        Ok(())
    }

    fn tidy(&mut self) -> Result<Pruned> {
        Ok(Pruned::All)
    }
}
