//! The executable, as one user runs it: with a home folder, a servers file and an environment of their own.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::poll::{PATIENCE, eventually};
use crate::process::{Outcome, Process, Signal};

/// Clones share the folder and the transcript.
#[derive(Clone)]
pub struct Cli {
    executable: PathBuf,
    environment: BTreeMap<String, String>,
    patience: Duration,
    allows_triggers: bool,
    allows_locks: bool,
    home: Arc<TempDir>,
    commands: Arc<Mutex<Vec<String>>>,
}

impl Cli {
    pub fn new(executable: PathBuf) -> Self {
        let home = Arc::new(tempfile::Builder::new().prefix("capply-home-").tempdir().unwrap());
        Self {
            executable,
            environment: BTreeMap::new(),
            patience: PATIENCE * 2,
            allows_triggers: false,
            allows_locks: false,
            home,
            commands: Arc::default(),
        }
    }

    pub fn with(&self, variable: &str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.environment.insert(variable.into(), value.into());
        changed
    }

    pub fn with_server(&self, name: &str, url: &str) -> Self {
        self.with(&format!("CAPPLY_SERVER_{name}"), url)
    }

    pub fn with_control(&self, name: &str) -> Self {
        self.with("CAPPLY_CONTROL", name)
    }

    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    /// A user who adds `--triggers` and `--lock` wherever they go, and names all tables as `*.*`.
    pub fn allowing_triggers(&self, allows_triggers: bool) -> Self {
        Self { allows_triggers, ..self.clone() }
    }

    /// A user who adds `--lock` wherever it goes.
    pub fn allowing_locks(&self, allows_locks: bool) -> Self {
        Self { allows_locks, ..self.clone() }
    }

    pub fn allows_triggers(&self) -> bool {
        self.allows_triggers
    }

    /// The same user, knowing no server by name.
    pub fn without_environment(&self) -> Self {
        Self { environment: BTreeMap::new(), ..self.clone() }
    }

    /// A file in the folder where commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn servers_file(&self) -> PathBuf {
        self.path("servers.toml")
    }

    /// `line` is split at blanks, except between backticks. Two backticks together are an empty argument.
    pub fn spawn(&self, line: &str) -> Process {
        let mut command = Command::new(&self.executable);
        let loads = line.starts_with("replicate ") || line.starts_with("member add ");
        let line = &if self.allows_locks && loads { format!("{line} --lock") } else { line.to_owned() };
        command
            .args(if self.allows_triggers { with_triggers(arguments(line)) } else { arguments(line) })
            .current_dir(self.home.path())
            .env_clear();
        command
            .envs(std::env::vars().filter(|(name, _)| ["PATH", "TMPDIR", "RUST_BACKTRACE"].contains(&name.as_str())));
        command.env("HOME", self.home.path()).env("CAPPLY_SERVERS", self.servers_file()).envs(&self.environment);
        let mut commands = self.commands.lock().unwrap();
        let failpoint =
            self.environment.get("CAPPLY_FAILPOINT").map(|point| format!("  # {point}")).unwrap_or_default();
        commands.push(format!("capply {line}{failpoint}"));
        let log = self.log(commands.len() - 1);
        drop(commands);
        Process::spawn(&mut command, &log).with_patience(self.patience)
    }

    #[track_caller]
    pub fn attempt(&self, line: &str) -> Outcome {
        self.spawn(line).finish()
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.attempt(line).succeeds()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, words: &[&str]) -> Outcome {
        self.attempt(line).fails_naming(words)
    }

    /// Runs a command that must die at a failpoint: `NAME`, or `NAME:N` for its Nth hit.
    #[track_caller]
    pub fn crash_at(&self, point: &str, line: &str) {
        let setting =
            point.split_once(':').map_or(format!("{point}:abort"), |(name, hit)| format!("{name}:abort:{hit}"));
        let outcome = self.with("CAPPLY_FAILPOINT", &setting).attempt(line);
        assert_eq!(outcome.status.signal(), Some(Signal::ABORT.as_raw()), "`{line}` did not reach {point}");
    }

    /// Starts a command that will pause at a failpoint.
    pub fn spawn_pausing_at(&self, point: &str, line: &str) -> Paused {
        let gate = self.path(&format!("gate-{}", fastrand::u64(..)));
        let process = self.with("CAPPLY_FAILPOINT", &format!("{point}:pause:{}", gate.display())).spawn(line);
        Paused { process, gate }
    }

    #[track_caller]
    pub fn pause_at(&self, point: &str, line: &str) -> Paused {
        let mut paused = self.spawn_pausing_at(point, line);
        paused.await_arrival();
        paused
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        let outcome = self.attempt("status --json");
        let report: Value = serde_json::from_str(&outcome.stdout).expect("status prints JSON");
        outcome.exits_with(if report["healthy"] == true { 0 } else { 3 });
        Status(report)
    }

    /// All that the commands have printed so far, without the commands.
    pub fn output(&self) -> String {
        (0..self.commands.lock().unwrap().len()).map(|number| self.printed(number)).collect()
    }

    /// The last commands, each with the end of its output.
    pub fn transcript(&self) -> String {
        let commands = self.commands.lock().unwrap();
        let mut entries: Vec<_> = commands
            .iter()
            .enumerate()
            .map(|(number, command)| format!("$ {command}\n{}", last_lines(&self.printed(number), 20)))
            .collect();
        entries.dedup();
        entries[entries.len().saturating_sub(25)..].concat()
    }

    fn printed(&self, number: usize) -> String {
        ["out", "err"]
            .map(|stream| fs::read_to_string(self.log(number).with_extension(stream)).unwrap_or_default())
            .concat()
    }

    fn log(&self, number: usize) -> PathBuf {
        self.path(&format!("command-{number}"))
    }
}

fn arguments(line: &str) -> Vec<String> {
    let (mut arguments, mut current, mut quoted) = (Vec::new(), None::<String>, false);
    for character in line.chars() {
        if character == '`' {
            quoted = !quoted;
            current.get_or_insert_default();
        } else if character.is_whitespace() && !quoted {
            arguments.extend(current.take());
        } else {
            current.get_or_insert_default().push(character);
        }
    }
    assert!(!quoted, "a backtick is not closed in: {line}");
    arguments.extend(current);
    arguments
}

fn with_triggers(arguments: Vec<String>) -> Vec<String> {
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    let added: &[_] = match () {
        () if has("replicate") && has("--tables") => &["--triggers", "--lock"],
        () if has("replicate") => &["--triggers", "--lock", "--tables", "*"],
        () if has("member") && has("add") => &["--triggers", "--lock"],
        () if has("register") => &["--triggers"],
        () => return arguments,
    };
    let all = arguments.iter().map(String::as_str).chain(added.iter().copied());
    all.map(|argument| if argument == "*" { "*.*" } else { argument }.to_owned()).collect()
}

pub fn last_lines(text: &str, limit: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(limit)..].iter().map(|line| format!("    {line:.400}\n")).collect()
}

pub struct Paused {
    pub process: Process,
    gate: PathBuf,
}

impl Paused {
    pub fn has_arrived(&self) -> bool {
        self.gate.with_extension("reached").exists()
    }

    #[track_caller]
    pub fn await_arrival(&mut self) {
        eventually("the failpoint is reached", || self.has_arrived() || !self.process.is_running());
        assert!(self.has_arrived(), "the program ended before its failpoint");
    }

    pub fn resume(self) -> Process {
        fs::write(&self.gate, "").unwrap();
        self.process
    }
}

/// What `status --json` printed.
#[derive(Debug)]
pub struct Status(pub Value);

impl Status {
    pub fn is_healthy(&self) -> bool {
        self.0["healthy"] == true
    }

    pub fn sets(&self) -> impl Iterator<Item = &Value> {
        self.0["sets"].as_array().into_iter().flatten()
    }

    pub fn members(&self) -> impl Iterator<Item = &Value> {
        self.sets().flat_map(|set| set["members"].as_array().into_iter().flatten())
    }

    /// The errors of all sets.
    pub fn errors(&self) -> String {
        self.sets().filter_map(|set| set["error"].as_str()).collect()
    }

    /// Rework makes the rows right even where a change was lost or doubled, so equal tables alone prove too little.
    #[track_caller]
    pub fn assert_clean(&self) {
        let clean =
            |member: &Value| member["reworked"] == 0 && member["out_of_sync"] == false && member["state"] != "new";
        assert!(
            self.members().count() > 0 && self.members().all(clean) && self.errors().is_empty(),
            "status: {}",
            self.0
        );
    }
}
