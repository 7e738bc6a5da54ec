//! MariaDB, or the MySQL that `CAPPLY_MYSQLD` names.

mod server;
mod session;
mod translate;

pub use server::{Server, hides_cascades, is_mariadb, program};
pub use session::MySqlSession;

/// Holds for a database that is not the system's. `@` stands for the column.
const USER_DATABASE: &str = "@ NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";

pub(crate) fn in_user_database(column: &str) -> String {
    USER_DATABASE.replace('@', column)
}

/// Compares text as the other engines do.
pub fn exact_collation() -> &'static str {
    if is_mariadb() { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" }
}
