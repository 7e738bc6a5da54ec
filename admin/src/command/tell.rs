use crate::cli::{Order, Tell};
use crate::context::Context;
use crate::define::set::nudge;
use crate::output::{say, say_table};
use capply_sql::control::command::{self, Program, Verb};
use capply_sql::control::{Keeper, Schema};
use capply_sql::data::Value;
use capply_sql::engine::Session;
use capply_sql::{Error, Result, sql};
use itertools::Itertools;

const MINUTES: &str = "minutes";
const SECONDS: &str = "seconds";
const FLAG: &str = "Y or N";
#[rustfmt::skip]
const CAPTURE_PARAMETERS: [(&str, &str); 7] = [
    ("RETENTION_LIMIT", MINUTES), ("TRACE_LIMIT", MINUTES), ("MONITOR_LIMIT", MINUTES), ("COMMIT_INTERVAL", SECONDS),
    ("PRUNE_INTERVAL", SECONDS), ("MONITOR_INTERVAL", SECONDS), ("AUTOPRUNE", FLAG),
];
const APPLY_PARAMETERS: [(&str, &str); 2] = [("DELAY", SECONDS), ("ERRWAIT", SECONDS)];

pub fn run(context: &mut Context, tell: &Tell) -> Result<()> {
    match tell {
        Tell::Capture { source, schema, order } => {
            let db = &mut *context.servers.resolve(source)?.connect()?;
            let schema = Schema::of_source(db, &schema.capture_schema)?;
            if schema.keeper() != Keeper::Us {
                return Err(Error::setup(
                    format!("capply's Capture keeps no schema {} there", schema.name()),
                    "name another with --capture-schema, or use that Capture's own tools",
                ));
            }
            match order {
                Order::Set { parameters } => {
                    set(db, &schema, ("IBMSNAP_CAPPARMS", None), &CAPTURE_PARAMETERS, parameters)
                }
                order => give(db, &schema, (Program::Capture, ""), order),
            }
        }
        Tell::Apply { qual, order } => {
            let mut control = context.control()?;
            let (sets, db, schema) = (control.sets_like(None, qual.as_deref())?, &mut *control.db, &control.schema);
            let Order::Set { parameters } = order else {
                return give(db, schema, (Program::Apply, qual.as_deref().unwrap_or_default()), order);
            };
            for qualifier in sets.iter().map(|set| &set.id.qualifier).unique() {
                if !db.exists(sql!(schema.sql("SELECT 1 FROM ASN.IBMSNAP_APPPARMS WHERE APPLY_QUAL = ?"), qualifier))? {
                    db.execute(sql!(
                        schema.sql("INSERT INTO ASN.IBMSNAP_APPPARMS (APPLY_QUAL, DELAY, ERRWAIT) VALUES (?, 0, 2)"),
                        qualifier
                    ))?;
                }
                say(format_args!("qualifier {qualifier}"));
                set(db, schema, ("IBMSNAP_APPPARMS", Some(qualifier)), &APPLY_PARAMETERS, parameters)?;
            }
            sets.iter().filter(|_| !parameters.is_empty()).for_each(|set| nudge(&context.servers, set));
            Ok(())
        }
    }
}

fn give(db: &mut dyn Session, schema: &Schema, (program, qualifier): (Program, &str), order: &Order) -> Result<()> {
    let (verb, word) = match order {
        Order::Stop => (Verb::Stop, "stop"),
        Order::Suspend => (Verb::Suspend, "suspend"),
        Order::Prune if program == Program::Capture => (Verb::Prune, "prune"),
        Order::Prune | Order::Set { .. } => {
            return Err(Error::usage("Apply has nothing to prune", "tell the source's Capture"));
        }
        Order::Resume => {
            db.execute(command::withdraw(schema, program, qualifier, Verb::Suspend))?;
            if command::holds(&command::list(db, schema, program)?, Verb::Suspend, qualifier) {
                return Err(Error::setup("all qualifiers are suspended together", "leave out --qual"));
            }
            say(format_args!("told {program:?} to resume"));
            return Ok(());
        }
    };
    db.commit_all(command::give(schema, program, qualifier, verb))
        .map(|()| say(format_args!("told {program:?} to {word}")))
}

fn set(
    db: &mut dyn Session,
    schema: &Schema,
    (table, qualifier): (&str, Option<&String>),
    known: &[(&str, &str)],
    given: &[String],
) -> Result<()> {
    let names = known.iter().map(|(name, _)| name).join(", ");
    let of_row = |text: String| match qualifier {
        Some(qualifier) => sql!(schema.sql(&text) + " WHERE APPLY_QUAL = ?", qualifier),
        None => schema.sql(&text).into(),
    };
    let update = |assignment: &String| {
        let (name, value) = assignment.split_once('=').unwrap_or((assignment, ""));
        let (name, unit) = known
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .ok_or_else(|| Error::usage(format!("{name} is no parameter"), format!("choose from {names}")))?;
        // A limit of 0 would have Capture prune what no set has applied.
        let literal = match value.to_ascii_uppercase() {
            flag if *unit == FLAG => matches!(&flag[..], "Y" | "N").then(|| format!("'{flag}'")),
            number => number
                .parse::<i32>()
                .ok()
                .filter(|&number| number >= i32::from(*unit == MINUTES))
                .map(|number| number.to_string()),
        };
        let literal =
            literal.ok_or_else(|| Error::usage(format!("{name} cannot be '{value}'"), format!("give it as {unit}")))?;
        Ok(of_row(format!("UPDATE ASN.{table} SET {name} = {literal}")))
    };
    db.commit_all(given.iter().map(update).collect::<Result<Vec<_>>>()?)?;
    let values: Vec<Value<'_>> = db
        .query(of_row(format!("SELECT {names} FROM ASN.{table}")))?
        .into_iter()
        .flat_map(|row| row.into_values())
        .collect();
    say_table(
        &["PARAMETER", "VALUE", "UNIT"],
        known
            .iter()
            .zip(values)
            .map(|((name, unit), value)| [(*name).to_owned(), value.to_string(), (*unit).to_owned()]),
    );
    Ok(())
}
