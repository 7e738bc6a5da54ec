//! A CCD target's row in IBMSNAP_REGISTER of its own database, by which other sets read it.

use super::progress::Checkpoint;
use super::subscription::TargetKind;
use super::{Part, Schema};
use crate::data::{Index, Position, Table, TableName, short_hash};
use crate::engine::{Session, Sql};
use crate::{Error, Result, sql};

/// Makes what is missing, in the caller's transaction. `prefix` is that of its before-images.
pub fn register(
    db: &mut dyn Session,
    schema: &Schema,
    (table, kind): (&Table, TargetKind),
    prefix: Option<&str>,
) -> Result<()> {
    let (asn, dialect, name) = (Schema::asn(db.dialect()), db.dialect(), &table.name);
    if schema.name() == asn.name()
        || (schema.has(db, Part::Capture)? && db.exists(schema.sql("SELECT 1 FROM ASN.CAPPLY_SOURCE"))?)
    {
        return Err(Error::setup(
            format!("schema {} of the target is for a Capture, and cannot list CCD tables too", schema.name()),
            "choose another with --target-capture-schema",
        ));
    }
    if !schema.has(db, Part::Capture)? {
        let listing = sql!(asn.sql("INSERT INTO ASN.IBMSNAP_CAPSCHEMAS VALUES (?)"), schema.name());
        let statements = [schema.missing(db, &[Part::Capture])?, asn.missing(db, &[Part::Directory])?, vec![listing]];
        db.execute_all(statements.concat())?;
    }
    if db.exists(of_table(schema, name, sql!("SELECT 1 FROM ASN.IBMSNAP_REGISTER WHERE")))? {
        return Ok(());
    }
    let insert = "INSERT INTO ASN.IBMSNAP_REGISTER (SOURCE_OWNER, SOURCE_TABLE, SOURCE_STRUCTURE, SOURCE_CONDENSED, SOURCE_COMPLETE, \
        PHYS_CHANGE_OWNER, PHYS_CHANGE_TABLE, BEFORE_IMG_PREFIX, DISABLE_REFRESH, STATE) VALUES (?, ?, 3, ?, ?, ?, ?, ?, ?, 'A')";
    db.execute(sql!(
        schema.sql(insert),
        &name.schema,
        &name.name,
        kind.is_condensed(),
        kind.is_complete(),
        &name.schema,
        &name.name,
        prefix,
        i32::from(!kind.is_complete())
    ))?;
    let columns = ["IBMSNAP_COMMITSEQ", "IBMSNAP_INTENTSEQ"].map(|column| dialect.fold(column)).to_vec();
    let is_indexed = table.indexes.iter().any(|index| index.columns.starts_with(&columns));
    let index = Index {
        name: dialect.fold(&format!("CAPPLY_CCD_{}", short_hash(&name.quoted()))),
        columns,
        ..Index::default()
    };
    db.execute_all((!is_indexed).then(|| dialect.create_index(name, &index)))
}

/// The table has every change from `start` on. With `is_whole`, it has those before too, if it ever had any.
pub fn start(schema: &Schema, table: &TableName, start: Position, is_whole: bool) -> [Sql; 2] {
    let is_new = if is_whole { "CCD_OLD_SYNCHPOINT IS NULL AND" } else { "" };
    [
        sql!("UPDATE ASN.IBMSNAP_REGISTER SET SYNCHPOINT = ?, SYNCHTIME = {NOW} WHERE", start),
        sql!(format!("UPDATE ASN.IBMSNAP_REGISTER SET CCD_OLD_SYNCHPOINT = ? WHERE {is_new}"), start),
    ]
    .map(|update| of_table(schema, table, update))
}

/// A table that was registered after its load starts here.
pub fn advance(schema: &Schema, table: &TableName, Checkpoint { position, time, .. }: Checkpoint) -> Sql {
    let update = "UPDATE ASN.IBMSNAP_REGISTER SET SYNCHPOINT = ?, SYNCHTIME = ?, CCD_OLD_SYNCHPOINT = coalesce(CCD_OLD_SYNCHPOINT, ?)
                  WHERE (SYNCHPOINT IS NULL OR SYNCHPOINT < ?) AND";
    of_table(schema, table, sql!(update, position, time, position, position))
}

fn of_table(schema: &Schema, table: &TableName, mut statement: Sql) -> Sql {
    statement.params.extend([(&table.schema).into(), (&table.name).into()]);
    Sql { text: schema.sql(&format!("{} SOURCE_OWNER = ? AND SOURCE_TABLE = ?", statement.text)), ..statement }
}
