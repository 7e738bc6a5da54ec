//! Removes CD rows that every reader has applied, and those older than the retention limit.
//!
//! A set reports its position only after its target has committed, so normal pruning loses nothing. Retention pruning
//! raises CD_OLD_SYNCHPOINT in the transaction that deletes, and the chunks that account for rows go after the rows.
//! So a reader that has missed anything finds that mark, or a count that does not add up.

use crate::monitor::Parameters;
use capply_sql::control::chunk::{self, Chunk};
use capply_sql::control::registration::{self, Registration, State};
use capply_sql::control::shape::{COMMITSEQ, INTENTSEQ};
use capply_sql::control::trace::{self, Level};
use capply_sql::control::{Schema, readers};
use capply_sql::data::{Position, TableName};
use capply_sql::engine::{Pruned, Session, Sql};
use capply_sql::{ErrorKind, Result, failpoint};
use foldhash::HashMap;
use jiff::Timestamp;
use std::time::{Duration, Instant};

/// Capture does not read the log while it prunes.
const TURN: Duration = Duration::from_millis(100);
/// Up to this much may be moved in order to drop the rest at once.
const FEW_BYTES: u64 = 16 << 20;
/// How long the cheap way is waited for while a set catches up.
const DEFERRAL: Duration = Duration::from_secs(120);
const CHUNKS_A_STEP: i64 = 50_000;
const COMPLETED_SIGNALS: Duration = Duration::from_secs(3600);

pub struct Pruner<'a> {
    schema: &'a Schema,
    /// How far each table is known to be pruned.
    done: HashMap<TableName, Position>,
    /// Since when each table has waited for the cheap way.
    deferred: HashMap<TableName, Instant>,
    /// No cheaper moment will come.
    pub is_last_chance: bool,
}

impl<'a> Pruner<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, done: HashMap::default(), deferred: HashMap::default(), is_last_chance: false }
    }

    /// Works for one turn.
    pub fn prune(&mut self, db: &mut dyn Session, captured: Position, parameters: &Parameters) -> Result<Pruned> {
        let (schema, deadline) = (self.schema, Instant::now() + TURN);
        let cutoff = ago(db.now()?, parameters.retention);
        let expired = chunk::whole_before(db, schema, cutoff)?.unwrap_or_default().position;
        let mut applied: HashMap<TableName, Position> = HashMap::default();
        for reader in readers::list(db, schema, None)? {
            let least = applied.entry(reader.source).or_insert(reader.applied);
            *least = reader.applied.min(*least);
        }
        let mut bounds = HashMap::default();
        let mut bound_at = |db: &mut dyn Session, applied: Position| -> Result<Option<Chunk>> {
            let position = applied.max(expired).min(captured);
            if !bounds.contains_key(&position) {
                bounds.insert(position, chunk::whole_through(db, schema, position)?);
            }
            Ok(bounds[&position].clone())
        };
        let mut is_any_left = false;
        for source in registration::all(db, schema)? {
            let applied = applied.get(&source.table).copied();
            if applied.is_none() && source.state == State::Active {
                let notice = trace::capture(schema, Level::Info, &format!("no set reads {} any more", source.table));
                db.commit_all(source.deactivate(schema, None).into_iter().chain([notice]))?;
            }
            let Some(bound) = bound_at(db, applied.unwrap_or(captured))? else { continue };
            let done = self.done.get(&source.cd_table).copied().unwrap_or_default();
            if done >= source.newest.unwrap_or(captured).min(bound.position) {
                continue;
            }
            let marks = expiry_marks(schema, &source, applied.unwrap_or(captured), &bound);
            match self.prune_table(db, &source.cd_table, (INTENTSEQ, bound.last_intent), &bound, marks, deadline)? {
                Some(Pruned::Part) => return Ok(Pruned::Part),
                outcome => is_any_left |= outcome.is_none(),
            }
        }
        let Some(bound) = bound_at(db, applied.into_values().min().unwrap_or(captured))? else {
            return Ok(Pruned::All);
        };
        let units_of_work = schema.table("IBMSNAP_UOW");
        if self.done.get(&units_of_work).is_none_or(|&done| done < bound.position)
            && self.prune_table(db, &units_of_work, (COMMITSEQ, bound.position), &bound, Vec::new(), deadline)?
                == Some(Pruned::Part)
        {
            return Ok(Pruned::Part);
        }
        match chunk::oldest(db, schema)?.filter(|oldest| oldest.id < bound.id && !is_any_left) {
            Some(oldest) => {
                db.execute(bound.delete_earlier(schema, CHUNKS_A_STEP, &oldest))?;
                Ok(if oldest.id + CHUNKS_A_STEP < bound.id { Pruned::Part } else { Pruned::All })
            }
            None => Ok(Pruned::All),
        }
    }

    /// `None` if the table is left for a better moment.
    fn prune_table(
        &mut self,
        db: &mut dyn Session,
        table: &TableName,
        (column, through): (&str, Position),
        bound: &Chunk,
        mut marks: Vec<Sql>,
        deadline: Instant,
    ) -> Result<Option<Pruned>> {
        let waited = self.deferred.entry(table.clone()).or_insert_with(Instant::now).elapsed();
        let is_overdue = self.is_last_chance || waited > DEFERRAL;
        let mut few_remain = chunk::little_follows(db, self.schema, bound.position, FEW_BYTES)?;
        while few_remain || is_overdue {
            if Instant::now() > deadline {
                return Ok(Some(Pruned::Part));
            }
            let started = Instant::now();
            let outcome = db.transaction(|db| {
                db.execute_all(db.dialect().yield_to_others())?;
                let pruned = db.prune(table, column, through, few_remain)?;
                db.execute_all(marks.iter().cloned())?;
                failpoint("prune.before_commit");
                Ok(pruned)
            });
            match outcome {
                // Somebody is reading the table.
                Err(error) if error.kind() == ErrorKind::Outage && few_remain => few_remain = false,
                outcome => {
                    let pruned = outcome?;
                    failpoint("prune.after_commit");
                    marks.clear();
                    if pruned == Pruned::All {
                        self.done.insert(table.clone(), bound.position);
                        self.deferred.remove(table);
                        return Ok(Some(Pruned::All));
                    }
                    // An application that waits for the lock must find it free.
                    std::thread::sleep(started.elapsed() / 4);
                }
            }
        }
        Ok(None)
    }

    pub fn prune_messages(&self, db: &mut dyn Session, parameters: &Parameters) -> Result<()> {
        let (schema, now) = (self.schema, db.now()?);
        let expired = [
            ("IBMSNAP_SIGNAL WHERE SIGNAL_STATE = 'C' AND SIGNAL_TIME", COMPLETED_SIGNALS.min(parameters.retention)),
            ("IBMSNAP_SIGNAL WHERE SIGNAL_STATE = 'R' AND SIGNAL_TIME", parameters.retention),
            ("IBMSNAP_CAPTRACE WHERE TRACE_TIME", parameters.trace_limit),
            ("IBMSNAP_CAPMON WHERE MONITOR_TIME", parameters.monitor_limit),
        ];
        for (rows, age) in expired {
            // A program that is waiting for a signal's answer must have time to read it.
            trace::delete_older(db, schema, rows, ago(now, age.max(Duration::from_secs(60))))?;
        }
        Ok(())
    }
}

fn ago(now: Timestamp, age: Duration) -> Timestamp {
    now.checked_sub(age).unwrap_or_default().max(Timestamp::UNIX_EPOCH)
}

/// What to record if pruning through `bound` takes rows that a reader has not applied.
fn expiry_marks(schema: &Schema, source: &Registration, applied: Position, bound: &Chunk) -> Vec<Sql> {
    let lost_through = source.newest.unwrap_or_default().min(bound.position);
    if lost_through <= applied.max(source.oldest.unwrap_or_default()) {
        return Vec::new();
    }
    let message =
        format!("pruning changes to {} that a set has not applied: they are older than RETENTION_LIMIT", source.table);
    vec![source.set_oldest(schema, lost_through), trace::capture(schema, Level::Warning, &message)]
}
