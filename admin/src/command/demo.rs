//! The whole flow on two SQLite files, through the same commands that a user types.

use crate::output::{say, say_table};
use capply_sql::data::Value;
use capply_sql::engine::Session;
use capply_sql::{Error, Result, Servers, sql};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const TABLES: [&str; 3] = ["customers", "products", "orders"];
const SALES: i64 = 300;
/// Shows that the folder is the demo's, and so may be used again.
const MARKER: &str = "capply-demo.txt";
const FILES: [&str; 2] = ["shop.db", "copy.db"];

const SHOP: [&str; 5] = [
    "CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, spent INTEGER NOT NULL DEFAULT 0)",
    "CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, price INTEGER NOT NULL,
        stock INTEGER NOT NULL)",
    "CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER NOT NULL REFERENCES customers,
        product INTEGER NOT NULL REFERENCES products)",
    "WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 50)
        INSERT INTO customers (id, name) SELECT id, 'Customer ' || id FROM n",
    "INSERT INTO products VALUES (1, 'Kettle', 30, 500), (2, 'Teapot', 18, 500), (3, 'Mug', 6, 500)",
];

pub fn run(folder: &Path, with_console: bool) -> Result<()> {
    let demo = Demo::prepare(folder)?;
    let [shop_url, copy_url] = FILES.map(|file| format!("sqlite:{}", demo.folder.join(file).display()));
    let open = |url: &str| {
        let server = Servers::default().resolve(url)?;
        server.address.create()?;
        server.connect()
    };

    heading("A shop's database, with customers, products and orders");
    let mut shop = open(&shop_url)?;
    shop.commit_all(SHOP.map(Into::into))?;
    demo.command(&["server", "add", "SHOP", &shop_url])?;
    demo.command(&["server", "add", "COPY", &copy_url])?;

    heading("Register its tables, and subscribe a second database to them");
    demo.command(&["register", "SHOP", "*"])?;
    demo.command(&["set", "create", "SALES", "--source", "SHOP", "--target", "COPY"])?;
    demo.command(&["member", "add", "SALES", "*"])?;

    heading("Start Capture and Apply, as two processes that share only tables");
    let _programs = [demo.start(&["capture", "SHOP"], "capture.log")?, demo.start(&["apply"], "apply.log")?];
    demo.command(&["wait"])?;
    let mut copy = open(&copy_url)?;
    let set = "SELECT SET_NAME, STATUS, hex(SYNCHPOINT), SYNCHTIME FROM IBMSNAP_SUBS_SET";
    show(&mut *copy, "The first load is done. IBMSNAP_SUBS_SET:", set)?;

    heading(&format!("The shop makes {SALES} sales, and cancels some"));
    (1..=SALES).try_for_each(|order| sell(&mut *shop, order))?;
    demo.command(&["wait"])?;
    let changes = "SELECT hex(IBMSNAP_COMMITSEQ), IBMSNAP_OPERATION, id, customer, product FROM CAPPLY_CD_orders
        ORDER BY IBMSNAP_INTENTSEQ DESC LIMIT 4";
    show(&mut *shop, "The newest rows of the CD table for orders:", changes)?;
    let units = "SELECT hex(IBMSNAP_COMMITSEQ), IBMSNAP_LOGMARKER FROM IBMSNAP_UOW ORDER BY 1 DESC LIMIT 3";
    show(&mut *shop, "Their units of work, in IBMSNAP_UOW:", units)?;
    show(&mut *copy, "The set has moved on. IBMSNAP_SUBS_SET:", set)?;
    say("");
    demo.command(&["status"])?;

    heading("Compare the copy with the shop");
    for table in TABLES {
        let query = format!("SELECT * FROM {table} ORDER BY id");
        let (original, copied) = (rows(&mut *shop, &query)?, rows(&mut *copy, &query)?);
        if original != copied {
            return Err(Error::unexpected(format_args!("difference in {table}")));
        }
        say(format_args!("{table}: {} rows, verified", original.len()));
    }
    say(format_args!("\nBoth databases are in {}, for you to query.", demo.folder.display()));
    if !with_console {
        return Ok(());
    }
    heading("The shop goes on selling until you press Ctrl-C");
    let stop = super::program::stop_on_signal()?;
    let _console = demo.capply(&["console"], "")?.spawn().map(Program).map_err(Error::unexpected)?;
    (SALES + 1..).try_for_each(|order| {
        stop.sleep(Duration::from_millis(20 + (order as u64 / 4 % 160).abs_diff(80)))
            .and_then(|()| sell(&mut *shop, order))
    })
}

fn sell(shop: &mut dyn Session, order: i64) -> Result<()> {
    let (customer, product) = (1 + order * 7 % 50, 1 + order % 3);
    let sale = [
        sql!("INSERT INTO orders VALUES (?, ?, ?)", order, customer, product),
        sql!("UPDATE products SET stock = stock - 1 WHERE id = ?", product),
        sql!(
            "UPDATE customers SET spent = spent + (SELECT price FROM products WHERE id = ?) WHERE id = ?",
            product,
            customer
        ),
    ];
    shop.commit_all(
        sale.into_iter().chain((order % 10 == 0).then(|| sql!("DELETE FROM orders WHERE id = ?", order - 5))),
    )
}

fn heading(text: &str) {
    say(format_args!("\n== {text}"));
}

fn rows(db: &mut dyn Session, query: &str) -> Result<Vec<Vec<Value<'static>>>> {
    Ok(db.query(query)?.into_iter().map(|row| row.into_values().collect()).collect())
}

fn show(db: &mut dyn Session, caption: &str, query: &str) -> Result<()> {
    let columns = query["SELECT ".len()..].split("FROM").next().unwrap_or_default().split(',').map(str::trim);
    let header: Vec<_> = columns.map(|column| column.trim_start_matches("hex(").trim_end_matches(')')).collect();
    say(format_args!("\n{caption}"));
    say_table(&header, rows(db, query)?.into_iter().map(|row| row.into_iter().map(|value| value.to_string())));
    Ok(())
}

struct Demo {
    folder: PathBuf,
}

/// Ends with the demo, however that ends.
struct Program(Child);

impl Drop for Program {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

impl Demo {
    fn prepare(folder: &Path) -> Result<Self> {
        let problem = |cause: String| {
            Error::setup(format!("cannot use {}: {cause}", folder.display()), "choose another folder with --dir")
        };
        let is_occupied = folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        if is_occupied && !folder.join(MARKER).exists() {
            return Err(problem("it holds other files".to_owned()));
        }
        let made = std::fs::create_dir_all(folder).and_then(|()| {
            std::fs::write(folder.join(MARKER), "Made by `capply demo`, which replaces these databases each time.\n")
        });
        let folder = made.and_then(|()| folder.canonicalize()).map_err(|error| problem(error.to_string()))?;
        for file in
            FILES.iter().flat_map(|file| ["", "-wal", "-shm"].map(|suffix| folder.join(format!("{file}{suffix}"))))
        {
            // A first run has none of them.
            std::fs::remove_file(file).ok();
        }
        Ok(Self { folder })
    }

    fn capply(&self, arguments: &[&str], suffix: &str) -> Result<Command> {
        say(format_args!("$ capply {}{suffix}", arguments.join(" ").replace('*', "'*'")));
        let mut command = Command::new(std::env::current_exe().map_err(Error::unexpected)?);
        // The user's own servers must play no part.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CAPPLY_")) {
            command.env_remove(name);
        }
        command.args(arguments).env("CAPPLY_SERVERS", self.folder.join("servers.toml"));
        Ok(command)
    }

    fn command(&self, arguments: &[&str]) -> Result<()> {
        let status = self.capply(arguments, "")?.status().map_err(Error::unexpected)?;
        if status.success() {
            Ok(())
        } else {
            Err(Error::unexpected(format_args!("end of `capply {}`: {status}", arguments[0])))
        }
    }

    fn start(&self, arguments: &[&str], log: &str) -> Result<Program> {
        let file = std::fs::File::create(self.folder.join(log)).map_err(Error::unexpected)?;
        let child = self.capply(arguments, &format!(" 2> {log} &"))?.stdout(Stdio::null()).stderr(file).spawn();
        child.map(Program).map_err(Error::unexpected)
    }
}
