//! A read of the source that the change stream can take over from. It takes no lock that would hold up a writer.
//!
//! The server commits in the order of its binlog, so a snapshot sees all that precedes the signal there. MariaDB also
//! tells where in the binlog a snapshot ends. On MySQL the changes that the read may have seen are applied again.

use super::binlog::place_of;
use super::connection::Connection;
use super::errors::malformed;
use super::{Flavor, catalog};
use crate::Result;
use crate::data::{Form, Kind, Snapshot, Table, Value, quote};
use crate::engine::{Session, Size};
use foldhash::HashMap;
use itertools::Itertools;
use std::sync::{LazyLock, Mutex};

const SLICE_ROWS: u64 = 100_000;
const MOST_SLICES: u64 = 64;
pub(super) const MOST_GUESTS: usize = 4;
const ATTEMPTS: usize = 50;
const BEGIN: &str =
    "ROLLBACK; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT";

/// Connections that see what an open load does, by its invitation.
static WAITING: LazyLock<Mutex<HashMap<String, Vec<Connection>>>> = LazyLock::new(Mutex::default);

/// Holds connections for the sessions that will join a load.
pub(super) struct Invitation(pub String);

impl Invitation {
    pub fn new(guests: Vec<Connection>) -> Self {
        let name = format!("{:x}", fastrand::u64(..));
        WAITING.lock().expect("no holder panics").insert(name.clone(), guests);
        Self(name)
    }

    pub fn accept(name: &str) -> Option<Connection> {
        WAITING.lock().expect("no holder panics").get_mut(name)?.pop()
    }
}

impl Drop for Invitation {
    fn drop(&mut self) {
        WAITING.lock().expect("no holder panics").remove(&self.0);
    }
}

/// No snapshot can be shared, so the guests take theirs at the same moment. If commits keep coming between them,
/// they are sent away.
pub(super) fn begin(host: &mut Connection, guests: &mut Vec<Connection>) -> Result<Option<Snapshot>> {
    for attempt in 1.. {
        let mut all = guests.iter_mut().chain([&mut *host]).collect_vec();
        all.iter_mut().try_for_each(|connection| connection.send_query(BEGIN.as_bytes()))?;
        for connection in &mut all {
            while connection.is_busy {
                connection.result(&mut |_, _| Ok(()))?;
            }
        }
        let ends: Vec<_> = all.into_iter().map(log_end).try_collect()?;
        if let Ok(&end) = ends.iter().all_equal_value() {
            return Ok(end.map(|end| Snapshot { log_end: Some(end), ..Snapshot::default() }));
        }
        if attempt == ATTEMPTS {
            guests.clear();
        }
    }
    unreachable!("one connection agrees with itself")
}

fn log_end(connection: &mut Connection) -> Result<Option<(u32, u64)>> {
    if connection.flavor == Flavor::MySql {
        return Ok(None);
    }
    let rows = connection.query("SHOW STATUS LIKE 'binlog_snapshot_%'; SELECT '', CONCAT(@@server_id)")?;
    let texts = rows.into_iter().filter_map(|row| row.into_values().nth(1)).map(|value| value.to_string());
    // A source of members that are only refreshed needs no binlog.
    let Some((file, offset, server)) = texts.collect_tuple().filter(|(file, _, _)| !file.is_empty()) else {
        return Ok(None);
    };
    let (offset, server) = offset.parse().ok().zip(server.parse().ok()).ok_or_else(malformed)?;
    Ok(Some((server, place_of(&file, offset)?)))
}

/// Keeps the tables from being altered until the read ends.
pub(super) fn hold(connection: &mut Connection, tables: &[&Table]) -> Result<()> {
    tables
        .iter()
        .try_for_each(|table| connection.execute(&format!("SELECT 1 FROM {} LIMIT 0", table.name.quoted())).map(drop))
}

/// Slices are ranges of the primary key's first column, if that is a whole number. The outer ones are open.
pub(super) fn size(db: &mut dyn Session, table: &Table) -> Result<Size> {
    let estimate = db.query(catalog::existence(&table.name))?.pop().and_then(|row| row.into_values().nth(2));
    let rows = if let Some(Value::Integer(rows)) = estimate { rows as u64 } else { 0 };
    let leading = table.indexes.iter().find(|index| index.primary).and_then(|key| table.column(key.columns.first()?));
    let is_whole = |kind| matches!(kind, Kind::Integer { .. } | Kind::Decimal { digits: Some((_, 0)) });
    let Some(column) = leading.filter(|column| is_whole(column.kind) && rows > SLICE_ROWS && table.form == Form::Table)
    else {
        return Ok(Size { rows, slices: Vec::new() });
    };
    let name = quote(&column.name);
    let ends = db.query(format!("SELECT min({name}), max({name}) FROM {}", table.name.quoted()))?.remove(0);
    let ends =
        ends.into_values().filter_map(|end| end.to_string().parse::<i128>().ok().filter(|end| end.abs() < 1 << 100));
    let Some((least, most)) = ends.collect_tuple() else { return Ok(Size { rows, slices: Vec::new() }) };
    let count = i128::from(rows.div_ceil(SLICE_ROWS).min(MOST_SLICES));
    let bounds = (1..count).map(|nth| Some(least + (most - least) * nth / count)).dedup();
    let slice = |(start, end): (Option<i128>, Option<i128>)| {
        start
            .map(|start| format!("{name} >= {start}"))
            .into_iter()
            .chain(end.map(|end| format!("{name} < {end}")))
            .join(" AND ")
    };
    Ok(Size { rows, slices: [None].into_iter().chain(bounds).chain([None]).tuple_windows().map(slice).collect() })
}
