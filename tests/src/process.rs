//! A child process whose output goes to files, and which does not outlive its owner.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::poll::{PATIENCE, holds_within};

pub struct Process {
    child: Child,
    description: String,
    log: PathBuf,
    patience: Duration,
}

impl Process {
    /// Output goes to `log` with the extensions `out` and `err`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = |extension| File::create(log.with_extension(extension)).unwrap();
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let description = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let child = command.stdin(Stdio::null()).stdout(file("out")).stderr(file("err")).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start `{description}`: {error}"));
        Self { child, description, log: log.to_owned(), patience: PATIENCE * 2 }
    }

    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once the child is reaped, its id may be another process's.
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub fn stdout(&self) -> String {
        self.output("out")
    }

    pub fn stderr(&self) -> String {
        self.output("err")
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        assert!(holds_within(self.patience, || !self.is_running()), "`{}` did not end", self.description);
        let status = self.child.wait().unwrap();
        Outcome { command: self.description.clone(), status, stdout: self.output("out"), stderr: self.stderr() }
    }

    /// Sends SIGTERM, which must end the process cleanly.
    #[track_caller]
    pub fn terminate(mut self) -> Outcome {
        self.signal(Signal::TERM);
        self.finish().succeeds()
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(mut self) {
        assert!(self.is_running(), "`{}` had already ended", self.description);
    }

    fn output(&self, extension: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.log.with_extension(extension)).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().unwrap();
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits_with(0)
    }

    #[track_caller]
    pub fn exits_with(self, code: i32) -> Self {
        assert!(
            self.status.code() == Some(code),
            "`{}` should exit with {code}, but ended with {}\n{}",
            self.command,
            self.status,
            self.text()
        );
        self
    }

    /// Exit status 1, with a cause and a remedy that hold all of `words`.
    #[track_caller]
    pub fn fails_naming(self, words: &[&str]) -> Self {
        let failed = self.exits_with(1);
        let message = failed.stderr.rfind("error: ").map_or("", |start| &failed.stderr[start..]);
        assert!(message.contains("fix: "), "`{}` gave no cause and remedy:\n{}", failed.command, failed.stderr);
        failed.mentions(words)
    }

    /// Ignores case, as names are folded.
    #[track_caller]
    pub fn mentions(self, words: &[&str]) -> Self {
        let text = self.text().to_lowercase();
        for word in words {
            assert!(
                text.contains(&word.to_lowercase()),
                "`{}` should mention {word:?}:\n{}",
                self.command,
                self.text()
            );
        }
        self
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}
