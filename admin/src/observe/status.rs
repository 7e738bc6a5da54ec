//! The state of every set in a control database, and of the Captures that feed them.

use crate::context::Control;
use crate::define::set::copies;
use capply_sql::control::registration::{self, Registration};
use capply_sql::control::subscription::{self, Activation, MemberState, Mode, Set};
use capply_sql::control::{Part, Schema, lease, problem};
use capply_sql::data::Position;
use capply_sql::engine::Session;
use capply_sql::{Error, Result, Servers};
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
    pub running: bool,
    pub position: Option<String>,
    /// `None` where an idle Capture writes nothing, so that its age says nothing.
    pub lag_seconds: Option<f64>,
    pub error: Option<String>,
    #[serde(skip)]
    progress: Option<(Position, Timestamp)>,
    #[serde(skip)]
    registrations: Vec<Registration>,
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
    /// How far it is behind Capture.
    pub lag_seconds: Option<f64>,
    pub error: Option<String>,
    pub members: Vec<MemberStatus>,
}

#[derive(Serialize)]
pub struct MemberStatus {
    pub source: String,
    pub target: String,
    pub state: &'static str,
    pub reworked: u64,
    pub out_of_sync: bool,
    /// The command that puts it right.
    #[serde(skip)]
    pub reload: String,
}

impl MemberStatus {
    pub fn is_current(&self) -> bool {
        self.state == "synchronised" && !self.out_of_sync
    }
}

/// A server that cannot be reached is reported, like any other trouble.
pub fn read(servers: &Servers, control: &mut Control, sets: &[Set]) -> Result<Status> {
    let (mut captures, mut targets, mut statuses) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for set in sets {
        let capture = captures.entry((&set.source_server, &set.capture_schema)).or_insert_with(|| {
            let mut capture = CaptureStatus {
                source: set.source_server.clone(),
                schema: set.capture_schema.clone(),
                ..CaptureStatus::default()
            };
            let outcome = servers
                .named(&set.source_server)
                .and_then(|server| read_capture(&mut *server.connect()?, &mut capture));
            CaptureStatus { error: outcome.err().map(|error| error.to_string()), ..capture }
        });
        let copies = targets.entry(&set.target_server).or_insert_with(|| {
            let copies = copies(&mut *servers.named(&set.target_server)?.connect()?)?;
            Ok::<BTreeMap<_, _>, Error>(copies.into_iter().map(|copy| (copy.table.clone(), copy)).collect())
        });
        let (db, schema, job) = (&mut *control.db, &control.schema, set.id.job());
        let (members, reported) = (subscription::members(db, schema, &set.id)?, set.reported(db, schema)?);
        let stopped = capture
            .registrations
            .iter()
            .filter(|source| source.problem.is_some())
            .find(|source| members.iter().any(|member| member.source == source.table));
        let error = problem::read(db, schema, &job)?.map(|problem| problem.error);
        let error = error.or_else(|| stopped?.problem.clone()).or_else(|| copies.as_ref().err().cloned());
        let running = lease::holder(db, schema, &job)?.is_some_and(|holder| holder.is_alive());
        let member_status = |member: &subscription::Member| {
            let copy = copies.as_ref().ok().and_then(|copies| copies.get(&member.target));
            MemberStatus {
                source: member.source.to_string(),
                target: member.target.to_string(),
                state: ["new", "loaded", "synchronised", "disabled"][member.state as usize],
                reworked: copy.map_or(0, |copy| copy.reworked),
                out_of_sync: copy.is_some_and(|copy| copy.out_of_sync_since.is_some()),
                reload: format!("capply refresh {} {} --set {}", set.source_server, member.source.shell_word(), set.id),
            }
        };
        statuses.push(SetStatus {
            name: set.id.name.clone(),
            qualifier: set.id.qualifier.clone(),
            source: set.source_server.clone(),
            target: set.target_server.clone(),
            mode: mode_name(set.mode),
            state: match () {
                () if set.activation == Activation::Off => "stopped",
                () if error.is_some() => "failed",
                () if !running => "not running",
                () if members.iter().any(|member| matches!(member.state, MemberState::New | MemberState::Loaded)) => {
                    "loading"
                }
                () => "replicating",
            },
            running,
            position: reported.position.map(|position| position.to_string()),
            lag_seconds: capture.progress.and_then(|(position, time)| {
                if reported.position >= Some(position) {
                    Some(0.0)
                } else {
                    reported.time.map(|applied| seconds(applied, time))
                }
            }),
            error: error.map(|error| error.to_string()),
            members: members.iter().map(member_status).collect(),
        });
    }
    let captures: Vec<_> = captures.into_values().collect();
    let healthy = captures.iter().all(|capture| capture.running && capture.error.is_none())
        && statuses.iter().all(|set| set.state == "replicating" && set.members.iter().all(MemberStatus::is_current));
    Ok(Status { healthy, captures, sets: statuses })
}

pub fn mode_name(mode: Mode) -> &'static str {
    if mode == Mode::Merge { "merge" } else { "ordered" }
}

fn read_capture(db: &mut dyn Session, status: &mut CaptureStatus) -> Result<()> {
    let schema = Schema::named(&status.schema, db.dialect())?;
    if !schema.has(db, Part::Capture)? {
        return Ok(());
    }
    status.running = lease::holder(db, &schema, lease::CAPTURE)?.is_some_and(|holder| holder.is_alive());
    status.registrations = registration::all(db, &schema)?;
    status.progress = registration::progress(db, &schema)?;
    status.position = status.progress.map(|(position, _)| position.to_string());
    let now = Some(db.now()?).filter(|_| !db.dialect().capabilities().single_writer);
    status.lag_seconds = status.progress.zip(now).map(|((_, time), now)| seconds(time, now));
    problem::read(db, &schema, lease::CAPTURE)?.map_or(Ok(()), |problem| Err(problem.error))
}

fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_millis().max(0) as f64 / 1000.0
}
