//! Random changes over few keys, so that they collide in every batch. `CAPPLY_SEED` gives another sequence.

use capply_tests::database::Database;
use capply_tests::rig::Rig;
use fastrand::Rng;

use crate::scenario::{ALL, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(ALL.in_both_modes(), in_batches);
    suite.add(ALL.in_both_modes(), from_before_the_first_load);
}

pub fn seeded_random() -> (u64, Rng) {
    let seed = std::env::var("CAPPLY_SEED").map_or(1, |seed| seed.parse().expect("CAPPLY_SEED is a number"));
    (seed, Rng::with_seed(seed))
}

pub fn create_tables(source: &Database) {
    source.run(
        "CREATE TABLE t(id integer PRIMARY KEY, v integer, big text);
         CREATE TABLE u(id integer PRIMARY KEY, v integer UNIQUE, big text);
         CREATE TABLE c(id integer NOT NULL, v integer NOT NULL, big text, PRIMARY KEY (id, v));
         CREATE TABLE n(id integer, v integer, big text)",
    );
    if source.is_postgres() {
        for table in ["t", "u", "c", "n"] {
            source.run(&format!("ALTER TABLE {table} ALTER big SET STORAGE EXTERNAL"));
        }
    }
}

fn statement(source: &Database, random: &mut Rng) -> String {
    let table = random.choice(["t", "u", "c", "n"]).unwrap();
    let [id, other, v] = [(); 3].map(|()| random.u8(..10));
    let big = match random.u8(..4) {
        0 => "NULL".into(),
        1 => format!("'{}'", random.alphabetic().to_string().repeat(3000)),
        _ => format!("'{}'", random.alphabetic()),
    };
    match random.u8(..100) {
        0..30 => format!("INSERT INTO {table} VALUES ({id}, {v}, {big})"),
        30..38 => format!("{} INTO {table} VALUES ({id}, {v}, {big})", source.pick("INSERT", "REPLACE")),
        38..55 => format!("UPDATE {table} SET v = {v} WHERE id = {id}"),
        55..70 => format!("UPDATE {table} SET id = {other} WHERE id = {id}"),
        70..80 => format!("UPDATE {table} SET big = {big} WHERE id = {id}"),
        80..85 => format!("UPDATE {table} SET v = v + 1 WHERE id > {id}"),
        85..99 => format!("DELETE FROM {table} WHERE id = {id}"),
        _ => format!("{} {table}", source.pick("TRUNCATE", "DELETE FROM")),
    }
}

pub fn write(source: &Database, random: &mut Rng, transactions: u32) {
    let mut session = source.connect();
    for _ in 0..transactions {
        session.begin();
        for _ in 0..random.u8(1..6) {
            session.run("SAVEPOINT s");
            if let Err(error) = session.try_run(&statement(source, random)) {
                assert!(error.to_lowercase().contains("unique") || error.contains("Duplicate entry"), "{error}");
                session.run("ROLLBACK TO s");
            }
        }
        session.run(if random.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" });
    }
}

fn in_batches(rig: &mut Rig) {
    let (_, mut random) = seeded_random();
    create_tables(&rig.source);
    write(&rig.source, &mut random, 30);
    rig.cli.run(&rig.replicate_command("--once"));
    for transactions in [1, 3, 10, 10, 30, 30, 100, 300] {
        write(&rig.source, &mut random, transactions);
        rig.sync();
        rig.assert_converged();
    }
}

fn from_before_the_first_load(rig: &mut Rig) {
    let (_, mut random) = seeded_random();
    create_tables(&rig.source);
    rig.define("t u c n");
    let programs = rig.start();
    write(&rig.source, &mut random, 1000);
    rig.wait();
    write(&rig.source, &mut random, 300);
    rig.wait();
    rig.assert_converged();
    programs.stop();
}
