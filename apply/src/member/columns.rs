//! Pairs a member's source and target columns, and chooses how each value travels and how a row is found.

use super::define::default_columns;
use crate::plan::Layout;
use capply_sql::control::registration::changed;
use capply_sql::control::shape::Shape;
use capply_sql::control::subscription::{Member, MemberColumn};
use capply_sql::data::{Column, Field, Kind, Table, parse_name};
use capply_sql::engine::{Carriage, Destination, Dialect, Lookup};
use capply_sql::{Error, Result};
use itertools::Itertools;

/// Where a field's values come from.
pub struct Route {
    pub source: Field,
    pub is_converted: bool,
    /// The column's place among the after-images. `None` if it is computed from them.
    pub logged: Option<usize>,
}

struct Pair<'a> {
    source: &'a Column,
    target: &'a Column,
    is_key: bool,
}

type Side<'a> = (&'a Table, &'static dyn Dialect);

pub fn map(
    member: &Member,
    shape: &Shape,
    (source, from): Side<'_>,
    (target, to): Side<'_>,
) -> Result<(Vec<Route>, Layout)> {
    let listed = if member.columns.is_empty() { default_columns(shape, from, to) } else { member.columns.clone() };
    let mut pairs: Vec<Pair<'_>> = listed.iter().map(|column| pair(column, shape, source, target)).try_collect()?;
    if let Some(new) = shape
        .columns
        .iter()
        .find(|column| member.all_columns && !pairs.iter().any(|pair| pair.source.name == column.name))
    {
        return Err(changed(&source.name, &format!("column {} was added", new.name)));
    }
    if let Some(twice) = pairs.iter().map(|pair| &pair.target.name).duplicates().next() {
        let cause = format!("two columns of {} would both be copied to {twice}", source.name);
        return Err(Error::setup(cause, "leave one out with `capply register --columns`, or rename it"));
    }
    let key_width = put_key_first(&mut pairs, shape, source)?;
    pairs.iter().take(key_width).try_for_each(|pair| check_key(pair, target))?;
    pairs.retain(|pair| !pair.target.generated);
    if pairs.is_empty() {
        return Err(Error::setup(format!("{} has no column to write", target.name), "leave the table out"));
    }

    let carriages: Vec<_> =
        pairs.iter().map(|pair| to.carriage(pair.source, pair.target, from.name() == to.name())).collect();
    if let Some((Pair { source: a, target: b, .. }, _)) =
        pairs.iter().zip(&carriages).find(|(_, carriage)| **carriage == Carriage::Unsafe)
    {
        let cause = format!(
            "{}.{} is {}, which could alter values of type {} unnoticed",
            target.name, b.name, b.declared, a.declared
        );
        return Err(Error::setup(cause, "give the target column the source's type, or text"));
    }
    // One conversion puts the whole row in the neutral encodings, so that a message can show its key.
    let converts = carriages.contains(&Carriage::Converted);
    let (routes, fields): (Vec<_>, Vec<_>) = pairs
        .iter()
        .zip(carriages)
        .map(|(pair, carriage)| {
            let (read_as, written_as) = match carriage {
                Carriage::Verbatim(encoding) if !converts => (encoding, encoding),
                _ => (from.neutral_encoding(), to.neutral_encoding()),
            };
            let route = Route {
                source: Field { column: pair.source.clone(), encoding: read_as },
                is_converted: carriage == Carriage::Converted,
                logged: shape.logged().position(|name| name == pair.source.name),
            };
            (route, Field { column: pair.target.clone(), encoding: written_as })
        })
        .unzip();

    let leads_index =
        |field: &Field| target.indexes.iter().any(|index| index.columns.first() == Some(&field.column.name));
    let (key_width, lookup) = match key_width {
        0 => (fields.len(), Lookup::WholeRow { indexed: fields.iter().position(leads_index) }),
        width => (width, Lookup::Key { indexed: fields[..width].iter().any(leads_index) }),
    };
    let has_own_columns = target.columns.iter().filter(|column| !column.generated).count() > fields.len();
    let into = Destination { table: target.name.clone(), partitioned: target.partitioned, fields, key_width, lookup };
    Ok((routes, Layout { into, has_own_columns }))
}

fn pair<'a>(column: &MemberColumn, shape: &Shape, source: &'a Table, target: &'a Table) -> Result<Pair<'a>> {
    let name = parse_name(&column.expression).ok().and_then(|names| names.into_iter().flatten().exactly_one().ok());
    let found = name
        .and_then(|name| source.column(&name.text))
        .filter(|found| shape.columns.iter().any(|c| c.name == found.name));
    Ok(Pair {
        source: found.ok_or_else(|| {
            changed(&source.name, &format!("{} is not one of its registered columns", column.expression))
        })?,
        target: target.column(&column.target).ok_or_else(|| {
            let cause = format!("the target table {} has no column {}", target.name, column.target);
            Error::setup(cause, "add it there, or leave it out with `capply register --columns`")
        })?,
        is_key: column.is_key,
    })
}

/// Returns how many columns the key has.
fn put_key_first(pairs: &mut [Pair<'_>], shape: &Shape, source: &Table) -> Result<usize> {
    let carries_source_key = shape.key.iter().all(|name| pairs.iter().any(|pair| pair.source.name == *name));
    if carries_source_key && !pairs.iter().any(|pair| pair.is_key) {
        pairs.iter_mut().for_each(|pair| pair.is_key = shape.key.contains(&pair.source.name));
    }
    pairs.sort_by_key(|pair| (!pair.is_key, shape.key.iter().position(|name| *name == pair.source.name)));
    let width = pairs.iter().filter(|pair| pair.is_key).count();
    let finders = if width == 0 { &pairs[..] } else { &pairs[..width] };
    match finders.iter().find(|pair| !shape.has_before_image(&pair.source.name)) {
        Some(pair) => Err(Error::setup(
            format!("rows of {} would be found by {}, whose old value is not captured", source.name, pair.source.name),
            "use the source's key, or register the table with --before-images",
        )),
        None => Ok(width),
    }
}

fn check_key(Pair { source, target, .. }: &Pair<'_>, table: &Table) -> Result<()> {
    let column = format!("the key column {}.{}", table.name, target.name);
    let holds_text = matches!(source.kind, Kind::Text { .. } | Kind::Label | Kind::Any | Kind::Other);
    match &target.loose_comparison {
        Some(rule) if holds_text && target.loose_comparison != source.loose_comparison => Err(Error::setup(
            format!("{column} compares by {rule}, and would merge keys that the source keeps apart"),
            "give it a type and collation that compare text exactly",
        )),
        _ if target.generated => {
            Err(Error::setup(format!("{column} is generated on the target"), "make it an ordinary column"))
        }
        _ => Ok(()),
    }
}
