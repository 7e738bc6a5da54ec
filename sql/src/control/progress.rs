//! What a target records beside its rows: each set's position, and the state of each table's copy.

use super::Schema;
use super::subscription::SetId;
use crate::data::{Position, Snapshot, TableName};
use crate::engine::{Session, Sql};
use crate::{Result, sql};
use jiff::Timestamp;

/// The end of a whole source transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub position: Position,
    pub time: Option<Timestamp>,
    /// The token of the chunk that ends here. `None` until the set has read one.
    pub token: Option<i64>,
}

/// The right to move a set's position. Raising a new fence takes it from whoever had it.
#[derive(Clone)]
pub struct Fence {
    schema: Schema,
    set: SetId,
    number: i64,
}

impl Fence {
    /// Waits for the transaction that holds the old fence, if one is open.
    pub fn raise(db: &mut dyn Session, set: &SetId) -> Result<Self> {
        let fence = Self { schema: Schema::asn(db.dialect()), set: set.clone(), number: fastrand::i64(1..) };
        if db.execute(
            set.restrict(&fence.schema, sql!("UPDATE ASN.CAPPLY_POSITION SET FENCE = ? WHERE", fence.number)),
        )? == 0
        {
            let insert = fence.schema.sql("INSERT INTO ASN.CAPPLY_POSITION VALUES (?, ?, ?, ?, NULL, NULL)");
            db.execute(sql!(insert, &set.qualifier, &set.name, fence.number, Position::ZERO))?;
        }
        Ok(fence)
    }

    /// Touches one row if the fence stands and the position is still `from`, and none if not.
    pub fn compare_and_set(&self, from: Position, to: Checkpoint) -> Sql {
        let update = "UPDATE ASN.CAPPLY_POSITION SET SYNCHPOINT = ?, SYNCHTIME = ?, TOKEN = ? WHERE FENCE = ?
            AND SYNCHPOINT = ? AND";
        self.set.restrict(&self.schema, sql!(update, to.position, to.time, to.token, self.number, from))
    }
}

pub fn checkpoint(db: &mut dyn Session, set: &SetId) -> Result<Checkpoint> {
    let query = set.restrict(
        &Schema::asn(db.dialect()),
        sql!("SELECT SYNCHPOINT, SYNCHTIME, TOKEN FROM ASN.CAPPLY_POSITION WHERE"),
    );
    Ok(db
        .query_first(query, |row| Ok(Checkpoint { position: row.get()?, time: row.get()?, token: row.get()? }))?
        .unwrap_or_default())
}

pub fn delete_position(schema: &Schema, set: &SetId) -> Sql {
    set.restrict(schema, sql!("DELETE FROM ASN.CAPPLY_POSITION WHERE"))
}

/// A target table that a set fills. Its rows are the set's to replace.
#[derive(Clone, Debug)]
pub struct TableCopy {
    pub set: SetId,
    pub table: TableName,
    /// False while a load has committed only part of the rows.
    pub loaded: bool,
    /// Names the signal that the load sent.
    pub map_id: String,
    /// That signal's position, once known. The copy holds every change up to it.
    pub start: Option<Position>,
    /// Which later changes it holds too, until the set has passed them all.
    pub snapshot: Option<Snapshot>,
    pub indexes_to_build: Vec<String>,
    pub reworked: u64,
    pub out_of_sync_since: Option<Timestamp>,
}

/// Those of every set.
pub fn copies(db: &mut dyn Session) -> Result<Vec<TableCopy>> {
    let query =
        "SELECT APPLY_QUAL, SET_NAME, TARGET_OWNER, TARGET_TABLE, LOADED, MAP_ID, START_SYNCHPOINT, LOAD_SNAPSHOT,
                   INDEXES_TO_BUILD, REWORKED, OUT_OF_SYNC_SINCE FROM ASN.CAPPLY_COPY";
    db.query_map(Schema::asn(db.dialect()).sql(query), |row| {
        Ok(TableCopy {
            set: SetId { qualifier: row.get()?, name: row.get()? },
            table: row.table_name()?,
            loaded: row.get()?,
            map_id: row.get()?,
            start: row.get()?,
            snapshot: row.get::<Option<String>>()?.map(|text| serde_json::from_str(&text)).transpose()?,
            indexes_to_build: serde_json::from_str(&row.get::<String>()?)?,
            reworked: row.get()?,
            out_of_sync_since: row.get()?,
        })
    })
}

impl TableCopy {
    pub fn new(set: &SetId, table: &TableName, map_id: &str) -> Self {
        Self {
            set: set.clone(),
            table: table.clone(),
            loaded: false,
            map_id: map_id.to_owned(),
            start: None,
            snapshot: None,
            indexes_to_build: Vec::new(),
            reworked: 0,
            out_of_sync_since: None,
        }
    }

    /// Replaces the table's row, and with it any out-of-sync mark.
    pub fn store(&self, schema: &Schema) -> Result<[Sql; 2]> {
        let insert = schema.sql("INSERT INTO ASN.CAPPLY_COPY VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0, NULL)");
        let Self { set, table, loaded, map_id, start, .. } = self;
        let snapshot = self.snapshot.as_ref().map(serde_json::to_string).transpose()?;
        let indexes = serde_json::to_string(&self.indexes_to_build)?;
        let insert = sql!(
            insert,
            &set.qualifier,
            &set.name,
            &table.schema,
            &table.name,
            *loaded,
            map_id,
            *start,
            snapshot,
            indexes
        );
        Ok([self.delete(schema), insert])
    }

    pub fn delete(&self, schema: &Schema) -> Sql {
        self.set.restrict_to(schema, &self.table, sql!("DELETE FROM ASN.CAPPLY_COPY WHERE"))
    }
}

/// Records where a copy's changes start. With `passed`, the set has gone beyond all that the load saw.
pub fn pin_start(schema: &Schema, set: &SetId, table: &TableName, start: Position, passed: bool) -> Sql {
    let snapshot = if passed { ", LOAD_SNAPSHOT = NULL" } else { "" };
    set.restrict_to(
        schema,
        table,
        sql!(format!("UPDATE ASN.CAPPLY_COPY SET START_SYNCHPOINT = ?{snapshot} WHERE"), start),
    )
}

pub fn mark_out_of_sync(schema: &Schema, set: &SetId, table: &TableName, rows: u64) -> Sql {
    let update = "UPDATE ASN.CAPPLY_COPY SET REWORKED = REWORKED + ?,
        OUT_OF_SYNC_SINCE = coalesce(OUT_OF_SYNC_SINCE, {NOW}) WHERE";
    set.restrict_to(schema, table, sql!(update, rows))
}
