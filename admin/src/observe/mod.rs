//! Reads the state of replication from the tables.

mod options;
pub mod status;
pub mod wait;
