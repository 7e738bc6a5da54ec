use super::{Except, SetName, Triggers};
use capply_sql::control::subscription::{OnChange, TargetKind};
use capply_sql::data::{Operation, Position};
use clap::{Args, Subcommand, ValueEnum};
use jiff::SignedDuration;

#[derive(Subcommand)]
pub enum MemberCommand {
    /// Add tables or views to a set, registering them and creating their targets if need be
    Add {
        #[command(flatten)]
        set: SetName,
        #[arg(required = true, value_name = "TABLE")]
        tables: Vec<String>,
        #[command(flatten)]
        except: Except,
        /// The target table
        #[arg(long = "as", value_name = "NAME")]
        target: Option<String>,
        /// Replace the rows that the target holds; brings an existing member into line with its source
        #[arg(long)]
        replace: bool,
        /// Take the target's rows as a true copy, and apply the changes from now on
        #[arg(long, conflicts_with_all = ["replace", "refresh_only"])]
        no_load: bool,
        /// With --no-load: the source's position at which the copy was taken
        #[arg(long, requires = "no_load", value_parser = position)]
        position: Option<Position>,
        /// Begin a load that you do by other means, and end with `capply load finish`
        #[arg(long, conflicts_with_all = ["replace", "no_load", "refresh_only"])]
        external_load: bool,
        /// Also add the tables that come to match these patterns later
        #[arg(long, conflicts_with_all = ["target", "no_load", "external_load"])]
        new_tables: bool,
        #[command(flatten)]
        triggers: Triggers,
        #[command(flatten)]
        choices: Choices,
    },
    /// Change which rows and columns members carry; an empty value clears an option
    Alter {
        #[command(flatten)]
        set: SetName,
        /// The source's or the target's name
        #[arg(required = true, value_name = "TABLE")]
        tables: Vec<String>,
        /// Leave the target's rows as they are, and change only what is applied from now on
        #[arg(long)]
        no_load: bool,
        #[command(flatten)]
        choices: Choices,
    },
    /// Have the set go on without these members, until they are refreshed
    Disable(Members),
    /// Take tables out of a set; their targets stay
    Drop(Members),
}

#[derive(Subcommand)]
pub enum LoadCommand {
    /// Stop the set, and have the source keep every change while you fill these members' targets
    Begin(Members),
    /// Say that the targets are filled; the set then applies the changes since the beginning
    Finish(Members),
}

#[derive(Args)]
pub struct Members {
    #[command(flatten)]
    pub set: SetName,
    /// The source's or the target's name
    #[arg(required = true, value_name = "TABLE")]
    pub tables: Vec<String>,
}

pub(super) fn position(text: &str) -> Result<Position, &'static str> {
    Position::parse(text).ok_or("write it as `capply status` does, or as 20 or 32 hexadecimal digits")
}

#[derive(Args, Default, PartialEq)]
pub struct Choices {
    /// Print the target's DDL, and change nothing
    #[arg(long)]
    pub script: bool,
    /// Load it again and again instead of capturing it
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub refresh_only: Option<bool>,
    /// The time between the loads of a refresh-only member [default: 5m]
    #[arg(long)]
    pub every: Option<SignedDuration>,

    /// Let a load hold up the writers of a table without a key, where the source has no snapshots
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub lock: Option<bool>,

    /// What to do when the source table changes; drop also follows dropped columns [default: follow]
    #[arg(long, value_parser = OnChange::WORDS)]
    pub on_change: Option<String>,

    /// Look for conflicts: source-wins, target-wins, greatest:COLUMN, least:COLUMN, latest-commit, add:COLUMN,..., sql:CONDITION or reject
    #[arg(long, value_name = "RULE")]
    pub on_conflict: Option<String>,
    /// Let members of other sets fill the same target table; each keeps to its own rows
    #[arg(long)]
    pub shared: bool,
    /// What the target holds [default: copy; for files, ccd --condensed=false]
    #[arg(long, value_parser = TargetKind::WORDS, help_heading = "Kind")]
    pub kind: Option<String>,
    /// Whether a CCD table starts with the source's rows [default: true]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", help_heading = "Kind")]
    pub complete: Option<bool>,
    /// Whether a CCD table has only the last change to each key [default: true]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", help_heading = "Kind")]
    pub condensed: Option<bool>,
    /// A column of an aggregate target, whose rows are grouped by --columns and --compute
    #[arg(long, value_name = "NAME=SQL", help_heading = "Kind")]
    pub aggregate: Vec<String>,
    /// The subset: a row updated into it is inserted, and one updated out of it is deleted
    #[arg(long = "where", value_name = "SQL", help_heading = "Rows", allow_hyphen_values = true)]
    pub subset: Option<String>,
    /// Drop the inserts that fail this
    #[arg(long, value_name = "SQL", help_heading = "Rows", allow_hyphen_values = true)]
    pub where_insert: Option<String>,
    /// Drop the updates whose old row fails this
    #[arg(long, value_name = "SQL", help_heading = "Rows", allow_hyphen_values = true)]
    pub where_update_old: Option<String>,
    /// Drop the updates whose new row fails this
    #[arg(long, value_name = "SQL", help_heading = "Rows", allow_hyphen_values = true)]
    pub where_update_new: Option<String>,
    /// Drop the deletes that fail this
    #[arg(long, value_name = "SQL", help_heading = "Rows", allow_hyphen_values = true)]
    pub where_delete: Option<String>,
    /// Drop the changes that fail this condition on the columns of the CD and UOW tables
    #[arg(long, value_name = "SQL", help_heading = "Rows", allow_hyphen_values = true)]
    pub where_change: Option<String>,
    /// Drop all changes of these kinds
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', ignore_case = true, help_heading = "Rows")]
    pub skip: Option<Vec<Skipped>>,
    /// Keep the rows that a transaction removes under a PURGE signal
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    #[arg(help_heading = "Rows")]
    pub keep_purged: Option<bool>,
    /// Have a load ignore --where and --where-insert
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    #[arg(help_heading = "Rows")]
    pub unfiltered_load: Option<bool>,

    /// Carry only these source columns
    #[arg(long, value_name = "COLUMN,...", help_heading = "Columns")]
    pub columns: Option<String>,
    /// Give a column another name on the target
    #[arg(long, value_name = "COLUMN=NAME", help_heading = "Columns")]
    pub rename: Vec<String>,
    /// Add a column that the source computes, or mask one by its name
    #[arg(long, value_name = "NAME=SQL", help_heading = "Columns")]
    pub compute: Vec<String>,
    /// Add the value that each of these had before the row's last update
    #[arg(long, value_name = "COLUMN,...", help_heading = "Columns")]
    pub before_image: Vec<String>,
    /// Find target rows by these columns
    #[arg(long, value_name = "COLUMN,...", help_heading = "Columns")]
    pub key: Option<String>,
    /// The target's type for a column that is to be created
    #[arg(long = "type", value_name = "NAME=TYPE", help_heading = "Columns")]
    pub types: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Skipped {
    #[value(alias = "insert")]
    Inserts,
    #[value(alias = "update")]
    Updates,
    #[value(alias = "delete")]
    Deletes,
    #[value(alias = "truncate")]
    Truncates,
    #[value(name = "none", alias = "")]
    Nothing,
}

impl Skipped {
    pub fn operation(self) -> Option<Operation> {
        [Operation::Insert, Operation::Update, Operation::Delete, Operation::Truncate].get(self as usize).copied()
    }
}

impl Choices {
    /// Whether the user has said which columns there are.
    pub fn names_columns(&self) -> bool {
        self.columns.is_some() || !self.compute.is_empty()
    }
}
