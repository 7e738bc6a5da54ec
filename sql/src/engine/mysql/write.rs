//! Carries out each `Verb`. Inserts list their rows. For the other verbs a few rows get a statement each, and many go
//! through a temporary table `s`, which has a column `cN` of the target's type for cell N. The target is `t`.
//!
//! REPLACE, IGNORE, ON DUPLICATE KEY and LOAD DATA LOCAL would all turn a refusal into silence, so none is used.

use super::cell::{Spelling, image, is_exactly};
use super::dialect::key_part;
use super::pipeline::{Pipeline, Wanted};
use super::transaction::Effect;
use crate::data::{Cell, Column, Field, quote};
use crate::engine::{Dialect, Image, Lookup, Reply, Verb, Write};
use crate::{Error, ErrorKind, Result};
use foldhash::HashMap;
use itertools::Itertools;

const STAGE: &str = "ASN.CAPPLY_STAGE";
/// Up to this many statements cost less than making the temporary table.
const FEW: usize = 24;
/// Encloses a cell's number in a statement that is run for each row. No name or filter can hold it.
const HOLE: char = '\0';

pub(super) struct Writing<'a> {
    pub pipeline: &'a mut Pipeline,
    pub write: &'a Write<'a>,
    pub replies: &'a mut [Reply],
    /// The number of its reply.
    pub at: usize,
}

impl Writing<'_> {
    pub fn run(&mut self) -> Result<()> {
        let (Write { into, verb, .. }, rows) = (*self.write, self.write.row_numbers().collect_vec());
        self.refuse_nulls(&rows)?;
        match verb {
            Verb::Insert if !rows.is_empty() => {
                let head = format!("INSERT INTO {} ({}) VALUES ", into.table.quoted(), self.column_list());
                self.insert(&head, &rows, Wanted::Count(self.at))
            }
            _ if rows.len() <= FEW => self.one_by_one(&rows),
            Verb::Delete if into.lookup == (Lookup::WholeRow { indexed: None }) => self.delete_equal_rows(&rows),
            _ if into.is_keyless() => self.one_by_one(&rows),
            _ => {
                let is_indexed = into.lookup == Lookup::Key { indexed: true };
                let by = match verb {
                    Verb::Update { by, .. } => *by,
                    _ if *verb == Verb::Delete => Image::Old,
                    _ => Image::New,
                };
                // Without an index on the target, one pass over it looks each of its rows up here.
                let first = into.key_cells(by).start;
                let index = format!(", KEY ({})", key_part(&format!("c{first}"), Some(self.column(first)), 1));
                self.stage(&rows, if is_indexed { "" } else { &index })?;
                let tables = if is_indexed { [STAGE, "s", "", "t"] } else { ["", "t", STAGE, "s"] };
                let [outer, outer_alias, inner, inner_alias] =
                    tables.map(|name| if name.is_empty() { into.table.quoted() } else { name.to_owned() });
                let joined = format!("{outer} AS {outer_alias} STRAIGHT_JOIN {inner} AS {inner_alias}");
                let statements = self.statements(&|cell| format!("s.c{cell}"), (&joined, &format!("{STAGE} AS s")), "");
                statements.iter().try_for_each(|(statement, wanted)| self.push(statement.as_bytes(), *wanted))
            }
        }
    }

    /// Even a strict server may take NULL in a counter or a TIMESTAMP as a request for a value of its own.
    fn refuse_nulls(&mut self, rows: &[usize]) -> Result<()> {
        let Write { into, verb, batch, .. } = *self.write;
        let is_filled = |(at, field): &(usize, &Field)| {
            let (is_moment, is_counter) = (field.column.base == "timestamp", field.column.base.contains("int"));
            let may_be_filled = match verb {
                Verb::Insert | Verb::InsertMissing => is_moment || is_counter,
                Verb::Update { fields, .. } => is_moment && fields.contains(at),
                _ => false,
            };
            field.column.not_null && may_be_filled && rows.iter().any(|&row| batch.cell(row, *at) == Cell::Null)
        };
        let Some((_, field)) = into.fields.iter().enumerate().find(is_filled) else { return Ok(()) };
        // The caller goes back to a savepoint, which may not have been sent yet.
        self.pipeline.finish(self.replies)?;
        Err(Error::new(ErrorKind::Refused, format!("Column '{}' cannot be null", field.column.name))
            .with_sqlstate("23000"))
    }

    fn push(&mut self, statement: &[u8], wanted: Wanted) -> Result<()> {
        self.pipeline.push(statement, wanted, Effect::Write, self.replies)
    }

    fn column(&self, cell: usize) -> &Column {
        &self.write.into.field(cell).column
    }

    fn column_list(&self) -> String {
        self.write.into.fields.iter().map(|field| quote(&field.column.name)).join(", ")
    }

    fn insert(&mut self, head: &str, rows: &[usize], wanted: Wanted) -> Result<()> {
        let (Write { into, batch, .. }, room) = (*self.write, self.pipeline.room());
        let cells = self.write.cells().into_iter().map(|cell| (cell, Spelling::of(into.field(cell)))).collect_vec();
        let mut statement = Vec::from(head);
        for &row in rows {
            let start = statement.len();
            for (nth, (cell, spelling)) in cells.iter().enumerate() {
                statement.push(if nth == 0 { b'(' } else { b',' });
                spelling.write(batch.cell(row, *cell), &mut statement);
            }
            statement.extend_from_slice(b"),");
            if statement.len() > room && start > head.len() {
                self.push(&statement[..start - 1], wanted)?;
                statement.drain(head.len()..start);
            }
        }
        self.push(&statement[..statement.len() - 1], wanted)
    }

    /// `more` ends the list of the table's columns.
    fn stage(&mut self, rows: &[usize], more: &str) -> Result<()> {
        let (dialect, cells) = (self.pipeline.connection.flavor.dialect(), self.write.cells());
        let define = |&cell: &usize| dialect.define_column(&self.column(cell).plain(&format!("c{cell}")));
        let create =
            format!("CREATE TEMPORARY TABLE {STAGE} ({}{more}) ENGINE = InnoDB", cells.iter().map(define).join(", "));
        self.push(format!("DROP TEMPORARY TABLE IF EXISTS {STAGE}").as_bytes(), Wanted::Nothing)?;
        self.push(create.as_bytes(), Wanted::Nothing)?;
        let names = cells.iter().map(|cell| format!("c{cell}")).join(", ");
        self.insert(&format!("INSERT INTO {STAGE} ({names}) VALUES "), rows, Wanted::Nothing)
    }

    /// With no rows, the statements run once and touch nothing.
    fn one_by_one(&mut self, rows: &[usize]) -> Result<()> {
        let Write { into, batch, .. } = *self.write;
        let tables = (&format!("{} AS t", into.table.quoted())[..], "DUAL");
        if rows.is_empty() {
            let statements = self.statements(&|_| "NULL".to_owned(), tables, "1 = 0 AND ");
            return statements.iter().try_for_each(|(statement, wanted)| self.push(statement.as_bytes(), *wanted));
        }
        let templates = self.statements(&|cell| format!("{HOLE}{cell}{HOLE}"), tables, "");
        let (spellings, mut statement) = (into.fields.iter().map(Spelling::of).collect_vec(), Vec::new());
        for (&row, (template, wanted)) in rows.iter().cartesian_product(&templates) {
            statement.clear();
            for (nth, piece) in template.split(HOLE).enumerate() {
                match piece.parse::<usize>() {
                    Ok(cell) if nth % 2 == 1 => {
                        spellings[cell % spellings.len()].write(batch.cell(row, cell), &mut statement)
                    }
                    _ => statement.extend_from_slice(piece.as_bytes()),
                }
            }
            self.push(&statement, *wanted)?;
        }
        Ok(())
    }

    /// `tables` joins the target to the rows, and `rows` has those alone. Each condition begins with `only`.
    fn statements(
        &self,
        value: &dyn Fn(usize) -> String,
        (tables, rows): (&str, &str),
        only: &str,
    ) -> Vec<(String, Wanted)> {
        let (Write { into, verb, .. }, counted) = (*self.write, Wanted::Count(self.at));
        let table = into.table.quoted();
        // A statement that has a LIMIT can have no alias.
        let (alias, tables, limit) = if into.is_keyless() { ("", &table[..], " LIMIT 1") } else { ("t.", tables, "") };
        let stored = |cell: usize| format!("{alias}{}", quote(&self.column(cell).name));
        let is_same = |cell: usize| is_exactly([&stored(cell), &value(cell)], self.column(cell));
        let found = |image: Image| {
            let mut cells = into.key_cells(image);
            let terms = match into.lookup {
                Lookup::Key { .. } => {
                    let guard = into.guard.clone().filter(|_| image == Image::Old);
                    cells.map(|cell| format!("{} = {}", stored(cell), value(cell))).chain(guard).collect_vec()
                }
                Lookup::WholeRow { indexed } => {
                    let narrowed = indexed.and_then(|at| cells.clone().nth(at));
                    let narrowed = narrowed.map(|cell| format!("{} <=> {}", stored(cell), value(cell)));
                    narrowed.into_iter().chain(cells.by_ref().map(is_same)).collect_vec()
                }
            };
            format!("{only}{}", terms.join(" AND "))
        };
        let insert = |condition: String| {
            let values = (0..into.fields.len()).map(value).join(", ");
            format!("INSERT INTO {table} ({}) SELECT {values} FROM {rows} WHERE {only}{condition}", self.column_list())
        };
        let delete =
            |condition| format!("DELETE {} FROM {tables} WHERE {condition}{limit}", alias.trim_end_matches('.'));
        let statement = match verb {
            Verb::Insert => insert("1 = 1".to_owned()),
            Verb::InsertMissing => {
                insert(format!("NOT EXISTS (SELECT 1 FROM {table} AS t WHERE {})", found(Image::New)))
            }
            Verb::Update { fields, by } => {
                let count = format!("SELECT 1 FROM {tables} WHERE {}{limit}", found(*by));
                let assignments =
                    fields.iter().map(|&field| format!("{} = {}", stored(field), value(field))).join(", ");
                let update =
                    |more: &str| format!("UPDATE {tables} SET {assignments} WHERE {}{more}{limit}", found(*by));
                if into.spares_unchanged && !fields.is_empty() {
                    let differs = format!(" AND NOT ({})", fields.iter().copied().map(is_same).join(" AND "));
                    return vec![(count, counted), (update(&differs), Wanted::Nothing)];
                }
                if fields.is_empty() { count } else { update("") }
            }
            Verb::Delete => delete(found(Image::Old)),
            Verb::Evict => delete(format!("{} AND NOT ({})", found(Image::New), found(Image::Old))),
            Verb::Clear | Verb::Run(_) => unreachable!("the session runs those that take nothing from the batch"),
        };
        vec![(statement, counted)]
    }

    /// No statement can name one of several equal rows. One pass deletes those of which every copy is to go, and only
    /// the others get a pass each.
    fn delete_equal_rows(&mut self, rows: &[usize]) -> Result<()> {
        let Write { into, batch, .. } = *self.write;
        let cells = into.key_cells(Image::Old);
        self.stage(rows, ", nth INT, bucket INT UNSIGNED, KEY (bucket)")?;
        let (staged, stored) =
            (|cell| format!("s.c{cell}"), |cell| format!("t.{}", quote(&into.field(cell).column.name)));
        let bucket = |value: &dyn Fn(usize) -> String| {
            let mut sums =
                cells.clone().map(|cell| format!("CRC32({})", image(&value(cell), &into.field(cell).column)));
            format!("CRC32(CONCAT_WS(',', {}))", sums.join(", "))
        };
        let same = cells
            .clone()
            .map(|cell| is_exactly([&stored(cell), &staged(cell)], &into.field(cell).column))
            .join(" AND ");
        let joined = format!(
            "{} AS t STRAIGHT_JOIN {STAGE} AS s ON s.bucket = {} AND {same}",
            into.table.quoted(),
            bucket(&stored)
        );
        // A table without a key is read in the order in which it was filled.
        self.push(b"SET @nth = -1", Wanted::Nothing)?;
        self.push(
            format!("UPDATE {STAGE} AS s SET nth = (@nth := @nth + 1), bucket = {}", bucket(&staged)).as_bytes(),
            Wanted::Nothing,
        )?;
        self.pipeline.finish(self.replies)?;

        let mut wanted: HashMap<_, u64> = HashMap::default();
        rows.iter().for_each(|&row| *wanted.entry(batch.framed(row, cells.clone())).or_default() += 1);
        let copies = format!("SELECT s.nth, count(*) FROM {joined} GROUP BY s.nth HAVING count(*) > 1");
        let (mut apart, mut numbers) = (Vec::new(), Vec::new());
        for mut found in self.pipeline.connection.query(&copies)? {
            let (nth, copies): (u64, u64) = (found.get()?, found.get()?);
            let row = rows[nth as usize];
            if copies > wanted[batch.framed(row, cells.clone())] {
                apart.push(row);
                numbers.push(nth);
            }
        }
        for numbers in numbers.chunks(10_000) {
            self.push(
                format!("DELETE FROM {STAGE} WHERE nth IN ({})", numbers.iter().join(",")).as_bytes(),
                Wanted::Nothing,
            )?;
        }
        self.push(format!("DELETE t FROM {joined}").as_bytes(), Wanted::Count(self.at))?;
        if apart.is_empty() { Ok(()) } else { self.one_by_one(&apart) }
    }
}
