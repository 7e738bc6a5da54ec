//! The checker. It reads the whole target in one statement and holds that against the writers' own record.
//!
//! The target's `clock` says how many transactions of each writer it claims to have. Every table must then be exactly
//! as those transactions left it, which a lost, doubled, torn or reordered transaction cannot bring about.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use capply_tests::database::Database;
use capply_tests::poll::{PATIENCE, holds_within};
use capply_tests::session::Session;

use super::model::{Change, Row};
use super::plan::{FILTER_LIMIT, Plan, Policy};
use super::schema::POT;
use super::writers::{History, Writers, lock};

/// For each table of the target, its rows as `w`, the row, and the computed value or the audit's operation.
type Snapshot = BTreeMap<String, Vec<(i64, Row, i64)>>;

pub struct Judge<'a> {
    plan: &'a Plan,
    target: &'a Database,
    writers: &'a Writers<'a>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    session: Option<Session>,
    /// The clocks at the last look. `None` while a load or a loss excuses the target.
    seen: Option<Vec<usize>>,
    /// The clocks from which the audit tables have no hole.
    audited_from: Option<Vec<usize>>,
    finding: Option<String>,
}

impl<'a> Judge<'a> {
    pub fn new(plan: &'a Plan, target: &'a Database, writers: &'a Writers<'a>) -> Self {
        Self { plan, target, writers, memory: Mutex::default() }
    }

    /// Keeps looking, until the writers leave.
    pub fn watch(&self) {
        // Each lane commits by itself, so their target is whole only at rest.
        while !self.writers.have_left.load(Relaxed) && !matches!(self.plan.policy, Policy::Lanes(_)) {
            let mut memory = lock(&self.memory);
            if memory.seen.is_some() && memory.finding.is_none() {
                self.look(&mut memory).ok();
            }
            drop(memory);
            std::thread::sleep(self.writers.pace());
        }
    }

    /// Stops watching until the next `demand`, and leaves the target alone.
    pub fn excuse(&self) {
        let mut memory = lock(&self.memory);
        (memory.seen, memory.session) = (None, None);
    }

    /// The operator has accepted that a history lacks changes.
    pub fn allow_a_hole(&self) {
        self.excuse();
        lock(&self.memory).audited_from = None;
    }

    /// The target must now be whole and have at least these transactions, and stay so.
    #[track_caller]
    pub fn demand(&self, committed: &[usize], claim: &str) {
        let (mut memory, mut clocks) = (lock(&self.memory), Err(String::new()));
        holds_within(PATIENCE, || {
            clocks = self.look(&mut memory);
            clocks.is_ok() || memory.finding.is_some()
        });
        drop(memory);
        self.assert_content();
        let clocks = clocks.expect("the target can be read");
        assert!(
            is_at_least(&clocks, committed),
            "checker: {claim}, with only {clocks:?} of {committed:?} transactions"
        );
    }

    pub fn finding(&self) -> Option<String> {
        lock(&self.memory).finding.clone()
    }

    #[track_caller]
    pub fn assert_content(&self) {
        if let Some(finding) = self.finding() {
            panic!("checker: {finding}");
        }
    }

    fn look(&self, memory: &mut Memory) -> Result<Vec<usize>, String> {
        let mut session = memory.session.take().map_or_else(|| self.target.try_connect(), Ok)?;
        let snapshot = self.read(&mut session)?;
        memory.session = Some(session);
        let clocks =
            self.judge(&snapshot, memory).inspect_err(|finding| _ = memory.finding.get_or_insert(finding.clone()))?;
        memory.audited_from.get_or_insert(clocks.clone());
        Ok(memory.seen.insert(clocks).clone())
    }

    fn read(&self, session: &mut Session) -> Result<Snapshot, String> {
        const ROW: &str = "w, id, v, stamp, coalesce(length(big), -1)";
        let mut parts = vec![
            ("clock".to_owned(), "w, 0, n, 0, 0, 0".to_owned(), ""),
            ("ballast".to_owned(), "0, count(*), min(stamp), max(stamp), 0, 0".to_owned(), ""),
        ];
        for (place, table) in self.plan.tables.iter().enumerate() {
            let living = if table.kind == "ccd" { "WHERE ibmsnap_operation <> 'D'" } else { "" };
            parts.push((
                format!("t{place}"),
                format!("{ROW}, {}", if table.computes { "total" } else { "v + stamp" }),
                living,
            ));
            if table.is_audited {
                let operation =
                    "CASE WHEN ibmsnap_operation = 'I' THEN 0 WHEN ibmsnap_operation = 'U' THEN 1 ELSE 2 END";
                parts.push((format!("audit{place}"), format!("{ROW}, {operation}"), "WHERE ibmsnap_operation <> 'G'"));
            }
        }
        let selects =
            parts.iter().enumerate().map(|(at, (name, list, rest))| format!("SELECT {at}, {list} FROM {name} {rest}"));
        let query = selects.collect::<Vec<_>>().join(" UNION ALL ");
        let rows = if self.target.is_derby() {
            // Db2 has no snapshots, so there the reader locks.
            let locks: String = parts.iter().map(|(name, ..)| format!("LOCK TABLE {name} IN SHARE MODE;")).collect();
            let rows = session.try_rows(&format!("SET CURRENT LOCK TIMEOUT 0; BEGIN; {locks} {query}"));
            session.try_run("ROLLBACK").and(rows)?
        } else {
            session.try_rows(&query)?
        };
        let mut snapshot: Snapshot = parts.iter().map(|(name, ..)| (name.clone(), Vec::new())).collect();
        for row in rows {
            // A NULL becomes a number that no model has.
            let [at, w, id, v, stamp, big, last] =
                std::array::from_fn(|at| row[at].to_string().parse().unwrap_or(i64::MIN));
            snapshot.get_mut(&parts[at as usize].0).unwrap().push((w, Row { id, v, stamp, big }, last));
        }
        snapshot.values_mut().for_each(|rows| rows.sort());
        Ok(snapshot)
    }

    /// Gives the clocks, or what is wrong.
    fn judge(&self, snapshot: &Snapshot, memory: &Memory) -> Result<Vec<usize>, String> {
        let histories = self.writers.histories();
        let clocks: Vec<_> =
            snapshot["clock"].iter().take_while(|row| row.0 != POT).map(|row| row.1.v as usize).collect();
        let states: Vec<_> = histories.iter().zip(&clocks).filter_map(|(history, &n)| history.states.get(n)).collect();
        if states.len() != histories.len() || snapshot["clock"].len() != histories.len() + 1 {
            return Err(format!("the source never had these clocks: {:?}", snapshot["clock"]));
        }
        if let Some(seen) = memory.seen.as_ref().filter(|seen| !is_at_least(&clocks, seen)) {
            return Err(format!("the target went back from {seen:?} to {clocks:?}"));
        }
        if let Some(early) = states.iter().find(|state| !is_at_least(&clocks, &state.follows)) {
            return Err(format!("at {clocks:?}, a transaction has overtaken one of {:?}", early.follows));
        }
        let compare = |name: &str, actual: &[(i64, Row, i64)], expected: &[(i64, Row, i64)]| {
            let (missing, unexpected) = (surplus(expected, actual), surplus(actual, expected));
            let finding = || format!("at {clocks:?}, {name} lacks {missing:?} and should not have {unexpected:?}");
            if missing.is_empty() && unexpected.is_empty() { Ok(()) } else { Err(finding()) }
        };
        let total = |w, id, v, stamp| [(w, Row { id, v, stamp, big: 0 }, 0)];
        let pot = total(POT, 0, states.iter().map(|state| state.paid_into_pot).sum(), 0);
        compare("the pot", &snapshot["clock"][states.len()..], &pot)?;
        compare(
            "ballast",
            &snapshot["ballast"],
            &total(0, self.plan.ballast as i64, states[0].ballast, states[0].ballast),
        )?;
        for (place, table) in self.plan.tables.iter().enumerate() {
            let rows = (0..)
                .zip(&states)
                .flat_map(|(w, state)| state.tables[place].values().map(move |&row| (w, row, row.v + row.stamp)));
            let expected: Vec<_> = rows.filter(|(_, row, _)| !table.is_filtered || row.v < FILTER_LIMIT).collect();
            compare(&format!("t{place}"), &snapshot[&format!("t{place}")], &expected)?;
            if let Some(audit) = snapshot.get(&format!("audit{place}")) {
                let ever = changes(&histories, place, &vec![0; clocks.len()], &clocks);
                let owed = changes(&histories, place, memory.audited_from.as_ref().unwrap_or(&clocks), &clocks);
                let (missing, unexpected) = (surplus(&owed, audit), surplus(audit, &ever));
                if !missing.is_empty() || !unexpected.is_empty() {
                    return Err(format!(
                        "at {clocks:?}, audit{place} lacks {missing:?} and should not have {unexpected:?}"
                    ));
                }
            }
        }
        Ok(clocks)
    }
}

/// The changes to a table between two readings of the clocks, as its audit table shows them.
fn changes(histories: &[History], place: usize, from: &[usize], to: &[usize]) -> Vec<(i64, Row, i64)> {
    let mut rows = Vec::new();
    for (w, history) in histories.iter().enumerate() {
        let all = history.states[..=to[w]].iter().skip(from[w] + 1).flat_map(|state| &state.changes);
        let shown = |&(_, (operation, row)): &(usize, Change)| (w as i64, row, "IUD".find(operation).unwrap() as i64);
        rows.extend(all.filter(|(table, _)| *table == place).map(shown));
    }
    rows
}

/// The first few of `rows` that `others` has fewer copies of.
fn surplus<T: Ord + Copy>(rows: &[T], others: &[T]) -> Vec<T> {
    let mut counts = BTreeMap::new();
    for (list, step) in [(rows, 1), (others, -1)] {
        list.iter().for_each(|&row| *counts.entry(row).or_insert(0) += step);
    }
    counts.into_iter().filter(|&(_, count)| count > 0).map(|(row, _)| row).take(3).collect()
}

fn is_at_least(clocks: &[usize], floor: &[usize]) -> bool {
    clocks.iter().zip(floor).all(|(clock, floor)| clock >= floor)
}
