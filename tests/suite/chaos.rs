//! pgbench's bank under `kill -9` and server crashes, while a reader of the target checks that the books balance.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use capply_tests::bank;
use capply_tests::database::Database;
use capply_tests::poll::eventually;
use capply_tests::process::Process;
use capply_tests::proxy::{Cut, Cutter};
use capply_tests::rig::{Programs, Rig};
use capply_tests::session::Cell;

use crate::random_workload::seeded_random;
use crate::scenario::{ALL, MYSQL_TO_MYSQL, PG_TO_PG, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(ALL.on_separate_servers(), books_always_balance);
    suite.add(PG_TO_PG.on_separate_servers(), running_programs_outlive_their_servers);
    suite.add(PG_TO_PG.with_mysql(MYSQL_TO_MYSQL), commit_that_loses_its_answer_counts_once);
}

/// pgbench draws from 100,000 accounts, which are too many for the stand-in for Db2.
fn uses_pgbench(rig: &Rig) -> bool {
    rig.source.is_postgres() && !rig.target.is_derby()
}

/// Keeps transfers flowing: by pgbench, or by the same statements.
struct Customers<'a> {
    rig: &'a Rig,
    pgbench: Option<Process>,
    random: fastrand::Rng,
}

impl Customers<'_> {
    /// Returns once `transfers` more are committed.
    fn trade(&mut self, transfers: i64) {
        let source = &self.rig.source;
        if !uses_pgbench(self.rig) {
            let mut session = source.connect();
            for _ in 0..transfers {
                let [account, teller, delta] =
                    [1..5001, 1..11, -5000..5000].map(|range| self.random.i32(range).to_string());
                session.transaction(&bank::transfer(&account, &teller, "1", &delta));
                // A pace at which the programs get the write lock, and are busy when they are killed.
                thread::sleep(Duration::from_millis(2));
            }
            return;
        }
        let goal = source.count("pgbench_history") + transfers;
        eventually("pgbench has made its transfers", || {
            if !self.pgbench.as_mut().is_some_and(Process::is_running) {
                self.pgbench = Some(bank::pgbench(source, "-c 3 -R 500 -T 600", &self.rig.cli.path("pgbench")));
            }
            source.count("pgbench_history") >= goal
        });
    }

    fn leave(self) {
        drop(self.pgbench);
        if self.rig.source.is_postgres() {
            eventually("pgbench has left", || {
                self.rig.source.count("pg_stat_activity WHERE application_name = 'pgbench'") == 0
            });
        }
    }
}

#[derive(Default)]
struct Audit {
    finished: AtomicBool,
    states_seen: AtomicU64,
}

/// Ends the audit even when the scenario fails.
struct Finish<'a>(&'a Audit);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.finished.store(true, Relaxed);
    }
}

impl Audit {
    /// Returns the first sums that disagree.
    fn watch(&self, target: &Database) -> Option<Vec<String>> {
        // Db2 has no snapshots, so there the reader locks.
        let locks = ["accounts", "tellers", "branches", "history"]
            .map(|table| format!("LOCK TABLE pgbench_{table} IN SHARE MODE;"));
        let preamble = if target.is_derby() {
            format!("SET CURRENT LOCK TIMEOUT 0; BEGIN; {}", locks.concat())
        } else {
            String::new()
        };
        let (mut last, sums) = (Vec::new(), preamble + bank::SUMS);
        while !self.finished.load(Relaxed) {
            // The target's server is sometimes down.
            if let Ok(rows) = target.try_connect().and_then(|mut session| session.try_rows(&sums)) {
                let sums: Vec<_> = rows[0].iter().map(Cell::to_string).collect();
                if sums.iter().any(|sum| *sum != sums[0]) {
                    return Some(sums);
                }
                self.states_seen.fetch_add((sums != last).into(), Relaxed);
                last = sums;
            }
            thread::sleep(Duration::from_millis(20));
        }
        None
    }
}

fn books_always_balance(rig: &mut Rig) {
    let rig = &*rig;
    let (seed, mut random) = seeded_random();
    rig.source.run(&bank::schema(1, if uses_pgbench(rig) { 100_000 } else { 5000 }, ""));
    let mut customers = Customers { rig, pgbench: None, random: random.fork() };
    customers.trade(50);
    rig.define("*");
    let mut programs = rig.start();
    customers.trade(200);
    rig.wait();

    let audit = Audit::default();
    let disagreement = thread::scope(|scope| {
        let reader = scope.spawn(|| audit.watch(&rig.target));
        let finish = Finish(&audit);
        for round in 0..16 {
            customers.trade(random.i64(20..200));
            let Programs { capture, apply } = programs;
            programs = if random.bool() {
                capture.kill();
                Programs { capture: rig.cli.spawn("capture SRC"), apply }
            } else {
                apply.kill();
                Programs { capture, apply: rig.cli.spawn("apply") }
            };
            for (database, crash_round) in [(&rig.source, 5), (&rig.target, 10)] {
                if round == crash_round && (database.is_postgres() || database.is_mysql()) {
                    customers.trade(200);
                    database.restart(false);
                }
            }
        }
        customers.leave();
        rig.await_recovery();
        eventually("the reader has seen the books move", || {
            reader.is_finished() || audit.states_seen.load(Relaxed) > 1
        });
        drop(finish);
        reader.join().unwrap()
    });
    assert_eq!(disagreement, None, "a reader saw part of a transaction (CAPPLY_SEED={seed})");
}

fn running_programs_outlive_their_servers(rig: &mut Rig) {
    rig.replicate_t();
    let programs = rig.start();
    rig.wait();
    for database in [&rig.source, &rig.target] {
        // A clean shutdown waits for log readers to confirm all they were sent, so Capture must not hold it up.
        database.restart(true);
        rig.source.run("UPDATE t SET v = v + 1");
        rig.await_recovery();
    }
    programs.stop();
}

/// This also shows that the proxy knows a commit when it sees one, which the torture run takes on trust.
fn commit_that_loses_its_answer_counts_once(rig: &mut Rig) {
    rig.replicate("CREATE TABLE n(a integer)");
    let target = &rig.target;
    let cutter = Cutter::before(if target.is_mysql() { target.mysql().port } else { target.server().port });
    let proxied = rig.cli.with_server("TGT", &target.url_through(target.pick("postgres", "root"), cutter.port));
    let _programs = Programs { capture: rig.cli.spawn("capture SRC"), apply: proxied.spawn("apply") };
    for cut in [Cut::AfterCommit(0), Cut::BeforeLateCommit(0)] {
        rig.await_recovery();
        cutter.arm(cut);
        rig.source.run("INSERT INTO n VALUES (1)");
        eventually("a commit is cut", || !cutter.is_armed());
    }
    rig.await_recovery();
}
