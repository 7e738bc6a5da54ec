//! A load's dealings with the source: the signal, the start of the read, and keeping out of the application's way.

use super::Loader;
use crate::attempt::Attempt;
use capply_sql::control::progress::TableCopy;
use capply_sql::control::signal::Marker;
use capply_sql::control::subscription::Existing;
use capply_sql::control::{Schema, readers};
use capply_sql::data::{Position, Table};
use capply_sql::engine::{Load, Session};
use capply_sql::{Error, ErrorKind, Link, Result, Stop, failpoint};
use std::time::Duration;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

impl Loader<'_> {
    /// Signals Capture and opens the read. Returns a copy for each of `copied` and then `kept`, and the set's place.
    pub(super) fn signal(&self, source: &mut dyn Session, schema: &Schema) -> Result<(Load, Vec<TableCopy>, Position)> {
        let (Attempt { set, control, .. }, list) = (self.attempt, &self.members.list);
        let (mut copies, mut place) = (Vec::new(), Position::ZERO);
        let members = || self.copied.iter().chain(&self.kept).map(|&place| (place, &list[place]));
        let is_captured = members().any(|(_, member)| member.definition.is_captured());
        let mut signal = |db: &mut dyn Session| {
            let (mut waiting, mut statements) = (Vec::new(), Vec::new());
            if is_captured {
                place = readers::enrol(db, schema, set, self.restarts(self.copied.iter()))?;
                waiting = readers::list(db, schema, Some(set))?;
            }
            for (number, member) in members() {
                let (definition, name) = (&member.definition, &member.target.name);
                let is_taken_as_it_is = definition.existing == Existing::Keep;
                // A member that is not loaded takes the changes since it was added.
                let earlier =
                    waiting.iter().find(|reader| is_taken_as_it_is && reader.target == *name && reader.start.is_some());
                let replayed = self.replayed.get(&number);
                let map_id = match replayed.map(|copy| &copy.map_id).or(earlier.map(|reader| &reader.map_id)) {
                    Some(map_id) => map_id.clone(),
                    None if definition.is_captured() => {
                        let (map_id, request) =
                            readers::request_start(schema, set, &control.name, member.registration(), name);
                        statements.extend(request);
                        map_id
                    }
                    None => String::new(),
                };
                let owns = member.scope.subset.clone();
                let (start, view_hash) = (replayed.and_then(|copy| copy.start), member.selection.origin.view_hash());
                copies.push(TableCopy { start, owns, view_hash, ..TableCopy::new(&set.id, name, &map_id) });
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
        if is_captured && (load.snapshot.is_some() || !self.replayed.is_empty()) {
            // The members are synchronised once the set has passed the read, which on an idle source takes this.
            let marker = Marker::place(
                &mut *self.attempt.source.connect_as(&self.attempt.label(), &self.attempt.stop)?,
                schema,
            )?;
            for (place, copy) in
                self.copied.iter().zip(&mut copies).filter(|(place, _)| list[**place].definition.is_captured())
            {
                if self.replayed.contains_key(place) {
                    copy.overlap = Some(marker.0.clone())
                } else {
                    copy.snapshot.clone_from(&load.snapshot)
                }
            }
        }
        failpoint("load.after_snapshot");
        Ok((load, copies, place))
    }

    pub(super) fn source_tables(&self) -> Vec<&Table> {
        self.copied.iter().map(|&place| self.members.list[place].table()).collect()
    }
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
