//! What a kind of target, a policy or lanes cost or gain, against a plain copy of the same backlog.
//!
//! Each is timed as `apply --once` on full CD tables, from its start to its end.

use capply_tests::cli::Cli;
use capply_tests::database::{Database, Engine};

use crate::backlog::Track;
use crate::lab::{self, Lab, NO_BACKGROUND_WORK, Programs};
use crate::meter::Meter;
use crate::report::Report;
use crate::settings::{CAPPLY, Settings};
use crate::workloads::Workload;

struct Feature {
    name: &'static str,
    /// Set for a folder of files.
    format: Option<&'static str>,
    set: &'static str,
    member: &'static str,
    on_target: &'static str,
}

const PLAIN: Feature = Feature { name: "plain", format: None, set: "", member: "", on_target: "" };
const REFUSAL: &str = "ALTER TABLE t ADD CHECK (id % 10000 <> 5000)";
const WAIT: &str = "CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.001); RETURN NULL; END';
    CREATE TRIGGER wait AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION wait(); ALTER TABLE t ENABLE ALWAYS TRIGGER wait";
const DETECTING: Feature = Feature { name: "--on-conflict", member: "--on-conflict source-wins", ..PLAIN };

fn features(workload: &Workload) -> &'static [Feature] {
    match workload.name {
        "features-bulk" => &[
            PLAIN,
            Feature { name: "audit", member: "--kind audit", ..PLAIN },
            Feature { name: "CSV", format: Some("csv"), ..PLAIN },
            Feature { name: "JSON Lines", format: Some("jsonl"), ..PLAIN },
            Feature { name: "skip-row", set: "--on-error skip-row", on_target: REFUSAL, ..PLAIN },
            Feature { name: "skip-transaction", set: "--on-error skip-transaction", on_target: REFUSAL, ..PLAIN },
            DETECTING,
        ],
        "features-lanes" => &[
            Feature { on_target: WAIT, ..PLAIN },
            Feature { name: "--lanes 4", set: "--lanes 4", on_target: WAIT, ..PLAIN },
        ],
        _ => &[PLAIN, DETECTING],
    }
}

pub fn run(settings: &Settings, workload: &Workload) {
    if !settings.includes(CAPPLY) {
        return;
    }
    let (lab, work) =
        (Lab::new(settings, NO_BACKGROUND_WORK), || (workload.work)(Engine::Postgres, settings.scaled(workload.size)));
    let mut report = Report::new(
        &format!("{}: {} transactions of {} row changes", workload.name, work().transactions, work().rows_each),
        1,
    )
    .against(PLAIN.name);
    let runners: Vec<_> = features(workload)
        .iter()
        .map(|feature| Runner::new(&lab, feature, Track::new(&lab, workload, work())))
        .collect();
    for round in 0..=settings.runs {
        for Runner { feature, track, target, cli } in &runners {
            let catch_up = || ["capture SRC --once", "apply --once"].map(|command| cli.run(command));
            track.source.run(&track.work.reset);
            catch_up();
            if feature.member.contains("audit") {
                target.run("TRUNCATE t");
            }
            [&track.source, target].into_iter().for_each(lab::tidy);
            catch_up();
            track.write_backlog(round);
            cli.run("capture SRC --once");
            lab.checkpoint();
            let (meter, rows) = (Meter::start(&lab), track.work.transactions * track.work.rows_each);
            cli.run("apply --once");
            report.record(round, feature.name, meter.throughput(rows, &Programs::default()));
            assert_eq!(
                arrived(feature, cli, target),
                if track.work.reset.is_empty() { track.source.count("t") as u64 } else { rows },
                "{}",
                feature.name
            );
        }
    }
    report.print();
}

struct Runner<'a> {
    feature: &'a Feature,
    track: Track<'a>,
    target: Database,
    cli: Cli,
}

impl<'a> Runner<'a> {
    fn new(lab: &Lab, feature: &'a Feature, track: Track<'a>) -> Self {
        let target = lab.target(Engine::Postgres);
        let files = feature.format.map(|format| format!("file:{}?format={format}", lab.cli.path(format).display()));
        let cli = lab
            .cli
            .with_server("SRC", &track.source.url())
            .with_server("CONTROL", &target.url())
            .with_control("CONTROL");
        let cli = cli.with_server("TGT", &files.unwrap_or(target.url()));
        cli.run(&format!("set create S1 --source SRC --target TGT {}", feature.set));
        cli.run(&format!("member add S1 t {}", feature.member));
        cli.run("apply --once");
        target.run(feature.on_target);
        Self { feature, track, target, cli }
    }
}

/// The rows that were written or put aside. Files are then taken away, as their reader would.
fn arrived(feature: &Feature, cli: &Cli, target: &Database) -> u64 {
    let Some(format) = feature.format else { return (target.count("t") + target.count("capply_rejected")) as u64 };
    let take = |path: std::path::PathBuf| {
        let text = std::fs::read_to_string(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        text.lines().filter(|line| line.contains(r#""I""#)).count() as u64
    };
    std::fs::read_dir(cli.path(format).join("t")).unwrap().map(|entry| take(entry.unwrap().path())).sum()
}
