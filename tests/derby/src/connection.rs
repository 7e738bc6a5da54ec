//! Connecting, a connection's attributes, and transactions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::abi::{Pointer, Return, SUCCESS, get_text, put, put_text};
use crate::diagnostics::{Diagnostic, Result};
use crate::handles::{Handle, on_connection};
use crate::wire::{Kind, Link, Request};

const AUTOCOMMIT: i32 = 102;
const LOGIN_TIMEOUT: i32 = 103;
const TXN_ISOLATION: i32 = 108;
const CONNECTION_TIMEOUT: i32 = 113;
const CONNECTION_DEAD: i32 = 1209;
const READ_COMMITTED: u32 = 2;

#[derive(Default)]
pub struct Connection {
    link: Option<Arc<Link>>,
    attributes: HashMap<i32, u32>,
    pub database: String,
    pub user: String,
}

impl Connection {
    pub fn link(&self) -> Result<&Arc<Link>> {
        self.link.as_ref().ok_or_else(|| Diagnostic::new("08003", "Connection is closed."))
    }

    fn connect(&mut self, text: &str) -> Result<()> {
        let keywords = keywords(text);
        let get =
            |name: &str| keywords.get(name).ok_or_else(|| Diagnostic::new("08001", format_args!("{name} is missing.")));
        self.database = get("DATABASE")?.clone();
        self.user = get("UID").map_or("APP".into(), |user| user.to_uppercase());
        let port = get("PORT")?.parse().map_err(|cause| Diagnostic::communication("08001", cause))?;
        let link = Link::open(get("HOSTNAME")?, port, seconds(self.attribute(LOGIN_TIMEOUT)))
            .map_err(|cause| Diagnostic::communication("08001", cause))?;
        let request = Request::new(Kind::Connect, 0).text(&self.database).text(&self.user);
        link.call(request.number(get("SPAREFAULTS").is_ok().into())).map_err(|error| match link.is_lost() {
            true => Diagnostic::communication("08001", "the host hung up"),
            false => error,
        })?;
        link.set_timeout(None)?;
        for (&attribute, &value) in &self.attributes {
            pass_on(&link, attribute, value)?;
        }
        self.link = Some(Arc::new(link));
        Ok(())
    }

    fn attribute(&self, attribute: i32) -> u32 {
        match (attribute, self.attributes.get(&attribute)) {
            (CONNECTION_DEAD, _) => self.link.as_ref().is_none_or(|link| link.is_lost()).into(),
            (_, Some(&value)) => value,
            (AUTOCOMMIT, None) => 1,
            (TXN_ISOLATION, None) => READ_COMMITTED,
            _ => 0,
        }
    }
}

fn pass_on(link: &Link, attribute: i32, value: u32) -> Result<()> {
    let kind = match attribute {
        AUTOCOMMIT => Kind::Autocommit,
        TXN_ISOLATION => Kind::Isolation,
        CONNECTION_TIMEOUT => return link.set_timeout(seconds(value)),
        _ => return Ok(()),
    };
    link.call(Request::new(kind, 0).number(value as i32)).map(drop)
}

fn seconds(count: u32) -> Option<Duration> {
    (count > 0).then(|| Duration::from_secs(count.into()))
}

/// The keywords in upper case. In braces a value may hold `;`, and `}}` stands for `}`.
fn keywords(mut text: &str) -> HashMap<String, String> {
    let mut found = HashMap::new();
    while let Some((name, mut rest)) = text.split_once('=') {
        let mut value = String::new();
        if let Some(inside) = rest.trim_start().strip_prefix('{') {
            rest = inside;
            while let Some((piece, after)) = rest.split_once('}') {
                value += piece;
                rest = after;
                let Some(after) = after.strip_prefix('}') else { break };
                value.push('}');
                rest = after;
            }
        }
        let (plain, after) = rest.split_once(';').unwrap_or((rest, ""));
        found.entry(name.trim_matches([' ', ';']).to_uppercase()).or_insert(value + plain.trim());
        text = after;
    }
    found
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLDriverConnect(
    handle: *const Handle,
    _window: Pointer,
    text: *const u8,
    length: i16,
    completed: Pointer,
    capacity: i16,
    completed_length: *mut i16,
    _prompt: u16,
) -> Return {
    unsafe {
        on_connection(handle, |connection| {
            let text = get_text(text, length.into()).unwrap_or_default();
            connection.connect(&text)?;
            Ok(put_text(&text, completed, capacity, completed_length))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLDisconnect(handle: *const Handle) -> Return {
    unsafe {
        on_connection(handle, |connection| {
            connection.link.take().inspect(|link| link.close());
            Ok(SUCCESS)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLSetConnectAttr(handle: *const Handle, attribute: i32, value: Pointer, _: i32) -> Return {
    let value = value.addr() as u32;
    unsafe {
        on_connection(handle, |connection| {
            if attribute == TXN_ISOLATION && ![1, 2, 4, 8].contains(&value) {
                return Err(Diagnostic::new("HY024", "Invalid attribute value."));
            }
            if let Some(link) = &connection.link {
                pass_on(link, attribute, value)?;
            }
            connection.attributes.insert(attribute, value);
            Ok(SUCCESS)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLGetConnectAttr(
    handle: *const Handle,
    attribute: i32,
    value: Pointer,
    _capacity: i32,
    _length: *mut i32,
) -> Return {
    unsafe {
        on_connection(handle, |connection| match attribute {
            AUTOCOMMIT | LOGIN_TIMEOUT | TXN_ISOLATION | CONNECTION_TIMEOUT | CONNECTION_DEAD => {
                put(value.cast(), connection.attribute(attribute));
                Ok(SUCCESS)
            }
            _ => Err(Diagnostic::unsupported(format_args!("connection attribute {attribute}"))),
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLEndTran(_kind: i16, handle: *const Handle, completion: i16) -> Return {
    const COMMIT: i16 = 0;
    unsafe {
        on_connection(handle, |connection| {
            connection.link()?.call(Request::new(Kind::End, 0).number((completion == COMMIT).into()))?;
            Ok(SUCCESS)
        })
    }
}
