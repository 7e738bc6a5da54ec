use super::connection::Connection;
use super::dialect::MySqlDialect;
use crate::engine::Dialect;
use crate::engine::net::{Conventions, Endpoint};
use crate::{Result, Stop};
use foldhash::HashMap;
use std::sync::{LazyLock, Mutex};

static CONVENTIONS: Conventions =
    Conventions { engine: "MySQL", scheme: "mysql", port: 3306, user_variable: "USER", password_variable: "MYSQL_PWD" };

/// What each server that has answered said it was.
static FLAVORS: LazyLock<Mutex<HashMap<String, Flavor>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    MariaDb,
    MySql,
}

impl Flavor {
    pub(super) fn dialect(self) -> &'static MySqlDialect {
        self.pick(&MySqlDialect(Self::MariaDb), &MySqlDialect(Self::MySql))
    }

    pub(super) fn pick<T>(self, mariadb: T, mysql: T) -> T {
        if self == Self::MariaDb { mariadb } else { mysql }
    }

    /// Texts are equal in it only if their characters are, trailing blanks included.
    pub(super) fn exact_collation(self) -> &'static str {
        self.pick("utf8mb4_nopad_bin", "utf8mb4_0900_bin")
    }
}

#[derive(Clone, Debug)]
pub struct Address(pub(crate) Endpoint);

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        Endpoint::parse(url, &CONVENTIONS).map(Self)
    }

    /// The server must be asked. While it cannot be, nothing will run in its dialect.
    pub(crate) fn dialect(&self) -> &'static dyn Dialect {
        let known = || FLAVORS.lock().expect("no holder panics").get(&self.0.place()).copied();
        if known().is_none() {
            // Its greeting tells, even if the login then fails.
            Connection::open(self, &Stop::default()).ok();
        }
        known().unwrap_or(Flavor::MySql).dialect()
    }

    pub(super) fn remember(&self, flavor: Flavor) {
        FLAVORS.lock().expect("no holder panics").insert(self.0.place(), flavor);
    }
}
