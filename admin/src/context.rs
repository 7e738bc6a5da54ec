//! What every command starts from: this host's servers, and the control database.

use crate::cli::SetName;
use capply_sql::control::subscription::{self, Set};
use capply_sql::control::{Part, Schema};
use capply_sql::engine::Session;
use capply_sql::{Error, Result, Server, Servers};
use itertools::Itertools;

pub struct Context {
    pub servers: Servers,
    /// From the command line or the environment.
    pub chosen_control: Option<String>,
}

impl Context {
    /// The chosen control database, or else the servers file's default.
    pub fn known_control(&mut self) -> Result<Option<Server>> {
        let control =
            self.chosen_control.clone().map_or_else(|| self.servers.default_control(), |chosen| Ok(Some(chosen)))?;
        control.map(|control| self.servers.resolve(&control)).transpose()
    }

    pub fn control_server(&mut self) -> Result<Server> {
        self.known_control()?.ok_or_else(|| {
            Error::setup(
                "no control database is known",
                "name it with --control or CAPPLY_CONTROL, or run `capply set create` first",
            )
        })
    }

    pub fn control(&mut self) -> Result<Control> {
        Control::open(self.control_server()?)
    }
}

/// A connection to the control database, which may have no control tables yet.
pub struct Control {
    pub server: Server,
    pub db: Box<dyn Session>,
    pub schema: Schema,
}

impl Control {
    pub fn open(server: Server) -> Result<Self> {
        Ok(Self { db: server.connect()?, schema: Schema::asn(server.dialect()), server })
    }

    pub fn sets(&mut self) -> Result<Vec<Set>> {
        if self.schema.has(&mut *self.db, Part::Apply)? {
            subscription::sets(&mut *self.db, &self.schema)
        } else {
            Ok(Vec::new())
        }
    }

    /// Those with this name and this qualifier, as far as either is given.
    pub fn sets_like(&mut self, name: Option<&str>, qualifier: Option<&str>) -> Result<Vec<Set>> {
        let mut sets = self.sets()?;
        sets.retain(|set| {
            name.is_none_or(|name| set.id.name.eq_ignore_ascii_case(name))
                && qualifier.is_none_or(|q| set.id.qualifier == q)
        });
        if sets.is_empty() {
            let what = name.map_or("no such set".to_owned(), |name| format!("no set {}", name.to_ascii_uppercase()));
            let remedy = "see `capply set list`, or name another control database with --control";
            return Err(Error::setup(format!("{} has {what}", self.server.name), remedy));
        }
        Ok(sets)
    }

    pub fn sets_awaiting(&mut self, event: &str) -> Result<Vec<Set>> {
        let mut sets = self.sets()?;
        sets.retain(|set| set.timing.event.as_ref().is_some_and(|awaited| awaited.eq_ignore_ascii_case(event)));
        if sets.is_empty() {
            return Err(Error::setup(
                format!("no set waits for event {event}"),
                "give it to one with `capply set alter SET --event NAME`",
            ));
        }
        Ok(sets)
    }

    pub fn set(&mut self, name: &SetName) -> Result<Set> {
        let sets = self.sets_like(Some(&name.name), name.qual.as_deref())?;
        sets.into_iter()
            .exactly_one()
            .map_err(|_| Error::usage(format!("several sets are named {}", name.name), "choose one with --qual"))
    }
}
