//! The registrations as Capture knows them at its place in the log, with the changes to them not yet committed.

use crate::log::{self, Method, Verdict};
use crate::{schema, signal};
use capply_sql::control::Schema;
use capply_sql::control::registration::{self, Registration, State};
use capply_sql::control::shape::Logging;
use capply_sql::control::signal::{Request, Signal};
use capply_sql::control::trace;
use capply_sql::data::{Position, TableName};
use capply_sql::engine::{Session, Sql};
use capply_sql::{Code, Result};
use foldhash::HashMap;

pub struct Sources<'a> {
    schema: &'a Schema,
    method: &'a dyn Method,
    /// A registration keeps its place in the list. One that is gone stays, stopped and without a name.
    pub list: Vec<Registration>,
    /// Rises whenever the list may have changed.
    pub generation: u64,
    /// For the next commit.
    pub decisions: Vec<Sql>,
    /// A state has changed since the last chunk.
    pub have_changed: bool,
    /// What an Apply has asked to have logged.
    pub wanted: Vec<(TableName, Logging)>,
}

impl<'a> Sources<'a> {
    pub fn new(schema: &'a Schema, method: &'a dyn Method) -> Self {
        Self {
            schema,
            method,
            list: Vec::new(),
            generation: 0,
            decisions: Vec::new(),
            have_changed: true,
            wanted: Vec::new(),
        }
    }

    /// Reads the registrations again, and checks each active one against its table.
    pub fn watch(&mut self, db: &mut dyn Session) -> Result<()> {
        self.read(db)?;
        self.examine(db)
    }

    /// A command is how users ask whether all is well so far, so its commit also holds a fresh look at every table.
    pub fn obey(&mut self, db: &mut dyn Session, signals: &[(Signal, Position)]) -> Result<()> {
        self.decisions.extend(signals.iter().map(|(signal, at)| signal.acknowledge(self.schema, *at)));
        if signals.iter().all(|(signal, _)| signal.request() == Request::User) {
            return Ok(());
        }
        self.read(db)?;
        self.decisions.extend(signal::obey(db, self.schema, signals, &mut self.list)?);
        for (signal, _) in signals {
            if let Request::Want(logging) = signal.request() {
                let wanted = self.list.iter().find(|source| source.id.to_string() == signal.input);
                self.wanted.extend(wanted.map(|source| (source.table.clone(), logging)));
            }
        }
        self.have_changed = true;
        self.examine(db)
    }

    /// Ends the capture of a table that has changed.
    pub fn abandon(&mut self, place: usize, how: &str) {
        let source = &mut self.list[place];
        let problem = registration::changed(&source.table, how);
        source.state = State::Stopped;
        self.decisions.extend(source.stop(self.schema, Some(&problem)));
        self.decisions.push(trace::capture(self.schema, Code::of(&problem), &problem.to_string()));
        self.generation += 1;
        self.have_changed = true;
    }

    /// A table that has lost its key cannot be updated while it is still logged, so stopped ones are let go.
    pub fn release_stopped(&mut self, db: &mut dyn Session) {
        for source in self.list.iter_mut().filter(|source| source.state == State::Stopped && source.log_state.is_some())
        {
            let released = db.transaction(|db| {
                db.execute_all(db.dialect().yield_to_others())?;
                if db.execute(source.set_log_state(self.schema, None))? == 1 {
                    let detach = [log::supersede(self.method, db, source)?, self.method.detach(db, source)?].concat();
                    db.execute_all(detach)?;
                }
                Ok(())
            });
            // The table may be busy, or not ours to alter. The next look tries again.
            if released.is_ok() {
                source.log_state = None;
            }
        }
    }

    fn read(&mut self, db: &mut dyn Session) -> Result<()> {
        let mut stored: HashMap<_, _> =
            registration::all(db, self.schema)?.into_iter().map(|source| (source.id, source)).collect();
        for known in &mut self.list {
            let gone = || Registration {
                table: TableName::default(),
                state: State::Stopped,
                log_state: None,
                ..known.clone()
            };
            let mut fresh = stored.remove(&known.id).unwrap_or_else(gone);
            if known.state == State::Stopped && !self.decisions.is_empty() {
                fresh.state = State::Stopped;
            }
            self.have_changed |= fresh.state != known.state;
            *known = fresh;
        }
        self.list.extend(stored.into_values());
        self.generation += 1;
        Ok(())
    }

    fn examine(&mut self, db: &mut dyn Session) -> Result<()> {
        let (places, active): (Vec<_>, Vec<_>) =
            self.list.iter().enumerate().filter(|(_, source)| source.state == State::Active).unzip();
        for (place, verdict) in places.into_iter().zip(schema::examine(db, self.method, &active)?) {
            let source = &mut self.list[place];
            match verdict {
                Verdict::Sound(state) if source.log_state.as_ref() == Some(&state) => {}
                Verdict::Sound(state) => {
                    self.decisions.push(source.set_log_state(self.schema, Some(&state)));
                    source.log_state = Some(state);
                }
                Verdict::Broken(how) => self.abandon(place, &how),
                Verdict::Outgrown(_) => return Err(capply_sql::Error::stale("a table has changed")),
            }
        }
        Ok(())
    }
}
