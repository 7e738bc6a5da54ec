//! Several sources that fill one table.

use capply_tests::database::Database;
use capply_tests::rig::Rig;

use crate::choice::{assert_rows, send};
use crate::scenario::{ALL, SAME_ENGINE, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(ALL, each_source_keeps_to_its_own_rows);
    suite.add(SAME_ENGINE, key_of_another_source_is_never_overwritten);
}

const T: &str = "CREATE TABLE t(id integer PRIMARY KEY, v integer)";

fn two_sources(rig: &mut Rig, rows: [&str; 2], options: [&str; 2]) -> Database {
    let other = rig.source.sibling(rig.source.engine());
    rig.cli = rig.cli.with_server("OTHER", &other.url());
    [&rig.source, &other]
        .iter()
        .zip(rows)
        .for_each(|(source, rows)| source.run(&format!("{T}; INSERT INTO t VALUES {rows}")));
    rig.define(&format!("t --shared {}", options[0]));
    rig.catch_up();
    rig.cli.run("set create S2 --source OTHER --target TGT");
    rig.cli.fails("member add S2 t", &["--shared"]);
    rig.cli.run(&format!("member add S2 t --shared {}", options[1]));
    rig.apply();
    rig.cli.run("capture OTHER --once");
    rig.apply();
    other
}

fn each_source_keeps_to_its_own_rows(rig: &mut Rig) {
    let _other = two_sources(
        rig,
        ["(1, 10), (2, 20)", "(1, 11)"],
        ["--compute site=1 --key site,id", "--compute site=2 --key site,id"],
    );
    let assert_all = |rows: &[&str]| assert_rows(rig, "SELECT site, id, v FROM t", rows);
    send(rig, "INSERT INTO t VALUES (3, 30); UPDATE t SET v = v + 5; DELETE FROM t WHERE id = 2");
    assert_all(&["1|1|15", "1|3|35", "2|1|11"]);
    for mend in ["refresh SRC t", "compare S1 --repair"] {
        rig.target.run("UPDATE t SET v = 0 WHERE id = 3; DELETE FROM t WHERE site = 1 AND id = 1");
        rig.cli.run(mend);
        rig.catch_up();
        assert_all(&["1|1|15", "1|3|35", "2|1|11"]);
    }
    send(rig, rig.source.pick("TRUNCATE t", "DELETE FROM t"));
    assert_all(&["2|1|11"]);
}

fn key_of_another_source_is_never_overwritten(rig: &mut Rig) {
    let _other = two_sources(rig, ["(1, 10)", "(2, 22)"], ["", ""]);
    rig.cli.fails("member alter S1 t --on-conflict source-wins", &["another's rows"]);
    rig.source.run("INSERT INTO t VALUES (2, 20)");
    rig.assert_stops(&["id = 2"]);
    rig.cli.run("refresh SRC t");
    rig.assert_stops(&["id = 2"]);
    assert_eq!(rig.target.lines("SELECT * FROM t ORDER BY id"), ["1|10", "2|22"]);
}
