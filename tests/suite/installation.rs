//! What a host needs beside the executable: completions, man pages, units, and passwords kept out of URLs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use capply_tests::rig::Rig;

use crate::scenario::{DB2_TO_DB2, PG_TO_PG, SQLITE_TO_SQLITE, Suite};

const UNITS: [&str; 2] = [
    include_str!("../../admin/release/capply-capture@.service"),
    include_str!("../../admin/release/capply-apply.service"),
];
const PASSWORD: &str = "hunter2 ;}@x";

pub fn add(suite: &mut Suite) {
    suite.add(SQLITE_TO_SQLITE, completions_and_man_pages);
    suite.add(SQLITE_TO_SQLITE, commands_of_the_units_replicate);
    suite.add(SQLITE_TO_SQLITE, exposed_servers_file_is_pointed_out);
    suite.add_each(PG_TO_PG, password_is_kept_apart, [("native", false), ("odbc", true)]);
    suite.add(DB2_TO_DB2, db2_reads_its_password_file);
}

fn completions_and_man_pages(rig: &mut Rig) {
    for shell in ["bash", "zsh", "fish"] {
        rig.cli.run(&format!("completions {shell}")).mentions(&["cutover", "capture-schema"]);
    }
    rig.cli.run("man-pages man");
    for page in ["capply.1", "capply-apply.1", "capply-set-create.1"] {
        assert!(fs::read_to_string(rig.cli.path("man").join(page)).unwrap().contains(".SH SYNOPSIS"));
    }
    rig.cli.fails("man-pages man/capply.1", &["cannot write"]);
}

fn commands_of_the_units_replicate(rig: &mut Rig) {
    rig.replicate_t();
    let programs = UNITS.map(|unit| {
        let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")?.split_once(' ')).unwrap().1;
        rig.cli.spawn(&command.replace("%i", "SRC").replace("$APPLY_OPTIONS", ""))
    });
    rig.source.run("INSERT INTO t VALUES (3, 30)");
    rig.await_recovery();
    programs.into_iter().for_each(|program| drop(program.terminate()));
}

fn exposed_servers_file_is_pointed_out(rig: &mut Rig) {
    for (url, mode, is_exposed) in [
        ("postgres://u:secret@h/d", 0o600, false),
        ("postgres://u:secret@h/d", 0o644, true),
        ("db2://u:secret@h/d", 0o640, true),
        ("odbc:DSN=d;PWD=secret", 0o644, true),
        ("db2://u@h/d?password_file=/p", 0o644, false),
        ("postgres://u@h/d", 0o666, true),
    ] {
        fs::write(rig.cli.servers_file(), format!("[servers]\nA = \"{url}\"")).unwrap();
        fs::set_permissions(rig.cli.servers_file(), Permissions::from_mode(mode)).unwrap();
        assert_eq!(rig.cli.run("server list").stderr.contains("chmod 600"), is_exposed, "{url} with {mode:o}");
    }
}

fn password_is_kept_apart(rig: &mut Rig, is_odbc: bool) {
    let role = &rig.target.name;
    rig.target.run(&format!("CREATE ROLE {role} LOGIN SUPERUSER PASSWORD '{PASSWORD}'"));
    let url = match is_odbc {
        true => rig.target.odbc_url().replace("UID=postgres", &format!("UID={role};")),
        false => rig.target.url_as(role) + "?",
    };
    let by_variable = rig.cli.with_server("TGT", &format!("{url}password_env=SECRET"));
    by_variable.fails("init TGT", &["SECRET"]);
    by_variable.with("SECRET", PASSWORD).run("init TGT");

    let (cli, file) = (rig.cli.without_environment().with_server("SRC", &rig.source.url()), rig.cli.path("secret"));
    cli.run(&format!("server add TGT `{url}password_file={}`", file.display()));
    cli.fails("init TGT", &["password file"]);
    fs::write(&file, "wrong\n").unwrap();
    assert!(!cli.attempt("init TGT").status.success());
    fs::write(&file, format!("{PASSWORD}\n")).unwrap();
    rig.cli = cli.with_control("TGT");
    rig.replicate_t();
    assert!(!(rig.cli.output() + &fs::read_to_string(rig.cli.servers_file()).unwrap()).contains("hunter2"));
}

/// The stand-in takes any password, so this shows only that the file is read.
fn db2_reads_its_password_file(rig: &mut Rig) {
    let url = rig.target.url();
    let cli =
        rig.cli.with_server("TGT", &format!("{url}{}password_file=secret", if url.contains('?') { '&' } else { '?' }));
    cli.fails("init TGT", &["password file"]);
}
