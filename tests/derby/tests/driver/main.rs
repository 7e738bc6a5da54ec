//! Tests of the stand-in itself, through the real driver manager.

mod raw;

mod bridge;
mod catalog;
mod failures;
mod harness;
mod transfer;

use capply_tests::database::{Database, Engine};
use capply_tests::db2::{self, Width};

/// A run against a real Db2 has no stand-in to test.
fn on_derby(test: impl FnOnce(&Database)) {
    if !db2::is_real() {
        test(&Database::new(Engine::Derby));
    }
}

/// Runs a test, which is generic in the type of SQLLEN, with each of the two drivers.
macro_rules! in_both_widths {
    ($($test:ident),* $(,)?) => {
        mod four {
            $(#[test] fn $test() { crate::on_derby(super::$test::<i32>) })*
        }
        mod eight {
            $(#[test] fn $test() { crate::on_derby(super::$test::<i64>) })*
        }
    };
}
use in_both_widths;

trait Len: Copy + From<i32> + Into<i64> {
    const WIDTH: Width;
}

impl Len for i32 {
    const WIDTH: Width = Width::Four;
}

impl Len for i64 {
    const WIDTH: Width = Width::Eight;
}
