//! Turns each scenario into a test for each pairing: `module::scenario::source_to_target[::mode]`.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};

use capply_tests::database::Database;
use capply_tests::database::Engine::{self, Derby, MySql, Postgres, Sqlite};
use capply_tests::mysql;
use capply_tests::rig::Rig;
use capply_tests::server::Server;
use libtest_mimic::{Arguments, Conclusion, Failed, Trial};

/// Where a scenario runs.
#[derive(Clone, Copy)]
pub struct Stage {
    pairings: &'static [(Engine, Engine)],
    /// These run in the first mode alone, unless both ends are Db2.
    db2_pairings: &'static [(Engine, Engine)],
    /// These run in the first mode alone, unless both ends are MySQL.
    mysql_pairings: &'static [(Engine, Engine)],
    /// It also runs from PostgreSQL to PostgreSQL with `--triggers`.
    by_triggers: bool,
    modes: &'static [&'static str],
    separate_servers: bool,
    source_settings: Option<&'static [&'static str]>,
}

pub const ALL: Stage = BUT_DB2.and_db2(DB2.db2_pairings).and_by_triggers();
pub const BUT_DB2: Stage = Stage::of(&[(Postgres, Postgres), (Postgres, Sqlite), (Sqlite, Postgres), (Sqlite, Sqlite)])
    .with_mysql(MYSQL_TO_MYSQL);
const DB2: Stage = Stage::of(&[]).and_db2(&[(Derby, Derby), (Derby, Postgres), (Postgres, Derby)]);
pub const FROM_DB2: Stage = Stage::of(&[]).and_db2(&[(Derby, Derby), (Derby, Postgres)]);
pub const DB2_TO_DB2: Stage = Stage::of(&[]).and_db2(&[(Derby, Derby)]);
pub const PG_TO_DB2: Stage = Stage::of(&[]).and_db2(&[(Postgres, Derby)]);
pub const DB2_TO_PG: Stage = Stage::of(&[]).and_db2(&[(Derby, Postgres)]);
pub const PG_BY_TRIGGERS: Stage = Stage::of(&[]).and_by_triggers();
pub const SAME_BUT_DB2: Stage = Stage::of(&[(Postgres, Postgres), (Sqlite, Sqlite)]).with_mysql(MYSQL_TO_MYSQL);
pub const SAME_ENGINE: Stage = SAME_BUT_DB2.with_db2(DB2_TO_DB2);
pub const FROM_PG: Stage = Stage::of(&[(Postgres, Postgres), (Postgres, Sqlite)]);
pub const FROM_SQLITE: Stage = Stage::of(&[(Sqlite, Postgres), (Sqlite, Sqlite)]);
pub const TO_PG: Stage = Stage::of(&[(Postgres, Postgres), (Sqlite, Postgres)]);
pub const PG_TO_PG: Stage = Stage::of(&[(Postgres, Postgres)]);
pub const PG_TO_SQLITE: Stage = Stage::of(&[(Postgres, Sqlite)]);
pub const SQLITE_TO_PG: Stage = Stage::of(&[(Sqlite, Postgres)]);
pub const SQLITE_TO_SQLITE: Stage = Stage::of(&[(Sqlite, Sqlite)]);
pub const MYSQL_TO_MYSQL: Stage = Stage::of(&[]).and_mysql(&[(MySql, MySql)]);
pub const MYSQL_TO_PG: Stage = Stage::of(&[]).and_mysql(&[(MySql, Postgres)]);
pub const PG_TO_MYSQL: Stage = Stage::of(&[]).and_mysql(&[(Postgres, MySql)]);
pub const FROM_MYSQL: Stage = Stage::of(&[]).and_mysql(&[(MySql, MySql), (MySql, Postgres)]);
#[rustfmt::skip]
pub const EVERY_PAIRING: Stage = BUT_DB2
    .and_db2(&[(Derby, Derby), (Derby, Postgres), (Postgres, Derby), (Derby, Sqlite), (Sqlite, Derby)])
    .and_mysql(&[
        (MySql, MySql), (MySql, Postgres), (Postgres, MySql), (MySql, Sqlite), (Sqlite, MySql), (MySql, Derby), (Derby, MySql),
    ]);

impl Stage {
    const fn of(pairings: &'static [(Engine, Engine)]) -> Self {
        Self {
            pairings,
            db2_pairings: &[],
            mysql_pairings: &[],
            by_triggers: false,
            modes: &["merge"],
            separate_servers: false,
            source_settings: None,
        }
    }

    const fn and_db2(self, db2_pairings: &'static [(Engine, Engine)]) -> Self {
        Self { db2_pairings, ..self }
    }

    /// Has it run on just the Db2 pairings of the other stage.
    pub const fn with_db2(self, other: Self) -> Self {
        self.and_db2(other.db2_pairings)
    }

    pub const fn and_mysql(self, mysql_pairings: &'static [(Engine, Engine)]) -> Self {
        Self { mysql_pairings, ..self }
    }

    pub const fn with_mysql(self, other: Self) -> Self {
        self.and_mysql(other.mysql_pairings)
    }

    pub const fn and_by_triggers(self) -> Self {
        Self { by_triggers: true, ..self }
    }

    pub const fn in_both_modes(self) -> Self {
        Self { modes: &["merge", "ordered"], ..self }
    }

    /// Otherwise two PostgreSQL databases share a server.
    pub const fn on_separate_servers(self) -> Self {
        Self { separate_servers: true, ..self }
    }

    /// The source gets a new server, which the scenario may reconfigure.
    pub const fn with_source_settings(self, settings: &'static [&'static str]) -> Self {
        Self { source_settings: Some(settings), ..self.on_separate_servers() }
    }

    fn rig(self, (source, target): (Engine, Engine), mode: &'static str) -> Rig {
        let source = match self.source_settings {
            Some(settings) if source == MySql => Database::on_mysql(&mysql::Server::with_settings(settings)),
            Some(settings) => Database::on(&Server::with_settings(settings)),
            None => Database::new(source),
        };
        let target = if self.separate_servers { Database::new(target) } else { source.sibling(target) };
        Rig::new(source, target, mode)
    }
}

thread_local! {
    static LAST_PANIC: RefCell<String> = const { RefCell::new(String::new()) };
}

#[derive(Default)]
pub struct Suite {
    trials: Vec<Trial>,
}

impl Suite {
    /// Adds a function under its own name.
    pub fn add<F: Fn(&mut Rig) + Clone + Send + 'static>(&mut self, stage: Stage, scenario: F) {
        self.add_named(stage, short_name::<F>(), scenario);
    }

    /// Adds a function once for each of several named inputs.
    pub fn add_each<F, T>(&mut self, stage: Stage, scenario: F, inputs: impl IntoIterator<Item = (&'static str, T)>)
    where
        F: Fn(&mut Rig, T) + Copy + Send + 'static,
        T: Copy + Send + 'static,
    {
        for (name, input) in inputs {
            self.add_named(stage, &format!("{}::{name}", short_name::<F>()), move |rig| scenario(rig, input));
        }
    }

    fn add_named(&mut self, stage: Stage, name: &str, scenario: impl Fn(&mut Rig) + Clone + Send + 'static) {
        for Run { pairing, by_triggers, mode } in runs(stage, name) {
            let suffix = if stage.modes.len() > 1 { format!("::{mode}") } else { String::new() };
            let source = if by_triggers { "triggers" } else { pairing.0.label() };
            let (name, scenario) = (format!("{name}::{source}_to_{}{suffix}", pairing.1.label()), scenario.clone());
            let rig =
                move || if by_triggers { stage.rig(pairing, mode).by_triggers() } else { stage.rig(pairing, mode) };
            self.add_own(name, move || {
                let mut rig = rig();
                let played = panic::catch_unwind(AssertUnwindSafe(|| scenario(&mut rig)));
                verdict(&rig, played.is_ok())
            });
        }
    }

    /// Adds a test that makes its own rig.
    pub fn add_own(&mut self, name: String, test: impl FnOnce() -> Result<(), Failed> + Send + 'static) {
        self.trials.push(Trial::test(name, test));
    }

    pub fn run(mut self) -> Conclusion {
        // Unlike libtest, the runner captures no output, so a failure is kept for the closing report.
        panic::set_hook(Box::new(|panic| LAST_PANIC.set(panic.to_string())));
        let mut arguments = Arguments::from_args();
        // Scenarios spend much of their time waiting for programs and servers.
        arguments.test_threads.get_or_insert(2 * std::thread::available_parallelism().map_or(1, usize::from));
        if let Some(list) = arguments.filter.take_if(|filter| filter.contains(',')) {
            self.trials.retain(|trial| list.split(',').any(|filter| trial.name().contains(filter)));
        }
        libtest_mimic::run(&arguments, self.trials)
    }
}

#[derive(Clone, Copy)]
struct Run {
    pairing: (Engine, Engine),
    by_triggers: bool,
    mode: &'static str,
}

fn runs(stage: Stage, name: &str) -> Vec<Run> {
    let in_modes = |pairing: (Engine, Engine), by_triggers: bool| {
        let is_mixed =
            by_triggers || [Derby, MySql].iter().any(|&engine| (pairing.0 == engine) != (pairing.1 == engine));
        stage.modes.iter().take(if is_mixed { 1 } else { usize::MAX }).map(move |&mode| Run {
            pairing,
            by_triggers,
            mode,
        })
    };
    let all = [stage.pairings, stage.db2_pairings, crate::unlike_mysql::pairings(name, stage.mysql_pairings)].concat();
    let all = all.into_iter().filter(|&pairing| !crate::unlike_db2::is_left_out(name, pairing));
    let by_triggers = in_modes((Postgres, Postgres), true).filter(|_| stage.by_triggers);
    let runs = all.flat_map(|pairing| in_modes(pairing, false)).chain(by_triggers).collect();
    let is_general = stage.pairings == BUT_DB2.pairings && stage.db2_pairings != EVERY_PAIRING.db2_pairings;
    if is_general && std::env::var_os("CAPPLY_ALL_PAIRINGS").is_none() { sample(runs, name) } else { runs }
}

/// A scenario for all engines runs on PostgreSQL, SQLite and MySQL. Its name picks one more run among those on Db2,
/// across engines and by triggers, and one in ordered mode.
fn sample(runs: Vec<Run>, name: &str) -> Vec<Run> {
    let is_kept = |run: &Run| {
        let (source, target) = run.pairing;
        !run.by_triggers
            && run.mode == "merge"
            && source != Derby
            && (source == target || source == MySql || target == MySql)
    };
    let (kept, rest): (Vec<_>, Vec<_>) = runs.into_iter().partition(is_kept);
    let (ordered, mixed): (Vec<_>, Vec<_>) = rest.into_iter().partition(|run| run.mode != "merge");
    let mut random =
        fastrand::Rng::with_seed(name.bytes().fold(0, |sum: u64, byte| sum.wrapping_mul(31).wrapping_add(byte.into())));
    kept.into_iter().chain([mixed, ordered].into_iter().filter_map(|runs| random.choice(runs))).collect()
}

pub fn play(rig: &Rig, scenario: impl FnOnce()) -> Result<(), Failed> {
    verdict(rig, panic::catch_unwind(AssertUnwindSafe(scenario)).is_ok())
}

fn verdict(rig: &Rig, has_passed: bool) -> Result<(), Failed> {
    let failure = match has_passed {
        true if !rig.cli.output().contains("panicked at") => return Ok(()),
        true => "a program panicked".to_owned(),
        false => LAST_PANIC.take(),
    };
    Err(format!("{failure}\n\n{}", rig.evidence()).into())
}

fn short_name<F>() -> &'static str {
    std::any::type_name::<F>().trim_start_matches("suite::")
}
