//! What the column types hold. A column's `declared` is in our quoting, and its `base` is the type's name with any
//! `unsigned`.

use super::connection::BINARY_CHARSET;
use super::{Flavor, lexer};
use crate::data::{Column, Kind};
use crate::engine::Usage;
use crate::engine::token::{Class, spell};
use mysql_common::constants::{ColumnFlags, ColumnType};
use mysql_common::packets::Column as Heading;

/// The `type_id` of every column here, by which MySQL and MariaDB know each other's.
pub(super) const FAMILY: u32 = u32::MAX;
/// An index holds 3,072 bytes.
pub(super) const INDEXED_CHARACTERS: u32 = 768;
const SHORT: u32 = 255;
const SHAPES: &str = "geometry point linestring polygon multipoint multilinestring multipolygon geometrycollection \
    geomcollection";

pub fn column(name: &str, declared: &str, collation: Option<String>) -> Column {
    let tokens = lexer::read(declared, lexer::Quoting::OURS);
    let type_name = tokens.first().map(|token| token.text.to_ascii_lowercase()).unwrap_or_default();
    let is_unsigned = tokens.iter().any(|token| token.is("UNSIGNED"));
    let mut numbers = tokens.iter().filter(|token| token.class == Class::Number).flat_map(|token| token.text.parse());
    let (first, second): (Option<u32>, Option<u32>) = (numbers.next(), numbers.next());
    let integer = |bits: u32, is_unsigned: bool| match bits.saturating_add(is_unsigned.into()) {
        bits @ ..=64 => Kind::Integer { bits: bits as u8 },
        _ => Kind::Decimal { digits: Some((20, 0)) },
    };
    let temporal = |date, time, zone| Kind::Temporal { date, time, zone, fraction: first.unwrap_or(0) as u8 };
    let kind = match &type_name[..] {
        "tinyint" => integer(8, is_unsigned),
        "smallint" => integer(16, is_unsigned),
        "mediumint" => integer(24, is_unsigned),
        "int" => integer(32, is_unsigned),
        "bigint" => integer(64, is_unsigned),
        "bit" => integer(first.unwrap_or(1), true),
        "year" => integer(16, false),
        "float" => Kind::Float { bits: 32 },
        "double" => Kind::Float { bits: 64 },
        "decimal" => Kind::Decimal { digits: Some((first.unwrap_or(10) as i32, second.unwrap_or(0) as i32)) },
        "char" | "varchar" => Kind::Text { limit: first },
        "tinytext" | "text" | "mediumtext" | "longtext" | "set" => Kind::Text { limit: None },
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector" => Kind::Bytes,
        "date" => temporal(true, false, false),
        "time" => temporal(false, true, false),
        "datetime" => temporal(true, true, false),
        "timestamp" => temporal(true, true, true),
        "enum" => Kind::Label,
        _ if is_shape(&type_name) => Kind::Bytes,
        _ => Kind::Other,
    };
    let pads = |collation: &String| !collation.contains("nopad") && !collation.contains("_0900_");
    Column {
        declared: declared.to_owned(),
        type_id: FAMILY,
        pads_blanks: type_name == "char" || collation.as_ref().is_some_and(pads),
        loose_comparison: collation.clone().filter(|collation| !collation.ends_with("_bin")),
        collation,
        base: if is_unsigned { type_name + " unsigned" } else { type_name },
        ..Column::of_kind(name, kind)
    }
}

/// The type as the catalog prints it, in our quoting. A comment in it says how it is stored, and stays.
pub(super) fn respelled(printed: &str) -> String {
    if printed.contains('\'') { spell(&lexer::read(printed, lexer::Quoting::CATALOG)) } else { printed.to_owned() }
}

pub(super) fn is_shape(base: &str) -> bool {
    SHAPES.split(' ').any(|shape| shape == base)
}

pub(super) fn has_labels(column: &Column) -> bool {
    matches!(&column.base[..], "enum" | "set")
}

/// Those of an ENUM or a SET, in order.
pub fn labels_of(declared: &str) -> Vec<String> {
    lexer::read(declared, lexer::Quoting::OURS).iter().filter_map(lexer::content).collect()
}

pub(super) fn charset(column: &Column) -> Option<&str> {
    column.collation.as_ref()?.split('_').next()
}

/// Whether its binary cells are text in UTF-8, if they are text.
pub fn is_utf8(column: &Column) -> bool {
    has_labels(column) || charset(column).is_none_or(|charset| charset.starts_with("utf8"))
}

/// How many bytes a TEXT or a BLOB holds.
pub(super) fn capacity(base: &str) -> Option<u64> {
    let size = base.strip_suffix("text").or_else(|| base.strip_suffix("blob"))?;
    ["tiny", "", "medium", "long"].iter().position(|known| *known == size).map(|at| (1 << (8 * at + 8)) - 1)
}

/// The number in the type's brackets.
pub(super) fn length(column: &Column) -> Option<u64> {
    column.declared.split(['(', ',', ')']).nth(1)?.parse().ok()
}

/// Whether each value of one column is the same value in the other, and reads alike in the binlog.
pub fn is_same_or_wider(narrow: &Column, wide: &Column) -> bool {
    let bytes = |column: &Column| match &column.base[..] {
        "varchar" => length(column).map(|characters| characters.saturating_mul(4)),
        "varbinary" => length(column),
        base => capacity(base),
    };
    let is_integer = |column: &Column| column.base.trim_end_matches(" unsigned").ends_with("int");
    let is_unsigned = |column: &Column| column.base.ends_with(" unsigned");
    let holds = match (bytes(narrow), bytes(wide)) {
        _ if narrow.declared == wide.declared => true,
        (Some(less), Some(more)) => less <= more && (narrow.base == wide.base || capacity(&wide.base).is_some()),
        _ if is_integer(narrow) && is_integer(wide) => {
            is_unsigned(narrow) == is_unsigned(wide) && (narrow.kind == wide.kind || narrow.kind.widens_to(wide.kind))
        }
        _ if narrow.base != wide.base => false,
        _ if has_labels(narrow) => labels_of(&wide.declared).starts_with(&labels_of(&narrow.declared)),
        _ => narrow.base != "bit" && narrow.kind.widens_to(wide.kind),
    };
    holds && charset(narrow) == charset(wide)
}

pub(super) fn type_for(kind: Kind, usage: Usage, flavor: Flavor) -> String {
    let text = |limit: Option<u32>| {
        let declared = match (limit, usage) {
            (Some(limit @ ..=SHORT), _) => format!("varchar({limit})"),
            (Some(limit), Usage::Indexed) => format!("varchar({})", limit.min(INDEXED_CHARACTERS)),
            (None, Usage::Indexed) => format!("varchar({SHORT})"),
            _ => "longtext".to_owned(),
        };
        format!("{declared} COLLATE {}", flavor.exact_collation())
    };
    match kind {
        Kind::Boolean => "boolean",
        Kind::Integer { bits: ..=16 } => "smallint",
        Kind::Integer { bits: ..=32 } => "int",
        Kind::Integer { .. } => "bigint",
        // A FLOAT prints only six of its digits.
        Kind::Float { .. } => "double",
        Kind::Decimal { digits: None } => "decimal(65,30)",
        Kind::Decimal { digits: Some((precision, scale @ ..=30)) } if precision - scale.min(0) <= 65 => {
            return format!("decimal({},{})", (precision - scale.min(0)).max(scale), scale.max(0));
        }
        Kind::Bytes if usage == Usage::Indexed => "varbinary(1020)",
        Kind::Bytes => "longblob",
        Kind::Temporal { time: false, .. } => "date",
        // A TIMESTAMP ends in 2038.
        Kind::Temporal { date: true, fraction: fraction @ ..=6, .. } => return format!("datetime({fraction})"),
        Kind::Temporal { zone: false, fraction: fraction @ ..=6, .. } => return format!("time({fraction})"),
        Kind::Text { limit } => return text(limit),
        Kind::Decimal { .. } | Kind::Temporal { .. } | Kind::Label | Kind::Any | Kind::Other => return text(None),
    }
    .to_owned()
}

/// Strings are stored as long ones, since a row has room for only 64 kB of the others.
pub(super) fn stored_as(source: &Column, flavor: Flavor) -> Column {
    let exact = || Some(flavor.exact_collation().to_owned());
    let (declared, collation) = match (source.kind, &source.base[..]) {
        _ if has_labels(source) && charset(source) != Some("utf8mb4") => (
            "longtext".to_owned(),
            source.loose_comparison.as_ref().map(|_| "utf8mb4_general_ci".into()).or_else(exact),
        ),
        (Kind::Text { .. } | Kind::Label, _) => ("longtext".to_owned(), source.collation.clone()),
        (_, "json") => ("longtext".to_owned(), exact()),
        (Kind::Bytes, _) => ("longblob".to_owned(), None),
        (_, "bit") => ("bigint unsigned".to_owned(), None),
        (_, "year") => ("smallint".to_owned(), None),
        (Kind::Float { .. }, base) => (base.to_owned(), None),
        (Kind::Temporal { zone: true, fraction, .. }, _) => (format!("datetime({fraction})"), None),
        _ => (source.declared.replace(" zerofill", ""), None),
    };
    column(&source.name, &declared, collation)
}

/// A column for the values of an expression.
pub(super) fn computed(heading: &Heading, flavor: Flavor) -> Column {
    use ColumnType::*;
    let (length, decimals) = (heading.column_length(), u32::from(heading.decimals()));
    let is_unsigned = heading.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let declared = match heading.column_type() {
        MYSQL_TYPE_LONGLONG | MYSQL_TYPE_BIT if is_unsigned => "bigint unsigned".to_owned(),
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => "double".to_owned(),
        MYSQL_TYPE_NEWDECIMAL => format!("decimal({},{decimals})", length.clamp(decimals.max(1), 65)),
        kind if kind.is_numeric_type() => "bigint".to_owned(),
        MYSQL_TYPE_DATE => "date".to_owned(),
        MYSQL_TYPE_TIME => format!("time({})", decimals.min(6)),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => format!("datetime({})", decimals.min(6)),
        MYSQL_TYPE_JSON => "json".to_owned(),
        kind if kind != MYSQL_TYPE_NULL && heading.character_set() == BINARY_CHARSET => "longblob".to_owned(),
        _ => {
            let is_short = (1..=INDEXED_CHARACTERS).contains(&(length / 4));
            let declared = if is_short { format!("varchar({})", length / 4) } else { "longtext".to_owned() };
            return column("", &declared, Some(flavor.exact_collation().to_owned()));
        }
    };
    column("", &declared, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changes_that_keep_every_value_are_wider() {
        let is_wider = |from, to| is_same_or_wider(&column("", from, None), &column("", to, None));
        for (narrow, wide) in [
            ("int unsigned", "bigint unsigned"),
            ("varchar(60)", "tinytext"),
            ("decimal(5,2)", "decimal(9,2)"),
            ("enum('a')", "enum('a','b')"),
            ("datetime", "datetime(3)"),
        ] {
            assert!(is_wider(narrow, wide) && !is_wider(wide, narrow), "{narrow} to {wide}");
        }
        for (one, other) in [
            ("tinyint", "tinyint unsigned"),
            ("varchar(100)", "tinytext"),
            ("binary(2)", "binary(3)"),
            ("enum('a')", "enum('b','a')"),
            ("float", "double"),
        ] {
            assert!(!is_wider(one, other) && !is_wider(other, one), "{one} to {other}");
        }
    }
}
