//! Works a command's choices of rows into a member's definition.

use crate::cli::Choices;
use capply_apply::Expression;
use capply_sql::control::subscription::{DEFAULT_INTERVAL, Filters, Member, MemberState, OnConflict, TargetKind};
use capply_sql::engine::Dialect;
use capply_sql::{Error, Result};
use itertools::Itertools;

const FILTER_BYTES: usize = 2048;

/// The text to store. `None` if it is empty.
pub fn tidy(text: &str, limit: usize, dialect: &dyn Dialect) -> Result<Option<String>> {
    let tidied = Expression::parse(text, dialect)?.map(|expression| expression.text());
    refuse_long(tidied.as_deref(), limit).map(|()| tidied)
}

fn refuse_long(text: Option<&str>, limit: usize) -> Result<()> {
    match text.filter(|text| text.len() > limit) {
        Some(text) => Err(Error::setup(
            format!(
                "{}... is longer than the {limit} bytes that the control tables hold",
                &text[..text.floor_char_boundary(40)]
            ),
            "move part of it into a function, a view or a lookup table at the source",
        )),
        None => Ok(()),
    }
}

impl Choices {
    /// The kind of a new member.
    pub fn choose_kind(&self, to: &dyn Dialect, is_loaded: bool) -> Result<TargetKind> {
        let usual = if to.writes_files() {
            TargetKind::Ccd { complete: is_loaded, condensed: false }
        } else {
            TargetKind::Copy
        };
        match self.kind.as_deref().and_then(TargetKind::parse).unwrap_or(usual) {
            TargetKind::Ccd { complete, condensed } => Ok(TargetKind::Ccd {
                complete: self.complete.unwrap_or(complete),
                condensed: self.condensed.unwrap_or(condensed),
            }),
            _ if self.complete.or(self.condensed).is_some() => {
                Err(Error::usage("--complete and --condensed are for a CCD table", "add --kind ccd"))
            }
            kind => Ok(kind),
        }
    }

    pub fn choose_rows(&self, member: &mut Member, source: &dyn Dialect) -> Result<()> {
        let is_refresh_only =
            member.kind == TargetKind::BaseAggregate || self.refresh_only.unwrap_or(!member.is_captured());
        let has_other_kind = self.kind.as_deref().is_some_and(|word| word != member.kind.word())
            || self.complete.is_some_and(|complete| complete != member.kind.is_complete())
            || self.condensed.is_some_and(|condensed| condensed != member.kind.is_condensed());
        if has_other_kind {
            return Err(Error::setup(
                format!("{} cannot become another kind of target", member.target),
                "add the table again with --as",
            ));
        }
        if is_refresh_only && !matches!(member.kind, TargetKind::Copy | TargetKind::BaseAggregate) {
            return Err(Error::usage(
                format!("a target of kind {} needs the source's changes", member.kind.word()),
                "leave out --refresh-only",
            ));
        }
        member.on_change = self
            .on_change
            .as_deref()
            .and_then(capply_sql::control::subscription::OnChange::parse)
            .unwrap_or(member.on_change);
        let wrong_rule = |rule: &str| {
            Error::usage(
                format!("{rule:.60} is no rule for conflicts"),
                format!("choose {}, in up to 1,024 bytes", OnConflict::FORMS),
            )
        };
        member.on_conflict = match self.on_conflict.as_deref().map(str::trim) {
            None => member.on_conflict.take(),
            Some("") => None,
            Some(rule) => Some(OnConflict::parse(rule).filter(|_| rule.len() <= 1024).ok_or_else(|| wrong_rule(rule))?),
        };
        if self.shared && !member.is_shared && member.state != MemberState::New {
            return Err(Error::setup(
                format!("nothing lists the rows that {} has from this source", member.target),
                "use `capply member add --shared --replace`",
            ));
        }
        member.is_shared |= self.shared;
        member.may_lock = self.lock.unwrap_or(member.may_lock);
        let filters = &mut member.filters;
        for (given, stored) in [
            (&self.subset, &mut filters.subset),
            (&self.where_insert, &mut filters.insert),
            (&self.where_update_old, &mut filters.update_old),
            (&self.where_update_new, &mut filters.update_new),
            (&self.where_delete, &mut filters.delete),
            (&self.where_change, &mut filters.change),
        ] {
            if let Some(text) = given {
                *stored = tidy(text, FILTER_BYTES, source)?;
            }
        }
        if let Some(kinds) = &self.skip {
            filters.skip = kinds.iter().filter_map(|kind| kind.operation()).unique_by(|kind| kind.code()).collect();
        }
        refuse_long(filters.uow_cd_predicates().as_deref(), FILTER_BYTES)?;
        filters.keeps_purged = self.keep_purged.unwrap_or(filters.keeps_purged);
        filters.loads_all = self.unfiltered_load.unwrap_or(filters.loads_all);

        let seconds = |every: jiff::SignedDuration| match i32::try_from(every.as_secs()) {
            Ok(1..) => Ok(every.unsigned_abs()),
            _ => Err(Error::usage("--every is out of range", "give a second or more, such as 90s or 1h")),
        };
        let every = self.every.map(seconds).transpose()?;
        member.refresh_every = is_refresh_only.then(|| every.or(member.refresh_every).unwrap_or(DEFAULT_INTERVAL));
        let Filters { subset, insert, .. } = filters.clone();
        if !is_refresh_only && every.is_some() {
            Err(Error::usage("--every is for a member that is not captured", "add --refresh-only"))
        } else if member.kind == TargetKind::ChangeAggregate
            && *filters != (Filters { subset: subset.clone(), ..Filters::default() })
        {
            Err(Error::usage(
                "an aggregate takes no filter but --where",
                "test IBMSNAP_OPERATION in the aggregate itself",
            ))
        } else if is_refresh_only && *filters != (Filters { subset, insert, ..Filters::default() }) {
            Err(Error::usage("a refresh-only member has no changes to filter", "use only --where"))
        } else {
            Ok(())
        }
    }
}
