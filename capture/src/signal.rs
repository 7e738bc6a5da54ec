//! Carries out the signals that are commands.

use capply_sql::control::registration::{Registration, State};
use capply_sql::control::signal::{Request, Signal};
use capply_sql::control::trace;
use capply_sql::control::{Schema, readers};
use capply_sql::data::{Position, parse_name};
use capply_sql::engine::{Session, Sql};
use capply_sql::{Code, Result};
use foldhash::HashMap;

/// Updates `sources` to match the statements that it returns.
pub fn obey(
    db: &mut dyn Session,
    schema: &Schema,
    signals: &[(Signal, Position)],
    sources: &mut [Registration],
) -> Result<Vec<Sql>> {
    let starts = signals.iter().any(|(signal, _)| signal.request() == Request::CapStart);
    let readers = if starts { readers::list(db, schema, None)? } else { Vec::new() };
    let tables: HashMap<_, _> = readers.iter().map(|reader| (reader.map_id.as_str(), &reader.source)).collect();
    let mut statements = Vec::new();
    for &(ref signal, at) in signals {
        let ignored = |why| {
            trace::capture(schema, Code::SIGNAL_IGNORED, &format!("ignored {} {}: {why}", signal.subtype, signal.input))
        };
        match signal.request() {
            Request::CapStart => {
                // A member that asked again has a new MAP_ID, and its earlier signal means nothing.
                let Some(&table) = tables.get(signal.input.trim()) else { continue };
                let Some(source) = sources.iter_mut().find(|source| source.table == *table) else { continue };
                if source.state == State::Inactive {
                    source.state = State::Active;
                    statements.push(source.activate(schema, at));
                    statements.push(trace::capture(schema, Code::CAPTURING, &format!("capturing {table}")));
                }
                if source.state == State::Active {
                    statements.push(readers::grant_start(schema, signal.input.trim(), at));
                }
            }
            Request::CapStop => match named(&signal.input, sources) {
                Some(source) if source.state == State::Active => {
                    source.state = State::Inactive;
                    statements.extend(source.deactivate(schema, None));
                    statements.push(trace::capture(
                        schema,
                        Code::NOT_CAPTURING,
                        &format!("no longer capturing {}", source.table),
                    ));
                }
                Some(_) => {}
                None => statements.push(ignored("no registered table has that name")),
            },
            Request::ImagesAdded => {
                for source in sources.iter_mut().filter(|source| source.id.to_string() == signal.input) {
                    source.images_from.get_or_insert(at);
                    statements.push(source.set_images_from(schema, source.images_from));
                }
            }
            Request::Unknown => statements.push(ignored("no such command")),
            Request::Stop | Request::Marker | Request::Want(_) | Request::User => {}
        }
    }
    Ok(statements)
}

/// An exact spelling wins; otherwise an unquoted name matches in any case.
fn named<'a>(text: &str, sources: &'a mut [Registration]) -> Option<&'a mut Registration> {
    let parts = parse_name(text).ok()?.pop()?;
    let place = |exactly: bool| {
        sources.iter().position(|source| {
            let spelled = [&source.table.schema, &source.table.name].into_iter().filter(|part| !part.is_empty());
            spelled.clone().count() == parts.len()
                && spelled.zip(&parts).all(|(spelled, part)| {
                    *spelled == part.text || (!exactly && !part.quoted && spelled.eq_ignore_ascii_case(&part.text))
                })
        })
    };
    let place = place(true).or_else(|| place(false))?;
    sources.get_mut(place)
}
