//! Writes every change, in source order.

use super::{Planned, Rows};
use crate::feed::Change;
use capply_sql::data::Operation;
use capply_sql::engine::{Image, Verb};
use foldhash::HashSet;

pub(super) struct Order<'a> {
    pub writes: Vec<Planned>,
    joins_runs: bool,
    /// The keys that the last write updates. One statement changes a row only once.
    updated: HashSet<&'a [u8]>,
    is_run_open: bool,
}

impl<'a> Order<'a> {
    pub fn new(joins_runs: bool) -> Self {
        Self { writes: Vec::new(), joins_runs, updated: HashSet::default(), is_run_open: false }
    }

    pub fn push(&mut self, rows: Rows<'a>, Change { row, operation, .. }: Change) {
        let into = &rows.layout.into;
        match operation {
            Operation::Insert if rows.layout.may_hold_rows && !into.is_keyless() => {
                self.write_once(rows, Verb::Insert, row, Image::New)
            }
            Operation::Insert => self.write(rows, Verb::Insert, row, true),
            Operation::Delete => self.write(rows, Verb::Delete, row, true),
            Operation::Truncate => self.write(rows, rows.truncate(row), row, false),
            Operation::Update if !into.is_keyless() && rows.keeps_key(row) => {
                self.write_once(rows, rows.update(row), row, Image::Old);
            }
            Operation::Update
                if rows.is_whole(row) && !rows.layout.may_lack_rows && changes_immutable_field(rows, row) =>
            {
                self.write(rows, Verb::Delete, row, false);
                self.write(rows, Verb::Insert, row, false);
            }
            Operation::Update => self.write(rows, rows.update(row), row, false),
        }
    }

    fn write_once(&mut self, rows: Rows<'a>, verb: Verb, row: u32, image: Image) {
        let key = rows.key(row, image);
        self.is_run_open &= !self.updated.contains(key);
        self.write(rows, verb, row, true);
        self.updated.insert(key);
    }

    fn write(&mut self, rows: Rows<'a>, verb: Verb, row: u32, may_join: bool) {
        let may_join = may_join && self.joins_runs;
        match self.writes.last_mut() {
            Some(last) if may_join && self.is_run_open && last.member == rows.member && last.verb == verb => {
                last.rows.push(row);
                last.expect = rows.layout.expect(&verb, last.rows.len());
            }
            _ => {
                self.writes.push(rows.write(verb, vec![row]));
                self.updated = HashSet::default();
            }
        }
        self.is_run_open = may_join;
    }
}

fn changes_immutable_field(rows: Rows<'_>, row: u32) -> bool {
    let (into, row) = (&rows.layout.into, row as usize);
    let differs = |(new, old): (usize, usize)| {
        into.fields[new].column.immutable && rows.batch.cell(row, new) != rows.batch.cell(row, old)
    };
    into.key_cells(Image::New).zip(into.key_cells(Image::Old)).any(differs)
}
