//! A connection in replication mode. It carries the output plug-in's messages without reading them.

use super::address::Address;
use super::errors::server_error;
use super::rows::message;
use super::startup::log_in;
use super::wire::{Wire, lost};
use crate::{Error, Result, Stop};
use bytes::BufMut;
use postgres_protocol::message::frontend;
use std::time::Duration;

const DRAIN_INTERVAL: Duration = Duration::from_millis(2);

pub enum Received<'a> {
    Data(&'a [u8]),
    /// Everything before this log offset has been sent.
    Passed(u64),
}

pub struct ReplicationStream {
    wire: Wire,
}

impl ReplicationStream {
    /// `command` is a START_REPLICATION.
    pub fn open(address: &Address, label: &str, command: &str, stop: &Stop) -> Result<Self> {
        // The reader may be busy for long. TCP keepalives tell the server when it is really gone.
        let settings = [("replication", "database"), ("wal_sender_timeout", "0"), ("search_path", "pg_catalog")];
        let mut wire = log_in(address, label, &settings, stop)?;
        frontend::query(command, &mut wire.output).map_err(lost)?;
        wire.flush()?;
        loop {
            match wire.message()? {
                (b'W', _) => return Ok(Self { wire }),
                (b'E', body) => return Err(server_error(body)),
                _ => {}
            }
        }
    }

    /// Receives more, as soon as there is any.
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        self.wire.await_message(timeout).map(drop)
    }

    /// Receives more, in no hurry: a reader that wakes for each message makes the server pay for waking it.
    pub fn gather(&mut self, timeout: Duration) -> Result<()> {
        if !self.wire.await_message(Duration::ZERO)? {
            std::thread::sleep(timeout.min(DRAIN_INTERVAL));
            self.wait(Duration::ZERO)?;
        }
        Ok(())
    }

    /// The next of the messages that have been received.
    #[inline]
    pub fn take(&mut self) -> Result<Option<Received<'_>>> {
        if !self.wire.has_message() {
            return Ok(None);
        }
        match self.wire.message()? {
            (b'd', [b'w', body @ ..]) => body.get(24..).map(Received::Data),
            (b'd', [b'k', body @ ..]) => body.first_chunk().map(|end| Received::Passed(u64::from_be_bytes(*end))),
            (b'E', body) => return Err(server_error(body)),
            (b'c' | b'C', _) => return Err(lost("the server ended the stream")),
            _ => return Ok(None),
        }
        .map(Some)
        .ok_or_else(|| Error::unexpected("replication message"))
    }

    /// Lets the server discard its log before `flushed`, unless that is 0, and asks how far it has read.
    pub fn report(&mut self, received: u64, flushed: u64) -> Result<()> {
        message(&mut self.wire.output, b'd', |output| {
            output.put_u8(b'r');
            [received, flushed, flushed, 0].into_iter().for_each(|number| output.put_u64(number));
            output.put_u8(1);
        });
        self.wire.flush()
    }
}
