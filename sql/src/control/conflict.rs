//! CAPPLY_CONFLICT: each change that met another row than it expected, with both rows and the outcome.
//!
//! In a two-way pair an entry is unsettled until both sites are known to agree on its key.

use super::Schema;
use super::rejected::Place;
use super::subscription::SetId;
use crate::data::{Operation, Record, TableName};
use crate::engine::{Session, Sql};
use crate::{Result, sql};
use jiff::Timestamp;

pub struct Conflict<'a> {
    pub table: &'a TableName,
    pub place: Place,
    pub commit_time: Option<Timestamp>,
    pub operation: Operation,
    /// `None` stands for the whole table.
    pub key: Option<Record>,
    /// The source's row before and after, and the target's.
    pub rows: [Option<Record>; 3],
    pub outcome: &'a str,
}

impl Conflict<'_> {
    /// A load or a truncate may have crossed changes that were on their way from the other site.
    pub fn whole_table(table: &TableName) -> Conflict<'_> {
        Conflict {
            table,
            place: Default::default(),
            commit_time: None,
            operation: Operation::Truncate,
            key: None,
            rows: [None, None, None],
            outcome: "source",
        }
    }

    pub fn insert(&self, schema: &Schema, set: &SetId, is_settled: bool) -> Sql {
        let insert =
            schema.sql("INSERT INTO ASN.CAPPLY_CONFLICT VALUES (?, ?, ?, ?, ?, {NOW}, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
        let [old, new, target] = self.rows.each_ref().map(|row| row.as_ref().map(Record::to_json));
        let Self { table, place, commit_time, operation, .. } = *self;
        sql!(
            insert,
            fastrand::i64(..),
            &set.qualifier,
            &set.name,
            &table.schema,
            &table.name,
            place.0,
            place.1,
            commit_time,
            operation.code(),
            self.outcome,
            is_settled,
            self.key.as_ref().map(Record::to_json),
            old,
            new,
            target
        )
    }
}

pub struct Unsettled {
    pub id: i64,
    pub table: TableName,
    pub key: Option<Record>,
}

pub fn unsettled(db: &mut dyn Session, set: &SetId, most: u64) -> Result<Vec<Unsettled>> {
    let query =
        sql!("SELECT ID, TARGET_OWNER, TARGET_TABLE, KEY_VALUES FROM ASN.CAPPLY_CONFLICT WHERE SETTLED = 'N' AND");
    let mut query = set.restrict(&Schema::asn(db.dialect()), query);
    query.text += &format!(" ORDER BY DETECTED {}", db.dialect().first_rows(most));
    db.query_map(query, |row| {
        Ok(Unsettled {
            id: row.get()?,
            table: row.table_name()?,
            key: row.text()?.map(|text| Record::from_json(&text)).transpose()?,
        })
    })
}

/// For each table, how many are unsettled and since when.
pub fn backlog(db: &mut dyn Session, set: &SetId) -> Result<Vec<(TableName, u64, Timestamp)>> {
    let query = sql!(
        "SELECT TARGET_OWNER, TARGET_TABLE, count(*), min(DETECTED) FROM ASN.CAPPLY_CONFLICT WHERE SETTLED = 'N' AND"
    );
    let mut query = set.restrict(&Schema::asn(db.dialect()), query);
    query.text += " GROUP BY TARGET_OWNER, TARGET_TABLE";
    db.query_map(query, |row| Ok((row.table_name()?, row.get()?, row.get()?)))
}

pub fn settle(schema: &Schema, id: i64) -> Sql {
    sql!(schema.sql("UPDATE ASN.CAPPLY_CONFLICT SET SETTLED = 'Y' WHERE ID = ?"), id)
}

pub fn prune(db: &mut dyn Session, cutoff: Timestamp) -> Result<()> {
    let schema = Schema::asn(db.dialect());
    super::trace::delete_older(db, &schema, "CAPPLY_CONFLICT WHERE SETTLED = 'Y' AND DETECTED", cutoff)
}

/// The last commit time among the captured changes to a row, other than those that `own` has applied.
pub fn last_change(
    db: &mut dyn Session,
    schema: &Schema,
    cd_table: &TableName,
    row: &str,
    own: &SetId,
) -> Result<Option<Timestamp>> {
    let others =
        sql!("NOT (IBMSNAP_APPLY_QUAL = ? AND IBMSNAP_AUTHTKN = ?)", &own.qualifier, &own.name).inlined(db.dialect());
    let commits = format!("SELECT IBMSNAP_COMMITSEQ FROM {} AS t WHERE {row}", cd_table.quoted());
    db.value(
        schema.sql("SELECT max(IBMSNAP_LOGMARKER) FROM ASN.IBMSNAP_UOW")
            + &format!(" WHERE {others} AND IBMSNAP_COMMITSEQ IN ({commits})"),
    )
}
