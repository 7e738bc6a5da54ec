//! Trigger capture on PostgreSQL, for a server without logical WAL.
//!
//! One function stages every table's rows, as the text of whole records. It names no column, so no change to a table
//! can make it fail the application's statement.

use super::record;
use super::watch::{self, LogState, Membership};
use crate::log::staged::{self, Id, LEADING, Layout, OPERATION, SIGNALS, Stage, Stride, bytes};
use crate::log::{Attachment, Backlog, Log, Method, Verdict};
use crate::writer::Writer;
use capply_sql::control::Schema;
use capply_sql::control::registration::{Registration, State};
use capply_sql::control::signal::Signal;
use capply_sql::data::{Batch, Cell, Operation, Table, TableName, quote};
use capply_sql::engine::postgres::{CAPTURE_TRIGGER, OUTPUT_SETTINGS, timestamp_from_micros};
use capply_sql::engine::{Session, Sql};
use capply_sql::{Error, Result, Stop, sql};
use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;

/// Stands for the TRUNCATE of a partition. That of a whole table comes just before those of its partitions.
const PARTITION_TRUNCATED: &[u8] = b"P";

/// Stands for a change whose row another trigger has changed again, and so has had staged first.
const OVERTAKEN: &[u8] = b"O";

/// Each table that holds the rows, whether it is logged, and whether its columns are in its root's order.
const LEAVES: &str = "
    WITH family AS (SELECT to_regclass(?)::oid AS oid UNION SELECT relid::oid FROM pg_partition_tree(to_regclass(?))),
         layouts AS (SELECT oid, ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = oid AND attnum > 0
                                       AND NOT attisdropped ORDER BY attnum) AS names FROM family)
    SELECT oid::regclass::text, relkind = 'r' AND relpersistence = 'p', (SELECT count(DISTINCT names) FROM layouts) = 1
    FROM family JOIN pg_class USING (oid) WHERE relkind <> 'p'";
const OTHER_ORDER: &str = "a partition has its columns in another order";

pub struct Triggers {
    schema: Schema,
    stride: Stride,
}

impl Triggers {
    pub fn new(schema: &Schema) -> Self {
        Self { schema: schema.clone(), stride: Stride::new() }
    }

    pub fn stage(schema: &Schema) -> TableName {
        schema.table("CAPPLY_STAGE")
    }

    fn object(&self, name: &str) -> String {
        self.schema.table(name).quoted()
    }

    /// Triggers fire in the order of their names, and ours must come before any that changes the row again.
    fn prefix(&self, source: i64) -> String {
        format!("{CAPTURE_TRIGGER}{}_{source}_", self.schema.name().to_ascii_lowercase())
    }

    /// They also fire for another replicator's writes.
    fn create(&self, table: &str, source: i64, (role, event, argument): (&str, &str, &str)) -> [Sql; 2] {
        let (name, function) = (quote(&(self.prefix(source) + role)), self.object("CAPPLY_STAGE_CHANGE"));
        let event = event.replace('@', table);
        [
            format!("CREATE TRIGGER {name} {event} EXECUTE FUNCTION {function}({source}{argument})").into(),
            format!("ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}").into(),
        ]
    }

    fn layout(&self) -> Box<dyn Layout> {
        let (new, old) = (Batch::new(1), Batch::new(1));
        Box::new(Records { schema: self.schema.clone(), columns: HashMap::default(), truncated: Vec::new(), new, old })
    }
}

impl Method for Triggers {
    fn puts_triggers_on_a_server(&self) -> bool {
        true
    }

    fn notes(&self) -> Vec<String> {
        vec![format!("while Capture is not running, changes gather in {}", Self::stage(&self.schema))]
    }

    fn prepare(&self, db: &mut dyn Session, _width: usize) -> Result<Vec<Sql>> {
        if db.has_table(&Self::stage(&self.schema))? {
            return Ok(Vec::new());
        }
        let [stage, sequence, function] =
            ["CAPPLY_STAGE", "CAPPLY_SEQUENCE", "CAPPLY_STAGE_CHANGE"].map(|name| self.object(name));
        let settings = OUTPUT_SETTINGS.iter().map(|(name, value)| format!(" SET {name} = '{value}'")).join("");
        let statements = [
            // With a cache, numbers would not be drawn in order.
            format!("CREATE SEQUENCE {sequence} CACHE 1"),
            format!(
                "CREATE TABLE {stage} (SEQ bigint PRIMARY KEY DEFAULT nextval('{sequence}'),
                     TXID bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
                     STAMP timestamptz NOT NULL DEFAULT clock_timestamp(),
                     SOURCE_ID bigint NOT NULL, OPERATION text NOT NULL, NEW_ROW text, OLD_ROW text)
                 WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000, vacuum_truncate = off)"
            ),
            format!("CREATE INDEX ON {stage} (TXID, SEQ)"),
            format!(
                "CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
                 SET search_path = pg_catalog, pg_temp{settings} AS $$
                 DECLARE code text := coalesce(TG_ARGV[1], left(TG_OP, 1)); is_current boolean;
                 BEGIN
                     IF current_setting('capply.nested', true) = 'y' AND code IN ('I', 'U') THEN
                         EXECUTE format('SELECT true FROM ONLY %s WHERE ctid = $1', TG_RELID::regclass)
                            INTO is_current USING NEW.ctid;
                         code := CASE WHEN is_current THEN code ELSE 'O' END;
                     END IF;
                     IF pg_trigger_depth() > 1 THEN PERFORM set_config('capply.nested', 'y', true); END IF;
                     INSERT INTO {stage} (SOURCE_ID, OPERATION, NEW_ROW, OLD_ROW)
                     VALUES (TG_ARGV[0]::bigint, code, textin(record_out(NEW)), textin(record_out(OLD)));
                     RETURN NULL;
                 END $$"
            ),
            format!("REVOKE ALL ON FUNCTION {function}() FROM PUBLIC"),
        ];
        let signals =
            self.create(&self.object("IBMSNAP_SIGNAL"), SIGNALS, ("row", "AFTER INSERT ON @ FOR EACH ROW", ""));
        Ok(statements.into_iter().map(Sql::from).chain(signals).collect())
    }

    fn discard(&self, db: &mut dyn Session) -> Result<()> {
        db.execute(format!("DELETE FROM {}", self.object("CAPPLY_STAGE"))).map(drop)
    }

    fn remove(&self, db: &mut dyn Session) -> Result<()> {
        db.execute_all([
            format!("DROP FUNCTION IF EXISTS {}() CASCADE", self.object("CAPPLY_STAGE_CHANGE")),
            format!("DROP TABLE IF EXISTS {}", self.object("CAPPLY_STAGE")),
            format!("DROP SEQUENCE IF EXISTS {}", self.object("CAPPLY_SEQUENCE")),
        ])
    }

    fn attach(&self, db: &mut dyn Session, source: &Registration, table: &Table) -> Result<Attachment> {
        if LogState::of(source)?.seen.is_some_and(|seen| seen.registration == source.id) {
            return Ok(Attachment { state: source.log_state.clone().unwrap_or_default(), ..Attachment::default() });
        }
        let (name, mut statements) = (table.name.quoted(), Vec::new());
        statements.extend(self.create(
            &name,
            source.id,
            ("row", "AFTER INSERT OR UPDATE OR DELETE ON @ FOR EACH ROW", ""),
        ));
        statements.extend(self.create(&name, source.id, ("truncate", "BEFORE TRUNCATE ON @", "")));
        for mut row in db.query(sql!(LEAVES, &name, &name))? {
            let leaf: String = row.get()?;
            if !row.get::<bool>()? {
                let cause = format!("{leaf} is unlogged or foreign, so its rows can change without a trigger firing");
                return Err(Error::setup(
                    cause,
                    "run ALTER TABLE ... SET LOGGED, or leave the table out with --except",
                ));
            }
            if !row.get::<bool>()? {
                return Err(Error::setup(format!("in {}, {OTHER_ORDER}", table.name), "capture it from the log"));
            }
            statements.extend(
                table
                    .partitioned
                    .then(|| self.create(&leaf, source.id, ("part", "AFTER TRUNCATE ON @", ", 'P'")))
                    .into_iter()
                    .flatten(),
            );
        }
        // A new partition gets the trigger as whoever creates it.
        let owner =
            sql!("SELECT relowner::regrole::text FROM pg_class WHERE oid = to_regclass(?) AND relkind = 'p'", &name);
        let grant = |owner: String| {
            format!("GRANT EXECUTE ON FUNCTION {}() TO {owner}", self.object("CAPPLY_STAGE_CHANGE")).into()
        };
        statements.extend(db.value(owner)?.map(grant));
        let notes = vec![format!("put capture triggers on {}", table.name)];
        Ok(Attachment { statements, state: serde_json::to_string(&LogState::default())?, notes })
    }

    fn disarm(&self, db: &mut dyn Session, source: &Registration) -> Result<Vec<Sql>> {
        let query = "SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger
                     WHERE starts_with(tgname, ?) AND tgparentid = 0";
        db.query_map(sql!(query, self.prefix(source.id)), |row| row.get::<String>().map(Sql::from))
    }

    fn examine(&self, db: &mut dyn Session, sources: &[(&Registration, Table)]) -> Result<Vec<Verdict>> {
        let prefix = format!("{CAPTURE_TRIGGER}{}_", self.schema.name().to_ascii_lowercase());
        let mut verdicts = watch::examine(db, Membership::Triggers(&prefix), sources)?;
        for ((_, table), verdict) in sources.iter().zip(&mut verdicts).filter(|((_, table), _)| table.partitioned) {
            let query = sql!(
                format!("SELECT 1 FROM ({LEAVES}) AS l (name, logged, alike) WHERE NOT alike"),
                table.name.quoted(),
                table.name.quoted()
            );
            if db.exists(query)? {
                *verdict = Verdict::Broken(OTHER_ORDER.to_owned());
            }
        }
        Ok(verdicts)
    }

    fn backlog(&self, db: &mut dyn Session, _resume: u64) -> Result<Backlog> {
        staged::backlog(db, &mut *self.layout())
    }

    fn origin(&self, db: &mut dyn Session) -> Result<Option<u64>> {
        let query = "SELECT 0 FROM pg_trigger WHERE tgrelid = to_regclass(?) AND tgname = ? AND tgenabled = 'A'";
        db.value(sql!(query, self.object("IBMSNAP_SIGNAL"), self.prefix(SIGNALS) + "row"))
    }

    fn open(
        &self,
        db: Box<dyn Session>,
        from: u64,
        _: &[Registration],
        _label: &str,
        stop: &Stop,
    ) -> Result<Box<dyn Log>> {
        Ok(Box::new(staged::Reader::new(db, self.layout(), from, &self.stride, stop)))
    }
}

struct Records {
    schema: Schema,
    /// By registration, the field of each logged column.
    columns: HashMap<i64, Vec<usize>>,
    /// The sources whose truncates were the last rows staged.
    truncated: Vec<usize>,
    new: Batch,
    old: Batch,
}

impl Layout for Records {
    fn digest(&self) -> Option<String> {
        None
    }

    fn stages(&mut self, _db: &mut dyn Session) -> Result<Vec<Stage>> {
        let size = "80 + coalesce(octet_length(NEW_ROW), 0) + coalesce(octet_length(OLD_ROW), 0)".to_owned();
        let values = ["SOURCE_ID", "NEW_ROW", "OLD_ROW"].map(str::to_owned).into();
        Ok(vec![Stage { table: Triggers::stage(&self.schema), source: None, values, size }])
    }

    fn next_number(&self) -> String {
        format!("SELECT nextval('{}')", self.schema.table("CAPPLY_SEQUENCE").quoted())
    }

    fn without_waiting(&self) -> &'static str {
        ""
    }

    fn integer(&self, cell: &[u8]) -> Option<i64> {
        cell.try_into().ok().map(i64::from_be_bytes)
    }

    fn id(&self, cell: &[u8]) -> Option<Id> {
        self.integer(cell)?.try_into().ok()
    }

    fn id_text(&self, id: Id) -> String {
        id.to_string()
    }

    fn time(&self, cell: &[u8]) -> Option<Timestamp> {
        timestamp_from_micros(self.integer(cell)?)
    }

    fn emit(
        &mut self,
        _: &Stage,
        (batch, row): (&Batch, usize),
        place: Option<usize>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let malformed = || Error::unexpected("row in the staging table");
        for (column, fields) in [(LEADING + 1, &mut self.new), (LEADING + 2, &mut self.old)] {
            match batch.cell(row, column) {
                Cell::Value(record) => record::parse(record, fields).ok_or_else(malformed)?,
                _ => fields.clear(),
            }
        }
        let Some(place) = place else {
            let text = |field| {
                String::from_utf8_lossy(if field < self.new.len() { bytes(&self.new, field, 0) } else { &[] })
                    .into_owned()
            };
            let signal = Signal { time: text(0).into(), kind: text(1), subtype: text(2), input: text(3) };
            (text(4) == "P").then(|| writer.signal(signal));
            return Ok(());
        };
        let (source, code) = (&writer.sources.list[place], bytes(batch, row, OPERATION));
        if source.state != State::Active {
            return Ok(());
        }
        if code == OVERTAKEN {
            writer.sources.abandon(place, "a trigger changed rows of a statement before ours had staged them");
            return Ok(());
        }
        if code == PARTITION_TRUNCATED {
            (!self.truncated.contains(&place))
                .then(|| writer.sources.abandon(place, "some of its partitions were truncated"));
            return Ok(());
        }
        let operation = Operation::from_code(code).ok_or_else(malformed)?;
        if operation == Operation::Truncate {
            self.truncated.push(place)
        } else {
            self.truncated.clear()
        }
        if let std::collections::hash_map::Entry::Vacant(columns) = self.columns.entry(source.id) {
            let seen = LogState::of(source)?.seen.ok_or_else(malformed)?;
            columns.insert(source.shape.logged().map(|name| seen.field_of(name)).collect());
        }
        let (columns, width) = (&self.columns[&source.id], self.new.len().max(self.old.len()));
        if operation != Operation::Truncate && columns.iter().any(|&field| field >= width) {
            writer.sources.abandon(place, "a column was dropped");
            return Ok(());
        }
        writer.row(place, operation, |at| self.new.cell(columns[at], 0), |at| self.old.cell(columns[at], 0))
    }

    /// Each look for the least number would otherwise step over all that was deleted since the last autovacuum.
    fn tidy(&self) -> Option<String> {
        Some(format!("VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) {}", Triggers::stage(&self.schema).quoted()))
    }
}
