//! A result's columns, and the rows that have arrived but are not yet fetched.

use std::collections::VecDeque;

use crate::diagnostics::Result;
use crate::wire::{Kind, Link, Reply, Request};

pub struct Column {
    pub name: String,
    pub sql_type: i16,
    pub size: i32,
    pub digits: i16,
    pub nullable: i16,
}

impl Column {
    pub fn read_all(reply: &mut Reply) -> Vec<Self> {
        let count = reply.number();
        let read = |_| Self {
            name: reply.text(),
            sql_type: reply.number() as i16,
            size: reply.number(),
            digits: reply.number() as i16,
            nullable: reply.number() as i16,
        };
        (0..count).map(read).collect()
    }

    /// BINARY, VARBINARY, LONGVARBINARY or BLOB.
    pub fn is_binary(&self) -> bool {
        matches!(self.sql_type, -4..=-2 | -98)
    }

    /// CHAR, VARCHAR, LONGVARCHAR or CLOB.
    pub fn is_text(&self) -> bool {
        matches!(self.sql_type, 1 | 12 | -1 | -99)
    }

    /// NUMERIC to DOUBLE, or BIGINT.
    pub fn is_number(&self) -> bool {
        matches!(self.sql_type, 2..=8 | -5)
    }

    pub fn is_real(&self) -> bool {
        self.sql_type == 7
    }

    /// The most characters that a value has as text.
    pub fn display_size(&self) -> i32 {
        match self.sql_type {
            6..=8 => 24,
            _ if self.is_number() => self.size + 2,
            _ if self.is_binary() => self.size.saturating_mul(2),
            _ => self.size,
        }
    }
}

/// Binary values as they are, and all others as text.
pub type Row = Vec<Option<Vec<u8>>>;

/// How far `SQLGetData` has come in one column.
pub struct Progress {
    pub column: u16,
    pub kind: i16,
    pub value: Option<Vec<u8>>,
    /// `None` once all is given.
    pub offset: Option<usize>,
}

pub struct Cursor {
    width: usize,
    waiting: VecDeque<Row>,
    more: bool,
    /// The row of the last fetch, unless that was of a block.
    pub current: Option<Row>,
    pub progress: Option<Progress>,
}

impl Cursor {
    pub fn new(width: usize, first_block: &mut Reply) -> Self {
        let mut cursor = Self { width, waiting: VecDeque::new(), more: true, current: None, progress: None };
        cursor.read_block(first_block);
        cursor
    }

    pub fn is_open_on_host(&self) -> bool {
        self.more
    }

    pub fn next_rows(&mut self, link: &Link, statement: i32, count: usize) -> Result<Vec<Row>> {
        (self.current, self.progress) = (None, None);
        while self.more && self.waiting.len() < count {
            let wanted = (count - self.waiting.len()) as i32;
            self.read_block(&mut link.call(Request::new(Kind::Fetch, statement).number(wanted))?);
        }
        Ok(self.waiting.drain(..count.min(self.waiting.len())).collect())
    }

    fn read_block(&mut self, reply: &mut Reply) {
        while reply.flag() {
            self.waiting.push_back((0..self.width).map(|_| reply.bytes()).collect());
        }
        self.more = reply.flag();
    }
}
