//! One attempt at a set: reads its definition afresh, then loads what is new or follows the changes.

use crate::cycle;
use crate::feed::changes::Changes;
use crate::load::Loader;
use crate::member::{self, Members};
use crate::pipe::first_cause;
use crate::report::{self, Reporter, Tally};
use crate::schedule::{LoadProgress, Options};
use crate::target::Target;
use crate::target::indexes::restore_indexes;
use crate::target::tables::{create_missing_targets, own_copies};
use capply_sql::control::lease::Lease;
use capply_sql::control::progress::{self, Fence};
use capply_sql::control::subscription::{self, Activation, Member, MemberState, Set};
use capply_sql::control::{Part, Schema, registration};
use capply_sql::data::Position;
use capply_sql::engine::Session;
use capply_sql::{Error, Link, Result, Server, Stop};
use jiff::Timestamp;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// What the threads of the attempt share.
pub struct Attempt<'a> {
    pub set: &'a Set,
    pub control: &'a Server,
    pub source: Server,
    pub target: Server,
    /// The pause once caught up.
    pub delay: Duration,
    /// Raised when any part of the attempt fails.
    pub stop: Stop,
    lease: &'a Lease,
    options: &'a Options<'a>,
}

/// What outlasts an attempt.
#[derive(Default)]
pub struct Memory {
    /// What had been captured when a run that is to end began.
    goal: Option<Position>,
    pub load_time: Duration,
}

/// The set's databases, with the right to write the target.
struct Opened {
    source: Box<dyn Session>,
    target: Box<dyn Session>,
    fence: Fence,
    members: Vec<Member>,
}

impl<'a> Attempt<'a> {
    pub fn new(options: &'a Options<'a>, set: &'a Set, lease: &'a Lease, delay: Duration, stop: &Stop) -> Result<Self> {
        if let Some(setting) = &set.unsupported {
            let cause = format!("it has {setting}, which this release cannot honour");
            return Err(Error::setup(cause, "take that out of IBMSNAP_SUBS_SET"));
        }
        let (source, target) = (options.servers.named(&set.source_server)?, options.servers.named(&set.target_server)?);
        Ok(Self { set, control: &options.control, source, target, delay, stop: stop.child(), lease, options })
    }

    pub fn label(&self) -> String {
        self.lease.label() + " apply"
    }

    pub fn show(&self, progress: Option<LoadProgress>) {
        (self.options.show_load)(&self.set.id, progress);
    }

    /// Succeeds only when a run that is to end has reached its goal. This thread reports while another works.
    pub fn run(&self, control: &mut Link, memory: &mut Memory) -> Result<()> {
        let opened = self.open(control)?;
        let (reporter, is_over, waker) = (Reporter::new(self), AtomicBool::new(false), std::thread::current());
        let (schema, defined) = (Schema::asn(self.control.dialect()), outline(&opened.members));
        let watch_members = |db: &mut dyn Session| {
            if outline(&subscription::members(db, &schema, &self.set.id)?) != defined {
                self.stop.request();
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let work = scope.spawn(|| {
                let outcome = self.work(opened, memory, &reporter);
                is_over.store(true, Ordering::SeqCst);
                waker.unpark();
                outcome
            });
            let reported = reporter
                .run(control, || is_over.load(Ordering::SeqCst), watch_members)
                .inspect_err(|_| self.stop.request());
            first_cause([work.join().expect("the worker does not panic"), reported])
        })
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
        Ok(Opened { source, target, fence, members })
    }

    fn work(&self, opened: Opened, memory: &mut Memory, reporter: &Reporter<'_>) -> Result<()> {
        let (Opened { mut source, mut target, fence, mut members }, set) = (opened, self.set);
        let is_to_end = self.options.once || set.activation == Activation::Once || set.sleep_minutes > 0;
        let capture_schema = Schema::named(&set.capture_schema, source.dialect())?;
        members.retain(|member| member.state != MemberState::Disabled);
        let copies = own_copies((&mut *source, &capture_schema), &mut *target, set, &members)?;
        let position = progress::checkpoint(&mut *target, &set.id)?;
        if members.is_empty() {
            reporter.committed(position, Tally::default());
            return if is_to_end {
                Ok(())
            } else {
                self.stop.sleep(Duration::from_secs(3600)).and(Err(Error::stale("idle")))
            };
        }
        if !capture_schema.has(&mut *source, Part::Capture)? {
            return Err(set.gap(format_args!("no table is registered on {}", set.source_server)));
        }
        if is_to_end && memory.goal.is_none() {
            memory.goal = Some(registration::progress(&mut *source, &capture_schema)?.unwrap_or_default().0);
        }
        create_missing_targets(&mut *source, &mut *target, &capture_schema, &members)?;
        let members = Members::compile(&mut *source, &mut *target, set, members)?;
        if let Some(loader) = Loader::new(self, &members, &fence, &mut *target, &copies)? {
            drop(source);
            let (since, mut control) = (Timestamp::now(), Link::new(self.control, &self.lease.label()));
            control.with(|db| report::loading(db, set))?;
            let outcome = loader.run(target, position);
            memory.load_time = Timestamp::now().duration_since(since).unsigned_abs();
            // The next attempt would clear it away too, but may be long in coming.
            let (tables, rows) = outcome.inspect_err(|_| drop(self.clear_away_load(&mut control)))?;
            control.with(|db| report::loaded(db, set, since, &tables, rows))?;
            return Err(Error::stale("the set has been loaded"));
        }
        let copy_of = |member: &member::Member| {
            let table = &member.target.name;
            let lost =
                format!("the target has no record of loading {table}: was it disabled, or restored from a backup?");
            copies.get(table).filter(|copy| copy.loaded).cloned().ok_or_else(|| member.gap(lost))
        };
        let copies: Vec<_> = members.list.iter().map(copy_of).collect::<Result<_>>()?;
        let feed = Changes::open(source, set, &members, &copies, position)?;
        cycle::run(self, &members, feed, Target::new(target, &members, &fence, position), memory.goal, reporter)
    }

    fn clear_away_load(&self, control: &mut Link) -> Result<()> {
        let db = &mut *self.target.connect()?;
        self.lease.clear_way(db, Some(&self.label()))?;
        control.with(|control| self.lease.confirm(control))?;
        progress::copies(db)?
            .iter_mut()
            .filter(|copy| copy.set == self.set.id)
            .try_for_each(|copy| restore_indexes(db, copy))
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
