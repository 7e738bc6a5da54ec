//! A password that is kept apart from its URL, which only says where.

use crate::{Error, Result};
use secrecy::SecretString;
use std::path::PathBuf;

#[derive(Clone, Debug)]
pub(super) enum Kept {
    File(PathBuf),
    Variable(String),
}

impl Kept {
    /// `None` for any other option.
    pub(super) fn from_option(key: &str, value: &str) -> Option<Self> {
        match &key.to_ascii_lowercase()[..] {
            "password_file" => Some(Self::File(value.into())),
            "password_env" => Some(Self::Variable(value.to_owned())),
            _ => None,
        }
    }

    /// Call it for each login, so that a changed file needs no restart.
    pub(super) fn read(&self) -> Result<SecretString> {
        match self {
            Self::File(path) => match std::fs::read_to_string(path) {
                Ok(text) => Ok(text.lines().next().unwrap_or_default().into()),
                Err(error) => Err(Error::setup(
                    format!("cannot read the password file {}: {error}", path.display()),
                    "put the password on its first line, and let this user read it",
                )),
            },
            Self::Variable(name) => std::env::var(name).map(Into::into).map_err(|_| {
                Error::setup(
                    format!("the environment has no {name}, which password_env names"),
                    "set it to the password",
                )
            }),
        }
    }
}
