//! Subscription sets and their members, in the control database.

mod filters;
mod member;

pub use filters::Filters;
pub use member::{ColumnKind, Existing, Member, MemberColumn, MemberState, advance, members, members_with_columns};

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
    pub sleep_minutes: u32,
    /// A setting in its row that this release cannot honour.
    pub unsupported: Option<String>,
}

pub fn sets(db: &mut dyn Session, schema: &Schema) -> Result<Vec<Set>> {
    let query = "SELECT APPLY_QUAL, SET_NAME, ACTIVATE, upper(trim(SOURCE_SERVER)), upper(trim(TARGET_SERVER)),
        trim(CAPTURE_SCHEMA),
                   COMMIT_COUNT, coalesce(FIRE_TRIGGERS, 'N'), coalesce(SLEEP_MINUTES, 0),
                   CASE WHEN SET_TYPE <> 'R' THEN 'a SET_TYPE other than R'
                        WHEN WHOS_ON_FIRST <> 'S' THEN 'a WHOS_ON_FIRST other than S'
                        WHEN REFRESH_TYPE <> 'R' THEN 'a REFRESH_TYPE other than R'
                        WHEN AUX_STMTS <> 0 THEN 'AUX_STMTS' END
                 FROM ASN.IBMSNAP_SUBS_SET LEFT JOIN ASN.CAPPLY_SET USING (APPLY_QUAL, SET_NAME) ORDER BY 1, 2";
    db.query_map(schema.sql(query), |row| {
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
            fire_triggers: row.get()?,
            sleep_minutes: row.get::<i32>()?.try_into().unwrap_or(0),
            unsupported: row.get()?,
        })
    })
}

impl Set {
    pub fn insert(&self, schema: &Schema) -> Vec<Sql> {
        let insert =
            "INSERT INTO ASN.IBMSNAP_SUBS_SET (APPLY_QUAL, SET_NAME, SOURCE_SERVER, TARGET_SERVER, CAPTURE_SCHEMA)
                      VALUES (?, ?, ?, ?, ?)";
        let parameters = "INSERT INTO ASN.IBMSNAP_APPPARMS (APPLY_QUAL) SELECT CAST(? AS VARCHAR(18))
                          WHERE NOT EXISTS (SELECT 1 FROM ASN.IBMSNAP_APPPARMS WHERE APPLY_QUAL = ?)";
        let SetId { qualifier, name } = &self.id;
        let insert =
            sql!(schema.sql(insert), qualifier, name, &self.source_server, &self.target_server, &self.capture_schema);
        [insert, sql!(schema.sql(parameters), qualifier, qualifier)].into_iter().chain(self.update(schema)).collect()
    }

    /// Stores what can be altered.
    pub fn update(&self, schema: &Schema) -> [Sql; 3] {
        let update = "UPDATE ASN.IBMSNAP_SUBS_SET SET ACTIVATE = ?, COMMIT_COUNT = ? WHERE";
        [
            self.id.restrict(schema, sql!(update, self.activation as i32, self.mode.commit_count())),
            self.id.restrict(schema, sql!("DELETE FROM ASN.CAPPLY_SET WHERE")),
            sql!(
                schema.sql("INSERT INTO ASN.CAPPLY_SET VALUES (?, ?, ?)"),
                &self.id.qualifier,
                &self.id.name,
                self.fire_triggers
            ),
        ]
    }

    pub fn delete(&self, schema: &Schema) -> Vec<Sql> {
        let tables = MEMBER_TABLES.into_iter().chain(["CAPPLY_SET", "IBMSNAP_SUBS_SET"]);
        let rows = tables.map(|table| self.id.restrict(schema, sql!(format!("DELETE FROM ASN.{table} WHERE"))));
        rows.chain([super::problem::clear(schema, &self.id.job())]).collect()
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
