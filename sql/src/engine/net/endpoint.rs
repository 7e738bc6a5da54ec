use crate::engine::password::Kept;
use crate::{Error, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use std::fmt;
use std::path::PathBuf;
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// What one engine's URLs are called, and what they may leave out.
#[derive(Debug)]
pub(crate) struct Conventions {
    pub engine: &'static str,
    pub scheme: &'static str,
    pub port: u16,
    pub user_variable: &'static str,
    pub password_variable: &'static str,
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    conventions: &'static Conventions,
    /// The URL without its password.
    shown: Url,
    /// A name, an IP address, or a path that leads to a Unix socket.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) user: String,
    password: Option<SecretString>,
    kept_password: Option<Kept>,
    pub database: String,
    pub(crate) ssl_mode: SslMode,
    pub(crate) root_certificates: Option<PathBuf>,
}

impl Endpoint {
    /// No message repeats any of the URL: in a mistyped one, any part may be the password.
    pub(crate) fn parse(text: &str, conventions: &'static Conventions) -> Result<Self> {
        let Conventions { engine, scheme, port, user_variable, .. } = *conventions;
        let wrong = |cause: &str| {
            Error::usage(
                format!("a {engine} URL {cause}"),
                format!(
                    "write {scheme}://USER:PASSWORD@HOST:PORT/DATABASE, with %XX for / ? # @ in the password; the options \
                 are host, port, user, password, password_file, password_env, sslrootcert, and \
                     sslmode=disable|prefer|require|verify-ca|verify-full"
                ),
            )
        };
        let url = Url::parse(text.trim()).map_err(|error| wrong(&format!("is malformed ({error})")))?;
        if !url.has_authority() || url.fragment().is_some() || url.path().contains('@') {
            return Err(wrong("is malformed"));
        }
        let decoded = |part: &str| {
            let text = percent_decode_str(part).decode_utf8().ok().filter(|text| !text.contains('\0'));
            text.map(String::from).ok_or_else(|| wrong("has an escape that is not UTF-8 text"))
        };
        let mut address = Self {
            host: decoded(url.host_str().unwrap_or("localhost").trim_matches(['[', ']']))?,
            port: url.port().unwrap_or(port),
            conventions,
            user: decoded(url.username())?,
            password: url.password().map(decoded).transpose()?.map(Into::into),
            database: decoded(url.path().trim_start_matches('/'))?,
            kept_password: None,
            ssl_mode: SslMode::Prefer,
            root_certificates: None,
            shown: url.clone(),
        };
        let mut shown_options = Vec::new();
        for option in url.query().unwrap_or_default().split('&').filter(|option| !option.is_empty()) {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            let value = decoded(value)?;
            match (key, value.as_str()) {
                ("password", _) => {
                    address.password = Some(value.into());
                    continue;
                }
                ("password_file" | "password_env", _) => address.kept_password = Kept::from_option(key, &value),
                ("host", _) => address.host = value,
                ("user", _) => address.user = value,
                ("port", _) => address.port = value.parse().map_err(|_| wrong("has a port that is not a number"))?,
                ("sslrootcert", _) => address.root_certificates = Some(value.into()),
                ("sslmode", "disable") => address.ssl_mode = SslMode::Disable,
                ("sslmode", "prefer") => address.ssl_mode = SslMode::Prefer,
                ("sslmode", "require") => address.ssl_mode = SslMode::Require,
                ("sslmode", "verify-ca") => address.ssl_mode = SslMode::VerifyCa,
                ("sslmode", "verify-full") => address.ssl_mode = SslMode::VerifyFull,
                _ => return Err(wrong("has an unknown option or sslmode")),
            }
            shown_options.push(option);
        }
        // This fails only for a URL with no host, which can hold no password.
        address.shown.set_password(None).ok();
        address.shown.set_query(Some(shown_options.join("&").as_str()).filter(|options| !options.is_empty()));
        if address.user.is_empty() {
            let from_environment = std::env::var(user_variable).or_else(|_| std::env::var("USER"));
            address.user = from_environment.map_err(|_| wrong("names no user"))?;
        }
        if address.database.is_empty() {
            return Err(wrong("names no database"));
        }
        Ok(address)
    }

    pub(crate) fn password(&self) -> Result<Option<SecretString>> {
        let usual = || std::env::var(self.conventions.password_variable).ok().map(Into::into);
        match &self.kept_password {
            Some(kept) => kept.read().map(Some),
            None => Ok(self.password.clone().or_else(usual)),
        }
    }

    pub(crate) fn place(&self) -> String {
        format!("{}:{}/{}", self.host, self.port, self.database)
    }

    pub(crate) fn url_with_password(&self) -> String {
        let Some(password) = &self.password else { return self.to_string() };
        let separator = if self.shown.query().is_some() { '&' } else { '?' };
        format!("{self}{separator}password={}", utf8_percent_encode(password.expose_secret(), NON_ALPHANUMERIC))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::postgres::CONVENTIONS;

    #[test]
    fn the_password_is_kept_and_never_shown() {
        for url in ["postgres://u:s3cret%2F+@h/d?sslmode=require", "postgres://u@h/d?password=s3cret%2F+"] {
            let address = Endpoint::parse(url, &CONVENTIONS).unwrap();
            assert!(!format!("{address} {address:?}").contains("s3cret"));
            let saved = Endpoint::parse(&address.url_with_password(), &CONVENTIONS).unwrap();
            assert_eq!(saved.password.unwrap().expose_secret(), "s3cret/+");
        }
    }

    #[test]
    fn an_unescaped_password_is_refused_without_being_repeated() {
        for url in ["postgres://u:1/s3cret@h/d", "postgres://u:1#s3cret@h/d", "postgres://u:1?s3cret@h/d"] {
            assert!(!Endpoint::parse(url, &CONVENTIONS).unwrap_err().to_string().contains("s3cret"));
        }
    }
}
