//! A connection through the `mysql` crate, which shares no code with the product's.

use mysql::consts::ColumnType;
use mysql::prelude::Queryable;
use mysql::{Column, Conn, OptsBuilder, Value};

use super::translate::translate;
use super::{exact_collation, is_mariadb};
use crate::session::{Cell, Row};

const BINARY: u16 = 63;

pub struct MySqlSession(Conn);

impl MySqlSession {
    pub(super) fn open(port: u16, database: &str) -> Result<Self, String> {
        let settings = format!(
            "SET NAMES utf8mb4 COLLATE {}, time_zone = '+00:00', lock_wait_timeout = 60, {} = 100000000,
             sql_mode = 'ANSI,STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES,NO_AUTO_VALUE_ON_ZERO'",
            exact_collation(),
            if is_mariadb() { "max_recursive_iterations" } else { "cte_max_recursion_depth" }
        );
        let options = OptsBuilder::new().ip_or_hostname(Some("127.0.0.1")).tcp_port(port).prefer_socket(false);
        let options =
            options.user(Some("root")).db_name(Some(database)).max_allowed_packet(Some(1 << 26)).init(vec![settings]);
        Conn::new(options).map(Self).map_err(|error| error.to_string())
    }

    /// Gives the rows of the last statement. One that begins with `/**/` is not translated.
    pub fn run(&mut self, script: &str) -> Result<Vec<Row>, String> {
        let statements = if script.starts_with("/**/") {
            vec![script.to_owned()]
        } else {
            translate(script, &mut |query| self.first(query))
        };
        statements.iter().try_fold(Vec::new(), |_, statement| {
            self.rows(statement).map_err(|error| format!("{error}\nas: {statement:.400}"))
        })
    }

    fn first(&mut self, query: &str) -> String {
        self.rows(query).unwrap().first().map(|row| row[0].to_string()).unwrap_or_default()
    }

    fn rows(&mut self, statement: &str) -> mysql::Result<Vec<Row>> {
        let (mut results, mut rows) = (self.0.query_iter(statement)?, Vec::new());
        while let Some(result) = results.iter() {
            let read = |row: mysql::Row| {
                row.columns().iter().zip(row.unwrap()).map(|(column, value)| cell(column, value)).collect()
            };
            rows = result.map(|row| row.map(read)).collect::<Result<_, _>>()?;
        }
        Ok(rows)
    }
}

fn cell(column: &Column, value: Value) -> Cell {
    use ColumnType::*;
    let Value::Bytes(bytes) = value else { return Cell::Null };
    let text = String::from_utf8_lossy(&bytes);
    match column.column_type() {
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => Cell::real(text.parse().unwrap()),
        MYSQL_TYPE_NEWDECIMAL
        | MYSQL_TYPE_JSON
        | MYSQL_TYPE_DATE
        | MYSQL_TYPE_TIME
        | MYSQL_TYPE_DATETIME
        | MYSQL_TYPE_TIMESTAMP => Cell::Text(text.into()),
        kind if kind.is_numeric_type() => text.parse().map_or_else(|_| Cell::Text(text.to_string()), Cell::Integer),
        _ if column.character_set() == BINARY => Cell::blob(&bytes),
        _ => Cell::Text(text.into()),
    }
}
