//! The SQL by which the source yields a member's rows, from the table for a load and from the CD table for changes.

use super::Member;
use super::columns::Route;
use capply_sql::control::shape::{COMMITSEQ, INTENTSEQ, OPERATION, UNSENT, before_image};
use capply_sql::data::{Column, Position, quote};
use capply_sql::engine::{Image, Sql};
use capply_sql::sql;
use itertools::Itertools;

/// The cells that follow a change's fields and old key.
#[derive(Clone, Copy)]
pub enum Trailer {
    Unsent,
    Intent,
    Operation,
    /// Only if asked for.
    Commit,
}

impl Member {
    pub fn load_query(&self, condition: &str) -> String {
        let dialect = self.source_dialect;
        let values =
            self.routes.iter().map(|route| dialect.select(&quote(&route.source.column.name), &route.source)).join(", ");
        format!(
            "SELECT {values} FROM {} WHERE {condition}",
            dialect.own_rows(&self.source.name, self.source.partitioned)
        )
    }

    /// The changes whose IBMSNAP_INTENTSEQ is in the range, in any order.
    pub fn changes_query(&self, after: Position, through: Position, with_commit: bool) -> Sql {
        let new = self.routes.iter().map(|route| self.value(route, Image::New));
        let old = self.routes[..self.layout.into.key_width].iter().map(|route| self.value(route, Image::Old));
        let trailer = [UNSENT, INTENTSEQ, OPERATION].into_iter().chain(with_commit.then_some(COMMITSEQ));
        let values = new.chain(old).chain(trailer.map(str::to_owned)).join(", ");
        let table = self.registration.cd_table.quoted();
        sql!(format!("SELECT {values} FROM {table} AS cd WHERE {INTENTSEQ} > ? AND {INTENTSEQ} <= ?"), after, through)
    }

    pub fn trailer(&self, cell: Trailer) -> usize {
        self.layout.into.key_cells(Image::Old).end + cell as usize
    }

    fn value(&self, route: &Route, image: Image) -> String {
        let dialect = self.source_dialect;
        let value = match &route.source.column {
            Column { expression: Some(expression), declared, .. } => {
                let restored = |column: &Column| {
                    format!("{} AS {}", dialect.restore(&self.stored(&column.name, image), column), quote(&column.name))
                };
                let inputs = self
                    .registration
                    .shape
                    .logged()
                    .filter_map(|name| self.source.column(name))
                    .map(restored)
                    .join(", ");
                let has_image = if image == Image::New { "('I', 'U')" } else { "('U', 'D')" };
                format!(
                    "CASE WHEN {OPERATION} IN {has_image} THEN (SELECT CAST({expression} AS {declared})
                        FROM (SELECT {inputs}) AS r) END"
                )
            }
            column => self.stored(&column.name, image),
        };
        dialect.select(&value, &route.source)
    }

    fn stored(&self, column: &str, image: Image) -> String {
        let after = format!("cd.{}", quote(column));
        match image {
            Image::New => after,
            Image::Old => {
                let before = quote(&before_image(&self.registration.prefix, column, self.source_dialect));
                format!("CASE WHEN {OPERATION} = 'D' THEN {after} ELSE cd.{before} END")
            }
        }
    }
}
