use super::types::{self, FAMILY, INDEXED_CHARACTERS, capacity, is_same_or_wider, is_utf8};
use super::{Flavor, catalog, cell, lexer};
use crate::data::{
    Batch, Column, Encoding, Field, HAS_NUL, Index, Kind, Misfit, Table, TableName, Value, ZERO_DATE, quote,
};
use crate::engine::dialect::{quoted_list, verb_of};
use crate::engine::{Capabilities, Carriage, ControlTypes, Dialect, Sql, Usage, ViewFunctions};
use itertools::Itertools;

pub struct MySqlDialect(pub(super) Flavor);

impl Dialect for MySqlDialect {
    fn name(&self) -> &'static str {
        self.0.pick("MariaDB", "MySQL")
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            schemas: true,
            single_writer: false,
            ignores_case: true,
            omits_unchanged: true,
            bounded_log: false,
            // MySQL has them too, but does not tell where in the binlog one falls.
            snapshots: self.0 == Flavor::MariaDb,
            names_rows: true,
            checks_at_statement_end: false,
            name_bytes: 64,
            columns: 1017,
        }
    }

    fn control_types(&self) -> ControlTypes<'_> {
        let (bytes, now) = ("VARBINARY(128)", "(UTC_TIMESTAMP(6))");
        ControlTypes { bytes, timestamp: "DATETIME(6)", text: "LONGTEXT", name: "VARCHAR(128)", now }
    }

    fn view_functions(&self) -> Option<ViewFunctions> {
        let age = "ROUND(TIMESTAMPDIFF(MICROSECOND, #, UTC_TIMESTAMP(6)) / 1000000, 3)";
        Some(ViewFunctions { hex: "HEX(#)", without_zeros: "TRIM(LEADING '0' FROM #)", age })
    }

    fn fold(&self, name: &str) -> String {
        name.to_owned()
    }

    fn literal(&self, value: &Value<'_>) -> String {
        match value {
            Value::Null | Value::Boolean(_) | Value::Integer(_) => value.to_string(),
            Value::Float(number) if number.is_finite() => format!("{number:e}"),
            Value::Decimal(number) if cell::is_number(number.as_bytes()) => number.to_string(),
            Value::Bytes(bytes) => format!("X'{}'", hex::encode(bytes)),
            _ => lexer::string(&value.to_string()),
        }
    }

    fn lexicon(&self) -> &'static dyn sqlparser::dialect::Dialect {
        &lexer::Lexicon
    }

    fn commits_ddl(&self) -> bool {
        true
    }

    fn script_opening(&self) -> Vec<String> {
        ["SET foreign_key_checks = 0", self.begin()].map(str::to_owned).into()
    }

    fn change_one_row(&self, table: &TableName, assignments: Option<&str>, row: &[(&Column, &Value<'_>)]) -> String {
        let same = |&(column, value): &(&Column, &Value<'_>)| {
            cell::is_exactly([&quote(&column.name), &self.typed_literal(value, column)], column)
        };
        format!("{} WHERE {} LIMIT 1", verb_of(&table.quoted(), assignments), row.iter().map(same).join(" AND "))
    }

    /// `decode` gives a TIMESTAMP an offset, which the server does not read.
    fn typed_literal(&self, value: &Value<'_>, column: &Column) -> String {
        match (value, column.kind) {
            (Value::Text(text), Kind::Temporal { .. }) => lexer::string(text.strip_suffix("+00").unwrap_or(text)),
            (Value::Text(text), Kind::Integer { .. } | Kind::Decimal { .. }) if cell::is_number(text.as_bytes()) => {
                text.to_string()
            }
            _ => self.literal(value),
        }
    }

    fn schemas_are_databases(&self) -> bool {
        true
    }

    fn respell(&self, statement: String) -> String {
        statement.replace(" AS BIGINT)", " AS SIGNED)")
    }

    fn settle(&self, misfit: Misfit, column: &Column) -> Option<String> {
        let name = quote(&column.name);
        match misfit {
            ZERO_DATE => Some(format!("CASE WHEN YEAR({name}) * MONTH({name}) * DAY({name}) > 0 THEN {name} END")),
            HAS_NUL => Some(format!("REPLACE({name}, CHAR(0 USING ascii), '')")),
            _ => None,
        }
    }

    fn same_rows(&self, aliases: [&str; 2], columns: &[&Column], is_key: bool) -> String {
        let same = |column: &&Column| {
            let [one, other] = aliases.map(|alias| format!("{alias}.{}", quote(&column.name)));
            if is_key { format!("{one} = {other}") } else { cell::is_exactly([&one, &other], column) }
        };
        columns.iter().map(same).join(" AND ")
    }

    fn begin(&self) -> &'static str {
        "BEGIN"
    }

    fn lock_out_writers(&self, table: &TableName) -> Option<String> {
        Some(format!("LOCK TABLES {} READ", table.quoted()))
    }

    fn stamp(&self, table: &TableName) -> Option<Sql> {
        Some(catalog::stamp(table))
    }

    fn own_rows(&self, table: &TableName, _partitioned: bool) -> String {
        table.quoted()
    }

    fn truncate(&self, table: &TableName) -> String {
        format!("TRUNCATE TABLE {}", table.quoted())
    }

    fn type_for(&self, kind: Kind, usage: Usage) -> String {
        types::type_for(kind, usage, self.0)
    }

    fn stored_as(&self, column: &Column) -> Column {
        types::stored_as(column, self.0)
    }

    fn restore(&self, expression: &str, column: &Column) -> String {
        if column.base == "json" { format!("CAST({expression} AS JSON)") } else { expression.to_owned() }
    }

    fn carriage(&self, source: &Column, target: &Column, _alike: bool) -> Carriage {
        let prints_alike = source.kind == target.kind || !matches!(source.kind, Kind::Temporal { .. });
        let keeps_blanks = source.pads_blanks || !target.pads_blanks;
        match target.kind {
            _ if source.type_id == FAMILY && is_same_or_wider(source, target) && prints_alike && keeps_blanks => {
                Carriage::Verbatim(Encoding::Binary)
            }
            // FLOAT(M,D) rounds in silence.
            Kind::Float { .. } if target.declared.contains(',') => Carriage::Unsafe,
            // The server reads the text, and refuses what is not of the type.
            Kind::Other if !matches!(source.kind, Kind::Text { .. } | Kind::Any | Kind::Other) => Carriage::Unsafe,
            _ => Carriage::Converted,
        }
    }

    fn neutral_encoding(&self) -> Encoding {
        Encoding::Text
    }

    fn select(&self, expression: &str, Field { column, encoding }: &Field) -> String {
        match column.kind {
            // Only a DOUBLE without a scale prints all its digits.
            Kind::Float { .. } => format!("({expression}) * 1e0"),
            _ if matches!(&column.base[..], "bit" | "year") || column.declared.ends_with(" zerofill") => {
                format!("({expression}) + 0")
            }
            _ if *encoding == Encoding::Binary && !is_utf8(column) => format!("CAST({expression} AS BINARY)"),
            _ => expression.to_owned(),
        }
    }

    fn decode<'a>(&self, cell: &'a [u8], field: &Field) -> Result<Value<'a>, Misfit> {
        cell::decode(cell, &field.column)
    }

    fn encode(&self, value: &Value<'_>, field: &Field, batch: &mut Batch) -> Result<(), Misfit> {
        cell::encode(value, &field.column, batch)
    }

    fn payload<'a>(&self, cell: &'a [u8]) -> &'a [u8] {
        cell
    }

    fn define_column(&self, column: &Column) -> String {
        let collation = column.collation.iter().map(|collation| format!(" COLLATE {collation}")).join("");
        let null = if column.not_null { "NOT NULL" } else { "NULL" };
        // On some servers a TIMESTAMP without a default is set to the time of each update.
        let is_automatic = column.not_null && column.declared.to_ascii_lowercase().starts_with("timestamp");
        let default = if is_automatic { " DEFAULT '1970-01-01 00:00:01'" } else { "" };
        format!("{} {}{collation} {null}{default}", quote(&column.name), column.declared)
    }

    fn create_table(&self, table: &Table, key: &[String]) -> String {
        let define = |column: &Column| {
            self.define_column(&Column { not_null: column.not_null || key.contains(&column.name), ..column.clone() })
        };
        let part = |name: &String| key_part(name, table.column(name), key.len());
        let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.iter().map(part).join(", ")));
        let items = table.columns.iter().map(define).chain(key).join(", ");
        format!("CREATE TABLE {} ({items}){}", table.name.quoted(), self.table_options())
    }

    fn table_options(&self) -> String {
        format!(" ENGINE = InnoDB ROW_FORMAT = DYNAMIC COLLATE = {}", self.0.exact_collation())
    }

    fn is_wider(&self, wide: &Column, narrow: &Column) -> bool {
        is_same_or_wider(narrow, wide) && !is_same_or_wider(wide, narrow)
    }

    fn add_column(&self, table: &TableName, column: &Column, value: &Value<'_>) -> String {
        let is_long = ["text", "blob", "json"]
            .iter()
            .any(|name| column.declared.split([' ', '(']).next().is_some_and(|base| base.ends_with(name)));
        let default = match value {
            Value::Null => String::new(),
            // MySQL gives a long string no default but an expression, and in our mode misreads a quote in one.
            Value::Text(text) if is_long => format!(" DEFAULT (CONVERT(X'{}' USING utf8mb4))", hex::encode(&**text)),
            _ if is_long => format!(" DEFAULT ({})", self.literal(value)),
            _ => format!(" DEFAULT {}", self.typed_literal(value, column)),
        };
        let definition = self.define_column(&Column { not_null: false, ..column.clone() });
        format!("ALTER TABLE {} ADD COLUMN {definition}{default}", table.quoted())
    }

    fn rename_table(&self, table: &TableName, new: &str) -> String {
        format!("ALTER TABLE {} RENAME TO {}", table.quoted(), TableName::new(&table.schema, new).quoted())
    }

    fn create_index(&self, table: &TableName, index: &Index) -> String {
        let by_columns = format!("({})", quoted_list(&index.columns));
        let definition = if index.definition.is_empty() { &by_columns } else { &index.definition };
        let (sort, parts) = definition.split_at(definition.find('(').unwrap_or(0));
        let unique = if index.unique { "UNIQUE " } else { "" };
        format!("CREATE {unique}{sort}INDEX {} ON {} {parts}", quote(&index.name), table.quoted())
    }

    /// The rows are then stored in that order, and need no other index.
    fn create_range_index(&self, table: &TableName, column: &str) -> Vec<String> {
        vec![format!("ALTER TABLE {} ADD PRIMARY KEY ({column})", table.quoted())]
    }
}

/// A long string is indexed by its beginning.
pub(super) fn key_part(name: &str, column: Option<&Column>, parts: usize) -> String {
    match column.and_then(|column| capacity(&column.base)) {
        Some(bytes) => format!("{}({})", quote(name), (u64::from(INDEXED_CHARACTERS) / parts as u64).min(bytes / 4)),
        None => quote(name),
    }
}
