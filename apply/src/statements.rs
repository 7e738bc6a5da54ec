//! Runs a set's own SQL: at the source before a read, and on the target inside each cycle that has rows.

use crate::member::Members;
use capply_sql::control::Schema;
use capply_sql::control::subscription::{Set, Statement, When};
use capply_sql::engine::token::tokens;
use capply_sql::engine::{Dialect, Session};
use capply_sql::{Error, ErrorKind, Result, sql};
use std::collections::BTreeMap;

/// Inserts, updates and deletes, by member.
pub type Counts = BTreeMap<usize, [u64; 3]>;

/// Refuses what would take the cycle's transaction out of Apply's hands.
pub fn check_statement(statement: &Statement, dialect: &dyn Dialect) -> Result<()> {
    let tokens = tokens(&statement.sql(), dialect)?;
    let why = match &tokens[..] {
        [] => "is empty",
        [first, ..] if first.is("COMMIT ROLLBACK BEGIN START END ABORT SAVEPOINT RELEASE PREPARE") => {
            "would end the cycle's transaction"
        }
        [first, ..]
            if dialect.commits_ddl()
                && first.is("CREATE ALTER DROP RENAME TRUNCATE GRANT REVOKE LOCK ANALYZE OPTIMIZE") =>
        {
            "would commit the cycle's transaction"
        }
        [most @ .., _] if most.iter().any(|token| token.is(";")) => "holds a second statement",
        _ => return Ok(()),
    };
    Err(Error::setup(
        format!("the statement {} {why}", statement.text),
        format!("give {} one statement at a time, or call a procedure", statement.when.option()),
    ))
}

fn has(set: &Set, when: When) -> bool {
    set.statements.iter().any(|statement| statement.when == when)
}

pub fn run_at_source(db: &mut dyn Session, set: &Set) -> Result<()> {
    if has(set, When::AtSource) { db.transaction(|db| run(db, set, When::AtSource)) } else { Ok(()) }
}

fn run(db: &mut dyn Session, set: &Set, when: When) -> Result<()> {
    for statement in set.statements.iter().filter(|statement| statement.when == when) {
        check_statement(statement, db.dialect())?;
        let text = statement.sql();
        let refusal =
            if statement.accepted.is_empty() { db.execute(&text[..]).err() } else { db.try_execute(&text[..])? };
        match refusal.filter(|error| !statement.accepts(error)) {
            Some(error) if error.is_lasting() => {
                // It is no row's fault, whatever its code.
                let failure = Error::new(ErrorKind::Setup, format!("the statement {text} failed: {}", error.cause()));
                let remedy = format!(
                    "correct it with `capply set alter {} {} SQL`, or add --accept SQLSTATE",
                    set.id,
                    when.option()
                );
                return Err(error.sqlstate().into_iter().fold(failure, Error::with_sqlstate).fix(remedy));
            }
            Some(error) => return Err(error),
            None => {}
        }
    }
    Ok(())
}

/// The statements around one target transaction.
pub struct Bracket<'a> {
    set: &'a Set,
    members: &'a Members,
    is_load: bool,
    /// The number of the cycle that is open.
    open: Option<i64>,
}

impl<'a> Bracket<'a> {
    /// `None` if the set has no statements for the target.
    pub fn new(set: &'a Set, members: &'a Members, is_load: bool) -> Option<Self> {
        (has(set, When::Before) || has(set, When::After)).then_some(Self { set, members, is_load, open: None })
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn open(&mut self, db: &mut dyn Session, counts: &Counts) -> Result<()> {
        let last = self
            .set
            .id
            .restrict(&Schema::asn(db.dialect()), sql!("SELECT max(CYCLE_NUMBER) FROM ASN.CAPPLY_CYCLE WHERE"));
        self.open = Some(db.value::<i64>(last)?.unwrap_or(0) + 1);
        self.run(db, counts, When::Before)
    }

    pub fn close(&mut self, db: &mut dyn Session, counts: &Counts) -> Result<()> {
        self.run(db, counts, When::After).map(|()| self.open = None)
    }

    fn run(&self, db: &mut dyn Session, counts: &Counts, when: When) -> Result<()> {
        let (schema, id) = (Schema::asn(db.dialect()), &self.set.id);
        let row = |(&member, &[inserted, updated, deleted]): (&usize, &[u64; 3])| {
            let (insert, table) = (
                schema.sql("INSERT INTO ASN.CAPPLY_CYCLE VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"),
                &self.members.list[member].target.name,
            );
            sql!(
                insert,
                &id.qualifier,
                &id.name,
                &table.schema,
                &table.name,
                self.open,
                self.is_load,
                inserted,
                updated,
                deleted
            )
        };
        db.execute_all(
            [id.restrict(&schema, sql!("DELETE FROM ASN.CAPPLY_CYCLE WHERE"))]
                .into_iter()
                .chain(counts.iter().map(row)),
        )?;
        run(db, self.set, when)
    }
}
