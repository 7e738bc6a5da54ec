//! The two servers of one part, and capply's place between them.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use capply_tests::checker;
use capply_tests::cli::Cli;
use capply_tests::database::{Database, Engine};
use capply_tests::process::Process;
use capply_tests::server::Server;

use crate::settings::Settings;

/// The longest that any step may take.
pub const LIMIT: Duration = Duration::from_secs(1800);
pub const SERVER_SETTINGS: &[&str] = &[
    "fsync = on",
    "shared_buffers = 1GB",
    "max_wal_size = 8GB",
    "max_worker_processes = 24",
    "max_logical_replication_workers = 16",
    // Otherwise a subscription may wait five seconds for its worker.
    "wal_retrieve_retry_interval = 10ms",
];
/// Short races vacuum and checkpoint between contenders, so that neither lands on one of them.
pub const NO_BACKGROUND_WORK: &[&str] = &["autovacuum = off", "checkpoint_timeout = 1d"];

pub struct Lab {
    pub source_server: Arc<Server>,
    pub target_server: Arc<Server>,
    pub cli: Cli,
}

impl Lab {
    pub fn new(settings: &Settings, extra_server_settings: &[&str]) -> Self {
        let server = || Server::with_settings(&[SERVER_SETTINGS, extra_server_settings].concat());
        Self {
            source_server: server(),
            target_server: server(),
            cli: Cli::new(settings.executable.clone()).with_patience(LIMIT),
        }
    }

    pub fn source(&self, engine: Engine) -> Database {
        Self::database(&self.source_server, engine)
    }

    pub fn target(&self, engine: Engine) -> Database {
        Self::database(&self.target_server, engine)
    }

    pub fn checkpoint(&self) {
        for server in [&self.source_server, &self.target_server] {
            server.connect("postgres").unwrap().run("CHECKPOINT");
        }
    }

    /// Defines a set of all the source's tables, with its control tables in the target.
    pub fn define_set(&self, source: &Database, target: &Database) -> Cli {
        let cli = self.cli.with_server("SRC", &source.url()).with_server("TGT", &target.url()).with_control("TGT");
        cli.run("set create S1 --source SRC --target TGT");
        cli.run("member add S1 *");
        cli
    }

    fn database(server: &Arc<Server>, engine: Engine) -> Database {
        if engine == Engine::Postgres { Database::on(server) } else { Database::new(engine) }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.cli.transcript());
        }
    }
}

/// capply's running programs, each with the name that its figures get.
#[derive(Default)]
pub struct Programs(pub Vec<(&'static str, Process)>);

impl Programs {
    pub fn apply(cli: &Cli) -> Self {
        Self(vec![("apply", cli.spawn("apply"))])
    }

    pub fn both(cli: &Cli) -> Self {
        Self(vec![("capture", cli.spawn("capture SRC")), ("apply", cli.spawn("apply"))])
    }

    /// Polls closely, as the moment of arrival is the measurement. `rows` is what follows FROM.
    pub fn await_row(&mut self, database: &Database, rows: &str) {
        let (mut session, started) = (database.connect(), Instant::now());
        while session.rows(&format!("SELECT 1 FROM {rows} LIMIT 1")).is_empty() {
            assert!(started.elapsed() < LIMIT, "no row arrived in {rows}");
            for (name, process) in &mut self.0 {
                assert!(process.is_running(), "{name} ended");
            }
            thread::sleep((started.elapsed() / 200).clamp(Duration::from_millis(1), Duration::from_millis(100)));
        }
    }

    pub fn stop(self) {
        for (_, process) in self.0 {
            process.terminate();
        }
    }
}

/// Vacuums and analyses, as autovacuum would have done by now.
pub fn tidy(database: &Database) {
    if database.is_postgres() {
        database.run("VACUUM ANALYZE");
    }
}

pub fn verify(source: &Database, target: &Database) {
    checker::assert_equal(source, target, &checker::user_tables(source));
}
