//! The staging table and the triggers of one Db2 table.

use crate::log::staged::SIGNALS;
use capply_sql::control::Schema;
use capply_sql::control::registration::Registration;
use capply_sql::data::{Column, Index, Kind, Table, TableName, quote};
use capply_sql::engine::odbc::db2::{self, CAPTURE_TRIGGER, TRANSACTION_ID, UTC_NOW};
use itertools::Itertools;

pub const LEAVES: char = 'V';
pub const ARRIVES: char = 'W';

pub fn stage(schema: &Schema, source: i64) -> TableName {
    schema.table(&format!("CAPPLY_STAGE_{source}"))
}

pub fn sequence(schema: &Schema) -> TableName {
    schema.table("CAPPLY_SEQUENCE")
}

pub fn trigger_prefix(source: i64) -> String {
    format!("{CAPTURE_TRIGGER}{source}_")
}

pub fn create_stage(schema: &Schema, source: i64, values: &[Column]) -> Vec<String> {
    let (table, dialect) = (stage(schema, source), schema.dialect());
    let ours = [
        ("SEQ", "BIGINT NOT NULL"),
        ("TXID", TRANSACTION_ID),
        ("STAMP", "TIMESTAMP NOT NULL"),
        ("OPERATION", "CHAR(1) NOT NULL"),
    ];
    let ours = ours.map(|(name, declared)| Column {
        name: name.to_owned(),
        declared: declared.to_owned(),
        ..Column::default()
    });
    let index = |suffix: &str, columns: &[&str]| {
        let columns = columns.iter().map(|&name| name.to_owned()).collect();
        dialect.create_index(&table, &Index { name: format!("{}${suffix}", table.name), columns, ..Index::default() })
    };
    let create = dialect
        .create_table(&Table { name: table.clone(), columns: [&ours, values].concat(), ..Table::default() }, &[]);
    vec![create, index("SEQ", &["SEQ"]), index("TXID", &["TXID", "SEQ"]), db2::make_volatile(&table)]
}

pub fn stage_signals(schema: &Schema) -> Vec<String> {
    let values =
        [("TIME", "TIMESTAMP"), ("TYPE", "VARCHAR(30)"), ("SUBTYPE", "VARCHAR(30)"), ("INPUT_IN", "VARCHAR(500)")];
    let column = |(at, (_, declared)): (usize, &(&str, &str))| Column {
        name: format!("NEW{at}"),
        declared: (*declared).to_owned(),
        ..Column::default()
    };
    let staged =
        values.iter().enumerate().map(|(at, (name, _))| (format!("NEW{at}"), format!("N.SIGNAL_{name}"))).collect_vec();
    let trigger = Trigger {
        role: "I",
        event: "INSERT",
        operation: 'I',
        condition: Some("N.SIGNAL_STATE = 'P'".to_owned()),
        staged,
        from: None,
    };
    let mut statements = create_stage(schema, SIGNALS, &values.iter().enumerate().map(column).collect_vec());
    statements.push(trigger.create(schema, SIGNALS, &schema.table("IBMSNAP_SIGNAL")));
    statements
}

pub struct Definition<'a> {
    pub source: &'a Registration,
    pub table: &'a Table,
    /// An older trigger may have changed the row again before ours fires, and no trigger is shown an XML value.
    pub rereads_row: bool,
}

struct Trigger {
    role: &'static str,
    event: &'static str,
    operation: char,
    condition: Option<String>,
    /// Each column of the stage, with its value.
    staged: Vec<(String, String)>,
    from: Option<String>,
}

impl Definition<'_> {
    /// Numbers are staged at their widest and texts cut to their length, so that widening a column fails no
    /// statement. Capture notices the change before it reads a row.
    pub fn stage_columns(&self) -> Vec<Column> {
        let staged = |(name, column): (String, &Column)| match column.kind {
            Kind::Integer { .. } => Column { declared: "BIGINT".to_owned(), ..column.plain(&name) },
            Kind::Decimal { digits: Some((_, scale)) } => {
                Column { declared: format!("DECIMAL(31,{scale})"), ..column.plain(&name) }
            }
            _ => column.plain(&name),
        };
        self.columns("NEW").chain(self.columns("OLD")).map(staged).collect()
    }

    /// A row whose key changes is staged twice, by two triggers: see `moves`.
    pub fn triggers(&self, schema: &Schema) -> Vec<String> {
        let key = &self.source.shape.key;
        let same = |left: &str, right: &str| {
            key.iter().map(|name| format!("{left}.{0} = {right}.{0}", quote(name))).join(" AND ")
        };
        let (stays, moves) = ((!key.is_empty()).then(|| same("O", "N")), Some(format!("NOT ({})", same("O", "N"))));
        let value = |row: &str, (name, column): (String, &Column)| match format!("{row}.{}", quote(&column.name)) {
            value if column.pads_blanks && !db2::is_large(column) => {
                (name, format!("CAST({value} AS {})", column.declared))
            }
            value => (name, value),
        };
        let trigger = |role, event, operation, condition| {
            let new = self
                .columns("NEW")
                .filter(|_| !matches!(operation, 'D' | LEAVES))
                .map(|column| value(if self.rereads_row { "T" } else { "N" }, column));
            let old = self.columns("OLD").filter(|_| operation != 'I').map(|column| value("O", column));
            let from = (self.rereads_row && !matches!(operation, 'D' | LEAVES))
                .then(|| format!("{} T WHERE {}", self.table.name.quoted(), same("T", "N")));
            Trigger { role, event, operation, condition, staged: new.chain(old).collect(), from }
        };
        let always =
            [trigger("I", "INSERT", 'I', None), trigger("D", "DELETE", 'D', None), trigger("U", "UPDATE", 'U', stays)];
        let keyed = [trigger("V", "UPDATE", LEAVES, moves.clone()), trigger("W", "UPDATE", ARRIVES, moves)];
        let triggers = always.into_iter().chain(keyed.into_iter().filter(|_| !key.is_empty()));
        triggers.map(|trigger| trigger.create(schema, self.source.id, &self.table.name)).collect()
    }

    fn columns(&self, image: &'static str) -> impl Iterator<Item = (String, &Column)> {
        let shape = &self.source.shape;
        let columns = shape.logged().enumerate().filter_map(|(at, name)| Some((at, self.table.column(name)?)));
        columns
            .filter(move |(_, column)| image == "NEW" || (shape.has_before_image(&column.name) && !db2::is_xml(column)))
            .map(move |(at, column)| (format!("{image}{at}"), column))
    }
}

impl Trigger {
    fn create(self, schema: &Schema, source: i64, table: &TableName) -> String {
        let Self { role, event, operation, condition, staged, from } = self;
        let name = TableName::new(schema.table("").schema, trigger_prefix(source) + role).quoted();
        let rows = [(event != "INSERT").then_some("OLD AS O"), (event != "DELETE").then_some("NEW AS N")]
            .into_iter()
            .flatten()
            .join(" ");
        let (columns, values): (Vec<_>, Vec<_>) = staged.into_iter().unzip();
        let values =
            format!("NEXT VALUE FOR {}, {UTC_NOW}, '{operation}', {}", sequence(schema).quoted(), values.join(", "));
        format!(
            "CREATE TRIGGER {name} AFTER {event} ON {} REFERENCING {rows} FOR EACH ROW MODE DB2SQL{}
    INSERT INTO {} (SEQ, STAMP, OPERATION, {}) {}",
            table.quoted(),
            condition.map(|condition| format!(" WHEN ({condition})")).unwrap_or_default(),
            stage(schema, source).quoted(),
            columns.join(", "),
            from.map_or(format!("VALUES ({values})"), |from| format!("SELECT {values} FROM {from}")),
        )
    }
}
