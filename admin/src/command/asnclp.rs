//! Checks all of a script, then runs it: control tables, registrations, sets, and last what it takes out of the sources.

use super::definitions::carry_out;
use crate::cli::Changing;
use crate::context::Context;
use crate::define::asnclp::{Edited, Script, Sources, control_tables, edit};
use crate::define::deploy::{Allowed, Deployment};
use crate::define::input::Input;
use crate::output::say;
use capply_sql::Result;
use itertools::Itertools;

pub fn run(context: &mut Context, input: &Input, now: bool, how: &Changing) -> Result<()> {
    run_script(context, &input.text, now, how).map_err(|error| error.context(&input.name))
}

fn run_script(context: &mut Context, text: &str, now: bool, how: &Changing) -> Result<()> {
    let script = Script::parse(text)?;
    let is_run = !how.dry_run && (now || script.runs_now()?);
    let allowed = how.allowed(true);
    let mut sources = Sources::check(&context.servers, &script, allowed.triggers)?;
    let edited = edit(context, &script, &mut sources)?;
    sources.check_drops(&edited)?;
    control_tables::check(&context.servers, &script, &edited)?;
    let mut changes = std::mem::take(&mut sources.changes);
    for edited in &edited {
        changes.extend(plan(context, edited, &allowed)?.changes);
    }
    script.notes.iter().unique_by(|(_, note)| note).for_each(|(line, note)| say(format_args!("line {line}: {note}")));
    changes.iter().for_each(say);
    if !is_run {
        say(match how.dry_run {
            true => "this was a dry run: nothing was changed",
            false => "nothing was changed: SET RUN SCRIPT NOW, or --now, runs the script",
        });
        return Ok(());
    }
    control_tables::create(&context.servers, &script)?;
    sources.register()?;
    // The stored sets are read anew, so that what another command has done meanwhile is not undone.
    for edited in &edit(context, &script, &mut sources)? {
        let deployment = plan(context, edited, &allowed)?;
        carry_out(context, &deployment, "asnclp")?;
    }
    sources.unregister()?;
    control_tables::drop(&context.servers, &script)
}

fn plan<'e>(context: &Context, edited: &'e Edited, allowed: &Allowed) -> Result<Deployment<'e>> {
    let mut context = Context { servers: context.servers.clone(), chosen_control: Some(edited.control.name.clone()) };
    Deployment::check(&mut context, &edited.document, Allowed { only: Some(edited.touched.clone()), ..allowed.clone() })
}
