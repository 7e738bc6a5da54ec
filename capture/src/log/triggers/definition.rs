//! The triggers on one table. They must work in any SQLite that the application links, whatever its settings.
//!
//! Two things need care. OR REPLACE deletes rows without firing a trigger, so a BEFORE trigger notes the rows that
//! the new one collides with, and an AFTER trigger stages a delete for each that has gone. And a trigger of the
//! application's may run before ours and change the same row, whose later change is then staged first. Sequence
//! numbers leave room, and a change that finds its row already altered goes in front of the one that altered it.

use super::SIGNALS;
use capply_sql::Result;
use capply_sql::control::registration::Registration;
use capply_sql::data::{Table, TableName, quote};
use capply_sql::engine::Session;
use capply_sql::engine::sqlite::{UniqueRule, row_identity, unique_rules};
use itertools::Itertools;

pub const TRIGGERS: [&str; 8] =
    ["before_insert", "before_update", "settle_insert", "settle_update", "settle_delete", "insert", "update", "delete"];

const STEP: u32 = 4096;
/// The same throughout one statement, so it tells what an earlier statement left behind.
const NOW: &str = "julianday('now')";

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
        })
    }

    /// Conditions on a stored row, each of which makes NEW collide with it.
    pub fn collisions(&self) -> Vec<String> {
        let term = |(expression, collation): &(String, String)| {
            let is_column = self.table.columns.iter().any(|column| quote(&column.name) == *expression);
            let named =
                self.table.columns.iter().filter(|column| {
                    expression.to_lowercase().contains(&column.name.to_lowercase().replace('"', "\"\""))
                });
            let new_row =
                named.map(|column| format!("NEW.{0} AS {0}", quote(&column.name))).chain(["1".to_owned()]).join(", ");
            let new = if is_column {
                format!("NEW.{expression}")
            } else {
                format!("(SELECT {expression} FROM (SELECT {new_row}))")
            };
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
            ("AFTER INSERT", has_notes.clone(), self.settle(false, true)),
            ("AFTER UPDATE", has_notes.clone(), self.settle(true, true)),
            ("AFTER DELETE", has_notes, self.settle(true, false)),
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

    /// Whether the table holds the row with this identity and these values.
    fn holds(&self, identity: &[String], values: &[String]) -> String {
        let found =
            self.identity.iter().zip(identity).map(|(column, value)| format!("t.{column} = {value}")).join(" AND ");
        format!(
            "EXISTS (SELECT 1 FROM {} AS t WHERE {found} AND {})",
            self.table.name.quoted(),
            same(&of("t", &self.logged), values)
        )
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
        (event, format!("EXISTS (SELECT 1 {colliding})"), body)
    }

    fn is_gone(&self) -> String {
        let note = |columns: Vec<String>| of(&self.evictable, &columns);
        format!("NOT {}", self.holds(&note(self.noted_identity()), &note(self.staged("OLD"))))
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

    /// Drops the note of the row that this change is about, which is staged in the ordinary way, and settles the rest.
    fn settle(&self, has_old: bool, has_new: bool) -> String {
        let (evictable, noted) = (&self.evictable, self.noted_identity());
        let mut statements = String::new();
        if has_old {
            let is_old = same(
                &[noted.clone(), self.staged("OLD")].concat(),
                &of("OLD", &[&self.identity[..], &self.logged].concat()),
            );
            statements = format!("  DELETE FROM {evictable} WHERE {is_old};\n");
        }
        let replaced = has_new.then(|| same(&noted, &of("NEW", &self.identity)));
        let evicted = replaced.into_iter().chain([self.is_gone()]).join(" OR ");
        statements
            + &self.stage_evictions(&evicted)
            + &format!("  DELETE FROM {evictable} WHERE STAMP <> {NOW} OR {evicted};\n")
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
        let is_late = format!("NOT {}", self.holds(&of("NEW", &self.identity), &new));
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
        let is_taken = format!(
            "EXISTS (SELECT 1 FROM {} AS t WHERE ({}) = ({}))",
            self.table.name.quoted(),
            of("t", &key).join(", "),
            old.join(", ")
        );
        let staged = |image| same(&numbered(image, places.iter().copied()), &old);
        Some((
            is_freed.into_iter().chain([is_taken]).join(" AND "),
            format!("{} AND NOT {}", staged("NEW"), staged("OLD")),
        ))
    }
}
