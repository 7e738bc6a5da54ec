//! IBMSNAP_RESTART and the global row: where Capture is, and how it starts.
//!
//! Every transaction of Capture's begins by comparing and setting this row, so of two Captures only one commits.

use crate::log::{Backlog, Method, method_for};
use capply_sql::control::Schema;
use capply_sql::control::chunk::{self, Chunk};
use capply_sql::control::registration::{self, Registration};
use capply_sql::control::shape::{COMMITSEQ, INTENTSEQ};
use capply_sql::control::trace;
use capply_sql::data::Position;
use capply_sql::engine::{Session, Sql};
use capply_sql::{Code, Error, Result, Server, sql};
use jiff::{SignedDuration, Timestamp};

/// A log offset whose changes are committed. Only a stored `Restart` gives one.
#[derive(Clone, Copy)]
pub struct Durable(u64);

impl Durable {
    pub fn offset(self) -> u64 {
        self.0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Restart {
    /// The last transaction that is stored.
    pub position: Position,
    pub time: Timestamp,
    /// Where reading resumes.
    pub resume: u64,
    /// Different after every write, which makes it the fence.
    written: Timestamp,
}

impl Restart {
    pub fn durable(&self) -> Durable {
        Durable(self.resume)
    }

    fn is_out_of_reach(&self, origin: Option<u64>) -> bool {
        origin.is_none_or(|origin| origin > self.resume)
    }

    /// The statement that stores `next`, touching no row if another Capture has written since this one.
    pub fn advance(&self, schema: &Schema, next: &mut Self) -> Sql {
        next.written = now().max(self.written + SignedDuration::from_micros(1));
        let update = "UPDATE ASN.IBMSNAP_RESTART SET MAX_COMMITSEQ = ?, MAX_COMMIT_TIME = ?, MIN_INFLIGHTSEQ = ?,
            CURR_COMMIT_TIME = ?
                      WHERE MAX_COMMITSEQ = ? AND CURR_COMMIT_TIME = ?";
        sql!(
            schema.sql(update),
            next.position,
            next.time,
            next.position.at(next.resume),
            next.written,
            self.position,
            self.written
        )
    }

    /// Publishes the position in the global row. With `caught_up`, its time is now.
    pub fn publish(&self, schema: &Schema, caught_up: bool) -> Sql {
        let update = |time| {
            schema.sql(&format!("UPDATE ASN.IBMSNAP_REGISTER SET SYNCHPOINT = ?, SYNCHTIME = {time} WHERE SOURCE_OWNER = '' AND SOURCE_TABLE = ''"))
        };
        if caught_up { sql!(update("{NOW}"), self.position) } else { sql!(update("?"), self.position, self.time) }
    }

    fn read(db: &mut dyn Session, schema: &Schema) -> Result<Option<Self>> {
        let query = "SELECT MAX_COMMITSEQ, MAX_COMMIT_TIME, MIN_INFLIGHTSEQ, CURR_COMMIT_TIME FROM ASN.IBMSNAP_RESTART";
        db.query_first(schema.sql(query), |row| {
            Ok(Self {
                position: row.get()?,
                time: row.get()?,
                resume: row.get::<Position>()?.offset,
                written: row.get()?,
            })
        })
    }

    fn begin_epoch(db: &mut dyn Session, schema: &Schema, previous: Option<Self>, resume: u64) -> Result<Self> {
        let epoch = next_epoch(previous);
        let start = Self { position: Position { epoch, offset: 0 }, time: now(), resume, written: now() };
        let global =
            "INSERT INTO ASN.IBMSNAP_REGISTER (SOURCE_OWNER, SOURCE_TABLE, GLOBAL_RECORD, STATE, SYNCHPOINT, SYNCHTIME)
                      VALUES ('', '', 'Y', NULL, ?, {NOW})";
        let (insert, resume) =
            (schema.sql("INSERT INTO ASN.IBMSNAP_RESTART VALUES (?, ?, ?, ?, ?)"), start.position.at(resume));
        db.execute_all([
            schema.sql("DELETE FROM ASN.IBMSNAP_REGISTER WHERE SOURCE_OWNER = '' AND SOURCE_TABLE = ''").into(),
            sql!(schema.sql(global), start.position),
            schema.sql("DELETE FROM ASN.IBMSNAP_RESTART").into(),
            sql!(insert, start.position, start.time, resume, start.written, resume),
        ])?;
        Ok(start)
    }
}

/// With the bytes of log that are held.
pub fn backlog(server: &Server, db: &mut dyn Session, schema: &Schema) -> Result<(Backlog, Option<u64>)> {
    let (method, resume) =
        (method_for(server, db, schema, false)?, Restart::read(db, schema)?.map_or(0, |stored| stored.resume));
    if method.origin(db)?.is_some() {
        Ok((method.backlog(db, resume)?, method.held_log(db)?))
    } else {
        Ok(Default::default())
    }
}

/// Fails if the log that Capture needs is gone, whether or not Capture has noticed.
pub fn check_log(server: &Server, db: &mut dyn Session, schema: &Schema) -> Result<()> {
    // The origin follows the stored position, so it is read first.
    let origin = method_for(server, db, schema, false)?.origin(db)?;
    let is_lost = Restart::read(db, schema)?.is_some_and(|stored| stored.is_out_of_reach(origin));
    if is_lost { Err(lost_log(server, schema, LOG_IS_GONE)) } else { Ok(()) }
}

pub const LOG_IS_GONE: &str = "its slot or staged rows were dropped, replaced or outgrown";

pub fn lost_log(Server { name, .. }: &Server, schema: &Schema, how: &str) -> Error {
    Error::gap(
        format_args!("{name} no longer has the log that Capture needs: {how}"),
        format!("run `capply capture {name}{} --cold`, then `capply refresh {name} '*'`", schema.option()),
    )
}

/// Later than any that this source, or a backup of it, has had.
fn next_epoch(previous: Option<Restart>) -> u64 {
    (now().as_second() as u64).max(previous.map_or(0, |previous| previous.position.epoch + 1))
}

/// The databases keep microseconds.
fn now() -> Timestamp {
    Timestamp::from_microsecond(Timestamp::now().as_microsecond()).expect("the present is in range")
}

/// Resumes where the last Capture stopped. `None` if the log from there on is gone.
pub fn warm(db: &mut dyn Session, schema: &Schema, method: &dyn Method) -> Result<Option<Restart>> {
    let origin = method.origin(db)?;
    let moved = origin.map(|_| method.relocate(db)).transpose()?.flatten();
    let Some(stored) = Restart::read(db, schema)? else {
        let Some(origin) = origin else {
            let has_readers = db.exists(schema.sql("SELECT 1 FROM ASN.IBMSNAP_PRUNCNTL"))?;
            return if has_readers { Ok(None) } else { cold(db, schema, method).map(Some) };
        };
        return db.transaction(|db| Restart::begin_epoch(db, schema, None, origin)).map(Some);
    };
    if stored.is_out_of_reach(origin) {
        return Ok(None);
    }
    db.transaction(|db| {
        let mut fenced = stored;
        if let Some((resume, record)) = moved {
            // Its offsets may be lower, so they get an epoch of their own.
            (fenced.position, fenced.resume) = (Position { epoch: next_epoch(Some(stored)), offset: 0 }, resume);
            let message = "another server has taken the source's place, and Capture goes on in its log";
            db.execute_all([record, trace::capture(schema, Code::FAILED_OVER, message)])?;
        }
        if db.execute(stored.advance(schema, &mut fenced))? != 1 {
            return Err(Error::stale("another Capture is writing"));
        }
        drop_unfinished(db, schema, stored.position)?;
        Ok(Some(fenced))
    })
}

/// Where pieces of a transaction commit one by one, a crash leaves some that no reader has been shown.
fn drop_unfinished(db: &mut dyn Session, schema: &Schema, position: Position) -> Result<()> {
    if db.execute(sql!(schema.sql("DELETE FROM ASN.CAPPLY_CHUNK WHERE SYNCHPOINT > ?"), position))? == 0 {
        return Ok(());
    }
    let kept = chunk::whole_through(db, schema, position)?.unwrap_or_default().last_intent;
    let delete =
        |source: Registration| sql!(format!("DELETE FROM {} WHERE {INTENTSEQ} > ?", source.cd_table.quoted()), kept);
    let deletes: Vec<_> = registration::all(db, schema)?.into_iter().map(delete).collect();
    db.execute_all(deletes)?;
    db.execute(sql!(schema.sql(&format!("DELETE FROM ASN.IBMSNAP_UOW WHERE {COMMITSEQ} > ?")), position)).map(drop)
}

/// Starts at the end of the log with empty CD tables. Every member then has a gap.
pub fn cold(db: &mut dyn Session, schema: &Schema, method: &dyn Method) -> Result<Restart> {
    method.discard(db)?;
    let prepare = method.prepare(db, 0)?;
    db.commit_all(prepare)?;
    let retain = method.retain(db)?;
    db.execute_all(retain)?;
    let origin = method.origin(db)?.ok_or_else(|| Error::stale("the log was lost again"))?;
    db.transaction(|db| {
        let previous = Restart::read(db, schema)?;
        let last = chunk::whole_through(db, schema, previous.map(|previous| previous.position).unwrap_or_default())?;
        let start = Restart::begin_epoch(db, schema, previous, origin)?;
        for source in registration::all(db, schema)? {
            db.execute(format!("DELETE FROM {}", source.cd_table.quoted()))?;
            db.execute_all(source.deactivate(schema, None))?;
            db.execute(source.set_images_from(schema, Some(Position::ZERO)))?;
        }
        let first = Chunk {
            position: start.position,
            id: last.map_or(0, |last| last.id) + 1,
            whole: true,
            token: fastrand::i64(..),
            time: start.time,
            last_intent: start.position,
            register_changed: true,
            ..Chunk::default()
        };
        db.execute_all([
            sql!(schema.sql(&format!("DELETE FROM ASN.IBMSNAP_UOW WHERE {COMMITSEQ} < ?")), start.position),
            schema.sql("DELETE FROM ASN.CAPPLY_CHUNK").into(),
            first.insert(schema)?,
            // Signals still pending were in the log that is gone.
            schema.sql("UPDATE ASN.IBMSNAP_PRUNCNTL SET SYNCHPOINT = NULL").into(),
            schema.sql("UPDATE ASN.IBMSNAP_SIGNAL SET SIGNAL_STATE = 'C' WHERE SIGNAL_STATE = 'P'").into(),
            trace::capture(schema, Code::COLD_START, "cold start: every member must be loaded again"),
        ])?;
        Ok(start)
    })
}
