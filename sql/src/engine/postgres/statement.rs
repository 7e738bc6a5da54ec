//! The SQL of each `Verb`. The rows are the relation `s`, with a column `cN` for cell N, and the table is `t`.

use super::PostgresDialect;
use crate::data::{Encoding, Kind, quote};
use crate::engine::{Destination, Dialect, Image, Lookup, Verb, Write};
use itertools::Itertools;

/// Finding many rows by anything but an indexed key takes one hashed pass, never a pass for each row.
pub(super) const HASH_JOINS: &str = "SET LOCAL enable_nestloop = off";
pub(super) const ANY_JOINS: &str = "SET LOCAL enable_nestloop = on";

pub(super) fn needs_hash_joins(write: &Write<'_>) -> bool {
    write.into.lookup != Lookup::Key { indexed: true }
        && write.row_numbers().len() > 1
        && !matches!(write.verb, Verb::Insert | Verb::Clear | Verb::Run(_))
}

/// An array of arrays would lose the bounds between its rows.
pub(super) fn takes_arrays(into: &Destination) -> bool {
    into.fields.iter().all(|field| field.encoding == Encoding::Text || !field.column.base.ends_with("[]"))
}

pub(super) fn copy(into: &Destination, format: Encoding) -> String {
    let format = if format == Encoding::Binary { "binary" } else { "text" };
    format!("COPY {} ({}) FROM STDIN (FORMAT {format})", into.table.quoted(), column_list(into))
}

pub(super) fn render(write: &Write<'_>, cells: &[usize]) -> String {
    let statement = Statement { into: write.into, cells, many: write.row_numbers().len() != 1 };
    let (table, rows) = (statement.table(), statement.rows());
    let insert = || {
        let (name, columns) = (write.into.table.quoted(), column_list(write.into));
        format!("INSERT INTO {name} ({columns}) OVERRIDING SYSTEM VALUE SELECT * FROM {rows}")
    };
    let found = |image| match write.into.guard.as_ref().filter(|_| image == Image::Old) {
        _ if write.into.is_keyless() => statement.equal_rows(),
        guard => [statement.same_key(image)].iter().chain(guard).join(" AND "),
    };
    match write.verb {
        Verb::Insert => insert(),
        Verb::InsertMissing => {
            format!("{} WHERE NOT EXISTS (SELECT FROM {table} WHERE {})", insert(), found(Image::New))
        }
        Verb::Update { fields, by } => {
            let (fixed, set): (Vec<usize>, Vec<usize>) =
                fields.iter().partition(|&&field| write.into.fields[field].column.immutable);
            let equation = |&field: &usize| format!("{} = s.c{field}", statement.column(field));
            let condition = [found(*by)]
                .into_iter()
                .chain(fixed.iter().map(|field| format!("t.{}", equation(field))))
                .join(" AND ");
            let update = |assignments| format!("UPDATE {table} SET {assignments} FROM {rows} WHERE {condition}");
            match set.iter().map(equation).join(", ") {
                nothing if nothing.is_empty() => format!("SELECT FROM {table}, {rows} WHERE {condition}"),
                assignments if write.into.spares_unchanged => format!(
                    "WITH changed AS ({} AND {} RETURNING 1)
                     SELECT FROM generate_series(1, CASE (SELECT count(*) FROM changed)
                         WHEN (SELECT count(*) FROM {rows}) THEN (SELECT count(*) FROM changed)
                         ELSE (SELECT count(*) FROM {table}, {rows} WHERE {condition}) END)",
                    update(assignments),
                    statement.differs(&set)
                ),
                assignments => update(assignments),
            }
        }
        Verb::Delete if write.into.is_keyless() => format!("DELETE FROM {table} WHERE {}", found(Image::Old)),
        Verb::Delete => format!("DELETE FROM {table} USING {rows} WHERE {}", found(Image::Old)),
        Verb::Evict => {
            format!("DELETE FROM {table} USING {rows} WHERE {} AND NOT ({})", found(Image::New), found(Image::Old))
        }
        Verb::Clear => format!("DELETE FROM {table}"),
        Verb::Run(statement) => statement.clone(),
    }
}

fn column_list(into: &Destination) -> String {
    into.fields.iter().map(|field| quote(&field.column.name)).join(", ")
}

struct Statement<'a> {
    into: &'a Destination,
    cells: &'a [usize],
    /// The parameters are arrays.
    many: bool,
}

impl Statement<'_> {
    fn table(&self) -> String {
        format!("{} AS t", PostgresDialect.own_rows(&self.into.table, self.into.partitioned))
    }

    fn column(&self, cell: usize) -> String {
        quote(&self.into.field(cell).column.name)
    }

    /// Casts only to the base type: a cast to a limited one would cut what assignment refuses.
    fn rows(&self) -> String {
        let mut columns = self.cells.iter().zip(1..).map(|(&cell, parameter)| {
            let field = self.into.field(cell);
            let sent = if field.encoding == Encoding::Binary { &field.column.base } else { "text" };
            let value =
                if self.many { format!("unnest(${parameter}::{sent}[])") } else { format!("${parameter}::{sent}") };
            format!("CAST({value} AS {}) AS c{cell}", field.column.base)
        });
        format!("(SELECT {}) AS s", columns.join(", "))
    }

    /// Compares stored bytes, as some types have no `=` and others call different values equal.
    fn differs(&self, fields: &[usize]) -> String {
        let stored = |&field: &usize| format!("t.{}::{}", self.column(field), self.into.fields[field].column.base);
        let sent = fields.iter().map(|field| format!("s.c{field}")).join(", ");
        format!("record_image_ne(ROW({}), ROW({sent}))", fields.iter().map(stored).join(", "))
    }

    fn same_key(&self, image: Image) -> String {
        let by_index = self.many && self.into.lookup == Lookup::Key { indexed: true };
        let equality = |cell| {
            let (column, name) = (&self.into.field(cell).column, self.column(cell));
            // A domain over an enum has no operators of its own.
            let left =
                if column.kind == Kind::Label { format!("t.{name}::{}", column.base) } else { format!("t.{name}") };
            // The planner cannot hash or merge this form, so it must probe the index however small it thinks the table.
            if by_index && !column.base.ends_with("[]") {
                format!("{left} = ANY (ARRAY[s.c{cell}])")
            } else {
                format!("{left} = s.c{cell}")
            }
        };
        self.into.key_cells(image).map(equality).join(" AND ")
    }

    /// Picks one stored copy for each old row. Rows are compared as text, since some types have no `=` and others
    /// call different values equal.
    fn equal_rows(&self) -> String {
        let (table, rows) = (self.table(), self.rows());
        let all: Vec<usize> = self.into.key_cells(Image::Old).collect();
        let column = |cell: usize| &self.into.field(cell).column;
        let is_plain = |&cell: &usize| {
            column(cell).loose_comparison.is_none() && !matches!(column(cell).kind, Kind::Other | Kind::Label)
        };
        let plain: Vec<usize> = all.iter().copied().filter(is_plain).collect();
        let stored = |cell: usize| format!("t.{}", self.column(cell));
        let wanted = |cell: usize| format!("CAST(s.c{cell} AS {})", column(cell).declared);
        let image =
            |side: &dyn Fn(usize) -> String| format!("ROW({})::text", all.iter().map(|&cell| side(cell)).join(", "));
        let hash = |side: &dyn Fn(usize) -> String| match &plain[..] {
            [] => format!("hashtextextended({}, 0)", image(side)),
            plain => format!("hash_record_extended(ROW({}), 0)", plain.iter().map(|&cell| side(cell)).join(", ")),
        };
        let narrowed = match self.into.lookup {
            Lookup::WholeRow { indexed: Some(field) } if plain.contains(&all[field]) => {
                format!("({0} = ANY (ARRAY(SELECT s.c{1} FROM {rows})) OR {0} IS NULL)", stored(field), all[field])
            }
            _ => "true".to_owned(),
        };
        let places = if self.many {
            format!(
                "SELECT tableoid, ctid FROM (
                   SELECT t.tableoid, t.ctid, w.copies, row_number() OVER (PARTITION BY w.id) AS copy
                   FROM (SELECT {} AS hash, {} AS image, count(*) AS copies, row_number() OVER () AS id
                         FROM {rows} GROUP BY 1, 2) AS w
                   JOIN {table} ON {} = w.hash AND {} IS NOT DISTINCT FROM w.image
                   WHERE {narrowed}) AS candidates
                 WHERE copy <= copies",
                hash(&wanted),
                image(&wanted),
                hash(&stored),
                image(&stored),
            )
        } else {
            let cheap =
                plain.iter().map(|&cell| format!("{} IS NOT DISTINCT FROM s.c{cell} AND ", stored(cell))).join("");
            let (stored, wanted) = (image(&stored), image(&wanted));
            format!(
                "SELECT t.tableoid, t.ctid FROM {table}, {rows} WHERE {narrowed} AND {cheap}{stored} = {wanted} LIMIT 1"
            )
        };
        if self.into.partitioned {
            format!("(t.tableoid, t.ctid) IN ({places})")
        } else {
            format!("t.ctid = ANY (ARRAY(SELECT ctid FROM ({places}) AS places))")
        }
    }
}
