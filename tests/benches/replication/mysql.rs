//! MariaDB: capply against its own replication and its dump, and to and from PostgreSQL.
//!
//! Every server flushes each commit. The source also flushes its binlog, and no target keeps one.

use std::process::Command;
use std::time::Instant;

use capply_tests::cli::Cli;
use capply_tests::database::{Database, Engine, series};
use capply_tests::process::Process;
use capply_tests::{bank, mysql, server};

use crate::lab::{self, LIMIT, Programs, SERVER_SETTINGS};
use crate::meter::{cpu_seconds, megabytes};
use crate::report::{Figures, Report};
use crate::settings::{CAPPLY, Settings};

const TRANSACTIONS: u64 = 100_000;
const LOAD_ROWS: u64 = 5_000_000;
const DURABLE: &[&str] =
    &["--innodb-buffer-pool-size=2G", "--innodb-log-file-size=2G", "--sync-binlog=1", "--character-set-server=utf8mb4"];
/// With the threads that each has.
const REPLICAS: [(&str, u8); 3] = [("built-in serial", 0), ("built-in 4", 4), ("built-in 16", 16)];
const DUMP: &str = "dump and restore";

fn database(engine: Engine, is_source: bool) -> Database {
    assert!(mysql::is_mariadb(), "these parts need MariaDB: unset CAPPLY_MYSQLD");
    match engine {
        Engine::MySql => Database::on_mysql(&mysql::Server::with_only(
            &[DURABLE, if is_source { &[] } else { &["--skip-log-bin"] }].concat(),
        )),
        _ => Database::on(&server::Server::with_settings(SERVER_SETTINGS)),
    }
}

fn server_cpu(database: &Database) -> f64 {
    cpu_seconds(if database.is_mysql() { database.mysql().process_id() } else { database.server().process_id() })
}

/// Times `work`, which gives the programs that it has left running.
fn measure(rows: u64, ends: [&Database; 2], work: impl FnOnce() -> Programs) -> Figures {
    let (before, started) = (ends.map(server_cpu), Instant::now());
    let programs = work();
    let seconds = started.elapsed().as_secs_f64();
    let mut figures = vec![("k rows/s".into(), rows as f64 / seconds / 1000.0), ("seconds".into(), seconds)];
    figures.extend(
        ["source", "target"]
            .iter()
            .zip(ends)
            .zip(before)
            .map(|((name, end), before)| (format!("cpu {name}"), server_cpu(end) - before)),
    );
    for (name, process) in &programs.0 {
        figures.extend([
            (format!("cpu {name}"), cpu_seconds(process.id())),
            (format!("peak MB {name}"), megabytes(process.id(), "VmHWM")),
        ]);
    }
    programs.stop();
    figures
}

fn define_set(settings: &Settings, source: &Database, target: &Database) -> Cli {
    let cli = Cli::new(settings.executable.clone()).with_patience(LIMIT);
    let cli = cli.with_server("SRC", &source.url()).with_server("TGT", &target.url()).with_control("TGT");
    cli.run("set create S1 --source SRC --target TGT");
    cli.run("member add S1 *");
    cli
}

/// pgbench's bank at scale 10, replicated by capply.
struct Bank {
    source: Database,
    target: Database,
    cli: Cli,
    accounts: u64,
    transactions: u64,
}

impl Bank {
    fn new(settings: &Settings, source: Database, target: Engine) -> Self {
        let (target, accounts) = (database(target, false), settings.scaled(1_000_000));
        source.run(&bank::schema(
            10,
            accounts,
            source.pick("hid bigserial PRIMARY KEY,", "hid bigint AUTO_INCREMENT PRIMARY KEY,"),
        ));
        let cli = define_set(settings, &source, &target);
        cli.run("replicate SRC TGT --set S1 --once");
        [&source, &target].into_iter().for_each(lab::tidy);
        Self { source, target, cli, accounts, transactions: settings.scaled(TRANSACTIONS) }
    }

    /// Gives the row that a target has once it has them all.
    fn write_backlog(&self) -> String {
        let (random, count) = (self.source.pick("random()", "rand()"), self.transactions);
        let draws = [("a", self.accounts), ("t", 100), ("b", 10), ("d", 5000)]
            .map(|(name, most)| (name, format!("1 + floor({random} * {most})")));
        let draws = draws
            .map(|(name, value)| self.source.pick(format!("{name} := {value};"), format!("SET {name} = {value};")))
            .concat();
        let body = format!("{draws} {}; COMMIT;", bank::transfer("a", "t", "b", "d"));
        let mut session = self.source.connect();
        if self.source.is_postgres() {
            session.run("SET synchronous_commit = off");
            session.run(&format!(
                "DO $$ DECLARE a int; t int; b int; d int; BEGIN FOR i IN 1..{count} LOOP {body} END LOOP; END $$"
            ));
            session.run("CHECKPOINT");
        } else {
            let flush = |is_on: u8| {
                format!("SET GLOBAL sync_binlog = {is_on}, GLOBAL innodb_flush_log_at_trx_commit = {is_on}")
            };
            session.run(&flush(0));
            session.run(&format!("/**/BEGIN NOT ATOMIC DECLARE a, t, b, d int; FOR i IN 1..{count} DO START TRANSACTION; {body} END FOR; END"));
            session.run(&flush(1));
        }
        format!("pgbench_history WHERE hid = {}", session.number("SELECT max(hid) FROM pgbench_history"))
    }

    fn time_capply(&self, last: &str) -> Figures {
        let figures = measure(4 * self.transactions, [&self.source, &self.target], || {
            let mut programs = Programs::both(&self.cli);
            programs.await_row(&self.target, last);
            programs
        });
        assert_eq!(self.target.line(bank::SUMS), self.source.line(bank::SUMS));
        // It prunes, so that every round starts alike.
        self.cli.run("capture SRC --once");
        figures
    }
}

pub fn oltp(settings: &Settings) {
    let bank = Bank::new(settings, database(Engine::MySql, true), Engine::MySql);
    let (source, name) = (&bank.source, &bank.source.name);
    let replicas = REPLICAS.map(|(label, threads)| {
        let replica = database(Engine::MySql, false);
        replica.run(&format!(
            "SET GLOBAL slave_parallel_threads = {threads}, GLOBAL slave_parallel_mode = optimistic,
                 GLOBAL replicate_wild_do_table = '{name}.%';
             CHANGE MASTER TO master_host = '127.0.0.1', master_port = {}, master_user = 'root', master_use_gtid = slave_pos",
            source.mysql().port
        ));
        (label, replica)
    });
    let catch_up = |replica: &Database| {
        let goal = source.line("SELECT @@gtid_binlog_pos");
        assert_eq!(replica.line(&format!("START SLAVE; SELECT master_gtid_wait('{goal}', {})", LIMIT.as_secs())), "0");
    };
    let mut report =
        Report::new(&format!("mariadb-oltp: {} transactions", bank.transactions), 1).against(REPLICAS[0].0);
    for round in 0..=settings.runs {
        for (_, replica) in &replicas {
            catch_up(replica);
            replica.run("STOP SLAVE");
        }
        let last = bank.write_backlog();
        // They go first, while the binlog holds none of Capture's rows.
        for (label, replica) in replicas.iter().filter(|_| settings.includes(crate::settings::BUILT_IN)) {
            let figures = measure(4 * bank.transactions, [source, replica], || {
                catch_up(replica);
                Programs::default()
            });
            assert_eq!(replica.line(&format!("STOP SLAVE; USE {name}; {}", bank::SUMS)), source.line(bank::SUMS));
            report.record(round, label, figures);
        }
        report.record(round, CAPPLY, bank.time_capply(&last));
    }
    report.print();
    lab::verify(source, &bank.target);
}

pub fn across(settings: &Settings) {
    use Engine::{MySql, Postgres};
    let pairings = [
        ("MariaDB to MariaDB", MySql, MySql),
        ("PG to PG", Postgres, Postgres),
        ("MariaDB to PG", MySql, Postgres),
        ("PG to MariaDB", Postgres, MySql),
    ];
    let banks = pairings.map(|(label, source, target)| (label, Bank::new(settings, database(source, true), target)));
    let mut report = Report::new("mariadb-across: oltp, end to end", 1).against(pairings[0].0);
    for round in 0..=settings.runs {
        for (label, bank) in &banks {
            report.record(round, label, bank.time_capply(&bank.write_backlog()));
        }
    }
    report.print();
}

pub fn load(settings: &Settings) {
    let (source, rows) = (database(Engine::MySql, true), settings.scaled(LOAD_ROWS));
    source.run(&format!(
        "CREATE TABLE t(id bigint PRIMARY KEY, k integer, amount decimal(12,2), stamp datetime(6), flag boolean,
             short varchar(32), longer varchar(64), KEY (k));
         INSERT INTO t SELECT i, crc32(i) % 1000000, i / 100, now(6), i % 2, md5(i), repeat(md5(-i), 2) FROM {}",
        series(1, rows)
    ));
    let digest =
        "SELECT count(*), sum(crc32(concat_ws(',', id, k, amount, stamp, flag, short, longer))) FROM t FORCE INDEX (k)";
    let mut report = Report::new(&format!("mariadb-load: {rows} rows"), 1).against(DUMP);
    for round in 0..=settings.runs {
        for contender in settings.contenders(round) {
            let target = database(Engine::MySql, false);
            let (label, figures) = if contender == CAPPLY {
                let cli = define_set(settings, &source, &target);
                let figures = measure(rows, [&source, &target], || {
                    let mut programs = Programs::apply(&cli);
                    programs.await_row(&target, "ibmsnap_subs_membr WHERE member_state <> 'N'");
                    programs
                });
                cli.run("remove SRC --yes");
                (CAPPLY, figures)
            } else {
                (DUMP, measure(rows, [&source, &target], || dump(&source, &target)))
            };
            assert_eq!(target.line(digest), source.line(digest));
            report.record(round, label, figures);
        }
    }
    report.print();
}

fn dump(source: &Database, target: &Database) -> Programs {
    let [from, to] =
        [source, target].map(|end| format!("--no-defaults -uroot -h127.0.0.1 -P{} {}", end.mysql().port, end.name));
    let pipe = format!("set -o pipefail; mariadb-dump {from} --single-transaction | mariadb {to}");
    let folder = tempfile::tempdir().unwrap();
    Process::spawn(Command::new("bash").args(["-c", &pipe]), &folder.path().join("dump"))
        .with_patience(LIMIT)
        .finish()
        .succeeds();
    Programs::default()
}
