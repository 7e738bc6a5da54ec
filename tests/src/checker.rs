//! Compares a target with its source by reading both, with no help from the product.

use crate::database::{Database, Engine};
use crate::db2::in_user_schema;
use crate::mysql::in_user_database;
use crate::session::{Cell, Row};

/// A user's table. On SQLite, in PostgreSQL's `public` and in the Db2 user's own schema, the schema is empty.
#[derive(Clone, Debug)]
pub struct Table {
    schema: String,
    name: String,
}

impl Table {
    pub fn named(name: &str) -> Self {
        Self { schema: String::new(), name: name.into() }
    }

    pub fn sql_name(&self, database: &Database) -> String {
        match (self.schema.as_str(), database.engine()) {
            ("", _) => quote(&self.name),
            (schema, Engine::Postgres | Engine::Derby | Engine::MySql) => {
                format!("{}.{}", quote(schema), quote(&self.name))
            }
            (schema, Engine::Sqlite) => quote(&format!("{schema}_{}", self.name)),
        }
    }

    fn as_spelled_in(&self, database: &Database) -> Self {
        let tables = user_tables(database);
        closest(&tables, |table| table.sql_name(database), &self.sql_name(database)).unwrap_or(self).clone()
    }
}

/// The tables that a database holds now. Partitions count as their root, and our own tables not at all.
pub fn user_tables(database: &Database) -> Vec<Table> {
    let rows = database.connect().rows(database.pick4(
        "SELECT CASE nspname WHEN 'public' THEN '' ELSE nspname::text END, relname
         FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|asn|information_schema)'",
        "SELECT '', name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'
         AND name NOT LIKE 'ibmsnap%' AND name NOT LIKE 'capply%' AND sql NOT LIKE '%ibmsnap_commitseq%'",
        &format!(
            "SELECT CASE WHEN TABSCHEMA = CURRENT SCHEMA THEN '' ELSE RTRIM(TABSCHEMA) END, TABNAME FROM SYSCAT.TABLES
             WHERE TYPE = 'T' AND TABSCHEMA NOT LIKE 'ASN%' AND {}",
            in_user_schema("TABSCHEMA")
        ),
        &format!(
            "SELECT CASE WHEN table_schema = database() THEN '' ELSE table_schema END, table_name
             FROM information_schema.tables WHERE table_type = 'BASE TABLE' AND table_schema NOT LIKE 'ASN%' AND {}",
            in_user_database("table_schema")
        ),
    ));
    rows.iter().map(|row| Table { schema: row[0].to_string(), name: row[1].to_string() }).collect()
}

#[track_caller]
pub fn assert_equal(source: &Database, target: &Database, tables: &[Table]) {
    assert!(!tables.is_empty(), "there is no table to compare");
    let differences: Vec<_> = tables.iter().filter_map(|table| difference(source, target, table)).collect();
    assert!(differences.is_empty(), "the target differs from the source:\n{}", differences.join("\n"));
}

/// Compares the source's columns by name, and the rows as a multiset.
pub fn difference(source: &Database, target: &Database, table: &Table) -> Option<String> {
    // Db2 folds names to upper case, so with it on either side each database is asked for its own spelling.
    // So it is between MySQL, which keeps their case, and an engine that folds them.
    let differ_in_spelling = source.is_derby() || target.is_derby() || source.is_mysql() != target.is_mysql();
    let sides = [source, target].map(|database| {
        let table = if differ_in_spelling { table.as_spelled_in(database) } else { table.clone() };
        let own =
            if differ_in_spelling || std::ptr::eq(database, source) { columns(database, &table) } else { Vec::new() };
        (database, table, own)
    });
    let wanted = &sides[0].2;
    if wanted.is_empty() {
        return Some(format!("{}: the source has no such table", table.name));
    }
    let [source_side, target_side] = sides.each_ref().map(|(database, table, own)| {
        let found: Vec<_> = wanted.iter().map(|column| closest(own, |own| own.name.clone(), &column.name)).collect();
        let names = found.iter().zip(wanted).map(|(found, wanted)| quote(&found.unwrap_or(wanted).name));
        Side {
            database,
            table: table.sql_name(database),
            columns: names.collect::<Vec<_>>().join(", "),
            pads: found.iter().map(|found| found.is_some_and(|column| column.pads_fraction)).collect(),
        }
    });
    let columns = &source_side.columns;
    if source.is_postgres() && target.is_postgres() {
        // Large tables stay on their servers unless they differ.
        let digest = format!("count(*), sum(hashtextextended(ROW({columns})::text, 0))");
        if source_side.read(&digest).is_ok_and(|expected| target_side.read(&digest) == Ok(expected)) {
            return None;
        }
    }
    // PostgreSQL gives a column one type where SQLite gives one to each value, so there only the spelling can agree.
    // The same holds between Db2's types and any other engine's.
    let across = source.engine() != target.engine();
    let by_spelling = across && (differ_in_spelling || target.is_postgres());
    let sorted = |side: &Side| {
        let mut rows = side.read(&side.columns)?;
        if by_spelling {
            for (at, cell) in rows.iter_mut().flat_map(|row| row.iter_mut().enumerate()) {
                if *cell != Cell::Null {
                    *cell = Cell::Text(spelling(cell, source_side.pads[at] || target_side.pads[at]));
                }
            }
        }
        rows.sort();
        Ok::<_, String>(rows)
    };
    let problem = match (sorted(&source_side), sorted(&target_side)) {
        (Ok(expected), Ok(actual)) if expected == actual => return None,
        (Ok(expected), Ok(actual)) => format!(
            "{} rows in the source, {} in the target\n  missing: {}\n  unexpected: {}",
            expected.len(),
            actual.len(),
            surplus(&expected, &actual),
            surplus(&actual, &expected)
        ),
        (Err(error), _) | (_, Err(error)) => error,
    };
    Some(format!("{} ({columns:.200}): {problem}", table.name))
}

/// A table in one of the two databases, in that database's words.
struct Side<'a> {
    database: &'a Database,
    table: String,
    columns: String,
    pads: Vec<bool>,
}

impl Side<'_> {
    fn read(&self, list: &str) -> Result<Vec<Row>, String> {
        self.database.connect().try_rows(&format!("SELECT {list} FROM {}", self.table))
    }
}

struct Column {
    name: String,
    /// Db2 and MySQL fill the fraction of a decimal or a timestamp with zeros, up to the column's scale.
    pads_fraction: bool,
}

/// None if there is no such table.
fn columns(database: &Database, table: &Table) -> Vec<Column> {
    let literal = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let schema = if table.schema.is_empty() { "CURRENT SCHEMA".into() } else { literal(&table.schema) };
    let rows = database.connect().rows(&database.pick4(
        format!(
            "SELECT attname, '' FROM pg_attribute WHERE attrelid = to_regclass({}) AND attnum > 0 AND NOT attisdropped
             ORDER BY attnum",
            literal(&table.sql_name(database))
        ),
        format!("SELECT name, '' FROM pragma_table_xinfo({})", literal(&table.name)),
        format!(
            "SELECT COLNAME, TYPENAME FROM SYSCAT.COLUMNS WHERE TABSCHEMA = {schema} AND TABNAME = {} ORDER BY COLNO",
            literal(&table.name)
        ),
        format!(
            "SELECT column_name, concat(upper(data_type)) FROM information_schema.columns
             WHERE table_schema = {} AND table_name = {} ORDER BY ordinal_position",
            literal(if table.schema.is_empty() { &database.name } else { &table.schema }),
            literal(&table.name)
        ),
    ));
    let pads = |kind: &Cell| matches!(kind.to_string().as_str(), "DECIMAL" | "TIMESTAMP" | "DATETIME" | "TIME");
    rows.iter().map(|row| Column { name: row[0].to_string(), pads_fraction: pads(&row[1]) }).collect()
}

/// The item with this very name, or else one whose name differs only in case.
fn closest<'a, T>(items: &'a [T], name_of: impl Fn(&T) -> String, name: &str) -> Option<&'a T> {
    let exact = items.iter().find(|item| name_of(item) == name);
    exact.or_else(|| items.iter().find(|item| name_of(item).to_uppercase() == name.to_uppercase()))
}

fn spelling(cell: &Cell, trim_fraction: bool) -> String {
    let text = cell.to_string();
    match text.rsplit_once('.') {
        Some((_, fraction)) if trim_fraction && fraction.bytes().all(|digit| digit.is_ascii_digit()) => {
            text.trim_end_matches('0').trim_end_matches('.').into()
        }
        _ => text,
    }
}

/// A few of the sorted `rows` that `others` has fewer copies of.
fn surplus(rows: &[Row], others: &[Row]) -> String {
    let copies = |within: &[Row], row: &Row| within.partition_point(|r| r <= row) - within.partition_point(|r| r < row);
    let extra = rows.iter().filter(|row| copies(rows, row) > copies(others, row));
    extra.take(3).map(|row| format!("{:.500}", format!("{row:?}"))).collect::<Vec<_>>().join("; ")
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
