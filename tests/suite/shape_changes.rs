//! A change of a source table that Capture cannot follow stops the sets that read it, until `capply reconcile`.

use capply_tests::rig::Rig;

use crate::choice::column_names;
use crate::scenario::{ALL, FROM_DB2, FROM_PG, FROM_SQLITE, PG_TO_PG, SAME_ENGINE, SQLITE_TO_PG, Stage, Suite};

const BY_TRIGGERS: Stage = FROM_SQLITE.with_db2(FROM_DB2).and_by_triggers();

const ORDERS: &str = "CREATE TABLE orders(id integer PRIMARY KEY, v integer); INSERT INTO orders VALUES (1, 10)";
const PARTITIONED: &str = "CREATE TABLE orders(id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF orders FOR VALUES FROM (0) TO (10);
    CREATE TABLE high PARTITION OF orders FOR VALUES FROM (10) TO (20); INSERT INTO orders VALUES (1, 1), (11, 11)";

/// PostgreSQL's log follows these.
#[rustfmt::skip]
const UNDER_TRIGGERS: [(&str, &str); 3] = [
    ("column_added", "ALTER TABLE orders ADD c integer; INSERT INTO orders VALUES (5, 5, 5)"),
    ("column_added_with_no_row_event", "ALTER TABLE orders ADD c integer DEFAULT 1"),
    ("column_renamed", "ALTER TABLE orders RENAME v TO w; INSERT INTO orders VALUES (5, 5)"),
];

const RECREATED: &str =
    "DROP TABLE orders; CREATE TABLE orders(id integer PRIMARY KEY, v integer); INSERT INTO orders VALUES (5, 5)";

#[rustfmt::skip]
const POSTGRES: [(&str, &str); 6] = [
    ("added_with_a_value_for_each_row", "ALTER TABLE orders ADD w int DEFAULT random() * 1000"),
    ("column_dropped_and_added_again", "ALTER TABLE orders DROP v; ALTER TABLE orders ADD v int"),
    ("type_changed", "ALTER TABLE orders ALTER v TYPE bigint USING v * 100"),
    ("values_rewritten_in_the_same_type", "ALTER TABLE orders ALTER v TYPE int USING v * 100"),
    ("key_changed", "ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (v); UPDATE orders SET id = 7"),
    ("left_the_publication_for_a_while", "DO $$
        DECLARE p name := (SELECT pubname FROM pg_publication_tables WHERE tablename = 'orders');
        BEGIN
            EXECUTE format('ALTER PUBLICATION %I DROP TABLE orders', p); COMMIT;
            INSERT INTO orders VALUES (5, 5); COMMIT;
            EXECUTE format('ALTER PUBLICATION %I ADD TABLE orders', p);
        END $$"),
];

#[rustfmt::skip]
const SQLITE: [(&str, &str); 3] = [
    ("trigger_that_silences_ours", "CREATE TRIGGER mute AFTER INSERT ON orders BEGIN SELECT RAISE(IGNORE); END;
        INSERT INTO orders VALUES (5, 5)"),
    ("unique_index_added", "CREATE UNIQUE INDEX orders_v ON orders(v); REPLACE INTO orders VALUES (5, 10)"),
    ("table_rebuilt", "CREATE TABLE fresh(id integer PRIMARY KEY, v integer);
        INSERT INTO fresh SELECT id, v + 1 FROM orders;
        DROP TABLE orders; ALTER TABLE fresh RENAME TO orders"),
];

#[rustfmt::skip]
const PARTITIONS: [(&str, &str); 6] = [
    ("unlogged_for_a_while", "ALTER TABLE low SET UNLOGGED; INSERT INTO orders VALUES (5, 5);
        ALTER TABLE low SET LOGGED"),
    ("attached_with_rows_from_a_savepoint", "BEGIN; CREATE TABLE filled(LIKE orders INCLUDING ALL);
        SAVEPOINT s; INSERT INTO filled VALUES (21, 21); RELEASE s;
        ALTER TABLE orders ATTACH PARTITION filled FOR VALUES FROM (20) TO (30); COMMIT"),
    ("detached", "ALTER TABLE orders DETACH PARTITION low"),
    ("dropped", "DROP TABLE low"),
    ("truncated", "TRUNCATE low"),
    ("attached_with_rows", "CREATE TABLE filled(id int PRIMARY KEY, v int); INSERT INTO filled VALUES (21, 21);
        ALTER TABLE orders ATTACH PARTITION filled FOR VALUES FROM (20) TO (30)"),
];

pub fn add(suite: &mut Suite) {
    suite.add_each(BY_TRIGGERS, stops_the_set, UNDER_TRIGGERS);
    suite.add_each(ALL, stops_the_set, [("table_recreated", RECREATED)]);
    suite.add(BY_TRIGGERS, release_weekend);
    suite.add(SQLITE_TO_PG, dry_run_and_script_change_nothing);
    suite.add(SQLITE_TO_PG, dropped_table_ends_its_member);
    suite.add_each(PG_TO_PG, stops_the_set, POSTGRES);
    suite.add_each(FROM_SQLITE, stops_the_set, SQLITE);
    suite.add_each(PG_TO_PG, partition_stops_the_set, PARTITIONS);
    suite.add(FROM_PG, new_partition_is_followed);
    suite.add(PG_TO_PG, empty_table_attached_as_a_partition_is_followed);
    suite.add(PG_TO_PG, short_lived_partition_stops_the_set);
    suite.add(PG_TO_PG, unlogged_partition_stops_the_set);
    suite.add(FROM_PG, renamed_enum_label_stops_the_set);
    suite.add(PG_TO_PG, new_file_with_the_same_rows_stops_nothing);
    suite.add(FROM_PG, truncate_of_a_partitioned_table_is_replicated);
    suite.add(SAME_ENGINE, harmless_changes_stop_nothing);
    suite.add(SAME_ENGINE, other_sets_carry_on);
    suite.add(SAME_ENGINE, running_programs_notice);
}

#[track_caller]
fn stop_and_mend(rig: &Rig, schema: &str, change: &str) {
    rig.replicate(schema);
    let before = rig.target.lines("SELECT * FROM orders ORDER BY id");
    rig.source.run(change);
    rig.assert_stops(&["orders", "changed", "capply reconcile S1"]);
    assert_eq!(rig.target.lines("SELECT * FROM orders ORDER BY id"), before, "rows of the new shape were applied");
    rig.cli.run("reconcile S1");
    rig.catch_up();
    rig.source.run("UPDATE orders SET id = id + 1");
    rig.sync();
    rig.assert_table_equal("orders");
    rig.cli.status().assert_clean();
}

fn stops_the_set(rig: &mut Rig, change: &str) {
    stop_and_mend(rig, ORDERS, change);
}

fn partition_stops_the_set(rig: &mut Rig, change: &str) {
    stop_and_mend(rig, PARTITIONED, change);
}

fn new_partition_is_followed(rig: &mut Rig) {
    rig.replicate(PARTITIONED);
    rig.source.run("CREATE TABLE top PARTITION OF orders FOR VALUES FROM (20) TO (30)");
    rig.change("INSERT INTO orders VALUES (21, 21), (22, 22); UPDATE orders SET v = 0");
    rig.change("DELETE FROM orders WHERE id = 21");
}

fn empty_table_attached_as_a_partition_is_followed(rig: &mut Rig) {
    rig.replicate(PARTITIONED);
    rig.source.transaction(
        "CREATE TABLE top(LIKE orders INCLUDING ALL);
         ALTER TABLE orders ATTACH PARTITION top FOR VALUES FROM (20) TO (30)",
    );
    rig.change("INSERT INTO orders VALUES (21, 21)");
}

fn short_lived_partition_stops_the_set(rig: &mut Rig) {
    rig.replicate(PARTITIONED);
    let programs = rig.start();
    rig.wait();
    rig.source
        .run("CREATE TABLE top PARTITION OF orders FOR VALUES FROM (20) TO (30); INSERT INTO orders VALUES (21, 21)");
    rig.target.await_row("orders WHERE id = 21");
    rig.source.run("DROP TABLE top");
    rig.cli.fails("wait", &["orders", "changed"]);
    programs.stop();
}

fn unlogged_partition_stops_the_set(rig: &mut Rig) {
    rig.replicate(PARTITIONED);
    rig.source.run("ALTER TABLE low SET UNLOGGED; INSERT INTO orders VALUES (2, 2)");
    rig.assert_stops(&["orders", "changed"]);
}

fn renamed_enum_label_stops_the_set(rig: &mut Rig) {
    rig.replicate(
        "CREATE TYPE state AS ENUM ('a'); CREATE TABLE orders(id int PRIMARY KEY, v state[]);
            INSERT INTO orders VALUES (1, '{a}')",
    );
    rig.source.run("ALTER TYPE state RENAME VALUE 'a' TO 'b'");
    rig.assert_stops(&["orders", "changed", "label"]);
}

fn new_file_with_the_same_rows_stops_nothing(rig: &mut Rig) {
    rig.replicate(&format!("{ORDERS}; ALTER TABLE orders ADD c int DEFAULT 5"));
    rig.change("VACUUM FULL orders");
    rig.source.run("TRUNCATE orders; ALTER TABLE orders ALTER v SET DEFAULT 1");
    rig.change("INSERT INTO orders VALUES (2)");
}

fn truncate_of_a_partitioned_table_is_replicated(rig: &mut Rig) {
    rig.replicate(PARTITIONED);
    rig.change("TRUNCATE orders; INSERT INTO orders VALUES (2, 2)");
    rig.change("INSERT INTO orders VALUES (12, 12)");
}

fn harmless_changes_stop_nothing(rig: &mut Rig) {
    rig.replicate(ORDERS);
    let reorganise = rig.source.pick("VACUUM FULL orders", "VACUUM");
    for change in
        ["CREATE INDEX orders_v ON orders(v)", "CREATE VIEW seen AS SELECT * FROM orders", "ANALYZE", reorganise]
    {
        rig.source.run(change);
        rig.change("UPDATE orders SET v = v + 1");
    }
}

fn other_sets_carry_on(rig: &mut Rig) {
    rig.replicate(ORDERS);
    rig.source.run("CREATE TABLE other(id integer PRIMARY KEY)");
    let other = rig.add_target("OTHER", "other");
    rig.catch_up();
    rig.source.run(&format!("{RECREATED}; INSERT INTO other VALUES (1)"));
    rig.assert_stops(&["orders", "changed"]);
    assert_eq!(other.count("other"), 1);
}

fn running_programs_notice(rig: &mut Rig) {
    rig.replicate(ORDERS);
    let programs = rig.start();
    rig.wait();
    rig.source.run(RECREATED);
    rig.cli.fails("wait --timeout 60s", &["orders", "changed"]);
    rig.cli.run("reconcile");
    rig.await_recovery();
    programs.stop();
}

/// The procedure in the manual, for changes that the triggers stand in the way of.
fn release_weekend(rig: &mut Rig) {
    rig.replicate(
        "CREATE TABLE orders(id integer PRIMARY KEY, v integer, old integer); INSERT INTO orders VALUES (1, 10, 7)",
    );
    rig.cli.run("unregister SRC orders --force");
    rig.source.run("ALTER TABLE orders DROP COLUMN old; ALTER TABLE orders ADD c integer DEFAULT 3; INSERT INTO orders VALUES (2, 20, 4)");
    rig.cli.run("reconcile S1");
    rig.catch_up();
    rig.change("INSERT INTO orders VALUES (3, 30, 5)");
    assert_eq!(rig.target.line("SELECT old FROM orders WHERE id = 1"), "7");
    rig.cli.run("reconcile S1").mentions(&["all is in line"]);
}

fn dry_run_and_script_change_nothing(rig: &mut Rig) {
    rig.replicate(ORDERS);
    rig.source.run("ALTER TABLE orders ADD c integer DEFAULT 1");
    rig.cli.run("reconcile --dry-run").mentions(&["would run", "ADD COLUMN"]);
    let script = rig.cli.run("reconcile --script").stdout;
    assert_eq!(column_names(&rig.target, "orders"), ["id", "v"]);
    rig.target.run(&script);
    rig.cli.run("reconcile");
    rig.catch_up();
    rig.assert_converged();
}

fn dropped_table_ends_its_member(rig: &mut Rig) {
    rig.replicate(&format!("{ORDERS}; CREATE TABLE other(id integer PRIMARY KEY)"));
    rig.source.run("DROP TABLE orders");
    rig.assert_stops(&["orders", "reconcile"]);
    rig.cli.run("reconcile");
    rig.change("INSERT INTO other VALUES (1)");
    assert_eq!(rig.target.count("orders"), 1);
}
