//! What each released format has stored opens whole, and replication goes on from it.
//!
//! `CAPPLY_WRITE_FIXTURE=$PWD/tests/fixtures/format-N tests/run releases::written` makes a new format's files.
//! A released format's are never written again.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use capply_tests::database::Database;
use capply_tests::rig::Rig;
use capply_tests::server::tool;

use crate::choice::{T, WHERE_EU};
use crate::scenario::{PG_TO_PG, SQLITE_TO_SQLITE, Suite};

const FORMATS: [(&str, &str); 1] = [("format_1", concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1"))];

pub fn add(suite: &mut Suite) {
    for stage in [PG_TO_PG, SQLITE_TO_SQLITE] {
        suite.add(stage, written_now_goes_on);
        suite.add_each(stage, stored_goes_on, FORMATS);
    }
}

fn with_control(rig: &mut Rig) -> Database {
    let control = rig.target.sibling(rig.target.engine());
    rig.cli = rig.cli.with_server("CTL", &control.url()).with_control("CTL");
    control
}

fn file(folder: &Path, role: &str, database: &Database) -> PathBuf {
    folder.join(role).with_extension(database.pick("sql", "sqlite"))
}

/// It stops with a change put aside, one captured, and one not yet captured.
fn written_now_goes_on(rig: &mut Rig) {
    let control = with_control(rig);
    rig.source.run(T);
    rig.cli.run("set create S1 --source SRC --target TGT --on-error skip-row");
    for member in ["t", "t --as history --kind audit", &format!("t --as eu {WHERE_EU} --compute twice=v*2")] {
        rig.cli.run(&format!("member add S1 {member}"));
    }
    // The files will be older than any retention limit.
    rig.cli.run("set hold S1");
    rig.catch_up();
    rig.target.run("CREATE UNIQUE INDEX guard ON t(v)");
    rig.source.run("INSERT INTO t VALUES (5, 'eu', 10)");
    rig.sync();
    rig.target.run("DROP INDEX guard");
    rig.source.run("UPDATE t SET region = 'eu' WHERE id = 2");
    rig.capture();
    rig.source.run("DELETE FROM t WHERE id = 3");

    let definitions = rig.cli.run("export").stdout;
    if let Some(folder) = std::env::var_os("CAPPLY_WRITE_FIXTURE").map(PathBuf::from) {
        fs::create_dir_all(&folder).unwrap();
        for (role, database) in [("source", &rig.source), ("target", &rig.target), ("control", &control)] {
            save(database, &file(&folder, role, database));
        }
        fs::write(folder.join(rig.source.pick("postgres.toml", "sqlite.toml")), &definitions).unwrap();
    }
    go_on(rig, &definitions, false);
}

fn save(database: &Database, file: &Path) {
    if database.is_postgres() {
        let dump = Command::new(tool("pg_dump"))
            .args(["--inserts", "--no-owner", "--no-privileges", &database.url()])
            .output();
        let dump = String::from_utf8(dump.unwrap().stdout).unwrap();
        let is_sql = |line: &&str| !line.starts_with(['\\', '\n']) && !line.starts_with("--");
        fs::write(file, String::from_iter(dump.split_inclusive('\n').filter(is_sql))).unwrap();
    } else {
        database.back_up();
        fs::copy(database.file().with_extension("backup"), file).unwrap();
    }
}

fn stored_goes_on(rig: &mut Rig, folder: &str) {
    let (control, folder) = (with_control(rig), Path::new(folder));
    for (role, database) in [("source", &rig.source), ("target", &rig.target), ("control", &control)] {
        let stored = fs::read(file(folder, role, database)).unwrap();
        if database.is_postgres() {
            database.run(std::str::from_utf8(&stored).unwrap());
        } else {
            fs::write(database.file().with_extension("backup"), stored).unwrap();
            database.restore();
        }
    }
    let definitions = fs::read_to_string(folder.join(rig.source.pick("postgres.toml", "sqlite.toml"))).unwrap();
    go_on(rig, &definitions, rig.source.is_postgres());
}

/// A dump holds no replication slot, so there what was not captured is a gap.
fn go_on(rig: &Rig, definitions: &str, has_lost_its_log: bool) {
    let exported = rig.cli.run("export").stdout;
    fs::write(rig.cli.path("sets.toml"), definitions).unwrap();
    rig.cli.run("deploy sets.toml");
    assert_eq!(rig.cli.run("export").stdout, exported);

    rig.apply();
    rig.cli.run("errors retry");
    assert_eq!(rig.target.lines("SELECT id, twice FROM eu ORDER BY id"), ["1|20", "2|40", "3|60", "5|20"]);
    assert_eq!(rig.target.count("t"), 5);
    if has_lost_its_log {
        rig.cli.run("capture SRC --once --cold");
        rig.cli.run("reconcile");
        rig.cli.run("refresh SRC t --accept-gap");
    }
    rig.catch_up();
    rig.source.run("INSERT INTO t VALUES (6, 'us', 60)");
    rig.sync();
    rig.assert_table_equal("t");
    let history = rig.target.lines("SELECT ibmsnap_operation FROM history ORDER BY ibmsnap_commitseq").concat();
    assert_eq!(history, if has_lost_its_log { "IUGI" } else { "IUDI" });
    rig.cli.status().assert_clean();
}
