//! Keeps a registration's tables of links in step with the binlog, and does to them what its foreign keys have done.
//!
//! They are written in the transaction that moves Capture's position, so they are always as of that position. A row
//! here is a cell for each slot of its table.

use super::links;
use super::state::{Link, State};
use crate::writer::Writer;
use capply_sql::control::Schema;
use capply_sql::control::registration::Registration;
use capply_sql::data::{Batch, Cell, Encoding, Field, Operation};
use capply_sql::engine::mysql::{Action, is_exactly, spell_cell};
use capply_sql::engine::{Destination, Image, Lookup, Rows, Step, Verb, Write};
use capply_sql::{Error, Result};
use foldhash::HashMap;
use itertools::Itertools;

const PENDING_BYTES: usize = 4 << 20;
const CHILDREN_A_READ: usize = 500;
/// InnoDB's own limit.
const DEEPEST: usize = 15;

/// One row's change. A cell that the image lacks is not sent.
#[derive(Clone, Copy)]
pub struct RowChange<'a> {
    pub table: usize,
    pub operation: Operation,
    pub new: &'a [Cell<'a>],
    pub old: &'a [Cell<'a>],
}

/// Takes each change of the registration's own table.
pub type Emit<'a> = &'a dyn Fn(&mut Writer<'_>, RowChange<'_>) -> Result<()>;

/// A table of links, with the changes that have yet to be written to it.
struct Kept {
    into: Destination,
    slots: Vec<usize>,
    /// How many slots its table has.
    width: usize,
    /// Each row is the new values, and then a key.
    pending: Batch,
    /// By key: a row of `pending` that has it, and whether that is to be stored.
    last: HashMap<Vec<u8>, (u32, bool)>,
}

pub struct Cascades {
    links: Vec<Link>,
    /// By table.
    kept: Vec<Option<Kept>>,
    /// A key was moved by an action. Unlike all else here, that cannot be done twice.
    pub has_moved_keys: bool,
}

/// The error for a change that lacks a value which is needed. It stops only the registration.
pub fn incomplete(what: &str) -> Error {
    Error::new(
        capply_sql::ErrorKind::Refused,
        format!("a change was logged without {what}, as binlog_row_image was not FULL"),
    )
}

impl Cascades {
    pub fn new(schema: &Schema, source: &Registration, state: &State) -> Self {
        let kept = |(number, table): (usize, &super::state::Tracked)| {
            let field = |slot: &usize| Field {
                column: table.slots[*slot].column().plain(&format!("c{slot}")),
                encoding: Encoding::Binary,
            };
            let into = Destination {
                key_width: table.key_width,
                lookup: Lookup::Key { indexed: true },
                ..Destination::append_only(links::table(schema, source, number), table.kept.iter().map(field).collect())
            };
            let (slots, pending) = (table.kept.clone(), Batch::new(table.kept.len() + table.key_width));
            (!slots.is_empty()).then(|| Kept {
                into,
                slots,
                width: table.slots.len(),
                pending,
                last: HashMap::default(),
            })
        };
        Self {
            links: state.links.clone(),
            kept: state.tables.iter().enumerate().map(kept).collect(),
            has_moved_keys: false,
        }
    }

    pub fn flush(&mut self, writer: &mut Writer<'_>) -> Result<()> {
        self.kept.iter_mut().flatten().try_for_each(|kept| kept.flush(writer))
    }

    pub fn truncate(&mut self, table: usize, writer: &mut Writer<'_>) -> Result<()> {
        let Some(kept) = &mut self.kept[table] else { return Ok(()) };
        kept.flush(writer)?;
        writer.open_transaction()?.execute(format!("DELETE FROM {}", kept.into.table.quoted())).map(drop)
    }

    /// Emits the change and all that follow from it, in an order that a target's own foreign keys allow.
    pub fn apply(
        &mut self,
        change: RowChange<'_>,
        depth: Option<usize>,
        writer: &mut Writer<'_>,
        emit: Emit<'_>,
    ) -> Result<()> {
        if let Some(kept) = &mut self.kept[change.table] {
            kept.record(change, writer)?;
        }
        let is_delete = change.operation == Operation::Delete;
        if change.table == 0 && !is_delete {
            emit(writer, change)?;
        }
        if let Some(depth) = depth.filter(|&depth| depth <= DEEPEST && change.operation != Operation::Insert) {
            for at in 0..self.links.len() {
                if self.links[at].parent == change.table {
                    self.act(&self.links[at].clone(), change, depth, writer, emit)?;
                }
            }
        }
        if change.table == 0 && is_delete { emit(writer, change) } else { Ok(()) }
    }

    fn act(
        &mut self,
        link: &Link,
        parent: RowChange<'_>,
        depth: usize,
        writer: &mut Writer<'_>,
        emit: Emit<'_>,
    ) -> Result<()> {
        let is_delete = parent.operation == Operation::Delete;
        let action = if is_delete { link.on_delete } else { link.on_update };
        let stays = |&slot: &usize| parent.new[slot] == Cell::Unsent || parent.new[slot] == parent.old[slot];
        if action == Action::None || (!is_delete && link.referenced.iter().all(stays)) {
            return Ok(());
        }
        let had = link.referenced.iter().map(|&slot| parent.old[slot]).collect_vec();
        if had.contains(&Cell::Unsent) {
            return Err(incomplete("the values that a foreign key refers to"));
        }
        let moves = action == Action::Cascade && !is_delete;
        let value = |(&slot, &had)| {
            if !moves {
                Cell::Null
            } else if stays(&slot) {
                had
            } else {
                parent.new[slot]
            }
        };
        let gets = link.referenced.iter().zip(&had).map(value).collect_vec();
        self.has_moved_keys |= moves;
        // In a ring of foreign keys, one child's actions may reach the next.
        let most = if self.reaches_itself(link.child) { 1 } else { CHILDREN_A_READ };
        loop {
            let kept = self.kept[link.child].as_mut().expect("a child has a table of links");
            let children = kept.find(link, &had, Some(&gets[..]).filter(|_| moves), most, writer)?;
            let (slots, width) = (kept.slots.clone(), kept.width);
            for row in 0..children.len() {
                let mut old = vec![Cell::Unsent; width];
                slots.iter().enumerate().for_each(|(at, &slot)| old[slot] = children.cell(row, at));
                let mut new = old.clone();
                link.columns.iter().zip(&gets).for_each(|(&slot, &cell)| new[slot] = cell);
                let operation =
                    if is_delete && action == Action::Cascade { Operation::Delete } else { Operation::Update };
                self.apply(
                    RowChange { table: link.child, operation, new: &new, old: &old },
                    Some(depth + 1),
                    writer,
                    emit,
                )?;
            }
            if children.len() < most {
                return Ok(());
            }
        }
    }

    fn reaches_itself(&self, table: usize) -> bool {
        let mut reached = vec![table];
        for at in 0..self.kept.len() {
            let Some(&from) = reached.get(at) else { break };
            for child in self.links.iter().filter(|link| link.parent == from).map(|link| link.child) {
                if child == table {
                    return true;
                }
                reached.extend((!reached.contains(&child)).then_some(child));
            }
        }
        false
    }
}

impl Kept {
    fn record(&mut self, RowChange { operation, new, old, .. }: RowChange<'_>, writer: &mut Writer<'_>) -> Result<()> {
        let (key, has_old) = (&self.slots[..self.into.key_width], operation != Operation::Insert);
        let is_sent = |slot: &usize| new[*slot] != Cell::Unsent;
        if operation == Operation::Update && self.slots.iter().all(|slot| !is_sent(slot) || new[*slot] == old[*slot]) {
            return Ok(());
        }
        let is_whole = operation == Operation::Delete || self.slots.iter().all(is_sent);
        if if has_old { key.iter().any(|&slot| old[slot] == Cell::Unsent) } else { !is_whole } {
            return Err(incomplete("the values that its foreign keys need"));
        }
        let row = |keyed: &[Cell<'_>], batch: &mut Batch| {
            self.slots
                .iter()
                .for_each(|&slot| batch.push(if operation == Operation::Delete { Cell::Null } else { new[slot] }));
            key.iter().for_each(|&slot| batch.push(keyed[slot]));
        };
        if !is_whole {
            let (mut batch, fields) =
                (Batch::new(self.pending.width()), self.slots.iter().positions(is_sent).collect());
            row(old, &mut batch);
            self.flush(writer)?;
            let update = Write {
                into: &self.into,
                verb: &Verb::Update { fields, by: Image::Old },
                batch: &batch,
                rows: Rows::All,
            };
            return writer.open_transaction()?.run(&[Step::Write(update)]).map(drop);
        }
        for (keyed, is_stored) in
            has_old.then_some((old, false)).into_iter().chain((operation != Operation::Delete).then_some((new, true)))
        {
            let number = self.pending.len();
            row(keyed, &mut self.pending);
            self.last.insert(
                self.pending.framed(number, self.into.key_cells(Image::Old)).to_vec(),
                (number as u32, is_stored),
            );
        }
        if self.pending.size() > PENDING_BYTES { self.flush(writer) } else { Ok(()) }
    }

    fn flush(&mut self, writer: &mut Writer<'_>) -> Result<()> {
        if self.last.is_empty() {
            return Ok(());
        }
        let touched = std::mem::take(&mut self.last).into_values().sorted().collect_vec();
        let rows = |is_chosen: fn(bool) -> bool| {
            touched.iter().filter(|(_, is_stored)| is_chosen(*is_stored)).map(|(row, _)| *row).collect_vec()
        };
        let (all, stored) = (rows(|_| true), rows(|is_stored| is_stored));
        let writes = [(&Verb::Delete, &all), (&Verb::Insert, &stored)].into_iter().filter(|(_, rows)| !rows.is_empty());
        let steps = writes.map(|(verb, rows)| {
            Step::Write(Write { into: &self.into, verb, batch: &self.pending, rows: Rows::These(rows) })
        });
        writer.open_transaction()?.run(&steps.collect_vec())?;
        self.pending.clear();
        Ok(())
    }

    /// Some of the rows that refer to `had`, and do not hold exactly what they are to get. A collation may call the
    /// two equal.
    fn find(
        &mut self,
        link: &Link,
        had: &[Cell<'_>],
        gets: Option<&[Cell<'_>]>,
        most: usize,
        writer: &mut Writer<'_>,
    ) -> Result<Batch> {
        self.flush(writer)?;
        let (db, fields) = (writer.open_transaction()?, &self.into.fields);
        let referring = || {
            link.columns.iter().filter_map(|slot| self.slots.iter().position(|kept| kept == slot)).map(|at| &fields[at])
        };
        let refers =
            referring().zip(had).map(|(field, &cell)| format!("{} = {}", field.column.name, spell_cell(cell, field)));
        let is_done =
            |(field, &cell): (&Field, _)| is_exactly([&field.column.name, &spell_cell(cell, field)], &field.column);
        let undone = gets.map(|gets| format!("NOT ({})", referring().zip(gets).map(is_done).join(" AND ")));
        let values = fields.iter().map(|field| db.dialect().select(&field.column.name, field)).join(", ");
        let (table, condition) = (self.into.table.quoted(), refers.chain(undone).join(" AND "));
        let query = format!("SELECT {values} FROM {table} WHERE {condition} LIMIT {most}");
        Ok(db.run(&[Step::Read(query.into())])?.remove(0).batch)
    }
}
