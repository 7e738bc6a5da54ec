//! The queries of the members that append totals, of a table or of its changes.

use super::{Member, Origin, Stretch};
use capply_sql::control::Schema;
use capply_sql::control::shape::{COMMITSEQ, OPERATION, before_image};
use capply_sql::data::{Column, Position, quote};
use itertools::Itertools;

impl Origin {
    /// What follows FROM to check an aggregate of changes against, before there may be a CD table.
    pub(super) fn as_changes(&self) -> String {
        self.changes_from(&self.rows(), "'I'", |column, _| Some(quote(&column.name)))
    }

    /// A table of changes that goes by the table's name. `value` is told whether the old one is wanted.
    fn changes_from(&self, rows: &str, operation: &str, value: impl Fn(&Column, bool) -> Option<String>) -> String {
        let prefix = self.before_prefix();
        let images = self
            .table
            .columns
            .iter()
            .cartesian_product([false, true])
            .filter(|(_, is_old)| !is_old || !prefix.is_empty())
            .filter_map(|(column, is_old)| {
                let name = if is_old { before_image(&prefix, &column.name, self.dialect) } else { column.name.clone() };
                Some(format!("{} AS {}", value(column, is_old)?, quote(&name)))
            });
        format!(
            "(SELECT {operation} AS {OPERATION}, {} FROM {rows}) AS {}",
            images.format(", "),
            quote(&self.table.name.name)
        )
    }
}

impl Member {
    /// The totals of the stretch's transactions that follow the first position, up to the second.
    pub fn totals_query(
        &self,
        schema: &Schema,
        stretch: Stretch,
        (floor, ceiling): (Position, Position),
        takes_applied: bool,
    ) -> String {
        let (origin, registration) = (&self.selection.origin, self.registration());
        let [floor, ceiling] = [floor, ceiling].map(|position| origin.dialect.literal(&schema.position(position)));
        let (table, range) = (registration.cd_table.quoted(), stretch.condition(schema).inlined(origin.dialect));
        let own = schema.sql(&format!(
            "{COMMITSEQ} NOT IN (SELECT {COMMITSEQ} FROM ASN.IBMSNAP_UOW WHERE IBMSNAP_APPLY_QUAL <> '') AND "
        ));
        let own = if takes_applied { "" } else { &own };
        let rows = format!(
            "{table} AS cd WHERE {own}{range} AND {COMMITSEQ} > {floor} AND {COMMITSEQ} <= {ceiling} AND {OPERATION} <> 'T'"
        );
        let value = |column: &Column, is_old: bool| {
            let is_there = registration.shape.logged().contains(&&column.name[..])
                && (!is_old || registration.shape.has_before_image(&column.name));
            let name = if is_old {
                before_image(&registration.prefix, &column.name, origin.dialect)
            } else {
                column.name.clone()
            };
            is_there.then(|| origin.dialect.restore(&format!("cd.{}", quote(&name)), column))
        };
        self.aggregate_query(
            &origin.changes_from(&rows, OPERATION, value),
            &self.load_condition(),
            " HAVING count(*) > 0",
        )
    }

    /// The rows are grouped by every column that is no aggregate.
    pub(super) fn aggregate_query(&self, rows: &str, condition: &str, having: &str) -> String {
        let dialect = self.source_dialect();
        let text = |selected: &super::selection::Selected| {
            if self.selection.plain(selected).is_some() { selected.value.text() } else { selected.value.sql() }
        };
        let inner = self
            .routes
            .iter()
            .enumerate()
            .map(|(at, route)| format!("{} AS capply_{at}", text(&route.selected)))
            .join(", ");
        let outer = self
            .routes
            .iter()
            .enumerate()
            .map(|(at, route)| {
                dialect.select(&dialect.restore(&format!("capply_{at}"), &route.source.column), &route.source)
            })
            .join(", ");
        let groups = self
            .routes
            .iter()
            .filter(|route| !route.selected.is_aggregate)
            .map(|route| text(&route.selected))
            .join(", ");
        let grouping = if groups.is_empty() { "" } else { " GROUP BY " };
        format!(
            "SELECT {outer} FROM (SELECT {inner} FROM {rows} WHERE {condition}{grouping}{groups}{having}) AS totals"
        )
    }
}
