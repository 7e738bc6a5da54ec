//! A crash on each side of every commit. A keyless table shows any change that is lost or applied twice.

use capply_tests::database::{Database, series};
use capply_tests::rig::{APPLY_ONCE, CAPTURE_ONCE, Rig};

use crate::scenario::{ALL, FROM_PG, PG_TO_PG, Suite, TO_PG};

const SCHEMA: &str =
    "CREATE TABLE t(id integer PRIMARY KEY, v integer); CREATE INDEX t_v ON t(v); CREATE TABLE n(a integer);
    INSERT INTO t VALUES (1, 0); INSERT INTO n VALUES (1), (1)";
const WRITES: &str =
    "INSERT INTO t SELECT max(id) + 1, 0 FROM t; UPDATE t SET v = v + 1; INSERT INTO n VALUES (1), (2)";

pub const LOAD_POINTS: [&str; 8] = [
    "load.before_signal",
    "load.after_signal",
    "load.after_snapshot",
    "load.before_rows_commit",
    "load.after_rows_commit",
    "load.before_indexes",
    "load.before_commit",
    "load.after_commit",
];

pub fn named<const N: usize>(points: [&'static str; N]) -> [(&'static str, &'static str); N] {
    points.map(|point| (point, point))
}

pub fn add(suite: &mut Suite) {
    let apply_points = [
        "apply.before_read",
        "apply.before_commit",
        "apply.after_commit",
        "report.before_commit",
        "report.after_commit",
    ];
    suite.add_each(ALL, capture_dies, named(["capture.before_commit", "capture.after_commit"]));
    suite.add_each(ALL, pruning_dies, named(["prune.before_commit", "prune.after_commit"]));
    suite.add_each(ALL, apply_dies, named(apply_points));
    suite.add_each(ALL, load_dies, named(LOAD_POINTS));
    suite.add(ALL, apply_dies_between_target_and_control_database);
    suite.add(FROM_PG, capture_dies_inside_a_large_transaction);
    suite.add(TO_PG.on_separate_servers(), target_with_lazy_commits_crashes);
    suite.add(PG_TO_PG.on_separate_servers(), source_with_lazy_commits_crashes);
}

fn capture_dies(rig: &mut Rig, point: &str) {
    rig.replicate(SCHEMA);
    rig.source.run(WRITES);
    rig.cli.crash_at(point, CAPTURE_ONCE);
    rig.apply();
    rig.change(WRITES);
}

fn pruning_dies(rig: &mut Rig, point: &str) {
    rig.replicate(SCHEMA);
    rig.change(WRITES);
    rig.source.run(WRITES);
    rig.cli.crash_at(point, CAPTURE_ONCE);
    rig.apply();
    rig.change(WRITES);
}

fn apply_dies(rig: &mut Rig, point: &str) {
    rig.replicate(SCHEMA);
    rig.source.run(WRITES);
    rig.capture();
    rig.cli.crash_at(point, APPLY_ONCE);
    rig.change(WRITES);
}

fn apply_dies_between_target_and_control_database(rig: &mut Rig) {
    rig.cli = rig.cli.with_control("SRC");
    apply_dies(rig, "apply.after_commit");
}

fn load_dies(rig: &mut Rig, point: &str) {
    rig.source.run(SCHEMA);
    rig.define("t n");
    rig.cli.crash_at(point, APPLY_ONCE);
    rig.source.run(WRITES);
    rig.catch_up();
    rig.assert_converged();
    rig.change(WRITES);
}

fn capture_dies_inside_a_large_transaction(rig: &mut Rig) {
    rig.replicate(SCHEMA);
    rig.source.run(&format!("INSERT INTO n SELECT i FROM {}", series(1, 150_000)));
    rig.cli.crash_at("capture.after_piece", CAPTURE_ONCE);
    rig.apply();
    assert_eq!(rig.target.count("n"), 2, "a part of a transaction was applied");
    rig.change(WRITES);
}

/// Commits return before they are durable, and stay so until something else flushes the log.
fn make_commits_lazy(database: &Database) {
    database.run(&format!("ALTER DATABASE {} SET synchronous_commit = off", database.name));
}

fn target_with_lazy_commits_crashes(rig: &mut Rig) {
    make_commits_lazy(&rig.target);
    rig.replicate(SCHEMA);
    rig.source.run(WRITES);
    rig.sync();
    rig.target.server().crash();
    rig.capture();
    rig.target.server().start();
    rig.change(WRITES);
}

fn source_with_lazy_commits_crashes(rig: &mut Rig) {
    make_commits_lazy(&rig.source);
    rig.replicate(SCHEMA);
    rig.source.run(WRITES);
    rig.sync();
    rig.source.server().crash();
    rig.source.server().start();
    rig.change(WRITES);
}
