//! Adds a table to the publication without ever making the application's updates fail, and takes it out again.

use super::watch::LogState;
use crate::log::Attachment;
use capply_sql::control::registration::Registration;
use capply_sql::data::{Table, quote};
use capply_sql::engine::{Session, Sql};
use capply_sql::{Error, Result, sql};

/// The table itself, or the partitions that hold its rows.
const LEAVES: &str = "
    SELECT c.oid, c.oid::regclass::text, c.relreplident::text, c.relkind = 'r' AND c.relpersistence = 'p',
      (SELECT relname FROM pg_class WHERE oid = i.indexrelid),
      (SELECT coalesce(json_agg(attname), '[]') FROM pg_attribute
       WHERE attrelid = c.oid AND attnum = ANY ((i.indkey::int2[])[:i.indnkeyatts - 1]))
    FROM pg_class c
    LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indimmediate AND i.indisvalid
      AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
    WHERE c.relkind <> 'p' AND c.oid = ANY (to_regclass(?)::oid || ARRAY(SELECT relid::oid
      FROM pg_partition_tree(to_regclass(?))))";

/// Until these releases, a writer that was open during ADD TABLE could make the server drop later changes too.
const LOSES_CHANGES_AFTER_ADD: &str = "
    SELECT 1 FROM (SELECT current_setting('server_version_num')::int) AS v (number)
    WHERE number < CASE number / 10000 WHEN 14 THEN 140018 WHEN 15 THEN 150013 WHEN 16 THEN 160009 WHEN 17
      THEN 170005 END";

const IS_PUBLISHED: &str = "SELECT 1 FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
                            WHERE p.pubname = ? AND r.prrelid = to_regclass(?)";

pub fn attach(db: &mut dyn Session, publication: &str, source: &Registration, table: &Table) -> Result<Attachment> {
    let (name, shape) = (&table.name, &source.shape);
    if table.partitioned && !table.keys().any(|key| key.primary && key.columns == shape.key) {
        let cause = format!("{name} is partitioned and has no primary key, so updates of a new partition would fail");
        return Err(Error::setup(
            cause,
            "add a primary key that is not deferrable, or leave the table out with --except",
        ));
    }
    let mut state = LogState::of(source)?;
    // A new registration starts from the table as it is now.
    state.seen.take_if(|seen| seen.registration != source.id);
    let mut attachment = Attachment::default();
    let is_virtual =
        "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(?) AND attgenerated = 'v' AND NOT attisdropped";
    let virtual_column: Option<String> = db.value(sql!(is_virtual, name.quoted()))?;
    for mut leaf in db.query(sql!(LEAVES, name.quoted(), name.quoted()))? {
        let (id, leaf_name, identity): (u32, String, String) = (leaf.get()?, leaf.get()?, leaf.get()?);
        if !leaf.get::<bool>()? {
            let cause = format!("{leaf_name} is unlogged or foreign, so its changes are not in the log");
            return Err(Error::setup(cause, "run ALTER TABLE ... SET LOGGED, or leave the table out with --except"));
        }
        let (index, identifying): (Option<String>, String) = (leaf.get()?, leaf.get()?);
        let identifying: Vec<String> = serde_json::from_str(&identifying)?;
        let logs_key = !shape.key.is_empty() && shape.key.iter().all(|column| identifying.contains(column));
        let needs_full = shape.before_images || !logs_key;
        if let Some(column) = virtual_column.as_ref().filter(|_| needs_full || identity == "f") {
            let cause =
                format!("{name} must log whole rows, and with its virtual column {column} its updates would then fail");
            return Err(Error::setup(
                cause,
                "make the column STORED, or use a primary key and the default replica identity",
            ));
        }
        if identity != "f" && (needs_full || (shape.whole_rows && virtual_column.is_none())) {
            attachment.statements.push(format!("ALTER TABLE {leaf_name} REPLICA IDENTITY FULL").into());
            attachment
                .notes
                .push(format!("set REPLICA IDENTITY FULL on {leaf_name}: its updates and deletes log whole rows"));
            let before = match (&identity[..], index) {
                ("i", Some(index)) => Identity::Index(index),
                ("n", _) => Identity::Nothing,
                _ => Identity::Default,
            };
            state.identities.insert(id, before);
        }
    }
    if !db.exists(sql!(IS_PUBLISHED, publication, name.quoted()))? {
        let rows = db.dialect().own_rows(name, table.partitioned);
        attachment
            .statements
            .extend(db.exists(LOSES_CHANGES_AFTER_ADD)?.then(|| format!("LOCK TABLE {rows} IN SHARE MODE").into()));
        attachment.statements.push(format!("ALTER PUBLICATION {} ADD TABLE {rows}", quote(publication)).into());
    }
    attachment.state = serde_json::to_string(&state)?;
    Ok(attachment)
}

/// Finds the table by its number, since it may have been renamed.
pub fn detach(db: &mut dyn Session, publication: &str, source: &Registration) -> Result<Vec<Sql>> {
    let state = LogState::of(source)?;
    let member = "SELECT r.prrelid::regclass::text FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
                  WHERE p.pubname = ? AND r.prrelid = coalesce(?::oid, to_regclass(?))";
    let id = state.seen.as_ref().map(|seen| i64::from(seen.table));
    let member: Option<String> = db.value(sql!(member, publication, id, source.table.quoted()))?;
    let mut statements: Vec<Sql> = member
        .iter()
        .map(|table| format!("ALTER PUBLICATION {} DROP TABLE ONLY {table}", quote(publication)).into())
        .collect();
    // Another publication may have come to rely on the identity.
    let restorable = "SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                      WHERE c.oid = ? AND c.relreplident = 'f' AND NOT EXISTS (
                        SELECT FROM pg_publication_tables WHERE pubname <> ? AND schemaname = n.nspname
                          AND tablename = c.relname)
                      AND (?::text IS NULL OR EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid
                        AND relname = ?))";
    for (leaf, identity) in state.identities {
        let index = identity.index();
        let table: Option<String> = db.value(sql!(restorable, i64::from(leaf), publication, index, index))?;
        statements
            .extend(table.map(|table| format!("ALTER TABLE {table} REPLICA IDENTITY {}", identity.clause()).into()));
    }
    Ok(statements)
}

/// A replica identity that was replaced by FULL.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Identity {
    Default,
    Nothing,
    Index(String),
}

impl Identity {
    fn index(&self) -> Option<&str> {
        if let Self::Index(name) = self { Some(name) } else { None }
    }

    fn clause(&self) -> String {
        match self {
            Self::Default => "DEFAULT".to_owned(),
            Self::Nothing => "NOTHING".to_owned(),
            Self::Index(name) => format!("USING INDEX {}", quote(name)),
        }
    }
}
