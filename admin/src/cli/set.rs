use super::{CaptureSchema, Format};
use capply_sql::control::subscription::{Mode, OnError};
use clap::{Args, Subcommand, ValueEnum};
use jiff::{SignedDuration, Timestamp};

#[derive(Subcommand)]
pub enum SetCommand {
    /// Create an active set with no members
    Create {
        #[command(flatten)]
        set: SetName,
        #[arg(long)]
        source: String,
        #[arg(long)]
        target: String,
        #[command(flatten)]
        schema: CaptureSchema,
        #[command(flatten)]
        options: SetOptions,
    },
    /// Change a set's options
    Alter {
        #[command(flatten)]
        set: SetName,
        #[command(flatten)]
        options: SetOptions,
    },
    /// Have Apply run a set
    Start {
        #[command(flatten)]
        set: SetName,
        /// Have it stop again when it has caught up
        #[arg(long)]
        once: bool,
    },
    /// Have Apply leave a set alone; its changes are kept until the retention limit
    Stop(SetName),
    /// Keep a set's changes at the source beyond the retention limit
    Hold {
        #[command(flatten)]
        set: SetName,
        /// Let the limit apply again
        #[arg(long)]
        off: bool,
    },
    /// Delete a set; its target tables stay
    Drop {
        #[command(flatten)]
        set: SetName,
        /// Even if its source or target cannot be reached
        #[arg(long)]
        force: bool,
    },
    /// Make a set two-way: its source becomes the master, and a new set brings back the changes made on its target
    Reverse {
        #[command(flatten)]
        set: SetName,
        /// The new set's name [default: the set's, with _BACK]
        #[arg(long = "as", value_name = "NAME")]
        name_back: Option<String>,
        /// What the master does with a change that conflicts
        #[arg(long, value_name = "RULE", default_value = "target-wins")]
        on_conflict: String,
        #[command(flatten)]
        triggers: super::Triggers,
    },
    /// Take over a set from IBM's Apply, at its synchpoint
    Adopt {
        #[command(flatten)]
        set: SetName,
        /// Only say whether that can be done
        #[arg(long)]
        dry_run: bool,
    },
    /// Hand an adopted set back to IBM's Apply
    Release(SetName),
    /// Show a set and its members
    Show {
        #[command(flatten)]
        set: SetName,
        #[command(flatten)]
        format: Format,
    },
    /// List the sets
    List(Format),
}

#[derive(Args)]
pub struct SetName {
    #[arg(value_name = "SET")]
    pub name: String,
    /// Its Apply qualifier [default: CAPPLY for a new set]
    #[arg(long)]
    pub qual: Option<String>,
}

#[derive(Args, Default)]
pub struct SetOptions {
    /// How changes are written [default: merge]
    #[arg(long)]
    pub mode: Option<ModeArgument>,
    /// Let the target's triggers and foreign keys act on what Apply writes
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub fire_triggers: Option<bool>,
    /// What to do about a change that the target refuses [default: stop]
    #[arg(long, value_parser = OnError::WORDS)]
    pub on_error: Option<String>,
    /// Under a skip policy, still let the source win over a row that is missing or there already
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub rework: Option<bool>,
    /// Write over this many connections; readers may then see part of a cycle [default: 1]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=64))]
    pub lanes: Option<u32>,
    /// What to do when changes are lost [default: stop]
    #[arg(long, value_parser = ["stop", "refresh"])]
    pub on_gap: Option<String>,
    /// Whether refreshes reach this set's target [default: allow]
    #[arg(long, value_parser = ["allow", "block"])]
    pub refresh: Option<String>,
    /// Register the set's CCD targets as sources, in this schema of the target
    #[arg(long, value_name = "SCHEMA")]
    pub target_capture_schema: Option<String>,
    /// The pause between runs; 0s is continuous, or with --event, only on the event [default: 0s]
    #[arg(long, help_heading = "Timing")]
    pub every: Option<SignedDuration>,
    /// Run when this event is posted; an empty name clears it
    #[arg(long, value_name = "NAME", help_heading = "Timing")]
    pub event: Option<String>,
    /// Stay this far behind the source
    #[arg(long, help_heading = "Timing")]
    pub delay: Option<SignedDuration>,
    /// Commit after at most so many minutes of the source's time; 0 is any
    #[arg(long, value_name = "MINUTES", value_parser = clap::value_parser!(u32).range(..=32767), help_heading = "Timing")]
    pub max_synch_minutes: Option<u32>,
    /// Commit after at most so many source transactions, in ordered mode; 0 is any
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(..=32767), help_heading = "Timing")]
    pub commit_count: Option<u32>,
    /// Run this at the source before changes are read; may be repeated, and an empty one clears them
    #[arg(long, value_name = "SQL", help_heading = "Statements", allow_hyphen_values = true)]
    pub at_source: Vec<String>,
    /// Run this on the target before a cycle's rows, in its transaction
    #[arg(long, value_name = "SQL", help_heading = "Statements", allow_hyphen_values = true)]
    pub before: Vec<String>,
    /// Run this on the target after a cycle's rows, in its transaction
    #[arg(long, value_name = "SQL", help_heading = "Statements", allow_hyphen_values = true)]
    pub after: Vec<String>,
    /// Let the statements of this command fail with these SQLSTATEs
    #[arg(long, value_name = "SQLSTATE,...", value_delimiter = ',', help_heading = "Statements")]
    pub accept: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ModeArgument {
    /// One net change for each row
    Merge,
    /// Every change, in source order
    Ordered,
}

impl From<ModeArgument> for Mode {
    fn from(mode: ModeArgument) -> Self {
        match mode {
            ModeArgument::Merge => Self::Merge,
            ModeArgument::Ordered => Self::Ordered,
        }
    }
}

#[derive(Subcommand)]
pub enum EventCommand {
    /// Have the sets that wait for an event apply the changes up to its cut
    Post {
        name: String,
        /// The cut, with its zone: 2027-01-01T00:00+01:00, 2027-01-01T00:00Z or 2027-01-01T00:00[Europe/Paris]
        #[arg(long, value_name = "TIME", value_parser = moment, required_unless_present = "now")]
        as_of: Option<Timestamp>,
        /// Cut at this moment
        #[arg(long, conflicts_with = "as_of")]
        now: bool,
    },
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let zoned = || text.parse::<jiff::Zoned>().map(|zoned| zoned.timestamp());
    zoned().or_else(|_| text.parse()).map_err(|_| "write a date and time with its zone, such as 2027-01-01T00:00+01:00")
}
