//! Headless Chromium, driven through WebDriver.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::request;
use crate::poll::{PATIENCE, eventually, holds_within};
use crate::process::Process;

const FLAGS: [&str; 9] = [
    "--headless",
    "--window-size=1100,1100",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    session: String,
    _driver: Process,
    _home: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let driver = Process::spawn(
            Command::new("chromedriver").arg("--port=0").env("HOME", home.path()),
            &home.path().join("driver"),
        );
        let port = || Some(driver.stdout().split_once("successfully on port ")?.1.split_once('.')?.0.to_owned());
        eventually("chromedriver listens", || port().is_some());
        let sessions = format!("http://127.0.0.1:{}/session", port().unwrap());
        // Chromium has no sandbox for root.
        let flags =
            Vec::from_iter(FLAGS.into_iter().chain(rustix::process::geteuid().is_root().then_some("--no-sandbox")));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let made = post(&sessions, &json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        let browser = Self {
            session: format!("{sessions}/{}", made["sessionId"].as_str().unwrap()),
            _driver: driver,
            _home: home,
        };
        browser.visit(url);
        browser
    }

    pub fn visit(&self, url: &str) {
        self.call("url", &json!({"url": url})).unwrap();
    }

    /// `Null` while the page is being loaded.
    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("execute/sync", &json!({"script": format!("return {expression}"), "args": []})).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_text(&self, words: &str) {
        let text = || self.evaluate("document.body.innerText").as_str().unwrap_or_default().to_owned();
        assert!(holds_within(PATIENCE, || text().contains(words)), "the page never showed {words:?}:\n{}", text());
    }

    /// Clicks the first button with this label, and agrees to any question.
    #[track_caller]
    pub fn click(&self, label: &str) {
        let button = json!({"using": "xpath", "value": format!("//button[. = '{label}']")});
        let click = || {
            let found = self.call("element", &button).ok()?;
            self.call(&format!("element/{}/click", found.as_object()?.values().next()?.as_str()?), &json!({})).ok()
        };
        eventually(&format!("{label} can be clicked"), || click().is_some());
        self.call("alert/accept", &json!({})).ok();
    }

    /// Errors of scripts, and what the page's policy has blocked.
    pub fn complaints(&self) -> Vec<String> {
        let log = self.call("se/log", &json!({"type": "browser"})).unwrap();
        log.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }

    fn call(&self, path: &str, body: &Value) -> Result<Value, String> {
        post(&format!("{}/{path}", self.session), body)
    }
}

fn post(url: &str, body: &Value) -> Result<Value, String> {
    match request("POST", url, &[("content-type", "application/json")], &body.to_string()) {
        (200, answer) => Ok(serde_json::from_str::<Value>(&answer).unwrap()["value"].take()),
        (_, error) => Err(error),
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request("DELETE", &self.session, &[], "");
    }
}
