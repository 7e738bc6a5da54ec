//! Event triggers that note what the catalog will no longer show once Capture looks: the value that a new column gave
//! the rows, each name and type on the way, and whether a rewrite kept the values. Only a superuser can make them.

use capply_sql::control::Schema;
use capply_sql::data::quote;
use capply_sql::engine::postgres::OUTPUT_SETTINGS;
use capply_sql::engine::{Session, Sql};
use capply_sql::{Result, sql};
use itertools::Itertools;
use serde::Deserialize;
use std::collections::BTreeMap;

/// The value of a column in the rows that are older than it, as JSON by its name. `t` is the table.
pub const MISSING: &str = "
    (SELECT coalesce(json_object_agg(attname, (attmissingval::text::text[])[1]), '{}') FROM pg_attribute
      WHERE atthasmissing AND NOT attisdropped AND attrelid = ANY (t || ARRAY(SELECT relid::oid FROM pg_partition_tree(t))))";

/// A USING that only casts the column to its new type is what ALTER does anyway.
const PLAIN_CAST: &str =
    r#"alter\s+(?:column\s+)?("?\w+"?)\s+(?:set\s+data\s+)?type\s+([\w (),]+?)\s+using\s+\1::\2\s*(?:[;,"]|$)"#;

#[derive(Deserialize)]
pub struct Event {
    pub id: i64,
    /// Set for a rewrite: whether it only cast values.
    pub is_plain: Option<bool>,
    /// After the statement: each column's number, type and modifier.
    pub columns: Option<BTreeMap<String, (i32, i64, i32)>>,
    pub missing: Option<BTreeMap<String, Option<String>>>,
}

/// The function runs as its maker, so the schema must be that user's too.
pub fn create(db: &mut dyn Session, schema: &Schema, publication: &str) -> Result<Vec<Sql>> {
    let (table, function) = (schema.table("CAPPLY_DDL"), schema.table("CAPPLY_NOTE_DDL").quoted());
    let may = "SELECT 1 FROM pg_roles r WHERE rolname = current_user AND rolsuper
                  AND NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = ? AND nspowner <> r.oid)";
    if db.has_table(&table)? || !db.exists(sql!(may, &table.schema))? {
        return Ok(Vec::new());
    }
    let (table, settings) =
        (table.quoted(), OUTPUT_SETTINGS.iter().map(|(name, value)| format!(" SET {name} = '{value}'")).join(""));
    let is_published = format!(
        "t IN (SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = '{publication}')"
    );
    let body = format!(
        "DECLARE stack text;
         BEGIN
             IF TG_EVENT = 'table_rewrite' THEN
                 GET DIAGNOSTICS stack = PG_CONTEXT;
                 INSERT INTO {table} (RELID, IS_PLAIN)
                 SELECT t, pg_event_trigger_table_rewrite_reason() = 4
                        AND regexp_replace(current_query() || ';' || stack, $r${PLAIN_CAST}$r$, '', 'gi') !~* $r$\\musing\\M$r$
                   FROM pg_event_trigger_table_rewrite_oid() AS o, coalesce(pg_partition_root(o)::oid, o) AS t
                  WHERE {is_published};
             ELSE
                 INSERT INTO {table} (RELID, COLUMNS, MISSING)
                 SELECT t, (SELECT json_object_agg(attname, json_build_array(attnum, atttypid::bigint, atttypmod))
                              FROM pg_attribute WHERE attrelid = t AND attnum > 0 AND NOT attisdropped), {MISSING}
                   FROM (SELECT DISTINCT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass) AS c (t)
                  WHERE {is_published};
                 DELETE FROM {table} WHERE ID IN (
                     SELECT ID FROM {table} WHERE NOTED < now() - interval '90 days' FOR UPDATE SKIP LOCKED);
             END IF;
         EXCEPTION WHEN OTHERS THEN
             RAISE WARNING 'capply could not note this change, which may now need a refresh: %', SQLERRM;
         END"
    );
    let mut statements = vec![
        format!(
            "CREATE TABLE {table} (ID bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, RELID oid NOT NULL,
                 NOTED timestamptz NOT NULL DEFAULT now(), IS_PLAIN boolean, COLUMNS json, MISSING json)"
        ),
        // It holds nothing that the catalog does not show everybody.
        format!("GRANT SELECT ON {table} TO PUBLIC"),
        format!(
            "CREATE FUNCTION {function}() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
                 SET search_path = pg_catalog, pg_temp{settings} AS $$ {body} $$"
        ),
    ];
    for event in ["ddl_command_end", "table_rewrite"] {
        let name = quote(&format!("{publication}_{event}"));
        statements.push(format!(
            "CREATE EVENT TRIGGER {name} ON {event} WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION {function}()"
        ));
        statements.push(format!("ALTER EVENT TRIGGER {name} ENABLE ALWAYS"));
    }
    Ok(statements.into_iter().map(Sql::from).collect())
}

pub fn remove(db: &mut dyn Session, schema: &Schema) -> Result<()> {
    db.execute_all([
        format!("DROP FUNCTION IF EXISTS {}() CASCADE", schema.table("CAPPLY_NOTE_DDL").quoted()),
        format!("DROP TABLE IF EXISTS {}", schema.table("CAPPLY_DDL").quoted()),
    ])
}

/// An expression for the events of the table `t`, oldest first.
pub fn of_table(db: &mut dyn Session, schema: &Schema) -> Result<String> {
    let table = schema.table("CAPPLY_DDL");
    let events = format!("(SELECT coalesce(json_agg(e ORDER BY id), '[]') FROM {} e WHERE relid = t)", table.quoted());
    Ok(if db.has_table(&table)? { events } else { "'[]'::json".to_owned() })
}
