//! Makes a plan hold for a target that has drifted: the source wins, and each difference is counted.

use super::{Expect, Layout, Planned, Rows};
use crate::feed::Piece;
use capply_sql::engine::{Image, Verb};

pub fn rework(layouts: &[Layout], piece: &Piece, plan: Vec<Planned>) -> Vec<Planned> {
    let mut reworked = Vec::with_capacity(plan.len() * 2);
    for write in plan {
        let (rows, count) = (Rows::of(layouts, piece, write.member), write.rows.len() as u64);
        let mut push = |verb, expect| reworked.push(Planned { verb, expect, ..write.clone() });
        let into = &rows.layout.into;
        match (&write.verb, write.expect) {
            (Verb::Delete, Expect::Exactly(count)) => push(Verb::Delete, Expect::Usually(count)),
            (Verb::Update { .. }, _) if into.is_keyless() => {
                push(Verb::Delete, Expect::Usually(count));
                push(Verb::Insert, Expect::Exactly(count));
            }
            (Verb::Insert, _) if !into.is_keyless() => {
                push(Verb::Update { fields: (0..into.fields.len()).collect(), by: Image::New }, Expect::Usually(0));
                push(Verb::InsertMissing, Expect::Together(count));
            }
            (Verb::Update { .. }, _) => {
                // The rows of one update are alike in both respects.
                let first = write.rows[0];
                if !rows.keeps_key(first) {
                    push(Verb::Evict, Expect::Usually(0));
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
