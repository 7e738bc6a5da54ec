//! Words a member's COLS clause as the settings of a definitions file.

use super::Columns;
use crate::define::document::Entry;
use capply_sql::data::{parse_name, quote};
use capply_sql::engine::Dialect;
use capply_sql::{Error, Result};
use itertools::Itertools;

const AGGREGATES: [&str; 6] = ["SUM(", "COUNT(", "COUNT_BIG(", "MIN(", "MAX(", "AVG("];

/// What a member may choose from.
pub struct Offer {
    pub names: Vec<String>,
    /// Of before-images, as the script has it.
    pub prefix: String,
    pub dialect: &'static dyn Dialect,
}

impl Offer {
    /// The column that `text` is the name of, quoted.
    pub fn column(&self, text: &str) -> Option<String> {
        let part = parse_name(text).ok()?.into_iter().flatten().exactly_one().ok()?;
        let (spelled, ignores_case) = (part.spelled(self.dialect), self.dialect.capabilities().ignores_case);
        let is_it = |name: &&String| **name == spelled || (ignores_case && name.eq_ignore_ascii_case(&spelled));
        self.names.iter().find(is_it).map(|name| quote(name))
    }

    pub fn known_column(&self, text: &str) -> Result<String> {
        let remedy = || format!("choose from {}", self.names.iter().take(30).join(", "));
        self.column(text).ok_or_else(|| Error::setup(format!("the source has no column {text} to replicate"), remedy()))
    }

    fn imaged(&self, text: &str) -> Option<String> {
        let (prefix, rest) = text.split_at_checked(self.prefix.len())?;
        // Where X is taken, capply gives the before-image a name that is not known yet.
        let is_free = self.column(&format!("X{rest}")).is_none();
        self.column(rest).filter(|_| is_free && prefix.eq_ignore_ascii_case(&self.prefix))
    }
}

pub(super) fn choose(entry: &mut Entry, columns: &Columns, offer: &Offer) -> Result<()> {
    let listed = match columns {
        Columns::All => return Ok(()),
        Columns::Include(included) => include(entry, included, offer)?,
        Columns::Exclude(names) => {
            let excluded: Vec<_> = names.iter().map(|name| offer.known_column(name)).try_collect()?;
            offer.names.iter().map(|name| quote(name)).filter(|name| !excluded.contains(name)).collect()
        }
    };
    // An empty list would mean all columns.
    if listed.is_empty() && !is_aggregate(entry) {
        return Err(Error::setup("the member would have none of its source's columns", "include one, such as its key"));
    }
    entry.put("columns", listed);
    Ok(())
}

fn is_aggregate(entry: &Entry) -> bool {
    entry.list("kind").concat().ends_with("aggregate")
}

/// Returns the source's columns that are carried.
fn include(entry: &mut Entry, included: &[(String, Option<String>)], offer: &Offer) -> Result<Vec<String>> {
    let [mut listed, mut images, mut computed, mut aggregates, mut renamed, mut groups] = [const { Vec::new() }; 6];
    let carried = included.iter().filter_map(|(text, _)| offer.column(text)).collect_vec();
    for (number, (text, target)) in included.iter().enumerate() {
        let (text, column) = (text.trim(), offer.column(text));
        let sums_up = is_aggregate(entry) && AGGREGATES.iter().any(|name| squeezed(text).contains(name));
        groups.extend((!sums_up).then(|| squeezed(text)));
        if let Some(column) = column.clone().filter(|column| !listed.contains(column)) {
            renamed.extend(target.iter().map(|target| format!("{column}={target}")));
            listed.push(column);
        } else if let Some(imaged) = offer.imaged(text).filter(|_| column.is_none()) {
            let image = quote(&format!("X{}", &imaged[1..imaged.len() - 1]));
            renamed.push(format!("{image}={}", target.as_deref().unwrap_or(text)));
            images.push(imaged);
        } else {
            let unnamed =
                || Error::setup(format!("{text:.60} is no column of the source"), "correct it, or name it with TARGET");
            let target = target.as_ref().ok_or_else(unnamed)?;
            // Under a column's name, an expression takes that column's place.
            let name = match offer.column(target) {
                Some(column) if carried.contains(&column) || sums_up => {
                    let spare = quote(&format!("capply column {number}"));
                    renamed.push(format!("{spare}={target}"));
                    spare
                }
                masked => {
                    listed.extend(masked);
                    target.clone()
                }
            };
            if sums_up { &mut aggregates } else { &mut computed }.push(format!("{name}={text}"));
        }
    }
    for (key, list) in [("before-image", images), ("compute", computed), ("aggregate", aggregates), ("rename", renamed)]
    {
        entry.put_some(key, Some(list).filter(|list| !list.is_empty()));
    }
    if is_aggregate(entry) {
        take_grouping(entry, &groups)?;
    }
    Ok(listed)
}

/// IBM's users put GROUP BY at the end of the predicate. Here the columns that are no aggregates are the groups.
fn take_grouping(entry: &mut Entry, groups: &[String]) -> Result<()> {
    let condition = entry.list("where").concat();
    let Some(at) = condition.to_ascii_uppercase().rfind("GROUP BY") else { return Ok(()) };
    let grouping = squeezed(&condition[at + "GROUP BY".len()..]);
    if !grouping.split(',').sorted().eq(groups.iter().flat_map(|group| group.split(',')).sorted()) {
        return Err(Error::setup(
            "GROUP BY differs from the columns that are no aggregates",
            "list the same in both, and no HAVING",
        ));
    }
    entry.put("where", &condition[..at]);
    Ok(())
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<String>().to_ascii_uppercase()
}
