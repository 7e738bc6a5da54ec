//! How far a piece may go: an event's cut, a fixed delay behind the source, and MAX_SYNCH_MINUTES.

use super::sequence::Units;
use capply_sql::control::subscription::Timing;
use capply_sql::data::Position;
use jiff::{SignedDuration, Timestamp};

/// The last that a run may take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cut {
    pub position: Option<Position>,
    /// By the source's clock.
    pub time: Option<Timestamp>,
}

/// Where a piece must end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ceiling {
    pub position: Position,
    /// The next piece may go on at once.
    pub is_passable: bool,
}

impl Cut {
    pub fn needs_times(&self, timing: &Timing) -> bool {
        self.time.is_some() || timing.max_synch_minutes > 0
    }

    /// `None` if all may be taken, up to `through`. Commit times need not rise, so the first that is late ends the piece.
    pub fn ceiling(&self, timing: &Timing, units: &Units, through: Position) -> Option<Ceiling> {
        let before_first_after = |limit: Timestamp| {
            units.iter().filter(|(_, unit)| unit.time > limit).map(|(commit, _)| commit.previous()).min()
        };
        let first = units.iter().min_by_key(|(commit, _)| **commit).filter(|_| timing.max_synch_minutes > 0);
        let span_end = first.and_then(|(_, unit)| {
            before_first_after(unit.time + SignedDuration::from_mins(timing.max_synch_minutes.into()))
        });
        let ends = [
            (self.position.filter(|&position| position < through), false),
            (self.time.and_then(before_first_after), false),
            (span_end, true),
        ];
        ends.into_iter().filter_map(|(position, is_passable)| Some(Ceiling { position: position?, is_passable })).min()
    }
}
