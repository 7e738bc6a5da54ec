//! Where a load meets the change stream. The tables are keyless, so a row lost or doubled cannot be mended unseen.

use std::thread;

use capply_tests::poll::{PATIENCE, eventually, holds_within};
use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::crashes::{LOAD_POINTS, named};
use crate::scenario::{ALL, FROM_PG, PG_TO_PG, Suite};

const SCHEMA: &str = "CREATE TABLE n(a integer); INSERT INTO n VALUES (1), (2);
    CREATE TABLE t(id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 1), (2, 2)";

pub fn add(suite: &mut Suite) {
    let apart = FROM_PG.on_separate_servers();
    suite.add_each(ALL, source_changes_at, named(LOAD_POINTS));
    suite.add(ALL, capture_runs_ahead_of_the_load);
    suite.add(apart, key_changes_between_the_slices_of_a_large_load);
    suite.add(apart, writer_is_open_when_the_load_starts);
    suite.add(apart, writer_commits_after_the_snapshot);
    suite.add(PG_TO_PG.with_source_settings(&[]), commit_is_logged_but_not_yet_visible);
    suite.add_each(
        apart,
        statement_needs_the_table_being_loaded,
        [("rewrite", "VACUUM FULL n"), ("truncate", "TRUNCATE n; INSERT INTO n VALUES (5)")],
    );
}

fn prepare(rig: &Rig) {
    rig.source.run(SCHEMA);
    rig.define("n t");
}

#[track_caller]
fn assert_joined(rig: &Rig) {
    rig.catch_up();
    rig.assert_converged();
    rig.change("INSERT INTO n VALUES (1); UPDATE t SET v = 0");
}

fn source_changes_at(rig: &mut Rig, point: &str) {
    prepare(rig);
    let load = rig.cli.pause_at(point, APPLY_ONCE);
    rig.source.run(
        "INSERT INTO n VALUES (1); DELETE FROM n WHERE a = 2;
         UPDATE t SET id = 3 WHERE id = 2; DELETE FROM t WHERE id = 1",
    );
    load.resume().finish().succeeds();
    assert_joined(rig);
}

/// The snapshot holds a row whose insert and delete are both in the CD table, where they would cancel.
fn capture_runs_ahead_of_the_load(rig: &mut Rig) {
    rig.source.run(SCHEMA);
    rig.define("t");
    let _early = rig.add_target("EARLY", "t");
    rig.cli.run("apply --qual EARLY --once");
    rig.source.run("INSERT INTO t VALUES (7, 7)");
    rig.capture();
    let load = rig.cli.pause_at("load.after_snapshot", "apply --qual CAPPLY --once");
    rig.source.run("DELETE FROM t WHERE id = 7; INSERT INTO t VALUES (8, 8)");
    rig.capture();
    rig.capture();
    load.resume().finish().succeeds();
    rig.sync();
    rig.assert_table_equal("t");
    rig.cli.status().assert_clean();
}

/// The change carries no big value, so the row must have been loaded under its old key.
fn key_changes_between_the_slices_of_a_large_load(rig: &mut Rig) {
    rig.source.run(
        "CREATE TABLE t(id int PRIMARY KEY, pad text, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
         INSERT INTO t SELECT i, repeat('p', 300), CASE WHEN i IN (1, 50000) THEN repeat(i::text, 9000) END
         FROM generate_series(1, 50000) i; ANALYZE",
    );
    rig.define("t");
    let load = rig.cli.pause_at("load.after_snapshot", APPLY_ONCE);
    rig.source.run("UPDATE t SET id = 0 WHERE id = 50000; UPDATE t SET id = 50001 WHERE id = 1");
    load.resume().finish().succeeds();
    rig.catch_up();
    rig.assert_converged();
}

/// The writer began before the table joined the publication, so its first row may be in no stream.
fn writer_is_open_when_the_load_starts(rig: &mut Rig) {
    rig.replicate_t();
    rig.source.run("CREATE TABLE n(a integer); ALTER TABLE n REPLICA IDENTITY FULL");
    let signals = || rig.source.number("SELECT count(*) FROM ibmsnap_signal WHERE signal_state = 'P'");
    let mut writer = rig.source.begin_with("INSERT INTO n VALUES (1)");
    thread::scope(|scope| {
        let joining = scope.spawn(|| {
            rig.cli.run("member add S1 n");
            rig.apply();
        });
        eventually("the load has signalled", || signals() > 0 || joining.is_finished());
        // An open writer must not keep others waiting on our account.
        rig.source.run("SET lock_timeout = '10s'; INSERT INTO n VALUES (2)");
        writer.run("INSERT INTO n VALUES (3); COMMIT");
        joining.join().expect("the table joins the set");
    });
    assert_joined(rig);
}

fn writer_commits_after_the_snapshot(rig: &mut Rig) {
    rig.source.run(SCHEMA);
    rig.define("n");
    let load = rig.cli.pause_at("load.after_snapshot", APPLY_ONCE);
    let mut writer = rig.source.begin_with("INSERT INTO n VALUES (3)");
    rig.source.run("INSERT INTO n VALUES (4)");
    load.resume().finish().succeeds();
    rig.sync();
    writer.run("COMMIT");
    rig.sync();
    rig.assert_table_equal("n");
}

/// A commit that waits for a synchronous standby is decoded before any snapshot sees it.
fn commit_is_logged_but_not_yet_visible(rig: &mut Rig) {
    rig.source.run(SCHEMA);
    rig.define("n t");
    rig.source.run(&format!("ALTER DATABASE {} SET synchronous_commit = local", rig.source.name));
    let require_standby = |name: &str| {
        rig.source.run(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'"));
        rig.source.run("SELECT pg_reload_conf()");
    };
    let load = rig.cli.pause_at("load.before_signal", APPLY_ONCE);
    require_standby("absent");
    thread::scope(|scope| {
        let is_stalled = || rig.source.count("pg_stat_activity WHERE wait_event = 'SyncRep'") > 0;
        eventually("a commit waits for the standby", || {
            // Commits pass until the setting has reached the server's processes.
            let insert = "SET synchronous_commit = on; INSERT INTO n VALUES (3)";
            let writer = scope.spawn(|| rig.source.run(insert));
            eventually("the commit ends or stalls", || writer.is_finished() || is_stalled());
            is_stalled()
        });
        let mut load = load.resume();
        let has_signalled = || rig.source.count("ibmsnap_signal") > 0 || !load.is_running();
        let signalled = holds_within(PATIENCE, has_signalled);
        require_standby("");
        assert!(signalled, "the load never signalled");
        load.finish().succeeds();
    });
    assert_joined(rig);
}

/// The statement must not queue behind the load, and the load's older snapshot must not see an empty table.
fn statement_needs_the_table_being_loaded(rig: &mut Rig, statement: &str) {
    rig.source.run(SCHEMA);
    rig.define("n");
    let load = rig.cli.pause_at("load.after_snapshot", "apply");
    rig.source.run(statement);
    let _programs = (load.resume(), rig.cli.spawn("capture SRC"));
    eventually("status is healthy", || rig.cli.status().is_healthy());
    rig.wait();
    rig.assert_table_equal("n");
}
