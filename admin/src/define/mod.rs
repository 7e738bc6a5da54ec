//! Changes to definitions, which span the source, the target and the control database.

pub mod member;
pub mod set;
pub mod tables;
