//! Apply: loads targets and keeps them current, from the CD tables of their sources.
//!
//! Everything goes through one pipeline: a feed yields pieces, a plan turns each into set-wise writes, and the
//! target commits them with its position. No engine is named here.

mod attempt;
mod cycle;
mod feed;
mod load;
mod member;
mod pipe;
mod plan;
mod report;
mod run;
mod schedule;
mod target;

pub use member::define::{NewTarget, carries_expressions, create_targets, default_columns, default_target};
pub use member::{Members, refuse_rows, refuse_same_table};
pub use schedule::{LoadProgress, Options, run};
pub use target::indexes::restore_indexes;
