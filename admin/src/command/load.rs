use super::member::open_members;
use crate::cli::LoadCommand;
use crate::context::Context;
use capply_sql::Result;

pub fn run(context: &mut Context, command: &LoadCommand) -> Result<()> {
    let (LoadCommand::Begin(members) | LoadCommand::Finish(members)) = command;
    let (mut open, chosen) = open_members(context, members)?;
    match command {
        LoadCommand::Begin(_) => open.begin_load(context, &chosen),
        LoadCommand::Finish(_) => open.finish_load(context, &chosen),
    }
}
