//! The events of both servers. One that is not known to be harmless is an error.

use super::{Gtid, LARGEST_EVENT, corrupt};
use crate::data::Operation;
use crate::engine::mysql::lexer::Quoting;
use crate::{Error, ErrorKind, Result};
use jiff::Timestamp;
use mysql_common::collations::{Collation, CollationId};
use mysql_common::io::ParseBuf;
use std::borrow::Cow;
use std::io::Read;

pub(super) const HEADER: usize = 19;
pub(super) const ROTATE: u8 = 4;
pub(super) const FORMAT: u8 = 15;
pub(super) const PAYLOAD: u8 = 40;
const HEARTBEATS: [u8; 2] = [27, 41];
/// Stop, the parts of a statement's context and of its LOAD DATA file, ignorable, a statement's text, the lists of
/// earlier GTIDs, group replication's two, MariaDB's checkpoint, and the start of its encryption.
const HARMLESS: [u8; 16] = [3, 5, 9, 11, 13, 14, 17, 28, 29, 35, 36, 37, 160, 161, 163, 164];

/// The start of a transaction or a lone statement. On MySQL a BEGIN follows if it is the first.
#[derive(Clone, Copy, Default)]
pub struct Begin {
    pub gtid: Option<Gtid>,
    pub time: Timestamp,
    pub has_commit: bool,
    pub is_xa: bool,
    /// It only says that an ALTER TABLE has started or failed, as MariaDB does under `binlog_alter_two_phase`.
    pub is_notice: bool,
}

pub enum Event<'a> {
    Begin(Begin),
    Query(Query<'a>),
    /// Holds what `TableMap` reads.
    Table {
        id: u64,
        description: &'a [u8],
    },
    Rows {
        table: u64,
        rows: Rows<'a>,
    },
    /// An update that holds only the changed parts of JSON values.
    PartialRows {
        table: u64,
    },
    Commit,
    /// It ends the first part of an XA transaction.
    Prepare,
    Other,
    End,
}

pub struct Query<'a> {
    pub database: Cow<'a, str>,
    /// It has U+FFFD for what could not be read.
    pub text: Cow<'a, str>,
    pub quoting: Quoting,
    pub is_strict: bool,
}

#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub operation: Operation,
    /// Foreign keys were checked, and so have acted.
    pub has_cascaded: bool,
    /// The number of columns, which of them each image has, and the images.
    pub body: &'a [u8],
}

pub(super) struct Header {
    pub time: u32,
    pub kind: u8,
    pub server: u32,
    pub size: u32,
    pub end: u32,
    flags: u16,
}

impl Header {
    const ARTIFICIAL: u16 = 0x20;
    const IGNORABLE: u16 = 0x80;

    #[inline]
    pub fn split(event: &[u8]) -> Result<(Self, &[u8])> {
        let (header, body) = event.split_at_checked(HEADER).ok_or_else(corrupt)?;
        let mut header = ParseBuf(header);
        let (time, kind, server) = (header.eat_u32_le(), header.eat_u8(), header.eat_u32_le());
        Ok((
            Self {
                time,
                kind,
                server,
                size: header.eat_u32_le(),
                end: header.eat_u32_le(),
                flags: header.eat_u16_le(),
            },
            body,
        ))
    }

    pub fn is_in_the_file(&self) -> bool {
        self.end != 0 && self.flags & Self::ARTIFICIAL == 0 && !HEARTBEATS.contains(&self.kind)
    }
}

pub(super) fn parse<'a>(header: &Header, body: &'a [u8], inflated: &'a mut Vec<u8>) -> Result<Event<'a>> {
    let mut body = ParseBuf(body);
    let second = || Timestamp::from_second(header.time.into()).unwrap_or_default();
    let event = match header.kind {
        2 | 18 | 165 => query(header.kind, body, inflated).map(Event::Query),
        16 => Some(Event::Commit),
        19 => table_id(&mut body).map(|(id, _)| Event::Table { id, description: body.0 }),
        23..=25 | 30..=32 | 166..=171 => rows(header.kind, body, inflated),
        39 => table_id(&mut body).map(|(table, _)| Event::PartialRows { table }),
        33 | 34 | 42 => {
            let id = body.0.get(1..25).filter(|_| header.kind == 33).and_then(|id| id.split_first_chunk());
            let gtid = id.map(|(&server, number)| Gtid::MySql { server, number: ParseBuf(number).eat_u64_le() });
            let micros = body.0.get(42..49).filter(|_| header.kind != 42).map(|time| ParseBuf(time).eat_u56_le());
            let time = micros.and_then(|micros| Timestamp::from_microsecond((micros & !(1 << 55)) as i64).ok());
            Some(Event::Begin(Begin { gtid, time: time.unwrap_or_else(second), ..Begin::default() }))
        }
        162 => mariadb_begin(header.server, second(), body).map(Event::Begin),
        38 => body.checked_eat_u8().map(|is_one_phase| if is_one_phase == 0 { Event::Prepare } else { Event::Commit }),
        26 => {
            return Err(Error::new(
                ErrorKind::Gap,
                "the server has noted in its binlog that changes are missing there",
            ));
        }
        kind if HARMLESS.contains(&kind) || HEARTBEATS.contains(&kind) || header.flags & Header::IGNORABLE != 0 => {
            Some(Event::Other)
        }
        kind => {
            return Err(Error::setup(
                format!("the binlog holds an event of type {kind}, which this release cannot read"),
                "upgrade capply; or turn off what writes it, run `capply capture --cold`, and refresh",
            ));
        }
    };
    event.ok_or_else(corrupt)
}

fn mariadb_begin(server: u32, time: Timestamp, mut body: ParseBuf<'_>) -> Option<Begin> {
    const STANDALONE: u8 = 1;
    const HAS_COMMIT_ID: u8 = 2;
    const XA_PREPARED: u8 = 64;
    const XA_DECIDED: u8 = 128;
    const ALTER_STARTED_OR_FAILED: u8 = 2 | 8;
    let (number, domain, flags) = (body.checked_eat_u64_le()?, body.checked_eat_u32_le()?, body.checked_eat_u8()?);
    // An XA transaction has its id in this place.
    let more =
        body.0.get(if flags & HAS_COMMIT_ID == 0 { 0 } else { 8 }).filter(|_| flags & (XA_PREPARED | XA_DECIDED) == 0);
    Some(Begin {
        gtid: Some(Gtid::MariaDb { domain, server, number }),
        time,
        has_commit: flags & STANDALONE == 0,
        is_xa: flags & XA_PREPARED != 0,
        is_notice: more.is_some_and(|more| more & ALTER_STARTED_OR_FAILED != 0),
    })
}

/// With the event's flags.
fn table_id(body: &mut ParseBuf<'_>) -> Option<(u64, u16)> {
    body.checked_eat_u48_le().zip(body.checked_eat_u16_le())
}

fn rows<'a>(kind: u8, mut body: ParseBuf<'a>, inflated: &'a mut Vec<u8>) -> Option<Event<'a>> {
    const NO_FOREIGN_KEY_CHECKS: u16 = 2;
    let (table, flags) = table_id(&mut body)?;
    let first = [169, 166, 30, 23].into_iter().find(|&first| first <= kind)?;
    let operation = [Operation::Insert, Operation::Update, Operation::Delete][usize::from(kind - first)];
    if matches!(first, 30 | 169) {
        let extra = body.checked_eat_u16_le()?.checked_sub(2)?;
        body.checked_eat(extra.into())?;
    }
    let mut whole = body.0;
    if first >= 166 {
        let width = body.checked_eat_lenenc_int()? as usize;
        body.checked_eat(width.div_ceil(8) * if operation == Operation::Update { 2 } else { 1 })?;
        inflated.clear();
        inflated.extend_from_slice(&whole[..whole.len() - body.len()]);
        whole = inflate(body, inflated)?;
    }
    Some(Event::Rows { table, rows: Rows { operation, has_cascaded: flags & NO_FOREIGN_KEY_CHECKS == 0, body: whole } })
}

/// Appends what MariaDB has compressed, and gives the whole.
fn inflate<'a>(mut body: ParseBuf<'_>, inflated: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let length_bytes = body.checked_eat_u8()? & 7;
    let length = body.checked_eat(length_bytes.into())?.iter().fold(0, |length, &byte| length << 8 | u64::from(byte));
    let mut content = flate2::read::ZlibDecoder::new(body.0).take(length.min(LARGEST_EVENT as u64) + 1);
    (content.read_to_end(inflated).ok()? as u64 == length).then_some(inflated)
}

fn query<'a>(kind: u8, mut body: ParseBuf<'a>, inflated: &'a mut Vec<u8>) -> Option<Query<'a>> {
    const ANSI_QUOTES: u64 = 1 << 2;
    const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
    const STRICT: u64 = 3 << 21;
    let mut head = body.checked_eat_buf(if kind == 18 { 26 } else { 13 })?;
    let (_, database_bytes, _, status_bytes) = (head.eat_u64_le(), head.eat_u8(), head.eat_u16_le(), head.eat_u16_le());
    let (mode, collation) = settings(body.checked_eat_buf(status_bytes.into())?)?;
    let (_, database) = body.checked_eat(usize::from(database_bytes) + 1)?.split_last()?;
    inflated.clear();
    let text = if kind == 165 { inflate(body, inflated)? } else { body.0 };
    Some(Query {
        database: String::from_utf8_lossy(database),
        text: decoded(text, collation),
        quoting: Quoting { is_ansi: mode & ANSI_QUOTES != 0, has_escapes: mode & NO_BACKSLASH_ESCAPES == 0 },
        is_strict: mode & STRICT != 0,
    })
}

/// The session's `sql_mode` and the collation that its client writes in. Both come before any code that is not here.
fn settings(mut status: ParseBuf<'_>) -> Option<(u64, u16)> {
    let mut mode = 0;
    loop {
        match status.checked_eat_u8() {
            Some(0 | 3) => drop(status.checked_eat(4)?),
            Some(1) => mode = status.checked_eat_u64_le()?,
            Some(6) => drop(status.checked_eat_u8_str()?),
            Some(4) => return Some((mode, status.checked_eat_u16_le()?)),
            _ => return Some((mode, 0)),
        }
    }
}

fn decoded(text: &[u8], collation: u16) -> Cow<'_, str> {
    let (id, utf8) = (CollationId::from(collation), str::from_utf8(text));
    let collation = Collation::resolve(id);
    // Those that are not known are MariaDB's newer ones.
    if text.is_ascii() || id == CollationId::UNKNOWN_COLLATION_ID || collation.charset().starts_with("utf8") {
        return String::from_utf8_lossy(text);
    }
    // The server writes some statements anew, in UTF-8, and still names the client's character set.
    let is_latin = collation.charset() == "latin1" && utf8.is_err();
    let character =
        |&byte: &u8| if byte < 0x80 || (is_latin && byte >= 0xa0) { byte.into() } else { char::REPLACEMENT_CHARACTER };
    text.iter().map(character).collect()
}

/// The compressed events of a transaction follow a list of fields, which a 0 ends.
pub(super) fn payload(body: &[u8]) -> Option<&[u8]> {
    let mut body = ParseBuf(body);
    while body.checked_eat_lenenc_int()? != 0 {
        body.checked_eat_lenenc_str()?;
    }
    Some(body.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_event_is_skipped_only_if_the_server_allows_it() {
        let header = |flags| Header { time: 0, kind: 200, server: 1, size: 19, end: 100, flags };
        assert!(parse(&header(0), &[], &mut Vec::new()).is_err_and(|error| error.cause().contains("type 200")));
        assert!(matches!(parse(&header(Header::IGNORABLE), &[], &mut Vec::new()), Ok(Event::Other)));
    }
}
