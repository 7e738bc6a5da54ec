//! Runs the sequencer against writers that lock rows, commit and roll back between any two rows of any scan.

use super::sequencer::{Id, Round, Staged, Staging, Window, next_earlier};
use capply_sql::Result;
use std::collections::BTreeMap;

const WRITERS: usize = 4;
const KEYS: usize = 5;
const TABLES: usize = 2;

/// A way to leave out one of the sequencer's precautions.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    NoFence,
    OnePass,
    IgnoresOutliers,
}

#[derive(Clone, Copy)]
struct Change {
    id: Id,
    key: usize,
    is_committed: bool,
}

struct World {
    rng: fastrand::Rng,
    flaw: Option<Flaw>,
    sequence: i64,
    staged: BTreeMap<i64, Change>,
    open: [Option<Id>; WRITERS],
    locks: [Option<Id>; KEYS],
    steps_left: u32,
    /// For each key, the numbers of its committed changes in the order that they were made.
    history: [Vec<i64>; KEYS],
    first_pass: Vec<(i64, Change)>,
}

impl World {
    fn step(&mut self) {
        let writer = self.rng.usize(..WRITERS);
        let choice = if self.steps_left == 0 { 0 } else { self.rng.u8(..10) };
        self.steps_left = self.steps_left.saturating_sub(1);
        if choice >= 4 {
            let (id, key) =
                (*self.open[writer].get_or_insert(self.sequence as Id * 8 + writer as Id), self.rng.usize(..KEYS));
            if *self.locks[key].get_or_insert(id) == id {
                self.sequence += 1;
                self.staged.insert(self.sequence, Change { id, key, is_committed: false });
            }
        } else if let Some(id) = self.open[writer].take() {
            self.staged.retain(|_, change| change.id != id || change.is_committed || choice < 3);
            for (&number, change) in
                self.staged.iter_mut().filter(|(_, change)| change.id == id && !change.is_committed)
            {
                change.is_committed = true;
                self.history[change.key].push(number);
            }
            self.locks.iter_mut().for_each(|lock| *lock = lock.filter(|&holder| holder != id));
        }
    }

    fn scan(&mut self, is_meant: impl Fn(i64, &Change) -> bool) -> Vec<(i64, Change)> {
        let mut seen = Vec::new();
        for table in 0..TABLES {
            let mut at = 0;
            while let Some((&number, &change)) = self.staged.range(at + 1..).next() {
                seen.extend(
                    (change.key % TABLES == table && change.is_committed && is_meant(number, &change))
                        .then_some((number, change)),
                );
                at = number;
                if self.rng.u8(..3) == 0 {
                    self.step();
                }
            }
            self.step();
        }
        seen
    }
}

impl Staging for World {
    type Row = usize;

    fn draw_number(&mut self) -> Result<i64> {
        self.sequence += 1;
        Ok(self.sequence + if self.flaw == Some(Flaw::NoFence) { 50 } else { 0 })
    }

    fn least_number(&mut self) -> Result<Option<i64>> {
        Ok(self.scan(|_, _| true).into_iter().map(|(number, _)| number).min())
    }

    fn transactions(&mut self, (after, through): Window) -> Result<Vec<(Id, u64)>> {
        self.first_pass = self.scan(|number, _| after < number && number <= through);
        Ok(self.first_pass.iter().map(|(_, change)| (change.id, 5 << 20)).collect())
    }

    fn outliers(&mut self, (after, through): Window, (low, high): (Id, Id)) -> Result<Vec<(Id, i64, i64)>> {
        let through = if self.flaw == Some(Flaw::IgnoresOutliers) { i64::MAX } else { through };
        let rows =
            self.scan(|number, change| (number <= after || number > through) && (low..=high).contains(&change.id));
        Ok(rows.into_iter().map(|(number, change)| (change.id, number, number)).collect())
    }

    fn rows(&mut self, (after, through): Window, only: Option<Id>) -> Result<Vec<Staged<usize>>> {
        let rows = match self.flaw {
            Some(Flaw::OnePass) if only.is_none() => self.first_pass.clone(),
            _ => {
                self.scan(|number, change| after < number && number <= through && only.is_none_or(|id| id == change.id))
            }
        };
        Ok(rows.into_iter().map(|(number, change)| Staged { number, id: change.id, row: change.key }).collect())
    }
}

/// Whether every committed change came once, in its key's order, and with the rest of its transaction.
fn holds(seed: u64, flaw: Option<Flaw>) -> bool {
    let mut world = World {
        rng: fastrand::Rng::with_seed(seed),
        flaw,
        sequence: 0,
        staged: BTreeMap::new(),
        open: [None; WRITERS],
        locks: [None; KEYS],
        steps_left: 200,
        history: Default::default(),
        first_pass: Vec::new(),
    };
    let (width, mut emitted) = (world.rng.i64(1..40), <[Vec<i64>; KEYS]>::default());
    while world.steps_left > 0 || !world.staged.is_empty() {
        let Some(mut round) = Round::begin(&mut world).unwrap() else { continue };
        'round: while let Some(window) = round.next(&mut world, width).unwrap() {
            for ready in window {
                let (id, mut rest, mut rows) = (ready.rows[0].id, ready.earlier.unwrap_or_default(), Vec::new());
                while let Some(earlier) = next_earlier(&mut world, id, &mut rest, width).unwrap() {
                    rows.extend(earlier);
                }
                for row in rows.into_iter().chain(ready.rows) {
                    emitted[row.row].push(row.number);
                    world.staged.remove(&row.number);
                }
                if world.staged.values().any(|change| change.id == id && change.is_committed) {
                    return false;
                }
                // Capture may start over after any transaction.
                if world.rng.u8(..12) == 0 {
                    break 'round;
                }
            }
        }
    }
    emitted == world.history
}

#[test]
fn transactions_come_whole_and_in_order() {
    for seed in 0..2000 {
        assert!(holds(seed, None), "seed {seed}");
    }
}

#[test]
fn the_simulation_catches_each_missing_precaution() {
    for flaw in [Flaw::NoFence, Flaw::OnePass, Flaw::IgnoresOutliers] {
        assert!(!(0..2000).all(|seed| holds(seed, Some(flaw))));
    }
}
