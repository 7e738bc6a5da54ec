//! Views as sources, and members that are loaded again instead of captured.

use capply_tests::rig::Rig;

use crate::choice::{
    T, assert_holds, assert_member_refused, assert_rows, assert_t, key_of, refresh, registrations, send, subscribe,
};
use crate::scenario::{ALL, PG_TO_PG, SAME_ENGINE, Suite};

/// What makes the view `w`, and the key that its target must get.
type View = (&'static str, &'static [&'static str]);

const SHAPED: View = (
    "CREATE VIEW w AS SELECT o.id AS code, upper(o.region) AS area, o.v * 2 AS twice
     FROM t AS o WHERE o.region <> 'us'",
    &["code"],
);

#[rustfmt::skip]
const VIEWS: [(&str, View); 3] = [
    ("star", ("CREATE VIEW w AS SELECT * FROM t WHERE region = 'eu'", &["id"])),
    ("nested", ("CREATE VIEW base(code, area, more) AS SELECT id, region, v + 1 FROM t WHERE region = 'eu';
        CREATE VIEW w AS SELECT code, more * 2 AS twice FROM base WHERE more > 15", &["code"])),
    ("keyless", ("CREATE VIEW w AS SELECT region FROM t WHERE v > 15", &[])),
];

const TOTALS: &str = "CREATE VIEW totals AS SELECT region, sum(v) AS total FROM t GROUP BY region";

pub fn add(suite: &mut Suite) {
    suite.add_each(ALL, view_follows_its_table, [("shaped", SHAPED)]);
    suite.add_each(SAME_ENGINE, view_follows_its_table, VIEWS);
    suite.add(SAME_ENGINE, filter_on_top_of_a_view);
    suite.add(SAME_ENGINE, changed_view_is_a_gap);
    suite.add(SAME_ENGINE, other_views_need_refresh_only);
    suite.add(SAME_ENGINE, refresh_only_needs_no_capture);
    suite.add(PG_TO_PG, materialized_view);
    suite.add(SAME_ENGINE, running_apply_refreshes_by_the_clock_and_on_request);
}

fn view_follows_its_table(rig: &mut Rig, (view, key): View) {
    subscribe(rig, &format!("{T}; {view}"), "w");
    assert_holds(rig, "w", "SELECT * FROM w");
    if !key.is_empty() {
        assert_eq!(key_of(rig, "w"), key);
    }
    for sql in [
        "INSERT INTO t VALUES (5, 'eu', 50), (6, 'us', 60), (7, 'eu', 7); UPDATE t SET v = v + 8",
        "UPDATE t SET region = 'us' WHERE id = 3; UPDATE t SET region = 'eu' WHERE id = 2;
         UPDATE t SET id = 8 WHERE id = 5; DELETE FROM t WHERE id IN (1, 4)",
    ] {
        send(rig, sql);
        assert_holds(rig, "w", "SELECT * FROM w");
    }
}

fn filter_on_top_of_a_view(rig: &mut Rig) {
    subscribe(rig, &format!("{T}; {}", SHAPED.0), "w --where `twice > 30` --compute `more=twice + 1`");
    assert_rows(rig, "SELECT code, more FROM w", &["3|61"]);
    send(rig, "UPDATE t SET v = 40 - v; INSERT INTO t VALUES (5, 'uk', 50), (6, 'us', 60)");
    assert_rows(rig, "SELECT code, more FROM w", &["1|61", "5|101"]);
}

fn changed_view_is_a_gap(rig: &mut Rig) {
    let view = |region: &str| format!("CREATE VIEW w AS SELECT id, v FROM t WHERE region = '{region}'");
    subscribe(rig, &format!("{T}; {}", view("eu")), "w");
    rig.source.run(&format!("DROP VIEW w; {}; UPDATE t SET v = v + 1", view("us")));
    rig.assert_stops(&["gap"]);
    assert_eq!(rig.target.lines("SELECT * FROM w ORDER BY id"), ["1|10", "3|30"]);
    refresh(rig, "w");
    send(rig, "INSERT INTO t VALUES (5, 'eu', 50), (6, 'us', 60)");
    assert_rows(rig, "SELECT * FROM w", &["2|21", "4|41", "6|60"]);
}

fn other_views_need_refresh_only(rig: &mut Rig) {
    rig.source.run(T);
    rig.create_set();
    for query in [
        "SELECT a.id, b.v FROM t a JOIN t b ON b.id = a.id + 1",
        "SELECT a.id FROM t a, t b",
        "SELECT region FROM t GROUP BY region",
        "SELECT max(v) AS most FROM t",
        "SELECT DISTINCT region FROM t",
        "SELECT id FROM t WHERE v = (SELECT max(v) FROM t)",
        "SELECT id, rank() OVER (ORDER BY v) AS place FROM t",
        "SELECT id FROM t UNION ALL SELECT v AS id FROM t",
        "SELECT id FROM t ORDER BY v LIMIT 2",
    ] {
        let query = if rig.source.is_derby() {
            &query.replace("rank() OVER (ORDER BY v)", "row_number() OVER ()")
        } else {
            query
        };
        rig.source.run(&format!("CREATE VIEW w AS {query}"));
        assert_member_refused(rig, "w", "", &["--refresh-only"]);
        rig.source.run("DROP VIEW w");
    }
    rig.source.run(TOTALS);
    rig.cli.run("member add S1 *");
    assert_eq!(rig.target.lines("SELECT lower(source_table) FROM ibmsnap_subs_membr"), ["t"]);
}

fn refresh_only_needs_no_capture(rig: &mut Rig) {
    rig.source.run(&format!("{T}; {TOTALS}"));
    rig.define("totals --refresh-only");
    rig.cli.run("member add S1 t --refresh-only --where `v > 15`");
    rig.apply();
    assert_rows(rig, "SELECT * FROM totals", &["eu|40", "us|60"]);
    assert_t(rig, &["2|20", "3|30", "4|40"]);
    rig.source.run("DELETE FROM t WHERE region = 'us'; UPDATE t SET v = v + 6");
    rig.apply();
    assert_rows(rig, "SELECT * FROM totals", &["eu|52"]);
    assert_t(rig, &["1|16", "3|36"]);
    assert_eq!(registrations(&rig.source), 0);
}

/// Beside a captured member, whose changes must go on arriving.
fn materialized_view(rig: &mut Rig) {
    subscribe(rig, &format!("{T}; CREATE MATERIALIZED VIEW m AS SELECT id, v FROM t WHERE id < 3"), "t");
    rig.cli.fails("member add S1 m", &["--refresh-only"]);
    rig.cli.run("member add S1 m --refresh-only");
    send(rig, "UPDATE t SET v = v + 1");
    assert_rows(rig, "SELECT * FROM m", &["1|10", "2|20"]);
    send(rig, "REFRESH MATERIALIZED VIEW m; DELETE FROM t WHERE id > 1");
    assert_rows(rig, "SELECT * FROM m", &["1|11", "2|21"]);
    assert_t(rig, &["1|11"]);
}

fn running_apply_refreshes_by_the_clock_and_on_request(rig: &mut Rig) {
    rig.source.run(&format!("{T}; {TOTALS}"));
    rig.define("totals --refresh-only --every 1h");
    let apply = rig.cli.spawn("apply");
    let set_us_total = |total: u32| rig.source.run(&format!("UPDATE t SET v = {} WHERE region = 'us'", total / 2));
    rig.wait();
    set_us_total(2);
    rig.wait();
    assert_rows(rig, "SELECT * FROM totals", &["eu|40", "us|2"]);
    set_us_total(4);
    rig.cli.run("refresh SRC totals");
    rig.target.await_row("totals WHERE total = 4");
    rig.cli.run("member alter S1 totals --every 1s");
    // The first may come from the change of definition, but not the second.
    for total in [6, 8] {
        set_us_total(total);
        rig.target.await_row(&format!("totals WHERE total = {total}"));
    }
    apply.terminate();
    assert_rows(rig, "SELECT * FROM totals", &["eu|40", "us|8"]);
}
