//! The rows that a foreign key's action changes, which the binlog leaves out.

use capply_tests::database::series;
use capply_tests::rig::{CAPTURE_ONCE, Rig};
use fastrand::Rng;

use crate::choice::{assert_holds, assert_rows, refresh, send, subscribe};
use crate::random_workload::seeded_random;
use crate::refusals::assert_refused;
use crate::scenario::{FROM_MYSQL, MYSQL_TO_MYSQL, Suite};

const FAMILY: &str = "CREATE TABLE p(id integer PRIMARY KEY, code varchar(9) UNIQUE);
    CREATE TABLE c(id integer PRIMARY KEY, p integer REFERENCES p ON DELETE CASCADE ON UPDATE CASCADE, v integer);
    CREATE TABLE g(id integer PRIMARY KEY, c integer REFERENCES c ON DELETE CASCADE, v integer,
        code varchar(9) REFERENCES p(code) ON DELETE SET NULL ON UPDATE CASCADE);
    CREATE TABLE pair(p integer REFERENCES p ON DELETE CASCADE ON UPDATE CASCADE, c integer REFERENCES c ON DELETE CASCADE,
        v integer, PRIMARY KEY (p, c));
    CREATE TABLE tree(id integer PRIMARY KEY, up integer REFERENCES tree ON DELETE CASCADE, v integer);
    INSERT INTO p VALUES (1, 'a'), (2, 'b'), (3, 'c'); INSERT INTO c VALUES (1, 1, 10), (2, 1, 20), (3, 2, 30);
    INSERT INTO g VALUES (1, 1, 10, 'b'), (2, 3, 20, 'a'), (3, 3, 30, 'c'); INSERT INTO pair VALUES (1, 3, 0), (2, 1, 0), (3, 3, 0);
    INSERT INTO tree VALUES (1, NULL, 0), (2, 1, 0), (3, 2, 0), (4, NULL, 0)";

pub fn add(suite: &mut Suite) {
    suite.add(FROM_MYSQL, random_changes_reach_the_copy);
    suite.add(MYSQL_TO_MYSQL, parents_need_not_be_replicated);
    suite.add(MYSQL_TO_MYSQL, filters_and_history_get_whole_rows);
    suite.add(MYSQL_TO_MYSQL, unchecked_keys_cascade_nothing);
    suite.add(MYSQL_TO_MYSQL, many_children_survive_a_crash);
    suite.add(MYSQL_TO_MYSQL, child_joins_a_running_capture);
    // From release 9.6, MySQL logs these rows itself.
    if capply_tests::mysql::hides_cascades() {
        suite.add(MYSQL_TO_MYSQL, what_cannot_be_tracked_is_refused);
        suite.add(MYSQL_TO_MYSQL, changed_foreign_key_stops_the_set);
    }
}

fn statement(random: &mut Rng) -> String {
    let [id, other, third] = [(); 3].map(|()| random.u8(1..7));
    let code = random.char('a'..='f');
    match random.u8(..20) {
        0..3 => format!("INSERT INTO p VALUES ({id}, '{code}')"),
        3..6 => format!("INSERT INTO c VALUES ({id}, {other}, 0)"),
        6..8 => format!("INSERT INTO g VALUES ({id}, {other}, 0, '{code}')"),
        8..10 => format!("INSERT INTO pair VALUES ({id}, {other}, 0)"),
        10..12 => format!("INSERT INTO tree VALUES ({id}, nullif({other}, 1), 0)"),
        12 => format!("UPDATE p SET id = {other} WHERE id = {id}"),
        13 => format!("UPDATE p SET code = '{code}' WHERE id = {id}"),
        14 => format!("UPDATE c SET p = {other}, v = {third} WHERE id = {id}"),
        15 => format!("UPDATE tree SET up = {other} WHERE id = {id}"),
        16 => format!("REPLACE INTO p VALUES ({id}, '{code}')"),
        _ => {
            format!("DELETE FROM {} WHERE id IN ({id}, {other} * {third})", random.choice(["p", "c", "tree"]).unwrap())
        }
    }
}

fn random_changes_reach_the_copy(rig: &mut Rig) {
    let (_, mut random) = seeded_random();
    rig.replicate(FAMILY);
    let mut session = rig.source.connect();
    for statements in [20, 100, 100, 600] {
        for _ in 0..statements {
            if let Err(error) = session.try_run(&statement(&mut random)) {
                assert!(error.contains("(23000)") || error.contains("cascade"), "{error}");
            }
        }
        rig.sync();
        rig.assert_converged();
    }
}

fn parents_need_not_be_replicated(rig: &mut Rig) {
    subscribe(rig, FAMILY, "g");
    send(rig, "ALTER TABLE p ADD note integer FIRST; UPDATE p SET code = 'z' WHERE id = 3; DELETE FROM p WHERE id = 1");
    assert_rows(rig, "SELECT id, code FROM g", &["2|NULL", "3|z"]);
    send(
        rig,
        "ALTER TABLE g ADD w integer DEFAULT 1; SET SESSION binlog_row_image = MINIMAL; DELETE FROM c WHERE id = 3",
    );
    assert_eq!(rig.target.count("g"), 0);
}

fn filters_and_history_get_whole_rows(rig: &mut Rig) {
    subscribe(rig, FAMILY, "c --where `p < 5 AND v > 10`");
    rig.cli.run("member add S1 c --as history --kind audit");
    rig.catch_up();
    send(rig, "UPDATE p SET id = 9 WHERE id = 2; UPDATE p SET id = 4 WHERE id = 9; DELETE FROM p WHERE id = 1");
    assert_holds(rig, "c", "SELECT * FROM c");
    let history = "SELECT ibmsnap_operation, id, p, v FROM history";
    assert_rows(rig, history, &["U|3|9|30", "U|3|4|30", "D|1|1|10", "D|2|1|20"]);
}

fn unchecked_keys_cascade_nothing(rig: &mut Rig) {
    rig.replicate(FAMILY);
    rig.change("SET foreign_key_checks = 0; DELETE FROM p WHERE id = 1; TRUNCATE c; INSERT INTO c VALUES (7, 2, 0)");
    rig.change("DELETE FROM p WHERE id = 2");
    assert_eq!(rig.target.count("g"), 3);
}

fn many_children_survive_a_crash(rig: &mut Rig) {
    rig.replicate(FAMILY);
    rig.source.run(&format!(
        "INSERT INTO c SELECT i, 2 + i % 2, 0 FROM {}; UPDATE p SET id = 5 WHERE id = 2; DELETE FROM p WHERE id = 3",
        series(10, 2500)
    ));
    rig.cli.crash_at("capture.before_commit", CAPTURE_ONCE);
    rig.cli.crash_at("capture.after_commit", CAPTURE_ONCE);
    rig.change("DELETE FROM p WHERE id = 5");
}

/// Capture has passed the changes that follow the registration by the time that it learns of it.
fn child_joins_a_running_capture(rig: &mut Rig) {
    subscribe(rig, FAMILY, "tree");
    let programs = rig.start();
    rig.wait();
    rig.cli.run("register SRC c");
    rig.source.run("INSERT INTO c VALUES (7, 3, 0); UPDATE c SET p = 2 WHERE id = 1; DELETE FROM p WHERE id = 1");
    rig.cli.run("member add S1 c");
    rig.wait();
    rig.source.run("DELETE FROM p WHERE id = 3; UPDATE p SET id = 1");
    rig.wait();
    assert_rows(rig, "SELECT id, p FROM c", &["1|1", "3|1"]);
    programs.stop();
    rig.cli.run("remove SRC --yes");
    assert!(!rig.source.objects().contains(&"asn".to_owned()));
}

fn what_cannot_be_tracked_is_refused(rig: &mut Rig) {
    subscribe(rig, &format!("{FAMILY}; CREATE TABLE keyless(p integer REFERENCES p ON DELETE CASCADE)"), "c");
    assert_refused(rig, "member add S1 keyless", &["foreign keys", "primary key"]);
    assert_refused(rig, "member add S1 c --as history --kind audit", &["cascades", "--before-images"]);
}

fn changed_foreign_key_stops_the_set(rig: &mut Rig) {
    subscribe(
        rig,
        &format!("{FAMILY}; CREATE TABLE t(id integer PRIMARY KEY, p integer); INSERT INTO t VALUES (1, 3), (2, 2)"),
        "t",
    );
    rig.source.run("ALTER TABLE t ADD FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE; DELETE FROM p WHERE id = 3");
    rig.assert_stops(&["FOREIGN KEY", "reconcile"]);
    rig.cli.run("reconcile S1 t");
    rig.catch_up();
    // A cold start skips changes, and so leaves the links behind too.
    rig.source.run("INSERT INTO t VALUES (3, 1)");
    rig.cli.run("capture SRC --cold --once");
    refresh(rig, "t");
    send(rig, "DELETE FROM p WHERE id = 1");
    assert_rows(rig, "SELECT id FROM t", &["2"]);
}
