//! Cells: their values, their literals, and when two are the same.

use super::types::{self, capacity, charset, is_utf8};
use crate::data::{Batch, Cell, Column, Encoding, Field, Kind, Misfit, NOT_FINITE, Value};
use jiff::civil::DateTime;
use std::io::Write;

pub(super) fn decode<'a>(cell: &'a [u8], column: &Column) -> Result<Value<'a>, Misfit> {
    if column.kind == Kind::Bytes {
        return Ok(Value::Bytes(cell.into()));
    }
    let text = str::from_utf8(cell).map_err(|_| "is not UTF-8 text")?;
    match column.kind {
        Kind::Integer { .. } => text.parse().ok().map(Value::Integer),
        Kind::Float { bits: 32 } => text.parse::<f32>().ok().map(|float| Value::Float(float.into())),
        Kind::Float { .. } => text.parse().ok().map(Value::Float),
        Kind::Decimal { .. } => Some(Value::Decimal(text.into())),
        Kind::Temporal { zone: true, .. } => Some(Value::Text(format!("{text}+00").into())),
        _ => Some(Value::Text(text.into())),
    }
    .ok_or("is malformed")
}

/// Refuses what even a strict server would turn into another value.
pub(super) fn encode(value: &Value<'_>, column: &Column, batch: &mut Batch) -> Result<(), Misfit> {
    let base = &column.base[..];
    let has_label = |label: &str| {
        let quoted = super::lexer::string(label);
        let is_whole = |at: usize| {
            column.declared[..at].ends_with(['(', ',']) && column.declared[at + quoted.len()..].starts_with([',', ')'])
        };
        column.declared.match_indices(&quoted).map(|(at, _)| at).find(|&at| is_whole(at))
    };
    match value {
        Value::Null => batch.push(Cell::Null),
        Value::Bytes(bytes) if base == "binary" && types::length(column) != Some(bytes.len() as u64) => {
            return Err("is not of the column's length, and would be filled up with zeros");
        }
        Value::Bytes(bytes) => batch.push(Cell::Value(bytes)),
        Value::Float(number) if !number.is_finite() => return Err(NOT_FINITE),
        Value::Float(number) => batch.push_with(|cell| write!(cell, "{number:e}").expect("a Vec takes any write")),
        Value::Decimal(number) if !number.ends_with(|c: char| c.is_ascii_digit() || c == '.') => {
            return Err(NOT_FINITE);
        }
        Value::Integer(year) if base == "year" && !matches!(year, 0 | 1901..=2155) => return Err("is out of range"),
        Value::Text(text) if matches!(column.kind, Kind::Temporal { .. }) => push_moment(text, column.kind, batch)?,
        Value::Text(text) if base == "enum" && has_label(text).is_none() => return Err("is none of its labels"),
        Value::Text(text) if base == "set" && !text.is_empty() && !is_rising(text.split(',').map(has_label)) => {
            return Err("is not a list of its labels, in their order");
        }
        Value::Text(text) if text.ends_with(' ') && capacity(base).is_some_and(|most| text.len() as u64 > most) => {
            return Err("is too long");
        }
        Value::Text(text) | Value::Decimal(text) => batch.push(Cell::Value(text.as_bytes())),
        other => batch.push_with(|cell| write!(cell, "{other}").expect("a Vec takes any write")),
    }
    Ok(())
}

fn is_rising(mut places: impl Iterator<Item = Option<usize>>) -> bool {
    places.try_fold(0, |last, place| place.filter(|&place| place > last)).is_some()
}

/// The server reads no offsets. `fit` has left one that is not zero only for a TIMESTAMP.
fn push_moment(text: &str, kind: Kind, batch: &mut Batch) -> Result<(), Misfit> {
    const OUT_OF_RANGE: Misfit = "is no day of the years 1 to 9999";
    let Kind::Temporal { date: has_date, time: has_time, .. } = kind else { unreachable!("it is a date or a time") };
    if text.ends_with("infinity") {
        return Err(NOT_FINITE);
    }
    let clock_at = if has_date { text.find([' ', 'T']).unwrap_or(text.len()) } else { 0 };
    let (local, zone) = text.split_at(text[clock_at..].find(['+', '-', 'Z']).map_or(text.len(), |at| clock_at + at));
    // A leap second would become the one before.
    if text.ends_with(" BC") || (has_date && (local.parse::<DateTime>().is_err() || local.contains(":60"))) {
        return Err(OUT_OF_RANGE);
    }
    if zone.contains(|c| matches!(c, '1'..='9')) {
        let moment = Value::Time(text.parse().map_err(|_| OUT_OF_RANGE)?);
        batch.push(Cell::Value(moment.to_string().as_bytes()));
    } else {
        batch.push(Cell::Value(&local.as_bytes()[..if has_time { local.len() } else { clock_at }]));
    }
    Ok(())
}

/// How the cells of one field are written into a statement.
#[derive(Clone)]
pub(super) enum Spelling {
    Number,
    /// Holds what goes before the quotes: the character set, unless it is the connection's.
    Quoted(String),
}

impl Spelling {
    pub fn of(Field { column, encoding }: &Field) -> Self {
        match (column.kind, charset(column)) {
            (Kind::Integer { .. } | Kind::Float { .. } | Kind::Decimal { .. }, _) => Self::Number,
            (Kind::Bytes, _) => Self::Quoted("_binary".to_owned()),
            (_, Some(charset)) if *encoding == Encoding::Binary && !is_utf8(column) => {
                Self::Quoted(format!("_{charset}"))
            }
            _ => Self::Quoted(String::new()),
        }
    }

    #[inline]
    pub fn write(&self, cell: Cell<'_>, statement: &mut Vec<u8>) {
        let Cell::Value(bytes) = cell else { return statement.extend_from_slice(b"NULL") };
        match self {
            Self::Number if is_number(bytes) => return statement.extend_from_slice(bytes),
            Self::Number => {}
            Self::Quoted(introducer) => statement.extend_from_slice(introducer.as_bytes()),
        }
        statement.push(b'\'');
        let mut start = 0;
        for quote in memchr::memchr_iter(b'\'', bytes) {
            statement.extend_from_slice(&bytes[start..=quote]);
            start = quote;
        }
        statement.extend_from_slice(&bytes[start..]);
        statement.push(b'\'');
    }
}

#[inline]
pub(super) fn is_number(bytes: &[u8]) -> bool {
    let digits = bytes.strip_prefix(b"-").unwrap_or(bytes);
    digits.first().is_some_and(u8::is_ascii_digit)
        && (digits.iter().all(|&byte| byte.is_ascii_digit() || byte == b'.')
            || str::from_utf8(digits).is_ok_and(|text| text.parse::<f64>().is_ok()))
}

/// The literal of a cell.
pub fn spell_cell(cell: Cell<'_>, field: &Field) -> String {
    match (Spelling::of(field), cell) {
        (Spelling::Quoted(introducer), Cell::Value(bytes)) if !introducer.is_empty() => {
            format!("{introducer} X'{}'", hex::encode(bytes))
        }
        (spelling, _) => {
            let mut literal = Vec::new();
            spelling.write(cell, &mut literal);
            String::from_utf8_lossy(&literal).into_owned()
        }
    }
}

/// An expression that is equal for two values of the column only if they are the same, whatever its collation.
pub(super) fn image(value: &str, column: &Column) -> String {
    match charset(column) {
        _ if column.base == "json" => format!("CAST(CAST({value} AS JSON) AS BINARY)"),
        _ if column.base == "char" => format!("CAST(RTRIM(CONVERT({value} USING utf8mb4)) AS BINARY)"),
        Some(charset) => format!("CAST(CONVERT({value} USING {charset}) AS BINARY)"),
        None if types::is_shape(&column.base) => format!("CAST({value} AS BINARY)"),
        None => value.to_owned(),
    }
}

/// The condition that two values of the column are the same, or both NULL.
pub fn is_exactly(values: [&str; 2], column: &Column) -> String {
    values.map(|value| image(value, column)).join(" <=> ")
}
