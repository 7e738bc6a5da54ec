//! Works a command's choices of columns into a member's definition.

use super::choices::tidy;
use crate::cli::Choices;
use capply_apply::{Expression, Origin, carry_name, default_columns, first_uncovered, stands_for};
use capply_sql::control::shape::before_image;
use capply_sql::control::subscription::{ColumnKind, Member, MemberColumn, TargetKind};
use capply_sql::data::{Column, NamePart, parse_name, quote};
use capply_sql::engine::token::{Class, tokens};
use capply_sql::engine::{Dialect, split_sql};
use capply_sql::{Error, Result};
use itertools::Itertools;

const EXPRESSION_BYTES: usize = 1024;

pub struct Columns<'a> {
    member: &'a mut Member,
    origin: &'a Origin,
    from: &'static dyn Dialect,
    to: &'static dyn Dialect,
    /// Each target column that has a new name, with that name.
    renamed: Vec<(String, String)>,
}

impl<'a> Columns<'a> {
    pub fn of(member: &'a mut Member, origin: &'a Origin, [from, to]: [&'static dyn Dialect; 2]) -> Self {
        if member.columns.is_empty() && !member.kind.is_aggregate() {
            member.columns = default_columns(origin, to);
        }
        Self { member, origin, from, to, renamed: Vec::new() }
    }

    /// Gives a member that carries every column those that the source has now, and its key if it had
    /// `old_key`.
    pub fn follow_source(&mut self, old_key: &[String]) {
        let (origin, member) = (self.origin, &mut *self.member);
        if !member.all_columns {
            return;
        }
        member.columns.retain(|column| column.kind != ColumnKind::After || origin.carried_by(column).is_some());
        let sources = |member: &Member| {
            member.columns.iter().map(|column| stands_for(origin, member, column).cloned()).collect_vec()
        };
        let had = sources(member);
        let has_own_key = member
            .columns
            .iter()
            .zip(&had)
            .any(|(column, source)| column.is_key != source.as_ref().is_some_and(|name| old_key.contains(name)));
        let defaults = origin.named.columns.iter().zip(default_columns(origin, self.to));
        member
            .columns
            .extend(defaults.filter(|(column, _)| !had.contains(&Some(column.name.clone()))).map(|(_, column)| column));
        for (at, source) in sources(member).into_iter().enumerate() {
            let is_key = &mut member.columns[at].is_key;
            *is_key = if has_own_key {
                *is_key && at < had.len()
            } else {
                source.is_some_and(|name| origin.key.contains(&name))
            };
        }
    }

    /// Returns the target columns that it renamed, each with its new name.
    pub fn choose(mut self, choices: &Choices) -> Result<Vec<(String, String)>> {
        let key_width = |member: &Member| member.columns.iter().filter(|column| column.is_key).count();
        let had_key = key_width(self.member);
        choices.columns.iter().try_for_each(|list| self.restrict(list))?;
        if !choices.before_image.is_empty() {
            self.before_images(&choices.before_image.iter().filter(|list| !list.is_empty()).join(","))?;
        }
        choices.compute.iter().try_for_each(|text| self.compute(text, ColumnKind::Computed))?;
        choices.aggregate.iter().try_for_each(|text| self.compute(text, ColumnKind::Aggregate))?;
        choices.rename.iter().try_for_each(|text| self.rename(text))?;
        choices.types.iter().try_for_each(|text| self.retype(text))?;
        let Member { source, columns, .. } = &*self.member;
        if let Some(list) = &choices.key {
            let key: Vec<_> = names(list)?.iter().map(|name| self.place(name)).try_collect()?;
            if key.iter().any(|&at| columns[at].kind == ColumnKind::Before) {
                return Err(Error::setup("a before-image cannot be part of a key", "correct --key"));
            }
            self.member.columns.iter_mut().enumerate().for_each(|(at, column)| column.is_key = key.contains(&at));
        } else if key_width(self.member) < had_key && self.member.kind.is_condensed() {
            let cause = format!("the columns leave out part of the key of {source}");
            return Err(Error::setup(cause, "carry the whole key, or choose another with --key"));
        }
        if choices.before_image.is_empty() && self.member.kind.records_changes() && !self.member.kind.is_condensed() {
            self.usual_before_images()?;
        }
        if self.member.columns.is_empty() {
            return Err(Error::usage("the member has no columns", "add --aggregate NAME=SQL"));
        }
        let Self { member, origin, from, renamed, .. } = self;
        let is_listed = |name: &String, _: &mut String| member.columns.iter().any(|column| column.target == *name);
        [&mut member.types, &mut member.masks].into_iter().for_each(|map| map.retain(is_listed));
        member.all_columns &= first_uncovered(origin, member, &member.columns).is_none();
        let is_shown = |masked: &&String| {
            let image = quote(&before_image(&origin.before_prefix(), masked, from));
            member.columns.iter().any(|column| column.kind == ColumnKind::Before && column.expression == image)
        };
        if let Some(masked) = member.masks.values().find(is_shown) {
            return Err(Error::setup(
                format!("the before-image of {masked} would show what its mask hides"),
                "leave it out of --before-image",
            ));
        }
        Ok(renamed)
    }

    /// What is computed stays, so that no change of the list can unmask a column. An empty list is all columns.
    fn restrict(&mut self, list: &str) -> Result<()> {
        let (origin, defaults) = (self.origin, default_columns(self.origin, self.to));
        let mut chosen: Vec<_> = names(list)?.iter().map(|name| self.source_column(name)).try_collect()?;
        self.member.all_columns = chosen.is_empty();
        chosen.extend(origin.named.columns.iter().filter(|_| self.member.all_columns));
        let mut rest = std::mem::take(&mut self.member.columns);
        for column in chosen.into_iter().unique_by(|column| &column.name) {
            let is_it = |listed: &MemberColumn| stands_for(origin, self.member, listed) == Some(&column.name);
            let default = || defaults.iter().find(|default| default.expression == quote(&column.name)).cloned();
            let listed = rest.iter().position(is_it).map(|at| rest.remove(at));
            self.member.columns.extend(listed.or_else(|| Some(MemberColumn { is_key: false, ..default()? })));
        }
        self.member.columns.extend(rest.into_iter().filter(|column| column.kind != ColumnKind::After));
        Ok(())
    }

    /// An audit has all old values. Any other history has the old key, so that a row can be followed when that changes.
    fn usual_before_images(&mut self) -> Result<()> {
        let (is_audit, origin) = (self.member.kind == TargetKind::Audit, self.origin);
        let has_image = |name: &str| {
            let image = quote(&before_image(&origin.before_prefix(), name, self.from));
            self.member.columns.iter().any(|column| column.kind == ColumnKind::Before && column.expression == image)
        };
        let is_recorded = |name: &str| {
            origin.habits().is_none() || origin.shape.as_ref().is_some_and(|shape| shape.has_before_image(name))
        };
        let carried = self
            .member
            .columns
            .iter()
            .filter_map(|column| Some((column.is_key || origin.key.is_empty(), &origin.carried_by(column)?.name)));
        let list = carried
            .filter(|(is_key, name)| is_audit || has_image(name) || (*is_key && is_recorded(name)))
            .map(|(_, name)| quote(name))
            .unique()
            .join(",");
        self.before_images(&list)
    }

    fn before_images(&mut self, list: &str) -> Result<()> {
        let mut had: Vec<_> = self.member.columns.extract_if(.., |column| column.kind == ColumnKind::Before).collect();
        for name in names(list)? {
            let image = before_image(&self.origin.before_prefix(), &self.source_column(&name)?.name, self.from);
            let (expression, target) = (quote(&image), carry_name(&image, self.from, self.to));
            let kept = had.iter().position(|column| column.expression == expression).map(|at| had.remove(at));
            self.member.columns.push(kept.unwrap_or(MemberColumn {
                target,
                kind: ColumnKind::Before,
                expression,
                is_key: false,
            }));
        }
        Ok(())
    }

    fn compute(&mut self, text: &str, kind: ColumnKind) -> Result<()> {
        let (name, value) = assignment(text, "--compute NAME=SQL")?;
        let expression = tidy(value, EXPRESSION_BYTES, self.from)?;
        match (self.place(&name), expression) {
            (Ok(at), Some(expression)) => {
                let (target, masked) = (
                    self.member.columns[at].target.clone(),
                    stands_for(self.origin, self.member, &self.member.columns[at]).cloned(),
                );
                self.member.masks.extend(masked.map(|masked| (target, masked)));
                self.member.columns[at] = MemberColumn { kind, expression, ..self.member.columns[at].clone() };
            }
            (Err(_), Some(expression)) => {
                self.member.columns.push(MemberColumn {
                    target: name.spelled(self.to),
                    kind,
                    expression,
                    is_key: false,
                });
            }
            (at, None) => drop(self.member.columns.remove(at?)),
        }
        Ok(())
    }

    fn rename(&mut self, text: &str) -> Result<()> {
        const FORM: &str = "--rename COLUMN=NAME";
        let (name, new) = assignment(text, FORM)?;
        let (at, new) = (self.place(&name)?, one_name(new, FORM)?.spelled(self.to));
        let old = std::mem::replace(&mut self.member.columns[at].target, new.clone());
        for map in [&mut self.member.types, &mut self.member.masks] {
            if let Some(value) = map.remove(&old) {
                map.insert(new.clone(), value);
            }
        }
        self.renamed.push((old, new));
        Ok(())
    }

    fn retype(&mut self, text: &str) -> Result<()> {
        let (name, declared) = assignment(text, "--type NAME=TYPE")?;
        let target = self.member.columns[self.place(&name)?].target.clone();
        let declared = Expression::parse(declared, self.to)?.map(|declared| declared.text());
        let is_type = |declared: &String| {
            let tokens = tokens(declared, self.to).unwrap_or_default();
            tokens.iter().all(|token| token.class != Class::Other || token.is("( ) [ ] , . -"))
        };
        match declared {
            Some(declared) if is_type(&declared) => self.member.types.insert(target, declared),
            Some(declared) => return Err(Error::usage(format!("{declared} is not a type"), "correct --type")),
            None => self.member.types.remove(&target),
        };
        Ok(())
    }

    fn source_column(&self, name: &NamePart) -> Result<&'a Column> {
        let named = &self.origin.named;
        named.column(&name.spelled(self.from)).ok_or_else(|| {
            let remedy = format!("choose from {}", named.columns.iter().take(30).map(|column| &column.name).join(", "));
            Error::setup(format!("{} has no column {} to replicate", named.name, name.text), remedy)
        })
    }

    /// Finds a column by its name on the target, or else at the source.
    fn place(&self, name: &NamePart) -> Result<usize> {
        let (columns, spelled) = (&self.member.columns, name.spelled(self.to));
        let source = self.source_column(name).ok().map(|column| &column.name);
        (columns.iter().position(|column| column.target == spelled))
            .or_else(|| {
                columns
                    .iter()
                    .position(|column| source.is_some() && stands_for(self.origin, self.member, column) == source)
            })
            .or_else(|| columns.iter().position(|column| column.target.eq_ignore_ascii_case(&spelled)))
            .ok_or_else(|| {
                let remedy = format!("choose from {}", columns.iter().take(30).map(|column| &column.target).join(", "));
                Error::setup(format!("the member for {} has no column {}", self.member.source, name.text), remedy)
            })
    }
}

fn names(list: &str) -> Result<Vec<NamePart>> {
    let single = |parts: Vec<NamePart>| {
        parts.into_iter().exactly_one().map_err(|_| Error::usage(format!("{list} is no list of columns"), "write a,b"))
    };
    if list.trim().is_empty() { Ok(Vec::new()) } else { parse_name(list)?.into_iter().map(single).collect() }
}

fn one_name(text: &str, form: &str) -> Result<NamePart> {
    names(text)?
        .into_iter()
        .exactly_one()
        .map_err(|_| Error::usage(format!("{text} is not one name"), format!("write {form}")))
}

fn assignment<'t>(text: &'t str, form: &str) -> Result<(NamePart, &'t str)> {
    let name = split_sql(text, |character, _| character == '=')[0];
    let value =
        text.get(name.len() + 1..).ok_or_else(|| Error::usage(format!("{text} has no ="), format!("write {form}")))?;
    Ok((one_name(name, form)?, value))
}
