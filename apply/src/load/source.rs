//! A load's dealings with the source: the signal, the start of the read, and keeping out of the application's way.

use super::Loader;
use crate::attempt::Attempt;
use capply_sql::control::progress::TableCopy;
use capply_sql::control::signal::Marker;
use capply_sql::control::subscription::Existing;
use capply_sql::control::{Schema, readers, registration};
use capply_sql::data::{Position, TableName};
use capply_sql::engine::{Load, Session};
use capply_sql::{Error, ErrorKind, Link, Result, Stop, failpoint};
use std::time::Duration;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

impl Loader<'_> {
    /// Signals Capture and opens the read. Returns a copy for each of `copied` and then `kept`, and the set's place.
    pub(super) fn signal(&self, source: &mut dyn Session, schema: &Schema) -> Result<(Load, Vec<TableCopy>, Position)> {
        let (Attempt { set, control, .. }, list) = (self.attempt, &self.members.list);
        let (mut copies, mut place) = (Vec::new(), Position::ZERO);
        let mut signal = |db: &mut dyn Session| {
            place = readers::enrol(db, schema, set, self.copied.len() == list.len())?;
            let waiting = readers::list(db, schema, Some(set))?;
            let mut statements = Vec::new();
            for member in self.copied.iter().chain(&self.kept).map(|&place| &list[place]) {
                // A member that is not loaded takes the changes since it was added.
                let earlier = waiting.iter().find(|reader| {
                    member.definition.existing == Existing::Keep
                        && reader.target == member.target.name
                        && reader.start.is_some()
                });
                let map_id = earlier.map(|reader| reader.map_id.clone()).unwrap_or_else(|| {
                    let (map_id, request) =
                        readers::request_start(schema, set, &control.name, &member.registration, &member.target.name);
                    statements.extend(request);
                    map_id
                });
                copies.push(TableCopy::new(&set.id, &member.target.name, &map_id));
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
        for (&place, table) in self.copied.iter().zip(source.describe(&tables)?) {
            let member = &list[place];
            if let Some(how) = table.map_or(Some("it was dropped or renamed".to_owned()), |table| {
                member.registration.shape.difference(&table)
            }) {
                return Err(registration::changed(&member.source.name, &how));
            }
        }
        if load.snapshot.is_some() {
            // The members are synchronised once the set has passed the snapshot, which on an idle source takes this.
            Marker::place(&mut *self.attempt.source.connect_as(&self.attempt.label(), &self.attempt.stop)?, schema)?;
        }
        copies.iter_mut().take(self.copied.len()).for_each(|copy| copy.snapshot.clone_from(&load.snapshot));
        failpoint("load.after_snapshot");
        Ok((load, copies, place))
    }

    pub(super) fn source_tables(&self) -> Vec<TableName> {
        self.copied.iter().map(|&place| self.members.list[place].source.name.clone()).collect()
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
