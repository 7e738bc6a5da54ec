//! The text of a definitions file or a script, however an editor has saved it.

use capply_sql::{Error, Result};
use std::io::Read;
use std::path::Path;

const MOST_MEGABYTES: u64 = 16;

pub struct Input {
    /// For messages.
    pub name: String,
    pub text: String,
}

impl Input {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Self> {
        let is_piped = path == Path::new("-");
        let name = if is_piped { "standard input".to_owned() } else { path.display().to_string() };
        let (limit, mut bytes) = (MOST_MEGABYTES << 20, Vec::new());
        let read = match is_piped {
            true => std::io::stdin().take(limit + 1).read_to_end(&mut bytes),
            false => std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)),
        };
        read.map_err(|error| Error::setup(format!("cannot read {name}: {error}"), "check the path"))?;
        if bytes.len() as u64 > limit {
            return Err(Error::setup(format!("{name} is larger than {MOST_MEGABYTES} MB"), "split it"));
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
            let error = Error::setup("this is not UTF-8 text", "save the file as UTF-8");
            return Err(on_line(1 + text[..at].matches('\n').count())(error).context(name));
        }
        Ok(Self { name, text })
    }
}

/// Says where a mistake is. Line 0 is none: what was exported has no lines.
pub fn on_line(line: usize) -> impl Fn(Error) -> Error {
    move |error| {
        if line == 0 || error.cause().starts_with("line ") { error } else { error.context(format_args!("line {line}")) }
    }
}
