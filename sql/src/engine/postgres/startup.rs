//! Logs in, and pins every setting that could change how a value is spelled or a statement is planned.

use super::Address;
use super::errors::server_error;
use super::wire::{CONNECT_TIMEOUT, Wire, lost};
use crate::{Error, Result, Stop};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use secrecy::ExposeSecret;

pub(super) const SETTINGS: [(&str, &str); 24] = [
    ("DateStyle", "ISO, YMD"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("xmloption", "content"),
    ("array_nulls", "on"),
    ("standard_conforming_strings", "on"),
    ("quote_all_identifiers", "off"),
    // With row security on, a load would leave rows out in silence.
    ("row_security", "off"),
    ("default_transaction_isolation", "read committed"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("client_min_messages", "error"),
    ("tcp_keepalives_idle", "15"),
    ("tcp_keepalives_interval", "5"),
    // A plan is kept while its table grows from empty to huge, so it must not depend on statistics.
    ("plan_cache_mode", "force_generic_plan"),
    ("enable_seqscan", "off"),
    ("enable_mergejoin", "off"),
    ("max_parallel_workers_per_gather", "0"),
    ("jit", "off"),
    ("work_mem", "64MB"),
];

pub(super) fn log_in(address: &Address, label: &str, extra: &[(&str, &str)], stop: &Stop) -> Result<Wire> {
    let mut wire = Wire::connect(address, stop)?;
    let identity = [("user", &address.user[..]), ("database", &address.database), ("application_name", label)];
    let parameters = identity.into_iter().chain([("client_encoding", "UTF8")]).chain(SETTINGS);
    frontend::startup_message(parameters.chain(extra.iter().copied()), &mut wire.output).map_err(lost)?;
    let mut scram = None;
    loop {
        wire.flush()?;
        if !wire.await_message(CONNECT_TIMEOUT)? {
            return Err(lost("the server does not answer"));
        }
        match wire.message()? {
            (b'R', body) => {
                let request = body.to_vec();
                authenticate(address, &request, &mut scram, &mut wire)?;
            }
            (b'E', body) => return Err(server_error(body)),
            (b'Z', _) => return Ok(wire),
            _ => {}
        }
    }
}

fn authenticate(address: &Address, request: &[u8], scram: &mut Option<ScramSha256>, wire: &mut Wire) -> Result<()> {
    let password = || {
        address.password()?.ok_or_else(|| {
            Error::setup(
                "the server wants a password",
                "put it in the URL, in PGPASSWORD, or in a file that the option password_file names",
            )
        })
    };
    let (method, data) = request.split_first_chunk().ok_or_else(|| lost("a malformed login message"))?;
    let output = &mut wire.output;
    match (u32::from_be_bytes(*method), scram.as_mut(), data.first_chunk()) {
        (0, None, _) => Ok(()),
        (3, None, _) => frontend::password_message(password()?.expose_secret().as_bytes(), output),
        (5, None, Some(&salt)) => {
            let hash = md5_hash(address.user.as_bytes(), password()?.expose_secret().as_bytes(), salt);
            frontend::password_message(hash.as_bytes(), output)
        }
        (10, None, _) if data.split(|&byte| byte == 0).any(|name| name == SCRAM_SHA_256.as_bytes()) => {
            let exchange = ScramSha256::new(password()?.expose_secret().as_bytes(), ChannelBinding::unsupported());
            frontend::sasl_initial_response(SCRAM_SHA_256, scram.insert(exchange).message(), output)
        }
        (11, Some(exchange), _) => {
            exchange.update(data).and_then(|()| frontend::sasl_response(exchange.message(), output))
        }
        (12, Some(exchange), _) => exchange.finish(data).map(|()| *scram = None),
        _ => {
            let remedy = "allow scram-sha-256 for this user in pg_hba.conf";
            return Err(Error::setup("the server asks for a way to log in that capply lacks", remedy));
        }
    }
    .map_err(lost)
}
