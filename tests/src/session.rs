//! One connection to any engine, giving values in a form that compares across engines.

use std::fmt;
use std::path::Path;

use postgres::types::Type;
use postgres::{NoTls, SimpleQueryMessage};
use rusqlite::types::ValueRef;

use crate::db2::Db2Session;
use crate::mysql::MySqlSession;
use crate::poll::PATIENCE;

/// Neither output nor commits depend on a server's defaults, and control tables have the same bare names as on SQLite.
const POSTGRES_OPTIONS: &str = "-c search_path=public,asn -c DateStyle=ISO,YMD -c TimeZone=UTC -c bytea_output=hex \
    -c standard_conforming_strings=on -c IntervalStyle=postgres -c extra_float_digits=3 \
    -c client_min_messages=error -c lock_timeout=60s -c synchronous_commit=local";

/// A value as SQLite stores it. PostgreSQL's values are mapped by the documented type table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    Null,
    Integer(i64),
    /// The shortest digits that give the same float back.
    Real(String),
    Text(String),
    /// In hexadecimal.
    Blob(String),
}

pub type Row = Vec<Cell>;

impl Cell {
    pub(crate) fn real(value: f64) -> Self {
        if value.is_nan() { Self::Text("NaN".into()) } else { Self::Real(format!("{value:?}")) }
    }

    pub(crate) fn blob(bytes: &[u8]) -> Self {
        Self::Blob(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    fn from_postgres(text: Option<&str>, kind: &Type) -> Self {
        let Some(text) = text else { return Self::Null };
        match *kind {
            Type::INT2 | Type::INT4 | Type::INT8 => Self::Integer(text.parse().unwrap()),
            Type::BOOL => Self::Integer((text == "t").into()),
            Type::FLOAT4 | Type::FLOAT8 => Self::real(text.parse().unwrap()),
            Type::BYTEA => Self::Blob(text["\\x".len()..].into()),
            _ => Self::Text(text.into()),
        }
    }

    fn from_sqlite(value: ValueRef) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(value) => Self::Integer(value),
            ValueRef::Real(value) => Self::real(value),
            ValueRef::Text(bytes) => Self::Text(String::from_utf8_lossy(bytes).into()),
            ValueRef::Blob(bytes) => Self::blob(bytes),
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => out.write_str("NULL"),
            Self::Integer(value) => value.fmt(out),
            Self::Real(text) | Self::Text(text) | Self::Blob(text) => out.write_str(text),
        }
    }
}

pub enum Session {
    Postgres(Box<postgres::Client>),
    Sqlite(rusqlite::Connection),
    Db2(Db2Session),
    MySql(Box<MySqlSession>),
}

impl Session {
    pub fn postgres(port: u16, database: &str) -> Result<Self, String> {
        let mut config = postgres::Config::new();
        config.host("127.0.0.1").port(port).user("postgres").dbname(database).options(POSTGRES_OPTIONS);
        Ok(Self::Postgres(Box::new(config.connect(NoTls).map_err(describe)?)))
    }

    pub fn sqlite(file: &Path) -> Result<Self, String> {
        let connection = rusqlite::Connection::open(file).map_err(describe)?;
        connection.busy_timeout(PATIENCE).map_err(describe)?;
        connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL").map_err(describe)?;
        Ok(Self::Sqlite(connection))
    }

    pub fn try_run(&mut self, sql: &str) -> Result<(), String> {
        match self {
            Self::Postgres(client) => client.batch_execute(sql).map_err(describe),
            Self::Sqlite(connection) => connection.execute_batch(sql).map_err(describe),
            Self::Db2(session) => session.run(sql).map(drop),
            Self::MySql(session) => session.run(sql).map(drop),
        }
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        accepted(self.try_run(sql), sql);
    }

    /// Opens a transaction that will write.
    #[track_caller]
    pub fn begin(&mut self) {
        self.run(if matches!(self, Self::Sqlite(_)) { "BEGIN IMMEDIATE" } else { "BEGIN" });
    }

    #[track_caller]
    pub fn transaction(&mut self, sql: &str) {
        self.begin();
        self.run(&format!("{sql}; COMMIT"));
    }

    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<Row>, String> {
        match self {
            Self::Postgres(client) => postgres_rows(client, sql).map_err(describe),
            Self::Sqlite(connection) => sqlite_rows(connection, sql).map_err(describe),
            Self::Db2(session) => session.run(sql),
            Self::MySql(session) => session.run(sql),
        }
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<Row> {
        accepted(self.try_rows(sql), sql)
    }

    /// Each row as its values with `|` between them.
    #[track_caller]
    pub fn lines(&mut self, sql: &str) -> Vec<String> {
        self.rows(sql).iter().map(|row| row.iter().map(Cell::to_string).collect::<Vec<_>>().join("|")).collect()
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> i64 {
        let answer = self.lines(sql).concat();
        accepted(answer.parse().map_err(|_| format!("{answer:?} is not a number")), sql)
    }
}

fn postgres_rows(client: &mut postgres::Client, sql: &str) -> Result<Vec<Row>, postgres::Error> {
    let statement = client.prepare(sql)?;
    let cells = |row: &postgres::SimpleQueryRow| {
        statement
            .columns()
            .iter()
            .enumerate()
            .map(|(at, column)| Cell::from_postgres(row.get(at), column.type_()))
            .collect()
    };
    let rows = client.simple_query(sql)?.into_iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(cells(&row)),
        _ => None,
    });
    Ok(rows.collect())
}

fn sqlite_rows(connection: &rusqlite::Connection, sql: &str) -> rusqlite::Result<Vec<Row>> {
    let mut statement = connection.prepare(sql)?;
    let width = statement.column_count();
    statement.query_map([], |row| (0..width).map(|at| row.get_ref(at).map(Cell::from_sqlite)).collect())?.collect()
}

#[track_caller]
fn accepted<T>(result: Result<T, String>, sql: &str) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}\nin: {sql:.600}"),
    }
}

fn describe(error: impl std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}
