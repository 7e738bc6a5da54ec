use crate::{Error, Result};
use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Address {
    pub(super) path: PathBuf,
}

impl Address {
    pub(crate) fn parse(file: &str) -> Result<Self> {
        let wrong =
            || Error::usage("a SQLite URL names no file", "write sqlite:FILE; two programs cannot share :memory:");
        let file = Path::new(file.strip_prefix("//").unwrap_or(file));
        let absolute = std::path::absolute(file).ok().filter(|_| file != Path::new(":memory:")).ok_or_else(wrong)?;
        // The file may not exist yet, and must have the same address once it does.
        let in_real_folder = || Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?));
        Ok(Self { path: in_real_folder().unwrap_or(absolute.clone()) })
    }

    pub(crate) fn stem(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(crate) fn create(&self) -> Result<bool> {
        match std::fs::File::create_new(&self.path) {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(false),
            Err(error) => Err(Error::setup(
                format!("cannot create {self}: {error}"),
                "choose a folder that exists and is writable",
            )),
        }
    }

    pub(crate) fn delete(&self) {
        // An empty database that stays behind is only untidy.
        std::fs::remove_file(&self.path).ok();
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sqlite:{}", self.path.display())
    }
}
