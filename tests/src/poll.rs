//! Waiting for a condition.

use std::time::{Duration, Instant};

/// Long enough that only a hang reaches it, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Whether `condition` came true within `limit`.
pub fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > limit {
            return false;
        }
        // Short waits are noticed promptly, and long ones cost little.
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
    true
}

#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(PATIENCE, condition), "gave up waiting until {what}");
}

/// Waits until `counter` has stood still for `pause`.
#[track_caller]
pub fn await_quiet(what: &str, pause: Duration, mut counter: impl FnMut() -> i64) {
    let mut last_change = (counter(), Instant::now());
    eventually(what, || {
        let value = counter();
        if value != last_change.0 {
            last_change = (value, Instant::now());
        }
        last_change.1.elapsed() >= pause
    });
}
