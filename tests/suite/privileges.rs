//! The grants in docs/privileges.md, run as they stand, are enough for each role.

use capply_tests::cli::Cli;
use capply_tests::database::Database;
use capply_tests::rig::Rig;

use crate::scenario::{MYSQL_TO_MYSQL, PG_TO_PG, Suite};

const PAGE: &str = include_str!("../../docs/privileges.md");

pub fn add(suite: &mut Suite) {
    suite.add(PG_TO_PG.with_source_settings(&[]), documented_grants_are_enough);
    suite.add(MYSQL_TO_MYSQL, documented_grants_are_enough_on_mysql);
}

/// Runs the block that opens with this comment.
fn grant(database: &Database, comment: &str) {
    let opening = format!("```sql\n-- {comment}\n");
    let block =
        PAGE.split_once(&opening).and_then(|(_, rest)| rest.split_once("```")).expect("the page has the block").0;
    database.run(&["shop", "dwh"].iter().fold(block.to_owned(), |block, name| block.replace(name, &database.name)));
}

fn user(rig: &Rig, source: &str, target: &str) -> Cli {
    let url = |database: &Database, role| database.url_as(&format!("capply_{role}:change-me"));
    rig.cli.with_server("SRC", &url(&rig.source, source)).with_server("TGT", &url(&rig.target, target))
}

fn documented_grants_are_enough(rig: &mut Rig) {
    // Roles belong to a server, and this one ends with the scenario.
    rig.target = Database::on(&capply_tests::server::Server::with_settings(&[]));
    rig.cli = Rig::new_user(&rig.source, &rig.target);
    for database in [&rig.source, &rig.target] {
        database.run(&format!(
            "REVOKE ALL ON DATABASE {} FROM PUBLIC; REVOKE ALL ON SCHEMA public FROM PUBLIC",
            database.name
        ));
    }
    rig.source.run(
        "CREATE ROLE app; GRANT ALL ON SCHEMA public TO app; SET ROLE app;
         CREATE TABLE t(id serial PRIMARY KEY, v int); CREATE TABLE keyless(v int);
         INSERT INTO t(v) VALUES (1); INSERT INTO keyless VALUES (1)",
    );
    let (admin, apply, monitor) =
        (user(rig, "capture", "apply"), user(rig, "reader", "apply"), user(rig, "monitor", "monitor"));
    grant(&rig.source, "On the source");
    grant(&rig.target, "On the target");
    for command in ["check SRC --as source", "check TGT --as target", "register SRC *"] {
        admin.run(command);
    }
    grant(&rig.source, "On the source, after the first `capply register`");
    for command in ["set create S1 --source SRC --target TGT", "member add S1 *"] {
        admin.run(command);
    }

    let programs = [admin.spawn("capture SRC"), apply.spawn("apply")];
    apply.run("wait");
    for change in
        ["INSERT INTO t(v) VALUES (2); UPDATE keyless SET v = 2", "TRUNCATE keyless; DELETE FROM t WHERE v = 1"]
    {
        rig.source.run(change);
        apply.run("wait");
    }
    rig.source.run("ALTER TABLE t ADD w int; INSERT INTO t(v, w) VALUES (3, 3)");
    for command in ["wait", "refresh SRC t", "wait", "compare --repair", "cutover S1"] {
        admin.run(command);
    }
    monitor.run("status");
    rig.assert_converged();
    assert!(!rig.evidence().contains("permission denied for"), "a program went without a privilege");
    monitor.fails("set stop S1", &["permission denied"]);

    programs.into_iter().for_each(|program| drop(program.terminate()));
    admin.run("remove TGT --yes");
    admin.run("remove SRC --yes");
}

fn documented_grants_are_enough_on_mysql(rig: &mut Rig) {
    [rig.source, rig.target] = [(); 2].map(|()| Database::on_mysql(&capply_tests::mysql::Server::with_settings(&[])));
    rig.cli = Rig::new_user(&rig.source, &rig.target).allowing_locks(false);
    rig.source.run("CREATE TABLE t(id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)");
    grant(&rig.source, "On a MySQL source");
    grant(&rig.target, "On a MySQL target");
    let (admin, apply) = (user(rig, "capture", "apply"), user(rig, "reader", "apply"));
    for command in ["set create S1 --source SRC --target TGT", "member add S1 *"] {
        admin.run(command);
    }
    let _programs = [admin.spawn("capture SRC"), apply.spawn("apply")];
    apply.run("wait");
    rig.source.run("ALTER TABLE t ADD w int; INSERT INTO t VALUES (2, 2, 2); DELETE FROM t WHERE id = 1");
    for command in ["wait", "refresh SRC t", "wait", "compare --repair", "cutover S1"] {
        admin.run(command);
    }
    let monitor = user(rig, "monitor", "monitor");
    monitor.run("status");
    monitor.fails("set stop S1", &["denied"]);
    rig.assert_converged();
}
