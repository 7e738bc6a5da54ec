//! PostgreSQL's framing, and how it agrees on TLS.

pub(super) use crate::engine::net::{CONNECT_TIMEOUT, lost};
use crate::engine::net::{Endpoint, Protocol, Socket, SslMode};
use crate::{Error, Result, Stop};
use bytes::BytesMut;
use postgres_protocol::message::frontend;
use std::io::{self, Read, Write};

const HEADER: usize = 5;

pub(crate) struct Messages;

pub(super) type Wire = Socket<Messages>;

impl Protocol for Messages {
    const FAREWELL: &[u8] = b"X\0\0\0\x04";

    #[inline]
    fn length(bytes: &[u8]) -> Option<usize> {
        let [_, length @ ..] = *bytes.first_chunk::<HEADER>()?;
        Some((u32::from_be_bytes(length) as usize + 1).max(HEADER))
    }

    fn unix_socket(address: &Endpoint) -> String {
        format!("{}/.s.PGSQL.{}", address.host, address.port)
    }
}

impl Wire {
    pub(super) fn connect(address: &Endpoint, stop: &Stop) -> Result<Self> {
        let mut wire = Self::open(address, stop)?;
        let asks = address.ssl_mode != SslMode::Disable && !address.host.starts_with('/');
        let uses_tls = asks && offers_tls(wire.unbuffered()).map_err(lost)?;
        if asks && !uses_tls && address.ssl_mode != SslMode::Prefer {
            return Err(Error::setup("the server does not offer TLS", "set ssl = on there, or lower sslmode"));
        }
        wire.settle(address, uses_tls).map(|()| wire)
    }

    /// The next message's tag and body, however long it takes.
    #[inline]
    pub(super) fn message(&mut self) -> Result<(u8, &[u8])> {
        self.frame().map(|frame| (frame[0], &frame[HEADER..]))
    }
}

fn offers_tls(mut socket: impl Read + Write) -> io::Result<bool> {
    let (mut request, mut answer) = (BytesMut::new(), [0]);
    frontend::ssl_request(&mut request);
    socket.write_all(&request)?;
    socket.read_exact(&mut answer)?;
    match answer {
        [b'S' | b'N'] => Ok(answer == [b'S']),
        _ => Err(io::Error::other("what answers there is not PostgreSQL")),
    }
}
