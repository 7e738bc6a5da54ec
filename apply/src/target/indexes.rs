//! Indexes that a load does without. Their definitions are stored by the transaction that drops them, and stay
//! stored until the one that builds them, so no crash can lose one.

use capply_sql::control::Schema;
use capply_sql::control::progress::TableCopy;
use capply_sql::engine::Session;
use capply_sql::{Code, Result};

/// In the caller's transaction, which must store the copy.
pub fn set_aside(db: &mut dyn Session, copy: &mut TableCopy) -> Result<()> {
    let (drops, creates): (Vec<_>, _) =
        db.indexes_to_set_aside(&copy.table)?.into_iter().map(|index| (index.drop, index.create)).unzip();
    copy.indexes_to_build = creates;
    db.execute_all(drops)
}

/// Builds the indexes of a load that did not finish. Its rows go, unless it `will_resume` and the indexes take them.
pub fn restore_indexes(db: &mut dyn Session, copy: &mut TableCopy, will_resume: bool) -> Result<()> {
    if copy.indexes_to_build.is_empty() {
        return Ok(());
    }
    db.transaction(|db| {
        while will_resume
            && let Some(create) = copy.indexes_to_build.first()
            && db.try_execute(&create[..])?.is_none()
        {
            copy.indexes_to_build.remove(0);
        }
        if !copy.indexes_to_build.is_empty() && db.describe_one(&copy.table)?.is_some() {
            if copy.owns.is_some() || db.try_execute(db.dialect().truncate(&copy.table))?.is_some() {
                let (rows, owned) =
                    (db.dialect().own_rows(&copy.table, false), copy.owns.as_deref().unwrap_or("1 = 1"));
                db.execute(format!("DELETE FROM {rows} AS t WHERE {owned}"))?;
            }
            for create in &copy.indexes_to_build {
                // On an empty table this fails only if the user has changed it, or made the index by hand.
                if let Some(refusal) = db.try_execute(&create[..])? {
                    Code::INDEX_LOST.log(format_args!("could not run {create}: {}", refusal.cause()));
                }
            }
        }
        copy.indexes_to_build.clear();
        db.execute_all(copy.store(&Schema::asn(db.dialect()))?)
    })
}
