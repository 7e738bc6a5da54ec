//! Gathers events into transactions, and gives out only what was committed.
//!
//! The binlog also holds rows that a ROLLBACK or a ROLLBACK TO takes back further on, and those of XA transactions that
//! are only prepared. So a transaction is read to its end first. One that is too large to keep is then read again.

use super::Origin;
use super::events::{Change, Events, Piece, Table};
use super::statement::Control;
use capply_sql::engine::mysql::binlog::{Begin, FileStamp, Gtids, Rows, Start, Stream, can_start_at};
use capply_sql::{Error, Result};
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

/// For one transaction, and for all that are prepared.
const KEPT_BYTES: usize = 16 << 20;
const BYTES_A_CHANGE: usize = 100;

#[derive(Default)]
pub struct Transaction {
    /// Where it is committed.
    pub place: u64,
    pub time: Timestamp,
    /// Where its changes are, which is earlier if it was prepared.
    start: u64,
    /// The wanted changes, each with its number and its part of `bytes`. `None` if they must be read again.
    kept: Option<Vec<(usize, Change<'static>, Range<usize>)>>,
    bytes: Vec<u8>,
    /// How many changes it has, wanted or not.
    count: usize,
    undone: Vec<Range<usize>>,
}

impl Transaction {
    pub fn is_empty(&self) -> bool {
        self.kept.as_ref().is_some_and(Vec::is_empty)
    }

    /// Gives `take` at least the wanted changes, in order.
    pub fn play(&self, log: &Transactions, take: &mut dyn FnMut(&Change<'_>) -> Result<()>) -> Result<()> {
        let mut take = |number, change: &Change<'_>| {
            if self.undone.iter().any(|undone| undone.contains(&number)) { Ok(()) } else { take(change) }
        };
        if let Some(kept) = &self.kept {
            return kept.iter().try_for_each(|(number, change, part)| match change {
                Change::Rows(table, rows) => {
                    take(*number, &Change::Rows(table.clone(), Rows { body: &self.bytes[part.clone()], ..*rows }))
                }
                other => take(*number, other),
            });
        }
        let (mut events, mut number) = (Events::new(log.origin.open(Start::At(self.start), false)?), 0);
        while number < self.count {
            match events.next(Duration::MAX)? {
                Some((_, Piece::Change(change))) => take(number, &change).map(|()| number += 1)?,
                Some((_, Piece::End)) => return Err(Error::stale("the server has ended the stream")),
                _ => {}
            }
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.bytes.len() + self.kept.as_ref().map_or(0, Vec::len) * BYTES_A_CHANGE
    }

    fn forget_changes(&mut self) {
        (self.kept, self.bytes) = (None, Vec::new());
    }

    fn add(&mut self, change: Change<'_>, is_wanted: impl Fn(&Table) -> bool) {
        let (number, start) = (self.count, self.bytes.len());
        self.count += 1;
        let Some(kept) = &mut self.kept else { return };
        let change = match change {
            Change::Rows(table, _) | Change::PartialRows(table) if !is_wanted(&table) => return,
            Change::Rows(table, Rows { operation, has_cascaded, body }) => {
                self.bytes.extend_from_slice(body);
                Change::Rows(table, Rows { operation, has_cascaded, body: &[] })
            }
            Change::PartialRows(table) => Change::PartialRows(table),
            Change::Statement(statement) => Change::Statement(statement),
        };
        kept.push((number, change, start..self.bytes.len()));
        if self.size() > KEPT_BYTES {
            self.forget_changes();
        }
    }
}

/// The transaction being read.
#[derive(Default)]
struct Open {
    transaction: Transaction,
    begin: Begin,
    xa_id: String,
    /// With how many changes came before each.
    savepoints: BTreeMap<String, usize>,
}

pub enum Next {
    Committed(Transaction),
    /// An XA transaction was committed that was prepared before the start of what we know.
    Unknown,
    Nothing,
    End,
}

pub struct Transactions {
    events: Events,
    origin: Origin,
    open: Option<Open>,
    /// By their ids: where each starts, and the transaction if it has been read.
    prepared: BTreeMap<String, (u64, Option<Transaction>)>,
    /// The last place between two transactions. `None` while that is none at which a stream could start.
    pub boundary: Option<(u64, FileStamp)>,
    /// Those before it.
    pub gtids: Option<Gtids>,
    /// Where the first transaction starts, and whether the server has left out any after it.
    pub first: Option<(u64, FileStamp)>,
    pub has_holes: bool,
}

impl Transactions {
    pub fn over(stream: Stream, origin: &Origin) -> Self {
        let (boundary, events) = (stream.file().map(|file| (stream.place(), file)), Events::new(stream));
        let (origin, prepared) = (origin.clone(), BTreeMap::new());
        Self { events, origin, open: None, prepared, boundary, gtids: None, first: None, has_holes: false }
    }

    pub fn prepared(&self) -> BTreeMap<String, u64> {
        self.prepared.iter().map(|(id, (start, _))| (id.clone(), *start)).collect()
    }

    pub fn recall(&mut self, prepared: &BTreeMap<String, u64>) {
        self.prepared.extend(prepared.iter().map(|(id, &start)| (id.clone(), (start, None))));
    }

    /// More tables are wanted from now on.
    pub fn widen(&mut self) {
        self.open.iter_mut().for_each(|open| open.transaction.forget_changes());
    }

    /// It returns at the end of each transaction, committed or not, and when no event comes for as long as `wait`.
    pub fn next(&mut self, wait: Duration, is_wanted: &dyn Fn(&Table) -> bool) -> Result<Next> {
        loop {
            let (end_before, file) = (self.events.stream.place(), self.events.stream.file());
            let Some((start, piece)) = self.events.next(wait)? else { return Ok(Next::Nothing) };
            let ending = match (piece, &mut self.open) {
                (Piece::End, _) => return Ok(Next::End),
                // One that is still open was cut short by a crash.
                (Piece::Begin(begin), _) => {
                    self.has_holes |= self.first.is_some() && start != end_before;
                    self.first = self.first.or(file.map(|file| (start, file)));
                    let transaction = Transaction {
                        place: start,
                        start,
                        time: begin.time,
                        kept: Some(Vec::new()),
                        ..Transaction::default()
                    };
                    self.open = Some(Open { transaction, begin, ..Open::default() });
                    continue;
                }
                (Piece::Other, Some(_)) => continue,
                (Piece::Other, None) => {
                    self.mark_boundary();
                    return Ok(Next::Nothing);
                }
                (_, None) => return Err(Error::unexpected("change outside a transaction in the binlog")),
                (Piece::Change(_), Some(open)) if open.begin.is_notice => Some(Control::Rollback),
                (Piece::Change(change), Some(open)) => {
                    // A table may be registered before a prepared transaction is committed.
                    open.transaction.add(change, |table| open.begin.is_xa || is_wanted(table));
                    if open.begin.has_commit { continue } else { Some(Control::Commit) }
                }
                (Piece::Control(control), Some(open)) => match open.note(control) {
                    None => continue,
                    ending => ending,
                },
                (Piece::Prepare, Some(_)) => None,
            };
            return self.end(ending);
        }
    }

    /// With no `ending`, it is prepared.
    fn end(&mut self, ending: Option<Control>) -> Result<Next> {
        let Open { mut transaction, begin, xa_id, .. } = self.open.take().expect("a transaction is open");
        self.gtids.take_if(|gtids| !begin.gtid.is_some_and(|gtid| gtids.add(gtid)));
        self.boundary = None;
        self.mark_boundary();
        Ok(match ending {
            Some(Control::Commit) => Next::Committed(transaction),
            Some(Control::XaCommit(id)) => {
                let prepared = match self.prepared.remove(&id) {
                    Some((start, None)) => self.read_prepared(start, &id)?,
                    known => known.and_then(|(_, prepared)| prepared),
                };
                let (place, time) = (transaction.place, transaction.time);
                prepared.map_or(Next::Unknown, |prepared| Next::Committed(Transaction { place, time, ..prepared }))
            }
            Some(Control::XaRollback(id)) => {
                self.prepared.remove(&id);
                Next::Nothing
            }
            Some(_) => Next::Nothing,
            None => {
                let held = self.prepared.values().flat_map(|(_, prepared)| prepared).map(Transaction::size);
                if held.sum::<usize>() + transaction.size() > KEPT_BYTES {
                    transaction.forget_changes();
                }
                self.prepared.insert(xa_id, (transaction.start, Some(transaction)));
                Next::Nothing
            }
        })
    }

    fn read_prepared(&self, start: u64, id: &str) -> Result<Option<Transaction>> {
        let mut again = Self::over(self.origin.open(Start::At(start), false)?, &self.origin);
        while again.prepared.is_empty() && matches!(again.next(Duration::MAX, &|_| true)?, Next::Nothing) {}
        Ok(again.prepared.remove(id).and_then(|(_, prepared)| prepared))
    }

    fn mark_boundary(&mut self) {
        let (place, file) = (self.events.stream.place(), self.events.stream.file());
        self.boundary = file.filter(|_| can_start_at(place)).map(|file| (place, file)).or(self.boundary);
    }
}

impl Open {
    /// Gives it back if it ends the transaction.
    fn note(&mut self, control: Control) -> Option<Control> {
        let count = self.transaction.count;
        match control {
            Control::Begin => self.begin.has_commit = true,
            Control::XaStart => (self.begin.has_commit, self.begin.is_xa) = (true, true),
            Control::XaEnd(id) => self.xa_id = id,
            Control::Savepoint(name) => drop(self.savepoints.insert(name, count)),
            Control::RollbackTo(name) => {
                // One that was set before the first write is not in the binlog.
                self.transaction.undone.push(self.savepoints.get(&name).copied().unwrap_or(0)..count);
            }
            ending => return Some(ending),
        }
        None
    }
}
