//! What sets are doing: the loads in CAPPLY_LOAD, and the cycles of late in IBMSNAP_APPLYTRAIL.

use super::Schema;
use super::subscription::SetId;
use crate::engine::{Session, Sql};
use crate::{Result, sql};
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Load {
    pub rows_done: u64,
    pub rows_expected: u64,
    pub seconds_left: Option<u64>,
}

impl Load {
    pub fn read(db: &mut dyn Session, schema: &Schema, set: &SetId) -> Result<Option<Self>> {
        let query =
            set.restrict(schema, sql!("SELECT ROWS_DONE, ROWS_EXPECTED, SECONDS_LEFT FROM ASN.CAPPLY_LOAD WHERE"));
        db.query_first(query, |row| {
            Ok(Self { rows_done: row.get()?, rows_expected: row.get()?, seconds_left: row.get()? })
        })
    }

    pub fn store(self, schema: &Schema, set: &SetId) -> [Sql; 2] {
        let insert = schema.sql("INSERT INTO ASN.CAPPLY_LOAD VALUES (?, ?, ?, ?, ?)");
        [
            Self::clear(schema, set),
            sql!(insert, &set.qualifier, &set.name, self.rows_done, self.rows_expected, self.seconds_left),
        ]
    }

    pub fn clear(schema: &Schema, set: &SetId) -> Sql {
        set.restrict(schema, sql!("DELETE FROM ASN.CAPPLY_LOAD WHERE"))
    }
}

/// About a second of a set's work.
pub struct Cycle {
    pub set: SetId,
    pub ended: Timestamp,
    pub rows: u64,
    /// From the last commit at the source to its commit at the target. `None` for a load.
    pub latency_seconds: Option<f64>,
}

pub fn cycles(db: &mut dyn Session, schema: &Schema, since: Timestamp) -> Result<Vec<Cycle>> {
    let query = "SELECT APPLY_QUAL, SET_NAME, ENDTIME, SET_INSERTED, SET_UPDATED, SET_DELETED, FULL_REFRESH, SYNCHTIME, LASTSUCCESS
                 FROM ASN.IBMSNAP_APPLYTRAIL WHERE LASTRUN > ? AND STATUS >= 0";
    db.query_map(sql!(schema.sql(query), since), |row| {
        let (set, ended) =
            (SetId { qualifier: row.text()?.unwrap_or_default(), name: row.text()?.unwrap_or_default() }, row.get()?);
        let rows = row.get::<u64>()? + row.get::<u64>()? + row.get::<u64>()?;
        let (is_load, times) = (row.flag()?, row.get::<Option<Timestamp>>()?.zip(row.get::<Option<Timestamp>>()?));
        let latency_seconds =
            times.filter(|_| !is_load).map(|(made, applied)| applied.duration_since(made).as_secs_f64().max(0.0));
        Ok(Cycle { set, ended, rows, latency_seconds })
    })
}
