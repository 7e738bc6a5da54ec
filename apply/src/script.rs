//! Words the changes that were put aside as SQL for the target's own client.

use capply_sql::control::progress::Ledger;
use capply_sql::control::rejected::{Entry, Status};
use capply_sql::control::subscription::{Member, SetId};
use capply_sql::control::{Schema, signal};
use capply_sql::data::{Column, Operation, Record, Table, TableName, Value, quote};
use capply_sql::engine::{Dialect, Session};
use capply_sql::{Error, Result};
use foldhash::HashMap;
use itertools::Itertools;

type Values = Vec<(Column, Value<'static>)>;

pub struct Script {
    pub opening: String,
    pub closing: String,
    dialect: &'static dyn Dialect,
    targets: HashMap<TableName, Written>,
}

#[derive(Default)]
struct Written {
    table: Table,
    /// An insert may meet the row.
    upserts: bool,
    owned: Option<TableName>,
    kept: Option<TableName>,
}

impl Script {
    pub fn new(db: &mut dyn Session, set: &SetId, members: &[Member]) -> Result<Self> {
        let (dialect, captures, mut targets) = (db.dialect(), Schema::all_of_ours(db)?, HashMap::default());
        // Marked as Apply's own, the changes do not go back to where they came from.
        let marks = |subtype| {
            captures
                .iter()
                .flat_map(move |schema| signal::mark_applied(schema, subtype, set))
                .map(|mark| mark.inlined(dialect))
        };
        let opening = db.script(dialect.script_opening())?.into_iter().chain(marks(signal::APPLIED));
        let closing =
            marks(signal::APPLIED_END).filter(|_| dialect.capabilities().single_writer).chain(["COMMIT".to_owned()]);
        for member in members {
            let mut ledger = |ledger: Ledger| {
                let name = ledger.table(&Schema::asn(dialect), set, &member.target);
                db.has_table(&name).map(|exists| exists.then_some(name))
            };
            let (owned, kept) = (ledger(Ledger::Owned)?, ledger(Ledger::Kept)?);
            let upserts = member.kind.is_condensed()
                && !member.is_shared
                && (member.kind.records_changes() || member.filters != Default::default());
            targets.insert(
                member.target.clone(),
                Written { table: db.describe_one(&member.target)?.unwrap_or_default(), upserts, owned, kept },
            );
        }
        Ok(Self { opening: lines(opening), closing: lines(closing), dialect, targets })
    }

    /// The entry as statements, or as a comment if that could undo a newer change, and then its reason as a comment.
    pub fn word(&self, entry: &Entry) -> Result<String> {
        let statements = self.statements(entry, self.targets.get(&entry.table).unwrap_or(&Written::default()))?;
        let comment = |text: String| format!("-- {}\n", text.replace(|c: char| c.is_control() || c == '\\', " "));
        let mut script = match entry.status {
            Status::Open => lines(statements.into_iter()),
            _ => comment(format!("left out, as it could undo a newer change: {}", statements.join("; "))),
        };
        let time = entry.commit_time.map_or("an unknown time".to_owned(), |time| time.to_string());
        script.extend(entry.reason.as_ref().map(|reason| {
            comment(format!("failed: {reason} (source position {}, committed at {time})", entry.place.0))
        }));
        Ok(script)
    }

    fn statements(&self, entry: &Entry, Written { table, upserts, owned, kept }: &Written) -> Result<Vec<String>> {
        let (dialect, name, has_key) = (self.dialect, &entry.table, !entry.key.0.is_empty());
        let values = |record: &Record| -> Result<Values> {
            let lost = |column| {
                Error::setup(format!("{name} no longer has column {column}"), "discard the entry, and repair the table")
            };
            record
                .0
                .iter()
                .map(|(column, value)| {
                    Ok((table.column(column).ok_or_else(|| lost(column.clone()))?.clone(), value.clone()))
                })
                .collect()
        };
        let (new, old) = (values(&entry.new)?, values(if has_key { &entry.key } else { &entry.old })?);
        let assignments = self.equations(new.iter().filter(|(column, _)| !column.immutable), ", ");
        let change = |table, assignments, row: &Values| {
            let row = row.iter().map(|(column, value)| (column, value)).collect_vec();
            if has_key {
                dialect.change_rows(table, assignments, &row)
            } else {
                dialect.change_one_row(table, assignments, &row)
            }
        };
        let mut statements = match entry.operation {
            Operation::Insert if *upserts && has_key => {
                vec![change(name, Some(&assignments[..]), &old), self.insert(name, &new, Some(&old))]
            }
            Operation::Insert => vec![self.insert(name, &new, None)],
            Operation::Update => vec![change(name, Some(&assignments[..]), &old)],
            Operation::Delete => vec![change(name, None, &old)],
            Operation::Truncate => vec![format!("DELETE FROM {}", name.quoted())],
        };
        if has_key {
            let is_key = |(column, _): &&(Column, _)| entry.key.get(&column.name).is_some();
            let new_key: Values =
                new.iter().filter(is_key).map(|(column, value)| (column.plain(&column.name), value.clone())).collect();
            statements.extend(owned.iter().map(|owned| change(owned, None, &old)));
            statements
                .extend(owned.iter().filter(|_| !new_key.is_empty()).map(|owned| self.insert(owned, &new_key, None)));
            statements.extend(kept.iter().filter(|_| !new_key.is_empty()).map(|kept| change(kept, None, &new_key)));
        }
        Ok(statements)
    }

    fn insert(&self, table: &TableName, row: &Values, unless: Option<&Values>) -> String {
        let overriding = if row.iter().any(|(column, _)| column.immutable) { " OVERRIDING SYSTEM VALUE" } else { "" };
        let (table, names) = (table.quoted(), row.iter().map(|(column, _)| quote(&column.name)).join(", "));
        let literals = row.iter().map(|(column, value)| self.dialect.typed_literal(value, column)).join(", ");
        let values = match unless.map(|key| self.equations(key.iter(), " AND ")) {
            Some(key) => {
                format!("SELECT {literals} FROM (SELECT count(*) AS n FROM {table} WHERE {key}) AS there WHERE n = 0")
            }
            None => format!("VALUES ({literals})"),
        };
        format!("INSERT INTO {table} ({names}){overriding} {values}")
    }

    fn equations<'v>(&self, values: impl Iterator<Item = &'v (Column, Value<'static>)>, between: &str) -> String {
        values
            .map(|(column, value)| format!("{} = {}", quote(&column.name), self.dialect.typed_literal(value, column)))
            .join(between)
    }
}

fn lines(statements: impl Iterator<Item = String>) -> String {
    statements.map(|statement| statement + ";\n").collect()
}
