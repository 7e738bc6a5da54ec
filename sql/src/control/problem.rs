//! The error that is holding up a Capture or a set now. It has the name of that job's lease.

use super::Schema;
use crate::engine::{Session, Sql};
use crate::{Error, ErrorKind, Result, sql};

#[derive(Clone, Debug)]
pub struct Problem {
    pub error: Error,
    /// How many attempts have failed in a row.
    pub attempts: i64,
}

pub fn read(db: &mut dyn Session, schema: &Schema, name: &str) -> Result<Option<Problem>> {
    let query = schema.sql("SELECT LASTING, CAUSE, REMEDY, ATTEMPTS FROM ASN.CAPPLY_PROBLEM WHERE NAME = ?");
    db.query_first(sql!(query, name), |row| {
        let error = Error::new(if row.get()? { ErrorKind::Setup } else { ErrorKind::Outage }, row.get::<String>()?);
        Ok(Problem { error: row.get::<Option<String>>()?.into_iter().fold(error, Error::fix), attempts: row.get()? })
    })
}

/// Tells whether the error is news, rather than the same one again.
pub fn record(db: &mut dyn Session, schema: &Schema, name: &str, error: &Error) -> Result<bool> {
    let known = read(db, schema, name)?;
    let statement = match known {
        Some(_) => {
            "UPDATE ASN.CAPPLY_PROBLEM SET CAUSE = ?, REMEDY = ?, LASTING = ?, ATTEMPTS = ATTEMPTS + 1 WHERE NAME = ?"
        }
        None => "INSERT INTO ASN.CAPPLY_PROBLEM (CAUSE, REMEDY, LASTING, NAME, ATTEMPTS) VALUES (?, ?, ?, ?, 1)",
    };
    let cause = super::trace::storable(error.cause(), 4000);
    db.execute(sql!(schema.sql(statement), &cause, error.remedy(), error.is_lasting(), name))?;
    Ok(known.is_none_or(|known| known.error.cause() != cause))
}

pub fn clear(schema: &Schema, name: &str) -> Sql {
    sql!(schema.sql("DELETE FROM ASN.CAPPLY_PROBLEM WHERE NAME = ?"), name)
}
