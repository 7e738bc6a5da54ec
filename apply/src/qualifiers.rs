//! Keeps IBM's Apply off the qualifiers of the sets that run here, by holding its own lock.

use capply_sql::control::subscription::Set;
use capply_sql::engine::Session;
use capply_sql::{Result, Server};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// An open transaction holds the database's log.
const RENEWAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Qualifiers(BTreeMap<String, (Box<dyn Session>, Instant)>);

impl Qualifiers {
    /// Takes the lock, or makes sure that it is still held.
    pub fn hold(&mut self, control: &Server, set: &Set) -> Result<()> {
        if !set.is_among_ibms {
            return Ok(());
        }
        let (mut db, since) = match self.0.remove(&set.id.qualifier) {
            Some((db, since)) => (db, Some(since).filter(|since| since.elapsed() < RENEWAL)),
            None => (control.connect()?, None),
        };
        if since.is_some() { db.now().map(drop) } else { set.lock_qualifier(&mut *db) }?;
        self.0.insert(set.id.qualifier.clone(), (db, since.unwrap_or_else(Instant::now)));
        Ok(())
    }

    pub fn keep_only(&mut self, is_in_use: impl Fn(&str) -> bool) {
        self.0.retain(|qualifier, _| is_in_use(qualifier));
    }
}
