//! What the engines with a wire protocol of their own share: the URL, the socket and TLS.

mod endpoint;
mod socket;
mod tls;

pub use endpoint::Endpoint;
pub(super) use endpoint::{Conventions, SslMode};
pub(super) use socket::{CONNECT_TIMEOUT, Protocol, Socket, lost};
