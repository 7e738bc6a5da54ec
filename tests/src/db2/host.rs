//! The one Java process that holds all Derby databases. It starts on first use, and ends when our end of its input
//! closes, which is when this process ends in any way.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

/// Most of Derby's generated code runs only a few times, so the optimising compiler costs more than it saves.
const JAVA_OPTIONS: [&str; 4] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms512m", "-XX:MetaspaceSize=256m"];

static HOST: LazyLock<Host> = LazyLock::new(Host::start);

struct Host {
    pipes: Mutex<(Child, BufReader<ChildStdout>)>,
    port: u16,
}

impl Host {
    fn start() -> Self {
        let mut java = Command::new("java");
        java.args(JAVA_OPTIONS).args(["-cp", &setting("CAPPLY_DERBY_CLASSPATH"), "host.Host"]);
        // The host removes the folder.
        java.arg(tempfile::Builder::new().prefix("capply-derby-").tempdir().unwrap().keep());
        let mut child = java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("java runs");
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let port = read_line(&mut output).parse().expect("the Derby host prints its port");
        Self { pipes: Mutex::new((child, output)), port }
    }
}

pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use tests/run"))
}

pub fn port() -> u16 {
    HOST.port
}

/// The commands are those of `Host.java`.
pub fn command(words: &[&str]) -> Result<usize, String> {
    assert!(!words.concat().contains(['\t', '\n']), "a word of {words:?} has a tab or a line break");
    let (child, output) = &mut *HOST.pipes.lock().unwrap_or_else(PoisonError::into_inner);
    writeln!(child.stdin.as_mut().unwrap(), "{}", words.join("\t")).map_err(|error| error.to_string())?;
    let answer = read_line(output);
    answer.strip_prefix("ok ").and_then(|number| number.parse().ok()).ok_or(answer)
}

fn read_line(output: &mut impl BufRead) -> String {
    output.lines().next().and_then(Result::ok).unwrap_or_else(|| "the Derby host has ended".into())
}
