use super::database::say_script;
use crate::cli::{CaptureSchema, Register};
use crate::context::Context;
use crate::define::tables;
use crate::output::say;
use capply_capture::{Registrar, Request};
use capply_sql::control::shape::Logging;
use capply_sql::control::{Schema, registration};
use capply_sql::data::parse_name;
use capply_sql::{Error, Result};

pub fn register(context: &mut Context, arguments: &Register) -> Result<()> {
    let server = context.servers.resolve(&arguments.source)?;
    let (mut db, schema) = (server.connect()?, Schema::named(&arguments.schema.capture_schema, server.dialect())?);
    let columns = arguments.columns.as_deref().map(parse_name).transpose()?;
    let columns = columns.map(|names| names.into_iter().flatten().map(|part| part.spelled(server.dialect())).collect());
    let logging = if arguments.before_images { Logging::BeforeImages } else { Logging::Least };
    let request = |table| Request { table, columns: columns.clone(), logging };
    let tables = tables::find(&mut *db, &server.name, &arguments.tables)?;
    let requests: Vec<_> = arguments.except.leave_out(tables, &*db)?.into_iter().map(request).collect();
    let recaptures = arguments
        .recapture
        .iter()
        .flat_map(|&recaptures| requests.iter().map(move |request| (&request.table.name, recaptures)));
    let settings: Vec<_> =
        recaptures.map(|(table, recaptures)| registration::set_recapture(&schema, table, recaptures)).collect();
    let mut registrar = Registrar::new(&server, &mut *db, &schema, arguments.triggers.allow(&arguments.tables)?)?;
    if arguments.script {
        let statements = [registrar.script(&requests)?, settings].concat();
        say_script(&statements, &mut *db)?;
        return Ok(());
    }
    match &registrar.register(&requests)?.notes[..] {
        [] => say("already registered"),
        notes => notes.iter().for_each(say),
    }
    db.execute_all(settings)
}

pub fn unregister(
    context: &mut Context,
    source: &str,
    patterns: &[String],
    schema: &CaptureSchema,
    force: bool,
) -> Result<()> {
    let server = context.servers.resolve(source)?;
    let (mut db, schema) = (server.connect()?, Schema::named(&schema.capture_schema, server.dialect())?);
    if Schema::of_source(&mut *db, schema.name())?.is_foreign() {
        let cause = format!("the registrations in capture schema {} are another Capture's", schema.name());
        return Err(Error::setup(cause, "drop them with its own tools"));
    }
    let registered: Vec<_> =
        Registrar::new(&server, &mut *db, &schema, false)?.existing()?.into_iter().map(|source| source.table).collect();
    let chosen = tables::choose(patterns, &registered, &*db, &format!("registered on {}", server.name))?;
    Registrar::new(&server, &mut *db, &schema, false)?.unregister(&chosen, force)?;
    chosen.iter().for_each(|table| say(format_args!("unregistered {table}")));
    if chosen.len() == registered.len() {
        say(format_args!(
            "no table is registered now; `capply remove {} --yes` also releases the source's log",
            server.name
        ));
    }
    Ok(())
}
