use super::TableName;

/// What a column is declared to hold, in terms that all engines share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    Integer {
        bits: u8,
    },
    Float {
        bits: u8,
    },
    /// `digits` is the precision and the scale, where the column limits them.
    Decimal {
        digits: Option<(i32, i32)>,
    },
    Text {
        limit: Option<u32>,
    },
    Bytes,
    /// A date, a time or both, with `fraction` digits after the second.
    Temporal {
        date: bool,
        time: bool,
        zone: bool,
        fraction: u8,
    },
    /// One of a list of labels.
    Label,
    /// Each value has a type of its own.
    #[default]
    Any,
    /// A type that only its engine understands. It travels as text.
    Other,
}

impl Kind {
    /// Whether this other kind holds each of its values, and prints it alike.
    pub fn widens_to(self, wider: Self) -> bool {
        let whole_digits = |bits: u8| (1_i128 << (bits - 1)).ilog10() as i32 + 1;
        self != wider
            && match (self, wider) {
                (Self::Integer { bits }, Self::Integer { bits: more }) => bits < more,
                (Self::Integer { bits }, Self::Decimal { digits }) => {
                    digits.is_none_or(|(precision, scale)| scale == 0 && precision >= whole_digits(bits))
                }
                (Self::Decimal { digits: Some((precision, scale)) }, Self::Decimal { digits }) => {
                    digits.is_none_or(|more| more.1 == scale && more.0 > precision)
                }
                (Self::Text { limit: Some(limit) }, Self::Text { limit: more }) => more.is_none_or(|more| more > limit),
                (Self::Temporal { date, time, zone, fraction }, Self::Temporal { fraction: more, .. }) => {
                    more > fraction && wider == Self::Temporal { date, time, zone, fraction: more }
                }
                _ => false,
            }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// The type as it was declared.
    pub declared: String,
    /// The type underneath any domain, without a length or precision.
    pub base: String,
    /// The engine's number for `base`, and for the length or precision.
    pub type_id: u32,
    pub modifier: Option<i32>,
    pub not_null: bool,
    /// The database computes the column.
    pub generated: bool,
    /// How, on an engine that leaves generated columns out of its log.
    pub expression: Option<String>,
    /// An insert may set the column, and an update may not.
    pub immutable: bool,
    /// The collation as it goes into SQL, unless it is the default.
    pub collation: Option<String>,
    /// Values that differ only in trailing blanks count as equal.
    pub pads_blanks: bool,
    /// Names the rule by which different texts count as equal, if any do.
    pub loose_comparison: Option<String>,
}

impl Column {
    pub fn of_kind(name: &str, kind: Kind) -> Self {
        Self { name: name.to_owned(), kind, ..Self::default() }
    }

    /// Whether a value may be too large for a log to repeat it.
    pub fn may_be_large(&self) -> bool {
        !matches!(self.kind, Kind::Boolean | Kind::Integer { .. } | Kind::Float { .. } | Kind::Temporal { .. })
    }

    /// Whether the database fills its values up with blanks.
    pub fn is_padded(&self) -> bool {
        self.pads_blanks
            && ["bpchar", "character", "char", "graphic"]
                .iter()
                .any(|name| self.base.split(' ').next().is_some_and(|base| base.eq_ignore_ascii_case(name)))
    }

    /// A column of the same type that is nothing more than that.
    #[must_use]
    pub fn plain(&self, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            not_null: false,
            generated: false,
            expression: None,
            immutable: false,
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Index {
    pub name: String,
    /// Empty unless the index covers all rows, by plain columns, in order.
    pub columns: Vec<String>,
    /// Unique after every single row, not only at commit.
    pub unique: bool,
    pub primary: bool,
    /// It refuses some rows, sooner or later.
    pub constrains: bool,
    /// What the same engine needs to make it again on another table.
    pub definition: String,
}

/// What happens, besides the write itself, when a table is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reactions {
    /// Triggers or cascades that `Session::act_as_replica` silences.
    pub ordinary: bool,
    /// Triggers that their owner wants fired for a replica too.
    pub insistent: bool,
    /// Triggers that nothing can silence, on an engine that does silence cascades.
    pub inescapable: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Table,
    Partition,
    /// Holds its SQL.
    View(String),
    /// A materialized view, a foreign table or the like, which can only be read.
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub name: TableName,
    pub form: Form,
    /// A plain query of it also reads other tables.
    pub has_heirs: bool,
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    /// The tables that its foreign keys point to.
    pub parents: Vec<TableName>,
    pub reactions: Reactions,
    pub partitioned: bool,
    /// Changes whenever a column does. `Dialect::stamp` reads it again.
    pub stamp: i64,
}

impl Table {
    /// Finds a column by its exact name, or else by the only one that differs just in case.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name).or_else(|| {
            let mut alike = self.columns.iter().filter(|column| column.name.eq_ignore_ascii_case(name));
            alike.next().filter(|_| alike.next().is_none())
        })
    }

    /// The indexes that can tell rows apart, the primary key first.
    pub fn keys(&self) -> impl Iterator<Item = &Index> {
        let unique = || self.indexes.iter().filter(|index| index.unique && !index.columns.is_empty());
        let never_null = |index: &Index| index.columns.iter().all(|name| self.column(name).is_some_and(|c| c.not_null));
        unique().filter(|index| index.primary).chain(unique().filter(move |index| !index.primary && never_null(index)))
    }
}

/// How a cell's bytes stand for its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// The engine's own form for the column's type.
    Binary,
    /// The engine's canonical text.
    Text,
}

/// One column of a batch's layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub column: Column,
    pub encoding: Encoding,
}
