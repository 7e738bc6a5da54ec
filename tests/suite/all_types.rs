//! Boundary and random values of each sort of type, through every pairing of the engines, by load and by change.
//! `CAPPLY_SEED` gives other values. Those that some engine cannot hold are for each engine's own scenarios.

use capply_tests::database::Database;
use capply_tests::rig::Rig;
use capply_tests::session::Cell;
use fastrand::Rng;

use crate::random_workload::seeded_random;
use crate::scenario::{EVERY_PAIRING, Suite};

const RANDOM_ROWS: usize = 40;

#[derive(Clone, Copy, Debug)]
enum Sort {
    Integer(u32),
    Decimal,
    Real,
    Double,
    Boolean,
    ShortText,
    LongText,
    Bytes,
    Date,
    Time,
    Timestamp,
}

use Sort::*;

const SORTS: [Sort; 13] = [
    Integer(16),
    Integer(32),
    Integer(64),
    Decimal,
    Real,
    Double,
    Boolean,
    ShortText,
    LongText,
    Bytes,
    Date,
    Time,
    Timestamp,
];

pub fn add(suite: &mut Suite) {
    suite.add(EVERY_PAIRING, load_and_stream_give_what_was_written);
}

impl Sort {
    fn declared(self, database: &Database) -> &'static str {
        match self {
            Integer(16) => "smallint",
            Integer(32) => "integer",
            Integer(_) => "bigint",
            // SQLite would round it.
            Decimal => database.pick4("numeric(31,9)", "text", "decimal(31,9)", "decimal(31,9)"),
            Real => database.pick4("real", "real", "real", "float"),
            Double => database.pick4("float8", "real", "double", "double"),
            Boolean => "boolean",
            ShortText => "varchar(40)",
            LongText => "text",
            Bytes => database.pick4("bytea", "blob", "bytea", "blob"),
            Date => "date",
            Time => "time",
            Timestamp => "timestamp",
        }
    }

    fn boundaries(self) -> Vec<String> {
        let listed = match self {
            Integer(bits) => {
                return [i64::MIN >> (64 - bits), i64::MAX >> (64 - bits), 0, -1]
                    .map(|number| number.to_string())
                    .into();
            }
            Decimal => {
                "9999999999999999999999.999999999|-9999999999999999999999.999999999|0.000000001|0|-0.5|1000000000"
            }
            Real => "16777216|-0.5|0|1.1754943508222875e-37|1.7014118346046923e38",
            Double => "1.7976931348623e308|-2.2250738585072014e-307|0.1|0.30000000000000004|9007199254740992|0",
            Boolean => "0|1",
            ShortText | LongText => "| |a  |NULL|\\N|\\|'|''\"|\t\r\n|%_?;--|é😀\u{ffff}|007|1e5",
            Bytes => "|00|ff|275c00|0d0a|2020",
            Date => "0001-01-01|9999-12-31|2020-02-29|1969-12-31",
            Time => "00:00:00|23:59:59",
            Timestamp => {
                "0001-01-01 00:00:00|9999-12-31 23:59:59.999999|1970-01-01 00:00:00.000001|2038-01-19 03:14:08"
            }
        };
        listed.split('|').map(str::to_owned).collect()
    }

    fn random(self, random: &mut Rng) -> String {
        let text = |random: &mut Rng, most| {
            let character = |random: &mut Rng| {
                if random.bool() { random.char(' '..='~') } else { random.char('\u{1}'..='\u{1ffff}') }
            };
            (0..random.usize(..most)).map(|_| character(random)).collect()
        };
        match self {
            Integer(bits) => (random.i64(..) >> random.u32(64 - bits..64)).to_string(),
            Decimal => format!("{}.{:09}", random.i64(..) >> random.u32(..64), random.u32(..1_000_000_000)),
            Real => format!("{:e}", f64::from((random.f32() - 0.5) * 10_f32.powi(random.i32(-25..25)))),
            Double => format!("{:e}", (random.f64() - 0.5) * 10_f64.powi(random.i32(-280..280))),
            Boolean => u8::from(random.bool()).to_string(),
            ShortText => text(random, 10),
            LongText => text(random, 600),
            Bytes => (0..random.usize(..300)).map(|_| format!("{:02x}", random.u8(..))).collect(),
            Date => format!("{}-{:02}-{:02}", random.u16(1600..=9999), random.u8(1..=12), random.u8(1..=28)),
            Time => format!("{:02}:{:02}:{:02}", random.u8(..24), random.u8(..60), random.u8(..60)),
            Timestamp => format!("{} {}.{:06}", Date.random(random), Time.random(random), random.u32(..1_000_000)),
        }
    }

    fn literal(self, value: &str, database: &Database) -> String {
        match self {
            Boolean => (value == "1").to_string(),
            Bytes => database.pick(format!("'\\x{value}'"), format!("X'{value}'")),
            Integer(_) | Real | Double => value.to_owned(),
            Decimal if database.is_derby() => value.to_owned(),
            _ => format!("'{}'", value.replace('\'', "''")),
        }
    }

    /// One spelling for each value, whichever type holds it.
    fn spelling(self, text: &str) -> String {
        match self {
            Real => format!("{:e}", text.parse::<f32>().unwrap()),
            Double => format!("{:e}", text.parse::<f64>().unwrap()),
            Decimal | Time | Timestamp if text.contains('.') => {
                text.trim_end_matches('0').trim_end_matches('.').to_owned()
            }
            _ => text.to_owned(),
        }
    }
}

type Values = Vec<Option<String>>;

fn rows(random: &mut Rng) -> Vec<Values> {
    let boundary_rows = SORTS.iter().map(|sort| sort.boundaries().len()).max().unwrap();
    let mut value = |row: usize, sort: Sort| match row < boundary_rows {
        true => sort.boundaries().get(row).cloned(),
        false => (random.u8(..10) > 0).then(|| sort.random(random)),
    };
    (0..boundary_rows + RANDOM_ROWS).map(|row| SORTS.iter().map(|&sort| value(row, sort)).collect()).collect()
}

#[track_caller]
fn assert_holds(rig: &Rig, ids: &str, expected: &[Values], seed: u64) {
    // MySQL prints only six digits of a FLOAT, and tells T from t.
    let (database, table) = (&rig.target, rig.source.fold("t"));
    let value = |(at, sort): (usize, &Sort)| {
        if matches!(sort, Real) && database.is_mysql() { format!("c{at} * 1e0") } else { format!("c{at}") }
    };
    let columns: Vec<_> = SORTS.iter().enumerate().map(value).collect();
    let actual =
        database.connect().rows(&format!("SELECT {} FROM {table} WHERE {ids} ORDER BY id", columns.join(", ")));
    assert_eq!(actual.len(), expected.len());
    for ((sort, cell), value) in actual.iter().zip(expected).flat_map(|(row, values)| SORTS.iter().zip(row).zip(values))
    {
        let found = (*cell != Cell::Null).then(|| sort.spelling(&cell.to_string()));
        assert_eq!(
            found,
            value.as_ref().map(|value| sort.spelling(value)),
            "{sort:?} where {ids} (CAPPLY_SEED={seed})"
        );
    }
}

fn load_and_stream_give_what_was_written(rig: &mut Rig) {
    let (seed, mut random) = seeded_random();
    let (rows, source) = (rows(&mut random), &rig.source);
    let write = |statement: &dyn Fn(usize, Vec<String>) -> String| {
        let literals = |row: &Values| {
            let literal = |(sort, value): (&Sort, &Option<String>)| {
                value.as_ref().map_or("NULL".into(), |value| sort.literal(value, source))
            };
            SORTS.iter().zip(row).map(literal).collect()
        };
        source.transaction(
            &rows.iter().enumerate().map(|(nth, row)| statement(nth, literals(row))).collect::<Vec<_>>().join(";"),
        );
    };
    let insert = |first: usize| {
        write(&|nth, literals| format!("INSERT INTO t VALUES ({}, {})", first + nth, literals.join(", ")))
    };
    let columns: Vec<_> =
        SORTS.iter().enumerate().map(|(at, sort)| format!("c{at} {}", sort.declared(source))).collect();
    source.run(&format!("CREATE TABLE t(id integer PRIMARY KEY, {})", columns.join(", ")));
    insert(0);
    rig.cli.run(&rig.replicate_command("--once"));
    assert_holds(rig, "id < 1000", &rows, seed);
    insert(1000);
    write(&|nth, literals| {
        let assignments: Vec<_> =
            literals.iter().enumerate().map(|(at, literal)| format!("c{at} = {literal}")).collect();
        format!("UPDATE t SET {} WHERE id = {}", assignments.join(", "), rows.len() - 1 - nth)
    });
    rig.sync();
    assert_holds(rig, "id >= 1000", &rows, seed);
    assert_holds(rig, "id < 1000", &rows.iter().rev().cloned().collect::<Vec<_>>(), seed);
    rig.cli.status().assert_clean();
}
