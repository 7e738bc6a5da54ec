//! One attempt at a set: reads its definition afresh, then loads what is new or follows the changes.

mod work;

use crate::compare::settle;
use crate::feed::Cut;
use crate::feed::changes::SmallSteps;
use crate::follow::Follower;
use crate::member::Feeders;
use crate::member::topology::Topology;
use crate::pipe::first_cause;
use crate::report::{self, Reporter};
use crate::schedule::{LoadProgress, Options};
use crate::target::Condemned;
use crate::target::indexes::restore_indexes;
use capply_sql::control::lease::Lease;
use capply_sql::control::progress::{self, Fence};
use capply_sql::control::refresh::Log;
use capply_sql::control::subscription::{self, Member, MemberState, Set};
use capply_sql::control::{Keeper, Part, Schema};
use capply_sql::data::{Position, TableName};
use capply_sql::engine::Session;
use capply_sql::{Error, ErrorKind, Link, Result, Server, Stop};
use jiff::Timestamp;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

/// Looking for changed members takes at most one part in this many of the time.
const WATCH_SHARE: u32 = 300;

/// The commands that change the sets around this one also interrupt it.
const LEAST_SURVEY_INTERVAL: Duration = Duration::from_secs(10);

/// What the threads of the attempt share.
pub struct Attempt<'a> {
    pub set: &'a Set,
    pub control: &'a Server,
    pub source: Server,
    pub target: Server,
    /// Capture's, at the source.
    pub schema: Schema,
    /// The pause once caught up.
    pub delay: Duration,
    /// Raised when any part of the attempt fails.
    pub stop: Stop,
    lease: &'a Lease,
    options: &'a Options<'a>,
    /// The rows that a load has read and expects, while it does.
    loaded: Mutex<Option<LoadProgress>>,
    /// Each member's source table and target, and what the databases said of those when they were compiled.
    surveyed: OnceLock<(Vec<(TableName, TableName)>, Topology)>,
}

/// What outlasts an attempt.
#[derive(Default)]
pub struct Memory {
    /// What had been captured when a run that is to end began.
    pub goal: Option<Position>,
    pub cut: Cut,
    pub load_time: Duration,
    /// When a run that is to end began.
    began: Option<Timestamp>,
    small_steps: Option<SmallSteps>,
    /// The target refused a refresh row by row, so the next replaces its tables in one transaction.
    pub reloads_whole: bool,
    /// A change has failed, and the next attempts read what it takes to name its transaction.
    pub names_transactions: bool,
    condemned: Arc<Condemned>,
}

impl Memory {
    /// Has the next attempts commit less at a time, for a while. Tells whether they can.
    pub fn take_smaller_steps(&mut self) -> bool {
        const FIRST_STEP: usize = 4096;
        let last = self.step();
        let changes = last.map_or(FIRST_STEP, |changes| changes.div_ceil(4));
        self.small_steps = Some(SmallSteps { changes, until: Instant::now() + Duration::from_secs(600) });
        last != Some(changes)
    }

    pub fn step(&self) -> Option<usize> {
        self.small_steps.filter(|steps| Instant::now() < steps.until).map(|steps| steps.changes)
    }
}

/// The set's databases, with the right to write the target.
struct Opened {
    source: Box<dyn Session>,
    target: Box<dyn Session>,
    fence: Fence,
    members: Vec<Member>,
    /// The log offset at which a member has more of a change to follow.
    change_due: Option<u64>,
    /// That of the registrations which the members have followed.
    generation: i64,
}

impl<'a> Attempt<'a> {
    pub fn new(options: &'a Options<'a>, set: &'a Set, lease: &'a Lease, delay: Duration, stop: &Stop) -> Result<Self> {
        if let Some(setting) = &set.unsupported {
            let cause = format!("it has {setting}, which this release cannot honour");
            return Err(Error::setup(cause, "take that out of IBMSNAP_SUBS_SET"));
        }
        let (source, target) = (options.servers.named(&set.source_server)?, options.servers.named(&set.target_server)?);
        let schema = Schema::named(&set.capture_schema, source.dialect())?;
        Ok(Self {
            set,
            control: &options.control,
            schema,
            source,
            target,
            delay,
            stop: stop.child(),
            lease,
            options,
            loaded: Mutex::default(),
            surveyed: OnceLock::new(),
        })
    }

    pub fn label(&self) -> String {
        self.lease.label() + " apply"
    }

    pub fn show(&self, progress: Option<LoadProgress>) {
        *self.loaded.lock().expect("no holder panics") = progress;
        (self.options.show_load)(&self.set.id, progress);
    }

    /// Succeeds only when a run that is to end has reached its goal. This thread reports while another works.
    pub fn run(mut self, control: &mut Link, memory: &mut Memory) -> Result<()> {
        let mut opened = self.open(control)?;
        self.schema = Schema::of_source(&mut *opened.source, &self.set.capture_schema)?;
        if control.with(|db| self.take_requests(&mut *opened.source, db, &opened.members))? {
            return Err(Error::stale("a refresh was asked for"));
        }
        let followed = control.with(|control| {
            let Opened { source, target, members, .. } = &mut opened;
            let (source, target) = (&mut **source, &mut **target);
            let mut follower = Follower {
                set: self.set,
                schema: &self.schema,
                source,
                target,
                control,
                is_asked: false,
                is_dry_run: false,
            };
            let mut followed = follower.run(members)?;
            if !followed.has_reworded {
                follower.add_labels(members, &mut followed)?;
            }
            Ok(followed)
        })?;
        if followed.has_reworded {
            return Err(Error::stale("a member has followed a change"));
        }
        (opened.change_due, opened.generation) = (followed.due, followed.generation);
        let (reverse, settler_stop) = (control.with(|db| settle::reverse_of(db, self.set))?, self.stop.child());
        let (reporter, is_over, waker) = (Reporter::new(&self), AtomicBool::new(false), std::thread::current());
        let (schema, defined) = (Schema::asn(self.control.dialect()), outline(&opened.members));
        let (mut next_look, mut next_survey, mut target) =
            (Instant::now(), Instant::now(), Link::new(&self.target, &self.lease.label()));
        let mut gauge = report::LoadGauge::default();
        let watch_members = |db: &mut dyn Session, source: &mut Link| {
            if self.target.dialect().writes_files() && self.loaded.lock().expect("no holder panics").is_none() {
                target.with(|files| files.publish(false))?;
            }
            let (started, loaded) = (Instant::now(), *self.loaded.lock().expect("no holder panics"));
            if let Some(LoadProgress { done, expected }) = loaded
                .filter(|_| !self.target.dialect().capabilities().single_writer || self.schema.keeper() == Keeper::Us)
            {
                source
                    .with(|source| Log::of(self.set, (source, &self.schema), db).report("running", (done, expected)))?;
            }
            // A load holds the only write lock of such a target.
            if !(self.target.dialect().capabilities().single_writer && self.target.name == self.control.name) {
                loaded.map(|progress| gauge.report(db, self.set, progress)).transpose()?;
            }
            if started >= next_look {
                let members = subscription::members_with_columns(db, &schema, &self.set.id)?;
                if outline(&members) != defined || source.with(|source| self.take_requests(source, db, &members))? {
                    self.stop.request();
                }
                next_look = started + started.elapsed() * WATCH_SHARE;
            }
            if let Some((tables, known)) =
                self.surveyed.get().filter(|_| started >= next_survey && self.target.address.can_be_source())
            {
                let started = Instant::now();
                if source.with(|source| {
                    target.with(|target| {
                        Topology::survey(&Feeders::read(source, &self.schema, self.set)?, target, self.set, tables)
                    })
                })? != *known
                {
                    self.stop.request();
                }
                next_survey = started + LEAST_SURVEY_INTERVAL.max(started.elapsed() * WATCH_SHARE);
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let work = scope.spawn(|| {
                let outcome = self.work(opened, memory, &reporter).map_err(|error| self.note_gap(error));
                is_over.store(true, Ordering::SeqCst);
                waker.unpark();
                outcome
            });
            let settling = reverse
                .as_ref()
                .filter(|_| self.set.is_from_master && !self.options.once)
                .map(|reverse| scope.spawn(|| settle::persevere(&self, reverse, &settler_stop)));
            let reported = reporter
                .run(control, || is_over.load(Ordering::SeqCst), watch_members)
                .inspect_err(|_| self.stop.request());
            settler_stop.request();
            settling.iter().for_each(|settling| settling.thread().unpark());
            first_cause([work.join().expect("the worker does not panic"), reported])
        })?;
        if self.target.dialect().writes_files() { self.target.connect()?.publish(true) } else { Ok(()) }
    }

    fn open(&self, control: &mut Link) -> Result<Opened> {
        let (label, id, schema) = (self.label(), &self.set.id, Schema::asn(self.control.dialect()));
        let mut target = self.target.connect_as(&label, &self.stop)?;
        self.lease.clear_way(&mut *target, Some(&label))?;
        let mut source = self.source.connect_as(&label, &self.stop)?;
        self.lease.clear_way(&mut *source, None)?;
        Schema::asn(target.dialect()).install(&mut *target, &[Part::Target])?;
        // A command that changes the set raises the fence afterwards, so the definition is read behind ours.
        let fence = Fence::raise(&mut *target, id)?;
        if !control.with(|db| subscription::sets(db, &schema))?.contains(self.set) {
            self.stop.sleep(Stop::PATIENCE)?;
            return Err(Error::stale("the set was altered"));
        }
        let members = control.with(|db| subscription::members_with_columns(db, &schema, id))?;
        Ok(Opened { source, target, fence, members, change_due: None, generation: 0 })
    }

    pub fn connect_to_write(&self) -> Result<Box<dyn Session>> {
        let mut db = self.target.connect_as(&self.label(), &self.stop)?;
        db.act_as_replica(!self.set.fire_triggers).map(|_| db)
    }

    /// Some gaps show only when their rows are read, so the next load must be told.
    fn note_gap(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Gap {
            return error;
        }
        let mark = progress::mark_gap(&Schema::asn(self.target.dialect()), &self.set.id, error.target());
        // Without the mark, the gap is found again.
        self.target.connect().and_then(|mut db| db.execute(mark)).ok();
        if self.set.refreshes_on_gap && !self.set.blocks_refreshes && self.mend_gap(&error).unwrap_or(false) {
            return Error::new(ErrorKind::Outage, format!("{}; refreshing, as --on-gap asks", error.cause()));
        }
        error
    }

    fn restore_indexes(&self, control: &mut Link) -> Result<()> {
        let db = &mut *self.target.connect()?;
        self.lease.clear_way(db, Some(&self.label()))?;
        control.with(|control| self.lease.confirm(control))?;
        progress::copies(db)?
            .iter_mut()
            .filter(|copy| copy.set == self.set.id)
            .try_for_each(|copy| restore_indexes(db, copy, true))
    }
}

/// The members as far as a change to them calls for a new attempt.
fn outline(members: &[Member]) -> Vec<Member> {
    let state = |state| if state == MemberState::Synchronised { MemberState::Loaded } else { state };
    members.iter().map(|member| Member { state: state(member.state), ..member.clone() }).collect()
}
