//! An ODBC 3 driver that passes statements to the Java host in `host/`, and behaves like IBM's CLI where it can.
//!
//! Every entry point trusts its handles and pointers as far as the ODBC specification lets a driver.

// That one contract would otherwise be repeated on each function.
#![allow(clippy::missing_safety_doc)]

mod abi;
mod catalog;
mod connection;
mod convert;
mod cursor;
mod diagnostics;
mod handles;
mod info;
mod parameters;
mod results;
mod statement;
mod wire;
