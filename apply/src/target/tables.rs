//! Brings a target's tables, and its record of them, into line with a set's members.

use super::indexes::restore_indexes;
use crate::member::define::{NewTarget, create_targets};
use capply_sql::control::progress::{self, TableCopy};
use capply_sql::control::subscription::{Member, MemberState, Set};
use capply_sql::control::{Part, Schema, readers, registration};
use capply_sql::data::TableName;
use capply_sql::engine::Session;
use capply_sql::{Error, Result};
use foldhash::HashMap;

/// The set's copies, after clearing away unfinished loads and forgetting the tables that it no longer keeps current.
pub fn own_copies(
    (source, schema): (&mut dyn Session, &Schema),
    target: &mut dyn Session,
    set: &Set,
    members: &[Member],
) -> Result<HashMap<TableName, TableCopy>> {
    let targets: foldhash::HashSet<_> = members.iter().map(|member| &member.target).collect();
    let mut own = HashMap::default();
    for mut copy in progress::copies(target)? {
        match (copy.set == set.id, targets.contains(&copy.table)) {
            (true, is_member) => {
                restore_indexes(target, &mut copy)?;
                if is_member {
                    own.insert(copy.table.clone(), copy);
                } else {
                    let release =
                        schema.has(source, Part::Capture)?.then(|| readers::delete_member(schema, set, &copy.table));
                    source.execute_all(release)?;
                    target.execute(copy.delete(&Schema::asn(target.dialect())))?;
                }
            }
            (false, true) => {
                let cause = format!("{} is already the target of set {}", copy.table, copy.set);
                return Err(Error::setup(cause, "drop one of the two members").about(&copy.table));
            }
            (false, false) => {}
        }
    }
    Ok(own)
}

/// A member that was defined by SQL, or whose table was dropped before a refresh, gets one as `member add` makes it.
pub fn create_missing_targets(
    source: &mut dyn Session,
    target: &mut dyn Session,
    schema: &Schema,
    members: &[Member],
) -> Result<()> {
    let new: Vec<_> = members.iter().filter(|member| member.state == MemberState::New).collect();
    let targets = target.describe(&new.iter().map(|member| member.target.clone()).collect::<Vec<_>>())?;
    let missing: Vec<_> =
        new.into_iter().zip(targets).filter_map(|(member, table)| table.is_none().then_some(member)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let registrations = registration::all(source, schema)?;
    let sources = source.describe(&missing.iter().map(|member| member.source.clone()).collect::<Vec<_>>())?;
    let tables = missing.iter().zip(&sources).filter_map(|(member, source)| {
        let shape = &registrations.iter().find(|registration| registration.table == member.source)?.shape;
        source.as_ref().filter(|source| shape.difference(source).is_none()).map(|source| NewTarget {
            name: &member.target,
            source,
            shape,
        })
    });
    let notes = target.transaction(|target| create_targets(source, target, &tables.collect::<Vec<_>>()))?;
    notes.iter().for_each(|note| tracing::info!("{note}"));
    Ok(())
}
