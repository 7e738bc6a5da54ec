//! A throwaway database on any engine. Each call uses a new connection, so none is lost in a crash.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use crate::db2::{Db2, in_user_schema};
use crate::disk::Disk;
use crate::mysql::{self, in_user_database};
use crate::poll::{PATIENCE, eventually, holds_within};
use crate::server::Server;
use crate::session::Session;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    Sqlite,
    /// Stands in for Db2, and is a real Db2 if `CAPPLY_TEST_DB2` names one.
    Derby,
    /// MariaDB, unless `CAPPLY_MYSQLD` names a MySQL.
    MySql,
}

impl Engine {
    pub fn label(self) -> &'static str {
        match self {
            Self::Postgres => "pg",
            Self::Sqlite => "sqlite",
            Self::Derby => "derby",
            Self::MySql => "mysql",
        }
    }
}

enum Home {
    Server(Arc<Server>),
    Folder(TempDir),
    Db2(Db2),
    MySql(Arc<mysql::Server>),
}

pub struct Database {
    pub name: String,
    home: Home,
}

impl Database {
    /// On PostgreSQL, the only database of its server.
    pub fn new(engine: Engine) -> Self {
        match engine {
            Engine::Postgres => Self::on(&Server::borrow()),
            Engine::Sqlite => Self::sqlite_in(&std::env::temp_dir()),
            Engine::MySql => Self::on_mysql(&mysql::Server::borrow()),
            Engine::Derby => {
                let name = unique_name();
                Self { home: Home::Db2(Db2::new(&name)), name }
            }
        }
    }

    pub fn on_disk(engine: Engine, disk: &Disk) -> Self {
        match engine {
            Engine::Postgres => Self::on(&Server::within(disk.path())),
            Engine::Sqlite => Self::sqlite_in(disk.path()),
            _ => panic!("{} cannot be put on a disk", engine.label()),
        }
    }

    fn sqlite_in(parent: &Path) -> Self {
        let folder = tempfile::Builder::new().prefix("capply-sqlite-").tempdir_in(parent).unwrap();
        let database = Self { name: unique_name(), home: Home::Folder(folder) };
        database.lines("PRAGMA journal_mode = WAL");
        database
    }

    pub fn on(server: &Arc<Server>) -> Self {
        let name = unique_name();
        server.connect("postgres").unwrap().run(&format!("CREATE DATABASE {name}"));
        Self { name, home: Home::Server(server.clone()) }
    }

    pub fn on_mysql(server: &Arc<mysql::Server>) -> Self {
        let name = unique_name();
        server.connect("mysql").unwrap().run(&format!("CREATE DATABASE {name} COLLATE {}", mysql::exact_collation()));
        Self { name, home: Home::MySql(server.clone()) }
    }

    /// A new database, on the same server if both are PostgreSQL's.
    pub fn sibling(&self, engine: Engine) -> Self {
        match (&self.home, engine) {
            (Home::Server(server), Engine::Postgres) => Self::on(server),
            _ => Self::new(engine),
        }
    }

    pub fn engine(&self) -> Engine {
        match self.home {
            Home::Server(_) => Engine::Postgres,
            Home::Folder(_) => Engine::Sqlite,
            Home::Db2(_) => Engine::Derby,
            Home::MySql(_) => Engine::MySql,
        }
    }

    pub fn is_postgres(&self) -> bool {
        self.engine() == Engine::Postgres
    }

    pub fn is_derby(&self) -> bool {
        self.engine() == Engine::Derby
    }

    pub fn is_mysql(&self) -> bool {
        self.engine() == Engine::MySql
    }

    /// The one of two spellings that is this engine's. The others take SQLite's, which is the plainer and the smaller.
    pub fn pick<T>(&self, postgres: T, sqlite: T) -> T {
        if self.is_postgres() { postgres } else { sqlite }
    }

    pub fn pick3<T>(&self, postgres: T, sqlite: T, db2: T) -> T {
        if self.is_derby() { db2 } else { self.pick(postgres, sqlite) }
    }

    pub fn pick4<T>(&self, postgres: T, sqlite: T, db2: T, mysql: T) -> T {
        if self.is_mysql() { mysql } else { self.pick3(postgres, sqlite, db2) }
    }

    /// Where a table with a bare name lives, as the control tables spell it.
    pub fn default_schema(&self) -> String {
        if self.is_derby() {
            self.line("VALUES RTRIM(CURRENT SCHEMA)")
        } else {
            self.pick4("public", "", "", &self.name).into()
        }
    }

    /// The catalog's spelling of a name in lower case that was written without quotes.
    pub fn fold(&self, name: &str) -> String {
        if self.is_derby() { name.to_uppercase() } else { name.into() }
    }

    /// The choice of driver, and faults to order.
    pub fn db2(&self) -> &Db2 {
        match &self.home {
            Home::Db2(db2) => db2,
            _ => panic!("{} is not Db2", self.engine().label()),
        }
    }

    pub fn server(&self) -> &Arc<Server> {
        match &self.home {
            Home::Server(server) => server,
            _ => panic!("{} has no PostgreSQL server", self.engine().label()),
        }
    }

    pub fn mysql(&self) -> &Arc<mysql::Server> {
        match &self.home {
            Home::MySql(server) => server,
            _ => panic!("{} has no MySQL server", self.engine().label()),
        }
    }

    /// Ends its server and starts it again, if it has one to itself. Without `is_clean`, that is a crash.
    pub fn restart(&self, is_clean: bool) {
        match &self.home {
            Home::Server(server) => {
                if is_clean {
                    server.stop()
                } else {
                    server.crash()
                }
                server.start();
            }
            Home::MySql(server) => {
                if is_clean {
                    server.stop()
                } else {
                    server.crash()
                }
                server.start();
            }
            Home::Folder(_) | Home::Db2(_) => {}
        }
    }

    pub fn file(&self) -> PathBuf {
        match &self.home {
            Home::Folder(folder) => folder.path().join(&self.name).with_extension("db"),
            _ => panic!("only a SQLite database is a file"),
        }
    }

    pub fn url(&self) -> String {
        match &self.home {
            Home::Server(_) => self.url_as("postgres"),
            Home::Folder(_) => format!("sqlite:{}", self.file().display()),
            Home::Db2(db2) => db2.url(),
            Home::MySql(_) => self.url_as("root"),
        }
    }

    /// `login` is `user` or `user:password`.
    pub fn url_as(&self, login: &str) -> String {
        self.url_through(login, if self.is_mysql() { self.mysql().port } else { self.server().port })
    }

    pub fn url_through(&self, login: &str, port: u16) -> String {
        format!("{}://{login}@127.0.0.1:{port}/{}", self.pick("postgres", "mysql"), self.name)
    }

    /// This PostgreSQL database, through psqlODBC.
    pub fn odbc_url(&self) -> String {
        format!(
            "odbc:Driver=PostgreSQL Unicode;Server=127.0.0.1;Port={};Database={};UID=postgres",
            self.server().port,
            self.name
        )
    }

    pub fn try_connect(&self) -> Result<Session, String> {
        match &self.home {
            Home::Server(server) => server.connect(&self.name),
            Home::Folder(_) => Session::sqlite(&self.file()),
            Home::Db2(db2) => db2.connect().map(Session::Db2),
            Home::MySql(server) => server.connect(&self.name),
        }
    }

    #[track_caller]
    pub fn connect(&self) -> Session {
        self.try_connect().unwrap()
    }

    /// A session whose transaction has run `sql` and is still open.
    #[track_caller]
    pub fn begin_with(&self, sql: &str) -> Session {
        let mut session = self.connect();
        session.begin();
        session.run(sql);
        session
    }

    /// Several statements are one transaction on PostgreSQL, and one each elsewhere.
    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.connect().run(sql);
    }

    #[track_caller]
    pub fn transaction(&self, sql: &str) {
        self.connect().transaction(sql);
    }

    #[track_caller]
    pub fn lines(&self, sql: &str) -> Vec<String> {
        self.connect().lines(sql)
    }

    /// The only row of a query.
    #[track_caller]
    pub fn line(&self, sql: &str) -> String {
        self.lines(sql).join("\n")
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.connect().number(sql)
    }

    /// `rows` is what follows FROM.
    #[track_caller]
    pub fn count(&self, rows: &str) -> i64 {
        self.number(&format!("SELECT count(*) FROM {rows}"))
    }

    /// Waits for a first row, and for its table. `rows` is what follows FROM.
    #[track_caller]
    pub fn await_row(&self, rows: &str) {
        let sql = format!("SELECT 1 FROM {rows} LIMIT 1");
        eventually(&format!("there is a row in {rows}"), || {
            self.connect().try_rows(&sql).is_ok_and(|rows| !rows.is_empty())
        });
    }

    /// All schemas, tables, triggers, functions, publications and slots that the engine did not make itself.
    pub fn objects(&self) -> Vec<String> {
        if self.is_derby() {
            return self.db2_objects();
        }
        if self.is_mysql() {
            return self.lines(&format!(
                "SELECT lower(schema_name) FROM information_schema.schemata WHERE schema_name <> database() AND {}
                 UNION ALL SELECT lower(table_name) FROM information_schema.tables WHERE {} ORDER BY 1",
                in_user_database("schema_name"),
                in_user_database("table_schema")
            ));
        }
        self.lines(self.pick(
            "SELECT nspname::text FROM pg_namespace WHERE oid >= 16384 AND nspname !~ '^pg_'
             UNION ALL SELECT relname FROM pg_class WHERE oid >= 16384 AND relname !~ '^pg_toast'
             UNION ALL SELECT tgname FROM pg_trigger WHERE NOT tgisinternal
             UNION ALL SELECT proname FROM pg_proc WHERE oid >= 16384
             UNION ALL SELECT pubname FROM pg_publication
             UNION ALL SELECT slot_name FROM pg_replication_slots WHERE database = current_database() ORDER BY 1",
            "SELECT name FROM sqlite_master WHERE name NOT LIKE 'sqlite%' ORDER BY 1",
        ))
    }

    /// In lower case, as the other engines have them. The indexes that the system named are left out.
    fn db2_objects(&self) -> Vec<String> {
        let queries = [
            ("SCHEMANAME", "RTRIM(SCHEMANAME) FROM SYSCAT.SCHEMATA WHERE SCHEMANAME <> CURRENT SCHEMA AND"),
            ("TABSCHEMA", "TABNAME FROM SYSCAT.TABLES WHERE"),
            ("INDSCHEMA", "INDNAME FROM SYSCAT.INDEXES WHERE INDNAME NOT LIKE 'SQL%' AND"),
            ("TRIGSCHEMA", "TRIGNAME FROM SYSCAT.TRIGGERS WHERE"),
            ("SEQSCHEMA", "SEQNAME FROM SYSCAT.SEQUENCES WHERE SEQNAME NOT LIKE 'SQL%' AND"),
        ];
        let mut session = self.connect();
        let names = queries.map(|(schema, query)| session.lines(&format!("SELECT {query} {}", in_user_schema(schema))));
        let mut names: Vec<_> = names.iter().flatten().map(|name| name.to_lowercase()).collect();
        names.sort();
        names
    }

    pub fn has_table(&self, table: &str) -> bool {
        self.connect().try_rows(&format!("SELECT 1 FROM {table} WHERE 1 = 0")).is_ok()
    }

    /// On PostgreSQL this copies the whole server. Nothing else may be connected.
    pub fn back_up(&self) {
        match &self.home {
            Home::Server(server) => server.back_up(),
            Home::Folder(_) => {
                self.empty_write_ahead_log();
                fs::copy(self.file(), self.file().with_extension("backup")).unwrap();
            }
            Home::Db2(db2) => _ = db2.command("back-up", &[]),
            Home::MySql(server) => server.back_up(),
        }
    }

    pub fn restore(&self) {
        match &self.home {
            Home::Server(server) => server.restore(),
            Home::Folder(_) => {
                self.empty_write_ahead_log();
                fs::rename(self.file().with_extension("backup"), self.file()).unwrap();
            }
            Home::Db2(db2) => _ = db2.command("restore", &[]),
            Home::MySql(server) => server.restore(),
        }
    }

    fn empty_write_ahead_log(&self) {
        assert_eq!(self.line("PRAGMA wal_checkpoint(TRUNCATE)"), "0|0|0");
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Home::MySql(server) = &self.home {
            // A server that is down is started by its next user, and must be empty then.
            server.start();
            server.clear().ok();
        }
        let Home::Server(server) = &self.home else { return };
        let Ok(mut session) = server.connect("postgres") else { return };
        let name = &self.name;
        // Dropping a database drops its slots, once their readers have gone.
        holds_within(PATIENCE / 6, || {
            let end_readers =
                format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'");
            session
                .try_run(&end_readers)
                .and_then(|()| session.try_run(&format!("DROP DATABASE {name} (FORCE)")))
                .is_ok()
        });
    }
}

/// A table `s` with the integers `i` from `first` to `last`, for any engine.
pub fn series(first: u64, last: u64) -> String {
    format!(
        "(WITH RECURSIVE r(i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM r WHERE i < {last}) SELECT i FROM r) AS s"
    )
}

fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("db{}", NEXT.fetch_add(1, Ordering::Relaxed))
}
