//! A member's rows as values, to be stored, shown, or named in SQL. Its cells must be in the neutral encoding.

use super::Member;
use capply_sql::data::{Batch, Cell, Field, Misfit, Record, Value, fit, quote};
use capply_sql::engine::Dialect;
use itertools::Itertools;

/// `None` for a value that was not sent.
pub fn decode_cell(dialect: &dyn Dialect, cell: Cell<'_>, field: &Field) -> Option<Value<'static>> {
    match cell {
        Cell::Unsent => None,
        Cell::Null => Some(Value::Null),
        Cell::Value(bytes) => {
            // The server may yet read what we cannot.
            let as_it_is = |_| {
                str::from_utf8(dialect.payload(bytes))
                    .map_or_else(|_| Value::Bytes(dialect.payload(bytes).into()), |text| Value::Text(text.into()))
            };
            Some(dialect.decode(bytes, field).unwrap_or_else(as_it_is).into_owned())
        }
    }
}

pub fn encode_value(
    dialect: &dyn Dialect,
    value: Option<&Value<'_>>,
    field: &Field,
    batch: &mut Batch,
) -> Result<(), Misfit> {
    match value {
        None => {
            batch.push(Cell::Unsent);
            Ok(())
        }
        Some(value) => dialect.encode(&fit(value.clone(), field.column.kind)?, field, batch),
    }
}

/// The condition for the rows that have one of these keys. `columns` has each column's SQL and field.
fn among(dialect: &dyn Dialect, columns: &[(String, &Field)], keys: &[Vec<Value<'_>>]) -> String {
    let literal = |value: &Value<'_>, field: &Field| dialect.typed_literal(value, &field.column);
    match columns {
        _ if keys.is_empty() => "1 = 0".to_owned(),
        [(column, field)] => format!("{column} IN ({})", keys.iter().map(|key| literal(&key[0], field)).format(", ")),
        _ => {
            let one = |key: &Vec<Value<'_>>| {
                columns
                    .iter()
                    .zip(key)
                    .map(|((column, field), value)| format!("{column} = {}", literal(value, field)))
                    .join(" AND ")
            };
            format!("(({}))", keys.iter().map(one).format(") OR ("))
        }
    }
}

impl Member {
    /// How many keys one condition may name.
    pub fn keys_a_query(&self) -> usize {
        if self.layout.into.key_width == 1 { 2000 } else { 200 }
    }

    /// The cells from `first` on, under the names of `fields`.
    pub fn record(&self, (batch, row): (&Batch, usize), first: usize, fields: &[Field]) -> Record {
        let value = |(field, cell): (&Field, usize)| {
            Some((field.column.name.clone(), decode_cell(self.target_dialect, batch.cell(row, cell), field)?))
        };
        Record(fields.iter().zip(first..).filter_map(value).collect())
    }

    pub fn key_fields(&self) -> &[Field] {
        &self.layout.into.fields[..self.layout.into.key_width]
    }

    /// Over the target, under the alias `t`.
    pub fn target_keys(&self, keys: &[Vec<Value<'_>>]) -> String {
        let columns =
            self.key_fields().iter().map(|field| (format!("t.{}", quote(&field.column.name)), field)).collect_vec();
        among(self.target_dialect, &columns, keys)
    }

    pub fn source_keys(&self, keys: &[Vec<Value<'_>>]) -> String {
        let columns = self.routes[..self.layout.into.key_width]
            .iter()
            .map(|route| (route.selected.value.sql(), &route.source))
            .collect_vec();
        let fitted = |key: &Vec<Value<'static>>| {
            key.iter()
                .zip(&columns)
                .map(|(value, (_, field))| fit(value.clone(), field.column.kind).ok())
                .collect::<Option<Vec<_>>>()
        };
        let owned = keys.iter().map(|key| key.iter().cloned().map(Value::into_owned).collect_vec()).collect_vec();
        among(self.source_dialect(), &columns, &owned.iter().filter_map(fitted).collect_vec())
    }

    /// Reads `fields` of the target's rows with these keys, and keeps others from changing them.
    pub fn locking_query(&self, fields: &[Field], keys: &[Vec<Value<'_>>]) -> String {
        let values = fields.iter().map(|field| self.target_dialect.select(&self.stored_value(field), field)).join(", ");
        format!(
            "SELECT {values} FROM {} WHERE {}{}",
            self.target_rows(),
            self.target_keys(keys),
            self.target_dialect.lock_rows()
        )
    }
}
