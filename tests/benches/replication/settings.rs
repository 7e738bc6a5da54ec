//! What the environment chooses.

use std::fmt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::str::FromStr;

use capply_tests::server::tool;

pub const BUILT_IN: &str = "built-in";
pub const CAPPLY: &str = "capply";

pub struct Settings {
    pub executable: PathBuf,
    pub runs: u64,
    pub steady_seconds: u64,
    scale: f64,
    only: String,
}

impl Settings {
    pub fn from_environment() -> Self {
        let only = variable("CAPPLY_BENCH_ONLY", String::new());
        assert!(["", BUILT_IN, CAPPLY].contains(&only.as_str()), "CAPPLY_BENCH_ONLY is {BUILT_IN} or {CAPPLY}");
        Self {
            executable: std::env::var_os("CAPPLY_BIN")
                .map_or_else(build_release, |path| std::path::absolute(path).unwrap()),
            runs: variable("CAPPLY_BENCH_RUNS", 3).max(1),
            steady_seconds: variable("CAPPLY_BENCH_STEADY_SECONDS", 600),
            scale: variable("CAPPLY_BENCH_SCALE", 1.0),
            only,
        }
    }

    pub fn scaled(&self, size: u64) -> u64 {
        ((size as f64 * self.scale) as u64).max(1)
    }

    pub fn includes(&self, contender: &str) -> bool {
        self.only.is_empty() || self.only == contender
    }

    /// Both contenders, taking turns to go first.
    pub fn contenders(&self, round: u64) -> Vec<&'static str> {
        let order = if round.is_multiple_of(2) { [BUILT_IN, CAPPLY] } else { [CAPPLY, BUILT_IN] };
        order.into_iter().filter(|contender| self.includes(contender)).collect()
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let version = Command::new(tool("postgres")).arg("--version").output().expect("PostgreSQL runs").stdout;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let version = String::from_utf8_lossy(&version);
        write!(out, "{}, {cores} cores, scale {}, {} runs after a warm-up", version.trim(), self.scale, self.runs)
    }
}

fn variable<T: FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} cannot be {text:?}")))
}

fn build_release() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "-p", "capply", "--message-format=json-render-diagnostics"]);
    let output = cargo.stderr(Stdio::inherit()).output().expect("cargo runs");
    assert!(output.status.success(), "the release build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>().flatten();
    messages
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .last()
        .expect("cargo built an executable")
}
