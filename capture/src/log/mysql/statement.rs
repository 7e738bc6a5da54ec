//! What a statement in the binlog means for the tables that it names. What is not known to be harmless is not.

use capply_sql::data::TableName;
use capply_sql::engine::mysql::binlog::Query;
use capply_sql::engine::mysql::lexer::{self, after, enclosed, items, name, skip};
use capply_sql::engine::token::{Token, spell};

#[derive(Debug, PartialEq, Eq)]
pub enum Control {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaStart,
    /// Each holds the transaction's id.
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Statement {
    Control(Control),
    Truncate(TableName),
    Alter {
        table: TableName,
        actions: Vec<Action>,
        is_strict: bool,
    },
    Rename(Vec<(TableName, TableName)>),
    Drop(Vec<TableName>),
    DropDatabase(String),
    /// It writes rows, and is logged in their place. Holds all that may be a table which it writes, or a function.
    Write(Vec<TableName>),
    Harmless,
}

/// One part of an ALTER TABLE.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Add {
        name: String,
        definition: Vec<Token>,
        is_conditional: bool,
    },
    Drop(String),
    /// Without a definition it is only renamed.
    Change {
        old: String,
        new: String,
        definition: Option<Vec<Token>>,
    },
    RenameTable(TableName),
    /// It leaves rows and columns as they are, but not the keys or the defaults.
    Review,
    /// It may change rows. Holds its first words.
    Unknown(String),
}

const NOT_COLUMNS: &str = "INDEX KEY UNIQUE FULLTEXT SPATIAL CHECK";
const OPTIONS: &str = "ALGORITHM LOCK FORCE COMMENT AUTO_INCREMENT ROW_FORMAT DEFAULT CHARACTER CHARSET COLLATE DISABLE
    ENABLE ORDER KEY_BLOCK_SIZE STATS_PERSISTENT STATS_AUTO_RECALC STATS_SAMPLE_PAGES COMPRESSION ENCRYPTION ENCRYPTED
    PAGE_COMPRESSED TABLESPACE PARTITION REMOVE COALESCE REORGANIZE ANALYZE OPTIMIZE REBUILD WITH WITHOUT";

impl Statement {
    pub fn parse(query: &Query<'_>) -> Self {
        match &query.text[..] {
            "BEGIN" => return Self::Control(Control::Begin),
            "COMMIT" => return Self::Control(Control::Commit),
            _ => {}
        }
        let tokens = lexer::read(&query.text, query.quoting);
        // MariaDB's SET STATEMENT name = value FOR statement.
        let start = after(&tokens, "SET STATEMENT").and_then(|_| tokens.iter().position(|token| token.is("FOR")));
        let tokens = &tokens[start.map_or(0, |at| at + 1)..];
        let known = control(tokens).map(Self::Control).or_else(|| definition(tokens, query));
        known.unwrap_or_else(|| Self::Write(written(tokens, &query.database)))
    }
}

fn control(tokens: &[Token]) -> Option<Control> {
    let (rest, savepoint) = (|words| after(tokens, words), || Some(name(tokens.last()?)?.to_lowercase()));
    Some(match () {
        _ if rest("SAVEPOINT").is_some() => Control::Savepoint(savepoint()?),
        _ if rest("ROLLBACK TO").is_some() => Control::RollbackTo(savepoint()?),
        _ if rest("ROLLBACK").is_some() => Control::Rollback,
        _ if rest("XA START").is_some() => Control::XaStart,
        _ if let Some(id) = rest("XA END") => Control::XaEnd(spell(id)),
        _ if let Some(id) = rest("XA COMMIT") => Control::XaCommit(spell(id)),
        _ => Control::XaRollback(spell(rest("XA ROLLBACK")?)),
    })
}

fn definition(tokens: &[Token], query: &Query<'_>) -> Option<Statement> {
    let table = |tokens| lexer::table(skip(tokens, "IF EXISTS"), &query.database);
    Some(match () {
        _ if let Some(rest) = after(tokens, "TRUNCATE") => Statement::Truncate(table(skip(rest, "TABLE"))?.0),
        _ if let Some(rest) = after(tokens, "DROP TABLE|TABLES").or(after(tokens, "CREATE OR REPLACE TABLE")) => {
            Statement::Drop(items(rest).into_iter().filter_map(|item| Some(table(item)?.0)).collect())
        }
        _ if let Some(rest) =
            after(tokens, "DROP DATABASE|SCHEMA").or(after(tokens, "CREATE OR REPLACE DATABASE|SCHEMA")) =>
        {
            Statement::DropDatabase(name(skip(rest, "IF EXISTS").first()?)?)
        }
        _ if let Some(rest) = after(tokens, "RENAME TABLE|TABLES") => {
            let pair = |item| {
                let (old, rest) = table(item)?;
                Some((old, table(&rest[rest.iter().position(|token| token.is("TO"))? + 1..])?.0))
            };
            Statement::Rename(items(rest).into_iter().map(pair).collect::<Option<_>>()?)
        }
        _ if let Some(rest) = after(tokens, "ALTER").map(|rest| skip(rest, "ONLINE"))
            && let Some(named) = after(skip(rest, "IGNORE"), "TABLE") =>
        {
            let (table, list) = table(named)?;
            let list = after(list, "WAIT").and_then(|rest| rest.get(1..)).unwrap_or(skip(list, "NOWAIT"));
            let mut actions: Vec<_> = items(list).into_iter().flat_map(|item| actions(item, &query.database)).collect();
            actions.extend(rest[0].is("IGNORE").then(|| Action::Unknown("IGNORE".to_owned())));
            // These move rows between this table and another.
            if let Some(at) = list.iter().position(|token| token.is("TABLE")) {
                return Some(Statement::Write(vec![table, lexer::table(&list[at + 1..], &query.database)?.0]));
            }
            Statement::Alter { table, actions, is_strict: query.is_strict }
        }
        _ => {
            let harmless =
                "CREATE ALTER DROP RENAME GRANT REVOKE SET ANALYZE OPTIMIZE REPAIR FLUSH INSTALL UNINSTALL RELEASE";
            tokens.first().is_none_or(|first| first.is(harmless)).then_some(Statement::Harmless)?
        }
    })
}

fn actions(item: &[Token], database: &str) -> Vec<Action> {
    let unknown = || Action::Unknown(spell(&item[..item.len().min(2)]).to_uppercase());
    let Some((verb, rest)) = item.split_first() else { return Vec::new() };
    let next_is = |words| rest.first().is_some_and(|next| next.is(words));
    let column = skip(rest, "COLUMN");
    let existing = skip(column, "IF EXISTS");
    let named = |at: usize| name(existing.get(at)?);
    let action = match &verb.text.to_uppercase()[..] {
        "ADD"
            if item.iter().any(|token| token.is("CASCADE"))
                || (0..item.len()).any(|at| after(&item[at..], "SET NULL").is_some()) =>
        {
            Some(Action::Unknown("ADD FOREIGN KEY".to_owned()))
        }
        "ADD" if next_is(NOT_COLUMNS) || next_is("PARTITION CONSTRAINT FOREIGN PRIMARY") => {
            return Vec::from_iter(item.iter().any(|token| token.is("PRIMARY")).then_some(Action::Review));
        }
        "ADD" | "DROP" if after(rest, "SYSTEM|PERIOD VERSIONING|FOR").is_some() || next_is("PARTITION") => None,
        "ADD" => {
            let list = skip(column, "IF NOT EXISTS");
            let columns = after(list, "(").and(enclosed(list)).map_or(vec![list], |(columns, _)| items(columns));
            let add = |tokens: &[Token]| {
                let (definition, is_conditional) = (tokens.get(1..)?.to_vec(), list.len() < column.len());
                Some(Action::Add { name: name(&tokens[0])?, definition, is_conditional })
            };
            return columns.into_iter().map(|column| add(column).unwrap_or_else(unknown)).collect();
        }
        "DROP" | "RENAME" | "ALTER" if next_is(NOT_COLUMNS) => return Vec::new(),
        "DROP" if next_is("PRIMARY FOREIGN CONSTRAINT") => Some(Action::Review),
        "DROP" => named(0).map(Action::Drop),
        "ALTER" => Some(Action::Review),
        "MODIFY" | "CHANGE" => {
            let at = usize::from(verb.is("CHANGE"));
            named(0).zip(named(at)).map(|(old, new)| Action::Change {
                old,
                new,
                definition: Some(existing[at + 1..].to_vec()),
            })
        }
        "RENAME" if next_is("COLUMN") => {
            named(0).zip(named(2)).map(|(old, new)| Action::Change { old, new, definition: None })
        }
        "RENAME" => lexer::table(skip(rest, "TO|AS|="), database).map(|(table, _)| Action::RenameTable(table)),
        _ if let Some(at) = item.iter().position(|token| token.is("ENGINE")) => {
            let engine = skip(&item[at + 1..], "=").first().map(|engine| engine.text.trim_matches(['\'', '"']));
            if engine.is_some_and(|engine| engine.eq_ignore_ascii_case("InnoDB")) { return Vec::new() } else { None }
        }
        _ if verb.is(OPTIONS) && !next_is("SYSTEM") => return Vec::new(),
        _ => None,
    };
    vec![action.unwrap_or_else(unknown)]
}

/// An insert writes one table, whatever else it reads.
fn written(tokens: &[Token], database: &str) -> Vec<TableName> {
    let is_modifier = |token: &&Token| token.is("LOW_PRIORITY DELAYED HIGH_PRIORITY IGNORE INTO");
    let only = after(tokens, "INSERT|REPLACE").map(|rest| 1 + rest.iter().take_while(is_modifier).count());
    let candidate = |at: usize| {
        let (table, rest) = lexer::table(&tokens[at..], database).filter(|_| at == 0 || !tokens[at - 1].is("."))?;
        (only.is_none_or(|only| only == at) || after(rest, "(").is_some()).then_some(table)
    };
    (0..tokens.len()).filter_map(candidate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Statement {
        let quoting = lexer::Quoting { is_ansi: false, has_escapes: true };
        Statement::parse(&Query { database: "d".into(), text: text.into(), quoting, is_strict: true })
    }

    fn actions(text: &str) -> Vec<Action> {
        let Statement::Alter { actions, .. } = parse(&format!("ALTER TABLE t {text}")) else { panic!("{text}") };
        actions
    }

    #[test]
    fn changes_of_storage_and_indexes_are_no_actions() {
        for text in [
            "ADD INDEX i (a, b), ALGORITHM=INPLACE",
            "ENGINE=InnoDB",
            "DROP KEY i",
            "ADD FOREIGN KEY (a) REFERENCES p (a)",
        ] {
            assert_eq!(actions(text), [], "{text}");
        }
    }

    #[test]
    fn what_may_change_rows_is_unknown() {
        for text in [
            "CONVERT TO CHARACTER SET latin1",
            "TRUNCATE PARTITION p",
            "DROP PARTITION p",
            "COMMENT 'x' ENGINE=BLACKHOLE",
            "ADD SYSTEM VERSIONING",
            "IMPORT TABLESPACE",
            "ADD CONSTRAINT k FOREIGN KEY (a) REFERENCES p (a) ON DELETE SET NULL",
        ] {
            assert!(matches!(actions(text)[..], [Action::Unknown(_)]), "{text}");
        }
    }

    #[test]
    fn a_write_names_only_what_it_may_write() {
        let tables = |names: &[(&str, &str)]| {
            Statement::Write(names.iter().map(|&(schema, name)| TableName::new(schema, name)).collect())
        };
        assert_eq!(parse("REPLACE INTO sums SELECT f(a) FROM t"), tables(&[("d", "sums"), ("d", "f")]));
        assert_eq!(parse("ALTER TABLE a EXCHANGE PARTITION p WITH TABLE e.t"), tables(&[("d", "a"), ("e", "t")]));
        assert_eq!(
            parse("SET STATEMENT x=1 FOR /* c */ TRUNCATE `e`.t"),
            Statement::Truncate(TableName::new("e", "t"))
        );
    }
}
