//! The control tables, as a DBA who knows IBM's reads and writes them.

use capply_tests::rig::Rig;

use crate::scenario::{ALL, SAME_ENGINE, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(ALL, set_defined_by_inserts);
    suite.add(SAME_ENGINE, columns_mapped_by_inserts);
    suite.add(SAME_ENGINE, control_table_cannot_supply_an_address);
    suite.add(SAME_ENGINE, nothing_is_captured_before_capstart);
    suite.add(SAME_ENGINE, cd_and_uow_rows);
    suite.add(SAME_ENGINE, progress_is_recorded);
    suite.add(SAME_ENGINE, running_capture_rereads_its_parameters);
    suite.add(SAME_ENGINE, user_signal_gets_its_position);
    suite.add(SAME_ENGINE, stop_signal_ends_capture_once);
    suite.add(SAME_ENGINE, capstop_signal_stops_the_set);
}

/// Defines set `S1` from the source's `t` to the target's `copy`.
fn insert_set(rig: &Rig, target_columns: &str) {
    rig.source.run("CREATE TABLE t(id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 10)");
    rig.cli.run("init TGT");
    rig.cli.run("register SRC t");
    let [source_owner, target_owner] = [&rig.source, &rig.target].map(|database| database.default_schema());
    let (source, target) = (rig.source.fold("t"), rig.target.fold("copy"));
    rig.target.transaction(&format!(
        "CREATE TABLE copy({target_columns});
         INSERT INTO ibmsnap_subs_set(apply_qual, set_name, set_type, whos_on_first, activate, source_server,
             target_server, status, lastrun, refresh_type, sleep_minutes, capture_schema, option_flags, aux_stmts,
             arch_level)
         VALUES ('Q', 'S1', 'R', 'S', 1, 'SRC', 'TGT', 0, CURRENT_TIMESTAMP, 'R', 0, 'ASN', 'NNNN', 0, '0801');
         INSERT INTO ibmsnap_subs_membr(apply_qual, set_name, whos_on_first, source_owner, source_table,
             source_view_qual, target_owner, target_table, target_condensed, target_complete, target_structure,
             member_state, target_key_chg)
         VALUES ('Q', 'S1', 'S', '{source_owner}', '{source}', 0, '{target_owner}', '{target}', 'Y', 'Y', 8, 'N', 'N')"
    ));
}

#[track_caller]
fn assert_inserted_set_runs(rig: &Rig, columns: &str) {
    rig.catch_up();
    rig.source.run("INSERT INTO t VALUES (2, 20); UPDATE t SET v = 11 WHERE id = 1");
    rig.sync();
    assert_eq!(rig.target.lines(&format!("SELECT {columns} FROM copy ORDER BY 1")), ["1|11", "2|20"]);
    rig.cli.status().assert_clean();
}

fn set_defined_by_inserts(rig: &mut Rig) {
    insert_set(rig, "id bigint NOT NULL PRIMARY KEY, v bigint");
    assert_inserted_set_runs(rig, "id, v");
    assert_eq!([rig.source.count("ibmsnap_pruncntl"), rig.source.count("ibmsnap_prune_set")], [1, 1]);
}

fn columns_mapped_by_inserts(rig: &mut Rig) {
    insert_set(rig, "amount bigint, code bigint NOT NULL PRIMARY KEY");
    let (owner, copy) = (rig.target.default_schema(), rig.target.fold("copy"));
    rig.target.run(&format!(
        "INSERT INTO ibmsnap_subs_cols(apply_qual, set_name, whos_on_first, target_owner, target_table, col_type,
             target_name, is_key, colno, expression)
         VALUES ('Q', 'S1', 'S', '{owner}', '{copy}', 'A', 'code', 'Y', 1, 'id'),
                ('Q', 'S1', 'S', '{owner}', '{copy}', 'A', 'amount', 'N', 2, 'v')"
    ));
    assert_inserted_set_runs(rig, "code, amount");
}

fn control_table_cannot_supply_an_address(rig: &mut Rig) {
    insert_set(rig, "id bigint NOT NULL PRIMARY KEY, v bigint");
    rig.target.run("UPDATE ibmsnap_subs_set SET target_server = 'sqlite:planted.db'");
    rig.cli.fails("apply --once", &["planted.db"]);
    assert!(!rig.cli.path("planted.db").exists());
}

fn nothing_is_captured_before_capstart(rig: &mut Rig) {
    let state = "SELECT state FROM ibmsnap_register WHERE source_table = 't'";
    rig.source.run("CREATE TABLE t(id integer PRIMARY KEY)");
    rig.define("t");
    rig.source.run("INSERT INTO t VALUES (1)");
    rig.capture();
    assert_eq!((rig.cd_rows("t"), rig.source.line(state).as_str()), (0, "I"));
    rig.catch_up();
    assert_eq!(rig.source.line(state), "A");
    assert_eq!(rig.source.count("ibmsnap_signal WHERE signal_state = 'P'"), 0);
    rig.assert_converged();
}

fn cd_and_uow_rows(rig: &mut Rig) {
    rig.source.run("CREATE TABLE t(id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 10), (2, 20)");
    rig.cli.run("register SRC t --before-images");
    rig.define("t");
    rig.catch_up();
    rig.source
        .transaction("INSERT INTO t VALUES (3, 30); UPDATE t SET v = 11 WHERE id = 1; DELETE FROM t WHERE id = 2");
    rig.capture();
    let changes = format!("{} JOIN ibmsnap_uow USING (ibmsnap_commitseq)", rig.cd_table("t"));
    let in_order =
        format!("SELECT ibmsnap_operation, id, v FROM {changes} ORDER BY ibmsnap_commitseq, ibmsnap_intentseq");
    assert_eq!(rig.source.lines(&in_order), ["I|3|30", "U|1|11", "D|2|20"]);
    assert_eq!(rig.source.line(&format!("SELECT xid, xv FROM {changes} WHERE ibmsnap_operation = 'U'")), "1|10");
    let commits = format!("SELECT count(DISTINCT ibmsnap_commitseq), min(length(ibmsnap_commitseq)) FROM {changes}");
    assert_eq!(rig.source.line(&commits), "1|16");
}

fn progress_is_recorded(rig: &mut Rig) {
    rig.replicate_t();
    rig.source
        .run("INSERT INTO t VALUES (3, 30), (4, 40); UPDATE t SET v = 0 WHERE id = 1; DELETE FROM t WHERE id = 2");
    rig.capture();
    let newest =
        rig.source.line(&format!("SELECT ibmsnap_commitseq FROM {} ORDER BY 1 DESC LIMIT 1", rig.cd_table("t")));
    rig.apply();
    for (database, position) in [
        (&rig.source, "synchpoint FROM ibmsnap_register WHERE global_record = 'Y'"),
        (&rig.source, "max_commitseq FROM ibmsnap_restart"),
        (&rig.source, "synchpoint FROM ibmsnap_prune_set WHERE set_name = 'S1' AND target_server = 'TGT'"),
        (
            &rig.target,
            "synchpoint FROM ibmsnap_subs_set WHERE status = 0 AND lastsuccess IS NOT NULL AND synchtime IS NOT NULL",
        ),
    ] {
        let recorded = database.line(&format!("SELECT {position}"));
        assert!(
            recorded.len() == 32 && recorded >= newest,
            "{position} is {recorded:?}, and should have reached {newest}"
        );
    }
    let totals =
        "SELECT sum(set_inserted), sum(set_updated), sum(set_deleted), sum(set_reworked) FROM ibmsnap_applytrail
        WHERE coalesce(full_refresh, 'N') = 'N'";
    assert_eq!(rig.target.line(totals), "3|1|1|0");
    assert_eq!(rig.target.count("ibmsnap_applytrail WHERE full_refresh = 'Y'"), 1);
    assert_eq!(rig.target.line("SELECT member_state, target_structure FROM ibmsnap_subs_membr"), "S|8");
    assert_eq!(
        rig.target.lines("SELECT lower(target_name), is_key FROM ibmsnap_subs_cols ORDER BY colno"),
        ["id|Y", "v|N"]
    );
    assert_eq!(rig.source.number("SELECT sum(cd_rows_inserted) FROM ibmsnap_capmon"), 5);
    assert!(rig.source.count("ibmsnap_captrace") > 0 && rig.target.count("ibmsnap_applytrace") > 0);
    assert!(rig.target.has_table("ibmsnap_appparms"));
}

fn running_capture_rereads_its_parameters(rig: &mut Rig) {
    rig.replicate_t();
    let programs = rig.start();
    rig.wait();
    rig.source.transaction(
        "DELETE FROM ibmsnap_capmon; UPDATE ibmsnap_capparms SET monitor_interval = 1; INSERT INTO t VALUES (3, 30)",
    );
    rig.source.await_row("ibmsnap_capmon WHERE cd_rows_inserted > 0");
    programs.stop();
}

fn user_signal_gets_its_position(rig: &mut Rig) {
    rig.replicate_t();
    rig.signal("USER", "END OF DAY", "");
    rig.capture();
    let signal = "SELECT signal_state, length(signal_lsn) FROM ibmsnap_signal WHERE signal_type = 'USER'";
    assert_eq!(rig.source.line(signal), "R|16");
}

fn stop_signal_ends_capture_once(rig: &mut Rig) {
    rig.replicate_t();
    let capture = rig.cli.spawn("capture SRC");
    rig.source.run("INSERT INTO t VALUES (3, 30)");
    rig.signal("CMD", "STOP", "");
    capture.finish().succeeds();
    assert_eq!(rig.source.line("SELECT signal_state FROM ibmsnap_signal WHERE signal_subtype = 'STOP'"), "R");
    rig.apply();
    rig.assert_converged();
    let programs = rig.start();
    rig.source.run("INSERT INTO t VALUES (4, 40)");
    rig.await_recovery();
    programs.stop();
}

fn capstop_signal_stops_the_set(rig: &mut Rig) {
    rig.replicate_t();
    rig.signal("CMD", "CAPSTOP", [rig.source.default_schema(), "t".into()].join(".").trim_start_matches('.'));
    rig.capture();
    rig.source.run("INSERT INTO t VALUES (3, 30)");
    rig.assert_stops(&["gap"]);
    assert_eq!(rig.source.line("SELECT state FROM ibmsnap_register WHERE source_table = 't'"), "I");
    assert_eq!(rig.source.count(&format!("{} WHERE id = 3", rig.cd_table("t"))), 0);
    rig.mend_gap();
}
