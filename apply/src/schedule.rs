//! The Apply program: runs each active set whose lease it can get, on threads of its own.

use crate::qualifiers::Qualifiers;
use crate::run::persevere;
use crate::spread::{Bidder, Leases};
use capply_sql::control::lease::Lease;
use capply_sql::control::subscription::{self, Activation, MemberState, Set, SetId};
use capply_sql::control::trace;
use capply_sql::control::{Part, Schema, conflict, event, problem, registration};
use capply_sql::data::Position;
use capply_sql::engine::Session;
use capply_sql::{Code, Error, ErrorKind, Link, Result, Server, Servers, Stop};
use jiff::SignedDuration;
use std::collections::{BTreeMap, BTreeSet};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(500);
const HISTORY: SignedDuration = SignedDuration::from_hours(7 * 24);
const CONFLICT_HISTORY: SignedDuration = SignedDuration::from_hours(30 * 24);
const HISTORY_PRUNE_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
pub struct LoadProgress {
    pub done: u64,
    pub expected: u64,
}

pub struct Options<'a> {
    pub control: Server,
    pub servers: Servers,
    pub is_wanted: &'a (dyn Fn(&SetId) -> bool + Sync),
    /// End when each set has applied what had been captured at its start.
    pub once: bool,
    /// Told of a load's rows, and given `None` when it is over.
    pub show_load: &'a (dyn Fn(&SetId, Option<LoadProgress>) + Sync),
}

struct Running<'scope> {
    set: Set,
    lease: Lease,
    stop: Stop,
    thread: ScopedJoinHandle<'scope, Result<()>>,
}

struct Scheduler<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    options: &'env Options<'env>,
    schema: Schema,
    stop: Stop,
    running: BTreeMap<SetId, Running<'scope>>,
    /// The sets that another Apply is running, with what had been captured when that was first seen.
    elsewhere: BTreeMap<SetId, Position>,
    /// With `once`: the sets that are done, and the first error.
    finished: BTreeSet<SetId>,
    failure: Option<Error>,
    history_pruned: Option<Instant>,
    qualifiers: Qualifiers,
    bidder: Bidder,
}

pub fn run(options: &Options<'_>, stop: &Stop) -> Result<()> {
    let (mut link, schema) = (Link::new(&options.control, "capply"), Schema::asn(options.control.dialect()));
    if !link.with(|db| schema.has(db, Part::Apply))? {
        let cause = format!("{} holds no subscription sets", options.control.name);
        return Err(Error::setup(cause, "run `capply set create`, or name the control database with --control"));
    }
    std::thread::scope(|scope| {
        let mut scheduler = Scheduler {
            scope,
            options,
            schema,
            stop: stop.child(),
            running: BTreeMap::new(),
            elsewhere: BTreeMap::new(),
            finished: BTreeSet::new(),
            failure: None,
            history_pruned: None,
            qualifiers: Qualifiers::default(),
            bidder: Bidder::default(),
        };
        let outcome = scheduler.supervise(&mut link);
        scheduler.stop.request();
        for running in std::mem::take(&mut scheduler.running).into_values() {
            drop(running.thread.join());
            // If this fails the lease expires by itself.
            link.with(|db| running.lease.release(db)).ok();
        }
        outcome
    })
}

impl Scheduler<'_, '_> {
    fn supervise(&mut self, link: &mut Link) -> Result<()> {
        let mut is_away = false;
        loop {
            match link.with(|db| self.tick(db)) {
                Ok(true) => return self.failure.take().map_or(Ok(()), Err),
                Ok(false) => is_away = false,
                Err(error) if error.is_lasting() || self.options.once => return Err(error),
                Err(error) if !std::mem::replace(&mut is_away, true) => {
                    Code::OUTAGE.log(format_args!("trying again: {error}"))
                }
                Err(_) => {}
            }
            let is_any_over = || !is_away && self.running.values().any(|running| running.thread.is_finished());
            self.stop.sleep_unless(TICK, is_any_over)?;
        }
    }

    /// Tells whether a run that is to end has done so.
    fn tick(&mut self, db: &mut dyn Session) -> Result<bool> {
        let ended: Vec<_> = self.running.extract_if(.., |_, running| running.thread.is_finished()).collect();
        for (id, running) in ended {
            match running.thread.join().expect("a set does not panic") {
                Err(error) if error.kind() == ErrorKind::Stopped => {}
                outcome if self.options.once => self.finish(id, outcome.err()),
                _ => {}
            }
            running.lease.release(db)?;
        }
        let all = subscription::sets(db, &self.schema)?;
        let mut sets = all.clone();
        sets.retain(|set| {
            set.activation != Activation::Off && (self.options.is_wanted)(&set.id) && !self.finished.contains(&set.id)
        });
        // A run that is to end neither gives sets away nor asks for any.
        let leases = if self.options.once { Leases::default() } else { Leases::read(db, &self.schema)? };
        self.bidder.tick((db, &self.schema), &self.options.servers, (&all, &sets), &leases)?;
        sets.retain(|set| !leases.is_promised_elsewhere(&set.id));
        for running in self.running.values_mut() {
            if !running.lease.keep(db)?
                || !sets.contains(&running.set)
                || self.qualifiers.hold(&self.options.control, &running.set).is_err()
            {
                running.stop.request();
            }
        }
        for set in sets.iter().filter(|set| !self.running.contains_key(&set.id)).collect::<Vec<_>>() {
            match Lease::take(db, &self.schema, &set.id.job())? {
                Ok(lease) => match self.qualifiers.hold(&self.options.control, set) {
                    Ok(()) => self.start(db, set, lease)?,
                    Err(error) => lease.release(db).and_then(|()| self.give_way(db, set, error))?,
                },
                Err(_) => self.stand_by(db, set)?,
            }
        }
        self.qualifiers.keep_only(|qualifier| self.running.keys().any(|set| set.qualifier == qualifier));
        if self.history_pruned.is_none_or(|pruned| pruned.elapsed() >= HISTORY_PRUNE_INTERVAL) {
            self.history_pruned = Some(Instant::now());
            self.prune_history(db)?;
        }
        Ok(self.options.once && self.running.is_empty() && sets.iter().all(|set| self.finished.contains(&set.id)))
    }

    fn start(&mut self, db: &mut dyn Session, set: &Set, lease: Lease) -> Result<()> {
        let (options, stop, supervisor) = (self.options, self.stop.child(), std::thread::current());
        let thread = self.scope.spawn({
            let (set, lease, stop) = (set.clone(), lease.clone(), stop.clone());
            move || {
                let outcome = persevere(options, &set, &lease, &stop);
                supervisor.unpark();
                outcome
            }
        });
        self.elsewhere.remove(&set.id);
        self.running.insert(set.id.clone(), Running { set: set.clone(), lease, stop, thread });
        db.execute(trace::apply(&self.schema, &set.id.qualifier, Code::SET_STARTED, &format!("running set {}", set.id)))
            .map(drop)
    }

    /// IBM's Apply has the set's qualifier, and its rows.
    fn give_way(&mut self, db: &mut dyn Session, set: &Set, error: Error) -> Result<()> {
        if self.options.once {
            self.finish(set.id.clone(), Some(error));
        } else if problem::record(db, &self.schema, &set.id.job(), &error)? {
            Code::of(&error).log(format_args!("set {}: {error}", set.id));
        }
        Ok(())
    }

    /// With `once`, the set is done when the other Apply has done what this one would have.
    fn stand_by(&mut self, db: &mut dyn Session, set: &Set) -> Result<()> {
        if !self.elsewhere.contains_key(&set.id) {
            Code::STANDING_BY.log(format_args!("standing by: another Apply is running set {}", set.id));
            let goal = if self.options.once { self.captured(db, set)? } else { Position::ZERO };
            self.elsewhere.insert(set.id.clone(), goal);
        }
        if !self.options.once {
            return Ok(());
        }
        let error =
            problem::read(db, &self.schema, &set.id.job())?.map(|problem| problem.error).filter(Error::is_lasting);
        let members = subscription::members(db, &self.schema, &set.id)?;
        let is_loaded = members.iter().all(|member| member.state != MemberState::New);
        let has_arrived = members.is_empty() || set.position(db, &self.schema)? >= Some(self.elsewhere[&set.id]);
        if error.is_some() || (is_loaded && has_arrived) {
            self.finish(set.id.clone(), error);
        }
        Ok(())
    }

    /// The program ends with the first failure, and logs any other.
    fn finish(&mut self, set: SetId, error: Option<Error>) {
        self.finished.insert(set);
        match error {
            Some(error) if self.failure.is_some() => Code::of(&error).log(&error),
            Some(error) => self.failure = Some(error),
            None => {}
        }
    }

    fn captured(&self, control: &mut dyn Session, set: &Set) -> Result<Position> {
        let db = &mut *self.options.servers.named(&set.source_server)?.connect()?;
        let schema = Schema::of_source(db, &set.capture_schema)?;
        registration::captured(db, &schema, &subscription::members(control, &self.schema, &set.id)?)
    }

    fn prune_history(&self, db: &mut dyn Session) -> Result<()> {
        let cutoff = db.now()? - HISTORY;
        event::prune(db, &self.schema, cutoff)?;
        for running in self.running.values() {
            let detects = subscription::members(db, &self.schema, &running.set.id)?
                .iter()
                .any(|member| member.on_conflict.is_some());
            // A target that is away is the set's to report.
            detects.then(|| {
                conflict::prune(
                    &mut *self.options.servers.named(&running.set.target_server)?.connect()?,
                    jiff::Timestamp::now() - CONFLICT_HISTORY,
                )
            });
        }
        let is_shared = self.schema.borrows(db, Part::Apply)?;
        let ours = if is_shared { "APPLY_QUAL IN (SELECT APPLY_QUAL FROM ASN.CAPPLY_SET) AND " } else { "" };
        for (table, time) in [("APPLYTRAIL", "LASTRUN"), ("APPLYTRACE", "TRACE_TIME")] {
            trace::delete_older(db, &self.schema, &format!("IBMSNAP_{table} WHERE {ours}{time}"), cutoff)?;
        }
        Ok(())
    }
}
