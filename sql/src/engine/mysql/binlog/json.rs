//! Prints MySQL's binary JSON as the server does, so that a change and a load give the same text.

use super::value::{clock, date_and_clock, decimal, fraction};
use base64::Engine;
use mysql_common::binlog::jsonb::{Array, ComplexValue, Object, StorageFormat, Value};
use mysql_common::constants::ColumnType;
use mysql_common::io::ParseBuf;
use std::io::Write;

/// The server's own limit.
const DEEPEST: usize = 100;

/// Damaged offsets can nest without end, or have many members share one value.
struct Allowance {
    depth: usize,
    /// The stored bytes that are not yet accounted for.
    bytes: usize,
}

impl Allowance {
    fn spend<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        self.bytes = self.bytes.checked_sub(1 + bytes.len())?;
        Some(bytes)
    }
}

pub(super) fn write(stored: &[u8], text: &mut Vec<u8>) -> Option<()> {
    // A lax server stores nothing for a NULL in a column that must have a value.
    let value = if stored.is_empty() { Value::Null } else { ParseBuf(stored).parse(()).ok()? };
    print(&value, &mut Allowance { depth: DEEPEST, bytes: stored.len() }, text)
}

fn print(value: &Value<'_>, left: &mut Allowance, text: &mut Vec<u8>) -> Option<()> {
    match value {
        Value::Null => write!(text, "null").ok(),
        Value::Bool(value) => write!(text, "{value}").ok(),
        Value::I16(number) => write!(text, "{number}").ok(),
        Value::U16(number) => write!(text, "{number}").ok(),
        Value::I32(number) => write!(text, "{number}").ok(),
        Value::U32(number) => write!(text, "{number}").ok(),
        Value::I64(number) => write!(text, "{number}").ok(),
        Value::U64(number) => write!(text, "{number}").ok(),
        Value::F64(number) => write!(text, "{}", double(*number)).ok(),
        Value::String(string) => print_string(left.spend(string.str_raw())?, text),
        Value::SmallArray(array) => print_array(array, left, text),
        Value::LargeArray(array) => print_array(array, left, text),
        Value::SmallObject(object) => print_object(object, left, text),
        Value::LargeObject(object) => print_object(object, left, text),
        Value::Opaque(opaque) => print_opaque(opaque.value_type(), left.spend(opaque.data_raw())?, text),
    }
}

fn print_string(string: &[u8], text: &mut Vec<u8>) -> Option<()> {
    serde_json::to_writer(text, str::from_utf8(string).ok()?).ok()
}

fn double(number: f64) -> String {
    let (plain, scientific) = (number.to_string(), format!("{number:e}"));
    match scientific.rsplit('e').next().and_then(|exponent| exponent.parse::<i32>().ok()) {
        Some(-15..) if plain.contains('.') => plain,
        Some(0..15) => plain + ".0",
        _ => scientific,
    }
}

fn print_array<T: StorageFormat>(
    array: &ComplexValue<'_, T, Array>,
    left: &mut Allowance,
    text: &mut Vec<u8>,
) -> Option<()> {
    left.depth = left.depth.checked_sub(1)?;
    text.push(b'[');
    for (nth, element) in array.iter().enumerate() {
        text.extend(b", ".iter().filter(|_| nth > 0));
        left.spend(&[])?;
        print(&element.ok()?, left, text)?;
    }
    left.depth += 1;
    write!(text, "]").ok()
}

fn print_object<T: StorageFormat>(
    object: &ComplexValue<'_, T, Object>,
    left: &mut Allowance,
    text: &mut Vec<u8>,
) -> Option<()> {
    left.depth = left.depth.checked_sub(1)?;
    text.push(b'{');
    for (nth, member) in object.iter().enumerate() {
        let (key, value) = member.ok()?;
        text.extend(b", ".iter().filter(|_| nth > 0));
        print_string(left.spend(key.value_raw())?, text)?;
        text.extend_from_slice(b": ");
        print(&value, left, text)?;
    }
    left.depth += 1;
    write!(text, "}}").ok()
}

/// A value of an SQL type that JSON does not have.
fn print_opaque(kind: ColumnType, bytes: &[u8], text: &mut Vec<u8>) -> Option<()> {
    use ColumnType::*;

    if let (MYSQL_TYPE_NEWDECIMAL, [precision, scale, digits @ ..]) = (kind, bytes) {
        return decimal(digits, (*precision).into(), (*scale).into(), text);
    }
    text.push(b'"');
    if matches!(kind, MYSQL_TYPE_DATE | MYSQL_TYPE_TIME | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP) {
        let signed = i64::from_le_bytes(bytes.try_into().ok()?);
        let (packed, start) = (signed.unsigned_abs(), text.len());
        text.extend((signed < 0).then_some(b'-'));
        (if kind == MYSQL_TYPE_TIME { clock } else { date_and_clock })(packed >> 24, text);
        fraction(packed & 0xff_ffff, 6, text);
        text.truncate(if kind == MYSQL_TYPE_DATE { start + "0000-00-00".len() } else { text.len() });
    } else {
        let encoded = base64::engine::general_purpose::STANDARD.encode(bytes);
        write!(text, "base64:type{}:", kind as u8).ok()?;
        text.extend(encoded.as_bytes().chunks(76).collect::<Vec<_>>().join(&b'\n'));
    }
    write!(text, "\"").ok()
}
