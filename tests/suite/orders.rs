//! `capply tell` steers running programs through their tables.

use capply_tests::poll::eventually;
use capply_tests::rig::Rig;

use crate::scenario::{PG_TO_PG, SAME_ENGINE, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(SAME_ENGINE, programs_suspend_resume_and_stop);
    suite.add(SAME_ENGINE, parameters_change_and_pruning_comes_on_demand);
    suite.add(PG_TO_PG, plain_sql_gives_the_same_orders);
}

fn programs_suspend_resume_and_stop(rig: &mut Rig) {
    rig.replicate_t();
    for (id, program, other) in [(3, "capture SRC", "apply"), (4, "apply", "capture SRC")] {
        let (told, other) = (rig.cli.spawn(program), rig.cli.spawn(other));
        rig.wait();
        rig.cli.run(&format!("tell {program} suspend"));
        let (server, job) = if program == "apply" { (&rig.target, "APPLY%") } else { (&rig.source, "CAPTURE") };
        eventually("it lets go", || server.count(&format!("capply_lease WHERE name LIKE '{job}'")) == 0);
        rig.source.run(&format!("INSERT INTO t VALUES ({id}, 0)"));
        rig.cli.attempt("wait --timeout 1s").exits_with(1);
        rig.cli.attempt("status").exits_with(3).mentions(&["suspended"]);
        assert_eq!(rig.target.count("t"), id - 1);

        rig.cli.run(&format!("tell {program} resume"));
        rig.wait();
        rig.assert_equal();
        rig.cli.run(&format!("tell {program} stop"));
        told.finish().succeeds().mentions(&["told to stop"]);
        other.terminate();
    }
}

fn parameters_change_and_pruning_comes_on_demand(rig: &mut Rig) {
    rig.replicate_t();
    for wrong in ["retention_limit=0", "autoprune=maybe", "colour=red", "prune_interval=1;"] {
        rig.cli.attempt(&format!("tell capture SRC set trace_limit=5 {wrong}")).exits_with(2);
    }
    assert_eq!(rig.source.count("ibmsnap_capparms WHERE trace_limit = 5"), 0);
    rig.cli.run("tell capture SRC set autoprune=n retention_limit=4321").mentions(&["4321"]);
    rig.cli.run("tell apply set errwait=7");
    assert_eq!(rig.target.number("SELECT errwait FROM ibmsnap_appparms"), 7);

    let _programs = rig.start();
    rig.source.run("INSERT INTO t VALUES (3, 30)");
    rig.wait();
    rig.source.await_row("capply_backlog_status WHERE cd_rows = 0");
    assert!(rig.cd_rows("t") > 0);
    rig.cli.run("tell capture SRC prune");
    eventually("the CD table is pruned", || rig.cd_rows("t") == 0);
}

fn plain_sql_gives_the_same_orders(rig: &mut Rig) {
    rig.replicate_t();
    rig.source.run("INSERT INTO capply_command(program, command) VALUES ('capture', 'suspend')");
    rig.cli.fails("capture SRC --once", &["suspended", "resume"]);
    rig.source.run("DELETE FROM capply_command");
    let (_capture, apply) = (rig.cli.spawn("capture SRC"), rig.cli.spawn("apply"));
    rig.wait();
    rig.target.run("INSERT INTO capply_command(program, command) VALUES ('APPLY', 'STOP')");
    apply.finish().succeeds();
}
