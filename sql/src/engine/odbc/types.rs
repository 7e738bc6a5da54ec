//! ODBC's type codes, with IBM's, and how values of each are bound.

use super::arrays::Described;
use crate::data::{Column, Kind};
use odbc_api::sys::CDataType;

pub(super) const CHAR: i16 = 1;
pub(super) const NUMERIC: i16 = 2;
pub(super) const DECIMAL: i16 = 3;
pub(super) const INTEGER: i16 = 4;
pub(super) const SMALLINT: i16 = 5;
pub(super) const FLOAT: i16 = 6;
pub(super) const REAL: i16 = 7;
pub(super) const DOUBLE: i16 = 8;
pub(super) const VARCHAR: i16 = 12;
pub(super) const BOOLEAN: i16 = 16;
pub(super) const DATE: i16 = 91;
pub(super) const TIME: i16 = 92;
pub(super) const TIMESTAMP: i16 = 93;
pub(super) const LONG_TEXT: i16 = -1;
pub(super) const BINARY: i16 = -2;
pub(super) const VARBINARY: i16 = -3;
pub(super) const LONG_BINARY: i16 = -4;
pub(super) const BIGINT: i16 = -5;
pub(super) const TINYINT: i16 = -6;
pub(super) const BIT: i16 = -7;
pub(super) const WIDE_CHAR: i16 = -8;
pub(super) const WIDE_VARCHAR: i16 = -9;
pub(super) const WIDE_LONG_TEXT: i16 = -10;
pub(super) const GRAPHIC: i16 = -95;
pub(super) const VARGRAPHIC: i16 = -96;
pub(super) const LONG_GRAPHIC: i16 = -97;
pub(super) const BLOB: i16 = -98;
pub(super) const CLOB: i16 = -99;
pub(super) const DBCLOB: i16 = -350;
pub(super) const DECFLOAT: i16 = -360;
pub(super) const XML: i16 = -370;

pub(super) fn kind(Described { sql_type, size, digits }: Described) -> Kind {
    let temporal = |date, time| Kind::Temporal { date, time, zone: false, fraction: digits.max(0) as u8 };
    match sql_type {
        BOOLEAN | BIT => Kind::Boolean,
        TINYINT => Kind::Integer { bits: 8 },
        SMALLINT => Kind::Integer { bits: 16 },
        INTEGER => Kind::Integer { bits: 32 },
        BIGINT => Kind::Integer { bits: 64 },
        REAL => Kind::Float { bits: 32 },
        FLOAT | DOUBLE => Kind::Float { bits: 64 },
        NUMERIC | DECIMAL => Kind::Decimal { digits: (size > 0).then_some((size as i32, digits.into())) },
        DECFLOAT => Kind::Decimal { digits: None },
        CHAR | VARCHAR | WIDE_CHAR | WIDE_VARCHAR | GRAPHIC | VARGRAPHIC => {
            Kind::Text { limit: Some(size as u32).filter(|&size| size > 0) }
        }
        LONG_TEXT | WIDE_LONG_TEXT | LONG_GRAPHIC | CLOB | DBCLOB => Kind::Text { limit: None },
        BINARY | VARBINARY | LONG_BINARY | BLOB => Kind::Bytes,
        DATE => temporal(true, false),
        TIME => temporal(false, true),
        TIMESTAMP => temporal(true, true),
        _ => Kind::Other,
    }
}

/// A column's `type_id` is its ODBC code.
pub(super) fn code(column: &Column) -> i16 {
    column.type_id as i16
}

/// Its values are read one by one, and cannot be compared.
pub(super) fn is_large(sql_type: i16) -> bool {
    matches!(sql_type, LONG_TEXT | WIDE_LONG_TEXT | LONG_GRAPHIC | CLOB | DBCLOB | LONG_BINARY | BLOB | XML)
}

/// The form in which values are fetched. As text, a float may lose digits.
pub(super) fn c_type(sql_type: i16) -> CDataType {
    match sql_type {
        BINARY | VARBINARY | LONG_BINARY | BLOB => CDataType::Binary,
        REAL | FLOAT | DOUBLE => CDataType::Double,
        _ => CDataType::Char,
    }
}

/// The bytes that hold any value of the column, once it is UTF-8.
pub(super) fn stride(column: Described) -> usize {
    match (c_type(column.sql_type), kind(column)) {
        (CDataType::Double, _) => 8,
        (CDataType::Binary, _) => column.size.max(1),
        (_, Kind::Text { .. } | Kind::Other) => 4 * column.size + 1,
        _ => column.size + 48,
    }
}

/// A size of 0 stands for that of the longest value. Times go as text, since ODBC's own form has fewer digits.
pub(super) fn parameter(column: &Column) -> Described {
    let (sql_type, size, digits) = match (column.kind, code(column)) {
        (Kind::Integer { .. }, _) => (BIGINT, 19, 0),
        (Kind::Float { .. }, _) => (DOUBLE, 15, 0),
        (Kind::Decimal { digits: Some((precision, scale)) }, _) => (DECIMAL, precision as usize, scale as i16),
        (_, XML) => (CLOB, 0, 0),
        (_, code) if is_large(code) => (code, 0, 0),
        (Kind::Bytes, _) => (VARBINARY, 0, 0),
        _ => (VARCHAR, 0, 0),
    };
    Described { sql_type, size, digits }
}
