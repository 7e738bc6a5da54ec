use super::member::choose;
use crate::context::{Context, Control};
use crate::define::reconcile::Manner;
use crate::define::set::OpenSet;
use crate::output::say;
use capply_sql::Result;

pub fn run(
    context: &mut Context,
    (name, qualifier): (Option<&str>, Option<&str>),
    patterns: &[String],
    manner: Manner,
) -> Result<()> {
    let (mut control, mut has_work) = (context.control()?, false);
    for set in control.sets_like(name, qualifier)? {
        let mut open = OpenSet::open(&context.servers, Control::open(control.server.clone())?, set)?;
        let members = if patterns.is_empty() { open.members()? } else { choose(&mut open, patterns)? };
        has_work |= open.reconcile(context, &members, manner)?;
        has_work |= patterns.is_empty() && manner == Manner::Run && open.add_new_tables(context)?;
    }
    if !has_work {
        say(if manner == Manner::Script { "-- The targets need no change." } else { "all is in line" });
    }
    Ok(())
}
