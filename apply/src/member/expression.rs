//! A filter or a computed value, as the tokens of one SQL expression over a table.

use capply_sql::data::{Column, Table};
use capply_sql::engine::Dialect;
use capply_sql::engine::token::{self, Class, Token, depths, spell};
use capply_sql::{Error, Result};
use itertools::Itertools;

/// Words that give the same result for the same row, whenever they are evaluated.
const STABLE_WORDS: &str = "AND OR NOT IN IS NULL BETWEEN TRUE FALSE UNKNOWN LIKE ILIKE GLOB SIMILAR TO ESCAPE CASE WHEN
    THEN ELSE END CAST AS DISTINCT FROM FOR ANY ALL ARRAY COLLATE NOCASE BINARY ISNULL NOTNULL BOTH LEADING TRAILING
    COALESCE NULLIF IFNULL IIF GREATEST LEAST ABS MOD ROUND FLOOR CEIL CEILING SIGN TRUNC LOWER UPPER LCASE UCASE LENGTH
    CHAR_LENGTH OCTET_LENGTH SUBSTR SUBSTRING LEFT RIGHT TRIM LTRIM RTRIM BTRIM REPLACE POSITION STRPOS INSTR LOCATE CONCAT
    STARTS_WITH SPLIT_PART MD5 SHA256 ENCODE HASHTEXT HEX REPEAT LPAD RPAD REGEXP_REPLACE TRANSLATE
    ASCII UNICODE TYPEOF JSON_EXTRACT EXTRACT DATE_TRUNC DATE_PART YEAR MONTH DAY HOUR
    SMALLINT INT INTEGER BIGINT NUMERIC DECIMAL REAL DOUBLE PRECISION BOOLEAN CHAR CHARACTER VARYING VARCHAR TEXT
    TIMESTAMP TIMESTAMPTZ TIME WITH WITHOUT ZONE INTERVAL DATE";
const CLOCK_TEXTS: [&str; 4] = ["'now'", "'today'", "'yesterday'", "'tomorrow'"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expression(Vec<Token>);

/// What a run of tokens stands for.
pub(super) enum Part<'a> {
    Column(&'a Column),
    /// The table's name, alone or with `.*`.
    Row {
        is_spread: bool,
    },
    Other,
}

impl Expression {
    /// `None` if the text holds nothing.
    pub fn parse(text: &str, dialect: &dyn Dialect) -> Result<Option<Self>> {
        let mut tokens = token::tokens(text, dialect)?;
        while tokens.pop_if(|token| token.is(";")).is_some() {}
        let tokens = if tokens.first().is_some_and(|token| token.is("WHERE")) { tokens.split_off(1) } else { tokens };
        let refuse = |why| Err(Error::setup(format!("{} {why}", text.trim()), "give one SQL expression"));
        if tokens.iter().any(|token| token.is(";")) {
            return refuse("holds a second statement");
        }
        let last = depths(&tokens).last().map_or(0, |(depth, token)| depth + i32::from(token.is("( [")));
        if last != 0 || depths(&tokens).any(|(depth, _)| depth < 0) {
            return refuse("has brackets that do not match");
        }
        if depths(&tokens).any(|(depth, token)| depth == 0 && token.is(",")) {
            return refuse("is a list");
        }
        Ok((!tokens.is_empty()).then_some(Self(tokens)))
    }

    pub(super) fn of(tokens: &[Token]) -> Self {
        Self(tokens.to_vec())
    }

    /// The column of a table that goes by its own name.
    pub(super) fn column(table: &Table, name: &str) -> Self {
        Self(vec![Token::quoted(&table.name.name), Token::symbol("."), Token::quoted(name)])
    }

    /// As it is stored.
    pub fn text(&self) -> String {
        spell(&self.0)
    }

    /// As it goes into a query.
    pub fn sql(&self) -> String {
        format!("({})", self.text())
    }

    pub(super) fn begins_with(&self, words: &str) -> bool {
        self.0[0].is(words)
    }

    /// Every token, in runs. A name inside a subquery may be another table's, so only a qualified one is `Column` there.
    pub(super) fn parts<'a>(&'a self, table: &'a Table, dialect: &dyn Dialect) -> Vec<(&'a [Token], Part<'a>)> {
        let (mut parts, mut at, mut subqueries) = (Vec::new(), 0, Vec::new());
        let column = |token: &Token| table.column(&token.name(dialect)?);
        let is_table =
            |token: &Token| token.name(dialect).is_some_and(|name| name.eq_ignore_ascii_case(&table.name.name));
        while let [token, rest @ ..] = &self.0[at..] {
            let is_name =
                (at == 0 || !self.0[at - 1].is(". :: AS COLLATE")) && rest.first().is_none_or(|next| !next.is("( ."));
            let is_bare = is_name && !subqueries.contains(&true);
            let (length, part) = match rest {
                [dot, name, ..] if dot.is(".") && is_table(token) && name.is("*") => (3, Part::Row { is_spread: true }),
                [dot, name, ..] if dot.is(".") && is_table(token) => {
                    (3, column(name).map_or(Part::Other, Part::Column))
                }
                _ if is_bare && let Some(column) = column(token) => (1, Part::Column(column)),
                _ if is_bare && is_table(token) => (1, Part::Row { is_spread: false }),
                _ => (1, Part::Other),
            };
            subqueries.extend(token.is("(").then(|| rest.first().is_some_and(|next| next.is("SELECT WITH"))));
            subqueries.pop_if(|_| token.is(")"));
            parts.push((&self.0[at..at + length], part));
            at += length;
        }
        parts
    }

    /// The column, if it is nothing else.
    pub(super) fn as_column<'a>(&self, table: &'a Table, dialect: &dyn Dialect) -> Option<&'a Column> {
        match &self.parts(table, dialect)[..] {
            [(_, Part::Column(column))] => table.column(&column.name),
            _ => None,
        }
    }

    pub(super) fn names(&self, dialect: &dyn Dialect) -> impl Iterator<Item = String> {
        let is_prefix = |at: usize| self.0.get(at + 1).is_some_and(|next| next.is(". ("));
        self.0
            .iter()
            .enumerate()
            .filter(move |(at, _)| !is_prefix(*at))
            .filter_map(move |(_, token)| token.name(dialect))
    }

    /// Every column that it may read.
    pub(super) fn reads<'a>(&self, table: &'a Table, dialect: &dyn Dialect) -> Vec<&'a Column> {
        self.names(dialect).filter_map(|name| table.column(&name)).unique_by(|column| &column.name).collect()
    }

    /// Puts `value` in place of each column of `table` for which it gives one, told whether the name is bare.
    /// A whole row is spelled out.
    pub(super) fn substitute(
        &self,
        table: &Table,
        dialect: &dyn Dialect,
        value: impl Fn(&Column, bool) -> Option<Self>,
    ) -> Result<Self> {
        let operand = |value: Self| if value.0.len() == 3 && value.0[1].is(".") { value.text() } else { value.sql() };
        let row = |is_named: bool| {
            let item = |column: &Column| {
                let name = if is_named { format!(" AS {}", Token::quoted(&column.name).text) } else { String::new() };
                operand(value(column, false).unwrap_or_else(|| Self::column(table, &column.name))) + &name
            };
            table.columns.iter().map(item).join(", ")
        };
        let text = self.parts(table, dialect).into_iter().map(|(tokens, part)| match part {
            Part::Column(column) if let Some(value) = value(column, tokens.len() == 1) => {
                format!(" {} ", operand(value))
            }
            Part::Row { is_spread: true } => row(false),
            Part::Row { is_spread: false } => format!(" (SELECT capply_row FROM (SELECT {}) AS capply_row)", row(true)),
            _ => " ".repeat(tokens[0].is_spaced.into()) + &spell(tokens),
        });
        token::tokens(&text.collect::<String>(), dialect).map(Self)
    }

    pub(crate) fn is_name(&self, name: &str, dialect: &dyn Dialect) -> bool {
        matches!(&self.0[..], [token] if token.name(dialect).is_some_and(|own| own == name))
    }

    /// Its text once the table and its columns have other names. `None` if that is as it is.
    pub(crate) fn rename(
        &self,
        table: &Table,
        dialect: &dyn Dialect,
        table_name: &str,
        column_name: impl Fn(&str) -> String,
    ) -> Option<String> {
        let mut renamed = Vec::new();
        for (tokens, part) in self.parts(table, dialect) {
            let (last, mut tokens) = (tokens.len() - 1, tokens.to_vec());
            let mut set = |at: usize, old: &str, new: &str| {
                if old != new {
                    tokens[at] = Token { is_spaced: tokens[at].is_spaced, ..Token::quoted(new) };
                }
            };
            if let Part::Column(column) = part {
                set(last, &column.name, &column_name(&column.name));
            }
            if last > 0 || matches!(part, Part::Row { .. }) {
                set(0, &table.name.name, table_name);
            }
            renamed.extend(tokens);
        }
        (renamed != self.0).then(|| spell(&renamed))
    }

    /// A bare name in a subquery that may mean the table's row, or a column for which `is_as_it_is` fails.
    pub(super) fn ambiguous_name(
        &self,
        table: &Table,
        dialect: &dyn Dialect,
        is_as_it_is: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let parts = self.parts(table, dialect);
        parts.iter().tuple_windows().find_map(|((before, _), (tokens, part), (after, _))| {
            let before = before.last()?;
            let is_bare = matches!(part, Part::Other)
                && tokens.len() == 1
                && !before.is(". :: AS FROM JOIN")
                && !after[0].is(". (");
            let name = tokens[0].name(dialect).filter(|_| is_bare)?;
            let is_row = before.is("(") && name.eq_ignore_ascii_case(&table.name.name);
            table.column(&name).map_or(is_row, |column| !is_as_it_is(&column.name)).then_some(name)
        })
    }

    /// Whether it is known to depend on the row alone.
    pub(super) fn is_stable(&self, table: &Table, dialect: &dyn Dialect) -> bool {
        let parts = self.parts(table, dialect);
        parts.iter().enumerate().all(|(at, (tokens, part))| match (part, &tokens[0]) {
            (Part::Column(_), _) => true,
            (Part::Row { .. }, _) => false,
            (_, text @ Token { class: Class::Text, .. }) => !CLOCK_TEXTS.contains(&&text.text.to_lowercase()[..]),
            (_, word @ Token { class: Class::Word, .. }) => {
                let is_type = at > 0 && parts[at - 1].0[0].is(":: AS");
                let has_no_argument =
                    parts.get(at + 2).is_some_and(|(next, _)| next[0].is(")")) && parts[at + 1].0[0].is("(");
                is_type || (word.is(STABLE_WORDS) && !has_no_argument)
            }
            (_, token) => !matches!(token.class, Class::QuotedName(_)),
        })
    }
}

/// The value, for the rows that meet the conditions. On others it may fail.
pub(super) fn guarded(value: &Expression, conditions: &[Expression]) -> String {
    conditions
        .iter()
        .rev()
        .fold(value.sql(), |value, condition| format!("CASE WHEN {} THEN {value} END", condition.sql()))
}
