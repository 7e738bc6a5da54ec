//! Makes a plan hold for a target that has drifted: the source wins, and each difference is counted.

use super::{Expect, Layout, Planned, Rows};
use crate::feed::{Change, Piece};
use capply_sql::data::Operation;
use capply_sql::engine::{Image, Verb};

/// `is_one_change` says that the plan is of a single change, and that it has failed.
pub fn rework(layouts: &[Layout], piece: &Piece, plan: Vec<Planned>, is_one_change: bool) -> Vec<Planned> {
    let mut reworked = Vec::with_capacity(plan.len() * 2);
    for write in plan {
        let (rows, count) = (Rows::of(layouts, piece, write.member), write.rows.len() as u64);
        let mut push = |verb, expect| reworked.push(Planned { verb, expect, ..write.clone() });
        let into = &rows.layout.into;
        let none = if rows.layout.may_hold_rows { Expect::Any } else { Expect::Usually(0) };
        match (&write.verb, write.expect) {
            (Verb::Delete, Expect::Exactly(0)) => push(Verb::Delete, none),
            (Verb::Update { .. }, Expect::Any) => {
                // Only its failure shows that the row is there to take the place of another.
                if is_one_change && !into.is_keyless() && !rows.keeps_key(write.rows[0]) {
                    push(Verb::Evict, none);
                }
                push(write.verb.clone(), Expect::Any);
            }
            (Verb::Delete, Expect::Exactly(count)) => push(Verb::Delete, Expect::Usually(count)),
            (Verb::Update { .. }, _) if into.is_keyless() => {
                push(Verb::Delete, Expect::Usually(count));
                push(Verb::Insert, Expect::Exactly(count));
            }
            (Verb::Insert, _) if !into.is_keyless() => {
                push(
                    Verb::Update {
                        fields: (0..into.fields.len()).collect(),
                        by: if rows.layout.is_shared { Image::Old } else { Image::New },
                    },
                    none,
                );
                push(Verb::InsertMissing, Expect::Together(count));
            }
            (Verb::Update { .. }, _) => {
                // The rows of one update are alike in both respects.
                let first = write.rows[0];
                if !rows.keeps_key(first) && !rows.layout.is_shared {
                    push(Verb::Evict, none);
                }
                if rows.is_whole(first) {
                    push(write.verb.clone(), Expect::Usually(count));
                    push(Verb::InsertMissing, Expect::Together(count));
                } else {
                    push(write.verb.clone(), write.expect);
                }
            }
            _ => push(write.verb.clone(), write.expect),
        }
    }
    reworked
}

/// Deletes and inserts the rows that a plan updates, so that they can pass each other in a unique index.
pub fn replacing(layouts: &[Layout], piece: &Piece, plan: Vec<Planned>) -> Vec<Planned> {
    let replace = |write: Planned| {
        let rows = Rows::of(layouts, piece, write.member);
        let loses_nothing = !rows.layout.has_own_columns
            && !rows.layout.may_lack_rows
            && write.rows.iter().all(|&row| rows.is_whole(row));
        match write.verb {
            Verb::Update { .. } if loses_nothing => {
                [Verb::Delete, Verb::Insert].map(|verb| rows.write(verb, write.rows.clone())).into()
            }
            _ => vec![write],
        }
    };
    plan.into_iter().flat_map(replace).collect()
}

/// Takes away the row that an update could not be written over. After an insert, any row with its key is a later one.
pub fn removal(Change { member, row, operation, .. }: Change) -> Vec<Planned> {
    let delete = || Planned { member, verb: Verb::Delete, rows: vec![row], expect: Expect::Any };
    Vec::from_iter((operation == Operation::Update).then(delete))
}
