//! PostgreSQL's own logical replication, with its fastest settings.

use capply_tests::checker::user_tables;
use capply_tests::database::Database;
use capply_tests::poll::eventually;

/// Publishes the user's tables, and none of capply's.
pub fn publish(source: &Database) {
    let tables: Vec<_> = user_tables(source).iter().map(|table| table.sql_name(source)).collect();
    source.run(&format!("CREATE PUBLICATION built_in FOR TABLE {}", tables.join(", ")));
}

pub struct Subscription<'a> {
    target: &'a Database,
}

impl<'a> Subscription<'a> {
    /// Holds the log from now on, and does nothing until it is started.
    pub fn create(source_url: &str, target: &'a Database, copy_data: bool) -> Self {
        target.run(&format!(
            "CREATE SUBSCRIPTION {} CONNECTION '{source_url}' PUBLICATION built_in
             WITH (enabled = false, copy_data = {copy_data}, binary = true, synchronous_commit = off)",
            target.name
        ));
        Self { target }
    }

    pub fn start(&self) {
        self.target.run(&format!("ALTER SUBSCRIPTION {} ENABLE", self.target.name));
    }

    /// Starts it and waits for its worker.
    pub fn start_streaming(&self) {
        self.start();
        eventually("the subscription streams", || {
            self.target.count("pg_stat_subscription WHERE received_lsn IS NOT NULL") > 0
        });
    }

    pub fn remove(self) {
        self.target.run(&format!("DROP SUBSCRIPTION {}", self.target.name));
    }
}
