//! The backlogs: their tables, their transactions, and the setting that they are replicated in.

use capply_tests::bank;
use capply_tests::database::Engine::{self, Postgres, Sqlite};
use capply_tests::database::series;

/// The SQL of a workload at one size.
#[derive(Default)]
pub struct Work {
    /// Tables and first rows. It must give the same rows each time, as it also fills built-in's target.
    pub schema: String,
    /// Undoes a backlog before the next is written, where it cannot simply be repeated.
    pub reset: String,
    pub transactions: u64,
    /// `:n` is the transaction's number, from 1. `:stride` is a prime that differs from round to round.
    pub transaction: String,
    pub rows_each: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sizes {
    Fixed,
    /// One run with no warm-up, where only memory is of interest.
    SingleRun,
    AlsoTenfold,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Distant {
    Neither,
    Source,
    Target,
}

pub struct Workload {
    pub name: &'static str,
    pub work: fn(Engine, u64) -> Work,
    pub size: u64,
    pub sizes: Sizes,
    pub engines: (Engine, Engine),
    pub mode: &'static str,
    pub sets: usize,
    /// Which side is 20 ms away.
    pub distant: Distant,
    /// Whether capply's target tables exist beforehand, with the source's foreign keys.
    pub premade_target: bool,
    pub has_built_in: bool,
    pub by_triggers: bool,
    /// Whether capply reaches its PostgreSQL target through psqlODBC.
    pub through_odbc: bool,
}

const fn headline(name: &'static str, work: fn(Engine, u64) -> Work, size: u64) -> Workload {
    Workload {
        name,
        work,
        size,
        sizes: Sizes::Fixed,
        engines: (Postgres, Postgres),
        mode: "merge",
        sets: 1,
        distant: Distant::Neither,
        premade_target: false,
        has_built_in: true,
        by_triggers: false,
        through_odbc: false,
    }
}

const fn shape(name: &'static str, work: fn(Engine, u64) -> Work, size: u64) -> Workload {
    Workload { sizes: Sizes::AlsoTenfold, ..headline(name, work, size) }
}

const fn memory(name: &'static str, work: fn(Engine, u64) -> Work, size: u64) -> Workload {
    Workload { sizes: Sizes::SingleRun, has_built_in: false, ..headline(name, work, size) }
}

const fn pairing(name: &'static str, engines: (Engine, Engine)) -> Workload {
    Workload { engines, has_built_in: false, ..shape(name, oltp, 3000) }
}

pub const HEADLINE: &[Workload] = &[
    headline("oltp", oltp, 100_000),
    headline("bulk", bulk, 1000),
    headline("scattered", |_, size| scattered("flag = NOT flag", size), 50_000),
    Workload { by_triggers: true, ..headline("triggers-oltp", oltp, 100_000) },
    memory("memory-transaction", one_transaction, 10_000_000),
    memory("memory-values", megabyte_values, 100),
];

/// Smaller than the headline's, as each choice has a source and two targets of its own.
pub const CHOICES: &[Workload] = &[
    headline("choice-bulk", bulk, 500),
    headline("choice-scattered", |_, size| scattered("flag = NOT flag", size), 25_000),
];

pub const FEATURES: &[Workload] = &[
    headline("features-bulk", bulk, 500),
    headline("features-scattered", |_, size| scattered("flag = NOT flag", size), 25_000),
    headline("features-lanes", bulk, 5),
];

pub const ODBC: Workload = Workload { through_odbc: true, premade_target: true, ..headline("odbc-bulk", bulk, 200) };

pub const SHAPES: &[Workload] = &[
    shape("shape-many-tables", many_tables, 100),
    shape("shape-wide", wide, 200),
    shape("shape-uuid-key", |_, size| keyed("id uuid", "id", "md5(CAST(# AS text))::uuid", size), 2000),
    shape("shape-text-key", |_, size| keyed("id text", "id", "'customer/' || md5(CAST(# AS text))", size), 2000),
    shape(
        "shape-composite-key",
        |_, size| keyed("a int, b text", "a, b", "(#) % 100, CAST((#) / 100 AS text)", size),
        2000,
    ),
    shape("shape-indexed-updates", |_, size| scattered("k = k + 1", size), 5000),
    shape("shape-mass-delete", mass_delete, 50_000),
    // Built-in replication scans the table once for each row.
    Workload { has_built_in: false, ..shape("shape-keyless", keyless, 100_000) },
    Workload { premade_target: true, ..shape("shape-constraints", constraints, 3000) },
    Workload { mode: "ordered", ..shape("shape-ordered", oltp, 3000) },
    pairing("shape-pg-to-sqlite", (Postgres, Sqlite)),
    pairing("shape-sqlite-to-pg", (Sqlite, Postgres)),
    pairing("shape-sqlite-to-sqlite", (Sqlite, Sqlite)),
    Workload { sets: 10, ..shape("shape-ten-sets", oltp, 1000) },
    Workload { distant: Distant::Source, ..shape("shape-distant-source", oltp, 3000) },
    Workload { distant: Distant::Target, ..shape("shape-distant-target", oltp, 3000) },
];

const COLUMNS: &str = "k int, amount numeric(12,2), stamp timestamptz, flag boolean, short text, long text";
pub const INDEX_ON_K: &str = "CREATE INDEX t_k ON t(k)";

pub fn create_t() -> String {
    format!("CREATE TABLE t(id bigint PRIMARY KEY, {COLUMNS})")
}

/// Inserts the rows of `t` that follow `offset`, an SQL expression.
pub fn fill_t(offset: &str, rows: u64) -> String {
    format!(
        "INSERT INTO t SELECT id, id * 7919 % 100003, id % 100000 / 100.0,
         to_timestamp(1700000000 + id), id % 2 = 0, hash, hash || hash
         FROM (SELECT id, md5(id::text) AS hash
         FROM generate_series({offset} + 1::bigint, {offset} + {rows}) id OFFSET 0) ids"
    )
}

/// `count` different numbers from 1 to `rows` for this transaction, as SQL expressions.
fn scatter(count: u64, rows: u64) -> Vec<String> {
    (0..count).map(|at| format!("(:n * {count} + {at}) * CAST(:stride AS bigint) % {rows} + 1")).collect()
}

pub fn bank_schema(engine: Engine, accounts: u64) -> String {
    let key = if engine == Postgres { "hid bigserial PRIMARY KEY," } else { "hid integer PRIMARY KEY," };
    bank::schema(10, accounts, key)
}

/// pgbench's tpcb-like transaction. The full size is its scale 10.
fn oltp(engine: Engine, transactions: u64) -> Work {
    let accounts = transactions * 10;
    Work {
        schema: bank_schema(engine, accounts),
        transactions,
        transaction: bank::transfer(
            &scatter(1, accounts)[0],
            ":n * 37 % 100 + 1",
            ":n % 10 + 1",
            "(:n % 5000 * 2 - 4999)",
        ),
        rows_each: 4,
        ..Work::default()
    }
}

fn inserts(transactions: u64, rows_each: u64) -> Work {
    let transaction = fill_t(&format!("(:n - 1) * {rows_each}"), rows_each);
    Work { schema: create_t(), reset: "TRUNCATE t".into(), transactions, transaction, rows_each }
}

fn bulk(_: Engine, transactions: u64) -> Work {
    inserts(transactions, 1000)
}

fn one_transaction(_: Engine, rows: u64) -> Work {
    inserts(1, rows)
}

/// `assignment` sets the second of the two columns.
fn scattered(assignment: &str, transactions: u64) -> Work {
    let rows = transactions * 20;
    Work {
        schema: format!("{}; {}; {INDEX_ON_K}", create_t(), fill_t("0", rows)),
        transactions,
        transaction: format!(
            "UPDATE t SET amount = amount + 1, {assignment} WHERE id IN ({})",
            scatter(10, rows).join(", ")
        ),
        rows_each: 10,
        ..Work::default()
    }
}

fn megabyte_values(_: Engine, values: u64) -> Work {
    Work {
        schema: "CREATE TABLE t(id int PRIMARY KEY, value text); ALTER TABLE t ALTER value SET STORAGE EXTERNAL".into(),
        transactions: 1,
        transaction: format!("INSERT INTO t SELECT i, repeat(md5(i::text), 32768) FROM {}", series(1, values)),
        rows_each: values,
        ..Work::default()
    }
}

/// The bank's four tables are busy, and the rest are idle.
fn many_tables(engine: Engine, tables: u64) -> Work {
    let busy = oltp(engine, tables * 30);
    let idle: String = (4..tables).map(|at| format!("CREATE TABLE idle{at}(id int PRIMARY KEY, v text);")).collect();
    Work { schema: idle + &busy.schema, ..busy }
}

fn wide(_: Engine, transactions: u64) -> Work {
    let list = |pair: &str| (0..100).map(|at| pair.replace('#', &at.to_string())).collect::<Vec<_>>().join(", ");
    Work {
        schema: format!("CREATE TABLE t(id int PRIMARY KEY, {})", list("n# int, s# text")),
        reset: "TRUNCATE t".into(),
        transactions,
        transaction: format!(
            "INSERT INTO t SELECT :n * 10 + i, {} FROM {};
             UPDATE t SET n0 = -1 WHERE id BETWEEN :n * 5 + 6 AND :n * 5 + 15",
            list("i + #, 'value ' || #"),
            series(1, 10)
        ),
        rows_each: 20,
    }
}

/// Scattered updates by another kind of key. `#` in `key_value` is the row's number.
fn keyed(key_columns: &str, key: &str, key_value: &str, transactions: u64) -> Work {
    let rows = transactions * 20;
    let update = |row: &String| format!("UPDATE t SET v = v + 1 WHERE ({key}) = ({})", key_value.replace('#', row));
    Work {
        schema: format!(
            "CREATE TABLE t({key_columns}, v int, note text, PRIMARY KEY ({key}));
             INSERT INTO t SELECT {}, 0, md5(i::text) FROM {}",
            key_value.replace('#', "i"),
            series(1, rows)
        ),
        transactions,
        transaction: scatter(10, rows).iter().map(update).collect::<Vec<_>>().join("; "),
        rows_each: 10,
        ..Work::default()
    }
}

fn mass_delete(_: Engine, rows: u64) -> Work {
    Work {
        schema: create_t(),
        reset: fill_t("0", rows),
        transactions: 1,
        transaction: "DELETE FROM t".into(),
        rows_each: rows,
    }
}

/// With no index on the source for a created target to inherit.
fn keyless(_: Engine, rows: u64) -> Work {
    Work {
        schema: format!("CREATE TABLE t(id bigint, {COLUMNS}); {}", fill_t("0", rows)),
        transactions: 20,
        transaction: "UPDATE t SET k = k + 1 WHERE id % 200 = :n * 7".into(),
        rows_each: rows / 200,
        ..Work::default()
    }
}

/// Each transaction adds a parent with children, and hands a unique value on from the parent before.
fn constraints(_: Engine, transactions: u64) -> Work {
    Work {
        schema: "CREATE TABLE parent(id int PRIMARY KEY, code text UNIQUE, rank int UNIQUE);
                 CREATE TABLE child(id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE, line int,
                     UNIQUE (parent, line))"
            .into(),
        reset: "TRUNCATE parent, child; INSERT INTO parent VALUES (0, '', 0)".into(),
        transactions,
        transaction: format!(
            "UPDATE parent SET rank = :n WHERE id = :n - 1; INSERT INTO parent VALUES (:n, md5(CAST(:n AS text)), 0);
             INSERT INTO child SELECT :n * 4 + i, :n, i FROM {}",
            series(1, 4)
        ),
        rows_each: 6,
    }
}
