//! Notices that a source table has changed in a way that its CD table cannot follow.

use crate::log::{Method, Verdict};
use capply_sql::Result;
use capply_sql::control::registration::Registration;
use capply_sql::engine::Session;

/// One verdict for each source.
pub fn examine(db: &mut dyn Session, method: &dyn Method, sources: &[&Registration]) -> Result<Vec<Verdict>> {
    let names: Vec<_> = sources.iter().map(|source| source.table.clone()).collect();
    let (mut same_shape, mut differences) = (Vec::new(), Vec::new());
    for (&source, table) in sources.iter().zip(db.describe(&names)?) {
        let difference =
            table.as_ref().map_or(Some("it was dropped or renamed".to_owned()), |table| source.shape.difference(table));
        same_shape.extend(table.filter(|_| difference.is_none()).map(|table| (source, table)));
        differences.push(difference);
    }
    let mut verdicts = method.examine(db, &same_shape)?.into_iter();
    Ok(differences
        .into_iter()
        .filter_map(|difference| difference.map(Verdict::Broken).or_else(|| verdicts.next()))
        .collect())
}
