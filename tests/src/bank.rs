//! pgbench's bank. Every transaction adds one amount to four tables, so their sums agree in any consistent view.

use std::path::Path;
use std::process::Command;

use crate::database::{Database, series};
use crate::process::Process;
use crate::server::tool;

/// pgbench's tables for either engine. History has a key where `history_key` declares one.
pub fn schema(branches: u64, accounts: u64, history_key: &str) -> String {
    format!(
        "CREATE TABLE pgbench_branches(bid integer PRIMARY KEY, bbalance integer, filler char(88));
         CREATE TABLE pgbench_tellers(tid integer PRIMARY KEY, bid integer, tbalance integer, filler char(84));
         CREATE TABLE pgbench_accounts(aid integer PRIMARY KEY, bid integer, abalance integer, filler char(84));
         CREATE TABLE pgbench_history({history_key} tid integer, bid integer, aid integer, delta integer,
             mtime timestamp, filler char(22));
         INSERT INTO pgbench_branches SELECT i, 0, NULL FROM {};
         INSERT INTO pgbench_tellers SELECT i, (i - 1) / 10 + 1, 0, NULL FROM {};
         INSERT INTO pgbench_accounts SELECT i, (i - 1) % {branches} + 1, 0, '' FROM {}",
        series(1, branches),
        series(1, branches * 10),
        series(1, accounts)
    )
}

/// The writes of pgbench's tpcb-like transaction. The arguments are SQL expressions.
pub fn transfer(account: &str, teller: &str, branch: &str, delta: &str) -> String {
    format!(
        "UPDATE pgbench_accounts SET abalance = abalance + {delta} WHERE aid = {account};
         UPDATE pgbench_tellers SET tbalance = tbalance + {delta} WHERE tid = {teller};
         UPDATE pgbench_branches SET bbalance = bbalance + {delta} WHERE bid = {branch};
         INSERT INTO pgbench_history(tid, bid, aid, delta, mtime)
         VALUES ({teller}, {branch}, {account}, {delta}, CURRENT_TIMESTAMP)"
    )
}

/// One row of four sums, read in one snapshot.
pub const SUMS: &str =
    "SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers),
    (SELECT sum(bbalance) FROM pgbench_branches), (SELECT coalesce(sum(delta), 0) FROM pgbench_history)";

pub fn pgbench(database: &Database, options: &str, log: &Path) -> Process {
    Process::spawn(Command::new(tool("pgbench")).arg("--no-vacuum").args(options.split(' ')).arg(database.url()), log)
}
