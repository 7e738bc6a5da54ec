//! Any plan of any changes must leave a table as replaying them one at a time does.

use super::*;
use capply_sql::data::{Column, Encoding, Field, Kind, Operation, TableName};
use capply_sql::engine::Lookup;

/// The key, two values, and a column of the target's own that an insert resets.
type Row = [u8; 4];
const FIELDS: usize = 3;
const KEYS: &[u8] = b"abcdABCD";

struct Case {
    rng: fastrand::Rng,
    layout: Layout,
    ignores_case: bool,
    /// The table as a replay leaves it.
    replayed: Vec<Row>,
    piece: Piece,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (key_width, lookup) = if rng.u8(..4) == 0 {
            (FIELDS, Lookup::WholeRow { indexed: None })
        } else {
            (1, Lookup::Key { indexed: true })
        };
        let fields = vec![Field { column: Column::of_kind("c", Kind::Bytes), encoding: Encoding::Binary }; FIELDS];
        let into = Destination { key_width, lookup, ..Destination::append_only(TableName::default(), fields) };
        let piece = Piece { batches: vec![Batch::new(FIELDS + key_width)], has_unsent: true, ..Piece::default() };
        Self {
            layout: Layout { has_own_columns: rng.bool(), ..Layout::exact(into) },
            ignores_case: rng.bool(),
            rng,
            replayed: Vec::new(),
            piece,
        }
    }

    fn matches(&self, row: &Row, wanted: &[u8]) -> bool {
        match self.layout.into.is_keyless() {
            true => row[..FIELDS] == wanted[..FIELDS],
            false => row[0] == wanted[0] || (self.ignores_case && row[0].eq_ignore_ascii_case(&wanted[0])),
        }
    }

    fn collides(&self, table: &[Row], row: &Row, except: Option<usize>) -> bool {
        !self.layout.into.is_keyless()
            && table.iter().enumerate().any(|(at, other)| Some(at) != except && self.matches(other, row))
    }

    fn random_row(&mut self) -> Row {
        [KEYS[self.rng.usize(..KEYS.len())], self.rng.u8(..3), self.rng.u8(..3), 0]
    }

    fn change(&mut self) {
        let mut new = self.random_row();
        let choice = self.rng.u8(..40);
        let chosen = self.rng.choice(0..self.replayed.len());
        // Of equal rows without a key, the first is the one that changes.
        let place =
            chosen.and_then(|chosen| self.replayed.iter().position(|row| self.matches(row, &self.replayed[chosen])));
        let old = place.map_or(new, |place| self.replayed[place]);
        let mut unsent = [false; FIELDS];
        let operation = match (choice, place) {
            (0, _) => {
                self.replayed.clear();
                Operation::Truncate
            }
            (1..8, Some(place)) => {
                new = self.replayed.remove(place);
                Operation::Delete
            }
            (8..28, Some(place)) => {
                new[0] = if choice < 22 { old[0] } else { new[0] };
                new[FIELDS] = old[FIELDS];
                for field in 1..FIELDS {
                    unsent[field] = !self.layout.into.is_keyless() && self.rng.u8(..3) == 0;
                    new[field] = if unsent[field] { old[field] } else { new[field] };
                }
                if self.collides(&self.replayed, &new, Some(place)) {
                    return;
                }
                self.replayed[place] = new;
                Operation::Update
            }
            _ if self.collides(&self.replayed, &new, None) => return,
            _ => {
                self.replayed.push(new);
                Operation::Insert
            }
        };
        let batch = &mut self.piece.batches[0];
        self.piece.changes.push(Change::new(0, batch.len() as u32, operation));
        (0..FIELDS)
            .for_each(|field| batch.push(if unsent[field] { Cell::Unsent } else { Cell::Value(&new[field..=field]) }));
        (0..self.layout.into.key_width).for_each(|field| batch.push(Cell::Value(&old[field..=field])));
    }

    /// Carries out one write as a database would. `None` for a duplicate key.
    fn write(&self, table: &mut Vec<Row>, write: &Planned) -> Option<u64> {
        let mut count = 0;
        for &row in &write.rows {
            let cells = |range: std::ops::Range<usize>| -> Vec<u8> {
                range
                    .map(|cell| {
                        if let Cell::Value(&[byte]) = self.piece.batches[0].cell(row as usize, cell) {
                            byte
                        } else {
                            u8::MAX
                        }
                    })
                    .collect()
            };
            let new = cells(0..FIELDS);
            let find =
                |image| table.iter().position(|row| self.matches(row, &cells(self.layout.into.key_cells(image))));
            let inserted = [new[0], new[1], new[2], 0];
            match (&write.verb, find(Image::Old), find(Image::New)) {
                (Verb::Clear, ..) => table.clear(),
                (Verb::Insert, ..) if self.collides(table, &inserted, None) => return None,
                (Verb::Insert, ..) | (Verb::InsertMissing, _, None) => table.push(inserted),
                (Verb::Delete, Some(place), _) => drop(table.remove(place)),
                (Verb::Evict, old, Some(place)) if old != Some(place) => drop(table.remove(place)),
                (Verb::Update { fields, by: Image::Old }, Some(place), _)
                | (Verb::Update { fields, by: Image::New }, _, Some(place)) => {
                    fields.iter().for_each(|&field| table[place][field] = new[field]);
                    if self.collides(table, &table[place], Some(place)) {
                        return None;
                    }
                }
                _ => continue,
            }
            count += 1;
        }
        Some(count)
    }

    /// The sorted table after the plan, and how many rows were reworked.
    fn run(&self, start: &[Row], plan: &[Planned]) -> Option<(Vec<Row>, u64)> {
        let mut table = start.to_vec();
        let counts: Vec<_> = plan.iter().map(|write| self.write(&mut table, write)).collect::<Option<_>>()?;
        let reworked = judge(&plan.iter().collect::<Vec<_>>(), counts.into_iter())?.iter().map(|(_, rows)| rows).sum();
        table.sort_unstable();
        Some((table, reworked))
    }

    /// Fills the table, then makes up to 40 changes. Returns the table as it was before them.
    fn generate(&mut self) -> Vec<Row> {
        for mark in 1..6 {
            let row = self.random_row();
            if !self.collides(&self.replayed, &row, None) {
                self.replayed.push([row[0], row[1], row[2], if self.layout.has_own_columns { mark } else { 0 }]);
            }
        }
        let start = self.replayed.clone();
        (0..self.rng.usize(..40)).for_each(|_| self.change());
        self.replayed.sort_unstable();
        start
    }

    fn plan(&self, method: Method, reworks: bool) -> Vec<Planned> {
        let layouts = std::slice::from_ref(&self.layout);
        let plan = plan(layouts, &self.piece, &self.piece.changes, method);
        if reworks { rework(layouts, &self.piece, plan, false) } else { plan }
    }
}

#[test]
fn every_plan_equals_a_replay_in_order() {
    for seed in 0..5000 {
        let mut case = Case::new(seed);
        let start = case.generate();
        // Rework replaces a row that has no key, and so its own columns.
        let may_rework = !(case.layout.into.is_keyless() && case.layout.has_own_columns);
        for method in [Method::Fold, Method::Runs, Method::OneByOne] {
            for reworks in [false, may_rework] {
                let outcome = case.run(&start, &case.plan(method, reworks));
                assert_eq!(outcome, Some((case.replayed.clone(), 0)), "seed {seed}, {method:?}, rework {reworks}");
            }
        }
    }
}

#[test]
fn on_a_drifted_target_folding_still_equals_a_replay() {
    let mut reworked_cases = 0;
    for seed in 0..5000 {
        let mut case = Case::new(seed);
        let mut start = case.generate();
        if case.layout.into.is_keyless() || case.ignores_case {
            continue;
        }
        let stray = case.random_row();
        start.retain(|row| row[0] != stray[0]);
        start.extend(case.rng.bool().then_some(stray));
        // A replay stops at a missing row whose values were not all sent.
        let Some((replayed, _)) = case.run(&start, &case.plan(Method::OneByOne, true)) else { continue };
        let folded = case
            .run(&start, &case.plan(Method::Fold, false))
            .or_else(|| case.run(&start, &case.plan(Method::Fold, true)));
        let (folded, reworked) = folded.unwrap_or_else(|| panic!("seed {seed}"));
        let fed = |table: &[Row]| table.iter().map(|row| row[..FIELDS].to_vec()).collect::<Vec<_>>();
        assert_eq!(fed(&folded), fed(&replayed), "seed {seed}");
        reworked_cases += u32::from(reworked > 0);
    }
    assert!(reworked_cases > 100, "only {reworked_cases} cases met their drift");
}

#[test]
fn a_hot_row_is_written_once() {
    let mut case = (0..).map(Case::new).find(|case| !case.layout.into.is_keyless()).unwrap();
    for row in 0..1000 {
        [b"k", b"v", b"w", b"k"].into_iter().for_each(|value| case.piece.batches[0].push(Cell::Value(value)));
        case.piece.changes.push(Change::new(0, row, Operation::Update));
    }
    assert_eq!(case.plan(Method::Fold, false).iter().map(|write| write.rows.clone()).collect::<Vec<_>>(), [[999]]);
}
