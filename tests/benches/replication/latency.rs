//! From a commit's return until a reader of the target sees its row, at 500 single-row commits a second.

use std::thread;
use std::time::{Duration, Instant};

use capply_tests::database::Database;
use capply_tests::database::Engine::Postgres;
use capply_tests::poll::PATIENCE;
use capply_tests::session::Session;

use crate::lab::{Lab, NO_BACKGROUND_WORK};
use crate::live::Live;
use crate::meter::Meter;
use crate::report::{Report, percentile, sorted};
use crate::settings::Settings;

const COMMIT_INTERVAL: Duration = Duration::from_millis(2);
/// The resolution. A reader that never paused would take a core from what it measures.
const READ_INTERVAL: Duration = Duration::from_micros(100);
const SCHEMA: &str = "CREATE TABLE t(id int PRIMARY KEY, note text)";

pub fn run(settings: &Settings) {
    let commits = settings.scaled(3000) as u32;
    let mut report = Report::new(&format!("latency: {commits} commits, 500 a second"), 2);
    let lab = Lab::new(settings, NO_BACKGROUND_WORK);
    for round in 0..=settings.runs {
        for contender in settings.contenders(round) {
            let (source, target) = (lab.source(Postgres), lab.target(Postgres));
            let live = Live::start(&lab, contender, SCHEMA, &source, &target);
            let meter = Meter::start(&lab);
            let (committed, seen) = thread::scope(|scope| {
                let reader = scope.spawn(|| read(&target, commits));
                (write(&source, commits), reader.join().unwrap())
            });
            let delays =
                sorted(seen.iter().zip(committed).map(|(seen, at)| seen.duration_since(at).as_secs_f64() * 1000.0));
            let results = [50, 99].map(|percent| (format!("ms p{percent}"), percentile(&delays, percent)));
            let pace = ("commits/s".into(), f64::from(commits) / meter.seconds());
            report.record(round, contender, [&results[..], &[pace], &meter.costs(&live.programs)].concat());
            live.verify_and_stop(&source, &target);
        }
    }
    report.print();
}

fn write(source: &Database, commits: u32) -> Vec<Instant> {
    let (mut session, started) = (source.connect(), Instant::now());
    let commit = |id| {
        thread::sleep((started + COMMIT_INTERVAL * id).saturating_duration_since(Instant::now()));
        session.run(&format!("INSERT INTO t VALUES ({id}, 'a short note')"));
        Instant::now()
    };
    (1..=commits).map(commit).collect()
}

/// When each row was first seen.
fn read(target: &Database, commits: u32) -> Vec<Instant> {
    let Session::Postgres(mut client) = target.connect() else { unreachable!("the target is PostgreSQL") };
    client.batch_execute("SET enable_seqscan = off").unwrap();
    let newest = client.prepare("SELECT coalesce(max(id), 0) FROM t").unwrap();
    let (mut seen, started) = (Vec::new(), Instant::now());
    while seen.len() < commits as usize {
        let rows: i32 = client.query_one(&newest, &[]).unwrap().get(0);
        seen.resize(rows as usize, Instant::now());
        assert!(seen.last().unwrap_or(&started).elapsed() < PATIENCE, "rows stopped arriving");
        thread::sleep(READ_INTERVAL);
    }
    seen
}
