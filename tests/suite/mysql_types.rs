//! The types that only MySQL has, and the values that have no counterpart elsewhere.

use capply_tests::mysql::is_mariadb;
use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::choice::{assert_rows, send, subscribe};
use crate::scenario::{MYSQL_TO_MYSQL, MYSQL_TO_PG, PG_TO_MYSQL, Suite};

const LAX: &str = "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,ALLOW_INVALID_DATES', time_zone = '+05:30'";

/// A type and its values, with a `|` between them.
#[rustfmt::skip]
const TYPES: &[(&str, &str)] = &[
    ("tinyint", "-128|127"), ("tinyint unsigned", "255|0"), ("smallint unsigned", "65535"), ("mediumint", "-8388608|8388607"),
    ("mediumint unsigned", "16777215"), ("int(7) zerofill", "42|4294967295"), ("bigint", "-9223372036854775808"),
    ("bigint unsigned", "18446744073709551615"), ("bit(1)", "1|0"), ("bit(17)", "131071|256"), ("bit(64)", "18446744073709551615"),
    ("year", "0|1901|2155"), ("decimal(65,30)", "-99999999999999999999999999999999999.999999999999999999999999999999|0|1e-30"),
    ("decimal(4,4)", "-0.0001|0.9999"), ("decimal(9,0) zerofill", "7"), ("decimal(19,9)", "-1000000000.000000001"),
    ("float", "1.2345678|-3.4028234e38|1e-45|16777216"), ("float(7,3)", "1234.567"), ("double(9,2)", "0.1"),
    ("double", "0.1e0 + 0.2e0|1.7976931348623157e308|5e-324"),
    ("date", "'0000-00-00'|'2020-02-31'|'9999-12-31'|'0001-00-01'"),
    ("time", "'-838:59:59'|'838:59:59'"), ("time(1)", "'-00:00:00.1'|'12:00:00.9'"), ("time(4)", "'-01:02:03.0001'"),
    ("time(6)", "'-00:00:01.000001'|'100:00:00.999999'"), ("datetime", "'0000-00-00'|'9999-12-31 23:59:59'"),
    ("datetime(3)", "'2020-01-02 03:04:05.006'"), ("datetime(5)", "'1000-01-01 00:00:00.00001'"),
    ("timestamp(2) NULL", "'0000-00-00'|'1970-01-01 05:30:01.01'|'2038-01-19 08:44:07'"),
    ("char(3)", "'a '|' a'|''"), ("char(100)", "repeat('😀', 100)"), ("varchar(300) CHARSET latin1", r"'é€\'''|_latin1 X'81FF'"),
    ("text CHARSET sjis", "'表ソ'"), ("varchar(9) CHARSET utf16", "'😀'''"), ("char(4) CHARSET ucs2", "'é'"),
    ("mediumtext", "concat('a', char(0), char(26), char(10))"),
    ("binary(4)", "X'0100'|X''|X'20202020'"), ("varbinary(300)", "X'00'|X'275C00'"), ("tinyblob", "X'FF'"),
    (r"enum('b', 'a', '1', 'it''s', 'a\b', '😀', '?')", r"'a'|'1'|'it''s'|'a\b'|'😀'|'?'"),
    ("enum('é') CHARSET latin1", "'é'"), ("set('x', 'y', '1')", "''|'1,x'|'y'"),
    ("json", r#"'null'|'[9007199254740993, 18446744073709551615, -0.0, 1e15, 1e14, 1e-15, 1e-16, 0.1, 1234567890123456.5]'"#),
    ("json", r#"'{"b": {"é\n\u0001\"": [true, false, {}]}, "aa": []}'|json_array(repeat('x', 70000), 1)"#),
    ("json", "json_array(1.5, date '2020-01-02', time '-01:02:03.5', timestamp '2020-01-02 03:04:05')"),
    ("point", "point(1, 2)"), ("geometry", "st_geomfromtext('linestring(0 0, 1 1)', 3857)"),
    ("bigint AS (c0 * 2) VIRTUAL", "DEFAULT"), ("bigint AS (c0 + 1) STORED", "DEFAULT"),
];

#[rustfmt::skip]
const MARIADB_TYPES: &[(&str, &str)] = &[
    ("uuid", "'123e4567-e89b-12d3-a456-426614174000'|'123e4567-e89b-72d3-a456-426614170000'"),
    ("inet6", "'::ffff:1.2.3.4'|'1::'"), ("inet4", "'1.2.3.0'"),
];

pub fn add(suite: &mut Suite) {
    suite.add(MYSQL_TO_MYSQL, every_type_arrives_by_load_and_by_change);
    suite.add(MYSQL_TO_PG, created_postgres_columns);
    suite.add(PG_TO_MYSQL, created_mysql_columns);
    suite.add(MYSQL_TO_PG, longest_names_are_mapped_apart);
    suite.add_each(
        MYSQL_TO_PG,
        message_gives_the_way_out,
        [
            ("zero_date", ("date NOT NULL", "'2020-00-00'", "NULL")),
            ("nul", ("text", "concat('a', char(0), 'b')", "ab")),
        ],
    );
    suite.add_each(
        PG_TO_MYSQL,
        message_gives_the_way_out,
        [("infinite_time", ("timestamptz", "'infinity'", "NULL")), ("not_a_number", ("float8", "'NaN'", "NULL"))],
    );
    suite.add(PG_TO_MYSQL, values_that_the_server_would_change_stop_the_set);
}

fn every_type_arrives_by_load_and_by_change(rig: &mut Rig) {
    let types: Vec<_> = TYPES.iter().chain(MARIADB_TYPES.iter().filter(|_| is_mariadb())).collect();
    let list = |item: &dyn Fn(usize, &(&str, &str)) -> String| {
        types.iter().enumerate().map(|(at, kind)| item(at, kind)).collect::<Vec<_>>().join(", ")
    };
    let insert = |table: &str, first: usize| {
        let row = |nth: usize| {
            format!(
                "({}, {})",
                first + nth,
                list(&|_, (_, values)| values.split('|').nth(nth).unwrap_or("DEFAULT").into())
            )
        };
        format!("/**/{LAX}; INSERT INTO {table} VALUES {}", (0..7).map(row).collect::<Vec<_>>().join(", "))
    };
    let columns = list(&|at, (declared, _)| format!("c{at} {declared}"));
    rig.source
        .run(&format!("/**/CREATE TABLE t(id int PRIMARY KEY, {columns}); CREATE TABLE keyless(id int, {columns})"));
    // The text of a FLOAT lacks digits, and a string's may lack bytes.
    let exact = list(&|at, (declared, _)| {
        if declared.starts_with("float") { format!("c{at} * 1e0") } else { format!("hex(CAST(c{at} AS BINARY))") }
    });
    let assert_exact = || {
        for query in ["t", "keyless"].map(|table| format!("/**/SELECT id, {exact} FROM {table} ORDER BY id")) {
            let [expected, actual] = [&rig.source, &rig.target].map(|database| database.connect().rows(&query));
            assert_eq!(expected.len(), actual.len(), "{query:.40}");
            for (at, (expected, actual)) in expected.iter().zip(&actual).flat_map(|(a, b)| a.iter().zip(b).enumerate())
            {
                assert!(
                    expected == actual,
                    "{}: {:.300} became {:.300}",
                    types[at.max(1) - 1].0,
                    expected.to_string(),
                    actual.to_string()
                );
            }
        }
        rig.cli.status().assert_clean();
    };
    let insert_into_both = |first| ["t", "keyless"].iter().for_each(|table| rig.source.run(&insert(table, first)));
    insert_into_both(0);
    rig.cli.run(&rig.replicate_command("--once"));
    assert_exact();
    [10, 20, 30, 40].into_iter().for_each(insert_into_both);
    rig.sync();
    assert_exact();
    for change in ["UPDATE @ SET id = id + 100 WHERE id < 17", "UPDATE @ SET c1 = 1", "DELETE FROM @ WHERE id <> 20"] {
        rig.source.run(&format!("{LAX}; {}; {}", change.replace('@', "t"), change.replace('@', "keyless")));
        rig.sync();
        assert_exact();
    }
}

fn created_postgres_columns(rig: &mut Rig) {
    let row = |id| {
        format!(
            r#"{LAX}; INSERT INTO t VALUES ({id}, 'b', 16777215, 'é', 18446744073709551615, 5, '2020-01-02 05:30:00.5', 'null', 'y,x', 0.1)"#
        )
    };
    rig.source.run(&format!(
        "CREATE TABLE t(id int PRIMARY KEY, e enum('a', 'b'), m mediumint unsigned, s tinytext CHARSET latin1,
             b bigint unsigned, bits bit(3), at timestamp(1) NULL, j json, l set('x', 'y'), f float); {}",
        row(1)
    ));
    rig.cli.run(&rig.replicate_command("--once"));
    rig.source.run(&row(2));
    rig.sync();
    let values = "b|16777215|é|18446744073709551615|5|2020-01-02 00:00:00.5+00|null|x,y|0.1";
    assert_rows(rig, "SELECT * FROM t", &[format!("1|{values}"), format!("2|{values}")]);
    let types = rig.target.lines(
        "SELECT udt_name::text FROM information_schema.columns WHERE table_name = 't' ORDER BY ordinal_position",
    );
    assert_eq!(types.join(" "), "int4 text int4 text numeric int2 timestamptz text text float4");
    rig.cli.run("compare");
}

fn created_mysql_columns(rig: &mut Rig) {
    let row = |key| {
        format!(
            r#"INSERT INTO t VALUES ('{key}', true, 1.50, '2020-01-02 03:04:05.5+02', '[9007199254740993,  null]', '\x00')"#
        )
    };
    rig.source.run(&format!(
        "CREATE TABLE t(k text PRIMARY KEY, b bool, n numeric(5,2), at timestamptz, j json, y bytea); {}",
        row("a")
    ));
    rig.cli.run(&rig.replicate_command("--once"));
    rig.source.run(&[row("A"), row("a ")].join(";"));
    rig.sync();
    let rows =
        ["a", "A", "a "].map(|key| format!("{key}|1|1.50|2020-01-02 01:04:05.500000|[9007199254740993,  null]|00"));
    assert_rows(rig, "SELECT * FROM t", &rows);
    let types = rig.target.lines(
        "SELECT concat(data_type) FROM information_schema.columns WHERE table_name = 't' ORDER BY ordinal_position",
    );
    assert_eq!(types.join(" "), "varchar tinyint decimal datetime longtext longblob");
    rig.cli.run("compare");
}

fn longest_names_are_mapped_apart(rig: &mut Rig) {
    let [a, b] = ["a", "b"].map(|last| "n".repeat(63) + last);
    subscribe(
        rig,
        &format!("CREATE TABLE t({a} int, {b} int, PRIMARY KEY ({a}, {b})); INSERT INTO t VALUES (1, 2)"),
        "t",
    );
    send(rig, &format!("UPDATE t SET {a} = 3; INSERT INTO t VALUES (3, 4); UPDATE t SET {b} = 5 WHERE {b} = 2"));
    assert_rows(rig, "SELECT * FROM t", &["3|4", "3|5"]);
}

fn message_gives_the_way_out(rig: &mut Rig, (declared, value, settled): (&str, &str, &str)) {
    rig.replicate(&format!("CREATE TABLE t(id int PRIMARY KEY, odd {declared})"));
    let insert =
        |id| rig.source.run(&format!("{}; INSERT INTO t VALUES ({id}, {value})", rig.source.pick("SELECT", LAX)));
    insert(7);
    rig.capture();
    let message = rig.cli.fails(APPLY_ONCE, &["id = 7", "column odd", "--compute"]).stderr;
    let computed = message.rsplit("--compute of `").next().unwrap().split('`').next().unwrap();
    rig.cli.run(&format!("member alter S1 t --compute `{computed}`"));
    rig.catch_up();
    insert(8);
    rig.sync();
    assert_rows(rig, "SELECT * FROM t", &[format!("7|{settled}"), format!("8|{settled}")]);
}

fn values_that_the_server_would_change_stop_the_set(rig: &mut Rig) {
    rig.target
        .run("CREATE TABLE t(id int PRIMARY KEY, e enum('a', 'b'), l set('x', 'y'), y year, b binary(2), d date)");
    rig.source.run(r"CREATE TABLE t(id int PRIMARY KEY, e text, l text, y int, b bytea, d date); INSERT INTO t VALUES (1, 'b', 'x,y', 2000, '\x0100')");
    rig.define("t");
    for (column, value) in
        [("e", "'1'"), ("e", "'A'"), ("l", "'y,x'"), ("y", "69"), ("b", r"'\x01'"), ("d", "'0044-03-15 BC'")]
    {
        rig.source.run(&format!("DELETE FROM t WHERE id = 2; INSERT INTO t(id, {column}) VALUES (2, {value})"));
        rig.cli.fails(APPLY_ONCE, &["id = 2", &format!("column {column}")]);
    }
    rig.source.run("DELETE FROM t WHERE id = 2");
    rig.catch_up();
    assert_rows(rig, "SELECT * FROM t", &["1|b|x,y|2000|0100|NULL"]);
}
