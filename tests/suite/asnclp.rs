//! ASNCLP scripts, and the arguments of asncap and asnapply.

use std::fs;

use capply_tests::process::Outcome;
use capply_tests::rig::Rig;

use crate::scenario::{ALL, PG_TO_PG, SAME_BUT_DB2, SQLITE_TO_SQLITE, Suite};

const SERVERS: &str = "SET SERVER CAPTURE TO DB src ID admin PASSWORD \"hunter2\"; SET SERVER TARGET TO DB tgt; SET SERVER CONTROL TO DB tgt;\n";
const NOW: &str = "SET RUN SCRIPT NOW STOP ON SQL ERROR ON;\n";
const SET: &str = "CREATE SUBSCRIPTION SET SETNAME S1 APPLYQUAL AQ ACTIVATE YES TIMING CONTINUOUS;\n";
const TABLE: &str =
    "CREATE TABLE t(id integer PRIMARY KEY, v integer, w integer); INSERT INTO t VALUES (1, 10, 1), (2, 20, 1)";

pub fn add(suite: &mut Suite) {
    suite.add(ALL, script_sets_up_replication_and_another_takes_it_down);
    suite.add(SAME_BUT_DB2, clauses_define_what_the_options_do);
    suite.add(SAME_BUT_DB2, whole_script_is_checked_before_any_change);
    suite.add(PG_TO_PG, replica_is_two_way);
    suite.add(SQLITE_TO_SQLITE, scripts_are_read_as_editors_save_them);
    suite.add(SAME_BUT_DB2, programs_take_ibms_keywords);
}

fn attempt(rig: &Rig, script: impl AsRef<[u8]>, options: &str) -> Outcome {
    fs::write(rig.cli.path("script.clp"), script).unwrap();
    let triggers = if rig.cli.allows_triggers() { "--triggers" } else { "" };
    rig.cli.attempt(&format!("asnclp -f script.clp {options} {triggers}"))
}

#[track_caller]
fn run(rig: &Rig, commands: &str) -> Outcome {
    attempt(rig, [SERVERS, NOW, commands].concat(), "").succeeds()
}

fn member(clauses: &str) -> String {
    format!("CREATE MEMBER IN SETNAME S1 APPLYQUAL AQ {clauses};\n")
}

fn script_sets_up_replication_and_another_takes_it_down(rig: &mut Rig) {
    rig.source.run(TABLE);
    let objects = (rig.source.objects(), rig.target.objects());
    let script = format!(
        r#"ASNCLP SESSION SET TO SQL REPLICATION;
        {SERVERS}
        SET OUTPUT CAPTURE SCRIPT "register.sql"; SET LOG "register.err";
        CREATE CONTROL TABLES FOR CAPTURE SERVER;
        CREATE CONTROL TABLES FOR APPLY CONTROL SERVER;
        CREATE REGISTRATION (T) DIFFERENTIAL REFRESH STAGE CDT;
        CREATE SUBSCRIPTION SET SETNAME S1 APPLYQUAL AQ ACTIVATE YES TIMING INTERVAL 1
          START DATE "2011-04-04" TIME "09:00:00.000000";
        SET PROFILE SPACE FOR OBJECT TARGET TABLESPACE OPTIONS UW USING FILE "/db/target.ts" SIZE 700 PAGES;
        CREATE MEMBER IN SETNAME S1 APPLYQUAL AQ ACTIVATE YES SOURCE T
          TARGET NAME t DEFINITION IN TS CREATE USING PROFILE SPACE TYPE USERCOPY COLS ALL REGISTERED;
        QUIT;"#
    );
    attempt(rig, &script, "").succeeds().mentions(&[
        "+ registration",
        "+ set S1",
        "+ member",
        "SET RUN SCRIPT NOW",
        "line 7: STAGE",
    ]);
    assert_eq!((rig.source.objects(), rig.target.objects()), objects);
    attempt(rig, &script, "--now").succeeds();
    attempt(rig, &script, "--now").fails_naming(&["line 8", "already exists"]);
    run(rig, "ALTER SUBSCRIPTION SET SETNAME S1 APPLYQUAL AQ TIMING CONTINUOUS").mentions(&["- every = \"1m\""]);
    rig.catch_up();
    rig.change("UPDATE t SET v = 11 WHERE id = 1");
    rig.cli.run("revision list").mentions(&["asnclp"]);

    attempt(rig, [SERVERS, NOW, "DROP REGISTRATION (T);"].concat(), "").fails_naming(&["line 3", "S1 reads"]);
    attempt(rig, [SERVERS, NOW, "DROP CONTROL TABLES ON APPLY CONTROL SERVER;"].concat(), "")
        .fails_naming(&["line 3", "S1"]);
    run(rig, "DROP MEMBER FROM SETNAME S1 APPLYQUAL AQ SOURCE T TARGET t; DROP REGISTRATION (T);");
    assert_eq!(
        rig.target.count("ibmsnap_subs_membr") + rig.source.count("ibmsnap_register WHERE global_record = 'N'"),
        0
    );
    run(
        rig,
        "DROP SUBSCRIPTION SET SETNAME S1 APPLYQUAL AQ; DROP CONTROL TABLES ON CAPTURE SERVER; DROP CONTROL TABLES ON APPLY CONTROL SERVER;",
    );
    assert!(!rig.source.has_table("ibmsnap_register") && !rig.target.has_table("ibmsnap_subs_set"));
    assert_eq!(rig.target.count("t"), 2);
    assert!(!rig.cli.output().contains("hunter2"));
}

fn clauses_define_what_the_options_do(rig: &mut Rig) {
    rig.source.run(&format!("{TABLE}; CREATE TABLE r(id integer PRIMARY KEY); CREATE TABLE part(id integer PRIMARY KEY, a integer, b integer)"));
    rig.target.run("CREATE TABLE notes(n integer)");
    // A set that the script does not name stays, though this host has forgotten its source.
    rig.cli.with_server("GONE", &rig.source.url()).run("set create OTHER --source GONE --target TGT --qual OTHER");
    let script = [
        "CREATE REGISTRATION (t) DIFFERENTIAL REFRESH COLS ALL IMAGE BOTH PREFIX B OPTIONS CONFLICT NONE FORWARDING OFF;
         CREATE REGISTRATION (r) FULL REFRESH ONLY;
         CREATE REGISTRATION (part) DIFFERENTIAL REFRESH COLS (id IMAGE AFTER) OPTIONS FULL REFRESH OFF;
         ALTER REGISTRATION ADD part COLS (a IMAGE AFTER);
         ALTER REGISTRATION ROW (part) OPTIONS FULL REFRESH ON;
         CREATE SUBSCRIPTION SET SETNAME S1 APPLYQUAL AQ TIMING BOTH EVENT night INTERVAL 5 COMMIT COUNT 9 BLOCKING 3;
         CREATE STMT IN SETNAME S1 APPLYQUAL AQ SQL \"INSERT INTO notes VALUES (2)\" NUMBER 2 SQLSTATES \"0200023505\";
         CREATE STMT IN SETNAME S1 APPLYQUAL AQ SQL \"DELETE FROM notes\" NUMBER 1 EXECUTE AFTER AT TARGET;",
        &member("SOURCE t TARGET NAME shaped WHERE \"v > 10\" COLS INCLUDE (EXPRESSION \"id\" TARGET k, EXPRESSION \"v\" TARGET amount,
            EXPRESSION \"v * 2\" TARGET v, EXPRESSION \"w - w\" TARGET w, EXPRESSION \"Bv\" TARGET earlier) KEYS (k +)"),
        &member("SOURCE t TARGET NAME narrow TYPE PIT TGT KEY CHANGE ON COLS EXCLUDE (w)"),
        &member("SOURCE t TARGET NAME history TYPE CCD COMPLETE OFF CONDENSED OFF"),
        &member("SOURCE t TARGET NAME totals TYPE BASEAGGREGATE WHERE \"v > 0 GROUP BY w\"
            COLS INCLUDE (EXPRESSION \"w\", EXPRESSION \"SUM(v)\" TARGET total)"),
        &member("SOURCE t TARGET NAME takings TYPE CHANGEAGGREGATE COLS INCLUDE (EXPRESSION \"COUNT(*)\" TARGET n)"),
        &member("SOURCE r"),
        &member("SOURCE part"),
    ];
    run(rig, &script.concat());
    rig.cli.run("export").mentions(&[
        "active = false\nmode = \"ordered\"\nevery = \"5m\"\nevent = \"NIGHT\"\nmax-synch-minutes = 3\ncommit-count = 9",
        "accept = [\"02000\", \"23505\"]",
        "kind = \"point-in-time\"\ncolumns = [\"id\", \"v\"]",
        "kind = \"ccd\"\ncomplete = false\ncondensed = false",
        "r\"\nrefresh-only = true\nevery = \"5m\"",
        "part\"\ncolumns = [\"id\", \"a\"]",
        "name = \"OTHER\"",
    ]);
    let registered =
        "SELECT source_table, recapture, disable_refresh FROM ibmsnap_register WHERE global_record = 'N' ORDER BY 1";
    assert_eq!(rig.source.lines(registered), ["part|Y|0", "t|N|0"]);
    run(rig, "ALTER SUBSCRIPTION SET SETNAME S1 APPLYQUAL AQ ACTIVATE YES TIMING CONTINUOUS COMMIT COUNT NULL;");
    rig.cli.run("apply apply_qual=AQ copyonce=y");
    rig.source.run("UPDATE t SET v = 21 WHERE id = 2");
    rig.capture();
    rig.cli.run("apply apply_qual=AQ copyonce=y");
    assert_eq!(rig.target.lines("SELECT k, amount, v, w, earlier FROM shaped"), ["2|21|42|0|20"]);
    assert_eq!(rig.target.lines("SELECT w, total FROM totals ORDER BY 2"), ["1|30", "1|31"]);
    assert_eq!(rig.target.lines("SELECT n FROM takings UNION ALL SELECT n FROM notes"), ["1", "2"]);
    run(rig, "DROP STMT FROM SETNAME S1 APPLYQUAL AQ;");
    assert_eq!(rig.target.count("ibmsnap_subs_stmts"), 0);
}

fn whole_script_is_checked_before_any_change(rig: &mut Rig) {
    rig.source.run(TABLE);
    let objects = (rig.source.objects(), rig.target.objects());
    let start = [
        SERVERS,
        NOW,
        "CREATE CONTROL TABLES FOR CAPTURE SERVER; CREATE REGISTRATION (t) DIFFERENTIAL REFRESH;\n",
        SET,
    ]
    .concat();
    for (ending, words) in [
        ("CREATE QSUB USING REPLQMAP m;".to_owned(), ["line 5", "CREATE QSUB"]),
        (member("SOURCE t\nLOADX TYPE CROSSLOADER"), ["line 6", "LOADX"]),
        (member("SOURCE t WHERE \"v > 1"), ["line 5", "not closed"]),
        (member("SOURCE t WHERE \"nothing > 1\""), ["line 5", "nothing"]),
        (member("SOURCE t COLS EXCLUDE (nothing)"), ["line 5", "no column nothing"]),
        (member("SOURCE t COLS EXCLUDE (id, v, w)"), ["line 5", "none of its source's columns"]),
        (member("SOURCE nothing"), ["line 5", "no table nothing"]),
        (member("SOURCE t").replace("AQ", "aq"), ["line 5", "case-sensitive"]),
        (member("SOURCE t").repeat(2), ["line 6", "target of line 5"]),
        ("SET LOG \"a\"\n".to_owned() + &member("SOURCE t"), ["line 6", "semicolon"]),
        ("SET RUN SCRIPT LATER;\n".to_owned() + &member("SOURCE t"), ["line 6", "later"]),
        ("SET SERVER TARGET TO DB tgt ID admin hunter2;".to_owned(), ["line 5", "out of place"]),
        ("CREATE REGISTRATION (t) DIFFERENTIAL REFRESH COLS (nothing);".to_owned(), ["line 5", "nothing"]),
        (SET.replace("S1", "S2").replace(';', " START DATE \"2999-01-01\";"), ["line 5", "future"]),
    ] {
        attempt(rig, start.clone() + &ending, "").fails_naming(&words);
    }
    assert_eq!((rig.source.objects(), rig.target.objects()), objects);
    assert!(!rig.cli.output().contains("hunter2"));
}

fn replica_is_two_way(rig: &mut Rig) {
    rig.source.run(TABLE);
    run(rig, &(SET.replace(';', " SETTYPE U;") + &member("SOURCE t TARGET NAME twin TYPE REPLICA")));
    let (programs, capture) = (rig.start(), rig.cli.spawn("capture TGT"));
    rig.source.run("INSERT INTO t VALUES (3, 30, 3)");
    rig.target.run("INSERT INTO twin VALUES (4, 40, 4)");
    rig.source.await_row("t WHERE id = 4");
    rig.target.await_row("twin WHERE id = 3");
    capture.terminate();
    programs.stop();
    run(rig, "DROP MEMBER FROM SETNAME S1 APPLYQUAL AQ SOURCE public.t TARGET twin;");
    assert_eq!(rig.target.count("ibmsnap_subs_membr"), 0);
    run(rig, "DROP SUBSCRIPTION SET SETNAME S1 APPLYQUAL AQ;");
    assert_eq!(rig.target.count("ibmsnap_subs_set"), 0);
}

fn scripts_are_read_as_editors_save_them(rig: &mut Rig) {
    rig.source.run(TABLE);
    let text = ["# größer; \"\n", SERVERS, SET, &member("SOURCE t WHERE \"v <> ';#'\"")].concat().replace("AQ", "1");
    let plain = attempt(rig, &text, "--dry-run").succeeds().mentions(&["+ member t", "v <> ';#'"]).stdout;
    for variant in [
        format!("{}\x1a", text.replace('\n', "\r\n")).into_bytes(),
        format!("\u{feff}{}\n\n", text.replace(" APPLY", "\t APPLY").trim_end_matches([';', '\n'])).into_bytes(),
        text.to_lowercase().into_bytes(),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(attempt(rig, variant, "--dry-run").succeeds().stdout, plain);
    }
    attempt(rig, text.replace("\"v", "“v"), "").fails_naming(&["line 4", "curly"]);
    attempt(rig, "# nothing\n", "").fails_naming(&["no commands"]);
}

fn programs_take_ibms_keywords(rig: &mut Rig) {
    rig.replicate_t();
    rig.source.run("INSERT INTO t VALUES (3, 30)");
    let capture =
        "capture CAPTURE_SERVER=src capture_schema=asn startmode=WARMSI autostop=Y retention_limit=99 logstdout=y";
    rig.cli.run(capture).mentions(&["logstdout has no meaning"]);
    rig.cli.with_control("").run("apply control_server=TGT apply_qual=CAPPLY copyonce=y errwait=7 notify=n");
    rig.assert_converged();
    assert_eq!(rig.source.line("SELECT retention_limit FROM ibmsnap_capparms"), "99");
    assert_eq!(rig.target.line("SELECT errwait FROM ibmsnap_appparms"), "7");
    for (line, word) in [
        ("capture autostop=y", "capture_server"),
        ("capture SRC ignore_transid=1", "ignore_transid"),
        ("capture SRC autostop=y retention_limit=soon", "minutes"),
        ("apply sqlerrcontinue=y", "--on-error"),
        ("apply copyonce=perhaps", "neither"),
    ] {
        rig.cli.attempt(line).exits_with(2).mentions(&[word]);
    }
    rig.cli.run("capture SRC startmode=cold autostop=y");
    rig.assert_stops(&["gap"]);
}
