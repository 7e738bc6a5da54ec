//! Targets that the user made or altered.

use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::scenario::{ALL, FROM_PG, PG_TO_PG, Suite, TO_PG};

const FAMILY: &str = "CREATE TABLE parent(id bigint NOT NULL PRIMARY KEY, v bigint, u bigint UNIQUE);
    CREATE TABLE child(id bigint NOT NULL PRIMARY KEY,
        parent bigint REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE)";
const PLAIN: &str = "CREATE TABLE t(id bigint NOT NULL PRIMARY KEY, v bigint)";

pub fn add(suite: &mut Suite) {
    suite.add(ALL, column_that_the_target_has_lost_comes_back);
    suite.add(ALL.in_both_modes(), foreign_keys_and_cascades);
    suite.add(ALL.in_both_modes(), triggers_are_silenced);
    suite.add(ALL.in_both_modes(), other_order_and_extra_columns);
    suite.add(ALL.in_both_modes(), missing_and_duplicate_rows_are_reworked);
    suite.add(ALL.in_both_modes(), missing_keyless_row_is_marked);
    suite.add(ALL.in_both_modes(), conflict_on_the_targets_own_unique_index_stops_the_set);
    suite.add(FROM_PG.in_both_modes(), missing_row_with_a_value_not_sent_is_never_nulled);
    suite.add(FROM_PG, truncate_under_foreign_keys);
    suite.add(ALL, fired_triggers_see_every_change_in_order);
    suite.add(ALL, live_foreign_keys_hold_in_merge_mode);
    suite.add(ALL, generated_column_is_left_to_the_target);
    suite.add(TO_PG.in_both_modes(), identity_columns_keep_source_values);
    suite.add(TO_PG.in_both_modes(), partitioned_target);
    suite.add(PG_TO_PG, generated_column_is_recreated);
    suite.add(ALL, mending_the_cause_is_enough);
}

fn change_the_family(rig: &Rig) {
    rig.change("INSERT INTO parent VALUES (3, 0, 3); INSERT INTO child VALUES (3, 3); UPDATE parent SET v = 1");
    rig.change(
        "UPDATE parent SET u = 9 WHERE id = 1; UPDATE parent SET u = 1 WHERE id = 2;
         UPDATE parent SET u = 2 WHERE id = 1",
    );
    rig.change("UPDATE child SET parent = 3 WHERE id = 1; DELETE FROM parent WHERE id = 1");
}

fn create_the_family(rig: &Rig) {
    rig.target.run(FAMILY);
    rig.source.run(FAMILY);
    rig.source.run("INSERT INTO parent VALUES (1, 0, 1), (2, 0, 2); INSERT INTO child VALUES (1, 1), (2, 2)");
}

fn foreign_keys_and_cascades(rig: &mut Rig) {
    create_the_family(rig);
    rig.cli.run(&rig.replicate_command("--once"));
    change_the_family(rig);
    rig.change("DELETE FROM parent WHERE id = 2; UPDATE parent SET id = 4");
    rig.cli.run("refresh SRC parent");
    rig.catch_up();
    rig.assert_converged();
}

fn live_foreign_keys_hold_in_merge_mode(rig: &mut Rig) {
    create_the_family(rig);
    rig.cli.run(&rig.replicate_command("--once --fire-triggers"));
    change_the_family(rig);
}

fn truncate_under_foreign_keys(rig: &mut Rig) {
    create_the_family(rig);
    rig.cli.run(&rig.replicate_command("--once"));
    rig.change("TRUNCATE parent CASCADE; INSERT INTO parent VALUES (5, 5, 5); INSERT INTO child VALUES (5, 5)");
}

/// Gives the target a `t` whose trigger logs each update's new value in `seen`.
pub fn create_audited_target(rig: &Rig) {
    rig.target.run(PLAIN);
    rig.target.run(rig.target.pick4(
        "CREATE TABLE seen(nth serial, v bigint);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO public.seen(v) VALUES (new.v); RETURN new; END';
         CREATE TRIGGER note AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note()",
        "CREATE TABLE seen(nth integer PRIMARY KEY, v integer);
         CREATE TRIGGER note AFTER UPDATE ON t BEGIN INSERT INTO seen(v) VALUES (new.v); END",
        "CREATE TABLE seen(nth integer GENERATED ALWAYS AS IDENTITY, v bigint);
         CREATE TRIGGER note AFTER UPDATE ON t REFERENCING NEW AS n FOR EACH ROW INSERT INTO seen(v) VALUES (n.v)",
        "CREATE TABLE seen(nth integer AUTO_INCREMENT PRIMARY KEY, v bigint);
         CREATE TRIGGER note AFTER UPDATE ON t FOR EACH ROW INSERT INTO seen(v) VALUES (new.v)",
    ));
    rig.source.run(&format!("{PLAIN}; INSERT INTO t VALUES (1, 0)"));
}

/// What the target's trigger sees of three updates in one batch.
pub fn updates_seen(rig: &Rig, options: &str) -> Vec<String> {
    rig.cli.run(&rig.replicate_command(&format!("--once {options}")));
    rig.change("UPDATE t SET v = 3; UPDATE t SET v = 1; UPDATE t SET v = 2");
    rig.target.lines("SELECT v FROM seen ORDER BY nth")
}

fn triggers_are_silenced(rig: &mut Rig) {
    create_audited_target(rig);
    assert_eq!(updates_seen(rig, ""), [""; 0]);
}

fn fired_triggers_see_every_change_in_order(rig: &mut Rig) {
    create_audited_target(rig);
    assert_eq!(updates_seen(rig, "--fire-triggers"), ["3", "1", "2"]);
}

fn other_order_and_extra_columns(rig: &mut Rig) {
    rig.target.run("CREATE TABLE t(note text NOT NULL DEFAULT 'new', v bigint, id bigint NOT NULL PRIMARY KEY)");
    rig.replicate_t();
    rig.target.run("UPDATE t SET note = 'mine'");
    rig.change("UPDATE t SET v = 0; UPDATE t SET id = 4 WHERE id = 2; INSERT INTO t VALUES (3, 30)");
    assert_eq!(rig.target.lines("SELECT id, note FROM t ORDER BY id"), ["1|mine", "3|new", "4|mine"]);
}

fn generated_column_is_left_to_the_target(rig: &mut Rig) {
    let table = "CREATE TABLE t(id bigint NOT NULL PRIMARY KEY, g bigint GENERATED ALWAYS AS (v * 2) STORED, v bigint)";
    rig.target.run(table);
    rig.replicate(&format!("{table}; INSERT INTO t(id, v) VALUES (1, 1)"));
    rig.change("UPDATE t SET v = 2; INSERT INTO t(id, v) VALUES (2, 5)");
}

fn generated_column_is_recreated(rig: &mut Rig) {
    rig.replicate("CREATE TABLE t(id int PRIMARY KEY, g int GENERATED ALWAYS AS (id * 2) STORED)");
    assert_eq!(rig.target.line("INSERT INTO t(id) VALUES (21) RETURNING g"), "42");
}

fn identity_columns_keep_source_values(rig: &mut Rig) {
    rig.target.run("CREATE TABLE t(id bigint GENERATED ALWAYS AS IDENTITY (START 500) PRIMARY KEY, v bigint)");
    rig.replicate_t();
    rig.change("UPDATE t SET v = 0");
    rig.change("UPDATE t SET id = 3 WHERE id = 1");
}

fn partitioned_target(rig: &mut Rig) {
    rig.target.run(&format!(
        "{PLAIN} PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
         CREATE TABLE high PARTITION OF t DEFAULT"
    ));
    rig.replicate_t();
    rig.change("UPDATE t SET id = 11 WHERE id = 1; INSERT INTO t VALUES (12, 0)");
    rig.change("DELETE FROM t WHERE id = 11; UPDATE t SET v = 5");
}

#[track_caller]
fn assert_marked(rig: &Rig, reworked: i64) {
    let status = rig.cli.status();
    let member = status.members().next().unwrap();
    assert!(member["reworked"] == reworked && member["out_of_sync"] == true, "{member}");
}

fn missing_and_duplicate_rows_are_reworked(rig: &mut Rig) {
    rig.replicate_t();
    rig.target.run("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, -1)");
    rig.source.run("UPDATE t SET v = 11 WHERE id = 1; INSERT INTO t VALUES (3, 30)");
    let programs = rig.start();
    rig.target.await_row("ibmsnap_applytrail WHERE set_reworked > 0");
    rig.wait();
    rig.assert_equal();
    assert_marked(rig, 2);
    rig.cli.attempt("status").exits_with(3);
    rig.cli.run("refresh SRC t");
    rig.wait();
    assert!(rig.cli.status().is_healthy(), "a refresh should clear the mark");
    programs.stop();
}

fn missing_keyless_row_is_marked(rig: &mut Rig) {
    rig.replicate("CREATE TABLE n(a integer); INSERT INTO n VALUES (1), (2)");
    rig.target.run("DELETE FROM n WHERE a = 1");
    rig.source.run("DELETE FROM n WHERE a = 1");
    rig.sync();
    rig.assert_equal();
    assert_marked(rig, 1);
}

fn missing_row_with_a_value_not_sent_is_never_nulled(rig: &mut Rig) {
    rig.replicate(
        "CREATE TABLE t(id int PRIMARY KEY, v int, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
         INSERT INTO t VALUES (1, 1, repeat('x', 9000))",
    );
    rig.target.run("DELETE FROM t");
    rig.source.run("UPDATE t SET v = 2");
    rig.capture();
    // Fetching the row again and stopping are both honest.
    if rig.cli.attempt(APPLY_ONCE).status.success() {
        rig.assert_equal();
    } else {
        rig.assert_stops(&["big"]);
        assert_eq!(rig.target.count("t"), 0);
    }
}

fn conflict_on_the_targets_own_unique_index_stops_the_set(rig: &mut Rig) {
    rig.replicate_t();
    rig.target.run("CREATE UNIQUE INDEX mine ON t(v)");
    rig.source.transaction("INSERT INTO t VALUES (3, 30); INSERT INTO t VALUES (4711, 10)");
    rig.assert_stops(&["4711"]);
    assert_eq!(rig.target.lines("SELECT id FROM t ORDER BY id"), ["1", "2"]);
    rig.target.run("DROP INDEX mine");
    rig.change("INSERT INTO t VALUES (5, 50)");
}

fn mending_the_cause_is_enough(rig: &mut Rig) {
    rig.replicate_t();
    let programs = rig.start();
    rig.wait();
    rig.target.run("CREATE UNIQUE INDEX mine ON t(v)");
    rig.source.run("INSERT INTO t VALUES (4711, 10)");
    rig.cli.fails("wait --timeout 60s", &["4711"]);
    rig.target.await_row("ibmsnap_subs_set WHERE status = -1");
    rig.target.await_row("ibmsnap_applytrail WHERE status = -1 AND apperrm LIKE '%4711%'");
    rig.target.run("DROP INDEX mine");
    rig.await_recovery();
    programs.stop();
}

fn column_that_the_target_has_lost_comes_back(rig: &mut Rig) {
    rig.replicate_t();
    rig.target.run("ALTER TABLE t DROP COLUMN v");
    rig.source.run("INSERT INTO t VALUES (3, 30)");
    rig.assert_stops(&["has no column", "capply reconcile"]);
    rig.cli.run("reconcile");
    rig.catch_up();
    rig.assert_converged();
}
