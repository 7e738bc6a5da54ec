//! Throwaway PostgreSQL servers, in temporary folders and on free loopback ports.

mod standby;

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

use crate::poll::{PATIENCE, holds_within};
use crate::process::{Process, Signal};
use crate::session::Session;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const BASE_SETTINGS: &[&str] = &[
    "listen_addresses = '127.0.0.1'",
    "unix_socket_directories = ''",
    "wal_level = logical",
    "max_wal_senders = 30",
    "max_replication_slots = 30",
    "max_connections = 200",
    // Tests crash the server, never the machine.
    "fsync = off",
];
const ACCESS_RULES: &str =
    "host all,replication postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";

static POOL: Mutex<Vec<Arc<Server>>> = Mutex::new(Vec::new());

pub struct Server {
    postmaster: Mutex<Option<Process>>,
    folder: TempDir,
    programs: PathBuf,
    pub port: u16,
}

impl Server {
    /// A server with default settings, the caller's alone until the last handle is dropped. Servers are reused but
    /// never shared, since one test's open transaction would hold up another's slot or load.
    pub fn borrow() -> Arc<Self> {
        let idle = lock(&POOL).iter().find(|server| Arc::strong_count(server) == 1).cloned();
        let server = idle.unwrap_or_else(|| {
            let server = Self::with_settings(&[]);
            lock(&POOL).push(server.clone());
            server
        });
        server.start();
        server
    }

    /// MySQL's too.
    pub fn stop_pool() {
        crate::mysql::Server::stop_pool();
        lock(&POOL).clear();
    }

    /// A new server, which ends with its last handle. Each setting is a line of `postgresql.conf`.
    pub fn with_settings(settings: &[&str]) -> Arc<Self> {
        Self::of_release(tool(""), settings)
    }

    /// A new server with its files in `parent`.
    pub fn within(parent: &Path) -> Arc<Self> {
        Self::unmade_in(parent, tool("")).make(&[])
    }

    fn of_release(programs: PathBuf, settings: &[&str]) -> Arc<Self> {
        Self::unmade(programs).make(settings)
    }

    fn make(self, settings: &[&str]) -> Arc<Self> {
        let options = "-D data -U postgres -E UTF8 --locale=C -N";
        self.run(self.command(self.programs.join("initdb")).args(options.split(' ')));
        self.configure(settings);
        self.start();
        Arc::new(self)
    }

    fn unmade(programs: PathBuf) -> Self {
        Self::unmade_in(&std::env::temp_dir(), programs)
    }

    fn unmade_in(parent: &Path, programs: PathBuf) -> Self {
        let folder = tempfile::Builder::new().prefix("capply-postgres-").tempdir_in(parent).unwrap();
        hand_over(folder.path());
        Self { postmaster: Mutex::new(None), folder, programs, port: free_port() }
    }

    fn configure(&self, settings: &[&str]) {
        let port = format!("port = {}", self.port);
        self.write_file("postgresql.conf", &[BASE_SETTINGS, &[&port], settings].concat().join("\n"));
        self.write_file("pg_hba.conf", ACCESS_RULES);
    }

    /// Does nothing if the server is running.
    pub fn start(&self) {
        let mut postmaster = lock(&self.postmaster);
        if postmaster.is_some() {
            return;
        }
        let log = self.folder.path().join("server");
        let process =
            postmaster.insert(Process::spawn(self.command(self.programs.join("postgres")).args(["-D", "data"]), &log));
        let settled = holds_within(PATIENCE, || !process.is_running() || self.connect("postgres").is_ok());
        assert!(settled && process.is_running(), "PostgreSQL did not start:\n{}", process.stderr());
    }

    pub fn stop(&self) {
        self.end(Signal::INT);
    }

    /// No checkpoint is made, and what was not yet written to the log is lost.
    pub fn crash(&self) {
        self.end(Signal::QUIT);
    }

    pub fn back_up(&self) {
        fs::remove_dir_all(self.folder.path().join("backup")).ok();
        self.while_stopped(|| self.run(self.command("cp").args(["-a", "data", "backup"])));
    }

    pub fn restore(&self) {
        self.while_stopped(|| {
            fs::remove_dir_all(self.file("")).unwrap();
            fs::rename(self.folder.path().join("backup"), self.folder.path().join("data")).unwrap();
        });
    }

    pub fn while_stopped(&self, work: impl FnOnce()) {
        self.stop();
        work();
        self.start();
    }

    pub fn connect(&self, database: &str) -> Result<Session, String> {
        Session::postgres(self.port, database)
    }

    pub fn process_id(&self) -> u32 {
        lock(&self.postmaster).as_ref().expect("the server is running").id()
    }

    pub fn log(&self) -> String {
        lock(&self.postmaster).as_ref().map(Process::stderr).unwrap_or_default()
    }

    /// Writes a private file in the data folder.
    pub fn write_file(&self, name: &str, contents: &str) {
        let path = self.file(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        hand_over(&path);
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join("data").join(name)
    }

    fn end(&self, signal: Signal) {
        if let Some(mut process) = lock(&self.postmaster).take() {
            process.signal(signal);
            process.finish();
        }
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env("LC_ALL", "C");
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn run(&self, command: &mut Command) {
        Process::spawn(command, &self.folder.path().join("tool")).finish().succeeds();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}

/// A PostgreSQL program, from `CAPPLY_PG_BIN` or else from the newest version that Debian has installed.
pub fn tool(name: &str) -> PathBuf {
    let folder = std::env::var_os("CAPPLY_PG_BIN").map(PathBuf::from).or_else(|| {
        let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        let numbered =
            versions.filter_map(|entry| Some((entry.file_name().to_str()?.parse::<u32>().ok()?, entry.path())));
        numbered.filter(|(_, path)| path.join("bin/initdb").exists()).max().map(|(_, path)| path.join("bin"))
    });
    folder.expect("PostgreSQL is not installed: use tests/run, or set CAPPLY_PG_BIN").join(name)
}

/// Below the ephemeral range, so that no outgoing connection takes the port while a server restarts.
pub(crate) fn free_port() -> u16 {
    static TAKEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut taken = lock(&TAKEN);
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(15_000..32_000)).take(1000);
    let port = candidates.find(|port| !taken.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok());
    taken.extend(port);
    port.expect("a free loopback port")
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn hand_over(path: &Path) {
    if is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// One failed test must not fail the others.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
