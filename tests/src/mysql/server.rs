//! Throwaway servers, in temporary folders and on free loopback ports. A server is one database to capply, so no two
//! databases of a scenario share one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use tempfile::TempDir;

use super::{MySqlSession, in_user_database};
use crate::poll::{PATIENCE, holds_within};
use crate::process::{Process, Signal};
use crate::server::{free_port, is_root, lock};
use crate::session::Session;

const BASE_SETTINGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--socket=socket",
    "--pid-file=pid",
    "--skip-name-resolve",
    "--log-bin=binlog",
    "--binlog-format=ROW",
    "--max-connections=300",
    "--max-allowed-packet=64M",
    "--loose-mysqlx=0",
    "--loose-gtid-mode=ON",
    "--loose-enforce-gtid-consistency=ON",
];
/// Tests crash the server, never the machine, and make many small tables.
const CHEAP_SETTINGS: &[&str] = &[
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-flush-method=nosync",
    "--sync-binlog=0",
    "--innodb-doublewrite=0",
    "--innodb-stats-persistent=0",
    "--innodb-use-native-aio=0",
    "--innodb-buffer-pool-size=64M",
    "--innodb-buffer-pool-dump-at-shutdown=0",
    "--performance-schema=0",
    "--loose-debug-no-sync",
    "--loose-sync-frm=0",
    "--loose-innodb-log-writer-threads=0",
];

static POOL: Mutex<Vec<Arc<Server>>> = Mutex::new(Vec::new());

pub struct Server {
    process: Mutex<Option<Process>>,
    folder: TempDir,
    settings: Vec<String>,
    pub port: u16,
}

/// The server's executable.
pub fn program() -> PathBuf {
    std::env::var_os("CAPPLY_MYSQLD").map_or("/usr/sbin/mariadbd".into(), PathBuf::from)
}

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let version = Command::new(program()).arg("--version").output();
    String::from_utf8_lossy(&version.expect("MariaDB is not installed: use tests/run, or set CAPPLY_MYSQLD").stdout)
        .into()
});

pub fn is_mariadb() -> bool {
    VERSION.contains("MariaDB")
}

/// Whether the binlog leaves out the rows that a foreign key's action changes.
pub fn hides_cascades() -> bool {
    let release =
        VERSION.split("Ver ").nth(1).unwrap_or_default().split('.').map_while(|number| number.parse::<u32>().ok());
    is_mariadb() || release.lt([9, 6])
}

impl Server {
    /// A server with default settings, the caller's alone until the last handle is dropped.
    pub fn borrow() -> Arc<Self> {
        let idle = lock(&POOL).iter().find(|server| Arc::strong_count(server) == 1).cloned();
        let server = idle.unwrap_or_else(|| lock_in(Self::with_settings(&[])));
        server.start();
        server
    }

    pub(crate) fn stop_pool() {
        lock(&POOL).clear();
    }

    /// A new server, which ends with its last handle. Each setting is an option of its command line.
    pub fn with_settings(settings: &[&str]) -> Arc<Self> {
        let own: &[_] = if is_mariadb() {
            &["--innodb-log-file-size=32M", "--innodb-file-per-table=0"]
        } else {
            &["--innodb-redo-log-capacity=32M"]
        };
        Self::with_only(&[CHEAP_SETTINGS, own, settings].concat())
    }

    /// The same, with nothing traded for speed.
    pub fn with_only(settings: &[&str]) -> Arc<Self> {
        let (folder, port) = (tempfile::Builder::new().prefix("capply-mysql-").tempdir().unwrap(), free_port());
        let settings = settings.iter().map(|&setting| setting.to_owned()).collect();
        let server = Self { process: Mutex::new(None), folder, settings, port };
        let mut install = server.command(&if is_mariadb() { "mariadb-install-db".into() } else { program() });
        install.args(&server.settings).args(match is_mariadb() {
            true => &["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"][..],
            false => &["--initialize-insecure"],
        });
        server.run(&mut install);
        let admit = "SET sql_log_bin = 0;\nCREATE USER IF NOT EXISTS root@'127.0.0.1';\nGRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;\n";
        fs::write(server.file("admit.sql"), admit).unwrap();
        server.start();
        Arc::new(server)
    }

    /// Does nothing if the server is running.
    pub fn start(&self) {
        let mut running = lock(&self.process);
        if running.is_some() {
            return;
        }
        let own = [
            format!("--port={}", self.port),
            format!("--server-id={}", self.port),
            format!("--init-file={}", self.file("admit.sql").display()),
        ];
        let mut command = self.command(&program());
        let process = running
            .insert(Process::spawn(command.args(BASE_SETTINGS).args(own).args(&self.settings), &self.file("server")));
        let settled = holds_within(PATIENCE, || !process.is_running() || self.connect("mysql").is_ok());
        assert!(settled && process.is_running(), "the server did not start:\n{}", process.stderr());
    }

    pub fn stop(&self) {
        self.end(Signal::TERM);
    }

    pub fn crash(&self) {
        self.end(Signal::KILL);
    }

    pub fn back_up(&self) {
        self.crash();
        fs::remove_dir_all(self.file("backup")).ok();
        self.run(Command::new("cp").current_dir(self.folder.path()).args(["-a", "data", "backup"]));
        self.start();
    }

    pub fn restore(&self) {
        self.crash();
        fs::remove_dir_all(self.file("data")).unwrap();
        fs::rename(self.file("backup"), self.file("data")).unwrap();
        self.start();
    }

    pub fn connect(&self, database: &str) -> Result<Session, String> {
        MySqlSession::open(self.port, database).map(|session| Session::MySql(Box::new(session)))
    }

    pub fn process_id(&self) -> u32 {
        lock(&self.process).as_ref().expect("the server is running").id()
    }

    pub fn socket(&self) -> PathBuf {
        self.file("data/socket")
    }

    /// Ends every other session, and drops every database.
    pub(crate) fn clear(&self) -> Result<(), String> {
        let mut session = self.connect("mysql")?;
        for id in session
            .lines("SELECT id FROM information_schema.processlist WHERE id <> connection_id() AND host LIKE '%:%'")
        {
            session.try_run(&format!("KILL {id}")).ok();
        }
        let databases = session.lines(&format!(
            "SELECT schema_name FROM information_schema.schemata WHERE {}",
            in_user_database("schema_name")
        ));
        let drops = databases.iter().map(|name| format!("DROP DATABASE IF EXISTS \"{name}\";"));
        session.try_run(&format!("SET foreign_key_checks = 0; {}", drops.collect::<String>()))
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn end(&self, signal: Signal) {
        if let Some(mut process) = lock(&self.process).take() {
            process.signal(signal);
            process.finish();
        }
    }

    /// Servers that share a folder for temporary files delete each other's when they start.
    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env("TMPDIR", self.folder.path());
        command
            .arg("--no-defaults")
            .arg(format!("--datadir={}", self.file("data").display()))
            .args(is_root().then_some("--user=root"));
        command
    }

    fn run(&self, command: &mut Command) {
        Process::spawn(command, &self.file("tool")).finish().succeeds();
    }
}

fn lock_in(server: Arc<Server>) -> Arc<Server> {
    lock(&POOL).push(server.clone());
    server
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}
