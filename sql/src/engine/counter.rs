use super::Sql;
use crate::data::TableName;

/// What hands out numbers: a sequence, an identity column or the like.
#[derive(Clone, Debug)]
pub struct Counter {
    /// A sequence's name, or else its table's.
    pub name: TableName,
    /// The table and column that it fills. A sequence that fills several is listed for each.
    pub fills: Option<(TableName, String)>,
    pub step: i64,
    /// A query for a number that it has not handed out, nor any after it.
    pub next: Sql,
}

impl Counter {
    /// The first number of its series, going on from `next`, that is not before `goal`. `None` if there is none.
    pub fn first_from(&self, next: i64, goal: i64) -> Option<i64> {
        let (next, step) = (i128::from(next), i128::from(self.step));
        let distance = ((i128::from(goal) - next) * step.signum()).max(0);
        (next + (distance + step.abs() - 1).checked_div(step.abs())? * step).try_into().ok()
    }
}
