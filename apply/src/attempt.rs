//! One attempt at a set: reads its definition afresh, then loads what is new or follows the changes.

use crate::compare::settle;
use crate::cycle::Cycles;
use crate::feed::Cut;
use crate::feed::changes::{Changes, SmallSteps, Until};
use crate::follow::Follower;
use crate::last_changes::last_changes;
use crate::load::Loader;
use crate::member::topology::Topology;
use crate::member::{self, Feeders, Members, refuse_same_table, select_registered};
use crate::pipe::first_cause;
use crate::report::{self, Reporter, Tally};
use crate::schedule::{LoadProgress, Options};
use crate::target::indexes::restore_indexes;
use crate::target::tables::{create_missing_targets, own_copies};
use crate::target::{Condemned, Target};
use capply_sql::control::lease::Lease;
use capply_sql::control::progress::{self, Checkpoint, Fence, TableCopy};
use capply_sql::control::refresh::Log;
use capply_sql::control::registration::Registrations;
use capply_sql::control::subscription::{self, Activation, Existing, Member, MemberState, Set};
use capply_sql::control::{Keeper, Part, Schema, registration};
use capply_sql::data::{Position, TableName};
use capply_sql::engine::Session;
use capply_sql::{Error, ErrorKind, Link, Result, Server, Stop};
use foldhash::HashMap;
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

    fn work(&self, opened: Opened, memory: &mut Memory, reporter: &Reporter<'_>) -> Result<()> {
        let (Opened { mut source, mut target, fence, mut members, change_due, generation }, set) = (opened, self.set);
        let is_to_end = self.options.once || set.activation == Activation::Once || !set.timing.is_continuous();
        let schema = &self.schema;
        if let Some(member) = members.iter().find(|member| member.is_awaited()) {
            let cause = format!("waiting for {} to be loaded by other means", member.target);
            let remedy = format!("when it is, run `capply load finish {} {}`", set.id, member.source.shell_word());
            return Err(Error::new(ErrorKind::Outage, cause).fix(remedy).about(&member.target));
        }
        let copies = own_copies((&mut *source, schema), &mut *target, set, &members)?;
        members.retain(|member| member.state != MemberState::Disabled);
        let position = progress::checkpoint(&mut *target, &set.id)?;
        let began = is_to_end.then(|| *memory.began.get_or_insert_with(Timestamp::now));
        let next_refresh = renew_due(&mut members, &copies, began);
        if members.iter().any(Member::is_captured) {
            if schema.keeper() == Keeper::Nobody {
                return Err(set.gap(format_args!("no table is registered on {}", set.source_server)));
            }
            if is_to_end && memory.goal.is_none() {
                memory.goal = Some(registration::captured(&mut *source, schema, &members)?);
            }
        }
        let mut registrations = Registrations::read(&mut *source, schema)?;
        if registrations.generation() != generation {
            return Err(Error::stale("Capture has followed a change meanwhile"));
        }
        let last_changes = last_changes(&mut registrations, &members, &copies, position.position);
        members.retain(|member| last_changes.is_none() || member.state != MemberState::New);
        let members = self.compile((&mut *source, &registrations), &mut *target, members, &copies)?;
        let can_replay = |place, copy: &_| match Changes::open(
            self.source.connect()?,
            (set, schema, &members),
            &[(place, copy)],
            position,
        ) {
            Err(error) if error.kind() == ErrorKind::Gap => Ok(false),
            outcome => outcome.map(|_| true),
        };
        let mut loader = Loader::new(self, &members, &fence, &mut *target, &copies, memory, can_replay)?;
        if loader.is_some() {
            // Two addresses may lead to one database that has no identity of its own.
            let pairs = members.list.iter().map(|member| (&member.table().name, &member.target.name));
            refuse_same_table(
                !source.dialect().capabilities().snapshots && fence.stands_in(&mut *source)?,
                target.dialect(),
                pairs,
            )?;
        }
        let is_flowing = |(_, member): &(_, &member::Member)| {
            member.definition.is_captured() && member.definition.state != MemberState::New
        };
        let flowing = members
            .list
            .iter()
            .enumerate()
            .filter(is_flowing)
            .map(|(place, member)| Ok((place, copy_of(member, &copies)?)));
        let feed = flowing.collect::<Result<Vec<_>>>().and_then(|copies| {
            let is_wanted =
                !copies.is_empty() && loader.as_mut().is_none_or(|loader| !is_to_end && loader.step_aside());
            is_wanted.then(|| Changes::open(source, (set, schema, &members), &copies, position)).transpose()
        });
        // A run between events must not pass the cut of one that is about to fire.
        let limit = memory.goal.filter(|_| set.timing.event.is_some()).into_iter().chain(last_changes).min();
        let cut = Cut { position: limit, ..memory.cut };
        let until = Until {
            goal: limit.or(memory.goal),
            cut: Some(cut),
            refresh: Some(next_refresh).filter(|_| !is_to_end && loader.is_none()),
            change: change_due.filter(|_| loader.is_none()),
        };
        let (small_steps, names_transactions, condemned) =
            (memory.small_steps, memory.names_transactions, memory.condemned.clone());
        let follow = |mut feed: Changes<'_>, target| {
            (feed.small_steps, feed.needs_places) = (small_steps, names_transactions);
            Cycles::new(
                self,
                &members,
                (Target::new(target, &members, &fence, position), &fence),
                &condemned,
                reporter,
            )?
            .run(feed, until)
        };
        match (loader, feed) {
            (None, Ok(None)) => {
                reporter.committed(position, Tally::default());
                let idle = || {
                    self.stop
                        .sleep(next_refresh.saturating_duration_since(Instant::now()))
                        .and(Err(Error::stale("idle")))
                };
                if is_to_end { Ok(()) } else { idle() }
            }
            (None, Ok(Some(feed))) if last_changes.is_some() && limit == last_changes => {
                follow(feed, target)?;
                self.stop
                    .sleep(Duration::from_millis(100))
                    .and(Err(Error::stale("the set has come to a change of a table")))
            }
            (None, Ok(Some(feed))) => follow(feed, target),
            (None, Err(error)) => Err(error),
            // A member with a gap must not keep another from being loaded.
            (Some(loader), Ok(None) | Err(_)) => self.load(loader, target, position, memory),
            (Some(loader), Ok(Some(feed))) => std::thread::scope(|scope| {
                reporter.hold_back();
                let db = self.connect_to_write()?;
                let following = scope.spawn(|| follow(feed, db));
                let loaded = self.load(loader, target, position, memory);
                self.stop.request();
                first_cause([loaded, following.join().expect("a cycle does not panic")])
            }),
        }
    }

    pub fn connect_to_write(&self) -> Result<Box<dyn Session>> {
        let mut db = self.target.connect_as(&self.label(), &self.stop)?;
        db.act_as_replica(!self.set.fire_triggers).map(|_| db)
    }

    /// Ends the attempt.
    fn load(
        &self,
        loader: Loader<'_>,
        target: Box<dyn Session>,
        position: Checkpoint,
        memory: &mut Memory,
    ) -> Result<()> {
        let (set, since, tables, mends) = (self.set, Timestamp::now(), loader.definitions(), loader.mends());
        let (mut control, mut source) =
            (Link::new(self.control, &self.lease.label()), Link::new(&self.source, &self.lease.label()));
        control.with(|db| report::loading(db, set))?;
        let mut log = |note: &dyn Fn(&mut Log<'_>) -> Result<()>| {
            control.with(|control| source.with(|source| note(&mut Log::of(set, (source, &self.schema), control))))
        };
        log(&|log| log.unanswered(tables.iter().copied()).and_then(|requests| log.answer(&requests, "running")))?;
        let outcome = loader.run(target, position);
        memory.load_time = Timestamp::now().duration_since(since).unsigned_abs();
        memory.reloads_whole = mends && outcome.as_ref().is_err_and(Error::is_about_a_row);
        match outcome {
            Ok(counts) => {
                let rows = counts.values().map(|counts| counts[0]).sum();
                log(&|log| log.report("done", (rows, rows)))?;
                control.with(|db| report::loaded(db, set, since, &tables, counts))?;
                Err(Error::stale("the set has been loaded"))
            }
            Err(_) if memory.reloads_whole => Err(Error::stale("the target refuses the rows in that order")),
            Err(error) => {
                error.is_lasting().then(|| log(&|log| log.report("failed", (0, 0))));
                // The next attempt would do this too, but may be long in coming.
                self.stop.request();
                self.restore_indexes(&mut control).ok();
                Err(error)
            }
        }
    }

    fn compile(
        &self,
        (source, registrations): (&mut dyn Session, &Registrations),
        target: &mut dyn Session,
        definitions: Vec<Member>,
        copies: &HashMap<TableName, TableCopy>,
    ) -> Result<Members> {
        let (set, schema) = (self.set, Schema::asn(target.dialect()));
        let selections = select_registered(source, (set, registrations), &definitions, target.dialect())?;
        let feeders = Feeders::read(source, &self.schema, set)?;
        let members = target.transaction(|target| {
            create_missing_targets(source, target, definitions.iter().zip(&selections))?;
            let members = Members::compile((source, &feeders), target, set, definitions, selections)?;
            // From here on the target may get rows of a subset that is new.
            let has_grown = |member: &&member::Member| {
                copies.get(&member.target.name).is_some_and(|copy| copy.owns != member.scope.ever)
            };
            let record = |member: &member::Member| {
                progress::set_owns(&schema, &set.id, &member.target.name, member.scope.ever.as_deref())
            };
            target.execute_all(members.list.iter().filter(has_grown).map(record))?;
            let upstreams = members
                .list
                .iter()
                .zip(&members.topology.upstream)
                .filter_map(|(member, upstream)| Some((copies.get(&member.target.name)?, upstream)));
            target.execute_all(
                upstreams
                    .filter(|(copy, upstream)| copy.upstream != **upstream)
                    .map(|(copy, upstream)| progress::set_upstream(&schema, copy, upstream)),
            )?;
            Ok(members)
        })?;
        self.surveyed.get_or_init(|| {
            (
                members.list.iter().map(|member| (member.table().name.clone(), member.target.name.clone())).collect(),
                members.topology.clone(),
            )
        });
        members.require_logging(source, set, &self.schema).map(|()| members)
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

/// Makes the refresh-only members new whose time has come, and returns when that of the next does.
fn renew_due(members: &mut [Member], copies: &HashMap<TableName, TableCopy>, began: Option<Timestamp>) -> Instant {
    let mut soonest = Duration::from_secs(24 * 3600);
    for member in members {
        let Some(every) = member.refresh_every else { continue };
        let loaded_at =
            copies.get(&member.target).filter(|copy| copy.loaded).map(|copy| copy.loaded_at).unwrap_or_default();
        let left = every.saturating_sub(Timestamp::now().duration_since(loaded_at).unsigned_abs());
        if began.map_or(left.is_zero(), |began| loaded_at < began) && member.state != MemberState::New {
            (member.state, member.existing) = (MemberState::New, Existing::Replace);
        }
        soonest = soonest.min(left);
    }
    Instant::now() + soonest
}

fn copy_of<'c>(member: &member::Member, copies: &'c HashMap<TableName, TableCopy>) -> Result<&'c TableCopy> {
    let table = &member.target.name;
    match copies.get(table).filter(|copy| copy.loaded) {
        Some(copy) if copy.view_hash == member.selection.origin.view_hash() => Ok(copy),
        Some(_) => Err(member.gap(format_args!("the definition of {} has changed", member.definition.source))),
        None => Err(member.gap(format_args!(
            "the target has no record of loading {table}: was it disabled, or restored from a backup?"
        ))),
    }
}
