//! Capture prunes what every set has passed, and nothing else.

use capply_tests::database::Database;
use capply_tests::poll::eventually;
use capply_tests::proxy;
use capply_tests::rig::{CAPTURE_ONCE, Rig};

use crate::scenario::{FROM_PG, PG_TO_PG, SAME_ENGINE, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(SAME_ENGINE, slowest_set_holds_the_rows);
    suite.add(SAME_ENGINE, dropped_set_holds_nothing);
    suite.add(SAME_ENGINE, running_capture_prunes);
    suite.add(SAME_ENGINE, old_trail_rows_go);
    suite.add(SAME_ENGINE, old_trace_and_monitor_rows_go);
    suite.add(FROM_PG, writer_that_commits_during_pruning_is_kept);
    suite.add(PG_TO_PG, pruning_ends_over_a_slow_link);
    suite.add(FROM_PG, open_snapshot_does_not_hold_up_replication);
}

/// Leaves one captured row that `S1` has applied and `SLOW` has not.
fn with_a_slow_set(rig: &mut Rig) -> Database {
    rig.replicate_t();
    let slow = rig.add_target("SLOW", "t");
    rig.catch_up();
    rig.cli.run("set stop SLOW");
    rig.change("INSERT INTO t VALUES (3, 30)");
    rig.capture();
    assert_eq!((rig.cd_rows("t"), slow.count("t")), (1, 2));
    slow
}

fn slowest_set_holds_the_rows(rig: &mut Rig) {
    let slow = with_a_slow_set(rig);
    rig.cli.run("set start SLOW");
    rig.apply();
    rig.assert_copied_to(&slow);
    rig.capture();
    assert_eq!(rig.cd_rows("t"), 0);
}

fn dropped_set_holds_nothing(rig: &mut Rig) {
    let slow = with_a_slow_set(rig);
    rig.cli.run("set drop SLOW");
    rig.capture();
    assert_eq!((rig.cd_rows("t"), slow.count("t")), (0, 2));
}

fn running_capture_prunes(rig: &mut Rig) {
    rig.replicate_t();
    rig.source.run("UPDATE ibmsnap_capparms SET prune_interval = 1");
    let programs = rig.start();
    for _ in 0..30 {
        rig.source.run("UPDATE t SET v = v + 1");
    }
    rig.wait();
    // The newest UOW rows may stay, to prove a set's position.
    eventually("CD and UOW are pruned", || rig.cd_rows("t") == 0 && rig.source.count("ibmsnap_uow") <= 3);
    rig.assert_converged();
    programs.stop();
}

fn old_trace_and_monitor_rows_go(rig: &mut Rig) {
    rig.replicate_t();
    rig.source.run(
        "INSERT INTO ibmsnap_captrace(operation, trace_time, description) VALUES ('INFO', '2001-01-01 00:00:00', 'old');
         UPDATE ibmsnap_capmon SET monitor_time = '2001-01-01 00:00:00'
         WHERE monitor_time = (SELECT min(monitor_time) FROM ibmsnap_capmon)",
    );
    rig.change("INSERT INTO t VALUES (3, 30)");
    for (table, time) in [("ibmsnap_captrace", "trace_time"), ("ibmsnap_capmon", "monitor_time")] {
        assert_eq!(rig.source.count(&format!("{table} WHERE {time} < '2002-01-01 00:00:00'")), 0, "{table}");
        assert!(rig.source.count(table) > 0, "{table} lost its recent rows");
    }
}

fn writer_that_commits_during_pruning_is_kept(rig: &mut Rig) {
    rig.replicate_t();
    let mut early = rig.source.begin_with("INSERT INTO t VALUES (3, 30)");
    rig.change("INSERT INTO t VALUES (4, 40)");
    let capture = rig.cli.pause_at("prune.before_commit", CAPTURE_ONCE);
    early.run("COMMIT");
    capture.resume().finish().succeeds();
    rig.change("INSERT INTO t VALUES (5, 50)");
}

/// As when `pg_dump` is running: a reader holds a lock on the CD table for a long time.
fn open_snapshot_does_not_hold_up_replication(rig: &mut Rig) {
    rig.replicate_t();
    let read = format!("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT * FROM {}", rig.cd_table("t"));
    let reader = rig.source.begin_with(&read);
    rig.change("INSERT INTO t VALUES (3, 30)");
    rig.change("INSERT INTO t VALUES (4, 40)");
    drop(reader);
    rig.capture();
    assert_eq!(rig.cd_rows("t"), 0);
}

fn pruning_ends_over_a_slow_link(rig: &mut Rig) {
    rig.replicate_t();
    let distant = rig.source.url_through("postgres", proxy::delaying(rig.source.server().port));
    rig.cli.with_server("SRC", &distant).run(CAPTURE_ONCE);
    assert_eq!(rig.cd_rows("t"), 0);
}

fn old_trail_rows_go(rig: &mut Rig) {
    rig.replicate_t();
    rig.target.run("UPDATE ibmsnap_applytrail SET lastrun = '2001-01-01 00:00:00' WHERE full_refresh = 'Y'");
    rig.apply();
    assert_eq!(rig.target.lines("SELECT full_refresh FROM ibmsnap_applytrail"), ["N"]);
}
