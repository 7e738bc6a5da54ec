//! Classifies the server's errors by their number.

use crate::{Error, ErrorKind};

/// Stands for the error of a binlog that cannot be read from where it was asked for.
pub(super) const NO_SUCH_LOG: &str = "58P01";
pub(super) const UNKNOWN_DATABASE: &str = "3D000";
pub(super) const DENIED: &str = "42501";

pub(super) fn malformed() -> Error {
    Error::unexpected("packet from the server")
}

/// Reads an error packet, after its first byte.
pub(super) fn server_error(body: &[u8]) -> Error {
    let Some((number, rest)) = body.split_first_chunk() else { return malformed() };
    let (state, message) =
        rest.strip_prefix(b"#").and_then(|rest| rest.split_at_checked(5)).unwrap_or((b"HY000", rest));
    let (number, state) = (u16::from_le_bytes(*number), String::from_utf8_lossy(state));
    // The server's own states lump together what callers must tell apart.
    let state = match number {
        1062 | 1586 => "23505",
        1216 | 1217 | 1451 | 1452 => "23503",
        1236 => NO_SUCH_LOG,
        1049 => UNKNOWN_DATABASE,
        1044 | 1142 | 1143 | 1227 => DENIED,
        _ => &state,
    };
    let (kind, remedy) = classify(number, state);
    remedy.into_iter().fold(Error::new(kind, String::from_utf8_lossy(message)).with_sqlstate(state), Error::fix)
}

fn classify(number: u16, state: &str) -> (ErrorKind, Option<&'static str>) {
    use ErrorKind::{Duplicate, Gap, Outage, Refused, Setup};
    match (number, state) {
        (_, "23505") => (Duplicate, None),
        (_, NO_SUCH_LOG) => (Gap, None),
        (_, UNKNOWN_DATABASE) => (Setup, Some("correct the database's name in the URL, or run CREATE DATABASE")),
        (_, DENIED) => {
            (Setup, Some("GRANT this user the missing privilege; `capply check` lists what each role needs"))
        }
        (1040 | 1203 | 1226, _) => (Outage, Some("raise max_connections, or close other connections")),
        // Lock waits, deadlocks, a changed table under a snapshot, a shutdown, a killed query or connection.
        (1053 | 1205 | 1213 | 1317 | 1412 | 1927 | 3058 | 3572 | 4031, _) => (Outage, None),
        (1045 | 1130 | 1698, _) => (Setup, Some("correct the user or password, in the URL or in MYSQL_PWD")),
        (1021 | 1114, _) => (Setup, Some("free some disk space on the server")),
        (1290 | 1792 | 1836, _) => (Setup, Some("connect to the primary server, with a user that may write")),
        (1665, _) => (Setup, Some("set binlog_format to ROW on the server")),
        (1153 | 1301, _) => (Refused, Some("raise max_allowed_packet on the server")),
        (1052, _) => (Setup, None),
        // A cut or mistyped value, a column without one, no partition, a failed CHECK, a trigger's SIGNAL.
        (1242 | 1265 | 1364 | 1366 | 1526 | 1644 | 3819 | 3854 | 3988, _) => (Refused, None),
        _ if state.starts_with("08") => (Outage, None),
        _ if state.starts_with("22") || state.starts_with("23") => (Refused, None),
        _ => (Setup, None),
    }
}
