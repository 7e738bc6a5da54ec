//! Targets that the user fills.

use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::scenario::{ALL, SAME_ENGINE, Suite};

const T: &str = "CREATE TABLE t(id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 10), (2, 20)";

pub fn add(suite: &mut Suite) {
    suite.add(ALL, first_load_is_done_by_a_utility);
    suite.add(SAME_ENGINE, running_member_is_loaded_again_by_a_utility);
    suite.add(SAME_ENGINE, copy_starts_at_a_given_position);
}

fn fill(rig: &Rig, table: &str) {
    let rows = rig.source.lines("SELECT id, v FROM t").join("), (").replace('|', ", ");
    rig.target.run(&format!("DELETE FROM {table}; INSERT INTO {table} VALUES ({rows})"));
}

fn first_load_is_done_by_a_utility(rig: &mut Rig) {
    rig.source.run(T);
    rig.define("t --external-load");
    rig.source.run("INSERT INTO t VALUES (3, 30); DELETE FROM t WHERE id = 1");
    rig.capture();
    rig.cli.fails(APPLY_ONCE, &["capply load finish S1"]);
    assert_eq!(rig.target.count("t"), 0);
    fill(rig, "t");
    rig.source.run("UPDATE t SET v = v + 1; INSERT INTO t VALUES (1, 1)");
    rig.cli.run("load finish S1 t");
    rig.catch_up();
    rig.assert_converged();
    rig.cli.fails("load finish S1 t", &["no load", "load begin"]);
    rig.change("DELETE FROM t WHERE id = 2");
}

fn running_member_is_loaded_again_by_a_utility(rig: &mut Rig) {
    rig.replicate(&format!("{T}; CREATE TABLE u(id integer PRIMARY KEY)"));
    let programs = rig.start();
    rig.cli.run("load begin S1 t");
    rig.source.run("INSERT INTO t VALUES (3, 30); INSERT INTO u VALUES (1)");
    fill(rig, "t");
    rig.source.run("DELETE FROM t WHERE id = 3; UPDATE t SET v = 0");
    rig.cli.attempt("status").exits_with(3).mentions(&["loading"]);
    rig.cli.run("load finish S1 t");
    rig.await_recovery();
    programs.stop();
}

fn copy_starts_at_a_given_position(rig: &mut Rig) {
    rig.replicate(T);
    rig.change("INSERT INTO t VALUES (3, 30)");
    rig.target.run("CREATE TABLE copied(id integer PRIMARY KEY, v integer)");
    fill(rig, "copied");
    let position = rig.cli.status().sets().next().unwrap()["position"].as_str().unwrap().to_owned();
    rig.source.run("INSERT INTO t VALUES (4, 40); DELETE FROM t WHERE id = 1");
    rig.capture();
    rig.cli.run("set create S2 --source SRC --target TGT");
    let add = |set, position: &str| format!("member add {set} t --as copied --no-load --position {position}");
    rig.cli.fails(&add("S2", "0:1"), &["not captured"]);
    rig.cli.fails(&add("S2", "FFFFFFFFFFFFFFFF:0"), &["has come only to"]);
    rig.cli.attempt(&add("S2", "soon")).exits_with(2);
    rig.cli.run(&add("S2", &position));
    rig.catch_up();
    assert_eq!(rig.target.lines("SELECT * FROM copied ORDER BY id"), ["2|20", "3|30", "4|40"]);
    rig.assert_converged();
}
