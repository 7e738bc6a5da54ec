//! Tells from a table's own rows what a change in the catalog did to them.
//!
//! A row keeps the id of the transaction that wrote it, and the number of the command within it. VACUUM FULL and
//! CLUSTER keep those; ALTER TABLE writes every row anew.

use capply_sql::engine::Session;
use capply_sql::engine::postgres::text_array;
use capply_sql::{Result, sql};

/// Whether the transaction that gave the table its new file wrote rows into it. `suspects` altered its columns.
pub fn was_rewritten(db: &mut dyn Session, table: u32, suspects: impl Iterator<Item = u32>) -> Result<bool> {
    let Some(name) =
        db.value::<String>(sql!("SELECT oid::regclass::text FROM pg_class WHERE oid = ?", i64::from(table)))?
    else {
        return Ok(false);
    };
    // A rewrite touches the catalog rows of the table, its indexes and its TOAST table; later DDL seldom touches all.
    let query = format!(
        "SELECT 1 FROM ONLY {name} WHERE xmin = ANY (?::xid[] || ARRAY(
           SELECT part.xmin FROM pg_class t, pg_class part WHERE t.oid = ? AND part.oid = ANY (
             ARRAY[t.oid, t.reltoastrelid] || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = t.oid))))
         LIMIT 1"
    );
    db.exists(sql!(query, text_array(suspects.map(|id| id.to_string())), i64::from(table)))
}

/// Whether a new partition holds a row that is older than the command that attached it.
pub fn came_with_rows(db: &mut dyn Session, partition: u32) -> Result<bool> {
    // A table's row type is made with it. ATTACH touches every column, which PARTITION OF does not.
    let query = "
        SELECT c.oid::regclass::text, i.xmin::text, i.cmin::text::int, CASE WHEN t.xmin = i.xmin
          THEN t.cmin::text::int END
        FROM pg_class c JOIN pg_inherits i ON i.inhrelid = c.oid JOIN pg_type t ON t.oid = c.reltype
        WHERE c.oid = ? AND NOT (t.xmin = i.xmin AND EXISTS (
          SELECT FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND a.xmin = t.xmin AND a.cmin = t.cmin))";
    let Some(mut row) = db.query(sql!(query, i64::from(partition)))?.pop() else { return Ok(false) };
    let (name, transaction, attached, created): (String, String, i32, Option<i32>) =
        (row.get()?, row.get()?, row.get()?, row.get()?);
    let older = if created.is_some() { "false" } else { "age(xmin) > age(attach)" };
    // A savepoint gives rows an id of their own, but they would be the first in the table.
    let old_row = format!(
        "SELECT 1 FROM {name}, CAST(? AS xid) AS attach
         WHERE {older} OR ((xmin = attach OR ctid = '(0,1)') AND cmin::text::int > ? AND cmin::text::int < ?) LIMIT 1"
    );
    db.exists(sql!(old_row, transaction, created.unwrap_or(-1), attached))
}
