//! Packets, queries and their results, in the text protocol.

use super::errors::{malformed, server_error};
use super::login::log_in;
use super::{Address, Flavor};
use crate::data::{Cell, Row, Value};
use crate::engine::net::{Endpoint, Protocol, Socket, lost};
use crate::{Error, ErrorKind, Result, Stop};
use mysql_common::constants::{ColumnType, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::Column as Heading;

pub(super) const HEADER: usize = 4;
/// A packet of this length is continued in the next.
const FULL: usize = 0xff_ffff;
pub(super) const BINARY_CHARSET: u16 = 63;
const QUERY: u8 = 3;
const SET_OPTION: u8 = 27;

/// Names and strings are quoted as in standard SQL, and a value that does not fit is an error.
pub(super) const SQL_MODE: &str = "ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES,\
    NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION";
pub(super) const LOCK_WAIT_SECONDS: u32 = 60;

pub(crate) struct Packets;

impl Protocol for Packets {
    const FAREWELL: &[u8] = &[1, 0, 0, 0, 1];

    #[inline]
    fn length(bytes: &[u8]) -> Option<usize> {
        Some(HEADER + (u32::from_le_bytes(*bytes.first_chunk()?) as usize & FULL))
    }

    fn unix_socket(address: &Endpoint) -> String {
        address.host.clone()
    }
}

pub(super) struct Connection {
    pub socket: Socket<Packets>,
    pub flavor: Flavor,
    /// The longest statement that the server takes.
    pub limit: usize,
    sequence: u8,
    assembled: Vec<u8>,
    /// The server owes a result.
    pub is_busy: bool,
}

/// What one statement gave.
#[derive(Default)]
pub(super) struct Outcome {
    /// The rows that it found or returned.
    pub count: u64,
    pub headings: Vec<Heading>,
}

pub(super) type RowSink<'a> = &'a mut dyn FnMut(&[Heading], &[u8]) -> Result<()>;

impl Connection {
    pub fn new(socket: Socket<Packets>, flavor: Flavor, sequence: u8) -> Self {
        Self { socket, flavor, limit: usize::MAX, sequence, assembled: Vec::new(), is_busy: false }
    }

    /// Nothing that a session does depends on the server's defaults.
    pub fn open(address: &Address, stop: &Stop) -> Result<Self> {
        let mut connection = log_in(address, stop)?;
        let flavor = connection.flavor;
        let settle = format!(
            "SET NAMES utf8mb4 COLLATE {}, sql_mode = '{SQL_MODE}', time_zone = '+00:00', autocommit = 1,
               completion_type = 0, sql_safe_updates = 0, sql_auto_is_null = 0, sql_big_selects = 1,
               sql_select_limit = {}, sql_quote_show_create = 1, unique_checks = 1, foreign_key_checks = 1,
               lock_wait_timeout = {LOCK_WAIT_SECONDS}, wait_timeout = 2000000, net_write_timeout = 2000000, {};
             SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT @@max_allowed_packet",
            flavor.exact_collation(),
            u64::MAX,
            flavor.pick("max_statement_time = 0", "max_execution_time = 0, information_schema_stats_expiry = 0"),
        );
        let too_old = |error: Error| error.or_fix("use MySQL 8.0.17, MariaDB 10.6, or a later release");
        connection.limit =
            connection.query(&settle).map_err(too_old)?.pop().ok_or_else(malformed)?.get::<u64>()? as usize;
        Ok(connection)
    }

    pub fn send(&mut self, parts: &[&[u8]]) -> Result<()> {
        let (mut left, mut room) = (parts.iter().map(|part| part.len()).sum::<usize>(), 0);
        let ends_full = left % FULL == 0;
        for mut part in parts.iter().copied() {
            while !part.is_empty() {
                if room == 0 {
                    room = left.min(FULL);
                    self.begin_packet(room);
                }
                let (now, later) = part.split_at(room.min(part.len()));
                self.socket.output.extend_from_slice(now);
                (part, room, left) = (later, room - now.len(), left - now.len());
            }
        }
        if ends_full {
            self.begin_packet(0);
        }
        self.socket.flush()
    }

    fn begin_packet(&mut self, length: usize) {
        self.socket.output.extend_from_slice(&(length as u32 | u32::from(self.sequence) << 24).to_le_bytes());
        self.sequence = self.sequence.wrapping_add(1);
    }

    pub fn command(&mut self, code: u8, argument: &[u8]) -> Result<()> {
        if self.is_busy {
            return Err(lost("it was interrupted earlier"));
        }
        (self.sequence, self.is_busy) = (0, true);
        self.send(&[&[code], argument])
    }

    pub fn send_query(&mut self, text: &[u8]) -> Result<()> {
        // The server would drop the connection.
        if text.len() + 2 > self.limit {
            let cause = format!("a row takes {} bytes, and max_allowed_packet is {}", text.len(), self.limit);
            return Err(Error::new(ErrorKind::Refused, cause).fix("raise max_allowed_packet on the server"));
        }
        self.command(QUERY, text)
    }

    #[inline]
    pub fn packet(&mut self) -> Result<&[u8]> {
        let header = self.socket.peek()?;
        self.sequence = header[3].wrapping_add(1);
        if header.len() < HEADER + FULL {
            return Ok(&self.socket.frame()?[HEADER..]);
        }
        self.assembled.clear();
        loop {
            let part = &self.socket.frame()?[HEADER..];
            self.assembled.extend_from_slice(part);
            if part.len() < FULL {
                return Ok(&self.assembled);
            }
        }
    }

    /// Reads the result of the next statement. The server runs none after one that fails.
    pub fn result(&mut self, sink: RowSink<'_>) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        let status = match self.packet()? {
            [0xff, error @ ..] => Err(server_error(error)),
            [0, rest @ ..] => {
                let mut rest = ParseBuf(rest);
                outcome.count = rest.checked_eat_lenenc_int().ok_or_else(malformed)?;
                Ok(rest.checked_eat_lenenc_int().and_then(|_| rest.checked_eat_u16_le()).ok_or_else(malformed)?)
            }
            width => {
                for _ in 0..ParseBuf(width).checked_eat_lenenc_int().ok_or_else(malformed)? {
                    outcome.headings.push(ParseBuf(self.packet()?).parse(()).map_err(|_| malformed())?);
                }
                self.packet()?;
                loop {
                    match self.packet()? {
                        [0xff, error @ ..] => break Err(server_error(error)),
                        [0xfe, _, _, low, high] => break Ok(u16::from_le_bytes([*low, *high])),
                        row => sink(&outcome.headings, row)?,
                    }
                    outcome.count += 1;
                }
            }
        };
        self.is_busy = status.as_ref().is_ok_and(|status| status & StatusFlags::SERVER_MORE_RESULTS_EXISTS.bits() != 0);
        status.map(|_| outcome)
    }

    /// Runs statements of our own, and gives the rows of them all.
    pub fn query(&mut self, text: &str) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.send_query(text.as_bytes())?;
        while self.is_busy {
            self.result(&mut |headings, row| values(headings, row).map(|row| rows.push(row)))?;
        }
        Ok(rows)
    }

    /// Runs statements of our own, and gives the outcome of the last.
    pub fn execute(&mut self, text: &str) -> Result<Outcome> {
        self.send_query(text.as_bytes())?;
        loop {
            let outcome = self.result(&mut |_, _| Ok(()))?;
            if !self.is_busy {
                return Ok(outcome);
            }
        }
    }

    /// Runs text that must be one statement, whatever it holds.
    pub fn run_alone(&mut self, text: &str, sink: RowSink<'_>) -> Result<Outcome> {
        self.allow_several(false)?;
        let outcome = self.send_query(text.as_bytes()).and_then(|()| self.result(sink)).and_then(|first| {
            // A procedure gives several results.
            while self.is_busy {
                self.result(&mut |_, _| Ok(()))?;
            }
            Ok(first)
        });
        let restored = self.allow_several(true);
        outcome.and_then(|outcome| restored.map(|()| outcome))
    }

    fn allow_several(&mut self, is_allowed: bool) -> Result<()> {
        self.command(SET_OPTION, &[u8::from(!is_allowed), 0])?;
        if let [0xff, error @ ..] = self.packet()? {
            return Err(server_error(error));
        }
        self.is_busy = false;
        Ok(())
    }
}

#[inline]
pub(super) fn next_cell<'a>(row: &mut ParseBuf<'a>) -> Result<Cell<'a>> {
    if let [0xfb, rest @ ..] = row.0 {
        row.0 = rest;
        return Ok(Cell::Null);
    }
    row.checked_eat_lenenc_str().map(Cell::Value).ok_or_else(malformed)
}

/// Reads a row of a control or catalog query.
pub(super) fn values(headings: &[Heading], row: &[u8]) -> Result<Row> {
    let mut row = ParseBuf(row);
    let value = |heading: &Heading| {
        let Cell::Value(bytes) = next_cell(&mut row)? else { return Ok(Value::Null) };
        let (text, kind) = (String::from_utf8_lossy(bytes), heading.column_type());
        let is_string = kind as u8 >= ColumnType::MYSQL_TYPE_TINY_BLOB as u8 || kind == ColumnType::MYSQL_TYPE_VARCHAR;
        Ok(match text.parse() {
            Ok(number) if kind.is_numeric_type() => Value::Integer(number),
            _ if is_string && heading.character_set() == BINARY_CHARSET => Value::Bytes(bytes.to_vec().into()),
            _ => Value::Text(text.into_owned().into()),
        })
    };
    headings.iter().map(value).collect::<Result<_>>().map(Row::new)
}
