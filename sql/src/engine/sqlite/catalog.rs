//! Reads tables' definitions from pragmas and, for indexes on expressions, from their SQL.

use crate::data::{Column, Form, Index, Kind, Row, Table, TableName, quote};
use crate::engine::{Session, split_sql};
use crate::{Error, Result, sql};
use foldhash::HashSet;
use itertools::Itertools;

pub(super) fn relations(db: &mut dyn Session, kind: &str) -> Result<Vec<TableName>> {
    let query = r"SELECT '', name FROM pragma_table_list
                  WHERE schema = 'main' AND type = ? AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name";
    db.query_map(sql!(query, kind), Row::table_name)
}

/// An expression has no type, so its first values must say what it is meant to hold.
pub(super) fn describe_values(db: &mut dyn Session, values: &[String], from: &str) -> Result<Vec<Column>> {
    let describe = |value| {
        let sample = format!("SELECT typeof({value}) AS class FROM {from} LIMIT 1000");
        let classes = format!("SELECT DISTINCT class FROM ({sample}) WHERE class <> 'null' ORDER BY 1");
        let kind = match &db.query_map(classes, Row::get::<String>)?.join(" ")[..] {
            "integer" | "real" | "integer real" => Kind::Decimal { digits: None },
            "blob" => Kind::Bytes,
            "text" => Kind::Text { limit: None },
            _ => Kind::Any,
        };
        Ok(Column { base: "BLOB".to_owned(), ..Column::of_kind("", kind) })
    };
    values.iter().map(describe).collect()
}

pub(super) fn describe(db: &mut dyn Session, name: &TableName) -> Result<Option<Table>> {
    let query =
        "SELECT name, strict, CASE l.type WHEN 'view' THEN (SELECT sql FROM sqlite_schema WHERE name = l.name) END
                 FROM pragma_table_list(?) AS l WHERE schema = 'main' AND type IN ('table', 'view')";
    let found = db.query_first(sql!(query, &name.name), |row| {
        Ok((row.get::<String>()?, row.get::<bool>()?, row.get::<Option<String>>()?))
    })?;
    let Some((spelled, is_strict, view)) = found.filter(|_| name.schema.is_empty()) else { return Ok(None) };
    let (stamp, form) = (db.value("PRAGMA schema_version")?.unwrap_or(0), view.map_or(Form::Table, Form::View));
    let mut table = Table { name: TableName::new("", &spelled), form, stamp, ..Table::default() };
    let mut primary = Vec::new();
    for mut row in db.query(sql!(r#"SELECT name, type, "notnull", hidden, pk FROM pragma_table_xinfo(?)"#, &spelled))? {
        let (name, mut declared): (String, String) = (row.get()?, row.get()?);
        if is_strict && declared.eq_ignore_ascii_case("ANY") {
            declared.clear();
        }
        let (affinity, kind) = classify(&declared);
        let (not_null, generated): (bool, bool) = (row.get()?, row.get()?);
        primary.extend(Some((row.get::<u32>()?, name.clone())).filter(|(place, _)| *place > 0));
        table.columns.push(Column {
            declared,
            base: affinity.to_owned(),
            not_null,
            generated,
            ..Column::of_kind(&name, kind)
        });
    }
    if !primary.is_empty() {
        let columns = primary.into_iter().sorted().map(|(_, name)| name).collect();
        table.indexes.push(Index {
            name: format!("{spelled}_pkey"),
            columns,
            unique: true,
            primary: true,
            ..Index::default()
        });
    }
    for listed in listed_indexes(db, &spelled)? {
        if listed.is_primary {
            for (column, collation) in listed.keys.iter().filter_map(|key| Some((key.column.as_ref()?, &key.collation)))
            {
                table
                    .columns
                    .iter_mut()
                    .filter(|c| c.name == *column)
                    .for_each(|c| c.collation = Some(collation.clone()));
            }
            continue;
        }
        let columns: Option<Vec<String>> = listed.keys.iter().map(|key| key.column.clone()).collect();
        let terms =
            listed.keys.iter().map(|key| format!("{} COLLATE {}", key.expression, quote(&key.collation))).join(", ");
        let condition = listed.condition.iter().map(|condition| format!(" WHERE {condition}")).join("");
        table.indexes.push(Index {
            name: listed.name.replace("sqlite_autoindex_", "unique_"),
            columns: columns.filter(|_| listed.condition.is_none()).unwrap_or_default(),
            unique: listed.is_unique,
            primary: false,
            constrains: listed.is_unique,
            definition: format!("({terms}){condition}"),
        });
    }
    let parents = sql!(r#"SELECT DISTINCT '', "table" FROM pragma_foreign_key_list(?)"#, &spelled);
    table.parents = db.query_map(parents, Row::table_name)?;
    Ok(Some(table))
}

/// The tables that have a trigger of the application's, in lower case. The schema has no index, so ask once for all.
pub(super) fn tables_with_triggers(db: &mut dyn Session) -> Result<HashSet<String>> {
    let query = "SELECT lower(tbl_name) FROM sqlite_schema WHERE type = 'trigger' AND instr(name, ?) <> 1";
    Ok(db.query_map(sql!(query, super::CAPTURE_TRIGGER), Row::get)?.into_iter().collect())
}

/// SQLite's affinity for a declared type, and what the declaration says the column is meant to hold.
fn classify(declared: &str) -> (&'static str, Kind) {
    let declared = declared.to_ascii_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match () {
        () if has(&["INTERVAL", "POINT"]) => ("NUMERIC", Kind::Any),
        () if has(&["INT"]) => ("INTEGER", Kind::Integer { bits: 64 }),
        () if has(&["CHAR", "CLOB", "TEXT"]) => ("TEXT", Kind::Text { limit: None }),
        () if has(&["BLOB"]) => ("BLOB", Kind::Bytes),
        () if declared.is_empty() => ("BLOB", Kind::Any),
        () if has(&["REAL", "FLOA", "DOUB"]) => ("REAL", Kind::Float { bits: 64 }),
        () if has(&["BOOL"]) => ("NUMERIC", Kind::Boolean),
        () if has(&["NUM", "DEC"]) => ("NUMERIC", Kind::Decimal { digits: None }),
        () => ("NUMERIC", Kind::Any),
    }
}

struct Key {
    column: Option<String>,
    expression: String,
    collation: String,
}

struct Listed {
    name: String,
    is_unique: bool,
    is_primary: bool,
    keys: Vec<Key>,
    condition: Option<String>,
}

fn listed_indexes(db: &mut dyn Session, table: &str) -> Result<Vec<Listed>> {
    let query = r#"SELECT name, "unique", origin = 'pk', partial FROM pragma_index_list(?) ORDER BY name"#;
    let mut indexes = Vec::new();
    for mut row in db.query(sql!(query, table))? {
        let (name, is_unique, is_primary, is_partial): (String, _, _, bool) =
            (row.get()?, row.get()?, row.get()?, row.get()?);
        let query = sql!("SELECT name, coll FROM pragma_index_xinfo(?) WHERE key", &name);
        let columns: Vec<(Option<String>, String)> = db.query_map(query, |row| Ok((row.get()?, row.get()?)))?;
        let (mut terms, mut condition) = (Vec::new(), None);
        if is_partial || columns.iter().any(|(column, _)| column.is_none()) {
            let text: String =
                db.value(sql!("SELECT sql FROM sqlite_schema WHERE name = ?", &name))?.unwrap_or_default();
            (terms, condition) =
                index_clauses(&text).ok_or_else(|| Error::unexpected(format_args!("definition of {name}")))?;
        }
        let key = |(place, (column, collation)): (usize, (Option<String>, String))| {
            let expression = column.as_deref().map_or_else(|| format!("({}\n)", terms[place]), quote);
            Key { column, expression, collation }
        };
        indexes.push(Listed {
            name,
            is_unique,
            is_primary,
            keys: columns.into_iter().enumerate().map(key).collect(),
            condition,
        });
    }
    Ok(indexes)
}

/// The key expressions and the condition of a CREATE INDEX.
fn index_clauses(create: &str) -> Option<(Vec<String>, Option<String>)> {
    let mut parentheses = 0;
    let around_keys = split_sql(create, |character, depth| {
        depth == 0 && matches!(character, '(' | ')') && {
            parentheses += 1;
            parentheses <= 2
        }
    });
    let [_, keys, tail] = around_keys[..] else { return None };
    let without_direction = |term: &str| match term.trim().rsplit_once(|c: char| c.is_whitespace()) {
        Some((expression, word)) if ["ASC", "DESC"].contains(&&word.to_ascii_uppercase()[..]) => expression.to_owned(),
        _ => term.to_owned(),
    };
    let terms = split_sql(keys, |character, depth| depth == 0 && character == ',').into_iter().map(without_direction);
    let condition = tail.to_ascii_uppercase().find("WHERE").map(|at| format!("({}\n)", &tail[at + "WHERE".len()..]));
    Some((terms.collect(), condition))
}

/// One way in which a new row can collide with a stored one, and so evict it under OR REPLACE.
pub struct UniqueRule {
    /// Expressions over the table's columns, each with its collation.
    pub terms: Vec<(String, String)>,
    pub condition: Option<String>,
}

pub fn unique_rules(db: &mut dyn Session, table: &str) -> Result<Vec<UniqueRule>> {
    let rule = |index: Listed| UniqueRule {
        terms: index.keys.into_iter().map(|key| (key.expression, quote(&key.collation))).collect(),
        condition: index.condition,
    };
    Ok(listed_indexes(db, table)?.into_iter().filter(|index| index.is_unique).map(rule).collect())
}

/// The columns that name one stored row while a statement runs: the rowid, or else the primary key.
pub fn row_identity(db: &mut dyn Session, table: &Table) -> Result<Vec<String>> {
    let without_rowid =
        db.exists(sql!("SELECT 1 FROM pragma_table_list(?) WHERE schema = 'main' AND wr", &table.name.name))?;
    if let Some(key) = table.keys().next().filter(|_| without_rowid) {
        return Ok(key.columns.clone());
    }
    let alias = ["rowid", "_rowid_", "oid"].into_iter().find(|alias| table.column(alias).is_none());
    alias.map(|alias| vec![alias.to_owned()]).ok_or_else(|| {
        Error::setup(format!("{} hides its rowid behind columns of all three names", table.name), "rename one of them")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn index_sql_is_split_outside_quotes_and_parentheses() {
        let create = "CREATE UNIQUE INDEX \"a(\" ON t(substr(a, 1, ',') DESC, b) where (b > 0) AND f(a)";
        let (terms, condition) = super::index_clauses(create).unwrap();
        assert_eq!(terms, ["substr(a, 1, ',')", " b"]);
        assert_eq!(condition.unwrap(), "( (b > 0) AND f(a)\n)");
    }
}
