//! Where each member joins the change stream, and whether the source still has all that follows.

use super::Arrival;
use crate::member::Member;
use capply_sql::Result;
use capply_sql::control::progress::TableCopy;
use capply_sql::control::subscription::{MemberState, Set};
use capply_sql::control::{Schema, readers, registration};
use capply_sql::data::{Position, Snapshot};
use capply_sql::engine::Session;
use foldhash::HashMap;

pub struct Joining {
    map_id: String,
    /// The member takes the changes after this. `None` until Capture has come that far.
    pub start: Option<Position>,
    /// Of those, it skips the ones that its load saw.
    pub snapshot: Option<Snapshot>,
    is_start_stored: bool,
    is_synchronised: bool,
}

impl Joining {
    pub fn new(member: &Member, copy: &TableCopy) -> Self {
        Self {
            map_id: copy.map_id.clone(),
            start: copy.start,
            snapshot: copy.snapshot.clone(),
            is_start_stored: copy.start.is_some(),
            is_synchronised: member.definition.state == MemberState::Synchronised
                && copy.start.is_some()
                && copy.snapshot.is_none(),
        }
    }

    /// What is new for the member once the set is at `position`.
    pub fn arrive(&mut self, member: usize, position: Position) -> Option<Arrival> {
        let start = self.start.filter(|&start| !self.is_synchronised && start <= position)?;
        self.snapshot.take_if(|snapshot| position.offset >= snapshot.through);
        self.is_synchronised = self.snapshot.is_none();
        let is_news = !std::mem::replace(&mut self.is_start_stored, true) || self.is_synchronised;
        is_news.then_some(Arrival { member, start, is_synchronised: self.is_synchronised })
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
    for (member, joining) in members.iter().zip(joinings) {
        let (table, registration) = (&member.source.name, registrations.get(&member.registration.id));
        if let Some(problem) = registration.and_then(|registration| registration.problem.clone()) {
            return Err(problem.about(&member.target.name));
        }
        let Some((reader, registration)) = readers.get(&joining.map_id).zip(registration) else {
            return Err(
                member.gap(format_args!("{table} was registered anew, or the source was restored from a backup"))
            );
        };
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
