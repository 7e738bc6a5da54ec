//! Files on their way. CAPPLY_FILE has the number and the committed length of each table's open one.
//!
//! A file is closed by a commit that raises the number, and is renamed into view only after that. A crash in between
//! leaves a spool file with an old number, which the next commit or `publish` renames.

use super::Address;
use crate::data::Column;
use crate::engine::{Session, Write};
use crate::{Error, Result, failpoint, sql};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub const CREATE_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS CAPPLY_FILE (NAME TEXT PRIMARY KEY COLLATE NOCASE, NUMBER INTEGER NOT NULL,
    LENGTH INTEGER NOT NULL, OPENED TIMESTAMP NOT NULL, DESCRIPTION TEXT NOT NULL)";
/// No table's name can then lead out of the folder.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
const DESCRIPTION: &str = "schema.json";

pub struct Spool {
    address: Address,
    /// Written in the open transaction.
    unsynced: BTreeMap<PathBuf, File>,
    text: Vec<u8>,
}

#[derive(Default)]
struct Open {
    name: String,
    number: u64,
    length: u64,
    opened: Timestamp,
    description: String,
}

impl Open {
    fn all(db: &mut dyn Session) -> Result<Vec<Self>> {
        db.query_map("SELECT * FROM CAPPLY_FILE", |row| {
            Ok(Self {
                name: row.get()?,
                number: row.get()?,
                length: row.get()?,
                opened: row.get()?,
                description: row.get()?,
            })
        })
    }

    fn store(&self, db: &mut dyn Session) -> Result<()> {
        db.execute(sql!(
            "REPLACE INTO CAPPLY_FILE VALUES (?, ?, ?, ?, ?)",
            &self.name,
            self.number,
            self.length,
            self.opened,
            &self.description
        ))
        .map(drop)
    }
}

impl Spool {
    pub fn new(address: &Address) -> Self {
        Self { address: address.clone(), unsynced: BTreeMap::new(), text: Vec::new() }
    }

    /// `order` has the table's columns.
    pub fn append(&mut self, db: &mut dyn Session, write: &Write<'_>, order: &[Column]) -> Result<()> {
        let (format, table, fields) = (self.address.format, &write.into.table.name, &write.into.fields);
        let cells: Vec<_> = order
            .iter()
            .filter_map(|column| fields.iter().position(|field| field.column.name == column.name))
            .collect();
        let columns: Vec<_> = cells.iter().map(|&cell| &fields[cell].column).collect();
        let (name, description) =
            (utf8_percent_encode(table, ESCAPED).to_string(), format.description(table, &columns));
        let mut open = Open::all(db)?.into_iter().find(|open| open.name.eq_ignore_ascii_case(&name)).unwrap_or(Open {
            name,
            number: 1,
            ..Open::default()
        });
        if open.length > 0 && open.description != description {
            self.close(&mut open)?;
        }
        self.text.clear();
        if open.length == 0 {
            // A transaction that was undone may have left files with this number.
            let own = self.address.own_folder();
            ["csv", "jsonl", DESCRIPTION].into_iter().try_for_each(|extension| {
                self.io(unless_gone(fs::remove_file(own.join(file_name(&open, extension)))))
            })?;
            if open.description != description {
                self.write_at(file_name(&open, DESCRIPTION), description.as_bytes(), 0)?;
            }
            (open.opened, open.description) = (Timestamp::now(), description);
            format.write_header(&columns, &mut self.text);
        }
        let mut text = std::mem::take(&mut self.text);
        format.write_rows(write.batch, write.row_numbers(), (&columns, &cells), &mut text);
        self.write_at(file_name(&open, format.extension()), &text, open.length)?;
        (open.length, self.text) = (open.length + text.len() as u64, text);
        open.store(db)
    }

    /// Whether any file is to be closed.
    pub fn is_due(&self, db: &mut dyn Session, all: bool) -> Result<bool> {
        Ok(Open::all(db)?.iter().any(|open| self.must_close(open, all)))
    }

    /// Closes the files that are due, and makes all that was written durable. Call it just before the commit.
    pub fn prepare(&mut self, db: &mut dyn Session, all: bool) -> Result<()> {
        for mut open in Open::all(db)? {
            if self.must_close(&open, all) {
                self.close(&mut open).and_then(|()| open.store(db))?;
            }
        }
        let written = std::mem::take(&mut self.unsynced);
        self.io(written.values().try_for_each(File::sync_data))?;
        self.io(if written.is_empty() { Ok(()) } else { sync_folder(&self.address.own_folder()) })
    }

    /// Renames the closed files into view, in order. No transaction may be open.
    pub fn publish(&self, db: &mut dyn Session) -> Result<()> {
        let (own, open) = (self.address.own_folder(), Open::all(db)?);
        let names: io::Result<Vec<_>> = fs::read_dir(&own)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect());
        let closed = |name: String| {
            let (stem, extension) = name.split_once('.')?;
            let (table, number) =
                stem.rsplit_once('-').and_then(|(table, number)| Some((table, number.parse::<u64>().ok()?)))?;
            let open = open.iter().find(|open| open.name == table && number < open.number)?;
            Some((&open.name, number, extension != DESCRIPTION, name.clone()))
        };
        let mut closed: Vec<_> = self.io(names)?.into_iter().filter_map(closed).collect();
        closed.sort();
        for (table, _, _, name) in closed {
            failpoint("files.before_rename");
            let folder = self.address.folder.join(table);
            // Another program may have been quicker.
            let moved =
                fs::create_dir_all(&folder).and_then(|()| unless_gone(fs::rename(own.join(&name), folder.join(&name))));
            self.io(moved.and_then(|()| {
                [&folder, &self.address.folder, &own].into_iter().try_for_each(|folder| sync_folder(folder))
            }))?;
        }
        Ok(())
    }

    fn must_close(&self, open: &Open, all: bool) -> bool {
        open.length > 0
            && (all
                || open.length >= self.address.megabytes << 20
                || Timestamp::now().duration_since(open.opened) >= self.address.age)
    }

    fn close(&mut self, open: &mut Open) -> Result<()> {
        let format = serde_json::from_str::<serde_json::Value>(&open.description)?["format"].take();
        let file = self.file(file_name(open, format.as_str().unwrap_or_default()), open.length)?;
        let cut = file.set_len(open.length);
        (open.number, open.length) = (open.number + 1, 0);
        self.io(cut)
    }

    fn write_at(&mut self, name: String, bytes: &[u8], offset: u64) -> Result<()> {
        let written = self.file(name, offset)?.write_all_at(bytes, offset);
        self.io(written)
    }

    /// It must hold at least `length` bytes.
    fn file(&mut self, name: String, length: u64) -> Result<&File> {
        let path = self.address.own_folder().join(name);
        let file = self.io(File::options().write(true).create(true).truncate(false).open(&path))?;
        if self.io(file.metadata())?.len() < length {
            return Err(Error::setup(
                format!("{} has lost rows that were committed", path.display()),
                "restore it, or start anew in another folder",
            ));
        }
        Ok(self.unsynced.entry(path).insert_entry(file).into_mut())
    }

    fn io<T>(&self, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|error| self.address.failure(&error))
    }
}

fn file_name(open: &Open, extension: &str) -> String {
    format!("{}-{:010}.{extension}", open.name, open.number)
}

fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
