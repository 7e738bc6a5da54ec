//! The rows that a source table holds.

use super::verdict::push_key;
use super::{Change, Piece, Verdict};
use crate::member::{Member, Members, Values};
use crate::pipe::piece_bytes;
use capply_sql::Result;
use capply_sql::data::{Batch, Operation};
use capply_sql::engine::{Image, Session};

const PIECE_BYTES: usize = 4 << 20;

/// Reads the member's rows that meet `condition`, as inserts.
pub fn read(
    db: &mut dyn Session,
    members: &Members,
    member: usize,
    condition: &str,
    send: &mut dyn FnMut(Piece) -> Result<()>,
) -> Result<()> {
    let compiled = &members.list[member];
    db.stream(&compiled.load_query(condition), PIECE_BYTES.min(piece_bytes()), &mut |batch| {
        let (mut piece, rows) = (Piece::empty(members), 0..batch.len() as u32);
        (0..batch.len()).try_for_each(|row| compiled.check_key(&batch, row))?;
        piece.changes = rows.clone().map(|row| Change::new(member, row, Operation::Insert)).collect();
        piece.overlapping.extend(compiled.load_overlaps().then_some(member));
        piece.batches[member] = members.stamp_all(
            compiled,
            compiled.convert(batch, |_| Some(Verdict::Insert))?,
            rows.clone().map(|_| (Values::All, "I")),
        )?;
        if let Some(ledger) = compiled.scope.owned {
            let key = compiled.layout.into.key_cells(Image::New);
            rows.for_each(|row| piece.list(ledger, Operation::Insert, Some((member, row, key.clone()))));
        }
        send(piece)
    })
}

/// Reads the keys of the rows that a load takes, or of those outside the subset, for `Member::by_key`.
pub fn read_keys(
    db: &mut dyn Session,
    member: &Member,
    are_loaded: bool,
    send: &mut dyn FnMut(Batch) -> Result<()>,
) -> Result<()> {
    db.stream(&member.keys_query(are_loaded), PIECE_BYTES.min(piece_bytes()), &mut |batch| {
        let (batch, mut keys) = (member.convert(batch, |_| Some(Verdict::Insert))?, Batch::default());
        (0..batch.len()).for_each(|row| push_key(&mut keys, &batch, row, 0..batch.width()));
        send(keys)
    })
}
