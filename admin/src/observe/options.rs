//! A member's definition, in the words of the command line.

use capply_sql::control::subscription::{ColumnKind, Member, OnChange};
use capply_sql::data::Operation;
use itertools::Itertools;

pub fn options(member: &Member) -> Vec<String> {
    let (filters, columns) = (&member.filters, &member.columns);
    let list = |items: Vec<&str>| Some(items.join(",")).filter(|list| !list.is_empty());
    let kind = |operation: &Operation| ["inserts", "updates", "deletes", "truncates"][*operation as usize];
    let of_kind = |kind| columns.iter().filter(move |column| column.kind == kind);
    let name = |expression: &str| expression.trim_matches('"').to_owned();
    let carried =
        of_kind(ColumnKind::After).filter(|_| !member.all_columns).map(|column| column.expression.trim_matches('"'));
    let valued = [
        ("where", filters.subset.clone()),
        ("where-insert", filters.insert.clone()),
        ("where-update-old", filters.update_old.clone()),
        ("where-update-new", filters.update_new.clone()),
        ("where-delete", filters.delete.clone()),
        ("where-change", filters.change.clone()),
        ("skip", list(filters.skip.iter().map(kind).collect())),
        ("refresh-only --every", member.refresh_every.map(|every| format!("{}s", every.as_secs()))),
        (
            "on-change",
            (member.on_change != OnChange::Follow).then(|| OnChange::WORDS[member.on_change as usize].to_owned()),
        ),
        ("columns", list(carried.collect())),
        (
            "before-image",
            list(
                of_kind(ColumnKind::Before).filter_map(|column| column.expression.trim_matches('"').get(1..)).collect(),
            ),
        ),
    ];
    let renamed =
        of_kind(ColumnKind::After).filter(|column| !name(&column.expression).eq_ignore_ascii_case(&column.target));
    let flags =
        [("keep-purged", filters.keeps_purged), ("unfiltered-load", filters.loads_all), ("lock", member.may_lock)];
    (valued.into_iter().filter_map(|(option, value)| Some(format!("--{option} {}", value?))))
        .chain(flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| format!("--{flag}")))
        .chain(renamed.map(|column| format!("--rename {}={}", name(&column.expression), column.target)))
        .chain(of_kind(ColumnKind::Computed).map(|column| format!("--compute {}={}", column.target, column.expression)))
        .collect_vec()
}
