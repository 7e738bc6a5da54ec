//! A second copy of either program does no harm, and takes over when the first is lost.

use capply_tests::cli::Paused;
use capply_tests::process::{Process, Signal};
use capply_tests::rig::Rig;

use crate::scenario::{ALL, FROM_PG, PG_TO_PG, SAME_ENGINE, SQLITE_TO_SQLITE, Suite, TO_PG};

const SCHEMA: &str = "CREATE TABLE n(a integer)";
const PROGRAMS: [(&str, [&str; 2]); 2] = [("capture", ["capture SRC", "apply"]), ("apply", ["apply", "capture SRC"])];

pub fn add(suite: &mut Suite) {
    suite.add(TO_PG.on_separate_servers(), apply_frozen_inside_its_transaction_is_replaced);
    suite.add(FROM_PG.on_separate_servers(), frozen_capture_is_replaced);
    suite.add(PG_TO_PG.on_separate_servers(), apply_frozen_inside_a_load_is_replaced);
    suite.add_each(SQLITE_TO_SQLITE, holder_frozen_between_writes_is_replaced, PROGRAMS);
    suite.add_each(SAME_ENGINE, killed_holder_is_replaced, PROGRAMS);
    suite.add(ALL, doubled_programs_apply_each_change_once);
}

#[track_caller]
fn insert_and_await(rig: &Rig, value: u32) {
    rig.source.run(&format!("INSERT INTO n VALUES ({value})"));
    rig.target.await_row(&format!("n WHERE a = {value}"));
}

fn doubled_programs_apply_each_change_once(rig: &mut Rig) {
    rig.source.run("CREATE TABLE n(a integer); INSERT INTO n VALUES (0)");
    rig.define("n");
    let pairs = [rig.start(), rig.start()];
    for value in 1..=20 {
        insert_and_await(rig, value);
    }
    rig.wait();
    rig.assert_converged();
    pairs.into_iter().for_each(|programs| programs.stop());
}

fn killed_holder_is_replaced(rig: &mut Rig, [doubled, other]: [&str; 2]) {
    rig.replicate(SCHEMA);
    let (holder, _other) = (rig.cli.spawn(doubled), rig.cli.spawn(other));
    insert_and_await(rig, 1);
    let _standby = rig.cli.spawn(doubled);
    insert_and_await(rig, 2);
    holder.kill();
    insert_and_await(rig, 3);
    rig.await_recovery();
}

fn frozen_capture_is_replaced(rig: &mut Rig) {
    rig.replicate(SCHEMA);
    rig.source.run("INSERT INTO n VALUES (1)");
    let holder = rig.cli.pause_at("capture.before_commit", "capture SRC");
    let _apply = rig.cli.spawn("apply");
    replace_frozen(rig, holder, "capture SRC");
}

fn apply_frozen_inside_its_transaction_is_replaced(rig: &mut Rig) {
    rig.replicate(SCHEMA);
    rig.source.run("INSERT INTO n VALUES (1)");
    let _capture = rig.cli.spawn("capture SRC");
    let holder = rig.cli.pause_at("apply.before_commit", "apply");
    replace_frozen(rig, holder, "apply");
}

fn apply_frozen_inside_a_load_is_replaced(rig: &mut Rig) {
    rig.source.run("CREATE TABLE n(a integer); INSERT INTO n VALUES (1)");
    rig.define("n");
    let _capture = rig.cli.spawn("capture SRC");
    let holder = rig.cli.pause_at("load.before_commit", "apply");
    replace_frozen(rig, holder, "apply");
}

/// Nothing can take a write lock from a frozen process, so the scenario holds those while it freezes one.
fn holder_frozen_between_writes_is_replaced(rig: &mut Rig, [doubled, other]: [&str; 2]) {
    rig.replicate(SCHEMA);
    let (mut holder, _other) = (rig.cli.spawn(doubled), rig.cli.spawn(other));
    insert_and_await(rig, 1);
    let locks = [&rig.source, &rig.target].map(|database| database.begin_with("DELETE FROM n WHERE a < 0"));
    holder.signal(Signal::STOP);
    drop(locks);
    take_turns(rig, doubled, || holder);
}

/// The holder wakes up with a transaction that is ready to commit, after the standby has done the same work.
fn replace_frozen(rig: &Rig, mut holder: Paused, program: &str) {
    holder.process.signal(Signal::STOP);
    take_turns(rig, program, || holder.resume());
}

fn take_turns(rig: &Rig, program: &str, frozen: impl FnOnce() -> Process) {
    let standby = rig.cli.spawn(program);
    insert_and_await(rig, 2);
    let mut holder = frozen();
    holder.signal(Signal::CONT);
    insert_and_await(rig, 3);
    // Now only the woken holder can carry on.
    standby.terminate();
    insert_and_await(rig, 4);
    rig.await_recovery();
}
