//! A set's own SQL, at the source and around each cycle.

use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::scenario::{ALL, PG_TO_PG, SAME_ENGINE, Suite};

const NOTE: &str = "--after `INSERT INTO notes SELECT cycle_number, rows_inserted, rows_deleted, (SELECT count(*) FROM t) FROM ASN.CAPPLY_CYCLE`";

pub fn add(suite: &mut Suite) {
    suite.add(ALL, they_bracket_each_cycle_that_has_rows);
    suite.add(SAME_ENGINE, failure_undoes_the_cycle_unless_it_is_accepted);
    suite.add(PG_TO_PG, procedure_defined_in_sql_runs_for_a_load_too);
    suite.add(PG_TO_PG, nothing_may_end_the_transaction);
}

fn note(rig: &Rig) -> String {
    rig.target.run("CREATE TABLE notes(cycle integer, inserted integer, deleted integer, seen integer)");
    NOTE.replace("ASN.", rig.target.pick4("ASN.", "", "ASN.", "ASN."))
}

fn they_bracket_each_cycle_that_has_rows(rig: &mut Rig) {
    rig.replicate_t();
    rig.source.run("CREATE TABLE reads_made(n integer)");
    let before =
        "--before `INSERT INTO notes SELECT 0, 0, 0, count(*) FROM t` --at-source `INSERT INTO reads_made VALUES (1);`";
    rig.cli.run(&format!("set alter S1 {before} {}", note(rig)));
    for change in ["INSERT INTO t VALUES (3, 30), (4, 40)", "DELETE FROM t WHERE id = 1"] {
        rig.source.run(change);
        rig.capture();
        rig.cli.crash_at("apply.before_commit", APPLY_ONCE);
        rig.sync();
        rig.sync();
    }
    assert_eq!(rig.target.lines("SELECT * FROM notes ORDER BY 1, 4"), ["0|0|0|2", "0|0|0|4", "1|2|0|4", "2|0|1|3"]);
    assert_eq!(rig.source.count("reads_made"), 4);
    rig.cli.run("set alter S1 --before `` --at-source ``");
    assert_eq!(rig.target.line("SELECT aux_stmts FROM ibmsnap_subs_set"), "1");
}

fn failure_undoes_the_cycle_unless_it_is_accepted(rig: &mut Rig) {
    rig.replicate_t();
    rig.target.run("CREATE TABLE once_only(id integer PRIMARY KEY); INSERT INTO once_only VALUES (1)");
    rig.cli.run("set alter S1 --after `INSERT INTO once_only VALUES (1)`");
    rig.source.run("INSERT INTO t VALUES (3, 30)");
    rig.assert_stops(&["once_only", "--accept"]);
    assert_eq!(rig.target.count("t"), 2);
    rig.cli.run("set alter S1 --after `INSERT INTO once_only VALUES (1)` --after `INSERT INTO once_only VALUES (2)` --accept 42000,23505");
    rig.change("INSERT INTO t VALUES (4, 40)");
    assert_eq!(rig.target.count("once_only"), 2);
}

fn procedure_defined_in_sql_runs_for_a_load_too(rig: &mut Rig) {
    rig.source.run("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    rig.define("t");
    rig.target.run("CREATE TABLE notes(full_refresh text, n bigint);
        CREATE PROCEDURE note() LANGUAGE sql AS 'INSERT INTO notes SELECT full_refresh, rows_inserted FROM asn.capply_cycle';
        INSERT INTO ibmsnap_subs_stmts VALUES ('CAPPLY', 'S1', 'S', 'A', 1, 'C', 'note', NULL)");
    rig.cli.fails(APPLY_ONCE, &["AUX_STMTS"]);
    rig.target.run("UPDATE ibmsnap_subs_set SET aux_stmts = 1");
    rig.catch_up();
    rig.change("INSERT INTO t VALUES (3)");
    assert_eq!(rig.target.lines("SELECT * FROM notes"), ["Y|2", "N|1"]);
}

fn nothing_may_end_the_transaction(rig: &mut Rig) {
    rig.create_set();
    rig.cli.fails("set alter S1 --after commit", &["transaction"]);
    rig.cli.fails("set alter S1 --before `SELECT 1; COMMIT`", &["second statement"]);
    rig.cli.run("set alter S1 --before `SELECT ';?'`");
    rig.cli.run("set show S1").mentions(&["--before SELECT ';?'"]);
}
