//! Tells the control database and the source what a set has done.
//!
//! All of this follows the target's commit and may be lost in a crash, which costs a trail row and delays pruning.

use crate::feed::Change;
use crate::run::Attempt;
use capply_sql::control::progress::Checkpoint;
use capply_sql::control::subscription::{self, Member, MemberState, Set};
use capply_sql::control::trace::{self, Level, capped, storable};
use capply_sql::control::{Schema, problem, readers, registration};
use capply_sql::data::{Operation, TableName};
use capply_sql::engine::{Session, Sql};
use capply_sql::{Error, Link, Result, failpoint, sql};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::thread::Thread;
use std::time::{Duration, Instant};

/// The least time between two updates of IBMSNAP_SUBS_SET, and between two trail rows.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const TRAIL_INTERVAL: Duration = Duration::from_secs(1);
/// An idle set shows this often that it is current.
const HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Tally {
    pub inserted: u64,
    updated: u64,
    deleted: u64,
    pub members: BTreeSet<usize>,
    pub reworked: BTreeMap<TableName, u64>,
    pub synchronised: Vec<TableName>,
}

impl Tally {
    pub fn count(&mut self, changes: &[Change]) {
        for run in changes.chunk_by(|a, b| (a.member, a.operation) == (b.member, b.operation)) {
            self.members.insert(run[0].member);
            match run[0].operation {
                Operation::Insert => self.inserted += run.len() as u64,
                Operation::Update => self.updated += run.len() as u64,
                Operation::Delete => self.deleted += run.len() as u64,
                Operation::Truncate => {}
            }
        }
    }

    fn add(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.members.extend(other.members);
        self.synchronised.extend(other.synchronised);
        other.reworked.into_iter().for_each(|(table, rows)| *self.reworked.entry(table).or_default() += rows);
    }
}

#[derive(Default)]
struct Unreported {
    reached: Option<Checkpoint>,
    tally: Tally,
}

/// Takes each commit from the cycle without making it wait.
pub struct Reporter<'a> {
    attempt: &'a Attempt<'a>,
    unreported: Mutex<Unreported>,
    /// The thread that calls `run`.
    thread: Thread,
}

impl<'a> Reporter<'a> {
    pub fn new(attempt: &'a Attempt<'a>) -> Self {
        Self { attempt, unreported: Mutex::default(), thread: std::thread::current() }
    }

    pub fn committed(&self, reached: Checkpoint, tally: Tally) {
        let mut unreported = self.unreported.lock().expect("no holder panics");
        unreported.tally.add(tally);
        if unreported.reached.replace(reached).is_none() {
            self.thread.unpark();
        }
    }

    /// Reports until `is_over`, and once more then. Calls `each_second` with the control database.
    pub fn run(
        &self,
        control: &mut Link,
        is_over: impl Fn() -> bool,
        mut each_second: impl FnMut(&mut dyn Session) -> Result<()>,
    ) -> Result<()> {
        let (attempt, set) = (self.attempt, self.attempt.set);
        let (schema, source_schema) =
            (Schema::asn(attempt.control.dialect()), Schema::named(&set.capture_schema, attempt.source.dialect())?);
        let mut source = Link::new(&attempt.source, &attempt.label());
        let (mut trail, mut trail_since, mut last, mut released) = (Tally::default(), Timestamp::now(), None, None);
        let [mut ticked, mut reported] = [Instant::now(); 2];
        loop {
            let is_last = is_over();
            let Unreported { mut reached, mut tally } =
                std::mem::take(&mut *self.unreported.lock().expect("no holder panics"));
            let is_tick = is_last || ticked.elapsed() >= TRAIL_INTERVAL;
            if reached.is_none() && reported.elapsed() >= HEARTBEAT && !schema.dialect().capabilities().single_writer {
                let captured = source.with(|db| registration::progress(db, &source_schema))?;
                reached = last.zip(captured).and_then(|(last, (position, time)): (Checkpoint, _)| {
                    (last.position == position).then_some(Checkpoint { time: Some(time), ..last })
                });
                reported = Instant::now();
            }
            let mut statements = Vec::new();
            if let Some(reached) = reached {
                let update = "UPDATE ASN.IBMSNAP_SUBS_SET SET STATUS = 0, LASTRUN = {NOW}, LASTSUCCESS = {NOW}, SYNCHPOINT = ?, SYNCHTIME = ? WHERE";
                statements.push(set.id.restrict(&schema, sql!(update, reached.position, reached.time)));
                statements.extend(last.is_none().then(|| problem::clear(&schema, &set.id.job())));
                let synchronise = |table| {
                    subscription::advance(&schema, &set.id, &table, MemberState::Loaded, MemberState::Synchronised)
                };
                let news = || {
                    trace::apply(&schema, &set.id.qualifier, Level::Info, &format!("set {}: following changes", set.id))
                };
                statements.extend((!tally.synchronised.is_empty()).then(news));
                statements.extend(tally.synchronised.drain(..).map(synchronise));
                trail.add(tally);
                (last, reported) = (Some(reached), Instant::now());
            }
            if is_tick {
                let (tally, since) =
                    (std::mem::take(&mut trail), std::mem::replace(&mut trail_since, Timestamp::now()));
                statements.extend(tally.reworked.iter().map(|(table, rows)| {
                    let message = format!(
                        "set {}: {table} is out of sync: {rows} rows were missing or there already, and were reworked",
                        set.id
                    );
                    trace::apply(&schema, &set.id.qualifier, Level::Warning, &message)
                }));
                statements.extend(
                    (!tally.members.is_empty()).then(|| trail_row(&schema, set, since, &tally, Outcome::Applied)),
                );
            }
            if !statements.is_empty() {
                failpoint("report.before_commit");
                control.with(|db| db.commit_all(statements))?;
                failpoint("report.after_commit");
            }
            if is_tick {
                ticked = Instant::now();
                if let Some(last) = last.filter(|last| released != Some(last.position)) {
                    source.with(|db| db.execute(readers::release(&source_schema, set, last.position, last.time)))?;
                    released = Some(last.position);
                }
                if is_last {
                    return Ok(());
                }
                control.with(&mut each_second)?;
            }
            if reached.is_some() {
                capply_sql::Stop::default().sleep_unless(REPORT_INTERVAL, &is_over)?;
            } else if !is_over() {
                std::thread::park_timeout(TRAIL_INTERVAL.saturating_sub(ticked.elapsed()));
            }
        }
    }
}

pub enum Outcome<'a> {
    Applied,
    Loaded,
    Failed(&'a Error, Option<&'a Member>),
}

pub fn trail_row(schema: &Schema, set: &Set, since: Timestamp, tally: &Tally, outcome: Outcome<'_>) -> Sql {
    let insert = "INSERT INTO ASN.IBMSNAP_APPLYTRAIL (FULL_REFRESH, EFFECTIVE_MEMBERS, SET_INSERTED, SET_UPDATED, SET_DELETED, SET_REWORKED,
                    STATUS, LASTRUN, SOURCE_OWNER, SOURCE_TABLE, TARGET_OWNER, TARGET_TABLE, SQLSTATE, APPERRM,
                    APPLY_QUAL, SET_NAME, LASTSUCCESS, SYNCHPOINT, SYNCHTIME, SOURCE_SERVER, TARGET_SERVER, CAPTURE_SCHEMA, COMMIT_COUNT)
                  SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?,
                    APPLY_QUAL, SET_NAME, LASTSUCCESS, SYNCHPOINT, SYNCHTIME, SOURCE_SERVER, TARGET_SERVER, CAPTURE_SCHEMA, COMMIT_COUNT
                  FROM ASN.IBMSNAP_SUBS_SET WHERE";
    let (error, member) =
        if let Outcome::Failed(error, member) = outcome { (Some(error), member) } else { (None, None) };
    let (source, target) =
        (member.map(|member| &member.source), member.map(|member| member.target.clone()).unwrap_or_default());
    let row = sql!(
        insert,
        matches!(outcome, Outcome::Loaded),
        tally.members.len(),
        capped(tally.inserted),
        capped(tally.updated),
        capped(tally.deleted),
        capped(tally.reworked.values().sum()),
        error.map_or(0, |_| -1),
        since,
        source.map(|table| &table.schema),
        source.map(|table| &table.name),
        target.schema,
        target.name,
        error.and_then(Error::sqlstate),
        error.map(|error| storable(&error.to_string(), 760)),
    );
    set.id.restrict(schema, row)
}

/// Marks the set as failed. An error that merely repeats adds no trail row.
pub fn failure(db: &mut dyn Session, set: &Set, since: Timestamp, error: &Error, level: Level) -> Result<()> {
    let schema = Schema::asn(db.dialect());
    db.transaction(|db| {
        let is_defined = db.execute(
            set.id.restrict(&schema, sql!("UPDATE ASN.IBMSNAP_SUBS_SET SET STATUS = -1, LASTRUN = ? WHERE", since)),
        )? > 0;
        if !is_defined || !problem::record(db, &schema, &set.id.job(), error)? {
            return Ok(());
        }
        let members = subscription::members(db, &schema, &set.id)?;
        let member = members.iter().find(|member| Some(&member.target) == error.target());
        let message = trace::apply(&schema, &set.id.qualifier, level, &format!("set {}: {error}", set.id));
        db.execute_all([trail_row(&schema, set, since, &Tally::default(), Outcome::Failed(error, member)), message])
    })
}
