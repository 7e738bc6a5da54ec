//! Loads of the members that keep changes. None erases a row, and none goes on past lost changes unless the user says so.

use super::Loader;
use crate::feed::{Change, Piece};
use crate::member::{Member, Values};
use crate::target::Target;
use capply_sql::Result;
use capply_sql::control::progress::{self, Checkpoint, TableCopy};
use capply_sql::control::{Schema, ccd};
use capply_sql::data::{Batch, Operation, Position};
use capply_sql::engine::{Session, Sql};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Continuity {
    /// Its history begins now.
    Fresh,
    /// It has lost nothing, and goes on from where it is.
    Whole,
    /// It goes on after a hole.
    Broken,
}

pub(super) fn continuity(
    member: &Member,
    copy: Option<&TableCopy>,
    target: &mut dyn Session,
    can_replay: impl FnOnce(&TableCopy) -> Result<bool>,
) -> Result<Continuity> {
    let is_taken = member.definition.kind.is_complete() && member.definition.existing.is_taken();
    let what = match copy {
        Some(copy) if !copy.loaded => return Ok(Continuity::Fresh),
        Some(copy) if !copy.has_gap && copy.view_hash == member.selection.origin.view_hash() && can_replay(copy)? => {
            return Ok(Continuity::Whole);
        }
        Some(_) => "has lost changes, which no load can bring back",
        None if is_taken || member.definition.is_shared || !target.has_rows(&member.target)? => {
            return Ok(Continuity::Fresh);
        }
        None => "holds a history that was not kept up",
    };
    if member.definition.accepts_gap {
        Ok(Continuity::Broken)
    } else {
        Err(member.gap(format_args!("{} {what}", member.target.name)))
    }
}

impl Loader<'_> {
    /// Writes a G row where changes are missing. A complete table then starts over, after a T row.
    pub(super) fn mark_holes(&self, target: &mut Target<'_>) -> Result<()> {
        for &place in &self.holes {
            let (member, mut piece) = (&self.members.list[place], Piece::empty(self.members));
            let kind = member.definition.kind;
            if kind.records_changes() && !kind.is_condensed() {
                let marks = &["G", "T"][..if kind.is_complete() { 2 } else { 1 }];
                piece.batches[place] = self.members.stamp_all(
                    member,
                    Batch::default(),
                    marks.iter().map(|&mark| (Values::Nothing, mark)),
                )?;
                piece.changes = (0..marks.len() as u32).map(|row| Change::new(place, row, Operation::Insert)).collect();
                target.write_rows(&piece, &piece.changes)?;
            }
        }
        Ok(())
    }

    /// What the load's last commit records of holes, and of CCD tables that others read. Its rows are stamped with `start`.
    pub(super) fn history_records(&self, before: Checkpoint, start: Position) -> Vec<Sql> {
        let (schema, list) = (Schema::asn(self.attempt.target.dialect()), &self.members.list);
        let holes = self
            .holes
            .iter()
            .map(|&place| progress::record_hole(&schema, &self.attempt.set.id, &list[place].target.name, before));
        let starts = self.copied.iter().chain(&self.kept).filter_map(|place| {
            // One that is not loaded takes changes from before now.
            let start = if self.copied.contains(place) || self.holes.contains(place) { start } else { before.position };
            Some(ccd::start(
                self.members.ccd_schema(&list[*place])?,
                &list[*place].target.name,
                start,
                !self.holes.contains(place),
            ))
        });
        holes.chain(starts.flatten()).collect()
    }
}
