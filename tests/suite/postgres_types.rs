//! Every PostgreSQL type, by load and by stream. The databases judge: each prints its own copy.

use capply_tests::rig::Rig;

use crate::scenario::{FROM_PG, PG_TO_PG, Suite};

/// A column type, and values that are awkward for it.
type Samples = &'static [(&'static str, &'static [&'static str])];

#[rustfmt::skip]
const BUILT_IN: Samples = &[
    ("boolean", &["true", "false"]),
    ("smallint", &["-32768", "32767"]),
    ("integer", &["-2147483648", "2147483647"]),
    ("bigint", &["-9223372036854775808", "9223372036854775807"]),
    ("real", &["1.5", "NaN", "-Infinity"]),
    ("double precision", &["0.30000000000000004", "5e-324", "1.7976931348623157e308", "NaN", "Infinity"]),
    ("numeric", &["NaN", "1e-20", "1e40", "1.500", "-Infinity", "123456789012345678901234567890.123456789"]),
    ("numeric(12,2)", &["-9999999999.99", "0"]),
    ("money", &["-92233720368547758.08"]),
    ("text", &["", "\\N", "a\tb\nc\r\\.\n'\"", "é漢😀", "NULL", " 007 "]),
    ("varchar(10)", &["漢漢漢漢漢漢漢漢漢漢", "a "]),
    ("char(4)", &["a", ""]),
    ("\"char\"", &["x"]),
    ("name", &["a name"]),
    ("bytea", &["", "\\x00ff5c0a27"]),
    ("date", &["-infinity", "0044-03-15 BC", "20231-01-01", "2024-02-03"]),
    ("time", &["24:00:00", "00:00:00.000001"]),
    ("timetz", &["01:02:03.5+05:45", "24:00:00-15:59"]),
    ("timestamp", &["infinity", "0044-03-15 01:02:03 BC", "294276-12-31 23:59:59.999999"]),
    ("timestamptz", &["-infinity", "2024-02-03 04:05:06.789+05:30", "1800-01-01 00:00:00+00"]),
    ("interval", &["-1 year +2 mons -3 days 04:05:06.7", "-1 day -01:00:00", "100000:00:00"]),
    ("uuid", &["ffffffff-0000-4000-8000-000000000001"]),
    ("json", &["null", "[9007199254740993]", "{\"a\": 1,  \"a\":2.50}", "\"\\u0000\""]),
    ("jsonb", &["null", "{\"b\": [1.10, 9007199254740993], \"a\": \"\\\\\"}"]),
    ("jsonpath", &["$.a[*] ? (@ > 1)"]),
    ("xml", &["<a b=\"1\">x</a>", "text <b/> fragment"]),
    ("inet", &["192.0.2.1/24", "2001:db8::1"]),
    ("cidr", &["192.0.2.0/24"]),
    ("macaddr", &["08:00:2b:01:02:03"]),
    ("macaddr8", &["08:00:2b:01:02:03:04:05"]),
    ("bit(3)", &["010"]),
    ("varbit", &["", "000000001"]),
    ("point", &["(0.1,0.30000000000000004)"]),
    ("line", &["{1,2,3}"]),
    ("lseg", &["[(0,0),(1,1)]"]),
    ("box", &["(1,1),(0,0)"]),
    ("path", &["[(0,0),(1,1)]", "((0,0),(1,1))"]),
    ("polygon", &["((0,0),(1,1),(1,0))"]),
    ("circle", &["<(0,0),2>"]),
    ("tsvector", &["a:1A fat:2", ""]),
    ("tsquery", &["fat & !(rat | cat:*)"]),
    ("int4range", &["empty", "[1,)"]),
    ("int8range", &["(,)"]),
    ("numrange", &["(1.10,2]"]),
    ("daterange", &["[2024-02-03,infinity)"]),
    ("tsrange", &["[2024-02-03,2024-03-04)"]),
    ("tstzrange", &["[2024-02-03 00:00+02,)"]),
    ("int4multirange", &["{}", "{[1,2),[5,9)}"]),
    ("tstzmultirange", &["{[2024-02-03 00:00+02,)}"]),
    ("int[]", &["{}", "{{1,NULL},{3,4}}", "[-1:0]={1,2}"]),
    ("text[]", &["{\"NULL\",NULL,\"\",\"a,\\\"b\"}"]),
    ("bytea[]", &["{\"\\\\x00\"}"]),
    ("box[]", &["{(1,1),(0,0);(2,2),(1,1)}"]),
    ("timestamptz[]", &["{2024-02-03 04:05+02}"]),
    ("pg_lsn", &["FFFFFFFF/FFFFFFFF"]),
    ("pg_snapshot", &["10:20:10,14"]),
    ("tid", &["(4294967295,65535)"]),
];

/// SQLite has no negative zero, and the type table does not say how these are spelled there.
#[rustfmt::skip]
const BUILT_IN_BETWEEN_SERVERS: Samples = &[
    ("real", &["0.1", "1e-45", "-0"]),
    ("double precision", &["-0"]),
    ("oid", &["4294967295"]),
    ("xid", &["4294967295"]),
    ("xid8", &["9223372036854775807"]),
    ("cid", &["7"]),
    ("int2vector", &["1 2"]),
    ("oidvector", &["1 2"]),
    ("aclitem", &["postgres=r/postgres"]),
    ("regclass", &["t", "pg_class"]),
    ("regclass[]", &["{t}"]),
    ("regtype", &["integer"]),
    ("regconfig", &["english"]),
];

const ENUMS_AND_DOMAINS: &str = "CREATE SCHEMA kinds; CREATE TYPE kinds.mood AS ENUM ('sad', 'it''s ok');
    CREATE DOMAIN code AS varchar(5) CHECK (VALUE <> 'bad'); CREATE DOMAIN feeling AS kinds.mood;
    CREATE DOMAIN codes AS code[]";
#[rustfmt::skip]
const OF_ENUMS_AND_DOMAINS: Samples = &[
    ("kinds.mood", &["sad", "it's ok"]),
    ("kinds.mood[]", &["{sad,NULL}"]),
    ("code", &["abc"]),
    ("feeling", &["sad"]),
    ("codes", &["{a,b}"]),
];

const USER_TYPES: &str = "CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE TYPE pair AS (a int, b text);
    CREATE TYPE floatrange AS RANGE (subtype = float8)";
#[rustfmt::skip]
const OF_USER_TYPES: Samples = &[
    ("hstore", &["a=>NULL, \"b c\"=>\"\""]),
    ("citext", &["MiXed"]),
    ("pair", &["(1,\"a,b\")", "(,)"]),
    ("pair[]", &["{\"(1,x)\"}"]),
    ("floatrange", &["[0.1,0.30000000000000004)"]),
];

const UNUSUAL_DEFAULTS: &str = "bytea_output = escape; DateStyle = 'SQL, DMY'; extra_float_digits = 0; \
    IntervalStyle = sql_standard; TimeZone = 'Asia/Kathmandu'; xmloption = document; array_nulls = off; \
    standard_conforming_strings = off; client_encoding = LATIN1; search_path = nowhere";

pub fn add(suite: &mut Suite) {
    suite.add(FROM_PG.in_both_modes(), built_in_types);
    suite.add(FROM_PG.in_both_modes(), built_in_types_in_a_keyless_table);
    suite.add(FROM_PG, built_in_types_under_unusual_database_defaults);
    suite.add(PG_TO_PG.in_both_modes(), system_types_and_exact_floats);
    suite.add(FROM_PG.in_both_modes(), enums_and_domains_are_created);
    suite.add(PG_TO_PG.in_both_modes(), composite_and_extension_types);
    suite.add(PG_TO_PG, user_types_stay_free_to_change);
    suite.add(PG_TO_PG, other_number_types_at_the_target_are_converted);
}

/// Each value travels by load, insert, update and delete, and beside NULLs.
fn round_trip(rig: &Rig, samples: Samples, key: &str) {
    let columns: Vec<_> = samples.iter().enumerate().map(|(at, (kind, _))| format!("c{at} {kind}")).collect();
    let names = (0..samples.len()).map(|at| format!("c{at}")).collect::<Vec<_>>().join(", ");
    let depth = samples.iter().map(|(_, values)| values.len()).max().unwrap() + 1;
    let values = |row: usize| {
        let literal = |values: &[&str]| values.get(row).map_or("NULL".into(), |value| format!("$v${value}$v$"));
        samples.iter().map(|(_, values)| literal(values)).collect::<Vec<_>>().join(", ")
    };
    let for_each_row = |statement: &dyn Fn(usize) -> String| {
        let statements: Vec<_> = (0..depth).map(statement).collect();
        format!("SET xmloption = content; SET array_nulls = on; {}", statements.join("; "))
    };
    let insert = |first: usize| for_each_row(&|row| format!("INSERT INTO t VALUES ({}, {})", first + row, values(row)));

    rig.source.run(&format!("CREATE TABLE t(id int {key}, {})", columns.join(", ")));
    rig.replicate(&insert(0));
    rig.change(&insert(100));
    rig.change(&for_each_row(&|row| {
        format!("UPDATE t SET ({names}) = ROW({}) WHERE id = {row}", values((row + 1) % depth))
    }));
    rig.change("DELETE FROM t WHERE id >= 100");
}

fn built_in_types(rig: &mut Rig) {
    round_trip(rig, BUILT_IN, "PRIMARY KEY");
}

fn built_in_types_in_a_keyless_table(rig: &mut Rig) {
    round_trip(rig, BUILT_IN, "");
}

fn built_in_types_under_unusual_database_defaults(rig: &mut Rig) {
    for database in [&rig.source, &rig.target].into_iter().filter(|database| database.is_postgres()) {
        for setting in UNUSUAL_DEFAULTS.split(';') {
            database.run(&format!("ALTER DATABASE {} SET {setting}", database.name));
        }
    }
    built_in_types(rig);
}

fn system_types_and_exact_floats(rig: &mut Rig) {
    round_trip(rig, BUILT_IN_BETWEEN_SERVERS, "PRIMARY KEY");
}

fn enums_and_domains_are_created(rig: &mut Rig) {
    rig.source.run(ENUMS_AND_DOMAINS);
    round_trip(rig, OF_ENUMS_AND_DOMAINS, "PRIMARY KEY");
    if rig.target.is_postgres() {
        assert_eq!(rig.target.line("SELECT enum_range(NULL::kinds.mood)"), "{sad,\"it's ok\"}");
        assert!(rig.target.connect().try_run("SELECT 'bad'::code").is_err_and(|error| error.contains("check")));
    }
}

fn composite_and_extension_types(rig: &mut Rig) {
    rig.source.run(USER_TYPES);
    rig.target.run(USER_TYPES);
    round_trip(rig, OF_USER_TYPES, "PRIMARY KEY");
}

/// A CD table that used these types would refuse a delete's NULLs, and block their removal.
fn user_types_stay_free_to_change(rig: &mut Rig) {
    rig.replicate(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN sure AS int NOT NULL;
         CREATE TABLE t(id int PRIMARY KEY, m mood, s sure); INSERT INTO t VALUES (1, 'sad', 1), (2, 'sad', 2)",
    );
    rig.change("DELETE FROM t WHERE id = 1");
    for database in [&rig.source, &rig.target] {
        database.run("ALTER TYPE mood ADD VALUE 'glad'");
    }
    rig.change("UPDATE t SET m = 'glad'");
    rig.source.run("DROP TABLE t; DROP TYPE mood; DROP DOMAIN sure");
}

/// Binary COPY would read each of these pairs as the other, as they have one width.
fn other_number_types_at_the_target_are_converted(rig: &mut Rig) {
    rig.target.run("CREATE TABLE t(id bigint PRIMARY KEY, a bigint, b float8, c float4)");
    rig.source.run("CREATE TABLE t(id int PRIMARY KEY, a float8, b bigint, c int); INSERT INTO t VALUES (1, 2, 3, 4)");
    rig.cli.run(&rig.replicate_command("--once"));
    rig.change("INSERT INTO t VALUES (5, 6, 7, 8)");
}
