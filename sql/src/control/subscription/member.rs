//! IBMSNAP_SUBS_MEMBR and IBMSNAP_SUBS_COLS, and beside them CAPPLY_MEMBER.

use super::{Filters, SetId};
use crate::control::Schema;
use crate::data::{Row, TableName};
use crate::engine::{Session, Sql};
use crate::{Result, sql};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::time::Duration;

pub(super) const MEMBER_TABLES: [&str; 3] = ["IBMSNAP_SUBS_COLS", "CAPPLY_MEMBER", "IBMSNAP_SUBS_MEMBR"];
/// LOADX_TYPE for a member whose target is taken as it is.
const SKIP_LOAD: i32 = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemberState {
    #[default]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Existing {
    #[default]
    Refuse,
    Replace,
    /// They are the copy. Nothing is loaded.
    Keep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnKind {
    After,
    Before,
    Computed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberColumn {
    pub target: String,
    pub kind: ColumnKind,
    /// A source column's name, that of its before-image, or SQL.
    pub expression: String,
    pub is_key: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub source: TableName,
    pub target: TableName,
    pub state: MemberState,
    pub existing: Existing,
    /// The member must carry every registered column.
    pub all_columns: bool,
    pub filters: Filters,
    /// Set for a member that is loaded again and again, and not captured.
    pub refresh_every: Option<Duration>,
    /// The types that the user chose for target columns, by their names.
    pub types: BTreeMap<String, String>,
    /// The source column that each of these computed columns stands in for, by its name.
    pub masks: BTreeMap<String, String>,
    pub unsupported: Option<String>,
    /// Empty means every registered column, under its own name.
    pub columns: Vec<MemberColumn>,
}

/// The members, without their columns.
pub fn members(db: &mut dyn Session, schema: &Schema, set: &SetId) -> Result<Vec<Member>> {
    let query = "SELECT SOURCE_OWNER, SOURCE_TABLE, m.TARGET_OWNER, m.TARGET_TABLE, MEMBER_STATE, LOADX_TYPE,
                        REPLACE_ROWS, ALL_COLUMNS, REFRESH_SECONDS, COLUMN_TYPES, COLUMN_MASKS,
                        CASE WHEN TARGET_STRUCTURE NOT IN (1, 8) OR TARGET_CONDENSED <> 'Y' OR TARGET_COMPLETE <> 'Y'
                             THEN 'a target other than a complete, condensed user copy' END,
                        UOW_CD_PREDICATES, PREDICATES, WHERE_INSERT, WHERE_UPDATE_OLD, WHERE_UPDATE_NEW, WHERE_DELETE,
                        KEEP_PURGED, UNFILTERED_LOAD
                 FROM ASN.IBMSNAP_SUBS_MEMBR m LEFT JOIN ASN.CAPPLY_MEMBER o
                     ON o.APPLY_QUAL = m.APPLY_QUAL AND o.SET_NAME = m.SET_NAME
                     AND o.TARGET_OWNER = m.TARGET_OWNER AND o.TARGET_TABLE = m.TARGET_TABLE
                 WHERE m.APPLY_QUAL = ? AND m.SET_NAME = ?";
    let mut members = db.query_map(sql!(schema.sql(query), &set.qualifier, &set.name), |row| {
        let (source, target, code) = (row.table_name()?, row.table_name()?, row.get::<Option<String>>()?);
        let states = [MemberState::Loaded, MemberState::Synchronised, MemberState::Disabled];
        Ok(Member {
            source,
            target,
            state: states.into_iter().find(|state| Some(state.code()) == code.as_deref()).unwrap_or(MemberState::New),
            existing: match (row.get()?, row.flag()?) {
                (Some(SKIP_LOAD), _) => Existing::Keep,
                (_, true) => Existing::Replace,
                (_, false) => Existing::Refuse,
            },
            all_columns: row.flag()?,
            refresh_every: row.get::<Option<u64>>()?.map(|seconds| Duration::from_secs(seconds.max(1))),
            types: read_map(row)?,
            masks: read_map(row)?,
            unsupported: row.get()?,
            filters: read_filters(row)?,
            columns: Vec::new(),
        })
    })?;
    members.sort_by(|a, b| a.target.cmp(&b.target));
    Ok(members)
}

fn read_map(row: &mut Row) -> Result<BTreeMap<String, String>> {
    Ok(row.text()?.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default())
}

fn read_filters(row: &mut Row) -> Result<Filters> {
    let (skip, change) = Filters::split_uow_cd_predicates(row.text()?);
    Ok(Filters {
        skip,
        change,
        subset: row.text()?,
        insert: row.text()?,
        update_old: row.text()?,
        update_new: row.text()?,
        delete: row.text()?,
        keeps_purged: row.flag()?,
        loads_all: row.flag()?,
    })
}

pub fn members_with_columns(db: &mut dyn Session, schema: &Schema, set: &SetId) -> Result<Vec<Member>> {
    let mut members = members(db, schema, set)?;
    let query =
        "SELECT TARGET_OWNER, TARGET_TABLE, COL_TYPE, TARGET_NAME, EXPRESSION, IS_KEY FROM ASN.IBMSNAP_SUBS_COLS WHERE";
    let mut query = set.restrict(schema, sql!(query));
    query.text += " ORDER BY COLNO, TARGET_NAME";
    let mut by_target: HashMap<_, _> = members.iter_mut().map(|member| (member.target.clone(), member)).collect();
    for mut row in db.query(query)? {
        let Some(member) = by_target.get_mut(&row.table_name()?) else { continue };
        let kind = match &row.get::<String>()?[..] {
            "A" | "L" => ColumnKind::After,
            "B" => ColumnKind::Before,
            "C" => ColumnKind::Computed,
            // A row is always found by its old key.
            "P" => continue,
            other => {
                member.unsupported = Some(format!("a column of COL_TYPE {other}"));
                continue;
            }
        };
        member.columns.push(MemberColumn { kind, target: row.get()?, expression: row.get()?, is_key: row.get()? });
    }
    Ok(members)
}

impl Member {
    pub fn is_captured(&self) -> bool {
        self.refresh_every.is_none()
    }

    /// Writes the member's rows, in place of any that it had. With `keeps_state`, it must be there already.
    pub fn store(&self, schema: &Schema, set: &SetId, keeps_state: bool) -> Vec<Sql> {
        let Self { source, target, filters, .. } = self;
        let insert = |table: &str, columns: &str, values: Sql| {
            let key = sql!("", &set.qualifier, &set.name, &target.schema, &target.name).params;
            let marks = ", ?".repeat(values.params.len());
            let text = format!(
                "INSERT INTO ASN.{table} (APPLY_QUAL, SET_NAME, TARGET_OWNER, TARGET_TABLE, {columns}) \
                 VALUES (?, ?, ?, ?{marks})"
            );
            Sql { text: schema.sql(&text), params: [key, values.params].concat() }
        };
        let mut statements = Vec::from(self.delete(schema, set));
        if keeps_state {
            statements.pop();
        } else {
            let load_type = (self.existing == Existing::Keep).then_some(SKIP_LOAD);
            let values = sql!("", &source.schema, &source.name, load_type);
            statements.push(insert("IBMSNAP_SUBS_MEMBR", "SOURCE_OWNER, SOURCE_TABLE, LOADX_TYPE", values));
        }
        let predicates = "UPDATE ASN.IBMSNAP_SUBS_MEMBR SET PREDICATES = ?, UOW_CD_PREDICATES = ? WHERE";
        let predicates = sql!(predicates, filters.subset.as_ref(), filters.uow_cd_predicates());
        let json =
            |map: &BTreeMap<_, _>| (!map.is_empty()).then(|| serde_json::to_string(map).expect("a map of strings"));
        statements.extend([
            set.restrict_to(schema, target, predicates),
            insert(
                "CAPPLY_MEMBER",
                "REPLACE_ROWS, ALL_COLUMNS, WHERE_INSERT, WHERE_UPDATE_OLD, WHERE_UPDATE_NEW, WHERE_DELETE, \
                 KEEP_PURGED, UNFILTERED_LOAD, REFRESH_SECONDS, COLUMN_TYPES, COLUMN_MASKS",
                sql!(
                    "",
                    self.existing == Existing::Replace,
                    self.all_columns,
                    filters.insert.as_ref(),
                    filters.update_old.as_ref(),
                    filters.update_new.as_ref(),
                    filters.delete.as_ref(),
                    filters.keeps_purged,
                    filters.loads_all,
                    self.refresh_every.map(|every| every.as_secs()),
                    json(&self.types),
                    json(&self.masks),
                ),
            ),
        ]);
        statements.extend((1..).zip(&self.columns).map(|(number, column): (i32, _)| {
            let kind = ["A", "B", "C"][column.kind as usize];
            let values = sql!("", number, kind, &column.target, &column.expression, column.is_key);
            insert("IBMSNAP_SUBS_COLS", "COLNO, COL_TYPE, TARGET_NAME, EXPRESSION, IS_KEY", values)
        }));
        statements
    }

    pub fn delete(&self, schema: &Schema, set: &SetId) -> [Sql; 3] {
        MEMBER_TABLES.map(|table| set.restrict_to(schema, &self.target, sql!(format!("DELETE FROM ASN.{table} WHERE"))))
    }

    /// Has Apply load the member again, over the rows that it owns.
    pub fn request_reload(&self, schema: &Schema, set: &SetId) -> [Sql; 3] {
        let options = "INSERT INTO ASN.CAPPLY_MEMBER (APPLY_QUAL, SET_NAME, TARGET_OWNER, TARGET_TABLE)
                       SELECT APPLY_QUAL, SET_NAME, TARGET_OWNER, TARGET_TABLE FROM ASN.IBMSNAP_SUBS_MEMBR m
                       WHERE NOT EXISTS (SELECT 1 FROM ASN.CAPPLY_MEMBER o
                           WHERE o.APPLY_QUAL = m.APPLY_QUAL AND o.SET_NAME = m.SET_NAME
                           AND o.TARGET_OWNER = m.TARGET_OWNER AND o.TARGET_TABLE = m.TARGET_TABLE) AND";
        [
            "UPDATE ASN.IBMSNAP_SUBS_MEMBR SET MEMBER_STATE = 'N', LOADX_TYPE = NULL WHERE",
            options,
            "UPDATE ASN.CAPPLY_MEMBER SET REPLACE_ROWS = 'Y' WHERE",
        ]
        .map(|statement| set.restrict_to(schema, &self.target, sql!(statement)))
    }
}

/// Moves a member on, unless a user has changed its state meanwhile.
pub fn advance(schema: &Schema, set: &SetId, target: &TableName, from: MemberState, to: MemberState) -> Sql {
    let update = "UPDATE ASN.IBMSNAP_SUBS_MEMBR SET MEMBER_STATE = ?
                  WHERE CASE WHEN MEMBER_STATE IN ('L', 'S', 'D') THEN MEMBER_STATE ELSE 'N' END = ? AND";
    set.restrict_to(schema, target, sql!(update, to.code(), from.code()))
}
