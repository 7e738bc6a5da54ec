//! What a database that is not Db2 says of itself, through its driver.

use super::calls::Listing;
use super::dialect::OdbcDialect;
use super::link::Link;
use super::types::{self, *};
use crate::data::{Kind, Value};
use crate::engine::{Capabilities, Usage};
use crate::{Error, Result};
use odbc_api::sys::InfoType;

const FOLDS_TO_LOWER: u16 = 2;

/// Each type's code and name, the best for a code first.
#[derive(Clone, Default)]
pub(super) struct TypeNames {
    names: Vec<(i16, String)>,
    bytes: String,
    /// Texts that differ only in trailing blanks are equal.
    pub pads_blanks: bool,
    pub ignores_case: bool,
    pub has_information_schema: bool,
}

pub(super) fn learn(link: &mut Link) -> Result<OdbcDialect> {
    if link.connection.text_about(InfoType::IdentifierQuoteChar) != "\"" {
        return Err(Error::setup("the database does not quote names as standard SQL does", "turn on its ANSI quotes"));
    }
    let listed = link.list(Listing::Types, "", "")?.into_iter().filter_map(|row| match &row[..] {
        [Value::Text(name), Value::Integer(code), ..] => Some((*code as i16, name.to_string())),
        _ => None,
    });
    let mut names = TypeNames { names: listed.collect(), ..TypeNames::default() };
    names.bytes = names.type_for(Kind::Bytes, Usage::Indexed);
    let mut equal = |other| {
        link.value(&format!(
            "VALUES (CASE WHEN CAST('a' AS VARCHAR(2)) = CAST('{other}' AS VARCHAR(2)) THEN 1 ELSE 0 END)"
        ))
    };
    (names.pads_blanks, names.ignores_case) = (equal("a ")?, equal("A")?);
    names.has_information_schema = link.values(&"SELECT 1 FROM INFORMATION_SCHEMA.TRIGGERS WHERE 1 = 0".into()).is_ok();
    let name_bytes = Some(link.connection.number_about(InfoType::MaxColumnNameLen)).filter(|&bytes| bytes > 0);
    Ok(OdbcDialect {
        types: Some(names),
        folds_to_upper: link.connection.number_about(InfoType::IdentifierCase) != FOLDS_TO_LOWER,
        capabilities: Capabilities { name_bytes: name_bytes.map_or(128, usize::from), ..OdbcDialect::STANDARD },
        table_space: None,
    })
}

impl TypeNames {
    pub(super) fn for_control_tables(&self) -> (&str, &str, &str) {
        (&self.bytes, "TIMESTAMP", self.name(&[CLOB, LONG_TEXT, WIDE_LONG_TEXT]).unwrap_or("VARCHAR(4000)"))
    }

    /// The standard's own name where it has one, since a driver's first may be an odd one.
    pub(super) fn type_for(&self, kind: Kind, usage: Usage) -> String {
        let large = |codes| self.name(codes).filter(|_| usage == Usage::Stored).map(str::to_owned);
        let length = if usage == Usage::Indexed { 480 } else { 4000 };
        match kind {
            Kind::Boolean => self.name(&[types::BOOLEAN, BIT]).unwrap_or("SMALLINT").to_owned(),
            Kind::Integer { bits } => {
                ["SMALLINT", "INTEGER", "BIGINT"][usize::from(bits > 16) + usize::from(bits > 32)].to_owned()
            }
            Kind::Float { .. } => "DOUBLE PRECISION".to_owned(),
            Kind::Decimal { digits: Some((precision @ ..=31, scale @ 0..)) } if scale <= precision => {
                format!("DECIMAL({precision},{scale})")
            }
            Kind::Temporal { date: true, time: false, .. } => "DATE".to_owned(),
            Kind::Temporal { date: true, fraction: ..=6, .. } => "TIMESTAMP".to_owned(),
            Kind::Temporal { .. } | Kind::Label => "VARCHAR(255)".to_owned(),
            Kind::Bytes => large(&[BLOB, LONG_BINARY]).unwrap_or_else(|| match self.name(&[VARBINARY, LONG_BINARY]) {
                Some(name) if name.contains("()") => name.replace("()", &format!("({length})")),
                Some(name) if !name.eq_ignore_ascii_case("VARBINARY") => name.to_owned(),
                _ => format!("VARBINARY({length})"),
            }),
            Kind::Text { limit: Some(limit @ ..=4000) } => format!("VARCHAR({limit})"),
            _ => large(&[CLOB, LONG_TEXT, WIDE_LONG_TEXT]).unwrap_or_else(|| format!("VARCHAR({length})")),
        }
    }

    fn name(&self, codes: &[i16]) -> Option<&str> {
        codes.iter().find_map(|code| self.names.iter().find(|(known, _)| known == code)).map(|(_, name)| &name[..])
    }
}
