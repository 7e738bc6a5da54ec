//! Carries out each `Verb` with one statement, bound to arrays of rows.

use super::arrays::Array;
use super::link::Link;
use super::{keyless, types};
use crate::Result;
use crate::data::{Batch, Cell, Column, Kind, quote};
use crate::engine::{Destination, Image, Rows, Verb, Write};
use foldhash::HashSet;
use itertools::Itertools;

const ARRAY_ROWS: usize = 5000;
const ARRAY_BYTES: usize = 4 << 20;
/// How many rows one query looks up.
const LOOKUP_ROWS: usize = 32;

pub(super) fn run(link: &mut Link, write: &Write<'_>) -> Result<u64> {
    let (into, rows) = (write.into, write.row_numbers().collect_vec());
    let (table, key) = (format!("{} t", into.table.quoted()), |image| into.key_cells(image).collect_vec());
    let mut change = |text: String, cells: Vec<usize>, rows: &[usize]| change(link, write, &text, &cells, rows);
    match write.verb {
        Verb::Clear => link.change(&format!("DELETE FROM {table}"), &mut [], 1),
        Verb::Run(statement) => link.change(statement, &mut [], 1),
        Verb::Insert => change(insert(into), (0..into.fields.len()).collect(), &rows),
        _ if into.is_keyless() => keyless::run(link, write),
        Verb::Delete => {
            change(format!("DELETE FROM {table} WHERE {}", found(into, Image::Old)), key(Image::Old), &rows)
        }
        Verb::Evict => {
            let (new, old) = (found(into, Image::New), found(into, Image::Old));
            change(
                format!("DELETE FROM {table} WHERE {new} AND NOT ({old})"),
                [key(Image::New), key(Image::Old)].concat(),
                &rows,
            )
        }
        Verb::InsertMissing => {
            let missing = |&row: &usize| {
                look_up(link, write, Image::New, &[0], &[row]).map(|found| found.is_empty().then_some(row as u32))
            };
            let missing: Vec<_> = rows.iter().map(missing).filter_map(Result::transpose).try_collect()?;
            run(link, &Write { verb: &Verb::Insert, rows: Rows::These(&missing), ..*write })
        }
        Verb::Update { fields, by } if fields.is_empty() => {
            rows.chunks(LOOKUP_ROWS).map(|rows| Ok(look_up(link, write, *by, &[0], rows)?.len() as u64)).sum()
        }
        Verb::Update { fields, by } => {
            let changed = if into.spares_unchanged { changed(link, write, *by, fields, &rows)? } else { rows.clone() };
            let text = format!("UPDATE {table} SET {} WHERE {}", assignments(into, fields), found(into, *by));
            let updated = self::change(link, write, &text, &[&fields[..], &key(*by)].concat(), &changed)?;
            Ok(updated + (rows.len() - changed.len()) as u64)
        }
    }
}

pub(super) fn insert(into: &Destination) -> String {
    let (names, marks): (Vec<_>, Vec<_>) =
        into.fields.iter().map(|field| (quote(&field.column.name), mark(&field.column))).unzip();
    format!("INSERT INTO {} ({}) VALUES ({})", into.table.quoted(), names.join(", "), marks.join(", "))
}

pub(super) fn assignments(into: &Destination, fields: &[usize]) -> String {
    fields
        .iter()
        .map(|&field| &into.fields[field].column)
        .map(|column| format!("{} = {}", quote(&column.name), mark(column)))
        .join(", ")
}

/// The columns of these cells, as they are read.
pub(super) fn select_list(into: &Destination, cells: &[usize]) -> String {
    cells
        .iter()
        .map(|&cell| &into.field(cell).column)
        .map(|column| super::db2::readable(&quote(&column.name), column))
        .join(", ")
}

fn mark(column: &Column) -> &'static str {
    if types::code(column) == types::XML { super::db2::XML_PARAMETER } else { "?" }
}

fn found(into: &Destination, image: Image) -> String {
    let key = into.fields[..into.key_width].iter().map(|field| format!("t.{} = ?", quote(&field.column.name)));
    key.chain(into.guard.clone().filter(|_| image == Image::Old)).join(" AND ")
}

/// Runs the statement for each of the rows, with these cells as its parameters.
pub(super) fn change(
    link: &mut Link,
    write: &Write<'_>,
    text: &str,
    cells: &[usize],
    mut rows: &[usize],
) -> Result<u64> {
    if write.row_numbers().len() == 0 && write.batch.is_empty() {
        link.describe(text)?;
    }
    let mut count = 0;
    while !rows.is_empty() {
        // Each array is as wide as its longest value.
        let (mut longest, mut taken) = (vec![0; cells.len()], 0);
        let fits = |row: &&usize| {
            longest
                .iter_mut()
                .zip(cells)
                .for_each(|(longest, &cell)| *longest = write.batch.framed(**row, cell..cell + 1).len().max(*longest));
            taken += 1;
            taken == 1 || taken * longest.iter().sum::<usize>() <= ARRAY_BYTES
        };
        let (now, later) = rows.split_at(rows.iter().take(ARRAY_ROWS).take_while(fits).count());
        let mut arrays: Vec<_> = cells.iter().map(|&cell| array(link, write, cell, now)).try_collect()?;
        count += link.change(text, &mut arrays, now.len())?;
        rows = later;
    }
    Ok(count)
}

pub(super) fn array(link: &Link, write: &Write<'_>, cell: usize, rows: &[usize]) -> Result<Array> {
    let column = &write.into.field(cell).column;
    let values =
        rows.iter().map(|&row| if let Cell::Value(value) = write.batch.cell(row, cell) { Some(value) } else { None });
    let mut values = values.collect_vec();
    // A moment of our own is stored in the server's time.
    let local =
        |value: &[u8]| Some(link.local(str::from_utf8(value).ok().filter(|text| text.ends_with('Z'))?.parse().ok()?));
    let moments = values
        .iter()
        .filter(|_| matches!(column.kind, Kind::Temporal { .. }))
        .map(|value| value.and_then(local))
        .collect_vec();
    values
        .iter_mut()
        .zip(&moments)
        .for_each(|(value, moment)| *value = moment.as_deref().map(str::as_bytes).or(*value));
    Array::of(types::parameter(column), &values, link.connection.width)
}

/// The columns of `cells`, in the stored rows that have the keys of these.
fn look_up(link: &mut Link, write: &Write<'_>, image: Image, cells: &[usize], rows: &[usize]) -> Result<Batch> {
    let into = write.into;
    let keys = rows.iter().map(|_| format!("({})", found(into, image))).join(" OR ");
    let query = format!("SELECT {} FROM {} t WHERE {keys}", select_list(into, cells), into.table.quoted());
    let parameters = rows.iter().flat_map(|row| into.key_cells(image).map(move |cell| (cell, *row)));
    let mut parameters: Vec<_> = parameters.map(|(cell, row)| array(link, write, cell, &[row])).try_collect()?;
    link.cells(&query, &mut parameters, usize::MAX, &mut |_| Ok(()))
}

/// The rows that the table does not already hold byte for byte. SQL would call too much equal, and cannot compare a LOB.
fn changed(link: &mut Link, write: &Write<'_>, by: Image, fields: &[usize], rows: &[usize]) -> Result<Vec<usize>> {
    let (cells, mut changed) = (write.into.key_cells(by).chain(fields.iter().copied()).collect_vec(), Vec::new());
    for rows in rows.chunks(LOOKUP_ROWS) {
        let stored = look_up(link, write, by, &cells, rows)?;
        let stored: HashSet<_> = (0..stored.len()).map(|row| stored.framed(row, 0..cells.len())).collect();
        let sent = |row| cells.iter().flat_map(|&cell| write.batch.framed(row, cell..cell + 1)).copied().collect_vec();
        changed.extend(rows.iter().filter(|&&row| !stored.contains(&sent(row)[..])));
    }
    Ok(changed)
}
