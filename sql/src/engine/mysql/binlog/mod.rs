//! Reads the binlog as a replica does.
//!
//! A *place* is a file's number and an offset in it, as one number that grows.

mod decoder;
mod event;
mod gtid;
mod json;
mod stream;
mod table;
#[cfg(test)]
mod tests;
mod value;

pub use decoder::FileStamp;
pub use event::{Begin, Event, Query, Rows};
pub use gtid::{Gtid, Gtids};
pub use stream::{Start, Stream};
pub use table::TableMap;
pub use value::Format;

use crate::data::Row;
use crate::engine::Session;
use crate::{Error, Result};

const OFFSET_BITS: u32 = 40;
/// The most that `max_allowed_packet` can be. It bounds what a compressed event may grow to.
const LARGEST_EVENT: usize = 1 << 30;

pub(super) fn place_of(file: &str, offset: u64) -> Result<u64> {
    let number = file.rsplit('.').next().and_then(|number| number.parse::<u64>().ok());
    let number = number.filter(|number| number >> (63 - OFFSET_BITS) == 0 && offset >> OFFSET_BITS == 0);
    Ok(number.ok_or_else(|| Error::unexpected(format_args!("number of the binlog {file}")))? << OFFSET_BITS | offset)
}

fn parts(place: u64) -> (u64, u64) {
    (place >> OFFSET_BITS, place & ((1 << OFFSET_BITS) - 1))
}

/// A transaction can take a file past 4 GB, but no stream can start there.
pub fn can_start_at(place: u64) -> bool {
    u32::try_from(parts(place).1).is_ok()
}

fn corrupt() -> Error {
    Error::unexpected("content in the binlog").fix("if the file is damaged, run `capply capture --cold`, and refresh")
}

pub struct Status {
    pub end: u64,
    pub(super) is_filtered: bool,
    file: String,
    /// MySQL's.
    executed: Option<String>,
}

impl Status {
    /// MySQL renamed the statement in release 8.2.
    fn ask(mut query: impl FnMut(&str) -> Result<Vec<Row>>) -> Result<Self> {
        let rows = match query("SHOW MASTER STATUS") {
            Err(error) if error.sqlstate() == Some("42000") => query("SHOW BINARY LOG STATUS"),
            rows => rows,
        };
        let no_log = || Error::setup("the server keeps no binlog", "set log_bin in its option file, and restart it");
        let mut row = rows?.pop().ok_or_else(no_log)?;
        let (file, offset): (String, u64) = (row.get()?, row.get()?);
        let is_filtered = row.text()?.or(row.text()?).is_some();
        Ok(Self { end: place_of(&file, offset)?, is_filtered, file, executed: row.get().ok() })
    }

    /// The transactions before its end. `None` if they have no GTIDs.
    pub fn gtids(&self, db: &mut dyn Session) -> Result<Option<Gtids>> {
        let text = match &self.executed {
            Some(executed) => db.exists("SELECT 1 FROM DUAL WHERE @@gtid_mode = 'ON'")?.then(|| executed.clone()),
            None => db.value(crate::sql!("SELECT BINLOG_GTID_POS(?, ?)", &self.file, parts(self.end).1))?,
        };
        Ok(text.and_then(|text| Gtids::parse(&text)))
    }
}

pub fn status(db: &mut dyn Session) -> Result<Status> {
    Status::ask(|query| db.query(query))
}
