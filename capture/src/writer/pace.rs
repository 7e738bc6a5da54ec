//! Decides how long changes gather before a commit: not at all when they are rare, longer the faster they come.

use std::time::{Duration, Instant};

const MEMORY_SECONDS: f64 = 0.25;
const SECONDS_PER_ROW_RATE: f64 = 2e-6;
const SHORTEST: Duration = Duration::from_millis(3);
const LONGEST: Duration = Duration::from_millis(100);

pub struct Pace {
    rows_per_second: f64,
    measured: Instant,
    /// From COMMIT_INTERVAL.
    pub at_least: Duration,
}

impl Pace {
    pub fn new() -> Self {
        Self { rows_per_second: 0.0, measured: Instant::now(), at_least: Duration::ZERO }
    }

    pub fn committed(&mut self, rows: u64) {
        self.rows_per_second = self.rate() + rows as f64 / MEMORY_SECONDS;
        self.measured = Instant::now();
    }

    pub fn gathering_time(&self) -> Duration {
        let wanted = Duration::from_secs_f64(self.rate() * SECONDS_PER_ROW_RATE).min(LONGEST);
        if wanted < SHORTEST { self.at_least } else { wanted.max(self.at_least) }
    }

    fn rate(&self) -> f64 {
        self.rows_per_second * (-self.measured.elapsed().as_secs_f64() / MEMORY_SECONDS).exp()
    }
}
