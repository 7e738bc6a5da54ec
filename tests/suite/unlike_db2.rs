//! The scenarios for all engines that have no meaning with Db2 at one end, or that Derby cannot show.

use capply_tests::database::Engine::{self, Derby};

#[derive(Clone, Copy)]
enum End {
    Source,
    Target,
}

use End::{Source, Target};

const LEFT_OUT: &[(&str, End)] = &[
    // Db2 cascades no update.
    ("targets::foreign_keys_and_cascades", Source),
    // Db2 cannot silence triggers or cascades, so such a target is refused.
    ("targets::foreign_keys_and_cascades", Target),
    ("targets::triggers_are_silenced", Target),
    // Db2 takes no writes after DROP NOT NULL until the table is reorganised, so that is left to the user.
    ("member_changes::dropped_columns_stay_on_the_target", Target),
    // Trailing blanks do not tell keys apart.
    ("folding::converges::keys_that_differ_in_case_or_blanks", Source),
    ("folding::converges::keys_that_differ_in_case_or_blanks", Target),
    // Derby cannot name one of several equal rows.
    ("folding::converges::keyless_duplicates", Source),
    // It refuses to rename a column that a trigger reads.
    ("shape_changes::stops_the_set::column_renamed", Source),
    // Its readers wait for a writer.
    ("first_load::refresh_reloads_one_member_and_never_shows_it_empty", Target),
];

pub fn is_left_out(name: &str, (source, target): (Engine, Engine)) -> bool {
    LEFT_OUT.iter().any(|&(scenario, end)| scenario == name && [source, target][end as usize] == Derby)
}
