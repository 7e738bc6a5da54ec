//! Runs each recipe of `docs/recipes.md`, after the page's introduction, and compares the rows that it shows.
//!
//! - A `##` heading begins a recipe.
//! - An `sql` block runs on the source, or on the target if it begins with `-- On the target`.
//! - An `sh` block holds `capply` commands.
//! - A table shows all rows of the target table that the text before it last named in backticks.
//!   For a CSV file it shows the first columns.

use capply_tests::rig::{APPLY_ONCE, Rig};

use crate::choice::{assert_rows, column_names, registrations};
use crate::scenario::{ALL, Suite};

const PAGE: &str = include_str!("../../docs/recipes.md");

pub fn add(suite: &mut Suite) {
    let recipes = PAGE.split("\n## ").skip(1).map(|recipe| {
        let title = recipe.lines().next().unwrap().to_lowercase();
        (&*title.replace(|letter: char| !letter.is_alphanumeric(), "_").leak(), recipe)
    });
    suite.add_each(ALL, recipe, recipes);
}

fn recipe(rig: &mut Rig, text: &str) {
    rig.cli = rig.cli.with_server("SHOP", &rig.source.url()).with_server("DWH", &rig.target.url()).with_control("DWH");
    follow(rig, PAGE.split("\n## ").next().unwrap());
    assert!(follow(rig, text) > 0, "the recipe shows no rows");
}

/// Gives the number of tables that were compared.
fn follow(rig: &Rig, text: &str) -> usize {
    let mut compared = 0;
    for (at, part) in text.split("```").enumerate() {
        if at % 2 == 1 {
            run_block(rig, part);
            continue;
        }
        let mut named = None;
        for paragraph in part.split("\n\n").map(str::trim) {
            if paragraph.starts_with('|') {
                compare(rig, named.expect("a table's name comes before its rows"), paragraph);
                compared += 1;
            } else {
                named = paragraph.rsplit('`').nth(1);
            }
        }
    }
    compared
}

fn run_block(rig: &Rig, block: &str) {
    match block.split_once('\n').unwrap() {
        ("sql", sql) => {
            let database = if sql.starts_with("-- On the target") { &rig.target } else { &rig.source };
            database.run(&sql.replace("ASN.", database.pick("ASN.", "")));
        }
        ("sh", commands) => {
            for command in commands.replace("\\\n", " ").lines() {
                rig.cli.run(&with_backticks(command.strip_prefix("capply ").expect("only capply is run")));
            }
        }
        (language, _) => panic!("a block of {language:?} cannot be run"),
    }
    // Stands in for the running programs and the `capply wait` that the page assumes.
    if rig.target.count("ibmsnap_subs_membr") > 0 {
        rig.cli.run(APPLY_ONCE);
        if registrations(&rig.source) > 0 {
            rig.cli.run("capture SHOP --once");
            rig.cli.run(APPLY_ONCE);
        }
    }
}

/// Turns the shell's quotes into the harness's.
pub fn with_backticks(command: &str) -> String {
    let mut open = None;
    let convert = |character| match (open, character) {
        (None, '"' | '\'') => {
            open = Some(character);
            '`'
        }
        (Some(quote), _) if quote == character => {
            open = None;
            '`'
        }
        _ => character,
    };
    command.chars().map(convert).collect()
}

fn compare(rig: &Rig, table: &str, shown: &str) {
    let rows: Vec<Vec<_>> =
        shown.lines().map(|row| row.trim_matches('|').split('|').map(str::trim).collect()).collect();
    let mut columns = rows[0].clone();
    let expected: Vec<_> = rows[2..].iter().map(|row| row.join("|")).collect();
    if table.ends_with(".csv") {
        let text = std::fs::read_to_string(rig.cli.path(table)).unwrap().replace('"', "");
        let found: Vec<_> = text
            .lines()
            .skip(1)
            .map(|line| line.split(',').take(columns.len()).collect::<Vec<_>>().join("|"))
            .collect();
        return assert_eq!(found, expected);
    }
    assert_rows(rig, &format!("SELECT {} FROM {table}", columns.join(", ")), &expected);
    columns.sort_unstable();
    assert_eq!(column_names(&rig.target, table), columns);
}
