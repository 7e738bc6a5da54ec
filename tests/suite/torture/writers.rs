//! The application: writers that commit the model's transactions, and keep a record of every state that they reach.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};
use std::thread::sleep;
use std::time::{Duration, Instant};

use capply_tests::database::Database;
use capply_tests::session::Session;
use fastrand::Rng;

use super::model::{Author, State, Wishes};
use super::plan::Plan;

const PACE: Duration = Duration::from_millis(20);

/// No transaction is open while this lives.
pub type Pause<'a> = RwLockWriteGuard<'a, ()>;

#[derive(Clone)]
pub struct History {
    /// The state after each transaction, the empty one first. The last may not be committed yet.
    pub states: Vec<State>,
    /// When each transaction was known to be committed.
    commits: Vec<Instant>,
}

pub struct Writers<'a> {
    plan: &'a Plan,
    source: &'a Database,
    histories: Mutex<Vec<History>>,
    wishes: Mutex<Wishes>,
    last_error: Mutex<String>,
    gate: RwLock<()>,
    roused: Mutex<Instant>,
    pub have_left: AtomicBool,
}

impl<'a> Writers<'a> {
    pub fn new(plan: &'a Plan, source: &'a Database) -> Self {
        let empty = State { tables: vec![Default::default(); plan.tables.len()], ..State::default() };
        let histories = Mutex::new(vec![History { states: vec![empty], commits: Vec::new() }; plan.writers]);
        let (wishes, last_error, gate, have_left) = Default::default();
        Self { plan, source, histories, wishes, last_error, gate, roused: Mutex::new(Instant::now()), have_left }
    }

    pub fn rouse(&self) {
        *lock(&self.roused) = Instant::now();
    }

    /// It slackens until the next fault, so that a seed does not cost more for running on a busy machine.
    pub fn pace(&self) -> Duration {
        (PACE + lock(&self.roused).elapsed() / 12).min(PACE * 16)
    }

    pub fn histories(&self) -> MutexGuard<'_, Vec<History>> {
        lock(&self.histories)
    }

    pub fn wishes(&self) -> MutexGuard<'_, Wishes> {
        lock(&self.wishes)
    }

    pub fn last_error(&self) -> String {
        lock(&self.last_error).clone()
    }

    pub fn pause(&self) -> Pause<'_> {
        self.gate.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many transactions each writer had committed by then.
    pub fn committed_by(&self, time: Instant) -> Vec<usize> {
        self.histories().iter().map(|history| history.commits.partition_point(|&commit| commit <= time)).collect()
    }

    /// The life of one writer.
    pub fn write(&self, writer: usize) {
        let random = Rng::with_seed(self.plan.seed << 8 | writer as u64);
        let (mut author, mut session) = (Author { plan: self.plan, writer, random, stamp: 0 }, None);
        while !self.have_left.load(Relaxed) {
            let outcome = {
                let _gate = self.gate.read().unwrap_or_else(PoisonError::into_inner);
                let connected = session.take().map_or_else(|| self.reconnect(writer), Ok);
                connected.and_then(|mut session| self.commit(&mut author, &mut session).map(|()| session))
            };
            session = outcome.map_err(|error| *lock(&self.last_error) = error).ok();
            sleep(self.pace());
        }
    }

    /// Only the source knows whether the last commit went through.
    fn reconnect(&self, writer: usize) -> Result<Session, String> {
        let mut session = self.source.try_connect()?;
        let clock = session.try_rows(&format!("SELECT n FROM clock WHERE w = {writer}"))?;
        let committed = clock[0][0].to_string().parse().unwrap();
        let history = &mut self.histories()[writer];
        assert!(committed >= history.commits.len(), "the source has lost a commit");
        history.states.truncate(committed + 1);
        history.commits.resize(committed, Instant::now());
        Ok(session)
    }

    fn commit(&self, author: &mut Author, session: &mut Session) -> Result<(), String> {
        let writer = author.writer;
        let mut state = self.histories()[writer].states.last().unwrap().clone();
        state.follows = self.committed_by(Instant::now());
        let wishes = self.wishes().clone();
        self.wishes().flood &= !(writer == 0 && wishes.flood);
        session.try_run(self.source.pick3("BEGIN", "BEGIN IMMEDIATE", "BEGIN"))?;
        for statement in author.transaction(&mut state, &wishes) {
            session.try_run(&statement)?;
        }
        match author.random.u8(..20) {
            0 => return session.try_run("ROLLBACK"),
            // Others begin later and commit sooner.
            1 => sleep(PACE * 3),
            _ => {}
        }
        self.histories()[writer].states.push(state);
        session.try_run("COMMIT")?;
        self.histories()[writer].commits.push(Instant::now());
        Ok(())
    }
}

/// A failed assertion must not hide behind a poisoned lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
