//! Sites that are each both source and target.

use std::time::Duration;

use capply_tests::checker::{self, Table};
use capply_tests::database::Database;
use capply_tests::poll::{await_quiet, eventually};
use capply_tests::process::Process;
use capply_tests::rig::Rig;
use fastrand::Rng;

use crate::random_workload::seeded_random;
use crate::scenario::{ALL, BUT_DB2, PG_TO_PG, SAME_BUT_DB2, SAME_ENGINE, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(SAME_ENGINE, dropping_one_set_sends_nothing_back);
    suite.add(SAME_BUT_DB2, exported_script_sends_nothing_back);
    suite.add(PG_TO_PG, master_is_never_loaded_from_a_replica);
    suite.add(PG_TO_PG, rename_at_the_master_stops_neither_set);
    suite.add(PG_TO_PG, retry_knows_when_its_change_was_committed);

    suite.add_each(BUT_DB2, sites_converge_and_fall_silent, [("master_wins", "target-wins")]);
    suite.add_each(
        PG_TO_PG,
        sites_converge_and_fall_silent,
        [("greatest", "greatest:v"), ("latest", "latest-commit"), ("replica_wins", "source-wins")],
    );
    suite.add(PG_TO_PG, counters_add_up_over_a_master_and_two_replicas);
    suite.add(ALL, no_change_returns_to_its_origin);
    suite.add(SAME_ENGINE, changes_that_cross_and_cancel_still_end_equal);
    suite.add(PG_TO_PG, latest_commit_wins_whichever_site_made_it);
    suite.add(PG_TO_PG, refresh_and_truncate_cross_changes_on_their_way);
    suite.add(SAME_ENGINE, recapture_decides_whether_changes_travel_on);
    suite.add(PG_TO_PG, rings_and_rules_that_cannot_agree_are_refused);
}

fn make_two_way(rig: &Rig, rule: &str) {
    rig.replicate_t();
    rig.cli.run(&format!(
        "set reverse S1 --on-conflict {rule}{}",
        if rig.cli.allows_triggers() || rig.target.is_derby() { " --triggers" } else { "" }
    ));
}

fn start(rig: &Rig) -> Vec<Process> {
    ["capture SRC", "capture TGT", "apply"].map(|command| rig.cli.spawn(command)).into()
}

fn exchange(rig: &Rig) {
    rig.cli.run("capture TGT --once");
    rig.sync();
}

#[track_caller]
fn await_agreement(rig: &Rig, replicas: &[&Database]) {
    eventually("all conflicts are settled", || {
        rig.cli.attempt("wait --timeout 100s").status.success()
            && rig.cli.attempt("wait").status.success()
            && rig.cli.status().members().all(|member| member["unsettled_conflicts"] == 0)
    });
    replicas.iter().for_each(|replica| checker::assert_equal(&rig.source, replica, &[Table::named("t")]));
    rig.cli.status().assert_clean();
}

fn write_at_random(site: &Database, mut random: Rng, statement: impl Fn(&mut Rng) -> String) {
    let mut session = site.connect();
    for _ in 0..150 {
        // A key may be taken, and Apply's locks may make a deadlock.
        session.try_run(&statement(&mut random)).ok();
        std::thread::sleep(Duration::from_millis(random.u64(..20)));
    }
}

fn sites_converge_and_fall_silent(rig: &mut Rig, rule: &str) {
    make_two_way(rig, rule);
    let ((_, mut random), mut programs) = (seeded_random(), start(rig));
    let statement = |random: &mut Rng| match (random.u8(..8), random.u8(..6), random.u8(..3)) {
        (0..3, id, v) => format!("INSERT INTO t VALUES ({id}, {v})"),
        (3..5, id, v) => format!("UPDATE t SET v = {v} WHERE id = {id}"),
        (5, id, other) => format!("UPDATE t SET id = {other} WHERE id = {id}"),
        (_, id, _) => format!("DELETE FROM t WHERE id = {id}"),
    };
    std::thread::scope(|scope| {
        for site in [&rig.source, &rig.target] {
            let random = random.fork();
            scope.spawn(move || write_at_random(site, random, statement));
        }
        for (at, command) in ["capture SRC", "capture TGT", "apply"].into_iter().enumerate() {
            std::thread::sleep(Duration::from_millis(random.u64(300..600)));
            programs.remove(at).kill();
            programs.insert(at, rig.cli.spawn(command));
        }
    });
    await_agreement(rig, &[&rig.target]);
    assert!(rig.source.count("capply_conflict") > 0);
    let position = "SELECT synchpoint FROM capply_position";
    await_quiet("the sites fall silent", Duration::from_secs(2), || {
        let positions = [rig.source.lines(position), rig.target.lines(position)];
        std::hash::BuildHasher::hash_one(
            &std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default(),
            positions,
        ) as i64
    });
    programs.into_iter().for_each(|program| drop(program.terminate()));
}

fn counters_add_up_over_a_master_and_two_replicas(rig: &mut Rig) {
    make_two_way(rig, "add:v");
    let second = rig.add_target("FAR", "t");
    rig.catch_up();
    rig.cli.run("set reverse FAR --on-conflict add:v");
    let ((_, mut random), mut programs) = (seeded_random(), start(rig));
    programs.push(rig.cli.spawn("capture FAR"));
    std::thread::scope(|scope| {
        for site in [&rig.source, &rig.target, &second] {
            let random = random.fork();
            scope.spawn(move || {
                write_at_random(site, random, |random| format!("UPDATE t SET v = v + 1 WHERE id = {}", random.u8(1..3)))
            });
        }
    });
    await_agreement(rig, &[&rig.target, &second]);
    assert_eq!(rig.source.number("SELECT sum(v) FROM t"), 30 + 3 * 150);
    programs.into_iter().for_each(|program| drop(program.terminate()));
}

fn no_change_returns_to_its_origin(rig: &mut Rig) {
    make_two_way(rig, "reject");
    rig.source.run("INSERT INTO t VALUES (3, 30)");
    rig.target.run("UPDATE t SET v = 11 WHERE id = 1; DELETE FROM t WHERE id = 2");
    (0..3).for_each(|_| exchange(rig));
    assert_eq!(rig.source.lines("SELECT * FROM t ORDER BY id"), ["1|11", "3|30"]);
    rig.assert_converged();
    assert_eq!(
        rig.target.line(
            "SELECT sum(set_inserted + set_updated + set_deleted) FROM ibmsnap_applytrail WHERE set_name = 'S1_BACK'"
        ),
        "2"
    );
    assert_eq!((rig.source.count("capply_conflict"), rig.target.count("capply_conflict")), (0, 0));
    assert_eq!(rig.target.count("ibmsnap_signal WHERE signal_subtype LIKE 'UPDANY%'"), 0);
}

/// The master finds the row as the replica had it, and so takes the change, which its own then overwrite at the replica.
fn changes_that_cross_and_cancel_still_end_equal(rig: &mut Rig) {
    make_two_way(rig, "target-wins");
    rig.source.run("UPDATE t SET v = 0 WHERE id = 1; UPDATE t SET v = 10 WHERE id = 1; INSERT INTO t VALUES (3, 0); DELETE FROM t WHERE id = 3");
    rig.target.run("UPDATE t SET v = 15 WHERE id = 1; INSERT INTO t VALUES (3, 35)");
    let programs = start(rig);
    await_agreement(rig, &[&rig.target]);
    assert_eq!(rig.source.lines("SELECT v FROM t ORDER BY id"), ["15", "20", "35"]);
    rig.cli.run("compare");
    programs.into_iter().for_each(|program| drop(program.terminate()));
}

fn latest_commit_wins_whichever_site_made_it(rig: &mut Rig) {
    make_two_way(rig, "latest-commit");
    rig.source.run("UPDATE t SET v = 11 WHERE id = 1");
    rig.target.run("UPDATE t SET v = v + 5");
    rig.source.run("DELETE FROM t WHERE id = 2");
    let programs = start(rig);
    await_agreement(rig, &[&rig.target]);
    assert_eq!(rig.source.lines("SELECT * FROM t"), ["1|15"]);
    programs.into_iter().for_each(|program| drop(program.terminate()));
}

fn refresh_and_truncate_cross_changes_on_their_way(rig: &mut Rig) {
    make_two_way(rig, "target-wins");
    for (id, crossing) in [(7, "SELECT 1"), (8, "TRUNCATE t")] {
        rig.target.run(&format!("INSERT INTO t VALUES ({id}, 0)"));
        rig.source.run(crossing);
        (id == 7).then(|| rig.cli.run("refresh SRC t"));
        rig.catch_up();
        assert_eq!(rig.target.count(&format!("t WHERE id = {id}")), 0);
        let programs = start(rig);
        await_agreement(rig, &[&rig.target]);
        assert_eq!(rig.target.count(&format!("t WHERE id = {id}")), 1);
        programs.into_iter().for_each(|program| drop(program.terminate()));
    }
}

/// Adds a set from the target to a third database.
fn cascade(rig: &mut Rig) -> Database {
    rig.replicate_t();
    let last = rig.target.sibling(rig.target.engine());
    rig.cli = rig.cli.with_server("LAST", &last.url());
    rig.cli.run("set create S2 --source TGT --target LAST");
    rig.cli.run("member add S2 t");
    rig.apply();
    last
}

fn recapture_decides_whether_changes_travel_on(rig: &mut Rig) {
    let last = cascade(rig);
    for (id, recaptures) in [(3, true), (4, false)] {
        rig.cli.run(&format!("register TGT t --recapture={recaptures}"));
        rig.source.run(&format!("INSERT INTO t VALUES ({id}, 0)"));
        rig.target.run(&format!("INSERT INTO t VALUES ({id}0, 0)"));
        (0..2).for_each(|_| exchange(rig));
    }
    assert_eq!(last.lines("SELECT id FROM t WHERE id > 2 ORDER BY id"), ["3", "30", "40"]);
}

fn rings_and_rules_that_cannot_agree_are_refused(rig: &mut Rig) {
    let _last = cascade(rig);
    for from in ["TGT", "LAST"] {
        rig.cli.run(&format!("set create RING_{from} --source {from} --target SRC"));
        rig.cli.fails(&format!("member add RING_{from} t --no-load"), &["ring", "set reverse"]);
    }
    rig.cli.run("set reverse S1");
    rig.cli.fails("member alter S1 t --on-conflict target-wins", &["both ways", "source-wins"]);
    rig.cli.fails("member alter S1_BACK t --where v>0", &["both ways"]);
    rig.target.run("UPDATE capply_set SET from_master = 'Y'");
    rig.cli.fails("apply --once", &["FROM_MASTER"]);
}

fn dropping_one_set_sends_nothing_back(rig: &mut Rig) {
    make_two_way(rig, "add:v");
    rig.cli.fails("set alter S1 --every 2s", &["two-way"]);
    rig.source.run("UPDATE t SET v = v + 5");
    rig.sync();
    rig.cli.run("set drop S1");
    rig.target.run("INSERT INTO t VALUES (3, 30)");
    exchange(rig);
    assert_eq!(rig.source.lines("SELECT v FROM t ORDER BY id"), ["15", "25", "30"]);
    rig.cli.fails("set create S1 --source SRC --target TGT", &["another name"]);
}

fn exported_script_sends_nothing_back(rig: &mut Rig) {
    make_two_way(rig, "add:v");
    rig.cli.run("set alter S1 --on-error skip-row");
    rig.target.run("CREATE UNIQUE INDEX guard ON t(v)");
    rig.cli.run("reconcile");
    rig.source.run("UPDATE t SET v = 20 WHERE id = 1");
    exchange(rig);
    rig.target.run("DROP INDEX guard");
    rig.cli.run("reconcile");
    rig.target.run(&crate::rejected::export(rig));
    exchange(rig);
    assert_eq!([&rig.source, &rig.target].map(|site| site.count("t WHERE v = 20")), [2, 2]);
}

fn master_is_never_loaded_from_a_replica(rig: &mut Rig) {
    make_two_way(rig, "target-wins");
    exchange(rig);
    for (id, has_gap) in [(3, false), (4, true)] {
        rig.source.run(&format!("INSERT INTO t VALUES ({id}, 0)"));
        rig.target.run(&format!("INSERT INTO t VALUES (-{id}, 0)"));
        has_gap.then(|| rig.cli.run("capture TGT --cold --once"));
        rig.cli.run("refresh TGT t").mentions(&["never loads the master"]);
        rig.apply();
        let programs = start(rig);
        await_agreement(rig, &[&rig.target]);
        programs.into_iter().for_each(|program| drop(program.terminate()));
    }
    assert_eq!(rig.source.lines("SELECT id FROM t ORDER BY id"), ["-3", "1", "2", "3", "4"]);
}

fn rename_at_the_master_stops_neither_set(rig: &mut Rig) {
    make_two_way(rig, "target-wins");
    exchange(rig);
    rig.source.run("ALTER TABLE t RENAME v TO w");
    rig.cli.run("reconcile");
    rig.target.run("UPDATE t SET w = 0");
    (0..2).for_each(|_| exchange(rig));
    assert_eq!(rig.source.count("t WHERE w = 0"), 2);
}

fn retry_knows_when_its_change_was_committed(rig: &mut Rig) {
    make_two_way(rig, "reject");
    rig.cli.run("set alter S1_BACK --on-error skip-row");
    rig.source.run("UPDATE t SET v = 11 WHERE id = 1");
    rig.target.run("UPDATE t SET v = 12 WHERE id = 1");
    exchange(rig);
    rig.cli.run("member alter S1_BACK t --on-conflict latest-commit");
    let capture = rig.cli.spawn("capture SRC");
    rig.cli.run("errors retry");
    assert_eq!(rig.source.line("SELECT v FROM t WHERE id = 1"), "12");
    capture.terminate();
}
