//! The rows that a source table holds, as inserts.

use super::{Change, Piece};
use crate::member::Members;
use crate::pipe::piece_bytes;
use capply_sql::Result;
use capply_sql::data::Operation;
use capply_sql::engine::Session;

const PIECE_BYTES: usize = 4 << 20;

/// Reads the member's rows that meet `condition`.
pub fn read(
    db: &mut dyn Session,
    members: &Members,
    member: usize,
    condition: &str,
    send: &mut dyn FnMut(Piece) -> Result<()>,
) -> Result<()> {
    let compiled = &members.list[member];
    db.stream(&compiled.load_query(condition), PIECE_BYTES.min(piece_bytes()), &mut |batch| {
        let mut piece = Piece::empty(members.list.len());
        (0..batch.len()).try_for_each(|row| compiled.check_key(&batch, row))?;
        piece.changes =
            (0..batch.len() as u32).map(|row| Change { member, row, operation: Operation::Insert }).collect();
        piece.batches[member] = compiled.convert(batch, |_| true)?;
        send(piece)
    })
}
