//! The state of every set in a control database, and of the Captures that feed them.

use super::options::{options, set_options};
use crate::context::Control;
use crate::define::set::copies;
use capply_capture::{Backlog, backlog};
use capply_sql::Error;
use capply_sql::control::chunk::{self, Chunk};
use capply_sql::control::progress::TableCopy;
use capply_sql::control::registration;
use capply_sql::control::subscription::{self, Activation, MemberState, Mode, Set, SetId};
use capply_sql::control::{Keeper, Schema, conflict, foreign, lease, problem};
use capply_sql::data::{Position, TableName};
use capply_sql::engine::Session;
use capply_sql::{Result, Server, Servers};
use jiff::Timestamp;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Status {
    pub healthy: bool,
    pub captures: Vec<CaptureStatus>,
    pub sets: Vec<SetStatus>,
}

#[derive(Default, Serialize)]
pub struct CaptureStatus {
    pub source: String,
    pub schema: String,
    pub state: &'static str,
    pub running: bool,
    pub position: Option<String>,
    pub lag_seconds: Option<f64>,
    /// About how many changes triggers have staged that are not yet captured.
    pub staged_rows: Option<u64>,
    /// Another program, such as IBM's Capture, keeps the CD tables.
    pub foreign: bool,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct SetStatus {
    pub name: String,
    pub qualifier: String,
    pub source: String,
    pub target: String,
    pub mode: &'static str,
    pub state: &'static str,
    pub running: bool,
    pub position: Option<String>,
    /// The age of the oldest captured change that it has not applied.
    pub lag_seconds: Option<f64>,
    /// Until retention pruning takes that change. `None` if nothing waits, or the set is held.
    pub seconds_until_gap: Option<f64>,
    pub held: bool,
    /// As `set alter` takes them.
    pub options: Vec<String>,
    pub error: Option<String>,
    pub members: Vec<MemberStatus>,
}

#[derive(Serialize)]
pub struct MemberStatus {
    pub source: String,
    pub target: String,
    pub state: &'static str,
    pub reworked: u64,
    /// Changes that were put aside and are not made good.
    pub rejected: u64,
    /// Those on which the two sites of a pair are not yet known to agree.
    pub unsettled_conflicts: u64,
    pub out_of_sync: bool,
    pub out_of_sync_since: Option<String>,
    /// As `member add` takes them.
    pub options: Vec<String>,
    /// The command that puts it right.
    #[serde(skip)]
    pub reload: String,
}

impl MemberStatus {
    pub fn is_current(&self) -> bool {
        self.state == "synchronised" && !self.out_of_sync
    }
}

/// A program that is further behind than this is not healthy.
const LAG_LIMIT_SECONDS: f64 = 15.0;
/// IBM's Capture commits every 30 seconds unless it is told otherwise.
const FOREIGN_LAG_LIMIT_SECONDS: f64 = 120.0;

/// A source's Capture, with the connection that it was read through.
struct Source {
    status: CaptureStatus,
    link: Option<(Box<dyn Session>, Schema)>,
    /// The tables whose capture has stopped.
    problems: Vec<(TableName, Error)>,
    /// Some set has, or may get, a member that is captured.
    is_needed: bool,
}

/// A conflict that has been unsettled for longer is a sign of trouble.
const SETTLING_SECONDS: f64 = 300.0;

/// A target's copies, with the connection that they were read through.
type Copies = Result<(Box<dyn Session>, BTreeMap<(SetId, TableName), TableCopy>)>;

/// A server that cannot be reached is reported, like any other trouble.
pub fn read(servers: &Servers, control: &mut Control, sets: &[Set]) -> Result<Status> {
    let (mut sources, mut targets, mut statuses) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for set in sets {
        let source =
            sources.entry((&set.source_server, &set.capture_schema)).or_insert_with(|| Source::read(servers, set));
        let copies = targets.entry(&set.target_server).or_insert_with(|| {
            let mut db = servers.named(&set.target_server)?.connect()?;
            let copies =
                copies(&mut *db)?.into_iter().map(|copy| ((copy.set.clone(), copy.table.clone()), copy)).collect();
            Ok((db, copies))
        });
        statuses.push(read_set(control, set, source, copies)?);
    }
    let captures: Vec<_> =
        sources.into_values().filter(|source| source.is_needed).map(|source| source.status).collect();
    let healthy = captures.iter().all(|capture| capture.state == "running")
        && statuses.iter().all(|set| set.state == "replicating" && set.members.iter().all(MemberStatus::is_current));
    Ok(Status { healthy, captures, sets: statuses })
}

fn read_set(control: &mut Control, set: &Set, source: &mut Source, copies: &mut Copies) -> Result<SetStatus> {
    let (db, schema, job) = (&mut *control.db, &control.schema, set.id.job());
    let (members, position) = (subscription::members_with_columns(db, schema, &set.id)?, set.position(db, schema)?);
    let is_captured = members.iter().any(subscription::Member::is_captured);
    source.is_needed |= is_captured || members.is_empty();
    let is_read = |table: &TableName| members.iter().any(|member| member.is_captured() && member.source == *table);
    let stopped = source.problems.iter().find(|(table, _)| is_read(table));
    let error = problem::read(db, schema, &job)?.map(|problem| problem.error);
    let error = error.or_else(|| Some(stopped?.1.clone())).or_else(|| copies.as_ref().err().cloned());
    let running = lease::is_held(db, schema, &job)?;
    let lag_seconds =
        position.filter(|_| is_captured).map(|position| source.age_after(position, &members)).transpose()?.flatten();
    let (held, retention) = source.retention(set)?;
    let seconds_until_gap = retention
        .zip(lag_seconds)
        .filter(|&(_, lag)| !held && lag > 0.0)
        .map(|(retention, lag)| (retention - lag).max(0.0));
    let unsettled = copies
        .as_mut()
        .ok()
        .filter(|(_, copies)| set.reverse.is_some() && !copies.is_empty())
        .map(|(db, _)| conflict::backlog(&mut **db, &set.id))
        .transpose()?
        .unwrap_or_default();
    let member_status = |member: &subscription::Member| {
        let copy = copies.as_ref().ok().and_then(|(_, copies)| copies.get(&(set.id.clone(), member.target.clone())));
        let unsettled = unsettled.iter().find(|(table, ..)| *table == member.target);
        let since = copy.and_then(|copy| copy.out_of_sync_since).or(unsettled
            .map(|&(.., since)| since)
            .filter(|&since| seconds(since, Timestamp::now()) > SETTLING_SECONDS));
        MemberStatus {
            source: member.source.to_string(),
            target: member.target.to_string(),
            state: ["new", "loaded", "synchronised", "disabled"][member.state as usize],
            reworked: copy.map_or(0, |copy| copy.reworked),
            rejected: copy.map_or(0, |copy| copy.rejected),
            unsettled_conflicts: unsettled.map_or(0, |&(_, count, _)| count),
            out_of_sync: since.is_some(),
            out_of_sync_since: since.map(|since| since.to_string()),
            options: options(member),
            reload: format!("capply compare {} {} --repair", set.id, member.source.shell_word()),
        }
    };
    Ok(SetStatus {
        name: set.id.name.clone(),
        qualifier: set.id.qualifier.clone(),
        source: set.source_server.clone(),
        target: set.target_server.clone(),
        mode: mode_name(set.mode),
        state: match () {
            () if set.activation == Activation::Off => "stopped",
            () if members.iter().any(subscription::Member::is_awaited) => "loading",
            () if error.is_some() => "failed",
            () if !running => "not running",
            () if members.iter().any(|member| matches!(member.state, MemberState::New | MemberState::Loaded)) => {
                "loading"
            }
            () if set.timing.event.is_some() && set.timing.every.is_zero() => "replicating",
            () if lag_seconds > Some(source.lag_limit() + (set.timing.every + set.timing.delay).as_secs_f64()) => {
                "behind"
            }
            () => "replicating",
        },
        running,
        position: position.map(|position| position.to_string()),
        lag_seconds,
        seconds_until_gap,
        held,
        options: set_options(set),
        error: error.map(|error| error.to_string()),
        members: members.iter().map(member_status).collect(),
    })
}

pub fn mode_name(mode: Mode) -> &'static str {
    if mode == Mode::Merge { "merge" } else { "ordered" }
}

impl Source {
    fn read(servers: &Servers, set: &Set) -> Self {
        let status = CaptureStatus {
            source: set.source_server.clone(),
            schema: set.capture_schema.clone(),
            ..CaptureStatus::default()
        };
        let mut source = Self { status, link: None, problems: Vec::new(), is_needed: false };
        source.status.error = servers
            .named(&set.source_server)
            .and_then(|server| source.fill(&server))
            .err()
            .map(|error| error.to_string());
        source.status.state = match &source.status {
            CaptureStatus { error: Some(_), .. } => "failed",
            CaptureStatus { running: false, .. } => "not running",
            CaptureStatus { lag_seconds, .. } if *lag_seconds > Some(source.lag_limit()) => "behind",
            _ => "running",
        };
        source
    }

    fn lag_limit(&self) -> f64 {
        if self.status.foreign { FOREIGN_LAG_LIMIT_SECONDS } else { LAG_LIMIT_SECONDS }
    }

    fn fill(&mut self, server: &Server) -> Result<()> {
        let mut session = server.connect()?;
        let (schema, db) = (Schema::of_source(&mut *session, &self.status.schema)?, &mut *session);
        let outcome = match schema.keeper() {
            Keeper::Nobody => return Ok(()),
            Keeper::Us => self.fill_ours(server, db, &schema),
            Keeper::Other { .. } => self.fill_foreign(db, &schema),
        };
        self.link = Some((session, schema));
        outcome
    }

    fn fill_ours(&mut self, server: &Server, db: &mut dyn Session, schema: &Schema) -> Result<()> {
        self.problems = registration::all(db, schema)?
            .into_iter()
            .filter_map(|source| Some((source.table, source.problem?)))
            .collect();
        self.status.running = lease::is_held(db, schema, lease::CAPTURE)?;
        self.status.position = registration::progress(db, schema)?.map(|(position, _)| position.to_string());
        let (Backlog { since, staged_rows }, now) = (backlog(server, db, schema)?, db.now()?);
        self.status.lag_seconds = self.status.position.as_ref().map(|_| seconds(since.unwrap_or(now), now));
        self.status.staged_rows = staged_rows;
        problem::read(db, schema, lease::CAPTURE)?.map_or(Ok(()), |problem| Err(problem.error))
    }

    /// IBM's Capture shows that it runs by moving the global row's time. Nothing shows it of a table's own feeder.
    fn fill_foreign(&mut self, db: &mut dyn Session, schema: &Schema) -> Result<()> {
        let (global, entries, now) = (foreign::global_progress(db, schema)?, foreign::entries(db, schema)?, db.now()?);
        self.status.foreign = true;
        self.status.running = entries.iter().any(|entry| entry.progress.is_some());
        self.status.position = global.map(|(position, _)| position.to_string());
        self.status.lag_seconds = global.and_then(|(_, time)| Some(seconds(time?, now)));
        self.problems = entries.into_iter().filter_map(|entry| Some((entry.table, entry.problem?))).collect();
        Ok(())
    }

    /// Whether the set is held, and for how many seconds changes are kept otherwise.
    fn retention(&mut self, set: &Set) -> Result<(bool, Option<f64>)> {
        let Some((db, schema)) = &mut self.link else { return Ok((false, None)) };
        let query =
            schema.sql("SELECT RETENTION_LIMIT FROM ASN.IBMSNAP_CAPPARMS WHERE coalesce(AUTOPRUNE, 'Y') <> 'N'");
        let minutes =
            db.has_table(&schema.table("IBMSNAP_CAPPARMS"))?.then(|| db.value::<i32>(query)).transpose()?.flatten();
        Ok((
            !schema.is_foreign() && capply_sql::control::readers::is_held(&mut **db, schema, set)?,
            minutes.map(|minutes| 60.0 * f64::from(minutes)),
        ))
    }

    /// How old the first change after `position` is. `None` if the source cannot be asked.
    fn age_after(&mut self, position: Position, members: &[subscription::Member]) -> Result<Option<f64>> {
        let Some((db, schema)) = &mut self.link else { return Ok(None) };
        let (db, after) = (&mut **db, Chunk { position: position.at(position.offset + 1), ..Chunk::default() });
        let next = match schema.is_foreign() {
            true if position >= registration::captured(db, schema, members)? => None,
            true => match foreign::time_after(db, schema, position)? {
                None => return Ok(None),
                time => time,
            },
            false => chunk::starting_with(db, schema, &after, 1)?.pop().map(|chunk| chunk.time),
        };
        let now = db.now()?;
        Ok(Some(seconds(next.unwrap_or(now), now)))
    }
}

fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_millis().max(0) as f64 / 1000.0
}
