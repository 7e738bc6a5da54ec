//! What a choice of rows or columns costs, as a share of a plain member's rate on the same backlog.
//!
//! Each choice has its own source database, so that none pays for the old values that another needs. A slot reads the
//! whole server's log, so each backlog is written just before it is timed, with its Capture already past the others.

use capply_tests::database::Database;

use crate::backlog::{Lane, Track};
use crate::lab::{self, Lab, NO_BACKGROUND_WORK, Programs};
use crate::report::{Figures, Report};
use crate::settings::{CAPPLY, Settings};
use crate::workloads::Workload;

struct Choice {
    name: &'static str,
    options: &'static str,
    /// What the target must hold, as a query of the source.
    expected: &'static str,
}

const PLAIN: &str = "plain";

/// The filters pass over 99% of the rows, so that dropping rows wins them nothing.
const CHOICES: [Choice; 6] = [
    Choice { name: PLAIN, options: "", expected: "SELECT * FROM t" },
    Choice { name: "--where column", options: "--where `k >= 100`", expected: "SELECT * FROM t WHERE k >= 100" },
    Choice {
        name: "--where function",
        options: "--where `md5(short) NOT LIKE '00%'`",
        expected: "SELECT * FROM t WHERE md5(short) NOT LIKE '00%'",
    },
    Choice { name: "--compute", options: "--compute `gross=amount * 2`", expected: "SELECT *, amount * 2 FROM t" },
    Choice { name: "--skip deletes", options: "--skip deletes", expected: "SELECT * FROM t" },
    Choice {
        name: "--columns",
        options: "--columns id,k,amount,flag,short,long",
        expected: "SELECT id, k, amount, flag, short, long FROM t",
    },
];

pub fn run(settings: &Settings, workload: &Workload) {
    if !settings.includes(CAPPLY) {
        return;
    }
    let work = || (workload.work)(workload.engines.0, settings.scaled(workload.size));
    let lab = Lab::new(settings, NO_BACKGROUND_WORK);
    let mut runners: Vec<_> =
        CHOICES.iter().map(|choice| Runner::new(choice, Track::new(&lab, workload, work()))).collect();
    let mut results = Vec::new();
    for round in 0..=settings.runs {
        results.extend(runners.iter().map(|runner| (round, runner.choice.name, runner.race(&lab, round))));
        runners.rotate_left(1);
    }
    let size = format!("{} transactions of {} row changes", work().transactions, work().rows_each);
    for (at, measure) in ["end to end", "Apply only"].into_iter().enumerate() {
        let mut report = Report::new(&format!("{}, {measure}: {size}", workload.name), 1).against(PLAIN);
        for (round, name, figures) in &results {
            report.record(*round, name, figures[at].clone());
        }
        report.print();
    }
}

struct Runner<'a> {
    choice: &'a Choice,
    track: Track<'a>,
    /// The second starts once the first has had the CD tables filled.
    lanes: [Lane; 2],
}

impl<'a> Runner<'a> {
    fn new(choice: &'a Choice, track: Track<'a>) -> Self {
        let member = format!("t {}", choice.options);
        let lanes = ["FIRST", "SECOND"].map(|name| track.capply_lane(name, &[&member, "marker"]));
        Self { choice, track, lanes }
    }

    /// The figures end to end, and of Apply alone.
    fn race(&self, lab: &Lab, round: u64) -> [Figures; 2] {
        let Self { choice, track, lanes } = self;
        let targets = || lanes.iter().flat_map(|lane| &lane.targets);
        track.source.run(&track.work.reset);
        lanes.iter().for_each(Lane::catch_up);
        targets().chain([&track.source]).for_each(lab::tidy);
        lab.checkpoint();
        // Takes Capture past all of the above, which is no part of the backlog.
        lanes.iter().for_each(Lane::catch_up);
        track.write_backlog(round);

        let [first, second] = lanes;
        let figures = [
            track.time(round, &first.targets, || Programs::both(&first.cli)),
            track.time(round, &second.targets, || Programs::apply(&second.cli)),
        ];
        let expected = digest(&track.source, choice.expected);
        for target in targets() {
            assert_eq!(digest(target, "SELECT * FROM t"), expected, "the target of {} differs", choice.name);
        }
        lanes.iter().for_each(|lane| lane.cli.status().assert_clean());
        figures
    }
}

fn digest(database: &Database, query: &str) -> String {
    database.line(&format!("SELECT count(*), sum(hashtextextended(chosen::text, 0)) FROM ({query}) chosen"))
}
