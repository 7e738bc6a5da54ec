//! Puts staged transactions in an order that respects what each had seen, without snapshots and without locks.
//!
//! Triggers number each change from one sequence. If B waited for a lock of A's, then A committed before B drew its
//! last number. So transactions are ordered by their last numbers, behind a fence that is drawn before any is read:
//! whenever B lies under the fence, A is wholly visible.
//!
//! A scan is no snapshot, and may show half of a transaction. So a first pass only learns which transactions have
//! committed, and a second reads them. Both go through the numbers in windows, which bounds the memory.

use capply_sql::Result;
use foldhash::HashMap;
use itertools::Itertools;

/// A window that holds more than this is narrowed.
const WINDOW_BYTES: u64 = 24 << 20;

/// Later transactions have roughly higher ids.
pub type Id = u128;

/// The numbers after the first, through the second.
pub type Window = (i64, i64);

pub struct Staged<R> {
    pub number: i64,
    pub id: Id,
    pub row: R,
}

/// Each method sees only committed rows, and each row as of some moment during the call.
pub trait Staging {
    type Row;

    fn draw_number(&mut self) -> Result<i64>;
    fn least_number(&mut self) -> Result<Option<i64>>;
    /// The transactions in the window, with the bytes that each has there. One may be listed several times.
    fn transactions(&mut self, window: Window) -> Result<Vec<(Id, u64)>>;
    /// The least and the greatest number outside the window, for each transaction in the range that has any.
    fn outliers(&mut self, window: Window, ids: (Id, Id)) -> Result<Vec<(Id, i64, i64)>>;
    fn rows(&mut self, window: Window, only: Option<Id>) -> Result<Vec<Staged<Self::Row>>>;
}

/// A whole transaction.
pub struct Ready<R> {
    /// Where its rows lie that come before `rows`.
    pub earlier: Option<Window>,
    pub rows: Vec<Staged<R>>,
}

/// One pass through all that was staged when it began.
pub struct Round {
    fence: i64,
    passed: i64,
    /// The first and last numbers of the transactions that were found to go on.
    unfinished: HashMap<Id, (i64, i64)>,
}

impl Round {
    /// `None` if nothing is staged.
    pub fn begin(staging: &mut impl Staging) -> Result<Option<Self>> {
        if staging.least_number()?.is_none() {
            return Ok(None);
        }
        let fence = staging.draw_number()?;
        Ok(staging.least_number()?.map(|least| Self { fence, passed: least - 1, unfinished: HashMap::default() }))
    }

    /// The transactions that end within the next `width` numbers, in order. `None` at the fence.
    pub fn next<S: Staging>(&mut self, staging: &mut S, width: i64) -> Result<Option<Vec<Ready<S::Row>>>> {
        if self.passed >= self.fence {
            return Ok(None);
        }
        let (window, committed) = narrow(staging, (self.passed, self.fence.min(self.passed + width)))?;
        self.passed = window.1;
        // For each, the numbers that it spans where that goes beyond the window.
        let mut spans: HashMap<Id, (i64, i64)> = committed.into_iter().map(|id| (id, (i64::MAX, 0))).collect();
        if let Some(ids) = spans.keys().copied().filter(|id| !self.unfinished.contains_key(id)).minmax().into_option() {
            for (id, first, last) in staging.outliers(window, ids)? {
                spans.entry(id).and_modify(|span| *span = (span.0.min(first), span.1.max(last)));
            }
        }
        spans.retain(|&id, span| {
            *span = self.unfinished.remove(&id).unwrap_or(*span);
            self.unfinished.extend((span.1 > window.1).then_some((id, (span.0.min(window.0 + 1), span.1))));
            span.1 <= window.1
        });
        let rows = if spans.is_empty() { Vec::new() } else { staging.rows(window, None)? };
        let mut ready: HashMap<Id, Ready<S::Row>> = HashMap::default();
        for row in rows.into_iter().sorted_by_key(|row| row.number) {
            if let Some(&(first, _)) = spans.get(&row.id) {
                let earlier = (first <= window.0).then(|| (first - 1, window.0));
                ready.entry(row.id).or_insert(Ready { earlier, rows: Vec::new() }).rows.push(row);
            }
        }
        Ok(Some(ready.into_values().sorted_unstable_by_key(|ready| ready.rows.last().map(|row| row.number)).collect()))
    }
}

/// Takes the next of a transaction's earlier rows, in order. `None` when there are no more.
pub fn next_earlier<S: Staging>(
    staging: &mut S,
    id: Id,
    rest: &mut Window,
    width: i64,
) -> Result<Option<Vec<Staged<S::Row>>>> {
    if rest.0 >= rest.1 {
        return Ok(None);
    }
    let (window, _) = narrow(staging, (rest.0, rest.1.min(rest.0 + width)))?;
    rest.0 = window.1;
    Ok(Some(staging.rows(window, Some(id))?.into_iter().sorted_by_key(|row| row.number).collect()))
}

/// The start of the window that fits in memory, and the transactions that have a committed row there.
fn narrow(staging: &mut impl Staging, (after, mut through): Window) -> Result<(Window, Vec<Id>)> {
    loop {
        let (ids, sizes): (Vec<_>, Vec<u64>) = staging.transactions((after, through))?.into_iter().unzip();
        match sizes.iter().sum::<u64>().div_ceil(WINDOW_BYTES) as i64 {
            parts if parts > 1 && through > after + 1 => through = after + ((through - after) / parts).max(1),
            _ => return Ok(((after, through), ids)),
        }
    }
}
