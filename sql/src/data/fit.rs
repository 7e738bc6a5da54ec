//! Decides whether a value goes into a column of another type unchanged. Databases round and cut in
//! silence, so they are never left to judge.

use super::{Kind, Value};

/// Why a value does not fit, to follow the words "the value".
pub type Misfit = &'static str;

/// Those for which `Dialect::settle` may know a way out.
pub const ZERO_DATE: Misfit = "is a date with a zero in place of its year, month or day";
pub const HAS_NUL: Misfit = "contains a NUL character";
pub const NOT_FINITE: Misfit = "is infinite, or not a number";

const NOT_A_NUMBER: Misfit = "is not a number";

/// Returns the same value in the form that a column of `kind` stores.
pub fn fit(value: Value<'_>, kind: Kind) -> Result<Value<'_>, Misfit> {
    match (kind, value) {
        (_, Value::Null) => Ok(Value::Null),
        (Kind::Any, value) | (Kind::Bytes, value @ Value::Bytes(_)) | (Kind::Boolean, value @ Value::Boolean(_)) => {
            Ok(value)
        }
        (Kind::Bytes, _) => Err("is not binary"),
        (_, Value::Bytes(_)) => Err("is binary"),
        (Kind::Boolean, Value::Integer(value @ (0 | 1))) => Ok(Value::Boolean(value == 1)),
        (Kind::Boolean, _) => Err("is neither 0 nor 1"),
        (Kind::Integer { bits }, value) => integer(&value, bits).map(Value::Integer),
        (Kind::Float { bits }, value) => float(&value, bits).map(Value::Float),
        (Kind::Decimal { digits }, value) => decimal(value, digits),
        (Kind::Text { limit: Some(limit) }, value) => match text(value) {
            text if text.len() > limit as usize && text.chars().count() > limit as usize => Err("is too long"),
            text => Ok(Value::Text(text)),
        },
        (Kind::Temporal { date, time, zone, fraction }, value) => {
            let text = text(value);
            temporal(&text, date, time, zone, fraction).map(|()| Value::Text(text))
        }
        (Kind::Text { limit: None } | Kind::Label | Kind::Other, value) => Ok(Value::Text(text(value))),
    }
}

/// The float that prints as exactly this decimal number, if there is one.
pub fn exact_float(decimal: &str) -> Option<f64> {
    let float: f64 = decimal.parse().ok()?;
    (Digits::of(decimal)? == Digits::of(&float.to_string())?).then_some(float)
}

fn text(value: Value<'_>) -> std::borrow::Cow<'_, str> {
    match value {
        Value::Text(text) | Value::Decimal(text) => text,
        other => other.to_string().into(),
    }
}

fn is_special(number: &str) -> bool {
    matches!(number, "NaN" | "Infinity" | "-Infinity")
}

/// A plain decimal number without its idle zeros.
#[derive(PartialEq)]
struct Digits<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Digits<'a> {
    fn of(number: &'a str) -> Option<Self> {
        let unsigned = number.strip_prefix('-');
        let (whole, fraction) = unsigned.unwrap_or(number).split_once('.').unwrap_or((unsigned.unwrap_or(number), ""));
        // Text such as 007 is a code, which a number would not give back.
        let is_plain = !whole.is_empty() && (whole == "0" || !whole.starts_with('0'));
        (is_plain && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())).then(|| Self {
            negative: unsigned.is_some(),
            whole: whole.trim_start_matches('0'),
            fraction: fraction.trim_end_matches('0'),
        })
    }
}

fn integer(value: &Value<'_>, bits: u8) -> Result<i64, Misfit> {
    const TOO_LARGE: Misfit = "is out of range";
    let number = match value {
        Value::Integer(number) => *number,
        Value::Boolean(value) => i64::from(*value),
        other => {
            let text = other.to_string();
            if !Digits::of(&text).ok_or(NOT_A_NUMBER)?.fraction.is_empty() {
                return Err("has a fraction");
            }
            text.split('.').next().unwrap_or_default().parse().map_err(|_| TOO_LARGE)?
        }
    };
    if matches!(number >> (bits - 1), 0 | -1) { Ok(number) } else { Err(TOO_LARGE) }
}

fn float(value: &Value<'_>, bits: u8) -> Result<f64, Misfit> {
    const ROUNDED: Misfit = "would be rounded";
    let number = match value {
        Value::Float(number) => *number,
        Value::Integer(number) if *number as f64 as i128 == i128::from(*number) => *number as f64,
        Value::Integer(_) => return Err(ROUNDED),
        Value::Decimal(text) | Value::Text(text) if is_special(text) => text.parse().map_err(|_| NOT_A_NUMBER)?,
        Value::Decimal(text) | Value::Text(text) if Digits::of(text).is_some() => exact_float(text).ok_or(ROUNDED)?,
        _ => return Err(NOT_A_NUMBER),
    };
    if bits == 64 || number.is_nan() || f64::from(number as f32) == number { Ok(number) } else { Err(ROUNDED) }
}

fn decimal(value: Value<'_>, limits: Option<(i32, i32)>) -> Result<Value<'_>, Misfit> {
    let number = text(value);
    if !is_special(&number) {
        let Digits { whole, fraction, .. } = Digits::of(&number).ok_or(NOT_A_NUMBER)?;
        if let Some((precision, scale)) = limits {
            let round_zeros = (whole.len() - whole.trim_end_matches('0').len()) as i32;
            if fraction.len() as i32 > scale.max(0) || (!whole.is_empty() && round_zeros < -scale) {
                return Err("would be rounded");
            }
            if whole.len() as i32 > (precision - scale).max(0) {
                return Err("is out of range");
            }
        }
    }
    Ok(Value::Decimal(number))
}

/// Accepts ISO text alone: words such as `now` and local date orders mean different things to each reader.
fn temporal(text: &str, has_date: bool, has_time: bool, has_zone: bool, fraction: u8) -> Result<(), Misfit> {
    const NOT_ISO: Misfit = "is not a date or time in ISO form";
    if has_date && matches!(text, "infinity" | "-infinity") {
        return Ok(());
    }
    let text = text.strip_suffix(" BC").unwrap_or(text);
    let (date, rest) = if has_date { text.split_once([' ', 'T']).unwrap_or((text, "")) } else { ("", text) };
    let (clock, zone) = rest.split_at(rest.find(['+', '-', 'Z']).unwrap_or(rest.len()));
    let (clock, decimals) = clock.split_once('.').unwrap_or((clock, ""));
    let all_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let widths =
        |text: &str, mark| text.split(mark).map(|part| if all_digits(part) { part.len() } else { 0 }).collect();
    let (date_widths, clock_widths): (Vec<_>, Vec<_>) = (widths(date, '-'), widths(clock, ':'));
    let date_is_iso = !has_date || matches!(date_widths[..], [4..=7, 2, 2]);
    let clock_is_iso = (has_date && rest.is_empty())
        || matches!(clock_widths[..], [2, 2, 2])
        || (decimals.is_empty() && matches!(clock_widths[..], [2, 2]));
    let zone_is_iso = zone.bytes().skip(1).all(|byte| byte.is_ascii_digit() || byte == b':');
    let is_zero = |text: &str| !text.bytes().any(|byte| matches!(byte, b'1'..=b'9'));
    if !(date_is_iso && clock_is_iso && zone_is_iso && all_digits(decimals)) {
        Err(NOT_ISO)
    } else if has_date && date.split('-').any(is_zero) {
        Err(ZERO_DATE)
    } else if has_date && clock.starts_with("24") {
        Err("is in hour 24, and would move to the next day")
    } else if !has_time && !is_zero(clock) {
        Err("would lose its time of day")
    } else if !has_zone && !is_zero(zone) {
        Err("would lose its time zone")
    } else if decimals.trim_end_matches('0').len() > usize::from(fraction) {
        Err("would be rounded")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MONEY: Kind = Kind::Decimal { digits: Some((5, 2)) };
    const DATE: Kind = Kind::Temporal { date: true, time: false, zone: false, fraction: 0 };
    const SECONDS: Kind = Kind::Temporal { date: true, time: true, zone: false, fraction: 0 };

    #[test]
    fn values_that_survive_are_accepted() {
        for (value, kind, stored) in [
            (Value::Decimal("-32768.00".into()), Kind::Integer { bits: 16 }, "-32768"),
            (Value::Decimal("999.990".into()), MONEY, "999.990"),
            (Value::Decimal("1200".into()), Kind::Decimal { digits: Some((2, -2)) }, "1200"),
            (Value::Decimal("0.10".into()), Kind::Float { bits: 64 }, "0.1"),
            (Value::Float(f64::NEG_INFINITY), Kind::Decimal { digits: None }, "-Infinity"),
            (Value::Text("ééé".into()), Kind::Text { limit: Some(3) }, "ééé"),
            (Value::Text("0044-03-15 00:00:00+00 BC".into()), DATE, "0044-03-15 00:00:00+00 BC"),
            (Value::Text("2020-01-02T03:04".into()), SECONDS, "2020-01-02T03:04"),
        ] {
            assert_eq!(fit(value, kind).unwrap().to_string(), stored);
        }
    }

    #[test]
    fn values_that_would_change_are_refused() {
        for (value, kind) in [
            (Value::Integer(32768), Kind::Integer { bits: 16 }),
            (Value::Float(1.5), Kind::Integer { bits: 64 }),
            (Value::Text("007".into()), Kind::Integer { bits: 64 }),
            (Value::Decimal("1.005".into()), MONEY),
            (Value::Integer(1000), MONEY),
            (Value::Integer(1250), Kind::Decimal { digits: Some((2, -2)) }),
            (Value::Integer(i64::MAX), Kind::Float { bits: 64 }),
            (Value::Decimal("0.12345678901234567890".into()), Kind::Float { bits: 64 }),
            (Value::Float(0.1), Kind::Float { bits: 32 }),
            (Value::Text("abc ".into()), Kind::Text { limit: Some(3) }),
            (Value::Integer(2), Kind::Boolean),
            (Value::Text("today".into()), DATE),
            (Value::Text("2020-00-00".into()), DATE),
            (Value::Text("2020-01-02 24:00:00".into()), SECONDS),
            (Value::Text("01-02-03".into()), DATE),
            (Value::Text("2020-01-02 03:00:00".into()), DATE),
            (Value::Text("2020-01-02 03:04:05.5".into()), SECONDS),
            (Value::Text("2020-01-02 03:04:05+02".into()), SECONDS),
        ] {
            assert!(fit(value.clone(), kind).is_err(), "{value} into {kind:?}");
        }
    }
}
