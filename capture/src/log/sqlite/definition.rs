//! The triggers on one table. They must work in any SQLite that the application links, whatever its settings.
//!
//! Two things need care. OR REPLACE deletes rows without firing a trigger, so a BEFORE trigger notes the rows that
//! the new one collides with, and an AFTER trigger stages a delete for each that has gone. And a trigger of the
//! application's may run before ours and change the same row, whose later change is then staged first. Sequence
//! numbers leave room, and a change that finds its row already altered goes in front of the one that altered it.

use super::SIGNALS;
use capply_sql::control::registration::Registration;
use capply_sql::data::{Operation, Table, TableName, quote};
use capply_sql::engine::Session;
use capply_sql::engine::sqlite::{UniqueRule, row_identity, unique_rules};
use capply_sql::{Result, sql};
use itertools::Itertools;

pub const TRIGGERS: [&str; 8] =
    ["before_insert", "before_update", "settle_insert", "settle_update", "settle_delete", "insert", "update", "delete"];

pub const STEP: u32 = 4096;
/// The same throughout one statement, so it tells what an earlier statement left behind.
const NOW: &str = "julianday('now')";

const DEFAULTS: &str =
    r#"SELECT name, dflt_value FROM pragma_table_info(?) WHERE "notnull" AND dflt_value IS NOT NULL"#;

fn next_number(stage: &str) -> String {
    format!("(SELECT max(SEQ) FROM {stage}) + {STEP}")
}

pub fn signal_trigger(name: &str, signals: &TableName, stage: &TableName) -> String {
    let stage = stage.quoted();
    format!(
        "CREATE TRIGGER {} AFTER INSERT ON {} WHEN NEW.SIGNAL_STATE = 'P' BEGIN
  INSERT INTO {stage} (SEQ, SOURCE_ID, OPERATION, STAMP, NEW0, NEW1, NEW2, NEW3)
  VALUES ({}, {SIGNALS}, 'I', {NOW}, NEW.SIGNAL_TIME, NEW.SIGNAL_TYPE, NEW.SIGNAL_SUBTYPE, NEW.SIGNAL_INPUT_IN);
END",
        quote(name),
        signals.quoted(),
        next_number(&stage)
    )
}

pub struct Definition<'a> {
    source: &'a Registration,
    table: &'a Table,
    stage: String,
    evictable: String,
    /// Quoted, as are `logged`.
    identity: Vec<String>,
    logged: Vec<String>,
    rules: Vec<UniqueRule>,
    /// Each NOT NULL column that has a default, with that expression.
    defaults: Vec<(String, String)>,
}

/// Compares two lists of values byte for byte, with NULL equal to NULL.
fn same(left: &[String], right: &[String]) -> String {
    format!("({}) IS ({})", left.iter().map(|value| format!("{value} COLLATE BINARY")).join(", "), right.join(", "))
}

fn of(row: &str, columns: &[String]) -> Vec<String> {
    columns.iter().map(|column| format!("{row}.{column}")).collect()
}

fn numbered(prefix: &str, places: impl IntoIterator<Item = usize>) -> Vec<String> {
    places.into_iter().map(|place| format!("{prefix}{place}")).collect()
}

impl<'a> Definition<'a> {
    pub fn new(
        db: &mut dyn Session,
        source: &'a Registration,
        table: &'a Table,
        stage: &TableName,
        evictable: &TableName,
    ) -> Result<Self> {
        Ok(Self {
            source,
            table,
            stage: stage.quoted(),
            evictable: evictable.quoted(),
            identity: row_identity(db, table)?.iter().map(|column| quote(column)).collect(),
            logged: source.shape.logged().map(quote).collect(),
            rules: unique_rules(db, &table.name.name)?,
            defaults: db.query_map(sql!(DEFAULTS, &table.name.name), |row| Ok((row.get()?, row.get()?)))?,
        })
    }

    /// Conditions on a stored row, each of which makes NEW collide with it.
    pub fn collisions(&self) -> Vec<String> {
        // OR REPLACE also turns a NULL into the default of a column that takes none.
        let new_value = |name: &str| match self.defaults.iter().find(|(column, _)| column == name) {
            Some((_, default)) => format!("coalesce(NEW.{}, {default})", quote(name)),
            None => format!("NEW.{}", quote(name)),
        };
        let names = || self.table.columns.iter().map(|column| &column.name);
        let term = |(expression, collation): &(String, String)| {
            let new =
                names().find(|name| quote(name) == *expression).map(|name| new_value(name)).unwrap_or_else(|| {
                    let named = names()
                        .filter(|name| expression.to_lowercase().contains(&name.to_lowercase().replace('"', "\"\"")));
                    let new_row = named
                        .map(|name| format!("{} AS {}", new_value(name), quote(name)))
                        .chain(["1".to_owned()])
                        .join(", ");
                    format!("(SELECT {expression} FROM (SELECT {new_row}))")
                });
            format!("{expression} = {new} COLLATE {collation}")
        };
        let rules =
            self.rules.iter().map(|rule| rule.terms.iter().map(term).chain(rule.condition.clone()).join(" AND "));
        let same_identity = self.identity.iter().map(|column| format!("{column} = NEW.{column}")).join(" AND ");
        [same_identity].into_iter().chain(rules).map(|collision| format!("({collision})")).collect()
    }

    pub fn statements(&self, prefix: &str) -> Vec<String> {
        let (table, evictable) = (self.table.name.quoted(), &self.evictable);
        let columns = [self.noted_identity(), self.staged("OLD")].concat().join(", ");
        let has_notes = format!("EXISTS (SELECT 1 FROM {evictable})");
        let other_than_old = format!(" AND NOT {}", same(&self.identity, &of("OLD", &self.identity)));
        let triggers = [
            self.note("BEFORE INSERT", ""),
            self.note("BEFORE UPDATE", &other_than_old),
            ("AFTER INSERT", has_notes.clone(), self.settle(Operation::Insert)),
            ("AFTER UPDATE", has_notes.clone(), self.settle(Operation::Update)),
            ("AFTER DELETE", has_notes, self.settle(Operation::Delete)),
            ("AFTER INSERT", "1".to_owned(), self.stage_change("I", &["NEW"])),
            ("AFTER UPDATE", self.has_changed(), self.stage_change("U", &["NEW", "OLD"])),
            ("AFTER DELETE", "1".to_owned(), self.stage_change("D", &["OLD"])),
        ];
        let create = |(role, (event, condition, body))| {
            format!(
                "CREATE TRIGGER {} {event} ON {table} WHEN {condition} BEGIN\n{body}END",
                quote(&format!("{prefix}{role}"))
            )
        };
        let notes = format!("CREATE TABLE {evictable} (NOTE INTEGER PRIMARY KEY, STAMP, AFTER_SEQ, {columns})");
        [notes].into_iter().chain(TRIGGERS.into_iter().zip(triggers).map(create)).collect()
    }

    fn staged(&self, image: &str) -> Vec<String> {
        numbered(image, 0..self.logged.len())
    }

    fn noted_identity(&self) -> Vec<String> {
        numbered("ID", 0..self.identity.len())
    }

    /// Whether the table holds a row `t` with this identity that meets the condition.
    fn holds(&self, identity: &[String], condition: &str) -> String {
        let found =
            self.identity.iter().zip(identity).map(|(column, value)| format!("t.{column} = {value}")).join(" AND ");
        format!("EXISTS (SELECT 1 FROM {} AS t WHERE {found} AND {condition})", self.table.name.quoted())
    }

    /// A column without affinity keeps 1 and 1.0 apart, though they compare equal.
    fn has_changed(&self) -> String {
        let is_untyped = |name: &&str| self.table.column(name).is_some_and(|column| column.base == "BLOB");
        let values = |row: &str| {
            let types =
                self.source.shape.logged().filter(is_untyped).map(|name| format!("typeof({row}.{})", quote(name)));
            of(row, &self.logged).into_iter().chain(types).collect::<Vec<_>>()
        };
        format!("NOT {}", same(&values("OLD"), &values("NEW")))
    }

    fn note<'e>(&self, event: &'e str, restriction: &str) -> (&'e str, String, String) {
        let Self { stage, evictable, .. } = self;
        let colliding =
            format!("FROM {} WHERE ({}){restriction}", self.table.name.quoted(), self.collisions().join(" OR "));
        let values = [&self.identity[..], &self.logged].concat().join(", ");
        let body = format!(
            "{}  DELETE FROM {evictable} WHERE 1;
  INSERT INTO {evictable} SELECT NULL, {NOW}, (SELECT max(SEQ) FROM {stage}), {values} {colliding};\n",
            self.stage_evictions(&self.is_gone())
        );
        // A generated column of NEW is right only if the trigger names the columns that it is computed from.
        let computes = self.table.columns.iter().any(|column| column.generated);
        let inputs: Vec<_> = self
            .table
            .columns
            .iter()
            .filter(|_| computes)
            .map(|column| format!("NEW.{}", quote(&column.name)))
            .collect();
        let naming = if computes { same(&inputs, &inputs) + " AND " } else { String::new() };
        (event, format!("{naming}EXISTS (SELECT 1 {colliding})"), body)
    }

    fn is_gone(&self) -> String {
        let identity = of(&self.evictable, &self.noted_identity());
        format!("NOT {}", self.holds(&identity, &same(&of("t", &self.identity), &identity)))
    }

    /// An eviction takes a number from before the change that caused it, whichever of the two is staged first.
    fn stage_evictions(&self, condition: &str) -> String {
        let (Self { stage, evictable, .. }, id, values) = (self, self.source.id, self.staged("OLD").join(", "));
        format!(
            "  INSERT INTO {stage} (SEQ, SOURCE_ID, OPERATION, STAMP, {values})
  SELECT AFTER_SEQ + {} + NOTE, {id}, 'D', STAMP, {values} FROM {evictable} WHERE STAMP = {NOW} AND ({condition});\n",
            STEP / 2
        )
    }

    /// Stages the noted rows that have gone. A change to a noted row itself is staged in the ordinary way, and its
    /// note follows it.
    fn settle(&self, operation: Operation) -> String {
        let (evictable, noted) = (&self.evictable, self.noted_identity());
        let (old, new) = (of("OLD", &self.identity), of("NEW", &self.identity));
        let (is_old, is_new, is_gone) = (same(&noted, &old), same(&noted, &new), self.is_gone());
        let evicted = match operation {
            Operation::Insert => format!("{is_new} OR {is_gone}"),
            Operation::Update => format!("NOT {is_old} AND ({is_new} OR {is_gone})"),
            _ => format!("NOT {is_old} AND {is_gone}"),
        };
        let follow = match operation {
            Operation::Insert => String::new(),
            Operation::Update => {
                let (note, row) = ([noted, self.staged("OLD")].concat(), [new, of("NEW", &self.logged)].concat());
                let is_unchanged = same(&self.staged("OLD"), &of("OLD", &self.logged));
                format!(
                    "  UPDATE {evictable} SET ({}) = ({}), AFTER_SEQ = (SELECT max(SEQ) FROM {}) WHERE {is_old}
                        AND {is_unchanged};\n",
                    note.join(", "),
                    row.join(", "),
                    self.stage
                )
            }
            _ => format!("  DELETE FROM {evictable} WHERE {is_old};\n"),
        };
        format!(
            "{}  DELETE FROM {evictable} WHERE STAMP <> {NOW} OR ({evicted});\n{follow}",
            self.stage_evictions(&evicted)
        )
    }

    fn stage_change(&self, operation: &str, images: &[&str]) -> String {
        let (stage, id) = (&self.stage, self.source.id);
        let columns = images.iter().flat_map(|image| self.staged(image)).join(", ");
        let values = images.iter().flat_map(|image| of(image, &self.logged)).join(", ");
        let overtaken = [images.contains(&"NEW").then(|| self.new_row_overtaken()), self.old_key_overtaken(images)];
        let number = overtaken.into_iter().flatten().map(|(is_late, is_successor)| {
            format!(
                "CASE WHEN {is_late} THEN (SELECT SEQ - 1 FROM {stage} AS s WHERE SEQ <=
      (SELECT SEQ FROM {stage} WHERE SOURCE_ID = {id} AND STAMP = {NOW} AND {is_successor} ORDER BY SEQ DESC LIMIT 1)
      AND NOT EXISTS (SELECT 1 FROM {stage} WHERE SEQ = s.SEQ - 1) ORDER BY SEQ DESC LIMIT 1) END"
            )
        });
        let number = number.chain([next_number(stage), "NULL".to_owned()]).join(",\n    ");
        format!(
            "  INSERT INTO {stage} (SEQ, SOURCE_ID, OPERATION, STAMP, {columns})
  VALUES (coalesce({number}), {id}, '{operation}', {NOW}, {values});\n"
        )
    }

    /// When the new row has been changed already, and how to know the staged change that did it.
    fn new_row_overtaken(&self) -> (String, String) {
        let new = of("NEW", &self.logged);
        let is_late = format!("NOT {}", self.holds(&of("NEW", &self.identity), &same(&of("t", &self.logged), &new)));
        (is_late, format!("OPERATION <> 'I' AND {}", same(&self.staged("OLD"), &new)))
    }

    /// When the key that this change freed has been taken already, and how to know the staged change that took it.
    fn old_key_overtaken(&self, images: &[&str]) -> Option<(String, String)> {
        let shape = &self.source.shape;
        let places: Vec<_> = shape.logged().positions(|name| shape.key.iter().any(|key| key == name)).collect();
        if places.is_empty() || !images.contains(&"OLD") {
            return None;
        }
        let key: Vec<_> = places.iter().map(|&place| self.logged[place].clone()).collect();
        let old = of("OLD", &key);
        let is_freed = images.contains(&"NEW").then(|| format!("NOT {}", same(&old, &of("NEW", &key))));
        // The first comparison uses the key's index, and the second keeps a change of case from finding itself.
        let (table, stored) = (self.table.name.quoted(), of("t", &key));
        let is_taken = format!(
            "EXISTS (SELECT 1 FROM {table} AS t WHERE ({}) = ({}) AND {})",
            stored.join(", "),
            old.join(", "),
            same(&stored, &old)
        );
        let staged = |image| same(&numbered(image, places.iter().copied()), &old);
        Some((
            is_freed.into_iter().chain([is_taken]).join(" AND "),
            format!("{} AND NOT {}", staged("NEW"), staged("OLD")),
        ))
    }
}
