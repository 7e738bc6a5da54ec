//! Changes of a source table under members that mask, list or filter columns, or that keep history.

use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::choice::{T, WHERE_EU, alter, assert_rows, column_names, refresh, send, subscribe};
use crate::scenario::{FROM_PG, PG_BY_TRIGGERS, PG_TO_PG, SQLITE_TO_SQLITE, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(SQLITE_TO_SQLITE, renamed_mask_is_not_guessed_at);
    suite.add(PG_TO_PG, mask_hides_a_column_that_comes_back);
    suite.add(PG_TO_PG, listed_column_is_not_dropped_unasked);
    suite.add(PG_TO_PG, dropped_column_of_a_filter_is_named);
    suite.add(FROM_PG, own_values_are_never_overwritten);
    suite.add(FROM_PG, audit_keeps_all_old_values);
    suite.add(PG_TO_PG, keyless_audit_gets_the_last_values_of_a_dropped_column);
    suite.add(PG_TO_PG, audit_gets_the_last_rows_of_a_dropped_table_despite_a_refresh);
    suite.add(PG_BY_TRIGGERS, captured_changes_arrive_before_the_table_is_renewed);
    suite.add(SQLITE_TO_SQLITE, captured_changes_arrive_before_the_table_is_renewed);
    suite.add(SQLITE_TO_SQLITE, forbidden_refresh_stops_nothing);
    suite.add(SQLITE_TO_SQLITE, disabled_history_has_a_hole_though_it_is_empty);
}

fn renamed_mask_is_not_guessed_at(rig: &mut Rig) {
    subscribe(rig, T, "t --compute v=0");
    rig.cli.run("unregister SRC t --force");
    rig.source.run("ALTER TABLE t RENAME v TO w");
    rig.cli.fails("reconcile", &["masked column v", "--compute"]);
    alter(rig, "t --compute w=0");
    send(rig, "INSERT INTO t VALUES (5, 'eu', 50)");
    assert_rows(rig, "SELECT count(*), sum(w) FROM t", &["5|0"]);
}

fn mask_hides_a_column_that_comes_back(rig: &mut Rig) {
    subscribe(rig, T, "t --compute v=0");
    send(rig, "ALTER TABLE t DROP v");
    send(rig, "ALTER TABLE t ADD v int DEFAULT 7; INSERT INTO t VALUES (5, 'eu', 50)");
    assert_rows(rig, "SELECT count(*), sum(v) FROM t", &["5|0"]);
    assert_eq!(column_names(&rig.target, "t"), ["id", "region", "v"]);
}

fn listed_column_is_not_dropped_unasked(rig: &mut Rig) {
    subscribe(rig, &format!("{T}; ALTER TABLE t ADD n int"), "t --columns id,region,v");
    rig.source.run("ALTER TABLE t RENAME region TO area; ALTER TABLE t ALTER v TYPE int USING v * 2");
    rig.cli.fails("reconcile", &["listed column", "region", "--columns"]);
    alter(rig, "t --columns id,area,v");
    send(rig, "UPDATE t SET area = 'x'");
    assert_rows(rig, "SELECT area, v FROM t WHERE id = 1", &["x|20"]);
}

fn dropped_column_of_a_filter_is_named(rig: &mut Rig) {
    subscribe(rig, T, &format!("t {WHERE_EU}"));
    rig.source.run("ALTER TABLE t DROP region");
    rig.assert_stops(&["t.region", "dropped", "member alter"]);
    alter(rig, "t --where ``");
    assert_rows(rig, "SELECT count(*) FROM t", &["4"]);
}

fn own_values_are_never_overwritten(rig: &mut Rig) {
    subscribe(rig, T, "t");
    rig.target.run(
        "ALTER TABLE t ADD note varchar(9); UPDATE t SET note = 'mine' WHERE id = 1; ALTER TABLE t ADD n int DEFAULT 3",
    );
    rig.source.run("ALTER TABLE t ADD note varchar(9) DEFAULT 'x', ADD n int DEFAULT 3");
    rig.assert_stops(&["note", "values of its own"]);
    assert_eq!(rig.target.count("t WHERE note = 'mine'"), 1);
    rig.target.run("UPDATE t SET note = NULL");
    rig.change("DELETE FROM t WHERE id = 2");
}

fn audit_keeps_all_old_values(rig: &mut Rig) {
    subscribe(rig, T, "t --kind audit");
    for change in [
        "UPDATE t SET v = 11 WHERE id = 1",
        "ALTER TABLE t RENAME v TO w",
        "ALTER TABLE t ADD v int",
        "ALTER TABLE t DROP region",
        "ALTER TABLE t ADD region int",
    ] {
        send(rig, change);
    }
    alter(rig, "t --compute w=0");
    let kept = column_names(&rig.target, "t").into_iter().find(|name| name.starts_with("xregion_old")).unwrap();
    assert_rows(rig, &format!("SELECT w, xw, xv, {kept}, xregion FROM t"), &["11|10|NULL|eu|NULL"]);
}

fn keyless_audit_gets_the_last_values_of_a_dropped_column(rig: &mut Rig) {
    subscribe(rig, "CREATE TABLE t(a int, b int)", "t --kind audit");
    send(rig, "INSERT INTO t VALUES (1, 2); ALTER TABLE t DROP b");
    assert_rows(rig, "SELECT a, b FROM t", &["1|2"]);
}

fn audit_gets_the_last_rows_of_a_dropped_table_despite_a_refresh(rig: &mut Rig) {
    subscribe(rig, T, "t --kind audit");
    rig.source.run("INSERT INTO t VALUES (5, 'eu', 50)");
    rig.capture();
    rig.cli.run("refresh SRC t");
    send(rig, "DROP TABLE t");
    assert_eq!(rig.target.lines("SELECT id FROM t"), ["5"]);
}

fn captured_changes_arrive_before_the_table_is_renewed(rig: &mut Rig) {
    subscribe(rig, T, "t --skip deletes,truncates");
    rig.cli.run("member add S1 t --as audit --kind audit");
    rig.catch_up();
    rig.source.run("INSERT INTO t VALUES (5, 'eu', 50); DELETE FROM t WHERE id = 5");
    rig.capture();
    rig.source.run("ALTER TABLE t ADD c integer");
    rig.cli.fails("reconcile", &["has yet to get", "capply apply --once"]);
    rig.cli.fails(APPLY_ONCE, &["changed"]);
    rig.cli.run("reconcile");
    rig.cli.run("refresh SRC t --accept-gap");
    rig.catch_up();
    assert_rows(rig, "SELECT v FROM t WHERE id = 5", &["50"]);
    assert_rows(rig, "SELECT ibmsnap_operation FROM audit", &["I", "D", "G"]);
}

fn forbidden_refresh_stops_nothing(rig: &mut Rig) {
    rig.replicate_t();
    rig.source.run("UPDATE ibmsnap_register SET disable_refresh = 1");
    rig.cli.fails("refresh SRC t", &["DISABLE_REFRESH"]);
    rig.source.run("INSERT INTO capply_refresh(source_owner, source_table) VALUES ('', 't')");
    rig.change("INSERT INTO t VALUES (3, 30)");
    assert_eq!(rig.source.count("capply_refresh WHERE status = 'blocked'"), 1);
}

fn disabled_history_has_a_hole_though_it_is_empty(rig: &mut Rig) {
    subscribe(rig, T, "t --kind audit");
    rig.cli.run("member disable S1 t");
    send(rig, "DELETE FROM t");
    rig.cli.run("refresh SRC t");
    rig.assert_stops(&["--accept-gap"]);
    refresh(rig, "t --accept-gap");
    assert_rows(rig, "SELECT ibmsnap_operation FROM t", &["G"]);
}
