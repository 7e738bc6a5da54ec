//! Keeps append-only tables small and quick to read, and finds the indexes that a load can do without.

use super::catalog::qualified;
use crate::data::{Encoding, Field, Position, TableName};
use crate::engine::{Destination, Pruned, Session, SetAside, Sql, Step, Write};
use crate::{Error, Result, sql};

const REWRITE_FROM_BYTES: i64 = 128 << 10;
const DELETE_ROWS: u64 = 50_000;

/// Deleting logs every row again and leaves holes that blunt the range index. So, when it can, this truncates the
/// table and puts back the few rows that are still needed. Readers take their snapshot after their lock, and so
/// find those rows before or after, never missing.
pub(super) fn prune(
    db: &mut dyn Session,
    table: &TableName,
    column: &str,
    through: Position,
    few_remain: bool,
) -> Result<Pruned> {
    let name = table.quoted();
    let is_worth_it =
        "SELECT 1 FROM to_regclass(?) AS t WHERE pg_relation_size(t) >= ? AND has_table_privilege(t, 'TRUNCATE')";
    if few_remain && db.exists(sql!(is_worth_it, &name, REWRITE_FROM_BYTES))? {
        let columns = db.describe_one(table)?.ok_or_else(|| Error::stale(format!("{table} is gone")))?.columns;
        let fields = columns.into_iter().map(|column| Field { column, encoding: Encoding::Binary }).collect();
        let read_kept = Step::Read(sql!(format!("SELECT * FROM {name} WHERE {column} > ?"), through));
        let kept = db.run(&[read_kept, format!("TRUNCATE {name}").into()])?.remove(0).batch;
        if !kept.is_empty() {
            db.run(&[Step::Write(Write::insert(&Destination::append_only(table.clone(), fields), &kept))])?;
        }
        return Ok(Pruned::All);
    }
    let doomed = format!("SELECT ctid FROM {name} WHERE {column} <= ? LIMIT {DELETE_ROWS}");
    let deleted = db.execute(sql!(format!("DELETE FROM {name} WHERE ctid = ANY (ARRAY({doomed}))"), through))?;
    Ok(if deleted < DELETE_ROWS { Pruned::All } else { Pruned::Part })
}

/// Every reader scans all the pages that the range index has not summarised yet.
pub(super) fn summarise(table: &TableName) -> Sql {
    let query = "SELECT brin_summarize_new_values(c.oid) FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                 WHERE i.indrelid = to_regclass(?) AND pg_has_role(c.relowner, 'USAGE')
                   AND c.relam = (SELECT oid FROM pg_am WHERE amname = 'brin')";
    sql!(query, table.quoted())
}

/// Leaves out any index that has something which its definition would not bring back, or that something rests on.
pub(super) fn indexes_to_set_aside(db: &mut dyn Session, table: &TableName) -> Result<Vec<SetAside>> {
    let query = "
        SELECT CASE WHEN k.oid IS NULL THEN format('DROP INDEX %s', c.oid::regclass)
                    ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', t.oid::regclass, k.conname) END,
               CASE WHEN k.oid IS NULL THEN pg_get_indexdef(c.oid)
                    ELSE format('ALTER TABLE %s ADD CONSTRAINT %I %s', t.oid::regclass, k.conname,
                                pg_get_constraintdef(k.oid)) END
        FROM pg_class t JOIN pg_index i ON i.indrelid = t.oid JOIN pg_class c ON c.oid = i.indexrelid
        LEFT JOIN pg_constraint k ON k.conrelid = t.oid AND k.conindid = c.oid AND k.contype IN ('p', 'u', 'x')
        WHERE t.oid = to_regclass(?) AND t.relkind = 'r' AND NOT t.relispartition AND NOT t.relhassubclass
          AND pg_has_role(t.relowner, 'USAGE') AND has_schema_privilege(t.relnamespace, 'CREATE')
          AND i.indisvalid AND NOT i.indisreplident AND NOT i.indisclustered
          AND c.reltablespace = 0 AND current_setting('default_tablespace') = ''
          AND (k.oid IS NULL OR c.reloptions IS NULL)
          AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attstattarget >= 0)
          AND NOT EXISTS (SELECT FROM pg_description WHERE objoid IN (c.oid, k.oid))
          AND NOT EXISTS (SELECT FROM pg_depend WHERE deptype = 'n' AND refobjid IN (c.oid, k.oid)
                          AND refclassid IN ('pg_class'::regclass, 'pg_constraint'::regclass))
          AND NOT (i.indisprimary AND EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = t.oid))
        ORDER BY c.oid";
    let mut rows = qualified(db, [sql!(query, table.quoted())])?.remove(0);
    rows.iter_mut().map(|row| Ok(SetAside { drop: row.get()?, create: row.get()? })).collect()
}
