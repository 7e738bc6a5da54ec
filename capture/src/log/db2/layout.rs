//! Reads Db2's staging tables, of which each registration has its own.

use super::definition::{ARRIVES, LEAVES, sequence, stage};
use super::moves::Moves;
use crate::log::staged::{Id, LEADING, Layout, OPERATION, SIGNALS, Stage, bytes};
use crate::writer::Writer;
use capply_sql::control::Schema;
use capply_sql::control::signal::Signal;
use capply_sql::data::{Batch, Cell, Column, Encoding, Field, Kind, Operation};
use capply_sql::engine::Session;
use capply_sql::engine::odbc::db2;
use capply_sql::{Error, Result};
use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;

/// Of a TIMESTAMP(12).
const ID_DIGITS: usize = 26;
const ATTACHED: &str = "FROM ASN.CAPPLY_SOURCE WHERE LOG_STATE IS NOT NULL";

pub struct Columns {
    schema: Schema,
    /// By source, the cell of each logged column's old value, where it is staged.
    old: HashMap<i64, Vec<Option<usize>>>,
    /// By source, whether each column ignores trailing blanks.
    pads: HashMap<i64, Vec<bool>>,
    /// By source, in the statement that is being read.
    moves: HashMap<i64, Moves>,
}

impl Columns {
    pub fn new(schema: &Schema) -> Self {
        Self { schema: schema.clone(), old: HashMap::default(), pads: HashMap::default(), moves: HashMap::default() }
    }
}

impl Layout for Columns {
    fn digest(&self) -> Option<String> {
        Some(self.schema.sql(&format!("SELECT COUNT(*), SUM(CAST(SOURCE_ID AS BIGINT)) {ATTACHED}")))
    }

    fn stages(&mut self, db: &mut dyn Session) -> Result<Vec<Stage>> {
        let mut sources = db.query_map(self.schema.sql(&format!("SELECT SOURCE_ID {ATTACHED}")), |row| row.get())?;
        sources.push(SIGNALS);
        let tables = db.describe(&sources.iter().map(|&source| stage(&self.schema, source)).collect_vec())?;
        let describe = |(source, table): (i64, Option<capply_sql::data::Table>)| {
            let table = table?;
            // The new values come first, in order. Old ones may have been added later.
            let values = table.columns.get(LEADING..)?;
            let cell_of =
                |at| values.iter().position(|column| column.name == format!("OLD{at}")).map(|at| LEADING + at);
            self.old.insert(source, (0..values.len()).map(cell_of).collect());
            self.pads.insert(source, values.iter().map(|column| column.pads_blanks).collect());
            let varies = |column: &&Column| matches!(column.kind, Kind::Text { .. } | Kind::Bytes);
            let length = |column: &Column| format!(" + COALESCE(LENGTH({}), 0)", column.name);
            let longest = values.iter().filter(varies).sorted_by_key(|column| std::cmp::Reverse(column.modifier));
            let fixed = values.iter().map(|column| if db2::is_xml(column) { 64 << 10 } else { 16 }).sum::<usize>() + 64;
            let select = |column: &Column| {
                db.dialect().select(&column.name, &Field { column: column.clone(), encoding: Encoding::Text })
            };
            Some(Stage {
                source: Some(source),
                values: values.iter().map(select).collect(),
                size: format!("CAST({fixed} AS BIGINT){}", longest.take(50).map(length).join("")),
                table: table.name,
            })
        };
        Ok(sources.into_iter().zip(tables).filter_map(describe).collect())
    }

    fn next_number(&self) -> String {
        format!("VALUES (NEXT VALUE FOR {})", sequence(&self.schema).quoted())
    }

    fn without_waiting(&self) -> &'static str {
        " WITH UR"
    }

    fn integer(&self, cell: &[u8]) -> Option<i64> {
        str::from_utf8(cell).ok()?.parse().ok()
    }

    fn id(&self, cell: &[u8]) -> Option<Id> {
        let digits = cell.iter().filter(|byte| byte.is_ascii_digit()).chain(std::iter::repeat(&b'0')).take(ID_DIGITS);
        Some(digits.fold(0, |id, digit| id * 10 + Id::from(digit - b'0')))
    }

    fn id_text(&self, id: Id) -> String {
        let digits = format!("{id:0ID_DIGITS$}");
        let [year, month, day, hour, minute, second] =
            [0..4, 4..6, 6..8, 8..10, 10..12, 12..14].map(|part| &digits[part]);
        format!(
            "{year}-{month}-{day} {hour}:{minute}:{second}.{}{}",
            &digits[14..20],
            digits[20..].trim_end_matches('0')
        )
    }

    fn time(&self, cell: &[u8]) -> Option<Timestamp> {
        format!("{}Z", str::from_utf8(cell).ok()?).parse().ok()
    }

    fn emit(
        &mut self,
        stage: &Stage,
        (batch, row): (&Batch, usize),
        place: Option<usize>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let Some(place) = place else {
            let text = |at| String::from_utf8_lossy(bytes(batch, row, LEADING + at)).into_owned();
            writer.signal(Signal { time: text(0).into(), kind: text(1), subtype: text(2), input: text(3) });
            return Ok(());
        };
        let malformed = || Error::unexpected("row in a staging table");
        let (source, code) = (stage.source.ok_or_else(malformed)?, bytes(batch, row, OPERATION));
        let cells = self.old.get(&source).ok_or_else(malformed)?;
        let (new, old) = (
            |at| batch.cell(row, LEADING + at),
            |at: usize| cells[at].map_or(Cell::Null, |cell| batch.cell(row, cell)),
        );
        if let Some(operation) = Operation::from_code(code) {
            self.moves.remove(&source).into_iter().try_for_each(|mut moves| moves.delete_all(writer))?;
            return writer.row(place, operation, new, old);
        }
        let moves = self.moves.entry(source).or_insert_with(|| {
            let shape = &writer.sources.list[place].shape;
            let key = shape.logged().positions(|name| shape.key.iter().any(|key| key == name));
            Moves::new(place, key.map(|at| (at, self.pads[&source][at])).collect(), shape.logged().count())
        });
        match code.first().map(|&code| char::from(code)) {
            Some(LEAVES) => moves.leave(old, writer),
            Some(ARRIVES) => moves.arrive(new, old, writer),
            _ => Err(malformed()),
        }
    }

    fn end_transaction(&mut self, writer: &mut Writer<'_>) -> Result<()> {
        self.moves.drain().try_for_each(|(_, mut moves)| moves.delete_all(writer))
    }

    fn tidy(&self) -> Option<String> {
        None
    }
}
