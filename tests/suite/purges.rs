//! Transactions that an application marks as purges.

use capply_tests::rig::{CAPTURE_ONCE, Rig};

use crate::choice::{T, alter, assert_t, refresh, send, subscribe};
use crate::scenario::{ALL, FROM_PG, SAME_ENGINE, SQLITE_TO_SQLITE, Suite};

const PURGE: &str = "INSERT INTO ibmsnap_signal(signal_type, signal_subtype) VALUES ('USER', 'PURGE')";
const PURGE_END: &str = "INSERT INTO ibmsnap_signal(signal_type, signal_subtype) VALUES ('USER', 'PURGE_END')";

pub fn add(suite: &mut Suite) {
    suite.add(ALL, only_purged_rows_are_kept_and_only_by_choice);
    suite.add(FROM_PG, signal_marks_its_whole_transaction);
    suite.add(SQLITE_TO_SQLITE, purge_without_an_end_is_warned_of);
    suite.add_each(SAME_ENGINE, refresh_overtakes_a_purge_and_a_delete, [("captured", true), ("uncaptured", false)]);
}

fn purge(rig: &Rig, sql: &str) {
    rig.source.transaction(&format!("{PURGE}; {sql}; {PURGE_END}"));
}

fn only_purged_rows_are_kept_and_only_by_choice(rig: &mut Rig) {
    subscribe(rig, T, "t --keep-purged");
    let mirror = rig.add_target("MIRROR", "t");
    rig.catch_up();
    rig.source.run("DELETE FROM t WHERE id = 1");
    purge(rig, "UPDATE t SET v = v + 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (5, 'eu', 50)");
    send(rig, "DELETE FROM t WHERE id = 3");
    assert_t(rig, &["2|21", "4|41", "5|50"]);
    rig.assert_copied_to(&mirror);

    alter(rig, "t --keep-purged=false");
    purge(rig, "DELETE FROM t WHERE id = 4");
    rig.sync();
    assert_t(rig, &["2|21", "5|50"]);
}

fn signal_marks_its_whole_transaction(rig: &mut Rig) {
    subscribe(rig, T, "t --keep-purged");
    let mut purging = rig.source.begin_with(&format!("DELETE FROM t WHERE id = 1; {PURGE}; {PURGE_END}"));
    rig.source.run("DELETE FROM t WHERE id = 2");
    purging.run("DELETE FROM t WHERE id = 3; COMMIT");
    rig.sync();
    assert_t(rig, &["1|10", "3|30", "4|40"]);

    rig.source.transaction(&format!("TRUNCATE t; {PURGE}"));
    send(rig, "INSERT INTO t VALUES (5, 'eu', 50)");
    assert_t(rig, &["1|10", "3|30", "4|40", "5|50"]);
    send(rig, "TRUNCATE t");
    assert_t(rig, &["1|10", "3|30", "4|40"]);
}

fn purge_without_an_end_is_warned_of(rig: &mut Rig) {
    subscribe(rig, T, "t --keep-purged");
    rig.source.transaction(&format!("DELETE FROM t WHERE id = 1; {PURGE}; DELETE FROM t WHERE id = 2"));
    rig.source.run("DELETE FROM t WHERE id = 3");
    rig.cli.run(CAPTURE_ONCE).mentions(&["PURGE_END"]);
    send(rig, "DELETE FROM t WHERE id = 4");
    assert_t(rig, &["2|20", "3|30"]);
}

/// The load sees only that both rows are gone. The changes that it overtakes say why.
fn refresh_overtakes_a_purge_and_a_delete(rig: &mut Rig, captured: bool) {
    subscribe(rig, T, "t --keep-purged");
    purge(rig, "DELETE FROM t WHERE id = 1");
    rig.source.run("DELETE FROM t WHERE id = 2");
    if captured {
        rig.capture();
    }
    for _ in 0..2 {
        refresh(rig, "t");
        assert_t(rig, &["1|10", "3|30", "4|40"]);
    }
}
