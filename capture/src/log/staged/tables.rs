//! The sequencer's queries of the staging tables.

use super::sequencer::{Id, Staged, Staging, Window};
use super::{Layout, Stage, bytes};
use crate::log::Backlog;
use capply_sql::data::{Batch, Row, Value};
use capply_sql::engine::{Session, Sql, Step};
use capply_sql::{Error, Result, sql};
use itertools::Itertools;
use std::rc::Rc;

const TABLES_A_QUERY: usize = 40;

#[derive(Clone)]
pub struct Place {
    pub stage: usize,
    pub batch: Rc<Batch>,
    pub row: usize,
}

pub struct Tables {
    pub db: Box<dyn Session>,
    pub layout: Box<dyn Layout>,
    pub stages: Vec<Stage>,
    digest: Option<Vec<Value<'static>>>,
    /// The stages that held rows at the last look.
    filled: Vec<usize>,
}

/// Each stage that holds rows, with one aggregate of their numbers.
fn probe(db: &mut dyn Session, stages: &[Stage], aggregate: &str, suffix: &str) -> Result<Vec<(usize, i64)>> {
    let select = |(at, stage): (usize, &Stage)| format!("SELECT {at}, {aggregate}(SEQ) FROM {}", stage.table.quoted());
    let groups = stages.iter().enumerate().map(select).chunks(TABLES_A_QUERY);
    let queries = groups.into_iter().map(|mut group| Step::from(group.join(" UNION ALL ") + suffix)).collect_vec();
    let read = |mut row: Row| Ok(Some(row.get::<u32>()? as usize).zip(row.get()?));
    db.run(&queries)?.into_iter().flat_map(|reply| reply.rows).map(read).filter_map(Result::transpose).collect()
}

pub fn backlog(db: &mut dyn Session, layout: &mut dyn Layout) -> Result<Backlog> {
    let (stages, suffix) = (layout.stages(db)?, layout.without_waiting());
    let Some((stage, first)) = probe(db, &stages, "MIN", suffix)?.into_iter().min_by_key(|&(_, first)| first) else {
        return Ok(Backlog { since: None, staged_rows: Some(0) });
    };
    let rows: i64 = probe(db, &stages, "COUNT", suffix)?.into_iter().map(|(_, rows)| rows).sum();
    let oldest = sql!(format!("SELECT STAMP FROM {} WHERE SEQ = ?{suffix}", stages[stage].table.quoted()), first);
    let oldest = db.run(&[Step::Read(oldest)])?.remove(0).batch;
    let since = (!oldest.is_empty()).then(|| layout.time(bytes(&oldest, 0, 0))).flatten();
    Ok(Backlog { since, staged_rows: Some(rows as u64) })
}

impl Tables {
    pub fn new(db: Box<dyn Session>, layout: Box<dyn Layout>) -> Self {
        Self { db, layout, stages: Vec::new(), digest: None, filled: Vec::new() }
    }

    /// The stages are read again at the next look, as their columns may have changed.
    pub fn forget_stages(&mut self) {
        self.digest = None;
    }

    /// Runs a query of each stage that holds rows, and reads every row of the answers.
    fn ask<T>(
        &mut self,
        query: impl Fn(&Stage) -> Sql,
        read: impl Fn(&dyn Layout, Place) -> Option<T>,
    ) -> Result<Vec<T>> {
        let queries = self.filled.iter().map(|&stage| Step::Read(query(&self.stages[stage]))).collect_vec();
        let batches = self.db.run(&queries)?.into_iter().map(|reply| Rc::new(reply.batch));
        let places =
            self.filled.iter().zip(batches).flat_map(|(&stage, batch)| {
                (0..batch.len()).map(move |row| Place { stage, batch: batch.clone(), row })
            });
        places
            .map(|place| read(&*self.layout, place).ok_or_else(|| Error::unexpected("row in a staging table")))
            .collect()
    }

    fn look(&mut self) -> Result<Option<i64>> {
        let firsts = probe(&mut *self.db, &self.stages, "MIN", "")?;
        self.filled = firsts.iter().map(|&(stage, _)| stage).collect();
        Ok(firsts.into_iter().map(|(_, first)| first).min())
    }
}

impl Place {
    pub fn cell(&self, column: usize) -> &[u8] {
        bytes(&self.batch, self.row, column)
    }
}

impl Staging for Tables {
    type Row = Place;

    fn draw_number(&mut self) -> Result<i64> {
        self.db.value(self.layout.next_number())?.ok_or_else(|| Error::unexpected("empty reply"))
    }

    fn least_number(&mut self) -> Result<Option<i64>> {
        let digest = self.layout.digest().map(|query| self.db.query(query)).transpose()?;
        let digest = Some(digest.into_iter().flatten().flat_map(Row::into_values).collect());
        if digest != self.digest {
            (self.stages, self.digest) = (self.layout.stages(&mut *self.db)?, digest);
        }
        self.look()
    }

    fn transactions(&mut self, (after, through): Window) -> Result<Vec<(Id, u64)>> {
        let query = |Stage { table, size, .. }: &Stage| {
            let rows = format!("{} WHERE SEQ > ? AND SEQ <= ?", table.quoted());
            sql!(format!("SELECT TXID, CAST(SUM({size}) AS BIGINT) FROM {rows} GROUP BY TXID"), after, through)
        };
        let found =
            self.ask(query, |layout, place| Some((layout.id(place.cell(0))?, layout.integer(place.cell(1))? as u64)))?;
        // One that has only just committed may have rows in a stage that was empty.
        if self.filled.len() < self.stages.len() && !found.is_empty() {
            self.look()?;
        }
        Ok(found)
    }

    fn outliers(&mut self, (after, through): Window, (low, high): (Id, Id)) -> Result<Vec<(Id, i64, i64)>> {
        let (low, high) = (self.layout.id_text(low), self.layout.id_text(high));
        let query = |stage: &Stage| {
            let rows = format!("{} WHERE TXID >= ? AND TXID <= ? AND (SEQ <= ? OR SEQ > ?)", stage.table.quoted());
            sql!(format!("SELECT TXID, MIN(SEQ), MAX(SEQ) FROM {rows} GROUP BY TXID"), &low, &high, after, through)
        };
        self.ask(query, |layout, place| {
            Some((layout.id(place.cell(0))?, layout.integer(place.cell(1))?, layout.integer(place.cell(2))?))
        })
    }

    fn rows(&mut self, (after, through): Window, only: Option<Id>) -> Result<Vec<Staged<Place>>> {
        let only = only.map(|id| self.layout.id_text(id));
        let query = |Stage { table, values, .. }: &Stage| {
            let (values, table) = (values.join(", "), table.quoted());
            let mut query = sql!(
                format!("SELECT SEQ, TXID, STAMP, OPERATION, {values} FROM {table} WHERE SEQ > ? AND SEQ <= ?"),
                after,
                through
            );
            if let Some(id) = &only {
                query.text += " AND TXID = ?";
                query.params.push(id.into());
            }
            query
        };
        self.ask(query, |layout, row| {
            Some(Staged { number: layout.integer(row.cell(0))?, id: layout.id(row.cell(1))?, row })
        })
    }
}
