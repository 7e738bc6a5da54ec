//! Reads the state of replication from the tables.

pub mod status;
pub mod wait;
