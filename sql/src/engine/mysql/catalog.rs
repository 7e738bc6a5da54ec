//! Tables as `information_schema` describes them. Each query names one table, so that MariaDB opens no other.

use super::definition::{self, Action};
use super::lexer::{self, Quoting};
use super::types::{self, has_labels};
use crate::data::{Column, Form, Index, Reactions, Row, Table, TableName, quote};
use crate::engine::token::{Class, Token, spell};
use crate::engine::{Session, Sql, Step};
use crate::{Result, sql};
use itertools::Itertools;

const OF_TABLE: &str = "TABLE_SCHEMA = ? AND TABLE_NAME = ?";
const LABEL_PROBE: &str = "CAPPLY_STAGE_LABELS";

pub(super) fn about(table: &TableName, list: &str, view: &str, rest: &str) -> Sql {
    sql!(format!("SELECT {list} FROM information_schema.{view} WHERE {OF_TABLE} {rest}"), &table.schema, &table.name)
}

pub(super) fn existence(table: &TableName) -> Sql {
    about(table, "TABLE_TYPE, ENGINE, TABLE_ROWS", "TABLES", "")
}

pub(super) fn stamp(table: &TableName) -> Sql {
    about(table, "SUM(CRC32(CONCAT_WS(' ', COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME)))", "COLUMNS", "")
}

pub(super) fn relations(db: &mut dyn Session, are_views: bool) -> Result<Vec<TableName>> {
    let types = if are_views { "'VIEW'" } else { "'BASE TABLE', 'SYSTEM VERSIONED'" };
    let query = format!(
        "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_TYPE IN ({types})
         AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema') ORDER BY 1, 2"
    );
    db.query_map(query, Row::table_name)
}

/// With the storage engine of a table.
pub(super) fn describe(db: &mut dyn Session, name: &TableName) -> Result<Option<(Table, Option<String>)>> {
    let triggers = "SELECT 1 FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = ? AND EVENT_OBJECT_TABLE = ?";
    let column_facts = "COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, IS_NULLABLE = 'NO', GENERATION_EXPRESSION <> ''";
    let index_facts = "INDEX_NAME, NON_UNIQUE = 0, INDEX_TYPE, COLUMN_NAME, SUB_PART, COLLATION = 'D'";
    let queries = [
        existence(name),
        about(name, column_facts, "COLUMNS", "ORDER BY ORDINAL_POSITION"),
        about(name, index_facts, "STATISTICS", "ORDER BY INDEX_NAME, SEQ_IN_INDEX"),
        sql!(triggers, &name.schema, &name.name),
        stamp(name),
    ];
    let replies = db.run(&queries.map(Step::Sql))?.into_iter().map(|reply| reply.rows).collect_tuple();
    let (mut heads, mut columns, indexes, triggers, mut stamps) = replies.expect("a reply for each step");
    let Some(head) = heads.first_mut().filter(|_| !columns.is_empty()) else { return Ok(None) };
    let (sort, engine): (String, _) = (head.get()?, head.get()?);
    let column = |row: &mut Row| {
        let (name, printed): (String, String) = (row.get()?, row.get()?);
        let column = types::column(&name, &types::respelled(&printed), row.get()?);
        Ok(Column { not_null: row.flag()?, generated: row.flag()?, ..column })
    };
    let mut table = Table {
        name: name.clone(),
        columns: columns.iter_mut().map(column).try_collect::<_, _, crate::Error>()?,
        indexes: read_indexes(name, indexes)?,
        stamp: stamps[0].get::<Option<i64>>()?.unwrap_or(0),
        ..Table::default()
    };
    for column in table.columns.iter_mut().filter(|column| has_labels(column) && column.declared.contains('?')) {
        column.declared = with_true_labels(db, name, column)?;
    }
    match &sort[..] {
        "VIEW" => table.form = Form::View(view_query(db, name)?),
        "BASE TABLE" => {
            let keys = definition::foreign_keys(db, name)?;
            let cascades = keys.iter().any(|key| (key.on_delete, key.on_update) != (Action::None, Action::None));
            let inescapable = !triggers.is_empty();
            table.reactions = Reactions { ordinary: cascades || inescapable, insistent: false, inescapable };
            table.parents = keys.into_iter().map(|key| key.parent).unique().collect();
        }
        // A system-versioned table logs its history as if it were rows.
        _ => table.form = Form::Other,
    }
    Ok(Some((table, engine)))
}

/// An index's name, uniqueness and type; and one of its parts as SQL and as a column, unless that is an expression.
type IndexPart = ((String, bool, String), Option<(String, String)>);

fn read_indexes(table: &TableName, rows: Vec<Row>) -> Result<Vec<Index>> {
    let mut parts = Vec::new();
    for mut row in rows {
        let index: (String, bool, String) = (row.get()?, row.flag()?, row.get()?);
        let (column, prefix): (Option<String>, Option<u32>) = (row.get()?, row.get()?);
        let prefix = prefix.filter(|_| index.2 != "SPATIAL").map(|length| format!("({length})")).unwrap_or_default();
        let order = if row.flag()? { " DESC" } else { "" };
        parts.push((index, column.map(|column| (format!("{}{prefix}{order}", quote(&column)), column))));
    }
    let index = |parts: &[IndexPart]| {
        let (name, unique, sort) = parts[0].0.clone();
        let sort = if matches!(&sort[..], "FULLTEXT" | "SPATIAL") { sort + " " } else { String::new() };
        // An index on an expression has neither columns nor a definition here.
        let plain = parts.iter().map(|(_, part)| part.clone()).collect::<Option<Vec<_>>>();
        let (spelled, columns): (Vec<_>, Vec<_>) = plain.unwrap_or_default().into_iter().unzip();
        let primary = name == "PRIMARY";
        Index {
            name: if primary { crate::data::shorten(&format!("{}_pkey", table.name), 64) } else { name },
            definition: if spelled.is_empty() { String::new() } else { format!("{sort}({})", spelled.join(", ")) },
            columns: if sort.is_empty() { columns } else { Vec::new() },
            unique,
            primary,
            constrains: unique,
        }
    };
    Ok(parts.chunk_by(|a, b| a.0 == b.0).map(index).collect())
}

/// The catalog prints a `?` for each character of a label that takes four bytes. A column of the type knows better.
fn with_true_labels(db: &mut dyn Session, table: &TableName, column: &Column) -> Result<String> {
    let (probe, count) =
        (TableName::new(&table.schema, LABEL_PROBE).quoted(), types::labels_of(&column.declared).len());
    let numbers = (0..count).map(|at| format!("({})", if column.base == "set" { 1 << at } else { at as u64 + 1 }));
    db.execute_all([
        format!("DROP TEMPORARY TABLE IF EXISTS {probe}"),
        format!("CREATE TEMPORARY TABLE {probe} SELECT {} AS c FROM {} LIMIT 0", quote(&column.name), table.quoted()),
        format!("INSERT INTO {probe} VALUES {}", numbers.format(", ")),
    ])?;
    let labels =
        db.query_map(format!("SELECT CONVERT(c USING utf8mb4) FROM {probe} ORDER BY c + 0"), Row::get::<String>)?;
    Ok(format!("{}({})", column.base, labels.iter().map(|label| lexer::string(label)).join(",")))
}

/// The server puts the database before each column's table, which an expression here has no use for.
fn view_query(db: &mut dyn Session, view: &TableName) -> Result<String> {
    let printed: Option<String> = db.value(about(view, "VIEW_DEFINITION", "VIEWS", ""))?;
    let tokens = lexer::read(&printed.unwrap_or_default(), Quoting::CATALOG);
    let (mut kept, mut rest) = (Vec::<Token>::new(), &tokens[..]);
    while let [first, others @ ..] = rest {
        rest = match others {
            [dot, table, second_dot, ..] if dot.is(".") && second_dot.is(".") => {
                kept.push(Token { is_spaced: first.is_spaced, ..table.clone() });
                &others[2..]
            }
            _ => {
                kept.push(first.clone());
                others
            }
        };
    }
    Ok(spell(&kept))
}

/// What only the binlog's reader needs to know of a column.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The text of what a row gets that gives it no value: `Some(None)` is NULL, and `None` is not known.
    pub default: Option<Option<String>>,
    pub is_auto_increment: bool,
    /// A partial row image may leave it out although it has changed, as MariaDB does with a virtual column.
    pub changes_unseen: bool,
    /// The names in the expression that generates it.
    pub reads: Vec<String>,
}

/// One for each column, in order.
pub fn facts(db: &mut dyn Session, table: &TableName) -> Result<Vec<Facts>> {
    let list =
        "COLUMN_DEFAULT, EXTRA, IS_NULLABLE = 'YES', DATA_TYPE, VERSION() LIKE '%MariaDB%', GENERATION_EXPRESSION";
    db.query_map(about(table, list, "COLUMNS", "ORDER BY ORDINAL_POSITION"), |row| {
        let printed = row.get::<crate::data::Value<'_>>()?;
        let (extra, may_be_null, base): (String, _, String) = (row.get()?, row.flag()?, row.get()?);
        let is_mariadb = row.flag()?;
        let text = match printed {
            crate::data::Value::Null => None,
            crate::data::Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            other => Some(other.to_string()),
        };
        let is_plain = types::column("", &base, None).kind != crate::data::Kind::Bytes && base != "bit";
        let default = match text {
            _ if extra.contains("GENERATED") => None,
            None => may_be_null.then_some(None),
            Some(text) if is_mariadb && text == "NULL" => Some(None),
            // Only these are printed as they are stored.
            Some(text) if base == "float" && text != "0" => None,
            Some(text) if !is_plain || !text.is_ascii() || text.contains('?') => None,
            Some(text) if !is_mariadb || super::cell::is_number(text.as_bytes()) => Some(Some(text)),
            Some(text) => match &lexer::read(&text, Quoting::CATALOG)[..] {
                [string] if string.class == Class::Text => Some(lexer::content(string)),
                _ => None,
            },
        };
        let reads =
            lexer::read(&row.text()?.unwrap_or_default(), Quoting::CATALOG).iter().filter_map(lexer::name).collect();
        let changes_unseen = is_mariadb && extra.contains("VIRTUAL");
        Ok(Facts { default, reads, changes_unseen, is_auto_increment: extra.contains("auto_increment") })
    })
}
