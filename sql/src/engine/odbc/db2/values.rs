//! Db2's types for other engines' values, and the limits that Db2 would enforce by cutting or rounding.

use crate::data::{Column, Kind, Misfit};
use crate::engine::Usage;
use crate::engine::odbc::types;

const LONGEST_VARCHAR: u32 = 32672;
/// Two such columns fit the key of an index on the smallest pages.
const INDEXED_BYTES: u32 = 480;

pub fn type_for(kind: Kind, usage: Usage) -> String {
    let unlimited = |suffix: &str, large: &str| match usage {
        Usage::Stored => large.to_owned(),
        Usage::Compared => format!("VARCHAR({LONGEST_VARCHAR}){suffix}"),
        Usage::Indexed => format!("VARCHAR({INDEXED_BYTES}){suffix}"),
    };
    match kind {
        Kind::Boolean => "BOOLEAN".to_owned(),
        Kind::Integer { bits: ..=16 } => "SMALLINT".to_owned(),
        Kind::Integer { bits: ..=32 } => "INTEGER".to_owned(),
        Kind::Integer { .. } => "BIGINT".to_owned(),
        Kind::Float { bits } => if bits == 32 { "REAL" } else { "DOUBLE" }.to_owned(),
        Kind::Decimal { digits: Some((precision @ ..=31, scale @ 0..)) } if scale <= precision => {
            format!("DECIMAL({precision},{scale})")
        }
        Kind::Temporal { date: true, time: false, .. } => "DATE".to_owned(),
        Kind::Temporal { date: true, fraction: ..=6, .. } => "TIMESTAMP".to_owned(),
        Kind::Temporal { zone: false, fraction: 0, .. } => "TIME".to_owned(),
        // Text keeps every digit.
        Kind::Decimal { .. } | Kind::Temporal { .. } | Kind::Label => format!("VARCHAR({INDEXED_BYTES})"),
        // A character takes up to four bytes.
        Kind::Text { limit: Some(limit) }
            if 4 * limit <= if usage == Usage::Indexed { 1020 } else { LONGEST_VARCHAR } =>
        {
            format!("VARCHAR({})", 4 * limit)
        }
        Kind::Bytes => unlimited(" FOR BIT DATA", "BLOB(1G)"),
        Kind::Text { .. } | Kind::Any | Kind::Other => unlimited("", "CLOB(1G)"),
    }
}

/// A column's `modifier` is its length in the units that its `base` ends with. Db2 cuts surplus blanks in silence.
pub fn has_room(text: &str, column: &Column) -> bool {
    let Some(limit) = column.modifier.map(|limit| limit as usize).filter(|&limit| text.len() > limit) else {
        return true;
    };
    match column.base.rsplit(' ').next() {
        Some("CODEUNITS16") => text.encode_utf16().count() <= limit,
        Some("CODEUNITS32") => text.chars().count() <= limit,
        _ => false,
    }
}

/// A DECFLOAT's `modifier` is its digits.
pub fn check_decimal(number: &str, column: &Column) -> Result<(), Misfit> {
    let digits = number.replace(['-', '.'], "");
    match (types::code(column), column.modifier) {
        _ if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            let is_rounded = column.modifier.is_some_and(|most| digits.trim_matches('0').len() > most as usize);
            if is_rounded { Err("would be rounded") } else { Ok(()) }
        }
        (types::DECFLOAT, _) => Ok(()),
        _ => Err("is not a finite number"),
    }
}

/// A DECFLOAT's text without its exponent. `None` for a signalling or negative NaN.
pub fn plain_decimal(text: &str) -> Option<String> {
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
    match (&unsigned.to_ascii_uppercase()[..], sign) {
        ("INFINITY" | "INF", _) => return Some(format!("{sign}Infinity")),
        ("NAN", "") => return Some("NaN".to_owned()),
        _ => {}
    }
    let (mantissa, exponent) = unsigned.split_once(['E', 'e']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (digits, shift) =
        (format!("{whole}{fraction}"), exponent.parse::<i16>().ok()? as isize - fraction.len() as isize);
    let scale = shift.min(0).unsigned_abs();
    let padded =
        format!("{:0>1$}", digits.trim_start_matches('0').to_owned() + &"0".repeat(shift.max(0) as usize), scale + 1);
    let (whole, fraction) = padded.split_at(padded.len() - scale);
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    let point = if scale > 0 { "." } else { "" };
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| format!("{sign}{whole}{point}{fraction}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decfloat_keeps_every_digit() {
        for (text, plain) in
            [("1.20E+3", "1200"), ("-1.5E-3", "-0.0015"), ("0E+2", "0"), (".50", "0.50"), ("-INFINITY", "-Infinity")]
        {
            assert_eq!(plain_decimal(text).unwrap(), plain);
        }
        assert_eq!([plain_decimal("sNaN"), plain_decimal("-NaN")], [None, None]);
        let column = Column { type_id: types::DECFLOAT as u32, modifier: Some(16), ..Column::default() };
        let fits = ["1234567890123456000", "0.0012345678901234567", "NaN"]
            .map(|number| check_decimal(number, &column).is_ok());
        assert_eq!(fits, [true, false, true]);
    }

    #[test]
    fn lengths_count_in_the_columns_own_units() {
        let column = |units: &str| Column { base: format!("VARCHAR {units}"), modifier: Some(3), ..Column::default() };
        assert_eq!(
            ["OCTETS", "CODEUNITS16", "CODEUNITS32"].map(|units| has_room("é😀", &column(units))),
            [false, true, true]
        );
        assert_eq!(["CODEUNITS16", "CODEUNITS32"].map(|units| has_room("😀😀", &column(units))), [false, true]);
    }
}
