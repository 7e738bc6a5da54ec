//! A loopback proxy that cuts one connection at a chosen byte.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::server::lock;

/// Long enough for the client to connect again and look at what is committed.
const LATENESS: Duration = Duration::from_millis(700);

/// Each counts over all connections, from when it is armed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// After so many bytes to the server.
    Request(usize),
    /// After so many bytes from it.
    Reply(usize),
    /// After so many other commits, one reaches the server and its answer is lost.
    AfterCommit(usize),
    /// The same, but it reaches the server well after the client has lost the connection.
    BeforeLateCommit(usize),
}

type Armed = Mutex<Option<Cut>>;

pub struct Cutter {
    pub port: u16,
    armed: Arc<Armed>,
}

impl Cutter {
    pub fn before(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let cutter = Self { port: listener.local_addr().unwrap().port(), armed: Arc::default() };
        let armed = Arc::downgrade(&cutter.armed);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(armed) = armed.upgrade() else { return };
                let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { continue };
                for (from, to, is_request) in [(&client, &server, true), (&server, &client, false)] {
                    let (from, to, armed) = (from.try_clone().unwrap(), to.try_clone().unwrap(), armed.clone());
                    thread::spawn(move || forward(from, to, is_request, &armed));
                }
            }
        });
        cutter
    }

    pub fn arm(&self, cut: Cut) {
        *lock(&self.armed) = Some(cut);
    }

    pub fn is_armed(&self) -> bool {
        lock(&self.armed).is_some()
    }
}

impl Drop for Cutter {
    fn drop(&mut self) {
        // Wakes the listener, which then finds its owner gone.
        drop(std::mem::take(&mut self.armed));
        TcpStream::connect(("127.0.0.1", self.port)).ok();
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, is_request: bool, armed: &Armed) {
    to.set_nodelay(true).ok();
    let (mut buffer, mut commits) = (vec![0; 64 * 1024], Commits::default());
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let is_commit = is_request && commits.are_in(&buffer[..length]);
        let due = lock(armed).take_if(|cut| cut.count_down(length, is_request, is_commit));
        let passed = if let Some(Cut::Request(bytes) | Cut::Reply(bytes)) = due { bytes } else { length };
        if let Some(cut @ (Cut::AfterCommit(_) | Cut::BeforeLateCommit(_))) = due {
            from.shutdown(Shutdown::Both).ok();
            thread::sleep(if matches!(cut, Cut::AfterCommit(_)) { Duration::ZERO } else { LATENESS });
        }
        if to.write_all(&buffer[..passed]).is_err() || due.is_some() {
            from.shutdown(Shutdown::Both).ok();
            break;
        }
    }
    // What was passed on is still read. The other side may have gone already.
    to.shutdown(Shutdown::Write).ok();
}

impl Cut {
    /// Whether it falls in this chunk.
    fn count_down(&mut self, length: usize, is_request: bool, is_commit: bool) -> bool {
        let (left, passing) = match self {
            Self::Request(left) if is_request => (left, length),
            Self::Reply(left) if !is_request => (left, length),
            Self::AfterCommit(left) | Self::BeforeLateCommit(left) if is_commit => (left, 1),
            _ => return false,
        };
        left.checked_sub(passing).map(|rest| *left = rest).is_none()
    }
}

/// Finds COMMIT as text, or as the name under which a PostgreSQL client has prepared it.
#[derive(Default)]
struct Commits {
    prepared: Option<String>,
}

impl Commits {
    fn are_in(&mut self, chunk: &[u8]) -> bool {
        // A commit is the last thing that a client sends before it waits.
        let tail = String::from_utf8_lossy(&chunk[chunk.len().saturating_sub(200)..]);
        if let Some((before, _)) = tail.split_once("\0COMMIT\0") {
            let name = before.rsplit(|letter: char| !letter.is_ascii_alphanumeric()).next();
            self.prepared = name.filter(|name| !name.is_empty()).map(|name| format!("\0{name}\0\0\0"));
        }
        tail.contains("COMMIT\0")
            || tail.ends_with("COMMIT")
            || self.prepared.as_ref().is_some_and(|name| tail.contains(name))
    }
}
