//! Cuts a load into slices, and copies them over one connection or several.

use super::{Loader, Slice};
use crate::feed::{self, Piece};
use crate::pipe::pipe;
use crate::target::Target;
use capply_sql::control::progress::Checkpoint;
use capply_sql::engine::Session;
use capply_sql::{Result, failpoint};
use std::sync::Mutex;

impl Loader<'_> {
    /// All that there is to copy, and the members that are large enough to have been split.
    pub(super) fn slices(&mut self, source: &mut dyn Session) -> Result<(Vec<Slice>, Vec<usize>)> {
        let (mut slices, mut large) = (Vec::new(), Vec::new());
        for &member in &self.copied {
            let mut size = source.size(self.members.list[member].table())?;
            size.slices.retain(|_| !self.members.list[member].definition.kind.is_aggregate());
            self.rows_expected += size.rows;
            if self.mended.contains(&member) {
                continue;
            }
            large.extend((!size.slices.is_empty()).then_some(member));
            let conditions = if size.slices.is_empty() { vec!["1 = 1".to_owned()] } else { size.slices };
            slices.extend(conditions.into_iter().map(|condition| Slice { member, condition }));
        }
        Ok((slices, large))
    }

    /// Copies slices until none is left, committing each.
    pub(super) fn stream(
        &self,
        slices: &Mutex<impl Iterator<Item = Slice>>,
        invitation: &str,
        label: &str,
        position: Checkpoint,
    ) -> Result<()> {
        let attempt = self.attempt;
        let mut source = attempt.source.connect_as(label, &attempt.stop)?;
        source.execute_all(source.dialect().use_own_names())?;
        source.join_load(invitation, &self.source_tables())?;
        let db = attempt.connect_to_write()?;
        let mut target = self.target(db, position);
        let next = || slices.lock().expect("no stream panics").next();
        while let Some(slice) = next() {
            self.copy(&mut *source, &mut target, &[slice], attempt.target.dialect().capabilities().bounded_log)?;
            target.move_to(position)?;
            failpoint("load.before_rows_commit");
            target.commit(Vec::new())?;
            failpoint("load.after_rows_commit");
        }
        Ok(())
    }

    pub(super) fn copy(
        &self,
        source: &mut dyn Session,
        target: &mut Target<'_>,
        slices: &[Slice],
        commits_pieces: bool,
    ) -> Result<()> {
        let read = |send: &mut dyn FnMut(Piece) -> Result<()>| {
            slices
                .iter()
                .try_for_each(|slice| feed::table::read(source, self.members, slice.member, &slice.condition, send))
        };
        pipe(&self.attempt.stop, read, |piece| {
            if commits_pieces {
                target.commit_rows(&piece, &piece.changes).inspect(|()| failpoint("load.after_rows_commit"))
            } else {
                target.write_rows(&piece, &piece.changes)
            }?;
            piece
                .changes
                .first()
                .into_iter()
                .for_each(|first| self.count(first.member, piece.batches[first.member].len() as u64));
            Ok(())
        })
    }
}
