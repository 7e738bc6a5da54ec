//! What the scenario suite and the benchmark share. It drives the executable and SQL, and links no product code.

pub mod bank;
pub mod browser;
pub mod checker;
pub mod cli;
pub mod database;
pub mod db2;
pub mod disk;
pub mod http;
pub mod ibm;
pub mod mysql;
mod patterns;
pub mod poll;
pub mod process;
pub mod proxy;
pub mod rig;
pub mod server;
pub mod session;
