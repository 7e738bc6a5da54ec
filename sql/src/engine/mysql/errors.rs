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
        1022 | 1062 | 1169 | 1586 | 1859 => "23505",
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
        // Lock waits, a changed table under a snapshot, a shutdown, a killed query or connection.
        (1020 | 1053 | 1205 | 1317 | 1412 | 1615 | 1927 | 3032 | 3058 | 3169 | 3572 | 4031, _) => (Outage, None),

        (1045 | 1130 | 1698, _) => (Setup, Some("correct the user or password, in the URL or in MYSQL_PWD")),
        (1021 | 1114, _) => (Setup, Some("free some disk space on the server")),
        (1290 | 1792 | 1836, _) => (Setup, Some("connect to the primary server, with a user that may write")),
        (1665, _) => (Setup, Some("set binlog_format to ROW on the server")),
        (1153 | 1301, _) => (Refused, Some("raise max_allowed_packet on the server")),
        (1117 | 1118, _) => (Setup, Some("choose fewer columns, with --columns")),
        (1052, _) => (Setup, None),
        // A cut or mistyped value, a column without one, no partition, a failed CHECK, a trigger's SIGNAL.
        (1242 | 1265 | 1364 | 1366 | 1526 | 1644 | 3819 | 3854 | 3988, _) => (Refused, None),
        _ if state.starts_with("08") || state.starts_with("40") => (Outage, None),
        _ if state.starts_with("22") || state.starts_with("23") => (Refused, None),
        _ => (Setup, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollback_by_the_server_is_an_outage() {
        let packet = |number: u16, state: &str| [&number.to_le_bytes()[..], b"#", state.as_bytes(), b"words"].concat();
        let outages = [packet(1213, "40001"), packet(3101, "40000"), packet(1020, "HY000"), packet(3169, "HY000")];
        assert!(outages.iter().all(|packet| server_error(packet).kind() == ErrorKind::Outage));
        assert_eq!(server_error(&packet(1169, "23000")).kind(), ErrorKind::Duplicate);
        crate::fuzz::bytes(&outages, |packet| drop(server_error(packet)));
    }
}
