//! CAPPLY_REVISION: the definitions as they were after each change.

use super::Schema;
use super::trace::storable;
use crate::engine::{Session, Sql};
use crate::{Result, sql};
use jiff::Timestamp;

const KEPT: i64 = 500;
/// A text is stored in pieces, since some engines limit a value, and others a statement.
const PIECE_BYTES: usize = 4000;

pub struct Revision {
    pub number: i64,
    pub made: Timestamp,
    pub author: String,
    /// The command that made it.
    pub cause: String,
    pub summary: String,
}

/// Oldest first.
pub fn list(db: &mut dyn Session, schema: &Schema) -> Result<Vec<Revision>> {
    let query = "SELECT REVISION, MADE, AUTHOR, CAUSE, SUMMARY FROM ASN.CAPPLY_REVISION WHERE PIECE = 0 ORDER BY 1";
    db.query_map(schema.sql(query), |row| {
        Ok(Revision {
            number: row.get()?,
            made: row.get()?,
            author: row.get()?,
            cause: row.get()?,
            summary: row.get()?,
        })
    })
}

pub fn latest(db: &mut dyn Session, schema: &Schema) -> Result<Option<i64>> {
    db.value(schema.sql("SELECT max(REVISION) FROM ASN.CAPPLY_REVISION"))
}

pub fn text(db: &mut dyn Session, schema: &Schema, number: i64) -> Result<Option<String>> {
    let query = schema.sql("SELECT DEFINITIONS FROM ASN.CAPPLY_REVISION WHERE REVISION = ? ORDER BY PIECE");
    let pieces = db.query_map(sql!(query, number), |row| row.get::<String>())?;
    Ok((!pieces.is_empty()).then(|| pieces.concat()))
}

impl Revision {
    /// Stores it, and deletes those that are now too old.
    pub fn insert(&self, schema: &Schema, mut text: &str) -> Vec<Sql> {
        let insert = schema.sql("INSERT INTO ASN.CAPPLY_REVISION VALUES (?, ?, ?, ?, ?, ?, ?)");
        let (author, cause, summary) =
            (storable(&self.author, 128), storable(&self.cause, 128), storable(&self.summary, 256));
        let mut statements = Vec::new();
        while !text.is_empty() {
            // No piece ends in a blank, which a driver may take for padding.
            let most = &text[..text.floor_char_boundary(PIECE_BYTES)];
            let piece = Some(most.trim_end_matches(' ')).filter(|piece| !piece.is_empty()).unwrap_or(most);
            statements.push(sql!(&insert, self.number, statements.len(), self.made, &author, &cause, &summary, piece));
            text = &text[piece.len()..];
        }
        statements.push(sql!(schema.sql("DELETE FROM ASN.CAPPLY_REVISION WHERE REVISION <= ?"), self.number - KEPT));
        statements
    }
}
