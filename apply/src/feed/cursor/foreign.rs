//! A set's place in CD tables that another program keeps.
//!
//! Rows are read up to the keeper's synchpoint, in the order of commit and intent. There is no count of them, so the
//! registrations are checked both before and after each read.

use super::{Cursor, Outlook, Portion};
use crate::feed::joining::Joining;
use crate::member::{Members, Stretch};
use crate::pipe::{LEAST_PIECE_BYTES, piece_bytes};
use crate::plan::Method;
use capply_sql::Result;
use capply_sql::control::progress::Checkpoint;
use capply_sql::control::registration::Registration;
use capply_sql::control::shape::{COMMITSEQ, INTENTSEQ};
use capply_sql::control::subscription::Set;
use capply_sql::control::{Schema, foreign};
use capply_sql::data::{Position, TableName};
use capply_sql::engine::{Session, Sql, Step};
use itertools::Itertools;

/// Of one CD table in a piece. Nothing tells their size before they are read.
const FIRST_ROWS: usize = 16;
const MOST_ROWS: usize = 200_000;

pub struct Synchpoints<'a> {
    set: &'a Set,
    schema: &'a Schema,
    /// One for each joining.
    sources: Vec<&'a Registration>,
    reached: Checkpoint,
    /// The commit and the intent of the last row passed, inside a transaction.
    inside: Option<(Position, Position)>,
    chosen: Option<Choice>,
    rows: usize,
    may_grow: bool,
}

struct Choice {
    stretch: Stretch,
    time: Option<jiff::Timestamp>,
    /// The source tables that may have rows in it.
    busy: Vec<TableName>,
    is_full: bool,
}

impl<'a> Synchpoints<'a> {
    pub fn new(
        (set, schema, members): (&'a Set, &'a Schema, &'a Members),
        reached: Checkpoint,
        joinings: &[Joining],
    ) -> Self {
        let sources = joinings.iter().map(|joining| members.list[joining.member].registration()).collect();
        Self {
            set,
            schema,
            sources,
            reached,
            inside: None,
            chosen: None,
            rows: FIRST_ROWS,
            may_grow: members.method == Method::Fold,
        }
    }

    /// The commit and the intent of the first row at which a table's share of a piece is full.
    fn first_cut(
        &self,
        db: &mut dyn Session,
        stretch: Stretch,
        busy: &[TableName],
    ) -> Result<Option<(Position, Position)>> {
        let (Sql { text: condition, params }, dialect) = (stretch.condition(self.schema), db.dialect());
        let query = |source: &&Registration| {
            let (table, share, one) =
                (source.cd_table.quoted(), dialect.first_rows(self.rows as u64), dialect.first_rows(1));
            let first = format!("SELECT {COMMITSEQ}, {INTENTSEQ} FROM {table} WHERE {condition} ORDER BY 1, 2 {share}");
            let texts = [
                format!("SELECT count(*) FROM ({first}) AS c"),
                format!("SELECT * FROM ({first}) AS c ORDER BY 1 DESC, 2 DESC {one}"),
            ];
            texts.map(|text| Step::from(Sql { text, params: params.clone() }))
        };
        let tables =
            self.sources.iter().filter(|source| busy.contains(&source.table)).unique_by(|source| &source.table);
        let mut cuts = Vec::new();
        for (mut count, mut last) in db.run(&tables.flat_map(query).collect_vec())?.into_iter().tuples() {
            if let Some(row) = last.rows.first_mut()
                && count.rows[0].get::<u64>()? == self.rows as u64
            {
                cuts.push((row.get()?, row.get()?));
            }
        }
        Ok(cuts.into_iter().min())
    }
}

impl Cursor for Synchpoints<'_> {
    fn reached(&self) -> Checkpoint {
        self.reached
    }

    fn is_between_transactions(&self) -> bool {
        self.inside.is_none()
    }

    fn look_ahead(&mut self, db: &mut dyn Session) -> Result<Outlook> {
        let mut entries = foreign::entries(db, self.schema)?;
        entries.retain(|entry| self.sources.iter().any(|source| source.table == entry.table));
        let after = self.reached.position;
        let (bound, time) = entries.iter().map(|entry| entry.progress).min().flatten().unwrap_or((after, None));
        if bound < after {
            let source = &self.set.source_server;
            return Err(self
                .set
                .gap(format_args!("{source} is not where the set left it: was it restored from a backup?")));
        }
        if bound == after {
            return Ok(Outlook { is_drained: true, is_notable: false });
        }
        let busy = entries
            .into_iter()
            .filter(|entry| entry.habits.is_self_timed || entry.newest.is_none_or(|newest| newest > after));
        let (busy, (through, intent)) = (busy.map(|entry| entry.table).collect_vec(), self.inside.unzip());
        let mut stretch =
            Stretch { commits: (after, through.unwrap_or(bound)), intents: (intent, None), ..Stretch::default() };
        let cut = self.first_cut(db, stretch, &busy)?;
        match cut {
            // The transaction that was cut starts the next piece.
            Some((commit, _)) if commit.previous() > after => stretch.commits.1 = commit.previous(),
            Some((commit, intent)) => (stretch.commits.1, stretch.intents.1) = (commit, Some(intent)),
            None => {}
        }
        let is_drained = cut.is_none() && stretch.commits.1 == bound;
        self.chosen = Some(Choice {
            stretch,
            time: if is_drained { time } else { self.reached.time },
            busy,
            is_full: cut.is_some(),
        });
        Ok(Outlook { is_drained, is_notable: true })
    }

    fn chosen_through(&self) -> Option<Position> {
        self.chosen.as_ref().map(|chosen| chosen.stretch.commits.1)
    }

    fn cut(&mut self, end: Position, time: Option<jiff::Timestamp>) {
        let (after, time) = (self.reached.position, time.or(self.reached.time));
        let stretch = Stretch { commits: (after, end), ..Stretch::default() };
        self.chosen =
            self.chosen.take().filter(|_| end > after).map(|chosen| Choice { stretch, time, is_full: false, ..chosen });
    }

    fn portions(&self, joinings: &[Joining]) -> Vec<Portion> {
        let portion = |(at, joining): (usize, &Joining)| {
            let Choice { stretch, .. } =
                *self.chosen.as_ref().filter(|chosen| chosen.busy.contains(&self.sources[at].table))?;
            let start = joining.start.filter(|&start| start < stretch.commits.1)?;
            Some(Portion { joining: at, stretch, rows: None, floor: Some(start) })
        };
        joinings.iter().enumerate().filter_map(portion).collect()
    }

    fn checkpoint(&self, commit: Position) -> Checkpoint {
        Checkpoint { position: commit, ..self.reached }
    }

    fn pass(&mut self, bytes: usize) {
        let Some(Choice { stretch, time, is_full, .. }) = self.chosen.take() else { return };
        self.inside = stretch.intents.1.map(|intent| (stretch.commits.1, intent));
        if self.inside.is_none() {
            self.reached = Checkpoint { position: stretch.commits.1, time, token: None };
        }
        let aim = if self.may_grow { piece_bytes() } else { LEAST_PIECE_BYTES };
        if (is_full && bytes > 0) || bytes > aim {
            self.rows = (self.rows * aim / bytes).clamp(1, MOST_ROWS.min(4 * self.rows));
        }
    }
}
