//! IBMSNAP_UOW: what is known of each captured transaction.

use super::Schema;
use crate::data::{Position, Row, TableName};
use crate::engine::Session;
use crate::{Result, sql};
use jiff::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub time: Timestamp,
    pub id: Vec<u8>,
    pub user: Option<String>,
    /// For a transaction of an Apply's: its set's name and qualifier.
    pub token: Option<String>,
    pub qualifier: Option<String>,
}

/// What the transactions follow, and the last.
pub type Commits = (Position, Position);

pub fn within(db: &mut dyn Session, schema: &Schema, (after, through): Commits) -> Result<Vec<(Position, Unit)>> {
    let query = "SELECT IBMSNAP_COMMITSEQ, IBMSNAP_LOGMARKER, IBMSNAP_UOWID, IBMSNAP_AUTHID, IBMSNAP_AUTHTKN, IBMSNAP_APPLY_QUAL
                 FROM ASN.IBMSNAP_UOW WHERE IBMSNAP_COMMITSEQ > ? AND IBMSNAP_COMMITSEQ <= ?";
    let read = |row: &mut Row| {
        Ok((
            row.get()?,
            Unit { time: row.get()?, id: row.get()?, user: row.text()?, token: row.text()?, qualifier: row.text()? },
        ))
    };
    db.query_map(sql!(schema.sql(query), schema.position(after), schema.position(through)), read)
}

/// A CCD table has its times in its rows.
pub fn of_ccd(
    db: &mut dyn Session,
    schema: &Schema,
    ccd: &TableName,
    (after, through): Commits,
) -> Result<Vec<(Position, Unit)>> {
    let query = format!(
        "SELECT DISTINCT IBMSNAP_COMMITSEQ, IBMSNAP_LOGMARKER FROM {} WHERE IBMSNAP_COMMITSEQ > ? AND IBMSNAP_COMMITSEQ <= ?",
        ccd.quoted()
    );
    db.query_map(sql!(query, schema.position(after), schema.position(through)), |row| {
        Ok((row.get()?, Unit { time: row.get()?, ..Unit::default() }))
    })
}
