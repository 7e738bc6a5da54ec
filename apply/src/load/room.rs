//! Makes room for a load in a target that holds rows, taking away none that the member does not own or has kept.

use super::Loader;
use crate::feed::table::read_keys;
use crate::member::Member;
use crate::pipe::pipe;
use capply_sql::Result;
use capply_sql::engine::{Destination, Rows, Session, Step, Verb, Write};

impl Loader<'_> {
    /// In the caller's transaction on `target`.
    pub(super) fn make_room(&self, source: &mut dyn Session, target: &mut dyn Session) -> Result<()> {
        let layouts = &self.members.layouts;
        let empty = |ledger: usize| format!("DELETE FROM {}", layouts[ledger].into.table.quoted());
        for &place in self.copied.iter().rev().filter(|place| !self.mended.contains(place)) {
            let member = &self.members.list[place];
            let scope = &member.scope;
            if !self.occupied.contains(&place) {
                target.execute_all(scope.owned.into_iter().chain(scope.kept).map(empty))?;
                continue;
            }
            let Some(kept) = scope.kept.filter(|_| member.definition.filters.keep_rows()) else {
                self.run_whole(target, place).map_err(|error| {
                    error.context(format_args!("emptying table {}", member.target.name)).about(&member.target.name)
                })?;
                target.execute_all(scope.owned.map(empty))?;
                if scope.removable.is_some() && !member.definition.is_shared && target.has_rows(&member.target)? {
                    self.remove(source, target, member, true)?;
                }
                continue;
            };
            // A row that the source no longer has may be one to keep, so only those that it has can go.
            self.remove(source, target, member, true)?;
            if member.definition.filters.subset.is_some() && !member.layout.into.is_keyless() {
                self.remove(source, target, member, false)?;
            }
            if !self.replayed.contains_key(&place) {
                self.run_whole(target, kept)?;
            }
        }
        Ok(())
    }

    /// Does to a table or a ledger what a truncate does.
    fn run_whole(&self, target: &mut dyn Session, layout: usize) -> Result<()> {
        let (layout, batch) = (&self.members.layouts[layout], &Default::default());
        target
            .run(&[Step::Write(Write {
                into: &layout.into,
                verb: &layout.on_truncate,
                batch,
                rows: Rows::These(&[0]),
            })])
            .map(drop)
    }

    /// Deletes the rows that the load will write, or the member's own that are outside its subset.
    fn remove(
        &self,
        source: &mut dyn Session,
        target: &mut dyn Session,
        member: &Member,
        are_loaded: bool,
    ) -> Result<()> {
        let scope = &member.scope;
        let rows = Destination { guard: scope.removable.clone().filter(|_| !are_loaded), ..member.by_key() };
        let ledgers = scope.owned.into_iter().chain(scope.kept.filter(|_| are_loaded && !rows.is_keyless()));
        let tables: Vec<_> =
            [&rows].into_iter().chain(ledgers.map(|ledger| &self.members.layouts[ledger].into)).collect();
        pipe(
            &self.attempt.stop,
            |send| read_keys(source, member, are_loaded, send),
            |batch| {
                let delete =
                    |&into: &_| Step::Write(Write { into, verb: &Verb::Delete, batch: &batch, rows: Rows::All });
                target.run(&tables.iter().map(delete).collect::<Vec<_>>()).map(drop)
            },
        )
    }
}
