//! A set's or a member's definition, in the words of the command line.

use capply_sql::control::subscription::{ColumnKind, Member, OnChange, OnError, Set, TargetKind};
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
    let is_ccd = matches!(member.kind, TargetKind::Ccd { .. });
    let valued = [
        ("kind", (member.kind != TargetKind::Copy).then(|| member.kind.word().to_owned())),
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
        ("on-conflict", member.on_conflict.as_ref().map(ToString::to_string)),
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
    let flags = [
        ("keep-purged", filters.keeps_purged),
        ("unfiltered-load", filters.loads_all),
        ("lock", member.may_lock),
        ("shared", member.is_shared),
        ("complete=false", is_ccd && !member.kind.is_complete()),
        ("condensed=false", is_ccd && !member.kind.is_condensed()),
    ];
    (valued.into_iter().filter_map(|(option, value)| Some(format!("--{option} {}", value?))))
        .chain(flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| format!("--{flag}")))
        .chain(renamed.map(|column| format!("--rename {}={}", name(&column.expression), column.target)))
        .chain(of_kind(ColumnKind::Computed).map(|column| format!("--compute {}={}", column.target, column.expression)))
        .chain(
            of_kind(ColumnKind::Aggregate).map(|column| format!("--aggregate {}={}", column.target, column.expression)),
        )
        .collect_vec()
}

pub fn set_options(set: &Set) -> Vec<String> {
    let timing = &set.timing;
    let seconds = |time: std::time::Duration| (!time.is_zero()).then(|| format!("{}s", time.as_secs()));
    let count = |count: u32| (count > 0).then(|| count.to_string());
    let valued = [
        ("every", seconds(timing.every)),
        ("event", timing.event.clone()),
        ("delay", seconds(timing.delay)),
        ("max-synch-minutes", count(timing.max_synch_minutes)),
        ("commit-count", count(timing.commit_count)),
        ("on-error", (set.on_error != OnError::Stop).then(|| set.on_error.word().to_owned())),
        ("lanes", count(set.lanes).filter(|_| set.lanes > 1)),
        ("on-gap", set.refreshes_on_gap.then(|| "refresh".to_owned())),
        ("refresh", set.blocks_refreshes.then(|| "block".to_owned())),
        ("target-capture-schema", set.target_capture_schema.clone()),
    ];
    let statements = set.statements.iter().map(|statement| format!("{} {}", statement.when.option(), statement.sql()));
    let valued = valued.into_iter().filter_map(|(option, value)| Some(format!("--{option} {}", value?)));
    valued
        .chain(set.fire_triggers.then(|| "--fire-triggers".to_owned()))
        .chain(set.reworks.then(|| "--rework".to_owned()))
        .chain(statements)
        .collect()
}
