use super::Format;
use crate::define::deploy::Allowed;
use clap::{Args, Subcommand};
use std::path::PathBuf;

#[derive(Subcommand)]
pub enum DefinitionsCommand {
    /// Print all sets as TOML
    Export,
    /// Show how the sets differ from a file that `export` or you wrote, and make them so
    Deploy {
        /// - is standard input
        file: PathBuf,
        #[command(flatten)]
        how: Deploying,
    },
    /// List, show and restore earlier definitions
    #[command(subcommand)]
    Revision(RevisionCommand),
    /// Run a script of IBM's ASNCLP commands for SQL Replication
    Asnclp {
        /// - is standard input
        #[arg(short, long, default_value = "-")]
        file: PathBuf,
        /// Run it even if it does not say SET RUN SCRIPT NOW
        #[arg(long, conflicts_with = "dry_run")]
        now: bool,
        #[command(flatten)]
        how: Changing,
    },
}

#[derive(Subcommand)]
pub enum RevisionCommand {
    /// List the revisions, oldest first
    List(Format),
    /// Print a revision as TOML
    Show {
        number: i64,
        /// Print only how it differs from the one before
        #[arg(long)]
        changes: bool,
    },
    /// Deploy a revision
    Restore {
        number: i64,
        #[command(flatten)]
        how: Deploying,
    },
}

#[derive(Args)]
pub struct Deploying {
    /// Drop the sets, members and patterns that it lacks; their target tables stay
    #[arg(long)]
    pub drop: bool,
    #[command(flatten)]
    pub changing: Changing,
}

#[derive(Args)]
pub struct Changing {
    /// Check it and show the difference, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Let a new member's first load replace the rows that its target holds
    #[arg(long)]
    replace: bool,
    /// Take the targets' rows as true copies, and load no new or altered member
    #[arg(long, conflicts_with = "replace")]
    no_load: bool,
    /// Capture new tables by triggers, on Db2 or on PostgreSQL without logical WAL
    #[arg(long)]
    triggers: bool,
}

impl Changing {
    pub fn allowed(&self, drops: bool) -> Allowed {
        Allowed { drops, replace: self.replace, no_load: self.no_load, triggers: self.triggers, only: None }
    }
}
