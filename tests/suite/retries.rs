//! What becomes of a change that was put aside, as its table and its member change.

use capply_tests::rig::Rig;

use crate::choice::{assert_rows, refresh, send, subscribe};
use crate::rejected::export;
use crate::scenario::{FROM_PG, PG_TO_PG, SAME_BUT_DB2, SAME_ENGINE, Suite};

const T: &str = "CREATE TABLE t(id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 10), (2, 20)";

pub fn add(suite: &mut Suite) {
    suite.add(FROM_PG, entry_follows_renames);
    suite.add(SAME_ENGINE, update_that_finds_no_row_mends_nothing);
    suite.add(PG_TO_PG, keyless_row_that_has_gone_does_not_come_back);
    suite.add(PG_TO_PG, key_is_known_however_it_is_spelled);
    suite.add(PG_TO_PG, change_on_which_a_rule_fails_is_put_aside);
    suite.add_each(SAME_BUT_DB2, script_does_what_apply_would, [("ccd", "--kind ccd"), ("shared", "--shared")]);
    suite.add(PG_TO_PG, entry_of_a_history_outlasts_a_disable);
    suite.add(PG_TO_PG, lanes_offer_the_skip);
}

/// The target refuses a `v` that another row has.
fn guard(rig: &Rig, schema: &str, member: &str) {
    subscribe(rig, schema, member);
    rig.target.run("CREATE UNIQUE INDEX guard ON t(v)");
    rig.cli.run("set alter S1 --on-error skip-row");
}

fn entry_follows_renames(rig: &mut Rig) {
    guard(rig, T, "t");
    send(rig, "UPDATE t SET v = 20 WHERE id = 1");
    send(rig, "ALTER TABLE t RENAME v TO w; ALTER TABLE t RENAME id TO k; ALTER TABLE t RENAME TO u");
    rig.cli.run("member alter S1 u --rename w=x");
    rig.target.run("DROP INDEX guard");
    rig.cli.run("errors retry");
    assert_rows(rig, "SELECT k, x FROM u", &["1|20", "2|20"]);
}

fn update_that_finds_no_row_mends_nothing(rig: &mut Rig) {
    guard(rig, T, "t --where-insert id>0");
    send(rig, "INSERT INTO t VALUES (3, 20)");
    send(rig, "UPDATE t SET v = 30 WHERE id = 3");
    assert_eq!(rig.target.line("SELECT status FROM capply_rejected"), "outdated");
}

fn keyless_row_that_has_gone_does_not_come_back(rig: &mut Rig) {
    guard(rig, &T.replace("PRIMARY KEY", ""), "t");
    rig.cli.run("set alter S1 --rework");
    send(rig, "INSERT INTO t VALUES (3, 20)");
    send(rig, "DELETE FROM t WHERE id = 3");
    rig.target.run("DROP INDEX guard");
    rig.cli.attempt("errors retry").exits_with(3);
    rig.assert_equal();
}

fn key_is_known_however_it_is_spelled(rig: &mut Rig) {
    guard(rig, "CREATE TABLE t(id float8 PRIMARY KEY, v int); INSERT INTO t VALUES (1e20, 10), (2, 20)", "t");
    send(rig, "UPDATE t SET v = 20 WHERE id > 2");
    send(rig, "UPDATE t SET v = 30 WHERE id > 2");
    rig.target.run("DROP INDEX guard");
    rig.cli.run("errors retry");
    rig.assert_converged();
}

fn change_on_which_a_rule_fails_is_put_aside(rig: &mut Rig) {
    guard(rig, T, "t --on-conflict add:v");
    rig.target.run("UPDATE t SET v = 2147483000 WHERE id = 1");
    send(rig, "UPDATE t SET v = v + 5000");
    assert_eq!(rig.target.lines("SELECT v FROM t ORDER BY id"), ["2147483000", "5020"]);
    rig.cli.run("errors list").mentions(&["out of range", "id = 1"]);
    send(rig, "UPDATE t SET v = v + 1");
    assert_eq!(rig.target.line("SELECT status FROM capply_rejected"), "outdated");
}

fn script_does_what_apply_would(rig: &mut Rig, options: &str) {
    guard(rig, T, &format!("t {options}"));
    send(rig, "UPDATE t SET v = 20 WHERE id = 1; INSERT INTO t VALUES (3, 20)");
    rig.target.run("DROP INDEX guard");
    rig.target.run(&export(rig));
    assert_eq!(rig.target.count("t WHERE v = 20"), 3);
    refresh(rig, "t");
    send(rig, "UPDATE t SET v = 0");
    assert_rows(rig, "SELECT id, v FROM t", &["1|0", "2|0", "3|0"]);
}

fn entry_of_a_history_outlasts_a_disable(rig: &mut Rig) {
    guard(rig, T, "t --kind audit");
    send(rig, "UPDATE t SET v = 0");
    rig.cli.run("member disable S1 t");
    rig.apply();
    rig.target.run("DROP INDEX guard");
    rig.cli.attempt("errors retry").exits_with(3).mentions(&["disabled"]);
    refresh(rig, "t --accept-gap");
    rig.cli.run("errors retry");
    assert_eq!(rig.target.count("t WHERE v = 0"), 2);
}

fn lanes_offer_the_skip(rig: &mut Rig) {
    guard(rig, T, "t");
    rig.cli.run("set alter S1 --on-error stop --lanes 2");
    rig.source.run("INSERT INTO t VALUES (3, 20)");
    rig.assert_stops(&["id = 3", "capply errors skip S1"]);
}
