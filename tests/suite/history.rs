//! Targets that say more than the source's rows: times, changes and totals.

use capply_tests::database::series;
use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::choice::{T, WHERE_EU, assert_rows, refresh, send, subscribe};
use crate::scenario::{ALL, BUT_DB2, FROM_PG, PG_TO_PG, SAME_ENGINE, Suite};

const CHANGES: &str = "INSERT INTO t VALUES (5, 'eu', 50); UPDATE t SET v = 51 WHERE id = 5; UPDATE t SET id = 6 WHERE id = 1; DELETE FROM t WHERE id = 2";
const IN_ORDER: &str = "ORDER BY ibmsnap_commitseq, ibmsnap_intentseq";

#[rustfmt::skip]
const CCD_FORMS: [(&str, (&str, &[&str])); 4] = [
    ("complete_condensed", ("", &["D|1|10", "D|2|20", "I|3|30", "I|4|40", "U|5|51", "I|6|10"])),
    ("condensed", ("--complete=false", &["D|1|10", "D|2|20", "U|5|51", "I|6|10"])),
    ("complete", ("--condensed=false", &["I|1|10", "I|2|20", "I|3|30", "I|4|40", "I|5|50", "U|5|51", "U|6|10", "D|2|20"])),
    ("neither", ("--complete=false --condensed=false", &["I|5|50", "U|5|51", "U|6|10", "D|2|20"])),
];

pub fn add(suite: &mut Suite) {
    suite.add(ALL, point_in_time_has_each_commit_time);
    suite.add(ALL.in_both_modes(), audit_has_every_change);
    suite.add(SAME_ENGINE, audit_shows_nothing_outside_its_filter_or_behind_its_mask);
    suite.add(FROM_PG, truncate_is_recorded);
    suite.add(BUT_DB2, audit_is_exactly_once_across_kills);
    suite.add(SAME_ENGINE, gap_stops_a_history_until_it_is_accepted);
    suite.add(PG_TO_PG, audit_follows_a_new_column_and_needs_only_insert);
    suite.add_each(SAME_ENGINE, ccd, CCD_FORMS);
    suite.add(SAME_ENGINE, refresh_and_repair_keep_soft_deletes);
    suite.add_each(BUT_DB2, ccd_feeds_another_set, [("condensed", true), ("uncondensed", false)]);
    suite.add(ALL, aggregates);
    suite.add(PG_TO_PG, base_aggregate_of_a_large_table_is_one_row);
    suite.add(PG_TO_PG, wrong_choices_are_refused);
}

fn point_in_time_has_each_commit_time(rig: &mut Rig) {
    subscribe(rig, T, "t --kind point-in-time");
    rig.change(CHANGES);
    assert_rows(rig, "SELECT id FROM t WHERE ibmsnap_logmarker IS NOT NULL", &["5", "6"]);
    rig.target.run("DELETE FROM t WHERE id = 3");
    refresh(rig, "t");
    rig.assert_converged();
    assert_eq!(rig.target.line("SELECT target_structure FROM ibmsnap_subs_membr"), "4");
}

fn audit_has_every_change(rig: &mut Rig) {
    subscribe(rig, T, "t --kind audit");
    rig.source.transaction(CHANGES);
    rig.sync();
    send(rig, "DELETE FROM t WHERE id = 5");
    let history = || rig.target.lines(&format!("SELECT ibmsnap_operation, id, v, xid, xv FROM t {IN_ORDER}"));
    let expected = ["I|5|50|NULL|NULL", "U|5|51|5|50", "U|6|10|1|10", "D|2|20|NULL|NULL", "D|5|51|NULL|NULL"];
    assert_eq!(history(), expected);
    assert_eq!(
        rig.target.count("(SELECT DISTINCT ibmsnap_commitseq, ibmsnap_uowid, ibmsnap_logmarker FROM t) AS units"),
        2
    );
    refresh(rig, "t");
    assert_eq!(history(), expected);
    rig.cli.status().assert_clean();
}

fn audit_shows_nothing_outside_its_filter_or_behind_its_mask(rig: &mut Rig) {
    subscribe(rig, T, &format!("t --kind audit {WHERE_EU} --compute v=v/10"));
    send(
        rig,
        "UPDATE t SET region = 'us', v = 990 WHERE id = 1; UPDATE t SET region = 'eu' WHERE id = 2; DELETE FROM t WHERE id > 2",
    );
    let history = rig.target.lines(&format!("SELECT ibmsnap_operation, id, region, v FROM t {IN_ORDER}"));
    assert_eq!(history, ["D|1|eu|1", "I|2|eu|2", "D|3|eu|3"]);
    assert_eq!(rig.target.count("t WHERE xregion = 'us'"), 0);
    assert!(rig.target.connect().try_rows("SELECT xv FROM t").is_err());
}

fn truncate_is_recorded(rig: &mut Rig) {
    subscribe(rig, T, "t --kind audit");
    rig.cli.run("member add S1 t --as latest --kind ccd");
    rig.catch_up();
    send(rig, "UPDATE t SET v = 0 WHERE id = 3; TRUNCATE t; INSERT INTO t VALUES (1, 'eu', 11)");
    assert_eq!(rig.target.lines(&format!("SELECT ibmsnap_operation, id FROM t {IN_ORDER}")), ["U|3", "T|NULL", "I|1"]);
    assert_rows(rig, "SELECT ibmsnap_operation, id, v FROM latest", &["I|1|11", "D|2|20", "D|3|0", "D|4|40"]);
}

fn audit_is_exactly_once_across_kills(rig: &mut Rig) {
    rig.source.run(T);
    rig.define("t --kind ccd --condensed=false");
    rig.cli.crash_at("load.after_commit", APPLY_ONCE);
    rig.catch_up();
    for point in ["apply.before_commit", "apply.after_commit", "report.before_commit"] {
        rig.source.run("UPDATE t SET v = v + 1");
        rig.capture();
        rig.cli.crash_at(point, APPLY_ONCE);
        rig.sync();
    }
    assert_eq!(rig.target.line("SELECT count(*), count(DISTINCT v) FROM t"), "16|16");
}

fn gap_stops_a_history_until_it_is_accepted(rig: &mut Rig) {
    subscribe(rig, T, "t --kind audit");
    rig.cli.run("member add S1 t --as whole --kind ccd --condensed=false");
    rig.catch_up();
    send(rig, "DELETE FROM t WHERE id > 1");
    rig.source.run("UPDATE t SET v = 11");
    rig.cli.run("capture SRC --cold --once");
    rig.assert_stops(&["gap", "--accept-gap"]);
    rig.cli.run("refresh SRC t");
    rig.assert_stops(&["gap", "--accept-gap"]);
    rig.cli.run("refresh SRC t --accept-gap");
    rig.catch_up();
    send(rig, "UPDATE t SET v = 12");
    let operations = |table| rig.target.lines(&format!("SELECT ibmsnap_operation FROM {table} {IN_ORDER}")).concat();
    assert_eq!((operations("t"), operations("whole")), ("DDDGU".into(), "IIIIDDDGTIU".into()));
    assert_eq!(rig.target.count("capply_hole"), 2);
    rig.cli.run("capture SRC --cold --once");
    rig.cli.run("refresh SRC t");
    rig.assert_stops(&["gap", "--accept-gap"]);
}

fn audit_follows_a_new_column_and_needs_only_insert(rig: &mut Rig) {
    subscribe(rig, T, "t --kind audit");
    rig.target.run("CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''history is final''; END';
        CREATE TRIGGER no BEFORE UPDATE OR DELETE OR TRUNCATE ON t EXECUTE FUNCTION no(); ALTER TABLE t ENABLE ALWAYS TRIGGER no");
    send(rig, "DELETE FROM t WHERE id = 2");
    send(rig, "ALTER TABLE t ADD c int DEFAULT 7; UPDATE t SET c = 8 WHERE id = 1");
    assert_rows(rig, "SELECT id, c, xc FROM t", &["2|NULL|NULL", "1|8|7"]);
}

fn ccd(rig: &mut Rig, (options, rows): (&str, &[&str])) {
    subscribe(rig, T, &format!("t --kind ccd {options}"));
    send(rig, CHANGES);
    assert_rows(rig, "SELECT ibmsnap_operation, id, v FROM t WHERE ibmsnap_logmarker IS NOT NULL", rows);
}

fn refresh_and_repair_keep_soft_deletes(rig: &mut Rig) {
    subscribe(rig, T, "t --kind ccd");
    send(rig, "DELETE FROM t WHERE id = 1");
    rig.cli.run("compare");
    rig.source.run("DELETE FROM t WHERE id = 2; UPDATE t SET v = 0 WHERE id = 3");
    rig.cli.run("capture SRC --cold --once");
    refresh(rig, "t");
    rig.target.run("UPDATE t SET ibmsnap_operation = 'D' WHERE id = 4");
    rig.cli.run("compare --repair").mentions(&["1 missing"]);
    assert_rows(rig, "SELECT ibmsnap_operation, id, v FROM t", &["D|1|10", "D|2|20", "U|3|0", "I|4|40"]);
}

fn ccd_feeds_another_set(rig: &mut Rig, is_condensed: bool) {
    subscribe(rig, T, &format!("t --kind ccd --condensed={is_condensed}"));
    rig.cli.run("set alter S1 --target-capture-schema STAGE");
    send(rig, "DELETE FROM t WHERE id = 4");
    let last = rig.source.sibling(rig.source.engine());
    rig.cli = rig.cli.with_server("LAST", &last.url());
    rig.cli.run("set create S2 --source TGT --target LAST --capture-schema STAGE");
    rig.cli.run("member add S2 t --key id --columns id,region,v");
    let empty = format!("{} t; INSERT INTO t VALUES (9, 'eu', 9)", rig.source.pick("TRUNCATE", "DELETE FROM"));
    for change in ["DELETE FROM t WHERE id = 3", CHANGES, &empty] {
        rig.apply();
        send(rig, change);
        rig.apply();
        rig.assert_copied_to(&last);
    }
    rig.cli.run("refresh TGT t");
    rig.apply();
    rig.assert_copied_to(&last);
}

fn aggregates(rig: &mut Rig) {
    subscribe(
        rig,
        T,
        "t --as flow --kind change-aggregate --columns region --aggregate changes=count(*) --aggregate `net=sum(CASE ibmsnap_operation WHEN 'I' THEN v WHEN 'D' THEN -v ELSE v - xv END)`",
    );
    rig.source.transaction(CHANGES);
    rig.sync();
    rig.sync();
    assert_rows(
        rig,
        "SELECT region, changes, net FROM flow WHERE ibmsnap_llogmarker <= ibmsnap_hlogmarker",
        &["eu|3|51", "us|1|-20"],
    );
    rig.cli.run(
        "member add S1 t --as totals --kind base-aggregate --columns region --aggregate total=sum(v) --where id<>3",
    );
    rig.apply();
    send(rig, "DELETE FROM t WHERE id <> 6");
    assert_rows(
        rig,
        "SELECT region, total FROM totals WHERE ibmsnap_llogmarker IS NOT NULL",
        &["eu|61", "us|40", "eu|10"],
    );
}

fn base_aggregate_of_a_large_table_is_one_row(rig: &mut Rig) {
    rig.source.run(&format!("CREATE TABLE t AS SELECT i, repeat('x', 200) AS pad FROM {}", series(1, 100_000)));
    rig.define("t --kind base-aggregate --aggregate n=count(*)");
    rig.apply();
    assert_rows(rig, "SELECT n FROM t", &["100000"]);
}

fn wrong_choices_are_refused(rig: &mut Rig) {
    subscribe(rig, &format!("{T}; CREATE TABLE n(v int)"), "t");
    rig.target.run("CREATE TABLE plain(id int, region text, v int)");
    for (command, word) in [
        ("add S1 n --kind ccd", "--key"),
        ("add S1 n --aggregate n=count(*)", "--kind"),
        ("add S1 n --kind base-aggregate", "--aggregate"),
        ("add S1 n --kind change-aggregate --aggregate n=sum(nope)", "nope"),
        ("add S1 n --kind audit --refresh-only", "--refresh-only"),
        ("add S1 n --condensed=false", "--kind ccd"),
        ("add S1 t --as plain --kind point-in-time", "IBMSNAP_LOGMARKER"),
        ("alter S1 t --kind audit", "--as"),
    ] {
        rig.cli.attempt(&format!("member {command}")).mentions(&[word]);
        assert_eq!(
            rig.target.line("SELECT count(*), min(target_structure) FROM ibmsnap_subs_membr"),
            "1|8",
            "{command}"
        );
    }
}
