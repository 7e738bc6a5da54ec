//! Loads a table that holds rows by writing only those that differ, and commits as it goes. So readers never see it
//! emptied, and a load that was cut short has lost none of its work.

use super::Loader;
use crate::feed::diff::Diff;
use crate::member::{Member, Standard};
use crate::target::Target;
use capply_sql::control::Schema;
use capply_sql::control::progress::{self, Checkpoint};
use capply_sql::control::subscription::ColumnKind;
use capply_sql::engine::Session;
use capply_sql::{Result, failpoint};

/// Whether what a load must leave alone can be told from the rows themselves.
pub(super) fn is_mendable(member: &Member) -> bool {
    let hides_values = member.layout.into.is_keyless()
        && member.definition.columns.iter().any(|column| column.kind == ColumnKind::Before);
    member.scope.owned.is_none() && member.scope.kept.is_none() && !hides_values
}

impl Loader<'_> {
    /// The last of the differences stay uncommitted, so a small refresh is one transaction.
    pub(super) fn mend(&self, source: &mut dyn Session, target: &mut Target<'_>, position: Checkpoint) -> Result<()> {
        let (set, schema, mut uncommitted) = (&self.attempt.set.id, Schema::asn(self.attempt.target.dialect()), 0);
        let must_not_linger = self.is_beside && schema.dialect().capabilities().single_writer;
        for &place in &self.mended {
            let member = &self.members.list[place];
            let mut diff = Diff::new(member, Standard::Load, fastrand::u64(..));
            diff.most_found = self.step.unwrap_or(diff.most_found);
            let rows = source.size(member.table())?.rows;
            for range in member.key_ranges(source, rows)? {
                diff.run(source, target, range, &mut |rows| self.count(place, rows), &mut |target, differences| {
                    let mut piece = differences.into_piece(self.members, place)?;
                    piece.overlapping.extend(member.load_overlaps().then_some(place));
                    target.write_differences(&piece)?;
                    uncommitted += piece.changes.len().max(piece.batches[place].size() / 160);
                    if (uncommitted >= diff.most_found || must_not_linger) && self.attempt.set.statements.is_empty() {
                        uncommitted = 0;
                        target.move_to(position)?;
                        target.commit(
                            self.mended
                                .iter()
                                .map(|&place| {
                                    progress::mark_gap(&schema, set, Some(&self.members.list[place].target.name))
                                })
                                .collect(),
                        )?;
                        failpoint("load.after_slice");
                    }
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}
