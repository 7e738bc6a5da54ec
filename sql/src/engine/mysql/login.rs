//! The greeting, TLS and authentication.

use super::connection::{Connection, HEADER, Packets};
use super::errors::server_error;
use super::{Address, Flavor};
use crate::engine::net::{CONNECT_TIMEOUT, Endpoint, Socket, SslMode, lost};
use crate::{Error, Result, Stop};
use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest};
use mysql_common::proto::MySerialize;
use secrecy::ExposeSecret;
use std::io::{self, Read, Write};

const LARGEST_PACKET: u32 = 1 << 30;
const UTF8MB4: u8 = 45;
/// With FOUND_ROWS, an update counts the rows that it finds. Without LOCAL_FILES, a server cannot ask for our files.
const WANTED: Flags = Flags::CLIENT_PROTOCOL_41
    .union(Flags::CLIENT_LONG_PASSWORD)
    .union(Flags::CLIENT_SECURE_CONNECTION)
    .union(Flags::CLIENT_PLUGIN_AUTH)
    .union(Flags::CLIENT_TRANSACTIONS)
    .union(Flags::CLIENT_FOUND_ROWS)
    .union(Flags::CLIENT_CONNECT_WITH_DB)
    .union(Flags::CLIENT_MULTI_STATEMENTS)
    .union(Flags::CLIENT_MULTI_RESULTS);

pub(super) fn log_in(address: &Address, stop: &Stop) -> Result<Connection> {
    let endpoint = &address.0;
    let mut socket = Socket::<Packets>::open(endpoint, stop)?;
    let greeting = read_greeting(socket.unbuffered()).map_err(lost)?;
    if let [0xff, error @ ..] = &greeting[..] {
        return Err(server_error(error));
    }
    let greeting: HandshakePacket<'_> = ParseBuf(&greeting).parse(()).map_err(|_| lost(NOT_MYSQL))?;
    let flavor = if greeting.server_version_str().contains("MariaDB") { Flavor::MariaDb } else { Flavor::MySql };
    address.remember(flavor);

    let is_local = endpoint.host.starts_with('/');
    let asks = endpoint.ssl_mode != SslMode::Disable && !is_local;
    let uses_tls = asks && greeting.capabilities().contains(Flags::CLIENT_SSL);
    if asks && !uses_tls && endpoint.ssl_mode != SslMode::Prefer {
        return Err(Error::setup("the server does not offer TLS", "set ssl_cert and ssl_key there, or lower sslmode"));
    }
    let flags = if uses_tls { WANTED | Flags::CLIENT_SSL } else { WANTED };
    if uses_tls {
        let request = serialized(&SslRequest::new(flags, LARGEST_PACKET, UTF8MB4));
        socket.unbuffered().write_all(&[&[request.len() as u8, 0, 0, 1], &request[..]].concat()).map_err(lost)?;
    }
    socket.settle(endpoint, uses_tls)?;

    let mut connection = Connection::new(socket, flavor, 1 + u8::from(uses_tls));
    let plugin = greeting.auth_plugin().filter(|plugin| *plugin == AuthPlugin::CachingSha2Password);
    let (plugin, nonce) = (plugin.unwrap_or(AuthPlugin::MysqlNativePassword), greeting.nonce());
    let (user, database) = (Some(endpoint.user.as_bytes()), Some(endpoint.database.as_bytes()));
    let proof = Some(proof(endpoint, &plugin, &nonce)?);
    let response = HandshakeResponse::new(proof, (8, 0, 0), user, database, Some(plugin), flags, None, LARGEST_PACKET);
    connection.send(&[&serialized(&response)])?;
    authenticate(&mut connection, endpoint, nonce, uses_tls || is_local).map(|()| connection)
}

const NOT_MYSQL: &str = "what answers there is neither MySQL nor MariaDB";

fn read_greeting(mut socket: impl Read) -> io::Result<Vec<u8>> {
    let mut header = [0; HEADER];
    socket.read_exact(&mut header)?;
    let [low, high, 0, 0] = header else { return Err(io::Error::other(NOT_MYSQL)) };
    let mut greeting = vec![0; u16::from_le_bytes([low, high]).into()];
    socket.read_exact(&mut greeting).map(|()| greeting)
}

fn authenticate(connection: &mut Connection, endpoint: &Endpoint, mut nonce: Vec<u8>, is_private: bool) -> Result<()> {
    const CACHED: u8 = 3;
    const NOT_CACHED: u8 = 4;
    const SEND_PUBLIC_KEY: u8 = 2;
    let secret = endpoint.password()?.unwrap_or_default();
    let password = || [secret.expose_secret().as_bytes(), &[0]].concat();
    loop {
        if !connection.socket.await_message(CONNECT_TIMEOUT)? {
            return Err(lost("the server does not answer"));
        }
        let answer = match connection.packet()? {
            [0, ..] => return Ok(()),
            [0xff, error @ ..] => return Err(server_error(error)),
            [1, CACHED] => continue,
            [1, NOT_CACHED] if is_private => password(),
            [1, NOT_CACHED] => vec![SEND_PUBLIC_KEY],
            [1, key @ ..] if key.starts_with(b"-----BEGIN PUBLIC KEY-----") => {
                let masked: Vec<_> = password().iter().zip(nonce.iter().cycle()).map(|(a, b)| a ^ b).collect();
                mysql_common::crypto::encrypt(&masked, key)
            }
            other => {
                let switch: AuthSwitchRequest<'_> = ParseBuf(other).parse(()).map_err(|_| lost(NOT_MYSQL))?;
                nonce = switch.plugin_data().to_vec();
                proof(endpoint, &switch.auth_plugin(), &nonce)?
            }
        };
        connection.send(&[&answer])?;
    }
}

fn proof(endpoint: &Endpoint, plugin: &AuthPlugin<'_>, nonce: &[u8]) -> Result<Vec<u8>> {
    if !matches!(plugin, AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password) {
        return Err(Error::setup(
            format!("the server asks for a login by {}", String::from_utf8_lossy(plugin.as_bytes())),
            "use an account that is identified by caching_sha2_password or mysql_native_password",
        ));
    }
    let password = endpoint.password()?.unwrap_or_default();
    Ok(plugin.gen_data(Some(password.expose_secret()), nonce).map(|proof| proof.to_vec()).unwrap_or_default())
}

fn serialized(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}
