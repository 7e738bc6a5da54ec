//! Works a command's options into a set's definition.

use crate::cli::{CaptureSchema, SetName, SetOptions};
use capply_apply::check_statement;
use capply_sql::control::Schema;
use capply_sql::control::subscription::{Mode, OnError, Set, SetId, Statement, Timing, When};
use capply_sql::{Error, Result, Server, Servers};
use jiff::SignedDuration;
use std::time::Duration;

const DEFAULT_QUALIFIER: &str = "CAPPLY";
const NAME_LIMIT: usize = 18;
const STATEMENT_BYTES: usize = 1024;
const MOST_STATES: usize = 10;

pub fn define(
    servers: &Servers,
    name: &SetName,
    [source, target]: [&Server; 2],
    schema: &CaptureSchema,
    options: &SetOptions,
) -> Result<Set> {
    let set = Set {
        id: id(name)?,
        source_server: source.name.clone(),
        target_server: target.name.clone(),
        capture_schema: Schema::named(&schema.capture_schema, source.dialect())?.name().to_owned(),
        ..Set::default()
    };
    with_options(servers, set, options)
}

pub fn id(name: &SetName) -> Result<SetId> {
    let qualifier = plain_name(name.qual.as_deref().unwrap_or(DEFAULT_QUALIFIER), "a set or qualifier")?;
    Ok(SetId { qualifier, name: plain_name(&name.name, "a set or qualifier")?.to_ascii_uppercase() })
}

fn plain_name(word: &str, what: &str) -> Result<String> {
    if (1..=NAME_LIMIT).contains(&word.len()) && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Ok(word.to_owned());
    }
    Err(Error::usage(format!("{word} cannot name {what}"), format!("use up to {NAME_LIMIT} letters, digits and _")))
}

/// What is not given stays as it is, and an empty value clears an option.
pub fn with_options(servers: &Servers, set: Set, options: &SetOptions) -> Result<Set> {
    let implied = options.commit_count.filter(|&count| count > 0).map(|_| Mode::Ordered);
    let mode = options.mode.map(Into::into).or(implied).unwrap_or(set.mode);
    if mode == Mode::Merge && implied.is_some() {
        return Err(Error::usage("--commit-count is for ordered mode", "leave out --mode merge"));
    }
    let schema_name =
        |name: &str| Ok(Schema::named(name, servers.named(&set.target_server)?.dialect())?.name().to_owned());
    Ok(Set {
        mode,
        on_error: options.on_error.as_deref().and_then(OnError::parse).unwrap_or(set.on_error),
        reworks: options.rework.unwrap_or(set.reworks),
        lanes: options.lanes.unwrap_or(set.lanes),
        fire_triggers: options.fire_triggers.unwrap_or(set.fire_triggers),
        refreshes_on_gap: options.on_gap.as_ref().map_or(set.refreshes_on_gap, |choice| choice == "refresh"),
        blocks_refreshes: options.refresh.as_ref().map_or(set.blocks_refreshes, |choice| choice == "block"),
        target_capture_schema: chosen(&options.target_capture_schema, &set.target_capture_schema, schema_name)?,
        timing: timing(&set.timing, options, mode)?,
        statements: statements(servers, &set, options)?,
        ..set
    })
}

fn chosen(
    given: &Option<String>,
    had: &Option<String>,
    check: impl Fn(&str) -> Result<String>,
) -> Result<Option<String>> {
    match given.as_deref().map(str::trim) {
        None => Ok(had.clone()),
        Some("") => Ok(None),
        Some(name) => check(name).map(Some),
    }
}

fn timing(had: &Timing, options: &SetOptions, mode: Mode) -> Result<Timing> {
    let seconds = |given: Option<SignedDuration>, had: Duration| match given {
        Some(given) if given.is_negative() || given.subsec_nanos() != 0 || i32::try_from(given.as_secs()).is_err() => {
            Err(Error::usage(format!("{given:#} is out of range"), "give whole seconds, such as 0s, 90s or 1h"))
        }
        given => Ok(given.map_or(had, SignedDuration::unsigned_abs)),
    };
    let timing = Timing {
        every: seconds(options.every, had.every)?,
        event: chosen(&options.event, &had.event, |name| Ok(plain_name(name, "an event")?.to_ascii_uppercase()))?,
        delay: seconds(options.delay, had.delay)?,
        max_synch_minutes: options.max_synch_minutes.unwrap_or(had.max_synch_minutes),
        commit_count: if mode == Mode::Ordered { options.commit_count.unwrap_or(had.commit_count) } else { 0 },
    };
    if timing.event.is_some() && !timing.delay.is_zero() {
        return Err(Error::usage(
            "a set with an event stops at the event's cut, and takes no --delay",
            "post the event --as-of an earlier time",
        ));
    }
    Ok(timing)
}

fn statements(servers: &Servers, set: &Set, options: &SetOptions) -> Result<Vec<Statement>> {
    let (given, mut statements) = ([&options.at_source, &options.before, &options.after], Vec::new());
    let is_state = |state: &String| state.len() == 5 && state.chars().all(|c| c.is_ascii_alphanumeric());
    if options.accept.len() > MOST_STATES
        || !options.accept.iter().all(is_state)
        || (!options.accept.is_empty() && given.iter().all(|texts| texts.is_empty()))
    {
        return Err(Error::usage(
            "--accept is wrong",
            format!("give up to {MOST_STATES} SQLSTATEs of five characters, in the command that gives the statements"),
        ));
    }
    for (when, texts) in When::ALL.into_iter().zip(given) {
        statements.extend(set.statements.iter().filter(|had| had.when == when && texts.is_empty()).cloned());
        for text in
            texts.iter().map(|text| text.trim().trim_end_matches(';').trim_end()).filter(|text| !text.is_empty())
        {
            let procedure =
                text.split_once(' ').filter(|(verb, name)| verb.eq_ignore_ascii_case("CALL") && !name.contains('('));
            let statement = Statement {
                when,
                is_call: procedure.is_some(),
                text: procedure.map_or(text, |(_, name)| name.trim()).to_owned(),
                accepted: options.accept.concat().to_ascii_uppercase(),
            };
            if text.len() > STATEMENT_BYTES {
                return Err(Error::setup(
                    format!("{text:.40}... is longer than the {STATEMENT_BYTES} bytes that the control tables hold"),
                    "put it into a procedure",
                ));
            }
            let dialect =
                servers.named(if when == When::AtSource { &set.source_server } else { &set.target_server })?.dialect();
            if dialect.writes_files() {
                return Err(Error::usage("files run no statements", format!("leave out {}", when.option())));
            }
            check_statement(&statement, dialect)?;
            statements.push(statement);
        }
    }
    Ok(statements)
}
