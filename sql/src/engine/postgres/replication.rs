//! Carries an output plug-in's messages, without reading them, from a replication connection or from a query.

use super::Address;
use super::errors::server_error;
use super::rows::message;
use super::startup::log_in;
use super::wire::{Wire, lost};
use crate::{Error, Result, Stop};
use bytes::BufMut;
use postgres_protocol::message::frontend;
use std::time::Duration;

/// The server makes a system call for each message of a live stream, which costs a third as much while our window
/// is full. So on one host the window is small, and is left full for this long at a time.
const DRAIN_INTERVAL: Duration = Duration::from_millis(10);
const LOCAL_WINDOW: usize = 64 << 10;

pub enum Received<'a> {
    Data(&'a [u8]),
    /// Everything before this log offset has been sent.
    Passed(u64),
    /// A query has no more rows.
    End,
}

pub struct ReplicationStream {
    wire: Wire,
    is_live: bool,
}

impl ReplicationStream {
    /// `command` is a START_REPLICATION.
    pub fn live(address: &Address, label: &str, command: &str, stop: &Stop) -> Result<Self> {
        // The reader may be busy for long. TCP keepalives tell the server when it is really gone.
        // With no timeout at all, the server would look for a reply after every message.
        let settings = [("replication", "database"), ("wal_sender_timeout", "7d"), ("search_path", "pg_catalog")];
        let mut wire = log_in(address, label, &settings, stop)?;
        wire.limit_local_window(LOCAL_WINDOW)?;
        frontend::query(command, &mut wire.output).map_err(lost)?;
        wire.flush()?;
        loop {
            match wire.message()? {
                (b'W', _) => return Ok(Self { wire, is_live: true }),
                (b'E', body) => return Err(server_error(body)),
                _ => {}
            }
        }
    }

    /// Starts a query whose one column holds the messages, and returns without waiting for them.
    pub fn query(address: &Address, label: &str, query: &str, stop: &Stop) -> Result<Self> {
        let mut wire = log_in(address, label, &[("search_path", "pg_catalog")], stop)?;
        frontend::parse("", query, [], &mut wire.output).map_err(lost)?;
        // No names and no parameters, and a binary result.
        message(&mut wire.output, b'B', |output| output.put_slice(&[0, 0, 0, 0, 0, 0, 0, 1, 0, 1]));
        frontend::execute("", 0, &mut wire.output).map_err(lost)?;
        frontend::sync(&mut wire.output);
        wire.flush()?;
        Ok(Self { wire, is_live: false })
    }

    /// Receives more, as soon as there is any.
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        self.wire.await_message(timeout).map(drop)
    }

    /// Receives more, in no hurry. False if the server has paused.
    pub fn gather(&mut self, timeout: Duration) -> Result<bool> {
        let timeout = timeout.min(DRAIN_INTERVAL);
        if self.is_live && !self.wire.await_message(Duration::ZERO)? {
            std::thread::sleep(timeout);
        }
        self.wire.await_message(if self.is_live { Duration::ZERO } else { timeout })
    }

    /// The next of the messages that have been received.
    #[inline]
    pub fn take(&mut self) -> Result<Option<Received<'_>>> {
        if !self.wire.has_message() {
            return Ok(None);
        }
        match self.wire.message()? {
            (b'D', row) => row.get(6..).map(Received::Data),
            (b'd', [b'w', body @ ..]) => body.get(24..).map(Received::Data),
            (b'd', [b'k', body @ ..]) => body.first_chunk().map(|end| Received::Passed(u64::from_be_bytes(*end))),
            (b'E', body) => return Err(server_error(body)),
            (b'c' | b'C', _) if self.is_live => return Err(lost("the server ended the stream")),
            (b'Z', _) => Some(Received::End),
            _ => return Ok(None),
        }
        .map(Some)
        .ok_or_else(|| Error::unexpected("replication message"))
    }

    /// On a live stream, lets the server discard its log before `flushed`, unless that is 0, and asks how far it is.
    pub fn report(&mut self, received: u64, flushed: u64) -> Result<()> {
        if self.is_live {
            message(&mut self.wire.output, b'd', |output| {
                output.put_u8(b'r');
                [received, flushed, flushed, 0].into_iter().for_each(|number| output.put_u64(number));
                output.put_u8(1);
            });
        }
        self.wire.flush()
    }
}
