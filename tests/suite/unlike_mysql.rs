//! Where MySQL's pairings differ from those of a scenario's stage.

use capply_tests::database::Engine::{self, MySql, Postgres};

type Pairings = &'static [(Engine, Engine)];

const NONE: Pairings = &[];
const ALIKE: Pairings = &[(MySql, MySql)];
const WITH_POSTGRES: Pairings = &[(MySql, MySql), (MySql, Postgres), (Postgres, MySql)];

/// By the beginning of a scenario's name. The first that fits counts.
const EXCEPTIONS: &[(&str, Pairings)] = &[
    // These show what depends on both engines.
    ("chaos::books_always_balance", WITH_POSTGRES),
    ("commands::replicate_by_urls", WITH_POSTGRES),
    ("compare::damage_is_found", WITH_POSTGRES),
    ("first_load::created_table", WITH_POSTGRES),
    ("random_workload::in_batches", WITH_POSTGRES),
    ("random_choices::subset_equals", WITH_POSTGRES),
    ("folding::converges::keys_that_differ", WITH_POSTGRES),
    ("targets::foreign_keys_and_cascades", WITH_POSTGRES),
    ("values::awkward_names", WITH_POSTGRES),
    // Written for PostgreSQL's log, and as true of the binlog.
    ("followed_changes::while_the_programs_are_down::of_a_new_enum", NONE),
    ("followed_changes::while_the_programs_are_down::key_widened_by_a_cast", NONE),
    ("followed_changes::while_the_programs_are_down::several", NONE),
    ("followed_changes::while_the_programs_are_down::added_with_a_default", WITH_POSTGRES),
    ("followed_changes::while_the_programs_are_down", ALIKE),
    ("followed_changes::while_they_run::added_with_a_default", ALIKE),
    ("followed_changes::while_they_run::renamed", ALIKE),
    ("followed_changes::not_null_waits", ALIKE),
    ("followed_changes::renamed_table", ALIKE),
    ("followed_changes::dropped_", ALIKE),
    ("followed_changes::filters_and_masks", ALIKE),
    ("followed_changes::listed_columns", ALIKE),
    ("followed_changes::member_may", ALIKE),
    ("followed_changes::kill_between", ALIKE),
    // So are these of another engine's server.
    ("chaos::running_programs_outlive", ALIKE),
    ("lanes::random_changes", ALIKE),
    ("lanes::foreign_keys", ALIKE),
    ("rejected::transaction_is_put_aside_whole", &[(Postgres, MySql)]),
    ("standbys::apply_frozen", ALIKE),
    ("standbys::frozen", ALIKE),
    // Its `/` gives a fraction.
    ("history::audit_shows_nothing_outside", &[(Postgres, MySql)]),
    // Nothing silences a trigger, so such a target is refused.
    ("targets::triggers_are_silenced", NONE),
];

pub fn pairings(name: &str, usual: Pairings) -> Pairings {
    EXCEPTIONS.iter().find(|(beginning, _)| name.starts_with(beginning)).map_or(usual, |(_, pairings)| pairings)
}
