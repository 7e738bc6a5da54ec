//! SQLite, built into the executable.

mod address;
mod catalog;
mod cell;
mod counters;
mod dialect;
mod errors;
mod session;
mod write;

pub use address::Address;
pub use catalog::{UniqueRule, row_identity, unique_rules};
pub use dialect::SqliteDialect;
pub(super) use session::Sqlite;

/// Begins the name of each trigger that Capture puts on a table. They go on firing when Apply writes that table.
pub const CAPTURE_TRIGGER: &str = "CAPPLY_TRIGGER_";
