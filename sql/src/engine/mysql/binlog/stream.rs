//! Asks for the binlog, checks each event, and keeps track of the place.

use super::event::{self, Event, Header};
use super::{Gtids, OFFSET_BITS, Status, corrupt, parts, place_of};
use crate::engine::mysql::connection::Connection;
use crate::engine::mysql::errors::server_error;
use crate::engine::mysql::{Address, Flavor, session};
use crate::engine::net::lost;
use crate::{Result, Stop};
use serde::{Deserialize, Serialize};
use std::io::{Cursor, Read};
use std::time::Duration;

const DUMP: u8 = 18;
const DUMP_GTID: u8 = 30;
const HEARTBEAT: Duration = Duration::from_secs(2);
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Start<'a> {
    At(u64),
    After(&'a Gtids),
}

/// Tells a binlog file from any other with its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp {
    pub server: u32,
    created: u32,
}

pub struct Stream {
    connection: Connection,
    /// Where the last event ends.
    pub place: u64,
    /// That of the file which `place` is in. `None` between two files.
    pub file: Option<FileStamp>,
    has_checksums: bool,
    /// How long it has waited since the server last sent anything.
    silence: Duration,
    /// The rest of a compressed transaction.
    payload: Option<Box<dyn Read>>,
    event: Vec<u8>,
    inflated: Vec<u8>,
}

impl Stream {
    /// Unless it `follows`, it ends where the binlog does. It fails with a gap if the server has no such start.
    pub fn open(address: &Address, label: &str, start: Start<'_>, follows: bool, stop: &Stop) -> Result<Self> {
        let mut connection = session::open(address, label, stop)?;
        let newest = Status::ask(|query| connection.query(query))?.file;
        let nanoseconds = HEARTBEAT.as_nanos();
        let settings = format!(
            "SET @master_binlog_checksum = @@global.binlog_checksum, @source_binlog_checksum = @@global.binlog_checksum,
               @master_heartbeat_period = {nanoseconds}, @source_heartbeat_period = {nanoseconds},
               @mariadb_slave_capability = 4; SELECT @master_binlog_checksum <> 'NONE'"
        );
        let has_checksums = connection.query(&settings)?[0].flag()?;
        // The server drops a reader when another comes with its id.
        let (id, flags) = (fastrand::u32(1 << 31..).to_le_bytes(), u16::from(!follows).to_le_bytes());
        let dump =
            |file: &str, offset: u64| [&(offset as u32).to_le_bytes()[..], &flags, &id, file.as_bytes()].concat();
        let (command, request) = match start {
            Start::At(place) => {
                let (stem, (number, offset)) = (newest.rsplit_once('.').map_or("", |(stem, _)| stem), parts(place));
                (DUMP, dump(&format!("{stem}.{number:06}"), offset))
            }
            Start::After(gtids) if connection.flavor == Flavor::MariaDb => {
                connection.execute(&format!("SET @slave_connect_state = '{}'", gtids.connect_state()))?;
                (DUMP, dump("", 4))
            }
            Start::After(gtids) => {
                let (set, by_gtid) = (gtids.encoded(), [flags[0] | 4, 0]);
                (
                    DUMP_GTID,
                    [&by_gtid[..], &id, &[0; 4], &4_u64.to_le_bytes(), &(set.len() as u32).to_le_bytes(), &set]
                        .concat(),
                )
            }
        };
        connection.command(command, &request)?;
        let (event, inflated, silence) = (Vec::new(), Vec::new(), Duration::ZERO);
        let mut stream =
            Self { connection, place: 0, file: None, has_checksums, silence, payload: None, event, inflated };
        while stream.file.is_none() {
            if let Some((_, Event::End)) = stream.next(HEARTBEAT)? {
                return Err(lost("the server ended the stream"));
            }
        }
        Ok(stream)
    }

    /// The next event and the place where it starts. `None` if none comes in time.
    pub fn next(&mut self, wait: Duration) -> Result<Option<(u64, Event<'_>)>> {
        if self.unpack()? {
            let (header, body) = Header::split(&self.event)?;
            return Ok(Some((self.place, event::parse(&header, body, &mut self.inflated)?)));
        }
        if !self.connection.socket.has_message() {
            if !self.connection.socket.await_message(wait)? {
                self.silence += wait;
                return if self.silence > SILENCE { Err(lost("the server is silent")) } else { Ok(None) };
            }
            self.silence = Duration::ZERO;
        }
        let mut bytes = match self.connection.packet()? {
            [0, event @ ..] => event,
            [0xff, error @ ..] => return Err(server_error(error)),
            _ => return Ok(Some((self.place, Event::End))),
        };
        let (header, body) = Header::split(bytes)?;
        if header.kind == event::FORMAT {
            // Its last byte but four names the file's checksum. The server changes it after it has made that.
            self.has_checksums = body.len().checked_sub(5).is_some_and(|at| body[at] == 1);
            self.file = Some(FileStamp { server: header.server, created: header.time });
            return Ok(Some((self.place, Event::Other)));
        }
        if self.has_checksums {
            let (rest, sum) = bytes.split_last_chunk().ok_or_else(corrupt)?;
            bytes = Some(rest).filter(|rest| crc32fast::hash(rest) == u32::from_le_bytes(*sum)).ok_or_else(corrupt)?;
        }
        let (_, body) = Header::split(bytes)?;
        if header.kind == event::ROTATE {
            let (offset, name) = body.split_first_chunk().ok_or_else(corrupt)?;
            (self.place, self.file) = (place_of(&String::from_utf8_lossy(name), u64::from_le_bytes(*offset))?, None);
            return Ok(Some((self.place, Event::Other)));
        }
        if header.is_in_the_file() {
            // An event gives only the lower 32 bits of its end.
            let (number, offset) = parts(self.place);
            self.place = number << OFFSET_BITS | (offset + u64::from(header.end.wrapping_sub(offset as u32)));
        }
        let start = self.place.saturating_sub(header.size.into());
        if header.kind == event::PAYLOAD {
            let compressed = Cursor::new(event::payload(body).ok_or_else(corrupt)?.to_vec());
            self.payload = Some(Box::new(zstd::Decoder::with_buffer(compressed).map_err(|_| corrupt())?));
            return Ok(Some((start, Event::Other)));
        }
        Ok(Some((start, event::parse(&header, body, &mut self.inflated)?)))
    }

    /// Reads the next event of a compressed transaction, and tells whether there was one.
    fn unpack(&mut self) -> Result<bool> {
        let Some(payload) = &mut self.payload else { return Ok(false) };
        self.event.clear();
        if payload.take(event::HEADER as u64).read_to_end(&mut self.event).map_err(|_| corrupt())? == 0 {
            self.payload = None;
            return Ok(false);
        }
        let size = Header::split(&self.event)?.0.size as usize;
        self.event.resize(size.max(event::HEADER), 0);
        payload.read_exact(&mut self.event[event::HEADER..]).map(|()| true).map_err(|_| corrupt())
    }
}
