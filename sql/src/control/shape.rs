//! The columns and key that a table had when it was registered, and the CD table that follows from them.

use crate::data::{Column, Kind, Table, TableName, shorten};
use crate::engine::{Dialect, Usage};
use crate::{Error, Result};
use serde::{Deserialize, Serialize};

pub const COMMITSEQ: &str = "IBMSNAP_COMMITSEQ";
pub const INTENTSEQ: &str = "IBMSNAP_INTENTSEQ";
pub const OPERATION: &str = "IBMSNAP_OPERATION";
/// One bit for each after-image, lowest first: set where the source did not send the value.
pub const UNSENT: &str = "CAPPLY_UNSENT";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShapeColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub declared: String,
    /// Set for a column that the log leaves out, and that is computed from the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expression: Option<String>,
    pub not_null: bool,
    /// The log offset by which it was made NOT NULL, if that was after the registration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required_by: Option<u64>,
    /// If it was added after the registration: the text of the value that the rows then got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// Its last name, and the offset by which it was dropped. It then stays in the CD table, under a name of ours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped: Option<(String, u64)>,
}

impl ShapeColumn {
    pub fn is_alike(&self, other: &Self) -> bool {
        (&self.name, &self.declared, &self.expression) == (&other.name, &other.declared, &other.expression)
    }
}

/// A table as it was before one of its changes. A column keeps its place in the list for good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub table: TableName,
    pub columns: Vec<ShapeColumn>,
}

impl From<&Column> for ShapeColumn {
    fn from(column: &Column) -> Self {
        Self {
            name: column.name.clone(),
            declared: column.declared.clone(),
            expression: column.expression.clone(),
            not_null: column.not_null,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub columns: Vec<ShapeColumn>,
    /// Empty if the table has none.
    pub key: Vec<String>,
    /// The user chose the columns, so a new one is of no concern.
    pub listed: bool,
    /// Every column has a before-image, not only the key's.
    pub before_images: bool,
    /// No value is left out of an update for being unchanged.
    pub whole_rows: bool,
    /// Capture carries it over the table's changes by itself.
    pub is_followed: bool,
    /// Oldest first.
    pub history: Vec<Version>,
    /// The log offset by which the table was dropped.
    pub dropped_by: Option<u64>,
    /// In another program's CD table, just these columns have before-images.
    #[serde(skip)]
    pub images: Option<Vec<String>>,
}

/// What the source must log beyond new values and old keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Logging {
    #[default]
    Least,
    WholeRows,
    BeforeImages,
}

impl Shape {
    /// The shape that registering gives a table. `chosen` and `logging` build on those of any `old` shape.
    pub fn renewed(old: Option<&Self>, table: &Table, chosen: Option<&[String]>, logging: Logging) -> Result<Self> {
        let names = |shape: &Self| {
            shape.columns.iter().map(|column| column.name.clone()).filter(|name| table.column(name).is_some()).collect()
        };
        let listed: Option<Vec<String>> = old.filter(|old| old.listed).map(names);
        let earlier = old.filter(|old| !old.key.is_empty()).map(Self::logging).unwrap_or_default();
        Self::of(table, chosen.or(listed.as_deref()), logging.max(earlier))
    }

    pub fn logging(&self) -> Logging {
        match self {
            Self { before_images: true, .. } => Logging::BeforeImages,
            Self { whole_rows: true, .. } => Logging::WholeRows,
            _ => Logging::Least,
        }
    }

    fn of(table: &Table, chosen: Option<&[String]>, logging: Logging) -> Result<Self> {
        let missing = |name| Error::setup(format!("{} has no column {name}", table.name), "correct --columns");
        let find = |name: &String| table.column(name).map(|column| &column.name).ok_or_else(|| missing(name.clone()));
        let chosen = chosen.map(|names| names.iter().map(find).collect::<Result<Vec<_>>>()).transpose()?;
        let is_chosen = |column: &&Column| chosen.as_ref().is_none_or(|chosen| chosen.contains(&&column.name));
        let is_logged = |name: &String| table.column(name).is_some_and(|column| column.expression.is_none());
        let key = table
            .keys()
            .find(|key| key.columns.iter().all(is_logged))
            .map(|key| key.columns.clone())
            .unwrap_or_default();
        let shape = Self {
            columns: table.columns.iter().filter(is_chosen).map(Into::into).collect(),
            listed: chosen.is_some(),
            before_images: logging == Logging::BeforeImages || key.is_empty(),
            whole_rows: logging != Logging::Least,
            images: None,
            is_followed: false,
            history: Vec::new(),
            dropped_by: None,
            key,
        };
        if let Some(left_out) = shape.key.iter().find(|name| !shape.logged().any(|logged| logged == *name)) {
            return Err(Error::setup(
                format!("{left_out} is part of the key of {}", table.name),
                "add it to --columns",
            ));
        }
        if shape.logged().next().is_none() {
            return Err(Error::setup(
                format!("{} has no column to replicate", table.name),
                "leave the table out with --except",
            ));
        }
        let is_reserved =
            |name: &&str| [COMMITSEQ, INTENTSEQ, OPERATION, UNSENT].iter().any(|ours| name.eq_ignore_ascii_case(ours));
        if let Some(name) = shape.logged().find(is_reserved) {
            return Err(Error::setup(
                format!("CD tables reserve the name of {}.{name}", table.name),
                "leave it out with --columns",
            ));
        }
        Ok(shape)
    }

    /// Those that the table still has.
    pub fn present(&self) -> impl Iterator<Item = &ShapeColumn> {
        self.columns.iter().filter(|column| column.dropped.is_none())
    }

    pub fn has_columns_of(&self, other: &Self) -> bool {
        self.present().count() == other.present().count()
            && self.present().zip(other.present()).all(|(a, b)| a.is_alike(b))
    }

    /// The columns that have an after-image, in order.
    pub fn logged(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().filter(|column| column.expression.is_none()).map(|column| column.name.as_str())
    }

    pub fn has_before_image(&self, name: &str) -> bool {
        self.before_images || self.images.as_ref().unwrap_or(&self.key).iter().any(|imaged| imaged == name)
    }

    /// The first letter, from X, that makes no before-image clash with a column.
    pub fn free_prefix(&self) -> Option<String> {
        let clashes = |prefix: &String| {
            self.logged().any(|name| self.logged().any(|other| other.eq_ignore_ascii_case(&format!("{prefix}{name}"))))
        };
        ('X'..='Z').chain('A'..='W').map(String::from).find(|prefix| !clashes(prefix))
    }

    /// How the table differs from this shape, in words that follow "changed: ".
    pub fn difference(&self, table: &Table) -> Option<String> {
        let now: Vec<ShapeColumn> = table.columns.iter().map(Into::into).collect();
        if let Some(lost) = self.present().find(|column| !now.iter().any(|now| now.is_alike(column))) {
            return Some(match now.iter().find(|column| column.name == lost.name) {
                Some(column) => format!("column {} was {} and is now {}", lost.name, lost.declared, column.declared),
                None => format!("column {} was dropped or renamed", lost.name),
            });
        }
        if let Some(added) =
            now.iter().find(|column| !self.listed && !self.present().any(|known| known.is_alike(column)))
        {
            return Some(format!("column {} was added", added.name));
        }
        (!self.key.is_empty() && !table.keys().any(|key| key.columns == self.key)).then(|| "its key is gone".to_owned())
    }

    /// The names of the CD table's columns.
    pub fn cd_names(&self, prefix: &str, dialect: &dyn Dialect) -> Vec<String> {
        let before =
            self.logged().filter(|name| self.has_before_image(name)).map(|name| before_image(prefix, name, dialect));
        let leading = [COMMITSEQ, INTENTSEQ, OPERATION].map(|name| dialect.fold(name));
        leading
            .into_iter()
            .chain(self.logged().map(str::to_owned))
            .chain(before)
            .chain([dialect.fold(UNSENT)])
            .collect()
    }

    /// The CD table's columns. `table` must not differ from this shape.
    pub fn cd_columns(&self, table: &Table, prefix: &str, dialect: &dyn Dialect) -> Vec<Column> {
        let ours = |declared: &str| Column { declared: declared.to_owned(), ..Column::default() };
        let (bytes, letter) =
            (dialect.control_types().bytes, dialect.type_for(Kind::Text { limit: Some(1) }, Usage::Stored));
        // A dropped column has no more values to store.
        let stored = |name| table.column(name).map_or_else(|| ours(&letter), |column| dialect.stored_as(column));
        let images = self.logged().chain(self.logged().filter(|name| self.has_before_image(name))).map(stored);
        let types = [bytes, bytes, &letter].map(ours).into_iter().chain(images).chain([ours(bytes)]);
        types.zip(self.cd_names(prefix, dialect)).map(|(column, name)| Column { name, ..column }).collect()
    }
}

pub fn before_image(prefix: &str, name: &str, dialect: &dyn Dialect) -> String {
    shorten(&(dialect.fold(prefix) + name), dialect.capabilities().name_bytes)
}
