//! Reads a table's definition through ODBC's own catalog functions, for a database that is not Db2.

use super::arrays::Described;
use super::calls::Listing;
use super::link::Link;
use super::standard::TypeNames;
use super::types;
use crate::data::{Column, Form, FromValue, Index, Kind, Table, TableName, Value};
use crate::{Result, sql};
use itertools::Itertools;

/// The rules by which deleting or updating a parent changes its children.
const CASCADES: [i64; 3] = [0, 2, 4];

/// A row of a listing. ODBC numbers its columns from 1.
struct Listed(Vec<Value<'static>>);

impl Listed {
    fn get<T: FromValue + Default>(&self, column: usize) -> T {
        self.0.get(column - 1).and_then(T::from_value).unwrap_or_default()
    }

    fn table(&self, schema_column: usize) -> TableName {
        TableName::new(self.get::<String>(schema_column).trim_end(), self.get::<String>(schema_column + 1))
    }
}

/// A name may be taken for a pattern, so the rows are checked by the columns that name their table.
fn list(link: &mut Link, listing: Listing, table: &TableName, schema_column: usize) -> Result<Vec<Listed>> {
    let rows = link.list(listing, &table.schema, &table.name)?.into_iter().map(Listed);
    Ok(rows.filter(|row| row.table(schema_column) == *table).collect())
}

pub(super) fn tables(link: &mut Link) -> Result<Vec<TableName>> {
    let rows = link.list(Listing::Tables, "", "")?.into_iter().map(Listed);
    Ok(rows.filter(|row| row.get::<String>(4) == "TABLE").map(|row| row.table(2)).collect())
}

pub(super) fn has_table(link: &mut Link, name: &TableName) -> Result<bool> {
    Ok(!list(link, Listing::Tables, name, 2)?.is_empty())
}

/// An empty one counts as missing where the standard's own list cannot be read.
pub(super) fn has_schema(link: &mut Link, schema: &str, traits: &TypeNames) -> Result<bool> {
    if traits.has_information_schema {
        return Ok(link
            .values(&sql!("SELECT 1 FROM INFORMATION_SCHEMA.SCHEMATA WHERE SCHEMA_NAME = ?", schema))?
            .count
            > 0);
    }
    Ok(link.list(Listing::Tables, schema, "")?.into_iter().any(|row| Listed(row).table(2).schema == schema))
}

pub(super) fn describe(link: &mut Link, name: &TableName, traits: &TypeNames) -> Result<Option<Table>> {
    let Some(listed) = list(link, Listing::Tables, name, 2)?.pop() else { return Ok(None) };
    let form = if listed.get::<String>(4).contains("TABLE") { Form::Table } else { Form::Other };
    let mut table = Table { name: name.clone(), form, ..Table::default() };
    table.columns = list(link, Listing::Columns, name, 2)?.iter().map(|row| column(row, traits)).collect();
    let key = list(link, Listing::PrimaryKey, name, 2)?.into_iter().sorted_by_key(|row| row.get::<i64>(5));
    let key = key.map(|row| row.get::<String>(4)).collect_vec();
    let indexed = list(link, Listing::Indexes, name, 2)?.into_iter().filter(|row| row.get::<i64>(7) != 0);
    for (index, rows) in &indexed.chunk_by(|row| (row.get::<String>(6), !row.get::<bool>(4))) {
        let (columns, (name, unique)) = (rows.map(|row| row.get(9)).collect_vec(), index);
        table.indexes.push(Index {
            name,
            primary: unique && columns == key,
            columns,
            unique,
            constrains: unique,
            ..Index::default()
        });
    }
    table.parents = list(link, Listing::Parents, name, 6)?.iter().map(|row| row.table(2)).unique().collect();
    let cascades = |row: &Listed| [10, 11].iter().any(|&rule| CASCADES.contains(&row.get(rule)));
    let triggers = "SELECT 1 FROM INFORMATION_SCHEMA.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = ? AND EVENT_OBJECT_TABLE = ?";
    table.reactions.ordinary = list(link, Listing::Children, name, 2)?.iter().any(cascades)
        || (traits.has_information_schema && link.values(&sql!(triggers, &name.schema, &name.name))?.count > 0);
    Ok(Some(table))
}

fn column(row: &Listed, traits: &TypeNames) -> Column {
    let (declared, sql_type) = (row.get::<String>(6), row.get::<i64>(5) as i16);
    let described = Described { sql_type, size: row.get::<i64>(7).max(0) as usize, digits: row.get::<i64>(9) as i16 };
    let spelled = declared.to_ascii_lowercase();
    let kind = match types::kind(described) {
        // Some drivers show a boolean as text, and a time with a zone as one without.
        _ if spelled.starts_with("bool") => Kind::Boolean,
        Kind::Temporal { date, time, fraction, .. } => {
            Kind::Temporal { date, time, fraction, zone: spelled.ends_with("tz") || spelled.contains("with time zone") }
        }
        kind => kind,
    };
    let is_text = matches!(kind, Kind::Text { .. });
    Column {
        base: declared.clone(),
        declared,
        type_id: sql_type as u32,
        modifier: (sql_type == types::BINARY).then_some(described.size as i32),
        not_null: row.get::<i64>(11) == 0,
        pads_blanks: is_text && (traits.pads_blanks || matches!(sql_type, types::CHAR | types::WIDE_CHAR)),
        loose_comparison: (is_text && traits.ignores_case).then(|| "the database's own collation".to_owned()),
        ..Column::of_kind(&row.get::<String>(4), kind)
    }
}
