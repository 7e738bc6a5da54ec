//! One set, written over several connections.

use capply_tests::database::series;
use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::random_workload::{create_tables, seeded_random, write};
use crate::scenario::{DB2_TO_DB2, PG_TO_PG, SQLITE_TO_SQLITE, Suite, TO_PG};

pub fn add(suite: &mut Suite) {
    suite.add(PG_TO_PG, large_transaction_keeps_its_deferred_key);

    suite.add(TO_PG.in_both_modes(), random_changes_end_equal_across_kills);
    suite.add(PG_TO_PG, triggers_fire_once_and_the_statement_sees_all_lanes);
    suite.add(PG_TO_PG, foreign_keys_keep_their_order);
    suite.add(DB2_TO_DB2, rows_arrive);
    suite.add(SQLITE_TO_SQLITE, one_writer_has_no_lanes);
}

fn random_changes_end_equal_across_kills(rig: &mut Rig) {
    let (_, mut random) = seeded_random();
    create_tables(&rig.source);
    rig.cli.run(&rig.replicate_command("--once"));
    for (lanes, then) in [(4, 4), (3, 1), (2, 8)] {
        rig.cli.run(&format!("set alter S1 --lanes {lanes}"));
        write(&rig.source, &mut random, 100);
        rig.capture();
        rig.cli.crash_at("lanes.after_commit", APPLY_ONCE);
        rig.cli.run(&format!("set alter S1 --lanes {then}"));
        write(&rig.source, &mut random, 30);
        rig.sync();
        rig.assert_converged();
    }
    assert_eq!(rig.target.count("capply_lane"), 0);
}

fn triggers_fire_once_and_the_statement_sees_all_lanes(rig: &mut Rig) {
    rig.replicate_t();
    rig.target.run("CREATE TABLE fired(pid int); CREATE TABLE seen(n int CONSTRAINT guard CHECK (n < 0));
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO fired VALUES (pg_backend_pid()); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION note()");
    rig.cli.run("set alter S1 --lanes 4 --fire-triggers --after `INSERT INTO seen SELECT count(*) FROM t`");
    rig.source.run(&format!("INSERT INTO t SELECT i, i FROM {}", series(3, 102)));
    rig.assert_stops(&["guard"]);
    rig.target.run("ALTER TABLE seen DROP CONSTRAINT guard");
    rig.sync();
    rig.assert_table_equal("t");
    assert_eq!(
        (rig.target.line("SELECT count(*), count(DISTINCT pid) FROM fired"), rig.target.line("SELECT n FROM seen")),
        ("100|4".into(), "102".into())
    );
}

fn foreign_keys_keep_their_order(rig: &mut Rig) {
    let schema = "CREATE TABLE p(id int PRIMARY KEY); CREATE TABLE c(id int PRIMARY KEY, p int REFERENCES p); CREATE TABLE t(id int PRIMARY KEY)";
    rig.target.run(schema);
    rig.replicate(schema);
    rig.cli.run("set alter S1 --lanes 4 --fire-triggers");
    let rows = series(1, 200);
    rig.change(&format!("INSERT INTO p SELECT i FROM {rows}; INSERT INTO c SELECT i, 201 - i FROM {rows}; INSERT INTO t SELECT i FROM {rows}"));
    rig.change("UPDATE c SET p = 1; DELETE FROM p WHERE id > 1; TRUNCATE t; INSERT INTO t VALUES (1)");
}

fn rows_arrive(rig: &mut Rig) {
    rig.replicate_t();
    rig.cli.run("set alter S1 --lanes 2");
    rig.change("INSERT INTO t VALUES (3, 30), (4, 40), (5, 50)");
}

fn one_writer_has_no_lanes(rig: &mut Rig) {
    rig.create_set();
    rig.cli.fails("set alter S1 --lanes 2", &["one writer"]);
}

fn large_transaction_keeps_its_deferred_key(rig: &mut Rig) {
    let schema = "CREATE TABLE p(id int PRIMARY KEY); CREATE TABLE c(id int PRIMARY KEY, s text, p int REFERENCES p DEFERRABLE INITIALLY DEFERRED)";
    rig.target.run(schema);
    rig.replicate(schema);
    rig.cli.run("set alter S1 --lanes 2 --fire-triggers");
    rig.change(&format!(
        "INSERT INTO c SELECT i, repeat('x', 1800), 1 FROM {}; INSERT INTO p VALUES (1)",
        series(1, 12_000)
    ));
}
