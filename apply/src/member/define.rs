//! What a member is when the user says no more than its source table: the target's name, columns and definition.

use capply_sql::control::shape::Shape;
use capply_sql::control::subscription::MemberColumn;
use capply_sql::data::{Column, Index, Table, TableName, quote, short_hash, shorten};
use capply_sql::engine::{Dialect, Session};
use capply_sql::{Error, Result};

/// A name that the source spells in any case gets the case that needs no quotes on the target.
fn carry_name(name: &str, from: &dyn Dialect, to: &dyn Dialect) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain && from.capabilities().ignores_case { to.fold(name) } else { name.to_owned() }
}

pub fn default_target(table: &TableName, source: &dyn Session, target: &dyn Session) -> TableName {
    let (from, to) = (source.dialect(), target.dialect());
    let name = carry_name(&table.name, from, to);
    match (from.capabilities().schemas, to.capabilities().schemas) {
        (true, true) => table.clone(),
        (true, false) if table.schema != source.default_schema() => {
            TableName::new("", format!("{}_{name}", table.schema))
        }
        _ => TableName::new(target.default_schema(), name),
    }
}

pub fn default_columns(shape: &Shape, from: &dyn Dialect, to: &dyn Dialect) -> Vec<MemberColumn> {
    let column = |name: &String| MemberColumn {
        target: carry_name(name, from, to),
        expression: quote(name),
        is_key: shape.key.contains(name),
    };
    shape.columns.iter().map(|shaped| column(&shaped.name)).collect()
}

/// Whether a column that the log leaves out must be computed from the CD table, which takes whole rows.
pub fn carries_expressions(source: &Table, target: Option<&Table>, are_alike: bool) -> bool {
    let target_computes =
        |column: &Column| target.map_or(are_alike, |table| table.column(&column.name).is_some_and(|c| c.generated));
    source.columns.iter().any(|column| column.expression.is_some() && !target_computes(column))
}

pub struct NewTarget<'a> {
    pub name: &'a TableName,
    pub source: &'a Table,
    pub shape: &'a Shape,
}

/// Creates the tables with what they need, in the caller's transaction. Returns what it did, and what it left out.
pub fn create_targets(
    source: &mut dyn Session,
    target: &mut dyn Session,
    tables: &[NewTarget<'_>],
) -> Result<Vec<String>> {
    let (from, to) = (source.dialect(), target.dialect());
    let mut notes = Vec::new();
    if from.name() == to.name() && !tables.is_empty() {
        let sources: Vec<_> = tables.iter().map(|table| table.source.name.clone()).collect();
        for (exists, create) in source.prerequisites(&sources)? {
            if !target.exists(exists)? {
                target.execute(&create[..]).map_err(|error| {
                    error.context(&create).or_fix("make it on the target by hand, with what it needs")
                })?;
            }
        }
    }
    for new in tables {
        let created = create(target, new, from, &mut notes);
        created.map_err(|error| {
            error.context(format_args!("cannot create {}", new.name)).or_fix("create the target table by hand")
        })?;
    }
    Ok(notes)
}

fn create(target: &mut dyn Session, new: &NewTarget<'_>, from: &dyn Dialect, notes: &mut Vec<String>) -> Result<()> {
    let to = target.dialect();
    let (are_alike, limit) = (from.name() == to.name(), to.capabilities().name_bytes);
    let carried = |names: &[String]| names.iter().map(|name| carry_name(name, from, to)).collect::<Vec<_>>();
    let column = |column: &Column| match are_alike {
        true => column.clone(),
        false => Column {
            declared: to.type_for(column.kind).to_owned(),
            not_null: column.not_null,
            ..Column::of_kind(&carry_name(&column.name, from, to), column.kind)
        },
    };
    let columns = new.shape.columns.iter().filter_map(|shaped| new.source.column(&shaped.name)).map(column).collect();
    let table = Table { name: new.name.clone(), columns, ..Table::default() };
    if let Some(long) = table
        .columns
        .iter()
        .map(|column| &column.name)
        .chain([&new.name.schema, &new.name.name])
        .find(|name| name.len() > limit)
    {
        return Err(Error::setup(
            format!("{} would cut the name {long} to {limit} bytes", to.name()),
            "rename it, or leave it out",
        ));
    }
    let schema = target.create_schema(&new.name.schema)?;
    let has_deferrable_key = new.source.indexes.iter().any(|index| index.primary && !index.unique);
    let key = if has_deferrable_key && are_alike { Vec::new() } else { carried(&new.shape.key) };
    target.execute_all(schema.into_iter().chain([to.create_table(&table, &key)]))?;
    notes.push(format!("created {}", new.name));

    let is_the_key = |index: &&Index| index.unique && !key.is_empty() && index.columns == new.shape.key;
    for index in new.source.indexes.iter().filter(|index| !is_the_key(index)) {
        let definition = if are_alike { index.definition.clone() } else { String::new() };
        let copy = Index {
            name: carry_name(&index.name, from, to),
            columns: carried(&index.columns),
            definition,
            ..index.clone()
        };
        notes.extend(
            create_index(target, new.name, copy)?.map(|why| format!("left out the index {}: {why}", index.name)),
        );
    }
    Ok(())
}

/// Returns why it could not.
fn create_index(target: &mut dyn Session, table: &TableName, index: Index) -> Result<Option<String>> {
    if index.definition.is_empty() && index.columns.is_empty() {
        return Ok(Some("only its own engine can read its definition".to_owned()));
    }
    let mut create = |name: &str| {
        let name = shorten(name, target.dialect().capabilities().name_bytes);
        target.try_execute(target.dialect().create_index(table, &Index { name, ..index.clone() }))
    };
    if create(&index.name)?.is_none() {
        return Ok(None);
    }
    // Its name is shared with the whole schema, and may be taken.
    Ok(create(&format!("{}_{}", index.name, short_hash(&table.quoted())))?.map(|error| error.cause().to_owned()))
}
