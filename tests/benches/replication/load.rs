//! A first load, timed from the first command until the target has its rows, its key and its index.

use capply_tests::database::Engine::Postgres;

use crate::built_in::{self, Subscription};
use crate::lab::{self, Lab, NO_BACKGROUND_WORK, Programs};
use crate::meter::Meter;
use crate::report::Report;
use crate::settings::{BUILT_IN, Settings};
use crate::workloads::{INDEX_ON_K, create_t, fill_t};

pub fn run(settings: &Settings) {
    let rows = settings.scaled(5_000_000);
    let mut report = Report::new(&format!("load: {rows} rows, with a key and an index"), 1);
    let lab = Lab::new(settings, NO_BACKGROUND_WORK);
    let source = lab.source(Postgres);
    source.run(&format!("{}; {}; {INDEX_ON_K}", create_t(), fill_t("0", rows)));
    lab::tidy(&source);
    built_in::publish(&source);

    for round in 0..=settings.runs {
        for contender in settings.contenders(round) {
            let target = lab.target(Postgres);
            lab.checkpoint();
            let meter = Meter::start(&lab);
            if contender == BUILT_IN {
                target.run(&format!("{}; {INDEX_ON_K}", create_t()));
                let subscription = Subscription::create(&source.url(), &target, true);
                subscription.start();
                let mut programs = Programs::default();
                programs.await_row(&target, "pg_subscription_rel WHERE srsubstate IN ('f', 's', 'r')");
                report.record(round, contender, meter.throughput(rows, &programs));
                subscription.remove();
            } else {
                let cli = lab.define_set(&source, &target);
                let mut programs = Programs::both(&cli);
                programs.await_row(&target, "ibmsnap_subs_membr WHERE member_state IN ('L', 'S')");
                report.record(round, contender, meter.throughput(rows, &programs));
                programs.stop();
                cli.run("remove SRC --yes");
            }
            assert_eq!(target.count("pg_indexes WHERE tablename = 't'"), 2);
            lab::verify(&source, &target);
        }
    }
    report.print();
}
