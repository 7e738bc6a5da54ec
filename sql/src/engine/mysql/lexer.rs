//! Reads the SQL that the server prints or logs, in whichever mode it was written, and spells it in ours.
//!
//! It takes any text: a statement in the binlog has run, so it cannot be refused.

use crate::data::TableName;
use crate::engine::token::{Class, Token, depths};
use std::any::TypeId;

#[derive(Clone, Copy, Debug)]
pub struct Quoting {
    /// Double quotes enclose a name.
    pub is_ansi: bool,
    pub has_escapes: bool,
}

impl Quoting {
    pub(super) const OURS: Self = Self { is_ansi: true, has_escapes: false };
    /// The catalog escapes strings whatever the session's mode.
    pub(super) const CATALOG: Self = Self { is_ansi: true, has_escapes: true };
}

pub fn read(text: &str, quoting: Quoting) -> Vec<Token> {
    tokens(text, quoting).collect()
}

pub fn tokens(mut text: &str, quoting: Quoting) -> impl Iterator<Item = Token> + Clone {
    let (mut is_spaced, mut is_in_hint) = (false, false);
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii();
    std::iter::from_fn(move || {
        loop {
            let first = text.chars().next()?;
            let after = |end: &str| text[1..].split_once(end).map_or("", |(_, rest)| rest);
            // The server runs what such a comment holds.
            let hint = text.strip_prefix("/*!").or_else(|| text.strip_prefix("/*M!"));
            let skipped = match first {
                _ if first.is_ascii_whitespace() => Some(&text[1..]),
                _ if hint.is_some() => hint.map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit())),
                '*' if is_in_hint => text.strip_prefix("*/"),
                '/' if text.starts_with("/*") => Some(text[2..].split_once("*/").map_or("", |(_, rest)| rest)),
                '#' => Some(after("\n")),
                '-' if text.starts_with("--") && text.as_bytes().get(2).is_none_or(|&next| next <= b' ') => {
                    Some(after("\n"))
                }
                _ => None,
            };
            if let Some(rest) = skipped {
                (text, is_spaced, is_in_hint) = (rest, true, hint.is_some() || (is_in_hint && first != '*'));
                continue;
            }
            let token = if matches!(first, '\'' | '"' | '`') {
                let is_name = first == '`' || (first == '"' && quoting.is_ansi);
                let content;
                (content, text) = unquote(&text[1..], first, quoting.has_escapes && !is_name);
                if is_name {
                    Token::quoted(&content)
                } else {
                    Token { class: Class::Text, ..Token::symbol(&string(&content)) }
                }
            } else {
                let word = text.find(|c| !is_in_word(c)).unwrap_or(text.len());
                let is_number = text[..word].bytes().all(|byte| byte.is_ascii_digit());
                let class = [Class::Word, Class::Number].into_iter().nth(is_number.into()).filter(|_| word > 0);
                let (spelled, rest) = text.split_at(word.max(1));
                text = rest;
                Token { class: class.unwrap_or(Class::Other), ..Token::symbol(spelled) }
            };
            return Some(Token { is_spaced: std::mem::take(&mut is_spaced), ..token });
        }
    })
}

/// The content up to the closing quote, and what follows that.
fn unquote(text: &str, quote: char, has_escapes: bool) -> (String, &str) {
    let (mut content, mut rest) = (String::new(), text.chars());
    while let Some(character) = rest.next() {
        match character {
            _ if character == quote && !rest.as_str().starts_with(quote) => break,
            _ if character == quote => content.extend(rest.next()),
            '\\' if has_escapes => match rest.next() {
                Some(wildcard @ ('%' | '_')) => content.extend(['\\', wildcard]),
                Some(letter) => content.push("0bnrtZ".find(letter).map_or(letter, |at| b"\0\x08\n\r\t\x1a"[at].into())),
                None => {}
            },
            _ => content.push(character),
        }
    }
    (content, rest.as_str())
}

pub(super) fn string(content: &str) -> String {
    format!("'{}'", content.replace('\'', "''"))
}

/// What a string holds.
pub fn content(token: &Token) -> Option<String> {
    (token.class == Class::Text).then(|| token.text[1..token.text.len() - 1].replace("''", "'"))
}

pub fn name(token: &Token) -> Option<String> {
    token.name(super::Flavor::MySql.dialect())
}

/// The table that the tokens begin with, and the rest of them.
pub fn table<'a>(tokens: &'a [Token], database: &str) -> Option<(TableName, &'a [Token])> {
    match tokens {
        [schema, dot, table, rest @ ..] if dot.is(".") => Some((TableName::new(name(schema)?, name(table)?), rest)),
        [table, rest @ ..] => Some((TableName::new(database, name(table)?), rest)),
        [] => None,
    }
}

/// What follows these words, if the tokens begin with them. Alternatives have a `|` between them.
pub fn after<'a>(tokens: &'a [Token], words: &str) -> Option<&'a [Token]> {
    words.split(' ').try_fold(tokens, |tokens, word| {
        tokens.split_first().filter(|(first, _)| word.split('|').any(|word| first.is(word))).map(|(_, rest)| rest)
    })
}

/// The tokens without these leading words, which need not be there.
pub fn skip<'a>(tokens: &'a [Token], words: &str) -> &'a [Token] {
    after(tokens, words).unwrap_or(tokens)
}

/// Splits at the commas outside brackets.
pub fn items(tokens: &[Token]) -> Vec<&[Token]> {
    let mut depths = depths(tokens);
    tokens.split(|token| depths.next().is_some_and(|(depth, _)| depth == 0) && token.is(",")).collect()
}

/// What the first brackets enclose, and what follows them.
pub fn enclosed(tokens: &[Token]) -> Option<(&[Token], &[Token])> {
    let tokens = &tokens[tokens.iter().position(|token| token.is("("))?..];
    let end = depths(tokens).position(|(depth, token)| depth == 0 && token.is(")"))?;
    Some((&tokens[1..end], &tokens[end + 1..]))
}

/// How a user's filter is read: as MySQL does in our `sql_mode`.
#[derive(Debug)]
pub(super) struct Lexicon;

impl sqlparser::dialect::Dialect for Lexicon {
    fn dialect(&self) -> TypeId {
        TypeId::of::<sqlparser::dialect::MySqlDialect>()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || matches!(character, '_' | '$' | '@') || !character.is_ascii()
    }

    fn is_identifier_part(&self, character: char) -> bool {
        self.is_identifier_start(character) || character.is_ascii_digit()
    }

    fn requires_single_line_comment_whitespace(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::token::spell;

    #[test]
    fn any_text_reads_back_as_it_is_respelled() {
        let samples = [r#"/*!50100 a*/ `b``"`.c ('it\'s''x', "d\%") -- e"#, "/*M! x /* y */ #z\n1.5e3, (é, (b))"];
        crate::fuzz::text(&samples, |text| {
            for quoting in [Quoting::OURS, Quoting::CATALOG, Quoting { is_ansi: false, has_escapes: true }] {
                let tokens = read(text, quoting);
                let _ = (items(&tokens), enclosed(&tokens), table(&tokens, ""));
                for token in tokens.iter().filter(|token| token.class != Class::Other) {
                    let again = read(&token.text, Quoting::OURS);
                    assert_eq!((again.len(), content(&again[0]), name(&again[0])), (1, content(token), name(token)));
                }
            }
        });
    }

    #[test]
    fn any_mode_is_respelled() {
        let text = r#"/* x */ALTER /*!50100 TABLE*/ `a``"b`.1c -- y
            ADD "it\'s\n" #z"#;
        let tokens = read(text, Quoting { is_ansi: false, has_escapes: true });
        assert_eq!(spell(&tokens), "ALTER TABLE \"a`\"\"b\".1c ADD 'it''s\n'");
        assert_eq!(table(skip(&tokens, "ALTER TABLE"), "").unwrap().0, TableName::new("a`\"b", "1c"));
        assert_eq!(spell(&read(r#""a\" 'b\' 1--1"#, Quoting::OURS)), r#""a\" 'b\' 1--1"#);
    }
}
