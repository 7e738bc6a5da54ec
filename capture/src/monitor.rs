//! IBMSNAP_CAPPARMS, which steers Capture, and IBMSNAP_CAPMON, in which it reports.

use crate::restart::Restart;
use capply_sql::control::Schema;
use capply_sql::control::trace::capped;
use capply_sql::engine::{Session, Sql};
use capply_sql::{Error, Result, sql};
use jiff::Timestamp;
use std::time::Duration;

pub struct Parameters {
    pub retention: Duration,
    pub trace_limit: Duration,
    pub monitor_limit: Duration,
    pub commit_interval: Duration,
    pub prune_interval: Duration,
    pub monitor_interval: Duration,
    pub prunes: bool,
}

impl Parameters {
    pub fn read(db: &mut dyn Session, schema: &Schema) -> Result<Self> {
        let query =
            "SELECT RETENTION_LIMIT, TRACE_LIMIT, MONITOR_LIMIT, COMMIT_INTERVAL, PRUNE_INTERVAL, MONITOR_INTERVAL,
                       coalesce(AUTOPRUNE, 'Y') FROM ASN.IBMSNAP_CAPPARMS";
        let parameters = db.query_first(schema.sql(query), |row| {
            const WEEK: u32 = 7 * 24 * 60;
            let mut span = |unit: u64, default| {
                row.get::<Option<u32>>().map(|count| Duration::from_secs(unit * u64::from(count.unwrap_or(default))))
            };
            Ok(Self {
                retention: span(60, WEEK)?,
                trace_limit: span(60, WEEK)?,
                monitor_limit: span(60, WEEK)?,
                commit_interval: span(1, 0)?,
                prune_interval: span(1, 10)?.max(Duration::from_secs(1)),
                monitor_interval: span(1, 60)?.max(Duration::from_secs(1)),
                prunes: row.get()?,
            })
        });
        parameters
            .map_err(|error| error.context("IBMSNAP_CAPPARMS"))?
            .ok_or_else(|| Error::setup("IBMSNAP_CAPPARMS is empty", "insert a row; every column has a default"))
    }
}

/// Work done since the last monitor row.
#[derive(Default)]
pub struct Tally {
    pub rows: u64,
    transactions: u64,
    largest_transaction: u64,
    pub largest_chunk: u64,
}

impl Tally {
    pub fn add(&mut self, rows: u64) {
        self.rows += rows;
        self.transactions += 1;
        self.largest_transaction = self.largest_transaction.max(rows);
    }

    pub fn into_row(self, schema: &Schema, started: Timestamp, restart: Restart) -> Sql {
        let insert = "INSERT INTO ASN.IBMSNAP_CAPMON (MONITOR_TIME, RESTART_TIME, CURRENT_MEMORY, CD_ROWS_INSERTED,
            TRANS_PROCESSED,
                        MAX_TRANS_SIZE, SYNCHTIME, CURRENT_LOG_TIME, RESTART_SEQ, CURRENT_SEQ, RESTART_MAXCMTSEQ)
                      VALUES (?, ?, ?, ?, ?, ?, (SELECT SYNCHTIME FROM ASN.IBMSNAP_REGISTER WHERE SOURCE_OWNER = ''
                        AND SOURCE_TABLE = ''),
                        ?, ?, ?, ?)";
        let resume = restart.position.at(restart.resume);
        sql!(
            schema.sql(insert),
            Timestamp::now(),
            started,
            capped(self.largest_chunk),
            capped(self.rows),
            capped(self.transactions),
            capped(self.largest_transaction),
            restart.time,
            resume,
            resume,
            restart.position,
        )
    }
}
