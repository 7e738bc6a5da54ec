//! The manual's walk-throughs, run as they are printed. Those of `docs/recipes.md` are in `recipes`.

use capply_tests::rig::Rig;

use crate::choice::T;
use crate::recipes::with_backticks;
use crate::scenario::{MYSQL_TO_MYSQL, PG_TO_PG, Suite};

const WALKS: [(&str, (&str, &str)); 2] = [
    ("readme", (include_str!("../../README.md"), "## PostgreSQL quick start")),
    ("operations", (include_str!("../../docs/operations.md"), "## Step by step")),
];

pub fn add(suite: &mut Suite) {
    suite.add_each(PG_TO_PG, walk_replicates, WALKS);
    suite.add_each(MYSQL_TO_MYSQL, walk_replicates, [("mysql", (include_str!("../../docs/mysql.md"), "# MySQL"))]);
    suite.add(PG_TO_PG, set_is_defined_in_sql);
}

/// The first block of this language under the heading.
fn block<'a>(page: &'a str, heading: &str, language: &str) -> &'a str {
    let section = page.split_once(heading).expect("the page has the heading").1;
    section.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

fn walk_replicates(rig: &mut Rig, (page, heading): (&str, &str)) {
    rig.source.run(T);
    let (user, mut programs) = (rig.cli.without_environment(), Vec::new());
    let localised = |word: &str| match word {
        _ if word.contains("@db1/") => rig.source.url(),
        _ if word.contains("@db2/") => rig.target.url(),
        _ => word.to_owned(),
    };
    for line in block(page, heading, "sh").lines() {
        let words = line.split_whitespace().skip(1).take_while(|word| !["&", "#"].contains(word));
        let command = with_backticks(&Vec::from_iter(words.map(localised)).join(" "));
        if line.contains(" &") || command.starts_with("replicate") {
            programs.push(user.spawn(&command));
        } else {
            user.run(&command);
        }
    }
    capply_tests::poll::eventually("the target is loaded", || user.attempt("status").status.success());
    rig.source.run("UPDATE t SET v = 0");
    user.run("wait");
    rig.assert_equal();
}

fn set_is_defined_in_sql(rig: &mut Rig) {
    rig.source.run("CREATE TABLE orders(id int PRIMARY KEY); INSERT INTO orders VALUES (1)");
    rig.cli.run("init TGT");
    rig.cli.run("register SRC orders");
    rig.target.run(block(include_str!("../../docs/control-tables.md"), "## Defining a set in SQL", "sql"));
    rig.catch_up();
    rig.assert_converged();
}
