//! Taking a set over from IBM's Apply, and handing it back.

use capply_tests::ibm::Change::{Delete, Insert, Update};
use capply_tests::ibm::{Capture, Style, tables};
use capply_tests::poll::eventually;
use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::ibm_capture::{BARE, IMAGES, install, sync};
use crate::scenario::{DB2_TO_DB2, Suite};

const LOCK: &str = "INSERT INTO ibmsnap_appenq VALUES ('Q1')";

pub fn add(suite: &mut Suite) {
    suite.add_each(
        DB2_TO_DB2,
        adopt_release_adopt,
        [("long", IMAGES), ("short", Style { position_bytes: 10, ..IMAGES })],
    );
    suite.add(DB2_TO_DB2, settings_that_cannot_be_honoured_are_named);
    suite.add(DB2_TO_DB2, two_applies_keep_each_other_out);
    suite.add(DB2_TO_DB2, only_adopted_sets_run_and_remove_drops_none);
    suite.add(DB2_TO_DB2, predicates_and_expressions_carry_over);
    suite.add(DB2_TO_DB2, ibms_apply_running_an_adopted_set_is_a_gap);
}

/// Set `Q1.S1` as IBM's Apply leaves it after loading `T`.
fn ibm_set(rig: &mut Rig, style: Style) -> Capture {
    let mut ibm = install(rig, style);
    let (zeros, [from, to]) = (ibm.literal(0), [&rig.source, &rig.target].map(|db| db.default_schema()));
    tables::create_at_control(&rig.target, style.position_bytes);
    rig.source.run(&format!(
        "INSERT INTO ibmsnap_prune_set VALUES ('TGT', 'Q1', 'S1', NULL, {zeros});
         INSERT INTO ibmsnap_pruncntl VALUES ('TGT', '{to}', 'T', NULL, {zeros}, '{from}', 'T', 0, 'Q1', 'S1', 'TGT', 8, 'TGT', 'ASN', 'CDT', '7')"
    ));
    rig.signal("CMD", "CAPSTART", "7");
    ibm.run();
    let column = |number, kind, name, key| {
        format!("('Q1', 'S1', 'S', '{to}', 'T', '{kind}', '{name}', '{key}', {number}, '{name}')")
    };
    rig.target.run(&format!(
        "CREATE TABLE t(id integer PRIMARY KEY, v integer, doc CLOB(1M));
         INSERT INTO t VALUES (1, 10, 'about 1'), (2, 20, 'about 2'), (3, 30, 'about 3');
         INSERT INTO ibmsnap_subs_set(apply_qual, set_name, set_type, whos_on_first, activate, source_server, target_server,
             status, lastrun, refresh_type, sleep_minutes, capture_schema, option_flags, max_synch_minutes, aux_stmts, arch_level)
         VALUES ('Q1', 'S1', 'R', 'S', 1, 'SRC', 'TGT', 0, CURRENT_TIMESTAMP, 'R', 0, 'ASN', 'NNNN', 5, 0, '0801');
         INSERT INTO ibmsnap_subs_membr VALUES ('Q1', 'S1', 'S', '{from}', 'T', 0, '{to}', 'T', 'Y', 'Y', 8, NULL, 'S', 'N', NULL, NULL, NULL, NULL, NULL);
         INSERT INTO ibmsnap_subs_cols VALUES {}, {}, {}",
        column(1, 'A', "ID", 'Y'), column(2, 'A', "V", 'N'), column(3, 'L', "DOC", 'N'),
    ));
    finish_ibm_cycle(rig, &ibm);
    ibm
}

fn finish_ibm_cycle(rig: &Rig, ibm: &Capture) {
    rig.target.run(&format!("UPDATE ibmsnap_subs_set SET synchpoint = {}", ibm.position()));
    rig.source.run(&format!("UPDATE ibmsnap_prune_set SET synchpoint = {}", ibm.position()));
}

fn adopt_release_adopt(rig: &mut Rig, style: Style) {
    let mut ibm = ibm_set(rig, style);
    // IBM's Apply wrote this, and was stopped before it moved its synchpoint.
    ibm.change(&rig.source, "T", &[Insert(4, 40), Delete(1)]);
    rig.target.run("INSERT INTO t VALUES (4, 40, 'about 4'); DELETE FROM t WHERE id = 1");
    ibm.change(&rig.source, "T", &[Update(2, 2, 21)]);
    rig.target.run("INSERT INTO ibmsnap_appparms VALUES ('Q1', 0, 1, 'N', 'Y', 'N')");
    let objects = rig.target.objects();
    rig.cli.run("set adopt S1 --dry-run").mentions(&["can be adopted", "MAX_SYNCH_MINUTES", "ASNDONE"]);
    assert_eq!(rig.target.objects(), objects);
    rig.cli.run("set adopt S1");
    rig.cli.fails("set adopt S1", &["already"]);
    sync(rig, &mut ibm);
    rig.assert_converged();

    ibm.change(&rig.source, "T", &[Update(3, 5, 50)]);
    ibm.run();
    rig.cli.crash_at("apply.after_commit", APPLY_ONCE);
    rig.cli.run("set release S1");
    let at_the_end = format!("WHERE synchpoint = {}", ibm.position());
    assert_eq!(rig.target.count(&format!("ibmsnap_subs_set {at_the_end} AND activate = 1")), 1);
    assert_eq!(rig.source.count(&format!("ibmsnap_prune_set {at_the_end}")), 1);

    ibm.change(&rig.source, "T", &[Delete(4)]);
    sync(rig, &mut ibm);
    assert_eq!(rig.target.count("t WHERE id = 4"), 1, "a released set was run");
    rig.target.run("DELETE FROM t WHERE id = 4");
    finish_ibm_cycle(rig, &ibm);
    ibm.prune("T");
    ibm.change(&rig.source, "T", &[Insert(6, 60)]);
    rig.cli.run("set adopt S1");
    sync(rig, &mut ibm);
    rig.assert_converged();
    assert_eq!(rig.target.count("ibmsnap_applytrail WHERE full_refresh = 'Y'"), 0);
    assert!(rig.target.count("ibmsnap_applytrail WHERE set_inserted = 1") > 0);
}

fn settings_that_cannot_be_honoured_are_named(rig: &mut Rig) {
    ibm_set(rig, IMAGES);
    let objects = rig.target.objects();
    rig.target.run("UPDATE ibmsnap_subs_set SET aux_stmts = 1; UPDATE ibmsnap_subs_membr SET target_structure = 5");
    rig.cli.fails("set adopt S1", &["AUX_STMTS", "user copy"]);
    rig.target.run("UPDATE ibmsnap_subs_set SET aux_stmts = 0, synchpoint = NULL; UPDATE ibmsnap_subs_membr SET target_structure = 8");
    rig.cli.fails("set adopt S1", &["full refresh"]);
    rig.cli.fails("set adopt S2", &["no set S2"]);
    assert_eq!(rig.target.objects(), objects);
}

fn two_applies_keep_each_other_out(rig: &mut Rig) {
    let mut ibm = ibm_set(rig, IMAGES);
    let ibms_apply = rig.target.begin_with(LOCK);
    rig.cli.fails("set adopt S1", &["IBMSNAP_APPENQ", "asnacmd"]);
    drop(ibms_apply);
    rig.cli.run("set adopt S1");
    let ibms_apply = rig.target.begin_with(LOCK);
    rig.cli.fails(APPLY_ONCE, &["IBMSNAP_APPENQ"]);

    let apply = rig.cli.spawn("apply");
    drop(ibms_apply);
    ibm.change(&rig.source, "T", &[Insert(4, 40)]);
    ibm.run();
    rig.target.await_row("t WHERE id = 4");
    let is_free =
        || rig.target.connect().try_run(&format!("SET CURRENT LOCK TIMEOUT 0; BEGIN; {LOCK}; ROLLBACK")).is_ok();
    assert!(!is_free(), "IBM's Apply could start");
    rig.cli.run("set release S1");
    eventually("the qualifier is free", is_free);
    apply.terminate();
}

fn only_adopted_sets_run_and_remove_drops_none(rig: &mut Rig) {
    let mut ibm = ibm_set(rig, IMAGES);
    let objects = rig.target.objects();
    rig.target.run("INSERT INTO ibmsnap_applytrace VALUES ('Q1', '2020-01-01 00:00:00', 'INFO', 'theirs')");
    rig.cli.run("set create OURS --source SRC --target TGT");
    rig.cli.run("member add OURS t --as second");
    ibm.change(&rig.source, "T", &[Delete(1)]);
    rig.apply();
    sync(rig, &mut ibm);
    assert_eq!((rig.target.count("t"), rig.target.count("ibmsnap_applytrace WHERE apply_qual = 'Q1'")), (3, 1));
    assert_eq!(rig.target.count(r#""SECOND""#), 2);
    rig.cli.fails("set release OURS", &["not adopted"]);

    rig.cli.run("set adopt S1");
    rig.cli.run("remove TGT --yes");
    rig.target.run(r#"DROP TABLE "SECOND""#);
    assert_eq!(rig.target.objects(), objects);
    assert_eq!(rig.target.lines("SELECT RTRIM(set_name), activate FROM ibmsnap_subs_set"), ["S1|1"]);
    assert_eq!((rig.target.count("ibmsnap_subs_cols"), rig.source.count("ibmsnap_pruncntl")), (3, 1));
}

fn predicates_and_expressions_carry_over(rig: &mut Rig) {
    let mut ibm = ibm_set(rig, BARE);
    rig.target.run(
        "UPDATE ibmsnap_subs_membr SET predicates = 'V >= 20', uow_cd_predicates = 'IBMSNAP_AUTHID <> ''BATCH'' ';
         UPDATE ibmsnap_subs_cols SET col_type = 'C', expression = 'V * 2' WHERE target_name = 'V';
         DELETE FROM t WHERE id = 1; UPDATE t SET v = v * 2",
    );
    rig.cli.run("set adopt S1");
    sync(rig, &mut ibm);
    ibm.change(&rig.source, "T", &[Update(1, 1, 25), Update(2, 2, 5), Update(3, 3, 31)]);
    sync(rig, &mut ibm);
    assert_eq!(rig.target.lines("SELECT id, v FROM t ORDER BY id"), ["1|50", "3|62"]);
    rig.cli.status().assert_clean();
}

fn ibms_apply_running_an_adopted_set_is_a_gap(rig: &mut Rig) {
    let mut ibm = ibm_set(rig, IMAGES);
    rig.cli.run("set adopt S1");
    sync(rig, &mut ibm);
    ibm.change(&rig.source, "T", &[Delete(1)]);
    ibm.run();
    finish_ibm_cycle(rig, &ibm);
    ibm.prune("T");
    rig.cli.fails(APPLY_ONCE, &["gap", "another Apply"]);
}
