//! Steps for members whose target is, by choice, no copy of their source.

use capply_tests::database::Database;
use capply_tests::rig::Rig;

pub const T: &str = "CREATE TABLE t(id integer NOT NULL PRIMARY KEY, region varchar(10), v integer);
    INSERT INTO t VALUES (1, 'eu', 10), (2, 'us', 20), (3, 'eu', 30), (4, 'us', 40)";
pub const WHERE_EU: &str = "--where `region = 'eu'`";

/// Runs `schema` on the source, then adds and loads one member.
#[track_caller]
pub fn subscribe(rig: &Rig, schema: &str, member: &str) {
    rig.source.run(schema);
    rig.define(member);
    rig.catch_up();
}

/// Runs `sql` on the source and applies it in one batch.
#[track_caller]
pub fn send(rig: &Rig, sql: &str) {
    rig.source.run(sql);
    rig.sync();
}

#[track_caller]
pub fn refresh(rig: &Rig, table: &str) {
    rig.cli.run(&format!("refresh SRC {table}"));
    rig.catch_up();
}

#[track_caller]
pub fn alter(rig: &Rig, member: &str) {
    rig.cli.run(&format!("member alter S1 {member}"));
    rig.catch_up();
}

#[track_caller]
pub fn sorted_lines(database: &Database, query: &str) -> Vec<String> {
    let mut lines = database.lines(query);
    lines.sort();
    lines
}

/// The target gives these rows, in any order, and nothing was reworked to make it so.
#[track_caller]
pub fn assert_rows(rig: &Rig, query: &str, rows: &[impl AsRef<str>]) {
    let mut expected: Vec<_> = rows.iter().map(AsRef::as_ref).collect();
    expected.sort_unstable();
    assert_eq!(sorted_lines(&rig.target, query), expected, "{query}");
    rig.cli.status().assert_clean();
}

/// The `id` and `v` of the target's `t`.
#[track_caller]
pub fn assert_t(rig: &Rig, rows: &[&str]) {
    assert_rows(rig, "SELECT id, v FROM t", rows);
}

/// The target's whole `table` is what `query` gives on the source.
#[track_caller]
pub fn assert_holds(rig: &Rig, table: &str, query: &str) {
    assert_rows(rig, &format!("SELECT * FROM {table}"), &rig.source.lines(query));
}

/// In order of their names.
pub fn column_names(database: &Database, table: &str) -> Vec<String> {
    let query = database.pick4(
        format!(
            "SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped"
        ),
        format!("SELECT lower(name) FROM pragma_table_info('{table}')"),
        format!("SELECT lower(colname) FROM syscat.columns WHERE tabname = upper('{table}')"),
 format!("SELECT lower(column_name) FROM information_schema.columns WHERE table_schema = database() AND table_name = '{table}'"),
    );
    sorted_lines(database, &query)
}

/// The target columns by which a member finds its rows.
pub fn key_of(rig: &Rig, table: &str) -> Vec<String> {
    let query =
        format!("SELECT lower(target_name) FROM ibmsnap_subs_cols WHERE target_table = '{table}' AND is_key = 'Y'");
    sorted_lines(&rig.target, &query)
}

/// How many tables of the source are registered.
pub fn registrations(source: &Database) -> i64 {
    if source.has_table("ibmsnap_register") { source.count("ibmsnap_register WHERE global_record = 'N'") } else { 0 }
}

/// `member add` fails with `words` in its message, and leaves no member, registration or target table.
#[track_caller]
pub fn assert_member_refused(rig: &Rig, table: &str, options: &str, words: &[&str]) {
    let before = registrations(&rig.source);
    let outcome = rig.cli.attempt(&format!("member add S1 {table} {options}"));
    assert!(!outcome.status.success(), "{table} {options:.200} was accepted");
    outcome.mentions(words);
    assert_eq!(rig.target.count("ibmsnap_subs_membr"), 0, "{options:.200} left a member");
    assert_eq!(registrations(&rig.source), before, "{options:.200} left a registration");
    assert!(!rig.target.has_table(table), "{options:.200} left a target table");
}

/// Has PostgreSQL store large values of `t.big` out of line, and so leave them out of the log while they do not change.
pub fn store_big_apart(source: &Database) {
    if source.is_postgres() {
        source.run("ALTER TABLE t ALTER big SET STORAGE EXTERNAL");
    }
}
