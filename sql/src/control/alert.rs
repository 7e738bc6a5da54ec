//! CAPPLY_ALERT: each time that a condition of the monitor's has held.

use super::{Schema, trace};
use crate::engine::{Session, Sql};
use crate::{Result, sql};
use jiff::{SignedDuration, Timestamp};

const HISTORY: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Debug)]
pub struct Alert {
    pub id: i64,
    pub condition: String,
    pub subject: String,
    pub started: Timestamp,
    pub cleared: Option<Timestamp>,
    pub description: String,
    /// How many of its two notices have been sent.
    pub notified: i32,
}

/// Those that have a notice to come, oldest first.
pub fn open(db: &mut dyn Session, schema: &Schema) -> Result<Vec<Alert>> {
    let query = "SELECT ALERT_ID, CONDITION_NAME, SUBJECT, STARTED, CLEARED, DESCRIPTION, NOTIFIED FROM ASN.CAPPLY_ALERT WHERE NOTIFIED < 2 ORDER BY STARTED";
    db.query_map(schema.sql(query), |row| {
        Ok(Alert {
            id: row.get()?,
            condition: row.get()?,
            subject: row.get()?,
            started: row.get()?,
            cleared: row.get()?,
            description: row.get()?,
            notified: row.get()?,
        })
    })
}

impl Alert {
    pub fn new(condition: &str, subject: &str, description: &str) -> Self {
        let (condition, subject, description) =
            (condition.to_owned(), subject.to_owned(), trace::storable(description, 1024));
        Self {
            id: fastrand::i64(1..1 << 53),
            condition,
            subject,
            started: Timestamp::now(),
            cleared: None,
            description,
            notified: 0,
        }
    }

    pub fn insert(&self, schema: &Schema) -> Sql {
        let insert = schema.sql("INSERT INTO ASN.CAPPLY_ALERT VALUES (?, ?, ?, ?, NULL, ?, 0)");
        sql!(insert, &self.condition, &self.subject, self.id, self.started, &self.description)
    }

    pub fn update(&self, schema: &Schema) -> Sql {
        sql!(
            schema.sql("UPDATE ASN.CAPPLY_ALERT SET CLEARED = ?, NOTIFIED = ? WHERE ALERT_ID = ?"),
            self.cleared,
            self.notified,
            self.id
        )
    }
}

pub fn prune(db: &mut dyn Session, schema: &Schema) -> Result<()> {
    trace::delete_older(db, schema, "CAPPLY_ALERT WHERE CLEARED", Timestamp::now() - HISTORY)
}
