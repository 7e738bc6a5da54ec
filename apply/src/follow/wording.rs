//! Words a member's definition for a later shape of its source.

use crate::member::Expression;
use crate::member::define::carry_name;
use capply_sql::Result;
use capply_sql::control::shape::{ShapeColumn, Version, before_image};
use capply_sql::control::subscription::{ColumnKind, Member, MemberColumn, OnChange, TargetKind};
use capply_sql::data::{Column, Table, TableName, quote, shorten};
use capply_sql::engine::Dialect;

/// From one shape of a registration to a later one.
pub struct Hop<'a> {
    pub old: Version,
    pub new: Version,
    pub prefix: &'a str,
    pub from: &'static dyn Dialect,
    pub to: &'static dyn Dialect,
}

impl Hop<'_> {
    /// The columns that the member has stay in their places, and new ones follow.
    pub fn reword(&self, member: &Member) -> Result<Member> {
        // A view keeps its own columns, whatever becomes of its table.
        if member.source != self.old.table {
            return Ok(member.clone());
        }
        let mut reworded = Member { source: self.new.table.clone(), ..self.with_columns(member) };
        let (before, follows) = (reworded.clone(), member.on_change != OnChange::Ignore);
        let filters = &mut reworded.filters;
        let conditions = [
            &mut filters.subset,
            &mut filters.insert,
            &mut filters.update_old,
            &mut filters.update_new,
            &mut filters.delete,
            &mut filters.change,
        ];
        for text in
            conditions.into_iter().flatten().chain(reworded.columns.iter_mut().map(|column| &mut column.expression))
        {
            *text = self.rename_within(text)?;
        }
        for masked in reworded.masks.values_mut() {
            masked.clone_from(
                self.pairs().find(|(was, _)| was.name == *masked).map_or(&masked.clone(), |(_, now)| &now.name),
            );
        }
        if !follows {
            reworded.all_columns &= self.added().next().is_none();
            return Ok(reworded);
        }
        self.rename_targets(&before, &mut reworded);
        for column in self.added().filter(|_| before.all_columns) {
            let target = self.carry(&column.name);
            // What is computed under its name hides it, as it would have from the start.
            if let Some(mask) = reworded
                .columns
                .iter()
                .find(|had| had.kind == ColumnKind::Computed && had.target.eq_ignore_ascii_case(&target))
            {
                reworded.masks.insert(mask.target.clone(), column.name.clone());
                continue;
            }
            let image = (member.kind == TargetKind::Audit).then(|| self.carry_image(&column.name));
            for (at, taken) in reworded.columns.iter_mut().enumerate() {
                if let Some(name) = image.iter().chain([&target]).find(|name| taken.target.eq_ignore_ascii_case(name)) {
                    taken.target = self.aside(name, at);
                }
            }
            reworded.columns.push(MemberColumn {
                target,
                kind: ColumnKind::After,
                expression: quote(&column.name),
                is_key: false,
            });
            reworded.columns.extend(image.map(|target| MemberColumn {
                target,
                kind: ColumnKind::Before,
                expression: quote(&before_image(self.prefix, &column.name, self.from)),
                is_key: false,
            }));
        }
        for (was, now) in before.columns.iter().zip(&reworded.columns) {
            for (old, new) in [(&before.types, &mut reworded.types), (&before.masks, &mut reworded.masks)] {
                if old.contains_key(&was.target)
                    && let Some(value) = new.remove(&was.target)
                {
                    new.insert(now.target.clone(), value);
                }
            }
        }
        if member.target.name == self.carry(&self.old.table.name)
            && member.filters == Default::default()
            && !member.is_shared
        {
            reworded.target = TableName::new(&member.target.schema, self.carry(&self.new.table.name));
        }
        Ok(reworded)
    }

    /// A member that lists no columns carries them all.
    pub fn with_columns(&self, member: &Member) -> Member {
        let present = self.old.columns.iter().filter(|column| column.dropped.is_none());
        let list = |column: &ShapeColumn| MemberColumn {
            target: self.carry(&column.name),
            kind: ColumnKind::After,
            expression: quote(&column.name),
            is_key: false,
        };
        match member.columns.is_empty() && member.source == self.old.table {
            true => Member { columns: present.map(list).collect(), all_columns: true, ..member.clone() },
            false => member.clone(),
        }
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&ShapeColumn, &ShapeColumn)> {
        self.old.columns.iter().zip(&self.new.columns)
    }

    pub fn added(&self) -> impl Iterator<Item = &ShapeColumn> {
        self.new.columns.iter().skip(self.old.columns.len()).filter(|column| column.dropped.is_none())
    }

    pub fn carry(&self, name: &str) -> String {
        carry_name(name, self.from, self.to)
    }

    pub fn carry_image(&self, name: &str) -> String {
        self.carry(&before_image(self.prefix, name, self.from))
    }

    /// The name for a target column that must make way.
    pub fn aside(&self, name: &str, number: usize) -> String {
        shorten(&format!("{name}{}", self.to.fold(&format!("_old{number}"))), self.to.capabilities().name_bytes)
    }

    /// Whether the member's column is this one of the source's, or its before-image.
    pub fn is_fed_by(&self, column: &MemberColumn, source: &ShapeColumn) -> bool {
        let name = if column.kind == ColumnKind::Before {
            before_image(self.prefix, &source.name, self.from)
        } else {
            source.name.clone()
        };
        let expression = Expression::parse(&column.expression, self.from).ok().flatten();
        expression.is_some_and(|expression| expression.is_name(&name, self.from))
    }

    /// A target column that has its source's name gets the new one, if that is free.
    fn rename_targets(&self, before: &Member, reworded: &mut Member) {
        let wish = |column: &MemberColumn| {
            let stands_for =
                |was: &ShapeColumn| self.is_fed_by(column, was) || before.masks.get(&column.target) == Some(&was.name);
            let carry =
                |name| if column.kind == ColumnKind::Before { self.carry_image(name) } else { self.carry(name) };
            let renamed = self
                .pairs()
                .find(|(was, now)| now.dropped.is_none() && stands_for(was) && column.target == carry(&was.name));
            renamed.map_or(column.target.clone(), |(_, now)| carry(&now.name))
        };
        let wishes: Vec<_> = before.columns.iter().map(wish).collect();
        let is_dropped =
            |column: &MemberColumn| self.pairs().any(|(was, now)| now.dropped.is_some() && self.is_fed_by(column, was));
        for (at, (column, wish)) in reworded.columns.iter_mut().zip(&wishes).enumerate() {
            let mut rivals = before
                .columns
                .iter()
                .zip(&wishes)
                .enumerate()
                .filter(|(other, (_, rival))| *other != at && rival.eq_ignore_ascii_case(wish));
            column.target = match rivals.next() {
                Some(_) if is_dropped(&before.columns[at]) => self.aside(wish, at),
                Some((_, (rival, _))) if !is_dropped(rival) => continue,
                _ => wish.clone(),
            };
        }
    }

    fn rename_within(&self, text: &str) -> Result<String> {
        let Some(expression) = Expression::parse(text, self.from)? else { return Ok(text.to_owned()) };
        let image = |name: &str| before_image(self.prefix, name, self.from);
        let renamed = self
            .pairs()
            .flat_map(|(was, now)| [(was.name.clone(), now.name.clone()), (image(&was.name), image(&now.name))]);
        let renamed: Vec<_> = renamed.collect();
        let columns = renamed.iter().map(|(name, _)| Column { name: name.clone(), ..Column::default() }).collect();
        let table = Table { name: self.old.table.clone(), columns, ..Table::default() };
        let new_name =
            |old: &str| renamed.iter().find(|(was, _)| was == old).map_or(old.to_owned(), |(_, now)| now.clone());
        Ok(expression.rename(&table, self.from, &self.new.table.name, new_name).unwrap_or_else(|| text.to_owned()))
    }
}
