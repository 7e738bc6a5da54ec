//! Turns the SQL that scenarios share into MySQL's. It knows the scenarios' habits and no grammar.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use crate::patterns::{Masked, compile, outermost, pattern};

const REPLACEMENTS: &[(&str, &str)] = &[
    (r"^BEGIN (IMMEDIATE|ISOLATION .*)$", "BEGIN"),
    (r"^RELEASE (\w+)$", "RELEASE SAVEPOINT $1"),
    (r"\bRENAME (\S+) TO\b", "RENAME COLUMN $1 TO"),
    (r"\bRENAME COLUMN (TABLE|USER) TO\b", "RENAME $1 TO"),
    (r"\bALTER (?:COLUMN )?(\w+) TYPE ([\w()]+)", "MODIFY $1 $2"),
    (r"\bAS (text|varchar\(\d+\))\)", "AS CHAR)"),
    (r"\bAS (integer|bigint)\)", "AS SIGNED)"),
    (r"\bCURRENT_TIMESTAMP\b([^(]|$)", "CURRENT_TIMESTAMP(6)$1"),
    (r"\brandom\(\)", "rand()"),
    (r"\bhex\(randomblob\((\d+)\)\)", "repeat(hex(random_bytes(1000)), $1 / 1000)"),
    // There is no name for a row, but a statement can stop at the first.
    (r"\bWHERE rowid = \(SELECT min\(rowid\) FROM \w+ (WHERE [^)]*)\)", "$1 LIMIT 1"),
    (r"^(VALUES) ", "SELECT "),
];

/// `ask` gives the first value of a query.
pub fn translate(script: &str, ask: &mut dyn FnMut(&str) -> String) -> Vec<String> {
    let masked = Masked::new(script, |_, text| text.to_owned());
    masked.statements().filter_map(|sql| statement(sql, ask)).map(|sql| masked.restore(&sql)).collect()
}

fn statement(sql: &str, ask: &mut dyn FnMut(&str) -> String) -> Option<String> {
    static COMPILED: LazyLock<Vec<Regex>> = LazyLock::new(|| REPLACEMENTS.iter().map(|rule| compile(rule.0)).collect());

    if pattern!(r"^(ANALYZE|VACUUM( FULL \w+)?)$").is_match(sql) {
        return None;
    }
    let ours = |found: &Captures| {
        let schema = found.get(2).map_or("ASN.", |schema| schema.as_str());
        format!("{} {}", &found[1], format!("{schema}{}", &found[3]).to_uppercase())
    };
    let mut sql: String = pattern!(r"\b(FROM|JOIN|INTO|UPDATE|TABLE|EXISTS) (\w+\.)?((?:ibmsnap|capply)_\w+)")
        .replace_all(sql, ours)
        .into();
    for (pattern, (_, replacement)) in COMPILED.iter().zip(REPLACEMENTS) {
        sql = pattern.replace_all(&sql, *replacement).into();
    }
    if let Some(found) = pattern!(r"^CREATE TABLE ([^\s(]+)\s*\((.*)\)([^()]*)$").captures(&sql) {
        return Some(format!("CREATE TABLE {}({}){}", &found[1], elements(&found[2]), &found[3]));
    }
    if let Some(found) = pattern!(r"^DROP INDEX (\w+)$").captures(&sql) {
        let table = ask(&format!(
            "SELECT table_name FROM information_schema.statistics WHERE table_schema = database() AND index_name = '{}'",
            &found[1]
        ));
        return Some(format!("{sql} ON {table}"));
    }
    if let Some(found) = pattern!(r"^ALTER TABLE (\w+) ALTER (?:COLUMN )?(\w+) (SET|DROP) NOT NULL$").captures(&sql) {
        let (table, column, null) = (&found[1], &found[2], if &found[3] == "SET" { "NOT NULL" } else { "NULL" });
        let of_column = format!("table_schema = database() AND table_name = '{table}' AND column_name = '{column}'");
        let declared = ask(&format!("SELECT concat(column_type) FROM information_schema.columns WHERE {of_column}"));
        return Some(format!("ALTER TABLE {table} MODIFY {column} {declared} {null}"));
    }
    Some(sql)
}

/// A key cannot be a long string, and a foreign key must stand by itself and name its columns.
fn elements(list: &str) -> String {
    let lists = pattern!(r"\b(?:PRIMARY KEY|UNIQUE)\s*\(([^)]*)\)").captures_iter(list);
    let keyed: Vec<_> = lists.flat_map(|list| list.get(1).unwrap().as_str().split(',').map(str::trim)).collect();
    let (mut start, mut foreign_keys) = (0, Vec::new());
    let mut define = |piece: &str| {
        let mut item = list[start..start + piece.len()].trim();
        start += piece.len() + 1;
        if pattern!(r"^(CONSTRAINT|PRIMARY|UNIQUE|FOREIGN|CHECK|KEY)\b").is_match(item) {
            return item.to_owned();
        }
        let name = item.split_whitespace().next().unwrap_or_default();
        if let Some(found) = pattern!(r" REFERENCES (\w+)\s*(\([^)]*\))?(.*)").captures(item) {
            let columns = found.get(2).map_or("(id)", |columns| columns.as_str());
            foreign_keys.push(format!("FOREIGN KEY ({name}) REFERENCES {} {columns} {}", &found[1], &found[3]));
            item = &item[..found.get(0).unwrap().start()];
        }
        let is_indexed = pattern!(r"\b(PRIMARY KEY|UNIQUE)\b").is_match(item) || keyed.contains(&name);
        let retype = |found: &Captures| {
            let declared = match found[2].to_lowercase().as_str() {
                "text" if is_indexed => "varchar(255)",
                "text" => "longtext",
                "bytea" | "blob" => "longblob",
                "timestamp" => "datetime(6)",
                _ => &found[2],
            };
            format!("{}{declared}{}", &found[1], &found[3])
        };
        pattern!(r"^(\S+ )(\w+)( |$)").replace(item, retype).into()
    };
    let items: Vec<_> = outermost(list).split(',').map(&mut define).collect();
    [items, foreign_keys].concat().join(", ")
}
