//! What a source knows of the sets that read it: IBMSNAP_PRUNCNTL and IBMSNAP_PRUNE_SET.

use super::registration::{self, Registration};
use super::subscription::Set;
use super::{Schema, signal};
use crate::data::{Position, TableName, short_hash};
use crate::engine::{Session, Sql};
use crate::{Result, sql};
use jiff::Timestamp;

const OF_SET: &str = "TARGET_SERVER = ? AND APPLY_QUAL = ? AND SET_NAME = ?";

/// One member of one set.
#[derive(Clone, Debug)]
pub struct Reader {
    pub map_id: String,
    pub source: TableName,
    pub target: TableName,
    pub set_name: String,
    /// Zero until Capture meets the member's signal, then that signal's position, and `None` once capture has ended.
    pub start: Option<Position>,
    /// The set has applied everything up to here.
    pub applied: Position,
}

/// Those of one set, or all.
pub fn list(db: &mut dyn Session, schema: &Schema, set: Option<&Set>) -> Result<Vec<Reader>> {
    let query = "SELECT MAP_ID, SOURCE_OWNER, SOURCE_TABLE, TARGET_OWNER, TARGET_TABLE, SET_NAME, m.SYNCHPOINT,
        s.SYNCHPOINT
                 FROM ASN.IBMSNAP_PRUNCNTL m LEFT JOIN ASN.IBMSNAP_PRUNE_SET s
                   USING (TARGET_SERVER, APPLY_QUAL, SET_NAME)";
    let query = set.map_or_else(|| schema.sql(query).into(), |set| of_set(schema, set, sql!(format!("{query} WHERE"))));
    db.query_map(query, |row| {
        Ok(Reader {
            map_id: row.get()?,
            source: row.table_name()?,
            target: row.table_name()?,
            set_name: row.get()?,
            start: row.get()?,
            applied: row.get::<Option<_>>()?.unwrap_or_default(),
        })
    })
}

/// Enters a member under a new MAP_ID, so that no earlier signal can answer, and returns that id. Unless its `start` is
/// known, Capture is asked for one.
pub fn request_start(
    schema: &Schema,
    set: &Set,
    control: &str,
    source: &Registration,
    (target, start): (&TableName, Option<Position>),
) -> (String, Vec<Sql>) {
    let map_id = fastrand::i32(1..1_000_000_000).to_string();
    let insert = "INSERT INTO ASN.IBMSNAP_PRUNCNTL (TARGET_SERVER, APPLY_QUAL, SET_NAME, CNTL_SERVER, TARGET_OWNER,
        TARGET_TABLE,
                    SOURCE_OWNER, SOURCE_TABLE, PHYS_CHANGE_OWNER, PHYS_CHANGE_TABLE, MAP_ID, SYNCHPOINT,
                      CNTL_ALIAS, SYNCHTIME, SOURCE_VIEW_QUAL, TARGET_STRUCTURE)
                  VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {NOW}, 0, 8)";
    let (id, table, cd) = (&set.id, &source.table, &source.cd_table);
    let insert = sql!(
        schema.sql(insert),
        &set.target_server,
        &id.qualifier,
        &id.name,
        control,
        &target.schema,
        &target.name,
        &table.schema,
        &table.name,
        &cd.schema,
        &cd.name,
        &map_id,
        schema.position(start.unwrap_or_default()),
        host_alias(),
    );
    let request = start.is_none().then(|| signal::send(schema, "CMD", "CAPSTART", &map_id));
    (map_id, [delete_member(schema, set, target), insert].into_iter().chain(request).collect())
}

/// Server names belong to a host, so the same name elsewhere may be another database.
fn host_alias() -> String {
    short_hash(&super::lease::host())
}

/// Whether a set with these very names reads the source from another host.
pub fn has_namesake(db: &mut dyn Session, schema: &Schema, set: &Set) -> Result<bool> {
    db.exists(of_set(schema, set, sql!("SELECT 1 FROM ASN.IBMSNAP_PRUNCNTL WHERE CNTL_ALIAS <> ? AND", host_alias())))
}

pub fn grant_start(schema: &Schema, map_id: &str, at: Position) -> Sql {
    let update = "UPDATE ASN.IBMSNAP_PRUNCNTL SET SYNCHPOINT = ? WHERE MAP_ID = ? AND SYNCHPOINT = ?";
    sql!(schema.sql(update), at, map_id, Position::ZERO)
}

/// The position that the source believes the set has applied.
pub fn place(db: &mut dyn Session, schema: &Schema, set: &Set) -> Result<Option<Position>> {
    db.value(of_set(schema, set, sql!("SELECT SYNCHPOINT FROM ASN.IBMSNAP_PRUNE_SET WHERE")))
}

pub fn set_place(schema: &Schema, set: &Set, position: Position, time: Option<Timestamp>) -> [Sql; 2] {
    let insert = schema.sql("INSERT INTO ASN.IBMSNAP_PRUNE_SET VALUES (?, ?, ?, ?, ?)");
    let insert = sql!(insert, &set.target_server, &set.id.qualifier, &set.id.name, time, schema.position(position));
    [of_set(schema, set, sql!("DELETE FROM ASN.IBMSNAP_PRUNE_SET WHERE")), insert]
}

/// Makes sure that the set has a place, and returns it. A new place, and with `restart` any, is where Capture is now,
/// unless one is `given`.
pub fn enrol(
    db: &mut dyn Session,
    schema: &Schema,
    set: &Set,
    restart: bool,
    given: Option<Position>,
) -> Result<Position> {
    if !restart && let Some(applied) = place(db, schema, set)? {
        return Ok(applied);
    }
    let (position, time) = registration::progress(db, schema)?.filter(|_| given.is_none()).unzip();
    let position = given.or(position).unwrap_or_default();
    db.execute_all(set_place(schema, set, position, time)).map(|()| position)
}

/// Lets Capture prune up to `applied`, which the target must have committed.
pub fn release(schema: &Schema, set: &Set, applied: Position, time: Option<Timestamp>) -> Sql {
    let update = "UPDATE ASN.IBMSNAP_PRUNE_SET SET SYNCHPOINT = ?, SYNCHTIME = ? WHERE SYNCHPOINT < ? AND";
    of_set(schema, set, sql!(update, schema.position(applied), time, schema.position(applied)))
}

/// The targets of the members whose positions a user has nulled, which is IBM's way of asking for a refresh.
pub fn nulled(db: &mut dyn Session, schema: &Schema, set: &Set) -> Result<Vec<TableName>> {
    let query = "SELECT TARGET_OWNER, TARGET_TABLE FROM ASN.IBMSNAP_PRUNCNTL WHERE SYNCHPOINT IS NULL AND SYNCHTIME IS NULL AND";
    db.query_map(of_set(schema, set, sql!(query)), crate::data::Row::table_name)
}

/// Keeps the retention limit from pruning what the set has not applied, or lets it again.
pub fn hold(schema: &Schema, set: &Set, is_held: bool) -> impl Iterator<Item = Sql> {
    let insert = sql!(
        schema.sql("INSERT INTO ASN.CAPPLY_HOLD VALUES (?, ?, ?)"),
        &set.target_server,
        &set.id.qualifier,
        &set.id.name
    );
    [of_set(schema, set, sql!("DELETE FROM ASN.CAPPLY_HOLD WHERE"))].into_iter().chain(is_held.then_some(insert))
}

pub fn is_held(db: &mut dyn Session, schema: &Schema, set: &Set) -> Result<bool> {
    db.exists(of_set(schema, set, sql!("SELECT 1 FROM ASN.CAPPLY_HOLD WHERE")))
}

/// The position of the held set that is furthest behind.
pub fn held_at(db: &mut dyn Session, schema: &Schema) -> Result<Option<Position>> {
    let query =
        "SELECT SYNCHPOINT FROM ASN.IBMSNAP_PRUNE_SET JOIN ASN.CAPPLY_HOLD USING (TARGET_SERVER, APPLY_QUAL, SET_NAME)
                 ORDER BY 1 LIMIT 1";
    db.value(schema.sql(query))
}

pub fn rename_target(schema: &Schema, set: &Set, old: &TableName, new: &TableName) -> Sql {
    let update = "UPDATE ASN.IBMSNAP_PRUNCNTL SET TARGET_TABLE = ? WHERE TARGET_OWNER = ? AND TARGET_TABLE = ? AND";
    of_set(schema, set, sql!(update, &new.name, &old.schema, &old.name))
}

pub fn delete_member(schema: &Schema, set: &Set, target: &TableName) -> Sql {
    let delete = "DELETE FROM ASN.IBMSNAP_PRUNCNTL WHERE TARGET_OWNER = ? AND TARGET_TABLE = ? AND";
    of_set(schema, set, sql!(delete, &target.schema, &target.name))
}

pub fn delete_set(schema: &Schema, set: &Set) -> Vec<Sql> {
    let rows = ["PRUNCNTL", "PRUNE_SET"]
        .map(|table| of_set(schema, set, sql!(format!("DELETE FROM ASN.IBMSNAP_{table} WHERE"))));
    rows.into_iter().chain(hold(schema, set, false).filter(|_| !schema.is_foreign())).collect()
}

fn of_set(schema: &Schema, set: &Set, mut statement: Sql) -> Sql {
    statement.text = schema.sql(&format!("{} {OF_SET}", statement.text));
    statement.params.extend([&set.target_server, &set.id.qualifier, &set.id.name].map(Into::into));
    statement
}
