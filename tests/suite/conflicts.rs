//! Changes that meet another row than their source had.

use capply_tests::rig::Rig;

use crate::choice::{assert_t, send, subscribe};
use crate::scenario::{ALL, PG_TO_PG, SAME_ENGINE, Suite};

const T: &str = "CREATE TABLE t(id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 10), (2, 20), (3, 30), (4, 40), (5, 50)";
/// Row 5 has no conflict.
const ON_TARGET: &str =
    "UPDATE t SET v = v + 5 WHERE id IN (1, 2, 3); DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (6, 65)";
const ON_SOURCE: &str = "UPDATE t SET v = v + 1 WHERE id IN (1, 4, 5); UPDATE t SET v = 29 WHERE id = 2; DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (6, 60)";

#[rustfmt::skip]
const RULES: [(&str, (&str, &[&str])); 6] = [
    ("source_wins", ("source-wins", &["1|11", "2|29", "4|41", "5|51", "6|60"])),
    ("target_wins", ("target-wins", &["1|15", "2|25", "3|35", "5|51", "6|65"])),
    ("greatest", ("greatest:v", &["1|15", "2|29", "3|35", "4|41", "5|51", "6|65"])),
    ("least", ("least:v", &["1|11", "2|25", "3|35", "4|41", "5|51", "6|60"])),
    ("add", ("add:v", &["1|16", "2|34", "4|41", "5|51", "6|125"])),
    ("sql", ("`sql:new.v - old.v > 5 OR target.id = 3`", &["1|15", "2|29", "5|51", "6|65"])),
];

pub fn add(suite: &mut Suite) {
    suite.add_each(SAME_ENGINE, rule, RULES);
    suite.add(ALL.in_both_modes(), changes_are_weighed_in_their_order);
    suite.add(SAME_ENGINE, rejected_conflict_stops_the_set_or_is_put_aside);
    suite.add(PG_TO_PG, latest_commit_is_told_by_the_time_in_the_row);
    suite.add(PG_TO_PG, wrong_rule_is_refused_at_once);
}

fn rule(rig: &mut Rig, (rule, rows): (&str, &[&str])) {
    subscribe(rig, T, &format!("t --on-conflict {rule}"));
    rig.target.run(ON_TARGET);
    send(rig, ON_SOURCE);
    assert_t(rig, rows);
    let recorded =
        rig.target.lines("SELECT source_old, source_new, target_row FROM capply_conflict ORDER BY intentseq");
    assert_eq!(recorded.len(), 5);
    assert_eq!(
        recorded[0].to_lowercase().replace("null", "NULL"),
        r#"{"id":1,"v":10}|{"id":1,"v":11}|{"id":1,"v":15}"#
    );
}

fn changes_are_weighed_in_their_order(rig: &mut Rig) {
    subscribe(rig, T, "t --on-conflict add:v");
    rig.target.run("UPDATE t SET v = 11 WHERE id = 1; INSERT INTO t VALUES (7, 1); DELETE FROM t WHERE id = 5");
    send(
        rig,
        "UPDATE t SET v = v + 1; UPDATE t SET v = v + 1 WHERE id < 5; UPDATE t SET id = 7 WHERE id = 2; UPDATE t SET id = 8 WHERE id = 3; DELETE FROM t WHERE id > 3 AND id < 6",
    );
    assert_t(rig, &["1|13", "7|23", "8|32"]);
}

fn rejected_conflict_stops_the_set_or_is_put_aside(rig: &mut Rig) {
    subscribe(rig, T, "t --on-conflict reject");
    rig.target.run("UPDATE t SET v = 0 WHERE id = 1");
    rig.source.run("UPDATE t SET v = v + 1");
    rig.assert_stops(&["conflict", "id = 1"]);
    rig.cli.run("set alter S1 --on-error skip-row");
    rig.apply();
    assert_eq!(rig.target.lines("SELECT v FROM t WHERE id < 3 ORDER BY id"), ["0", "21"]);
    assert_eq!(rig.target.line("SELECT outcome FROM capply_conflict"), "rejected");
    rig.target.run("UPDATE t SET v = 10 WHERE id = 1");
    rig.cli.run("errors retry");
    rig.assert_converged();
}

fn latest_commit_is_told_by_the_time_in_the_row(rig: &mut Rig) {
    subscribe(rig, T, "t --kind point-in-time --on-conflict latest-commit");
    rig.target.run("UPDATE t SET v = 0, ibmsnap_logmarker = now() + (id - 1.5) * interval '1 hour' WHERE id < 3");
    send(rig, "UPDATE t SET v = v + 1; DELETE FROM t WHERE id > 3");
    assert_t(rig, &["1|11", "2|0", "3|31"]);
}

fn wrong_rule_is_refused_at_once(rig: &mut Rig) {
    subscribe(rig, &format!("{T}; CREATE TABLE n(v int)"), "t n");
    for (options, word) in [
        ("t --on-conflict newest", "source-wins"),
        ("t --on-conflict greatest:w", "no column w"),
        ("t --on-conflict add:id", "outside the key"),
        ("t --on-conflict sql:nope(new.v)", "nope"),
        ("t --on-conflict latest-commit", "point-in-time"),
        ("n --on-conflict reject", "--key"),
    ] {
        rig.cli.attempt(&format!("member alter S1 {options}")).mentions(&[word]);
    }
    assert_eq!(rig.target.count("capply_member WHERE on_conflict IS NOT NULL"), 0);
}
