//! The protocol to the host.
//!
//! A message is its length and then its fields. A number has four bytes, high first. A string is its length, or -1 for
//! NULL, and its bytes. A request begins with its kind and a statement's number, and a reply with 0, or 1 for an error.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::diagnostics::{Diagnostic, Result};
use crate::handles::lock;

/// In the order of `Request.Kind` in the host. The last two get no reply.
pub enum Kind {
    Connect,
    Autocommit,
    Isolation,
    End,
    Prepare,
    Execute,
    Catalog,
    Fetch,
    Close,
    Free,
    Cancel,
}

pub struct Request(Vec<u8>);

impl Request {
    pub fn new(kind: Kind, statement: i32) -> Self {
        Self(vec![0; 4]).number(kind as i32).number(statement)
    }

    pub fn number(mut self, value: i32) -> Self {
        self.0.extend(value.to_be_bytes());
        self
    }

    pub fn bytes(mut self, value: Option<&[u8]>) -> Self {
        self = self.number(value.map_or(-1, |bytes| bytes.len() as i32));
        self.0.extend_from_slice(value.unwrap_or_default());
        self
    }

    pub fn text(self, value: &str) -> Self {
        self.bytes(Some(value.as_bytes()))
    }
}

pub struct Reply {
    body: Vec<u8>,
    at: usize,
}

impl Reply {
    fn take(&mut self, count: usize) -> &[u8] {
        self.at += count;
        &self.body[self.at - count..self.at]
    }

    pub fn number(&mut self) -> i32 {
        i32::from_be_bytes(self.take(4).try_into().unwrap())
    }

    pub fn flag(&mut self) -> bool {
        self.number() != 0
    }

    pub fn bytes(&mut self) -> Option<Vec<u8>> {
        usize::try_from(self.number()).ok().map(|length| self.take(length).to_vec())
    }

    pub fn text(&mut self) -> String {
        String::from_utf8_lossy(&self.bytes().unwrap_or_default()).into()
    }
}

pub struct Link {
    /// Held for a whole round trip.
    input: Mutex<BufReader<TcpStream>>,
    output: Mutex<TcpStream>,
    lost: AtomicBool,
}

impl Link {
    pub fn open(host: &str, port: u16, timeout: Option<Duration>) -> io::Result<Self> {
        let mut addresses = (host, port).to_socket_addrs()?;
        let address = addresses.find(|address| address.is_ipv4()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = TcpStream::connect_timeout(&address, timeout.unwrap_or(Duration::from_secs(60)))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(timeout)?;
        Ok(Self { input: Mutex::new(BufReader::new(socket.try_clone()?)), output: socket.into(), lost: false.into() })
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) -> Result<()> {
        lock(&self.output).set_read_timeout(timeout).map_err(|cause| self.lose(cause))
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed)
    }

    pub fn send(&self, Request(mut bytes): Request) -> Result<()> {
        let length = bytes.len() as i32 - 4;
        bytes[..4].copy_from_slice(&length.to_be_bytes());
        let sent = lock(&self.output).write_all(&bytes);
        sent.map_err(|cause| self.lose(cause))
    }

    pub fn call(&self, request: Request) -> Result<Reply> {
        let mut input = lock(&self.input);
        self.send(request)?;
        let mut reply = receive(&mut *input).map_err(|cause| self.lose(cause))?;
        if !reply.flag() {
            return Ok(reply);
        }
        let (state, code) = (reply.text(), reply.number());
        let message = format!("[IBM][CLI Driver][DB2/DERBY] {}", reply.text());
        Err(Diagnostic { state, code, message, rows_started: reply.number() as usize })
    }

    /// Returns once the host has rolled back and hung up, so that the caller's locks are gone.
    pub fn close(&self) {
        if lock(&self.output).shutdown(Shutdown::Write).is_ok() {
            io::copy(&mut *lock(&self.input), &mut io::sink()).ok();
        }
    }

    fn lose(&self, cause: io::Error) -> Diagnostic {
        self.lost.store(true, Ordering::Relaxed);
        // A late reply must not be taken for the next one.
        if let Ok(socket) = self.output.try_lock() {
            socket.shutdown(Shutdown::Both).ok();
        }
        Diagnostic::communication("08S01", cause)
    }
}

fn receive(input: &mut impl Read) -> io::Result<Reply> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    input.read_exact(&mut body)?;
    Ok(Reply { body, at: 0 })
}
