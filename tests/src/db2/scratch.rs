//! Empty databases on a real Db2, lent to one scenario at a time and emptied again afterwards.

use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use regex_lite::Regex;

use super::{Db2Session, connection_string, in_user_schema};

/// A scenario gets a whole group, so that no two wait for each other's databases.
const GROUP: usize = 4;

pub struct Pool {
    urls: Vec<String>,
    holders: Mutex<Vec<Option<ThreadId>>>,
    returned: Condvar,
}

impl Pool {
    pub(super) fn from_environment() -> Option<&'static Self> {
        static POOL: LazyLock<Option<Pool>> = LazyLock::new(|| {
            std::env::var("CAPPLY_TEST_DB2").ok().filter(|list| !list.is_empty()).map(|list| Pool::new(&list))
        });
        POOL.as_ref()
    }

    /// `list` has URLs with blanks between them. One with `{1..4}` in it stands for four.
    pub fn new(list: &str) -> Self {
        let range = Regex::new(r"\{(\d+)\.\.(\d+)\}").unwrap();
        let expand = |url: &str| match range.captures(url) {
            Some(ends) => {
                let numbers = ends[1].parse::<u32>().unwrap()..=ends[2].parse().unwrap();
                numbers.map(|number| range.replace(url, number.to_string()).into()).collect()
            }
            None => vec![url.to_owned()],
        };
        let urls: Vec<_> = list.split_whitespace().flat_map(expand).collect();
        assert!(!urls.is_empty(), "CAPPLY_TEST_DB2 names no database");
        Self { holders: Mutex::new(vec![None; urls.len()]), urls, returned: Condvar::new() }
    }

    /// Refuses a database that holds anything, since all that it holds will be dropped.
    pub fn lease(&self) -> Lease<'_> {
        let mut lease = Lease { pool: self, at: self.claim(), was_empty: false };
        let found = drops(&mut lease.connect().unwrap()).unwrap();
        assert!(found.is_empty(), "scratch database {} is not empty. It needs: {}", lease.at + 1, found.join("; "));
        lease.was_empty = true;
        lease
    }

    fn claim(&self) -> usize {
        let me = Some(thread::current().id());
        let size = GROUP.min(self.urls.len());
        let mut holders = self.holders();
        loop {
            let groups = || holders.chunks_exact(size);
            let mine = groups().position(|group| group.contains(&me));
            if let Some(group) = mine.or_else(|| groups().position(|group| group.iter().all(Option::is_none))) {
                let free = (group * size..(group + 1) * size).find(|&at| holders[at].is_none());
                let at = free.unwrap_or_else(|| panic!("this scenario needs more than {size} Db2 databases"));
                holders[at] = me;
                return at;
            }
            holders = self.returned.wait(holders).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn holders(&self) -> MutexGuard<'_, Vec<Option<ThreadId>>> {
        self.holders.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Lease<'a> {
    pool: &'a Pool,
    at: usize,
    was_empty: bool,
}

impl Lease<'_> {
    pub fn url(&self) -> &str {
        &self.pool.urls[self.at]
    }

    fn connect(&self) -> Result<Db2Session, String> {
        Db2Session::open(&connection_string(self.url()))
    }

    /// Goes round until nothing more can be dropped, as objects depend on each other.
    fn empty(&self) -> Result<(), String> {
        let mut session = self.connect()?;
        while drops(&mut session)?.iter().filter(|sql| session.execute(sql).is_ok()).count() > 0 {}
        Ok(())
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if self.was_empty {
            // If this fails, the next lease says what is left.
            self.empty().ok();
        }
        self.pool.holders()[self.at] = None;
        self.pool.returned.notify_all();
    }
}

/// A DROP statement for each object that is not the system's.
fn drops(session: &mut Db2Session) -> Result<Vec<String>, String> {
    let mut statements = Vec::new();
    for (kind, schema, name, rows, suffix) in [
        ("TRIGGER", "TRIGSCHEMA", ", TRIGNAME", "TRIGGERS WHERE", ""),
        ("VIEW", "VIEWSCHEMA", ", VIEWNAME", "VIEWS WHERE", ""),
        ("TABLE", "TABSCHEMA", ", TABNAME", "TABLES WHERE TYPE = 'T' AND", ""),
        ("SEQUENCE", "SEQSCHEMA", ", SEQNAME", "SEQUENCES WHERE", " RESTRICT"),
        ("SCHEMA", "SCHEMANAME", "", "SCHEMATA WHERE SCHEMANAME <> CURRENT SCHEMA AND", " RESTRICT"),
    ] {
        let query = format!("SELECT RTRIM({schema}){name} FROM SYSCAT.{rows} {}", in_user_schema(schema));
        for row in session.execute(&query)? {
            let parts: Vec<_> =
                row.iter().map(|part| format!("\"{}\"", part.to_string().replace('"', "\"\""))).collect();
            statements.push(format!("DROP {kind} {}{suffix}", parts.join(".")));
        }
    }
    Ok(statements)
}
