//! Trigger capture on SQLite.
//!
//! Triggers append each change to one staging table, inside the application's transaction. SQLite has one writer at
//! a time, so what is staged and visible is always whole transactions in commit order, and its sequence number is
//! the log offset. No trigger can tell one transaction from the next, so all that is found together is one
//! unit of work.

mod definition;
mod reader;

use super::{Attachment, Backlog, Log, Method, Verdict};
use capply_sql::control::Schema;
use capply_sql::control::registration::Registration;
use capply_sql::data::{Table, TableName, quote};
use capply_sql::engine::sqlite::CAPTURE_TRIGGER;
use capply_sql::engine::{Session, Sql};
use capply_sql::{Error, Result, Stop, sql};
use definition::Definition;
use foldhash::HashMap;

use serde::{Deserialize, Serialize};

/// The staging table has a new and an old value for each, within SQLite's 2,000 columns.
const MOST_COLUMNS: usize = 990;
const FIXED_COLUMNS: usize = 4;
/// The source id under which signals are staged, with these four values.
const SIGNALS: i64 = 0;
const SIGNAL_VALUES: usize = 4;

pub struct Triggers {
    schema: Schema,
    stage: TableName,
}

/// A registration's `log_state`.
#[derive(Default, Serialize, Deserialize)]
struct LogState {
    table_sql: String,
    /// The ways of colliding that the triggers know.
    collisions: Vec<String>,
    /// The application's triggers that can keep later ones from firing. Newer triggers fire first.
    interrupters: Vec<String>,
}

impl Triggers {
    pub fn new(schema: &Schema) -> Self {
        Self { schema: schema.clone(), stage: schema.table("CAPPLY_STAGE") }
    }

    fn trigger_prefix(&self, source: i64) -> String {
        format!("{CAPTURE_TRIGGER}{}_{source}_", self.schema.name())
    }

    fn evictable(&self, source: i64) -> TableName {
        self.schema.table(&format!("CAPPLY_EVICTABLE_{source}"))
    }

    fn definition<'a>(
        &self,
        db: &mut dyn Session,
        source: &'a Registration,
        table: &'a Table,
    ) -> Result<Definition<'a>> {
        Definition::new(db, source, table, &self.stage, &self.evictable(source.id))
    }
}

/// What the database's schema says of one table.
#[derive(Default)]
struct Stored {
    table_sql: String,
    our_triggers: Vec<String>,
    interrupters: Vec<String>,
}

/// By each table's name in lower case. The schema has no index, so one pass serves `only` one table or all.
fn stored_tables(db: &mut dyn Session, only: Option<&str>) -> Result<HashMap<String, Stored>> {
    let query =
        "SELECT lower(tbl_name), type = 'table', name, CASE WHEN instr(name, ?1) <> 1 THEN sql END FROM sqlite_schema
                 WHERE (?2 IS NULL OR tbl_name = ?2 COLLATE NOCASE) AND type IN ('table', 'trigger')";
    let mut tables: HashMap<String, Stored> = HashMap::default();
    for mut row in db.query(sql!(query, CAPTURE_TRIGGER, only))? {
        let (stored, is_table, name) = (tables.entry(row.get()?).or_default(), row.get()?, row.get()?);
        match row.get::<Option<String>>()? {
            None => stored.our_triggers.push(name),
            Some(text) if is_table => stored.table_sql = text,
            Some(text) => {
                let words = text.split_whitespace().collect::<String>().to_ascii_uppercase();
                let raises = ["RAISE(IGNORE", "RAISE(FAIL"].iter().any(|raise| words.contains(raise));
                stored.interrupters.extend((raises && words.contains("AFTER")).then_some(text));
            }
        }
    }
    Ok(tables)
}

impl Method for Triggers {
    fn notes(&self) -> Vec<String> {
        vec![
            "Capture writes to this database too: give the application a busy timeout, and have it use BEGIN IMMEDIATE"
                .to_owned(),
            "SQLite refuses DROP COLUMN while our triggers name the column: unregister the table first".to_owned(),
        ]
    }

    fn prepare(&self, db: &mut dyn Session, width: usize) -> Result<Vec<Sql>> {
        let stage = self.stage.quoted();
        let mut statements = Vec::new();
        let present = db.describe_one(&self.stage)?.map_or(0, |table| (table.columns.len() - FIXED_COLUMNS) / 2);
        if present == 0 {
            statements.push(format!("CREATE TABLE {stage} (SEQ INTEGER PRIMARY KEY, SOURCE_ID, OPERATION, STAMP)"));
        }
        let columns =
            (present..width.max(SIGNAL_VALUES)).flat_map(|place| [format!("NEW{place}"), format!("OLD{place}")]);
        statements.extend(columns.map(|column| format!("ALTER TABLE {stage} ADD COLUMN {column}")));
        let name = self.trigger_prefix(SIGNALS) + "signal";
        if !db.exists(sql!("SELECT 1 FROM sqlite_schema WHERE name = ?", &name))? {
            statements.push(definition::signal_trigger(&name, &self.schema.table("IBMSNAP_SIGNAL"), &self.stage));
        }
        Ok(statements.into_iter().map(Into::into).collect())
    }

    /// The last row read always stays: new numbers count on from it, and its absence shows tampering.
    fn retain(&self, db: &mut dyn Session) -> Result<Option<Sql>> {
        let is_seeded = self.origin(db)?.is_some();
        Ok((!is_seeded).then(|| format!("INSERT INTO {} (SEQ) VALUES (0)", self.stage.quoted()).into()))
    }

    fn discard(&self, db: &mut dyn Session) -> Result<()> {
        let clear = db.describe_one(&self.stage)?.map(|stage| format!("DELETE FROM {}", stage.name.quoted()));
        db.execute_all(clear)
    }

    fn remove(&self, db: &mut dyn Session) -> Result<()> {
        let trigger = quote(&(self.trigger_prefix(SIGNALS) + "signal"));
        db.execute_all([
            format!("DROP TRIGGER IF EXISTS {trigger}"),
            format!("DROP TABLE IF EXISTS {}", self.stage.quoted()),
        ])
    }

    fn attach(&self, db: &mut dyn Session, source: &Registration, table: &Table) -> Result<Attachment> {
        if source.shape.logged().count() > MOST_COLUMNS {
            return Err(Error::setup(
                format!("{} has over {MOST_COLUMNS} columns", table.name),
                "register fewer, with --columns",
            ));
        }
        // A registration that is kept has been found sound, and SQLite's triggers always stage whole rows.
        if let Some(state) = source.log_state.clone()
            && db.has_table(&self.evictable(source.id))?
        {
            return Ok(Attachment { state, ..Attachment::default() });
        }
        let (definition, name) = (self.definition(db, source, table)?, &table.name.name);
        let Stored { table_sql, interrupters, .. } =
            stored_tables(db, Some(name))?.into_values().next().unwrap_or_default();
        let state = LogState { table_sql, collisions: definition.collisions(), interrupters };
        let statements = definition.statements(&self.trigger_prefix(source.id)).into_iter().map(Into::into).collect();
        Ok(Attachment { statements, state: serde_json::to_string(&state)?, notes: Vec::new() })
    }

    fn disarm(&self, _db: &mut dyn Session, source: &Registration) -> Result<Vec<Sql>> {
        let triggers = definition::TRIGGERS
            .map(|role| format!("DROP TRIGGER IF EXISTS {}", quote(&(self.trigger_prefix(source.id) + role))));
        let notes = format!("DROP TABLE IF EXISTS {}", self.evictable(source.id).quoted());
        Ok(triggers.into_iter().chain([notes]).map(Into::into).collect())
    }

    fn examine(&self, db: &mut dyn Session, sources: &[(&Registration, Table)]) -> Result<Vec<Verdict>> {
        let mut tables = stored_tables(db, None)?;
        let judge = |(source, table): &(&Registration, Table)| {
            let now = tables.remove(&table.name.name.to_ascii_lowercase()).unwrap_or_default();
            let is_installed = |role: &&str| now.our_triggers.contains(&(self.trigger_prefix(source.id) + role));
            let (Some(stored), true) = (&source.log_state, definition::TRIGGERS.iter().all(is_installed)) else {
                return Ok(Verdict::Broken(
                    "its capture triggers are gone, as happens when a table is rebuilt".to_owned(),
                ));
            };
            let (before, collisions): (LogState, _) =
                (serde_json::from_str(stored)?, self.definition(db, source, table)?.collisions());
            Ok(if !source.shape.listed && now.table_sql != before.table_sql {
                Verdict::Broken("it was rebuilt or altered".to_owned())
            } else if collisions.iter().any(|collision| !before.collisions.contains(collision)) {
                Verdict::Broken("it has a new unique index, through which OR REPLACE deletes rows unseen".to_owned())
            } else if now.interrupters.iter().any(|trigger| !before.interrupters.contains(trigger)) {
                Verdict::Broken("it has a new trigger whose RAISE can keep ours from firing".to_owned())
            } else {
                Verdict::Sound(stored.clone())
            })
        };
        sources.iter().map(judge).collect()
    }

    fn backlog(&self, db: &mut dyn Session, resume: u64) -> Result<Backlog> {
        let query = format!(
            "SELECT strftime('%Y-%m-%d %H:%M:%f', STAMP) FROM {} WHERE SEQ > ? ORDER BY SEQ LIMIT 1",
            self.stage.quoted()
        );
        let count = format!("SELECT (max(SEQ) - ?) / {} FROM {}", definition::STEP, self.stage.quoted());
        Ok(Backlog { since: db.value(sql!(query, resume))?, staged_rows: db.value(sql!(count, resume))? })
    }

    fn origin(&self, db: &mut dyn Session) -> Result<Option<u64>> {
        if db.describe_one(&self.stage)?.is_none() {
            return Ok(None);
        }
        db.value(format!("SELECT min(SEQ) FROM {}", self.stage.quoted()))
    }

    fn open(
        &self,
        db: Box<dyn Session>,
        from: u64,
        _: &[Registration],
        _label: &str,
        _stop: &Stop,
    ) -> Result<Box<dyn Log>> {
        Ok(Box::new(reader::Reader::new(db, &self.schema, &self.stage, from)))
    }
}
