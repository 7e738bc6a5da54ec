//! Several Apply programs share the sets of one control database.

use capply_tests::poll::eventually;
use capply_tests::process::Process;
use capply_tests::rig::Rig;

use crate::scenario::{PG_TO_PG, SAME_ENGINE, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(SAME_ENGINE, sets_spread_and_move_when_a_program_dies);
    suite.add(PG_TO_PG, sets_stay_away_from_a_program_that_cannot_reach_them);
}

fn define_sets(rig: &Rig, count: usize) {
    for set in 1..=count {
        rig.source.run(&format!("CREATE TABLE t{set}(a integer)"));
        rig.cli.run(&format!("set create S{set} --source SRC --target TGT"));
        rig.cli.run(&format!("member add S{set} t{set}"));
    }
}

/// Writes to every table until each program runs so many sets, the idlest first.
#[track_caller]
fn await_shares(rig: &Rig, programs: &[&Process], shares: &[i64]) {
    let share =
        |apply: &&Process| rig.target.count(&format!("capply_lease WHERE name LIKE 'APPLY%' AND pid = {}", apply.id()));
    eventually(&format!("the programs run {shares:?} sets"), || {
        (1..=shares.iter().sum()).for_each(|set: i64| rig.source.run(&format!("INSERT INTO t{set} VALUES (1)")));
        let mut held: Vec<_> = programs.iter().map(share).collect();
        held.sort();
        held == shares
    });
    rig.await_recovery();
}

fn sets_spread_and_move_when_a_program_dies(rig: &mut Rig) {
    define_sets(rig, 4);
    let (_capture, first) = (rig.cli.spawn("capture SRC"), rig.cli.spawn("apply"));
    rig.wait();
    let (second, third) = (rig.cli.spawn("apply"), rig.cli.spawn("apply"));
    await_shares(rig, &[&first, &second, &third], &[1, 1, 2]);
    first.kill();
    await_shares(rig, &[&second, &third], &[2, 2]);
}

fn sets_stay_away_from_a_program_that_cannot_reach_them(rig: &mut Rig) {
    define_sets(rig, 2);
    let programs = rig.start();
    rig.wait();
    let lost = rig.cli.with_server("SRC", &format!("{}_gone", rig.source.url())).spawn("apply");
    eventually("it has tried both sets", || rig.source.server().log().matches("_gone\" does not exist").count() >= 2);
    let able = rig.cli.spawn("apply");
    await_shares(rig, &[&programs.apply, &lost, &able], &[0, 1, 1]);
    assert_eq!(rig.target.count("ibmsnap_applytrace WHERE description LIKE '%running set%'"), 3);
}
