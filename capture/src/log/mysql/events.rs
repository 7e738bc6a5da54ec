//! The binlog's events, with their tables looked up and their statements read.

use super::statement::{Control, Statement};
use capply_sql::engine::mysql::binlog::{Begin, Event, Rows, Stream, TableMap};
use capply_sql::{Error, Result};
use foldhash::HashMap;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

const MOST_TABLES: usize = 20_000;

pub struct Table {
    pub map: TableMap,
    description: Vec<u8>,
    /// Who needs its rows, as the reader last worked that out.
    pub audience: RefCell<Audience>,
}

#[derive(Clone, Default)]
pub struct Audience {
    pub generation: u64,
    /// A follower, and which of its tables this is.
    pub followers: Vec<(usize, usize)>,
    pub is_signals: bool,
}

#[derive(Clone)]
pub enum Change<'a> {
    Rows(Rc<Table>, Rows<'a>),
    PartialRows(Rc<Table>),
    Statement(Rc<Statement>),
}

pub enum Piece<'a> {
    Begin(Begin),
    Change(Change<'a>),
    Control(Control),
    Prepare,
    Other,
    End,
}

pub struct Events {
    pub stream: Stream,
    tables: HashMap<u64, Rc<Table>>,
}

impl Events {
    pub fn new(stream: Stream) -> Self {
        Self { stream, tables: HashMap::default() }
    }

    /// With the place where it starts. `None` if none comes in time.
    pub fn next(&mut self, wait: Duration) -> Result<Option<(u64, Piece<'_>)>> {
        let Some((start, event)) = self.stream.next(wait.min(Duration::from_secs(5)))? else { return Ok(None) };
        let table =
            |id| self.tables.get(&id).cloned().ok_or_else(|| Error::unexpected("rows without a table in the binlog"));
        let piece = match event {
            Event::Begin(begin) => {
                if self.tables.len() > MOST_TABLES {
                    self.tables.clear();
                }
                Piece::Begin(begin)
            }
            Event::Table { id, description } => {
                if self.tables.get(&id).is_none_or(|known| known.description != description) {
                    let (map, description) = (TableMap::parse(description)?, description.to_vec());
                    self.tables.insert(id, Rc::new(Table { map, description, audience: RefCell::default() }));
                }
                Piece::Other
            }
            Event::Rows { table: id, rows } => Piece::Change(Change::Rows(table(id)?, rows)),
            Event::PartialRows { table: id } => Piece::Change(Change::PartialRows(table(id)?)),
            Event::Query(query) => match Statement::parse(&query) {
                Statement::Control(control) => Piece::Control(control),
                statement => Piece::Change(Change::Statement(Rc::new(statement))),
            },
            Event::Commit => Piece::Control(Control::Commit),
            Event::Prepare => Piece::Prepare,
            Event::Other => Piece::Other,
            Event::End => Piece::End,
        };
        Ok(Some((start, piece)))
    }
}
