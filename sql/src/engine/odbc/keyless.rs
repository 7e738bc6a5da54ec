//! Changes one of several equal rows. Standard SQL cannot name one, so all are deleted and the others put back.

use super::link::Link;
use super::types;
use super::write::{array, assignments, change, insert, select_list};
use crate::Result;
use crate::data::{Cell, quote};
use crate::engine::{Image, Verb, Write};
use itertools::Itertools;

pub(super) fn run(link: &mut Link, write: &Write<'_>) -> Result<u64> {
    write.row_numbers().map(|row| change_one(link, write, row)).sum()
}

fn change_one(link: &mut Link, write: &Write<'_>, row: usize) -> Result<u64> {
    let (into, old) = (write.into, write.into.key_cells(Image::Old));
    let (table, fields) = (into.table.quoted(), (0..into.fields.len()).collect_vec());
    let comparable = old.clone().filter(|&cell| !types::is_large(types::code(&into.field(cell).column)));
    let (nulls, values): (Vec<_>, Vec<_>) = comparable.partition(|&cell| write.batch.cell(row, cell) == Cell::Null);
    let name = |cell: &usize| quote(&into.field(*cell).column.name);
    let terms = values.iter().map(|cell| name(cell) + " = ?").chain(nulls.iter().map(|cell| name(cell) + " IS NULL"));
    let equal = terms.chain(["1 = 1".to_owned()]).join(" AND ");

    let mut parameters: Vec<_> = values.iter().map(|&cell| array(link, write, cell, &[row])).try_collect()?;
    let query = format!("SELECT {} FROM {table} WHERE {equal}", select_list(into, &fields));
    let stored = link.cells(&query, &mut parameters, usize::MAX, &mut |_| Ok(()))?;
    // The database ignores trailing blanks, and has not compared the large values.
    let likeness = |&candidate: &usize| {
        old.clone().filter(|&cell| write.batch.cell(row, cell) == stored.cell(candidate, cell - old.start)).count()
    };
    let Some(meant) = (0..stored.len()).max_by_key(likeness) else { return Ok(0) };
    if let (Verb::Update { fields, .. }, 1) = (write.verb, stored.len()) {
        let update = format!("UPDATE {table} SET {} WHERE {equal}", assignments(into, fields));
        return change(link, write, &update, &[&fields[..], &values].concat(), &[row]);
    }
    change(link, write, &format!("DELETE FROM {table} WHERE {equal}"), &values, &[row])?;
    let others = (0..stored.len()).filter(|&other| other != meant).collect_vec();
    change(link, &Write::insert(into, &stored), &insert(into), &fields, &others)?;
    if *write.verb != Verb::Delete {
        change(link, write, &insert(into), &fields, &[row])?;
    }
    Ok(1)
}
