//! Errors, locks, lost connections and ordered faults.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use capply_tests::database::Database;
use capply_tests::db2::connection_string;
use capply_tests::poll::eventually;
use odbc_api::sys::{self, SqlReturn, StatementAttribute};

use crate::Len;
use crate::raw::{Connection, Statement, connect, failure, lines, open};

crate::in_both_widths!(
    errors_have_db2s_codes,
    lock_timeout_rolls_back,
    deadlock_has_one_victim,
    waits_are_cancelled,
    dropped_socket_rolls_back_during_a_wait,
    lost_host_is_a_communication_error,
    ordered_faults_strike_once,
);

/// A connection whose transaction has changed row `id`.
fn writer<L: Len>(connection: Connection, id: u8) -> Connection {
    connection.set_autocommit(false).unwrap();
    lines::<L>(&connection, &update(id));
    connection
}

fn update(id: u8) -> String {
    format!("UPDATE T SET V = 1 WHERE ID = {id}")
}

fn create_table(database: &Database) {
    database.run("CREATE TABLE t(id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 0), (2, 0)");
}

fn await_waiter(database: &Database) {
    eventually("a statement waits", || database.count("SYSCS_DIAG.LOCK_TABLE WHERE STATE = 'WAIT'") > 0);
}

fn errors_have_db2s_codes<L: Len>(database: &Database) {
    create_table(database);
    database.run("CREATE TABLE c(p integer REFERENCES t, s char(1)); INSERT INTO c VALUES (1, 'a')");
    let connection = connect::<L>(database);
    for (sql, expected) in [
        ("INSERT INTO T VALUES (1, 0)", "23505 -803"),
        ("INSERT INTO T VALUES (NULL, 0)", "23502 -407"),
        ("INSERT INTO C VALUES (9, 'a')", "23503 -530"),
        ("INSERT INTO C VALUES (1, 'ab')", "22001 -433"),
        ("DELETE FROM T", "23504 -532"),
        ("SELECT * FROM ASN.T", "42704 -204"),
        ("DROP TABLE X", "42704 -204"),
        ("DROP TRIGGER X", "42704 -204"),
        ("DROP SEQUENCE X RESTRICT", "42704 -204"),
        ("SELECT X FROM T", "42703 -206"),
        ("CREATE TABLE T(A INTEGER)", "42710 -601"),
    ] {
        assert_eq!(failure(&connection, sql), expected, "{sql}");
    }
}

fn lock_timeout_rolls_back<L: Len>(database: &Database) {
    create_table(database);
    let _holder = writer::<L>(connect::<L>(database), 1);
    let waiter = writer::<L>(connect::<L>(database), 2);
    lines::<L>(&waiter, "SET CURRENT LOCK TIMEOUT 0; SET SCHEMA SYSIBM");
    for sql in ["SELECT * FROM APP.T", "LOCK TABLE APP.T IN SHARE MODE"] {
        assert_eq!(failure(&waiter, sql), "40001 -911");
        assert_eq!(lines::<L>(&waiter, "SELECT V, CURRENT SCHEMA FROM APP.T WHERE ID = 2"), ["0|SYSIBM"]);
    }
}

fn deadlock_has_one_victim<L: Len>(database: &Database) {
    create_table(database);
    let writers = [(1, 2), (2, 1)].map(|(own, other)| (writer::<L>(connect::<L>(database), own), other));
    let threads = writers.map(|(connection, other)| {
        thread::spawn(move || {
            let mut statement = Statement::new(&connection);
            (statement.execute(&update(other)) == SqlReturn::ERROR).then(|| statement.state())
        })
    });
    let failures: Vec<_> = threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect();
    assert_eq!(failures, ["40001 -911"]);
}

fn waits_are_cancelled<L: Len>(database: &Database) {
    create_table(database);
    let _holder = writer::<L>(connect::<L>(database), 1);
    let connection = connect::<L>(database);
    let mut statement = Statement::new(&connection);
    let handle = statement.handle.0 as usize;
    thread::scope(|scope| {
        scope.spawn(|| {
            await_waiter(database);
            assert_eq!(unsafe { sys::SQLCancel(sys::HStmt(handle as sys::Pointer)) }, SqlReturn::SUCCESS);
        });
        assert_eq!((statement.execute(&update(1)), statement.state()), (SqlReturn::ERROR, "HY008 -952".into()));
    });
    statement.set(StatementAttribute::QueryTimeout, 1);
    let endless = "SELECT COUNT(*) FROM SYS.SYSCOLUMNS A, SYS.SYSCOLUMNS B, SYS.SYSCOLUMNS C, SYS.SYSCOLUMNS D";
    assert_eq!((statement.execute(endless), statement.state()), (SqlReturn::ERROR, "HYT00 -952".into()));
    statement.run(&update(2));
}

fn dropped_socket_rolls_back_during_a_wait<L: Len>(database: &Database) {
    create_table(database);
    let _holder = writer::<L>(connect::<L>(database), 1);
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = database.db2().url_through(relay.local_addr().unwrap().port(), L::WIDTH);
    let victim = thread::spawn(move || failure(&writer::<L>(open(&connection_string(&url)).unwrap(), 2), &update(1)));
    let ends = [relay.accept().unwrap().0, TcpStream::connect(("127.0.0.1", database.db2().port())).unwrap()];
    thread::scope(|scope| {
        for [mut from, mut to] in [[&ends[0], &ends[1]], [&ends[1], &ends[0]]] {
            scope.spawn(move || io::copy(from.by_ref(), &mut to));
        }
        await_waiter(database);
        ends.iter().for_each(|end| end.shutdown(Shutdown::Both).unwrap());
    });
    let dropped = Instant::now();
    assert_eq!(database.line("SELECT v FROM t WHERE id = 2"), "0");
    assert!(dropped.elapsed() < Duration::from_secs(10), "the wait ran its course");
    assert_eq!(victim.join().unwrap(), "08S01 -30081");
}

fn lost_host_is_a_communication_error<L: Len>(database: &Database) {
    let text = connection_string(&database.db2().url_with(L::WIDTH));
    let connection = open(&format!("pwd={{a;Port=1}}}}}};Unknown=x;{}", text.replace("UID=app", "uid={app}"))).unwrap();
    database.db2().disconnect_all();
    assert_eq!(failure(&connection, "VALUES 1"), "08S01 -30081");
    assert!(connection.is_dead().unwrap());
    assert!(open(&text.replace("DATABASE=", "DATABASE=no")).unwrap_err().to_string().contains("08004"));

    let rude = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = database.db2().url_through(rude.local_addr().unwrap().port(), L::WIDTH);
    thread::spawn(move || drop(rude.accept()));
    assert!(open(&connection_string(&url)).unwrap_err().to_string().contains("08001"));
}

fn ordered_faults_strike_once<L: Len>(database: &Database) {
    create_table(database);
    let db2 = database.db2();
    let connection = writer::<L>(connect::<L>(database), 1);
    db2.fail_next("^update .* = 2", "40001", -911);
    db2.fail_next_commit("57011", -964);
    database.transaction("UPDATE t SET v = 0 WHERE id = 2");
    assert_eq!(db2.pending_faults(), 2, "the harness is spared");
    assert_eq!(failure(&connection, &update(2)), "40001 -911");
    connection.commit().unwrap();
    lines::<L>(&connection, &update(2));
    assert!(connection.commit().unwrap_err().to_string().contains("57011"));
    assert_eq!((db2.pending_faults(), database.number("SELECT sum(v) FROM t")), (0, 0));

    db2.limit_log(2);
    lines::<L>(&connection, "UPDATE T SET V = 5");
    connection.commit().unwrap();
    lines::<L>(&connection, "UPDATE T SET V = 6");
    assert_eq!(failure(&connection, &update(1)), "57011 -964");
    assert_eq!(database.number("SELECT sum(v) FROM t"), 10);
}
