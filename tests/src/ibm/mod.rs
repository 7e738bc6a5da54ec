//! A stand-in for IBM's Capture, which follows its protocol by plain SQL.
//!
//! It has no log to read, so scenarios make their changes through it. Each table is `(ID, V, DOC)`, with a LOB last.

pub mod tables;

use crate::database::Database;
use crate::session::Session;

/// How a table was registered.
#[derive(Clone, Copy)]
pub struct Style {
    pub position_bytes: usize,
    pub splits_updates: bool,
    /// The columns that have before-images.
    pub images: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub enum Change {
    Insert(i32, i32),
    /// The row's id, and its new id and value.
    Update(i32, i32, i32),
    Delete(i32),
    /// Sets the LOB alone.
    Document(i32, &'static str),
}

struct Record {
    table: &'static str,
    intent: u64,
    old: Option<(i32, i32)>,
    new: Option<(i32, i32)>,
    changes_document: bool,
}

enum Entry {
    Commit(Vec<Record>),
    /// By its subtype and input.
    Signal(String, String),
}

/// An open transaction of the application's.
pub struct Transaction {
    session: Session,
    records: Vec<Record>,
}

pub struct Capture {
    db: Session,
    position_bytes: usize,
    offset: u64,
    /// What is committed and not yet captured.
    log: Vec<(u64, Entry)>,
    signals_seen: Vec<String>,
}

impl Capture {
    pub fn install(source: &Database, position_bytes: usize) -> Self {
        tables::create_at_source(source, position_bytes);
        let mut capture =
            Self { db: source.connect(), position_bytes, offset: 0x1_0000, log: Vec::new(), signals_seen: Vec::new() };
        capture.db.run(&register_row("''", "''", "'Y'", 1, &[]));
        capture.run();
        capture
    }

    pub fn create_table(&mut self, table: &str) {
        self.db.run(&format!("CREATE TABLE {table}(ID INTEGER NOT NULL PRIMARY KEY, V INTEGER, DOC CLOB(1M))"));
    }

    pub fn register(&mut self, table: &str, style: Style) {
        let position = format!("VARCHAR({}) FOR BIT DATA NOT NULL", self.position_bytes);
        let images: String = style.images.iter().map(|name| format!(", Z{name} INTEGER")).collect();
        self.db.run(&format!(
            "CREATE TABLE ASN.CD{table}(IBMSNAP_COMMITSEQ {position}, IBMSNAP_INTENTSEQ {position},
                 IBMSNAP_OPERATION CHAR(1) NOT NULL, ID INTEGER NOT NULL, V INTEGER, DOC CHAR(1){images});
             CREATE UNIQUE INDEX ASN.IXCD{table} ON ASN.CD{table}(IBMSNAP_COMMITSEQ, IBMSNAP_INTENTSEQ)"
        ));
        let (cd_table, splits) = (format!("'CD{table}'"), if style.splits_updates { "'Y'" } else { "'N'" });
        let prefix = if style.images.is_empty() { "NULL" } else { "'Z'" };
        let more = [
            ("CD_OWNER", "'ASN'"),
            ("CD_TABLE", &cd_table),
            ("BEFORE_IMG_PREFIX", prefix),
            ("CHG_UPD_TO_DEL_INS", splits),
            ("STATE", "'I'"),
        ];
        self.db.run(&register_row("RTRIM(CURRENT SCHEMA)", &format!("'{table}'"), "'N'", 1, &more));
    }

    pub fn literal(&self, offset: u64) -> String {
        format!("X'{offset:00$x}'", 2 * self.position_bytes)
    }

    /// Capture's synchpoint, once it has run.
    pub fn position(&self) -> String {
        self.literal(self.offset)
    }

    pub fn begin(&mut self, source: &Database, table: &'static str, changes: &[Change]) -> Transaction {
        self.note_signals();
        let (mut session, mut records) = (source.connect(), Vec::new());
        session.begin();
        for &change in changes {
            let mut row = |id| Some((id, session.number(&format!("SELECT V FROM {table} WHERE ID = {id}")) as i32));
            let (old, new, sql) = match change {
                Change::Insert(id, v) => {
                    (None, Some((id, v)), format!("INSERT INTO {table} VALUES ({id}, {v}, 'about {id}')"))
                }
                Change::Update(id, to, v) => {
                    (row(id), Some((to, v)), format!("UPDATE {table} SET ID = {to}, V = {v} WHERE ID = {id}"))
                }
                Change::Delete(id) => (row(id), None, format!("DELETE FROM {table} WHERE ID = {id}")),
                Change::Document(id, text) => {
                    (row(id), row(id), format!("UPDATE {table} SET DOC = '{text}' WHERE ID = {id}"))
                }
            };
            session.run(&sql);
            self.offset += 0x10;
            records.push(Record {
                table,
                intent: self.offset,
                old,
                new,
                changes_document: matches!(change, Change::Insert(..) | Change::Document(..)),
            });
        }
        Transaction { session, records }
    }

    pub fn commit(&mut self, Transaction { mut session, records }: Transaction) {
        self.note_signals();
        session.run("COMMIT");
        self.append(Entry::Commit(records));
    }

    pub fn change(&mut self, source: &Database, table: &'static str, changes: &[Change]) {
        let transaction = self.begin(source, table, changes);
        self.commit(transaction);
    }

    /// One commit interval.
    pub fn run(&mut self) {
        self.note_signals();
        self.db.begin();
        for (commit, entry) in std::mem::take(&mut self.log) {
            match entry {
                Entry::Commit(records) => self.write(commit, &records),
                Entry::Signal(subtype, input) => self.answer(commit, &subtype, &input),
            }
        }
        let position = self.position();
        self.db.run(&format!(
            "UPDATE ASN.IBMSNAP_REGISTER SET SYNCHPOINT = {position}, SYNCHTIME = CURRENT_TIMESTAMP WHERE GLOBAL_RECORD = 'Y'; COMMIT"
        ));
    }

    /// Deletes what every set has passed.
    pub fn prune(&mut self, table: &str) {
        self.db.run(&format!(
            "DELETE FROM ASN.CD{table} WHERE IBMSNAP_COMMITSEQ <= (SELECT MIN(s.SYNCHPOINT)
                 FROM ASN.IBMSNAP_PRUNE_SET s, ASN.IBMSNAP_PRUNCNTL m WHERE m.PHYS_CHANGE_TABLE = 'CD{table}'
                  AND m.APPLY_QUAL = s.APPLY_QUAL AND m.SET_NAME = s.SET_NAME AND m.TARGET_SERVER = s.TARGET_SERVER);
             DELETE FROM ASN.IBMSNAP_SIGNAL WHERE SIGNAL_STATE = 'C'"
        ));
    }

    pub fn prune_at_retention_limit(&mut self, table: &str) {
        let position = self.position();
        self.db.transaction(&format!(
            "UPDATE ASN.IBMSNAP_REGISTER SET CD_OLD_SYNCHPOINT = {position} WHERE CD_TABLE = 'CD{table}'; DELETE FROM ASN.CD{table}"
        ));
    }

    pub fn start_cold(&mut self) {
        self.log.clear();
        self.db.run("UPDATE ASN.IBMSNAP_REGISTER SET STATE = 'I', CD_OLD_SYNCHPOINT = NULL, CD_NEW_SYNCHPOINT = NULL WHERE GLOBAL_RECORD = 'N'");
    }

    fn append(&mut self, entry: Entry) {
        self.offset += 0x10;
        self.log.push((self.offset, entry));
    }

    fn note_signals(&mut self) {
        let pending = "SELECT SIGNAL_SUBTYPE, SIGNAL_INPUT_IN FROM ASN.IBMSNAP_SIGNAL WHERE SIGNAL_STATE = 'P' ORDER BY SIGNAL_TIME";
        for row in self.db.rows(pending) {
            let [subtype, input] = [0, 1].map(|at| row[at].to_string());
            if !self.signals_seen.contains(&input) {
                self.signals_seen.push(input.clone());
                self.append(Entry::Signal(subtype, input));
            }
        }
    }

    fn answer(&mut self, commit: u64, subtype: &str, input: &str) {
        let (at, zeros) = (self.literal(commit), self.literal(0));
        let state = if subtype == "CAPSTART" { 'C' } else { 'R' };
        let is_known = if subtype == "CAPSTART" { "CMD" } else { "USER" };
        self.db.run(&format!(
            "UPDATE ASN.IBMSNAP_SIGNAL SET SIGNAL_STATE = '{state}', SIGNAL_LSN = {at} WHERE SIGNAL_INPUT_IN = '{input}' AND SIGNAL_TYPE = '{is_known}';
             UPDATE ASN.IBMSNAP_PRUNCNTL SET SYNCHPOINT = {at} WHERE MAP_ID = '{input}' AND SYNCHPOINT = {zeros};
             UPDATE ASN.IBMSNAP_REGISTER SET STATE = 'A', CD_OLD_SYNCHPOINT = {at}, CD_NEW_SYNCHPOINT = {at} WHERE STATE = 'I'
                AND CD_TABLE IN (SELECT PHYS_CHANGE_TABLE FROM ASN.IBMSNAP_PRUNCNTL WHERE MAP_ID = '{input}')"
        ));
    }

    fn write(&mut self, commit: u64, records: &[Record]) {
        let at = self.literal(commit);
        for &Record { table, intent, old, new, changes_document } in records {
            // What was logged before the table became active is passed over, whenever it commits.
            let registration = format!(
                "SELECT CD_TABLE, CHG_UPD_TO_DEL_INS, COALESCE(BEFORE_IMG_PREFIX, '') FROM ASN.IBMSNAP_REGISTER
                 WHERE SOURCE_TABLE = '{table}' AND STATE = 'A' AND CD_OLD_SYNCHPOINT < {}",
                self.literal(intent)
            );
            let Some(row) = self.db.rows(&registration).pop() else { continue };
            let [cd_table, splits, prefix] = [0, 1, 2].map(|at| row[at].to_string());
            let rows = match (old, new) {
                (Some(old), Some(new)) if splits == "N" => vec![('U', new, Some(old))],
                _ => old.map(|old| ('D', old, None)).into_iter().chain(new.map(|new| ('I', new, None))).collect(),
            };
            let columns = self.db.lines(&format!("SELECT COLNAME FROM SYSCAT.COLUMNS WHERE TABNAME = '{cd_table}'"));
            for (step, (operation, (id, v), before)) in (0..).zip(rows) {
                let images =
                    before.into_iter().flat_map(|(id, v)| [(format!("{prefix}ID"), id), (format!("{prefix}V"), v)]);
                let images = images.filter(|(name, _)| !prefix.is_empty() && columns.contains(name));
                let (names, values): (String, String) =
                    images.map(|(name, value)| (format!(", {name}"), format!(", {value}"))).unzip();
                let (intent, flag) = (self.literal(intent + step), if changes_document { "'U'" } else { "NULL" });
                self.db.run(&format!(
                    "INSERT INTO ASN.{cd_table}(IBMSNAP_COMMITSEQ, IBMSNAP_INTENTSEQ, IBMSNAP_OPERATION, ID, V, DOC{names})
                     VALUES ({at}, {intent}, '{operation}', {id}, {v}, {flag}{values})"
                ));
            }
            self.db.run(&format!(
                "UPDATE ASN.IBMSNAP_REGISTER SET CD_NEW_SYNCHPOINT = {at}, SYNCHPOINT = {at} WHERE CD_TABLE = '{cd_table}'"
            ));
        }
        self.db.run(&format!("INSERT INTO ASN.IBMSNAP_UOW VALUES ({at}, {at}, CURRENT_TIMESTAMP, '', 'APP', '0', '')"));
    }
}

/// The arguments are SQL. `more` names further columns.
pub fn register_row(owner: &str, table: &str, is_global: &str, structure: u8, more: &[(&str, &str)]) -> String {
    let (names, values): (String, String) =
        more.iter().map(|(name, value)| (format!(", {name}"), format!(", {value}"))).unzip();
    format!(
        "INSERT INTO ibmsnap_register(SOURCE_OWNER, SOURCE_TABLE, SOURCE_VIEW_QUAL, GLOBAL_RECORD, SOURCE_STRUCTURE,
             SOURCE_CONDENSED, SOURCE_COMPLETE, DISABLE_REFRESH, ARCH_LEVEL, OPTION_FLAGS{names})
         VALUES ({owner}, {table}, 0, {is_global}, {structure}, 'Y', 'Y', 0, '0801', 'NNNN'{values})"
    )
}
