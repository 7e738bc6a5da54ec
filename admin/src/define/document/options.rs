//! Turns settings into a command's options, with the command line's own parser, so that the two cannot disagree.

use super::{Entry, Setting};
use capply_sql::Result;
use clap::{ArgAction, Args, Command, FromArgMatches};
use itertools::Itertools;
use std::marker::PhantomData;

pub struct Options<T> {
    command: Command,
    /// Keys that the caller reads itself.
    own: &'static [&'static str],
    /// Options that define nothing, or that a file gives in another way.
    barred: &'static [&'static str],
    parsed: PhantomData<T>,
}

impl<T: Args + FromArgMatches> Options<T> {
    pub fn new(own: &'static [&'static str], barred: &'static [&'static str]) -> Self {
        let command = T::augment_args(Command::new("file")).no_binary_name(true).disable_help_flag(true);
        Self { command, own, barred, parsed: PhantomData }
    }

    pub fn parse(&mut self, entry: &Entry) -> Result<T> {
        let mut all = Vec::new();
        for setting in entry.settings.iter().filter(|setting| !self.own.contains(&&setting.key[..])) {
            let arguments = self.arguments(entry, setting)?;
            self.read(&arguments)
                .map_err(|why| entry.mistake(&setting.key, &format!("is wrong: {why}"), "correct it"))?;
            all.extend(arguments);
        }
        self.read(&all).map_err(|why| entry.mistake("this", &format!("is wrong: {why}"), "correct it"))
    }

    fn read(&mut self, arguments: &[String]) -> std::result::Result<T, String> {
        let parsed = self.command.try_get_matches_from_mut(arguments).and_then(|matches| T::from_arg_matches(&matches));
        parsed.map_err(|error| {
            let report = error.to_string();
            report.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty()).map(str::trim).join(" ")
        })
    }

    fn arguments(&self, entry: &Entry, Setting { key, value, .. }: &Setting) -> Result<Vec<String>> {
        let options = || {
            self.command
                .get_arguments()
                .filter(|option| option.get_long().is_some_and(|long| !self.barred.contains(&long)))
        };
        let Some(option) = options().find(|option| option.get_long() == Some(key)) else {
            let known = self.own.iter().copied().chain(options().filter_map(|option| option.get_long())).join(", ");
            return Err(entry.mistake(key, "is no setting here", &format!("choose from {known}")));
        };
        let mut items = value.items();
        if !option.get_possible_values().is_empty() {
            items.iter_mut().for_each(|item| item.make_ascii_lowercase());
        }
        Ok(match option.get_action() {
            ArgAction::SetTrue => {
                Vec::from_iter((entry.choice(key, &["false", "true"])? == Some(1)).then(|| format!("--{key}")))
            }
            // An empty list says "none", and only before-images have another default.
            ArgAction::Append if items.is_empty() && key != "before-image" => Vec::new(),
            ArgAction::Append if !items.is_empty() => items.iter().map(|item| format!("--{key}={item}")).collect(),
            _ => vec![format!("--{key}={}", items.join(","))],
        })
    }
}
