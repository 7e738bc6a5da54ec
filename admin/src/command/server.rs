use crate::cli::ServerCommand;
use crate::context::Context;
use crate::output::{say, say_json, say_table};
use capply_sql::{Result, Servers};
use serde_json::json;

pub fn run(context: &Context, command: &ServerCommand) -> Result<()> {
    match command {
        ServerCommand::Add { name, url } => {
            let server = context.servers.add(name, url)?;
            say(format_args!(
                "saved {} as server {} in {}",
                server.address,
                server.name,
                Servers::file_path()?.display()
            ));
        }
        ServerCommand::Remove { name } => context.servers.remove(name)?,
        ServerCommand::List(format) => {
            let control = context.servers.default_control()?.unwrap_or_default();
            let servers = context.servers.list()?.into_iter();
            let rows = servers
                .map(|server| (server.address.to_string(), server.name.eq_ignore_ascii_case(&control), server.name));
            if format.json {
                say_json(
                    &rows
                        .map(|(url, control, name)| json!({"name": name, "url": url, "control": control}))
                        .collect::<Vec<_>>(),
                );
            } else {
                say_table(
                    &["NAME", "URL", ""],
                    rows.map(|(url, control, name)| [name, url, if control { "control" } else { "" }.to_owned()]),
                );
            }
        }
    }
    Ok(())
}
