//! Fills in the status views for an engine.

use super::lease::EXPIRY;
use crate::engine::{Dialect, ViewFunctions};

/// Replaces `{LIVE}`, `{AGE time}` and `{POSITION bytes}`. `None` if the engine gets no views.
pub(super) fn spell(view: &str, dialect: &dyn Dialect) -> Option<String> {
    let ViewFunctions { hex, without_zeros, age } = dialect.view_functions()?;
    let number = |first: usize| {
        format!(
            "{} || substr({hex}, {}, 1)",
            without_zeros.replace('#', &format!("substr({hex}, {first}, 15)")),
            first + 15
        )
    };
    // IBM's older positions have no epoch.
    let position = format!(
        "CASE WHEN length({hex}) = 32 THEN {} || ':' || {} WHEN # IS NOT NULL THEN {hex} END",
        number(1),
        number(17)
    );
    let live = match dialect.capabilities().single_writer {
        true => "l.NAME IS NOT NULL".to_owned(),
        false => format!("{{AGE l.RENEWED}} < {}", EXPIRY.as_secs()),
    };
    let fill = |text: String, (opening, template): (&str, &str)| {
        let mut parts = text.split(opening);
        let call = |(argument, rest): (&str, &str)| template.replace('#', argument) + rest;
        parts.next().unwrap_or_default().to_owned()
            + &parts.filter_map(|part| part.split_once('}')).map(call).collect::<String>()
    };
    Some([("{AGE ", age), ("{POSITION ", &position)].into_iter().fold(view.replace("{LIVE}", &live), fill))
}
