//! CAPPLY_BINLOG: where reading resumes, in terms that tell this server's binlog from any other.

use super::Origin;
use super::events::Change;
use super::state::State;
use super::transactions::{Next, Transactions};
use capply_sql::control::Schema;
use capply_sql::control::registration::{self, State as Status};
use capply_sql::data::{Operation, TableName};
use capply_sql::engine::mysql::binlog::{self, FileStamp, Gtids, Start};
use capply_sql::engine::{Session, Sql};
use capply_sql::{Error, ErrorKind, Result, sql};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The binlog that a place is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// Drawn at each cold start.
    pub start: u64,
    /// How often another server has taken over since.
    pub moves: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Bookmark {
    pub place: u64,
    pub file: FileStamp,
    pub lineage: Lineage,
    /// `None` once a transaction has had none.
    pub gtids: Option<Gtids>,
    /// Where each XA transaction starts that is prepared and undecided, by its id.
    pub prepared: BTreeMap<String, u64>,
    /// The registrations whose links are as of this place.
    pub linked: BTreeSet<i64>,
    /// Drawn for each write.
    #[serde(skip)]
    token: i64,
}

impl Bookmark {
    pub fn table(schema: &Schema) -> TableName {
        schema.table("CAPPLY_BINLOG")
    }

    pub fn create_table(schema: &Schema) -> Sql {
        let create = "CREATE TABLE ASN.CAPPLY_BINLOG (ID INTEGER PRIMARY KEY, TOKEN BIGINT NOT NULL, BOOKMARK LONGTEXT NOT NULL)";
        (schema.sql(create) + &schema.dialect().table_options()).into()
    }

    pub fn read(db: &mut dyn Session, schema: &Schema) -> Result<Option<Self>> {
        if !db.has_table(&Self::table(schema))? {
            return Ok(None);
        }
        db.query_first(schema.sql("SELECT TOKEN, BOOKMARK FROM ASN.CAPPLY_BINLOG"), |row| {
            Ok(Self { token: row.get()?, ..serde_json::from_str(&row.get::<String>()?)? })
        })
    }

    pub fn at_end(db: &mut dyn Session, origin: &Origin) -> Result<Self> {
        let status = binlog::status(db)?;
        let file = origin.open(Start::At(status.end), false)?.file().unwrap_or_default();
        let lineage = Lineage { start: fastrand::u64(1..), moves: 0 };
        Ok(Self { place: status.end, file, lineage, gtids: status.gtids(db)?, ..Self::default() })
    }

    pub fn insert(&self, schema: &Schema) -> Result<Sql> {
        Ok(sql!(schema.sql("INSERT INTO ASN.CAPPLY_BINLOG VALUES (1, 0, ?)"), serde_json::to_string(self)?))
    }

    pub fn store(&self, schema: &Schema) -> Result<Sql> {
        let update = schema.sql("UPDATE ASN.CAPPLY_BINLOG SET TOKEN = ?, BOOKMARK = ?");
        Ok(sql!(update, fastrand::i64(1..), serde_json::to_string(self)?))
    }

    /// `None` while the server has the very file. Otherwise it may be a replica that has taken over, with the same
    /// transactions at other places. GTIDs find the place, but a restored server can use them again for other
    /// transactions. So the proof is that the write of this bookmark is among those that follow.
    pub fn relocate(self, db: &mut dyn Session, schema: &Schema, origin: &Origin) -> Result<Option<Self>> {
        let lost = match origin.open(Start::At(self.place), false) {
            Ok(stream) if stream.file() == Some(self.file) => return Ok(None),
            Ok(_) => Error::new(ErrorKind::Gap, "its binlog is not the one that Capture has read"),
            Err(error) if error.kind() == ErrorKind::Gap => error.context("its binlog was purged or reset"),
            Err(error) => return Err(error),
        };
        let Some(gtids) = &self.gtids else { return Err(lost) };
        for source in registration::all(db, schema)?.iter().filter(|source| source.state != Status::Stopped) {
            // The places at which it changed its shape mean nothing in another binlog.
            if State::of(source, &self)?
                .is_some_and(|state| state.tables.iter().any(|table| table.changes_after(self.place)))
            {
                return Err(lost);
            }
        }
        match origin
            .open(Start::After(gtids), false)
            .and_then(|stream| self.prove(Transactions::over(stream, origin), schema))
        {
            Ok(Some((place, file))) => {
                let lineage = Lineage { moves: self.lineage.moves + 1, ..self.lineage };
                Ok(Some(Self { place, file, lineage, prepared: BTreeMap::new(), ..self }))
            }
            Err(error) if error.kind() != ErrorKind::Gap => Err(error),
            _ => Err(lost),
        }
    }

    /// Where the transactions start, if they hold this bookmark's write, and none from before it lies among them.
    fn prove(&self, mut log: Transactions, schema: &Schema) -> Result<Option<(u64, FileStamp)>> {
        let (table, token, mut is_proved) = (Self::table(schema), self.token.to_le_bytes(), false);
        let is_ours = |name: &TableName| name.quoted().eq_ignore_ascii_case(&table.quoted());
        loop {
            match log.next(Duration::MAX, &|table| is_ours(&table.map.name))? {
                Next::Committed(transaction) => transaction.play(&log, &mut |change| {
                    if let Change::Rows(table, rows) = change {
                        is_proved |= is_ours(&table.map.name)
                            && rows.operation == Operation::Update
                            && self.token != 0
                            && rows.body.windows(token.len()).any(|bytes| bytes == token);
                    }
                    Ok(())
                })?,
                Next::End => return Ok(log.first.filter(|_| is_proved && !log.has_holes)),
                Next::Unknown | Next::Nothing => {}
            }
        }
    }
}
