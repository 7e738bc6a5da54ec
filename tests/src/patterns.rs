//! What the translators of the scenarios' SQL share.

use regex_lite::{Captures, Regex};

/// Ignores case, and takes a blank for any white space.
macro_rules! pattern {
    ($text:expr) => {{
        static COMPILED: std::sync::LazyLock<regex_lite::Regex> =
            std::sync::LazyLock::new(|| $crate::patterns::compile($text));
        &*COMPILED
    }};
}

pub(crate) use pattern;

pub fn compile(text: &str) -> Regex {
    Regex::new(&format!("(?is){}", text.replace(' ', r"\s+"))).unwrap()
}

/// A script whose strings and quoted names are put aside, so that no pattern looks inside them.
pub struct Masked {
    text: String,
    aside: Vec<String>,
}

impl Masked {
    /// `respell` is told whether a string is a table's name in a control table.
    pub fn new(script: &str, respell: impl Fn(bool, &str) -> String) -> Self {
        let mut aside = Vec::new();
        let mask = |found: &Captures| {
            let Some(text) = found.get(2) else { return String::new() };
            aside.push(respell(found.get(1).is_some(), text.as_str()));
            format!("{}__{}__", found.get(1).map_or("", |column| column.as_str()), aside.len() - 1)
        };
        let text = pattern!(r#"((?:source|target)_table\s*=\s*)?((?:'[^']*')+|(?:"[^"]*")+)|--[^\n]*"#)
            .replace_all(script, mask);
        Self { text: text.into(), aside }
    }

    pub fn statements(&self) -> impl Iterator<Item = &str> {
        self.text.split(';').map(str::trim).filter(|sql| !sql.is_empty())
    }

    pub fn restore(&self, sql: &str) -> String {
        pattern!(r"__(\d+)__")
            .replace_all(sql, |found: &Captures| &self.aside[found[1].parse::<usize>().unwrap()])
            .into()
    }
}

/// The text at the same length, with blanks for all that is in parentheses.
pub fn outermost(sql: &str) -> String {
    let mut depth = 0;
    let keep = |byte: u8| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        if depth == 0 && byte.is_ascii() { char::from(byte) } else { ' ' }
    };
    sql.bytes().map(keep).collect()
}
