//! Subscription sets and their members, in the control database.

mod filters;
mod member;

pub use filters::Filters;
pub use member::{
    ColumnKind, Existing, Member, MemberColumn, MemberState, OnChange, advance, ibm_members, members,
    members_with_columns,
};

use super::Schema;
use crate::data::{Position, TableName};
use crate::engine::{Session, Sql};
use crate::{Error, Result, sql};
use member::MEMBER_TABLES;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SetId {
    pub qualifier: String,
    pub name: String,
}

impl SetId {
    /// The name of the set's lease and problem.
    pub fn job(&self) -> String {
        format!("APPLY {} {}", self.qualifier, self.name)
    }

    /// Ends a statement, which stops at WHERE or AND, with the condition for this set.
    pub fn restrict(&self, schema: &Schema, mut statement: Sql) -> Sql {
        statement.text = schema.sql(&format!("{} APPLY_QUAL = ? AND SET_NAME = ?", statement.text));
        statement.params.extend([(&self.qualifier).into(), (&self.name).into()]);
        statement
    }

    /// Likewise, for the member with this target table.
    pub fn restrict_to(&self, schema: &Schema, target: &TableName, mut statement: Sql) -> Sql {
        statement.text += " TARGET_OWNER = ? AND TARGET_TABLE = ? AND";
        statement.params.extend([(&target.schema).into(), (&target.name).into()]);
        self.restrict(schema, statement)
    }
}

impl fmt::Display for SetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Merge,
    Ordered,
}

impl Mode {
    /// IBM's transaction mode is a COMMIT_COUNT that is not NULL.
    pub fn commit_count(self) -> Option<i32> {
        (self == Self::Ordered).then_some(0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Off = 0,
    On = 1,
    Once = 2,
}

/// What defines a set. It does not change as the set runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Set {
    pub id: SetId,
    pub activation: Activation,
    pub source_server: String,
    pub target_server: String,
    pub capture_schema: String,
    pub mode: Mode,
    pub fire_triggers: bool,
    pub refreshes_on_gap: bool,
    pub blocks_refreshes: bool,
    pub sleep_minutes: u32,
    /// Its rows are in tables that IBM's Apply reads too.
    pub is_among_ibms: bool,
    /// It was IBM's Apply's, and can be again.
    pub is_adopted: bool,
    /// A setting in its row that this release cannot honour.
    pub unsupported: Option<String>,
}

/// Among IBM's sets, ours are those with a row in CAPPLY_SET.
pub fn sets(db: &mut dyn Session, schema: &Schema) -> Result<Vec<Set>> {
    const IS_AMONG_IBMS: &str = "EXISTS (SELECT 1 FROM ASN.CAPPLY_VERSION WHERE PART = 'APPLY_IBM')";
    let rest = format!(
"FIRE_TRIGGERS, REFRESH_ON_GAP, REFRESH_BLOCKED, ADOPTED, CASE WHEN {IS_AMONG_IBMS} THEN 1 ELSE 0 END
         FROM ASN.IBMSNAP_SUBS_SET s LEFT JOIN ASN.CAPPLY_SET o ON o.APPLY_QUAL = s.APPLY_QUAL AND o.SET_NAME = s.SET_NAME
         WHERE o.SET_NAME IS NOT NULL OR NOT {IS_AMONG_IBMS}");
    read_sets(db, schema, &rest)
}

/// Every set in IBM's table, where there may be none of ours.
pub fn ibm_sets(db: &mut dyn Session, schema: &Schema) -> Result<Vec<Set>> {
    read_sets(db, schema, "'N', 'N', 'N', 'Y', 1 FROM ASN.IBMSNAP_SUBS_SET s")
}

fn read_sets(db: &mut dyn Session, schema: &Schema, rest: &str) -> Result<Vec<Set>> {
    let query = format!(
        "SELECT s.APPLY_QUAL, s.SET_NAME, ACTIVATE, upper(trim(SOURCE_SERVER)), upper(trim(TARGET_SERVER)),
                trim(CAPTURE_SCHEMA), COMMIT_COUNT, coalesce(SLEEP_MINUTES, 0),
                CASE WHEN SET_TYPE <> 'R' THEN 'a SET_TYPE other than R'
                     WHEN WHOS_ON_FIRST <> 'S' THEN 'a WHOS_ON_FIRST other than S'
                     WHEN REFRESH_TYPE <> 'R' THEN 'a REFRESH_TYPE other than R'
                     WHEN AUX_STMTS <> 0 THEN 'AUX_STMTS'
                     WHEN trim(FEDERATED_SRC_SRVR) <> '' OR trim(FEDERATED_TGT_SRVR) <> '' THEN 'a federated server'
                     WHEN trim(JRN_NAME) <> '' THEN 'a journal (JRN_NAME)' END,
                {rest} ORDER BY 1, 2"
    );
    db.query_map(schema.sql(&query), |row| {
        Ok(Set {
            id: SetId { qualifier: row.get()?, name: row.get()? },
            activation: match row.get()? {
                1_i32 => Activation::On,
                2 => Activation::Once,
                _ => Activation::Off,
            },
            source_server: row.get()?,
            target_server: row.get()?,
            capture_schema: row.get()?,
            mode: row.get::<Option<i32>>()?.map_or(Mode::Merge, |_| Mode::Ordered),

            sleep_minutes: row.get::<i32>()?.try_into().unwrap_or(0),
            unsupported: row.text()?,
            fire_triggers: row.flag()?,
            refreshes_on_gap: row.flag()?,
            blocks_refreshes: row.flag()?,
            is_adopted: row.flag()?,
            is_among_ibms: row.get()?,
        })
    })
}

impl Set {
    pub fn insert(&self, schema: &Schema) -> Vec<Sql> {
        // IBM's own tables have no defaults.
        let insert =
            "INSERT INTO ASN.IBMSNAP_SUBS_SET (APPLY_QUAL, SET_NAME, SOURCE_SERVER, TARGET_SERVER, CAPTURE_SCHEMA,
                          SET_TYPE, WHOS_ON_FIRST, ACTIVATE, STATUS, LASTRUN, REFRESH_TYPE, SLEEP_MINUTES, OPTION_FLAGS,
                          AUX_STMTS, ARCH_LEVEL)
                      VALUES (?, ?, ?, ?, ?, 'R', 'S', 0, 0, {NOW}, 'R', 0, 'NNNN', 0, '0801')";
        let parameters = "INSERT INTO ASN.IBMSNAP_APPPARMS (APPLY_QUAL, DELAY, ERRWAIT)
                          SELECT APPLY_QUAL, 0, 2 FROM ASN.IBMSNAP_SUBS_SET s
                          WHERE NOT EXISTS (SELECT 1 FROM ASN.IBMSNAP_APPPARMS p WHERE p.APPLY_QUAL = s.APPLY_QUAL) AND";
        let SetId { qualifier, name } = &self.id;
        let insert =
            sql!(schema.sql(insert), qualifier, name, &self.source_server, &self.target_server, &self.capture_schema);
        [insert, self.id.restrict(schema, sql!(parameters))].into_iter().chain(self.update(schema)).collect()
    }

    /// Stores what can be altered.
    pub fn update(&self, schema: &Schema) -> [Sql; 3] {
        let count = if self.mode == Mode::Ordered { "coalesce(COMMIT_COUNT, 0)" } else { "NULL" };
        let update = format!("UPDATE ASN.IBMSNAP_SUBS_SET SET ACTIVATE = ?, COMMIT_COUNT = {count} WHERE");
        [
            self.id.restrict(schema, sql!(update, self.activation as i32)),
            self.id.restrict(schema, sql!("DELETE FROM ASN.CAPPLY_SET WHERE")),
            sql!(
                schema.sql("INSERT INTO ASN.CAPPLY_SET VALUES (?, ?, ?, ?, ?, ?)"),
                &self.id.qualifier,
                &self.id.name,
                self.fire_triggers,
                self.is_adopted,
                self.refreshes_on_gap,
                self.blocks_refreshes
            ),
        ]
    }

    pub fn delete(&self, schema: &Schema) -> Vec<Sql> {
        let tables = MEMBER_TABLES.into_iter().chain(["CAPPLY_PATTERN", "CAPPLY_SET", "IBMSNAP_SUBS_SET"]);
        let rows = tables.map(|table| self.id.restrict(schema, sql!(format!("DELETE FROM ASN.{table} WHERE"))));
        rows.chain([super::problem::clear(schema, &self.id.job())]).collect()
    }

    /// Deletes what is ours beside IBM's rows, which leaves the set to IBM's Apply.
    pub fn disown(&self, schema: &Schema) -> [Sql; 3] {
        let [members, set] = ["MEMBER", "SET"]
            .map(|table| self.id.restrict(schema, sql!(format!("DELETE FROM ASN.CAPPLY_{table} WHERE"))));
        [members, set, super::problem::clear(schema, &self.id.job())]
    }

    /// `source` is the capture schema, whose keeper says how long a position is.
    pub fn report_position(&self, schema: &Schema, source: &Schema, reached: super::progress::Checkpoint) -> Sql {
        let update = "UPDATE ASN.IBMSNAP_SUBS_SET
    SET STATUS = 0, LASTRUN = {NOW}, LASTSUCCESS = {NOW}, SYNCHPOINT = ?, SYNCHTIME = ? WHERE";
        self.id.restrict(schema, sql!(update, source.position(reached.position), reached.time))
    }

    /// Takes the lock by which IBM's Apply claims a qualifier. It lasts as long as the transaction that this opens.
    pub fn lock_qualifier(&self, db: &mut dyn Session) -> Result<()> {
        let (schema, dialect, qualifier) = (Schema::asn(db.dialect()), db.dialect(), &self.id.qualifier);
        if dialect.capabilities().single_writer || !db.has_table(&schema.table("IBMSNAP_APPENQ"))? {
            return Ok(());
        }
        let mut lock = || {
            db.execute_all(["ROLLBACK", dialect.begin()].into_iter().chain(dialect.yield_to_others()))?;
            if db.execute(sql!(
                schema.sql("UPDATE ASN.IBMSNAP_APPENQ SET APPLY_QUAL = APPLY_QUAL WHERE APPLY_QUAL = ?"),
                qualifier
            ))? == 0
            {
                db.execute(sql!(schema.sql("INSERT INTO ASN.IBMSNAP_APPENQ (APPLY_QUAL) VALUES (?)"), qualifier))?;
            }
            Ok(())
        };
        lock().map_err(|error: Error| match error.is_lasting() {
            true => error,
            false => Error::new(
                crate::ErrorKind::Outage,
                format!("another Apply holds qualifier {qualifier} in IBMSNAP_APPENQ"),
            )
            .fix(format!("stop IBM's with `asnacmd apply_qual={qualifier} stop`")),
        })
    }

    /// The error for changes that none of its members can get any more.
    pub fn gap(&self, cause: impl fmt::Display) -> Error {
        Error::gap(cause, format!("run `capply refresh {} '*' --set {}`", self.source_server, self.id))
    }

    /// The position that Apply last reported.
    pub fn position(&self, db: &mut dyn Session, schema: &Schema) -> Result<Option<Position>> {
        db.value(self.id.restrict(schema, sql!("SELECT SYNCHPOINT FROM ASN.IBMSNAP_SUBS_SET WHERE")))
    }
}
