//! Reads the state of replication from the tables.

pub mod alerts;
pub mod metrics;
pub mod notify;
mod options;
pub mod source;
pub mod status;
pub mod wait;
