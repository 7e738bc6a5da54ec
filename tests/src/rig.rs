//! A source `SRC`, a target `TGT` that holds the control tables, and the usual steps of replicating set `S1`.

use crate::checker::{self, Table};
use crate::cli::{Cli, last_lines};
use crate::database::Database;
use crate::poll::eventually;
use crate::process::Process;

pub const CAPTURE_ONCE: &str = "capture SRC --once";
pub const APPLY_ONCE: &str = "apply --once";

pub struct Rig {
    pub source: Database,
    pub target: Database,
    pub cli: Cli,
    /// `merge` or `ordered`.
    pub mode: &'static str,
}

/// Capture and Apply, running.
pub struct Programs {
    pub capture: Process,
    pub apply: Process,
}

impl Programs {
    #[track_caller]
    pub fn stop(self) {
        self.apply.terminate();
        self.capture.terminate();
    }
}

impl Rig {
    pub fn new(source: Database, target: Database, mode: &'static str) -> Self {
        Self { cli: Self::new_user(&source, &target), source, target, mode }
    }

    pub fn by_triggers(self) -> Self {
        Self { cli: self.cli.allowing_triggers(true), ..self }
    }

    /// A user with an empty home folder, who knows the two servers.
    pub fn new_user(source: &Database, target: &Database) -> Cli {
        let executable = std::env::var_os("CAPPLY_BIN").expect("CAPPLY_BIN is not set: use tests/run");
        let cli = Cli::new(std::path::absolute(executable).unwrap()).allowing_triggers(source.is_derby());
        // MySQL does not tell where in its binlog a load falls.
        let cli = cli.allowing_locks(source.is_mysql() && !crate::mysql::is_mariadb());
        cli.with_server("SRC", &source.url()).with_server("TGT", &target.url()).with_control("TGT")
    }

    pub fn replicate_command(&self, options: &str) -> String {
        format!("replicate SRC TGT --set S1 --mode {} {options}", self.mode)
    }

    /// Runs `schema` on the source, then sets up and loads all its tables.
    #[track_caller]
    pub fn replicate(&self, schema: &str) {
        self.source.run(schema);
        self.cli.run(&self.replicate_command("--once"));
        self.assert_equal();
    }

    /// Replicates `t(id, v)` with the rows 1 and 2, and leaves it streaming.
    #[track_caller]
    pub fn replicate_t(&self) {
        self.replicate("CREATE TABLE t(id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 10)");
        self.change("INSERT INTO t VALUES (2, 20)");
    }

    /// Defines the set and its members, and loads nothing yet.
    #[track_caller]
    pub fn define(&self, members: &str) {
        self.create_set();
        self.cli.run(&format!("member add S1 {members}"));
    }

    #[track_caller]
    pub fn create_set(&self) {
        self.cli.run(&format!("set create S1 --source SRC --target TGT --mode {}", self.mode));
    }

    /// Adds a set to a database of its own, with its own Apply qualifier. The set's name serves for all three.
    #[track_caller]
    pub fn add_target(&mut self, name: &str, members: &str) -> Database {
        let target = self.target.sibling(self.target.engine());
        self.cli = self.cli.with_server(name, &target.url());
        self.cli.run(&format!("set create {name} --source SRC --target {name} --qual {name}"));
        self.cli.run(&format!("member add {name} {members}"));
        target
    }

    #[track_caller]
    pub fn capture(&self) {
        self.cli.run(CAPTURE_ONCE);
    }

    #[track_caller]
    pub fn apply(&self) {
        self.cli.run(APPLY_ONCE);
    }

    /// Replicates all that is committed. A pending load comes first, since Capture must then see its signal.
    #[track_caller]
    pub fn catch_up(&self) {
        self.apply();
        self.sync();
    }

    /// Captures and applies, so that small changes fall in one batch.
    #[track_caller]
    pub fn sync(&self) {
        self.capture();
        self.apply();
    }

    /// Runs `sql` on the source and sees it arrive.
    #[track_caller]
    pub fn change(&self, sql: &str) {
        self.source.run(sql);
        self.sync();
        self.assert_converged();
    }

    pub fn start(&self) -> Programs {
        Programs { capture: self.cli.spawn("capture SRC"), apply: self.cli.spawn("apply") }
    }

    /// Waits for running programs to catch up.
    #[track_caller]
    pub fn wait(&self) {
        self.cli.run("wait --timeout 100s");
    }

    /// Waits until status is healthy, as after an outage, and then for the programs to catch up.
    #[track_caller]
    pub fn await_recovery(&self) {
        eventually("status is healthy", || self.cli.attempt("status").status.success());
        self.wait();
        self.assert_converged();
    }

    #[track_caller]
    pub fn assert_equal(&self) {
        self.assert_copied_to(&self.target);
    }

    #[track_caller]
    pub fn assert_copied_to(&self, target: &Database) {
        checker::assert_equal(&self.source, target, &checker::user_tables(&self.source));
    }

    #[track_caller]
    pub fn assert_table_equal(&self, table: &str) {
        checker::assert_equal(&self.source, &self.target, &[Table::named(table)]);
    }

    /// The tables are equal, and nothing was reworked to make them so.
    #[track_caller]
    pub fn assert_converged(&self) {
        self.assert_equal();
        self.cli.status().assert_clean();
    }

    /// Captures and applies. The set must stop with a message that holds `words`, and say so wherever a user looks.
    #[track_caller]
    pub fn assert_stops(&self, words: &[&str]) {
        // Whether Capture also complains depends on which program can see the fault.
        self.cli.attempt(CAPTURE_ONCE);
        self.cli.fails(APPLY_ONCE, words);
        let status = self.cli.status();
        assert!(!status.is_healthy() && !status.errors().is_empty(), "status hides the stop: {}", status.0);
    }

    /// The documented remedy for a gap.
    #[track_caller]
    pub fn mend_gap(&self) {
        if !self.cli.attempt(CAPTURE_ONCE).status.success() {
            self.cli.run("capture SRC --cold --once");
        }
        self.cli.run("refresh SRC *");
        self.catch_up();
        self.assert_converged();
    }

    /// The quoted name of a table's CD table.
    #[track_caller]
    pub fn cd_table(&self, table: &str) -> String {
        let qualified = r#"'"' || cd_owner || '"."' || cd_table || '"'"#;
        let name = self.source.pick4(qualified, r#"'"' || cd_table || '"'"#, qualified, qualified);
        self.source.line(&format!("SELECT {name} FROM ibmsnap_register WHERE source_table = '{table}'"))
    }

    #[track_caller]
    pub fn cd_rows(&self, table: &str) -> i64 {
        self.source.count(&self.cd_table(table))
    }

    /// Sends Capture a signal, as IBM's users do.
    #[track_caller]
    pub fn signal(&self, kind: &str, subtype: &str, argument: &str) {
        self.source.run(&format!(
            "INSERT INTO ibmsnap_signal(signal_time, signal_type, signal_subtype, signal_input_in, signal_state)
             VALUES (CURRENT_TIMESTAMP, '{kind}', '{subtype}', '{argument}', 'P')"
        ));
    }

    /// What the programs and the servers said, for the report of a failure.
    pub fn evidence(&self) -> String {
        let mut evidence = self.cli.transcript();
        for database in [&self.source, &self.target].into_iter().filter(|database| database.is_postgres()) {
            let log = database.server().log();
            let errors: Vec<_> =
                log.lines().filter(|line| line.contains("ERROR:") || line.contains("STATEMENT:")).collect();
            evidence +=
                &format!("last errors on the server of {}:\n{}", database.name, last_lines(&errors.join("\n"), 4));
        }
        evidence
    }
}
