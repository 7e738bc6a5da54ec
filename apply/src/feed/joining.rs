//! Where each member joins the change stream, and whether the source still has all that follows.

use super::Arrival;
use crate::member::Member;
use capply_sql::control::progress::TableCopy;
use capply_sql::control::registration::{self, Registrations};
use capply_sql::control::signal::Marker;
use capply_sql::control::subscription::{MemberState, Set};
use capply_sql::control::{Schema, readers};
use capply_sql::data::{Position, Snapshot};
use capply_sql::engine::Session;
use capply_sql::{Error, Result};
use foldhash::HashMap;

pub struct Joining {
    pub member: usize,
    map_id: String,
    /// The member takes the changes after this. `None` until Capture has come that far.
    pub start: Option<Position>,
    /// What its copy records as its start. That is later than the granted one after the set has gone back.
    stored_start: Option<Position>,
    /// Of those, it skips the ones that its load saw.
    pub snapshot: Option<Snapshot>,
    /// Its load holds no change from after this marker, which Capture has met at the position.
    marker: Option<(Marker, Option<Position>)>,
    /// The changes after this have before-images.
    pub images_from: Option<Position>,
    is_self_timed: bool,
    is_start_stored: bool,
    is_synchronised: bool,
}

impl Joining {
    pub fn new(place: usize, member: &Member, copy: &TableCopy) -> Self {
        Self {
            member: place,
            marker: copy
                .marker
                .clone()
                .filter(|_| !member.registration().is_self_timed())
                .map(|name| (Marker(name), None)),
            images_from: None,
            map_id: copy.map_id.clone(),
            start: None,
            stored_start: copy.start,
            snapshot: copy.snapshot.clone(),
            is_self_timed: member.registration().is_self_timed(),
            is_start_stored: copy.start.is_some(),
            is_synchronised: member.definition.state == MemberState::Synchronised
                && copy.start.is_some()
                && copy.marker.is_none(),
        }
    }

    pub fn is_ahead_of(&self, position: Position) -> bool {
        self.is_synchronised && self.stored_start > Some(position)
    }

    /// Whether its load may already hold changes that it takes.
    pub fn is_overlapping(&self) -> bool {
        self.is_self_timed || (self.marker.is_some() && self.snapshot.is_none())
    }

    pub fn may_hold(&self, commit: Position) -> bool {
        self.is_overlapping() && self.marker.as_ref().and_then(|(_, end)| *end).is_none_or(|end| commit <= end)
    }

    /// What is new for the member once the set is at `position`. `is_level` says that no copy is ahead of that.
    pub fn arrive(&mut self, position: Position, is_level: bool) -> Option<Arrival> {
        let start = self.start.filter(|&start| !self.is_synchronised && start <= position)?;
        self.marker.take_if(|(_, end)| is_level && end.is_some_and(|end| position >= end));
        self.is_synchronised = is_level && self.marker.is_none();
        self.snapshot.take_if(|_| self.is_synchronised);
        let is_news = !std::mem::replace(&mut self.is_start_stored, true) || self.is_synchronised;
        is_news.then_some(Arrival { member: self.member, start, is_synchronised: self.is_synchronised })
    }
}

/// Learns the starts that Capture has granted, and fails if any member has lost a change after `position`.
/// Returns the position that the source believes the set has applied.
pub fn verify(
    db: &mut dyn Session,
    schema: &Schema,
    set: &Set,
    members: &[Member],
    joinings: &mut [Joining],
    position: Position,
) -> Result<Position> {
    // In this order, a start that was granted is always followed by the activation that came with it.
    let readers = if schema.tracks_readers() { readers::list(db, schema, Some(set))? } else { Vec::new() };
    let readers: HashMap<_, _> = readers.into_iter().map(|reader| (reader.map_id.clone(), reader)).collect();
    let (registrations, mut markers) = (Registrations::read(db, schema)?, HashMap::default());
    for joining in joinings {
        let (member, reader) = (&members[joining.member], readers.get(&joining.map_id));
        let (table, known) = (&member.table().name, member.registration());
        let ours = registrations
            .ours(table)
            .filter(|now| now.id == known.id)
            .map(|now| (now.oldest, now.images_from, &now.problem));
        if registrations.with_version(known.version()).is_some_and(|now| now.version() != known.version()) {
            return Err(Error::stale(format!("{table} has changed")));
        }
        let foreign = registrations.foreign.iter().find(|entry| entry.table == *table);
        let registration = ours.or(foreign.map(|entry| (entry.oldest, known.images_from, &entry.problem)));
        if let Some((.., Some(problem))) = registration.filter(|_| known.shape.dropped_by.is_none()) {
            return Err(problem.clone().about(&member.target.name));
        }
        let granted = if joining.is_self_timed {
            Some(joining.start.or(joining.stored_start).or(Some(position)))
        } else {
            reader.map(|reader| reader.start)
        };
        let Some((granted, (oldest, images_from, _))) = granted.zip(registration) else {
            return Err(
                member.gap(format_args!("{table} was registered anew, or the source was restored from a backup"))
            );
        };
        joining.images_from = images_from;
        if let Some((marker, end @ None)) = &mut joining.marker {
            // The members of one load share it.
            *end = markers.get(&marker.0).copied().map_or_else(|| passed_at(db, schema, marker), Ok)?;
            markers.insert(marker.0.clone(), *end);
        }
        for (view, form) in &member.selection.origin.views {
            if db.describe_one(view)?.is_none_or(|view| view.form != *form) {
                return Err(Error::stale(format!("the view {view} was altered")));
            }
        }
        let granted = granted
            .ok_or_else(|| member.gap(format_args!("the capture of {table} was ended, by CAPSTOP or a cold start")))?;
        joining.start =
            Some(granted).max(joining.stored_start).filter(|_| granted != Position::ZERO || joining.is_self_timed);
        if joining.start.is_some_and(|start| oldest.is_none_or(|oldest| oldest > start.max(position))) {
            let how = if foreign.is_some() { "lost to a cold start, or pruned" } else { "pruned" };
            return Err(member
                .gap(format_args!("changes to {table} were {how} at the retention limit before this set had them")));
        }
    }
    let released = readers.values().map(|reader| reader.applied).max().unwrap_or_default();
    if schema.is_foreign() && released > position {
        let target = &set.target_server;
        return Err(set.gap(format_args!(
            "{target} is not where the set left it: was it restored from a backup, or has another Apply run the set?"
        )));
    }
    Ok(released)
}

/// `None` until Capture has met the marker. If its row has been pruned since, a later position.
fn passed_at(db: &mut dyn Session, schema: &Schema, marker: &Marker) -> Result<Option<Position>> {
    if marker.is_pending(db, schema)? {
        return Ok(None);
    }
    match marker.position(db, schema)? {
        None => Ok(registration::progress(db, schema)?.map(|(position, _)| position)),
        position => Ok(position),
    }
}
