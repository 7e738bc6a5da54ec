//! Identity columns and sequences. The catalog tells only where the next cache block begins.

use super::catalog::table_name;
use crate::data::quote;
use crate::engine::{Counter, Session};
use crate::{Result, sql};

const STEP: &str = r#"CAST("INCREMENT" AS BIGINT)"#;
const NEXT: &str = r#"CAST(COALESCE(NEXTCACHEFIRSTVALUE, "START") AS BIGINT)"#;

pub fn list(db: &mut dyn Session) -> Result<Vec<Counter>> {
    let identities = format!("SELECT TABSCHEMA, TABNAME, COLNAME, {STEP} FROM SYSCAT.COLIDENTATTRIBUTES");
    let mut counters = db.query_map(identities, |row| {
        let name = table_name(row)?;
        let next = format!("SELECT {NEXT} FROM SYSCAT.COLIDENTATTRIBUTES WHERE TABSCHEMA = ? AND TABNAME = ?");
        let next = sql!(next, &name.schema, &name.name);
        Ok(Counter { fills: Some((name.clone(), row.get()?)), name, step: row.get()?, next })
    })?;
    let sequences = format!("SELECT SEQSCHEMA, SEQNAME, {STEP} FROM SYSCAT.SEQUENCES WHERE SEQTYPE = 'S'");
    counters.extend(db.query_map(sequences, |row| {
        let name = table_name(row)?;
        let next = format!("SELECT {NEXT} FROM SYSCAT.SEQUENCES WHERE SEQSCHEMA = ? AND SEQNAME = ?");
        Ok(Counter { next: sql!(next, &name.schema, &name.name), name, fills: None, step: row.get()? })
    })?);
    Ok(counters)
}

pub fn restart(db: &mut dyn Session, counter: &Counter, next: i64) -> Result<()> {
    let object = match &counter.fills {
        Some((table, column)) => format!("TABLE {} ALTER COLUMN {}", table.quoted(), quote(column)),
        None => format!("SEQUENCE {}", counter.name.quoted()),
    };
    db.execute(format!("ALTER {object} RESTART WITH {next}")).map(drop)
}
