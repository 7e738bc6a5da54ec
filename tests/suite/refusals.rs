//! Bad input gets one clear message with its fix, and leaves nothing half made.

use capply_tests::rig::Rig;

use crate::scenario::{ALL, FROM_PG, PG_TO_PG, PG_TO_SQLITE, SAME_ENGINE, SQLITE_TO_SQLITE, Suite, TO_PG};

const ORDERS: &str = "CREATE TABLE orders(id integer PRIMARY KEY, amount integer); INSERT INTO orders VALUES (1, 10)";

#[rustfmt::skip]
const UNFIT_TABLES: [(&str, &str); 3] = [
    ("unlogged", "CREATE UNLOGGED TABLE unfit(id int PRIMARY KEY)"),
    ("keyless_partitioned", "CREATE TABLE unfit(id int) PARTITION BY RANGE (id);
        CREATE TABLE leaf PARTITION OF unfit DEFAULT"),
    ("view", "CREATE VIEW unfit AS SELECT 1 AS id"),
];

pub fn add(suite: &mut Suite) {
    suite.add(SQLITE_TO_SQLITE, wrong_usage);
    suite.add(SQLITE_TO_SQLITE, wrong_sqlite_files);
    suite.add(SQLITE_TO_SQLITE, damaged_servers_file);
    suite.add(PG_TO_PG.on_separate_servers(), wrong_postgres_databases);
    suite.add(SAME_ENGINE, unknown_names);
    suite.add(SAME_ENGINE, table_onto_itself);
    suite.add(SAME_ENGINE, two_sources_into_one_table);
    suite.add(ALL, target_lacks_a_column);

    suite.add(PG_TO_PG.with_source_settings(&["wal_level = replica"]), log_is_not_logical);
    suite.add(PG_TO_PG.with_source_settings(&["max_replication_slots = 1"]), no_slot_is_free);
    suite.add_each(FROM_PG, table_cannot_be_captured, UNFIT_TABLES);
    suite.add_each(TO_PG, target_key_is_looser, [("citext", "citext"), ("padded", "char(10)")]);
    for stage in [PG_TO_SQLITE, SQLITE_TO_SQLITE] {
        suite.add_each(
            stage,
            target_key_is_looser,
            [("nocase", "text COLLATE NOCASE"), ("rtrim", "text COLLATE RTRIM")],
        );
    }
}

#[track_caller]
pub fn assert_refused(rig: &Rig, command: &str, words: &[&str]) {
    let objects = || [rig.source.objects(), rig.target.objects()];
    let before = objects();
    rig.cli.fails(command, words);
    assert_eq!(objects(), before, "`{command}` left something behind");
}

fn wrong_usage(rig: &mut Rig) {
    for command in
        ["frobnicate", "replicate SRC", "replicate SRC TGT --mode fast", "wait --timeout soon", "set create S1"]
    {
        rig.cli.attempt(command).exits_with(2);
    }
    let too_long = rig.cli.attempt("set create A234567890123456789 --source SRC --target TGT");
    assert!(!too_long.mentions(&["18"]).status.success());
}

fn wrong_sqlite_files(rig: &mut Rig) {
    rig.source.run(ORDERS);
    assert_refused(rig, "replicate sqlite:missing.db TGT --once", &["missing.db"]);
    assert!(!rig.cli.path("missing.db").exists(), "a source was created");
    let notes = "These notes are not a database, and must stay as they are.".repeat(20);
    std::fs::write(rig.cli.path("notes.txt"), &notes).unwrap();
    assert_refused(rig, "replicate SRC sqlite:notes.txt --once", &["notes.txt"]);
    assert_eq!(std::fs::read_to_string(rig.cli.path("notes.txt")).unwrap(), notes);
    assert_refused(rig, "replicate SRC sqlite:no/such/folder.db --once", &["folder.db"]);
}

fn damaged_servers_file(rig: &mut Rig) {
    std::fs::write(rig.cli.servers_file(), "[[not toml").unwrap();
    rig.cli.fails("server list", &["servers.toml"]);
}

fn wrong_postgres_databases(rig: &mut Rig) {
    rig.source.run(ORDERS);
    assert_refused(rig, &format!("replicate SRC {}_absent --once", rig.target.url()), &["_absent"]);
    let before = rig.source.objects();
    rig.target.server().while_stopped(|| {
        rig.cli.fails("replicate SRC TGT --once", &[&rig.target.server().port.to_string()]);
    });
    assert_eq!(rig.source.objects(), before);
}

fn unknown_names(rig: &mut Rig) {
    rig.source.run(ORDERS);
    assert_refused(rig, "replicate NOWHERE TGT --once", &["NOWHERE", "server add"]);
    assert_refused(rig, "replicate SRC TGT --once --tables orders,absent", &["absent"]);
    assert_refused(rig, "register SRC orders absent", &["absent"]);
    assert_refused(rig, "register SRC orders --columns id,absent", &["absent"]);
    rig.define("orders");
    for command in [
        "member add ABSENT orders",
        "member add S1 absent",
        "member drop S1 absent",
        "set stop ABSENT",
        "set show ABSENT",
        "wait ABSENT",
        "refresh SRC absent",
        "unregister SRC absent",
    ] {
        assert_refused(rig, command, &["absent"]);
    }
}

fn table_onto_itself(rig: &mut Rig) {
    rig.source.run(ORDERS);
    let url = rig.source.url();
    let respelled = if rig.source.is_postgres() || rig.source.is_mysql() {
        format!("{url}?sslmode=disable")
    } else {
        url.replace("/capply-sqlite", "/./capply-sqlite")
    };
    for target in ["SRC", &respelled] {
        assert_refused(rig, &format!("replicate SRC {target} --once --replace"), &["same"]);
    }
    assert_eq!(rig.source.count("orders"), 1);
}

fn two_sources_into_one_table(rig: &mut Rig) {
    rig.replicate(ORDERS);
    rig.source.run("CREATE TABLE other(id integer PRIMARY KEY, amount integer)");
    assert_refused(rig, "member add S1 other --as orders", &["orders"]);
}

fn target_lacks_a_column(rig: &mut Rig) {
    rig.source.run(ORDERS);
    rig.target.run("CREATE TABLE orders(id bigint NOT NULL PRIMARY KEY)");
    rig.create_set();
    rig.cli.fails("member add S1 orders", &["orders", "amount"]);
    assert_eq!(rig.target.count("ibmsnap_subs_membr"), 0);
}

fn log_is_not_logical(rig: &mut Rig) {
    rig.source.run(ORDERS);
    rig.cli.attempt("check SRC").exits_with(3).mentions(&["wal_level", "logical"]);
    rig.cli.run("check SRC --as target");
    assert_refused(rig, "replicate SRC TGT --once", &["wal_level", "logical"]);
}

fn no_slot_is_free(rig: &mut Rig) {
    rig.source.run(ORDERS);
    rig.source.run("SELECT pg_create_physical_replication_slot('taken')");
    assert_refused(rig, "replicate SRC TGT --once", &["max_replication_slots"]);
}

fn table_cannot_be_captured(rig: &mut Rig, schema: &str) {
    rig.source.run(schema);
    assert_refused(rig, "register SRC unfit", &["unfit"]);
}

fn target_key_is_looser(rig: &mut Rig, key_type: &str) {
    rig.source.run("CREATE TABLE orders(code text NOT NULL PRIMARY KEY)");
    if key_type == "citext" {
        rig.target.run("CREATE EXTENSION citext");
    }
    rig.target.run(&format!("CREATE TABLE orders(code {key_type} NOT NULL PRIMARY KEY)"));
    rig.create_set();
    rig.cli.fails("member add S1 orders", &["orders", "code"]);
}
