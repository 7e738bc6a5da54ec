//! Change sequences that a fold to net changes gets wrong when it is done the obvious way. Each falls in one batch.

use capply_tests::rig::Rig;

use crate::scenario::{ALL, FROM_PG, PG_TO_PG, Suite};

/// A schema with its first rows, and changes. Each line of the changes is one source transaction.
pub type Case = (&'static str, &'static str);

const PLAIN: &str = "CREATE TABLE t(id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 10), (2, 20)";
const UNIQUE: &str =
    "CREATE TABLE t(id integer PRIMARY KEY, u text UNIQUE, v integer); INSERT INTO t VALUES (1, 'a', 0), (2, 'b', 0)";
const COMPOSITE: &str = "CREATE TABLE t(v integer, b text NOT NULL, a integer NOT NULL, PRIMARY KEY (a, b));
    INSERT INTO t VALUES (0, 'bc', 1), (0, '1bc', 1), (0, 'bc', 11)";
const TEXT_KEY: &str = "CREATE TABLE t(k text NOT NULL PRIMARY KEY, v integer); INSERT INTO t VALUES ('a', 1)";
const KEYLESS: &str =
    "CREATE TABLE n(a integer, s text); INSERT INTO n VALUES (1, 'x'), (1, 'x'), (1, 'x'), (NULL, NULL)";
const BIG: &str = "CREATE TABLE t(id int PRIMARY KEY, v int, big text NOT NULL, other text, u int UNIQUE);
    ALTER TABLE t ALTER big SET STORAGE EXTERNAL, ALTER other SET STORAGE EXTERNAL;
    INSERT INTO t VALUES (1, 1, repeat('x', 9000), repeat('o', 9000), 1),
    (2, 2, repeat('y', 9000), repeat('p', 9000), 2)";

#[rustfmt::skip]
const ANY_ENGINE: &[(&str, Case)] = &[
    ("insert_update_delete", (PLAIN, "INSERT INTO t VALUES (3, 30)
        UPDATE t SET v = NULL WHERE id = 1
        DELETE FROM t WHERE id = 2")),
    ("changes_that_cancel", (PLAIN, "INSERT INTO t VALUES (3, 30)
        DELETE FROM t WHERE id IN (1, 3)
        INSERT INTO t VALUES (1, 11)
        UPDATE t SET v = 21 WHERE id = 2
        DELETE FROM t WHERE id = 2")),
    ("key_change", (PLAIN, "UPDATE t SET id = 3 WHERE id = 1")),
    ("key_change_chain", (PLAIN, "UPDATE t SET id = 3 WHERE id = 2
        UPDATE t SET id = 2 WHERE id = 1")),
    ("key_swap", (PLAIN,
        "UPDATE t SET id = 9 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 9")),
    ("key_leaves_and_is_reused", (PLAIN, "UPDATE t SET id = 3 WHERE id = 1
        INSERT INTO t VALUES (1, 11)
        UPDATE t SET id = 4, v = 40 WHERE id = 3")),
    ("savepoint_rolled_back", (PLAIN,
        "INSERT INTO t VALUES (3, 3); SAVEPOINT s; INSERT INTO t VALUES (4, 4); \
         DELETE FROM t WHERE id = 1; ROLLBACK TO s")),
    ("unique_value_freed_then_claimed", (UNIQUE, "DELETE FROM t WHERE id = 2
        INSERT INTO t VALUES (0, 'b', 0)
        UPDATE t SET u = 'z' WHERE id = 1
        INSERT INTO t VALUES (-1, 'a', 0)")),
    ("unique_values_swapped", (UNIQUE, "UPDATE t SET u = 'z' WHERE id = 1
        UPDATE t SET u = 'a' WHERE id = 2
        UPDATE t SET u = 'b' WHERE id = 1")),
    ("unique_value_handed_on", (UNIQUE, "UPDATE t SET u = 'c' WHERE id = 1
        UPDATE t SET u = 'a' WHERE id = 2
        UPDATE t SET v = 1 WHERE id = 1")),
    ("composite_key", (COMPOSITE, "UPDATE t SET v = 1 WHERE a = 1 AND b = '1bc'
        UPDATE t SET v = 2 WHERE a = 11
        UPDATE t SET b = '' WHERE a = 1 AND b = 'bc'")),
    ("keys_that_differ_in_case_or_blanks", (TEXT_KEY,
        "INSERT INTO t VALUES ('A', 2), ('a ', 3), ('', 4), ('1', 5), ('01', 6)
        UPDATE t SET v = 9 WHERE k = 'A'
        DELETE FROM t WHERE k = 'a'")),
    ("key_is_the_only_column", ("CREATE TABLE t(id integer PRIMARY KEY); INSERT INTO t VALUES (1), (2)",
        "UPDATE t SET id = id
        UPDATE t SET id = 3 WHERE id = 1
        DELETE FROM t WHERE id = 2
        INSERT INTO t VALUES (2)")),
    ("keyless_duplicates", (KEYLESS, "INSERT INTO n VALUES (2, 'y'), (2, 'y')
        DELETE FROM n WHERE @row = (SELECT min(@row) FROM n WHERE a = 1)
        UPDATE n SET s = 'z' WHERE @row = (SELECT min(@row) FROM n WHERE a = 1)
        DELETE FROM n WHERE @row = (SELECT min(@row) FROM n WHERE a = 2)")),
    ("keyless_nulls", (KEYLESS, "UPDATE n SET s = '' WHERE a IS NULL
        UPDATE n SET a = NULL WHERE a = 1")),
];

#[rustfmt::skip]
const POSTGRES_SOURCE: &[(&str, Case)] = &[
    ("big_value_not_sent", (BIG, "UPDATE t SET v = 5")),
    ("big_value_inserted_then_not_sent", (BIG, "INSERT INTO t VALUES (3, 1, repeat('z', 9000))
        UPDATE t SET v = 2")),
    ("big_values_sent_in_turn", (BIG, "UPDATE t SET big = repeat('b', 9000) WHERE id = 1
        UPDATE t SET other = NULL WHERE id = 2
        UPDATE t SET v = 7")),
    ("big_value_moves_with_its_key", (BIG, "UPDATE t SET id = 3 WHERE id = 2
        UPDATE t SET id = 2 WHERE id = 1
        INSERT INTO t VALUES (1, 0, 'small')")),
    ("big_values_swap_keys", (BIG, "UPDATE t SET id = 9 WHERE id = 1
        UPDATE t SET id = 1 WHERE id = 2
        UPDATE t SET id = 2 WHERE id = 9")),
    ("big_values_under_a_unique_swap", (BIG, "UPDATE t SET u = 9 WHERE id = 1
        UPDATE t SET u = 1 WHERE id = 2
        UPDATE t SET u = 2 WHERE id = 1")),
    ("big_value_in_a_keyless_table", ("CREATE TABLE n(v int, big text); ALTER TABLE n ALTER big SET STORAGE EXTERNAL;
        INSERT INTO n VALUES (1, repeat('x', 9000)), (1, repeat('y', 9000))",
        "UPDATE n SET v = 2 WHERE big LIKE 'y%'")),
    ("key_stored_out_of_line", ("CREATE TABLE t(k text PRIMARY KEY, v int); ALTER TABLE t ALTER k SET STORAGE EXTERNAL;
        INSERT INTO t VALUES (repeat('k', 2500), 1)",
        "UPDATE t SET v = 2")),
    ("truncate_is_a_barrier", (PLAIN, "INSERT INTO t VALUES (3, 3)
        UPDATE t SET v = 0; TRUNCATE t; INSERT INTO t VALUES (2, 2)
        INSERT INTO t VALUES (4, 4)")),
    ("truncate_of_a_keyless_table", (KEYLESS,
        "INSERT INTO n VALUES (1, 'x'); TRUNCATE n; INSERT INTO n VALUES (1, 'x')")),
    ("keyless_types_without_equality", ("CREATE TABLE n(a int, j json, p point, f float8, d numeric);
        INSERT INTO n VALUES (NULL, '{}', '(1,2)', 'NaN', 1.0), (NULL, '{ }', '(1,2)', 'NaN', 1.0),
        (NULL, '{}', '(1,2)', 'NaN', 1.00)",
        "UPDATE n SET a = 1 WHERE j::text = '{ }'
        DELETE FROM n WHERE d::text = '1.00'")),
    ("deferrable_key", ("CREATE TABLE d(id int PRIMARY KEY DEFERRABLE, v int); INSERT INTO d VALUES (1, 10), (2, 20)",
        "UPDATE d SET id = id + 1")),
    ("numeric_key_respelled", ("CREATE TABLE t(k numeric PRIMARY KEY, v int); INSERT INTO t VALUES (1.0, 1), (2.0, 2)",
        "DELETE FROM t WHERE k = 2
        INSERT INTO t VALUES (2.00, 3)")),
    ("identity_is_a_unique_index", ("CREATE TABLE t(id int PRIMARY KEY, u int NOT NULL UNIQUE, v int);
        ALTER TABLE t REPLICA IDENTITY USING INDEX t_u_key; INSERT INTO t VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3)",
        "UPDATE t SET id = 9 WHERE id = 1
        UPDATE t SET u = 8 WHERE id = 2
        DELETE FROM t WHERE id = 3")),
    ("identity_is_nothing", ("CREATE TABLE t(id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2);
        ALTER TABLE t REPLICA IDENTITY NOTHING",
        "UPDATE t SET v = 5
        DELETE FROM t WHERE id = 2")),
    ("identity_columns", ("CREATE TABLE t(id int GENERATED ALWAYS AS IDENTITY (START 50) PRIMARY KEY, v int);
        CREATE TABLE only_id(id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY); INSERT INTO t(v) VALUES (1)",
        "INSERT INTO t(v) VALUES (2); INSERT INTO only_id DEFAULT VALUES
        UPDATE t SET v = 3")),
    ("generated_column", ("CREATE TABLE t(id int PRIMARY KEY, g int GENERATED ALWAYS AS (v * 2) STORED, v int);
        INSERT INTO t(id, v) VALUES (1, 1)",
        "UPDATE t SET v = 2
        INSERT INTO t(id, v) VALUES (2, 5)")),
    ("rows_move_between_partitions", ("CREATE TABLE t(id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high(v int, id int NOT NULL);
        ALTER TABLE t ATTACH PARTITION high DEFAULT; INSERT INTO t VALUES (1, 100), (11, 200)",
        "UPDATE t SET id = 12 WHERE id = 1
        UPDATE t SET v = 300 WHERE id = 11")),
    ("full_identity_root_over_a_default_leaf", ("CREATE TABLE t(id int PRIMARY KEY, v int, big text)
        PARTITION BY RANGE (id);
        ALTER TABLE t ALTER big SET STORAGE EXTERNAL, REPLICA IDENTITY FULL; CREATE TABLE leaf PARTITION OF t DEFAULT;
        INSERT INTO t VALUES (1, 1, repeat('x', 9000)), (2, 2, 'small')",
        "UPDATE t SET id = 3 WHERE id = 1
        DELETE FROM t WHERE id = 2")),
];

#[rustfmt::skip]
const BETWEEN_POSTGRES: &[(&str, Case)] = &[
    ("numeric_key_changes_scale", ("CREATE TABLE t(k numeric PRIMARY KEY, v int); INSERT INTO t VALUES (1.0, 1)",
        "UPDATE t SET k = 1.00
        UPDATE t SET v = 2")),
    ("unique_index_ignores_case", ("CREATE TABLE t(id int PRIMARY KEY, u text); CREATE UNIQUE INDEX ON t(lower(u));
        INSERT INTO t VALUES (2, 'ab')",
        "UPDATE t SET u = 'zz'
        INSERT INTO t VALUES (1, 'AB')")),
];

pub fn add(suite: &mut Suite) {
    suite.add_each(ALL.in_both_modes(), converges, ANY_ENGINE.iter().copied());
    suite.add_each(FROM_PG.in_both_modes(), converges, POSTGRES_SOURCE.iter().copied());
    suite.add_each(PG_TO_PG.in_both_modes(), converges, BETWEEN_POSTGRES.iter().copied());
    suite.add(PG_TO_PG.in_both_modes(), key_that_ignores_case_changes_case);
}

/// `@row` in a change is the engine's name for a row's address.
pub fn converges(rig: &mut Rig, (schema, changes): Case) {
    rig.replicate(schema);
    let mut session = rig.source.connect();
    for transaction in changes.lines() {
        session.transaction(&transaction.replace("@row", rig.source.pick("ctid", "rowid")));
    }
    rig.sync();
    rig.assert_converged();
}

fn key_that_ignores_case_changes_case(rig: &mut Rig) {
    rig.target.run("CREATE EXTENSION citext");
    let schema =
        "CREATE EXTENSION citext; CREATE TABLE t(k citext PRIMARY KEY, v int); INSERT INTO t VALUES ('a', 1), ('b', 1)";
    converges(
        rig,
        (schema, "UPDATE t SET k = 'A' WHERE k = 'a'\nDELETE FROM t WHERE k = 'b'\nINSERT INTO t VALUES ('B', 2)"),
    );
}
