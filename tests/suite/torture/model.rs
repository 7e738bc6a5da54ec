//! Draws transactions, and works out what each leaves behind.
//!
//! A writer has rows of its own in every table, so its states follow from its own commits, however writers interleave.

use std::collections::BTreeMap;

use capply_tests::database::Engine;
use fastrand::Rng;

use super::plan::{Plan, Shape, pick};
use super::schema::POT;

/// The `v` that the target's own constraint refuses.
pub const POISON: i64 = 999;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub id: i64,
    pub v: i64,
    /// Of the statement that wrote it last. No two statements of a writer share one.
    pub stamp: i64,
    /// The length of the value, or -1 for NULL.
    pub big: i64,
}

/// What an audit table records: the operation as its letter, and the row.
pub type Change = (char, Row);

/// A writer's share of the source, after one of its transactions.
#[derive(Clone, Default)]
pub struct State {
    /// Each table's rows, by id.
    pub tables: Vec<BTreeMap<i64, Row>>,
    pub paid_into_pot: i64,
    /// The stamp of all the ballast. Only the first writer changes it.
    pub ballast: i64,
    /// What the transaction did, each with its table.
    pub changes: Vec<(usize, Change)>,
    /// How many transactions each writer had committed when this one began.
    pub follows: Vec<usize>,
}

/// What a fault asks of the writers.
#[derive(Clone, Default)]
pub struct Wishes {
    pub poison: bool,
    pub flood: bool,
    /// The tables that have got the column `extra`.
    pub extended: Vec<usize>,
}

pub struct Author<'a> {
    pub plan: &'a Plan,
    pub writer: usize,
    pub random: Rng,
    pub stamp: i64,
}

impl Author<'_> {
    /// Gives the statements of a transaction, and takes `state` to where they lead.
    pub fn transaction(&mut self, state: &mut State, wishes: &Wishes) -> Vec<String> {
        state.changes.clear();
        let mut statements = Vec::new();
        for _ in 0..self.random.u8(1..8) {
            if self.random.u8(..15) == 0 {
                let undone = self.statement(&mut state.clone(), wishes);
                let name = format!("s{}", self.stamp);
                statements.extend([format!("SAVEPOINT {name}"), undone, format!("ROLLBACK TO {name}")]);
            } else {
                statements.push(self.statement(state, wishes));
            }
        }
        if self.writer == 0 && wishes.flood {
            state.ballast = self.stamp;
            let filler = self.random.alphabetic().to_string().repeat(3000);
            statements.push(format!("UPDATE ballast SET stamp = {}, big = '{filler}'", self.stamp));
        }
        if self.random.bool() {
            state.paid_into_pot += 1;
            statements.push(format!("UPDATE clock SET n = n + 1 WHERE w = {POT}"));
        }
        let tick = format!("UPDATE clock SET n = n + 1 WHERE w = {}", self.writer);
        statements.insert(if self.random.bool() { 0 } else { statements.len() }, tick);
        statements
    }

    fn statement(&mut self, state: &mut State, wishes: &Wishes) -> String {
        self.stamp += 1;
        let (plan, stamp, w, random) = (self.plan, self.stamp, self.writer, &mut self.random);
        let place = random.usize(..plan.tables.len());
        let (table, rows) = (plan.tables[place], &state.tables[place]);
        // Few keys and values, so that they collide in every batch.
        let [id, other] = [(); 2].map(|()| w as i64 * 100 + random.i64(0..8));
        let v = if wishes.poison && place == 0 { POISON } else { random.i64(0..12) };
        let big = pick(random, &[-1, 1, 2, 3000 + stamp % 900]);
        let text = if big < 0 { "NULL".to_owned() } else { format!("'{}'", "x".repeat(big as usize)) };
        let is_free =
            |id| !rows.contains_key(&id) && (table.shape != Shape::Child || state.tables[0].contains_key(&id));
        let is_v_free = table.shape != Shape::Unique || rows.values().all(|row| row.v != v);
        let extra = if wishes.extended.contains(&place) { format!(", extra = {stamp}") } else { String::new() };
        let (update, this) = (format!("UPDATE t{place} SET stamp = {stamp}{extra}"), format!("WHERE id = {id}"));
        // TRUNCATE would take the other writers' rows, and only on PostgreSQL is it part of a transaction.
        let may_truncate = plan.writers == 1 && plan.source == Engine::Postgres && place > 0 && !table.is_audited;

        let (sql, changes): (_, Vec<(Option<Row>, Option<Row>)>) = match (rows.get(&id).copied(), random.u8(..100)) {
            (None, _) if is_free(id) && is_v_free => (
                format!("INSERT INTO t{place}(w, id, v, stamp, big) VALUES ({w}, {id}, {v}, {stamp}, {text})"),
                vec![(None, Some(Row { id, v, stamp, big }))],
            ),
            (Some(old), 0..30) if is_v_free => {
                (format!("{update}, v = {v} {this}"), vec![(Some(old), Some(Row { v, stamp, ..old }))])
            }
            (Some(old), 30..60) if is_free(other) => {
                (format!("{update}, id = {other} {this}"), vec![(Some(old), Some(Row { id: other, stamp, ..old }))])
            }
            (Some(old), 30..70) => {
                (format!("{update}, big = {text} {this}"), vec![(Some(old), Some(Row { big, stamp, ..old }))])
            }
            (Some(old), 70..94) => (format!("DELETE FROM t{place} {this}"), vec![(Some(old), None)]),
            (_, 99) if may_truncate => {
                (format!("TRUNCATE t{place}"), rows.values().map(|&old| (Some(old), None)).collect())
            }
            _ => (
                format!("{update} WHERE w = {w} AND v >= {v}"),
                rows.values().filter(|old| old.v >= v).map(|&old| (Some(old), Some(Row { stamp, ..old }))).collect(),
            ),
        };
        for (old, new) in changes {
            state.change(plan, place, old, new);
        }
        sql
    }
}

impl State {
    fn change(&mut self, plan: &Plan, place: usize, old: Option<Row>, new: Option<Row>) {
        let rows = &mut self.tables[place];
        old.map(|old| rows.remove(&old.id));
        rows.extend(new.map(|new| (new.id, new)));
        let operation = if old.is_none() { 'I' } else { new.map_or('D', |_| 'U') };
        self.changes.extend(new.or(old).map(|row| (place, (operation, row))));
        for (child, _) in plan.tables.iter().enumerate().filter(|(_, table)| place == 0 && table.shape == Shape::Child)
        {
            let moved = old.and_then(|old| self.tables[child].remove(&old.id)).zip(new);
            self.tables[child].extend(moved.map(|(row, parent)| (parent.id, Row { id: parent.id, ..row })));
        }
    }
}
