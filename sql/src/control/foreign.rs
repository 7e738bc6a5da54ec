//! IBMSNAP_REGISTER as IBM's Capture, or any other program, keeps it. Nothing of ours is beside it.

use super::registration::{Registration, State};
use super::shape::{COMMITSEQ, Shape, ShapeColumn, before_image};
use super::{Keeper, Schema};
use crate::data::{Column, Kind, Position, Table, TableName};
use crate::engine::Session;
use crate::{Error, Result, sql};
use jiff::Timestamp;

pub type Progress = (Position, Option<Timestamp>);

/// How another program records a table's changes.
#[derive(Clone, Debug, Default)]
pub struct Habits {
    /// The source is itself a table of changes.
    pub is_ccd: bool,
    pub is_condensed: bool,
    /// An update is a delete and then an insert.
    pub splits_updates: bool,
    /// Its row says how far it has come, and it answers no signals.
    pub is_self_timed: bool,
    /// The large columns, of which the CD table holds only a flag.
    pub flagged: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub table: TableName,
    /// `None` if it is registered only for full refresh.
    cd_table: Option<TableName>,
    prefix: Option<String>,
    pub oldest: Option<Position>,
    pub newest: Option<Position>,
    /// Its own, or else the global row's.
    pub progress: Option<Progress>,
    pub(super) refresh_disabled: bool,
    pub problem: Option<Error>,
    pub habits: Habits,
}

pub(super) fn keeper(db: &mut dyn Session, schema: &Schema) -> Result<Keeper> {
    let sample: Option<Vec<u8>> =
        db.value(schema.sql("SELECT SYNCHPOINT FROM ASN.IBMSNAP_REGISTER WHERE SYNCHPOINT IS NOT NULL LIMIT 1"))?;
    let readers = db.describe_one(&schema.table("IBMSNAP_PRUNE_SET"))?;
    let declared = readers.as_ref().and_then(|table| table.column("SYNCHPOINT")?.modifier).map(|bytes| bytes as usize);
    let is_short = sample.map(|sample| sample.len()).or(declared) == Some(10);
    Ok(Keeper::Other { position_bytes: if is_short { 10 } else { 16 }, tracks_readers: readers.is_some() })
}

pub fn global_progress(db: &mut dyn Session, schema: &Schema) -> Result<Option<Progress>> {
    let query =
        "SELECT SYNCHPOINT, SYNCHTIME FROM ASN.IBMSNAP_REGISTER WHERE GLOBAL_RECORD = 'Y' AND SYNCHPOINT IS NOT NULL";
    db.query_first(schema.sql(query), |row| Ok((row.get()?, row.get()?)))
}

pub fn answers_signals(db: &mut dyn Session, schema: &Schema) -> Result<bool> {
    Ok(db.has_table(&schema.table("IBMSNAP_SIGNAL"))?
        && entries(db, schema)?.iter().any(|entry| !entry.habits.is_self_timed))
}

/// Each entry is read after its progress, so its other positions are at least as new.
pub fn entries(db: &mut dyn Session, schema: &Schema) -> Result<Vec<Entry>> {
    let global = global_progress(db, schema)?;
    // Under a Capture, a table's own SYNCHPOINT is that of its last change, or of a CCD table that it feeds.
    let has_capture = global.is_some();
    let query = "SELECT SOURCE_OWNER, SOURCE_TABLE, SOURCE_STRUCTURE, CD_OWNER, CD_TABLE, BEFORE_IMG_PREFIX,
                        CD_OLD_SYNCHPOINT, CCD_OLD_SYNCHPOINT, CD_NEW_SYNCHPOINT, SYNCHPOINT, SYNCHTIME, STATE, STATE_INFO,
                        DISABLE_REFRESH, SOURCE_CONDENSED, CHG_UPD_TO_DEL_INS
                 FROM ASN.IBMSNAP_REGISTER WHERE GLOBAL_RECORD = 'N' AND SOURCE_VIEW_QUAL = 0";
    db.query_map(schema.sql(query), |row| {
        let (table, is_ccd) = (row.table_name()?, matches!(row.get()?, 3_i32 | 9));
        let (owner, cd_table, prefix) = (row.text()?.unwrap_or_default(), row.text()?, row.text()?);
        let (cd_oldest, ccd_oldest, newest) = (row.get()?, row.get()?, row.get()?);
        let (own, time): (Option<Position>, _) = (row.get()?, row.get()?);
        let (state, why) = (row.text()?, row.text()?.unwrap_or_default());
        let stopped =
            || Error::setup(format!("its Capture has stopped {table} {why}"), "mend that, and set its STATE to I");
        let is_self_timed = is_ccd || (own.is_some() && !has_capture);
        Ok(Entry {
            cd_table: if is_ccd { Some(table.clone()) } else { cd_table.map(|name| TableName::new(owner, name)) },
            prefix,
            oldest: if is_ccd { ccd_oldest } else { cd_oldest },
            newest: if is_ccd { None } else { newest },
            progress: if is_self_timed { own.map(|position| (position, time)) } else { global },
            problem: (state.as_deref() == Some("S")).then(stopped),
            refresh_disabled: row.get()?,
            habits: Habits {
                is_ccd,
                is_self_timed,
                is_condensed: row.flag()?,
                splits_updates: row.flag()?,
                flagged: Vec::new(),
            },
            table,
        })
    })
}

/// How far the changes to all of these tables are recorded. `None` if one's are not yet.
pub fn reach<'a>(
    db: &mut dyn Session,
    schema: &Schema,
    tables: impl Iterator<Item = &'a TableName>,
) -> Result<Option<Progress>> {
    let (global, entries) = (global_progress(db, schema)?, entries(db, schema)?);
    let progress =
        |table: &TableName| entries.iter().find(|entry| entry.table == *table).map_or(global, |entry| entry.progress);
    Ok(tables.map(progress).min().unwrap_or(global))
}

/// When the first transaction after the position committed, where there is a UOW table to say.
pub fn time_after(db: &mut dyn Session, schema: &Schema, position: Position) -> Result<Option<Timestamp>> {
    let query =
        "SELECT IBMSNAP_LOGMARKER FROM ASN.IBMSNAP_UOW WHERE IBMSNAP_COMMITSEQ > ? ORDER BY IBMSNAP_COMMITSEQ LIMIT 1";
    if db.has_table(&schema.table("IBMSNAP_UOW"))? {
        db.value(sql!(schema.sql(query), schema.position(position)))
    } else {
        Ok(None)
    }
}

impl Entry {
    /// The shape is what the table and its CD table have in common.
    pub(super) fn registration(&self, db: &mut dyn Session, table: &Table) -> Result<Registration> {
        let (name, dialect) = (&table.name, db.dialect());
        let cd = self.cd_table.as_ref().map(|cd| db.describe_one(cd)).transpose()?.flatten();
        let cd = cd.filter(|cd| cd.column(COMMITSEQ).is_some()).ok_or_else(|| {
            Error::setup(
                format!("{name} is registered without a CD table"),
                "give it one, or add it with --refresh-only",
            )
        })?;
        let image_of = |column: &Column| cd.column(&before_image(self.prefix.as_ref()?, &column.name, dialect));
        let is_bookkeeping = |column: &Column| {
            column.name.to_ascii_uppercase().starts_with("IBMSNAP_")
                || (self.habits.is_ccd && table.columns.iter().any(|other| image_of(other) == Some(column)))
        };
        let columns: Vec<_> = table
            .columns
            .iter()
            .filter(|column| cd.column(&column.name).is_some() && !is_bookkeeping(column))
            .collect();
        let is_captured = |name: &String| columns.iter().any(|column| column.name == *name);
        let key = table.keys().find(|key| key.columns.iter().all(is_captured)).map(|key| key.columns.clone());
        let is_flag = |column: &Column| {
            column.kind == Kind::Text { limit: Some(1) } || column.declared.eq_ignore_ascii_case("CHAR(1)")
        };
        let names = |is_meant: &dyn Fn(&Column) -> bool| {
            columns.iter().filter(|column| is_meant(column)).map(|column| column.name.clone()).collect()
        };
        let flagged: Vec<String> = names(&|column| !is_flag(column) && cd.column(&column.name).is_some_and(is_flag));
        if key.is_none() && !flagged.is_empty() {
            return Err(Error::setup(
                format!("{name} has no key by which its large values could be read"),
                "give it one",
            ));
        }
        let shape = Shape {
            columns: columns.iter().map(|&column| ShapeColumn { expression: None, ..column.into() }).collect(),
            key: key.unwrap_or_default(),
            listed: true,
            before_images: false,
            whole_rows: true,
            is_followed: false,
            history: Vec::new(),
            dropped_by: None,
            images: Some(names(&|column| image_of(column).is_some() && !flagged.contains(&column.name))),
        };
        Ok(Registration {
            id: 0,
            table: name.clone(),
            prefix: self.prefix.clone().unwrap_or_default(),
            state: if self.oldest.is_some() { State::Active } else { State::Inactive },
            oldest: self.oldest,
            newest: self.newest,
            refresh_disabled: self.refresh_disabled,
            shape,
            images_from: Some(Position::ZERO),
            log_state: None,
            problem: self.problem.clone(),
            foreign: Some(Habits { flagged, ..self.habits.clone() }),
            cd_table: cd.name,
        })
    }
}
