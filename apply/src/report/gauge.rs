//! Tells the control database how far a load has come.

use crate::schedule::LoadProgress;
use capply_sql::Result;
use capply_sql::control::Schema;
use capply_sql::control::activity::Load;
use capply_sql::control::subscription::Set;
use capply_sql::engine::Session;
use std::time::Instant;

/// When it first looked, and the rows that were done then.
#[derive(Default)]
pub struct LoadGauge(Option<(Instant, u64)>);

impl LoadGauge {
    pub fn report(
        &mut self,
        db: &mut dyn Session,
        set: &Set,
        LoadProgress { done, expected }: LoadProgress,
    ) -> Result<()> {
        let (since, had) = *self.0.get_or_insert((Instant::now(), done));
        let seconds_left = (done > had)
            .then(|| (since.elapsed().as_secs_f64() * (expected - done) as f64 / (done - had) as f64).ceil() as u64);
        db.commit_all(
            Load { rows_done: done, rows_expected: expected, seconds_left }.store(&Schema::asn(db.dialect()), &set.id),
        )
    }
}
