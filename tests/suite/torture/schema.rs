//! A plan's tables, set and members.
//!
//! Beside the drawn tables `t0`, `t1`... there are two. `clock` has each writer's count of commits, and the pot that
//! they all add to. `ballast` makes loads and some transactions large.

use capply_tests::database::{Database, series};
use capply_tests::rig::Rig;

use super::plan::{Alteration, FILTER_LIMIT, Plan, Policy, Shape};

/// The row of `clock` that is no writer's.
pub const POT: i64 = 99;

pub fn create(plan: &Plan, source: &Database) {
    let mut session = source.connect();
    let filler = "b".repeat(3000);
    session.run(&format!(
        "CREATE TABLE clock(w integer NOT NULL PRIMARY KEY, n integer);
         INSERT INTO clock SELECT i, 0 FROM {};
         INSERT INTO clock VALUES ({POT}, 0);
         CREATE TABLE ballast(id integer NOT NULL PRIMARY KEY, stamp integer, big text);
         INSERT INTO ballast SELECT i, 0, '{filler}' FROM {}",
        series(0, plan.writers as u64 - 1),
        series(1, plan.ballast)
    ));
    for (place, table) in plan.tables.iter().enumerate() {
        let (constraints, suffix) = match table.shape {
            Shape::Keyed => (", PRIMARY KEY (id)", ""),
            Shape::TwoColumnKey => (", PRIMARY KEY (w, id)", ""),
            Shape::Unique => (", PRIMARY KEY (id), UNIQUE (w, v)", ""),
            Shape::Keyless => ("", ""),
            Shape::Partitioned => (", PRIMARY KEY (id)", " PARTITION BY HASH (id)"),
            Shape::Child => {
                (", PRIMARY KEY (id), FOREIGN KEY (id) REFERENCES t0 (id) ON DELETE CASCADE ON UPDATE CASCADE", "")
            }
        };
        session.run(&format!(
            "CREATE TABLE t{place}(w integer NOT NULL, id integer NOT NULL, v integer NOT NULL, stamp integer, big text,
             spare varchar(10) DEFAULT 'spare'{constraints}){suffix}"
        ));
        for part in (0..2).filter(|_| table.shape == Shape::Partitioned) {
            session.run(&format!(
                "CREATE TABLE t{place}_{part} PARTITION OF t{place} FOR VALUES WITH (MODULUS 2, REMAINDER {part})"
            ));
        }
        if source.is_postgres() {
            // An update that leaves such a value alone does not log it.
            session.run(&format!("ALTER TABLE t{place} ALTER big SET STORAGE EXTERNAL"));
        }
    }
}

pub fn subscribe(plan: &Plan, rig: &Rig) {
    let policy = match plan.policy {
        Policy::Stop => String::new(),
        Policy::Lanes(lanes) => format!("--lanes {lanes}"),
        Policy::Skip(policy) => format!("--on-error {policy}"),
    };
    let on_gap = if plan.refreshes_on_gap { "refresh" } else { "stop" };
    rig.cli.run(&format!("set create S1 --source SRC --target TGT --mode {} --on-gap {on_gap} {policy}", plan.mode));
    if plan.has_child() && rig.source.is_mysql() {
        // What the links of a cascade hold is settled at the registration.
        rig.cli.run("register SRC * --before-images");
    }
    rig.cli.run("member add S1 clock ballast");
    for (place, table) in plan.tables.iter().enumerate() {
        let filter = if table.is_filtered { format!("--where `v < {FILTER_LIMIT}`") } else { String::new() };
        let computed = if table.computes { "--compute `total=v + stamp` --type total=bigint" } else { "" };
        rig.cli.run(&format!("member add S1 t{place} --kind {} {filter} {computed}", table.kind));
        if table.is_audited {
            rig.cli.run(&format!("member add S1 t{place} --as audit{place} --kind audit"));
        }
    }
}

pub fn alteration(place: usize, alteration: Alteration) -> String {
    match alteration {
        Alteration::AddColumn => format!("ALTER TABLE t{place} ADD COLUMN extra integer DEFAULT 7"),
        Alteration::AddIndex => format!("CREATE INDEX by_stamp{place} ON t{place} (stamp)"),
        Alteration::Widen => format!("ALTER TABLE t{place} ALTER spare TYPE varchar(40)"),
        Alteration::Rename => format!("ALTER TABLE t{place} RENAME spare TO renamed"),
        Alteration::DropColumn => format!("ALTER TABLE t{place} DROP COLUMN spare"),
    }
}
