use super::member::position;
use super::{Format, SetName};
use capply_sql::data::Position;
use clap::{Args, Subcommand};
use std::path::PathBuf;

#[derive(Subcommand)]
pub enum ErrorsCommand {
    /// List the source transactions that have changes put aside
    List {
        #[command(flatten)]
        sets: Sets,
        #[command(flatten)]
        format: Format,
    },
    /// Show the changes of one of them
    Show {
        #[command(flatten)]
        set: SetName,
        #[arg(value_parser = position)]
        position: Position,
        #[command(flatten)]
        format: Format,
    },
    /// Write one SQL script for each, for the target's own client
    Export {
        dir: PathBuf,
        #[command(flatten)]
        sets: Sets,
    },
    /// Apply them, except where a newer change has met the row; exit with 3 if any is left
    Retry {
        #[command(flatten)]
        sets: Sets,
        #[arg(value_parser = position)]
        position: Option<Position>,
    },
    /// Give them up; their tables stay out of sync until a repair or a refresh
    Discard {
        #[command(flatten)]
        set: SetName,
        #[arg(value_parser = position, required_unless_present = "all")]
        position: Option<Position>,
        /// Every transaction of the set
        #[arg(long, conflicts_with = "position")]
        all: bool,
    },
    /// Have a set put aside the transaction that it has stopped at
    Skip {
        #[command(flatten)]
        set: SetName,
        #[arg(value_parser = position)]
        position: Position,
    },
}

#[derive(Args)]
pub struct Sets {
    pub set: Option<String>,
    /// Only sets with this Apply qualifier
    #[arg(long)]
    pub qual: Option<String>,
}
