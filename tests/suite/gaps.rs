//! Changes that can no longer be had. The set must stop and say so, and a refresh must mend it.

use capply_tests::database::series;
use capply_tests::poll::eventually;
use capply_tests::rig::{APPLY_ONCE, CAPTURE_ONCE, Rig};

use crate::scenario::{ALL, FROM_PG, PG_TO_PG, SAME_ENGINE, Suite};

pub fn add(suite: &mut Suite) {
    suite.add_each(FROM_PG, slot_is_lost, [("dropped", false), ("recreated", true)]);
    suite.add(PG_TO_PG, slot_is_advanced_by_hand);
    suite.add(ALL, retention_limit_passes_a_stopped_set);
    suite.add(FROM_PG, retention_pruning_races_with_apply);
    suite.add_each(ALL, cd_rows_are_deleted_by_hand, [("all", ""), ("one", "WHERE id = 4")]);
    suite.add_each(ALL.on_separate_servers(), source_is_restored, [("behind", 1), ("written_past", 40)]);
    suite.add_each(
        ALL.on_separate_servers(),
        target_is_restored,
        [("with_control", "TGT"), ("without_control", "SRC")],
    );
    suite.add(SAME_ENGINE, cold_start_is_a_gap);
    suite.add(SAME_ENGINE, running_set_reports_a_gap_and_waits_for_refresh);
}

#[track_caller]
fn assert_gap_until_mended(rig: &Rig) {
    let before = rig.target.lines("SELECT * FROM t ORDER BY id");
    rig.assert_stops(&["gap"]);
    rig.assert_stops(&["gap"]);
    assert_eq!(rig.target.lines("SELECT * FROM t ORDER BY id"), before, "the set went on past a gap");
    rig.mend_gap();
    rig.change("UPDATE t SET v = v + 1");
}

fn idle_slot(rig: &Rig) -> String {
    let slots = "pg_replication_slots WHERE slot_name LIKE 'capply%' AND database = current_database() AND NOT active";
    rig.source.await_row(slots);
    rig.source.line(&format!("SELECT slot_name FROM {slots}"))
}

fn slot_is_lost(rig: &mut Rig, recreated: bool) {
    rig.replicate_t();
    rig.source.run("INSERT INTO t VALUES (3, 30)");
    let slot = idle_slot(rig);
    rig.source.run(&format!("SELECT pg_drop_replication_slot('{slot}')"));
    if recreated {
        rig.source.run(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    }
    rig.source.run("INSERT INTO t VALUES (4, 40)");
    rig.cli.attempt("status").exits_with(3).mentions(&["gap", "--cold"]);
    rig.cli.fails(CAPTURE_ONCE, &["gap", "--cold"]);
    rig.cli.fails(CAPTURE_ONCE, &["gap", "--cold"]);
    assert!(rig.cli.status().0["captures"][0]["error"].as_str().is_some_and(|error| error.contains("gap")));
    rig.cli.run("capture SRC --cold --once");
    assert_gap_until_mended(rig);
}

fn slot_is_advanced_by_hand(rig: &mut Rig) {
    rig.replicate_t();
    rig.source.run("INSERT INTO t VALUES (3, 30)");
    rig.source.run(&format!("SELECT pg_replication_slot_advance('{}', pg_current_wal_lsn())", idle_slot(rig)));
    rig.cli.fails(CAPTURE_ONCE, &["gap", "--cold"]);
    rig.mend_gap();
}

fn cold_start_is_a_gap(rig: &mut Rig) {
    rig.replicate_t();
    let position = "SELECT max_commitseq FROM ibmsnap_restart";
    let before = rig.source.line(position);
    rig.source.run("INSERT INTO t VALUES (3, 30)");
    rig.cli.run("capture SRC --cold --once");
    assert_gap_until_mended(rig);
    assert!(rig.source.line(position) > before, "positions went backwards");
}

/// Captures a row and prunes it unapplied.
fn outlast_retention(rig: &Rig) {
    rig.source.run("INSERT INTO t VALUES (3, 30); UPDATE ibmsnap_capparms SET retention_limit = 0");
    eventually("the CD table is pruned", || {
        rig.capture();
        rig.cd_rows("t") == 0
    });
    rig.source.run("UPDATE ibmsnap_capparms SET retention_limit = 10080; INSERT INTO t VALUES (4, 40)");
}

fn retention_limit_passes_a_stopped_set(rig: &mut Rig) {
    rig.replicate_t();
    outlast_retention(rig);
    assert_gap_until_mended(rig);
}

fn retention_pruning_races_with_apply(rig: &mut Rig) {
    rig.replicate_t();
    rig.source.run("INSERT INTO t VALUES (9, 90)");
    rig.capture();
    let apply = rig.cli.pause_at("apply.before_read", APPLY_ONCE);
    rig.source.run("UPDATE ibmsnap_capparms SET retention_limit = 0");
    rig.capture();
    rig.source.run("UPDATE ibmsnap_capparms SET retention_limit = 10080");
    // Apply may still see the pruned rows in its snapshot. It must not take their absence for no changes.
    let outcome = apply.resume().finish();
    if outcome.status.success() {
        rig.assert_converged();
    } else {
        outcome.fails_naming(&["gap"]);
        rig.mend_gap();
    }
}

fn cd_rows_are_deleted_by_hand(rig: &mut Rig, which: &str) {
    rig.replicate_t();
    rig.source.run("INSERT INTO t VALUES (3, 30), (4, 40), (5, 50)");
    rig.capture();
    rig.source.run(&format!("DELETE FROM {} {which}", rig.cd_table("t")));
    assert_gap_until_mended(rig);
}

/// The restored source hands out positions that the target has already seen.
fn source_is_restored(rig: &mut Rig, later_commits: u64) {
    rig.replicate_t();
    rig.source.back_up();
    rig.change("INSERT INTO t VALUES (3, 30)");
    rig.change("INSERT INTO t VALUES (4, 40)");
    rig.source.restore();
    for commit in 1..=later_commits {
        rig.source.run(&format!("INSERT INTO t SELECT i, 0 FROM {}", series(commit * 100, commit * 100 + 50)));
        if commit % 5 == 0 {
            rig.cli.attempt(CAPTURE_ONCE);
        }
    }
    assert_gap_until_mended(rig);
}

fn target_is_restored(rig: &mut Rig, control: &str) {
    rig.cli = rig.cli.with_control(control);
    rig.replicate_t();
    rig.target.back_up();
    rig.change("INSERT INTO t VALUES (3, 30)");
    rig.capture();
    assert_eq!(rig.cd_rows("t"), 0);
    rig.target.restore();
    rig.source.run("INSERT INTO t VALUES (4, 40)");
    assert_gap_until_mended(rig);
}

fn running_set_reports_a_gap_and_waits_for_refresh(rig: &mut Rig) {
    rig.replicate_t();
    outlast_retention(rig);
    let programs = rig.start();
    rig.cli.fails("wait --timeout 60s", &["gap"]);
    assert_eq!(rig.target.count("t"), 2, "a reload began that nobody asked for");
    rig.cli.run("refresh SRC t");
    rig.await_recovery();
    programs.stop();
}
