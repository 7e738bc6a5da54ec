//! MySQL as a target: strictness, collations, and the ways in which many rows are written.

use capply_tests::database::{Database, series};
use capply_tests::mysql::Server;
use capply_tests::rig::Rig;

use crate::refusals::assert_refused;
use crate::scenario::{MYSQL_TO_MYSQL, PG_TO_MYSQL, Suite};
use crate::targets::create_audited_target;

pub fn add(suite: &mut Suite) {
    suite.add(PG_TO_MYSQL, lax_server_changes_no_value);
    suite.add(PG_TO_MYSQL, unfit_tables_are_refused);
    suite.add_each(
        MYSQL_TO_MYSQL,
        null_is_not_filled_in,
        [
            ("timestamp", ("timestamp(0) NULL", "timestamp(0) NOT NULL")),
            ("counter", ("int", "int AUTO_INCREMENT UNIQUE")),
        ],
    );
    suite.add(MYSQL_TO_MYSQL, triggers_are_refused);
    suite.add(MYSQL_TO_MYSQL.in_both_modes(), keys_and_unique_values_ignore_case);
    suite.add(MYSQL_TO_MYSQL.in_both_modes(), many_rows_are_written_and_reworked);
    suite.add(MYSQL_TO_MYSQL, many_equal_rows_are_deleted);
    suite.add(MYSQL_TO_MYSQL, value_spans_packets);
    suite.add(MYSQL_TO_MYSQL, usual_settings_of_other_servers_do_no_harm);
}

fn use_own_target(rig: &mut Rig, settings: &[&str]) {
    rig.target = Database::on_mysql(&Server::with_settings(settings));
    rig.cli = rig.cli.with_server("TGT", &rig.target.url());
}

fn usual_settings_of_other_servers_do_no_harm(rig: &mut Rig) {
    use_own_target(
        rig,
        &[
            "--binlog-format=MIXED",
            "--lower-case-table-names=1",
            "--max-allowed-packet=1M",
            "--loose-sql-generate-invisible-primary-key=ON",
        ],
    );
    rig.replicate(&format!(
        "CREATE TABLE t(id int PRIMARY KEY, s text); INSERT INTO t SELECT i, repeat('x', 9000) FROM {}",
        series(1, 300)
    ));
    rig.change("UPDATE t SET s = s || 'y'");
    rig.source.run("UPDATE t SET s = repeat('z', 2000000) WHERE id = 77");
    rig.assert_stops(&["id = 77", "max_allowed_packet"]);
    // The same server can feed another.
    rig.target.run("SET GLOBAL binlog_format = ROW");
    let back = rig.cli.with_control("SRC");
    back.run("set create BACK --source TGT --target SRC");
    back.run("member add BACK T --as echo");
    rig.target.run("DELETE FROM t WHERE id > 2");
    for command in ["apply --once", "capture TGT --once"] {
        back.run(command);
    }
    rig.target.run("ALTER TABLE T ADD n int DEFAULT 1; TRUNCATE T; INSERT INTO T(id) VALUES (9)");
    for command in ["capture TGT --once", "apply --once"] {
        back.run(command);
    }
    assert_eq!(rig.source.lines("SELECT * FROM echo"), ["9|NULL|1"]);
}

fn lax_server_changes_no_value(rig: &mut Rig) {
    use_own_target(rig, &[]);
    rig.target.run(
        "CREATE TABLE t(id int AUTO_INCREMENT PRIMARY KEY, s tinytext CHARSET latin1, at timestamp(0) NULL);
         SET GLOBAL sql_mode = '', GLOBAL time_zone = '+05:00', GLOBAL autocommit = 0",
    );
    rig.source.run(r"CREATE TABLE t(id int PRIMARY KEY, s text, at timestamptz(0)); INSERT INTO t VALUES (0, 'é\', '2020-01-02 03:04:05+02')");
    rig.cli.run(&rig.replicate_command("--once"));
    assert_eq!(rig.target.line("SELECT * FROM t"), r"0|é\|2020-01-02 01:04:05");
    for (value, cause) in
        [("repeat('x', 256)", "too long"), ("repeat('x', 255) || ' '", "too long"), ("'😀'", "string value")]
    {
        rig.source.run(&format!("UPDATE t SET s = {value}"));
        rig.assert_stops(&["id = 0", cause]);
        rig.source.run("UPDATE t SET s = ''");
        rig.cli.run("refresh SRC t");
        rig.catch_up();
    }
}

/// Even a strict server takes NULL there as a request for a value of its own.
fn null_is_not_filled_in(rig: &mut Rig, (source, target): (&str, &str)) {
    use_own_target(rig, &["--explicit-defaults-for-timestamp=0"]);
    rig.target.run(&format!("CREATE TABLE t(id int PRIMARY KEY, v {target})"));
    rig.replicate(&format!("CREATE TABLE t(id int PRIMARY KEY, v {source})"));
    rig.source.run("INSERT INTO t VALUES (1, NULL)");
    rig.assert_stops(&["id = 1", "null"]);
}

fn unfit_tables_are_refused(rig: &mut Rig) {
    rig.source.run("CREATE TABLE t(k text PRIMARY KEY, f float8)");
    rig.create_set();
    for (table, words) in [
        ("t(k varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, f double)", ["utf8mb4_general_ci", "merge keys"]),
        ("t(k varchar(9) PRIMARY KEY, f double(8,2))", ["double(8,2)", "unnoticed"]),
        ("t(k varchar(9) PRIMARY KEY, f double) ENGINE = MyISAM", ["MyISAM", "InnoDB"]),
    ] {
        rig.target.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE {table}"));
        assert_refused(rig, "member add S1 t", &words);
    }
}

fn triggers_are_refused(rig: &mut Rig) {
    create_audited_target(rig);
    rig.create_set();
    assert_refused(rig, "member add S1 t", &["triggers", "--fire-triggers"]);
}

fn keys_and_unique_values_ignore_case(rig: &mut Rig) {
    rig.replicate(
        "CREATE TABLE t(k varchar(9) PRIMARY KEY, u varchar(9) UNIQUE) COLLATE utf8mb4_general_ci;
         INSERT INTO t VALUES ('b', 'ab'), ('c', 'x')",
    );
    rig.change(
        "UPDATE t SET u = 'zz' WHERE k = 'b'; INSERT INTO t VALUES ('a', 'AB'); UPDATE t SET k = 'B ' WHERE k = 'b';
         DELETE FROM t WHERE k = 'c'; INSERT INTO t VALUES ('C', 'X')",
    );
}

/// More than a few rows go through a temporary table.
fn many_rows_are_written_and_reworked(rig: &mut Rig) {
    let columns = "k varchar(9) CHARSET latin1 NOT NULL, n int NOT NULL, f float, e enum('2', '1'), b blob";
    rig.target.run(&format!("CREATE TABLE unindexed({columns})"));
    for table in ["t", "unindexed"] {
        rig.source.run(&format!(
            "CREATE TABLE {table}({columns}, PRIMARY KEY (k, n)); INSERT INTO {table} SELECT 'é' || (i % 7), i, i / 8, '1', X'27FF00' FROM {}",
            series(1, 300)
        ));
    }
    rig.replicate("DO 0");
    let change = "UPDATE @ SET e = '2'; UPDATE @ SET n = -n WHERE n % 3 = 0; DELETE FROM @ WHERE n % 3 = 1";
    rig.change(&["t", "unindexed"].map(|table| change.replace('@', table)).join(";"));
    rig.target.run("DELETE FROM t WHERE n < -100; INSERT INTO t(k, n) SELECT k, n + 1000 FROM t WHERE n > 200");
    rig.source.run("UPDATE t SET f = 0; INSERT INTO t SELECT k, n + 1000, f, e, b FROM t WHERE n > 0");
    rig.sync();
    rig.assert_equal();
}

fn many_equal_rows_are_deleted(rig: &mut Rig) {
    rig.replicate(&format!(
        "CREATE TABLE n(a int, s varchar(9) COLLATE utf8mb4_general_ci, f float, c char(3));
         INSERT INTO n SELECT i % 100, elt(1 + i % 3, 'a', 'A', 'a '), nullif(i % 2, 0) / 4, 'c' FROM {}",
        series(1, 900)
    ));
    rig.change("DELETE FROM n WHERE a < 30; DELETE FROM n WHERE a < 80 AND hex(s) = '41' LIMIT 100; UPDATE n SET f = 2 WHERE a > 90 LIMIT 50");
}

/// A packet ends after 16 MB.
fn value_spans_packets(rig: &mut Rig) {
    rig.source.run("CREATE TABLE t(id int PRIMARY KEY, s longtext); INSERT INTO t VALUES (1, repeat('a', 17000000))");
    rig.cli.run(&rig.replicate_command("--once"));
    rig.source.run("INSERT INTO t VALUES (2, repeat('b''', 8400000))");
    rig.sync();
    let digest = "SELECT id, length(s), crc32(s) FROM t ORDER BY id";
    assert_eq!(rig.target.lines(digest), rig.source.lines(digest));
}
