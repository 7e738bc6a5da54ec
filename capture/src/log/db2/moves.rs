//! Orders the key changes of one statement, so that they can be repeated one by one.
//!
//! A statement may shift keys past each other. So one trigger first stages every row that leaves its key, and another
//! then stages each row at its new key. A row is an update, unless another needs its key before its turn: then it is
//! deleted at that moment, and inserted later.

use crate::writer::Writer;
use capply_sql::Result;
use capply_sql::data::{Batch, Cell, Operation};
use foldhash::HashMap;

/// Beyond this, the rows that are waiting are deleted at once.
const MOST_BYTES: usize = 16 << 20;

pub struct Moves {
    place: usize,
    /// The places of the key's columns, and whether each ignores trailing blanks.
    key: Vec<(usize, bool)>,
    /// Their old values.
    rows: Batch,
    waiting: HashMap<Vec<u8>, usize>,
}

impl Moves {
    pub fn new(place: usize, key: Vec<(usize, bool)>, width: usize) -> Self {
        Self { place, key, rows: Batch::new(width), waiting: HashMap::default() }
    }

    pub fn leave<'c>(&mut self, old: impl Fn(usize) -> Cell<'c>, writer: &mut Writer<'_>) -> Result<()> {
        self.waiting.insert(self.key_of(&old), self.rows.len());
        (0..self.rows.width()).for_each(|at| self.rows.push(old(at)));
        if self.rows.size() > MOST_BYTES { self.delete_all(writer) } else { Ok(()) }
    }

    pub fn arrive<'c>(
        &mut self,
        new: impl Fn(usize) -> Cell<'c>,
        old: impl Fn(usize) -> Cell<'c>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        if let Some(in_the_way) = self.waiting.remove(&self.key_of(&new)) {
            self.delete(in_the_way, writer)?;
        }
        match self.waiting.remove(&self.key_of(&old)) {
            Some(_) => writer.row(self.place, Operation::Update, new, old),
            None => writer.row(self.place, Operation::Insert, new, |_| Cell::Null),
        }
    }

    pub fn delete_all(&mut self, writer: &mut Writer<'_>) -> Result<()> {
        std::mem::take(&mut self.waiting).into_values().try_for_each(|row| self.delete(row, writer))?;
        self.rows.clear();
        Ok(())
    }

    fn delete(&self, row: usize, writer: &mut Writer<'_>) -> Result<()> {
        writer.row(self.place, Operation::Delete, |_| Cell::Null, |at| self.rows.cell(row, at))
    }

    fn key_of<'c>(&self, cell: &impl Fn(usize) -> Cell<'c>) -> Vec<u8> {
        let mut key = Batch::new(self.key.len());
        for &(at, pads) in &self.key {
            key.push(match cell(at) {
                Cell::Value(text) if pads => {
                    Cell::Value(&text[..text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)])
                }
                other => other,
            });
        }
        key.framed(0, 0..self.key.len()).to_vec()
    }
}
