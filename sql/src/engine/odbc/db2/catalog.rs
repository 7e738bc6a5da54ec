//! Reads tables' definitions from the SYSCAT views.

use super::has_own_triggers;
use crate::data::{Column, Form, Index, Kind, Row, Table, TableName, quote};
use crate::engine::Session;
use crate::engine::odbc::arrays::Described;
use crate::engine::odbc::types::{self, *};
use crate::{Result, sql};
use itertools::Itertools;

const TABLE: &str = "SELECT TYPE FROM SYSCAT.TABLES WHERE TABSCHEMA = ? AND TABNAME = ?";
const VIEW: &str = "SELECT TEXT FROM SYSCAT.VIEWS WHERE VIEWSCHEMA = ? AND VIEWNAME = ?";
/// HIDDEN is S for a column that only the system can see, and I for one that `SELECT *` leaves out.
const COLUMNS: &str = r#"
    SELECT COLNAME, NULLS, "IDENTITY", GENERATED, TYPESCHEMA, TYPENAME, LENGTH, SCALE, CODEPAGE, TYPESTRINGUNITS,
           STRINGUNITSLENGTH
    FROM SYSCAT.COLUMNS WHERE TABSCHEMA = ? AND TABNAME = ? AND HIDDEN <> 'S' ORDER BY COLNO"#;
const INDEXES: &str = "
    SELECT INDSCHEMA, INDNAME, UNIQUERULE FROM SYSCAT.INDEXES
    WHERE TABSCHEMA = ? AND TABNAME = ? AND INDEXTYPE IN ('REG', 'CLUS', 'RCT', 'CPMA') ORDER BY INDNAME WITH UR";
/// VIRTUAL is N for a column of the table, as against an expression.
const INDEX_COLUMNS: &str = "
    SELECT COLNAME, VIRTUAL FROM SYSCAT.INDEXCOLUSE WHERE INDSCHEMA = ? AND INDNAME = ? AND COLORDER <> 'I'
    ORDER BY COLSEQ WITH UR";
const PARENTS: &str =
    "SELECT DISTINCT REFTABSCHEMA, REFTABNAME FROM SYSCAT.REFERENCES WHERE TABSCHEMA = ? AND TABNAME = ? WITH UR";
/// A delete cascades, or sets NULL.
const CASCADES: &str =
    "SELECT 1 FROM SYSCAT.REFERENCES WHERE REFTABSCHEMA = ? AND REFTABNAME = ? AND DELETERULE IN ('C', 'N') WITH UR";

/// By the catalog's name. Character types with no code page hold bytes.
const TYPES: [(&str, i16); 23] = [
    ("SMALLINT", SMALLINT),
    ("INTEGER", INTEGER),
    ("BIGINT", BIGINT),
    ("DECIMAL", DECIMAL),
    ("DECFLOAT", DECFLOAT),
    ("REAL", REAL),
    ("DOUBLE", DOUBLE),
    ("BOOLEAN", types::BOOLEAN),
    ("CHARACTER", CHAR),
    ("VARCHAR", VARCHAR),
    ("LONG VARCHAR", LONG_TEXT),
    ("CLOB", CLOB),
    ("GRAPHIC", GRAPHIC),
    ("VARGRAPHIC", VARGRAPHIC),
    ("LONG VARGRAPHIC", LONG_GRAPHIC),
    ("DBCLOB", DBCLOB),
    ("BINARY", BINARY),
    ("VARBINARY", VARBINARY),
    ("BLOB", BLOB),
    ("DATE", DATE),
    ("TIME", TIME),
    ("TIMESTAMP", TIMESTAMP),
    ("XML", XML),
];

/// Schema names are padded to 8.
pub(super) fn table_name(row: &mut Row) -> Result<TableName> {
    Ok(TableName::new(row.get::<String>()?.trim_end(), row.get::<String>()?))
}

/// `kinds` lists letters of TYPE.
pub fn relations(db: &mut dyn Session, kinds: &str) -> Result<Vec<TableName>> {
    let query = format!(
        "SELECT TABSCHEMA, TABNAME FROM SYSCAT.TABLES WHERE TYPE IN ({kinds}) AND TABSCHEMA NOT LIKE 'SYS%' ORDER BY 1, 2 WITH UR"
    );
    db.query_map(query, table_name)
}

pub fn describe(db: &mut dyn Session, name: &TableName) -> Result<Option<Table>> {
    let about = |query: &str| sql!(query, &name.schema, &name.name);
    let form = match db.value::<String>(about(TABLE))?.as_deref() {
        None => return Ok(None),
        Some("T") => Form::Table,
        Some("V") => Form::View(db.value(about(VIEW))?.unwrap_or_default()),
        Some(_) => Form::Other,
    };
    let mut table = Table { name: name.clone(), form, ..Table::default() };
    table.stamp = db.value(about(super::STAMP))?.unwrap_or(0);
    table.columns = db.query_map(about(COLUMNS), column)?;
    for mut row in db.query(about(INDEXES))? {
        let (index, rule) = (table_name(&mut row)?, row.get::<String>()?);
        let plain = |row: &mut Row| {
            Ok(Some(row.get::<String>()?).filter(|_| row.get::<String>().is_ok_and(|kind| kind == "N")))
        };
        let columns = db.query_map(sql!(INDEX_COLUMNS, &index.schema, &index.name), plain)?;
        let (columns, unique) = (columns.into_iter().collect::<Option<_>>().unwrap_or_default(), rule != "D");
        table.indexes.push(Index {
            name: index.name,
            columns,
            unique,
            primary: rule == "P",
            constrains: unique,
            ..Index::default()
        });
    }
    table.parents = db.query_map(about(PARENTS), table_name)?;
    table.reactions.ordinary = has_own_triggers(db, name)? || db.exists(about(CASCADES))?;
    Ok(Some(table))
}

fn column(row: &mut Row) -> Result<Column> {
    let (name, is_nullable, is_identity): (String, bool, bool) = (row.get()?, row.get()?, row.get()?);
    // An identity column must take the source's values, or be refused.
    let generated = row.get::<String>()? == "A" && !is_identity;
    let (type_name, length, scale, code_page): (_, u32, i32, i32) =
        (table_name(row)?, row.get()?, row.get()?, row.get()?);
    let (units, counted): (Option<String>, Option<u32>) = (row.get()?, row.get()?);
    let typed = match TYPES.iter().find(|(known, _)| type_name.schema == "SYSIBM" && *known == type_name.name) {
        Some(&(_, code)) => {
            let length = if code == DECFLOAT { if length == 8 { 16 } else { 34 } } else { counted.unwrap_or(length) };
            let holds_bits = code_page == 0 && matches!(code, CHAR | VARCHAR | LONG_TEXT);
            typed(
                Described { sql_type: code, size: length as usize, digits: scale as i16 },
                holds_bits,
                units.as_deref(),
            )
        }
        None => {
            let declared = [&type_name.schema, &type_name.name].map(|part| quote(part)).join(".");
            Column { base: declared.clone(), declared, ..Column::of_kind("", Kind::Other) }
        }
    };
    Ok(Column { name, not_null: !is_nullable, generated, ..typed })
}

/// The column for a value of a query.
pub fn computed(described: Described) -> Column {
    let (sql_type, holds_bits) = match described.sql_type {
        BINARY => (CHAR, true),
        VARBINARY => (VARCHAR, true),
        LONG_BINARY => (BLOB, false),
        NUMERIC => (DECIMAL, false),
        FLOAT => (DOUBLE, false),
        // An expression's length says little about how long it may grow.
        CHAR => (VARCHAR, false),
        other => (other, false),
    };
    typed(Described { sql_type, size: described.size.max(1), ..described }, holds_bits, None)
}

fn typed(mut described: Described, holds_bits: bool, units: Option<&str>) -> Column {
    let Described { sql_type: code, size, digits } = described;
    let name = TYPES.iter().find(|(_, known)| *known == code).map_or("VARCHAR", |(name, _)| name);
    let is_graphic = matches!(code, GRAPHIC | VARGRAPHIC | DBCLOB);
    let units = units.filter(|_| !holds_bits).unwrap_or(if is_graphic { "CODEUNITS16" } else { "OCTETS" });
    let has_length = matches!(code, CHAR | VARCHAR | CLOB | BINARY | VARBINARY | BLOB | DECFLOAT) || is_graphic;
    let size = match code {
        DECIMAL => format!("({size},{digits})"),
        TIMESTAMP if digits != 6 => format!("({digits})"),
        _ if has_length => format!(
            "({})",
            [size.to_string()].into_iter().chain((units == "CODEUNITS32").then(|| units.to_owned())).join(" ")
        ),
        _ => String::new(),
    };
    if holds_bits {
        described.sql_type = [(CHAR, BINARY), (VARCHAR, VARBINARY)]
            .into_iter()
            .find(|pair| pair.0 == code)
            .map_or(LONG_BINARY, |pair| pair.1);
    }
    let kind = types::kind(described);
    Column {
        declared: format!("{name}{size}{}", if holds_bits { " FOR BIT DATA" } else { "" }),
        base: if matches!(kind, Kind::Text { .. }) { format!("{name} {units}") } else { name.to_owned() },
        type_id: described.sql_type as u32,
        modifier: has_length.then_some(described.size as i32),
        pads_blanks: holds_bits || matches!(kind, Kind::Text { .. }),
        ..Column::of_kind("", kind)
    }
}
