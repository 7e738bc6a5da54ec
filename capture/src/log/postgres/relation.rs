//! Works out which registration a relation in the log belongs to, and where its columns lie.

use super::message::{Relation, RelationColumn};
use super::watch::{LogState, Seen};
use crate::sources::Sources;
use capply_sql::Result;
use capply_sql::control::registration::{Registration, State};
use foldhash::HashMap;

pub enum Binding {
    /// `columns` gives the place in a tuple of each logged column.
    Source {
        place: usize,
        columns: Vec<usize>,
    },
    Signals {
        columns: Vec<usize>,
    },
    Ignored,
}

/// The active sources, by the numbers of their tables and partitions.
#[derive(Default)]
pub struct Directory {
    pub generation: u64,
    seen: HashMap<usize, Seen>,
    places: HashMap<u32, usize>,
}

impl Directory {
    pub fn of(sources: &Sources<'_>) -> Result<Self> {
        let mut directory = Self { generation: sources.generation, ..Self::default() };
        for (place, source) in sources.list.iter().enumerate().filter(|(_, source)| source.state == State::Active) {
            if let Some(seen) = LogState::of(source)?.seen {
                directory.places.extend(seen.leaves.keys().chain([&seen.table]).map(|&id| (id, place)));
                directory.seen.insert(place, seen);
            }
        }
        Ok(directory)
    }

    pub fn place_of(&self, relation: u32) -> Option<usize> {
        self.places.get(&relation).copied()
    }

    pub fn seen(&self, place: usize) -> &Seen {
        &self.seen[&place]
    }

    pub fn has_partitions(&self) -> bool {
        self.seen.values().any(|seen| !seen.leaves.contains_key(&seen.table))
    }
}

pub fn places_of<'a>(relation: &Relation, names: impl Iterator<Item = &'a str>) -> Option<Vec<usize>> {
    names.map(|name| relation.columns.iter().position(|column| column.name == name)).collect()
}

/// The places of the logged columns, or how the relation differs from what was registered.
pub fn fit(relation: &Relation, source: &Registration, seen: &Seen) -> Result<Vec<usize>, String> {
    let shape = &source.shape;
    let columns = places_of(relation, shape.logged()).ok_or("a column was dropped or renamed")?;
    for column in columns.iter().map(|&place| &relation.columns[place]) {
        if seen.types.get(&column.name) != Some(&(column.type_id.into(), column.modifier)) {
            return Err(format!("column {} has another type", column.name));
        }
    }
    let is_known = |column: &RelationColumn| shape.columns.iter().any(|known| known.name == column.name);
    if !shape.listed && !relation.columns.iter().all(is_known) {
        return Err("a column was added".to_owned());
    }
    let is_logged = |name: &String| relation.columns.iter().any(|column| column.name == *name && column.is_key);
    let needs_whole_rows = shape.before_images && source.images_from.is_some();
    if !relation.logs_whole_rows && (needs_whole_rows || !shape.key.iter().all(is_logged)) {
        return Err("the replica identity of it, or of a partition, no longer logs the old values needed".to_owned());
    }
    Ok(columns)
}
