//! The web console: three files from the executable, and an API behind two tokens.
//!
//! A token travels in a header that only the page's own script can set, so no other site can drive it.

mod api;

use crate::command::program::stop_on_signal;
use crate::context::Context;
use crate::http::{self, TEXT, reply};
use crate::output::say;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::Response;
use capply_sql::{Error, Result};
use std::net::Ipv4Addr;
use std::time::Duration;

struct Console {
    api: api::Api,
    operator: String,
    viewer: String,
}

pub fn run(context: &mut Context, port: u16) -> Result<()> {
    let (control, stop) = (context.control()?.server, stop_on_signal()?);
    let (operator, viewer) = (token()?, token()?);
    let console = Console {
        api: api::Api { servers: context.servers.clone(), control },
        operator: operator.clone(),
        viewer: viewer.clone(),
    };
    let address = http::serve((Ipv4Addr::LOCALHOST, port).into(), move |request, body| console.answer(request, body))?;
    say(format_args!("console:   http://{address}/#{operator}\nread-only: http://{address}/#{viewer}"));
    loop {
        stop.sleep(Duration::from_secs(3600))?;
    }
}

fn token() -> Result<String> {
    let half = || getrandom::u64().map_err(Error::unexpected);
    Ok(format!("{:016x}{:016x}", half()?, half()?))
}

/// It takes as long wherever they differ.
fn is_same(given: &str, token: &str) -> bool {
    given.len() == token.len()
        && given.bytes().zip(token.bytes()).fold(0, |sum, (one, other)| std::hint::black_box(sum | (one ^ other))) == 0
}

impl Console {
    fn answer(&self, request: &Parts, body: &[u8]) -> Response {
        let field = |name| request.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        // A site can point a name of its own at this host. A tunnel may have another port.
        if !matches!(field(header::HOST).split(':').next(), Some("127.0.0.1" | "localhost")) {
            return reply(StatusCode::FORBIDDEN, TEXT, "Use the address that `capply console` printed.");
        }
        let given = field(header::AUTHORIZATION).strip_prefix("Bearer ").unwrap_or_default();
        let may_act = is_same(given, &self.operator);
        let outcome = match (&request.method, request.uri.path()) {
            (&Method::GET, "/") => {
                return reply(StatusCode::OK, "text/html; charset=utf-8", include_str!("index.html"));
            }
            (&Method::GET, "/console.js") => {
                return reply(StatusCode::OK, "text/javascript", include_str!("console.js"));
            }
            (&Method::GET, "/console.css") => return reply(StatusCode::OK, "text/css", include_str!("console.css")),
            _ if !may_act && !is_same(given, &self.viewer) => {
                return reply(
                    StatusCode::UNAUTHORIZED,
                    TEXT,
                    "Open the link that `capply console` printed, with its token.",
                );
            }
            (&Method::GET, "/state") => self.api.state(may_act),
            (&Method::POST, "/act") if may_act => self.api.act(body),
            (&Method::POST, "/act") => return reply(StatusCode::FORBIDDEN, TEXT, "This token is read-only."),
            _ => return reply(StatusCode::NOT_FOUND, TEXT, "There is no such page."),
        };
        match outcome {
            Ok(answer) => reply(StatusCode::OK, "application/json", answer.to_string()),
            Err(error) => reply(StatusCode::CONFLICT, TEXT, error.to_string()),
        }
    }
}
