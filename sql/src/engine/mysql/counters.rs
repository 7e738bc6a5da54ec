//! AUTO_INCREMENT columns, and MariaDB's sequences.

use super::{Flavor, catalog};
use crate::Result;
use crate::data::{Row, TableName};
use crate::engine::{Counter, Session};

pub(super) fn list(db: &mut dyn Session, flavor: Flavor) -> Result<Vec<Counter>> {
    if flavor == Flavor::MySql {
        // Otherwise the catalog's figure may be a day old.
        db.execute("SET information_schema_stats_expiry = 0")?;
    }
    let columns = "SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME FROM information_schema.COLUMNS
                   WHERE EXTRA LIKE '%auto_increment%'";
    let mut counters = db.query_map(columns, |row| {
        let name = row.table_name()?;
        let next = catalog::about(&name, "COALESCE(AUTO_INCREMENT, 1)", "TABLES", "");
        Ok(Counter { fills: Some((name.clone(), row.get()?)), name, step: 1, next })
    })?;
    let sequences = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_TYPE = 'SEQUENCE'";
    for name in db.query_map(sequences, Row::table_name)? {
        counters.push(sequence(db, name)?);
    }
    Ok(counters)
}

fn sequence(db: &mut dyn Session, name: TableName) -> Result<Counter> {
    // An increment of 0 stands for the server's own.
    let step = db.value(format!("SELECT increment FROM {}", name.quoted()))?.filter(|&step| step != 0).unwrap_or(1);
    let next = format!("SELECT next_not_cached_value FROM {}", name.quoted()).into();
    Ok(Counter { name, fills: None, step, next })
}

pub(super) fn restart(counter: &Counter, next: i64) -> String {
    match counter.fills {
        Some(_) => format!("ALTER TABLE {} AUTO_INCREMENT = {next}", counter.name.quoted()),
        None => format!("ALTER SEQUENCE {} RESTART WITH {next}", counter.name.quoted()),
    }
}
