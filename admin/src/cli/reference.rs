//! Holds the manual to the command line: `docs/commands.md` is made from it, and every example must parse.

use super::Arguments;
use clap::{Arg, Command, CommandFactory, Parser};
use itertools::Itertools;
use std::path::{Path, PathBuf};

const OPENING: &str = "# Commands\n\n<!-- Made by `CAPPLY_REWRITE=1 cargo test -p capply reference` -->\n";

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn as_text(markdown: impl ToString) -> String {
    markdown.to_string().replace('*', r"\*").replace('|', r"\|").replace('<', r"\<")
}

fn values(argument: &Arg) -> String {
    let choices = argument.get_possible_values();
    match argument.get_value_names() {
        _ if !argument.get_action().takes_values() => String::new(),
        _ if !choices.is_empty() => choices.iter().map(|choice| choice.get_name()).join(r"\|"),
        names => names.unwrap_or_default().iter().join(" "),
    }
}

fn row(argument: &Arg) -> Option<String> {
    let name = match (argument.get_long(), values(argument)) {
        (Some(long), values) if argument.is_require_equals_set() => format!("--{long}[={values}]"),
        (Some(long), values) => format!("--{long} {values}"),
        (None, values) => values,
    };
    let default = argument.get_default_values().first().filter(|_| argument.get_action().takes_values());
    let notes = [
        argument.get_help().map(as_text),
        default.map(|value| format!("[default: {}]", as_text(value.display()))),
        argument.get_env().map(|variable| format!("[or `{}`]", variable.display())),
    ];
    let help = notes.into_iter().flatten().join(" ");
    (!argument.is_positional() || !help.is_empty()).then(|| format!("| `{}` | {help} |\n", name.trim_end()))
}

/// Options that it has from the commands above it are listed there.
fn section(command: &Command, inherited: &[&Arg]) -> String {
    let is_own = |argument: &&Arg| argument.get_id() != "help" && !inherited.contains(argument);
    let rows: String = command.get_arguments().filter(is_own).filter_map(row).collect();
    let table = if rows.is_empty() { rows } else { format!("\n| Argument | Means |\n|---|---|\n{rows}") };
    let usage = command.clone().render_usage().to_string().replace("Usage: ", "").replace(" [OPTIONS]", "");
    let about = command.get_long_about().or(command.get_about()).map(as_text).unwrap_or_default();
    let level = "#".repeat(command.get_bin_name().unwrap_or_default().split(' ').count().max(2));
    let global = command.get_arguments().filter(|argument| argument.is_global_set()).collect_vec();
    let below = command.get_subcommands().filter(|below| below.get_name() != "help");
    format!("\n{level} `{usage}`\n\n{about}\n{table}") + &below.map(|below| section(below, &global)).join("")
}

#[test]
fn page_is_current() {
    let (mut command, path) = (Arguments::command(), in_project("docs/commands.md"));
    command.build();
    let page = OPENING.to_owned() + &section(&command, &[]);
    if std::env::var_os("CAPPLY_REWRITE").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "docs/commands.md is out of date: see its second line");
}

#[test]
fn examples_parse() {
    let pages = std::fs::read_dir(in_project("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.chain([in_project("README.md")]).filter(|path| path.extension() == Some("md".as_ref()));
    let text = pages.map(|path| std::fs::read_to_string(path).unwrap()).join("\n").replace("\\\n", " ");
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let examples = blocks.flat_map(str::lines).filter(|line| line.starts_with("capply ")).collect_vec();
    assert!(examples.len() > 50);
    for line in examples {
        let words =
            shlex::split(line).unwrap().into_iter().take_while(|word| !["&", "&&", ">", "|"].contains(&&word[..]));
        assert_eq!(Arguments::try_parse_from(words).err().map(|error| error.to_string()), None, "{line}");
    }
}
