//! Drivers that others wrote: psqlODBC as a target, and IBM's as far as it goes without a server.

use capply_tests::database::series;
use capply_tests::rig::Rig;
use std::io::Read;
use std::net::TcpListener;
use std::process::Command;

use crate::scenario::{SQLITE_TO_SQLITE, Suite, TO_PG};

pub fn add(suite: &mut Suite) {
    suite.add(TO_PG.in_both_modes(), any_odbc_database_is_a_target_and_control_server);
    suite.add(TO_PG, odbc_database_is_no_source);
    suite.add_each(SQLITE_TO_SQLITE, ibms_driver_is_found_and_its_errors_are_told, [("plain", false), ("tls", true)]);
    suite.add(SQLITE_TO_SQLITE, missing_driver_is_explained);
    suite.add(SQLITE_TO_SQLITE, executable_needs_no_odbc_library);
}

fn any_odbc_database_is_a_target_and_control_server(rig: &mut Rig) {
    rig.cli = rig.cli.with_server("TGT", &rig.target.odbc_url());
    rig.cli.run("check TGT");
    let (bytes, long) = (rig.source.pick("bytea", "blob"), "€".repeat(50_000));
    rig.replicate(&format!(
        "CREATE TABLE t(id integer PRIMARY KEY, u integer UNIQUE, words text, data {bytes}, ratio double precision);
         CREATE TABLE k(a integer, b varchar(9)); INSERT INTO k VALUES (1, 'a'), (1, 'a'), (NULL, '');
         INSERT INTO t(id, u, words) SELECT i, i, '' FROM {}",
        series(1, 6000)
    ));
    rig.change(&format!(
        "UPDATE t SET words = '{long}', data = {}, ratio = 0.1 WHERE id = 1; DELETE FROM t WHERE id % 3 = 0;
         UPDATE t SET u = -1 WHERE id = 1; UPDATE t SET u = 1 WHERE id = 2; UPDATE t SET u = 2, id = 3 WHERE id = 1;
         UPDATE k SET b = 'b' WHERE a IS NULL; INSERT INTO k VALUES (1, 'a'); DELETE FROM k WHERE b = 'b'",
        rig.source.pick(r"'\x00ff'", "x'00ff'")
    ));
    rig.target.run("DELETE FROM t WHERE id = 4");
    rig.source.run("UPDATE t SET words = 'all'");
    rig.sync();
    rig.assert_equal();
    assert_eq!(rig.cli.status().members().map(|member| member["reworked"].as_u64().unwrap()).sum::<u64>(), 1);
    rig.cli.run("remove TGT --yes");
    assert!(!rig.target.objects().contains(&"asn".to_owned()));
}

fn odbc_database_is_no_source(rig: &mut Rig) {
    rig.cli
        .with_server("SRC", &rig.target.odbc_url())
        .fails("set create S1 --source SRC --target TGT", &["only be a target"]);
}

fn ibms_driver_is_found_and_its_errors_are_told(rig: &mut Rig, with_tls: bool) {
    const TLS_HANDSHAKE: u8 = 0x16;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "db2://app:hunter2@{}/SAMPLE{}",
        listener.local_addr().unwrap(),
        if with_tls { "?Security=SSL" } else { "" }
    );
    let (sender, first_bytes) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut byte = [0];
            sender.send(stream.read_exact(&mut byte).ok().map(|()| byte[0])).ok();
        }
    });
    let home = std::env::var("CAPPLY_IBM_DRIVER").expect("CAPPLY_IBM_DRIVER is not set: use tests/run");
    rig.cli.with("IBM_DB_HOME", &home).fails(&format!("check {url}"), &["SQL30081N"]);
    assert_eq!(first_bytes.try_recv().unwrap().unwrap() == TLS_HANDSHAKE, with_tls);
    assert!(!rig.cli.output().contains("hunter2"));
}

fn missing_driver_is_explained(rig: &mut Rig) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("db2://app@{}/SAMPLE", listener.local_addr().unwrap());
    rig.cli.fails(
        &format!("check {url}?driver={}", rig.cli.path("libdb2.so").display()),
        &["libdb2.so", "install the driver"],
    );
    for options in [":user=app;password=hunter2;", "?Security=SSL;PWD=hunter2"] {
        rig.cli.attempt(&format!("check {url}{options}")).exits_with(2);
    }
    rig.cli.fails("check `odbc:Driver={No Such};PWD=hunter2`", &["No Such", "install the driver"]);
    assert!(!rig.cli.output().contains("hunter2"));
}

fn executable_needs_no_odbc_library(_: &mut Rig) {
    let libraries = Command::new("ldd").arg(std::env::var("CAPPLY_BIN").unwrap()).output().unwrap().stdout;
    let libraries = String::from_utf8(libraries).unwrap();
    assert!(libraries.contains("libc.so") && !libraries.contains("odbc") && !libraries.contains("ltdl"), "{libraries}");
}
