use super::spool::{CREATE_TABLE, Spool};
use super::{Address, FilesDialect};
use crate::data::{Batch, Column, Field, Kind, Position, Table, TableName};
use crate::engine::sqlite::Sqlite;
use crate::engine::{Dialect, Finding, Load, Pruned, Reply, Role, Session, Size, Step, Verb};
use crate::{Error, Result, Stop, failpoint};
use std::time::Duration;

pub struct Files {
    state: Box<dyn Session>,
    spool: Spool,
}

impl Files {
    pub fn open(address: &Address, stop: &Stop) -> Result<Self> {
        let mut state: Box<dyn Session> = Box::new(Sqlite::open(&address.state()?, stop)?);
        state.execute(CREATE_TABLE)?;
        Ok(Self { state, spool: Spool::new(address) })
    }

    fn step(&mut self, step: &Step<'_>) -> Result<Reply> {
        match step {
            Step::Write(write) if *write.verb != Verb::Insert => {
                Err(Error::unexpected("change to rows that are in files"))
            }
            Step::Write(write) => {
                let (count, table) =
                    (write.row_numbers().len() as u64, self.state.describe_one(&write.into.table)?.unwrap_or_default());
                (count > 0).then(|| self.spool.append(&mut *self.state, write, &table.columns)).transpose()?;
                Ok(Reply { count, ..Reply::default() })
            }
            Step::Sql(sql) if sql.text == "COMMIT" => self.commit(false).map(|()| Reply::default()),
            other => Ok(self.state.run(std::slice::from_ref(other))?.remove(0)),
        }
    }

    fn commit(&mut self, closes_all: bool) -> Result<()> {
        self.spool.prepare(&mut *self.state, closes_all)?;
        closes_all.then(|| failpoint("files.before_close"));
        self.state.execute("COMMIT")?;
        self.spool.publish(&mut *self.state)
    }
}

fn no_source<T>() -> Result<T> {
    Err(Error::setup("files can only be a target", "name a database as the source"))
}

impl Session for Files {
    fn dialect(&self) -> &'static dyn Dialect {
        &FilesDialect
    }

    fn run(&mut self, steps: &[Step<'_>]) -> Result<Vec<Reply>> {
        steps.iter().map(|step| self.step(step)).collect()
    }

    fn publish(&mut self, all: bool) -> Result<()> {
        if !self.spool.is_due(&mut *self.state, all)? {
            return self.spool.publish(&mut *self.state);
        }
        self.state.execute(FilesDialect.begin())?;
        self.commit(all)
    }

    fn display(&mut self, cell: &[u8], _field: &Field) -> Result<String> {
        Ok(String::from_utf8_lossy(FilesDialect.payload(cell)).into_owned())
    }

    fn check(&mut self, role: Role) -> Result<Vec<Finding>> {
        if role == Role::Source {
            Ok(vec![Finding { subject: "can be a source".to_owned(), problem: no_source::<()>().err() }])
        } else {
            self.state.check(role)
        }
    }

    /// A file takes any value.
    fn describe(&mut self, names: &[TableName]) -> Result<Vec<Option<Table>>> {
        let mut tables = self.state.describe(names)?;
        tables
            .iter_mut()
            .flatten()
            .flat_map(|table| &mut table.columns)
            .for_each(|column| (column.kind, column.declared) = (Kind::Any, column.declared.to_ascii_lowercase()));
        Ok(tables)
    }

    fn stream(&mut self, _query: &str, _bytes: usize, _sink: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        no_source()
    }

    fn describe_values(&mut self, _values: &[String], _from: &str) -> Result<Vec<Column>> {
        no_source()
    }

    fn size(&mut self, _table: &Table) -> Result<Size> {
        no_source()
    }

    fn begin_load(&mut self, _: &[&Table], _: &mut dyn FnMut(&mut dyn Session) -> Result<()>) -> Result<Load> {
        no_source()
    }

    fn prune(&mut self, _table: &TableName, _column: &str, _through: Position, _few_remain: bool) -> Result<Pruned> {
        no_source()
    }

    fn await_notice(&mut self, _channel: &str, _timeout: Duration) -> Result<()> {
        no_source()
    }

    fn identity(&mut self) -> Result<String> {
        self.state.identity()
    }

    fn default_schema(&self) -> &str {
        ""
    }

    fn has_table(&mut self, name: &TableName) -> Result<bool> {
        self.state.has_table(name)
    }

    fn has_index(&mut self, name: &TableName) -> Result<bool> {
        self.state.has_index(name)
    }

    fn tables(&mut self) -> Result<Vec<TableName>> {
        self.state.tables()
    }

    fn views(&mut self) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    fn create_schema(&mut self, _schema: &str) -> Result<Option<String>> {
        Ok(None)
    }

    fn drop_empty_schema(&mut self, _schema: &str) -> Result<()> {
        Ok(())
    }

    fn allow_concurrency(&mut self) -> Result<Option<&'static str>> {
        self.state.allow_concurrency()
    }

    fn act_as_replica(&mut self, _silence: bool) -> Result<Option<String>> {
        Ok(None)
    }
}
