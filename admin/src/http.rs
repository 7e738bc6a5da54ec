//! Serves HTTP on a thread of its own. Answers may block.

use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use capply_sql::{Error, Result};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

pub const TEXT: &str = "text/plain; charset=utf-8";

/// Returns the address, which has its port even if that was 0. The server ends with the process.
pub fn serve(
    address: SocketAddr,
    answer: impl Fn(&Parts, &[u8]) -> Response + Send + Sync + 'static,
) -> Result<SocketAddr> {
    let answer = Arc::new(answer);
    let handle = async move |request: Parts, body: Bytes| {
        tokio::task::spawn_blocking(move || answer(&request, &body)).await.expect("an answer does not panic")
    };
    let start = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
        let listener = TcpListener::bind(address)?;
        let bound = listener.set_nonblocking(true).and_then(|()| listener.local_addr())?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        std::thread::spawn(move || {
            runtime.block_on(axum::serve(listener, axum::Router::new().fallback(handle)).into_future())
        });
        Ok(bound)
    };
    start().map_err(|error: std::io::Error| {
        Error::setup(format!("cannot listen on {address}: {error}"), "choose another port")
    })
}

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<String>) -> Response {
    let policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (status, headers, body.into()).into_response()
}
