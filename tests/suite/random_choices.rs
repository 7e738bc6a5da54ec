//! Random changes through filters and computed columns, with Apply dying on each side of its commits.

use std::collections::BTreeMap;

use capply_tests::database::Database;
use capply_tests::rig::{APPLY_ONCE, Rig};
use fastrand::Rng;

use crate::choice::{assert_rows, store_big_apart, subscribe};
use crate::random_workload::seeded_random;
use crate::scenario::{ALL, SAME_ENGINE, Suite};

/// How many changes each batch has, and where Apply dies in it.
const ROUNDS: [(u32, &str); 6] = [
    (3, "apply.before_commit"),
    (10, "apply.after_commit"),
    (30, "apply.before_commit"),
    (30, "apply.after_commit"),
    (100, "apply.before_commit"),
    (300, "apply.after_commit"),
];

/// Changes in every round, so that Apply has a commit to die at whatever the filters drop.
const PULSE: &str = "CREATE TABLE pulse(n integer)";

pub fn add(suite: &mut Suite) {
    suite.add(ALL.in_both_modes(), subset_equals_its_query);
    suite.add(SAME_ENGINE.in_both_modes(), change_filters_equal_their_model);
}

fn apply_with_a_crash(rig: &Rig, statements: &[String], point: &str) {
    let mut session = rig.source.connect();
    for transaction in statements.chunks(4) {
        session.transaction(&transaction.join("; "));
    }
    session.run("INSERT INTO pulse VALUES (1)");
    rig.capture();
    rig.cli.crash_at(point, APPLY_ONCE);
    rig.apply();
}

fn statement(source: &Database, random: &mut Rng) -> String {
    let [id, other, v] = [(); 3].map(|()| random.u8(..10));
    let region = random.choice(["'eu'", "'eu'", "'us'", "CAST(NULL AS char(2))"]).unwrap();
    let big = format!("'{}'", random.alphabetic().to_string().repeat(random.choice([1, 3000, 3900]).unwrap()));
    let is_free = format!("NOT EXISTS (SELECT 1 FROM t WHERE id = {other})");
    match random.u8(..100) {
        0..30 => format!("INSERT INTO t SELECT {other}, {region}, {v}, {big} WHERE {is_free}"),
        30..45 => format!("UPDATE t SET v = {v} WHERE id = {id}"),
        45..60 => format!("UPDATE t SET region = {region} WHERE id = {id}"),
        60..68 => format!("UPDATE t SET id = {other} WHERE id = {id} AND {is_free}"),
        68..76 => format!("UPDATE t SET id = {other}, region = {region} WHERE id = {id} AND {is_free}"),
        76..84 => format!("UPDATE t SET big = {big} WHERE id = {id}"),
        84..88 => format!("UPDATE t SET v = 9 - v WHERE id > {id}"),
        88..99 => format!("DELETE FROM t WHERE id = {id}"),
        _ => format!("{} t", source.pick("TRUNCATE", "DELETE FROM")),
    }
}

fn subset_equals_its_query(rig: &mut Rig) {
    const FILTER: &str = "region = 'eu' AND v < 8";
    const TOTAL: &str = "length(big) + v";
    let (_, mut random) = seeded_random();
    rig.source.run("CREATE TABLE t(id integer NOT NULL PRIMARY KEY, region varchar(10), v integer, big text)");
    store_big_apart(&rig.source);
    (0..30).for_each(|_| rig.source.run(&statement(&rig.source, &mut random)));
    subscribe(rig, PULSE, "pulse");
    rig.cli.run(&format!(
        "member add S1 t --where `{FILTER}` --columns id,v,big --compute `total={TOTAL}` --type total=bigint"
    ));
    rig.catch_up();
    let shown = "id, v, substr(big, 1, 1), length(big)";
    for (changes, point) in ROUNDS {
        let statements: Vec<_> = (0..changes).map(|_| statement(&rig.source, &mut random)).collect();
        apply_with_a_crash(rig, &statements, point);
        let expected = rig.source.lines(&format!("SELECT {shown}, {TOTAL} FROM t WHERE {FILTER}"));
        assert_rows(rig, &format!("SELECT {shown}, total FROM t"), &expected);
    }
}

#[derive(Clone, Copy)]
struct Row {
    id: u8,
    shop: u8,
    v: u8,
}

/// The manual's rules, one change at a time, for a member with `OPTIONS`.
#[derive(Default)]
struct Model {
    source: BTreeMap<u8, Row>,
    target: BTreeMap<u8, u8>,
}

impl Model {
    const OPTIONS: &str = "--where `shop > 0` --where-insert `v <> 0` --where-update-old `v <> 1` \
        --where-update-new `v <> 2` --where-delete `v > 2` --columns id,v";

    /// Makes a change and gives its SQL, unless the one that was drawn is not possible.
    fn change(&mut self, random: &mut Rng) -> Option<String> {
        let id = random.u8(..12);
        let old = self.source.get(&id).copied();
        let drawn = Row { id, shop: random.u8(..4), v: random.u8(..7) };
        let new = match (old, random.u8(..10)) {
            (Some(_), 0..3) => None,
            (Some(_), 3..5) => Some(Row { id: random.u8(..12), ..drawn }),
            _ => Some(drawn),
        };
        if let (Some(old), Some(new)) = (old, new)
            && (old.v == new.v || (old.id != new.id && self.source.contains_key(&new.id)))
        {
            return None;
        }
        self.target = self.target_after(old, new)?;
        self.source.remove(&id);
        self.source.extend(new.map(|new| (new.id, new)));
        Some(match (old, new) {
            (_, None) => format!("DELETE FROM t WHERE id = {id}"),
            (None, Some(Row { shop, v, .. })) => format!("INSERT INTO t VALUES ({id}, {shop}, {v})"),
            (_, Some(new)) => {
                format!("UPDATE t SET id = {}, shop = {}, v = {} WHERE id = {id}", new.id, new.shop, new.v)
            }
        })
    }

    /// None if a row that is kept out would take the key of a kept row: later changes could then mean either.
    fn target_after(&self, old: Option<Row>, new: Option<Row>) -> Option<BTreeMap<u8, u8>> {
        let [old, new] = [old, new].map(|row| row.filter(|row| row.shop > 0));
        let mut target = self.target.clone();
        match (old, new) {
            (None, Some(new)) if new.v != 0 => {
                target.insert(new.id, new.v);
            }
            (Some(old), Some(new)) if old.v != 1 && new.v != 2 && target.contains_key(&old.id) => {
                target.remove(&old.id);
                target.insert(new.id, new.v);
            }
            (Some(old), None) if old.v > 2 => {
                target.remove(&old.id);
            }
            (_, Some(new)) if old.is_none_or(|old| old.id != new.id) && target.contains_key(&new.id) => return None,
            _ => {}
        }
        Some(target)
    }
}

fn change_filters_equal_their_model(rig: &mut Rig) {
    let (_, mut random) = seeded_random();
    let mut model = Model::default();
    subscribe(
        rig,
        &format!("{PULSE}; CREATE TABLE t(id integer NOT NULL PRIMARY KEY, shop integer, v integer)"),
        "pulse",
    );
    rig.cli.run(&format!("member add S1 t {}", Model::OPTIONS));
    rig.catch_up();
    for (changes, point) in ROUNDS {
        let statements: Vec<_> = (0..changes).filter_map(|_| model.change(&mut random)).collect();
        apply_with_a_crash(rig, &statements, point);
        let expected: Vec<_> = model.target.iter().map(|(id, v)| format!("{id}|{v}")).collect();
        assert_rows(rig, "SELECT id, v FROM t", &expected);
    }
}
