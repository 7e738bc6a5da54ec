//! The few statements that generic code writes in standard SQL, and that these servers spell otherwise.

use super::definition::modify;
use super::lexer::{self, Quoting, after};
use crate::Result;
use crate::engine::Session;
use crate::engine::token::spell;

pub(super) fn adapt(db: &mut dyn Session, text: String) -> Result<String> {
    if let Some(row) = text.strip_prefix("VALUES (") {
        return Ok(format!("SELECT ({row}"));
    }
    let may_have_alias = text.starts_with("DELETE FROM \"") && text.contains("\" AS t ");
    if !may_have_alias && !text.starts_with("ALTER TABLE \"") {
        return Ok(text);
    }
    let tokens = lexer::read(&text, Quoting::OURS);
    let Some((table, rest)) = lexer::table(&tokens[2..], db.default_schema()) else { return Ok(text) };
    if may_have_alias && after(rest, "AS T").is_some() {
        return Ok(text.replacen("DELETE", "DELETE t", 1));
    }
    let altered = after(rest, "ALTER COLUMN").and_then(|rest| Some((lexer::name(rest.first()?)?, &rest[1..])));
    let Some((column, how)) = altered else { return Ok(text) };
    match (after(how, "SET DATA TYPE"), after(how, "SET|DROP NOT NULL")) {
        (Some(declared), _) => modify(db, (&table, &column), Some(spell(declared)), None),
        (_, Some(_)) => modify(db, (&table, &column), None, Some(how[0].is("SET"))),
        _ => Ok(text),
    }
}
