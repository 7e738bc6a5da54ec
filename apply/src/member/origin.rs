//! What a member reads: a table, or a view in terms of the table under it.

use super::expression::{Expression, guarded};
use super::view::SimpleView;
use capply_sql::control::foreign::Habits;
use capply_sql::control::registration::{Registration, Registrations};
use capply_sql::control::shape::{Logging, Shape};
use capply_sql::control::subscription::{ColumnKind, MemberColumn};
use capply_sql::data::{Column, Form, Index, Kind, Table, TableName, quote, short_hash};
use capply_sql::engine::{Dialect, Session};
use capply_sql::{Error, Result};
use itertools::Itertools;

/// Views may refer to each other in a ring.
const DEEPEST_VIEW: usize = 16;

#[derive(Clone)]
pub struct Origin {
    /// What the user named, with only the columns that can be had. A view has the indexes on the columns that it shows.
    pub named: Table,
    pub key: Vec<String>,
    /// What the queries read. It goes by its own name there.
    pub table: Table,
    /// That of the table's registration, or the one that it will get. `None` if it is not captured.
    pub shape: Option<Shape>,
    /// `None` also if the table is yet to be registered.
    pub registration: Option<Registration>,
    /// Over `table`, for each column of `named`.
    values: Vec<Expression>,
    /// Over `table`: those of the views.
    pub(super) conditions: Vec<Expression>,
    /// Those on the way to the table, with their definitions.
    pub views: Vec<(TableName, Form)>,
    pub(super) dialect: &'static dyn Dialect,
}

impl Origin {
    pub fn refresh_only(db: &mut dyn Session, table: Table) -> Result<Self> {
        let key = table.keys().next().map(|key| key.columns.clone()).unwrap_or_default();
        let mut origin = Self { key, ..Self::whole(table, db.dialect()) };
        if matches!(origin.table.form, Form::View(_)) {
            origin.learn_types(db, |_| true)?;
        }
        Ok(origin)
    }

    pub fn captured(db: &mut dyn Session, named: Table, registrations: &Registrations) -> Result<Self> {
        let name = named.name.clone();
        let mut origin = Self::unfold(db, named, 0)?.ok_or_else(|| {
            Error::setup(
                format!("the changes to {name} cannot be followed: it is neither a table nor a simple view of one"),
                "add it with --refresh-only",
            )
        })?;
        origin.registration = registrations.of(db, &origin.table)?;
        // A new table may have the name of one that was dropped.
        if origin.table.stamp != 0 {
            origin.registration.take_if(|registration| registration.shape.dropped_by.is_some());
        }
        let old = origin.registration.as_ref().map(|registration| &registration.shape);
        let shape = match old.filter(|_| origin.difference().is_none()) {
            Some(shape) => shape.clone(),
            None => Shape::renewed(old, &origin.table, None, Logging::Least)?,
        };
        origin.key = origin.shown(&shape.key).unwrap_or_default();
        if origin.views.is_empty() {
            let is_registered = |column: &Column| shape.columns.iter().any(|shaped| shaped.name == column.name);
            let columns = std::mem::take(&mut origin.named.columns).into_iter().zip(origin.values);
            (origin.named.columns, origin.values) = columns.filter(|(column, _)| is_registered(column)).unzip();
        }
        Ok(Self { shape: Some(shape), ..origin })
    }

    /// Adds the dropped columns that the member still carries, as the CD table has them.
    pub(super) fn recall_dropped(&mut self, db: &mut dyn Session, columns: &[MemberColumn]) -> Result<()> {
        let Some(registration) = &self.registration else { return Ok(()) };
        let is_read = |name: &String| columns.iter().any(|column| column.expression.contains(&quote(name)[1..]));
        let dropped = registration
            .shape
            .columns
            .iter()
            .filter(|column| column.dropped.is_some() && is_read(&column.name))
            .collect_vec();
        let cd = (!dropped.is_empty())
            .then(|| db.describe_one(&registration.cd_table))
            .transpose()?
            .flatten()
            .unwrap_or_default();
        for column in dropped.into_iter().filter_map(|column| cd.column(&column.name)) {
            self.values.push(Expression::column(&self.table, &column.name));
            [&mut self.table, &mut self.named].into_iter().for_each(|table| table.columns.push(column.clone()));
        }
        Ok(())
    }

    /// Whether the member's column carries a dropped one, or its before-image.
    pub fn is_dropped(&self, column: &MemberColumn) -> bool {
        matches!(column.kind, ColumnKind::After | ColumnKind::Before) && self.dropped_in(&column.expression).is_some()
    }

    /// The last name of a dropped column that the text reads.
    pub(super) fn dropped_in(&self, text: &str) -> Option<&str> {
        let columns = self.shape.iter().flat_map(|shape| &shape.columns);
        columns
            .filter(|column| text.contains(&quote(&column.name)[1..]))
            .find_map(|column| Some(&column.dropped.as_ref()?.0[..]))
    }

    /// Whether it has columns that only the CD table still has.
    pub fn has_dropped(&self) -> bool {
        self.shape.as_ref().is_some_and(|shape| {
            shape.dropped_by.is_some()
                || shape
                    .columns
                    .iter()
                    .any(|column| column.dropped.is_some() && self.table.column(&column.name).is_some())
        })
    }

    /// How the table has changed since it was registered with our Capture.
    pub fn difference(&self) -> Option<String> {
        self.registration
            .as_ref()
            .filter(|registration| registration.foreign.is_none() && registration.shape.dropped_by.is_none())?
            .shape
            .difference(&self.table)
    }

    /// Set if another program records its changes.
    pub fn habits(&self) -> Option<&Habits> {
        self.registration.as_ref()?.foreign.as_ref()
    }

    /// The column that a member's column carries as it is.
    pub fn carried_by(&self, column: &MemberColumn) -> Option<&Column> {
        let expression = Expression::parse(&column.expression, self.dialect).ok()??;
        expression.as_column(&self.named, self.dialect).filter(|_| column.kind != ColumnKind::Before)
    }

    /// Changes with what the views select.
    pub fn view_hash(&self) -> Option<String> {
        let texts = self.values.iter().chain(&self.conditions).map(Expression::text).chain([self.table.name.quoted()]);
        (!self.views.is_empty()).then(|| short_hash(&texts.collect_vec().join(", ")))
    }

    pub fn before_prefix(&self) -> String {
        let given = self.registration.as_ref().filter(|registration| self.shape.as_ref() == Some(&registration.shape));
        given
            .map(|registration| registration.prefix.clone())
            .or_else(|| self.shape.as_ref()?.free_prefix())
            .unwrap_or_default()
    }

    /// An expression over the named columns, as one over the table's.
    pub(super) fn resolve(&self, expression: &Expression) -> Result<Expression> {
        let is_as_it_is = |name: &str| {
            self.value(name)
                .and_then(|value| value.as_column(&self.table, self.dialect))
                .is_some_and(|column| column.name == name)
        };
        if let Some(name) = expression.ambiguous_name(&self.named, self.dialect, is_as_it_is) {
            let table = &self.named.name.name;
            let cause =
                format!("{name}, in a subquery of {}, could be {table}'s or the subquery's own", expression.text());
            return Err(Error::setup(
                cause,
                format!("write its table's name before it, as in {table}.{name} or {table}.*"),
            ));
        }
        // A bare word may as well be a keyword, so it stays wherever it can.
        expression.substitute(&self.named, self.dialect, |column, is_bare| {
            self.value(&column.name).filter(|_| !(is_bare && is_as_it_is(&column.name))).cloned()
        })
    }

    /// The same with every name qualified, so that it can stand inside a subquery.
    fn qualify(&self, expression: &Expression) -> Result<Expression> {
        expression.substitute(&self.named, self.dialect, |column, _| self.value(&column.name).cloned())
    }

    pub(super) fn value(&self, column: &str) -> Option<&Expression> {
        self.named.columns.iter().position(|named| named.name == column).map(|at| &self.values[at])
    }

    /// The FROM clause of a query of the table.
    pub(super) fn rows(&self) -> String {
        let Table { name, partitioned, .. } = &self.table;
        if let Some(dropped) = self.registration.as_ref().filter(|registration| registration.shape.dropped_by.is_some())
        {
            return format!("{} AS {}", dropped.cd_table.quoted(), quote(&name.name));
        }
        format!("{} AS {}", self.dialect.own_rows(name, *partitioned), quote(&name.name))
    }

    fn whole(table: Table, dialect: &'static dyn Dialect) -> Self {
        Self {
            values: table.columns.iter().map(|column| Expression::column(&table, &column.name)).collect(),
            named: table.clone(),
            key: Vec::new(),
            table,
            shape: None,
            registration: None,
            conditions: Vec::new(),
            views: Vec::new(),
            dialect,
        }
    }

    fn unfold(db: &mut dyn Session, named: Table, depth: usize) -> Result<Option<Self>> {
        let dialect = db.dialect();
        let definition = match &named.form {
            Form::Table if depth == 0 || !named.has_heirs => return Self::logged(named, dialect).map(Some),
            Form::View(definition) if depth < DEEPEST_VIEW => definition,
            _ => return Ok(None),
        };
        let Some(view) = SimpleView::parse(definition, &named.name, dialect) else { return Ok(None) };
        let Some(from) = db.describe_one(&view.from)? else { return Ok(None) };
        let Some(mut under) = Self::unfold(db, from, depth + 1)? else { return Ok(None) };
        under.named.name.name.clone_from(&view.alias);
        let Some(values) = view.values(&named, &under.named, dialect) else { return Ok(None) };
        let mut origin = Self {
            values: values.iter().map(|value| under.qualify(value)).try_collect()?,
            views: [&under.views[..], &[(named.name.clone(), named.form.clone())]].concat(),
            named,
            ..under.clone()
        };
        origin.conditions.extend(view.condition.map(|condition| under.qualify(&condition)).transpose()?);
        // A WHERE clause takes no aggregate, and no function that returns several rows.
        let tests = origin.values.iter().map(|value| format!("{} IS NULL", value.sql())).join(" OR ");
        match db.execute(format!("SELECT 1 FROM {} WHERE 1 = 0 AND ({tests})", origin.rows())) {
            Err(error) if error.is_lasting() => Ok(None),
            outcome => outcome.and_then(|_| origin.inherit(db)).map(|()| Some(origin)),
        }
    }

    /// A column that the log leaves out is computed from the others.
    fn logged(table: Table, dialect: &'static dyn Dialect) -> Result<Self> {
        let mut origin = Self::whole(table, dialect);
        for (column, value) in origin.table.columns.iter().zip(&mut origin.values) {
            if let Some(expression) = &column.expression {
                let cast = Expression::parse(&format!("CAST(({expression}) AS {})", column.declared), dialect)?;
                *value = cast.expect("it is not empty");
            }
        }
        Ok(origin)
    }

    /// Gives a view what its plain columns have in the table.
    fn inherit(&mut self, db: &mut dyn Session) -> Result<()> {
        for (column, value) in self.named.columns.iter_mut().zip(&self.values) {
            if let Some(original) = value.as_column(&self.table, self.dialect) {
                *column = Column { not_null: original.not_null, ..original.plain(&column.name) };
            }
        }
        let shown = |index: &Index| {
            let (name, columns) = (format!("{}_{}", self.named.name.name, index.name), self.shown(&index.columns)?);
            (!columns.is_empty()).then(|| Index { name, columns, definition: String::new(), ..index.clone() })
        };
        self.named.indexes = self.table.indexes.iter().filter_map(shown).collect();
        let (table, dialect) = (self.table.clone(), self.dialect);
        self.learn_types(db, |value| value.as_column(&table, dialect).is_none())
    }

    /// Where an engine gives a view's column no type, its values must.
    fn learn_types(&mut self, db: &mut dyn Session, is_meant: impl Fn(&Expression) -> bool) -> Result<()> {
        let rows = self.rows();
        for (column, value) in self.named.columns.iter_mut().zip(&self.values) {
            if column.kind == Kind::Any && column.declared.is_empty() && is_meant(value) {
                *column = db.describe_values(&[guarded(value, &self.conditions)], &rows)?.remove(0).plain(&column.name);
            }
        }
        Ok(())
    }

    /// The names under which these columns of the table are shown as they are, if all are.
    fn shown(&self, columns: &[String]) -> Option<Vec<String>> {
        let show = |name: &String| {
            let is_it =
                |value: &Expression| value.as_column(&self.table, self.dialect).is_some_and(|c| c.name == *name);
            self.values.iter().position(is_it).map(|at| self.named.columns[at].name.clone())
        };
        columns.iter().map(show).collect()
    }
}
