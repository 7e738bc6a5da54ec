//! Each command, as the manual describes it.

use std::path::PathBuf;

use capply_tests::rig::Rig;
use capply_tests::session::Session;

use crate::scenario::{ALL, PG_TO_PG, SAME_ENGINE, SQLITE_TO_SQLITE, Suite};

const SHOP: &str =
    "CREATE TABLE orders(id integer PRIMARY KEY, v integer, private text); INSERT INTO orders VALUES (1, 10, 'p');
    CREATE TABLE order_lines(id integer PRIMARY KEY); CREATE TABLE notes(s text); INSERT INTO notes VALUES ('a')";

pub fn add(suite: &mut Suite) {
    suite.add(PG_TO_PG, tables_are_left_out_of_a_wildcard);
    suite.add(SQLITE_TO_SQLITE, demo);
    suite.add(SQLITE_TO_SQLITE, sqlite_target_is_created);
    suite.add(SQLITE_TO_SQLITE, servers_are_added_and_removed);
    suite.add(ALL, replicate_by_urls_can_be_repeated);
    suite.add(ALL, replicate_keeps_running);
    suite.add(ALL, step_by_step);
    suite.add(SAME_ENGINE, tables_are_chosen_by_pattern);
    suite.add(SAME_ENGINE, columns_left_out_never_leave_the_table);
    suite.add(SAME_ENGINE, init_script_is_what_init_runs);
    suite.add(SAME_ENGINE, register_script_changes_nothing);
    suite.add(SAME_ENGINE, running_apply_follows_its_definitions);
    suite.add(SAME_ENGINE, unregister_is_refused_while_a_member_reads);
    suite.add(SAME_ENGINE, status_and_wait_know_what_is_not_running);
    suite.add(ALL, remove_leaves_only_user_tables);
}

fn demo(rig: &mut Rig) {
    rig.cli.without_environment().run("demo --dir shop").mentions(&["verified"]);
    let files = std::fs::read_dir(rig.cli.path("shop")).unwrap().map(|entry| entry.unwrap().path());
    let databases: Vec<_> =
        files.filter(|path| std::fs::read(path).unwrap_or_default().starts_with(b"SQLite format")).collect();
    for table in ["ibmsnap_register", "ibmsnap_subs_membr"] {
        let query = format!("SELECT * FROM {table}");
        let holds_rows =
            |path: &PathBuf| Session::sqlite(path).unwrap().try_rows(&query).is_ok_and(|rows| !rows.is_empty());
        assert!(databases.iter().any(holds_rows), "the demo left no {table} to query");
    }
}

fn sqlite_target_is_created(rig: &mut Rig) {
    rig.source.run(SHOP);
    rig.cli.without_environment().run(&format!("replicate {} sqlite:copy.db --once", rig.source.url()));
    assert_eq!(Session::sqlite(&rig.cli.path("copy.db")).unwrap().lines("SELECT * FROM orders"), ["1|10|p"]);
}

fn servers_are_added_and_removed(rig: &mut Rig) {
    let cli = rig.cli.without_environment();
    cli.run(&format!("server add shop {}", rig.source.url()));
    assert!(cli.run("server list").stdout.contains("SHOP"));
    cli.run("check Shop");
    cli.run("server remove shop");
    assert!(!cli.run("server list").stdout.contains("SHOP"));
    cli.fails("server remove shop", &["SHOP"]);
}

fn replicate_by_urls_can_be_repeated(rig: &mut Rig) {
    rig.cli = rig.cli.without_environment();
    let replicate = format!("replicate {} {} --once", rig.source.url(), rig.target.url());
    for change in
        [SHOP, "INSERT INTO notes VALUES ('a')", "CREATE TABLE later(a integer); INSERT INTO later VALUES (1)"]
    {
        rig.source.run(change);
        rig.cli.run(&replicate);
        rig.assert_converged();
    }
    let status = rig.cli.status();
    assert_eq!((status.sets().count(), status.members().count()), (1, 4));
}

fn replicate_keeps_running(rig: &mut Rig) {
    rig.source.run(SHOP);
    let program = rig.cli.spawn(&rig.replicate_command(""));
    rig.target.await_row("orders");
    rig.source.run("UPDATE orders SET v = 11");
    rig.wait();
    rig.assert_converged();
    rig.cli.run("status").mentions(&["S1"]);
    program.terminate();
    rig.change("DELETE FROM orders");
}

fn step_by_step(rig: &mut Rig) {
    rig.source.run(SHOP);
    rig.cli = rig.cli.without_environment();
    for command in [
        &format!("server add src {}", rig.source.url()),
        &format!("server add tgt {}", rig.target.url()),
        "check src",
        "check tgt --as target",
        "init src",
        "init src",
        "init tgt",
        "register src orders notes",
        "set create shop --source src --target tgt --qual Night",
        "member add shop orders",
        "member add shop notes --as remarks",
    ] {
        // Derby fails some of Db2's checks, which have a scenario of their own.
        if !(command.starts_with("check") && (rig.source.is_derby() || rig.target.is_derby())) {
            rig.cli.run(command);
        }
    }
    rig.cli.run("set list").mentions(&["SHOP"]);
    rig.cli.run("set show shop").mentions(&["orders", "remarks"]);
    let programs = [rig.cli.spawn("capture src"), rig.cli.spawn("apply --qual Night")];
    rig.source.run("INSERT INTO orders VALUES (2, 20, NULL); INSERT INTO notes VALUES ('b')");
    rig.cli.run("wait shop --timeout 60s");
    rig.assert_table_equal("orders");
    assert_eq!(rig.target.lines("SELECT s FROM remarks ORDER BY s"), ["a", "b"]);
    let status = rig.cli.status();
    let set = status.sets().next().unwrap();
    assert!(
        status.is_healthy() && set["name"] == "SHOP" && set["qualifier"] == "Night" && set["running"] == true,
        "{set}"
    );
    assert!(status.members().all(|member| member["state"] == "synchronised"), "{set}");
    for program in programs {
        program.terminate();
    }
}

fn tables_are_chosen_by_pattern(rig: &mut Rig) {
    rig.source.run(SHOP);
    rig.cli.run(&rig.replicate_command("--once --tables order*"));
    assert_eq!(["orders", "order_lines", "notes"].map(|table| rig.target.has_table(table)), [true, true, false]);
}

fn columns_left_out_never_leave_the_table(rig: &mut Rig) {
    rig.source.run(SHOP);
    rig.cli.run("register SRC orders --columns id,v");
    rig.define("orders");
    rig.catch_up();
    rig.source.run("INSERT INTO orders VALUES (2, 20, 'confidential')");
    rig.capture();
    let captured = rig.source.line(&format!("SELECT * FROM {}", rig.cd_table("orders")));
    assert!(captured.contains("|20") && !captured.contains("confidential"), "{captured}");
    rig.apply();
    assert_eq!(rig.target.lines("SELECT * FROM orders ORDER BY id"), ["1|10", "2|20"]);
}

fn init_script_is_what_init_runs(rig: &mut Rig) {
    let script = rig.cli.run("init TGT --script").stdout;
    assert_eq!(rig.target.objects(), [""; 0]);
    rig.target.run(&script);
    let scripted = rig.target.objects();
    rig.cli.run("init TGT");
    assert_eq!(rig.target.objects(), scripted);
    rig.replicate_t();
}

fn register_script_changes_nothing(rig: &mut Rig) {
    rig.source.run(SHOP);
    rig.cli.run("init SRC");
    let before = rig.source.objects();
    rig.cli.run("register SRC orders --script").mentions(&["CREATE TABLE", "ibmsnap_commitseq", "ibmsnap_register"]);
    assert_eq!(rig.source.objects(), before);
}

fn running_apply_follows_its_definitions(rig: &mut Rig) {
    rig.replicate(SHOP);
    let programs = rig.start();
    rig.cli.run("set alter S1 --mode ordered");
    assert_eq!(rig.target.count("ibmsnap_subs_set WHERE commit_count IS NOT NULL"), 1);
    rig.cli.run("member drop S1 notes");
    rig.wait();
    rig.source.transaction("INSERT INTO notes VALUES ('b'); UPDATE orders SET v = 11");
    rig.wait();
    rig.assert_table_equal("orders");
    assert_eq!(rig.target.lines("SELECT s FROM notes"), ["a"]);
    rig.cli.run("set stop S1");
    assert_eq!(rig.target.line("SELECT activate FROM ibmsnap_subs_set"), "0");
    rig.source.run("UPDATE orders SET v = 12");
    rig.cli.run("set start S1");
    rig.wait();
    rig.assert_table_equal("orders");
    rig.cli.run("set drop S1");
    assert_eq!([rig.target.count("ibmsnap_subs_membr"), rig.source.count("ibmsnap_pruncntl")], [0, 0]);
    programs.stop();
}

fn unregister_is_refused_while_a_member_reads(rig: &mut Rig) {
    rig.replicate(SHOP);
    let cd_table = rig.cd_table("notes");
    rig.cli.fails("unregister SRC notes", &["S1", "--force"]);
    rig.cli.run("member drop S1 notes");
    rig.cli.run("unregister SRC notes");
    assert!(!rig.source.has_table(&cd_table));
    rig.source.run("UPDATE notes SET s = 'b'; UPDATE orders SET v = 11");
    rig.sync();
    rig.assert_table_equal("orders");
    rig.cli.run("unregister SRC orders --force");
    rig.source.run("UPDATE orders SET v = 12");
    rig.assert_stops(&["orders"]);
}

fn status_and_wait_know_what_is_not_running(rig: &mut Rig) {
    rig.replicate_t();
    let programs = rig.start();
    rig.await_recovery();
    programs.capture.terminate();
    rig.source.run("INSERT INTO t VALUES (3, 30)");
    rig.cli.attempt("wait --timeout 1s").exits_with(1);
    let status = rig.cli.status();
    assert!(!status.is_healthy() && status.0["captures"][0]["running"] == false, "{}", status.0);
    let _capture = rig.cli.spawn("capture SRC");
    rig.await_recovery();
    programs.apply.terminate();
    let status = rig.cli.status();
    assert!(!status.is_healthy() && status.0["sets"][0]["running"] == false, "{}", status.0);
}

fn remove_leaves_only_user_tables(rig: &mut Rig) {
    rig.source.run(SHOP);
    let before = rig.source.objects();
    rig.cli.run(&rig.replicate_command("--once"));
    assert!(!rig.cli.attempt("remove SRC").mentions(&["--yes"]).status.success());
    rig.change("UPDATE orders SET v = 11");
    rig.cli.run("remove SRC --yes");
    rig.cli.run("remove TGT --yes");
    assert_eq!(rig.source.objects(), before);
    assert_eq!(rig.target.objects().into_iter().find(|name| !name.contains("order") && name != "notes"), None);
    rig.assert_equal();
    rig.source.run("UPDATE notes SET s = 'b'");
    rig.cli.run(&rig.replicate_command("--once --replace"));
    rig.assert_converged();
}

fn tables_are_left_out_of_a_wildcard(rig: &mut Rig) {
    rig.source.run("CREATE TABLE t(id int); CREATE TABLE old_1(id int); CREATE UNLOGGED TABLE scratch(id int)");
    rig.cli.fails(&rig.replicate_command("--once"), &["scratch", "--except"]);
    rig.cli.fails(&rig.replicate_command("--once --except scrach"), &["no table scrach"]);
    rig.cli.attempt("register SRC * --except *").exits_with(2);
    rig.cli.run(&rig.replicate_command("--once --except scratch,old_*"));
    assert_eq!(rig.target.lines("SELECT source_table FROM ibmsnap_subs_membr"), ["t"]);
    rig.cli.run("member add S1 * --except scratch");
    assert_eq!(rig.target.count("ibmsnap_subs_membr"), 2);
}
