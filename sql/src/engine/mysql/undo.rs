//! Gives the DDL in a transaction the all-or-nothing that the server does not.
//!
//! Before a statement runs, the one that takes it back is committed to a journal. The transaction's commit empties the
//! journal. A rollback runs it, and so does the next connection after a crash. Each entry harmlessly fails if its
//! statement never ran, because the name that it acts on was free before. A named lock, which ends with its
//! connection, says that the journal's owner is alive.

use super::connection::{Connection, LOCK_WAIT_SECONDS};
use super::lexer::{self, Quoting, after};
use crate::data::{TableName, quote};
use crate::{Error, ErrorKind, Result};

const JOURNAL: &str = "ASN.CAPPLY_DDL_UNDO";
const LOCK: &str = "'capply ddl'";
pub(super) const FORGET: &str = "DELETE FROM ASN.CAPPLY_DDL_UNDO";

/// A query that succeeds if the name which a statement brings in is taken, and what takes the statement back.
pub(super) struct Reversal(String, String);

impl Reversal {
    /// `None` if the statement can be repeated, or not be taken back.
    pub fn of(statement: &str) -> Option<Self> {
        let tokens = lexer::read(statement, Quoting::OURS);
        let any_row = |table: &TableName| format!("SELECT 1 FROM {} LIMIT 0", table.quoted());
        if let Some([name]) = after(&tokens, "CREATE DATABASE IF NOT EXISTS") {
            return Some(Self(format!("SHOW TABLES FROM {}", name.text), format!("DROP DATABASE {}", name.text)));
        }
        let (table, rest) = lexer::table(after(&tokens, "CREATE|ALTER TABLE")?, "")?;
        let (name, alter) = (table.quoted(), |how: String| format!("ALTER TABLE {} {how}", table.quoted()));
        let any_value = |column: &str| format!("SELECT {column} FROM {name} LIMIT 0");
        if tokens[0].is("CREATE") {
            Some(Self(any_row(&table), format!("DROP TABLE {name}")))
        } else if let Some([new, ..]) = after(rest, "ADD COLUMN") {
            Some(Self(any_value(&new.text), alter(format!("DROP COLUMN {}", new.text))))
        } else if let Some([old, _, new]) = after(rest, "RENAME COLUMN") {
            Some(Self(any_value(&new.text), alter(format!("RENAME COLUMN {} TO {}", new.text, old.text))))
        } else {
            let (new, _) = lexer::table(after(rest, "RENAME TO")?, "")?;
            Some(Self(any_row(&new), format!("ALTER TABLE {} RENAME TO {name}", new.quoted())))
        }
    }

    pub fn if_needed(self, connection: &mut Connection) -> Result<Option<String>> {
        Ok(attempt(connection, &self.0)?.is_none().then_some(self.1))
    }
}

/// The rows that the statement touched or gave. `None` if the server refuses it.
fn attempt(connection: &mut Connection, statement: &str) -> Result<Option<u64>> {
    match connection.run_alone(statement, &mut |_, _| Ok(())) {
        Err(error) if error.is_lasting() => Ok(None),
        outcome => outcome.map(|outcome| Some(outcome.count)),
    }
}

fn lock(connection: &mut Connection, seconds: u32) -> Result<bool> {
    connection.query(&format!("SELECT GET_LOCK({LOCK}, {seconds})"))?[0].flag()
}

fn is_there(connection: &mut Connection) -> Result<bool> {
    match connection.execute(&format!("SELECT 1 FROM {JOURNAL} LIMIT 0")) {
        Err(error) if error.is_lasting() => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// Outside a transaction, as are the rest.
pub(super) fn open(connection: &mut Connection) -> Result<()> {
    if !lock(connection, LOCK_WAIT_SECONDS)? {
        return Err(Error::new(ErrorKind::Outage, "another capply is changing tables on this server"));
    }
    if is_there(connection)? {
        return roll_back(connection).and(Err(Error::stale("a change of tables that was cut short has been undone")));
    }
    let is_first = attempt(connection, "CREATE DATABASE ASN")?.is_some();
    let columns = "STEP INT AUTO_INCREMENT PRIMARY KEY, REVERSAL LONGTEXT CHARACTER SET utf8mb4 NOT NULL";
    connection.execute(&format!("CREATE TABLE {JOURNAL} ({columns}) ENGINE = InnoDB"))?;
    if is_first { record(connection, &format!("DROP DATABASE {}", quote("ASN"))) } else { Ok(()) }
}

pub(super) fn record(connection: &mut Connection, reversal: &str) -> Result<()> {
    connection.execute(&format!("INSERT INTO {JOURNAL} (REVERSAL) VALUES ({})", lexer::string(reversal))).map(drop)
}

/// Runs what the journal holds, last first, and puts it away. It drops nothing that has come into use.
pub(super) fn roll_back(connection: &mut Connection) -> Result<()> {
    let mut databases = Vec::new();
    for mut row in connection.query(&format!("SELECT STEP, REVERSAL FROM {JOURNAL} ORDER BY STEP DESC"))? {
        let (step, reversal): (i64, String) = (row.get()?, row.get()?);
        let contents = reversal.strip_prefix("DROP TABLE ").map(|table| format!("SELECT 1 FROM {table} LIMIT 1"));
        if let Some(database) = reversal.strip_prefix("DROP DATABASE ") {
            databases.push(database.to_owned());
        } else if contents.map_or(Ok(Some(0)), |query| attempt(connection, &query))? == Some(0) {
            attempt(connection, &reversal)?;
        }
        connection.execute(&format!("{FORGET} WHERE STEP = {step}"))?;
    }
    connection.execute(&format!("DROP TABLE {JOURNAL}"))?;
    databases.iter().try_for_each(|database| drop_if_empty(connection, database))?;
    connection.execute(&format!("DO RELEASE_LOCK({LOCK})")).map(drop)
}

/// The name is quoted.
pub(super) fn drop_if_empty(connection: &mut Connection, database: &str) -> Result<()> {
    let name = lexer::read(database, Quoting::OURS).first().and_then(lexer::name).unwrap_or_default();
    let routines = format!("SELECT 1 FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = {}", lexer::string(&name));
    if attempt(connection, &format!("SHOW TABLES FROM {database}"))? == Some(0)
        && connection.query(&routines)?.is_empty()
    {
        attempt(connection, &format!("DROP DATABASE {database}"))?;
    }
    Ok(())
}

/// Undoes what a program has left half done, if it has ended.
pub(super) fn recover(connection: &mut Connection) -> Result<()> {
    if !(is_there(connection)? && lock(connection, 0)?) {
        return Ok(());
    }
    if is_there(connection)? {
        roll_back(connection)
    } else {
        connection.execute(&format!("DO RELEASE_LOCK({LOCK})")).map(drop)
    }
}
