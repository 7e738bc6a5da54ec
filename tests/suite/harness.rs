//! The other scenarios are worth only as much as the checker and the servers that they stand on.

use capply_tests::checker::{Table, difference};
use capply_tests::rig::Rig;

use crate::scenario::{ALL, PG_TO_PG, SAME_ENGINE, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(ALL, checker_sees_every_difference);
    suite.add(PG_TO_PG, crashed_server_keeps_only_commits);
    suite.add(SAME_ENGINE.on_separate_servers(), restore_undoes_later_writes);
}

fn checker_sees_every_difference(rig: &mut Rig) {
    let fill = "DELETE FROM n; INSERT INTO n(a, s, f) VALUES (1, 'a', 0.1), (1, 'a', 0.1), (2, NULL, 2), (3, '', 3)";
    rig.source.run(&format!("CREATE TABLE n(a integer, s text, f double precision); {fill}"));
    let differs = || difference(&rig.source, &rig.target, &Table::named("n")).is_some();
    assert!(differs(), "a missing table passed");
    rig.target.run("CREATE TABLE n(extra integer, f double precision, s text, a integer)");
    for damage in [
        "DELETE FROM n WHERE a = 2",
        "INSERT INTO n(a, s, f) VALUES (1, 'a', 0.1)",
        "DELETE FROM n WHERE a = 1; INSERT INTO n(a, s, f) VALUES (1, 'a', 0.1), (2, NULL, 2)",
        "UPDATE n SET s = NULL WHERE a = 3",
        "UPDATE n SET s = 'NULL' WHERE a = 2",
        "UPDATE n SET s = 'a ' WHERE a = 1",
        "UPDATE n SET f = 0.10000000000000002 WHERE a = 1",
    ] {
        rig.target.run(fill);
        rig.assert_equal();
        rig.target.run(damage);
        assert!(differs(), "the checker missed: {damage}");
    }
}

fn crashed_server_keeps_only_commits(rig: &mut Rig) {
    rig.source.run("CREATE TABLE t(id int); INSERT INTO t VALUES (1)");
    let _open = rig.source.begin_with("INSERT INTO t VALUES (2)");
    rig.source.server().crash();
    assert!(rig.source.try_connect().is_err());
    rig.source.server().start();
    assert!(rig.source.server().log().contains("not properly shut down"));
    assert_eq!(rig.source.lines("SELECT id FROM t"), ["1"]);
}

fn restore_undoes_later_writes(rig: &mut Rig) {
    rig.source.run("CREATE TABLE t(id int); INSERT INTO t VALUES (1)");
    rig.source.back_up();
    rig.source.run("INSERT INTO t VALUES (2)");
    rig.source.restore();
    assert_eq!(rig.source.lines("SELECT id FROM t"), ["1"]);
}
