//! What a filter may say. It means what it means on the source, whatever the target.

use capply_tests::rig::Rig;

use crate::choice::{T, alter, assert_member_refused, assert_rows, assert_t, refresh, send, subscribe};
use crate::scenario::{FROM_SQLITE, PG_TO_PG, PG_TO_SQLITE, SAME_ENGINE, SQLITE_TO_PG, Suite};

/// A filter on the column `c`, with a value that passes it and one that fails.
#[derive(Clone, Copy)]
struct Idiom {
    setup: &'static str,
    kind: &'static str,
    filter: &'static str,
    passes: &'static str,
    fails: &'static str,
}

const fn idiom(kind: &'static str, filter: &'static str, passes: &'static str, fails: &'static str) -> Idiom {
    Idiom { setup: "", kind, filter, passes, fails }
}

const USER_FUNCTION: Idiom = Idiom {
    setup: "CREATE FUNCTION public.is_even(n integer) RETURNS boolean LANGUAGE sql AS 'SELECT n % 2 = 0';",
    ..idiom("integer", "is_even(c)", "2", "3")
};
/// As text, the labels sort the other way.
const ENUM: Idiom = Idiom {
    setup: "CREATE TYPE level AS ENUM ('low', 'mid', 'high');",
    ..idiom("level", "c > 'mid'", "'high'", "'low'")
};

#[rustfmt::skip]
const POSTGRES_IDIOMS: [(&str, Idiom); 5] = [
    ("built_in_function", idiom("text", "md5(c) ~ '^0cc1'", "'a'", "'b'")),
    ("user_function", USER_FUNCTION),
    ("enum", ENUM),
    ("jsonb", idiom("jsonb", "c ? 'vip'", r#"'{"vip": 1}'"#, "'{}'")),
    // SQLite gets these as text, where 9 sorts after 10.
    ("numeric", idiom("numeric", "c > 10", "100", "9")),
];

pub fn add(suite: &mut Suite) {
    suite.add_each(PG_TO_SQLITE, source_gives_the_verdict, POSTGRES_IDIOMS);
    suite.add_each(PG_TO_PG, source_gives_the_verdict, [("user_function", USER_FUNCTION), ("enum", ENUM)]);
    suite.add_each(SQLITE_TO_PG, source_gives_the_verdict, [("glob", idiom("text", "glob('a*', c)", "'ab'", "'Ab'"))]);
    let nocase = idiom("text COLLATE NOCASE", "c = 'eu'", "'EU'", "'us'");
    suite.add_each(FROM_SQLITE, source_gives_the_verdict, [("nocase", nocase)]);
    suite.add(SAME_ENGINE, filter_reads_another_table);
    suite.add(SAME_ENGINE, filter_reads_the_clock);
    suite.add(PG_TO_PG, filter_runs_in_utc);
    suite.add(SAME_ENGINE, loose_syntax_is_accepted);
    suite.add(SAME_ENGINE, bad_filters_are_refused);
}

fn source_gives_the_verdict(rig: &mut Rig, Idiom { setup, kind, filter, passes, fails }: Idiom) {
    let schema = format!(
        "{setup} CREATE TABLE t(id integer NOT NULL PRIMARY KEY, c {kind});
         INSERT INTO t VALUES (1, {passes}), (2, {fails})"
    );
    subscribe(rig, &schema, &format!("t --where `{filter}`"));
    assert_rows(rig, "SELECT id FROM t", &["1"]);
    send(
        rig,
        &format!(
            "UPDATE t SET c = {fails} WHERE id = 1; UPDATE t SET c = {passes} WHERE id = 2;
             INSERT INTO t VALUES (3, {passes}), (4, {fails})"
        ),
    );
    assert_rows(rig, "SELECT id FROM t", &["2", "3"]);
    // The member must know the row for its own, though the target may read the filter otherwise or not at all.
    rig.source.run("DELETE FROM t WHERE id = 3");
    refresh(rig, "t");
    assert_rows(rig, "SELECT id FROM t", &["2"]);
}

fn filter_reads_another_table(rig: &mut Rig) {
    let schema = format!("{T}; CREATE TABLE wanted(name varchar(10)); INSERT INTO wanted VALUES ('eu')");
    subscribe(rig, &schema, "t --where `EXISTS (SELECT 1 FROM wanted WHERE name = region)`");
    send(rig, "INSERT INTO t VALUES (5, 'eu', 50), (6, 'us', 60)");
    assert_t(rig, &["1|10", "3|30", "5|50"]);
    send(
        rig,
        "UPDATE wanted SET name = 'us'; UPDATE t SET v = v + 1 WHERE id IN (1, 2); DELETE FROM t WHERE id IN (5, 6)",
    );
    assert_t(rig, &["2|21", "3|30"]);
    refresh(rig, "t");
    assert_t(rig, &["2|21", "4|40"]);
}

fn filter_reads_the_clock(rig: &mut Rig) {
    let (past, future) = ("'2001-01-01 00:00:00'", "'2999-01-01 00:00:00'");
    let schema = format!(
        "CREATE TABLE t(id integer NOT NULL PRIMARY KEY, due timestamp);
         INSERT INTO t VALUES (1, {future}), (2, {past})"
    );
    subscribe(rig, &schema, "t --where `due > CURRENT_TIMESTAMP`");
    assert_rows(rig, "SELECT id FROM t", &["1"]);
    send(
        rig,
        &format!(
            "UPDATE t SET due = {past} WHERE id = 1; UPDATE t SET due = {future} WHERE id = 2;
             INSERT INTO t VALUES (3, {future}), (4, {past})"
        ),
    );
    assert_rows(rig, "SELECT id FROM t", &["2", "3"]);
}

fn filter_runs_in_utc(rig: &mut Rig) {
    rig.source.run(&format!("ALTER DATABASE {} SET TimeZone = 'Asia/Tokyo'", rig.source.name));
    let rows =
        |first| format!("INSERT INTO t VALUES ({first}, '2020-01-01 23:00Z'), ({first} + 1, '2019-12-31 23:00Z')");
    let schema = format!("CREATE TABLE t(id integer NOT NULL PRIMARY KEY, at timestamptz); {}", rows(1));
    subscribe(rig, &schema, "t --where `CAST(at AS date) = '2020-01-01'`");
    send(rig, &rows(3));
    assert_rows(rig, "SELECT id FROM t", &["1", "3"]);
}

fn loose_syntax_is_accepted(rig: &mut Rig) {
    subscribe(rig, T, "t --where `WHERE region = 'eu';`");
    assert_rows(rig, "SELECT predicates FROM ibmsnap_subs_membr", &["region = 'eu'"]);
    assert_t(rig, &["1|10", "3|30"]);
    // An OR must not escape from its filter, and a literal may hold anything.
    alter(rig, "t --where ` where REGION = 'a;b''?$1--' OR v = 20 ; ` --where-insert `v < 55`");
    send(rig, "INSERT INTO t VALUES (5, 'a;b''?$1--', 50), (6, 'a;b''?$1--', 60), (7, 'eu', 7)");
    assert_t(rig, &["2|20", "5|50"]);
}

fn bad_filters_are_refused(rig: &mut Rig) {
    rig.source.run(T);
    rig.create_set();
    for option in ["where", "where-insert", "where-update-old", "where-update-new", "where-delete", "where-change"] {
        assert_member_refused(rig, "t", &format!("--{option} `regoin = 'eu'`"), &["regoin"]);
    }
    assert_member_refused(rig, "t", "--where `nosuch(v) = 1`", &["nosuch"]);
    assert_member_refused(rig, "t", "--skip upserts", &["upserts"]);
    for filter in ["v >", "v > 0; DELETE FROM t", &format!("region <> '{}'", "x".repeat(2048))] {
        assert_member_refused(rig, "t", &format!("--where `{filter}`"), &[]);
    }
    assert_eq!(rig.source.count("t"), 4);
    rig.cli.run("register SRC t --columns id,v");
    assert_member_refused(rig, "t", "--where `region = 'eu'`", &["region"]);
}
