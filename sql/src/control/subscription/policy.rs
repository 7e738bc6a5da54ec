//! What a set does about a change that the target refuses, and a member about one that meets another row than expected.

use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    #[default]
    Stop,
    SkipRow,
    SkipTransaction,
}

impl OnError {
    pub const WORDS: [&str; 3] = ["stop", "skip-row", "skip-transaction"];

    pub fn word(self) -> &'static str {
        Self::WORDS[self as usize]
    }

    pub fn parse(word: &str) -> Option<Self> {
        [Self::Stop, Self::SkipRow, Self::SkipTransaction]
            .into_iter()
            .find(|policy| policy.word().eq_ignore_ascii_case(word))
    }
}

/// The columns are the target's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OnConflict {
    SourceWins,
    TargetWins,
    Greatest(String),
    Least(String),
    LatestCommit,
    /// The target's values move by as much as the source's did. The source has its way in the other columns.
    Add(String),
    /// The source wins if this holds.
    Condition(String),
    Reject,
}

impl OnConflict {
    pub const FORMS: &str = "source-wins, target-wins, greatest:COLUMN, least:COLUMN, latest-commit, add:COLUMN,..., sql:CONDITION or reject";

    pub fn parse(text: &str) -> Option<Self> {
        let (word, argument) = text.split_once(':').unwrap_or((text, ""));
        let argument = argument.trim().to_owned();
        Some(match (&word.trim().to_ascii_lowercase()[..], argument.is_empty()) {
            ("source-wins", true) => Self::SourceWins,
            ("target-wins", true) => Self::TargetWins,
            ("latest-commit", true) => Self::LatestCommit,
            ("reject", true) => Self::Reject,
            ("greatest", false) => Self::Greatest(argument),
            ("least", false) => Self::Least(argument),
            ("add", false) => Self::Add(argument),
            ("sql", false) => Self::Condition(argument),
            _ => return None,
        })
    }
}

impl fmt::Display for OnConflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SourceWins => f.write_str("source-wins"),
            Self::TargetWins => f.write_str("target-wins"),
            Self::LatestCommit => f.write_str("latest-commit"),
            Self::Reject => f.write_str("reject"),
            Self::Greatest(column) => write!(f, "greatest:{column}"),
            Self::Least(column) => write!(f, "least:{column}"),
            Self::Add(columns) => write!(f, "add:{columns}"),
            Self::Condition(condition) => write!(f, "sql:{condition}"),
        }
    }
}
