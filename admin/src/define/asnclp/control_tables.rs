//! CREATE CONTROL TABLES and DROP CONTROL TABLES.

use super::{Action, Edited, Place, Script};
use crate::context::Control;
use crate::define::input::on_line;
use crate::define::set::{creating, trying};
use crate::output::say;
use capply_capture::Registrar;
use capply_sql::control::{Part, Schema, lease};
use capply_sql::engine::{Role, Session};
use capply_sql::{Error, Result, Server, Servers};
use itertools::Itertools;

/// Changes nothing.
pub fn check(servers: &Servers, script: &Script, edited: &[Edited]) -> Result<()> {
    let mut has_dropped = false;
    each(script, |action| {
        let drops = matches!(action, Action::DropCaptureTables(_) | Action::DropApplyTables(_));
        // They go last, and would take with them what had been made since.
        if std::mem::replace(&mut has_dropped, drops) && !drops {
            return Err(Error::setup(
                "a command follows DROP CONTROL TABLES",
                "move it up, or into a script of its own",
            ));
        }
        match action {
            Action::CreateCaptureTables(place) => open(servers, place)?.1.require(Role::Target),
            Action::CreateApplyTables(place) => {
                trying([&servers.named(&place.server)?], || open(servers, place)?.1.require(Role::Target))
            }
            Action::DropCaptureTables(place) => {
                let (_, mut db, schema) = open(servers, place)?;
                match schema.has(&mut *db, Part::Capture)? && lease::is_held(&mut *db, &schema, lease::CAPTURE)? {
                    true => Err(Error::setup("Capture is running", "stop it first")),
                    false => Ok(()),
                }
            }
            Action::DropApplyTables(place) => refuse_sets(servers.named(&place.server)?, edited),
            _ => Ok(()),
        }
    })
}

pub fn create(servers: &Servers, script: &Script) -> Result<()> {
    each(script, |action| {
        let (Action::CreateCaptureTables(place) | Action::CreateApplyTables(place)) = action else { return Ok(()) };
        creating([&servers.named(&place.server)?], || {
            let (server, mut db, schema) = open(servers, place)?;
            let statements = match action {
                Action::CreateCaptureTables(_) => {
                    Registrar::new(&server, &mut *db, &schema, false)?.control_tables(&[])?
                }
                _ => schema.missing(&mut *db, &[Part::Apply])?,
            };
            let outcome = if statements.is_empty() { "already has those" } else { "now has the" };
            db.allow_concurrency()?.into_iter().for_each(say);
            db.commit_all(statements).map(|()| say(format_args!("{} {outcome} control tables", place.server)))
        })
    })
}

pub fn drop(servers: &Servers, script: &Script) -> Result<()> {
    each(script, |action| {
        let (Action::DropCaptureTables(place) | Action::DropApplyTables(place)) = action else { return Ok(()) };
        let (server, mut db, schema) = open(servers, place)?;
        let program = match action {
            Action::DropCaptureTables(_) => {
                Registrar::new(&server, &mut *db, &schema, false)?.remove().map(|()| "Capture")
            }
            _ => schema.uninstall(&mut *db, Part::Apply).map(|()| "Apply"),
        };
        program.map(|program| say(format_args!("dropped {program}'s control tables on {}", place.server)))
    })
}

fn each(script: &Script, mut work: impl FnMut(&Action) -> Result<()>) -> Result<()> {
    script.steps.iter().try_for_each(|step| work(&step.action).map_err(on_line(step.line)))
}

fn open(servers: &Servers, place: &Place) -> Result<(Server, Box<dyn Session>, Schema)> {
    let server = servers.named(&place.server)?;
    let (db, schema) = (server.connect()?, Schema::named(&place.schema, server.dialect())?);
    Ok((server, db, schema))
}

fn refuse_sets(server: Server, edited: &[Edited]) -> Result<()> {
    let mut control = Control::open(server)?;
    let mut left = control.sets()?.into_iter().map(|set| set.id).collect_vec();
    let name = &control.server.name;
    for edited in edited.iter().filter(|edited| edited.control.name == *name) {
        left.retain(|id| !edited.touched.contains(id));
        left.extend(edited.document.sets.iter().map(|set| set.id()));
    }
    left.first().map_or(Ok(()), |id| Err(Error::setup(format!("{name} has the set {id}"), "drop it too")))
}
