//! A registration's `log_state`: what the binlog does not say about the tables whose rows it needs.
//!
//! Those are its own table, and then any from which a foreign key's action can reach that. The binlog knows a column
//! only by its place. Here each has a *slot*, which it keeps through every change.

use super::bookmark::{Bookmark, Lineage};
use capply_sql::Result;
use capply_sql::control::registration::Registration;
use capply_sql::data::{Column, Table, TableName};
use capply_sql::engine::Session;
use capply_sql::engine::mysql::{self, Action, binlog};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    registration: i64,
    /// The binlog that its places are in. `None` until the first look.
    lineage: Option<Lineage>,
    #[serde(skip)]
    pub has_lost_links: bool,
    /// It accounts for the statements before this place.
    pub looked: u64,
    /// The server takes names of tables that differ only in case for one.
    ignores_case: bool,
    pub tables: Vec<Tracked>,
    /// The slot of each of the shape's columns.
    pub logged: Vec<usize>,
    pub links: Vec<Link>,
    /// The tables of links were filled between these places.
    pub seeding: (u64, Option<u64>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tracked {
    pub slots: Vec<Slot>,
    /// Oldest first. The last has no end, unless the table was dropped.
    pub eras: Vec<Era>,
    /// The slots that its table of links holds, those of the key first.
    pub kept: Vec<usize>,
    pub key_width: usize,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slot {
    pub name: String,
    pub declared: String,
    pub collation: Option<String>,
    pub not_null: bool,
    pub is_auto_increment: bool,
    pub changes_unseen: bool,
    /// Whether it is known what a row gets that gives it no value, and the text of that.
    pub has_default: bool,
    pub default: Option<String>,
    /// The text of its value in the rows that are older than it.
    pub first_value: Option<String>,
}

/// A stretch of the binlog in which the table had one name, and these slots in this order.
#[derive(Clone, Serialize, Deserialize)]
pub struct Era {
    pub until: u64,
    pub name: TableName,
    pub order: Vec<usize>,
}

/// A foreign key that acts, between two of the tables, by their numbers and slots.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub child: usize,
    pub columns: Vec<usize>,
    pub parent: usize,
    pub referenced: Vec<usize>,
    pub on_delete: Action,
    pub on_update: Action,
}

impl State {
    pub fn new(db: &mut dyn Session, source: &Registration, table: &Table) -> Result<Self> {
        let (looked, own) = (binlog::status(db)?.end, Tracked::new(db, table)?);
        Ok(Self {
            registration: source.id,
            looked,
            ignores_case: db.exists("SELECT 1 FROM DUAL WHERE @@lower_case_table_names > 0")?,
            logged: source.shape.logged().filter_map(|name| own.slot(name)).collect(),
            tables: vec![own],
            seeding: (looked, None),
            ..Self::default()
        })
    }

    /// `None` if the registration has none of its own.
    pub fn of(source: &Registration, bookmark: &Bookmark) -> Result<Option<Self>> {
        let state = source.log_state.as_deref().map(serde_json::from_str::<Self>).transpose()?;
        let Some(mut state) = state.filter(|state| state.registration == source.id) else { return Ok(None) };
        if let Some(old) = state.lineage.replace(bookmark.lineage).filter(|&old| old != bookmark.lineage) {
            state.has_lost_links = !state.links.is_empty()
                && (old.start != bookmark.lineage.start || !bookmark.linked.contains(&source.id));
            (state.looked, state.seeding) = (0, (0, Some(0)));
            for table in &mut state.tables {
                table.eras.drain(..table.eras.len() - 1);
                table.eras.iter_mut().filter(|era| era.until < u64::MAX).for_each(|era| era.until = 0);
            }
        }
        Ok(Some(state))
    }

    /// The first look comes after the registration's commit.
    pub fn settle(&mut self, db: &mut dyn Session) -> Result<()> {
        if self.seeding.1.is_none() {
            self.seeding.1 = Some(binlog::status(db)?.end);
        }
        Ok(())
    }

    pub fn is_same(&self, one: &str, other: &str) -> bool {
        one == other || (self.ignores_case && one.to_lowercase() == other.to_lowercase())
    }

    pub fn is_same_table(&self, one: &TableName, other: &TableName) -> bool {
        self.is_same(&one.name, &other.name) && self.is_same(&one.schema, &other.schema)
    }

    /// The tables that have a table of links, the furthest from the registration's own first.
    pub fn children(&self) -> impl Iterator<Item = usize> {
        (0..self.tables.len()).rev().filter(|&table| !self.tables[table].kept.is_empty())
    }

    /// Whether a foreign key rests on the slot, or its table of links holds it.
    pub fn is_linked(&self, table: usize, slot: usize) -> bool {
        self.tables[table].kept.contains(&slot)
            || self.links.iter().any(|link| link.parent == table && link.referenced.contains(&slot))
    }
}

impl Tracked {
    pub fn new(db: &mut dyn Session, table: &Table) -> Result<Self> {
        let slots: Vec<_> = table.columns.iter().zip(mysql::facts(db, &table.name)?).map(Slot::from).collect();
        let era = Era { until: u64::MAX, name: table.name.clone(), order: (0..slots.len()).collect() };
        Ok(Self { slots, eras: vec![era], kept: Vec::new(), key_width: 0 })
    }

    pub fn now(&self) -> &Era {
        self.eras.last().expect("a table has an era")
    }

    pub fn changes_after(&self, place: u64) -> bool {
        self.eras.iter().any(|era| (place..u64::MAX).contains(&era.until))
    }

    /// That of the column which has the name now.
    pub fn slot(&self, name: &str) -> Option<usize> {
        let name = name.to_lowercase();
        self.now().order.iter().copied().find(|&slot| self.slots[slot].name.to_lowercase() == name)
    }

    pub fn is_like(&self, table: &Table) -> bool {
        let known = self.now().order.iter().map(|&slot| &self.slots[slot]);
        known
            .map(|slot| (&slot.name, &slot.declared, &slot.collation, slot.not_null))
            .eq(table.columns.iter().map(|column| (&column.name, &column.declared, &column.collation, column.not_null)))
    }
}

impl Slot {
    pub fn column(&self) -> Column {
        mysql::column(&self.name, &self.declared, self.collation.clone())
    }
}

impl From<(&Column, mysql::Facts)> for Slot {
    fn from((column, facts): (&Column, mysql::Facts)) -> Self {
        Self {
            name: column.name.clone(),
            declared: column.declared.clone(),
            collation: column.collation.clone(),
            not_null: column.not_null,
            is_auto_increment: facts.is_auto_increment,
            changes_unseen: facts.changes_unseen,
            has_default: facts.default.is_some(),
            default: facts.default.flatten(),
            first_value: None,
        }
    }
}
