//! Turns the rows in the binlog into one registration's changes.

use super::bookmark::Bookmark;
use super::cascade::{Cascades, RowChange, incomplete};
use super::state::{Era, State};
use crate::writer::Writer;
use capply_sql::control::Schema;
use capply_sql::control::registration::{Registration, State as Status};
use capply_sql::data::{Batch, Cell, Operation, TableName};
use capply_sql::engine::mysql::binlog::{Format, Rows, TableMap};
use capply_sql::{Error, ErrorKind, Result};

pub struct Follower {
    /// Its place in `Sources`.
    pub place: usize,
    pub id: i64,
    pub state: State,
    /// The text that `state` was read from.
    log_state: Option<String>,
    /// For each table and era: how to read each column that is needed.
    formats: Vec<Vec<Vec<Option<Format>>>>,
    /// The slots whose old values an update or a delete must bring.
    old_values: Vec<usize>,
    has_before_images: bool,
    pub cascades: Option<Cascades>,
    /// It only brings its links up to date.
    pub is_catching_up: bool,
    images: Batch,
}

impl Follower {
    pub fn new(place: usize, source: &Registration, schema: &Schema, bookmark: &Bookmark) -> Result<Option<Self>> {
        let Some(state) = State::of(source, bookmark)?.filter(|_| source.state != Status::Stopped) else {
            return Ok(None);
        };
        let formats = |(number, table): (usize, &super::state::Tracked)| {
            let is_needed =
                |slot: usize| (number == 0 && state.logged.contains(&slot)) || state.is_linked(number, slot);
            let format = |&slot: &usize| Format::of(&table.slots[slot].declared).filter(|_| is_needed(slot));
            table.eras.iter().map(|era| era.order.iter().map(format).collect()).collect()
        };
        let imaged = source.shape.logged().zip(&state.logged).filter(|(name, _)| source.shape.has_before_image(name));
        Ok(Some(Self {
            place,
            id: source.id,
            log_state: source.log_state.clone(),
            formats: state.tables.iter().enumerate().map(formats).collect(),
            old_values: imaged.map(|(_, &slot)| slot).collect(),
            has_before_images: source.shape.before_images,
            cascades: (!state.links.is_empty() && !state.has_lost_links).then(|| Cascades::new(schema, source, &state)),
            is_catching_up: false,
            images: Batch::default(),
            state,
        }))
    }

    pub fn is_of(&self, source: &Registration) -> bool {
        (&self.log_state, self.has_before_images) == (&source.log_state, source.shape.before_images)
            && source.state != Status::Stopped
    }

    /// Those of its tables that have had the name.
    pub fn tables_ever_named(&self, name: &TableName) -> impl Iterator<Item = usize> {
        let has_name = move |era: &Era| self.state.is_same_table(&era.name, name);
        (0..self.state.tables.len()).filter(move |&number| self.state.tables[number].eras.iter().any(has_name))
    }

    /// The era that the table is in at a place, if it then has that name and its changes matter.
    pub fn era(&self, table: usize, name: &TableName, at: u64, writer: &Writer<'_>) -> Option<usize> {
        let matters = match writer.sources.list[self.place].state {
            Status::Stopped => false,
            _ if self.cascades.is_some() => at >= self.state.seeding.0,
            status => status == Status::Active && table == 0,
        };
        let eras = &self.state.tables[table].eras;
        eras.iter()
            .position(|era| matters && at < era.until)
            .filter(|&era| self.state.is_same_table(&eras[era].name, name))
    }

    /// An error about a row ends the capture of the registration, and says why.
    pub fn take(
        &mut self,
        (table, era): (usize, usize),
        map: &TableMap,
        rows: Rows<'_>,
        at: u64,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let Self { state, images, cascades, old_values, .. } = self;
        let (tracked, formats) = (&state.tables[table], &self.formats[table][era]);
        let unreadable = || {
            Error::new(
                ErrorKind::Refused,
                state.about(table, "its rows in the binlog are not of its registered columns"),
            )
        };
        if !map.fits(formats) {
            return Err(unreadable());
        }
        map.decode(rows, formats, images).map_err(|_| unreadable())?;
        let emit = |writer: &mut Writer<'_>, RowChange { operation, new, old, .. }: RowChange<'_>| {
            if self.is_catching_up || writer.sources.list[self.place].state != Status::Active {
                return Ok(());
            }
            if operation != Operation::Insert && old_values.iter().any(|&slot| old[slot] == Cell::Unsent) {
                return Err(incomplete("its old values"));
            }
            let old = |column: usize| {
                Some(old[state.logged[column]]).filter(|&cell| cell != Cell::Unsent).unwrap_or(Cell::Null)
            };
            writer.row(self.place, operation, |column| new[state.logged[column]], old)
        };
        let (order, operation) = (&tracked.eras[era].order, rows.operation);
        // A column that the era does not have has yet to be added, or has been dropped.
        let mut new: Vec<_> = tracked.slots.iter().map(|slot| cell(&slot.first_value)).collect();
        let mut old = if operation == Operation::Insert { vec![Cell::Unsent; new.len()] } else { new.clone() };
        let step = if operation == Operation::Update { 2 } else { 1 };
        for row in (0..images.len()).step_by(step) {
            for (column, &slot) in order.iter().enumerate() {
                if operation != Operation::Insert {
                    old[slot] = images.cell(row, column);
                }
                new[slot] = match (images.cell(row + step - 1, column), &tracked.slots[slot]) {
                    (Cell::Unsent, known)
                        if operation == Operation::Insert && known.has_default && at >= state.looked =>
                    {
                        cell(&known.default)
                    }
                    (Cell::Unsent, known)
                        if known.changes_unseen && formats[column].is_some() && operation != Operation::Delete =>
                    {
                        return Err(incomplete(&format!("the virtual column {}", known.name)));
                    }
                    (Cell::Unsent, _) => old[slot],
                    (cell, _) => cell,
                };
            }
            let change = RowChange { table, operation, new: &new, old: &old };
            match cascades {
                Some(cascades) => cascades.apply(change, rows.has_cascaded.then_some(0), writer, &emit)?,
                None => emit(writer, change)?,
            }
        }
        let has_moved_keys = cascades.as_mut().is_some_and(|cascades| std::mem::take(&mut cascades.has_moved_keys));
        if has_moved_keys && state.seeding.1.is_none_or(|end| at < end) {
            return Err(Error::new(ErrorKind::Refused, "an update cascaded to it while it was being registered"));
        }
        Ok(())
    }

    pub fn truncate(&mut self, table: usize, writer: &mut Writer<'_>) -> Result<()> {
        self.cascades.iter_mut().try_for_each(|cascades| cascades.truncate(table, writer))?;
        if table > 0 || self.is_catching_up {
            return Ok(());
        }
        writer.row(self.place, Operation::Truncate, |_| Cell::Null, |_| Cell::Null)
    }
}

fn cell(text: &Option<String>) -> Cell<'_> {
    text.as_ref().map_or(Cell::Null, |text| Cell::Value(text.as_bytes()))
}
