//! Schema changes in MySQL's own words, and on servers where DDL commits by itself.

use capply_tests::mysql::is_mariadb;
use capply_tests::rig::{APPLY_ONCE, CAPTURE_ONCE, Rig};

use crate::scenario::{FROM_MYSQL, MYSQL_TO_MYSQL, Suite};

const ORDERS: &str =
    "CREATE TABLE orders(id int PRIMARY KEY, v int unsigned, e enum('a', 'b'), s varchar(3) CHARSET latin1);
    INSERT INTO orders VALUES (1, 10, 'a', 'é'), (2, NULL, 'b', 'b')";

/// Each line is followed by a change of every row.
#[rustfmt::skip]
const FOLLOWED: [(&str, &str); 4] = [
    ("moved", "ALTER TABLE orders ADD c int DEFAULT -1 FIRST, MODIFY s varchar(3) CHARSET latin1 AFTER id
        ALTER TABLE orders ADD (d varchar(9) NOT NULL, f decimal(5,2) DEFAULT 1.5), DROP v, ADD g date DEFAULT '2020-02-29' AFTER c"),
    ("widened", "ALTER TABLE orders CHANGE v w bigint unsigned, MODIFY e enum('a', 'b', 'it''s'), MODIFY s text CHARSET latin1
        INSERT INTO orders VALUES (3, 18446744073709551615, 'it''s', 'longer')"),
    ("swapped_in_one_statement", "ALTER TABLE orders RENAME COLUMN v TO e, RENAME COLUMN e TO v"),
    ("rebuilt_and_indexed", "ALTER TABLE orders ADD INDEX (v), ENGINE = InnoDB, COMMENT 'x'
        OPTIMIZE TABLE orders
        ALTER TABLE orders PARTITION BY HASH (id) PARTITIONS 2"),
];

#[rustfmt::skip]
const UNFOLLOWED: [(&str, &str); 7] = [
    ("lossy", "SET sql_mode = ''; ALTER TABLE orders MODIFY v tinyint"),
    ("lossy_and_back", "SET sql_mode = ''; ALTER TABLE orders MODIFY v bit(2); ALTER TABLE orders MODIFY v int unsigned"),
    ("nulls_made_zero", "SET sql_mode = ''; ALTER TABLE orders MODIFY v int unsigned NOT NULL"),
    ("labels_reordered", "ALTER TABLE orders MODIFY e enum('b', 'a')"),
    ("computed_default", "ALTER TABLE orders ADD c datetime DEFAULT now()"),
    ("online_change", "CREATE TABLE _new LIKE orders; INSERT INTO _new SELECT id, v + 1, e, s FROM orders;
        RENAME TABLE orders TO _old, _new TO orders; DROP TABLE _old"),
    ("kept_out_of_the_binlog", "SET sql_log_bin = 0; ALTER TABLE orders ADD c int DEFAULT 1 FIRST; SET sql_log_bin = 1;
        UPDATE orders SET v = 5"),
];

/// A table, and a statement that changes its rows with no trace in the binlog.
#[rustfmt::skip]
const REWRITES: [(&str, (&str, &str)); 3] = [
    ("timestamp_required", ("t(id int PRIMARY KEY, v timestamp(0) NULL); INSERT INTO t VALUES (1, now())",
        "ALTER TABLE t MODIFY v timestamp(0) NOT NULL")),
    ("key_over_nulls", ("t(v int); INSERT INTO t VALUES (NULL)", "SET sql_mode = ''; ALTER TABLE t ADD PRIMARY KEY (v)")),
    ("value_left_out_of_a_list",
        ("t(id int PRIMARY KEY) PARTITION BY LIST (id) (PARTITION p VALUES IN (1, 2)); INSERT INTO t VALUES (1), (2)",
        "ALTER TABLE t REORGANIZE PARTITION p INTO (PARTITION p VALUES IN (1))")),
];

pub fn add(suite: &mut Suite) {
    suite.add_each(MYSQL_TO_MYSQL, unlogged_rewrite_stops_the_set, REWRITES);
    if is_mariadb() {
        suite.add(MYSQL_TO_MYSQL, alter_in_two_phases_counts_once);
    }
    suite.add_each(FROM_MYSQL, is_followed, FOLLOWED);
    suite.add_each(MYSQL_TO_MYSQL, stops_the_set, UNFOLLOWED);
    suite.add(MYSQL_TO_MYSQL, crash_between_statements_repeats_the_change);
    suite.add(MYSQL_TO_MYSQL, crash_while_tables_are_made_leaves_none);
    suite.add(MYSQL_TO_MYSQL, altered_target_column_keeps_all_else);
}

fn is_followed(rig: &mut Rig, changes: &str) {
    rig.replicate(ORDERS);
    for change in ["DO 0"].into_iter().chain(changes.lines()) {
        rig.source.run(&format!("{change}; UPDATE orders SET id = id + 10"));
    }
    rig.sync();
    rig.assert_converged();
    assert_eq!(rig.target.count("ibmsnap_applytrail WHERE full_refresh = 'Y'"), 1);
}

fn stops_the_set(rig: &mut Rig, change: &str) {
    rig.replicate(ORDERS);
    rig.source.run(change);
    rig.assert_stops(&["orders", "changed", "reconcile"]);
    rig.target.run("DROP TABLE orders");
    rig.cli.run("member add S1 orders --replace");
    rig.catch_up();
    rig.change("UPDATE orders SET id = id + 10");
}

fn unlogged_rewrite_stops_the_set(rig: &mut Rig, (table, change): (&str, &str)) {
    rig.replicate(&format!("CREATE TABLE {table}"));
    rig.source.run(change);
    rig.assert_stops(&["changed", "reconcile"]);
}

/// Each is logged when it starts, and again when it ends. The first fails.
fn alter_in_two_phases_counts_once(rig: &mut Rig) {
    rig.replicate("CREATE TABLE t(id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 0, 0), (2, 0, 0)");
    let mut client = rig.source.connect();
    client.run("SET binlog_alter_two_phase = ON");
    assert!(client.try_run("ALTER TABLE t MODIFY a int AFTER b, ADD UNIQUE (b)").is_err());
    client.run("UPDATE t SET a = 1, b = 2; ALTER TABLE t ADD c int DEFAULT 3; UPDATE t SET a = 4 WHERE id = 1");
    rig.sync();
    rig.assert_converged();
}

/// Two names change places in four statements, and a fifth adds a column.
fn crash_between_statements_repeats_the_change(rig: &mut Rig) {
    rig.replicate(ORDERS);
    rig.source.run("UPDATE orders SET v = 11");
    rig.capture();
    rig.source.run(
        "ALTER TABLE orders RENAME COLUMN v TO e, RENAME COLUMN e TO v, ADD c int DEFAULT 1; UPDATE orders SET c = id",
    );
    for program in [CAPTURE_ONCE, APPLY_ONCE] {
        for statements in [1, 3, 4, 5] {
            rig.cli.crash_at(&format!("ddl.after_statement:{statements}"), program);
        }
        rig.cli.run(program);
    }
    rig.assert_converged();
}

fn crash_while_tables_are_made_leaves_none(rig: &mut Rig) {
    rig.source.run(ORDERS);
    let before = [rig.source.objects(), rig.target.objects()];
    for (command, server) in [("register SRC orders", "SRC"), ("init TGT", "TGT")] {
        rig.cli.crash_at("ddl.after_statement:14", command);
        capply_tests::poll::eventually("the next connection has cleared up", || {
            rig.cli.run(&format!("check {server}"));
            [rig.source.objects(), rig.target.objects()] == before
        });
    }
    rig.replicate("DO 0");
    assert_eq!(rig.source.count("ibmsnap_capparms"), 1);
}

fn altered_target_column_keeps_all_else(rig: &mut Rig) {
    rig.target
        .run("CREATE TABLE t(id int PRIMARY KEY, s varchar(3) CHARSET latin1 NOT NULL DEFAULT 'it''' COMMENT 'mine')");
    rig.replicate("CREATE TABLE t(id int PRIMARY KEY, s varchar(3) CHARSET latin1 NOT NULL)");
    rig.change("ALTER TABLE t MODIFY s varchar(9) CHARSET latin1; INSERT INTO t VALUES (1, 'longer'), (2, NULL)");
    let definition = rig.target.line("SHOW CREATE TABLE t");
    assert!(
        ["varchar(9)", "latin1", "DEFAULT 'it'''", "COMMENT 'mine'"].iter().all(|part| definition.contains(part)),
        "{definition}"
    );
}
