//! IBMSNAP_SUBS_STMTS: SQL that runs with each cycle of a set.

use super::SetId;
use crate::control::Schema;
use crate::engine::{Session, Sql};
use crate::{Error, Result, sql};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum When {
    AtSource,
    Before,
    After,
}

impl When {
    pub const ALL: [Self; 3] = [Self::AtSource, Self::Before, Self::After];

    fn code(self) -> &'static str {
        ["S", "B", "A"][self as usize]
    }

    /// The option that gives such a statement.
    pub fn option(self) -> &'static str {
        ["--at-source", "--before", "--after"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub when: When,
    /// The text is the name of a procedure that takes no arguments.
    pub is_call: bool,
    pub text: String,
    /// SQLSTATEs that do not fail the cycle, run together.
    pub accepted: String,
}

impl Statement {
    pub fn sql(&self) -> String {
        if self.is_call { format!("CALL {}()", self.text) } else { self.text.clone() }
    }

    pub fn accepts(&self, error: &Error) -> bool {
        error.sqlstate().is_some_and(|state| {
            self.accepted.as_bytes().chunks(5).any(|accepted| accepted.eq_ignore_ascii_case(state.as_bytes()))
        })
    }
}

/// Those of every set, in order.
pub(super) fn all(db: &mut dyn Session, schema: &Schema) -> Result<Vec<(SetId, Statement)>> {
    let query = "SELECT APPLY_QUAL, SET_NAME, BEFORE_OR_AFTER, EI_OR_CALL, SQL_STMT, ACCEPT_SQLSTATES
                 FROM ASN.IBMSNAP_SUBS_STMTS WHERE WHOS_ON_FIRST = 'S' AND BEFORE_OR_AFTER IN ('S', 'B', 'A') ORDER BY STMT_NUMBER";
    let mut statements = db.query_map(schema.sql(query), |row| {
        let (set, code) = (SetId { qualifier: row.get()?, name: row.get()? }, row.get::<String>()?);
        let when = When::ALL.into_iter().find(|when| when.code() == code).unwrap_or(When::After);
        let (is_call, text) = (row.get::<String>()? == "C", row.text()?.unwrap_or_default());
        Ok((set, Statement { when, is_call, text, accepted: row.text()?.unwrap_or_default() }))
    })?;
    statements.sort_by_key(|(_, statement)| statement.when);
    Ok(statements)
}

pub(super) fn store(schema: &Schema, set: &SetId, statements: &[Statement]) -> Vec<Sql> {
    let insert = |(number, Statement { when, is_call, text, accepted }): (i32, &Statement)| {
        let insert = schema.sql(
            "INSERT INTO ASN.IBMSNAP_SUBS_STMTS (APPLY_QUAL, SET_NAME, WHOS_ON_FIRST, BEFORE_OR_AFTER, \
            STMT_NUMBER, EI_OR_CALL, SQL_STMT, ACCEPT_SQLSTATES) VALUES (?, ?, 'S', ?, ?, ?, ?, ?)",
        );
        sql!(
            insert,
            &set.qualifier,
            &set.name,
            when.code(),
            number,
            if *is_call { "C" } else { "E" },
            text,
            Some(accepted).filter(|states| !states.is_empty())
        )
    };
    [set.restrict(schema, sql!("DELETE FROM ASN.IBMSNAP_SUBS_STMTS WHERE"))]
        .into_iter()
        .chain((1..).zip(statements).map(insert))
        .collect()
}
