//! A set's members, compiled once for both loads and changes, so that the two cannot disagree.

mod columns;
mod convert;
pub mod define;
mod projection;

pub use projection::Trailer;

use crate::plan::{Layout, Method};
use capply_sql::control::Schema;
use capply_sql::control::registration::{self, Registration};
use capply_sql::control::subscription::{self, MemberState, Mode, Set};
use capply_sql::data::{Batch, Table, TableName};
use capply_sql::engine::{Dialect, Image, Rows, Session, Step, Verb, Write};
use capply_sql::{Error, Result};
use columns::Route;
use foldhash::{HashMap, HashSet};

pub struct Member {
    pub definition: subscription::Member,
    pub registration: Registration,
    pub source: Table,
    pub target: Table,
    pub layout: Layout,
    /// One for each field of the layout.
    routes: Vec<Route>,
    source_dialect: &'static dyn Dialect,
    target_dialect: &'static dyn Dialect,
    /// The command that loads this member again.
    pub reload: String,
}

pub struct Members {
    /// Parents come before their children.
    pub(crate) list: Vec<Member>,
    pub(crate) layouts: Vec<Layout>,
    /// One by one if the target's triggers or cascades act on each row that is written.
    pub(crate) method: Method,
    /// Some constraint could be checked at commit instead of at each write.
    pub(crate) defers_constraints: bool,
    /// The target's foreign keys are checked. Holds what would turn that off.
    pub(crate) keys_checked: Option<String>,
}

impl Members {
    /// Checks the definitions against both databases. It readies `target` for writing, so call it once on a session.
    pub fn compile(
        source: &mut dyn Session,
        target: &mut dyn Session,
        set: &Set,
        definitions: Vec<subscription::Member>,
    ) -> Result<Self> {
        let schema = Schema::named(&set.capture_schema, source.dialect())?;
        let registrations: HashMap<_, _> =
            registration::all(source, &schema)?.into_iter().map(|r| (r.table.clone(), r)).collect();
        let names =
            |of: fn(&subscription::Member) -> &TableName| definitions.iter().map(of).cloned().collect::<Vec<_>>();
        let tables = source
            .describe(&names(|member| &member.source))?
            .into_iter()
            .zip(target.describe(&names(|member| &member.target))?);
        refuse_same_table(source, target, definitions.iter().map(|member| (&member.source, &member.target)))?;
        let compile = |(definition, tables): (subscription::Member, _)| {
            let (registration, name) = (registrations.get(&definition.source), definition.target.clone());
            Member::compile(set, definition, registration, tables, (source.dialect(), target.dialect()))
                .map_err(|error| error.about(&name))
        };
        let list = parents_first(definitions.into_iter().zip(tables).map(compile).collect::<Result<_>>()?);

        let refusal = target.act_as_replica(!set.fire_triggers)?;
        let reactive = list.iter().find(|member| member.target.reactions.ordinary);
        if let Some((member, grant)) = reactive.zip(refusal.as_ref()) {
            let cause = format!(
                "the triggers or cascades of {} would act a second time on changes that the source has made",
                member.target.name
            );
            return Err(Error::setup(cause, format!("{grant}, or let them act with --fire-triggers"))
                .about(&member.target.name));
        }
        let are_watched =
            (set.fire_triggers && reactive.is_some()) || list.iter().any(|member| member.target.reactions.insistent);
        let keys_checked =
            refusal.or_else(|| set.fire_triggers.then(|| "run the set without --fire-triggers".to_owned()));
        Ok(Self {
            layouts: list.iter().map(|member| member.layout.clone()).collect(),
            method: match set.mode {
                _ if are_watched => Method::OneByOne,
                Mode::Merge => Method::Fold,
                Mode::Ordered => Method::Runs,
            },
            defers_constraints: keys_checked.is_some(),
            keys_checked: keys_checked.filter(|_| list.iter().any(|member| !member.target.parents.is_empty())),
            list,
        })
    }

    /// Runs each member's statements on no rows, so that a wrong one or a missing privilege is refused now.
    pub fn try_queries(&self, source: &mut dyn Session, target: &mut dyn Session) -> Result<()> {
        let nothing = Default::default();
        source.execute_all(
            self.list
                .iter()
                .flat_map(|member| [member.changes_query(nothing, nothing, false), member.load_query("1 = 0").into()]),
        )?;
        let (batch, rows) = (&Batch::default(), Rows::These(&[]));
        let verbs = |member: &Member| {
            let update = Verb::Update { fields: (0..member.layout.into.fields.len()).collect(), by: Image::Old };
            [Verb::Insert, update, Verb::Delete].into_iter()
        };
        let writes: Vec<_> =
            self.list.iter().flat_map(|member| verbs(member).map(|verb| (&member.layout.into, verb))).collect();
        target
            .run(&writes.iter().map(|(into, verb)| Step::Write(Write { into, verb, batch, rows })).collect::<Vec<_>>())
            .map(drop)
    }
}

impl Member {
    fn compile(
        set: &Set,
        definition: subscription::Member,
        registration: Option<&Registration>,
        (source, target): (Option<Table>, Option<Table>),
        (source_dialect, target_dialect): (&'static dyn Dialect, &'static dyn Dialect),
    ) -> Result<Self> {
        let (name, server) = (&definition.source, &set.source_server);
        let reload = format!("`capply refresh {server} {} --set {}`", name.shell_word(), set.id);
        if let Some(setting) = &definition.unsupported {
            return Err(Error::setup(
                format!("the member for {name} has {setting}, which this release cannot honour"),
                "take that out",
            ));
        }
        let registration = registration.cloned().ok_or_else(|| match definition.state {
            MemberState::New => Error::setup(
                format!("{name} is not registered"),
                format!("run `capply register {server} {}`", name.shell_word()),
            ),
            _ => Error::gap(format_args!("{name} is no longer registered"), format!("run {reload}")),
        })?;
        let source = source.ok_or_else(|| registration::changed(name, "it was dropped or renamed"))?;
        if let Some(error) = registration
            .shape
            .difference(&source)
            .map(|how| registration::changed(name, &how))
            .or(registration.problem.clone())
        {
            return Err(error);
        }
        let target = target.ok_or_else(|| {
            Error::gap(format_args!("the target has no table {}", definition.target), format!("run {reload}"))
        })?;
        // The control tables know it by this spelling, even where the catalog's differs in case.
        let target = Table { name: definition.target.clone(), ..target };
        let (routes, layout) =
            columns::map(&definition, &registration.shape, (&source, source_dialect), (&target, target_dialect))?;
        Ok(Self { definition, registration, source, target, layout, routes, source_dialect, target_dialect, reload })
    }

    /// The error for changes that this member can no longer get.
    pub fn gap(&self, cause: impl std::fmt::Display) -> Error {
        Error::gap(cause, format!("run {}", self.reload)).about(&self.target.name)
    }

    /// The error for a row that the target cannot take. `key` shows the cells of the layout's key.
    pub fn fault(&self, error: Error, key: impl Fn(usize) -> String, column: Option<&str>) -> Error {
        const SHOWN_COLUMNS: usize = 8;
        const SHOWN_BYTES: usize = 200;
        let fields = self.layout.into.fields.iter().take(self.layout.into.key_width.min(SHOWN_COLUMNS));
        let parts: Vec<_> = fields.enumerate().map(|(at, field)| (&field.column.name, key(at))).collect();
        let parts: Vec<_> = parts
            .iter()
            .map(|(name, value)| format!("{name} = {}", &value[..value.floor_char_boundary(SHOWN_BYTES)]))
            .collect();
        let column = column.map(|column| format!(", column {column}")).unwrap_or_default();
        let remedy = format!(
            "change the target table so that it takes the row, or correct the row at the source and run {}",
            self.reload
        );
        error
            .context(format_args!("table {}, key ({}){column}", self.target.name, parts.join(", ")))
            .or_fix(remedy)
            .about(&self.target.name)
    }
}

/// Also refuses two members with one target, and a member that writes what another reads, which would feed a loop.
pub fn refuse_same_table<'a>(
    source: &mut dyn Session,
    target: &mut dyn Session,
    members: impl Iterator<Item = (&'a TableName, &'a TableName)> + Clone,
) -> Result<()> {
    let ignores_case = target.dialect().capabilities().ignores_case;
    let spelled = |table: &TableName| if ignores_case { table.quoted().to_ascii_lowercase() } else { table.quoted() };
    let sources: HashSet<_> = if source.identity()? == target.identity()? {
        members.clone().map(|(source, _)| spelled(source)).collect()
    } else {
        HashSet::default()
    };
    let mut targets = HashSet::default();
    for (_, table) in members {
        if sources.contains(&spelled(table)) {
            return Err(Error::setup(
                format!("source and target are the same table, {table}"),
                "name another target database, or another table with --as",
            ));
        }
        if !targets.insert(spelled(table)) {
            return Err(Error::setup(
                format!("two tables would both be copied to {table}"),
                "add one of them by itself, with --as",
            ));
        }
    }
    Ok(())
}

/// The error for a first load into a table that is not empty.
pub fn refuse_rows(target: &TableName) -> Error {
    Error::setup(
        format!("the target table {target} already holds rows"),
        "add --replace to have them replaced, or use `capply member add --no-load` if they are already a true copy",
    )
    .about(target)
}

/// Where foreign keys form a ring, the order within it is arbitrary.
fn parents_first(members: Vec<Member>) -> Vec<Member> {
    let places: HashMap<_, _> =
        members.iter().enumerate().map(|(place, member)| (&member.target.name, place)).collect();
    let parents: Vec<Vec<usize>> = members
        .iter()
        .map(|member| member.target.parents.iter().filter_map(|name| places.get(name).copied()).collect())
        .collect();
    let mut waiting: Vec<_> = members.into_iter().map(Some).collect();
    let mut ordered = Vec::with_capacity(waiting.len());
    fn visit(place: usize, parents: &[Vec<usize>], waiting: &mut [Option<Member>], ordered: &mut Vec<Member>) {
        if let Some(member) = waiting[place].take() {
            parents[place].iter().for_each(|&parent| visit(parent, parents, waiting, ordered));
            ordered.push(member);
        }
    }
    (0..waiting.len()).for_each(|place| visit(place, &parents, &mut waiting, &mut ordered));
    ordered
}
