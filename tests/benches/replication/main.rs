//! capply against PostgreSQL's built-in logical replication, on the same servers and the same work.
//!
//! `cargo bench -p capply-tests [-- NAME...]` runs the parts whose names begin with a NAME; `-- --list` names them.
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `CAPPLY_BIN` | a release build | The executable |
//! | `CAPPLY_PG_BIN` | Debian's newest | PostgreSQL's bin folder |
//! | `CAPPLY_BENCH_RUNS` | 3 | Measured runs, after a warm-up |
//! | `CAPPLY_BENCH_SCALE` | 1 | Multiplies sizes |
//! | `CAPPLY_BENCH_STEADY_SECONDS` | 600 | Length of the steady run; its baselines and the idle run take 60 at most |
//! | `CAPPLY_BENCH_ONLY` | both | `built-in` or `capply` leaves out the other |

mod backlog;
mod built_in;
mod choice;
mod commands;
mod compare;
mod features;
mod lab;
mod latency;
mod live;
mod load;
mod meter;
mod mysql;
mod odbc;
mod report;
mod settings;
mod steady;
mod workloads;

use std::process::ExitCode;

use capply_tests::database::Engine;
use settings::Settings;

type Part = (&'static str, Box<dyn Fn(&Settings)>);

fn parts() -> Vec<Part> {
    let race = |workload: &'static workloads::Workload| -> Part {
        (workload.name, Box::new(|settings| backlog::run(settings, workload)))
    };
    let choice = |workload: &'static workloads::Workload| -> Part {
        (workload.name, Box::new(|settings| choice::run(settings, workload)))
    };
    let feature = |workload: &'static workloads::Workload| -> Part {
        (workload.name, Box::new(|settings| features::run(settings, workload)))
    };
    let others: [Part; 6] = [
        ("compare", Box::new(compare::run)),
        (workloads::ODBC.name, Box::new(odbc::run)),
        ("load", Box::new(load::run)),
        ("latency", Box::new(latency::run)),
        ("steady", Box::new(steady::under_pgbench)),
        ("idle", Box::new(steady::idle)),
    ];
    let mariadb: [Part; 3] = [
        ("mariadb-oltp", Box::new(mysql::oltp)),
        ("mariadb-load", Box::new(mysql::load)),
        ("mariadb-across", Box::new(mysql::across)),
    ];
    let commands: [Part; 4] = [
        ("commands-status", Box::new(commands::status_with_backlog)),
        ("commands-postgres", Box::new(|settings| commands::on_many_tables(settings, Engine::Postgres))),
        ("commands-sqlite", Box::new(|settings| commands::on_many_tables(settings, Engine::Sqlite))),
        ("commands-mariadb", Box::new(|settings| commands::on_many_tables(settings, Engine::MySql))),
    ];
    let headline = workloads::HEADLINE.iter().map(race).chain(others).chain(mariadb).chain(commands);
    headline
        .chain(workloads::CHOICES.iter().map(choice))
        .chain(workloads::FEATURES.iter().map(feature))
        .chain(workloads::SHAPES.iter().map(race))
        .collect()
}

fn main() -> ExitCode {
    let (flags, wanted): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    let mut parts = parts();
    let names = parts.iter().map(|(name, _)| *name).collect::<Vec<_>>();
    if flags.iter().any(|flag| flag == "--list") {
        println!("{}", names.join("\n"));
        return ExitCode::SUCCESS;
    }
    // `cargo test --all-targets` runs this program too, without the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return ExitCode::SUCCESS;
    }
    if let Some(unknown) = wanted.iter().find(|prefix| !names.iter().any(|name| name.starts_with(*prefix))) {
        eprintln!("error: no part is named {unknown}\nfix: choose from {}", names.join(", "));
        return ExitCode::from(2);
    }
    parts.retain(|(name, _)| wanted.is_empty() || wanted.iter().any(|prefix| name.starts_with(prefix)));
    let settings = Settings::from_environment();
    println!("{settings}");
    for (_, run) in parts {
        run(&settings);
    }
    ExitCode::SUCCESS
}
