//! Changes one set, by the steps that `set` and `member` commands take.

use super::plan::Plan;
use super::wanted::WantedSet;
use super::{Deployment, Load};
use crate::context::Context;
use crate::define::set;
use crate::output::say;
use capply_sql::Result;
use capply_sql::control::subscription::{Member, MemberState, Set, SetId};
use itertools::Itertools;

impl Deployment<'_> {
    pub(super) fn change_set(&self, context: &Context, wanted: &WantedSet<'_>, load: Load<'_>) -> Result<()> {
        let master = wanted.set.reverse.as_ref().map(|id| self.loaded_master(context, id, load)).transpose()?;
        let mut plan = Plan::new(context, &self.control, wanted, &self.allowed, &[])?;
        plan.refuse_harm(wanted, &self.allowed, &[])?;
        // The master must pass over a reverse set's changes before that set has a member.
        if let Some(master) = master.filter(|_| !plan.open.is_stored) {
            let paired = Set { reverse: Some(wanted.set.id.clone()), is_from_master: true, ..master };
            plan.open.store(context, paired.update(&plan.open.control.schema))?;
        }
        self.change_members(context, &mut plan).map_err(|error| plan.locate(error))?;
        let Plan { mut open, patterns, .. } = plan;
        if !open.is_stored {
            open.store(context, Vec::new())?;
        } else if !open.control.sets()?.contains(&open.set) {
            set::alter(&context.servers, &mut open.control, &open.set)?;
            say(format_args!("altered set {}", open.set.id));
        }
        let lacking = |list: &[String], other: &[String]| {
            list.iter().filter(|pattern| !other.contains(pattern)).cloned().collect_vec()
        };
        open.watch_for(&lacking(&wanted.patterns, &patterns))?;
        if self.allowed.drops { open.stop_watching(&lacking(&patterns, &wanted.patterns)) } else { Ok(()) }
    }

    fn change_members(&self, context: &Context, plan: &mut Plan) -> Result<()> {
        let open = &mut plan.open;
        if !plan.altered.is_empty() {
            open.store_alterations(context, &plan.altered, &plan.before, !self.allowed.no_load)?;
        }
        if !plan.added.is_empty() {
            open.admit(context, &plan.added, None)?;
        }
        if !plan.disabled.is_empty() {
            open.disable_members(context, &plan.disabled)?;
        }
        if !plan.enabled.is_empty() {
            open.renew_registrations(context, &plan.enabled)?;
            open.reload(context, &plan.enabled)?;
        }
        Ok(())
    }

    /// A replica is captured only once it is a copy.
    fn loaded_master(&self, context: &Context, id: &SetId, load: Load<'_>) -> Result<Set> {
        let mut master = self.open(context, id)?;
        if master.members()?.iter().any(|member: &Member| member.state == MemberState::New) {
            say(format_args!("loading set {id}, so that it can be two-way"));
            load(context, &self.control, id)?;
        }
        let members = master.members()?;
        master.refuse_one_way(&members).map(|()| master.set)
    }
}
