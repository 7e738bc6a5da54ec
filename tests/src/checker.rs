//! Compares a target with its source by reading both, with no help from the product.

use crate::database::{Database, Engine};
use crate::session::{Cell, Row};

/// A user's table. On SQLite, and in PostgreSQL's `public`, the schema is empty.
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
            (schema, Engine::Postgres) => format!("{}.{}", quote(schema), quote(&self.name)),
            (schema, Engine::Sqlite) => quote(&format!("{schema}_{}", self.name)),
        }
    }
}

/// The tables that a database holds now. Partitions count as their root, and our own tables not at all.
pub fn user_tables(database: &Database) -> Vec<Table> {
    let rows = database.connect().rows(database.pick(
        "SELECT CASE nspname WHEN 'public' THEN '' ELSE nspname::text END, relname
         FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|asn|information_schema)'",
        "SELECT '', name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'
         AND name NOT LIKE 'ibmsnap%' AND name NOT LIKE 'capply%' AND sql NOT LIKE '%ibmsnap_commitseq%'",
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
    let columns = columns(source, table);
    let read =
        |database: &Database, sql: &str| database.connect().try_rows(&sql.replace("@table", &table.sql_name(database)));
    if source.is_postgres() && target.is_postgres() {
        // Large tables stay on their servers unless they differ.
        let digest = format!("SELECT count(*), sum(hashtextextended(ROW({columns})::text, 0)) FROM @table");
        if read(source, &digest).is_ok_and(|expected| read(target, &digest) == Ok(expected)) {
            return None;
        }
    }
    // PostgreSQL gives a column one type where SQLite gives one to each value, so there only the spelling can agree.
    let by_spelling = !source.is_postgres() && target.is_postgres();
    let sorted = |database| {
        let mut rows = read(database, &format!("SELECT {columns} FROM @table"))?;
        if by_spelling {
            rows.iter_mut()
                .flatten()
                .filter(|cell| **cell != Cell::Null)
                .for_each(|cell| *cell = Cell::Text(cell.to_string()));
        }
        rows.sort();
        Ok::<_, String>(rows)
    };
    let problem = match (sorted(source), sorted(target)) {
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

fn columns(database: &Database, table: &Table) -> String {
    let literal = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let names = database.lines(&database.pick(
        format!(
            "SELECT attname FROM pg_attribute WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped
             ORDER BY attnum",
            literal(&table.sql_name(database))
        ),
        format!("SELECT name FROM pragma_table_xinfo({})", literal(&table.name)),
    ));
    names.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", ")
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
