//! The buffers of array binding and block fetches, one for each column.
//!
//! A cell holds bytes as they are, and any other value as UTF-8 text.

use super::types;
use crate::{Error, Result};
use odbc_api::sys::{CDataType, NULL_DATA};
use std::io::Write;

/// A column or a parameter, in ODBC's terms.
#[derive(Clone, Copy, Debug)]
pub(super) struct Described {
    pub sql_type: i16,
    pub size: usize,
    pub digits: i16,
}

/// Lengths as wide as the driver has them.
pub(super) struct Lengths {
    width: usize,
    count: usize,
    words: Vec<isize>,
}

impl Lengths {
    pub(super) fn new(width: usize, count: usize) -> Self {
        Self { width, count, words: vec![0; count] }
    }

    pub(super) fn as_mut_ptr(&mut self) -> *mut isize {
        self.words.as_mut_ptr()
    }

    pub(super) fn get(&self, at: usize) -> isize {
        match self.width {
            4 => i32::from_ne_bytes(self.words[at / 2].to_ne_bytes().as_chunks().0[at % 2]) as isize,
            _ => self.words[at],
        }
    }

    fn set(&mut self, at: usize, length: isize) {
        if self.width == 4 {
            let mut pair = self.words[at / 2].to_ne_bytes();
            pair.as_chunks_mut().0[at % 2] = (length as i32).to_ne_bytes();
            self.words[at / 2] = isize::from_ne_bytes(pair);
        } else {
            self.words[at] = length;
        }
    }
}

pub(super) struct Array {
    pub described: Described,
    pub c_type: CDataType,
    pub stride: usize,
    pub values: Vec<u8>,
    pub lengths: Lengths,
}

impl Array {
    pub(super) fn empty(described: Described, c_type: CDataType, stride: usize, (width, rows): (usize, usize)) -> Self {
        Self { described, c_type, stride, values: vec![0; stride * rows], lengths: Lengths::new(width, rows) }
    }

    /// The cells as parameters of the described type.
    pub(super) fn of(mut described: Described, cells: &[Option<&[u8]>], width: usize) -> Result<Self> {
        let longest = cells.iter().flatten().map(|cell| cell.len()).max().unwrap_or(0).max(1);
        let (c_type, stride) = match types::c_type(described.sql_type) {
            _ if described.sql_type == types::BIGINT => (CDataType::SBigInt, 8),
            CDataType::Double => (CDataType::Double, 8),
            // Only in UTF-16 does text mean the same to every driver.
            CDataType::Char if !cells.iter().flatten().all(|cell| cell.is_ascii()) => {
                (CDataType::WChar, 2 * longest + 2)
            }
            c_type => (c_type, longest + 1),
        };
        if described.size == 0 {
            described.size = longest;
        }
        let mut array = Self::empty(described, c_type, stride, (width, cells.len()));
        for (row, (cell, mut place)) in cells.iter().zip(array.values.chunks_exact_mut(stride)).enumerate() {
            let text = || cell.and_then(|cell| str::from_utf8(cell).ok());
            let written = match (cell, c_type) {
                (None, _) => Some(Ok(())),
                (_, CDataType::SBigInt) => {
                    text().and_then(|text| text.parse::<i64>().ok()).map(|n| place.write_all(&n.to_ne_bytes()))
                }
                (_, CDataType::Double) => {
                    text().and_then(|text| text.parse::<f64>().ok()).map(|n| place.write_all(&n.to_ne_bytes()))
                }
                (_, CDataType::WChar) => {
                    text().map(|text| text.encode_utf16().try_for_each(|unit| place.write_all(&unit.to_ne_bytes())))
                }
                (Some(cell), _) => Some(place.write_all(cell)),
            };
            written
                .and_then(|written| written.ok())
                .ok_or_else(|| Error::unexpected("value that is not of its column's type"))?;
            array.lengths.set(row, cell.map_or(NULL_DATA, |_| (stride - place.len()) as isize));
        }
        Ok(array)
    }

    pub(super) fn rows(&self) -> usize {
        self.lengths.count
    }

    /// What the driver fetched. A value that did not fit is an error, never a shorter value.
    pub(super) fn get(&self, row: usize) -> Result<Option<&[u8]>> {
        let room = self.stride - usize::from(self.c_type == CDataType::Char);
        match self.lengths.get(row) {
            NULL_DATA => Ok(None),
            length if (0..=room as isize).contains(&length) => {
                Ok(Some(&self.values[row * self.stride..][..length as usize]))
            }
            _ => Err(Error::unexpected("value that is longer than the driver said its column is")),
        }
    }
}
