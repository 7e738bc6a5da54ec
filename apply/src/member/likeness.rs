//! What makes a source row and a target row the same, and the queries that set them side by side.

use super::{Expression, Member};
use capply_sql::Result;
use capply_sql::data::{Batch, Cell, Field, Kind, Operation, Value, quote};
use capply_sql::engine::{Lookup, Session};
use itertools::Itertools;
use std::hash::{Hash, Hasher};

const SLICE_ROWS: u64 = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standard {
    /// The target must be what a load would make it.
    Load,
    /// It may be whatever the member's filters and the stream can have made it.
    Stream,
}

/// A range of the key's first column, from the one and before the other.
#[derive(Clone, Copy, Default)]
pub struct KeyRange(Option<i64>, Option<i64>);

impl KeyRange {
    fn condition(self, column: &str) -> String {
        match self {
            Self(None, None) => "1 = 1".to_owned(),
            Self(None, Some(end)) => format!("{column} < {end}"),
            Self(Some(start), None) => format!("{column} >= {start}"),
            Self(Some(start), Some(end)) => format!("{column} >= {start} AND {column} < {end}"),
        }
    }
}

impl Member {
    /// Only whole numbers are in the same order in every database. With any other key the table is one range.
    pub fn key_ranges(&self, source: &mut dyn Session, rows: u64) -> Result<Vec<KeyRange>> {
        let (route, first) = (&self.routes[0], &self.layout.into.fields[0].column);
        let is_ordered = [&route.source.column, first]
            .iter()
            .all(|column| matches!(column.kind, Kind::Integer { .. }) && column.not_null)
            && self.layout.into.lookup == Lookup::Key { indexed: true }
            && self.target.indexes.iter().any(|index| index.columns.first() == Some(&first.name))
            && self.only_keys.is_none()
            && self.selection.plain(&route.selected).is_some();
        let mut end = |aggregate| {
            let query =
                format!("SELECT {aggregate}({}) FROM {}", route.selected.value.text(), self.selection.origin.rows());
            source
                .value::<Value<'_>>(query)
                .map(|value| if let Some(Value::Integer(end)) = value { Some(i128::from(end)) } else { None })
        };
        let (count, mut bounds) = (i128::from(rows.div_ceil(SLICE_ROWS)), vec![None]);
        if is_ordered
            && count > 1
            && let Some((least, most)) = end("min")?.zip(end("max")?)
        {
            bounds.extend((1..count).map(|nth| Some((least + (most - least) * nth / count) as i64)).dedup());
        }
        Ok(bounds.into_iter().chain([None]).tuple_windows().map(|(start, end)| KeyRange(start, end)).collect())
    }

    /// The fields beyond the key that must agree.
    pub fn compared_fields(&self, standard: Standard) -> Vec<usize> {
        let origin = &self.selection.origin;
        let is_compared = |&field: &usize| {
            let selected = &self.routes[field].selected;
            let is_determined =
                self.selection.plain(selected).is_some() || selected.value.is_stable(&origin.table, origin.dialect);
            standard == Standard::Load || (is_determined && !selected.is_before)
        };
        (self.layout.into.key_width..self.routes.len()).filter(is_compared).collect()
    }

    /// Whether the filters account for a difference that this operation would mend.
    pub fn excuses(&self, operation: Operation) -> bool {
        let filters = &self.selection.filters;
        match operation {
            Operation::Insert => filters.leave_rows_out(),
            Operation::Delete if filters.loads_all => true,
            _ => filters.may_drop(Operation::Update),
        }
    }

    pub fn source_rows(&self, standard: Standard, range: KeyRange) -> String {
        self.table_query(&self.routes, &self.source_condition(standard, range))
    }

    /// The first `width` fields, and then a letter: Y for a row that goes when its source row does.
    pub fn stored_rows(&self, width: usize, range: KeyRange) -> String {
        let (into, removable) = (&self.layout.into, self.scope.removable.as_deref().unwrap_or("1 = 1"));
        let values = into.fields[..width]
            .iter()
            .map(|field| self.target_dialect.select(&self.stored_value(field), field))
            .join(", ");
        format!(
            "SELECT {values}, CASE WHEN {removable} THEN 'Y' ELSE 'N' END FROM {} WHERE {}",
            self.target_rows(),
            self.target_condition(range)
        )
    }

    /// Queries of the source and the target whose answers are equal if the rows are, where the servers can tell.
    pub fn digests(&self, standard: Standard, range: KeyRange) -> Option<[String; 2]> {
        let fields = (0..self.layout.into.key_width).chain(self.compared_fields(standard)).collect_vec();
        if self.routes.iter().any(|route| route.is_converted)
            || fields.iter().any(|&field| self.routes[field].selected.is_before)
        {
            return None;
        }
        let at_source = fields
            .iter()
            .map(|&field| (self.routes[field].selected.value.sql(), &self.routes[field].source))
            .collect_vec();
        let stored = fields
            .iter()
            .map(|&field| &self.layout.into.fields[field])
            .map(|field| (self.stored_value(field), field))
            .collect_vec();
        let (from, removable) = (self.selection.origin.rows(), self.scope.removable.as_deref().unwrap_or("1 = 1"));
        Some([
            format!(
                "SELECT {} FROM {from} WHERE {}",
                self.source_dialect().digest(&at_source)?,
                self.source_condition(standard, range)
            ),
            format!(
                "SELECT {} FROM {} WHERE {} AND {removable}",
                self.target_dialect.digest(&stored)?,
                self.target_rows(),
                self.target_condition(range)
            ),
        ])
    }

    pub(super) fn stored_value(&self, field: &Field) -> String {
        let name = format!("t.{}", quote(&field.column.name));
        // A domain has no binary form of its own to ask for.
        if field.column.declared == field.column.base {
            name
        } else {
            self.target_dialect.restore(&name, &field.column)
        }
    }

    fn source_condition(&self, standard: Standard, range: KeyRange) -> String {
        let subset = self.selection.conditions.subset.iter().map(Expression::sql).chain(self.current_rows());
        let rows = if standard == Standard::Load { vec![self.load_condition()] } else { subset.collect() };
        [range.condition(&self.routes[0].selected.value.text())]
            .into_iter()
            .chain(rows)
            .chain(self.only_keys.iter().map(|[keys, _]| keys.clone()))
            .join(" AND ")
    }

    fn target_condition(&self, range: KeyRange) -> String {
        let is_current = if self.definition.kind.records_changes() { " AND t.IBMSNAP_OPERATION <> 'D'" } else { "" };
        range.condition(&format!("t.{}", quote(&self.layout.into.fields[0].column.name)))
            + is_current
            + &self.only_keys.iter().map(|[_, keys]| format!(" AND {keys}")).join("")
    }

    /// Hashes a cell in the target's encoding, so that two spellings of one value hash alike.
    #[inline]
    pub fn hash_cell(&self, cell: Cell<'_>, field: usize, hasher: &mut impl Hasher) {
        let Cell::Value(bytes) = cell else { return hasher.write_u8(0) };
        let target = &self.layout.into.fields[field];
        match self.routes[field].is_converted.then(|| self.target_dialect.decode(bytes, target)) {
            Some(Ok(Value::Bytes(bytes))) => bytes.hash(hasher),
            Some(Ok(Value::Text(text))) if matches!(target.column.kind, Kind::Temporal { .. }) => {
                plain_moment(&text).hash(hasher)
            }
            Some(Ok(Value::Text(text))) if target.column.is_padded() => text.trim_end_matches(' ').hash(hasher),
            Some(Ok(Value::Text(text))) => text.hash(hasher),
            Some(Ok(Value::Boolean(value))) => u8::from(value).to_string().hash(hasher),
            Some(Ok(Value::Float(number))) if target.column.kind == (Kind::Float { bits: 32 }) => {
                (number as f32 + 0.0).to_string().hash(hasher)
            }
            Some(Ok(Value::Float(number))) => (number + 0.0).to_string().hash(hasher),
            Some(Ok(number)) => without_idle_zeros(&number.to_string()).hash(hasher),
            _ => bytes.hash(hasher),
        }
    }

    /// The row as the target would print it, if it has values that only the target can read. `None` if that is as it is.
    pub fn respelled(&self, target: &mut dyn Session, batch: &Batch, row: usize) -> Result<Option<Batch>> {
        let fields = &self.layout.into.fields;
        let is_opaque = |field: usize| {
            self.routes[field].is_converted
                && matches!(fields[field].column.kind, Kind::Other | Kind::Temporal { date: false, .. })
        };
        if !(0..fields.len()).any(is_opaque) {
            return Ok(None);
        }
        let mut respelled = Batch::new(fields.len());
        for (at, field) in fields.iter().enumerate() {
            match batch.cell(row, at) {
                Cell::Value(cell) if is_opaque(at) => {
                    respelled.push(Cell::Value(target.display(cell, field)?.as_bytes()))
                }
                cell => respelled.push(cell),
            }
        }
        Ok(Some(respelled))
    }
}

fn without_idle_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

fn plain_moment(text: &str) -> String {
    let in_utc = text.parse::<jiff::Timestamp>().map(|moment| jiff::tz::Offset::UTC.to_datetime(moment));
    in_utc.or_else(|_| text.parse()).map_or_else(|_| without_idle_zeros(text).to_owned(), |moment| moment.to_string())
}
