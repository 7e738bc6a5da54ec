use crate::data::Operation;
use itertools::Itertools;

const SKIPPING: &str = "IBMSNAP_OPERATION NOT IN (";

/// Which rows and changes a member takes. The conditions are the source's SQL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filters {
    pub subset: Option<String>,
    pub insert: Option<String>,
    pub update_old: Option<String>,
    pub update_new: Option<String>,
    pub delete: Option<String>,
    /// On the columns of the CD and UOW tables.
    pub change: Option<String>,
    pub skip: Vec<Operation>,
    pub keeps_purged: bool,
    pub loads_all: bool,
}

impl Filters {
    pub fn may_drop(&self, operation: Operation) -> bool {
        self.change.is_some()
            || self.skip.contains(&operation)
            || match operation {
                Operation::Insert => self.insert.is_some(),
                Operation::Update => self.update_old.is_some() || self.update_new.is_some(),
                Operation::Delete => self.delete.is_some() || self.keeps_purged,
                Operation::Truncate => self.keeps_purged,
            }
    }

    /// Whether rows stay that the source has removed.
    pub fn keep_rows(&self) -> bool {
        self.may_drop(Operation::Delete) || self.may_drop(Operation::Truncate)
    }

    /// Whether a row of the subset may be absent. A dropped update may have given it another key.
    pub fn leave_rows_out(&self) -> bool {
        self.may_drop(Operation::Insert) || self.may_drop(Operation::Update)
    }

    /// Whether an insert may find its key taken.
    pub fn leave_rows_behind(&self) -> bool {
        self.keep_rows() || self.may_drop(Operation::Update) || self.loads_all
    }

    /// `skip` and `change` as IBM's one column holds them.
    pub fn uow_cd_predicates(&self) -> Option<String> {
        if self.skip.is_empty() {
            return self.change.clone();
        }
        let codes = self.skip.iter().map(|operation| format!("'{}'", operation.code())).join(", ");
        Some(format!("{SKIPPING}{codes}){}", self.change.iter().map(|change| format!(" AND ({change})")).join("")))
    }

    pub(super) fn split_uow_cd_predicates(text: Option<String>) -> (Vec<Operation>, Option<String>) {
        let split = |text: &str| {
            let (codes, rest) = text.strip_prefix(SKIPPING)?.split_once(')')?;
            let code = |code: &str| Operation::from_code(code.trim_matches([' ', '\'']).as_bytes());
            let inner = rest.strip_prefix(" AND (").and_then(|rest| rest.strip_suffix(')'));
            // In `(a) OR (b)` the outer parentheses are no pair.
            let is_whole = |inner: &&str| {
                crate::engine::split_sql(&format!("({inner})"), |c, depth| c == ')' && depth == 0).len() == 2
            };
            let change = if rest.is_empty() { None } else { Some(inner.filter(is_whole)?.to_owned()) };
            Some((codes.split(',').map(code).collect::<Option<_>>()?, change))
        };
        text.as_deref().and_then(split).unwrap_or((Vec::new(), text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_spelling_is_taken_apart() {
        let (skip, change) = (vec![Operation::Delete, Operation::Truncate], Some("(a) OR b = ')'".to_owned()));
        let stored = Filters { skip: skip.clone(), change: change.clone(), ..Filters::default() }.uow_cd_predicates();
        assert_eq!(Filters::split_uow_cd_predicates(stored), (skip, change));
        let by_hand = Some("IBMSNAP_OPERATION NOT IN ('D') AND (a) OR (b)".to_owned());
        assert_eq!(Filters::split_uow_cd_predicates(by_hand.clone()), (Vec::new(), by_hand));
    }
}
