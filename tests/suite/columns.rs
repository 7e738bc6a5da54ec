//! Which columns a target gets, and with what in them.

use capply_tests::rig::Rig;

use crate::choice::{
    T, WHERE_EU, assert_member_refused, assert_rows, assert_t, column_names, key_of, send, store_big_apart, subscribe,
};
use crate::scenario::{ALL, FROM_PG, PG_TO_PG, SAME_ENGINE, Suite};
use crate::targets::create_audited_target;

pub fn add(suite: &mut Suite) {
    suite.add(ALL, subset_renamed_and_computed);
    suite.add(SAME_ENGINE, masks_hide_unique_and_required_columns);
    suite.add(SAME_ENGINE, masked_key_still_finds_its_row);
    suite.add(SAME_ENGINE, filter_guards_a_computation);
    suite.add(FROM_PG, computation_reads_an_unchanged_big_value);
    suite.add(SAME_ENGINE.in_both_modes(), before_images);
    suite.add(SAME_ENGINE, key_for_a_keyless_table);
    suite.add(SAME_ENGINE, type_is_overridden);
    suite.add(ALL, script_runs_as_printed);
    suite.add(PG_TO_PG.in_both_modes(), unsubscribed_change_makes_no_row_version);
    suite.add(SAME_ENGINE, unsubscribed_change_fires_no_trigger);
    suite.add(SAME_ENGINE, unique_index_allows_for_kept_rows);
    suite.add(SAME_ENGINE, bad_columns_are_refused);
}

fn subset_renamed_and_computed(rig: &mut Rig) {
    let computed = "--compute `twice=v * 2` --compute `label=upper(region) || '=' || rtrim(CAST(v AS char(9)))`";
    subscribe(rig, T, &format!("t --columns id,v --rename id=code --rename v=amount {computed}"));
    assert_eq!(column_names(&rig.target, "t"), ["amount", "code", "label", "twice"]);
    let query = "SELECT code, amount, twice, label FROM t";
    assert_rows(rig, query, &["1|10|20|EU=10", "2|20|40|US=20", "3|30|60|EU=30", "4|40|80|US=40"]);
    send(
        rig,
        "UPDATE t SET region = 'uk' WHERE id = 1; UPDATE t SET v = NULL WHERE id = 2; UPDATE t SET id = 6 WHERE id = 3;
         DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (5, 'eu', 50)",
    );
    assert_rows(rig, query, &["1|10|20|UK=10", "2|NULL|NULL|NULL", "5|50|100|EU=50", "6|30|60|EU=30"]);
    let kinds = "SELECT lower(target_name), col_type FROM ibmsnap_subs_cols";
    assert_rows(rig, kinds, &["code|A", "amount|A", "twice|C", "label|C"]);
}

fn masks_hide_unique_and_required_columns(rig: &mut Rig) {
    subscribe(
        rig,
        "CREATE TABLE t(id integer NOT NULL PRIMARY KEY, email varchar(20) NOT NULL UNIQUE, pin integer NOT NULL);
         INSERT INTO t VALUES (1, 'ann@x', 1111), (2, 'abe@x', 2222)",
        &format!(
            "t --compute `email=substr(email, 1, 1) || '***'` --compute `pin=CAST(NULL AS {})`",
            if rig.source.is_mysql() { "signed" } else { "integer" }
        ),
    );
    let query = "SELECT id, email, pin FROM t";
    assert_rows(rig, query, &["1|a***|NULL", "2|a***|NULL"]);
    send(rig, "UPDATE t SET email = 'bob@x', pin = 3 WHERE id = 1; INSERT INTO t VALUES (3, 'bea@x', 4)");
    assert_rows(rig, query, &["1|b***|NULL", "2|a***|NULL", "3|b***|NULL"]);
}

fn masked_key_still_finds_its_row(rig: &mut Rig) {
    subscribe(rig, T, "t --compute `id=id + 1000`");
    send(
        rig,
        "UPDATE t SET v = 11 WHERE id = 1; UPDATE t SET id = 6 WHERE id = 2; DELETE FROM t WHERE id = 3;
         INSERT INTO t VALUES (5, 'eu', 50)",
    );
    assert_t(rig, &["1001|11", "1004|40", "1005|50", "1006|20"]);
}

fn filter_guards_a_computation(rig: &mut Rig) {
    // SQLite divides by zero without complaint, but not so the absolute value of its least integer.
    let (bad, share) = rig.source.pick4(
        ("0", "120 / v"),
        ("-9223372036854775808", "120 / abs(v)"),
        ("0", "120 / v"),
        ("0", "120 DIV exp(1000 * (v = 0)) DIV v"),
    );
    let schema = format!("{T}; INSERT INTO t VALUES (5, 'eu', {bad})");
    subscribe(rig, &schema, &format!("t --where `v > 0` --compute `part={share}`"));
    send(
        rig,
        &format!(
            "UPDATE t SET v = {bad} WHERE id = 1; UPDATE t SET v = 60 WHERE id = 5;
             INSERT INTO t VALUES (6, 'eu', {bad}); DELETE FROM t WHERE id IN (4, 6)"
        ),
    );
    assert_rows(rig, "SELECT id, part FROM t", &["2|6", "3|4", "5|2"]);
}

fn computation_reads_an_unchanged_big_value(rig: &mut Rig) {
    rig.source.run("CREATE TABLE t(id integer NOT NULL PRIMARY KEY, v integer, big text)");
    store_big_apart(&rig.source);
    let rows = "INSERT INTO t VALUES (1, 0, repeat('a', 9000)), (2, 0, repeat('b', 9000))";
    subscribe(rig, rows, "t --columns id,v --compute `total=length(big) + v`");
    send(rig, "UPDATE t SET v = 1; UPDATE t SET id = 3 WHERE id = 2");
    assert_rows(rig, "SELECT id, total FROM t", &["1|9001", "3|9001"]);
    send(rig, "UPDATE t SET big = repeat('c', 8000) WHERE id = 1; UPDATE t SET v = 2");
    assert_rows(rig, "SELECT id, total FROM t", &["1|8002", "3|9002"]);
}

fn before_images(rig: &mut Rig) {
    subscribe(rig, T, "t --before-image v,region");
    let query = "SELECT id, v, xv, xregion FROM t";
    assert_rows(rig, query, &["1|10|NULL|NULL", "2|20|NULL|NULL", "3|30|NULL|NULL", "4|40|NULL|NULL"]);
    send(
        rig,
        "INSERT INTO t VALUES (5, 'eu', 50), (6, 'eu', 60); UPDATE t SET v = v + 1 WHERE id IN (1, 2, 4, 5);
         UPDATE t SET v = 22 WHERE id = 2; UPDATE t SET region = 'uk' WHERE id = 3",
    );
    send(rig, "DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (4, 'us', 44)");
    let rows = ["1|11|10|eu", "2|22|21|us", "3|30|30|eu", "4|44|NULL|NULL", "5|51|50|eu", "6|60|NULL|NULL"];
    assert_rows(rig, query, &rows);
}

fn key_for_a_keyless_table(rig: &mut Rig) {
    let schema = "CREATE TABLE n(a integer, b varchar(5), v integer);
        INSERT INTO n VALUES (1, 'x', 10), (1, 'y', 20), (2, 'x', 30)";
    subscribe(rig, schema, "n --key a,b");
    assert_eq!(key_of(rig, "n"), ["a", "b"]);
    // A search by all columns would now miss every row.
    rig.target.run("UPDATE n SET v = -1");
    send(rig, "DELETE FROM n WHERE a = 2; UPDATE n SET v = v + 1; UPDATE n SET a = 3 WHERE b = 'y'");
    assert_rows(rig, "SELECT * FROM n", &["1|x|11", "3|y|21"]);
}

fn type_is_overridden(rig: &mut Rig) {
    subscribe(rig, T, "t --type v=bigint --compute `twice=v * 2` --type twice=smallint");
    send(rig, "DELETE FROM t WHERE id > 2; UPDATE t SET v = 21 WHERE id = 2");
    assert_rows(rig, "SELECT id, v, twice FROM t", &["1|10|20", "2|21|42"]);
    let types = rig.target.pick4(
        "SELECT column_name::text, data_type::text FROM information_schema.columns
         WHERE table_name = 't' AND column_name IN ('v', 'twice')",
        "SELECT name, lower(type) FROM pragma_table_info('t') WHERE name IN ('v', 'twice')",
        "SELECT lower(colname), lower(typename) FROM syscat.columns WHERE tabname = 'T' AND colname IN ('V', 'TWICE')",
        "SELECT column_name, concat(data_type) FROM information_schema.columns
         WHERE table_schema = database() AND column_name IN ('v', 'twice')",
    );
    assert_rows(rig, types, &["v|bigint", "twice|smallint"]);
}

fn script_runs_as_printed(rig: &mut Rig) {
    rig.source.run(&format!("{T}; CREATE INDEX t_v ON t(v)"));
    rig.create_set();
    let command = format!("member add S1 t {WHERE_EU} --columns id,v --rename v=amount --compute `twice=v * 2`");
    let state = || (rig.source.objects(), rig.target.objects(), rig.target.count("ibmsnap_subs_membr"));
    let before = state();
    let script = rig.cli.run(&format!("{command} --script")).stdout;
    assert_eq!(state(), before);
    rig.target.run(&script);
    assert_eq!(column_names(&rig.target, "t"), ["amount", "id", "twice"]);
    rig.cli.run(&command);
    rig.catch_up();
    send(rig, "UPDATE t SET v = 11 WHERE id = 1");
    assert_rows(rig, "SELECT id, amount, twice FROM t", &["1|11|22", "3|30|60"]);
}

fn unsubscribed_change_makes_no_row_version(rig: &mut Rig) {
    subscribe(rig, T, "t --columns id,v");
    let versions = "SELECT id, xmin::text FROM t WHERE id <> 1";
    let before = rig.target.lines(versions);
    send(rig, "UPDATE t SET region = 'uk'; UPDATE t SET v = 11 WHERE id = 1");
    assert_t(rig, &["1|11", "2|20", "3|30", "4|40"]);
    assert_rows(rig, versions, &before);
}

fn unsubscribed_change_fires_no_trigger(rig: &mut Rig) {
    create_audited_target(rig);
    rig.source.run("ALTER TABLE t ADD COLUMN other integer");
    rig.cli.run("set create S1 --source SRC --target TGT --fire-triggers");
    rig.cli.run("member add S1 t --columns id,v");
    rig.catch_up();
    send(rig, "UPDATE t SET other = 1; UPDATE t SET v = 3; UPDATE t SET other = 2");
    assert_rows(rig, "SELECT v FROM seen", &["3"]);
}

fn unique_index_allows_for_kept_rows(rig: &mut Rig) {
    subscribe(rig, &format!("{T}; CREATE UNIQUE INDEX t_v ON t(v)"), "t --skip deletes");
    send(rig, "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (5, 'eu', 10)");
    assert_t(rig, &["1|10", "2|20", "3|30", "4|40", "5|10"]);
}

fn bad_columns_are_refused(rig: &mut Rig) {
    rig.source.run(T);
    rig.create_set();
    for options in [
        "--columns id,absent",
        "--rename absent=b",
        "--compute `c=absent + 1`",
        "--before-image absent",
        "--key absent",
        "--type absent=integer",
    ] {
        assert_member_refused(rig, "t", options, &["absent"]);
    }
    assert_member_refused(rig, "t", "--columns region,v", &["--key"]);
    assert_member_refused(rig, "t", "--rename v=region", &["region"]);
    assert_member_refused(rig, "t", "--compute `c=1; DELETE FROM t`", &[]);
    assert_eq!(rig.source.count("t"), 4);
}
