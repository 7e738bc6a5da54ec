//! Db2, and any other database that has an ODBC driver and speaks standard SQL.
//!
//! The driver manager is built in, so the executable starts without any ODBC on the machine. All SQL that only Db2
//! understands is in `db2/`.

mod address;
mod arrays;
mod calls;
mod catalog;
pub mod db2;
mod dialect;
mod errors;
mod keyless;
mod link;
mod session;
mod standard;
mod types;
mod write;

pub use address::Address;
pub use calls::prepare_process;
pub(super) use session::Odbc;
