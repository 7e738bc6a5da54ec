//! Runs Capture and Apply in this process.

use crate::cli::CaptureSchema;
use crate::context::Context;
use crate::output::LoadBars;
use capply_sql::control::Schema;
use capply_sql::control::subscription::SetId;
use capply_sql::{Error, Result, Server, Servers, Stop};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use std::time::Duration;

/// A program that is stuck on a server is ended after this long. That is as safe as any crash.
const GRACE: Duration = Duration::from_secs(5);

pub fn stop_on_signal() -> Result<Stop> {
    let (stop, mut signals) = (Stop::default(), Signals::new([SIGTERM, SIGINT]).map_err(Error::unexpected)?);
    let raised = stop.clone();
    std::thread::spawn(move || {
        signals.forever().next();
        raised.request();
        std::thread::sleep(GRACE);
        std::process::exit(0);
    });
    Ok(stop)
}

pub fn capture(context: &mut Context, source: &str, schema: &CaptureSchema, once: bool, cold: bool) -> Result<()> {
    let server = context.servers.resolve(source)?;
    let schema = Schema::named(&schema.capture_schema, server.dialect())?;
    capply_capture::run(&capply_capture::Options { server, schema, once, cold }, &stop_on_signal()?)
}

pub fn apply(context: &mut Context, qualifier: Option<&str>, once: bool) -> Result<()> {
    let control = context.control_server()?;
    if let Some(qualifier) =
        qualifier.filter(|_| context.control().is_ok_and(|mut control| control.sets_like(None, qualifier).is_err()))
    {
        tracing::warn!("no set has the qualifier {qualifier} yet; qualifiers are case-sensitive");
    }
    run_apply(
        &context.servers,
        &control,
        &|set| qualifier.is_none_or(|qualifier| set.qualifier == qualifier),
        once,
        &stop_on_signal()?,
    )
}

pub fn run_apply(
    servers: &Servers,
    control: &Server,
    is_wanted: &(dyn Fn(&SetId) -> bool + Sync),
    once: bool,
    stop: &Stop,
) -> Result<()> {
    let bars = LoadBars::default();
    let show_load = &|set: &SetId, progress| bars.show(set, progress);
    capply_apply::run(
        &capply_apply::Options { control: control.clone(), servers: servers.clone(), is_wanted, once, show_load },
        stop,
    )
}
