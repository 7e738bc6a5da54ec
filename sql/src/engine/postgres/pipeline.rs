//! Sends many statements at once, then reads all of their replies.

use super::errors::server_error;
use super::rows::{copy_format, message, put_parameters, send_copy_data};
use super::statement;
use super::types::value_from_text;
use super::wire::{Wire, lost};
use crate::data::{Batch, Row, Value};
use crate::engine::{Destination, Reply, Sql, Step, Verb, Write};
use crate::{Error, Result};
use bytes::{Buf, BufMut, BytesMut};
use foldhash::HashMap;
use std::time::Duration;

/// Below this many rows, a prepared INSERT is cheaper than starting a COPY.
const COPY_ROWS: usize = 16;
const PREPARED_LIMIT: usize = 8192;

pub(super) struct Connection {
    wire: Wire,
    /// Statement names by their SQL.
    prepared: HashMap<String, Name>,
    names_given: u64,
    /// An exchange was cut short, so the next message could belong to it.
    is_broken: bool,
    was_notified: bool,
}

/// What becomes of a statement's reply.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Values,
    Cells,
    Count,
    Nothing,
}

/// What has been sent since the last Sync.
#[derive(Default)]
struct Sent<'a> {
    replies: Vec<Wanted>,
    /// For each Parse, the SQL if the statement is to be kept.
    parses: Vec<Option<String>>,
    /// Saves rendering the same write again for each row of an ordered plan.
    writes: HashMap<(*const Destination, &'a Verb, bool), (Name, Vec<usize>)>,
}

impl Connection {
    pub(super) fn new(wire: Wire) -> Self {
        Self { wire, prepared: HashMap::default(), names_given: 0, is_broken: false, was_notified: false }
    }

    pub(super) fn stop(&self) -> &crate::Stop {
        &self.wire.stop
    }

    /// `sink` is offered the cells read so far each time they reach `bytes`.
    pub(super) fn run(&mut self, steps: &[Step<'_>], bytes: usize, sink: Sink<'_>) -> Result<Vec<Reply>> {
        if std::mem::replace(&mut self.is_broken, true) {
            return Err(lost("it was interrupted earlier"));
        }
        if self.prepared.len() > PREPARED_LIMIT {
            for (_, name) in self.prepared.drain() {
                message(&mut self.wire.output, b'C', |output| {
                    output.put_u8(b'S');
                    name.put(output);
                });
            }
        }
        let mut sent = Sent::default();
        for step in steps {
            match step {
                Step::Sql(sql) => self.send_sql(sql, Wanted::Values, &mut sent),
                Step::Read(sql) => self.send_sql(sql, Wanted::Cells, &mut sent),
                Step::Write(write) => self.send_write(write, &mut sent)?,
            }
            self.wire.flush_if_full()?;
        }
        message(&mut self.wire.output, b'S', |_| {});
        self.wire.flush()?;
        self.receive(sent, bytes, sink)
    }

    pub(super) fn await_notice(&mut self, timeout: Duration) -> Result<()> {
        let mut timeout = if std::mem::take(&mut self.was_notified) { Duration::ZERO } else { timeout };
        while self.wire.await_message(timeout)? {
            if let (b'E', body) = self.wire.message()? {
                return Err(server_error(body));
            }
            timeout = Duration::ZERO;
        }
        Ok(())
    }

    fn send_sql(&mut self, sql: &Sql, wanted: Wanted, sent: &mut Sent<'_>) {
        let render = || sql.replace_marks(|number| format!("${}", number + 1));
        let name = if sql.params.is_empty() {
            self.parse_once(&sql.text, sent)
        } else {
            self.prepare(&sql.text, render, sent)
        };
        self.execute(name, wanted, sent, |output| {
            output.put_u16(sql.params.len() as u16);
            sql.params.iter().for_each(|value| output.put_u16(matches!(value, Value::Bytes(_)).into()));
            output.put_u16(sql.params.len() as u16);
            for value in &sql.params {
                let mut put = |bytes: &[u8]| {
                    output.put_u32(bytes.len() as u32);
                    output.put_slice(bytes);
                };
                match value {
                    Value::Null => output.put_i32(-1),
                    Value::Bytes(bytes) => put(bytes),
                    value => put(value.to_string().as_bytes()),
                }
            }
        });
    }

    fn send_write<'a>(&mut self, write: &Write<'a>, sent: &mut Sent<'a>) -> Result<()> {
        let rows = write.row_numbers().len();
        if *write.verb == Verb::Insert
            && (rows >= COPY_ROWS || !statement::takes_arrays(write.into))
            && let Some(format) = copy_format(&write.into.fields)
        {
            self.send_sql(&statement::copy(write.into, format).into(), Wanted::Count, sent);
            return send_copy_data(&mut self.wire, write, format);
        }
        let needs_hash_joins = statement::needs_hash_joins(write);
        if needs_hash_joins {
            self.send_sql(&statement::HASH_JOINS.into(), Wanted::Nothing, sent);
        }
        let key = (std::ptr::from_ref(write.into), write.verb, rows == 1);
        let (name, cells) = sent.writes.remove(&key).unwrap_or_else(|| {
            let cells = write.cells();
            let text = statement::render(write, &cells);
            (self.prepare(&text, || text.clone(), sent), cells)
        });
        self.execute(name, Wanted::Count, sent, |output| put_parameters(output, write, &cells));
        sent.writes.insert(key, (name, cells));
        if needs_hash_joins {
            self.send_sql(&statement::ANY_JOINS.into(), Wanted::Nothing, sent);
        }
        Ok(())
    }

    fn parse_once(&mut self, text: &str, sent: &mut Sent<'_>) -> Name {
        self.parse(Name::UNNAMED, text);
        sent.parses.push(None);
        Name::UNNAMED
    }

    fn prepare(&mut self, key: &str, render: impl FnOnce() -> String, sent: &mut Sent<'_>) -> Name {
        if let Some(&name) = self.prepared.get(key) {
            return name;
        }
        self.names_given += 1;
        let name = Name(self.names_given);
        self.parse(name, &render());
        self.prepared.insert(key.to_owned(), name);
        sent.parses.push(Some(key.to_owned()));
        name
    }

    fn parse(&mut self, name: Name, text: &str) {
        message(&mut self.wire.output, b'P', |output| {
            name.put(output);
            output.put_slice(text.as_bytes());
            output.put_slice(&[0; 3]);
        });
    }

    fn execute(&mut self, name: Name, wanted: Wanted, sent: &mut Sent<'_>, put_parameters: impl FnOnce(&mut BytesMut)) {
        let output = &mut self.wire.output;
        message(output, b'B', |output| {
            Name::UNNAMED.put(output);
            name.put(output);
            put_parameters(output);
            output.put_slice(&[0, 1, 0, u8::from(wanted == Wanted::Cells)]);
        });
        if wanted == Wanted::Values {
            message(output, b'D', |output| output.put_slice(b"P\0"));
        }
        message(output, b'E', |output| output.put_slice(&[0; 5]));
        sent.replies.push(wanted);
    }

    fn receive(&mut self, sent: Sent<'_>, bytes: usize, sink: Sink<'_>) -> Result<Vec<Reply>> {
        let malformed = || Error::unexpected("message from the server");
        let (mut replies, mut reply) = (Vec::with_capacity(sent.replies.len()), Reply::default());
        let (mut answered, mut parsed, mut types, mut failure) = (0, 0, Vec::new(), None::<Error>);
        loop {
            // A fatal error says more than the closed connection that follows it.
            let (tag, body) = self.wire.message().map_err(|lost| failure.take().unwrap_or(lost))?;
            match (tag, sent.replies.get(answered)) {
                (b'D', Some(Wanted::Cells)) => {
                    let (width, cells) = body.split_first_chunk().ok_or_else(malformed)?;
                    if reply.batch.width() == 0 {
                        reply.batch = Batch::new(u16::from_be_bytes(*width).into());
                    }
                    reply.batch.push_framed(cells).ok_or_else(malformed)?;
                    if reply.batch.size() >= bytes {
                        let next = reply.batch.sized_alike();
                        sink(std::mem::replace(&mut reply.batch, next))?;
                    }
                }
                (b'D', Some(Wanted::Values)) => reply.rows.push(values(body, &types).ok_or_else(malformed)?),
                (b'T', _) => types = column_types(body).ok_or_else(malformed)?,
                (b'C' | b'I', Some(&wanted)) => {
                    answered += 1;
                    if wanted != Wanted::Nothing {
                        replies.push(Reply { count: row_count(body), ..std::mem::take(&mut reply) });
                    }
                }
                (b'1', _) => parsed += 1,
                (b'A', _) => self.was_notified = true,
                (b'E', _) => failure = Some(server_error(body)),
                (b'Z', _) => break,
                _ => {}
            }
        }
        self.is_broken = false;
        for skipped in sent.parses.iter().skip(parsed).flatten() {
            self.prepared.remove(skipped);
        }
        failure.map_or(Ok(replies), Err)
    }
}

pub(super) type Sink<'a> = &'a mut dyn FnMut(Batch) -> Result<()>;

/// The name of a prepared statement.
#[derive(Clone, Copy, PartialEq)]
struct Name(u64);

impl Name {
    const UNNAMED: Self = Self(0);

    fn put(self, output: &mut BytesMut) {
        let mut rest = self.0;
        while rest > 0 {
            output.put_u8(b'a' + (rest % 16) as u8);
            rest /= 16;
        }
        output.put_u8(0);
    }
}

/// The number that ends a command tag such as `UPDATE 5`.
fn row_count(tag: &[u8]) -> u64 {
    let last_word = tag.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
    last_word
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .fold(0, |count: u64, digit| count.saturating_mul(10).saturating_add((digit - b'0').into()))
}

fn column_types(mut description: &[u8]) -> Option<Vec<u32>> {
    (0..description.try_get_u16().ok()?)
        .map(|_| {
            let name_end = description.iter().position(|&byte| byte == 0)?;
            let (column, rest) = description.get(name_end + 1..)?.split_at_checked(18)?;
            description = rest;
            (&column[6..]).try_get_u32().ok()
        })
        .collect()
}

fn values(row: &[u8], types: &[u32]) -> Option<Row> {
    let mut rest = row.get(2..)?;
    let values = types.iter().map(|&type_id| {
        let Ok(length) = usize::try_from(rest.try_get_i32().ok()?) else { return Some(Value::Null) };
        value_from_text(str::from_utf8(rest.split_off(..length)?).ok()?, type_id)
    });
    values.collect::<Option<_>>().map(Row::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_replies_are_refused() {
        let samples: [&[u8]; 3] = [
            b"\0\x03\0\0\0\x0217\xff\xff\xff\xff\0\0\0\x04\\x2a",
            b"\0\x01name\0\0\0\0\0\0\0\0\0\0\x17\0\x04\xff\xff\xff\xff\0\0",
            b"UPDATE 5\0",
        ];
        crate::fuzz::bytes(&samples, |body| {
            let _ = (values(body, &[23, 25, 17]), column_types(body), row_count(body));
            let mut batch = Batch::new(3);
            if batch.push_framed(body.get(2..).unwrap_or_default()).is_some() {
                assert!((0..3).all(|column| batch.cell(0, column) != crate::data::Cell::Unsent));
            }
        });
    }
}
