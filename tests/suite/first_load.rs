//! What a first load and a refresh do to the target.

use capply_tests::database::series;
use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::crashes::named;
use crate::scenario::{ALL, FROM_PG, PG_TO_PG, Suite};

pub fn add(suite: &mut Suite) {
    let points = ["load.before_rows_commit", "load.after_rows_commit", "load.before_indexes", "load.before_commit"];
    suite.add_each(PG_TO_PG, crash_in_a_large_load_loses_no_index, named(points));
    suite.add(ALL, large_load);
    suite.add(ALL, created_table_has_key_not_null_and_indexes);
    suite.add(FROM_PG, schemas_are_mapped);
    suite.add(ALL, filled_target_needs_replace);
    suite.add(ALL, no_load_keeps_the_rows);
    suite.add(PG_TO_PG, no_load_is_refused_beside_an_open_writer);
    suite.add(ALL, member_joins_a_running_set);
    suite.add(ALL, refresh_reloads_one_member_and_never_shows_it_empty);
}

fn create_large_table(rig: &Rig) {
    rig.source.run(&format!(
        "CREATE TABLE t(id integer PRIMARY KEY, v integer, u integer UNIQUE, filler text); CREATE INDEX t_v ON t(v);
         INSERT INTO t SELECT i, i % 100, i, '{}' FROM {}; ANALYZE",
        "p".repeat(300),
        series(
            1,
            if rig.source.is_derby() || rig.target.is_derby() {
                15_000
            } else if rig.source.is_mysql() {
                120_000
            } else {
                50_000
            }
        )
    ));
}

/// How many indexes of the target's `t` begin with `column`.
fn indexes_on(rig: &Rig, column: &str) -> i64 {
    rig.target.count(&rig.target.pick4(
        format!(
            "pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
             WHERE indrelid = 't'::regclass AND indisvalid AND attname = '{column}'"
        ),
        format!("pragma_index_list('t') l, pragma_index_info(l.name) i WHERE i.seqno = 0 AND i.name = '{column}'"),
        format!(
            "syscat.indexes i, syscat.indexcoluse c WHERE i.tabname = 'T' AND i.indname = c.indname AND colseq = 1
                 AND colname = upper('{column}')"
        ),
        format!(
            "information_schema.statistics WHERE table_schema = database() AND table_name = 't' AND seq_in_index = 1
                 AND column_name = '{column}'"
        ),
    ))
}

fn large_load(rig: &mut Rig) {
    create_large_table(rig);
    rig.cli.run(&rig.replicate_command("--once"));
    assert_eq!([indexes_on(rig, "v"), indexes_on(rig, "u")], [1, 1]);
    rig.change("UPDATE t SET v = 0 WHERE id % 7 = 0");
}

fn crash_in_a_large_load_loses_no_index(rig: &mut Rig, point: &str) {
    create_large_table(rig);
    rig.target.run(
        "CREATE TABLE t(id int CONSTRAINT mine PRIMARY KEY, v int, u int UNIQUE, filler text);
         CREATE INDEX partial ON t(v DESC) WHERE v > 5",
    );
    let definitions = "SELECT indexdef FROM pg_indexes WHERE tablename = 't' UNION ALL
        SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 't'::regclass ORDER BY 1";
    let before = rig.target.lines(definitions);
    rig.define("t");
    rig.cli.crash_at(point, APPLY_ONCE);
    rig.source.run("DELETE FROM t WHERE id % 1000 = 0");
    rig.catch_up();
    rig.assert_converged();
    assert_eq!(rig.target.lines(definitions), before);
}

fn created_table_has_key_not_null_and_indexes(rig: &mut Rig) {
    rig.replicate(
        "CREATE TABLE t(id integer PRIMARY KEY, v integer NOT NULL, u text UNIQUE); CREATE INDEX t_v ON t(v);
         INSERT INTO t VALUES (1, 1, 'a')",
    );
    assert_eq!(indexes_on(rig, "v"), 1);
    for row in ["1, 2, 'b'", "2, NULL, 'b'", "2, 2, 'a'"] {
        assert!(
            rig.target.connect().try_run(&format!("INSERT INTO t VALUES ({row})")).is_err(),
            "the target took {row}"
        );
    }
    rig.target.run("INSERT INTO t VALUES (2, 2, NULL)");
}

fn schemas_are_mapped(rig: &mut Rig) {
    rig.replicate(
        "CREATE SCHEMA shop; CREATE TABLE shop.t(id int PRIMARY KEY, v int); CREATE TABLE t(id int PRIMARY KEY, v int);
         CREATE INDEX by_v ON shop.t(v); CREATE INDEX by_v ON t(v);
         INSERT INTO shop.t VALUES (1); INSERT INTO t VALUES (2)",
    );
    rig.change("INSERT INTO shop.t VALUES (3); INSERT INTO t VALUES (4)");
}

fn fill_both_sides(rig: &Rig, target_rows: &str) {
    let table = "CREATE TABLE t(id bigint NOT NULL PRIMARY KEY, v text)";
    rig.source.run(&format!("{table}; INSERT INTO t VALUES (1, 'a')"));
    rig.target.run(&format!("{table}; INSERT INTO t VALUES {target_rows}"));
}

fn filled_target_needs_replace(rig: &mut Rig) {
    fill_both_sides(rig, "(7, 'mine')");
    rig.cli.fails(&rig.replicate_command("--once"), &["--replace"]);
    assert_eq!(rig.target.line("SELECT * FROM t"), "7|mine");
    rig.cli.run(&rig.replicate_command("--once --replace"));
    rig.change("INSERT INTO t VALUES (2, 'b')");
}

fn no_load_keeps_the_rows(rig: &mut Rig) {
    fill_both_sides(rig, "(1, 'a'), (7, 'mine')");
    rig.create_set();
    rig.cli.fails("member add S1 t", &["--replace", "--no-load"]);
    rig.cli.run("member add S1 t --no-load");
    rig.catch_up();
    rig.source.run("UPDATE t SET v = 'b'");
    rig.sync();
    assert_eq!(rig.target.lines("SELECT * FROM t ORDER BY id"), ["1|b", "7|mine"]);
}

/// What the writer did before the table was published is not in the log.
fn no_load_is_refused_beside_an_open_writer(rig: &mut Rig) {
    rig.replicate_t();
    [&rig.source, &rig.target].into_iter().for_each(|database| database.run("CREATE TABLE late(id int PRIMARY KEY)"));
    let _writer = rig.source.begin_with("INSERT INTO late VALUES (1)");
    rig.cli.fails("member add S1 late --no-load", &["open transaction"]);
    assert_eq!(rig.source.count("ibmsnap_register WHERE source_table = 'late'"), 0);
}

fn member_joins_a_running_set(rig: &mut Rig) {
    rig.replicate_t();
    let programs = rig.start();
    rig.wait();
    rig.source.run("CREATE TABLE n(a integer); INSERT INTO n VALUES (1), (1)");
    rig.cli.run("member add S1 n");
    for _ in 0..50 {
        rig.source.transaction("INSERT INTO n VALUES (2); UPDATE t SET v = v + 1");
    }
    rig.await_recovery();
    programs.stop();
}

fn refresh_reloads_one_member_and_never_shows_it_empty(rig: &mut Rig) {
    rig.replicate(
        "CREATE TABLE t(id integer PRIMARY KEY); CREATE TABLE other(id integer PRIMARY KEY);
         INSERT INTO t VALUES (1), (2)",
    );
    rig.target.run("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (8), (9); INSERT INTO other VALUES (7)");
    rig.cli.run("refresh SRC t --set S1");
    let load = rig.cli.pause_at("load.before_commit", APPLY_ONCE);
    assert_eq!(rig.target.count("t"), 3, "a reader should see the old rows, without waiting");
    let mut old_reader = rig.target.connect();
    old_reader.run(rig.target.pick("BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN"));
    old_reader.rows("SELECT * FROM other");
    load.resume().finish().succeeds();
    assert_eq!(old_reader.number("SELECT count(*) FROM t"), 3, "an older snapshot should keep the old rows");
    drop(old_reader);
    rig.sync();
    rig.assert_table_equal("t");
    assert_eq!(rig.target.line("SELECT * FROM other"), "7");
}
