//! Tells a command or a webhook that an alert has started or cleared.

use crate::cli::Notices;
use capply_sql::control::alert::Alert;
use capply_sql::{Code, Error, Result, Stop};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use ureq::tls::{RootCerts, TlsConfig};

const PATIENCE: Duration = Duration::from_secs(30);

/// Sends the notices that are due, and counts each in the alert. One that fails is due again at the next check.
pub fn catch_up(alert: &mut Alert, notices: &Notices, stop: &Stop) -> bool {
    while alert.notified <= i32::from(alert.cleared.is_some()) {
        let (event, time) =
            alert.cleared.filter(|_| alert.notified > 0).map_or(("started", alert.started), |time| ("cleared", time));
        let text = format!("{}: {} {event}: {}", alert.subject, alert.condition, alert.description);
        let fields = [
            ("id", alert.id.to_string()),
            ("event", event.to_owned()),
            ("condition", alert.condition.clone()),
            ("subject", alert.subject.clone()),
            ("time", time.to_string()),
            ("text", text.clone()),
        ];
        let sent = match notices {
            Notices { exec: Some(command), .. } => run(command, &fields, stop),
            Notices { webhook: Some(url), .. } => post(url, &fields),
            _ => Ok(()),
        };
        if let Err(error) = sent {
            Code::NOT_NOTIFIED.log(format_args!("cannot tell that {text}: {}", error.cause()));
            return false;
        }
        if alert.notified == 0 { Code::ALERT_STARTED } else { Code::ALERT_CLEARED }.log(text);
        alert.notified += 1;
    }
    true
}

/// The alert reaches the shell only as variables, so nothing in it is run.
fn run(command: &str, fields: &[(&str, String)], stop: &Stop) -> Result<()> {
    let failure = |cause: String| Error::setup(format!("the command {cause}"), "correct --exec");
    let variables = fields.iter().map(|(name, value)| (format!("CAPPLY_ALERT_{}", name.to_ascii_uppercase()), value));
    let mut child = Command::new("sh")
        .args(["-c", command])
        .envs(variables)
        .stdin(Stdio::null())
        .spawn()
        .map_err(|error| failure(format!("cannot start: {error}")))?;
    let started = Instant::now();
    while started.elapsed() < PATIENCE && stop.sleep(Duration::from_millis(10)).is_ok() {
        if let Some(status) = child.try_wait().map_err(Error::unexpected)? {
            return if status.success() { Ok(()) } else { Err(failure(format!("ended with {status}"))) };
        }
    }
    child.kill().and_then(|()| child.wait()).ok();
    Err(failure("did not end in time".to_owned()))
}

fn post(url: &str, fields: &[(&str, String)]) -> Result<()> {
    let body = serde_json::Value::from_iter(fields.iter().cloned()).to_string();
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let agent = ureq::Agent::config_builder()
        .timeout_global(Some(PATIENCE))
        .max_redirects(0)
        .tls_config(tls)
        .build()
        .new_agent();
    // The URL is often the secret.
    let failure =
        |cause: String| Error::setup(format!("the webhook failed: {}", cause.replace(url, "...")), "correct --webhook");
    let status = agent
        .post(url)
        .content_type("application/json")
        .send(body)
        .map_err(|error| failure(error.to_string()))?
        .status();
    if status.is_success() { Ok(()) } else { Err(failure(status.to_string())) }
}
