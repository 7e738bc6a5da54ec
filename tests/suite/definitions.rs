//! `export`, `deploy` and `revision`.

use std::fs;

use capply_tests::rig::Rig;

use crate::scenario::{ALL, BUT_DB2, PG_TO_PG, SAME_BUT_DB2, SAME_ENGINE, SQLITE_TO_SQLITE, Suite};

const HEAD: &str = "[[set]]\nname = \"S1\"\nsource = \"SRC\"\ntarget = \"TGT\"\n";
const TABLES: &str =
    "CREATE TABLE t(id integer PRIMARY KEY, v integer, w integer); INSERT INTO t VALUES (1, 10, 1), (2, 20, 2);
    CREATE TABLE u(id integer PRIMARY KEY, v integer); INSERT INTO u VALUES (1, 1)";

const SETS: [(&str, &str); 3] = [
    ("S1", ""),
    (
        "S2",
        "--qual other --mode ordered --commit-count 5 --fire-triggers --on-error skip-row --rework --on-gap refresh \
        --refresh block --every 90s --event NIGHT --max-synch-minutes 7 --target-capture-schema STAGE --at-source `SELECT 1` \
        --before `DELETE FROM notes WHERE n = '\"\\'` --after `DELETE FROM notes` --accept 02000,23505",
    ),
    ("S3", "--capture-schema CAP2 --delay 1h"),
];
const MEMBERS: [&str; 14] = [
    "S1 t --as filtered --where `v > 0` --where-insert `v < 99` --where-update-old `w > 0` --where-update-new `w < 9` \
        --where-delete `id > 1` --where-change `IBMSNAP_OPERATION <> 'X'` --skip truncates --keep-purged --unfiltered-load",
    "S1 t --as shaped --columns id,v --rename v=amount --compute `twice=v * 2` --type twice=bigint --before-image v",
    "S1 t --as masked --compute `v=v - v` --rename v=hidden --on-change stop --lock",
    "S1 t --as swapped --rename v=spare --rename w=v --rename spare=w --key id,v",
    "S1 t --as stamped --kind point-in-time",
    "S1 t --as history --kind ccd --complete=false --condensed=false",
    "S1 t --as audited --kind audit",
    "S1 t --as totals --kind base-aggregate --columns w --aggregate `total=sum(v)` --every 10m",
    "S1 t --as takings --kind change-aggregate --aggregate `n=count(*)`",
    "S1 t --as polled --refresh-only --every 1h",
    "S1 t --as pooled --shared --compute `site=1` --key site,id",
    "S1 t --as disputed --on-conflict greatest:v",
    "S1 u* --new-tables",
    "S2 u --as staged --kind ccd",
];

pub fn add(suite: &mut Suite) {
    suite.add(SAME_BUT_DB2, every_option_survives_export_and_deploy);
    suite.add(BUT_DB2, odd_names_views_and_files_survive_too);
    suite.add(ALL, deploy_makes_it_so_once_and_drops_only_when_told);
    suite.add(SAME_ENGINE, revisions_are_shown_and_restored);
    suite.add(SAME_BUT_DB2, mistake_names_its_line_and_changes_nothing);
    suite.add(PG_TO_PG, one_file_makes_a_two_way_pair_and_a_cascade);
    suite.add(SQLITE_TO_SQLITE, files_are_read_as_editors_save_them);
    suite.add(PG_TO_PG, no_password_is_exported_kept_or_repeated);
}

fn write(rig: &Rig, text: impl AsRef<[u8]>) {
    fs::write(rig.cli.path("sets.toml"), text).unwrap();
}

fn member(table: &str, settings: &str) -> String {
    format!("[[set.member]]\ntable = \"{table}\"\n{settings}\n")
}

fn export(rig: &Rig) -> String {
    rig.cli.run("export").stdout
}

fn deploy(rig: &Rig, options: &str) -> String {
    format!("deploy sets.toml {options} {}", if rig.cli.allows_triggers() { "--triggers" } else { "" })
}

/// The rows that define the sets, so that an option that `export` forgets is noticed too.
fn stored(rig: &Rig) -> Vec<String> {
    let tables = ["capply_set", "capply_member", "ibmsnap_subs_membr", "ibmsnap_subs_cols", "ibmsnap_subs_stmts"];
    let queries = tables.map(|table| format!("SELECT * FROM {table}"));
    let timing =
        "SELECT set_name, activate, sleep_minutes, event_name, commit_count, max_synch_minutes, capture_schema,
        tgt_capture_schema FROM ibmsnap_subs_set";
    let mut rows: Vec<_> =
        queries.iter().map(String::as_str).chain([timing]).flat_map(|query| rig.target.lines(query)).collect();
    rows.sort();
    rows
}

fn every_option_survives_export_and_deploy(rig: &mut Rig) {
    rig.source.run(TABLES);
    for (name, options) in SETS {
        rig.cli.run(&format!("set create {name} --source SRC --target TGT {options}"));
    }
    MEMBERS.iter().for_each(|member| drop(rig.cli.run(&format!("member add {member}"))));
    rig.cli.run("member disable S1 stamped");
    rig.cli.run("set stop S3");
    if rig.target.is_postgres() {
        rig.cli.run("set alter S3 --lanes 4");
    }
    let (exported, rows) = (export(rig), stored(rig));
    write(rig, &exported);
    rig.cli.run("deploy sets.toml").mentions(&["nothing to change"]);
    // Worded otherwise, each member is drafted again, and must still be found the same.
    write(rig, exported.replace("\nas = \"", "\nas = \" "));
    rig.cli.run("deploy sets.toml").mentions(&["nothing to change"]);

    write(rig, &exported);
    rig.cli.run("remove TGT --yes");
    rig.cli.run("remove SRC --yes");
    for table in MEMBERS.iter().map(|member| member.split(' ').nth(3).unwrap_or("u")) {
        rig.target.run(&format!("DROP TABLE {table}"));
    }
    rig.cli.run("deploy sets.toml");
    assert_eq!(export(rig), exported);
    assert_eq!(stored(rig), rows);
    rig.cli.run("apply --once --qual CAPPLY");
    assert_eq!(rig.target.lines("SELECT id, amount, twice FROM shaped ORDER BY 1"), ["1|10|20", "2|20|40"]);
    assert_eq!(rig.target.lines("SELECT v, w FROM swapped ORDER BY 1"), ["1|10", "2|20"]);
}

fn odd_names_views_and_files_survive_too(rig: &mut Rig) {
    rig.source.run(
        r#"CREATE TABLE "Odd, *one"("Key" integer PRIMARY KEY, "a=b" integer, "größe ""x""" integer);
        CREATE TABLE keyless(n integer); CREATE VIEW seen AS SELECT n FROM keyless WHERE n > 0"#,
    );
    rig.cli = rig.cli.with_server("LAKE", "file:lake");
    rig.define(r#"`"Odd, *one"` --rename `"a=b"="c.d"` --compute `"e,f"="a=b" + 1` --before-image `"größe ""x"""`"#);
    rig.cli.run("member add S1 keyless seen");
    rig.cli.run("set create FILES --source SRC --target LAKE");
    rig.cli.run("member add FILES keyless");
    let (exported, rows) = (export(rig), stored(rig));
    write(rig, "# No sets.");
    rig.cli.run("deploy sets.toml --drop").mentions(&["- set S1", "- set FILES"]);
    write(rig, &exported);
    rig.cli.run("deploy sets.toml");
    assert_eq!((export(rig), stored(rig)), (exported, rows));
}

fn deploy_makes_it_so_once_and_drops_only_when_told(rig: &mut Rig) {
    rig.source.run(TABLES);
    write(rig, [HEAD, &member("t", ""), &member("u", "")].concat());
    let objects = (rig.source.objects(), rig.target.objects());
    rig.cli.run(&deploy(rig, "--dry-run")).mentions(&["+ set S1", "+ member", "dry run"]);
    assert_eq!((rig.source.objects(), rig.target.objects()), objects);
    rig.cli.run(&deploy(rig, ""));
    rig.catch_up();
    rig.change("INSERT INTO t VALUES (3, 30, 3)");
    rig.cli.run(&deploy(rig, "")).mentions(&["nothing to change"]);

    write(rig, [HEAD, "mode = \"ordered\"\n", &member("t", "where = \"v > 10\"")].concat());
    rig.cli.run(&deploy(rig, "")).mentions(&["+ mode = \"ordered\"", "loaded again", "kept member", "--drop"]);
    rig.catch_up();
    assert_eq!(rig.target.lines("SELECT id FROM t ORDER BY 1"), ["2", "3"]);
    assert_eq!(rig.target.count("ibmsnap_subs_membr"), 2);
    rig.cli.run(&deploy(rig, "--drop")).mentions(&["- member"]);
    assert_eq!((rig.target.count("ibmsnap_subs_membr"), rig.target.count("u")), (1, 1));
    rig.cli.run(&deploy(rig, "--drop")).mentions(&["nothing to change"]);
}

fn revisions_are_shown_and_restored(rig: &mut Rig) {
    rig.replicate_t();
    let first = export(rig);
    rig.cli.run("member alter S1 t --where `v > 10`");
    rig.catch_up();
    rig.target.run("UPDATE ibmsnap_subs_set SET activate = 0");
    rig.cli.run("set drop S1");
    let list: serde_json::Value = serde_json::from_str(&rig.cli.run("revision list --json").stdout).unwrap();
    let commands: Vec<_> =
        list.as_array().unwrap().iter().map(|revision| revision["command"].as_str().unwrap()).collect();
    assert_eq!(commands, ["replicate", "member alter", "(found)", "set drop"]);
    assert_eq!(rig.cli.run("revision show 1").stdout, first);
    rig.cli.run("revision show 2 --changes").mentions(&["~ member", "+ where = \"v > 10\""]);
    rig.cli.fails("revision show 9", &["no revision 9"]);
    rig.cli.fails("revision restore 1", &["revision 1", "already holds rows"]);
    rig.cli.run("revision restore 1 --replace");
    assert_eq!(export(rig), first);
    rig.catch_up();
    rig.change("INSERT INTO t VALUES (3, 3)");
    rig.cli.run("revision list").mentions(&["revision restore 1"]);
}

fn mistake_names_its_line_and_changes_nothing(rig: &mut Rig) {
    rig.source.run(TABLES);
    let objects = (rig.source.objects(), rig.target.objects());
    let second = HEAD.replace("S1", "S2");
    for (ending, words) in [
        (member("u", "wher = \"v > 1\""), ["line 10", "wher is no setting"]),
        (member("u", "kind = \"copi\""), ["line 10", "copi"]),
        (member("u", "where = v > 1"), ["line 10", "TOML"]),
        (member("u", "where = \"nothing > 1\""), ["line 8", "nothing"]),
        (member("u", "columns = [\"id\", \"nothing\"]"), ["line 8", "no column nothing"]),
        (member("nothing", ""), ["line 8", "no table nothing"]),
        (member("t", ""), ["line 8", "target of line 5"]),
        (HEAD.to_owned(), ["line 9", "two sets"]),
        (second.replace("TGT", "ELSEWHERE"), ["line 11", "ELSEWHERE"]),
        (second.clone() + "every = \"soon\"", ["line 12", "every"]),
        (second + &member("u", "as = \"t\""), ["line 12", "target of set S1"]),
    ] {
        write(rig, [HEAD, &member("t", ""), &ending].concat());
        rig.cli.fails("deploy sets.toml", &words);
    }
    assert_eq!((rig.source.objects(), rig.target.objects()), objects);
}

fn one_file_makes_a_two_way_pair_and_a_cascade(rig: &mut Rig) {
    rig.source.run(TABLES);
    let far = rig.target.sibling(rig.target.engine());
    rig.cli = rig.cli.with_server("FAR", &far.url());
    let onward = "[[set]]\nname = \"ONWARD\"\nsource = \"TGT\"\ntarget = \"FAR\"\n";
    let back = "[[set]]\nname = \"BACK\"\nsource = \"TGT\"\ntarget = \"SRC\"\nreverse-of = \"S1\"\n";
    write(rig, [onward, back, HEAD].map(|head| head.to_owned() + &member("t", "")).concat());
    rig.cli.run("deploy sets.toml");
    rig.cli.run("deploy sets.toml").mentions(&["nothing to change"]);
    let (programs, capture) = (rig.start(), rig.cli.spawn("capture TGT"));
    rig.source.run("INSERT INTO t VALUES (3, 30, 3)");
    rig.target.run("INSERT INTO t VALUES (4, 40, 4)");
    for database in [&rig.source, &rig.target, &far] {
        database.await_row("(SELECT count(*) AS n FROM t) counted WHERE n = 4");
    }
    capture.terminate();
    programs.stop();
    write(rig, export(rig));
    rig.cli.run("deploy sets.toml --drop").mentions(&["nothing to change"]);
}

fn files_are_read_as_editors_save_them(rig: &mut Rig) {
    rig.source.run(TABLES);
    let text = [HEAD, "on-error = \"skip-row\" # größer\n", &member("t", "")].concat();
    write(rig, &text);
    rig.cli.run("deploy sets.toml");
    for variant in [
        text.replace('\n', "\r\n").into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        format!("\u{feff}\n\n{}", text.replace('\n', " \t\n\n")).into_bytes(),
        text.to_uppercase().replace("ON-", "ON_").into_bytes(),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        write(rig, variant);
        rig.cli.run("deploy sets.toml --drop").mentions(&["nothing to change"]);
    }
    for (bytes, words) in [
        (text.chars().map(|c| c as u8).collect(), ["line 5", "UTF-8"]),
        (text.replace("\"S1\"", "“S1”").into_bytes(), ["line 2", "straight quotes"]),
        (b" \n".to_vec(), ["sets.toml", "empty"]),
        (vec![b' '; 17 << 20], ["sets.toml", "16 MB"]),
    ] {
        write(rig, bytes);
        rig.cli.fails("deploy sets.toml --drop", &words);
    }
}

fn no_password_is_exported_kept_or_repeated(rig: &mut Rig) {
    rig.source.run(TABLES);
    let url = rig.source.url_as("postgres:hunter2");
    rig.cli = rig.cli.with_server("SRC", &url);
    rig.define("t");
    rig.cli.run("export").mentions(&["source = \"SRC\""]);
    rig.cli.run("revision show 2").mentions(&["source = \"SRC\""]);
    for (wrong, line) in [
        (HEAD.replace("SRC", &url), "line 3"),
        (HEAD.replace("\"SRC\"", &url), "line 3"),
        (HEAD.replace("SRC", "host=db password=hunter2"), "line 3"),
        (HEAD.to_owned() + "password = \"hunter2\"", "line 5"),
    ] {
        write(rig, wrong);
        rig.cli.fails("deploy sets.toml", &[line]);
    }
    assert!(!rig.cli.output().contains("hunter2"));
}
