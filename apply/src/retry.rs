//! Applies changes that were put aside, beside a running Apply, and words them as SQL.

use crate::member::{Members, select_all};
use crate::target::{Sieve, Target};
use capply_sql::control::Schema;
use capply_sql::control::progress::Fence;
use capply_sql::control::rejected::{self, Entry, Status};
use capply_sql::control::subscription::{Member, MemberState, OnError, Set};
use capply_sql::data::{Operation, Position, Record, Table, Value, quote};
use capply_sql::engine::Dialect;
use capply_sql::{Error, Result, Server, Stop, failpoint};
use itertools::Itertools;

/// Each transaction is applied whole or not at all. `told` hears of each, and what stood in its way.
pub fn retry(
    set: &Set,
    [source, target]: [&Server; 2],
    mut definitions: Vec<Member>,
    commits: &[Position],
    told: &mut dyn FnMut(Position, Option<Error>),
) -> Result<()> {
    let (mut source, mut db, mut reader, asn) =
        (source.connect()?, target.connect()?, target.connect()?, Schema::asn(target.dialect()));
    // A member that is to be loaded again needs none of them.
    definitions.retain(|member| matches!(member.state, MemberState::Loaded | MemberState::Synchronised));
    let schema = Schema::of_source(&mut *source, &set.capture_schema)?;
    let selections = select_all(&mut *source, (set, &schema), &definitions, db.dialect())?;
    let members = db.transaction(|db| Members::compile(&mut *source, db, set, definitions, selections))?;
    let condemned = Default::default();
    let mut sieve = Sieve::new(&mut *db, set, &members, &condemned, &Stop::default())?;
    let mut target = Target::beside(db, &members, &Fence::any(&asn, &set.id));
    target.is_strict = set.on_error != OnError::Stop && !set.reworks;
    for &commit in commits {
        // While the position is held, no newer change can be committed.
        target.move_to(Default::default())?;
        let applied = rejected::each_page(&mut *reader, &set.id, Some(commit), &mut |_, entries| {
            let piece = sieve.rejections.piece(&entries)?;
            sieve.try_all(&mut target, &piece, &piece.changes)?.map_or(Ok(()), Err)
        });
        match applied {
            Ok(()) => {
                failpoint("retry.before_commit");
                target.commit(
                    [rejected::delete_retried(&asn, &set.id, commit)]
                        .into_iter()
                        .chain(rejected::recount(&asn, &set.id))
                        .collect(),
                )?;
                told(commit, None);
            }
            Err(error) if error.is_about_a_row() => {
                target.undo()?;
                told(commit, Some(error));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// The entry as a statement, or as a comment if that could undo a newer change, and then its reason as a comment.
pub fn as_script(entry: &Entry, table: &Table, dialect: &dyn Dialect) -> Result<String> {
    let columns = |record: &'_ Record| {
        let pair = |(name, value): &(String, Value<'static>)| {
            table.column(name).map(|column| (column.clone(), value.clone())).ok_or_else(|| {
                Error::setup(
                    format!("{} no longer has column {name}", table.name),
                    "discard the entry, and repair the table",
                )
            })
        };
        record.0.iter().map(pair).collect::<Result<Vec<_>>>()
    };
    let (new, old) = (columns(&entry.new)?, columns(if entry.key.0.is_empty() { &entry.old } else { &entry.key })?);
    let (old, literal) =
        (old.iter().map(|(column, value)| (column, value)).collect_vec(), |(column, value): &(_, Value<'_>)| {
            dialect.typed_literal(value, column)
        });
    let assignments = new
        .iter()
        .filter(|(column, _)| !column.immutable)
        .map(|pair| format!("{} = {}", quote(&pair.0.name), literal(pair)))
        .join(", ");
    let assignments = (entry.operation == Operation::Update).then_some(&assignments[..]);
    let statement = match entry.operation {
        Operation::Insert => {
            let overriding =
                if new.iter().any(|(column, _)| column.immutable) { " OVERRIDING SYSTEM VALUE" } else { "" };
            format!(
                "INSERT INTO {} ({}){overriding} VALUES ({})",
                table.name.quoted(),
                new.iter().map(|(column, _)| quote(&column.name)).format(", "),
                new.iter().map(literal).format(", ")
            )
        }
        Operation::Truncate => format!("DELETE FROM {}", table.name.quoted()),
        _ if entry.key.0.is_empty() => dialect.change_one_row(&table.name, assignments, &old),
        _ => dialect.change_rows(&table.name, assignments, &old),
    };
    let comment = |text: String| format!("-- {}\n", text.replace(|c: char| c.is_control() || c == '\\', " "));
    let mut script = if entry.status == Status::Open {
        format!("{statement};\n")
    } else {
        comment(format!("left out, as it could undo a newer change: {statement}"))
    };
    let time = entry.commit_time.map_or("an unknown time".to_owned(), |time| time.to_string());
    script.extend(
        entry.reason.as_ref().map(|reason| {
            comment(format!("failed: {reason} (source position {}, committed at {time})", entry.place.0))
        }),
    );
    Ok(script)
}
