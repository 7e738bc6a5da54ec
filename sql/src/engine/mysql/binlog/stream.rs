//! Asks for the binlog, and receives it.

use super::decoder::{Decoder, FileStamp};
use super::{Event, Gtids, Status, parts};
use crate::engine::mysql::connection::Connection;
use crate::engine::mysql::errors::server_error;
use crate::engine::mysql::{Address, Flavor, session};
use crate::engine::net::lost;
use crate::{Result, Stop};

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

pub struct Stream {
    connection: Connection,
    decoder: Decoder,
    /// How long it has waited since the server last sent anything.
    silence: Duration,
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
        let mut stream = Self { connection, decoder: Decoder::new(has_checksums), silence: Duration::ZERO };
        while stream.file().is_none() {
            if let Some((_, Event::End)) = stream.next(HEARTBEAT)? {
                return Err(lost("the server ended the stream"));
            }
        }
        Ok(stream)
    }

    /// Where the last event ends.
    pub fn place(&self) -> u64 {
        self.decoder.place
    }

    /// That of the file which `place` is in. `None` between two files.
    pub fn file(&self) -> Option<FileStamp> {
        self.decoder.file
    }

    /// The next event and the place where it starts. `None` if none comes in time.
    pub fn next(&mut self, wait: Duration) -> Result<Option<(u64, Event<'_>)>> {
        if self.decoder.unpack()? {
            return self.decoder.unpacked().map(Some);
        }
        if !self.connection.socket.has_message() {
            if !self.connection.socket.await_message(wait)? {
                self.silence += wait;
                return if self.silence > SILENCE { Err(lost("the server is silent")) } else { Ok(None) };
            }
            self.silence = Duration::ZERO;
        }
        match self.connection.packet()? {
            [0, event @ ..] => self.decoder.take(event).map(Some),
            [0xff, error @ ..] => Err(server_error(error)),
            _ => Ok(Some((self.decoder.place, Event::End))),
        }
    }
}
