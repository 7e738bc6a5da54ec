//! Decides which of several programs does a job while the others stand by.
//!
//! No data depends on a lease: a holder that has lost one without knowing is stopped by the compare-and-set on its
//! position. Where every write can fail an application's transaction, a holder renews only when a standby asks.

use super::Schema;
use crate::engine::{Session, Sql};
use crate::{Error, Result, sql};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const RENEWAL: Duration = Duration::from_millis(1500);
pub(super) const EXPIRY: SignedDuration = SignedDuration::from_secs(6);

const LEASES: &str = "SELECT NAME, HOLDER, HOST, PID, RENEWED, CHALLENGED, {NOW} FROM ASN.CAPPLY_LEASE";
pub const CAPTURE: &str = "CAPTURE";

#[derive(Clone, Debug)]
pub struct Holder {
    id: String,
    pub host: String,
    pub pid: i32,
    /// For how long the holder has owed a renewal.
    silence: Option<SignedDuration>,
    renewed_ago: SignedDuration,
}

impl Holder {
    pub fn is_on_this_host(&self) -> bool {
        self.host == host()
    }

    pub fn is_this_process(&self) -> bool {
        self.pid.cast_unsigned() == std::process::id() && self.is_on_this_host()
    }

    /// For a lease that is to lapse whether or not anybody challenges it.
    pub fn is_fresh(&self) -> bool {
        self.renewed_ago < EXPIRY && self.is_alive()
    }

    pub fn is_alive(&self) -> bool {
        let pid = rustix::process::Pid::from_raw(self.pid).filter(|_| self.is_on_this_host());
        let has_ended = pid.is_some_and(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH));
        !has_ended && self.silence.is_none_or(|silence| silence < EXPIRY)
    }
}

pub fn holder(db: &mut dyn Session, schema: &Schema, name: &str) -> Result<Option<Holder>> {
    Ok(read(db, sql!(schema.sql(&format!("{LEASES} WHERE NAME = ?")), name))?.into_values().next())
}

/// By the lease's name.
pub fn holders(db: &mut dyn Session, schema: &Schema) -> Result<BTreeMap<String, Holder>> {
    read(db, schema.sql(LEASES).into())
}

fn read(db: &mut dyn Session, query: Sql) -> Result<BTreeMap<String, Holder>> {
    let is_quiet = db.dialect().capabilities().single_writer;
    let leases = db.query_map(query, |row| {
        let (name, id, host, pid) = (row.get()?, row.get()?, row.get()?, row.get()?);
        let (renewed, challenged, now): (Timestamp, Option<Timestamp>, Timestamp) =
            (row.get()?, row.get()?, row.get()?);
        let owed_since = if is_quiet { challenged } else { Some(renewed) };
        let silence = owed_since.map(|since| now.duration_since(since));
        Ok((name, Holder { id, host, pid, silence, renewed_ago: now.duration_since(renewed) }))
    });
    leases.map(BTreeMap::from_iter)
}

pub fn is_held(db: &mut dyn Session, schema: &Schema, name: &str) -> Result<bool> {
    Ok(holder(db, schema, name)?.is_some_and(|holder| holder.is_alive()))
}

#[derive(Clone)]
pub struct Lease {
    schema: Schema,
    name: String,
    id: String,
    /// The holder that this one replaced.
    predecessor: Option<String>,
    renewed: Instant,
}

impl Lease {
    /// Takes the lease if it is free, or if its holder has died or gone silent. Otherwise returns the holder.
    pub fn take(db: &mut dyn Session, schema: &Schema, name: &str) -> Result<Result<Self, Option<Holder>>> {
        let (id, pid) = (format!("{:016x}", fastrand::u64(..)), i64::from(std::process::id()));
        let predecessor = holder(db, schema, name)?;
        let claim = match &predecessor {
            Some(holder) if holder.is_alive() => {
                if holder.silence.is_none() && holder.renewed_ago.unsigned_abs() > RENEWAL {
                    let challenge =
                        "UPDATE ASN.CAPPLY_LEASE SET CHALLENGED = {NOW} WHERE NAME = ? AND CHALLENGED IS NULL";
                    db.execute(sql!(schema.sql(challenge), name))?;
                }
                return Ok(Err(predecessor));
            }
            Some(holder) => {
                let replace =
                    "UPDATE ASN.CAPPLY_LEASE SET HOLDER = ?, HOST = ?, PID = ?, RENEWED = {NOW}, CHALLENGED = NULL
                               WHERE NAME = ? AND HOLDER = ?";
                sql!(schema.sql(replace), &id, host(), pid, name, &holder.id)
            }
            None => sql!(
                schema.sql("INSERT INTO ASN.CAPPLY_LEASE VALUES (?, ?, ?, ?, {NOW}, NULL)"),
                name,
                &id,
                host(),
                pid
            ),
        };
        match db.execute(claim) {
            Ok(1) => {}
            Err(error) if !error.is_about_a_row() => return Err(error),
            _ => return Ok(Err(None)),
        }
        let predecessor = predecessor.map(|holder| holder.id);
        Ok(Ok(Self { schema: schema.clone(), name: name.to_owned(), id, predecessor, renewed: Instant::now() }))
    }

    /// Renews the lease when that is due, and tells whether it is still ours. Call it at least once a second.
    pub fn keep(&mut self, db: &mut dyn Session) -> Result<bool> {
        let Some(holder) = holder(db, &self.schema, &self.name)?.filter(|holder| holder.id == self.id) else {
            return Ok(false);
        };
        if holder.silence.is_none() || self.renewed.elapsed() < RENEWAL {
            return Ok(true);
        }
        self.renewed = Instant::now();
        let renew = "UPDATE ASN.CAPPLY_LEASE SET RENEWED = {NOW}, CHALLENGED = NULL WHERE NAME = ? AND HOLDER = ?";
        Ok(db.execute(sql!(self.schema.sql(renew), &self.name, &self.id))? == 1)
    }

    pub fn confirm(&self, db: &mut dyn Session) -> Result<()> {
        let is_ours = holder(db, &self.schema, &self.name)?.is_some_and(|holder| holder.id == self.id);
        if is_ours { Ok(()) } else { Err(Error::stale("another program has taken over")) }
    }

    pub fn release(&self, db: &mut dyn Session) -> Result<()> {
        let delete = self.schema.sql("DELETE FROM ASN.CAPPLY_LEASE WHERE NAME = ? AND HOLDER = ?");
        db.execute(sql!(delete, &self.name, &self.id)).map(drop)
    }

    /// Marks the connections that work under this lease.
    pub fn label(&self) -> String {
        format!("capply {}", self.id)
    }

    /// Ends the connections that a frozen predecessor, or an earlier attempt of ours, has left holding locks.
    /// `attempt` begins the labels of the attempt that is over.
    pub fn clear_way(&self, db: &mut dyn Session, attempt: Option<&str>) -> Result<()> {
        let predecessor = self.predecessor.as_ref().map(|id| format!("capply {id}"));
        predecessor.as_deref().into_iter().chain(attempt).try_for_each(|label| db.end_sessions(label))
    }
}

pub(super) fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
