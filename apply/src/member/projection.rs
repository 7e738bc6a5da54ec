//! The SQL by which the source yields a member's rows, from the table for a load and from the CD table for changes.
//!
//! A user's expression names the table's columns. Over the CD table it is evaluated in a derived table where those
//! names stand for the old or the new values. Databases flatten the layers into one scan.

use super::Member;
use super::columns::Route;
use super::expression::Expression;
use super::selection::{Conditions, Selection};
use capply_sql::control::shape::{COMMITSEQ, INTENTSEQ, OPERATION, UNSENT, before_image};
use capply_sql::control::{Schema, signal};
use capply_sql::data::{Operation, Position, quote};
use capply_sql::engine::{Image, Sql};
use capply_sql::sql;
use itertools::Itertools;

const UOW_COLUMNS: [&str; 6] = [
    "IBMSNAP_UOWID",
    "IBMSNAP_LOGMARKER",
    "IBMSNAP_AUTHTKN",
    "IBMSNAP_AUTHID",
    "IBMSNAP_REJ_CODE",
    "IBMSNAP_APPLY_QUAL",
];

/// The cells that follow a change's fields and old key.
#[derive(Clone, Copy)]
pub enum Trailer {
    Unsent,
    Intent,
    /// The letter of a `Verdict`.
    Verdict,
    /// Only if asked for.
    Commit,
}

/// Some of a CD table's rows. Each pair of positions is what they follow, and the last.
#[derive(Clone, Copy, Default)]
pub struct Stretch {
    /// Another program numbers each transaction's rows by themselves, and these are set only within one transaction.
    pub intents: (Option<Position>, Option<Position>),
    pub commits: (Position, Position),
    /// The changes up to here have no before-images but the key's.
    pub images_from: Position,
}

impl Stretch {
    pub fn condition(&self, schema: &Schema) -> Sql {
        let Self { intents, commits, .. } = *self;
        let commits = match intents {
            _ if !schema.is_foreign() => Vec::new(),
            (None, None) => vec![(COMMITSEQ, ">", Some(commits.0)), (COMMITSEQ, "<=", Some(commits.1))],
            _ => vec![(COMMITSEQ, "=", Some(commits.1))],
        };
        let bounds = commits.into_iter().chain([(INTENTSEQ, ">", intents.0), (INTENTSEQ, "<=", intents.1)]);
        let term = |(column, operator, bound): (_, _, Option<_>)| {
            Some((format!("{column} {operator} ?"), schema.position(bound?)))
        };
        let (terms, params): (Vec<_>, _) = bounds.filter_map(term).unzip();
        Sql { text: if terms.is_empty() { "1 = 0".to_owned() } else { terms.join(" AND ") }, params }
    }
}

impl Member {
    /// The rows that a load takes, of those that meet `slice`.
    pub fn load_query(&self, slice: &str) -> String {
        let condition = format!("{slice} AND {}", self.load_condition());
        if self.definition.kind.is_aggregate() {
            self.aggregate_query(&self.selection.origin.rows(), &condition, "")
        } else {
            self.table_query(&self.routes, &condition)
        }
    }

    /// The keys of the rows that a load takes, or of those outside the subset.
    pub fn keys_query(&self, are_loaded: bool) -> String {
        let outside = || {
            format!(
                "CASE WHEN {} THEN 1 ELSE 0 END = 0",
                all(self.selection.conditions.subset.iter().map(Expression::sql))
            )
        };
        self.table_query(
            &self.routes[..self.layout.into.key_width],
            &if are_loaded { self.load_condition() } else { outside() },
        )
    }

    /// The changes that the filters do not drop outright, in any order.
    pub fn changes_query(&self, schema: &Schema, stretch: Stretch, with_commit: bool) -> Sql {
        let (selection, routes) = (&self.selection, &self.routes[..]);
        let (rows, params) = self.cd_rows(schema, stretch);
        let mut layers = Layers::new(self, &rows);
        if selection.is_filtered() {
            layers.judge(schema, stretch);
        }
        // A recorded delete has the whole row. For an update out of the subset, that is the old one.
        let records = self.definition.kind.records_changes();
        let may_leave = records && !selection.conditions.subset.is_empty();
        let detects = self.definition.on_conflict.is_some();
        let is_old = |route: &Route| may_leave || detects || route.selected.is_finder || route.selected.is_before;
        let new = layers.values(Image::New, routes, |route| {
            let removed = match route.selected.is_finder {
                true => " OR capply_op = 'D'",
                false if records || detects => " OR (capply_op = 'D' AND capply_verdict = 'D')",
                false => "",
            };
            (!route.selected.is_before).then(|| format!("capply_verdict IN ('I', 'U', 'M'){removed}"))
        });
        const HAS_OLD_ROW: &str = "capply_op = 'U' AND capply_verdict NOT IN ('I', '-')";
        let old = layers.values(Image::Old, routes, |route| is_old(route).then(|| HAS_OLD_ROW.to_owned()));
        let field = |(at, route): (usize, &Route)| match route.selected.is_before {
            true => format!("CASE WHEN {HAS_OLD_ROW} THEN {} END", old[at]),
            false if may_leave => {
                format!("CASE WHEN capply_op = 'U' AND capply_verdict = 'D' THEN {} ELSE {} END", old[at], new[at])
            }
            false => new[at].clone(),
        };
        // Only a row that is found by its old key must meet the guard.
        let is_own_key = if selection.is_shared { " OR capply_verdict = 'I'" } else { "" };
        let old_key =
            |at: usize| format!("CASE WHEN capply_op = 'D'{is_own_key} THEN {} ELSE {} END", new[at], old[at]);
        let cells = routes.iter().enumerate().map(field).chain((0..self.old_cells().len()).map(old_key));
        let cells = cells
            .zip(routes.iter().cycle())
            .map(|(value, route)| selection.origin.dialect.select(&value, &route.source));
        let trailer = ["capply_unsent", "capply_intent", "capply_verdict"]
            .into_iter()
            .chain(with_commit.then_some("capply_commit"));
        let values = cells.chain(trailer.map(str::to_owned)).join(", ");
        // A verdict that rests on a value which was not sent is no verdict.
        let wanted =
            if selection.is_filtered() { " WHERE capply_verdict <> '-' OR capply_unsent IS NOT NULL" } else { "" };
        Sql { text: format!("SELECT {values} FROM ({}) AS c{wanted}", layers.query), params }
    }

    /// How many rows the CD table has in the stretch.
    pub fn count_query(&self, schema: &Schema, stretch: Stretch) -> Sql {
        let (rows, params) = self.cd_rows(schema, stretch);
        Sql { text: format!("SELECT count(*) FROM {rows}"), params }
    }

    pub fn trailer(&self, cell: Trailer) -> usize {
        self.old_cells().end + cell as usize
    }

    /// In a change as it is read: the old key, or the whole old row if that must be compared.
    pub fn old_cells(&self) -> std::ops::Range<usize> {
        let key = self.layout.into.key_cells(Image::Old);
        if self.definition.on_conflict.is_some() { key.start..2 * key.start } else { key }
    }

    pub(super) fn load_condition(&self) -> String {
        let Selection { conditions, origin, filters, .. } = &self.selection;
        let own = conditions.subset.iter().skip(origin.conditions.len()).chain(&conditions.insert);
        all(origin
            .conditions
            .iter()
            .chain(own.filter(|_| !filters.loads_all))
            .map(Expression::sql)
            .chain(self.current_rows()))
    }

    pub(super) fn table_query(&self, routes: &[Route], condition: &str) -> String {
        let (origin, selection) = (&self.selection.origin, &self.selection);
        let value = |Route { selected, source, .. }: &Route| {
            let value = if selection.plain(selected).is_some() {
                selected.value.text()
            } else {
                origin.dialect.restore(&selected.value.sql(), &source.column)
            };
            origin
                .dialect
                .select(&if selected.is_before { format!("CASE WHEN 1 = 0 THEN {value} END") } else { value }, source)
        };
        format!("SELECT {} FROM {} WHERE {condition}", routes.iter().map(value).join(", "), origin.rows())
    }

    /// What follows FROM. A user's SQL may hold a `?` of its own, so beside that the positions are spelled out.
    fn cd_rows(&self, schema: &Schema, stretch: Stretch) -> (String, Vec<capply_sql::data::Value<'static>>) {
        let dialect = schema.dialect();
        let mut names = self.selection.conditions.change.iter().flat_map(|change| change.names(dialect));
        let reads_unit_of_work = names.any(|name| UOW_COLUMNS.iter().any(|column| column.eq_ignore_ascii_case(&name)));
        let join = format!(
            " JOIN (SELECT {COMMITSEQ} AS capply_unit, {} FROM ASN.IBMSNAP_UOW WHERE {COMMITSEQ} > ? AND {COMMITSEQ} <= ?)
              AS uow ON capply_unit = {COMMITSEQ}",
            UOW_COLUMNS.join(", ")
        );
        let join = sql!(schema.sql(&join), schema.position(stretch.commits.0), schema.position(stretch.commits.1))
            .inlined(dialect);
        let (table, join) = (self.registration().cd_table.quoted(), if reads_unit_of_work { &join[..] } else { "" });
        let (range, large) = (stretch.condition(schema), self.join_large_values().unwrap_or_default());
        let range = if self.has_expressions() { range.inlined(dialect).into() } else { range };
        (format!("{table} AS cd{join}{large} WHERE {}", range.text), range.params)
    }
}

fn all(conditions: impl IntoIterator<Item = String>) -> String {
    Some(conditions.into_iter().join(" AND ")).filter(|text| !text.is_empty()).unwrap_or_else(|| "1 = 1".to_owned())
}

fn choose(conditions: impl IntoIterator<Item = String>, then: &str, otherwise: &str) -> String {
    format!("CASE WHEN {} THEN {then} ELSE {otherwise} END", all(conditions))
}

/// A query of the CD table that gains columns, layer by layer.
struct Layers<'a> {
    selection: &'a Selection,
    query: String,
    columns: Vec<String>,
}

impl<'a> Layers<'a> {
    fn new(member: &'a Member, rows: &str) -> Self {
        let (selection, registration) = (&member.selection, member.registration());
        let unsent = if registration.foreign.is_some() { "CAST(NULL AS CHAR(1))" } else { UNSENT };
        let ours = [(OPERATION, "op"), (INTENTSEQ, "intent"), (COMMITSEQ, "commit"), (unsent, "unsent")];
        let mut values = ours.map(|(column, name)| (column.to_owned(), format!("capply_{name}"))).to_vec();
        values.push(match selection.is_filtered() {
            true => {
                (choose(selection.conditions.change.iter().map(Expression::sql), "1", "0"), "capply_passes".to_owned())
            }
            false => (OPERATION.to_owned(), "capply_verdict".to_owned()),
        });
        for (at, name) in registration.shape.logged().enumerate() {
            let before = before_image(&registration.prefix, name, selection.origin.dialect);
            let images = match member.table().column(name).filter(|_| registration.foreign.is_some()) {
                Some(column) => member.foreign_images(column).map(Some),
                None => [Some(name), registration.shape.has_before_image(name).then_some(&before)]
                    .map(|name| Some(format!("cd.{}", quote(name?)))),
            };
            values.extend(
                images
                    .into_iter()
                    .zip(["new", "old"])
                    .filter_map(|(value, image)| Some((value?, format!("capply_{image}_{at}")))),
            );
        }
        let list = values.iter().map(|(value, name)| format!("{value} AS {name}")).join(", ");
        Self {
            selection,
            query: format!("SELECT {list} FROM {rows}"),
            columns: values.into_iter().map(|(_, name)| name).collect(),
        }
    }

    fn cell(&self, column: &str, image: Image) -> Option<String> {
        let at = self.selection.origin.shape.as_ref()?.logged().position(|name| name == column)?;
        Some(format!("capply_{}_{at}", if image == Image::New { "new" } else { "old" }))
    }

    /// Adds named values, in which the columns that `inputs` read stand for those of the image.
    fn add<'e>(&mut self, image: Image, inputs: impl Iterator<Item = &'e Expression>, values: Vec<(String, String)>) {
        let (table, dialect) = (&self.selection.origin.table, self.selection.origin.dialect);
        let read = inputs.flat_map(|input| input.reads(table, dialect)).unique_by(|column| &column.name);
        let named = read.filter_map(|column| {
            Some(format!(", {} AS {}", dialect.restore(&self.cell(&column.name, image)?, column), quote(&column.name)))
        });
        let (carried, named) = (self.columns.join(", "), named.collect::<String>());
        let added = values.iter().map(|(value, name)| format!(", {value} AS {name}")).join("");
        let (inner, alias) = (&self.query, quote(&table.name.name));
        self.query = format!("SELECT {carried}{added} FROM (SELECT {carried}{named} FROM ({inner}) AS c) AS {alias}");
        self.columns.extend(values.into_iter().map(|(_, name)| name));
    }

    /// The name of each route's value in the image. One that is computed is NULL unless its condition holds.
    fn values(&mut self, image: Image, routes: &[Route], condition: impl Fn(&Route) -> Option<String>) -> Vec<String> {
        let (selection, mut computed, mut inputs) = (self.selection, Vec::new(), Vec::new());
        let name = |route: &'_ Route| {
            let Some(condition) = condition(route) else { return String::new() };
            selection.plain(&route.selected).and_then(|column| self.cell(&column.name, image)).unwrap_or_else(|| {
                let name = format!("capply_value_{}", self.columns.len() + computed.len());
                let value = selection.origin.dialect.restore(&route.selected.value.sql(), &route.source.column);
                computed.push((format!("CASE WHEN {condition} THEN {value} END"), name.clone()));
                inputs.push(route.selected.value.clone());
                name
            })
        };
        let names = routes.iter().map(name).collect();
        if !computed.is_empty() {
            self.add(image, inputs.iter(), computed);
        }
        names
    }

    /// Adds `capply_verdict`: the letter of a `Verdict`, or `-` for a change that is dropped.
    fn judge(&mut self, schema: &Schema, stretch: Stretch) {
        let Selection { conditions, filters, is_stable, origin, .. } = self.selection;
        let Conditions { subset, insert, update_old, update_new, delete, .. } = conditions;
        let literal = |position: Position| origin.dialect.literal(&schema.position(position));
        // A filter that came after a change was logged without its old values lets that change pass.
        let of_old_row = |condition: &Expression| match stretch.images_from > stretch.commits.0 {
            true => format!("(capply_commit <= {} OR {})", literal(stretch.images_from), condition.sql()),
            false => condition.sql(),
        };
        let purges = format!(
            "SELECT SIGNAL_LSN FROM ASN.IBMSNAP_SIGNAL WHERE SIGNAL_LSN > {} AND {}",
            literal(stretch.commits.0),
            signal::IS_PURGE
        );
        let allows = |operation| {
            let is_removal = matches!(operation, Operation::Delete | Operation::Truncate);
            let purge =
                (is_removal && filters.keeps_purged).then(|| format!("capply_commit NOT IN ({})", schema.sql(&purges)));
            [if filters.skip.contains(&operation) { "1 = 0" } else { "capply_passes = 1" }.to_owned()]
                .into_iter()
                .chain(purge)
        };
        let inserts = || allows(Operation::Insert).chain(insert.iter().map(Expression::sql));
        let (inserted, is_in) = (choose(inserts(), "'I'", "'-'"), || subset.iter().map(Expression::sql));
        let old_subset = || subset.iter().filter(|_| self.selection.judges_old_row());
        let was_in = || old_subset().map(of_old_row);
        let removed = choose(allows(Operation::Delete).chain(delete.iter().map(of_old_row)), "'D'", "'K'");
        let removed = choose(was_in().filter(|_| *is_stable), &removed, "'-'");
        let stayed = choose(was_in(), &choose(update_old.iter().map(of_old_row), "'U'", "'-'"), "'I'");
        let of_update = |value: &str| format!("CASE WHEN capply_op = 'U' THEN {value} END");
        let values =
            vec![(of_update(&stayed), "capply_stayed".to_owned()), (of_update(&removed), "capply_left".to_owned())];
        self.add(Image::Old, old_subset().chain(update_old).chain(delete), values);

        let updated = if self.selection.judges_old_row() { "'U'" } else { "'M'" };
        let updated = choose(allows(Operation::Update).chain(update_new.iter().map(Expression::sql)), updated, "'-'");
        let within = format!("CASE capply_stayed WHEN 'I' THEN {inserted} WHEN 'U' THEN {updated} ELSE '-' END");
        let verdict = format!(
            "CASE capply_op WHEN 'I' THEN {} WHEN 'U' THEN {} WHEN 'D' THEN {removed} WHEN 'T' THEN {} ELSE capply_op END",
            choose(is_in(), &inserted, "'-'"),
            choose(is_in(), &within, "capply_left"),
            choose(allows(Operation::Truncate), "'T'", "'A'"),
        );
        let inputs = subset.iter().chain(insert).chain(update_new).chain(delete);
        self.add(Image::New, inputs, vec![(verdict, "capply_verdict".to_owned())]);
    }
}
