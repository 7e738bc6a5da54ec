//! Apply through psqlODBC, against a bare loop that binds the same rows as arrays and has nothing to read.

use capply_tests::database::Database;
use odbc_api::{ConnectionOptions, environment};

use crate::backlog::Track;
use crate::lab::{self, Lab, NO_BACKGROUND_WORK, Programs};
use crate::meter::Meter;
use crate::report::{Figures, Report};
use crate::settings::Settings;
use crate::workloads::ODBC;

const BARE: &str = "bare array loop";
const ARRAY_ROWS: usize = 5000;

pub fn run(settings: &Settings) {
    let lab = Lab::new(settings, NO_BACKGROUND_WORK);
    let track = Track::new(&lab, &ODBC, (ODBC.work)(ODBC.engines.0, settings.scaled(ODBC.size)));
    let (lane, bare) = (track.capply_lane("FIRST", &["*"]), track.targets(true).remove(0));
    let mut report = Report::new(
        &format!("{}: {} transactions of {} inserts", ODBC.name, track.work.transactions, track.work.rows_each),
        1,
    )
    .against(BARE);
    for round in 0..=settings.runs {
        [&track.source, &bare].iter().for_each(|database| database.run(&track.work.reset));
        lane.catch_up();
        lab::tidy(&lane.targets[0]);
        track.write_backlog(round);
        lane.cli.run("capture SRC --once");
        report.record(round, "capply Apply only", track.time(round, &lane.targets, || Programs::apply(&lane.cli)));
        report.record(
            round,
            BARE,
            insert(
                &lab,
                &bare,
                &track.source.lines("SELECT id, k, amount::text, stamp::text, flag::text, short, long FROM t"),
            ),
        );
        lab::verify(&track.source, &lane.targets[0]);
        assert_eq!(bare.count("t"), track.source.count("t"));
    }
    report.print();
}

fn insert(lab: &Lab, target: &Database, rows: &[String]) -> Figures {
    let url = target.odbc_url().replace(
        "odbc:Driver=PostgreSQL Unicode",
        &format!("Driver=/usr/lib/{}-linux-gnu/odbc/psqlodbcw.so", std::env::consts::ARCH),
    );
    lab.checkpoint();
    let meter = Meter::start(lab);
    let connection = environment().unwrap().connect_with_connection_string(&url, ConnectionOptions::default()).unwrap();
    connection.set_autocommit(false).unwrap();
    let insert = connection.prepare("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?)").unwrap();
    let mut array = insert.into_text_inserter(ARRAY_ROWS, [20, 12, 16, 32, 5, 32, 64]).unwrap();
    for rows in rows.chunks(ARRAY_ROWS) {
        array.clear();
        rows.iter().for_each(|row| array.append(row.split('|').map(|value| Some(value.as_bytes()))).unwrap());
        array.execute().unwrap();
    }
    connection.commit().unwrap();
    meter.throughput(rows.len() as u64, &Programs::default())
}
