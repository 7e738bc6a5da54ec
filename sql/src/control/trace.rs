//! Messages for people, in IBMSNAP_CAPTRACE and IBMSNAP_APPLYTRACE.

use super::Schema;
use crate::engine::{Session, Sql};
use crate::{Result, sql};
use jiff::Timestamp;

const LENGTH: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub enum Level {
    Info,
    Warning,
    Error,
    /// An error that ends the program, which prints it then.
    Fatal,
}

impl Level {
    /// Writes the message to the program's log, and gives the word for the table.
    fn log(self, message: &str) -> &'static str {
        match self {
            Self::Info => tracing::info!("{message}"),
            Self::Warning => tracing::warn!("{message}"),
            Self::Error => tracing::error!("{message}"),
            Self::Fatal => {}
        }
        ["INFO", "WARNING", "ERROR", "ERROR"][self as usize]
    }
}

/// Logs the message, and returns the statement that stores it.
pub fn capture(schema: &Schema, level: Level, message: &str) -> Sql {
    let insert = schema.sql("INSERT INTO ASN.IBMSNAP_CAPTRACE (OPERATION, DESCRIPTION) VALUES (?, ?)");
    sql!(insert, level.log(message), storable(message, LENGTH))
}

/// Logs the message, and returns the statement that stores it.
pub fn apply(schema: &Schema, qualifier: &str, level: Level, message: &str) -> Sql {
    let insert = schema.sql("INSERT INTO ASN.IBMSNAP_APPLYTRACE VALUES (?, {NOW}, ?, ?)");
    sql!(insert, qualifier, level.log(message), storable(message, LENGTH))
}

/// `rows` is a table and a condition that ends with a time column.
pub fn delete_older(db: &mut dyn Session, schema: &Schema, rows: &str, cutoff: Timestamp) -> Result<()> {
    // Looking first takes no write lock.
    if db.exists(sql!(schema.sql(&format!("SELECT 1 FROM ASN.{rows} < ? LIMIT 1")), cutoff))? {
        db.execute(sql!(schema.sql(&format!("DELETE FROM ASN.{rows} < ?")), cutoff))?;
    }
    Ok(())
}

/// Makes a message fit a text column of any engine.
pub fn storable(message: &str, bytes: usize) -> String {
    message[..message.floor_char_boundary(bytes)].replace('\0', "?")
}

/// A count for one of IBM's INTEGER columns.
pub fn capped(count: u64) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}
