//! Options that go wrong only together, or only when a member is changed.

use capply_tests::rig::Rig;

use crate::choice::{T, alter, assert_rows, assert_t, refresh, send, subscribe};
use crate::scenario::{FROM_PG, PG_TO_PG, SAME_ENGINE, SQLITE_TO_SQLITE, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(FROM_PG, target_taken_as_it_is_keeps_its_foreign_rows);
    suite.add(SAME_ENGINE, mask_survives_other_options);
    suite.add(PG_TO_PG, generated_target_column_takes_no_mask);
    suite.add(SAME_ENGINE, renames_reach_the_scope_and_the_ledgers);
    suite.add(SAME_ENGINE.in_both_modes(), row_kept_out_leaves_a_kept_one_alone);
    suite.add(SQLITE_TO_SQLITE, erratic_or_changed_keys_are_refused);
    suite.add(SAME_ENGINE, bare_name_in_a_subquery_cannot_reach_under_a_view);
    suite.add(SQLITE_TO_SQLITE, unknown_function_leaves_the_other_filters_their_meaning);
    suite.add(SQLITE_TO_SQLITE, replace_keeps_a_chosen_key);
    suite.add(PG_TO_PG, keywords_may_be_columns_too);
}

fn target_taken_as_it_is_keeps_its_foreign_rows(rig: &mut Rig) {
    rig.target.run(&format!("{T}; INSERT INTO t VALUES (100, 'xx', 0); DELETE FROM t WHERE region = 'us'"));
    subscribe(rig, T, "t --no-load --where `lower(region) = 'eu'`");
    send(rig, "TRUNCATE t");
    assert_t(rig, &["100|0"]);
}

fn mask_survives_other_options(rig: &mut Rig) {
    subscribe(rig, T, "t --rename region=area --compute region='***'");
    alter(rig, "t --columns id,region --compute region='###'");
    rig.cli.fails("member alter S1 t --before-image region", &["mask"]);
    send(rig, "DELETE FROM t WHERE id > 1; UPDATE t SET region = 'secret'");
    assert_rows(rig, "SELECT id, area FROM t", &["1|###"]);
}

fn generated_target_column_takes_no_mask(rig: &mut Rig) {
    rig.replicate("CREATE TABLE t(id int PRIMARY KEY, g int GENERATED ALWAYS AS (id * 2) STORED)");
    rig.cli.fails("member alter S1 t --compute g=0", &["generated"]);
}

fn renames_reach_the_scope_and_the_ledgers(rig: &mut Rig) {
    subscribe(rig, T, "t --where `region = 'eu'` --where-delete `v > 10`");
    send(rig, "DELETE FROM t WHERE id = 1");
    alter(rig, "t --rename region=area --rename id=number");
    alter(rig, "t --where-delete ``");
    rig.target.run("INSERT INTO t VALUES (5, 'eu', 0), (6, 'us', 0)");
    refresh(rig, "t");
    assert_rows(rig, "SELECT number FROM t", &["1", "3", "6"]);
}

fn row_kept_out_leaves_a_kept_one_alone(rig: &mut Rig) {
    subscribe(rig, T, "t --where-insert `v > 0` --where-delete `v < 10`");
    let junk = |id| format!("INSERT INTO t VALUES ({id}, 'eu', 0); UPDATE t SET v = 1 WHERE id = {id}");
    send(rig, "DELETE FROM t WHERE id = 1");
    send(rig, &format!("{}; DELETE FROM t WHERE id = 2; {}; DELETE FROM t WHERE v = 1", junk(1), junk(2)));
    assert_t(rig, &["1|10", "2|20", "3|30", "4|40"]);
    send(
        rig,
        "INSERT INTO t VALUES (1, 'eu', 5), (2, 'eu', 5); UPDATE t SET v = 6 WHERE id = 2; DELETE FROM t WHERE id = 1",
    );
    assert_t(rig, &["2|6", "3|30", "4|40"]);
}

fn erratic_or_changed_keys_are_refused(rig: &mut Rig) {
    subscribe(rig, "CREATE TABLE t(a integer, b integer); INSERT INTO t VALUES (1, 2)", "t --keep-purged --columns a");
    rig.cli.fails("member alter S1 t --columns a,b", &["another key"]);
    rig.cli.fails("member add S1 t --as u --compute `b=b + random()`", &["--key"]);
}

fn bare_name_in_a_subquery_cannot_reach_under_a_view(rig: &mut Rig) {
    rig.source.run(&format!(
        "{T}; CREATE VIEW w AS SELECT id, upper(region) AS region FROM t;
         CREATE TABLE ok(r varchar(10)); INSERT INTO ok VALUES ('EU')"
    ));
    rig.create_set();
    rig.cli.fails("member add S1 w --where `EXISTS (SELECT 1 FROM ok WHERE r = region)`", &["w.region"]);
    rig.cli.run("member add S1 w --where `EXISTS (SELECT 1 FROM ok WHERE r = w.region)`");
    rig.catch_up();
    assert_rows(rig, "SELECT * FROM w", &["1|EU", "3|EU"]);
}

fn unknown_function_leaves_the_other_filters_their_meaning(rig: &mut Rig) {
    subscribe(rig, T, "t --where `printf('%s', region) = 'eu'` --where-insert `v > 10` --where-update-new `v < 99`");
    send(rig, "UPDATE t SET v = 11 WHERE id = 1; UPDATE t SET region = 'eu', v = 99 WHERE id = 2");
    assert_t(rig, &["2|99", "3|30"]);
}

fn replace_keeps_a_chosen_key(rig: &mut Rig) {
    subscribe(rig, T, "t --key v");
    rig.cli.run("member add S1 t --replace");
    assert_eq!(rig.target.line("SELECT target_name FROM ibmsnap_subs_cols WHERE is_key = 'Y'"), "v");
}

fn keywords_may_be_columns_too(rig: &mut Rig) {
    let schema =
        "CREATE TABLE t(id int PRIMARY KEY, year int, date date); INSERT INTO t VALUES (1, 2020, '2020-05-01')";
    subscribe(rig, schema, "t --where `extract(year from date) = year AND date > date '2020-01-01'`");
    send(rig, "INSERT INTO t VALUES (2, 2021, '2021-01-01'), (3, 2021, '2022-01-01')");
    assert_rows(rig, "SELECT id FROM t", &["1", "2"]);
}
