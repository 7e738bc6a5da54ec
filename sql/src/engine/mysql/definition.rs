//! What only SHOW CREATE TABLE tells in full: foreign keys, and all that goes with a column or an index.

use super::lexer::{self, Quoting, after, enclosed, items};
use crate::data::{TableName, quote};
use crate::engine::token::{Token, spell};
use crate::engine::{Session, SetAside};
use crate::{Error, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// What a foreign key does to the rows that refer to one that changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    None,
    Cascade,
    SetNull,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: TableName,
    pub referenced: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
}

/// Its columns, indexes and constraints.
fn elements(db: &mut dyn Session, table: &TableName) -> Result<Vec<Vec<Token>>> {
    let shown = db.query_first(format!("SHOW CREATE TABLE {}", table.quoted()), |row| {
        row.get::<crate::data::Value<'_>>().and_then(|_| row.get::<String>())
    });
    let shown = match shown {
        Err(error) if error.sqlstate() == Some("42S02") => return Err(Error::stale(format!("{table} is gone"))),
        shown => shown?.unwrap_or_default(),
    };
    let tokens = lexer::read(&shown, Quoting::CATALOG);
    let (list, _) = enclosed(&tokens).ok_or_else(|| Error::unexpected(format_args!("definition of {table}")))?;
    Ok(items(list).into_iter().map(<[Token]>::to_vec).collect())
}

pub fn foreign_keys(db: &mut dyn Session, table: &TableName) -> Result<Vec<ForeignKey>> {
    let names = |list: &[Token]| list.iter().filter_map(lexer::name).collect();
    let read = |element: &Vec<Token>| {
        let (columns, rest) = enclosed(after(after(element, "CONSTRAINT")?.get(1..)?, "FOREIGN KEY")?)?;
        let (parent, rest) = lexer::table(after(rest, "REFERENCES")?, &table.schema)?;
        let (referenced, actions) = enclosed(rest)?;
        let action = |event| match (0..actions.len()).find_map(|at| after(&actions[at..], event)) {
            Some(action) if after(action, "CASCADE").is_some() => Action::Cascade,
            Some(action) if after(action, "SET NULL").is_some() => Action::SetNull,
            _ => Action::None,
        };
        let (on_delete, on_update) = (action("ON DELETE"), action("ON UPDATE"));
        Some(ForeignKey { columns: names(columns), parent, referenced: names(referenced), on_delete, on_update })
    };
    Ok(elements(db, table)?.iter().filter_map(read).collect())
}

/// A column is altered only by defining it anew, so all that is to stay must be said again.
pub(super) fn modify(
    db: &mut dyn Session,
    (table, name): (&TableName, &str),
    declared: Option<String>,
    not_null: Option<bool>,
) -> Result<String> {
    let missing = || Error::setup(format!("{table} has no column {name}"), "add it there");
    let column = db.describe_one(table)?.and_then(|table| table.column(name).cloned()).ok_or_else(missing)?;
    let element = elements(db, table)?.into_iter().find(|element| element[0].text == quote(&column.name));
    let element = element.ok_or_else(missing)?;
    let after_name = &element[2..];
    let after_length = after(after_name, "(").and(enclosed(after_name)).map_or(after_name, |(_, rest)| rest);
    let mut rest = lexer::skip(lexer::skip(after_length, "UNSIGNED"), "ZEROFILL");
    let mut collation = String::new();
    for words in ["CHARACTER SET", "COLLATE"] {
        rest = after(rest, words).and_then(|named| named.get(1..)).unwrap_or(rest);
    }
    let declared = declared.unwrap_or(column.declared);
    collation.extend(column.collation.filter(|_| !declared.contains(" COLLATE ")).map(|own| format!(" COLLATE {own}")));
    if column.generated {
        return Ok(format!(
            "ALTER TABLE {} MODIFY {} {declared}{collation} {}",
            table.quoted(),
            quote(name),
            spell(rest)
        ));
    }
    let rest = lexer::skip(lexer::skip(lexer::skip(rest, "NOT"), "NULL"), "DEFAULT NULL");
    let null = if not_null.unwrap_or(column.not_null) { "NOT NULL" } else { "NULL" };
    Ok(format!("ALTER TABLE {} MODIFY {} {declared}{collation} {null} {}", table.quoted(), quote(name), spell(rest)))
}

/// All in one, since one pass over the table then builds them. None that a foreign key or AUTO_INCREMENT rests on.
pub(super) fn indexes_to_set_aside(db: &mut dyn Session, table: &TableName) -> Result<Option<SetAside>> {
    let elements = elements(db, table)?;
    let has = |word| elements.iter().any(|element| element.iter().any(|token| token.is(word)));
    let counter = elements.iter().find(|element| element.iter().any(|token| token.is("AUTO_INCREMENT")));
    let is_free = |element: &&Vec<Token>| {
        let leading = enclosed(element).and_then(|(parts, _)| parts.first());
        element[0].is("KEY") && leading.map(|part| &part.text) != counter.map(|column| &column[0].text)
    };
    let free = elements.iter().filter(is_free).collect_vec();
    let referrers = "SELECT 1 FROM information_schema.REFERENTIAL_CONSTRAINTS
                     WHERE UNIQUE_CONSTRAINT_SCHEMA = ? AND REFERENCED_TABLE_NAME = ?";
    if free.is_empty() || has("FOREIGN") || db.exists(crate::sql!(referrers, &table.schema, &table.name))? {
        return Ok(None);
    }
    let alter = |each: &dyn Fn(&[Token]) -> String| {
        format!("ALTER TABLE {} {}", table.quoted(), free.iter().map(|index| each(index)).join(", "))
    };
    Ok(Some(SetAside {
        drop: alter(&|index| format!("DROP INDEX {}", index[1].text)),
        create: alter(&|index| format!("ADD {}", spell(index))),
    }))
}
