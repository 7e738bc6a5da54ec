//! The scenarios' SQL, the checker and the scratch databases, on Derby.

use std::panic::{AssertUnwindSafe, catch_unwind};

use capply_tests::bank;
use capply_tests::checker::{self, Table, difference, user_tables};
use capply_tests::database::{Database, Engine, series};
use capply_tests::db2::Width;
use capply_tests::db2::scratch::Pool;
use capply_tests::server::Server;

use crate::on_derby;

#[test]
fn scenario_sql_is_translated() {
    on_derby(|database| {
        database.run(&format!(
            "CREATE TABLE t(id integer PRIMARY KEY, u text UNIQUE, g bigint GENERATED ALWAYS AS (id * 2) STORED);
             CREATE TABLE c(b text, p integer REFERENCES t ON DELETE CASCADE ON UPDATE CASCADE, PRIMARY KEY (p, b));
             CREATE TABLE asn.ibmsnap_x(source_table text, ibmsnap_commitseq bytea); ANALYZE;
             INSERT INTO ibmsnap_x VALUES ('T', x'00ff'); INSERT INTO t(id, u) SELECT 1, 'a;b % 2 LIMIT 1';
             ALTER TABLE c ADD COLUMN more text; ALTER TABLE c RENAME more TO most; ALTER TABLE c RENAME TO d;
             DROP TABLE IF EXISTS c; {}; {}",
            bank::schema(2, 1234, ""),
            bank::transfer("1", "1", "1", "5")
        ));
        database
            .transaction("SAVEPOINT s; INSERT INTO d(b, p) VALUES ('', 1); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s");
        drop(database.begin_with("DELETE FROM t"));
        assert_eq!(database.line("SELECT u, g, most FROM t, d LIMIT 1"), "a;b % 2 LIMIT 1|2|NULL");
        assert_eq!(database.line("SELECT ibmsnap_commitseq FROM ibmsnap_x WHERE source_table = 't'"), "00ff");
        assert_eq!(database.line(bank::SUMS), "5|5|5|5");
        assert_eq!(database.line(&format!("SELECT count(*), min(i), max(i) FROM {}", series(2, 1234))), "1233|2|1234");
        assert!(database.has_table("ibmsnap_x") && !database.has_table("c"));
        let objects: Vec<_> = database.objects().into_iter().filter(|name| !name.starts_with("pgbench")).collect();
        assert_eq!(objects, ["asn", "d", "ibmsnap_x", "t", "t_u_key"]);
        assert_eq!((user_tables(database).len(), database.default_schema().as_str()), (6, "APP"));
        assert_ne!(database.url(), database.url());
    });
}

#[test]
fn checker_compares_across_engines() {
    on_derby(|derby| {
        let fill = |database: &Database| {
            let columns = "a integer, s text, f double precision, d decimal(5,2), t timestamp";
            database.run(&format!(
                "CREATE TABLE n({columns});
                 INSERT INTO n VALUES (1, '1.0', 0.1, 10, '2020-01-02 03:04:00'), (2, NULL, 2, 0.5, NULL)"
            ));
        };
        fill(derby);
        let postgres = Database::on(&Server::with_settings(&[]));
        for other in [Database::new(Engine::Derby), Database::new(Engine::Sqlite), postgres] {
            assert!(difference(derby, &other, &Table::named("n")).is_some(), "a missing table passed");
            for damage in ["s = '1'", "s = '1.0 '", "s = NULL", "d = 1", "f = 0.10000000000000002e0"] {
                fill(&other);
                checker::assert_equal(derby, &other, &user_tables(derby));
                checker::assert_equal(&other, derby, &user_tables(&other));
                other.run(&format!("UPDATE n SET {damage} WHERE a = 1"));
                assert!(difference(derby, &other, &Table::named("n")).is_some(), "the checker missed: {damage}");
                other.run("DROP TABLE n");
            }
        }
    });
}

#[test]
fn restore_undoes_later_writes() {
    on_derby(|database| {
        database.run("CREATE TABLE t(id int); INSERT INTO t VALUES (1)");
        database.back_up();
        database.run("INSERT INTO t VALUES (2)");
        database.restore();
        assert_eq!(database.lines("SELECT id FROM t"), ["1"]);
    });
}

/// Derby plays the real server here.
#[test]
fn scratch_database_is_emptied_only_if_it_was_found_empty() {
    on_derby(|database| {
        let number = &database.name["db".len()..];
        let url = database.db2().url_with(Width::Eight);
        let pool = Pool::new(&url.replace(&format!("/db{number}?"), &format!("/db{{{number}..{number}}}?")));
        let lease = pool.lease();
        database.run(
            "CREATE TABLE a.p(id int PRIMARY KEY); CREATE TABLE c(p int REFERENCES a.p); CREATE SEQUENCE a.q;
             CREATE VIEW v AS SELECT * FROM c; CREATE TRIGGER g AFTER DELETE ON c FOR EACH ROW DELETE FROM a.p",
        );
        drop(lease);
        assert_eq!(database.objects(), [""; 0]);
        database.run("CREATE TABLE precious(id int)");
        assert!(catch_unwind(AssertUnwindSafe(|| drop(pool.lease()))).is_err());
        assert_eq!(database.objects(), ["precious"]);
    });
}
