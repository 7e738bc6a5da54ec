//! What differs for a member whose changes another program records.

use super::{Expression, Member, Selection};
use capply_sql::control::shape::{COMMITSEQ, INTENTSEQ, OPERATION, before_image};
use capply_sql::data::{Column, Kind, Operation, Value, quote};
use capply_sql::{Error, Result};
use itertools::Itertools;

impl Selection {
    /// A column that the value reads, and whose value before an update is not recorded. A key's is taken to stay.
    pub(super) fn unimaged(&self, value: &Expression) -> Option<&str> {
        let (origin, shape) = (&self.origin, self.origin.shape.as_ref()?);
        origin.habits().filter(|habits| !habits.splits_updates)?;
        let names = value.reads(&origin.table, origin.dialect).into_iter().map(|column| &column.name[..]);
        names.into_iter().find(|name| !shape.has_before_image(name) && !shape.key.iter().any(|key| key == name))
    }

    pub(super) fn refuse_unrecorded(&self) -> Result<()> {
        let (Some(habits), table) = (self.origin.habits(), &self.origin.table.name) else { return Ok(()) };
        let (filters, conditions) = (&self.filters, &self.conditions);
        if self.is_keyless && habits.is_self_timed {
            let cause = format!("nothing tells which changes a load of {table} holds, so its rows need a key");
            return Err(Error::setup(cause, "name one with --key"));
        }
        let judges_updates =
            filters.update_old.is_some() || filters.update_new.is_some() || filters.skip.contains(&Operation::Update);
        if habits.splits_updates && (judges_updates || self.columns.iter().any(|column| column.is_before)) {
            let cause = format!("an update of {table} is recorded as a delete and an insert (CHG_UPD_TO_DEL_INS)");
            return Err(Error::setup(cause, "do without filters on updates, and without before-images"));
        }
        let keeps_rows_out = filters.insert.is_some() || filters.skip.contains(&Operation::Insert);
        let old_values = self
            .columns
            .iter()
            .filter(|column| column.is_before || self.detects_conflicts || (column.is_finder && self.is_keyless));
        let needed = old_values.map(|column| &column.value).chain(&conditions.update_old);
        match needed.chain(conditions.subset.iter().filter(|_| keeps_rows_out)).find_map(|value| self.unimaged(value)) {
            Some(name) => Err(Error::setup(
                format!("the member needs the value that {table}.{name} had before an update, which is not recorded"),
                "add its before-image to the registration, with the tools that made that",
            )),
            None => Ok(()),
        }
    }
}

impl Member {
    /// Of a large value the CD table has only a flag. This joins it to the row that has the key now.
    pub(super) fn join_large_values(&self) -> Option<String> {
        let (origin, key) = (&self.selection.origin, &self.registration().shape.key);
        let flagged = &origin.habits().filter(|habits| !habits.flagged.is_empty())?.flagged;
        let named = |names: &[String], stem| {
            names.iter().enumerate().map(|(at, name)| format!("{} AS {stem}{at}", quote(name))).join(", ")
        };
        let same =
            key.iter().enumerate().map(|(at, name)| format!("capply_key_{at} = cd.{}", quote(name))).join(" AND ");
        let values = [named(key, "capply_key_"), named(flagged, "capply_large_")].join(", ");
        Some(format!(" LEFT JOIN (SELECT {values} FROM {}) AS capply_now ON {same}", origin.rows()))
    }

    /// A column's new and old value. Where the old one is not recorded, the new one stands in.
    pub(super) fn foreign_images(&self, column: &Column) -> [String; 2] {
        let (registration, dialect) = (self.registration(), self.selection.origin.dialect);
        let recorded = |name: &str| dialect.restore(&format!("cd.{}", quote(name)), column);
        let new = match registration
            .foreign
            .iter()
            .flat_map(|habits| &habits.flagged)
            .position(|name| *name == column.name)
        {
            // If the row is gone, a later change removes its copy.
            Some(at) if column.not_null => {
                let empty = if column.kind == Kind::Bytes { Value::Bytes(Vec::new().into()) } else { "".into() };
                format!("COALESCE(capply_large_{at}, CAST({} AS {}))", dialect.literal(&empty), column.declared)
            }
            Some(at) => format!("capply_large_{at}"),
            None => recorded(&column.name),
        };
        let before = before_image(&registration.prefix, &column.name, dialect);
        let old = if registration.shape.has_before_image(&column.name) { recorded(&before) } else { new.clone() };
        [new, old]
    }

    /// Which rows of a CCD table are the current ones.
    pub(super) fn current_rows(&self) -> Option<String> {
        let origin = &self.selection.origin;
        let habits = origin.habits().filter(|habits| habits.is_ccd)?;
        let (registration, own) = (self.registration(), quote(&origin.table.name.name));
        let finders = self.routes[..self.layout.into.key_width].iter();
        let key = finders.flat_map(|route| route.selected.value.reads(&origin.table, origin.dialect)).collect_vec();
        let same = |image: &dyn Fn(&str) -> String| {
            key.iter()
                .map(|column| format!("later.{} = {own}.{}", quote(&image(&column.name)), quote(&column.name)))
                .join(" AND ")
        };
        let mut ends = vec![same(&str::to_owned)];
        if key.iter().all(|column| registration.shape.has_before_image(&column.name)) {
            ends.push(same(&|name| before_image(&registration.prefix, name, origin.dialect)));
        }
        let is_last = |same: &String| {
            format!(
                " AND NOT EXISTS (SELECT 1 FROM {} AS later WHERE {same} AND (later.{COMMITSEQ} > {own}.{COMMITSEQ}
                OR later.{COMMITSEQ} = {own}.{COMMITSEQ} AND later.{INTENTSEQ} > {own}.{INTENTSEQ}))",
                origin.table.name.quoted()
            )
        };
        ends.push(format!("later.{OPERATION} = 'T'"));
        ends.retain(|end| !habits.is_condensed || !end.contains(OPERATION));
        Some(format!("{OPERATION} IN ('I', 'U'){}", ends.iter().skip(habits.is_condensed.into()).map(is_last).join("")))
    }
}
