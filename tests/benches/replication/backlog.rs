//! A race to replicate one backlog, timed from a contender's start until the backlog's last row shows on its target.
//!
//! Each round writes one backlog while all contenders are stopped, and they take turns on it. Capture's own writes
//! follow the last row in the log, and built-in gets a new slot each round, so it is never timed reading them.

use capply_tests::cli::Cli;
use capply_tests::database::Database;
use capply_tests::proxy;

use crate::built_in::{self, Subscription};
use crate::lab::{self, Lab, NO_BACKGROUND_WORK, Programs};
use crate::meter::Meter;
use crate::report::{Figures, Report};
use crate::settings::{BUILT_IN, CAPPLY, Settings};
use crate::workloads::{Distant, Sizes, Work, Workload};

const MARKER: &str = "CREATE TABLE marker(round integer PRIMARY KEY)";
const STRIDES: [u64; 6] = [611_953, 350_377, 746_773, 224_737, 882_377, 479_909];

pub fn run(settings: &Settings, workload: &Workload) {
    let size = settings.scaled(workload.size);
    let report = race(settings, workload, size);
    if workload.sizes == Sizes::AlsoTenfold {
        race(settings, workload, size * 10).print_growth_from(&report);
    }
}

fn race(settings: &Settings, workload: &Workload, size: u64) -> Report {
    let work = (workload.work)(workload.engines.0, size);
    let title = format!("{}: {} transactions of {} row changes", workload.name, work.transactions, work.rows_each);
    let mut report = Report::new(&title, 1);
    let lab = Lab::new(settings, NO_BACKGROUND_WORK);
    let track = Track::new(&lab, workload, work);
    let built_in = (workload.has_built_in && settings.includes(BUILT_IN)).then(|| {
        built_in::publish(&track.source);
        track.targets(true)
    });
    // Both read one Capture's CD tables. The second starts once the first has had them filled.
    let capply =
        settings.includes(CAPPLY).then(|| [track.capply_lane("FIRST", &["*"]), track.capply_lane("SECOND", &["*"])]);
    let capply_lanes = || capply.iter().flatten();

    for round in if workload.sizes == Sizes::SingleRun { 1..=1 } else { 0..=settings.runs } {
        for database in built_in.iter().flatten().chain([&track.source]) {
            database.run(&track.work.reset);
        }
        capply_lanes().for_each(Lane::catch_up);
        let targets = built_in.iter().flatten().chain(capply_lanes().flat_map(|lane| &lane.targets));
        targets.chain([&track.source]).for_each(lab::tidy);
        lab.checkpoint();
        // Takes Capture past all of the above, which is no part of the backlog.
        capply_lanes().for_each(Lane::catch_up);
        let mut subscriptions: Vec<_> = built_in
            .iter()
            .flatten()
            .map(|target| Subscription::create(&track.built_in_source_url, target, false))
            .collect();
        track.write_backlog(round);

        for contender in settings.contenders(round) {
            match (contender, &built_in, &capply) {
                (BUILT_IN, Some(targets), _) => {
                    let figures = track.time(round, targets, || {
                        subscriptions.iter().for_each(Subscription::start);
                        Programs::default()
                    });
                    subscriptions.drain(..).for_each(Subscription::remove);
                    report.record(round, BUILT_IN, figures);
                }
                (CAPPLY, _, Some([first, second])) => {
                    report.record(
                        round,
                        "capply end to end",
                        track.time(round, &first.targets, || Programs::both(&first.cli)),
                    );
                    report.record(
                        round,
                        "capply Apply only",
                        track.time(round, &second.targets, || Programs::apply(&second.cli)),
                    );
                }
                _ => {}
            }
        }
        for target in built_in.iter().flatten().chain(capply_lanes().flat_map(|lane| &lane.targets)) {
            lab::verify(&track.source, target);
        }
        capply_lanes().for_each(|lane| lane.cli.status().assert_clean());
    }
    report.print();
    report
}

/// What the contenders share.
pub struct Track<'a> {
    lab: &'a Lab,
    workload: &'a Workload,
    pub work: Work,
    pub source: Database,
    /// Built-in applies inside the target's server, so any distance lies on its link to the source.
    built_in_source_url: String,
}

/// Sets with their own targets and control database, and so with an Apply of their own.
pub struct Lane {
    pub cli: Cli,
    pub targets: Vec<Database>,
}

impl Lane {
    pub fn catch_up(&self) {
        self.cli.run("capture SRC --once");
        self.cli.run("apply --once");
    }
}

impl<'a> Track<'a> {
    pub fn new(lab: &'a Lab, workload: &'a Workload, work: Work) -> Self {
        let source = lab.source(workload.engines.0);
        source.run(&format!("{MARKER}; {}", work.schema));
        let built_in_source_url = url(&source, workload.distant != Distant::Neither);
        Self { lab, workload, work, source, built_in_source_url }
    }

    pub fn targets(&self, with_tables: bool) -> Vec<Database> {
        let targets: Vec<_> = (0..self.workload.sets).map(|_| self.lab.target(self.workload.engines.1)).collect();
        for target in targets.iter().filter(|_| with_tables) {
            target.run(&format!("{MARKER}; {}", self.work.schema));
        }
        targets
    }

    /// Each of `members` is what follows the set's name in a `member add`.
    pub fn capply_lane(&self, name: &str, members: &[&str]) -> Lane {
        let Workload { distant, mode, premade_target, by_triggers, through_odbc, .. } = *self.workload;
        let targets = self.targets(premade_target);
        let mut cli = self.lab.cli.with_server("SRC", &url(&self.source, distant == Distant::Source));
        cli = cli.with_control(&format!("{name}0")).allowing_triggers(by_triggers);
        for (at, target) in targets.iter().enumerate() {
            let set = format!("{name}{at}");
            cli = cli.with_server(
                &set,
                &if through_odbc { target.odbc_url() } else { url(target, distant == Distant::Target) },
            );
            cli.run(&format!("set create {set} --source SRC --target {set} --qual {name} --mode {mode}"));
            for member in members {
                cli.run(&format!("member add {set} {member}"));
            }
        }
        cli.run("apply --once");
        Lane { cli, targets }
    }

    pub fn write_backlog(&self, round: u64) {
        let transactions = self.work.transactions;
        let transaction =
            self.work.transaction.replace(":stride", &STRIDES[round as usize % STRIDES.len()].to_string());
        let mut session = self.source.connect();
        if self.source.is_postgres() {
            let body = transaction.replace(":n", "turn");
            session.run("SET synchronous_commit = off");
            session.run(&format!("DO $$ BEGIN FOR turn IN 1..{transactions} LOOP {body}; COMMIT; END LOOP; END $$"));
            session.run("SET synchronous_commit = on");
        } else {
            (1..=transactions).for_each(|turn| session.transaction(&transaction.replace(":n", &turn.to_string())));
        }
        session.transaction(&format!("INSERT INTO marker VALUES ({round})"));
    }

    pub fn time(&self, round: u64, targets: &[Database], start: impl FnOnce() -> Programs) -> Figures {
        self.lab.checkpoint();
        let meter = Meter::start(self.lab);
        let mut programs = start();
        for target in targets {
            programs.await_row(target, &format!("marker WHERE round = {round}"));
        }
        let figures = meter.throughput(self.work.transactions * self.work.rows_each * targets.len() as u64, &programs);
        programs.stop();
        figures
    }
}

fn url(database: &Database, is_distant: bool) -> String {
    if is_distant { database.url_through("postgres", proxy::delaying(database.server().port)) } else { database.url() }
}
