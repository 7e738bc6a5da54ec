//! What the open transaction has done, so that it can be taken up again after DDL, which the server commits by itself.

use super::connection::Connection;
use super::lexer::{self, Quoting, after};
use crate::{Error, Result};

/// What a statement does to the transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    Release,
    RollbackTo,
    /// It writes a control table, and can be run again.
    Bookkeeping(String),
    Write,
    Definition,
}

impl Effect {
    /// Also gives the statement as the server spells it.
    pub fn of(text: String) -> (Self, String) {
        let (first, rest) = text.trim_start().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
        let effect = match (&first.to_ascii_uppercase()[..], rest) {
            ("BEGIN", "") => Self::Begin,
            ("COMMIT", "") => Self::Commit,
            ("ROLLBACK", "") => Self::Rollback,
            ("ROLLBACK", _) => Self::RollbackTo,
            ("SAVEPOINT", name) => Self::Savepoint(name.to_owned()),
            ("RELEASE", name) => return (Self::Release, format!("RELEASE SAVEPOINT {name}")),
            ("SELECT" | "SHOW" | "SET" | "DO", _) => Self::None,
            (_, rest) if rest.starts_with("TEMPORARY ") => Self::None,
            ("CREATE" | "ALTER" | "DROP" | "TRUNCATE" | "RENAME", _) => Self::Definition,
            _ if writes_control_table(&text) => Self::Bookkeeping(text.clone()),
            _ => Self::Write,
        };
        (effect, text)
    }
}

/// Our SQL leaves their names unquoted.
fn writes_control_table(text: &str) -> bool {
    let tokens = lexer::read(&text[..text.floor_char_boundary(64)], Quoting::OURS);
    let named = after(&tokens, "INSERT|DELETE INTO|FROM").or_else(|| after(&tokens, "UPDATE"));
    let name = named.and_then(|tokens| tokens.get(2));
    name.is_some_and(|name| name.text.starts_with("IBMSNAP_") || name.text.starts_with("CAPPLY_"))
}

#[derive(Default)]
pub(super) struct Transaction {
    pub is_open: bool,
    /// Its savepoints and its writes to control tables, each with the rows that it touched.
    history: Vec<(Effect, u64)>,
    has_other_writes: bool,
}

impl Transaction {
    pub fn note(&mut self, effect: Effect, count: u64) {
        let savepoint = || self.history.iter().rposition(|(effect, _)| matches!(effect, Effect::Savepoint(_)));
        match effect {
            Effect::Begin | Effect::Commit | Effect::Rollback => {
                *self = Self { is_open: effect == Effect::Begin, ..Self::default() }
            }
            Effect::None | Effect::Definition => {}
            _ if !self.is_open => {}
            Effect::Release => drop(savepoint().map(|at| self.history.remove(at))),
            Effect::RollbackTo => self.history.truncate(savepoint().map_or(usize::MAX, |at| at + 1)),
            Effect::Write => self.has_other_writes = true,
            Effect::Savepoint(_) | Effect::Bookkeeping(_) => self.history.push((effect, count)),
        }
    }

    /// Ends it on the server. Its writes are held back for `resume` if they can be, and are not to be `kept`.
    pub fn suspend(&mut self, connection: &mut Connection, kept: bool) -> Result<()> {
        if !(std::mem::take(&mut self.has_other_writes) || kept) {
            return connection.execute("ROLLBACK").map(drop);
        }
        self.history.retain(|(effect, _)| matches!(effect, Effect::Savepoint(_)));
        connection.execute("COMMIT").map(drop)
    }

    pub fn resume(&self, connection: &mut Connection) -> Result<()> {
        connection.execute("BEGIN")?;
        for (effect, count) in &self.history {
            match effect {
                Effect::Savepoint(name) => drop(connection.execute(&format!("SAVEPOINT {name}"))?),
                Effect::Bookkeeping(text) if connection.execute(text)?.count != *count => {
                    return Err(Error::stale("another program has changed the control tables"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
