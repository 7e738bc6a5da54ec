//! Classifies the server's errors by their code.

use crate::{Error, ErrorKind};

/// Reads the body of an ErrorResponse.
pub(super) fn server_error(body: &[u8]) -> Error {
    let field = |tag: u8| {
        let found = body.split(|&byte| byte == 0).find(|field| field.first() == Some(&tag));
        found.map(|field| String::from_utf8_lossy(&field[1..]).into_owned())
    };
    let code = field(b'C').unwrap_or_default();
    let mut cause = field(b'M').unwrap_or_default();
    // The detail of a failed NOT NULL or CHECK is the whole row, which does not belong in a log.
    if let Some(detail) = field(b'D').filter(|_| !matches!(&code[..], "23502" | "23514")) {
        cause = format!("{cause} ({})", detail.trim_end_matches('.'));
    }
    let (kind, remedy) = classify(&code);
    let error = Error::new(kind, cause).with_sqlstate(&code);
    remedy.map(str::to_owned).or_else(|| field(b'H')).into_iter().fold(error, Error::fix)
}

fn classify(code: &str) -> (ErrorKind, Option<&'static str>) {
    use ErrorKind::{Duplicate, Outage, Refused, Setup};
    match code {
        "23505" => (Duplicate, None),
        "40001" | "40P01" | "55P03" | "55006" | "57014" | "57P01" | "57P02" | "57P03" | "57P05" => (Outage, None),
        "53300" => (Outage, Some("raise max_connections or max_wal_senders, or close other connections")),
        "53400" => (Setup, Some("raise the limit that the message names, and restart the server")),
        "53100" => (Setup, Some("free some disk space on the server")),
        "28P01" => (Setup, Some("correct the user or password, in the URL or in PGPASSWORD")),
        "28000" => (Setup, Some("check that the user exists, and that pg_hba.conf lets it in from this host")),
        "3D000" => (Setup, Some("correct the database's name in the URL, or run CREATE DATABASE")),
        "42501" => (Setup, Some("GRANT this user the missing privilege; `capply check` lists what each role needs")),
        "25006" => (Setup, Some("connect to the primary server, with a user that may write")),
        "08P01" => (Setup, None),
        "21000" | "27000" | "44000" | "54000" => (Refused, None),
        _ if code.starts_with("08") => (Outage, None),
        _ if ["22", "23", "P0"].iter().any(|class| code.starts_with(class)) => (Refused, None),
        _ => (Setup, None),
    }
}
