//! Turns server names into addresses, from this host's settings alone.

use crate::data::short_hash;
use crate::engine::{Address, Dialect, Session};
use crate::{Error, Result, Stop};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const NAME_LIMIT: usize = 18;

#[derive(Clone, Debug)]
pub struct Server {
    pub name: String,
    pub address: Address,
}

impl Server {
    pub fn connect(&self) -> Result<Box<dyn Session>> {
        self.connect_as("capply", &Stop::default())
    }

    /// `label` marks the connection on the server. `stop` interrupts its calls.
    pub fn connect_as(&self, label: &str, stop: &Stop) -> Result<Box<dyn Session>> {
        self.address.connect(label, stop).map_err(|error| error.context(format_args!("cannot open {}", self.address)))
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.address.dialect()
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    control: Option<String>,
    #[serde(default)]
    servers: BTreeMap<String, String>,
}

/// The servers file, the environment, and the URLs of this command line.
#[derive(Clone, Default)]
pub struct Servers {
    /// Keeps the passwords that the file is not given.
    given: BTreeMap<String, Address>,
}

impl Servers {
    /// Finds a server by name, or names the one at a URL.
    pub fn resolve(&mut self, name_or_url: &str) -> Result<Server> {
        if !name_or_url.contains(':') {
            return self.named(&checked_name(name_or_url)?);
        }
        let address = Address::parse(name_or_url)?;
        let known = self.list()?.into_iter().find(|server| server.address.place() == address.place());
        let name = known.map_or_else(|| derived_name(&address), |server| server.name);
        self.given.insert(name.clone(), address.clone());
        Ok(Server { name, address })
    }

    pub fn named(&self, name: &str) -> Result<Server> {
        let name = checked_name(name).map_err(|_| {
            let cause = format!("{} is not a server's name", name.rsplit('@').next().unwrap_or_default());
            Error::setup(cause, "control tables hold names only: save the URL with `capply server add`")
        })?;
        if let Some(address) = self.given.get(&name) {
            return Ok(Server { address: address.clone(), name });
        }
        match urls()?.get(&name) {
            Some(url) => server(name, url),
            None => Err(Error::setup(
                format!("no server is named {name} on this host"),
                format!("run `capply server add {name} URL`, or set CAPPLY_SERVER_{name}"),
            )),
        }
    }

    pub fn list(&self) -> Result<Vec<Server>> {
        urls()?.into_iter().map(|(name, url)| server(name, &url)).collect()
    }

    /// Saves a name for a URL, with its password if it has one.
    pub fn add(&self, name: &str, url: &str) -> Result<Server> {
        let server = Server { name: checked_name(name)?, address: Address::parse(url)? };
        edit(|file| file.servers.insert(server.name.clone(), server.address.url_with_password()))?;
        Ok(server)
    }

    /// Saves a server that was given as a URL, without its password. Tells whether it was new.
    pub fn remember(&self, server: &Server) -> Result<bool> {
        let is_new = !urls()?.contains_key(&server.name);
        if is_new {
            edit(|file| file.servers.insert(server.name.clone(), server.address.to_string()))?;
        }
        Ok(is_new)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let name = checked_name(name)?;
        let removed = edit(|file| {
            file.control.take_if(|control| control.eq_ignore_ascii_case(&name));
            file.servers.remove(&name)
        })?;
        removed.map(drop).ok_or_else(|| {
            Error::setup(format!("the servers file has no server named {name}"), "see `capply server list`")
        })
    }

    pub fn default_control(&self) -> Result<Option<String>> {
        Ok(read()?.control)
    }

    pub fn set_default_control(&self, name: &str) -> Result<()> {
        edit(|file| file.control = Some(name.to_owned()))
    }

    pub fn file_path() -> Result<PathBuf> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder = || variable("XDG_CONFIG_HOME").or_else(|| Some(std::env::home_dir()?.join(".config")));
        variable("CAPPLY_SERVERS")
            .or_else(|| Some(folder()?.join("capply/servers.toml")))
            .ok_or_else(|| Error::setup("there is no home folder for the servers file", "set CAPPLY_SERVERS to a path"))
    }
}

fn server(name: String, url: &str) -> Result<Server> {
    let address = Address::parse(url).map_err(|error| error.context(format_args!("server {name}")))?;
    Ok(Server { name, address })
}

/// The environment wins over the file.
fn urls() -> Result<BTreeMap<String, String>> {
    let mut urls = read()?.servers;
    urls.extend(std::env::vars_os().filter_map(|(key, url)| {
        Some((key.to_str()?.strip_prefix("CAPPLY_SERVER_")?.to_ascii_uppercase(), url.into_string().ok()?))
    }));
    Ok(urls)
}

/// The same address gets the same name on every host, so `replicate` finds its set again.
fn derived_name(address: &Address) -> String {
    let stem: String = address.database().chars().filter(char::is_ascii_alphanumeric).take(NAME_LIMIT - 7).collect();
    format!("{}_{}", if stem.is_empty() { "DB" } else { &stem }, short_hash(&address.place())).to_ascii_uppercase()
}

fn checked_name(name: &str) -> Result<String> {
    if (1..=NAME_LIMIT).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Ok(name.to_ascii_uppercase());
    }
    // The text is not repeated: it may be a mistyped address with a password in it.
    Err(Error::usage(
        "a server is neither a name nor a URL",
        format!(
            "give postgres://USER@HOST/DATABASE, mysql://USER@HOST/DATABASE, sqlite:FILE, or up to {NAME_LIMIT} letters, digits and _"
        ),
    ))
}

fn read() -> Result<File> {
    let path = Servers::file_path()?;
    let problem = |cause: String| {
        Error::setup(format!("cannot read the servers file {}: {cause}", path.display()), "correct or remove it")
    };
    let text = match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
        text => text.map_err(|error| problem(error.to_string()))?,
    };
    // The parser's own report quotes the line, which may hold a password.
    let mut file: File = toml::from_str(&text).map_err(|error| {
        let line = 1 + text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&b| b == b'\n').count();
        problem(format!("line {line} is not `control = \"NAME\"`, `[servers]`, or a new `NAME = \"URL\"` below that"))
    })?;
    for (name, url) in std::mem::take(&mut file.servers) {
        if file.servers.insert(name.to_ascii_uppercase(), url).is_some() {
            return Err(problem(format!("it names {} twice", name.to_ascii_uppercase())));
        }
    }
    warn_if_exposed(&path, &file);
    Ok(file)
}

/// A file that was written by hand has whatever mode its editor gave it.
fn warn_if_exposed(path: &Path, file: &File) {
    static ONCE: std::sync::Once = std::sync::Once::new();
    let mode = std::fs::metadata(path).map_or(0, |metadata| metadata.permissions().mode());
    let holds_secret = || file.servers.values().any(|url| Address::parse(url).is_ok_and(|url| url.holds_secret()));
    if mode & 0o022 != 0 || (mode & 0o044 != 0 && holds_secret()) {
        ONCE.call_once(|| {
            crate::Code::OPEN_SERVERS_FILE
                .log(format_args!("the servers file is open to other users: run chmod 600 {}", path.display()))
        });
    }
}

/// Replaces the file in one step, readable by its owner only.
fn edit<T>(change: impl FnOnce(&mut File) -> T) -> Result<T> {
    let path = Servers::file_path()?;
    let problem = |error: std::io::Error| {
        let cause = format!("cannot write the servers file {}: {error}", path.display());
        Error::setup(cause, "make its folder writable, or set CAPPLY_SERVERS to another path")
    };
    let absolute = std::path::absolute(&path).map_err(problem)?;
    let folder = absolute.parent().unwrap_or(&absolute);
    std::fs::create_dir_all(folder).map_err(problem)?;
    let _one_writer = std::fs::File::open(folder).and_then(|lock| lock.lock().map(|()| lock)).map_err(problem)?;
    let mut file = read()?;
    let outcome = change(&mut file);
    let mut replacement = tempfile::NamedTempFile::new_in(folder).map_err(problem)?;
    let text = toml::to_string(&file).expect("a table of strings is valid TOML");
    replacement.write_all(text.as_bytes()).and_then(|()| replacement.as_file().sync_all()).map_err(problem)?;
    replacement.persist(&path).map_err(|error| problem(error.error))?;
    Ok(outcome)
}
