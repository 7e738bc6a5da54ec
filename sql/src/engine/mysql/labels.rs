//! Finds our sessions among the server's. It keeps no name for a client, so each holds named locks that tell its label.

use super::connection::Connection;
use super::lexer::{self, Quoting, string};
use crate::Result;
use crate::data::{Table, short_hash};
use itertools::Itertools;

/// One lock for the label, and one for each shorter label that it begins with, but the first word alone.
pub(super) fn wear(connection: &mut Connection, label: &str) -> Result<()> {
    let ends = label.match_indices(' ').map(|(at, _)| at).chain([label.len()]).skip(1);
    lock(connection, ends.map(|end| format!("CONCAT({}, '#', CONNECTION_ID())", string(&label[..end]))))
}

/// Says that the session with this label holds the tables.
pub(super) fn claim(connection: &mut Connection, label: &str, tables: &[&Table]) -> Result<()> {
    lock(connection, tables.iter().map(|table| claim_name(label, &table.name.name)))
}

fn claim_name(label: &str, table: &str) -> String {
    string(&format!("{label} {}", short_hash(&table.to_lowercase())))
}

fn lock(connection: &mut Connection, names: impl Iterator<Item = String>) -> Result<()> {
    let locks = names.map(|name| format!("GET_LOCK({name}, 0)")).join(", ");
    if locks.is_empty() { Ok(()) } else { connection.execute(&format!("DO {locks}")).map(drop) }
}

/// The server does not say whom a statement waits for, so it is taken to be the holder of a table that it names.
pub(super) fn is_blocking(connection: &mut Connection, label: &str) -> Result<bool> {
    let waiting =
        "SELECT LEFT(INFO, 2000) FROM information_schema.PROCESSLIST WHERE STATE = 'Waiting for table metadata lock'";
    for mut row in connection.query(waiting)? {
        let tokens = lexer::read(&row.text()?.unwrap_or_default(), Quoting::OURS);
        let mut held =
            tokens.iter().filter_map(lexer::name).map(|name| format!("IS_USED_LOCK({})", claim_name(label, &name)));
        if connection.query(&format!("SELECT COALESCE({}NULL)", held.by_ref().map(|test| test + ", ").join("")))?[0]
            .flag()?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn end_sessions(connection: &mut Connection, label: &str) -> Result<()> {
    let wearers = format!(
        "SELECT ID FROM information_schema.PROCESSLIST
         WHERE ID <> CONNECTION_ID() AND IS_USED_LOCK(CONCAT({}, '#', ID)) = ID",
        string(label)
    );
    for mut row in connection.query(&wearers)? {
        match connection.execute(&format!("KILL {}", row.get::<u64>()?)) {
            // It has ended by itself, or is another user's.
            Err(error) if error.is_lasting() => {}
            outcome => drop(outcome?),
        }
    }
    Ok(())
}
