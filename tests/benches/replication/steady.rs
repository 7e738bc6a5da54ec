//! What a backlog hides: whether anything grows under lasting load, what the source pays, and what idling costs.

use std::thread;
use std::time::{Duration, Instant};

use capply_tests::bank;
use capply_tests::database::Database;
use capply_tests::database::Engine::Postgres;

use crate::lab::Lab;
use crate::live::Live;
use crate::meter::{Meter, cpu_seconds, megabytes};
use crate::report::Report;
use crate::settings::{BUILT_IN, CAPPLY, Settings};
use crate::workloads::bank_schema;

const UNREPLICATED: &str = "no replication";
const SHORT_RUN_SECONDS: u64 = 60;
const SAMPLES: u32 = 10;
const MEGABYTE: f64 = 1024.0 * 1024.0;
const MARKER: &str = "CREATE TABLE marker(sample int PRIMARY KEY)";

pub fn under_pgbench(settings: &Settings) {
    let mut report = Report::new("steady: pgbench tpcb-like, scale 10, 4 clients at full speed", 2);
    let lab = Lab::new(settings, &[]);
    let schema = format!("{MARKER}; {}", bank_schema(Postgres, 1_000_000));
    let short = settings.steady_seconds.min(SHORT_RUN_SECONDS);
    // The first run is the warm-up.
    let runs = [
        (UNREPLICATED, short.div_ceil(4)),
        (UNREPLICATED, short),
        (BUILT_IN, short),
        (CAPPLY, settings.steady_seconds),
    ];
    for (round, (contender, seconds)) in (0..).zip(runs) {
        if contender != UNREPLICATED && !settings.includes(contender) {
            continue;
        }
        let (source, target) = (lab.source(Postgres), lab.target(Postgres));
        let mut live = Live::start(&lab, contender, &schema, &source, &target);
        let (meter, log_start) = (Meter::start(&lab), log_position(&source));
        let pgbench = bank::pgbench(&source, &format!("-c 4 -M prepared -T {seconds}"), &lab.cli.path("pgbench"));
        // Full-page writes make a run's first minute its dearest, so contenders are compared over the same span.
        let (length, compared) = (Duration::from_secs(seconds), Duration::from_secs(seconds.min(short)));
        let mut moments: Vec<_> = (1..=SAMPLES).map(|sample| length * sample / SAMPLES).chain([compared]).collect();
        moments.sort();
        moments.dedup();
        let started = Instant::now();
        let source_figures = |prefix: &str| {
            let transactions = source.number("SELECT last_value FROM pgbench_history_hid_seq") as f64;
            let log_each = (log_position(&source) - log_start) / transactions;
            vec![
                (format!("{prefix}tps"), transactions / meter.seconds()),
                (format!("{prefix}WAL bytes a transaction"), log_each),
            ]
        };
        let mut figures = Vec::new();
        for (sample, moment) in moments.into_iter().enumerate() {
            thread::sleep(moment.saturating_sub(started.elapsed()));
            if moment == compared {
                figures = [source_figures(""), meter.costs(&live.programs)].concat();
            }
            if moment == length && length > compared {
                figures.extend(source_figures("whole run: "));
            }
            if live.is_replicating() {
                let lag = lag(&mut live, &source, &target, sample);
                println!(
                    "{contender:<10} {:>4} s: lag {lag:.3} s, {}",
                    moment.as_secs(),
                    sizes(&live, &source, &target)
                );
            }
        }
        pgbench.finish().succeeds();
        if live.is_replicating() {
            lag(&mut live, &source, &target, usize::from(u16::MAX));
        }
        report.record(round, contender, figures);
        live.verify_and_stop(&source, &target);
    }
    println!("over the first {short} s:");
    report.print();
}

pub fn idle(settings: &Settings) {
    if !settings.includes(CAPPLY) {
        return;
    }
    let seconds = settings.steady_seconds.min(SHORT_RUN_SECONDS);
    let mut report = Report::new(&format!("idle: {seconds} s with no writes"), 2);
    let lab = Lab::new(settings, &[]);
    let (source, target) = (lab.source(Postgres), lab.target(Postgres));
    let mut live = Live::start(&lab, CAPPLY, MARKER, &source, &target);
    lag(&mut live, &source, &target, 0);
    // The first write to each page after the checkpoint logs all of it, which an hour would not repeat each minute.
    thread::sleep(Duration::from_secs(seconds) / 4);
    let our_cpu = |live: &Live| live.programs.0.iter().map(|(_, process)| cpu_seconds(process.id())).sum::<f64>();
    let (meter, cpu_start, log_start) = (Meter::start(&lab), our_cpu(&live), log_position(&source));
    thread::sleep(Duration::from_secs(seconds));
    let results = vec![
        ("% of a core".into(), (our_cpu(&live) - cpu_start) / meter.seconds() * 100.0),
        ("MB of source WAL an hour".into(), (log_position(&source) - log_start) / MEGABYTE / meter.seconds() * 3600.0),
    ];
    let mut figures = [results, meter.costs(&live.programs)].concat();
    figures.push(("seconds to wake".into(), lag(&mut live, &source, &target, 1)));
    report.record(1, CAPPLY, figures);
    report.print();
    live.verify_and_stop(&source, &target);
}

/// Seconds until a row written now shows on the target.
fn lag(live: &mut Live, source: &Database, target: &Database, sample: usize) -> f64 {
    source.run(&format!("INSERT INTO marker VALUES ({sample})"));
    let committed = Instant::now();
    live.programs.await_row(target, &format!("marker WHERE sample = {sample}"));
    committed.elapsed().as_secs_f64()
}

fn sizes(live: &Live, source: &Database, target: &Database) -> String {
    let tables = "SELECT coalesce(sum(pg_total_relation_size(c.oid)), 0) FROM pg_class c
        JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'asn' AND relkind = 'r'";
    let retained = "SELECT max(pg_current_wal_lsn() - restart_lsn) FROM pg_replication_slots";
    let stored = [("retained WAL", source, retained), ("source ASN", source, tables), ("target ASN", target, tables)]
        .map(|(name, database, bytes)| (name, database.number(bytes) as f64 / MEGABYTE));
    let resident = live.programs.0.iter().map(|(name, process)| (*name, megabytes(process.id(), "VmRSS")));
    stored.into_iter().chain(resident).map(|(name, size)| format!("{name} {size:.1} MB")).collect::<Vec<_>>().join(", ")
}

fn log_position(database: &Database) -> f64 {
    database.number("SELECT pg_current_wal_insert_lsn() - '0/0'") as f64
}
