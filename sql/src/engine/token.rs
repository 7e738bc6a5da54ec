//! Splits SQL that a user wrote into tokens. The database alone judges what they mean.

use super::Dialect;
use crate::data::quote;
use crate::{Error, Result};
use sqlparser::tokenizer::{Location, Token as Lexed, Tokenizer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Class {
    /// A keyword, or a name without quotes.
    Word,
    QuotedName(String),
    Number,
    /// A string in plain quotes.
    Text,
    /// An operator, punctuation, or any other kind of literal.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    pub class: Class,
    /// Exactly as it was written.
    pub text: String,
    /// Blanks or a comment came before it.
    pub is_spaced: bool,
}

impl Token {
    pub fn symbol(text: &str) -> Self {
        Self { class: Class::Other, text: text.to_owned(), is_spaced: false }
    }

    pub fn quoted(name: &str) -> Self {
        Self { class: Class::QuotedName(name.to_owned()), text: quote(name), is_spaced: false }
    }

    /// Whether it is one of these keywords or symbols, given in upper case with blanks between them.
    pub fn is(&self, words: &str) -> bool {
        matches!(self.class, Class::Word | Class::Other)
            && words.split_whitespace().any(|word| self.text.eq_ignore_ascii_case(word))
    }

    /// The catalog's spelling, if it can be a name.
    pub fn name(&self, dialect: &dyn Dialect) -> Option<String> {
        match &self.class {
            Class::Word => Some(dialect.fold(&self.text)),
            Class::QuotedName(name) => Some(name.clone()),
            _ => None,
        }
    }
}

pub fn tokens(text: &str, dialect: &dyn Dialect) -> Result<Vec<Token>> {
    let unreadable = |why: String| Error::setup(format!("cannot read {text}: {why}"), "correct the SQL");
    if text.contains('\0') {
        return Err(unreadable("it holds a NUL character".to_owned()));
    }
    let lexed = Tokenizer::new(dialect.lexicon(), text).tokenize_with_location();
    let (mut rest, mut at, mut is_spaced, mut tokens) = (text.chars(), Location::new(1, 1), false, Vec::new());
    for token in lexed.map_err(|error| unreadable(error.message))? {
        let mut written = String::new();
        while at < token.span.end
            && let Some(character) = rest.next()
        {
            written.push(character);
            at = if character == '\n' { Location::new(at.line + 1, 1) } else { Location::new(at.line, at.column + 1) };
        }
        let class = match token.token {
            Lexed::Whitespace(_) => {
                is_spaced = true;
                continue;
            }
            Lexed::Word(word) if word.quote_style.is_some() => Class::QuotedName(word.value),
            Lexed::Word(_) => Class::Word,
            Lexed::Number(..) => Class::Number,
            Lexed::SingleQuotedString(_) => Class::Text,
            _ => Class::Other,
        };
        tokens.push(Token { class, text: written, is_spaced: std::mem::take(&mut is_spaced) });
    }
    Ok(tokens)
}

/// The tokens as one line, without comments.
pub fn spell(tokens: &[Token]) -> String {
    let parts = tokens.iter().flat_map(|token| [if token.is_spaced { " " } else { "" }, &token.text]);
    parts.collect::<String>().trim_start().to_owned()
}

/// Each token with the number of brackets around it, which is negative after one closes that was never opened.
pub fn depths(tokens: &[Token]) -> impl Iterator<Item = (i32, &Token)> {
    tokens.iter().scan(0, |depth, token| {
        *depth -= i32::from(token.is(") ]"));
        let around = *depth;
        *depth += i32::from(token.is("( ["));
        Some((around, token))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::postgres::PostgresDialect;

    #[test]
    fn any_text_is_split_or_refused() {
        crate::fuzz::text(&["a[1] = E'\\'é' -- ;\r\n|| $q$;$q$ /* ; */ (\"b\"\"\", U&'\\0041', 1.e5)"], |text| {
            crate::engine::split_sql(text, |character, depth| character == ';' && depth == 0);
            tokens(text, &PostgresDialect).into_iter().for_each(|tokens| _ = (spell(&tokens), depths(&tokens).count()));
        });
    }

    #[test]
    fn literals_keep_their_spelling_and_comments_go() {
        let text = "é ? E'\\';' -- ;\r\n||$q$;\n$q$/* /* ; */ */\"a\"\"b\"";
        let tokens = tokens(text, &PostgresDialect).unwrap();
        assert_eq!(spell(&tokens), "é ? E'\\';' ||$q$;\n$q$ \"a\"\"b\"");
        assert!(!tokens.iter().any(|token| token.is(";")));
        assert_eq!(tokens.last().unwrap().name(&PostgresDialect).unwrap(), "a\"b");
    }
}
