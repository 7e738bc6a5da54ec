//! Subscription sets and their members, in the control database.

use super::Schema;
use crate::data::{Position, TableName};
use crate::engine::{Session, Sql};
use crate::{Error, Result, sql};
use foldhash::HashMap;
use std::fmt;

/// LOADX_TYPE for a member whose target is taken as it is.
const SKIP_LOAD: i32 = 6;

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

const MEMBER_TABLES: [&str; 3] = ["IBMSNAP_SUBS_COLS", "CAPPLY_MEMBER", "IBMSNAP_SUBS_MEMBR"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberState {
    New,
    Loaded,
    Synchronised,
    Disabled,
}

impl MemberState {
    fn code(self) -> &'static str {
        ["N", "L", "S", "D"][self as usize]
    }
}

/// What a load does about the rows that a target table holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    Replace,
    /// They are the copy. Nothing is loaded.
    Keep,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberColumn {
    pub target: String,
    /// A source column's name, bare or quoted.
    pub expression: String,
    pub is_key: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub source: TableName,
    pub target: TableName,
    pub state: MemberState,
    pub existing: Existing,
    /// The member must carry every registered column.
    pub all_columns: bool,
    pub unsupported: Option<String>,
    /// Empty means every registered column, under its own name.
    pub columns: Vec<MemberColumn>,
}

/// The members, without their columns.
pub fn members(db: &mut dyn Session, schema: &Schema, set: &SetId) -> Result<Vec<Member>> {
    let query = "SELECT SOURCE_OWNER, SOURCE_TABLE, TARGET_OWNER, TARGET_TABLE, MEMBER_STATE, LOADX_TYPE,
                   coalesce(REPLACE_ROWS, 'N'), coalesce(ALL_COLUMNS, 'N'),
                   CASE WHEN TARGET_STRUCTURE NOT IN (1, 8) OR TARGET_CONDENSED <> 'Y' OR TARGET_COMPLETE <> 'Y'
                          THEN 'a target other than a complete, condensed user copy'
                        WHEN trim(PREDICATES) <> '' THEN 'PREDICATES'
                        WHEN trim(UOW_CD_PREDICATES) <> '' THEN 'UOW_CD_PREDICATES' END
                 FROM ASN.IBMSNAP_SUBS_MEMBR LEFT JOIN ASN.CAPPLY_MEMBER
                   USING (APPLY_QUAL, SET_NAME, TARGET_OWNER, TARGET_TABLE)
                 WHERE";
    let mut members = db.query_map(set.restrict(schema, sql!(query)), |row| {
        let (source, target, code) = (row.table_name()?, row.table_name()?, row.get::<Option<String>>()?);
        let states = [MemberState::Loaded, MemberState::Synchronised, MemberState::Disabled];
        Ok(Member {
            source,
            target,
            state: states.into_iter().find(|state| Some(state.code()) == code.as_deref()).unwrap_or(MemberState::New),
            existing: match (row.get()?, row.get()?) {
                (Some(SKIP_LOAD), _) => Existing::Keep,
                (_, true) => Existing::Replace,
                (_, false) => Existing::Refuse,
            },
            all_columns: row.get()?,
            unsupported: row.get()?,
            columns: Vec::new(),
        })
    })?;
    members.sort_by(|a, b| a.target.cmp(&b.target));
    Ok(members)
}

pub fn members_with_columns(db: &mut dyn Session, schema: &Schema, set: &SetId) -> Result<Vec<Member>> {
    let mut members = members(db, schema, set)?;
    let query =
        "SELECT TARGET_OWNER, TARGET_TABLE, COL_TYPE, TARGET_NAME, EXPRESSION, IS_KEY FROM ASN.IBMSNAP_SUBS_COLS WHERE";
    let mut query = set.restrict(schema, sql!(query));
    query.text += " ORDER BY COLNO";
    let mut by_target: HashMap<_, _> = members.iter_mut().map(|member| (member.target.clone(), member)).collect();
    for mut row in db.query(query)? {
        let Some(member) = by_target.get_mut(&row.table_name()?) else { continue };
        if row.get::<String>()? != "A" {
            member.unsupported = Some("a COL_TYPE other than A".to_owned());
        }
        member.columns.push(MemberColumn { target: row.get()?, expression: row.get()?, is_key: row.get()? });
    }
    Ok(members)
}

impl Member {
    pub fn insert(&self, schema: &Schema, set: &SetId) -> Vec<Sql> {
        let (qualifier, name, source, target) = (&set.qualifier, &set.name, &self.source, &self.target);
        let member = "INSERT INTO ASN.IBMSNAP_SUBS_MEMBR (APPLY_QUAL, SET_NAME, TARGET_OWNER, TARGET_TABLE, \
            SOURCE_OWNER, \
                      SOURCE_TABLE, LOADX_TYPE) VALUES (?, ?, ?, ?, ?, ?, ?)";
        let options = "INSERT INTO ASN.CAPPLY_MEMBER VALUES (?, ?, ?, ?, ?, ?)";
        let column = schema.sql(
            "INSERT INTO ASN.IBMSNAP_SUBS_COLS (APPLY_QUAL, SET_NAME, TARGET_OWNER, TARGET_TABLE, COLNO, TARGET_NAME, \
             EXPRESSION, IS_KEY) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        );
        let (load_type, replaces) =
            ((self.existing == Existing::Keep).then_some(SKIP_LOAD), self.existing == Existing::Replace);
        let mut statements = vec![
            sql!(
                schema.sql(member),
                qualifier,
                name,
                &target.schema,
                &target.name,
                &source.schema,
                &source.name,
                load_type
            ),
            sql!(schema.sql(options), qualifier, name, &target.schema, &target.name, replaces, self.all_columns),
        ];
        statements.extend((1..).zip(&self.columns).map(|(number, c): (i32, _)| {
            sql!(&column, qualifier, name, &target.schema, &target.name, number, &c.target, &c.expression, c.is_key)
        }));
        statements
    }

    pub fn delete(&self, schema: &Schema, set: &SetId) -> [Sql; 3] {
        MEMBER_TABLES.map(|table| set.restrict_to(schema, &self.target, sql!(format!("DELETE FROM ASN.{table} WHERE"))))
    }

    /// Has Apply load the member again, over whatever its target holds.
    pub fn request_reload(&self, schema: &Schema, set: &SetId) -> [Sql; 3] {
        let (target, options) = (&self.target, schema.sql("INSERT INTO ASN.CAPPLY_MEMBER VALUES (?, ?, ?, ?, 'Y', ?)"));
        [
            set.restrict_to(
                schema,
                target,
                sql!("UPDATE ASN.IBMSNAP_SUBS_MEMBR SET MEMBER_STATE = 'N', LOADX_TYPE = NULL WHERE"),
            ),
            set.restrict_to(schema, target, sql!("DELETE FROM ASN.CAPPLY_MEMBER WHERE")),
            sql!(options, &set.qualifier, &set.name, &target.schema, &target.name, self.all_columns),
        ]
    }
}

/// Moves a member on, unless a user has changed its state meanwhile.
pub fn advance(schema: &Schema, set: &SetId, target: &TableName, from: MemberState, to: MemberState) -> Sql {
    let update = "UPDATE ASN.IBMSNAP_SUBS_MEMBR SET MEMBER_STATE = ? 
                  WHERE CASE WHEN MEMBER_STATE IN ('L', 'S', 'D') THEN MEMBER_STATE ELSE 'N' END = ? AND";
    set.restrict_to(schema, target, sql!(update, to.code(), from.code()))
}
