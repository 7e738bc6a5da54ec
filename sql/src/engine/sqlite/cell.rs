//! A SQLite cell is one byte for the storage class, then the value. Numbers are big-endian.

use crate::data::{Batch, Cell};
use rusqlite::types::ValueRef;

const INTEGER: u8 = b'i';
const REAL: u8 = b'r';
const TEXT: u8 = b't';
const BLOB: u8 = b'b';

#[inline]
pub(super) fn push(batch: &mut Batch, value: ValueRef<'_>) {
    let mut push = |class: u8, bytes: &[u8]| {
        batch.push_with(|cell| {
            cell.push(class);
            cell.extend_from_slice(bytes);
        });
    };
    match value {
        ValueRef::Null => batch.push(Cell::Null),
        ValueRef::Integer(integer) => push(INTEGER, &integer.to_be_bytes()),
        ValueRef::Real(real) => push(REAL, &real.to_be_bytes()),
        ValueRef::Text(text) => push(TEXT, text),
        ValueRef::Blob(blob) => push(BLOB, blob),
    }
}

#[inline]
pub(super) fn read(cell: Cell<'_>) -> ValueRef<'_> {
    let number = |bytes: &[u8]| bytes.try_into().expect("a number has eight bytes");
    match cell {
        Cell::Null => ValueRef::Null,
        Cell::Value([INTEGER, bytes @ ..]) => ValueRef::Integer(i64::from_be_bytes(number(bytes))),
        Cell::Value([REAL, bytes @ ..]) => ValueRef::Real(f64::from_be_bytes(number(bytes))),
        Cell::Value([TEXT, text @ ..]) => ValueRef::Text(text),
        Cell::Value([BLOB, blob @ ..]) => ValueRef::Blob(blob),
        Cell::Value(_) | Cell::Unsent => unreachable!("only cells that `push` made are read"),
    }
}
