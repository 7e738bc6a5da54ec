//! Words the difference between two sets of definitions: `+` is new, `~` changed and `-` gone.

use super::{Document, Entry, SetEntry, Setting};
use itertools::Itertools;
use std::collections::HashMap;

fn word(entry: &Entry, key: &str) -> String {
    entry.list(key).concat()
}

/// Both are as `export` words them.
pub fn documents(old: &Document, new: &Document) -> Vec<String> {
    let id = |set: &SetEntry| (word(&set.head, "qual"), word(&set.head, "name"));
    pairs(&old.sets, &new.sets, id).into_iter().flat_map(|(old, new)| sets(old, new, &[])).collect()
}

/// `reloaded` has the members of `new` that are loaded again.
pub fn sets(old: Option<&SetEntry>, new: Option<&SetEntry>, reloaded: &[Entry]) -> Vec<String> {
    let Some(either) = new.or(old) else { return Vec::new() };
    let name = word(&either.head, "name");
    let Some(new) = new else { return vec![format!("- set {name}")] };
    let blank = SetEntry::default();
    let (mut lines, had) = (Vec::new(), old.unwrap_or(&blank));
    let mut head = settings(&had.head, &new.head, &["name"]);
    if had.statements != new.statements {
        let shown = |sign, entry: &Entry| {
            format!("    {sign} statement {}", entry.settings.iter().map(|setting| &setting.value).join(" "))
        };
        head.extend(had.statements.iter().map(|entry| shown('-', entry)));
        head.extend(new.statements.iter().map(|entry| shown('+', entry)));
    }
    if !head.is_empty() {
        lines.push(format!("{} set {name}", if old.is_some() { '~' } else { '+' }));
        lines.extend(head);
    }
    let id = |member: &Entry| (word(member, "table"), word(member, "as"));
    let reloaded: HashMap<_, _> = reloaded.iter().map(|member| (id(member), ", which is loaded again")).collect();
    for (old, new) in pairs(&had.members, &new.members, id).into_iter().filter(|(old, new)| old != new) {
        let Some(key @ (table, target)) = &new.or(old).map(id) else { continue };
        let sign = old.map_or('+', |_| new.map_or('-', |_| '~'));
        lines.push(format!("{sign} member {table} of {name}, as {target}{}", reloaded.get(key).unwrap_or(&"")));
        lines.extend(new.into_iter().flat_map(|new| settings(old.unwrap_or(&blank.head), new, &["table", "as"])));
    }
    lines
}

fn pairs<'a, T>(
    old: &'a [T],
    new: &'a [T],
    id: impl Fn(&T) -> (String, String),
) -> Vec<(Option<&'a T>, Option<&'a T>)> {
    let mut left: HashMap<_, _> = old.iter().map(|item| (id(item), item)).collect();
    let mut pairs = new.iter().map(|item| (left.remove(&id(item)), Some(item))).collect_vec();
    pairs.extend(old.iter().filter(|item| left.contains_key(&id(item))).map(|item| (Some(item), None)));
    pairs
}

fn settings(old: &Entry, new: &Entry, named: &[&str]) -> Vec<String> {
    let lacking = |sign: char, entry: &Entry, other: &Entry| {
        let is_alone = |own: &&Setting| {
            !named.contains(&&own.key[..]) && other.get(&own.key).is_none_or(|theirs| theirs.value != own.value)
        };
        entry
            .settings
            .iter()
            .filter(is_alone)
            .map(|Setting { key, value, .. }| format!("    {sign} {key} = {value}"))
            .collect_vec()
    };
    [lacking('-', old, new), lacking('+', new, old)].concat()
}
