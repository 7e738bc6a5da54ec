//! Sets up the tables of links, by which Capture finds the rows that a foreign key's action has changed.
//!
//! The binlog has only the parent's change, and by the time that it is read the children are gone. So beside each
//! table that an action can reach, on the way to a registered one, Capture keeps the key of each row and the values that
//! refer to its parents. It has column `cN` for slot N.
//!
//! The table is filled at the registration, under live writes. Capture then applies the binlog to it from before that
//! moment, which mends whatever the filling saw too early.

use super::require_readable;
use super::state::{Link, State, Tracked};
use capply_sql::control::Schema;
use capply_sql::control::registration::Registration;
use capply_sql::data::{Index, Table, TableName, quote};
use capply_sql::engine::mysql::{self, Action, ForeignKey};
use capply_sql::engine::{Session, Sql};
use capply_sql::{Error, Result};
use itertools::Itertools;

pub fn table(schema: &Schema, source: &Registration, number: usize) -> TableName {
    schema.table(&format!("CAPPLY_LINKS_{}_{number}", source.id))
}

fn sets_values(on_delete: Action, on_update: Action) -> bool {
    on_delete == Action::SetNull || on_update != Action::None
}

/// Whether the changes that actions make must come with every value of the row.
pub fn needs_whole_rows(state: &State, source: &Registration) -> bool {
    let mut own = state.links.iter().filter(|link| link.child == 0);
    own.any(|link| {
        source.shape.before_images || (source.shape.whole_rows && sets_values(link.on_delete, link.on_update))
    })
}

/// The values that a table of links was not given cannot be had later.
pub fn require_width(state: &State, source: &Registration) -> Result<()> {
    if !needs_whole_rows(state, source) || state.logged.iter().all(|slot| state.tables[0].kept.contains(slot)) {
        return Ok(());
    }
    Err(Error::setup(
        format!(
            "a foreign key cascades to {}, and it is registered without the values that this then needs",
            source.table
        ),
        "drop its members, unregister it, and register it with --before-images",
    ))
}

/// The foreign keys by which a change of some table can reach this one, each with the table that has it.
fn discover(db: &mut dyn Session, own: &TableName) -> Result<Vec<(TableName, ForeignKey)>> {
    // From release 9.6, MySQL can log what they do.
    let setting = db.query("SHOW GLOBAL VARIABLES LIKE 'innodb_native_foreign_keys'")?.pop();
    if setting.and_then(|row| row.into_values().nth(1)).is_some_and(|value| value.to_string() == "OFF") {
        return Ok(Vec::new());
    }
    let acting = |db: &mut dyn Session, table: &TableName| {
        let mut keys = mysql::foreign_keys(db, table)?;
        keys.retain(|key| (key.on_delete, key.on_update) != (Action::None, Action::None));
        Ok::<_, Error>(keys.into_iter().map(|key| (table.clone(), key)).collect_vec())
    };
    let (mut found, mut at) = (acting(db, own)?, 0);
    while let Some((_, lower)) = found.get(at).cloned() {
        let sets_off = |(_, upper): &(TableName, ForeignKey)| {
            let moves_referenced = upper.columns.iter().any(|column| lower.referenced.contains(column));
            (upper.on_delete == Action::Cascade && lower.on_delete != Action::None)
                || (sets_values(upper.on_delete, upper.on_update)
                    && moves_referenced
                    && lower.on_update != Action::None)
        };
        if db.has_table(&lower.parent)? {
            let new = acting(db, &lower.parent)?
                .into_iter()
                .filter(|upper| sets_off(upper) && !found.contains(upper))
                .collect_vec();
            found.extend(new);
        }
        at += 1;
    }
    Ok(found)
}

/// `None` if it has a table or a column that the state does not.
fn link(state: &State, (child, key): &(TableName, ForeignKey)) -> Option<Link> {
    let side = |name: &TableName, columns: &[String]| {
        let number = state.tables.iter().position(|table| state.is_same_table(&table.now().name, name))?;
        Some((number, columns.iter().map(|column| state.tables[number].slot(column)).collect::<Option<_>>()?))
    };
    let ((child, columns), (parent, referenced)) = (side(child, &key.columns)?, side(&key.parent, &key.referenced)?);
    Some(Link { child, columns, parent, referenced, on_delete: key.on_delete, on_update: key.on_update })
}

pub fn are_current(db: &mut dyn Session, state: &State) -> Result<bool> {
    let found = discover(db, &state.tables[0].now().name)?;
    Ok(found.len() == state.links.len()
        && found.iter().all(|key| link(state, key).is_some_and(|link| state.links.contains(&link))))
}

/// Gives the state its links. Returns the statements that make their tables, and what the user should know.
pub fn attach(
    db: &mut dyn Session,
    schema: &Schema,
    source: &Registration,
    state: &mut State,
) -> Result<(Vec<Sql>, Vec<String>)> {
    let (found, own, mut described) = (discover(db, &source.table)?, &source.table, Vec::new());
    let refusal = |cause: String, remedy: &str| {
        Error::setup(
            format!("the binlog does not show the rows that foreign keys change in {own}, and {cause}"),
            format!("{remedy}, or add {own} with --refresh-only"),
        )
    };
    for name in [own].into_iter().chain(found.iter().map(|(_, key)| &key.parent)).unique() {
        let table =
            db.describe_one(name)?.ok_or_else(|| refusal(format!("{name} cannot be seen"), "GRANT SELECT on it"))?;
        if name != own {
            require_readable(db, &table)?;
            state.tables.push(Tracked::new(db, &table)?);
        }
        described.push(table);
    }
    state.links = found
        .iter()
        .map(|key| link(state, key))
        .collect::<Option<_>>()
        .ok_or_else(|| Error::stale("a table was altered"))?;
    for (fact, column) in mysql::facts(db, own)?.iter().zip(&described[0].columns) {
        let is_set = |(child, key): &(_, ForeignKey)| {
            child == own
                && sets_values(key.on_delete, key.on_update)
                && key.columns.iter().any(|name| fact.reads.contains(name))
        };
        if source.shape.logged().any(|name| name == column.name) && found.iter().any(is_set) {
            return Err(refusal(
                format!("{} is computed from one", column.name),
                "leave that out with `capply register --columns`",
            ));
        }
    }
    let (mut creates, mut fills) = (Vec::new(), Vec::new());
    for number in state.links.iter().map(|link| link.child).unique().sorted().rev().collect_vec() {
        let table = &described[number];
        let key = if number == 0 {
            Some(source.shape.key.clone())
        } else {
            table.keys().next().map(|key| key.columns.clone())
        };
        let no_key = || refusal(format!("{} has no key by which to track them", table.name), "give it a primary key");
        keep(
            state,
            number,
            &key.filter(|key| !key.is_empty()).ok_or_else(no_key)?,
            number == 0 && needs_whole_rows(state, source),
        );
        let name = self::table(schema, source, number);
        creates.extend(create(db, state, number, &name));
        let columns =
            state.tables[number].kept.iter().map(|&slot| quote(&state.tables[number].slots[slot].name)).join(", ");
        fills.push(format!("INSERT INTO {} SELECT {columns} FROM {}", name.quoted(), table.name.quoted()));
    }
    let note = |number: usize| {
        let (kept, name) = (self::table(schema, source, number), &described[number].name);
        format!(
            "foreign keys cascade to {name} without a trace in the binlog, so {kept} keeps a row for each of its rows"
        )
    };
    Ok((creates.into_iter().chain(fills).map(Sql::from).collect(), state.children().map(note).collect()))
}

fn keep(state: &mut State, number: usize, key: &[String], is_whole: bool) {
    let sides = state.links.iter().flat_map(|link| [(link.child, &link.columns), (link.parent, &link.referenced)]);
    let linked = sides
        .filter(|(table, _)| *table == number)
        .flat_map(|(_, slots)| slots)
        .chain(state.logged.iter().filter(|_| is_whole));
    let table = &mut state.tables[number];
    table.kept = key.iter().filter_map(|name| table.slot(name)).chain(linked.copied()).unique().collect();
    table.key_width = key.len();
}

/// The columns that are searched have the types of their originals, and so compare as those do.
fn create(db: &mut dyn Session, state: &State, number: usize, name: &TableName) -> Vec<String> {
    let (dialect, Tracked { slots, kept, key_width, .. }) = (db.dialect(), &state.tables[number]);
    let names = |slots: &[usize]| slots.iter().map(|slot| format!("c{slot}")).collect_vec();
    let searched =
        state.links.iter().filter(|link| link.child == number).map(|link| &link.columns).unique().collect_vec();
    let column = |(at, slot): (usize, &usize)| {
        let column = slots[*slot].column().plain(&format!("c{slot}"));
        if at < *key_width || searched.iter().any(|columns| columns.contains(slot)) {
            column
        } else {
            dialect.stored_as(&column)
        }
    };
    let table =
        Table { name: name.clone(), columns: kept.iter().enumerate().map(column).collect(), ..Table::default() };
    let index = |(nth, columns): (usize, &&Vec<usize>)| {
        dialect.create_index(name, &Index { name: format!("link_{nth}"), columns: names(columns), ..Index::default() })
    };
    [dialect.create_table(&table, &names(&kept[..*key_width]))]
        .into_iter()
        .chain(searched.iter().enumerate().map(index))
        .collect()
}
