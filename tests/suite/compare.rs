//! `capply compare`, and `--repair`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use capply_tests::database::series;
use capply_tests::rig::Rig;
use serde_json::Value;

use crate::choice::{T, assert_t, send, store_big_apart, subscribe};
use crate::random_workload::seeded_random;
use crate::scenario::{ALL, BUT_DB2, FROM_PG, PG_TO_DB2, PG_TO_PG, SAME_ENGINE, SQLITE_TO_PG, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(ALL, damage_is_found_and_repaired);
    suite.add(SAME_ENGINE, keyless_rows_are_counted);
    suite.add(SAME_ENGINE, changes_on_their_way_are_no_difference);
    suite.add(ALL, live_writes_hide_no_damage_and_invent_none);
    suite.add(SAME_ENGINE, repair_never_overwrites_a_newer_change);
    suite.add(SAME_ENGINE, killed_repair_changes_nothing);
    suite.add(SAME_ENGINE, filters_and_mappings_are_honoured);
    suite.add(SAME_ENGINE, kept_and_dropped_rows_are_no_difference);
    suite.add(FROM_PG.with_db2(PG_TO_DB2), types_compare_across_engines);
    suite.add(SQLITE_TO_PG, targets_own_spelling_is_no_difference);
    suite.add(PG_TO_PG, digests_miss_no_swap_and_collations_do_not_matter);
    suite.add(PG_TO_PG, damaged_value_that_the_log_leaves_out_is_found);
    suite.add(BUT_DB2, large_table_goes_in_ranges);
    suite.add(PG_TO_PG, gap_is_no_proof);
}

/// The missing, different and extra rows of all members.
#[track_caller]
fn compare(rig: &Rig, options: &str) -> [u64; 3] {
    let outcome = rig.cli.attempt(&format!("compare --json {options}"));
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.text()));
    let members = report["members"].as_array().unwrap();
    let counts =
        ["missing", "different", "extra"].map(|kind| members.iter().map(|member| member[kind].as_u64().unwrap()).sum());
    outcome.exits_with(if counts == [0; 3] || options.contains("--repair") { 0 } else { 3 });
    counts
}

#[track_caller]
fn assert_found_and_repaired(rig: &Rig, counts: [u64; 3]) {
    assert_eq!(compare(rig, ""), counts);
    assert_eq!(compare(rig, "--repair"), counts);
    assert_eq!(compare(rig, ""), [0; 3]);
}

fn damage_is_found_and_repaired(rig: &mut Rig) {
    rig.replicate(T);
    rig.cli.run("compare S1 t").mentions(&["equal", "4 rows"]);
    rig.target
        .run("DELETE FROM t WHERE id IN (1, 4); UPDATE t SET v = NULL WHERE id = 2; INSERT INTO t VALUES (9, 'x', 0)");
    rig.source.run("UPDATE t SET v = 0 WHERE id = 4");
    rig.sync();
    rig.cli.attempt("status").exits_with(3).mentions(&["capply compare S1", "--repair"]);
    rig.cli.attempt("compare").exits_with(3).mentions(&["missing    id = 1", "different  id = 2", "extra      id = 9"]);
    assert_found_and_repaired(rig, [1, 1, 1]);
    rig.assert_converged();
}

fn keyless_rows_are_counted(rig: &mut Rig) {
    rig.replicate("CREATE TABLE n(a integer, b varchar(5)); INSERT INTO n VALUES (1, 'x'), (1, 'x'), (1, 'x'), (2, NULL), (3, '')");
    rig.target.run("DELETE FROM n WHERE a IN (1, 3); INSERT INTO n VALUES (1, 'x'), (2, NULL), (2, NULL), (3, NULL)");
    assert_found_and_repaired(rig, [3, 0, 3]);
    rig.assert_converged();
}

fn changes_on_their_way_are_no_difference(rig: &mut Rig) {
    rig.replicate(T);
    rig.source.run("DELETE FROM t WHERE id = 1; UPDATE t SET id = 7 WHERE id = 2; UPDATE t SET v = 0 WHERE id = 3; INSERT INTO t VALUES (5, 'eu', 5)");
    rig.target.run("UPDATE t SET v = 0 WHERE id = 4");
    assert_found_and_repaired(rig, [0, 1, 0]);
    rig.change("DELETE FROM t WHERE id = 5");
}

fn live_writes_hide_no_damage_and_invent_none(rig: &mut Rig) {
    let rig = &*rig;
    rig.replicate(&format!("CREATE TABLE t(id integer PRIMARY KEY, v integer); CREATE TABLE n(v integer); INSERT INTO t SELECT i, 0 FROM {}", series(1, 500)));
    let (programs, is_over, (_, mut random)) = (rig.start(), AtomicBool::new(false), seeded_random());
    rig.wait();
    let counts = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut session = rig.source.connect();
            for turn in (1000..20_000).take_while(|_| !is_over.load(Relaxed)) {
                let id = random.u32(1..20);
                // Values go back and forth, so that two readings may agree by chance.
                session.transaction(&format!(
                    "UPDATE t SET v = 1 - v WHERE id = {id}; INSERT INTO t VALUES ({turn}, 0); DELETE FROM t WHERE id = {turn} - 3 AND id >= 1000;
                     INSERT INTO n VALUES ({turn})"
                ));
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        let compared = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let before = compare(rig, "");
            rig.target
                .run("DELETE FROM t WHERE id = 100; UPDATE t SET v = 7 WHERE id = 200; INSERT INTO n VALUES (-1)");
            [before, compare(rig, ""), compare(rig, "--repair"), compare(rig, "")]
        }));
        is_over.store(true, Relaxed);
        compared.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    assert_eq!(counts, [[0; 3], [1; 3], [1; 3], [0; 3]]);
    rig.await_recovery();
    programs.stop();
}

fn repair_never_overwrites_a_newer_change(rig: &mut Rig) {
    rig.replicate(T);
    rig.target.run("UPDATE t SET v = 0");
    let repair = rig.cli.pause_at("compare.before_repair", "compare --repair");
    rig.source.run("UPDATE t SET v = 11 WHERE id = 1; DELETE FROM t WHERE id = 2");
    rig.sync();
    repair.resume().finish().succeeds();
    rig.assert_converged();
}

fn killed_repair_changes_nothing(rig: &mut Rig) {
    rig.replicate(T);
    rig.target.run("DELETE FROM t WHERE id < 3");
    rig.cli.crash_at("compare.before_commit", "compare --repair");
    rig.source.run("INSERT INTO t VALUES (5, 'eu', 5)");
    rig.sync();
    assert_found_and_repaired(rig, [2, 0, 0]);
}

fn filters_and_mappings_are_honoured(rig: &mut Rig) {
    subscribe(
        rig,
        T,
        "t --where `region = 'eu'` --rename v=amount --compute `twice=v * 2` --before-image v --compute `seen=CURRENT_TIMESTAMP`",
    );
    send(rig, "UPDATE t SET v = v + 1");
    rig.target.run("INSERT INTO t(id, region) VALUES (8, 'theirs')");
    assert_eq!(compare(rig, ""), [0; 3]);
    rig.target.run(
        "INSERT INTO t(id, region) VALUES (9, 'eu'); UPDATE t SET twice = 0 WHERE id = 1; DELETE FROM t WHERE id = 3",
    );
    assert_found_and_repaired(rig, [1, 1, 1]);
    assert_eq!(rig.target.lines("SELECT id, twice FROM t ORDER BY id"), ["1|22", "3|62", "8|NULL"]);
}

fn kept_and_dropped_rows_are_no_difference(rig: &mut Rig) {
    subscribe(rig, T, "t --skip deletes --where-insert `v < 35`");
    send(rig, "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (5, 'eu', 50); UPDATE t SET v = 99 WHERE id = 2");
    rig.source.run("DELETE FROM t WHERE id = 3");
    assert_eq!(compare(rig, ""), [0; 3]);
    rig.target.run("UPDATE t SET v = 0 WHERE id = 2; INSERT INTO t VALUES (9, 'eu', 9)");
    assert_found_and_repaired(rig, [0, 1, 1]);
    rig.sync();
    assert_t(rig, &["1|10", "2|99", "3|30"]);
}

fn types_compare_across_engines(rig: &mut Rig) {
    rig.source.run(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN code AS integer;
         CREATE TABLE t(id uuid PRIMARY KEY, flag boolean, amount numeric(9,2), big numeric, ratio real, exact float8, born date,
             seen timestamptz, local timestamp, noon time, padded char(4), data bytea, doc jsonb, list int[], feels mood, coded code);
         INSERT INTO t VALUES (gen_random_uuid(), true, 1.5, 1.50, 0.1, 1e300, '2020-01-01', '2020-01-01 01:02:03.5+02',
             '2020-01-01', '12:00:00.25', 'a', '\\x00ff', '{\"a\": 1}', '{1}', 'ok', 1);
         INSERT INTO t(id) VALUES (gen_random_uuid())",
    );
    rig.cli.run(&rig.replicate_command("--once"));
    assert_eq!(compare(rig, ""), [0; 3]);
    rig.target.run("UPDATE t SET amount = 1.51 WHERE coded = 1");
    assert_found_and_repaired(rig, [0, 1, 0]);
}

fn targets_own_spelling_is_no_difference(rig: &mut Rig) {
    rig.source.run(
        r#"CREATE TABLE t(id text PRIMARY KEY, doc text, seen text, noon text, amount numeric, code text);
           INSERT INTO t VALUES ('A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', '{"b":1,"a":2}', '2020-01-01T02:00:00+02:00', '12:00', 1.5, 'a')"#,
    );
    rig.target.run("CREATE TABLE t(id uuid PRIMARY KEY, doc jsonb, seen timestamptz, noon time, amount numeric(5,3), code char(3))");
    rig.cli.run(&rig.replicate_command("--once"));
    assert_eq!(compare(rig, ""), [0; 3]);
    rig.target.run("UPDATE t SET doc = '{}'");
    assert_found_and_repaired(rig, [0, 1, 0]);
}

fn digests_miss_no_swap_and_collations_do_not_matter(rig: &mut Rig) {
    rig.target.run(r#"CREATE TABLE t(k text COLLATE "und-x-icu" PRIMARY KEY, a integer, n numeric)"#);
    rig.replicate(r#"CREATE TABLE t(k text COLLATE "C" PRIMARY KEY, a integer, n numeric); INSERT INTO t VALUES ('a', 1, 1.0), ('B', 2, 1.0)"#);
    assert_eq!(compare(rig, ""), [0; 3]);
    rig.target.run("UPDATE t SET a = 3 - a");
    assert_found_and_repaired(rig, [0, 2, 0]);
    rig.target.run("UPDATE t SET n = 1.00 WHERE k = 'a'");
    assert_found_and_repaired(rig, [0, 1, 0]);
}

fn damaged_value_that_the_log_leaves_out_is_found(rig: &mut Rig) {
    rig.source.run("CREATE TABLE t(id integer PRIMARY KEY, v integer, big text)");
    store_big_apart(&rig.source);
    rig.replicate("INSERT INTO t VALUES (1, 0, repeat('x', 9000))");
    rig.target.run("UPDATE t SET big = 'damaged'");
    rig.source.run("UPDATE t SET v = 1");
    rig.cli.attempt("compare").exits_with(3).mentions(&["could not be judged"]);
    rig.apply();
    assert_found_and_repaired(rig, [0, 1, 0]);
}

fn large_table_goes_in_ranges(rig: &mut Rig) {
    rig.replicate(&format!(
        "CREATE TABLE t(id integer PRIMARY KEY NOT NULL, u integer UNIQUE); INSERT INTO t SELECT i, i FROM {}; ANALYZE",
        series(1, 210_000)
    ));
    rig.target.run("DELETE FROM t WHERE id <= 60000; INSERT INTO t VALUES (-5, -5), (999999, 7); UPDATE t SET u = -1 WHERE id = 140000");
    assert_found_and_repaired(rig, [60_000, 1, 2]);
    rig.assert_converged();
}

fn gap_is_no_proof(rig: &mut Rig) {
    rig.replicate_t();
    rig.cli.run("capture SRC --cold --once");
    rig.cli.fails("compare", &["gap", "capply refresh"]);
}
