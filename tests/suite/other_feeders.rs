//! Any program that keeps a CD or CCD table, and its row in IBMSNAP_REGISTER, is a source.

use capply_tests::ibm::{register_row, tables};
use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::scenario::{BUT_DB2, DB2_TO_DB2, Suite};

pub fn add(suite: &mut Suite) {
    let stage = BUT_DB2.with_db2(DB2_TO_DB2);
    suite.add(stage, cd_table_is_read_up_to_its_synchpoint);
    suite.add(stage, condensed_ccd_is_a_source);
    suite.add(stage, history_ccd_gives_each_key_its_last_row);
}

fn at(rig: &Rig, offset: u8) -> String {
    rig.source.pick(format!("'\\x{offset:032x}'"), format!("X'{offset:032x}'"))
}

/// The first three values of a change.
fn change(rig: &Rig, commit: u8, intent: u8, operation: char) -> String {
    format!("{}, {}, '{operation}'", at(rig, commit), at(rig, intent))
}

fn advance(rig: &Rig, offset: u8) {
    rig.source.run(&format!("UPDATE ibmsnap_register SET synchpoint = {}", at(rig, offset)));
}

/// Makes a table of changes, and registers `t`.
fn install(rig: &mut Rig, (name, columns): (&str, &str), structure: u8) {
    rig.cli = rig.cli.allowing_triggers(false);
    let (source, position, start) = (&rig.source, tables::position_type(&rig.source, 16), at(rig, 1));
    tables::create_register(source);
    source.run(&format!("CREATE TABLE {name}(ibmsnap_commitseq {position}, ibmsnap_intentseq {position}, ibmsnap_operation char(1), {columns})"));
    let spelled = |name: &str| format!("'{}'", source.fold(name));
    let owner = format!("'{}'", source.default_schema());
    let more = [
        ("cd_owner", &owner),
        ("cd_table", &spelled(name)),
        ("cd_old_synchpoint", &start),
        ("ccd_old_synchpoint", &start),
        ("synchpoint", &start),
    ];
    source.run(&register_row(&owner, &spelled("t"), "'N'", structure, &more.map(|(name, value)| (name, &value[..]))));
}

#[track_caller]
fn assert_holds(rig: &Rig, rows: &[&str]) {
    rig.apply();
    assert_eq!(rig.target.lines("SELECT * FROM t ORDER BY id"), rows);
    rig.cli.status().assert_clean();
}

fn cd_table_is_read_up_to_its_synchpoint(rig: &mut Rig) {
    rig.source.run("CREATE TABLE t(id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 10), (2, 20)");
    install(rig, ("changes", "id integer, v bigint"), 1);
    let objects = rig.source.objects();
    rig.define("t");
    assert_holds(rig, &["1|10", "2|20"]);
    // The first of these is in the load already.
    let [a, b, c, d] = [(2, 1, 'I'), (3, 2, 'I'), (3, 1, 'D'), (4, 1, 'U')]
        .map(|(commit, intent, code)| change(rig, commit, intent, code));
    rig.source.run(&format!("INSERT INTO changes VALUES ({a}, 2, 20), ({b}, 1, 11), ({c}, 1, 10), ({d}, 2, 21)"));
    advance(rig, 3);
    assert_holds(rig, &["1|11", "2|20"]);
    advance(rig, 4);
    let apply = rig.cli.spawn("apply");
    rig.wait();
    apply.terminate();
    assert_holds(rig, &["1|11", "2|21"]);
    assert_eq!(rig.source.objects(), objects);

    advance(rig, 2);
    rig.cli.fails(APPLY_ONCE, &["gap", "restored"]);
}

fn condensed_ccd_is_a_source(rig: &mut Rig) {
    install(rig, ("t", "id integer PRIMARY KEY, v integer"), 3);
    rig.source.run(&format!(
        "INSERT INTO t VALUES ({}, 1, 10), ({}, 2, 20)",
        change(rig, 1, 1, 'I'),
        change(rig, 1, 2, 'D')
    ));
    rig.define("t");
    assert_holds(rig, &["1|10"]);
    let [a, b, c] = [(1, 'D'), (2, 'U'), (3, 'U')].map(|(intent, code)| change(rig, 2, intent, code));
    rig.source.run(&format!("DELETE FROM t; INSERT INTO t VALUES ({a}, 1, 10), ({b}, 2, 22), ({c}, 3, 33)"));
    advance(rig, 2);
    assert_holds(rig, &["2|22", "3|33"]);
}

fn history_ccd_gives_each_key_its_last_row(rig: &mut Rig) {
    install(rig, ("t", "id integer NOT NULL, v integer"), 3);
    let [a, b, c, d] = [(1, 'I'), (2, 'U'), (3, 'I'), (4, 'D')].map(|(intent, code)| change(rig, 1, intent, code));
    rig.source.run(&format!(
        "UPDATE ibmsnap_register SET source_condensed = 'N'; INSERT INTO t VALUES ({a}, 1, 10), ({b}, 1, 11), ({c}, 2, 20), ({d}, 2, 20)"
    ));
    rig.create_set();
    rig.cli.fails("member add S1 t", &["--key"]);
    rig.cli.run("member add S1 t --key id");
    assert_holds(rig, &["1|11"]);
    rig.source.run(&format!("INSERT INTO t VALUES ({}, 2, 22)", change(rig, 2, 1, 'I')));
    advance(rig, 2);
    assert_holds(rig, &["1|11", "2|22"]);
}
