//! Comparing and refreshing a large table, against loading it.

use capply_tests::database::Engine::Postgres;
use capply_tests::process::Process;
use std::time::Duration;

use crate::lab::{self, Lab, NO_BACKGROUND_WORK};
use crate::meter::{self, Meter};
use crate::report::{Figures, Report};
use crate::settings::Settings;
use crate::workloads::{INDEX_ON_K, create_t, fill_t};

const LOAD: &str = "load";

pub fn run(settings: &Settings) {
    let (lab, rows) = (Lab::new(settings, NO_BACKGROUND_WORK), settings.scaled(5_000_000));
    let (source, target) = (lab.source(Postgres), lab.target(Postgres));
    source.run(&format!("{}; {}; {INDEX_ON_K}", create_t(), fill_t("0", rows)));
    lab::tidy(&source);
    let (cli, mut report) =
        (lab.define_set(&source, &target), Report::new(&format!("compare: {rows} rows"), 3).against(LOAD));
    for round in 1..=settings.runs {
        target.run("TRUNCATE t");
        cli.run("refresh SRC t");
        let mut time = |name, command| {
            report.record(round, name, measure(&lab, || cli.spawn(command)));
            cli.run("capture SRC --once");
            cli.run("apply --once");
        };
        time(LOAD, "apply --once");
        lab::tidy(&target);
        time("compare, equal", "compare");
        target.run("UPDATE t SET k = -1 WHERE id % 10000 = 0");
        cli.run("refresh SRC t");
        time("refresh, 0.01% off", "apply --once");
        target.run("UPDATE t SET k = -1 WHERE id % 10000 = 0");
        time("repair, 0.01% off", "compare --repair");
        lab::verify(&source, &target);
    }
    report.print();
}

fn measure(lab: &Lab, start: impl FnOnce() -> Process) -> Figures {
    lab.checkpoint();
    let (sent, meter, mut process, mut peak) = (loopback_bytes(), Meter::start(lab), start(), 0.0_f64);
    while process.is_running() {
        peak = peak.max(meter::try_megabytes(process.id(), "VmHWM").unwrap_or(0.0));
        std::thread::sleep(Duration::from_millis(10));
    }
    let figures = [("seconds", meter.seconds()), ("MB moved", (loopback_bytes() - sent) / 1e6), ("peak MB", peak)];
    process.finish().succeeds();
    figures.map(|(name, value)| (name.to_owned(), value)).into()
}

fn loopback_bytes() -> f64 {
    let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
    let received = devices.lines().find_map(|line| line.trim_start().strip_prefix("lo:")?.split_whitespace().next());
    received.unwrap().parse().unwrap()
}
