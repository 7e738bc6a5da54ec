//! Messages for people, in IBMSNAP_CAPTRACE and IBMSNAP_APPLYTRACE.

use super::Schema;
use crate::engine::{Session, Sql};
use crate::{Code, Result, sql};
use jiff::Timestamp;

const LENGTH: usize = 1024;

/// Logs the message, and returns the statement that stores it.
pub fn capture(schema: &Schema, code: Code, message: &str) -> Sql {
    code.log(message);
    store(schema, None, code, message)
}

/// Logs the message, and returns the statement that stores it.
pub fn apply(schema: &Schema, qualifier: &str, code: Code, message: &str) -> Sql {
    code.log(message);
    store(schema, Some(qualifier), code, message)
}

/// An Apply's message has a qualifier. By itself it is for an error that ends the program, which prints it then.
pub fn store(schema: &Schema, qualifier: Option<&str>, code: Code, message: &str) -> Sql {
    let text = storable(&format!("{code} {message}"), LENGTH);
    match qualifier {
        Some(qualifier) => sql!(
            schema.sql("INSERT INTO ASN.IBMSNAP_APPLYTRACE VALUES (?, {NOW}, ?, ?)"),
            qualifier,
            code.severity(),
            text
        ),
        None => sql!(
            schema.sql("INSERT INTO ASN.IBMSNAP_CAPTRACE (OPERATION, DESCRIPTION) VALUES (?, ?)"),
            code.severity(),
            text
        ),
    }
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
