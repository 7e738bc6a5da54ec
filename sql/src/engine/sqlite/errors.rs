//! Classifies SQLite's errors by their code.

use crate::{Error, ErrorKind};
use rusqlite::{ErrorCode, ffi};

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        // Its own wording repeats the whole statement.
        let cause =
            if let rusqlite::Error::SqlInputError { msg, .. } = &error { msg.clone() } else { error.to_string() };
        let of_kind = |kind| Self::new(kind, &cause);
        let Some(failure) = error.sqlite_error() else { return of_kind(ErrorKind::Setup) };
        let is_duplicate =
            [ffi::SQLITE_CONSTRAINT_PRIMARYKEY, ffi::SQLITE_CONSTRAINT_UNIQUE].contains(&failure.extended_code);
        match failure.code {
            ErrorCode::ConstraintViolation if is_duplicate => of_kind(ErrorKind::Duplicate).with_sqlstate("23505"),
            ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig => of_kind(ErrorKind::Refused),
            ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::FileLockingProtocolFailed => {
                of_kind(ErrorKind::Outage).fix("end the long transaction that another program has open")
            }
            ErrorCode::CannotOpen => of_kind(ErrorKind::Setup).fix("check that the file exists and may be written"),
            ErrorCode::NotADatabase => of_kind(ErrorKind::Setup).fix("name a SQLite database file"),
            ErrorCode::ReadOnly | ErrorCode::PermissionDenied => {
                of_kind(ErrorKind::Setup).fix("let this user write the file and its folder")
            }
            ErrorCode::DiskFull => of_kind(ErrorKind::Setup).fix("free some disk space"),
            _ => of_kind(ErrorKind::Setup),
        }
    }
}
