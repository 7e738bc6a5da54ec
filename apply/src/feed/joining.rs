//! Where each member joins the change stream, and whether the source still has all that follows.

use super::Arrival;
use crate::member::Member;
use capply_sql::control::progress::TableCopy;
use capply_sql::control::signal::Marker;
use capply_sql::control::subscription::{MemberState, Set};
use capply_sql::control::{Schema, readers, registration};
use capply_sql::data::{Position, Snapshot};
use capply_sql::engine::Session;
use capply_sql::{Error, Result};
use foldhash::HashMap;

pub struct Joining {
    pub member: usize,
    map_id: String,
    /// The member takes the changes after this. `None` until Capture has come that far.
    pub start: Option<Position>,
    /// Of those, it skips the ones that its load saw.
    pub snapshot: Option<Snapshot>,
    /// Its load may hold any of the changes up to this marker, which Capture has met at the position.
    overlap: Option<(Marker, Option<Position>)>,
    /// The changes after this have before-images.
    pub images_from: Option<Position>,
    is_start_stored: bool,
    is_synchronised: bool,
}

impl Joining {
    pub fn new(place: usize, member: &Member, copy: &TableCopy) -> Self {
        Self {
            member: place,
            overlap: copy.overlap.clone().map(|name| (Marker(name), None)),
            images_from: None,
            map_id: copy.map_id.clone(),
            start: copy.start,
            snapshot: copy.snapshot.clone(),
            is_start_stored: copy.start.is_some(),
            is_synchronised: member.definition.state == MemberState::Synchronised
                && copy.start.is_some()
                && copy.snapshot.is_none()
                && copy.overlap.is_none(),
        }
    }

    pub fn is_overlapping(&self) -> bool {
        self.overlap.is_some()
    }

    /// What is new for the member once the set is at `position`.
    pub fn arrive(&mut self, position: Position) -> Option<Arrival> {
        let start = self.start.filter(|&start| !self.is_synchronised && start <= position)?;
        self.snapshot.take_if(|snapshot| position.offset >= snapshot.through);
        self.overlap.take_if(|(_, end)| end.is_some_and(|end| position >= end));
        self.is_synchronised = self.snapshot.is_none() && self.overlap.is_none();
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
    let readers: HashMap<_, _> =
        readers::list(db, schema, Some(set))?.into_iter().map(|reader| (reader.map_id.clone(), reader)).collect();
    let registrations: HashMap<_, _> =
        registration::all(db, schema)?.into_iter().map(|source| (source.id, source)).collect();
    for joining in joinings {
        let member = &members[joining.member];
        let (table, registration) = (&member.table().name, registrations.get(&member.registration().id));
        if let Some(problem) = registration.and_then(|registration| registration.problem.clone()) {
            return Err(problem.about(&member.target.name));
        }
        let Some((reader, registration)) = readers.get(&joining.map_id).zip(registration) else {
            return Err(
                member.gap(format_args!("{table} was registered anew, or the source was restored from a backup"))
            );
        };
        joining.images_from = registration.images_from;
        if let Some((marker, end @ None)) = &mut joining.overlap
            && !marker.is_pending(db, schema)?
        {
            *end = registration::progress(db, schema)?.map(|(position, _)| position);
        }
        for (view, form) in &member.selection.origin.views {
            if db.describe_one(view)?.is_none_or(|view| view.form != *form) {
                return Err(Error::stale(format!("the view {view} was altered")));
            }
        }
        let granted = reader
            .start
            .ok_or_else(|| member.gap(format_args!("the capture of {table} was ended, by CAPSTOP or a cold start")))?;
        joining.start = joining.start.or((granted != Position::ZERO).then_some(granted));
        if joining.start.is_some_and(|start| registration.oldest.is_none_or(|oldest| oldest > start.max(position))) {
            return Err(member
                .gap(format_args!("changes to {table} were pruned at the retention limit before this set had them")));
        }
    }
    Ok(readers.values().map(|reader| reader.applied).max().unwrap_or_default())
}
