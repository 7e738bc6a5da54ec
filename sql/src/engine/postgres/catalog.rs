//! Reads tables' definitions, for any number of tables in one round trip.

use super::text_array;
use super::types::{self, PADDED_TEXT};
use crate::data::{Column, Index, Reactions, Row, Table, TableName};
use crate::engine::{Session, Step};
use crate::{Result, sql};

/// With this path, every name outside `pg_catalog` is spelled with its schema.
pub(super) const QUALIFY_NAMES: &str = "SELECT set_config('search_path', 'pg_catalog', true)";

const WANTED: &str = "
    WITH wanted AS (
      SELECT w.number - 1 AS number, c.oid, c.relkind, format('%I.%I', w.nspname, w.relname) AS qualified
      FROM unnest(?::text[], ?::text[]) WITH ORDINALITY AS w (nspname, relname, number)
      JOIN pg_namespace n ON n.nspname = w.nspname::name AND n.nspname::text = w.nspname
      JOIN pg_class c ON c.relname = w.relname::name AND c.relname::text = w.relname AND c.relnamespace = n.oid
      WHERE c.relkind IN ('r', 'p'))";

const TABLES: &str = "
    SELECT w.number, w.relkind = 'p',
      EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (family) AND NOT tgisinternal AND tgenabled = 'O')
        OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = w.oid)
        OR EXISTS (SELECT FROM pg_trigger t JOIN pg_constraint k ON k.oid = t.tgconstraint
                   WHERE t.tgrelid = ANY (family) AND k.confrelid = t.tgrelid
                     AND (k.confdeltype IN ('c', 'n', 'd') OR k.confupdtype IN ('c', 'n', 'd'))),
      EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (family) AND NOT tgisinternal AND tgenabled IN ('A', 'R'))
    FROM wanted w, LATERAL (SELECT w.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(w.oid))) AS f (family)";

const COLUMNS: &str = "
    SELECT w.number, a.xmin::text::bigint, b.oid, nullif(b.modifier, -1), t.typtype = 'e',
      CASE WHEN t.typname = 'citext' THEN 'citext' WHEN NOT c.collisdeterministic THEN c.collname::text END,
      a.attname, format_type(a.atttypid, a.atttypmod), format_type(b.oid, -1), a.attnotnull, a.attgenerated <> '',
      (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
       WHERE adrelid = w.oid AND adnum = a.attnum AND a.attgenerated <> ''),
      a.attidentity = 'a',
      CASE WHEN a.attcollation <> t.typcollation THEN a.attcollation::regcollation::text END
    FROM wanted w
    JOIN pg_attribute a ON a.attrelid = w.oid AND a.attnum > 0 AND NOT a.attisdropped
    CROSS JOIN LATERAL (
      WITH RECURSIVE chain (oid, modifier, depth) AS (
        SELECT a.atttypid, a.atttypmod, 0
        UNION ALL
        SELECT typbasetype, typtypmod, depth + 1 FROM chain JOIN pg_type USING (oid) WHERE typtype = 'd')
      SELECT oid, modifier FROM chain ORDER BY depth DESC LIMIT 1) AS b
    JOIN pg_type t ON t.oid = b.oid
    LEFT JOIN pg_collation c ON c.oid = a.attcollation
    ORDER BY w.number, a.attnum";

const INDEXES: &str = "
    SELECT w.number, c.relname,
      (SELECT coalesce(json_agg(attname ORDER BY place), '[]')
       FROM unnest(i.indkey) WITH ORDINALITY AS key (attnum, place) JOIN pg_attribute a USING (attnum)
       WHERE attrelid = w.oid AND place <= i.indnkeyatts AND i.indexprs IS NULL AND i.indpred IS NULL
         AND c.relam = (SELECT oid FROM pg_am WHERE amname = 'btree')),
      i.indisunique AND i.indimmediate, i.indisprimary,
      coalesce((SELECT pg_get_constraintdef(oid) FROM pg_constraint
                WHERE conrelid = w.oid AND conindid = c.oid AND contype IN ('p', 'u', 'x')),
               substr(d.text, strpos(d.text, w.qualified || ' USING ') + length(w.qualified) + 1))
    FROM wanted w JOIN pg_index i ON i.indrelid = w.oid AND i.indisvalid JOIN pg_class c ON c.oid = i.indexrelid,
      LATERAL pg_get_indexdef(c.oid) AS d (text)
    ORDER BY w.number, i.indisreplident DESC, c.oid";

const PARENTS: &str = "
    SELECT w.number, n.nspname, c.relname
    FROM wanted w JOIN pg_constraint k ON k.conrelid = w.oid AND k.contype = 'f'
    JOIN pg_class c ON c.oid = k.confrelid JOIN pg_namespace n ON n.oid = c.relnamespace";

pub(super) fn tables(db: &mut dyn Session) -> Result<Vec<TableName>> {
    let query = "
        SELECT n.nspname, c.relname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND n.nspname !~ '^(pg_|information_schema$)'
          AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend
                          WHERE classid = 'pg_catalog.pg_class'::regclass AND objid = c.oid AND deptype = 'e')
        ORDER BY 1, 2";
    db.query_map(query, Row::table_name)
}

pub(super) fn describe(db: &mut dyn Session, names: &[TableName]) -> Result<Vec<Option<Table>>> {
    let schemas = text_array(names.iter().map(|name| &name.schema));
    let relations = text_array(names.iter().map(|name| &name.name));
    let query = |text| Step::from(sql!(format!("{WANTED} {text}"), &schemas, &relations));
    type Read = fn(&mut Table, &mut Row) -> Result<()>;
    let parts: [(_, Read); 4] =
        [(TABLES, read_table), (COLUMNS, read_column), (INDEXES, read_index), (PARENTS, read_parent)];
    let steps: Vec<_> = [QUALIFY_NAMES.into()].into_iter().chain(parts.iter().map(|(text, _)| query(text))).collect();
    let mut tables: Vec<Option<Table>> = vec![None; names.len()];
    for (reply, (_, read)) in db.run(&steps)?.into_iter().skip(1).zip(parts) {
        for mut row in reply.rows {
            let number = row.get::<u32>()? as usize;
            read(
                tables[number].get_or_insert_with(|| Table { name: names[number].clone(), ..Table::default() }),
                &mut row,
            )?;
        }
    }
    Ok(tables)
}

fn read_table(table: &mut Table, row: &mut Row) -> Result<()> {
    table.partitioned = row.get()?;
    table.reactions = Reactions { ordinary: row.get()?, insistent: row.get()? };
    Ok(())
}

fn read_column(table: &mut Table, row: &mut Row) -> Result<()> {
    table.stamp += row.get::<i64>()?;
    let (type_id, modifier, is_enum) = (row.get()?, row.get()?, row.get()?);
    let loose_comparison: Option<String> = row.get()?;
    table.columns.push(Column {
        kind: types::kind(type_id, modifier, is_enum),
        type_id,
        modifier,
        loose_comparison: loose_comparison.or_else(|| (type_id == PADDED_TEXT).then(|| "char(n)".to_owned())),
        name: row.get()?,
        declared: row.get()?,
        base: row.get()?,
        not_null: row.get()?,
        generated: row.get()?,
        expression: row.get()?,
        immutable: row.get()?,
        collation: row.get()?,
    });
    Ok(())
}

fn read_index(table: &mut Table, row: &mut Row) -> Result<()> {
    let (name, columns) = (row.get()?, serde_json::from_str(&row.get::<String>()?)?);
    table.indexes.push(Index { name, columns, unique: row.get()?, primary: row.get()?, definition: row.get()? });
    Ok(())
}

fn read_parent(table: &mut Table, row: &mut Row) -> Result<()> {
    table.parents.push(row.table_name()?);
    Ok(())
}
