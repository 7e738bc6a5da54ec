//! The harness's own connection to Db2 or Derby, through ODBC. It needs a driver with 8-byte lengths.

use odbc_api::{Connection, ConnectionOptions, Cursor, CursorRow, DataType, Nullable, ResultSetMetadata};

use super::translate::{Step, translate};
use crate::session::{Cell, Row};

const BLOB: i16 = -98;
const BOOLEAN: i16 = 16;

pub struct Db2Session {
    connection: Connection<'static>,
    is_derby: bool,
    in_transaction: bool,
}

impl Db2Session {
    pub fn open(connection_string: &str) -> Result<Self, String> {
        let open = || {
            let environment = odbc_api::environment()?;
            let connection =
                environment.connect_with_connection_string(connection_string, ConnectionOptions::default())?;
            let is_derby = connection.database_management_system_name()? == "DB2/DERBY";
            Ok(Self { connection, is_derby, in_transaction: false })
        };
        let mut session = open().map_err(describe)?;
        if !session.is_derby {
            // Db2 would wait for ever.
            session.execute("SET CURRENT LOCK TIMEOUT 60")?;
        }
        Ok(session)
    }

    /// Runs statements in the SQL of the scenarios, and gives the rows of the last.
    pub(crate) fn run(&mut self, script: &str) -> Result<Vec<Row>, String> {
        let mut rows = Vec::new();
        for step in translate(script, self.is_derby) {
            match step {
                Step::Begin => self.set_in_transaction(true)?,
                Step::Commit => {
                    self.connection.commit().map_err(describe).and_then(|()| self.set_in_transaction(false))?
                }
                Step::Rollback => {
                    self.connection.rollback().map_err(describe)?;
                    self.set_in_transaction(false)?;
                }
                Step::Run(sql) => rows = self.execute(&sql).map_err(|error| format!("{error}\nsent as: {sql:.600}"))?,
                Step::Try(sql) => drop(self.execute(&sql)),
            }
        }
        Ok(rows)
    }

    /// Runs one statement as it is.
    pub fn execute(&mut self, sql: &str) -> Result<Vec<Row>, String> {
        self.query(sql).map_err(describe)
    }

    fn set_in_transaction(&mut self, open: bool) -> Result<(), String> {
        self.in_transaction = open;
        self.connection.set_autocommit(!open).map_err(describe)
    }

    fn query(&mut self, sql: &str) -> Result<Vec<Row>, odbc_api::Error> {
        let Some(mut cursor) = self.connection.execute(sql, (), None)? else { return Ok(Vec::new()) };
        let numbers = 1..=cursor.num_result_cols()? as u16;
        let types = numbers.map(|number| cursor.col_data_type(number)).collect::<Result<Vec<_>, _>>()?;
        let mut rows = Vec::new();
        while let Some(mut row) = cursor.next_row()? {
            rows.push((1..).zip(&types).map(|(number, kind)| cell(&mut row, number, kind)).collect::<Result<_, _>>()?);
        }
        Ok(rows)
    }
}

impl Drop for Db2Session {
    fn drop(&mut self) {
        if self.in_transaction {
            self.connection.rollback().ok();
        }
    }
}

fn cell(row: &mut CursorRow, number: u16, kind: &DataType) -> Result<Cell, odbc_api::Error> {
    let mut bytes = Vec::new();
    let value = match kind.data_type().0 {
        // IBM's text for a DOUBLE may lack digits.
        _ if matches!(kind, DataType::Double | DataType::Float { .. }) => {
            let mut value = Nullable::<f64>::null();
            row.get_data(number, &mut value)?;
            value.into_opt().map(Cell::real)
        }
        -4..=-2 | BLOB => row.get_binary(number, &mut bytes)?.then(|| Cell::blob(&bytes)),
        code => row.get_text(number, &mut bytes)?.then(|| {
            let text = String::from_utf8_lossy(&bytes);
            match kind {
                DataType::SmallInt | DataType::Integer | DataType::BigInt => Cell::Integer(text.parse().unwrap()),
                DataType::Real => Cell::real(text.parse().unwrap()),
                _ if code == BOOLEAN => Cell::Integer((text == "1").into()),
                _ => Cell::Text(text.into()),
            }
        }),
    };
    Ok(value.unwrap_or(Cell::Null))
}

fn describe(error: odbc_api::Error) -> String {
    error.to_string()
}

/// From `db2://user[:password]@host:port/database?driver=path[&keyword=value]`. It ends with a semicolon.
pub fn connection_string(url: &str) -> String {
    let form = regex_lite::Regex::new(r"^db2://([^:@]+)(?::([^@]*))?@([^/]+):(\d+)/([^?]+)\?(.*)$").unwrap();
    let parts = form.captures(url).expect("a Db2 URL is db2://user[:password]@host:port/database?driver=path");
    let named = ["UID", "PWD", "HOSTNAME", "PORT", "DATABASE"].into_iter().zip(parts.iter().skip(1));
    let options = parts[6].split('&').filter_map(|option| option.split_once('='));
    let all = options.chain(named.filter_map(|(keyword, value)| Some((keyword, value?.as_str()))));
    let pairs = all.map(|(keyword, value)| format!("{keyword}={};", odbc_api::escape_attribute_value(&decode(value))));
    pairs.collect::<String>() + "PROTOCOL=TCPIP;"
}

fn decode(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        bytes.push(piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()).expect("hex digits follow %"));
        bytes.extend(piece[2..].bytes());
    }
    String::from_utf8_lossy(&bytes).into()
}
