//! Values and names between engines: exact, or loud.

use capply_tests::database::series;
use capply_tests::rig::Rig;

use crate::scenario::{
    ALL, FROM_PG, FROM_SQLITE, PG_TO_DB2, PG_TO_PG, PG_TO_SQLITE, SQLITE_TO_PG, SQLITE_TO_SQLITE, Suite,
};

/// The source's column type, the target's if the user makes it, and a value that does not fit.
type Misfit = (&'static str, Option<&'static str>, &'static str);

#[rustfmt::skip]
const FROM_SQLITE_MISFITS: [(&str, Misfit); 7] = [
    ("text_in_an_integer", ("integer", None, "'abc'")),
    ("fraction_in_an_integer", ("integer", None, "1.5")),
    ("nul_in_text", ("text", None, "'a' || char(0) || 'b'")),
    ("invalid_utf8", ("text", None, "CAST(x'61ff' AS text)")),
    ("two_in_a_boolean", ("boolean", None, "2")),
    ("integer_too_large", ("integer", Some("int"), "3000000000")),
    ("text_too_long", ("text", Some("varchar(3)"), "'abcd'")),
];

#[rustfmt::skip]
const BETWEEN_POSTGRES_MISFITS: [(&str, Misfit); 7] = [
    ("numeric_rounded", ("numeric", Some("numeric(5,2)"), "1.234")),
    ("numeric_into_integer", ("numeric", Some("bigint"), "1.5")),
    ("float_narrowed", ("float8", Some("float4"), "0.1234567890123")),
    ("timestamp_rounded", ("timestamp", Some("timestamp(0)"), "'2024-01-01 00:00:00.5'")),
    ("time_of_day_dropped", ("timestamp", Some("date"), "'2024-01-01 10:00'")),
    ("trailing_blanks_cut", ("text", Some("varchar(3)"), "'abc  '")),
    ("bigint_into_float", ("bigint", Some("float8"), "9007199254740993")),
];

#[rustfmt::skip]
const INTO_SQLITE_MISFITS: [(&str, Misfit); 2] = [
    ("numeric_into_real", ("numeric", Some("real"), "123456789012345678901234567890.5")),
    ("digits_into_integer", ("text", Some("integer"), "'007'")),
];

pub fn add(suite: &mut Suite) {
    for (stage, misfits) in [
        (SQLITE_TO_PG, &FROM_SQLITE_MISFITS[..]),
        (PG_TO_PG, &BETWEEN_POSTGRES_MISFITS),
        (PG_TO_SQLITE, &INTO_SQLITE_MISFITS),
    ] {
        suite.add_each(stage, misfit_stops_the_stream, misfits.iter().copied());
        suite.add_each(stage, misfit_stops_the_load, misfits.iter().copied());
    }
    suite.add(FROM_SQLITE.in_both_modes(), sqlite_values);
    suite.add(SQLITE_TO_SQLITE.in_both_modes(), sqlite_storage_classes_are_kept);
    suite.add(FROM_SQLITE, null_key_stops_the_set);
    suite.add(SQLITE_TO_PG, created_postgres_columns);
    suite.add(PG_TO_SQLITE, created_sqlite_columns);
    suite.add(ALL.in_both_modes(), awkward_names);
    suite.add(FROM_PG, names_that_overflow_with_our_prefix);
    suite.add(ALL.in_both_modes(), wide_rows_by_the_thousand);
    suite.add(ALL.with_db2(PG_TO_DB2), values_of_megabytes);
}

/// Returns the insert of the value.
fn prepare_misfit(rig: &Rig, (source_type, target_type, value): Misfit) -> String {
    let table = |kind| format!("CREATE TABLE orders(id bigint NOT NULL PRIMARY KEY, amount {kind})");
    if let Some(kind) = target_type {
        rig.target.run(&table(kind));
    }
    rig.source.run(&table(source_type));
    format!("INSERT INTO orders VALUES (1, NULL), (4711, {value}), (5000, NULL)")
}

#[track_caller]
fn assert_misfit_is_named(rig: &Rig) {
    rig.assert_stops(&["orders", "4711", "amount"]);
    assert_eq!(rig.target.count("orders"), 0);
}

fn misfit_stops_the_stream(rig: &mut Rig, misfit: Misfit) {
    let insert = prepare_misfit(rig, misfit);
    rig.cli.run(&rig.replicate_command("--once"));
    rig.source.run(&insert);
    assert_misfit_is_named(rig);
}

fn misfit_stops_the_load(rig: &mut Rig, misfit: Misfit) {
    rig.source.run(&prepare_misfit(rig, misfit));
    rig.define("orders");
    assert_misfit_is_named(rig);
    rig.source.run("UPDATE orders SET amount = NULL");
    rig.catch_up();
    rig.assert_converged();
}

/// `rows` are values for all columns but the first, and travel by load, insert, update and delete.
fn round_trip(rig: &Rig, columns: &str, rows: &[&str]) {
    let insert = |table: &str, first: usize| {
        let rows: Vec<_> = rows.iter().enumerate().map(|(at, row)| format!("({}, {row})", first + at)).collect();
        format!("INSERT INTO {table} VALUES {};", rows.join(", "))
    };
    rig.source
        .run(&format!("CREATE TABLE t(id integer PRIMARY KEY, {columns}); CREATE TABLE n(id integer, {columns})"));
    rig.replicate(&(insert("t", 0) + &insert("n", 0)));
    rig.change(&(insert("t", 100) + &insert("n", 100)));
    rig.change("UPDATE t SET id = id + 50; UPDATE n SET id = id + 50");
    rig.change("DELETE FROM t WHERE id > 100; DELETE FROM n WHERE id > 100");
}

fn sqlite_values(rig: &mut Rig) {
    let rows = [
        "-9223372036854775808, 0.30000000000000004, '', x'', 1.5, 1, '2024-02-30 25:00', 'x'",
        "9223372036854775807, 9e999, 'é漢😀' || char(9, 10, 13) || '\\N''', x'00ff5c',
         9223372036854775807, 0, 'soon', ''",
        "0, 5e-324, '007', zeroblob(3), -0.25, NULL, NULL, NULL",
        "NULL, 3, NULL, NULL, NULL, NULL, NULL, NULL",
    ];
    round_trip(rig, "i int, r real, s varchar(2), b blob, d decimal(5,2), f boolean, at datetime, untyped", &rows);
}

fn sqlite_storage_classes_are_kept(rig: &mut Rig) {
    let rows = ["'abc', x'00', 1", "1.5, 'a' || char(0) || 'b', 1.0", "x'31', 5, '1'", "NULL, '', x'31'"];
    round_trip(rig, "i integer, s text, untyped", &rows);
}

fn null_key_stops_the_set(rig: &mut Rig) {
    rig.replicate("CREATE TABLE orders(code text PRIMARY KEY, v integer)");
    rig.source.run("INSERT INTO orders VALUES (NULL, 1), (NULL, 2)");
    rig.assert_stops(&["orders", "code", "null"]);
    assert_eq!(rig.target.count("orders"), 0);
}

fn created_postgres_columns(rig: &mut Rig) {
    rig.replicate("CREATE TABLE t(a smallint, b float, c char(2), d blob, e decimal(5,2), f boolean, g date, h)");
    let types =
        "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0
        ORDER BY attnum";
    assert_eq!(
        rig.target.lines(types),
        ["bigint", "double precision", "text", "bytea", "numeric", "boolean", "text", "text"]
    );
}

fn created_sqlite_columns(rig: &mut Rig) {
    rig.replicate("CREATE TABLE t(a smallint, b float8, c numeric, d bytea, e timestamptz, f jsonb)");
    let types = rig.target.lines("SELECT upper(type) FROM pragma_table_info('t')");
    assert_eq!(types, ["INTEGER", "REAL", "TEXT", "BLOB", "TEXT", "TEXT"]);
}

fn awkward_names(rig: &mut Rig) {
    let table = r#""Odd ""name""; it's.é""#;
    rig.replicate(&format!(
        r#"CREATE TABLE {table}("select" integer PRIMARY KEY, xselect integer, "a ""b"", $1 ?" text, "it's\" text);
           CREATE TABLE "order"(id integer PRIMARY KEY, xid integer); INSERT INTO {table} VALUES (1, 2, 'a', 'b')"#
    ));
    rig.change(&format!(
        r#"UPDATE {table} SET "select" = 3; INSERT INTO {table} VALUES (1, 5, '''); --', '?');
           INSERT INTO "order" VALUES (1, 2)"#
    ));
    rig.change(r#"UPDATE "order" SET id = 2, xid = 1"#);
}

fn names_that_overflow_with_our_prefix(rig: &mut Rig) {
    let [a, b] = ["a", "b"].map(|last| "n".repeat(62) + last);
    for table in [&a, &b] {
        rig.source.run(&format!("CREATE TABLE {table}({a} int, {b} int, PRIMARY KEY ({a}, {b}))"));
    }
    rig.replicate(&format!("INSERT INTO {a} VALUES (1, 2); INSERT INTO {b} VALUES (3, 4)"));
    rig.change(&format!("UPDATE {a} SET {a} = 5; UPDATE {b} SET {b} = 6"));
}

fn wide_rows_by_the_thousand(rig: &mut Rig) {
    let list = |item: fn(u32) -> String| (0..200).map(item).collect::<Vec<_>>().join(", ");
    rig.replicate(&format!("CREATE TABLE t(id integer PRIMARY KEY, {})", list(|at| format!("c{at} integer"))));
    rig.change(&format!("INSERT INTO t SELECT i, {} FROM {}", list(|at| format!("i + {at}")), series(1, 1000)));
    rig.change("UPDATE t SET c199 = 0");
}

fn values_of_megabytes(rig: &mut Rig) {
    let text = rig.source.pick("repeat(md5(random()::text), 100000)", "hex(randomblob(1600000))");
    rig.replicate(&format!("CREATE TABLE t(id integer PRIMARY KEY, s text); INSERT INTO t VALUES (1, {text})"));
    rig.change(&format!(
        "INSERT INTO t SELECT i, {text} FROM {}; UPDATE t SET s = s || 'x' WHERE id = 1",
        series(2, 5)
    ));
}
