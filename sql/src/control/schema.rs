//! Where the control tables live, and how they are made and taken away.

use super::progress::Ledger;
use crate::data::TableName;
use crate::engine::{Dialect, Session, Sql, split_sql};
use crate::{Error, Result, sql};

const FORMAT_VERSION: i64 = 1;
const DEFAULT: &str = "ASN";

/// A group of control tables that is made as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Common,
    Directory,
    Capture,
    Apply,
    Target,
}

impl Part {
    const ALL: [Self; 5] = [Self::Common, Self::Directory, Self::Capture, Self::Apply, Self::Target];

    fn name(self) -> String {
        format!("{self:?}").to_ascii_uppercase()
    }

    fn statements(self) -> impl Iterator<Item = &'static str> {
        let file = match self {
            Self::Common => include_str!("common.sql"),
            Self::Directory => include_str!("directory.sql"),
            Self::Capture => include_str!("capture.sql"),
            Self::Apply => include_str!("apply.sql"),
            Self::Target => include_str!("target.sql"),
        };
        let (_heading, body) = file.split_once('\n').unwrap_or_default();
        split_sql(body, |character, _| character == ';').into_iter().map(str::trim).filter(|text| !text.is_empty())
    }

    fn tables(self) -> impl Iterator<Item = &'static str> {
        self.statements().filter_map(created_table)
    }
}

fn created_table(statement: &str) -> Option<&str> {
    statement.strip_prefix("CREATE TABLE ASN.")?.split(' ').next()
}

/// Whether a table is one that capply makes, in any capture schema.
pub fn is_ours(table: &TableName) -> bool {
    let name = table.name.to_ascii_uppercase();
    let marks = ["CAPPLY_CD_", "CAPPLY_EVICTABLE_", Ledger::Owned.prefix(), Ledger::Kept.prefix()];
    let made_for_a_table = marks.iter().any(|mark| name.contains(mark));
    let is_control_table = || Part::ALL.into_iter().flat_map(Part::tables).any(|ours| name.ends_with(ours));
    made_for_a_table
        || name.ends_with("CAPPLY_STAGE")
        || ((name.contains("CAPPLY_") || name.contains("IBMSNAP_")) && is_control_table())
}

/// A control schema on one engine. Where there are no schemas, any but ASN is a prefix.
#[derive(Clone)]
pub struct Schema {
    name: String,
    dialect: &'static dyn Dialect,
}

impl Schema {
    pub fn asn(dialect: &'static dyn Dialect) -> Self {
        Self { name: DEFAULT.to_owned(), dialect }
    }

    pub fn named(name: &str, dialect: &'static dyn Dialect) -> Result<Self> {
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_plain || name.len() > 30 {
            return Err(Error::usage(
                format!("{name} cannot be a capture schema"),
                "use up to 30 letters, digits and _",
            ));
        }
        Ok(Self { name: name.to_ascii_uppercase(), dialect })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.dialect
    }

    /// What a command needs in order to mean this schema.
    pub fn option(&self) -> String {
        if self.name == DEFAULT { String::new() } else { format!(" --capture-schema {}", self.name) }
    }

    fn prefix(&self) -> String {
        if self.dialect.capabilities().schemas || self.name == DEFAULT {
            String::new()
        } else {
            format!("{}_", self.name)
        }
    }

    fn owner(&self) -> String {
        if self.dialect.capabilities().schemas { self.dialect.fold(&self.name) } else { String::new() }
    }

    /// The catalog's name for a table of ours.
    pub fn table(&self, name: &str) -> TableName {
        TableName::new(self.owner(), self.dialect.fold(&(self.prefix() + name)))
    }

    /// Turns SQL of ours, written for schema ASN and with `{NOW}` for the clock, into this schema's.
    pub fn sql(&self, text: &str) -> String {
        let qualifier =
            if self.dialect.capabilities().schemas { crate::data::quote(&self.owner()) + "." } else { self.prefix() };
        text.replace("ASN.", &qualifier).replace("{NOW}", self.dialect.control_types().now)
    }

    /// The names of the parts that are there. Fails if any is of a format that this release does not know.
    fn parts(&self, db: &mut dyn Session) -> Result<Vec<String>> {
        if !db.exists(self.dialect.find_table(&self.table("CAPPLY_VERSION")))? {
            return Ok(Vec::new());
        }
        db.query_map(self.sql("SELECT VERSION, PART FROM ASN.CAPPLY_VERSION"), |row| match row.get()? {
            FORMAT_VERSION => row.get(),
            other => Err(Error::setup(
                format!("the control tables have format {other}, and this release knows format {FORMAT_VERSION}"),
                "upgrade capply",
            )),
        })
    }

    pub fn has(&self, db: &mut dyn Session, part: Part) -> Result<bool> {
        Ok(self.parts(db)?.contains(&part.name()))
    }

    /// The statements that make those of the parts that are missing.
    pub fn missing(&self, db: &mut dyn Session, parts: &[Part]) -> Result<Vec<Sql>> {
        let present = self.parts(db)?;
        let schema = if present.is_empty() { db.create_schema(&self.owner())? } else { None };
        let absent = [Part::Common].iter().chain(parts).filter(|part| !present.contains(&part.name()));
        Ok(schema.into_iter().map(Sql::from).chain(absent.flat_map(|&part| self.definition(part))).collect())
    }

    /// Makes those of the parts that are missing, and tells whether any was.
    pub fn install(&self, db: &mut dyn Session, parts: &[Part]) -> Result<bool> {
        let statements = self.missing(db, parts)?;
        if statements.is_empty() {
            return Ok(false);
        }
        db.allow_concurrency()?;
        // Another program may have got there first.
        db.commit_all(statements)
            .or_else(|error| if self.missing(db, parts)?.is_empty() { Ok(()) } else { Err(error) })?;
        Ok(true)
    }

    /// Drops the part's tables, and with the last part all that is ours in the schema.
    pub fn uninstall(&self, db: &mut dyn Session, part: Part) -> Result<()> {
        let drop =
            |part: Part| part.tables().map(|table| format!("DROP TABLE IF EXISTS {}", self.table(table).quoted()));
        if !self.has(db, part)? {
            return Ok(());
        }
        db.transaction(|db| {
            db.execute_all(drop(part))?;
            db.execute(sql!(self.sql("DELETE FROM ASN.CAPPLY_VERSION WHERE PART = ?"), part.name()))?;
            if db.exists(self.sql("SELECT 1 FROM ASN.CAPPLY_VERSION WHERE PART <> 'COMMON'"))? {
                return Ok(());
            }
            db.execute_all(drop(Part::Common))?;
            db.drop_empty_schema(&self.owner())
        })
    }

    fn definition(&self, part: Part) -> Vec<Sql> {
        let types = self.dialect.control_types();
        let mut statements = Vec::new();
        for text in part.statements() {
            let typed = text
                .replace("{BYTES}", types.bytes)
                .replace("{TIMESTAMP}", types.timestamp)
                .replace("{TEXT}", types.text);
            statements.push(self.sql(&typed.replace("{PREFIX}", &self.prefix())));
            let keyless = created_table(text).filter(|_| !text.contains("PRIMARY KEY"));
            statements.extend(keyless.and_then(|table| self.dialect.allow_keyless_updates(&self.table(table))));
        }
        if part == Part::Capture {
            statements.extend(self.dialect.create_range_index(&self.table("IBMSNAP_UOW"), "IBMSNAP_COMMITSEQ"));
        }
        let version = sql!(self.sql("INSERT INTO ASN.CAPPLY_VERSION VALUES (?, ?)"), part.name(), FORMAT_VERSION);
        statements.into_iter().map(Into::into).chain([version]).collect()
    }
}
