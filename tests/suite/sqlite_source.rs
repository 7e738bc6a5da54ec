//! Capture by triggers, where SQLite's own behaviour hides or reorders changes.

use std::time::Duration;

use capply_tests::poll::await_quiet;
use capply_tests::process::Signal;
use capply_tests::rig::Rig;

use crate::folding::{self, Case};
use crate::scenario::{FROM_SQLITE, SQLITE_TO_SQLITE, Suite};

const UNIQUE: &str = "CREATE TABLE t(id integer PRIMARY KEY, u text UNIQUE, v integer);
    INSERT INTO t VALUES (1, 'a', 0), (2, 'b', 0), (3, 'c', 0)";

#[rustfmt::skip]
const CASES: &[(&str, Case)] = &[
    ("replace_evicts_by_unique_index", (UNIQUE, "INSERT OR REPLACE INTO t VALUES (4, 'a', 1)")),
    ("replace_evicts_two_rows", (UNIQUE, "INSERT OR REPLACE INTO t VALUES (1, 'b', 1)")),
    ("replace_with_a_drawn_key", (UNIQUE, "INSERT OR REPLACE INTO t(u) VALUES ('a')")),
    ("replace_under_recursive_triggers", (UNIQUE, "PRAGMA recursive_triggers = ON; REPLACE INTO t VALUES (1, 'b', 1)")),
    ("update_or_replace_evicts", (UNIQUE, "UPDATE OR REPLACE t SET u = 'b' WHERE id = 1
        UPDATE OR REPLACE t SET id = 3 WHERE id = 1")),
    ("ignored_conflicts_evict_nothing", (UNIQUE, "INSERT OR IGNORE INTO t VALUES (4, 'a', 1), (2, 'z', 1)
        UPDATE OR IGNORE t SET u = 'c', v = 2
        UPDATE OR IGNORE t SET v = 3")),
    ("upsert", (UNIQUE, "INSERT INTO t VALUES (9, 'a', 1), (8, 'n', 1) ON CONFLICT (u) DO UPDATE SET v = 7")),
    ("delete_without_where", (UNIQUE, "DELETE FROM t
        INSERT INTO t VALUES (2, 'a', 5)")),
    ("replace_by_an_index_that_ignores_case", ("CREATE TABLE t(id integer PRIMARY KEY, u text);
        CREATE UNIQUE INDEX t_u ON t(u COLLATE NOCASE); INSERT INTO t VALUES (1, 'a')",
        "REPLACE INTO t VALUES (2, 'A')")),
    ("key_that_ignores_case", ("CREATE TABLE t(k text COLLATE NOCASE NOT NULL PRIMARY KEY, v integer);
        INSERT INTO t VALUES ('a', 1), ('b', 1)",
        "UPDATE t SET k = 'A' WHERE k = 'a'
        REPLACE INTO t VALUES ('B', 2)")),
    ("key_changes_case_right_after_its_insert",
        ("CREATE TABLE t(k text COLLATE NOCASE NOT NULL PRIMARY KEY, v integer)",
        "INSERT INTO t VALUES ('a', 1); UPDATE t SET k = 'A'")),
    ("replace_evicts_through_a_default", ("CREATE TABLE t(id integer PRIMARY KEY, u text NOT NULL DEFAULT 'a' UNIQUE);
        INSERT INTO t(id) VALUES (1)",
        "REPLACE INTO t VALUES (2, NULL)")),
    ("replace_evicts_through_a_generated_column", ("CREATE TABLE t(id integer PRIMARY KEY, a text, b text,
        g text AS (a || b) UNIQUE); INSERT INTO t VALUES (1, 'x', 'y'), (2, 'z', 'y')",
        "UPDATE OR REPLACE t SET a = 'x' WHERE id = 2")),
    ("replace_evicts_through_an_expression", ("CREATE TABLE t(id integer PRIMARY KEY, u text, live integer);
        CREATE UNIQUE INDEX t_u ON t(lower(u)) WHERE live; INSERT INTO t VALUES (1, 'a', 1), (2, 'a', 0)",
        "REPLACE INTO t VALUES (3, 'A', 1)")),
    ("replace_evicts_a_row_that_a_trigger_touched", ("CREATE TABLE t(id integer PRIMARY KEY, u text UNIQUE, v integer);
        CREATE TRIGGER touch BEFORE INSERT ON t BEGIN UPDATE t SET v = v + 1 WHERE u = new.u; END;
        INSERT INTO t VALUES (1, 'a', 0)",
        "REPLACE INTO t VALUES (2, 'a', 5)")),
    ("without_rowid", ("CREATE TABLE t(a text, b integer, v integer, PRIMARY KEY (a, b)) WITHOUT ROWID;
        INSERT INTO t VALUES ('a', 1, 1), ('a', 2, 2)",
        "UPDATE t SET b = 3 WHERE b = 1
        REPLACE INTO t VALUES ('a', 2, 5)")),
    ("cascades", ("CREATE TABLE p(id integer PRIMARY KEY);
        CREATE TABLE c(id integer PRIMARY KEY, p integer REFERENCES p ON DELETE CASCADE ON UPDATE CASCADE);
        INSERT INTO p VALUES (1), (2); INSERT INTO c VALUES (1, 1), (2, 2)",
        "DELETE FROM p WHERE id = 1
        UPDATE p SET id = 3")),
    ("generated_columns", ("CREATE TABLE t(id integer PRIMARY KEY, v integer,
        s integer AS (v * 2) STORED, g integer AS (v * 3));
        INSERT INTO t VALUES (1, 1)",
        "UPDATE t SET v = 2
        INSERT INTO t VALUES (2, 5)")),
];

pub fn add(suite: &mut Suite) {
    suite.add_each(FROM_SQLITE.in_both_modes(), converges, CASES.iter().copied());
    suite.add(FROM_SQLITE.in_both_modes(), application_trigger_rewrites_the_new_row);
    suite.add(FROM_SQLITE.in_both_modes(), application_trigger_touches_an_upserted_row);
    suite.add(SQLITE_TO_SQLITE, frozen_capture_is_not_healthy);
    suite.add(FROM_SQLITE, vacuum_renumbers_rowids);
    suite.add(SQLITE_TO_SQLITE, idle_programs_write_nothing);
}

fn converges(rig: &mut Rig, case: Case) {
    folding::converges(rig, case);
}

/// The newer trigger fires first, so the update is logged before the insert that caused it.
fn application_trigger_rewrites_the_new_row(rig: &mut Rig) {
    rig.replicate_t();
    rig.source.run("CREATE TRIGGER stamp AFTER INSERT ON t BEGIN UPDATE t SET v = new.v + 1 WHERE id = new.id; END");
    rig.change("INSERT INTO t VALUES (3, 30)");
    assert_eq!(rig.target.line("SELECT v FROM t WHERE id = 3"), "31");
}

fn application_trigger_touches_an_upserted_row(rig: &mut Rig) {
    rig.replicate(UNIQUE);
    rig.source.run("CREATE TRIGGER touch AFTER UPDATE OF u ON t BEGIN UPDATE t SET v = v + 1 WHERE id = new.id; END");
    rig.change("INSERT INTO t VALUES (1, 'z', 0) ON CONFLICT (id) DO UPDATE SET u = excluded.u");
}

/// Its lease says nothing, since an idle Capture does not renew it.
fn frozen_capture_is_not_healthy(rig: &mut Rig) {
    rig.replicate_t();
    let mut programs = rig.start();
    rig.wait();
    let mut application = rig.source.begin_with("INSERT INTO t VALUES (3, 30)");
    programs.capture.signal(Signal::STOP);
    application.run("UPDATE capply_stage SET stamp = stamp - 1; COMMIT");
    assert_eq!(rig.cli.status().0["captures"][0]["state"], "behind");
    programs.capture.signal(Signal::CONT);
    rig.await_recovery();
    programs.stop();
}

fn vacuum_renumbers_rowids(rig: &mut Rig) {
    rig.replicate(
        "CREATE TABLE n(a integer); CREATE TABLE t(k text NOT NULL PRIMARY KEY, v integer);
         INSERT INTO n VALUES (1), (2), (3); INSERT INTO t SELECT 'k' || a, a FROM n",
    );
    rig.change(
        "DELETE FROM n WHERE a = 1; DELETE FROM t WHERE v = 1; UPDATE n SET a = 4 WHERE a = 3;
         VACUUM; UPDATE n SET a = 5 WHERE a = 2; UPDATE t SET v = 9 WHERE v = 3",
    );
}

/// Any write of ours fails an application's transaction that read before it.
fn idle_programs_write_nothing(rig: &mut Rig) {
    rig.replicate_t();
    let programs = rig.start();
    rig.wait();
    let mut application = rig.source.connect();
    await_quiet("the source is left alone", Duration::from_secs(3), || application.number("PRAGMA data_version"));
    programs.stop();
}
