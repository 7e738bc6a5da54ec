//! A member's rule for conflicts. Values are compared and added by the target, in its own types.

use crate::member::{Expression, Member, Members};
use capply_sql::control::registration::Registrations;
use capply_sql::control::signal::Marker;
use capply_sql::control::subscription::{OnConflict, Set, SetId, TargetKind};
use capply_sql::control::{Schema, chunk, conflict};
use capply_sql::data::{Batch, Field, FromValue, Record, TableName, Value, parse_name};
use capply_sql::engine::token::tokens;
use capply_sql::engine::{Dialect, Session, Step};
use capply_sql::{Error, ErrorKind, Result, Stop};
use itertools::Itertools;
use jiff::Timestamp;
use std::time::{Duration, Instant};

const CAPTURE_PATIENCE: Duration = Duration::from_secs(10);
const OLD: usize = 0;
const NEW: usize = 1;
const TARGET: usize = 2;

pub struct Sides {
    pub key: Record,
    /// The source's row before and after, and the target's. `None` where there is no row.
    pub rows: [Option<Record>; 3],
}

pub enum Outcome {
    Source,
    Target,
    /// The source's row, with these cells for some fields.
    Merged(Vec<(usize, Batch)>),
    /// Both made the same change.
    Same,
    Reject,
}

impl Outcome {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Target => "target",
            Self::Merged(_) => "merged",
            Self::Same => "same",
            Self::Reject => "rejected",
        }
    }

    fn of(source_wins: bool) -> Self {
        if source_wins { Self::Source } else { Self::Target }
    }
}

pub enum Rule {
    Always(fn() -> Outcome),
    /// The source wins if its value of the field stands in this relation to the target's.
    Compare(usize, &'static str),
    Add(Vec<usize>),
    Condition(Vec<Part>),
    /// With the target's capture schema and CD table, if it is captured.
    Latest(Option<(Schema, TableName)>, SetId),
}

pub enum Part {
    Text(String),
    /// A side and a field.
    Value(usize, usize),
}

impl Rule {
    /// `None` if the member does not look for conflicts.
    pub fn compile(db: &mut dyn Session, set: &Set, members: &Members, place: usize) -> Result<Option<Self>> {
        let (member, dialect) = (&members.list[place], db.dialect());
        let Some(choice) = &member.definition.on_conflict else { return Ok(None) };
        let wrong = |cause: String| {
            Error::setup(format!("--on-conflict {choice}: {cause}"), "correct it with `capply member alter`")
                .about(&member.target.name)
        };
        let field = |name: &str| {
            let column = member.target.column(name).map(|column| &column.name);
            member
                .layout
                .into
                .fields
                .iter()
                .position(|field| Some(&field.column.name) == column)
                .ok_or_else(|| wrong(format!("the member feeds no column {name}")))
        };
        let fields = |list: &str| {
            parse_name(list)?.iter().flatten().map(|name| field(&name.spelled(dialect))).collect::<Result<Vec<_>>>()
        };
        let one = |name: &str| fields(name)?.into_iter().exactly_one().map_err(|_| wrong("name one column".to_owned()));
        let rule = match choice {
            OnConflict::SourceWins => Self::Always(|| Outcome::Source),
            OnConflict::TargetWins => Self::Always(|| Outcome::Target),
            OnConflict::Reject => Self::Always(|| Outcome::Reject),
            OnConflict::Greatest(name) => Self::Compare(one(name)?, ">"),
            OnConflict::Least(name) => Self::Compare(one(name)?, "<"),
            OnConflict::Add(names) => Self::Add(fields(names)?),
            OnConflict::Condition(text) => Self::Condition(parts(text, dialect, field)?),
            OnConflict::LatestCommit => {
                let capture = capture_of(db, members, &member.target.name)?;
                if capture.is_none() && member.definition.kind != TargetKind::PointInTime {
                    return Err(wrong("nothing tells when the target's rows were changed; use it in a two-way set, or with --kind point-in-time".to_owned()));
                }
                Self::Latest(capture, set.id.clone())
            }
        };
        let is_number = |&at: &usize| {
            at >= member.layout.into.key_width
                && matches!(
                    member.layout.into.fields[at].column.kind,
                    capply_sql::data::Kind::Integer { .. }
                        | capply_sql::data::Kind::Float { .. }
                        | capply_sql::data::Kind::Decimal { .. }
                )
        };
        match &rule {
            Self::Add(fields) if !fields.iter().all(is_number) => {
                return Err(wrong("only numbers outside the key can be added".to_owned()));
            }
            Self::Condition(_) => drop(
                rule.decide(db, member, &Sides { key: Record::default(), rows: [None, None, None] }, None)
                    .map_err(|error| if error.is_lasting() { wrong(error.cause().to_owned()) } else { error })?,
            ),
            _ => {}
        }
        Ok(Some(rule))
    }

    pub fn reads_capture(&self) -> bool {
        matches!(self, Self::Latest(Some(_), _))
    }

    pub fn await_capture(&self, db: &mut dyn Session, stop: &Stop) -> Result<()> {
        let Self::Latest(Some((schema, _)), _) = self else { return Ok(()) };
        let (marker, started) = (Marker::place(db, schema)?, Instant::now());
        while marker.is_pending(db, schema)? {
            if started.elapsed() > CAPTURE_PATIENCE {
                return Err(Error::new(
                    ErrorKind::Outage,
                    "waiting for the target's Capture, which knows when its rows were changed",
                )
                .fix("start it"));
            }
            stop.sleep(Duration::from_millis(2).max(started.elapsed() / 8))?;
        }
        Ok(())
    }

    /// A value on which the rule fails, as by overflow, leaves the transaction whole.
    pub fn try_decide(
        &self,
        db: &mut dyn Session,
        member: &Member,
        sides: &Sides,
        committed: Option<Timestamp>,
    ) -> Result<Result<Outcome>> {
        if !matches!(self, Self::Add(_) | Self::Condition(_)) {
            return self.decide(db, member, sides, committed).map(Ok);
        }
        db.execute("SAVEPOINT attempt")?;
        match self.decide(db, member, sides, committed) {
            Err(error) if error.is_about_a_row() => {
                db.execute_all(["ROLLBACK TO attempt", "RELEASE attempt"]).map(|()| Err(error))
            }
            outcome => outcome.and_then(|outcome| db.execute("RELEASE attempt").map(|_| Ok(outcome))),
        }
    }

    fn decide(
        &self,
        db: &mut dyn Session,
        member: &Member,
        sides: &Sides,
        committed: Option<Timestamp>,
    ) -> Result<Outcome> {
        let (dialect, fields) = (db.dialect(), &member.layout.into.fields);
        let value = |side: usize, at: usize| {
            sides.rows[side]
                .as_ref()
                .and_then(|row| row.get(&fields[at].column.name))
                .filter(|value| **value != Value::Null)
        };
        let sql = |side, at: usize| typed(dialect, value(side, at).unwrap_or(&Value::Null), &fields[at]);
        let mut holds = |condition: String| {
            Ok::<_, Error>(Outcome::of(
                db.value::<i64>(format!("VALUES (CASE WHEN {condition} THEN 1 ELSE 0 END)"))? == Some(1),
            ))
        };
        match self {
            Self::Always(outcome) => Ok(outcome()),
            // Any value beats none, and so a row that is changed beats its deletion.
            &Self::Compare(at, _) if value(NEW, at).is_none() || value(TARGET, at).is_none() => {
                Ok(Outcome::of(value(NEW, at).is_some()))
            }
            &Self::Compare(at, relation) => holds(format!("{} {relation} {}", sql(NEW, at), sql(TARGET, at))),
            Self::Condition(parts) => holds(
                parts
                    .iter()
                    .map(|part| match part {
                        Part::Text(text) => text.clone(),
                        &Part::Value(side, at) => format!(" ({})", sql(side, at)),
                    })
                    .collect(),
            ),
            Self::Add(_) if sides.rows[NEW].is_none() || sides.rows[TARGET].is_none() => Ok(Outcome::Source),
            Self::Add(added) => {
                let sum = |&at: &usize| {
                    let [target, new, old] =
                        [TARGET, NEW, OLD].map(|side| value(side, at).map_or("0".to_owned(), |_| sql(side, at)));
                    Step::Read(
                        format!(
                            "VALUES ({})",
                            dialect.select(
                                &dialect.restore(&format!("(({target}) + (({new}) - ({old})))"), &fields[at].column),
                                &fields[at]
                            )
                        )
                        .into(),
                    )
                };
                Ok(Outcome::Merged(
                    added
                        .iter()
                        .copied()
                        .zip(db.run(&added.iter().map(sum).collect_vec())?.into_iter().map(|reply| reply.batch))
                        .collect(),
                ))
            }
            Self::Latest(capture, set) => {
                let stamp = sides.rows[TARGET]
                    .iter()
                    .flat_map(|row| &row.0)
                    .find(|(name, _)| name.eq_ignore_ascii_case("IBMSNAP_LOGMARKER"));
                let mut changed = stamp.and_then(|(_, time)| Timestamp::from_value(time));
                if let Some((schema, cd_table)) = capture {
                    let row = member.target_keys(&[sides.key.0.iter().map(|(_, value)| value.clone()).collect()]);
                    // A change that has been pruned is no later than the oldest that has not.
                    let pruned = |db: &mut dyn Session| {
                        Ok::<_, Error>(
                            chunk::oldest(db, schema)?.filter(|oldest| oldest.id > 1).map(|oldest| oldest.time),
                        )
                    };
                    changed = changed.max(
                        conflict::last_change(db, schema, cd_table, &row, set)?
                            .map_or_else(|| pruned(db), |time| Ok(Some(time)))?,
                    );
                }
                Ok(Outcome::of(committed >= changed))
            }
        }
    }
}

fn typed(dialect: &dyn Dialect, value: &Value<'_>, field: &Field) -> String {
    dialect.restore(&dialect.typed_literal(value, &field.column), &field.column)
}

/// Splits a condition at each `old.COLUMN`, `new.COLUMN` and `target.COLUMN`.
fn parts(text: &str, dialect: &dyn Dialect, field: impl Fn(&str) -> Result<usize>) -> Result<Vec<Part>> {
    let tokens =
        tokens(&Expression::parse(text, dialect)?.map(|condition| condition.sql()).unwrap_or_default(), dialect)?;
    let (mut parts, mut rest) = (Vec::new(), &tokens[..]);
    while let [token, after @ ..] = rest {
        rest = match (["OLD", "NEW", "TARGET"].iter().position(|side| token.is(side)), after) {
            (Some(side), [dot, column, after @ ..]) if dot.is(".") => {
                parts.push(Part::Value(side, field(&column.name(dialect).unwrap_or_default())?));
                after
            }
            _ => {
                parts.push(Part::Text(" ".repeat(token.is_spaced.into()) + &token.text));
                after
            }
        };
    }
    Ok(parts)
}

fn capture_of(db: &mut dyn Session, members: &Members, table: &TableName) -> Result<Option<(Schema, TableName)>> {
    for name in &members.topology.captured_in {
        let schema = Schema::of_source(db, name)?;
        if let Some(registration) = Registrations::read(db, &schema)?.ours(table) {
            return Ok(Some((schema, registration.cd_table.clone())));
        }
    }
    Ok(None)
}
