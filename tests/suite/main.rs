//! The scenario suite. Each scenario is written once and runs, through the executable, on each pairing it applies to.

mod scenario;

mod chaos;
mod commands;
mod control_tables;
mod crashes;
mod first_load;
mod folding;
mod gaps;
mod harness;
mod load_handoff;
mod postgres_source;
mod postgres_types;
mod pruning;
mod random_workload;
mod refusals;
mod security;
mod shape_changes;
mod sqlite_source;
mod standbys;
mod targets;
mod topology;
mod values;

use std::process::ExitCode;

use capply_tests::server::Server;

fn main() -> ExitCode {
    let mut suite = scenario::Suite::default();
    // The slowest come first, so that no thread is left working alone at the end.
    for add in [
        chaos::add,
        standbys::add,
        harness::add,
        commands::add,
        control_tables::add,
        crashes::add,
        first_load::add,
        folding::add,
        gaps::add,
        load_handoff::add,
        postgres_source::add,
        postgres_types::add,
        pruning::add,
        random_workload::add,
        refusals::add,
        security::add,
        shape_changes::add,
        sqlite_source::add,
        targets::add,
        topology::add,
        values::add,
    ] {
        add(&mut suite);
    }
    let conclusion = suite.run();
    Server::stop_pool();
    conclusion.exit_code()
}
