//! Apply on tables that IBM's Capture keeps.

use capply_tests::ibm::Change::{Delete, Document, Insert, Update};
use capply_tests::ibm::{Capture, Style};
use capply_tests::poll::{eventually, holds_within};
use capply_tests::rig::{APPLY_ONCE, Rig};
use std::time::Duration;

use crate::scenario::{DB2_TO_DB2, DB2_TO_PG, FROM_DB2, Suite};

pub const IMAGES: Style = Style { position_bytes: 16, splits_updates: false, images: &["ID", "V"] };
const SPLIT: Style = Style { position_bytes: 10, splits_updates: true, images: &[] };
pub const BARE: Style = Style { position_bytes: 16, splits_updates: false, images: &[] };

pub fn add(suite: &mut Suite) {
    suite.add_each(FROM_DB2, changes_arrive, [("before_images", IMAGES), ("split_and_short", SPLIT)]);
    suite.add_each(DB2_TO_PG, subset_is_kept, [("before_images", IMAGES), ("split", SPLIT), ("no_images", BARE)]);
    suite.add(DB2_TO_PG, unrecorded_key_change_marks_the_member);
    suite.add(DB2_TO_PG, options_that_need_unrecorded_values_are_refused);
    suite.add(DB2_TO_PG, transactions_come_whole_and_in_commit_order);
    suite.add(DB2_TO_PG, load_waits_out_a_transaction_open_at_the_signal);
    suite.add(DB2_TO_PG, changes_during_a_load_are_absorbed);
    suite.add_each(DB2_TO_PG, lost_changes_are_a_gap, [("retention", false), ("cold_start", true)]);
    suite.add(DB2_TO_PG, pruning_during_a_read_is_a_gap);
    suite.add(DB2_TO_DB2, commands_leave_ibms_schema_to_ibm);
    suite.add(DB2_TO_PG, wait_and_status_follow_ibms_capture);
    suite.add(DB2_TO_PG, copy_starts_at_a_given_position);
}

/// Table `T` with rows 1 to 3, registered.
pub fn install(rig: &mut Rig, style: Style) -> Capture {
    rig.cli = rig.cli.allowing_triggers(false);
    let mut ibm = Capture::install(&rig.source, style.position_bytes);
    ibm.create_table("T");
    ibm.register("T", style);
    ibm.change(&rig.source, "T", &[Insert(1, 10), Insert(2, 20), Insert(3, 30)]);
    ibm
}

pub fn sync(rig: &Rig, ibm: &mut Capture) {
    ibm.run();
    rig.apply();
}

fn replicate(rig: &mut Rig, style: Style, options: &str) -> Capture {
    let mut ibm = install(rig, style);
    rig.define(&format!("t {options}"));
    rig.apply();
    sync(rig, &mut ibm);
    ibm
}

fn changes_arrive(rig: &mut Rig, style: Style) {
    let mut ibm = replicate(rig, style, "");
    rig.assert_converged();
    ibm.change(&rig.source, "T", &[Insert(4, 40), Update(1, 1, 11), Delete(2), Update(3, 2, 33)]);
    ibm.change(&rig.source, "T", &[Document(1, "new"), Insert(5, 50), Update(5, 6, 60), Document(4, "é")]);
    sync(rig, &mut ibm);
    rig.assert_converged();

    assert_eq!(rig.source.count(&format!("ibmsnap_prune_set WHERE synchpoint = {}", ibm.position())), 1);
    ibm.prune("T");
    assert_eq!((rig.source.count("asn.cdt"), rig.source.count("ibmsnap_signal")), (0, 0));
    assert!(rig.source.objects().iter().all(|name| !name.contains("capply")), "{:?}", rig.source.objects());
    ibm.change(&rig.source, "T", &[Delete(6)]);
    sync(rig, &mut ibm);
    rig.assert_converged();
}

fn subset_is_kept(rig: &mut Rig, style: Style) {
    let mut ibm = replicate(rig, style, "--where `v >= 20`");
    ibm.change(
        &rig.source,
        "T",
        &[Update(1, 1, 25), Update(2, 2, 5), Update(3, 3, 31), Insert(4, 1), Insert(5, 50), Delete(4)],
    );
    sync(rig, &mut ibm);
    assert_eq!(rig.target.lines("SELECT * FROM t ORDER BY id"), ["1|25|about 1", "3|31|about 3", "5|50|about 5"]);
    rig.cli.status().assert_clean();
}

fn unrecorded_key_change_marks_the_member(rig: &mut Rig) {
    let mut ibm = replicate(rig, BARE, "");
    ibm.change(&rig.source, "T", &[Update(1, 1, 11)]);
    sync(rig, &mut ibm);
    rig.assert_converged();
    ibm.change(&rig.source, "T", &[Update(1, 9, 11)]);
    sync(rig, &mut ibm);
    assert!(rig.cli.status().members().all(|member| member["out_of_sync"] == true));
}

fn options_that_need_unrecorded_values_are_refused(rig: &mut Rig) {
    let mut ibm = install(rig, BARE);
    ibm.create_table("U");
    ibm.register("U", Style { splits_updates: true, ..BARE });
    rig.create_set();
    rig.cli.fails("member add S1 t --where-update-old v>1", &[".V had", "not recorded"]);
    rig.cli.fails("member add S1 u --skip updates", &["CHG_UPD_TO_DEL_INS"]);
}

fn transactions_come_whole_and_in_commit_order(rig: &mut Rig) {
    let mut ibm = replicate(rig, IMAGES, "");
    let many: Vec<_> = (100..300).map(|id| Insert(id, id)).collect();
    // It begins first and commits last, and is larger than the first pieces.
    let long = ibm.begin(&rig.source, "T", &many);
    ibm.change(&rig.source, "T", &[Update(1, 1, 11)]);
    ibm.commit(long);
    ibm.change(&rig.source, "T", &[Delete(100), Update(299, 299, 0)]);
    ibm.run();
    for _ in 0..2 {
        rig.cli.crash_at("apply.after_commit", APPLY_ONCE);
        assert!([3, 202, 203].contains(&rig.target.count("t")), "a part of a transaction was committed");
        assert_eq!(rig.target.number("SELECT v FROM t WHERE id = 1"), 11);
    }
    rig.apply();
    rig.assert_converged();
}

fn load_waits_out_a_transaction_open_at_the_signal(rig: &mut Rig) {
    let mut ibm = install(rig, IMAGES);
    rig.define("t");
    let open = ibm.begin(&rig.source, "T", &[Insert(4, 40)]);
    let apply = rig.cli.spawn_pausing_at("load.after_signal", APPLY_ONCE);
    rig.source.await_row("ibmsnap_signal");
    assert!(!holds_within(Duration::from_secs(1), || apply.has_arrived()), "the load did not wait");
    ibm.commit(open);
    apply.resume().finish().succeeds();
    sync(rig, &mut ibm);
    assert_eq!(rig.source.count("asn.cdt"), 0);
    rig.assert_converged();
}

fn changes_during_a_load_are_absorbed(rig: &mut Rig) {
    let mut ibm = install(rig, IMAGES);
    rig.define("t");
    let apply = rig.cli.pause_at("load.after_signal", APPLY_ONCE);
    ibm.change(&rig.source, "T", &[Insert(4, 40), Delete(1), Update(2, 5, 50), Update(3, 2, 20)]);
    apply.resume().finish().succeeds();
    sync(rig, &mut ibm);
    rig.assert_converged();
    assert!(rig.cli.status().members().all(|member| member["state"] == "synchronised"));
}

fn lost_changes_are_a_gap(rig: &mut Rig, is_cold: bool) {
    let mut ibm = replicate(rig, IMAGES, "");
    ibm.change(&rig.source, "T", &[Delete(1)]);
    if is_cold {
        ibm.start_cold();
    } else {
        ibm.run();
        ibm.prune_at_retention_limit("T");
    }
    ibm.run();
    rig.cli.fails(APPLY_ONCE, &["gap", "capply refresh"]);
    rig.cli.run("refresh SRC t");
    rig.apply();
    sync(rig, &mut ibm);
    rig.assert_converged();
}

fn pruning_during_a_read_is_a_gap(rig: &mut Rig) {
    let mut ibm = replicate(rig, IMAGES, "");
    ibm.change(&rig.source, "T", &[Delete(1)]);
    ibm.run();
    let apply = rig.cli.pause_at("apply.before_read", APPLY_ONCE);
    ibm.prune_at_retention_limit("T");
    apply.resume().finish().fails_naming(&["gap"]);
}

fn commands_leave_ibms_schema_to_ibm(rig: &mut Rig) {
    let mut ibm = install(rig, IMAGES);
    ibm.create_table("U");
    rig.cli.run("register SRC u --script").mentions(&["DATA CAPTURE CHANGES", "IBMSNAP_REGISTER"]);
    rig.cli.fails("register SRC u --triggers", &["another Capture"]);
    rig.define("t u");
    let columns = rig.source.lines("SELECT colname FROM syscat.columns WHERE tabname = 'CDU' ORDER BY colno");
    assert_eq!(columns, ["IBMSNAP_COMMITSEQ", "IBMSNAP_INTENTSEQ", "IBMSNAP_OPERATION", "ID", "V", "DOC", "XID"]);
    rig.apply();
    ibm.change(&rig.source, "U", &[Insert(1, 1), Update(1, 2, 2)]);
    sync(rig, &mut ibm);
    rig.assert_converged();

    let objects = rig.source.objects();
    rig.cli.fails("capture SRC --once", &["IBM"]);
    rig.cli.fails("unregister SRC t", &["another Capture"]);
    rig.cli.run("remove TGT --yes");
    rig.cli.run("remove SRC --yes");
    assert_eq!((rig.source.objects(), rig.source.count("ibmsnap_register")), (objects, 3));
    assert_eq!(rig.source.count("ibmsnap_prune_set"), 0, "a set that is gone holds up pruning");
}

fn wait_and_status_follow_ibms_capture(rig: &mut Rig) {
    let mut ibm = replicate(rig, IMAGES, "");
    let apply = rig.cli.spawn("apply");
    rig.cli.fails("wait --timeout 1s", &["has not answered"]);
    ibm.change(&rig.source, "T", &[Delete(1)]);
    let mut wait = rig.cli.spawn("wait");
    eventually("wait ends", || {
        ibm.run();
        !wait.is_running()
    });
    wait.finish().succeeds();
    rig.assert_converged();
    rig.cli.run("status").mentions(&["not ours"]);

    rig.source.run("UPDATE ibmsnap_register SET synchtime = '2020-01-01 00:00:00' WHERE global_record = 'Y'");
    rig.cli.attempt("status").exits_with(3).mentions(&["behind"]);
    rig.source.run("UPDATE ibmsnap_register SET state = 'S', state_info = 'ASN0064E' WHERE global_record = 'N'");
    rig.cli.attempt("status").exits_with(3).mentions(&["ASN0064E"]);
    apply.terminate();
}

fn copy_starts_at_a_given_position(rig: &mut Rig) {
    let mut ibm = replicate(rig, IMAGES, "");
    rig.target.run("CREATE TABLE early AS SELECT * FROM t; CREATE TABLE late AS SELECT * FROM t");
    let position = ibm.position();
    ibm.change(&rig.source, "T", &[Update(1, 1, 11), Insert(4, 40)]);
    ibm.run();
    rig.cli.run("set create S2 --source SRC --target TGT");
    rig.cli.run(&format!("member add S2 t --as early --no-load --position {position}"));
    rig.apply();
    assert_eq!(rig.target.lines("SELECT * FROM early ORDER BY id"), rig.source.lines("SELECT * FROM t ORDER BY id"));
    rig.cli.status().assert_clean();

    ibm.prune("T");
    rig.cli.run("set create S3 --source SRC --target TGT");
    rig.cli.fails(&format!("member add S3 t --as late --no-load --position {position}"), &["pruned"]);
}
