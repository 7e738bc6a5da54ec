//! A TRUNCATE or a load removes only the rows that the member owns and has not kept.

use capply_tests::database::Database;
use capply_tests::rig::Rig;

use crate::choice::{T, alter, assert_t, refresh, send, subscribe};
use crate::scenario::{FROM_PG, SAME_ENGINE, Suite};

/// How a member knows its rows.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    ByFilter,
    /// The target lacks the column that the filter reads.
    ByKeys,
}

const WAYS: [(&str, Known); 2] = [("by_filter", Known::ByFilter), ("by_keys", Known::ByKeys)];
const FOREIGN: &str = "100|0";

pub fn add(suite: &mut Suite) {
    suite.add_each(FROM_PG, truncate_spares_foreign_and_kept_rows, WAYS);
    suite.add_each(SAME_ENGINE, refresh_spares_foreign_and_kept_rows, WAYS);
    suite.add_each(SAME_ENGINE, replace_takes_only_the_members_rows, WAYS);
    suite.add_each(SAME_ENGINE, new_subset_replaces_the_old_one, WAYS);
    suite.add(SAME_ENGINE, member_without_a_subset_owns_all_but_its_kept_rows);
    suite.add(FROM_PG.in_both_modes(), inserting_a_kept_key_makes_it_owned_again);
    suite.add(FROM_PG, skipped_truncate_keeps_its_rows);
    suite.add(SAME_ENGINE, refresh_after_a_gap_keeps_every_missing_row);
    suite.add_each(SAME_ENGINE, no_ledger_is_left, [("drop", "member drop S1 t"), ("remove", "remove TGT --yes")]);
}

const KEEP_LARGE: &str = "--where-delete `v < 25`";

/// Loads shop 1 into a target that holds `rows`, each an id, a shop and a value.
fn share_a_target(rig: &Rig, known: Known, rows: &[(u32, u32, i32)], options: &str) {
    let (shop, columns) = if known == Known::ByFilter { ("shop bigint,", "") } else { ("", "--columns id,v") };
    rig.target.run(&format!("CREATE TABLE t(id bigint NOT NULL PRIMARY KEY, {shop} v bigint)"));
    for (id, shop, v) in rows {
        let shop = if known == Known::ByFilter { format!("{shop},") } else { String::new() };
        rig.target.run(&format!("INSERT INTO t VALUES ({id}, {shop} {v})"));
    }
    subscribe(
        rig,
        "CREATE TABLE t(id integer NOT NULL PRIMARY KEY, shop integer, v integer);
         INSERT INTO t VALUES (1, 1, 10), (2, 1, 20), (3, 1, 30), (4, 2, 40)",
        &format!("t --where `shop = 1` {options} {columns} --replace"),
    );
}

fn truncate_spares_foreign_and_kept_rows(rig: &mut Rig, known: Known) {
    share_a_target(rig, known, &[(100, 9, 0)], KEEP_LARGE);
    send(rig, "INSERT INTO t VALUES (5, 1, 50); UPDATE t SET id = 6 WHERE id = 2; UPDATE t SET shop = 1 WHERE id = 4");
    assert_t(rig, &["1|10", "3|30", "4|40", "5|50", "6|20", FOREIGN]);
    send(rig, "DELETE FROM t WHERE id = 3; TRUNCATE t; INSERT INTO t VALUES (1, 1, 11), (2, 2, 22)");
    assert_t(rig, &["1|11", "3|30", FOREIGN]);
}

fn refresh_spares_foreign_and_kept_rows(rig: &mut Rig, known: Known) {
    share_a_target(rig, known, &[(100, 9, 0)], KEEP_LARGE);
    send(rig, "DELETE FROM t WHERE id = 3; UPDATE t SET id = 5 WHERE id = 2");
    rig.target.run("UPDATE t SET v = -1 WHERE id = 1");
    rig.source.run("DELETE FROM t WHERE id = 5");
    refresh(rig, "t");
    assert_t(rig, &["1|10", "3|30", FOREIGN]);
}

fn replace_takes_only_the_members_rows(rig: &mut Rig, known: Known) {
    share_a_target(rig, known, &[(1, 1, -1), (50, 1, 0), (100, 9, 0)], "");
    let mut rows = vec!["1|10", "2|20", "3|30", FOREIGN];
    // Without its shop, nothing says that 50 is in the subset.
    rows.extend((known == Known::ByKeys).then_some("50|0"));
    assert_t(rig, &rows);
}

fn new_subset_replaces_the_old_one(rig: &mut Rig, known: Known) {
    share_a_target(rig, known, &[(100, 9, 0)], KEEP_LARGE);
    send(rig, "DELETE FROM t WHERE id = 3");
    alter(rig, "t --where `shop = 2`");
    assert_t(rig, &["3|30", "4|40", FOREIGN]);
    send(rig, "INSERT INTO t VALUES (5, 1, 50), (6, 2, 60); UPDATE t SET v = v + 1");
    assert_t(rig, &["3|30", "4|41", "6|61", FOREIGN]);
}

fn member_without_a_subset_owns_all_but_its_kept_rows(rig: &mut Rig) {
    subscribe(rig, T, "t --skip deletes");
    send(rig, "DELETE FROM t WHERE id = 1");
    rig.target.run("INSERT INTO t VALUES (100, 'eu', 0)");
    refresh(rig, "t");
    // While deletes are dropped, a refresh cannot tell a stray row from one whose delete is on its way.
    assert_t(rig, &["1|10", "2|20", "3|30", "4|40", FOREIGN]);
    alter(rig, "t --skip ``");
    send(rig, "DELETE FROM t WHERE id = 2");
    refresh(rig, "t");
    assert_t(rig, &["1|10", "3|30", "4|40"]);
}

fn inserting_a_kept_key_makes_it_owned_again(rig: &mut Rig) {
    subscribe(rig, T, "t --skip deletes");
    send(rig, "DELETE FROM t WHERE id IN (1, 2)");
    send(
        rig,
        "INSERT INTO t VALUES (1, 'eu', 11); DELETE FROM t WHERE id = 3;
         INSERT INTO t VALUES (3, 'eu', 33), (5, 'eu', 50); DELETE FROM t WHERE id = 5",
    );
    assert_t(rig, &["1|11", "2|20", "3|33", "4|40", "5|50"]);
    send(rig, "TRUNCATE t");
    assert_t(rig, &["2|20", "5|50"]);
}

fn skipped_truncate_keeps_its_rows(rig: &mut Rig) {
    subscribe(rig, T, "t --skip truncates");
    send(rig, "DELETE FROM t WHERE id = 4; TRUNCATE t; INSERT INTO t VALUES (1, 'eu', 11), (5, 'eu', 50)");
    assert_t(rig, &["1|11", "2|20", "3|30", "5|50"]);
    refresh(rig, "t");
    assert_t(rig, &["1|11", "2|20", "3|30", "5|50"]);
}

fn refresh_after_a_gap_keeps_every_missing_row(rig: &mut Rig) {
    subscribe(rig, T, "t --where-delete `v < 15`");
    rig.source.run("DELETE FROM t WHERE id IN (1, 2); UPDATE t SET v = 31 WHERE id = 3");
    rig.cli.run("capture SRC --cold --once");
    rig.assert_stops(&["gap"]);
    // The second has no gap to go by, so the first must have listed the rows.
    for _ in 0..2 {
        refresh(rig, "t");
        assert_t(rig, &["1|10", "2|20", "3|31", "4|40"]);
    }
}

fn ledgers(target: &Database, prefix: &str) -> Vec<String> {
    target.objects().into_iter().filter(|name| name.to_lowercase().starts_with(prefix)).collect()
}

fn no_ledger_is_left(rig: &mut Rig, command: &str) {
    const PREFIXES: [&str; 2] = ["capply_owned_", "capply_kept_"];
    share_a_target(rig, Known::ByKeys, &[], KEEP_LARGE);
    send(rig, "DELETE FROM t WHERE id = 3");
    for prefix in PREFIXES {
        assert!(!ledgers(&rig.target, prefix).is_empty(), "there is no {prefix} table");
    }
    rig.cli.run(command);
    assert_eq!(PREFIXES.map(|prefix| ledgers(&rig.target, prefix)).concat(), [""; 0]);
    assert_eq!(rig.target.lines("SELECT id FROM t ORDER BY id"), ["1", "2", "3"]);
}
