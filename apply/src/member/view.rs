//! Recognises a view that selects from one table, row by row.

use super::expression::Expression;
use capply_sql::data::{Table, TableName};
use capply_sql::engine::Dialect;
use capply_sql::engine::token::{self, Token, depths};

const BEYOND_ONE_ROW: &str =
    "SELECT JOIN GROUP HAVING WINDOW OVER UNION INTERSECT EXCEPT LIMIT OFFSET FETCH TABLESAMPLE VALUES";

pub struct SimpleView {
    pub from: TableName,
    /// The name by which its expressions know that table.
    pub alias: String,
    items: Vec<Vec<Token>>,
    pub condition: Option<Expression>,
}

impl SimpleView {
    /// `definition` is a query, or a statement that ends with one.
    pub fn parse(definition: &str, view: &TableName, dialect: &dyn Dialect) -> Option<Self> {
        let mut tokens = token::tokens(definition, dialect).ok()?;
        tokens.pop_if(|token| token.is(";"));
        let find = |tokens: &[Token], words| {
            // IS DISTINCT FROM starts no clause.
            let is_operator = |at: usize| at > 0 && tokens[at - 1].is("DISTINCT");
            depths(tokens)
                .enumerate()
                .position(|(at, (depth, token))| depth == 0 && token.is(words) && !is_operator(at))
        };
        let (select, query) = tokens[find(&tokens, "SELECT WITH")?..].split_first()?;
        let query = &query[..find(query, "ORDER").unwrap_or(query.len())];
        if select.is("WITH")
            || query.first()?.is("DISTINCT")
            || tokens.iter().filter(|t| t.is(BEYOND_ONE_ROW)).count() > 1
        {
            return None;
        }
        let (list, rest) = query.split_at(find(query, "FROM")?);
        let (from, condition) = rest[1..].split_at(find(&rest[1..], "WHERE").unwrap_or(rest.len() - 1));
        let from: Vec<_> = from.iter().filter(|token| !token.is("ONLY AS")).collect();
        let (schema, from) = match &from[..] {
            [schema, dot, rest @ ..] if dot.is(".") && dialect.capabilities().schemas => (schema.name(dialect)?, rest),
            [_, dot, rest @ ..] if dot.is(".") => (String::new(), rest),
            all => (view.schema.clone(), all),
        };
        let (table @ [_] | table @ [_, _]) = from else { return None };
        let mut items = vec![Vec::new()];
        for (depth, token) in depths(list.strip_prefix(&list[..usize::from(list.first()?.is("ALL"))])?) {
            if depth == 0 && token.is(",") { items.push(Vec::new()) } else { items.last_mut()?.push(token.clone()) }
        }
        Some(Self {
            from: TableName::new(schema, table[0].name(dialect)?),
            alias: table.last()?.name(dialect)?,
            items,
            condition: condition.get(1..).map(Expression::of),
        })
    }

    /// The value of each of the view's columns, over `table`, which goes by the alias.
    pub fn values(&self, view: &Table, table: &Table, dialect: &dyn Dialect) -> Option<Vec<Expression>> {
        let mut values = Vec::new();
        for item in &self.items {
            let is_named = |last: &Token| {
                let column = view.columns.get(values.len());
                last.name(dialect).zip(column).is_some_and(|(name, column)| name.eq_ignore_ascii_case(&column.name))
            };
            let ends_value =
                |token: &Token| token.is(") ]") || (token.class != token::Class::Other && !token.is("NOT AND OR"));
            match &item[..] {
                [.., star] if star.is("*") => {
                    values.extend(table.columns.iter().map(|column| Expression::column(table, &column.name)));
                }
                [value @ .., word, _] if word.is("AS") => values.push(Expression::of(value)),
                [value @ .., name] if value.last().is_some_and(ends_value) && is_named(name) => {
                    values.push(Expression::of(value));
                }
                value => values.push(Expression::of(value)),
            }
        }
        (values.len() == view.columns.len()).then_some(values)
    }
}
