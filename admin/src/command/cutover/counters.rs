//! Pairs the target's sequences and identities with the source's, and moves them on.

use super::Fed;
use crate::define::set::OpenSet;
use crate::output::say;
use capply_sql::data::{Kind, TableName, quote};
use capply_sql::engine::{Counter, Session};
use capply_sql::{Error, Result};
use itertools::Itertools;

pub fn move_all(open: &mut OpenSet, members: &[Fed<'_>]) -> Result<()> {
    let (source, target) = (&mut *open.source, &mut *open.target);
    let Some(ours) = target.counters()? else {
        say(format_args!("note: the counters of {} cannot be read, so move them yourself", open.target_server.name));
        return Ok(());
    };
    let theirs = source.counters()?.unwrap_or_default();
    let are_paired = |from: &Counter, to: &Counter| members.iter().any(|fed| pairs(fed, from, to));
    let fills_a_member = |counter: &Counter| members.iter().any(|fed| column(counter, &fed.member.target).is_some());

    // A sequence that several columns share must pass them all.
    for uses in ours.iter().into_group_map_by(|counter| &counter.name).into_values().sorted_by_key(|uses| &uses[0].name)
    {
        let paired = theirs.iter().filter(|from| uses.iter().any(|to| are_paired(from, to))).collect_vec();
        if paired.is_empty() && !uses.iter().any(|to| fills_a_member(to)) {
            continue;
        }
        let (counter, mut goals) = (uses[0], Vec::new());
        for from in paired.into_iter().filter(|from| from.step.signum() == counter.step.signum()) {
            goals.push(next(source, from)?);
        }
        for to in uses {
            goals.extend(beyond_rows(target, to)?);
        }
        move_one(target, counter, &goals).map_err(|error| error.context(label(counter)))?;
    }

    for from in theirs.iter().filter(|from| !ours.iter().any(|to| are_paired(from, to))) {
        let is_in_set = |Fed { member, origin }: &Fed<'_>| match from.fills {
            Some(_) => column(from, &origin.table.name).is_some(),
            None => from.name.schema == member.source.schema,
        };
        if members.iter().any(is_in_set) {
            say(format_args!(
                "note: the target has no counter for {}, which is at {}",
                label(from),
                next(source, from)?
            ));
        }
    }
    Ok(())
}

/// It keeps to its own series, so that sites which take turns go on doing so, and it never goes back.
fn move_one(target: &mut dyn Session, counter: &Counter, goals: &[i64]) -> Result<()> {
    let first = goals.iter().try_fold(next(target, counter)?, |next, &goal| counter.first_from(next, goal));
    let first = first.ok_or_else(|| Error::setup("it has no number left", "give it a wider type"))?;
    target.restart_counter(counter, first).map_err(|error| error.or_fix("give it a wider type or range"))?;
    say(format_args!("{} goes on from {first}", label(counter)));
    Ok(())
}

/// Counters go by the columns that they fill, and otherwise by name, within the member's schemas.
fn pairs(Fed { member, origin }: &Fed<'_>, from: &Counter, to: &Counter) -> bool {
    let (Some(carried), Some(filled)) = (column(from, &origin.table.name), column(to, &member.target)) else {
        return (from.fills.is_none() || to.fills.is_none())
            && (&from.name.schema, &to.name.schema) == (&member.source.schema, &member.target.schema)
            && from.name.name.eq_ignore_ascii_case(&to.name.name);
    };
    match member.columns.iter().find(|listed| listed.target.eq_ignore_ascii_case(filled)) {
        Some(listed) => origin.carried_by(listed).is_some_and(|column| column.name == carried),
        None => member.columns.is_empty() && carried.eq_ignore_ascii_case(filled),
    }
}

/// The column of `table` that the counter fills. Where there are no schemas, the case of a name does not count.
fn column<'a>(counter: &'a Counter, table: &TableName) -> Option<&'a str> {
    let (filled, column) = counter.fills.as_ref()?;
    (filled == table || (table.schema.is_empty() && filled.name.eq_ignore_ascii_case(&table.name))).then_some(column)
}

fn next(db: &mut dyn Session, counter: &Counter) -> Result<i64> {
    let next = db.value(counter.next.clone()).map_err(|error| error.context(label(counter)))?;
    next.ok_or_else(|| Error::unexpected(format_args!("end of {}", label(counter))))
}

/// Rows may hold numbers that no counter gave them.
fn beyond_rows(db: &mut dyn Session, counter: &Counter) -> Result<Option<i64>> {
    let Some((table, name)) = &counter.fills else { return Ok(None) };
    let kind = db.describe_one(table)?.and_then(|table| Some(table.column(name)?.kind));
    if !matches!(kind, Some(Kind::Integer { .. } | Kind::Decimal { .. } | Kind::Any)) {
        return Ok(None);
    }
    let furthest = if counter.step > 0 { "MAX" } else { "MIN" };
    let cast = if matches!(kind, Some(Kind::Decimal { .. })) { "CAST(# AS BIGINT)" } else { "#" };
    let value = cast.replace('#', &format!("{furthest}({})", quote(name)));
    let last = db.value::<i64>(format!("SELECT {value} FROM {}", table.quoted()))?;
    Ok(last.map(|last| last.saturating_add(counter.step.signum())))
}

fn label(counter: &Counter) -> String {
    match &counter.fills {
        Some((table, column)) if *table == counter.name => format!("{table}.{column}"),
        _ => format!("sequence {}", counter.name),
    }
}
