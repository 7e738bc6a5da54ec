//! Brings about a plan's faults.

use std::thread::sleep;
use std::time::Duration;

use capply_tests::database::Engine;
use capply_tests::poll::{PATIENCE, eventually, holds_within};
use capply_tests::process::Signal;
use fastrand::Rng;

use super::judge::Judge;
use super::model::POISON;
use super::operator::Operator;
use super::plan::{Alteration, Fault, Place, Plan, Policy, Program, Upset};
use super::schema;
use super::site::Site;
use super::writers::Writers;

const PROGRAMS: [Program; 2] = [Program::Capture, Program::Apply];
/// Longer than a lease.
const TAKEOVER: Duration = Duration::from_secs(8);

pub struct Faults<'a> {
    pub plan: &'a Plan,
    pub site: &'a Site,
    pub writers: &'a Writers<'a>,
    pub judge: &'a Judge<'a>,
    pub operator: Operator<'a>,
    pub random: Rng,
    /// Each table's column `spare` changes once at most, and so does each of the rest.
    pub altered: Vec<(usize, Alteration)>,
}

impl Faults<'_> {
    /// `upset` strikes while the fault lasts, or just after it where the two cannot be had together.
    pub fn strike(&mut self, fault: Fault, mut upset: Option<Upset>) {
        self.writers.rouse();
        self.writers.wishes().flood = self.random.u8(..4) == 0 || matches!(fault, Fault::FullDisk(_));
        match fault {
            Fault::Upset(first) => self.upset(first),
            Fault::Down(program) => {
                self.operator.take(program);
                self.linger(upset.take());
                self.operator.start(program, None);
            }
            Fault::Freeze(program) => self.while_frozen(program, |faults| faults.linger(None)),
            Fault::Usurp(program) => self.usurp(program),
            Fault::FullDisk(place) => self.fill_disk(place),
            Fault::DropSlot => self.while_frozen(Program::Capture, Self::drop_slot),
            Fault::Restore(place) => self.restore(place, upset.take()),
            Fault::Refusal => self.refuse_rows(upset.take()),
            Fault::Refresh(place) => {
                self.judge.excuse();
                self.site.rig.cli.run(&format!("refresh SRC t{place}"));
            }
            Fault::Sabotage(name) => {
                self.operator.start(Program::Apply, Some(&format!("{name}:sabotage")));
                holds_within(PATIENCE, || {
                    self.writers.rouse();
                    self.judge.finding().is_some()
                });
                self.judge.assert_content();
            }
        }
        self.linger(upset);
    }

    /// Lets the writers and the programs work for a moment.
    pub fn linger(&mut self, upset: Option<Upset>) {
        self.writers.rouse();
        sleep(Duration::from_millis(self.random.u64(..300)));
        if let Some(upset) = upset {
            self.upset(upset);
            self.linger(None);
        }
        self.operator.supervise();
    }

    pub fn upset(&mut self, upset: Upset) {
        match upset {
            Upset::Kill(program) => self.operator.start(program, None),
            Upset::AbortAt(program, point) => {
                let hit = if point.starts_with("load") { 1 } else { self.random.u8(1..5) };
                self.operator.start(program, Some(&format!("{point}:abort:{hit}")));
            }
            Upset::Crash(place) => match self.site.database(place) {
                database if database.is_derby() => database.db2().disconnect_all(),
                database => database.restart(false),
            },
            Upset::Cut(place, cut) => {
                let cutter = self.site.cutter(place);
                cutter.arm(cut);
                // If the link is quiet, the cut comes later.
                holds_within(Duration::from_secs(1), || !cutter.is_armed());
            }
            Upset::Alter(place, alteration) => self.alter(place, alteration),
        }
    }

    fn alter(&mut self, place: usize, alteration: Alteration) {
        let is_addition = matches!(alteration, Alteration::AddColumn | Alteration::AddIndex);
        let change = (place, if is_addition { alteration } else { Alteration::Rename });
        if self.altered.contains(&change) {
            return;
        }
        self.altered.push(change);
        let is_followed = self.plan.reads_a_log() && !(self.plan.source == Engine::MySql && self.plan.has_child());
        if !is_followed && alteration != Alteration::AddIndex {
            self.lose_changes();
        }
        self.run(Place::Source, &schema::alteration(place, alteration));
        self.writers.wishes().extended.extend((alteration == Alteration::AddColumn).then_some(place));
    }

    fn while_frozen(&mut self, program: Program, work: impl FnOnce(&mut Self)) {
        let mut frozen = self.operator.take(program);
        frozen.iter_mut().for_each(|process| process.signal(Signal::STOP));
        work(self);
        frozen.iter_mut().for_each(|process| process.signal(Signal::CONT));
        self.operator.put_back(program, frozen);
    }

    fn usurp(&mut self, program: Program) {
        let mut standby = None;
        self.while_frozen(program, |faults| {
            faults.operator.start(program, None);
            sleep(TAKEOVER);
            faults.operator.recover();
            standby = faults.operator.take(program);
        });
        // Both run for a moment, and then only the one that was frozen.
        self.linger(None);
        drop(standby);
    }

    fn fill_disk(&mut self, place: Place) {
        let filler = self.site.disk(place).fill(self.random.u64(..200_000));
        sleep(Duration::from_millis(500));
        self.linger(None);
        drop(filler);
        let database = self.site.database(place);
        // PostgreSQL ends if it cannot write its log.
        if database.try_connect().is_err() {
            database.restart(false);
        }
    }

    fn drop_slot(&mut self) {
        self.lose_changes();
        let slots = "FROM pg_replication_slots WHERE database = current_database()";
        self.run(Place::Source, &format!("SELECT pg_terminate_backend(active_pid, 5000) {slots}"));
        self.run(Place::Source, &format!("SELECT pg_drop_replication_slot(slot_name) {slots}"));
        assert!(self.operator.status().is_err(), "checker: status is healthy, and the slot is gone");
    }

    fn restore(&mut self, place: Place, upset: Option<Upset>) {
        self.while_copying(place, |database| database.back_up());
        self.linger(upset);
        self.operator.recover();
        if self.random.bool() {
            // Without the old changes, the target cannot simply catch up.
            self.site.rig.cli.run("tell capture SRC prune");
            sleep(Duration::from_secs(1));
        }
        self.while_copying(place, |database| database.restore());
        self.operator.excuses.reload = match place {
            // A healthy status says that no reload will be needed.
            Place::Target => self.operator.status().is_err(),
            // Only definitions can be out of date.
            _ => matches!(upset, Some(Upset::Alter(..))),
        };
    }

    /// A server is stopped for this. A SQLite file must have no connections.
    fn while_copying(&mut self, place: Place, copy: impl FnOnce(&capply_tests::database::Database)) {
        let database = self.site.database(place);
        let is_file = database.engine() == Engine::Sqlite;
        self.judge.excuse();
        PROGRAMS.into_iter().filter(|_| is_file).for_each(|program| drop(self.operator.take(program)));
        copy(database);
        PROGRAMS.into_iter().filter(|_| is_file).for_each(|program| self.operator.start(program, None));
    }

    fn refuse_rows(&mut self, upset: Option<Upset>) {
        let [add, drop] = match self.plan.target {
            Engine::Sqlite => {
                [format!("CREATE UNIQUE INDEX refusal ON t0 (v) WHERE v = {POISON}"), "DROP INDEX refusal".into()]
            }
            _ => [format!("ADD CONSTRAINT refusal CHECK (v <> {POISON})"), "DROP CONSTRAINT refusal".into()]
                .map(|change| format!("ALTER TABLE t0 {change}")),
        };
        // Rows from an earlier refusal may stand in the constraint's way.
        if self.site.rig.target.connect().try_run(&add).is_err() {
            return;
        }
        if matches!(self.plan.policy, Policy::Skip(_)) {
            self.judge.excuse();
            self.operator.excuses.repair = true;
        }
        self.writers.wishes().poison = true;
        sleep(Duration::from_millis(300));
        self.linger(upset);
        self.writers.wishes().poison = false;
        self.run(Place::Target, &drop);
    }

    fn lose_changes(&mut self) {
        self.judge.excuse();
        self.operator.excuses.reload = true;
    }

    /// The statement may lose a deadlock, or meet a server that is starting.
    fn run(&self, place: Place, sql: &str) {
        let database = self.site.database(place);
        eventually(&format!("`{sql}` is accepted"), || {
            database.try_connect().and_then(|mut session| session.try_run(sql)).is_ok()
        });
    }
}
