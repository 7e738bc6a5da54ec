//! Changes to definitions, which span the source, the target and the control database.

pub mod adoption;
mod choices;
mod columns;
mod draft;
pub mod member;
mod patterns;
pub mod reconcile;
pub mod rejected;
mod reverse;
pub mod set;
pub mod set_options;
pub mod tables;
mod unloaded;
