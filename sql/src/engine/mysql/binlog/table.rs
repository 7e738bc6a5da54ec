//! A table as the binlog describes it, and the rows that follow.

use super::value::{Format, Storage};
use super::{LARGEST_EVENT, Rows, corrupt};
use crate::Result;
use crate::data::{Batch, Cell, Operation, TableName};
use mysql_common::io::ParseBuf;

pub struct TableMap {
    pub name: TableName,
    /// `None` if one is of a type that cannot be read.
    columns: Option<Vec<Storage>>,
}

impl TableMap {
    pub fn parse(description: &[u8]) -> Result<Self> {
        let read = |mut body: ParseBuf<'_>| {
            let mut name = || {
                let text = String::from_utf8_lossy(body.checked_eat_lenenc_str()?).into_owned();
                body.checked_eat_u8().map(|_| text)
            };
            let name = TableName::new(name()?, name()?);
            let (types, mut details) = (body.checked_eat_lenenc_str()?, ParseBuf(body.checked_eat_lenenc_str()?));
            Some(Self { name, columns: types.iter().map(|&code| Storage::read(code, &mut details)).collect() })
        };
        read(ParseBuf(description)).ok_or_else(corrupt)
    }

    /// Whether its columns can be these. The server may add hidden ones, for indexes on expressions.
    pub fn fits(&self, formats: &[Option<Format>]) -> bool {
        self.columns.as_ref().is_some_and(|columns| {
            let fits = |(format, storage): (&Option<Format>, &Storage)| {
                format.as_ref().is_none_or(|format| format.fits(*storage))
            };
            columns.len() >= formats.len() && formats.iter().zip(columns).all(fits)
        })
    }

    /// Fills `images` with a row for each image, the old one first in an update. It has a cell for each of `formats`,
    /// which must fit. One that the image leaves out, or that has no format, is not sent.
    pub fn decode(&self, rows: Rows<'_>, formats: &[Option<Format>], images: &mut Batch) -> Result<()> {
        if images.width() == formats.len() {
            images.clear()
        } else {
            *images = Batch::new(formats.len())
        }
        let has = |bits: &[u8], at: usize| bits[at / 8] >> (at % 8) & 1 == 1;
        let mut read = |mut body: ParseBuf<'_>| {
            let width = body.checked_eat_lenenc_int()? as usize;
            let columns = self.columns.as_ref().filter(|columns| columns.len() == width)?;
            let first = body.checked_eat(width.div_ceil(8))?;
            let second = if rows.operation == Operation::Update { body.checked_eat(first.len())? } else { first };
            let sides = [first, second].map(|present| (present, (0..width).filter(|&at| has(present, at)).count()));
            // Images without a column take no bytes, so the rest would never be used up.
            if sides.iter().all(|(_, count)| *count == 0) && !body.is_empty() {
                return None;
            }
            for (side, (present, count)) in sides.into_iter().enumerate().cycle() {
                if images.size() > LARGEST_EVENT {
                    return None;
                }
                let (nulls, mut nth) = (body.checked_eat(count.div_ceil(8))?, 0);
                for (at, &storage) in columns.iter().enumerate() {
                    let is_null = has(present, at).then(|| has(nulls, nth));
                    nth += usize::from(is_null.is_some());
                    let bytes = if is_null == Some(false) { storage.take(&mut body)? } else { &[] };
                    match (formats.get(at), is_null) {
                        (None, _) => {}
                        (Some(Some(format)), Some(false)) => format.push(storage, bytes, images)?,
                        (Some(Some(_)), Some(true)) => images.push(Cell::Null),
                        _ => images.push(Cell::Unsent),
                    }
                }
                if body.is_empty() && (rows.operation != Operation::Update || side == 1) {
                    break;
                }
            }
            Some(())
        };
        read(ParseBuf(rows.body)).ok_or_else(corrupt)
    }
}
