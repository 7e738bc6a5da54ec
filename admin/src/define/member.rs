//! Adds, reloads and drops the members of a set.

use super::set::{OpenSet, forget_copies};
use crate::context::Context;
use crate::output::say;
use capply_apply::{
    Members, NewTarget, carries_expressions, create_targets, default_columns, default_target, refuse_rows,
    refuse_same_table,
};
use capply_capture::{Registrar, Request};
use capply_sql::control::registration::{self, Registration, State};
use capply_sql::control::subscription::{self, Existing, Member, MemberState};
use capply_sql::control::{Part, Schema, is_ours, readers};
use capply_sql::data::{Table, TableName};
use capply_sql::{Error, Result};
use itertools::Itertools;
use std::collections::BTreeMap;

/// A source table and where it goes.
struct Pairing {
    source: Table,
    name: TableName,
    /// `None` if it is to be created.
    target: Option<Table>,
}

impl OpenSet {
    pub fn members(&mut self) -> Result<Vec<Member>> {
        if self.is_stored {
            subscription::members(&mut *self.control.db, &self.control.schema, &self.set.id)
        } else {
            Ok(Vec::new())
        }
    }

    /// Adds the tables that are not members yet. With `redefines`, those that are start anew. If it fails, it undoes
    /// what it had made.
    pub fn add(
        &mut self,
        context: &Context,
        tables: Vec<Table>,
        named: Option<&TableName>,
        existing: Existing,
        redefines: bool,
    ) -> Result<usize> {
        let members = self.members()?;
        let pairings = self.pair(tables, named, &members, redefines)?;
        if pairings.is_empty() {
            return Ok(0);
        }
        self.refuse_harm(&pairings, &members, existing)?;
        let requests: Vec<_> = pairings
            .iter()
            .unique_by(|pairing| &pairing.source.name)
            .map(|pairing| self.request(&pairing.source, pairing.target.as_ref()))
            .collect();
        let registered = self.registrar().register(&requests)?;
        let (added, notes) =
            self.prepare_targets(&pairings, existing).inspect_err(|_| self.registrar().undo(&registered))?;
        registered.notes.iter().chain(&notes).for_each(say);
        if existing == Existing::Keep {
            self.start_capture(&added)?;
        }
        let (schema, id) = (&self.control.schema, &self.set.id);
        let statements = added
            .iter()
            .flat_map(|member| member.delete(schema, id).into_iter().chain(member.insert(schema, id)))
            .collect();
        self.store(context, statements)?;
        added.iter().for_each(|member| {
            say(format_args!("added {} to set {}, as {}", member.source, self.set.id, member.target))
        });
        Ok(added.len())
    }

    /// Has Apply load the members again, first renewing any registration that has broken.
    pub fn reload(&mut self, context: &Context, members: &[Member]) -> Result<()> {
        let registrations = self.registrations()?;
        let sources = self.source.describe(&members.iter().map(|member| member.source.clone()).collect_vec())?;
        let targets = self.target.describe(&members.iter().map(|member| member.target.clone()).collect_vec())?;
        let mut requests = Vec::new();
        for ((member, source), target) in members.iter().zip(sources).zip(targets) {
            let (name, registration) = (&member.source, registrations.get(&member.source));
            let source = source.ok_or_else(|| registration::changed(name, "it was dropped or renamed"))?;
            if let Some(how) = registration.and_then(|registration| registration.shape.difference(&source)) {
                return Err(registration::changed(name, &how));
            }
            if registration.is_none() && !member.all_columns {
                return Err(Error::setup(
                    format!("{name} is not registered"),
                    "run `capply register` with the columns that it had",
                ));
            }
            requests.push(self.request(&source, target.as_ref()));
        }
        let requests = requests.into_iter().unique_by(|request| request.table.name.clone()).collect_vec();
        self.registrar().register(&requests)?.notes.iter().for_each(say);
        let statements =
            members.iter().flat_map(|member| member.request_reload(&self.control.schema, &self.set.id)).collect();
        self.store(context, statements)
    }

    pub fn drop_members(&mut self, context: &Context, members: &[Member]) -> Result<()> {
        let statements = members.iter().flat_map(|member| member.delete(&self.control.schema, &self.set.id)).collect();
        self.store(context, statements)?;
        if self.capture_schema.has(&mut *self.source, Part::Capture)? {
            self.source.commit_all(
                members.iter().map(|member| readers::delete_member(&self.capture_schema, &self.set, &member.target)),
            )?;
        }
        forget_copies(&mut *self.target, |set, table| {
            *set == self.set.id && members.iter().any(|member| member.target == *table)
        })
    }

    fn registrar(&mut self) -> Registrar<'_> {
        Registrar::new(&self.source_server, &mut *self.source, &self.capture_schema)
    }

    fn registrations(&mut self) -> Result<BTreeMap<TableName, Registration>> {
        Ok(self
            .registrar()
            .existing()?
            .into_iter()
            .map(|registration| (registration.table.clone(), registration))
            .collect())
    }

    fn request(&self, source: &Table, target: Option<&Table>) -> Request {
        let are_alike = self.source.dialect().name() == self.target.dialect().name();
        Request {
            table: source.clone(),
            whole_rows: carries_expressions(source, target, are_alike),
            ..Request::default()
        }
    }

    fn pair(
        &mut self,
        tables: Vec<Table>,
        named: Option<&TableName>,
        members: &[Member],
        redefines: bool,
    ) -> Result<Vec<Pairing>> {
        let mut pairs = Vec::new();
        for table in tables {
            let is_meant =
                |member: &&Member| member.source == table.name && named.is_none_or(|named| member.target == *named);
            let mut names = members.iter().filter(is_meant).map(|member| member.target.clone()).collect_vec();
            if names.is_empty() {
                names.push(named.cloned().unwrap_or_else(|| default_target(&table.name, &*self.source, &*self.target)));
            } else if !redefines {
                continue;
            }
            pairs.extend(names.into_iter().map(|name| (table.clone(), name)));
        }
        let targets = self.target.describe(&pairs.iter().map(|(_, name)| name.clone()).collect_vec())?;
        let pairing = |((source, name), target): ((Table, TableName), Option<Table>)| Pairing {
            source,
            name: target.as_ref().map_or(name, |table| table.name.clone()),
            target,
        };
        Ok(pairs.into_iter().zip(targets).map(pairing).collect())
    }

    fn refuse_harm(&mut self, pairings: &[Pairing], members: &[Member], existing: Existing) -> Result<()> {
        let new = pairings.iter().map(|pairing| (&pairing.source.name, &pairing.name));
        let staying =
            members.iter().map(|member| (&member.source, &member.target)).filter(|pair| !new.clone().contains(pair));
        refuse_same_table(&mut *self.source, &mut *self.target, new.clone().chain(staying))?;
        let mut taken: BTreeMap<_, _> = self.copies()?.into_iter().map(|copy| (copy.table, copy.set)).collect();
        for other in self.control.sets()?.into_iter().filter(|other| other.target_server == self.set.target_server) {
            let members = subscription::members(&mut *self.control.db, &self.control.schema, &other.id)?;
            taken.extend(members.into_iter().map(|member| (member.target, other.id.clone())));
        }
        for Pairing { name, target, .. } in pairings {
            if let Some(owner) = taken.get(name).filter(|owner| **owner != self.set.id) {
                return Err(Error::setup(
                    format!("{name} is already the target of set {owner}"),
                    "choose another table with `member add --as`",
                ));
            }
            if is_ours(name) {
                return Err(Error::setup(format!("{name} is a name of capply's own"), "choose another with --as"));
            }
            if existing == Existing::Keep && target.is_none() {
                return Err(Error::setup(
                    format!("the target has no table {name} to take as a copy"),
                    "leave out --no-load",
                ));
            }
            if existing == Existing::Refuse
                && target.as_ref().map(|table| self.target.has_rows(table)).transpose()? == Some(true)
            {
                return Err(refuse_rows(name));
            }
        }
        Ok(())
    }

    /// Creates the missing targets and checks every member as Apply will, in one transaction.
    fn prepare_targets(&mut self, pairings: &[Pairing], existing: Existing) -> Result<(Vec<Member>, Vec<String>)> {
        let registrations = self.registrations()?;
        let is_joining = |name: &&TableName| existing == Existing::Keep && registrations[name].state != State::Active;
        for name in pairings.iter().map(|pairing| &pairing.source.name).filter(is_joining) {
            if self.source.is_being_written(name)? {
                let cause =
                    format!("an open transaction has written to {name}, and would reach the target only in part");
                return Err(Error::setup(cause, "stop the writers until the member is added, or leave out --no-load"));
            }
        }
        let (source, set, to) = (&mut *self.source, &self.set, self.target.dialect());
        let shape = |pairing: &Pairing| &registrations[&pairing.source.name].shape;
        let member = |pairing: &Pairing| Member {
            source: pairing.source.name.clone(),
            target: pairing.name.clone(),
            state: MemberState::New,
            existing,
            all_columns: !shape(pairing).listed,
            unsupported: None,
            columns: default_columns(shape(pairing), source.dialect(), to),
        };
        let members = pairings.iter().map(member).collect_vec();
        let missing = pairings.iter().filter(|pairing| pairing.target.is_none());
        let missing = missing
            .map(|pairing| NewTarget { name: &pairing.name, source: &pairing.source, shape: shape(pairing) })
            .collect_vec();
        let notes = self.target.transaction(|target| {
            let control_tables = Schema::asn(to).missing(target, &[Part::Target])?;
            target.execute_all(control_tables)?;
            let notes = create_targets(source, target, &missing)?;
            Members::compile(source, target, set, members.clone())?.try_queries(source, target)?;
            Ok(notes)
        })?;
        self.target.allow_concurrency()?;
        Ok((members, notes))
    }

    /// A member that is not loaded needs every change from now on, however late Apply starts.
    fn start_capture(&mut self, members: &[Member]) -> Result<()> {
        let registrations = self.registrations()?;
        let (schema, set, control) = (&self.capture_schema, &self.set, &self.control.server.name);
        self.source.transaction(|db| {
            let is_first = readers::list(db, schema, Some(set))?.is_empty();
            readers::enrol(db, schema, set, is_first)?;
            let request = |member: &Member| {
                readers::request_start(schema, set, control, &registrations[&member.source], &member.target).1
            };
            db.execute_all(members.iter().flat_map(request))
        })
    }
}
