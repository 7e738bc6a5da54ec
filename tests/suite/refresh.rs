//! Loading a table again while the rest of its set goes on.

use capply_tests::database::series;
use capply_tests::poll::eventually;
use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::choice::{T, alter, assert_rows, send, subscribe};
use crate::scenario::{ALL, BUT_DB2, FROM_PG, PG_TO_PG, SAME_ENGINE, Suite, TO_PG};

const TABLES: &str = "CREATE TABLE t(id integer PRIMARY KEY, v integer); CREATE TABLE n(v integer);
    CREATE TABLE other(id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 10), (2, 20); INSERT INTO n VALUES (1), (1)";

pub fn add(suite: &mut Suite) {
    suite.add_each(ALL, other_members_flow_during, [("refresh", "refresh SRC t"), ("addition", "member add S1 late")]);
    suite.add(TO_PG, killed_refresh_costs_the_others_nothing);
    suite.add(SAME_ENGINE, request_in_the_log_reaches_every_set);
    suite.add(SAME_ENGINE, blocked_set_is_passed_over);
    suite.add_each(SAME_ENGINE, nulled_synchpoint_forces_a_refresh, [("of_the_member", true), ("of_the_set", false)]);
    suite.add(BUT_DB2, large_refresh_commits_in_slices_and_resumes);
    suite.add(FROM_PG, killed_first_load_keeps_its_rows);
    suite.add(PG_TO_PG, new_mask_leaves_no_old_value_behind);
    suite.add(PG_TO_PG, grants_views_and_foreign_keys_survive);
    suite.add(TO_PG, unique_values_that_cross_slices_are_replaced_at_once);
    suite.add(SAME_ENGINE, gap_is_mended_when_the_set_asks);
    suite.add(PG_TO_PG, stopped_registration_is_renewed_when_the_set_asks);
    suite.add(SAME_ENGINE, status_counts_down_to_a_gap_and_a_hold_prevents_it);
}

fn other_members_flow_during(rig: &mut Rig, command: &str) {
    rig.replicate(TABLES);
    rig.source.run("CREATE TABLE late(id integer PRIMARY KEY); INSERT INTO late VALUES (1)");
    if command.starts_with("refresh") {
        rig.cli.run("member add S1 late");
        rig.catch_up();
        rig.target.run("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (9, 9)");
    }
    rig.cli.run(command);
    let (capture, apply) = (rig.cli.spawn("capture SRC"), rig.cli.pause_at("load.after_snapshot", "apply"));
    for turn in 2..5 {
        rig.source.transaction(&format!(
            "UPDATE t SET v = v + 1; INSERT INTO late VALUES ({turn}); INSERT INTO n VALUES (1); INSERT INTO other VALUES ({turn}, 0)"
        ));
        rig.target.await_row(&format!("other WHERE id = {turn}"));
    }
    let apply = apply.resume();
    rig.source.transaction("DELETE FROM other WHERE id = 2; INSERT INTO n VALUES (2); DELETE FROM late WHERE id = 2");
    rig.await_recovery();
    apply.terminate();
    capture.terminate();
}

fn killed_refresh_costs_the_others_nothing(rig: &mut Rig) {
    rig.replicate(TABLES);
    let capture = rig.cli.spawn("capture SRC");
    for (turn, point) in ["load.before_commit", "load.after_commit"].into_iter().enumerate() {
        rig.target.run("DELETE FROM t WHERE id = 1");
        rig.cli.run("refresh SRC t");
        rig.source.transaction(&format!(
            "UPDATE t SET v = v + 1; INSERT INTO n VALUES (1); INSERT INTO other VALUES ({turn}, 0)"
        ));
        let apply = rig.cli.pause_at(point, "apply");
        if turn == 0 {
            rig.target.await_row("other");
        }
        apply.process.kill();
    }
    let apply = rig.cli.spawn("apply");
    rig.await_recovery();
    apply.terminate();
    capture.terminate();
}

fn answers(rig: &Rig) -> Vec<String> {
    rig.source.lines("SELECT set_name, status, description FROM capply_refresh WHERE status IS NOT NULL ORDER BY 1, 3")
}

fn request_in_the_log_reaches_every_set(rig: &mut Rig) {
    rig.replicate(TABLES);
    let second = rig.add_target("S2", "t");
    let programs = rig.start();
    rig.wait();
    [&rig.target, &second].iter().for_each(|target| target.run("DELETE FROM t"));
    rig.source.run("INSERT INTO capply_refresh(source_table, description) VALUES ('T', 'ticket 7')");
    eventually("both have answered", || answers(rig) == ["S1|done|ticket 7", "S2|done|ticket 7"]);
    rig.await_recovery();
    assert_eq!(second.count("t"), 2);
    assert_eq!(rig.source.count("capply_refresh WHERE ended >= started AND rows_done = 2"), 2);
    programs.stop();
    rig.catch_up();
    assert_eq!(rig.target.count("ibmsnap_applytrail WHERE full_refresh = 'Y'"), 4, "a request was answered twice");
}

fn blocked_set_is_passed_over(rig: &mut Rig) {
    rig.replicate(TABLES);
    rig.target.run("DELETE FROM t");
    rig.cli.run("set alter S1 --refresh block");
    rig.cli.run("refresh SRC t --comment first").mentions(&["blocks"]);
    rig.source.run("INSERT INTO capply_refresh(source_table, description) VALUES ('t', 'second')");
    rig.catch_up();
    rig.cli.run("set alter S1 --refresh allow");
    rig.catch_up();
    assert_eq!(rig.target.count("t"), 0);
    rig.cli.run("refresh SRC t --comment third");
    rig.catch_up();
    rig.assert_converged();
    assert_eq!(answers(rig), ["S1|blocked|first", "S1|blocked|second", "S1|done|third"]);
}

fn nulled_synchpoint_forces_a_refresh(rig: &mut Rig, is_at_source: bool) {
    rig.replicate(TABLES);
    rig.target.run("DELETE FROM t");
    if is_at_source {
        rig.source.run("UPDATE ibmsnap_pruncntl SET synchpoint = NULL, synchtime = NULL WHERE source_table = 't'");
    } else {
        rig.target.run("UPDATE ibmsnap_subs_set SET synchpoint = NULL, synchtime = NULL, lastsuccess = NULL");
    }
    rig.catch_up();
    rig.assert_converged();
}

fn large_table(rows: u64) -> String {
    format!(
        "CREATE TABLE t(id integer PRIMARY KEY NOT NULL, v integer); INSERT INTO t SELECT i, i FROM {}; ANALYZE",
        series(1, rows)
    )
}

fn large_refresh_commits_in_slices_and_resumes(rig: &mut Rig) {
    rig.replicate(&large_table(120_000));
    rig.target.run("UPDATE t SET v = 0");
    rig.cli.run("refresh SRC t");
    let mut mended = 0;
    for _ in 0..2 {
        rig.cli.crash_at("load.after_slice", APPLY_ONCE);
        let now = rig.target.count("t WHERE v <> 0");
        assert!(now > mended && rig.target.count("t") == 120_000, "{now} rows are mended, after {mended}");
        mended = now;
        rig.source.run("UPDATE t SET v = v + 1 WHERE id < 10");
    }
    rig.source.run("DELETE FROM t WHERE id = 3");
    rig.catch_up();
    rig.assert_converged();
}

fn killed_first_load_keeps_its_rows(rig: &mut Rig) {
    rig.source.run(&large_table(600_000));
    rig.define("t");
    rig.cli.crash_at("load.after_rows_commit", APPLY_ONCE);
    let mark = rig.target.pick("xmin::text", "rowid");
    let (sample, before) = (
        format!("SELECT id, {mark} FROM t WHERE id = {}", rig.target.number("SELECT max(id) FROM t")),
        rig.target.count("t"),
    );
    let stored = rig.target.line(&sample);
    assert!(before > 0);
    rig.source.run("DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (0, 0)");
    rig.catch_up();
    rig.assert_converged();
    assert_eq!(rig.target.line(&sample), stored, "a row was written again");
}

fn grants_views_and_foreign_keys_survive(rig: &mut Rig) {
    rig.replicate(TABLES);
    rig.target.run(
        "CREATE VIEW w AS SELECT * FROM t; GRANT SELECT ON t TO PUBLIC; UPDATE t SET v = 0;
         CREATE TABLE mine(t integer REFERENCES t ON DELETE CASCADE); INSERT INTO mine VALUES (1)",
    );
    rig.cli.run("set alter S1 --fire-triggers");
    rig.cli.run("refresh SRC t");
    rig.catch_up();
    rig.assert_converged();
    assert_eq!(
        rig.target
            .line("SELECT count(*), has_table_privilege('public', 't', 'SELECT')::text FROM w JOIN mine ON t = id"),
        "1|true"
    );
}

fn unique_values_that_cross_slices_are_replaced_at_once(rig: &mut Rig) {
    rig.replicate("CREATE TABLE t(id integer PRIMARY KEY, u integer UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2)");
    rig.target.run("UPDATE t SET u = -u; UPDATE t SET u = 3 + u");
    rig.cli.run("refresh SRC t");
    rig.catch_up();
    rig.assert_converged();
}

fn gap_is_mended_when_the_set_asks(rig: &mut Rig) {
    rig.replicate(TABLES);
    rig.cli.run("set alter S1 --on-gap refresh");
    rig.source.run("DELETE FROM t WHERE id = 1");
    rig.cli.run("capture SRC --cold --once");
    let programs = rig.start();
    rig.await_recovery();
    assert!(
        answers(rig).iter().all(|answer| answer.starts_with("S1|done|gap")) && !answers(rig).is_empty(),
        "{:?}",
        answers(rig)
    );
    programs.stop();
}

fn stopped_registration_is_renewed_when_the_set_asks(rig: &mut Rig) {
    rig.replicate(TABLES);
    rig.cli.run("set alter S1 --on-gap refresh");
    let programs = rig.start();
    rig.source.run("ALTER TABLE t ALTER v TYPE integer USING v * 100");
    rig.target.await_row("t WHERE v = 1000");
    rig.await_recovery();
    programs.stop();
}

fn status_counts_down_to_a_gap_and_a_hold_prevents_it(rig: &mut Rig) {
    rig.replicate(TABLES);
    rig.cli.run("set stop S1");
    rig.source.run("UPDATE t SET v = 0");
    rig.capture();
    let left = || rig.cli.status().sets().next().unwrap()["seconds_until_gap"].as_f64();
    assert!(left().is_some_and(|seconds| (604_000.0..604_800.0).contains(&seconds)), "{:?}", left());
    rig.cli.attempt("status").mentions(&["retention pruning makes a gap", "capply set hold S1"]);
    rig.cli.run("set hold S1");
    assert_eq!(left(), None);
    rig.source.run("UPDATE ibmsnap_capparms SET retention_limit = 0");
    rig.capture();
    rig.cli.run("set start S1");
    rig.apply();
    rig.assert_converged();

    rig.cli.run("set hold S1 --off");
    rig.source.run("UPDATE t SET v = 1");
    rig.capture();
    rig.assert_stops(&["gap"]);
}

fn new_mask_leaves_no_old_value_behind(rig: &mut Rig) {
    subscribe(rig, T, "t --before-image region");
    send(rig, "DELETE FROM t WHERE id > 1; UPDATE t SET region = 'secret'");
    alter(rig, "t --before-image `` --compute region='***'");
    assert_rows(rig, "SELECT region, xregion FROM t", &["***|NULL"]);
}
