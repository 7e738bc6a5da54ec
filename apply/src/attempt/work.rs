//! The thread of an attempt that compiles the members, loads the new ones and follows the changes.

use super::{Attempt, Memory, Opened};
use crate::cycle::Cycles;
use crate::feed::Cut;
use crate::feed::changes::{Changes, Until};
use crate::last_changes::last_changes;
use crate::load::Loader;
use crate::member::{self, Feeders, Members, refuse_same_table, select_registered};
use crate::pipe::first_cause;
use crate::report::{self, Reporter, Tally};
use crate::target::Target;
use crate::target::tables::{create_missing_targets, own_copies};
use capply_sql::control::progress::{self, Checkpoint, TableCopy};
use capply_sql::control::refresh::Log;
use capply_sql::control::registration::Registrations;
use capply_sql::control::subscription::{Activation, Existing, Member, MemberState};
use capply_sql::control::{Keeper, Schema, registration};
use capply_sql::data::TableName;
use capply_sql::engine::Session;
use capply_sql::{Error, ErrorKind, Link, Result};
use foldhash::HashMap;
use jiff::Timestamp;
use std::time::{Duration, Instant};

impl Attempt<'_> {
    pub(super) fn work(&self, opened: Opened, memory: &mut Memory, reporter: &Reporter<'_>) -> Result<()> {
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
