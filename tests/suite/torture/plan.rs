//! What a seed stands for. The seed fixes all that is drawn here, but not how the programs' threads meet.

use capply_tests::database::Engine::{self, Derby, MySql, Postgres, Sqlite};
use fastrand::Rng;

/// A filter passes the rows whose `v` is below this.
pub const FILTER_LIMIT: i64 = 8;

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub source: Engine,
    pub by_triggers: bool,
    pub target: Engine,
    pub control: Control,
    pub mode: &'static str,
    pub policy: Policy,
    pub refreshes_on_gap: bool,
    pub writers: usize,
    /// Rows of 3 kB that one transaction now and then rewrites.
    pub ballast: u64,
    pub tables: Vec<Table>,
    /// It strikes while the first load is under way.
    pub opening: Option<Upset>,
    /// The second strikes while the first lasts.
    pub rounds: Vec<(Fault, Option<Upset>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Control {
    InTarget,
    InSource,
    Apart(Engine),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    Stop,
    Lanes(u8),
    Skip(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub struct Table {
    pub shape: Shape,
    pub kind: &'static str,
    pub is_filtered: bool,
    pub computes: bool,
    /// A second member keeps its history.
    pub is_audited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Keyed,
    TwoColumnKey,
    Unique,
    Keyless,
    Partitioned,
    /// Its key refers to the first table's, and cascades.
    Child,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    Capture,
    Apply,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Source,
    Target,
    Control,
}

/// Over in an instant, and loses nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Upset {
    Kill(Program),
    AbortAt(Program, &'static str),
    Crash(Place),
    Cut(Place, capply_tests::proxy::Cut),
    Alter(usize, Alteration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alteration {
    AddColumn,
    AddIndex,
    Widen,
    Rename,
    DropColumn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Upset(Upset),
    Down(Program),
    Freeze(Program),
    /// It wakes after a standby has taken over.
    Usurp(Program),
    FullDisk(Place),
    DropSlot,
    Restore(Place),
    /// A constraint of the target's own refuses some rows for a while.
    Refusal,
    Refresh(usize),
    /// Never drawn: Apply is replaced by one that is broken.
    Sabotage(&'static str),
}

impl Table {
    pub const fn plain(shape: Shape) -> Self {
        Self { shape, kind: "copy", is_filtered: false, computes: false, is_audited: false }
    }
}

impl Plan {
    pub fn draw(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let engine = |random: &mut Rng| match random.u8(..20) {
            0..10 => Postgres,
            10..15 => Sqlite,
            15..19 => MySql,
            _ => Derby,
        };
        let (source, target) = match (engine(random), engine(random)) {
            // Db2's names stay in upper case on MySQL, where the checker's queries would miss them.
            (Derby, MySql) => (Derby, Postgres),
            pairing => pairing,
        };
        let control = pick(
            random,
            &[
                Control::InTarget,
                Control::InTarget,
                Control::InSource,
                Control::Apart(Postgres),
                Control::Apart(Sqlite),
            ],
        );
        let mut plan = Self {
            seed,
            source,
            by_triggers: source == Postgres && random.u8(..3) == 0,
            target,
            control,
            mode: pick(random, &["merge", "merge", "ordered"]),
            policy: match random.u8(..6) {
                0 => Policy::Skip("skip-row"),
                1 => Policy::Skip("skip-transaction"),
                2 if target != Sqlite => Policy::Lanes(random.u8(2..5)),
                _ => Policy::Stop,
            },
            refreshes_on_gap: random.u8(..4) == 0,
            // Derby's writers would spend their time in lock timeouts.
            writers: if source == Derby { 1 } else { random.usize(1..4) },
            ballast: pick(random, &[1, 1, 100, 100, if source == Derby || target == Derby { 100 } else { 1500 }]),
            tables: Vec::new(),
            opening: None,
            rounds: Vec::new(),
        };
        plan.tables = (0..random.usize(2..5)).map(|place| plan.table(random, place)).collect();
        plan.opening = random.bool().then(|| plan.upset(random, LOAD_POINTS));
        let round = |_| (plan.fault(random), (random.u8(..3) == 0).then(|| plan.upset(random, CYCLE_POINTS)));
        plan.rounds = (0..4).map(round).collect();
        plan
    }

    pub fn engine(&self, place: Place) -> Engine {
        match (self.resolve(place), self.control) {
            (Place::Source, _) => self.source,
            (Place::Control, Control::Apart(engine)) => engine,
            _ => self.target,
        }
    }

    /// `Place::Control` remains only if that is a database of its own.
    pub fn resolve(&self, place: Place) -> Place {
        match (place, self.control) {
            (Place::Control, Control::InSource) => Place::Source,
            (Place::Control, Control::InTarget) => Place::Target,
            _ => place,
        }
    }

    pub fn reads_a_log(&self) -> bool {
        matches!(self.source, Postgres | MySql) && !self.by_triggers
    }

    pub fn has_child(&self) -> bool {
        self.tables.iter().any(|table| table.shape == Shape::Child)
    }

    fn table(&self, random: &mut Rng, place: usize) -> Table {
        use Shape::*;
        let shape = match pick(random, &[Keyed, TwoColumnKey, Unique, Unique, Keyless, Keyless, Partitioned, Child]) {
            Partitioned if self.source != Postgres => Keyed,
            // Db2 cascades no update.
            Child if self.source == Derby => Keyed,
            _ if place == 0 => Keyed,
            shape => shape,
        };
        Table {
            shape,
            kind: if shape == Keyless {
                "copy"
            } else {
                pick(random, &["copy", "copy", "copy", "point-in-time", "ccd"])
            },
            is_filtered: random.u8(..3) == 0,
            computes: random.u8(..3) == 0,
            // The model does not say how a move between partitions, or a cascade, is recorded.
            is_audited: random.u8(..3) == 0 && !matches!(shape, Partitioned | Child),
        }
    }

    fn place(&self, random: &mut Rng, engines: &[Engine]) -> Option<Place> {
        let place = self.resolve(pick(random, &[Place::Source, Place::Target, Place::Control]));
        engines.contains(&self.engine(place)).then_some(place)
    }

    fn upset(&self, random: &mut Rng, points: &[(Program, &'static str)]) -> Upset {
        use Alteration::*;
        use capply_tests::proxy::Cut;
        let (program, point) = pick(random, points);
        let upset = match random.u8(..12) {
            0..2 => Some(Upset::Kill(program)),
            2..4 => Some(Upset::AbortAt(program, point)),
            4..6 => self.place(random, &[Postgres, MySql, Derby]).map(Upset::Crash),
            6..10 => {
                let (bytes, nth) = (random.usize(..20_000), random.usize(..6));
                let cuts = [Cut::Request(bytes), Cut::Reply(bytes), Cut::AfterCommit(nth), Cut::BeforeLateCommit(nth)];
                self.place(random, &[Postgres, MySql]).map(|place| Upset::Cut(place, pick(random, &cuts)))
            }
            _ => {
                // The others refuse to change a column that a trigger reads.
                let known = if matches!(self.source, Postgres | MySql) { 5 } else { 2 };
                let alteration = pick(random, &[AddColumn, AddIndex, Widen, Rename, DropColumn][..known]);
                Some(Upset::Alter(random.usize(..self.tables.len()), alteration))
            }
        };
        upset.unwrap_or_else(|| self.upset(random, points))
    }

    fn fault(&self, random: &mut Rng) -> Fault {
        let program = pick(random, &[Program::Capture, Program::Apply]);
        let has_sqlite =
            [Place::Source, Place::Target, Place::Control].iter().any(|&place| self.engine(place) == Sqlite);
        let fault = match random.u8(..30) {
            0..12 => Some(Fault::Upset(self.upset(random, CYCLE_POINTS))),
            12..14 => Some(Fault::Down(program)),
            14..16 => Some(Fault::Freeze(program)),
            // Nothing can take SQLite's write lock from a frozen process.
            16 => (!has_sqlite && self.source != Derby && self.target != Derby).then_some(Fault::Usurp(program)),
            // MariaDB answers a full disk by sleeping for minutes.
            17..20 => self.place(random, &[Postgres, Sqlite]).map(Fault::FullDisk),
            20..23 => (self.source == Postgres && !self.by_triggers).then_some(Fault::DropSlot),
            23..27 => self
                .place(random, &[Postgres, Sqlite, MySql])
                .filter(|&place| place != Place::Source)
                .map(Fault::Restore),
            27..29 => (!self.tables[0].is_filtered).then_some(Fault::Refusal),
            _ => Some(Fault::Refresh(random.usize(..self.tables.len()))),
        };
        fault.unwrap_or_else(|| self.fault(random))
    }
}

const CYCLE_POINTS: &[(Program, &str)] = &[
    (Program::Capture, "capture.before_commit"),
    (Program::Capture, "capture.after_commit"),
    (Program::Capture, "prune.after_commit"),
    (Program::Apply, "apply.before_commit"),
    (Program::Apply, "apply.after_commit"),
    (Program::Apply, "report.before_commit"),
];

const LOAD_POINTS: &[(Program, &str)] = &[
    (Program::Capture, "capture.after_commit"),
    (Program::Apply, "load.after_signal"),
    (Program::Apply, "load.before_commit"),
    (Program::Apply, "load.after_commit"),
];

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
