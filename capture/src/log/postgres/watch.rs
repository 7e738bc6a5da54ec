//! Finds in the catalog the changes that alter a table's rows, or hide them, without a trace in the log.

use super::events::{self, Event};
use super::evidence::{came_with_rows, was_rewritten};
use super::evolve;
use super::publish::Identity;
use crate::log::Verdict;
use capply_sql::control::Schema;
use capply_sql::control::registration::Registration;
use capply_sql::data::Table;
use capply_sql::engine::Session;
use capply_sql::engine::postgres::{survives_binary_log, text_array};
use capply_sql::{Result, sql};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A registration's `log_state`.
#[derive(Default, Serialize, Deserialize)]
pub struct LogState {
    /// What to put back, by table or partition.
    pub identities: BTreeMap<u32, Identity>,
    /// The catalog at the last look.
    pub seen: Option<Seen>,
}

#[derive(Serialize, Deserialize)]
pub struct Seen {
    pub registration: i64,
    pub table: u32,
    /// Changes when the table leaves the publication, even if it comes back, or the publication is altered.
    membership: Option<String>,
    /// Each column's type and modifier, by its name.
    pub types: BTreeMap<String, (i64, i32)>,
    /// Dropping a column and adding it again changes only this.
    pub numbers: BTreeMap<String, i32>,
    /// The highest number that a column has ever had.
    pub width: i32,
    /// Those of the generated columns, which the log may leave out.
    pub generated: Vec<i32>,
    pub past: Option<Past>,
    last_event: i64,
    /// Those since the look before, like the rest of these, matter only to this look.
    #[serde(default, skip_serializing)]
    pub events: Vec<Event>,
    #[serde(default, skip_serializing)]
    pub missing: BTreeMap<String, Option<String>>,
    /// The end of the log, and how much of it the slots here have all read.
    #[serde(default, skip_serializing)]
    pub offset: u64,
    #[serde(default, skip_serializing)]
    pub confirmed: u64,
    /// The labels of the enums that its columns use.
    labels: BTreeMap<u32, String>,
    /// The table itself, or the partitions that hold its rows.
    pub leaves: BTreeMap<u32, Leaf>,
    pub is_binary: bool,
}

/// The columns that a table has had in the log up to an offset.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Past {
    pub until: u64,
    /// The columns up to this number were there from the start.
    pub width: i32,
    pub names: BTreeSet<(String, i32)>,
    /// The last type that each was seen with.
    pub types: BTreeMap<i32, (i64, i32)>,
}

#[derive(Serialize, Deserialize)]
pub struct Leaf {
    pub file: u32,
    is_logged: bool,
    /// The transactions that last altered each column.
    columns: BTreeSet<u32>,
    /// The transaction that made it a partition.
    pub attached: Option<u32>,
}

/// How a table's changes come to be logged.
#[derive(Clone, Copy)]
pub enum Membership<'a> {
    /// With the capture schema.
    Publication(&'a str, &'a Schema),
    /// Holds the start of their names.
    Triggers(&'a str),
}

impl Seen {
    /// The column's place in a whole row.
    pub fn field_of(&self, column: &str) -> usize {
        self.numbers.values().filter(|&number| Some(number) < self.numbers.get(column)).count()
    }
}

impl LogState {
    pub fn of(source: &Registration) -> Result<Self> {
        Ok(source.log_state.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
    }
}

const CATALOG: &str = "
    SELECT json_build_object('registration', 0, 'is_binary', false, 'table', t::bigint,
      'types', a.types, 'numbers', a.numbers, 'last_event', 0, 'events', {EVENTS}, 'missing', {MISSING},
        'width', coalesce((SELECT relnatts FROM pg_class WHERE oid = t), 0),
        'generated', ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = t AND attgenerated <> '' ORDER BY 1),
        'offset', pg_current_wal_insert_lsn() - '0/0',
        'confirmed', (SELECT coalesce(min(confirmed_flush_lsn) - '0/0', 0) FROM pg_replication_slots
                       WHERE database = current_database() AND slot_name LIKE 'capply%'),
      'membership', ({MEMBERSHIP}),
        'labels', (
        WITH RECURSIVE used (oid) AS (
          SELECT atttypid FROM pg_attribute WHERE attrelid = t AND atttypid >= 16384
          UNION SELECT part FROM used JOIN pg_type y USING (oid), unnest(ARRAY[typbasetype, typelem]
            || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = y.typrelid)
            || ARRAY(SELECT rngsubtype FROM pg_range WHERE rngtypid = y.oid)) AS part WHERE part >= 16384)
        SELECT coalesce(json_object_agg(oid, enumlabel), '{}') FROM pg_enum
        WHERE enumtypid = ANY (ARRAY(SELECT oid FROM used))),
      'leaves', (
        SELECT coalesce(json_object_agg(c.oid, json_build_object(
          'file', c.relfilenode::bigint, 'is_logged', c.relkind = 'r' AND c.relpersistence = 'p',
          'columns', ARRAY(SELECT xmin::text::bigint FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
          'attached', (SELECT xmin::text::bigint FROM pg_inherits WHERE inhrelid = c.oid AND c.oid <> t))), '{}')
        FROM pg_class c
        WHERE c.relkind <> 'p' AND c.oid = ANY (t || ARRAY(SELECT relid::oid FROM pg_partition_tree(t)))))::text
    FROM unnest(?::text[]) WITH ORDINALITY AS w (name, place),
      LATERAL (SELECT coalesce(to_regclass(name)::oid, 0) OFFSET 0) AS o (t),
      LATERAL (SELECT coalesce(json_object_agg(attname, json_build_array(atttypid::bigint, atttypmod)), '{}') AS types,
                      coalesce(json_object_agg(attname, attnum), '{}') AS numbers
               FROM pg_attribute WHERE attrelid = t AND attnum > 0 AND NOT attisdropped) AS a
    ORDER BY place";

pub fn examine(
    db: &mut dyn Session,
    membership: Membership<'_>,
    sources: &[(&Registration, Table)],
) -> Result<Vec<Verdict>> {
    let names = text_array(sources.iter().map(|(_, table)| table.name.quoted()));
    let (query, name) = match membership {
        Membership::Publication(name, _) => (
            "SELECT r.oid || ':' || p.xmin FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
             WHERE p.pubname = ? AND r.prrelid = t",
            name,
        ),
        Membership::Triggers(prefix) => (
            "SELECT string_agg(oid || ':' || xmin, ' ' ORDER BY oid) FROM pg_trigger
             WHERE starts_with(tgname, ?) AND tgrelid = t AND NOT EXISTS (
                 SELECT FROM pg_trigger part WHERE part.tgparentid = pg_trigger.oid AND part.tgenabled <> 'A')",
            prefix,
        ),
    };
    let events = match membership {
        Membership::Publication(_, schema) if !sources.is_empty() => events::of_table(db, schema)?,
        _ => "'[]'::json".to_owned(),
    };
    let query =
        CATALOG.replace("{MEMBERSHIP}", query).replace("{EVENTS}", &events).replace("{MISSING}", events::MISSING);
    let looks =
        db.query_map(sql!(query, name, names), |row| Ok(serde_json::from_str::<Seen>(&row.get::<String>()?)?))?;
    let judge = |((source, table), look): (&(&Registration, Table), Seen)| {
        let mut now =
            Seen { registration: source.id, is_binary: table.columns.iter().all(survives_binary_log), ..look };
        let mut state = LogState::of(source)?;
        let is_as_before =
            state.seen.as_ref().is_some_and(|seen| (&seen.numbers, &seen.types) == (&now.numbers, &now.types));
        if source.shape.is_followed && !(is_as_before && source.shape.difference(table).is_none()) {
            // The table was described before this look, and may have changed in between.
            let again = db.describe_one(&table.name)?;
            let has_its_columns = table.columns.len() == now.numbers.len()
                && table.columns.iter().all(|column| now.numbers.contains_key(&column.name));
            match again {
                None => return trace(db, membership, source),
                Some(again) if again.columns != table.columns || !has_its_columns => {
                    return Ok(examine(db, membership, &[(source, again)])?.remove(0));
                }
                Some(_) => {}
            }
        }
        let last_event = state.seen.as_ref().map_or(i64::MAX, |seen| seen.last_event);
        now.last_event =
            now.events.last().map_or(0, |event| event.id).max(if state.seen.is_some() { last_event } else { 0 });
        now.events.retain(|event| event.id > last_event);
        let before = state.seen.as_ref().unwrap_or(&now);
        if let Some(how) = difference(db, (source, membership), before, &now)? {
            return Ok(Verdict::Broken(how));
        }
        let shape = match source.shape.is_followed.then(|| evolve::shape(source, table, (before, &now), db.dialect())) {
            Some(Err(how)) => return Ok(Verdict::Broken(how)),
            shape => shape.and_then(Result::ok).unwrap_or_else(|| source.shape.clone()),
        };
        let has_moved = source.shape.is_followed
            && (before.width, &before.numbers, &before.types) != (now.width, &now.numbers, &now.types);
        let is_outgrown = has_moved || shape != source.shape || table.name != source.table;
        now.past = if has_moved { Some(evolve::past(before, &now)) } else { before.past.clone() };
        state.seen = Some(now);
        let log_state = serde_json::to_string(&state)?;
        if !is_outgrown {
            return Ok(Verdict::Sound(log_state));
        }
        let outgrown =
            Registration { shape, table: table.name.clone(), log_state: Some(log_state), ..(*source).clone() };
        Ok(Verdict::Outgrown(Box::new((outgrown, Some(table.clone())))))
    };
    sources.iter().zip(looks).map(judge).collect()
}

/// Finds a table by its number.
pub fn trace(db: &mut dyn Session, membership: Membership<'_>, source: &Registration) -> Result<Verdict> {
    let Some(seen) = LogState::of(source)?.seen else {
        return Ok(Verdict::Broken("it was dropped or renamed".to_owned()));
    };
    let query = "SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ?";
    let name = db.query_first(sql!(query, i64::from(seen.table)), capply_sql::data::Row::table_name)?;
    if let (Some(name), Membership::Publication(_, schema)) = (&name, membership)
        && capply_sql::control::registration::all(db, schema)?.iter().any(|other| other.table == *name)
    {
        return Ok(Verdict::Broken(format!("it was renamed to {name}, which is registered as another table")));
    }
    match name.map(|name| db.describe_one(&name)).transpose()?.flatten() {
        Some(table) => Ok(examine(db, membership, &[(source, table)])?.remove(0)),
        None if source.shape.dropped_by.is_some() => Ok(Verdict::Sound(source.log_state.clone().unwrap_or_default())),
        None => {
            let mut ended = source.clone();
            ended.shape.dropped_by = db.value("SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint")?;
            Ok(Verdict::Outgrown(Box::new((ended, None))))
        }
    }
}

fn difference(
    db: &mut dyn Session,
    (source, membership): (&Registration, Membership<'_>),
    before: &Seen,
    now: &Seen,
) -> Result<Option<String>> {
    let says = |how: &str| Ok(Some(how.to_owned()));
    let by_triggers = matches!(membership, Membership::Triggers(_));
    if now.table != before.table {
        return says("it was dropped and created again");
    }
    if now.membership.is_none() || now.membership != before.membership {
        return says(if by_triggers {
            "its capture triggers were dropped or disabled"
        } else {
            "it was taken out of the publication, or the publication was altered"
        });
    }
    if by_triggers && before.numbers.values().any(|number| !now.numbers.values().any(|now| now == number)) {
        return says("a column was dropped");
    }
    if let Some(column) =
        source.shape.logged().find(|&name| by_triggers && now.numbers.get(name) != before.numbers.get(name))
    {
        return says(&format!("column {column} was replaced by another of that name"));
    }
    if let Some((_, label)) =
        before.labels.iter().find(|(id, label)| now.labels.get(id).is_some_and(|now| now != *label))
    {
        return says(&format!("the enum label {label} was renamed"));
    }
    if now.leaves.values().any(|leaf| !leaf.is_logged) {
        return says("one of its partitions is unlogged or foreign");
    }
    // A TRUNCATE that is replicated gives every partition a new file. A spell as an unlogged table gives one.
    let has_kept_a_file =
        before.leaves.iter().any(|(id, was)| now.leaves.get(id).is_some_and(|leaf| leaf.file == was.file));
    let rewrites = || now.events.iter().filter_map(|event| event.is_plain);
    // A spell as an unlogged table is a rewrite too, and not a plain one.
    let only_cast_values = rewrites().next().is_some() && rewrites().all(|is_plain| is_plain);
    for (&id, was) in &before.leaves {
        let Some(leaf) = now.leaves.get(&id).filter(|leaf| leaf.attached == was.attached) else {
            return says("a partition was detached or dropped");
        };
        // A partition that came after the registration has no trigger for it.
        if by_triggers && leaf.file != was.file && has_kept_a_file {
            return says("a partition was truncated or rewritten");
        }
        let is_suspect = leaf.file != was.file && (leaf.columns != was.columns || has_kept_a_file) && !only_cast_values;
        if is_suspect && was_rewritten(db, id, leaf.columns.difference(&was.columns).copied())? {
            return says("ALTER TABLE rewrote its rows");
        }
    }
    for &id in now.leaves.keys().filter(|id| !before.leaves.contains_key(id)) {
        if came_with_rows(db, id)? {
            return says("a table that held rows was attached as a partition");
        }
    }
    Ok(None)
}
