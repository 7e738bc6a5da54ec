use super::{Dialect, Session, files, mysql, odbc, postgres, sqlite};
use crate::{Error, Result, Stop};
use std::fmt;

/// Where a database is. `Display` and `Debug` never show the password.
#[derive(Clone, Debug)]
pub enum Address {
    Postgres(postgres::Address),
    Sqlite(sqlite::Address),
    Odbc(odbc::Address),
    MySql(mysql::Address),
    Files(files::Address),
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => postgres::Address::parse(url, &postgres::CONVENTIONS).map(Self::Postgres),
            "mysql" | "mariadb" => mysql::Address::parse(url).map(Self::MySql),
            "sqlite" => sqlite::Address::parse(rest).map(Self::Sqlite),
            "file" => files::Address::parse(rest).map(Self::Files),
            "db2" => odbc::Address::parse_db2(url).map(Self::Odbc),
            "odbc" => odbc::Address::parse_odbc(rest).map(Self::Odbc),
            _ => Err(Error::usage(
                "a URL names no engine that capply knows",
                "write postgres://USER@HOST:PORT/DATABASE, likewise mysql:// or db2://, sqlite:FILE, odbc:STRING or file:DIR",
            )),
        }
    }

    pub(crate) fn connect(&self, label: &str, stop: &Stop) -> Result<Box<dyn Session>> {
        Ok(match self {
            Self::Postgres(address) => Box::new(postgres::Postgres::connect(address, label, stop)?),
            Self::Sqlite(address) => Box::new(sqlite::Sqlite::open(address, stop)?),
            Self::MySql(address) => Box::new(mysql::MySql::connect(address, label, stop)?),
            Self::Files(address) => Box::new(files::Files::open(address, stop)?),
            Self::Odbc(address) => Box::new(odbc::Odbc::connect(address, label, stop)?),
        })
    }

    /// Of other ODBC databases, only enough is known to write them.
    pub fn can_be_source(&self) -> bool {
        !matches!(self, Self::Odbc(address) if !address.is_db2) && !matches!(self, Self::Files(_))
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        match self {
            Self::Postgres(_) => &postgres::PostgresDialect,
            Self::Sqlite(_) => &sqlite::SqliteDialect,
            Self::Files(_) => &files::FilesDialect,
            Self::Odbc(address) => odbc::Odbc::dialect_of(address),
            Self::MySql(address) => address.dialect(),
        }
    }

    /// Makes an empty database if there is none and the engine needs no server for that. Tells whether it did.
    pub fn create(&self) -> Result<bool> {
        match self {
            Self::Postgres(_) | Self::Odbc(_) | Self::MySql(_) => Ok(false),
            Self::Sqlite(address) => address.create(),
            Self::Files(address) => address.create(),
        }
    }

    /// Takes back a `create` that returned true.
    pub fn uncreate(&self) {
        match self {
            Self::Sqlite(address) => address.delete(),
            Self::Files(address) => address.delete(),
            _ => {}
        }
    }

    pub fn database(&self) -> String {
        match self {
            Self::Postgres(address) | Self::MySql(mysql::Address(address)) => address.database.clone(),
            Self::Sqlite(address) => address.stem(),
            Self::Files(address) => address.stem(),
            Self::Odbc(address) => address.database(),
        }
    }

    pub(crate) fn holds_secret(&self) -> bool {
        if let Self::Odbc(address) = self {
            address.holds_secret()
        } else {
            self.url_with_password() != self.to_string()
        }
    }

    /// The address without user or options: equal for two URLs of one database.
    pub(crate) fn place(&self) -> String {
        match self {
            Self::Postgres(address) | Self::MySql(mysql::Address(address)) => address.place(),
            Self::Odbc(address) => address.place(),
            Self::Files(address) => address.place(),
            Self::Sqlite(address) => address.to_string(),
        }
    }

    pub(crate) fn url_with_password(&self) -> String {
        match self {
            Self::Postgres(address) | Self::MySql(mysql::Address(address)) => address.url_with_password(),
            Self::Odbc(address) => address.url_with_password(),
            Self::Files(address) => address.to_string(),
            Self::Sqlite(address) => address.to_string(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres(address) | Self::MySql(mysql::Address(address)) => address.fmt(f),
            Self::Sqlite(address) => address.fmt(f),
            Self::Odbc(address) => address.fmt(f),
            Self::Files(address) => address.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It connects to nothing.
    #[test]
    fn any_address_that_is_read_can_be_saved() {
        let samples = [
            "postgres://u:p%2F@[::1]:5432/d?sslmode=require&password=x",
            "mysql://u@h/d?host=/s&port=1&password_env=E",
            "db2://u:p@h:50000/D?Security=SSL&pwd=x",
            "odbc:Driver={/x.so};Pwd={a;}}b};Database=d",
            "sqlite:a/b.db",
            "file:out?format=jsonl&megabytes=1&age=60s",
        ];
        crate::fuzz::text(&samples, |text| {
            let Ok(address) = Address::parse(text) else { return };
            let _ = (address.database(), address.holds_secret(), address.place());
            if !matches!(address, Address::Sqlite(_) | Address::Files(_)) {
                assert_eq!(Address::parse(&address.url_with_password()).unwrap().place(), address.place());
            }
        });
    }
}
