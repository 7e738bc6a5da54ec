//! Brings a target's tables, and its record of them, into line with a set's members.

use super::indexes::restore_indexes;
use crate::member::Selection;
use crate::member::create::{run_ddl, target_ddl};
use capply_sql::control::progress::{self, TableCopy};
use capply_sql::control::subscription::{Member, MemberState, Set};
use capply_sql::control::{Schema, readers};
use capply_sql::data::TableName;
use capply_sql::engine::Session;
use capply_sql::{Code, Error, Result};
use foldhash::HashMap;

/// The set's copies, after clearing away unfinished loads and forgetting the tables that it no longer keeps current.
pub fn own_copies(
    (source, schema): (&mut dyn Session, &Schema),
    target: &mut dyn Session,
    set: &Set,
    members: &[Member],
) -> Result<HashMap<TableName, TableCopy>> {
    let targets: HashMap<_, _> = members.iter().map(|member| (&member.target, member)).collect();
    let mut own = HashMap::default();
    for mut copy in progress::copies(target)? {
        let member = targets.get(&copy.table);
        match (copy.set == set.id, member.is_some_and(|member| member.state != MemberState::Disabled)) {
            (true, is_enabled) => {
                restore_indexes(target, &mut copy, is_enabled)?;
                if !(is_enabled && member.is_some_and(|member| member.is_captured())) && schema.tracks_readers() {
                    source.execute(readers::delete_member(schema, set, &copy.table))?;
                }
                if is_enabled {
                    own.insert(copy.table.clone(), copy);
                } else if member.is_some_and(|member| member.kind.is_history()) {
                    // Its record says that it has a hole, and keeps what was put aside for it.
                    target.execute(progress::mark_gap(&Schema::asn(target.dialect()), &set.id, Some(&copy.table)))?;
                } else {
                    target.commit_all(copy.forget(&Schema::asn(target.dialect())))?;
                    progress::drop_ledgers(target, &set.id, member.is_none().then_some(&copy.table).into_iter())?;
                }
            }
            (false, true) if !(copy.is_shared && member.is_some_and(|member| set.shares(member))) => {
                let cause = format!("{} is already the target of set {}", copy.table, copy.set);
                return Err(
                    Error::setup(cause, "drop one of the two members, or give both --shared").about(&copy.table)
                );
            }
            (false, _) => {}
        }
    }
    Ok(own)
}

/// A member that was defined by SQL, or whose table was dropped before a refresh, gets one as `member add` makes it.
pub fn create_missing_targets<'a>(
    source: &mut dyn Session,
    target: &mut dyn Session,
    members: impl Iterator<Item = (&'a Member, &'a Selection)>,
) -> Result<()> {
    let new: Vec<_> = members.filter(|(member, _)| member.state == MemberState::New).collect();
    let targets = target.describe(&new.iter().map(|(member, _)| member.target.clone()).collect::<Vec<_>>())?;
    let missing: Vec<_> =
        new.into_iter().zip(targets).filter_map(|(member, table)| table.is_none().then_some(member)).collect();
    let ddl = target_ddl(source, target, &missing)?;
    run_ddl(target, &ddl).map(|notes| notes.iter().for_each(|note| Code::TARGET_ALTERED.log(note)))
}
