//! The source's half of a member: the value of each column and each filter, and what the source must log for them.

use super::define::default_columns;
use super::expression::{Expression, guarded};
use super::origin::Origin;
use super::stamp::Stamp;
use capply_sql::control::registration::changed;
use capply_sql::control::shape::{Logging, before_image};
use capply_sql::control::subscription::{ColumnKind, Filters, Member, MemberColumn, TargetKind};
use capply_sql::data::{Column, Kind, Table, quote};
use capply_sql::engine::{Dialect, Session};
use capply_sql::{Error, Result};
use foldhash::HashSet;
use itertools::Itertools;

#[derive(Clone)]
pub struct Selected {
    pub target: String,
    /// Among the columns as the member lists them.
    pub place: usize,
    /// Its type at the source.
    pub column: Column,
    /// Over the origin's table.
    pub value: Expression,
    /// The origin's column, if it is that as it is now.
    pub carries: Option<String>,
    pub is_before: bool,
    pub is_aggregate: bool,
    /// A target row is found by it.
    pub is_finder: bool,
}

/// The filters, over the origin's table.
#[derive(Clone, Default)]
pub struct Conditions {
    /// Those of any views, then the member's own.
    pub subset: Vec<Expression>,
    pub insert: Option<Expression>,
    pub update_old: Option<Expression>,
    pub update_new: Option<Expression>,
    pub delete: Option<Expression>,
    /// Over the CD and UOW tables.
    pub change: Option<Expression>,
}

#[derive(Clone)]
pub struct Selection {
    pub origin: Origin,
    pub(super) columns: Vec<Selected>,
    pub is_keyless: bool,
    pub(super) kind: TargetKind,
    pub(super) detects_conflicts: bool,
    pub(super) is_shared: bool,
    pub(super) filters: Filters,
    pub(super) conditions: Conditions,
    /// Whether a row is in the subset depends on that row alone, so its old image says whether the target has it.
    pub(super) is_stable: bool,
    /// The old values that the subset reads are not recorded.
    lacks_old_row: bool,
}

impl Selection {
    /// Has the source check each expression. `to` is the target's dialect.
    pub fn new(db: &mut dyn Session, origin: Origin, member: &Member, to: &dyn Dialect) -> Result<Self> {
        let (conditions, kind) = (Conditions::new(db, &origin, &member.filters)?, member.kind);
        let rows = if kind == TargetKind::ChangeAggregate { origin.as_changes() } else { origin.rows() };
        let listed = if member.columns.is_empty() { default_columns(&origin, to) } else { member.columns.clone() };
        let mut columns: Vec<_> = listed
            .iter()
            .enumerate()
            .filter(|(_, column)| !Stamp::is_named(kind, &column.target))
            .map(|column| select(db, (&origin, &rows), &conditions.subset, column))
            .try_collect()?;
        if columns.iter().any(|column| column.is_aggregate) != kind.is_aggregate() {
            return Err(Error::setup(
                "aggregates belong in an aggregate target, and it needs one",
                "give both --kind base-aggregate or change-aggregate, and --aggregate NAME=SQL",
            ));
        }
        if let Some(twice) = columns.iter().map(|column| &column.target).duplicates().next() {
            return Err(Error::setup(
                format!("two columns would both be {twice}"),
                "name one otherwise, with --rename",
            ));
        }
        if member.all_columns
            && let Some(new) = first_uncovered(&origin, member, &listed)
        {
            return Err(changed(&member.source, &format!("column {} was added", new.name)));
        }
        let is_keyless = choose_finders(&origin, &mut columns);
        // A message names a row by these.
        columns[0].is_finder |= !kind.is_condensed();
        if is_keyless && kind.records_changes() && kind.is_condensed() {
            return Err(Error::setup(
                format!("{} has no key to condense its changes by", member.source),
                "name one with --key, or add --condensed=false",
            ));
        }
        let is_erratic = |column: &&Selected| {
            is_keyless
                && kind.is_condensed()
                && column.is_finder
                && member.is_captured()
                && !column.value.is_stable(&origin.table, origin.dialect)
        };
        if let Some(column) = columns.iter().find(is_erratic) {
            let cause = format!(
                "without a key, rows would be found by {}, which may not come out the same twice",
                column.target
            );
            return Err(Error::setup(cause, "give the member a key with --key"));
        }

        // What is recorded never depends on what the target holds.
        let is_stable = kind.records_changes()
            || conditions.subset.iter().all(|condition| condition.is_stable(&origin.table, origin.dialect));
        let mut selection = Self {
            origin,
            columns,
            is_keyless,
            kind,
            detects_conflicts: member.on_conflict.is_some(),
            is_shared: member.is_shared,
            filters: member.filters.clone(),
            conditions,
            is_stable,
            lacks_old_row: false,
        };
        selection.lacks_old_row = selection.conditions.subset.iter().any(|subset| selection.unimaged(subset).is_some());
        selection.is_stable &= !selection.lacks_old_row;
        if selection.lacks_old_row && kind.records_changes() {
            return Err(Error::setup(
                "the filter reads a column whose old values are not recorded",
                "add its before-image to the registration",
            ));
        }
        let is_plain =
            selection.is_faithful() && !member.filters.leave_rows_out() && !is_keyless && member.is_captured();
        if let Some(option) =
            [(member.on_conflict.is_some(), "--on-conflict"), (member.is_shared && kind.is_condensed(), "--shared")]
                .into_iter()
                .find_map(|(is_set, option)| (is_set && !is_plain).then_some(option))
        {
            return Err(Error::setup(
                format!("{option} needs a captured copy with a key, which drops no changes"),
                "give it a --key, and no filter but a plain --where",
            ));
        }
        if member.is_shared && member.on_conflict.is_some() {
            return Err(Error::setup(
                "a rule for conflicts would let one source change another's rows",
                "keep the keys apart, as with --compute site=1 --key site,id, and leave out --on-conflict",
            ));
        }
        selection.refuse_unregistered()?;
        selection.refuse_unrecorded()?;
        Ok(selection)
    }

    /// `target` is `None` if it is yet to be created.
    pub fn logging(&self, target: Option<&Table>, are_alike: bool) -> Logging {
        let (Origin { table, dialect, shape, .. }, conditions) = (&self.origin, &self.conditions);
        let Some(shape) = shape else { return Logging::Least };
        if self.detects_conflicts || !matches!(self.kind, TargetKind::Copy | TargetKind::PointInTime) {
            return Logging::BeforeImages;
        }
        let subset = conditions.subset.iter().filter(|_| self.judges_old_row());
        let old_values =
            self.columns.iter().filter(|column| column.is_finder || column.is_before).map(|column| &column.value);
        let old =
            subset.chain(&conditions.update_old).chain(&conditions.delete).chain(old_values).chain(&conditions.change);
        let reads_old_value =
            old.flat_map(|value| value.reads(table, *dialect)).any(|column| !shape.key.contains(&column.name));
        let mut names = conditions.change.iter().flat_map(|change| change.names(*dialect));
        if reads_old_value || names.any(|name| before_column(&self.origin, table, &name).is_some()) {
            return Logging::BeforeImages;
        }
        let is_left_to_target = |column: &Selected| match target {
            Some(target) => target.column(&column.target).is_some_and(|column| column.generated),
            None => are_alike && self.stays_generated(column),
        };
        let computed = self.columns.iter().filter(|column| self.plain(column).is_none() && !is_left_to_target(column));
        // A filter may turn an update into an insert, or have changes applied again.
        let mut inputs = self
            .columns
            .iter()
            .filter(|_| self.is_filtered())
            .chain(computed)
            .map(|column| &column.value)
            .chain(self.new_conditions());
        let may_be_unsent = |value: &Expression| value.reads(table, *dialect).into_iter().any(Column::may_be_large);
        if dialect.capabilities().omits_unchanged && inputs.any(may_be_unsent) {
            Logging::WholeRows
        } else {
            Logging::Least
        }
    }

    pub fn is_filtered(&self) -> bool {
        self.filters != Filters::default() || !self.conditions.subset.is_empty()
    }

    /// Whether the target's rows are always some of the source's, as they are.
    pub(super) fn is_faithful(&self) -> bool {
        self.is_stable
            && !self.filters.leave_rows_behind()
            && matches!(self.kind, TargetKind::Copy | TargetKind::PointInTime)
    }

    /// Whether an update's old row must say if it enters the subset. If not, every update is applied as if it did.
    pub(super) fn judges_old_row(&self) -> bool {
        self.is_stable || (self.filters.leave_rows_out() && !self.lacks_old_row)
    }

    /// The conditions that read an update's new values.
    pub(super) fn new_conditions(&self) -> impl Iterator<Item = &Expression> {
        let Conditions { subset, insert, update_new, change, .. } = &self.conditions;
        subset.iter().chain(insert).chain(update_new).chain(change)
    }

    /// The table's column, if the value is just that.
    pub(super) fn plain(&self, column: &Selected) -> Option<&Column> {
        column.value.as_column(&self.origin.table, self.origin.dialect)
    }

    /// Whether a target of the same engine can compute it as the source does.
    pub(super) fn stays_generated(&self, column: &Selected) -> bool {
        let mut inputs = column.value.reads(&self.origin.table, self.origin.dialect).into_iter();
        self.kind.is_condensed()
            && column.carries.is_some()
            && column.column.expression.is_some()
            && inputs.all(|input| self.is_unchanged(&input.name))
    }

    /// Whether the target has the origin's column under the same name.
    pub(super) fn is_unchanged(&self, name: &str) -> bool {
        self.carrier(name).is_some_and(|column| column.target == name)
    }

    pub(super) fn carrier(&self, name: &str) -> Option<&Selected> {
        self.columns.iter().find(|column| column.carries.as_deref() == Some(name))
    }

    fn refuse_unregistered(&self) -> Result<()> {
        let (Origin { table, shape: Some(shape), dialect, .. }, conditions) = (&self.origin, &self.conditions) else {
            return Ok(());
        };
        let values = self.columns.iter().map(|column| &column.value);
        let all = values.chain(self.new_conditions()).chain(&conditions.update_old).chain(&conditions.delete);
        let is_left_out = |column: &&Column| !shape.columns.iter().any(|shaped| shaped.name == column.name);
        match all.filter(|_| shape.listed).flat_map(|value| value.reads(table, *dialect)).find(is_left_out) {
            Some(column) => Err(Error::setup(
                format!("column {} was left out when {} was registered", column.name, table.name),
                "do without it, or name it in `capply register --columns`",
            )),
            None => Ok(()),
        }
    }
}

impl Conditions {
    fn new(db: &mut dyn Session, origin: &Origin, filters: &Filters) -> Result<Self> {
        let parse = |text: &Option<String>| Expression::parse(text.as_deref().unwrap_or_default(), origin.dialect);
        let mut check = |text: &Option<String>| {
            let Some(condition) = parse(text)? else { return Ok(None) };
            let resolved = origin.resolve(&condition)?;
            try_condition(db, (origin, &origin.rows()), &resolved.sql(), &condition).map(|()| Some(resolved))
        };
        Ok(Self {
            subset: origin.conditions.iter().cloned().chain(check(&filters.subset)?).collect(),
            insert: check(&filters.insert)?,
            update_old: check(&filters.update_old)?,
            update_new: check(&filters.update_new)?,
            delete: check(&filters.delete)?,
            change: parse(&filters.change)?,
        })
    }
}

fn try_condition(
    db: &mut dyn Session,
    (origin, rows): (&Origin, &str),
    condition: &str,
    written: &Expression,
) -> Result<()> {
    let refusal = |error: Error| {
        if let Some(name) = origin.dropped_in(&written.text()).filter(|_| error.is_lasting()) {
            let cause = format!("a filter or a computed column reads {}.{name}, which was dropped", origin.named.name);
            return Error::setup(cause, "change it with `capply member alter`");
        }
        let remedy = format!("write it in {}'s SQL, on the columns of {}", origin.dialect.name(), origin.named.name);
        if error.is_lasting() {
            error.context(format_args!("the source refuses {}", written.text())).fix(remedy)
        } else {
            error
        }
    };
    db.execute(format!("SELECT 1 FROM {rows} WHERE 1 = 0 AND {condition}")).map(drop).map_err(refusal)
}

fn select(
    db: &mut dyn Session,
    (origin, rows): (&Origin, &str),
    subset: &[Expression],
    (place, listed): (usize, &MemberColumn),
) -> Result<Selected> {
    let (named, dialect) = (&origin.named, origin.dialect);
    let written = Expression::parse(&listed.expression, dialect)?
        .ok_or_else(|| Error::setup(format!("column {} has no value", listed.target), "give it an expression"))?;
    let (is_before, is_aggregate) = (listed.kind == ColumnKind::Before, listed.kind == ColumnKind::Aggregate);
    let name = written.names(dialect).exactly_one().ok();
    let before = name.as_ref().filter(|_| is_before).and_then(|name| before_column(origin, named, name));
    let carried = before.or_else(|| written.as_column(named, dialect));
    let (column, value) = match carried {
        Some(column) => (column.clone(), origin.value(&column.name).expect("it is a named column").clone()),
        None if is_before
            || (listed.kind == ColumnKind::After && name.is_some_and(|name| quote(&name) == written.text())) =>
        {
            return Err(changed(&named.name, &format!("{} is not one of its registered columns", listed.expression)));
        }
        None if is_aggregate => {
            let value = origin.resolve(&written)?;
            try_condition(
                db,
                (origin, &format!("(SELECT {} AS total FROM {rows} WHERE 1 = 0) AS totals", value.sql())),
                "1 = 1",
                &written,
            )?;
            let mut column = db.describe_values(&[value.sql()], rows)?.remove(0).plain(&listed.target);
            // Where only values have types, an empty table shows none.
            if column.kind == Kind::Any && written.begins_with("SUM AVG") {
                column.kind = Kind::Decimal { digits: None };
            }
            (column, value)
        }
        None => {
            let value = origin.resolve(&written)?;
            // A WHERE clause takes no aggregate, and no function that returns several rows.
            try_condition(db, (origin, rows), &format!("{} IS NULL", value.sql()), &written)?;
            (db.describe_values(&[guarded(&value, subset)], rows)?.remove(0).plain(&listed.target), value)
        }
    };
    Ok(Selected {
        target: listed.target.clone(),
        place,
        carries: carried.filter(|_| !is_before).map(|column| column.name.clone()),
        column: if is_before { column.plain(&listed.target) } else { column },
        value,
        is_before,
        is_aggregate,
        is_finder: listed.is_key && !is_before,
    })
}

/// The column whose before-image has this name.
fn before_column<'a>(origin: &Origin, table: &'a Table, name: &str) -> Option<&'a Column> {
    let prefix = origin.before_prefix();
    table.columns.iter().find(|column| before_image(&prefix, &column.name, origin.dialect).eq_ignore_ascii_case(name))
}

/// The name of the origin's column that one of the member's carries, or has taken the place of.
pub fn stands_for<'a>(origin: &'a Origin, member: &'a Member, column: &MemberColumn) -> Option<&'a String> {
    member.masks.get(&column.target).or_else(|| origin.carried_by(column).map(|carried| &carried.name))
}

/// The first of the origin's columns that none of `listed` stands for.
pub fn first_uncovered<'a>(origin: &'a Origin, member: &Member, listed: &[MemberColumn]) -> Option<&'a Column> {
    let covered: HashSet<_> = listed.iter().filter_map(|column| stands_for(origin, member, column)).collect();
    origin.named.columns.iter().find(|column| !covered.contains(&column.name))
}

/// Puts the columns that find a row first, and tells whether they are no key.
fn choose_finders(origin: &Origin, columns: &mut [Selected]) -> bool {
    let place = |column: &Selected| origin.key.iter().position(|name| Some(name) == column.carries.as_ref());
    let has_key = |columns: &[Selected]| columns.iter().any(|column| column.is_finder);
    if !has_key(columns) && columns.iter().filter_map(place).unique().count() == origin.key.len() {
        columns.iter_mut().for_each(|column| column.is_finder = place(column).is_some());
    }
    let is_keyless = !has_key(columns);
    if is_keyless {
        // A value that follows from other carried columns, or from the clock, adds nothing.
        let plain =
            |column: &Selected| column.value.as_column(&origin.table, origin.dialect).filter(|_| !column.is_before);
        let carried: Vec<_> = columns.iter().filter_map(plain).collect();
        let reads_more =
            |value: &Expression| value.reads(&origin.table, origin.dialect).iter().any(|read| !carried.contains(read));
        for column in columns.iter_mut() {
            column.is_finder = !column.is_before && (plain(column).is_some() || reads_more(&column.value));
        }
    }
    columns.sort_by_key(|column| (!column.is_finder, place(column).filter(|_| !is_keyless)));
    is_keyless
}
