//! The socket: framing, buffering and TLS. It reads while it waits to write, so a long pipeline cannot deadlock.

use super::{Endpoint, tls};
use crate::{Error, ErrorKind, Result, Stop};
use bytes::BytesMut;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::ClientConnection;
use socket2::{Domain, SockAddr, TcpKeepalive, Type};
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::net::ToSocketAddrs;
use std::time::{Duration, Instant};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BUFFER: usize = 256 << 10;

pub(crate) trait Protocol {
    /// The message that ends a session.
    const FAREWELL: &[u8];

    /// The length of the message that `bytes` begin with, once its header is there.
    fn length(bytes: &[u8]) -> Option<usize>;
    fn unix_socket(address: &Endpoint) -> String;
}

pub(crate) struct Socket<P: Protocol> {
    socket: socket2::Socket,
    tls: Option<Box<ClientConnection>>,
    input: Vec<u8>,
    /// The part of `input` that is received and not yet handed out.
    unread: std::ops::Range<usize>,
    pub(crate) output: BytesMut,
    pub(crate) stop: Stop,
    protocol: PhantomData<P>,
}

impl<P: Protocol> Socket<P> {
    pub(crate) fn open(address: &Endpoint, stop: &Stop) -> Result<Self> {
        let socket = open_socket::<P>(address).map_err(|error| {
            Error::new(ErrorKind::Outage, error.to_string())
                .fix("check the host and port, and that the server is running and listens there")
        })?;
        let (input, output, stop) = (vec![0; BUFFER], BytesMut::new(), stop.clone());
        Ok(Self { socket, tls: None, input, unread: 0..0, output, stop, protocol: PhantomData })
    }

    /// Until `settle`, reads block for up to `CONNECT_TIMEOUT`.
    pub(crate) fn unbuffered(&self) -> impl Read + Write {
        &self.socket
    }

    /// Ends the exchange in which the two sides agree whether to use TLS.
    pub(crate) fn settle(&mut self, address: &Endpoint, uses_tls: bool) -> Result<()> {
        if uses_tls {
            self.tls.insert(Box::new(tls::client(address)?)).complete_io(&mut &self.socket).map_err(|error| {
                if error.kind() == io::ErrorKind::InvalidData { tls::refused(error) } else { lost(error) }
            })?;
        }
        self.socket.set_nonblocking(true).map_err(lost)
    }

    /// Shrinks the receive window, unless the server is on another host, where a small one would slow the link.
    pub(crate) fn limit_local_window(&self, bytes: usize) -> Result<()> {
        let host = |end: io::Result<SockAddr>| Some(end.ok()?.as_socket()?.ip());
        let is_local = host(self.socket.peer_addr())
            .is_some_and(|peer| peer.is_loopback() || Some(peer) == host(self.socket.local_addr()));
        if is_local { self.socket.set_recv_buffer_size(bytes).map_err(lost) } else { Ok(()) }
    }

    /// Sends the output once enough has gathered to be worth a system call.
    #[inline]
    pub(crate) fn flush_if_full(&mut self) -> Result<()> {
        if self.output.len() >= BUFFER { self.flush() } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        let mut sent = 0;
        while sent < self.output.len() || self.tls.as_ref().is_some_and(|tls| tls.wants_write()) {
            let outcome = match &mut self.tls {
                Some(tls) if tls.wants_write() => tls.write_tls(&mut self.socket).map(|_| 0),
                Some(tls) => tls.writer().write(&self.output[sent..]),
                None => self.socket.write(&self.output[sent..]),
            };
            match outcome {
                Ok(count) => sent += count,
                Err(error) if is_not_ready(&error) => {
                    if !self.receive()? {
                        self.wait(PollFlags::IN | PollFlags::OUT, Stop::PATIENCE)?;
                    }
                }
                Err(error) => return Err(lost(error)),
            }
        }
        self.output.clear();
        Ok(())
    }

    /// The next message with its header, however long it takes.
    #[inline]
    pub(crate) fn frame(&mut self) -> Result<&[u8]> {
        while !self.await_message(Duration::from_secs(3600))? {}
        let start = self.unread.start;
        self.unread.start += self.next_length().expect("a whole message is buffered");
        Ok(&self.input[start..self.unread.start])
    }

    /// The same, which stays unread.
    #[inline]
    pub(crate) fn peek(&mut self) -> Result<&[u8]> {
        let length = self.frame()?.len();
        self.unread.start -= length;
        Ok(&self.input[self.unread.start..][..length])
    }

    #[inline]
    pub(crate) fn has_message(&self) -> bool {
        self.next_length().is_some_and(|length| length <= self.unread.len())
    }

    /// Whether a whole message arrives in time.
    #[inline]
    pub(crate) fn await_message(&mut self, timeout: Duration) -> Result<bool> {
        if self.has_message() { Ok(true) } else { self.receive_message(timeout) }
    }

    fn receive_message(&mut self, timeout: Duration) -> Result<bool> {
        let deadline = Instant::now() + timeout;
        while !self.has_message() {
            if !self.receive()? {
                let left = deadline.saturating_duration_since(Instant::now());
                if left.is_zero() {
                    return Ok(false);
                }
                self.wait(PollFlags::IN, left.min(Stop::PATIENCE))?;
            }
        }
        Ok(true)
    }

    #[inline]
    fn next_length(&self) -> Option<usize> {
        P::length(&self.input[self.unread.clone()])
    }

    /// Reads what has arrived, and tells whether anything had.
    fn receive(&mut self) -> Result<bool> {
        self.stop.check()?;
        if self.unread.start > 0 {
            self.input.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        if self.unread.end == self.input.len() {
            self.input.resize(self.input.len() * 2, 0);
        }
        let space = &mut self.input[self.unread.end..];
        let outcome = match &mut self.tls {
            Some(tls) => read_decrypted(tls, &mut self.socket, space),
            None => self.socket.read(space),
        };
        match outcome {
            Ok(0) => Err(lost("the server closed it")),
            Ok(count) => {
                self.unread.end += count;
                Ok(true)
            }
            Err(error) if is_not_ready(&error) => Ok(false),
            Err(error) => Err(lost(error)),
        }
    }

    fn wait(&self, events: PollFlags, timeout: Duration) -> Result<()> {
        let timeout = Timespec::try_from(timeout).expect("a short timeout");
        match poll(&mut [PollFd::new(&self.socket, events)], Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(lost(error)),
        }
    }
}

impl<P: Protocol> Drop for Socket<P> {
    /// Says goodbye where that cannot split a message, so that the server logs no lost connection.
    fn drop(&mut self) {
        if self.output.is_empty() {
            // A raised stop keeps `flush` from waiting.
            self.stop = Stop::default();
            self.stop.request();
            self.output.extend_from_slice(P::FAREWELL);
            self.flush().ok();
        }
    }
}

fn open_socket<P: Protocol>(address: &Endpoint) -> io::Result<socket2::Socket> {
    if address.host.starts_with('/') {
        let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.connect(&SockAddr::unix(P::unix_socket(address))?)?;
        return Ok(socket);
    }
    let mut outcome = Err(io::Error::other("the host has no address"));
    for candidate in (address.host.as_str(), address.port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| std::net::TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT));
    }
    let socket = socket2::Socket::from(outcome?);
    socket.set_tcp_nodelay(true)?;
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));
    socket.set_tcp_keepalive(&probes)?;
    socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    Ok(socket)
}

fn read_decrypted(tls: &mut ClientConnection, socket: &mut socket2::Socket, space: &mut [u8]) -> io::Result<usize> {
    loop {
        match tls.reader().read(space) {
            Err(error) if is_not_ready(&error) => {
                tls.read_tls(socket)?;
                tls.process_new_packets().map_err(io::Error::other)?;
            }
            outcome => return outcome,
        }
    }
}

fn is_not_ready(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

pub(crate) fn lost(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Outage, format!("the connection failed: {cause}"))
        .fix("check that the server is running and can be reached")
}
