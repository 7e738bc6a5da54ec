//! Runs one set: each attempt reads its definition afresh, loads what is new and then follows the changes.

use crate::cycle;
use crate::feed::changes::Changes;
use crate::load::Loader;
use crate::member::Members;
use crate::member::define::{NewTarget, create_targets};
use crate::pipe::first_cause;
use crate::report::{self, Outcome, Reporter, Tally};
use crate::schedule::{LoadProgress, Options};
use crate::target::Target;
use crate::target::indexes::restore_indexes;
use capply_sql::control::lease::Lease;
use capply_sql::control::progress::{self, Fence, TableCopy};
use capply_sql::control::subscription::{self, Activation, Member, MemberState, Set};
use capply_sql::control::trace::{self, Level};
use capply_sql::control::{Part, Schema, problem, readers, registration};
use capply_sql::data::{Position, TableName};
use capply_sql::engine::Session;
use capply_sql::{Error, ErrorKind, Link, Result, Server, Stop, sql};
use foldhash::HashMap;
use jiff::Timestamp;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const FIRST_RETRY: Duration = Duration::from_millis(200);
/// A failed load is not repeated at once: the source would do little else.
const LOAD_RETRY_FACTOR: u32 = 4;
const LONGEST_LOAD_RETRY: Duration = Duration::from_secs(600);
/// How many outages a run that is to end puts up with.
const OUTAGES_WHEN_ONCE: u32 = 3;

/// From IBMSNAP_APPPARMS.
#[derive(Clone, Copy)]
pub struct Parameters {
    pub delay: Duration,
    error_wait: Duration,
}

impl Parameters {
    fn read(db: &mut dyn Session, qualifier: &str) -> Result<Self> {
        let query =
            Schema::asn(db.dialect()).sql("SELECT DELAY, ERRWAIT FROM ASN.IBMSNAP_APPPARMS WHERE APPLY_QUAL = ?");
        let row =
            db.query_first(sql!(query, qualifier), |row| Ok((row.get::<Option<u64>>()?, row.get::<Option<u64>>()?)));
        let (delay, error_wait) = row.map_err(|error| error.context("IBMSNAP_APPPARMS"))?.unwrap_or_default();
        Ok(Self {
            delay: Duration::from_secs(delay.unwrap_or(0)),
            error_wait: Duration::from_secs(error_wait.unwrap_or(2)).max(FIRST_RETRY),
        })
    }
}

/// Returns when stopped, or when a set that is to run once has done so.
pub fn persevere(options: &Options<'_>, set: &Set, lease: &Lease, stop: &Stop) -> Result<()> {
    let mut worker = Worker {
        options,
        set,
        lease,
        control: Link::new(&options.control, &lease.label()),
        goal: None,
        error_wait: FIRST_RETRY,
        load_time: Duration::ZERO,
    };
    let (mut failures, mut unrecorded) = (0, String::new());
    loop {
        let (since, started) = (Timestamp::now(), Instant::now());
        let error = match worker.attempt(stop) {
            Ok(()) if set.activation == Activation::Once => {
                let ended =
                    Set { activation: Activation::Off, ..set.clone() }.update(&Schema::asn(options.control.dialect()));
                return worker.control.with(|db| db.commit_all(ended));
            }
            Ok(()) if options.once => return Ok(()),
            Ok(()) => {
                (worker.goal, failures) = (None, 0);
                stop.sleep(Duration::from_secs(60 * u64::from(set.sleep_minutes)))?;
                continue;
            }
            Err(error) if matches!(error.kind(), ErrorKind::Stale | ErrorKind::Stopped) => {
                stop.sleep(Duration::from_millis(5))?;
                continue;
            }
            Err(error) => registration::for_set(error, &set.id),
        };
        stop.check()?;
        failures = if started.elapsed() > 10 * FIRST_RETRY + worker.load_time { 1 } else { failures + 1 };
        let is_final = options.once && (error.is_lasting() || failures > OUTAGES_WHEN_ONCE);
        let level = if is_final {
            Level::Fatal
        } else if error.is_lasting() {
            Level::Error
        } else {
            Level::Warning
        };
        let is_recorded = worker.control.with(|db| report::failure(db, set, since, &error, level)).is_ok();
        if is_final {
            return Err(error.context(format_args!("set {}", set.id)));
        }
        if !is_recorded && std::mem::replace(&mut unrecorded, error.to_string()) != unrecorded {
            tracing::warn!("set {}: {error}", set.id);
        }
        let back_off = (FIRST_RETRY * 2_u32.pow(failures.min(16) - 1)).min(worker.error_wait);
        let after_load = (worker.load_time * LOAD_RETRY_FACTOR).min(LONGEST_LOAD_RETRY);
        worker.pause(if error.is_lasting() { back_off.max(after_load) } else { back_off }, stop)?;
    }
}

struct Worker<'a> {
    options: &'a Options<'a>,
    set: &'a Set,
    lease: &'a Lease,
    control: Link,
    /// What had been captured when a run that is to end began.
    goal: Option<Position>,
    error_wait: Duration,
    /// How long the last attempt spent loading.
    load_time: Duration,
}

/// What the threads of one attempt share.
pub struct Attempt<'a> {
    pub set: &'a Set,
    pub control: &'a Server,
    pub source: Server,
    pub target: Server,
    pub parameters: Parameters,
    /// Raised when any part of the attempt fails.
    pub stop: Stop,
    lease: &'a Lease,
    options: &'a Options<'a>,
}

impl Attempt<'_> {
    pub fn label(&self) -> String {
        self.lease.label() + " apply"
    }

    pub fn show(&self, progress: Option<LoadProgress>) {
        (self.options.show_load)(&self.set.id, progress);
    }
}

impl Worker<'_> {
    /// Succeeds only at the goal.
    fn attempt(&mut self, stop: &Stop) -> Result<()> {
        let Self { options, set, lease, .. } = *self;
        self.load_time = Duration::ZERO;
        let parameters = self.control.with(|db| {
            lease.confirm(db)?;
            lease.clear_way(db, None)?;
            Parameters::read(db, &set.id.qualifier)
        })?;
        self.error_wait = parameters.error_wait;
        if let Some(setting) = &set.unsupported {
            return Err(Error::setup(
                format!("it has {setting}, which this release cannot honour"),
                "take that out of IBMSNAP_SUBS_SET",
            ));
        }
        let (source, target) = (options.servers.named(&set.source_server)?, options.servers.named(&set.target_server)?);
        let attempt =
            Attempt { set, control: &options.control, source, target, parameters, stop: stop.child(), lease, options };
        let mut target = attempt.target.connect_as(&attempt.label(), &attempt.stop)?;
        lease.clear_way(&mut *target, Some(&attempt.label()))?;
        let mut source = attempt.source.connect_as(&attempt.label(), &attempt.stop)?;
        lease.clear_way(&mut *source, None)?;
        Schema::asn(target.dialect()).install(&mut *target, &[Part::Target])?;
        // A command that changes the set raises the fence afterwards, so the definition is read behind ours.
        let fence = Fence::raise(&mut *target, &set.id)?;
        let schema = Schema::asn(options.control.dialect());
        let (sets, defined) = self.control.with(|db| {
            Ok((subscription::sets(db, &schema)?, subscription::members_with_columns(db, &schema, &set.id)?))
        })?;
        if !sets.contains(set) {
            stop.sleep(Stop::PATIENCE)?;
            return Err(Error::stale("the set was altered"));
        }

        let (reporter, is_over, mut control) =
            (Reporter::new(&attempt), AtomicBool::new(false), Link::new(&options.control, &attempt.label()));
        let (outline, waker) = (outline(&defined), std::thread::current());
        std::thread::scope(|scope| {
            let work = scope.spawn(|| {
                let outcome = self.work(&attempt, (source, target), &fence, defined, &reporter);
                is_over.store(true, Ordering::SeqCst);
                waker.unpark();
                outcome
            });
            let watch_members = |db: &mut dyn Session| {
                if self::outline(&subscription::members(db, &schema, &set.id)?) != outline {
                    attempt.stop.request();
                }
                Ok(())
            };
            let reported = reporter
                .run(&mut control, || is_over.load(Ordering::SeqCst), watch_members)
                .inspect_err(|_| attempt.stop.request());
            first_cause([work.join().expect("the worker does not panic"), reported])
        })
    }

    fn work(
        &mut self,
        attempt: &Attempt<'_>,
        (mut source, mut target): (Box<dyn Session>, Box<dyn Session>),
        fence: &Fence,
        mut defined: Vec<Member>,
        reporter: &Reporter<'_>,
    ) -> Result<()> {
        let set = self.set;
        let capture_schema = Schema::named(&set.capture_schema, source.dialect())?;
        defined.retain(|member| member.state != MemberState::Disabled);
        let copies = own_copies((&mut *source, &capture_schema), &mut *target, set, &defined)?;
        if defined.is_empty() {
            reporter.committed(progress::checkpoint(&mut *target, &set.id)?, Tally::default());
            return if self.is_to_end() { Ok(()) } else { attempt.stop.sleep(Duration::from_secs(3600)) };
        }
        if !capture_schema.has(&mut *source, Part::Capture)? {
            let remedy = format!("run `capply refresh {} '*' --set {}`", set.source_server, set.id);
            return Err(Error::gap(format_args!("no table is registered on {}", set.source_server), remedy));
        }
        if self.is_to_end() && self.goal.is_none() {
            self.goal = Some(registration::progress(&mut *source, &capture_schema)?.unwrap_or_default().0);
        }
        create_missing_targets(&mut *source, &mut *target, &capture_schema, &defined)?;
        let members = Members::compile(&mut *source, &mut *target, set, defined)?;
        let position = progress::checkpoint(&mut *target, &set.id)?;
        if let Some(loader) = Loader::new(attempt, &members, fence, &mut *target, &copies)? {
            drop(source);
            self.load(attempt, || loader.run(target, position))?;
            return Err(Error::stale("the set has been loaded"));
        }
        let copy_of = |member: &crate::member::Member| {
            let lost = || {
                member.gap(format_args!(
                    "the target has no record of loading {}: was it disabled, or the target restored from a backup?",
                    member.target.name
                ))
            };
            copies.get(&member.target.name).filter(|copy| copy.loaded).cloned().ok_or_else(lost)
        };
        let copies: Vec<_> = members.list.iter().map(copy_of).collect::<Result<_>>()?;
        let feed = Changes::open(source, set, &members, &copies, position)?;
        cycle::run(attempt, &members, feed, Target::new(target, &members, fence, position), self.goal, reporter)
    }

    /// A command that changes the set clears its problem, which cuts a long pause short.
    fn pause(&mut self, duration: Duration, stop: &Stop) -> Result<()> {
        let (end, schema, job) =
            (Instant::now() + duration, Schema::asn(self.options.control.dialect()), self.set.id.job());
        loop {
            stop.sleep(end.saturating_duration_since(Instant::now()).min(Duration::from_secs(1)))?;
            if Instant::now() >= end || matches!(self.control.with(|db| problem::read(db, &schema, &job)), Ok(None)) {
                return Ok(());
            }
        }
    }

    fn is_to_end(&self) -> bool {
        self.options.once || self.set.activation == Activation::Once || self.set.sleep_minutes > 0
    }

    fn load(&mut self, attempt: &Attempt<'_>, load: impl FnOnce() -> Result<(Vec<TableName>, u64)>) -> Result<()> {
        let (set, schema) = (self.set, Schema::asn(attempt.control.dialect()));
        let (since, started) = (Timestamp::now(), Instant::now());
        self.control.with(|db| {
            db.execute(
                set.id.restrict(&schema, sql!("UPDATE ASN.IBMSNAP_SUBS_SET SET STATUS = 1 WHERE STATUS <> -1 AND")),
            )
        })?;
        let outcome = load();
        self.load_time = started.elapsed();
        let (tables, rows) = outcome.inspect_err(|_| {
            // The next attempt does this too, but it may be long in coming.
            let clear_away = |db: &mut dyn Session| {
                self.lease.clear_way(db, Some(&attempt.label()))?;
                self.control.with(|control| self.lease.confirm(control))?;
                progress::copies(db)?
                    .iter_mut()
                    .filter(|copy| copy.set == set.id)
                    .try_for_each(|copy| restore_indexes(db, copy))
            };
            Link::new(&attempt.target, &self.lease.label()).with(clear_away).ok();
        })?;
        let mut tally = Tally::default();
        (tally.inserted, tally.members) = (rows, (0..tables.len()).collect());
        let what = if let [table] = &tables[..] { table.to_string() } else { format!("{} tables", tables.len()) };
        let message = format!("set {}: loaded {what}, {rows} rows, in {:.1} s", set.id, self.load_time.as_secs_f64());
        let states = tables
            .iter()
            .map(|table| subscription::advance(&schema, &set.id, table, MemberState::New, MemberState::Loaded));
        let records = [
            problem::clear(&schema, &set.id.job()),
            report::trail_row(&schema, set, since, &tally, Outcome::Loaded),
            trace::apply(&schema, &set.id.qualifier, Level::Info, &message),
        ];
        self.control.with(|db| db.commit_all(states.chain(records)))
    }
}

/// The members as far as a change to them calls for a new attempt.
fn outline(members: &[Member]) -> Vec<Member> {
    let state = |state| if state == MemberState::Synchronised { MemberState::Loaded } else { state };
    members
        .iter()
        .map(|member| Member { state: state(member.state), columns: Vec::new(), unsupported: None, ..member.clone() })
        .collect()
}

/// The set's copies, after clearing away unfinished loads and forgetting the tables that it no longer keeps current.
fn own_copies(
    (source, schema): (&mut dyn Session, &Schema),
    target: &mut dyn Session,
    set: &Set,
    members: &[Member],
) -> Result<HashMap<TableName, TableCopy>> {
    let targets: foldhash::HashSet<_> = members.iter().map(|member| &member.target).collect();
    let mut own = HashMap::default();
    for mut copy in progress::copies(target)? {
        match (copy.set == set.id, targets.contains(&copy.table)) {
            (true, is_member) => {
                restore_indexes(target, &mut copy)?;
                if is_member {
                    own.insert(copy.table.clone(), copy);
                } else {
                    let release =
                        schema.has(source, Part::Capture)?.then(|| readers::delete_member(schema, set, &copy.table));
                    source.execute_all(release)?;
                    target.execute(copy.delete(&Schema::asn(target.dialect())))?;
                }
            }
            (false, true) => {
                let cause = format!("{} is already the target of set {}", copy.table, copy.set);
                return Err(Error::setup(cause, "drop one of the two members").about(&copy.table));
            }
            (false, false) => {}
        }
    }
    Ok(own)
}

/// A member that was defined by SQL, or whose table was dropped before a refresh, gets one as `member add` makes it.
fn create_missing_targets(
    source: &mut dyn Session,
    target: &mut dyn Session,
    schema: &Schema,
    members: &[Member],
) -> Result<()> {
    let new: Vec<_> = members.iter().filter(|member| member.state == MemberState::New).collect();
    let targets = target.describe(&new.iter().map(|member| member.target.clone()).collect::<Vec<_>>())?;
    let missing: Vec<_> =
        new.into_iter().zip(targets).filter_map(|(member, table)| table.is_none().then_some(member)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let registrations = registration::all(source, schema)?;
    let sources = source.describe(&missing.iter().map(|member| member.source.clone()).collect::<Vec<_>>())?;
    let tables = missing.iter().zip(&sources).filter_map(|(member, source)| {
        let shape = &registrations.iter().find(|registration| registration.table == member.source)?.shape;
        source.as_ref().filter(|source| shape.difference(source).is_none()).map(|source| NewTarget {
            name: &member.target,
            source,
            shape,
        })
    });
    let notes = target.transaction(|target| create_targets(source, target, &tables.collect::<Vec<_>>()))?;
    notes.iter().for_each(|note| tracing::info!("{note}"));
    Ok(())
}
