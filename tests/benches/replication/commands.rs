//! The time of each admin command: on few tables and on many, and with a long backlog.

use std::time::Instant;

use capply_tests::cli::Cli;
use capply_tests::database::{Database, Engine, series};

use crate::lab::{LIMIT, Lab};
use crate::settings::Settings;

/// In an order in which each has work to do.
const COMMANDS: [&str; 27] = [
    "check SRC",
    "set create S1 --source SRC --target TGT",
    "register SRC *",
    "member add S1 *",
    "apply --once",
    "capture SRC --once",
    "apply --once",
    "status",
    "set show S1",
    "monitor --once",
    "errors list",
    "tell apply set errwait=3",
    "set alter S1 --on-error skip-row",
    "member alter S1 t1 --where v>=0",
    "export",
    "deploy definitions.toml",
    "reconcile",
    "replicate SRC TGT --set S1 --once",
    "refresh SRC *",
    "replicate SRC TGT --set S1 --once",
    "compare",
    "compare --repair",
    "member drop S1 t1",
    "set drop S1",
    "unregister SRC *",
    "remove SRC --yes",
    "remove TGT --yes",
];

fn with_tables(settings: &Settings, lab: &Lab, engine: Engine, count: u64) -> (Cli, [Database; 2]) {
    let (source, target) = (lab.source(engine), lab.target(engine));
    let mut session = source.connect();
    for nth in 1..=count {
        session.run(&format!(
            "CREATE TABLE t{nth}(id integer PRIMARY KEY, v integer, note varchar(40));
             INSERT INTO t{nth} SELECT i, i, 'first' FROM {}",
            series(1, 10)
        ));
    }
    let cli = Cli::new(settings.executable.clone())
        .with_server("SRC", &source.url())
        .with_server("TGT", &target.url())
        .with_control("TGT");
    (cli.with_patience(LIMIT), [source, target])
}

fn seconds(cli: &Cli, command: &str) -> f64 {
    let (started, outcome) = (Instant::now(), cli.attempt(command));
    let seconds = started.elapsed().as_secs_f64();
    // No program is running, which is unhealthy.
    assert!(matches!(outcome.status.code(), Some(0 | 3)), "{}", outcome.text());
    if command == "export" {
        std::fs::write(cli.path("definitions.toml"), outcome.stdout).unwrap();
    }
    seconds
}

pub fn on_many_tables(settings: &Settings, engine: Engine) {
    let (lab, counts) = (Lab::new(settings, &["max_locks_per_transaction = 1024"]), [10, settings.scaled(1000)]);
    println!("\n== commands on {}: seconds for {counts:?} tables, in one run", engine.label());
    let rigs = counts.map(|count| with_tables(settings, &lab, engine, count));
    for command in COMMANDS {
        let [few, many] = rigs.each_ref().map(|(cli, _)| seconds(cli, command));
        println!("{command:<42} {few:>6.2} {many:>7.2}");
    }
}

pub fn status_with_backlog(settings: &Settings) {
    let (lab, tables, rows) = (Lab::new(settings, &[]), settings.scaled(1000), 10_000);
    let (cli, [source, _target]) = with_tables(settings, &lab, Engine::Postgres, tables);
    cli.run("replicate SRC TGT --set S1 --once");
    let mut session = source.connect();
    for nth in 1..=tables {
        session.run(&format!("INSERT INTO t{nth} SELECT i, i, NULL FROM {}", series(11, 10 + rows)));
    }
    cli.run("capture SRC --once");
    cli.attempt("status").mentions(&[&(tables * rows).to_string()]);
    let times = Vec::from_iter((0..=settings.runs).map(|_| seconds(&cli, "status")));
    println!("\n== status: {tables} tables, {} rows behind\n{times:.2?} seconds", tables * rows);
}
