//! Reads TOML into a document, keeping each setting's line.

use super::{Document, Entry, SetEntry, Setting, Value};
use crate::define::input::on_line;
use capply_sql::{Error, Result};
use itertools::Itertools;
use std::collections::HashSet;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

type Item<'t> = Spanned<DeValue<'t>>;

struct Reader {
    line_ends: Vec<usize>,
}

impl Document {
    pub fn parse(text: &str) -> Result<Self> {
        let reader = Reader { line_ends: text.match_indices('\n').map(|(at, _)| at).collect() };
        // The parser's own report quotes the line, which may hold a password.
        let root = DeTable::parse(text).map_err(|error| {
            reader.mistake(
                error.span().map_or(0, |span| span.start),
                error.message(),
                "correct the TOML; text goes between straight quotes",
            )
        })?;
        let mut sets = Vec::new();
        for (key, at, item) in reader.fields(root.get_ref())? {
            if key != "set" {
                return Err(reader.mistake(at, &format!("{key} is outside any set"), "begin each set with [[set]]"));
            }
            for (at, table) in reader.tables(item, "set")? {
                sets.push(reader.set(at, table)?);
            }
        }
        Ok(Self { sets })
    }
}

impl Reader {
    fn line(&self, at: usize) -> usize {
        1 + self.line_ends.partition_point(|&end| end < at)
    }

    fn mistake(&self, at: usize, cause: &str, remedy: &str) -> Error {
        on_line(self.line(at))(Error::setup(cause, remedy))
    }

    /// In the file's order, with keys spelled as options are.
    fn fields<'a, 't>(&self, table: &'a DeTable<'t>) -> Result<Vec<(String, usize, &'a Item<'t>)>> {
        let mut seen = HashSet::new();
        let fields = table
            .iter()
            .map(|(key, item)| (key.get_ref().to_ascii_lowercase().replace('_', "-"), key.span().start, item));
        let fields = fields.sorted_by_key(|(_, at, _)| *at).collect_vec();
        match fields.iter().find(|(key, ..)| !seen.insert(key.clone())) {
            Some((key, at, _)) => Err(self.mistake(*at, &format!("{key} is spelled in two ways"), "keep to one")),
            None => Ok(fields),
        }
    }

    fn tables<'a, 't>(&self, item: &'a Item<'t>, header: &str) -> Result<Vec<(usize, &'a DeTable<'t>)>> {
        let wrong = || {
            self.mistake(
                item.span().start,
                &format!("{header} is no list of tables"),
                &format!("begin each with [[{header}]]"),
            )
        };
        let table = |item: &'a Item<'t>| Ok((item.span().start, item.get_ref().as_table().ok_or_else(wrong)?));
        item.get_ref().as_array().ok_or_else(wrong)?.iter().map(table).collect()
    }

    fn set(&self, at: usize, table: &DeTable<'_>) -> Result<SetEntry> {
        let mut set = SetEntry { head: Entry::at(self.line(at)), ..SetEntry::default() };
        for (key, at, item) in self.fields(table)? {
            match &key[..] {
                "member" => set.members = self.entries(item, "set.member")?,
                "statement" => set.statements = self.entries(item, "set.statement")?,
                _ => set.head.settings.push(self.setting((key, at, item))?),
            }
        }
        Ok(set)
    }

    fn entries(&self, item: &Item<'_>, header: &str) -> Result<Vec<Entry>> {
        let entry = |(at, table)| {
            let settings = self.fields(table)?.into_iter().map(|field| self.setting(field)).try_collect()?;
            Ok(Entry { line: self.line(at), settings })
        };
        self.tables(item, header)?.into_iter().map(entry).collect()
    }

    fn setting(&self, (key, at, item): (String, usize, &Item<'_>)) -> Result<Setting> {
        let text = |item: &Item<'_>| item.get_ref().as_str().map(str::to_owned);
        let value = match item.get_ref() {
            DeValue::Boolean(flag) => Some(Value::Flag(*flag)),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok().map(Value::Number),
            DeValue::Array(items) => items.iter().map(text).collect::<Option<_>>().map(Value::List),
            _ => text(item).map(Value::Text),
        };
        let remedy = "give text, a whole number, true, false or a list of texts; a member begins with [[set.member]]";
        match value {
            None => Err(self.mistake(at, &format!("{key} has a value of the wrong kind"), remedy)),
            Some(value) if value.items().concat().contains('\0') => {
                Err(self.mistake(at, &format!("{key} holds a NUL"), "take it out"))
            }
            Some(value) => Ok(Setting { key, value, line: self.line(at) }),
        }
    }
}
