//! Turns the SQL that scenarios share between PostgreSQL and SQLite into what Db2 and Derby share. It knows the
//! scenarios' habits and no grammar, and leaves SQL that is already Db2's as it is.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use crate::patterns::{Masked, compile, outermost, pattern};

pub enum Step {
    Begin,
    Commit,
    Rollback,
    Run(String),
    /// May fail.
    Try(String),
}

const REPLACEMENTS: &[(&str, &str)] = &[
    (r"\b(FROM|JOIN|INTO|UPDATE|TABLE|EXISTS) ((?:ibmsnap|capply)_\w+)", "$1 ASN.$2"),
    (r"\bLIMIT (\d+) OFFSET (\d+)", "OFFSET $2 ROWS FETCH FIRST $1 ROWS ONLY"),
    (r"\bLIMIT (\d+)", "FETCH FIRST $1 ROWS ONLY"),
    (r"([\w.]+|\([^()]*\))\s*%\s*(\d+)", "MOD($1, $2)"),
    (r"^REPLACE INTO\b", "INSERT INTO"),
    (r"^(INSERT\b.*\bSELECT\b.*,\s*)NULL( FROM\b)", "${1}CAST(NULL AS CHAR(1))$2"),
    (r"^ROLLBACK TO (\w+)$", "ROLLBACK TO SAVEPOINT $1"),
    (r"^RELEASE (\w+)$", "RELEASE SAVEPOINT $1"),
    (r"^ALTER TABLE (\S+) RENAME TO\b", "RENAME TABLE $1 TO"),
    (r"\bAS text\)", "AS VARCHAR(4000))"),
    (r"\bON UPDATE CASCADE\b", ""),
    (r"\) STORED\b", ")"),
];

pub fn translate(script: &str, is_derby: bool) -> Vec<Step> {
    // The control tables hold names as Db2 folded them.
    let masked =
        Masked::new(script, |is_table_name, text| if is_table_name { text.to_uppercase() } else { text.into() });
    let steps = masked.statements().flat_map(|sql| steps(sql, is_derby));
    steps
        .map(|step| match step {
            Step::Run(sql) => Step::Run(masked.restore(&sql)),
            Step::Try(sql) => Step::Try(masked.restore(&sql)),
            other => other,
        })
        .collect()
}

fn steps(sql: &str, is_derby: bool) -> Vec<Step> {
    static COMPILED: LazyLock<Vec<Regex>> = LazyLock::new(|| REPLACEMENTS.iter().map(|rule| compile(rule.0)).collect());

    match sql.to_uppercase().as_str() {
        "BEGIN" | "BEGIN IMMEDIATE" => return vec![Step::Begin],
        "COMMIT" => return vec![Step::Commit],
        "ROLLBACK" => return vec![Step::Rollback],
        "ANALYZE" | "VACUUM" => return Vec::new(),
        _ => {}
    }
    let mut sql: String = pattern!(r"\(WITH RECURSIVE r\(i\) AS \(SELECT (\d+) UNION[^)]*< (\d+)\) SELECT i FROM r\)")
        .replace_all(sql, |ends: &Captures| series(ends[1].parse().unwrap(), ends[2].parse().unwrap()))
        .into();
    for (pattern, (_, replacement)) in COMPILED.iter().zip(REPLACEMENTS) {
        sql = pattern.replace_all(&sql, *replacement).into();
    }

    if let Some(found) = pattern!(r"^SAVEPOINT (\w+)$").captures(&sql) {
        // Derby allows only one at a time.
        let release = Step::Try(format!("RELEASE SAVEPOINT {}", &found[1]));
        return vec![release, Step::Run(format!("{sql} ON ROLLBACK RETAIN CURSORS"))];
    }
    if let Some(found) = pattern!(r"^(DROP \w+) IF EXISTS\b(.*)").captures(&sql) {
        return vec![Step::Try(format!("{}{}", &found[1], &found[2]))];
    }
    if let Some(found) = pattern!(r"^CREATE TABLE ([^\s(]+)\s*\((.*)\)([^()]*)$").captures(&sql) {
        return create_table(&found[1], &found[2], &found[3]).into_iter().map(Step::Run).collect();
    }
    if let Some(found) = pattern!(r"^(ALTER TABLE \S+ ADD (?:COLUMN )?)(.*)").captures(&sql) {
        sql = format!("{}{}", &found[1], with_db2_type(&found[2], false));
    } else if is_derby && let Some(found) = pattern!(r"^ALTER TABLE (\S+) RENAME (?:COLUMN )?(.*)").captures(&sql) {
        sql = format!("RENAME COLUMN {}.{}", &found[1], &found[2]);
    } else if pattern!(r"^(INSERT\b.*\b)?SELECT\b").is_match(&outermost(&sql))
        && !pattern!(r"\bFROM\b").is_match(&outermost(&sql))
    {
        let end = pattern!(r"\bWHERE\b").find(&outermost(&sql)).map_or(sql.len(), |found| found.start());
        sql.insert_str(end, " FROM SYSIBM.SYSDUMMY1 ");
    }
    vec![Step::Run(sql)]
}

/// Derby has no recursion, so this joins one list for each decimal digit.
fn series(first: u64, last: u64) -> String {
    let span = last.saturating_sub(first);
    let places = (0..=span.checked_ilog10().unwrap_or(0)).rev();
    let list = |place: u32| {
        let values = (0..10).map(|digit| digit * 10u64.pow(place)).filter(|&value| value <= span);
        format!("(VALUES {}) AS d{place}(n)", values.map(|value| value.to_string()).collect::<Vec<_>>().join(", "))
    };
    let sum = places.clone().map(|place| format!("d{place}.n")).collect::<Vec<_>>().join(" + ");
    let lists = places.map(list).collect::<Vec<_>>().join(", ");
    format!("(SELECT {first} + {sum} AS i FROM {lists} WHERE {sum} <= {span})")
}

/// Db2 wants NOT NULL on the columns of a key. A nullable UNIQUE column gets an index instead, which admits one NULL.
fn create_table(table: &str, items: &str, rest: &str) -> Vec<String> {
    let lists = pattern!(r"\b(?:PRIMARY KEY|UNIQUE)\s*\(([^)]*)\)").captures_iter(items);
    let keyed: Vec<_> = lists.flat_map(|list| list.get(1).unwrap().as_str().split(',').map(str::trim)).collect();
    let mut indexes = Vec::new();
    let mut start = 0;
    let mut define = |piece: &str| {
        let item = items[start..start + piece.len()].trim();
        start += piece.len() + 1;
        if pattern!(r"^(CONSTRAINT|PRIMARY|UNIQUE|FOREIGN|CHECK)\b").is_match(item) {
            return item.to_owned();
        }
        let name = item.split_whitespace().next().unwrap_or_default();
        let is_key = pattern!(r"\bPRIMARY KEY\b").is_match(item) || keyed.contains(&name);
        let is_unique = pattern!(r" UNIQUE\b").is_match(item);
        let column = with_db2_type(item, is_key || is_unique);
        match pattern!(r"\bNOT NULL\b").is_match(item) {
            false if is_key => column + " NOT NULL",
            false if is_unique => {
                let index = format!("{}_{}_key", table.replace("__", "q"), name.replace("__", "q"));
                indexes.push(format!("CREATE UNIQUE INDEX {index} ON {table}({name})"));
                pattern!(r" UNIQUE\b").replace(&column, "").into()
            }
            _ => column,
        }
    };
    let items: Vec<_> = outermost(items).split(',').map(&mut define).collect();
    [vec![format!("CREATE TABLE {table}({}){rest}", items.join(", "))], indexes].concat()
}

/// Db2 limits the declared length of an index's key.
fn with_db2_type(column: &str, is_indexed: bool) -> String {
    let length = if is_indexed { 255 } else { 4000 };
    let replace = |found: &Captures| match found[2].to_lowercase().as_str() {
        "text" => format!("{}VARCHAR({length})", &found[1]),
        "bytea" => format!("{}VARCHAR({length}) FOR BIT DATA", &found[1]),
        "float8" => format!("{}DOUBLE", &found[1]),
        "datetime" => format!("{}TIMESTAMP", &found[1]),
        _ => found[0].to_owned(),
    };
    pattern!(r"^(\S+ )(\w+)").replace(column, replace).into()
}
