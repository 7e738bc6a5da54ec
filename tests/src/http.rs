//! HTTP to servers that a scenario has started, and a webhook for it to call.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::poll::eventually;

/// Returns the status and the body.
#[track_caller]
pub fn request(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let request = ureq::http::Request::builder().method(method).uri(url);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let mut response = match body {
        "" => agent.run(request.body(()).unwrap()),
        _ => agent.run(request.body(body).unwrap()),
    }
    .unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

#[track_caller]
pub fn get(url: &str) -> (u16, String) {
    request("GET", url, &[], "")
}

/// Waits for a program to print `count` addresses.
#[track_caller]
pub fn printed_urls(count: usize, output: impl Fn() -> String) -> Vec<String> {
    let urls =
        || Vec::from_iter(output().split_whitespace().filter(|word| word.starts_with("http://")).map(String::from));
    eventually("the program prints its address", || urls().len() >= count);
    urls()
}

/// Keeps what is posted to it, except that it fails the first `refusals` times.
pub struct Webhook {
    pub url: String,
    received: Arc<Mutex<Vec<Value>>>,
}

impl Webhook {
    pub fn start(refusals: usize) -> Self {
        let (listener, received) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let hook = Self { url: format!("http://{}/hook", listener.local_addr().unwrap()), received: received.clone() };
        std::thread::spawn(move || {
            for (nth, stream) in listener.incoming().enumerate() {
                let mut stream = BufReader::new(stream.unwrap());
                let head: Vec<_> =
                    stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let length =
                    head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
                let notice = serde_json::from_reader(stream.by_ref().take(length.unwrap_or(0)));
                received.lock().unwrap().extend(notice.ok().filter(|_| nth >= refusals));
                let status = if nth < refusals { "500 Failed" } else { "204 No Content" };
                write!(stream.get_mut(), "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").ok();
            }
        });
        hook
    }

    pub fn received(&self) -> Vec<Value> {
        self.received.lock().unwrap().clone()
    }
}
