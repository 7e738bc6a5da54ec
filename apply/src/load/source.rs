//! A load's dealings with the source: the signal, the start of the read, and keeping out of the application's way.

use super::Loader;
use crate::attempt::Attempt;
use crate::member::Member;
use capply_sql::control::progress::TableCopy;
use capply_sql::control::signal::Marker;
use capply_sql::control::subscription::Existing;
use capply_sql::control::{foreign, readers};
use capply_sql::data::{Position, Table};
use capply_sql::engine::{Load, Session};
use capply_sql::{Error, ErrorKind, Link, Result, Stop, failpoint};
use std::time::Duration;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

impl Loader<'_> {
    /// Signals Capture and opens the read. Returns a copy for each of `copied` and then `kept`, and the set's place.
    pub(super) fn signal(&self, source: &mut dyn Session) -> Result<(Load, Vec<TableCopy>, Position)> {
        let (Attempt { set, control, schema, .. }, list) = (self.attempt, &self.members.list);
        let (mut copies, mut place) = (Vec::new(), Position::ZERO);
        let members = || self.copied.iter().chain(&self.kept).map(|&place| (place, &list[place]));
        let is_captured = members().any(|(_, member)| member.definition.is_captured());
        let mut signal = |db: &mut dyn Session| {
            let (mut waiting, mut statements) = (Vec::new(), Vec::new());
            let reach = |db: &mut dyn Session, members: &[Member]| {
                let tables =
                    members.iter().filter(|member| member.definition.is_captured()).map(|member| &member.table().name);
                foreign::reach(db, schema, tables).map(|reach| reach.map(|(position, _)| position))
            };
            let given = if is_captured && schema.is_foreign() { reach(db, list)? } else { None };
            place = given.unwrap_or_default();
            if is_captured && schema.tracks_readers() {
                place = readers::enrol(
                    db,
                    schema,
                    set,
                    self.restarts(
                        self.copied
                            .iter()
                            .chain(self.kept.iter().filter(|&&place| !list[place].definition.existing.is_taken())),
                    ),
                    given,
                )?;
                waiting = readers::list(db, schema, Some(set))?;
            }
            for (number, member) in members() {
                let (definition, name) = (&member.definition, &member.target.name);
                let is_taken_as_it_is = definition.existing.is_taken();
                // A member that is not loaded takes the changes since it was added.
                let earlier =
                    waiting.iter().find(|reader| is_taken_as_it_is && reader.target == *name && reader.start.is_some());
                let replayed = self.replayed.get(&number);
                let mut start = replayed.and_then(|copy| copy.start);
                if start.is_none() && definition.is_captured() && member.registration().is_self_timed() {
                    let unstarted = || {
                        Error::new(
                            ErrorKind::Outage,
                            format!("{} has no SYNCHPOINT in IBMSNAP_REGISTER yet", definition.source),
                        )
                        .fix("start the program that feeds it")
                    };
                    start = Some(
                        earlier
                            .and_then(|reader| reader.start)
                            .or(reach(db, std::slice::from_ref(member))?)
                            .ok_or_else(unstarted)?,
                    );
                }
                let map_id = match replayed.map(|copy| &copy.map_id).or(earlier.map(|reader| &reader.map_id)) {
                    Some(map_id) => map_id.clone(),
                    None if definition.is_captured() && schema.tracks_readers() => {
                        let (map_id, request) =
                            readers::request_start(schema, set, &control.name, member.registration(), (name, start));
                        statements.extend(request);
                        map_id
                    }
                    None => String::new(),
                };
                let owns = member
                    .scope
                    .subset
                    .clone()
                    .filter(|_| definition.existing != Existing::Filled || definition.is_shared);
                let view_hash = member.selection.origin.view_hash();
                let version = member.selection.origin.registration.as_ref().map(|source| source.version());
                copies.push(TableCopy {
                    start,
                    owns,
                    view_hash,
                    version,
                    is_shared: set.shares(definition),
                    upstream: self.members.topology.upstream[number].clone(),
                    ..TableCopy::new(&set.id, name, &map_id)
                });
            }
            db.execute_all(statements)
        };
        failpoint("load.before_signal");
        let tables = self.source_tables();
        let load = if tables.is_empty() {
            source.transaction(|db| signal(db)).map(|()| Load::default())?
        } else {
            source.begin_load(&tables, &mut signal)?
        };
        failpoint("load.after_signal");
        let names: Vec<_> = tables.iter().map(|table| table.name.clone()).collect();
        for (was, now) in tables.iter().zip(source.describe(&names)?) {
            if now.is_none_or(|now| now.columns != was.columns) {
                return Err(Error::stale(format!("{} was altered", was.name)));
            }
        }
        failpoint("load.after_snapshot");
        Ok((load, copies, place))
    }

    /// Places a marker after the read. Until the set has passed it, a change may be one that the read saw.
    pub(super) fn mark_end(&self, load: &Load, copies: &mut [TableCopy]) -> Result<()> {
        let (Attempt { source, schema, stop, .. }, mut marker) = (self.attempt, None);
        for (place, copy) in self.copied.iter().chain(&self.kept).zip(copies) {
            let member = &self.members.list[*place];
            let existing = member.definition.existing;
            if !member.definition.is_captured()
                || existing == Existing::Keep
                || !member.definition.kind.is_complete()
                || member.registration().is_self_timed()
                || self.locks(*place)
            {
                continue;
            }
            let overlaps = member.load_overlaps() || existing == Existing::Filled || self.replayed.contains_key(place);
            copy.snapshot = load.snapshot.clone().filter(|_| !overlaps);
            if overlaps || copy.snapshot.is_some() {
                let place = || {
                    Marker::place(&mut *source.connect_as(&self.attempt.label(), stop)?, schema).map(|marker| marker.0)
                };
                marker = Some(marker.map_or_else(place, Ok)?);
                copy.marker.clone_from(&marker);
            }
        }
        Ok(())
    }

    /// Whether the member is copied by itself, with its writers kept out.
    pub(super) fn locks(&self, place: usize) -> bool {
        self.copied.contains(&place) && needs_lock(&self.members.list[place])
    }

    /// A session that holds the lock, under which the copy has been given a new start.
    pub(super) fn lock(&self, place: usize, copy: &mut TableCopy) -> Result<Box<dyn Session>> {
        let (Attempt { source, schema, set, control, stop, .. }, member) = (self.attempt, &self.members.list[place]);
        let (connect, dialect) = (|| source.connect_as(&self.attempt.label(), stop), source.dialect());
        let (mut db, mut signaller) = (connect()?, connect()?);
        let preamble = dialect.use_own_names().into_iter().chain([dialect.begin()]).map(str::to_owned);
        db.execute_all(preamble.chain(dialect.lock_out_writers(&member.table().name)))?;
        let request;
        (copy.map_id, request) =
            readers::request_start(schema, set, &control.name, member.registration(), (&copy.table, None));
        signaller.commit_all(request).map(|()| db)
    }

    pub(super) fn source_tables(&self) -> Vec<&Table> {
        self.copied.iter().map(|&place| self.members.list[place].table()).collect()
    }
}

pub(super) fn needs_lock(member: &Member) -> bool {
    member.definition.may_lock
        && member.load_overlaps()
        && member.selection.is_keyless
        && member.source_dialect().lock_out_writers(&member.table().name).is_some()
}

/// Ends the load as soon as its read makes anybody wait: all others would soon queue behind that one.
pub(super) fn give_way(link: &mut Link, label: &str, reading: &Stop, attempt: &Stop) -> Result<()> {
    while reading.sleep(WATCH_INTERVAL).is_ok() {
        if link.with(|db| db.is_blocking(label)).inspect_err(|_| attempt.request())? {
            attempt.request();
            link.with(|db| db.end_sessions(label))?;
            return Err(Error::new(
                ErrorKind::Outage,
                "the load gave way to a statement that needed its table, and starts again",
            ));
        }
    }
    Ok(())
}
