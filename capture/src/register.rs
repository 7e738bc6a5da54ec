//! Registers and unregisters source tables.

use crate::ibm;
use crate::log::{self, Method, Verdict};
use crate::schema::examine;
use capply_sql::control::registration::{self, Registration, State};
use capply_sql::control::shape::{INTENTSEQ, Logging, Shape};
use capply_sql::control::{Part, Schema, foreign, is_ours, readers, signal};
use capply_sql::data::{Position, Table, TableName, Value, shorten};
use capply_sql::engine::{Dialect, Session, Sql};
use capply_sql::{Code, Error, Result, Server, sql};
use foldhash::HashSet;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub table: Table,
    /// `None` keeps an existing registration's choice, and otherwise means all.
    pub columns: Option<Vec<String>>,
    pub logging: Logging,
}

/// What `Registrar::register` did.
#[derive(Default)]
pub struct Registered {
    pub notes: Vec<String>,
    made_schema: bool,
    made: Vec<TableName>,
}

/// The statements for one table. They run as one transaction, with those that lock the table last.
struct Planned {
    source: Registration,
    is_new: bool,
    statements: Vec<Sql>,
    notes: Vec<String>,
}

pub struct Registrar<'a> {
    db: &'a mut dyn Session,
    schema: Schema,
    method: Box<dyn Method>,
    address: String,
    /// The user has allowed triggers.
    by_triggers: bool,
}

pub fn capture_schemas(db: &mut dyn Session) -> Result<Vec<Schema>> {
    let asn = Schema::asn(db.dialect());
    if !asn.has(db, Part::Directory)? {
        return Ok(Vec::new());
    }
    db.query_map(asn.sql("SELECT CAP_SCHEMA_NAME FROM ASN.IBMSNAP_CAPSCHEMAS"), |row| {
        Schema::named(&row.get::<String>()?, asn.dialect())
    })
}

impl<'a> Registrar<'a> {
    pub fn new(server: &Server, db: &'a mut dyn Session, schema: &Schema, by_triggers: bool) -> Result<Self> {
        let schema = Schema::of_source(db, schema.name())?;
        let method = log::method_for(server, db, &schema, by_triggers && !schema.is_foreign())?;
        Ok(Self { db, schema, method, address: server.address.to_string(), by_triggers })
    }

    /// The statements that make the capture schema's control tables, and `also` in schema ASN, where missing.
    pub fn control_tables(&mut self, also: &[Part]) -> Result<Vec<Sql>> {
        if self.schema.is_foreign() {
            return Schema::asn(self.db.dialect()).missing(self.db, also);
        }
        let (asn, is_listed) = (Schema::asn(self.db.dialect()), self.schema.has(self.db, Part::Capture)?);
        let mut parts = [&[Part::Directory], also].concat();
        let mut statements = Vec::new();
        if self.schema.name() == asn.name() {
            parts.push(Part::Capture);
        } else {
            statements = self.schema.missing(self.db, &[Part::Capture])?;
        }
        statements.extend(asn.missing(self.db, &parts)?);
        statements.extend(
            (!is_listed).then(|| sql!(asn.sql("INSERT INTO ASN.IBMSNAP_CAPSCHEMAS VALUES (?)"), self.schema.name())),
        );
        Ok(statements)
    }

    pub fn uses_triggers(&self) -> bool {
        self.method.puts_triggers_on_a_server()
    }

    pub fn existing(&mut self) -> Result<Vec<Registration>> {
        if self.schema.has(self.db, Part::Capture)? { registration::all(self.db, &self.schema) } else { Ok(Vec::new()) }
    }

    /// The statements that `register` would run, for a DBA to run one by one.
    pub fn script(&mut self, requests: &[Request]) -> Result<Vec<Sql>> {
        if self.schema.is_foreign() {
            return Ok(self.plan_for_ibm(requests)?.into_iter().flat_map(|(_, statements)| statements).collect());
        }
        let (mut statements, planned) = self.plan(requests)?;
        statements.extend(self.method.retain(self.db)?);
        statements.extend(planned.into_iter().flat_map(|table| table.statements));
        Ok(statements)
    }

    /// Meets the refusals that `register` would, and changes nothing.
    pub fn rehearse(&mut self, requests: &[Request]) -> Result<()> {
        if !self.schema.is_foreign() {
            self.db
                .require(self.method.role())
                .map_err(|error| error.context(format_args!("source {}", self.address)))?;
        }
        self.script(requests).map(drop)
    }

    /// Registers the tables that are not, and anew those whose registration has broken. A failure undoes it all.
    pub fn register(&mut self, requests: &[Request]) -> Result<Registered> {
        if self.schema.is_foreign() {
            let mut done = Registered::default();
            for (table, statements) in self.plan_for_ibm(requests)? {
                self.db.polite_transaction(|db| db.execute_all(statements.iter().cloned()))?;
                done.notes.push(format!("registered {table} for IBM's Capture"));
            }
            return Ok(done);
        }
        self.db.require(self.method.role()).map_err(|error| error.context(format_args!("source {}", self.address)))?;
        let (foundation, planned) = self.plan(requests)?;
        let mut done = Registered { made_schema: !self.schema.has(self.db, Part::Capture)?, ..Registered::default() };
        match self.carry_out(foundation, planned, &mut done) {
            Ok(()) => Ok(done),
            Err(error) => {
                self.undo(&done);
                Err(error)
            }
        }
    }

    /// Takes back a `register`, as far as it can: the failure that led here is the one to report.
    pub fn undo(&mut self, done: &Registered) {
        if !done.made_schema && done.made.is_empty() {
            return;
        }
        let undone = if done.made_schema { self.remove() } else { self.unregister(&done.made, true) };
        if let Err(error) = undone {
            Code::NOT_REGISTERED.log(format_args!("could not undo the registration: {error}"));
        }
    }

    /// With `force`, sets that read a table are left with a gap.
    pub fn unregister(&mut self, tables: &[TableName], force: bool) -> Result<()> {
        let sources: Vec<_> = self.existing()?.into_iter().filter(|source| tables.contains(&source.table)).collect();
        if !force
            && let Some(reader) =
                readers::list(self.db, &self.schema, None)?.iter().find(|reader| tables.contains(&reader.source))
        {
            let (set, table) = (&reader.set_name, &reader.source);
            let remedy = format!("run `capply member drop {set} {}` first, or add --force", table.shell_word());
            return Err(Error::setup(format!("set {set} reads {table}"), remedy));
        }
        for source in sources {
            // The application comes first: its triggers go even if Capture is in the way of the rest.
            let triggers = self.method.disarm(self.db, &source)?;
            match self.db.polite_transaction(|db| db.execute_all(triggers.iter().cloned())) {
                Err(error) if force && !error.is_lasting() => self.db.commit_all(triggers)?,
                outcome => outcome?,
            }
            let statements = self.removal(&source)?;
            self.db.polite_transaction(|db| db.execute_all(statements.iter().cloned()))?;
        }
        Ok(())
    }

    /// Takes out the capture schema with everything in it.
    pub fn remove(&mut self) -> Result<()> {
        if self.schema.is_foreign() && !self.schema.has(self.db, Part::Capture)? {
            return Ok(());
        }
        let tables: Vec<_> = self.existing()?.into_iter().map(|source| source.table).collect();
        self.unregister(&tables, true)?;
        self.method.remove(self.db)?;
        self.schema.uninstall(self.db, Part::Capture)?;
        let asn = Schema::asn(self.db.dialect());
        if asn.has(self.db, Part::Directory)? {
            self.db.execute(sql!(
                asn.sql("DELETE FROM ASN.IBMSNAP_CAPSCHEMAS WHERE CAP_SCHEMA_NAME = ?"),
                self.schema.name()
            ))?;
        }
        let mut left = capture_schemas(self.db)?.into_iter().map(|schema| schema.has(self.db, Part::Capture));
        if left.try_fold(false, |any, is_ours| is_ours.map(|is_ours| any || is_ours))? {
            Ok(())
        } else {
            asn.uninstall(self.db, Part::Directory)
        }
    }

    fn carry_out(&mut self, foundation: Vec<Sql>, planned: Vec<Planned>, done: &mut Registered) -> Result<()> {
        done.notes.extend(self.db.allow_concurrency()?.map(str::to_owned));
        if !foundation.is_empty() {
            self.db.commit_all(foundation)?;
        }
        done.notes.extend(done.made_schema.then(|| format!("made Capture's control tables in {}", self.schema.name())));
        let retain = self.method.retain(self.db)?;
        self.db.execute_all(retain)?;
        let is_first = self.existing()?.is_empty();
        let mut fresh = HashSet::default();
        for table in planned {
            let name = &table.source.table;
            let outcome = self.db.polite_transaction(|db| db.execute_all(table.statements.iter().cloned()));
            outcome.map_err(|error| error.context(format_args!("cannot register {name}")))?;
            done.made.extend(table.is_new.then(|| name.clone()));
            done.notes.extend(table.notes);
            fresh.insert(table.source.id);
        }
        done.notes.extend(if is_first { self.method.notes() } else { Vec::new() });
        // The tables as they are now are what later changes are told from.
        let sources: Vec<_> = self.existing()?.into_iter().filter(|source| fresh.contains(&source.id)).collect();
        let verdicts = examine(self.db, &*self.method, &sources.iter().collect::<Vec<_>>())?;
        let record = |(source, verdict): (&Registration, Verdict)| match verdict {
            Verdict::Sound(state) => Ok(source.set_log_state(&self.schema, Some(&state))),
            _ => Err(Error::setup(format!("{} changed meanwhile", source.table), "try again")),
        };
        let states: Vec<_> = sources.iter().zip(verdicts).map(record).collect::<Result<_>>()?;
        if states.is_empty() { Ok(()) } else { self.db.commit_all(states) }
    }

    /// A table that is registered there already stays as it is.
    fn plan_for_ibm(&mut self, requests: &[Request]) -> Result<Vec<(TableName, Vec<Sql>)>> {
        if self.by_triggers {
            let cause = format!("capture schema {} is another Capture's", self.schema.name());
            return Err(Error::setup(cause, "leave out --triggers, or use another --capture-schema"));
        }
        let known = foreign::entries(self.db, &self.schema)?;
        let new = requests.iter().filter(|request| !known.iter().any(|entry| entry.table == request.table.name));
        new.map(|request| Ok((request.table.name.clone(), ibm::registration(self.db, &self.schema, request)?)))
            .collect()
    }

    /// Changes nothing, so that every refusal comes before anything is made.
    fn plan(&mut self, requests: &[Request]) -> Result<(Vec<Sql>, Vec<Planned>)> {
        let existing = self.existing()?;
        let known = |request: &Request| existing.iter().find(|source| source.table == request.table.name);
        let running: Vec<_> =
            requests.iter().filter_map(known).filter(|source| source.state != State::Stopped).collect();
        let verdicts = examine(self.db, &*self.method, &running)?;
        for (source, verdict) in running.iter().zip(&verdicts) {
            if matches!(verdict, Verdict::Outgrown(_))
                && readers::list(self.db, &self.schema, None)?.iter().any(|reader| reader.source == source.table)
            {
                return Err(Error::setup(
                    format!("{} has changed, and Capture has yet to follow that", source.table),
                    "run `capply reconcile` first",
                ));
            }
        }
        let sound: HashSet<_> = running
            .iter()
            .zip(verdicts)
            .filter(|(_, verdict)| matches!(verdict, Verdict::Sound(_)))
            .map(|(source, _)| source.id)
            .collect();
        let mut cd_tables: HashSet<_> = existing.iter().map(|source| source.cd_table.name.to_lowercase()).collect();
        let mut planned = Vec::new();
        for request in requests {
            let old = known(request);
            if old.is_none() && self.method.puts_triggers_on_a_server() && !self.by_triggers {
                let cause =
                    format!("capturing {} here takes triggers on it, which slow its writers", request.table.name);
                return Err(Error::setup(cause, "add --triggers to allow them"));
            }
            let shape = Shape { is_followed: self.method.follows_changes(), ..wanted_shape(request, old)? };
            let kept = old.filter(|old| sound.contains(&old.id));
            if let Some(kept) = kept.filter(|kept| kept.shape.has_columns_of(&shape)) {
                planned.extend(self.plan_logging(kept, request)?);
                continue;
            }
            if kept.is_some()
                && readers::list(self.db, &self.schema, None)?.iter().any(|reader| reader.source == request.table.name)
            {
                let cause = format!("{} is registered with other columns, and a set reads it", request.table.name);
                return Err(Error::setup(cause, "drop its members first; they will have to be loaded again"));
            }
            planned.push(self.plan_table(request, shape, old, &mut cd_tables)?);
        }
        let width = planned.iter().map(|table| table.source.shape.logged().count()).max().unwrap_or(0);
        let mut foundation = self.control_tables(&[])?;
        foundation.extend(self.method.prepare(self.db, width)?);
        Ok((foundation, planned))
    }

    /// Has a registration log more, with no break for the sets that read it.
    fn plan_logging(&mut self, kept: &Registration, request: &Request) -> Result<Option<Planned>> {
        let (mut source, schema, dialect) = (kept.clone(), &self.schema, self.db.dialect());
        source.shape.whole_rows |= request.logging != Logging::Least;
        source.shape.before_images |= request.logging == Logging::BeforeImages;
        let attachment = self.method.attach(self.db, &source, &request.table)?;
        if source.shape == kept.shape && attachment.statements.is_empty() {
            return Ok(None);
        }
        let mut statements = vec![source.set_shape(schema)?, source.set_log_state(schema, Some(&attachment.state))];
        let mut notes = attachment.notes;
        if source.shape.before_images != kept.shape.before_images {
            let [had, wanted] =
                [kept, &source].map(|source| source.shape.cd_columns(&request.table, &source.prefix, dialect));
            if wanted.len() > dialect.capabilities().columns {
                return Err(too_wide(&source.table, dialect));
            }
            let added = wanted.iter().filter(|column| !had.contains(column));
            statements.extend(added.map(|column| dialect.add_column(&source.cd_table, column, &Value::Null).into()));
            statements.push(source.set_images_from(schema, None));
            statements.push(signal::send(schema, "CMD", signal::IMAGES_ADDED, &source.id.to_string()));
            notes.push(format!("the CD table of {} now keeps old values too", source.table));
        }
        statements.extend(attachment.statements);
        Ok(Some(Planned { source, is_new: false, statements, notes }))
    }

    fn plan_table(
        &mut self,
        request: &Request,
        shape: Shape,
        old: Option<&Registration>,
        cd_tables: &mut HashSet<String>,
    ) -> Result<Planned> {
        let (dialect, table) = (self.db.dialect(), &request.table);
        let id = i64::from(fastrand::i32(1..));
        let name_for = |suffix: String| {
            let TableName { schema, name } = self.schema.table("CAPPLY_CD_");
            TableName::new(
                schema,
                shorten(&format!("{name}{}{suffix}", table.name.name), dialect.capabilities().name_bytes),
            )
        };
        let mut cd_table = old.map_or_else(|| name_for(String::new()), |old| old.cd_table.clone());
        if old.is_none() && !cd_tables.insert(cd_table.name.to_lowercase()) {
            cd_table = name_for(format!("_{id}"));
        }
        let source = Registration {
            id,
            table: table.name.clone(),
            cd_table,
            prefix: shape.free_prefix().ok_or_else(|| too_wide(&table.name, dialect))?,
            state: State::Inactive,
            oldest: None,
            newest: None,
            refresh_disabled: old.is_some_and(|old| old.refresh_disabled),
            shape,
            images_from: Some(Position::ZERO),
            log_state: old.and_then(|old| old.log_state.clone()),
            problem: None,
            foreign: None,
        };
        let cd = Table {
            name: source.cd_table.clone(),
            columns: source.shape.cd_columns(table, &source.prefix, dialect),
            ..Table::default()
        };
        if cd.columns.len() > dialect.capabilities().columns {
            return Err(too_wide(&table.name, dialect));
        }
        let attachment = self.method.attach(self.db, &source, table)?;
        let mut statements = old.map(|old| self.forget(old)).transpose()?.unwrap_or_default();
        let storage =
            [dialect.create_table(&cd, &[])].into_iter().chain(dialect.create_range_index(&cd.name, INTENTSEQ));
        statements.extend(storage.chain(dialect.allow_keyless_updates(&cd.name)).map(Sql::from));
        statements.extend(source.insert(&self.schema)?);
        statements.push(source.set_log_state(&self.schema, Some(&attachment.state)));
        statements.extend(old.map(|old| log::supersede(&*self.method, self.db, old)).transpose()?.unwrap_or_default());
        statements.extend(attachment.statements);
        let did = format!("registered {}{}", table.name, if old.is_some() { " anew" } else { "" });
        Ok(Planned {
            source,
            is_new: old.is_none(),
            statements,
            notes: [did].into_iter().chain(attachment.notes).collect(),
        })
    }

    fn forget(&mut self, source: &Registration) -> Result<Vec<Sql>> {
        Ok(source
            .delete(&self.schema)
            .into_iter()
            .chain(self.db.table_drops(std::slice::from_ref(&source.cd_table))?)
            .collect())
    }

    fn removal(&mut self, source: &Registration) -> Result<Vec<Sql>> {
        let mut statements = [self.forget(source)?, self.db.table_drops(&self.method.leftovers(source))?].concat();
        // It makes a running Capture read the registrations again.
        statements.push(signal::marker(&self.schema, ""));
        statements.extend(self.method.detach(self.db, source)?);
        Ok(statements)
    }
}

fn wanted_shape(request: &Request, old: Option<&Registration>) -> Result<Shape> {
    let table = &request.table;
    if is_ours(&table.name) {
        return Err(Error::setup(format!("{} is one of capply's own tables", table.name), "leave it out"));
    }
    Shape::renewed(old.map(|old| &old.shape), table, request.columns.as_deref(), request.logging)
}

fn too_wide(table: &TableName, dialect: &dyn Dialect) -> Error {
    let most = dialect.capabilities().columns;
    Error::setup(
        format!("{table} has too many columns for a CD table, which can have {most} in all"),
        "register fewer, with --columns",
    )
}
