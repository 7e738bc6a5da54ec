use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::fmt;

/// A table as its catalog spells it. `schema` is empty on an engine that has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }

    /// The name as it goes into SQL.
    pub fn quoted(&self) -> String {
        if self.schema.is_empty() {
            quote(&self.name)
        } else {
            format!("{}.{}", quote(&self.schema), quote(&self.name))
        }
    }

    /// The name as one word of a shell command, for remedies that users paste.
    pub fn shell_word(&self) -> String {
        let shown = self.to_string();
        if shown.contains('"') { format!("'{}'", shown.replace('\'', r"'\''")) } else { shown }
    }
}

/// The name as a user types it: quoted only where it has to be.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |part: &str| {
            let plain = part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
            if plain { part.to_owned() } else { quote(part) }
        };
        if !self.schema.is_empty() {
            write!(f, "{}.", shown(&self.schema))?;
        }
        f.write_str(&shown(&self.name))
    }
}

pub fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

/// Six hex digits that stay the same on every host and in every release (FNV-1a).
pub fn short_hash(text: &str) -> String {
    let hash = text.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{:06x}", (hash >> 24) ^ (hash & 0xff_ffff))
}

/// Brings a name of our own making within `limit` bytes, keeping different names apart.
pub fn shorten(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.to_owned();
    }
    format!("{}_{}", &name[..name.floor_char_boundary(limit - 7)], short_hash(name))
}

/// One part of a name that a user typed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamePart {
    pub text: String,
    pub quoted: bool,
}

impl NamePart {
    /// As the catalog would have it.
    pub fn spelled(&self, dialect: &dyn crate::engine::Dialect) -> String {
        if self.quoted { self.text.clone() } else { dialect.fold(&self.text) }
    }
}

/// Reads a comma-separated list of dotted names, quoted as in SQL.
pub fn parse_name(text: &str) -> Result<Vec<Vec<NamePart>>> {
    let malformed = || {
        Error::usage(format!("cannot read the name {text}"), r#"write name or schema.name, with "quotes" as in SQL"#)
    };
    let mut names = vec![Vec::new()];
    let mut rest = text;
    loop {
        let (part, after) =
            name_part(rest.trim_start()).filter(|(part, _)| !part.text.is_empty()).ok_or_else(malformed)?;
        names.last_mut().expect("never empty").push(part);
        let mut after = after.trim_start().chars();
        match after.next() {
            None => return Ok(names),
            Some('.') => {}
            Some(',') => names.push(Vec::new()),
            Some(_) => return Err(malformed()),
        }
        rest = after.as_str();
    }
}

fn name_part(text: &str) -> Option<(NamePart, &str)> {
    let Some(mut rest) = text.strip_prefix('"') else {
        let (word, rest) = text.split_at(text.find(['.', ',', '"']).unwrap_or(text.len()));
        return Some((NamePart { text: word.trim_end().to_owned(), quoted: false }, rest));
    };
    let mut text = String::new();
    loop {
        let (run, after) = rest.split_once('"')?;
        text.push_str(run);
        let Some(after_doubled) = after.strip_prefix('"') else {
            return Some((NamePart { text, quoted: true }, after));
        };
        text.push('"');
        rest = after_doubled;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shown_name_reads_back() {
        let table = TableName::new("a.b", "C\", d");
        let names = parse_name(&format!("x*, {table}")).unwrap();
        let texts: Vec<Vec<_>> = names.iter().map(|name| name.iter().map(|part| &part.text[..]).collect()).collect();
        assert_eq!(texts, [vec!["x*"], vec!["a.b", "C\", d"]]);
    }

    #[test]
    fn any_name_that_is_read_reads_back() {
        crate::fuzz::text(&[r#"a.b*, "c"".d" . é"#], |text| {
            for part in parse_name(text).into_iter().flatten().flatten() {
                assert_eq!(parse_name(&TableName::new("", &part.text).to_string()).unwrap()[0][0].text, part.text);
                assert!(shorten(&part.text, 18).len() <= 18);
            }
        });
    }

    #[test]
    fn malformed_names_are_refused() {
        for text in ["", "a.", "a,,b", "\"a", "\"a\"b", "a\"b\"", "\"\""] {
            assert!(parse_name(text).is_err(), "{text}");
        }
    }

    #[test]
    fn shortened_names_stay_apart() {
        let [a, b] = ["a", "b"].map(|last| shorten(&format!("{}{last}", "é".repeat(40)), 63));
        assert!(a != b && a.len() <= 63);
    }
}
