//! Finds in the catalog the changes that alter a table's rows, or hide them, without a trace in the log.

use super::evidence::{came_with_rows, was_rewritten};
use super::publish::Identity;
use crate::log::Verdict;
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
    numbers: BTreeMap<String, i32>,
    /// The labels of the enums that its columns use.
    labels: BTreeMap<u32, String>,
    /// The table itself, or the partitions that hold its rows.
    pub leaves: BTreeMap<u32, Leaf>,
    pub is_binary: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Leaf {
    file: u32,
    is_logged: bool,
    /// The transactions that last altered each column.
    columns: BTreeSet<u32>,
    /// The transaction that made it a partition.
    pub attached: Option<u32>,
}

/// How a table's changes come to be logged.
#[derive(Clone, Copy)]
pub enum Membership<'a> {
    Publication(&'a str),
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
      'types', a.types, 'numbers', a.numbers,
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
    let names = text_array(sources.iter().map(|(source, _)| source.table.quoted()));
    let (query, name) = match membership {
        Membership::Publication(name) => (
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
    let looks = db.query_map(sql!(CATALOG.replace("{MEMBERSHIP}", query), name, names), |row| {
        Ok(serde_json::from_str::<Seen>(&row.get::<String>()?)?)
    })?;
    let judge = |((source, table), look): (&(&Registration, Table), Seen)| {
        let now = Seen { registration: source.id, is_binary: table.columns.iter().all(survives_binary_log), ..look };
        let mut state = LogState::of(source)?;
        if let Some(how) = difference(db, (source, membership), state.seen.as_ref().unwrap_or(&now), &now)? {
            return Ok(Verdict::Broken(how));
        }
        state.seen = Some(now);
        Ok(Verdict::Sound(serde_json::to_string(&state)?))
    };
    sources.iter().zip(looks).map(judge).collect()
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
    if let Some(column) = source.shape.logged().find(|&name| now.numbers.get(name) != before.numbers.get(name)) {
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
    for (&id, was) in &before.leaves {
        let Some(leaf) = now.leaves.get(&id).filter(|leaf| leaf.attached == was.attached) else {
            return says("a partition was detached or dropped");
        };
        // A partition that came after the registration has no trigger for it.
        if by_triggers && leaf.file != was.file && has_kept_a_file {
            return says("a partition was truncated or rewritten");
        }
        let is_suspect = leaf.file != was.file && (leaf.columns != was.columns || has_kept_a_file);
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
