//! The source's physical standby takes its place.

use capply_tests::cli::Cli;
use capply_tests::database::Database;
use capply_tests::poll::eventually;
use capply_tests::rig::Rig;
use capply_tests::server::Server;

use crate::scenario::{PG_TO_PG, Suite};

const SYNCHRONISING: &[&str] = &["sync_replication_slots = on", "hot_standby_feedback = on"];
const ADVICE: &str = "to survive the promotion";

pub fn add(suite: &mut Suite) {
    suite.add(PG_TO_PG, running_programs_carry_on);
    suite.add(PG_TO_PG, apply_stays_behind_the_standby);
    suite.add(PG_TO_PG, unprepared_standby_is_named_and_leaves_a_gap);
}

/// The table has no key, so a change that comes twice shows.
fn replicate_with_standby(rig: &mut Rig, settings: &[&str]) -> Server {
    rig.source = Database::on(&Server::recent());
    rig.cli = rig.cli.with_server("SRC", &rig.source.url());
    rig.replicate("CREATE TABLE n(a integer); INSERT INTO n VALUES (0)");
    rig.source.server().add_standby(settings)
}

fn check(cli: &Cli, source: &Database, server: &Server) -> String {
    cli.attempt(&format!("check {}", source.url_through("postgres", server.port))).stdout
}

/// Does as the manual says.
fn prepare(rig: &mut Rig) -> Server {
    let standby = replicate_with_standby(rig, SYNCHRONISING);
    rig.source.run("ALTER SYSTEM SET synchronized_standby_slots = 'standby'");
    rig.source.run("SELECT pg_reload_conf()");
    let programs = rig.start();
    eventually("the standby has the slot", || {
        // A busy server does this by itself, and the slot needs it to catch up with the standby.
        rig.source.run("SELECT pg_log_standby_snapshot()");
        !check(&rig.cli, &rig.source, &standby).contains(ADVICE)
    });
    assert!(!rig.cli.run("check SRC").stdout.contains(ADVICE));
    programs.stop();
    standby
}

fn running_programs_carry_on(rig: &mut Rig) {
    let standby = prepare(rig);
    let programs = rig.start();
    rig.source.run("INSERT INTO n VALUES (1)");
    rig.wait();
    let loaded = rig.target.line("SELECT xmin::text FROM n WHERE a = 0");
    (2..50).for_each(|value| rig.source.run(&format!("INSERT INTO n VALUES ({value})")));
    rig.source.server().fail_over_to(standby);
    rig.source.run("INSERT INTO n VALUES (50)");
    rig.await_recovery();
    assert_eq!(rig.target.line("SELECT xmin::text FROM n WHERE a = 0"), loaded, "the table was loaded again");
    programs.stop();
}

/// The standby has a change, and lacks the commit in which Capture stored it.
fn apply_stays_behind_the_standby(rig: &mut Rig) {
    let standby = prepare(rig);
    rig.source.run("INSERT INTO n VALUES (1)");
    let capture = rig.cli.pause_at("capture.before_commit", "capture SRC");
    standby.stop();
    let (_capture, _apply) = (capture.resume(), rig.cli.spawn("apply"));
    rig.source.run("INSERT INTO n VALUES (-1)");
    eventually("status names the standby", || rig.cli.status().errors().contains("synchronized_standby_slots"));
    assert_eq!(rig.target.count("n"), 1);

    rig.source.server().fail_over_to(standby);
    rig.source.run("INSERT INTO n VALUES (2)");
    rig.await_recovery();
    assert_eq!(rig.target.lines("SELECT a FROM n ORDER BY 1"), ["0", "1", "2"]);
}

fn unprepared_standby_is_named_and_leaves_a_gap(rig: &mut Rig) {
    let standby = replicate_with_standby(rig, &[]);
    rig.cli.run("check SRC").mentions(&[ADVICE, "synchronized_standby_slots"]);
    let advice = check(&rig.cli, &rig.source, &standby);
    assert!(SYNCHRONISING.iter().all(|setting| advice.contains(setting)), "{advice}");
    rig.source.server().fail_over_to(standby);
    rig.source.run("INSERT INTO n VALUES (1)");
    rig.assert_stops(&["gap"]);
    rig.mend_gap();
}
