//! Decodes protocol 1 of `pgoutput`, borrowing every value from the message.

use capply_sql::data::{Cell, Operation};
use capply_sql::engine::postgres::timestamp_from_micros;
use jiff::Timestamp;
use std::ops::Range;

#[derive(Debug, PartialEq)]
pub enum Message {
    Begin {
        commit: u64,
        time: Timestamp,
        transaction: u32,
    },
    Commit {
        end: u64,
    },
    Relation(Relation),
    /// Its tuples are in the `Tuples` that `decode` was given.
    Change {
        relation: u32,
        operation: Operation,
    },
    Truncate {
        relations: Vec<u32>,
    },
    /// An origin or a type's name.
    Remark,
}

#[derive(Debug, PartialEq)]
pub struct Relation {
    pub id: u32,
    pub logs_whole_rows: bool,
    pub columns: Vec<RelationColumn>,
}

#[derive(Debug, PartialEq)]
pub struct RelationColumn {
    pub name: String,
    pub is_key: bool,
    pub type_id: u32,
    pub modifier: i32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Null,
    Unsent,
    Value(Range<usize>),
}

impl Place {
    #[inline]
    pub fn cell<'a>(&self, message: &'a [u8]) -> Cell<'a> {
        match self {
            Self::Null => Cell::Null,
            Self::Unsent => Cell::Unsent,
            Self::Value(range) => Cell::Value(&message[range.clone()]),
        }
    }
}

/// Where the values of the last change lie in its message. A tuple that was not sent is empty.
#[derive(Default)]
pub struct Tuples {
    pub old: Vec<Place>,
    pub new: Vec<Place>,
}

/// `None` if the message is malformed or of a kind that was not asked for.
#[inline]
pub fn decode(message: &[u8], tuples: &mut Tuples) -> Option<Message> {
    let mut input = Input { message, at: 0 };
    let tag = input.byte()?;
    Some(match tag {
        b'B' => Message::Begin {
            commit: input.u64()?,
            time: timestamp_from_micros(input.u64()? as i64)?,
            transaction: input.u32()?,
        },
        b'C' => {
            let (_flags, _commit, end) = (input.byte()?, input.u64()?, input.u64()?);
            Message::Commit { end }
        }
        b'I' | b'U' | b'D' => {
            let relation = input.u32()?;
            tuples.old.clear();
            tuples.new.clear();
            while let Some(image) = input.byte() {
                input.tuple(match image {
                    b'K' | b'O' => &mut tuples.old,
                    b'N' => &mut tuples.new,
                    _ => return None,
                })?;
            }
            Message::Change { relation, operation: Operation::from_code(&[tag])? }
        }
        b'R' => {
            let (id, _schema, _name, identity) = (input.u32()?, input.text()?, input.text()?, input.byte()?);
            let columns = (0..input.u16()?).map(|_| {
                let (flags, name) = (input.byte()?, input.text()?.to_owned());
                Some(RelationColumn {
                    name,
                    is_key: flags & 1 == 1,
                    type_id: input.u32()?,
                    modifier: input.u32()? as i32,
                })
            });
            Message::Relation(Relation {
                id,
                logs_whole_rows: identity == b'f',
                columns: columns.collect::<Option<_>>()?,
            })
        }
        b'T' => {
            let (count, _options) = (input.u32()?, input.byte()?);
            Message::Truncate { relations: (0..count).map(|_| input.u32()).collect::<Option<_>>()? }
        }
        b'O' | b'Y' => Message::Remark,
        _ => return None,
    })
}

struct Input<'a> {
    message: &'a [u8],
    at: usize,
}

impl<'a> Input<'a> {
    #[inline]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let bytes = *self.message.get(self.at..)?.first_chunk()?;
        self.at += N;
        Some(bytes)
    }

    #[inline]
    fn byte(&mut self) -> Option<u8> {
        self.take().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Option<u16> {
        self.take().map(u16::from_be_bytes)
    }

    #[inline]
    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    fn text(&mut self) -> Option<&'a str> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.message.get(self.at..)?).ok()?;
        self.at += text.count_bytes() + 1;
        text.to_str().ok()
    }

    #[inline]
    fn tuple(&mut self, places: &mut Vec<Place>) -> Option<()> {
        for _ in 0..self.u16()? {
            places.push(match self.byte()? {
                b'n' => Place::Null,
                b'u' => Place::Unsent,
                b't' | b'b' => {
                    let length = self.u32()? as usize;
                    self.at += length;
                    Place::Value(self.at - length..self.at)
                }
                _ => return None,
            });
        }
        (self.at <= self.message.len()).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x0222u";

    #[test]
    fn an_update_has_both_tuples_and_all_three_states() {
        let mut tuples = Tuples::default();
        assert_eq!(decode(UPDATE, &mut tuples), Some(Message::Change { relation: 7, operation: Operation::Update }));
        let cells: Vec<_> = tuples.old.iter().chain(&tuples.new).map(|place| place.cell(UPDATE)).collect();
        assert_eq!(cells, [Cell::Value(b"1"), Cell::Null, Cell::Value(b"22"), Cell::Unsent]);
    }

    #[test]
    fn a_damaged_message_points_at_nothing_outside_it() {
        let samples: [&[u8]; 5] = [
            UPDATE,
            b"B\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\x03",
            b"C\0\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03",
            b"R\0\0\0\x07public\0t\0f\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff",
            b"T\0\0\0\x02\0\0\0\0\x07\0\0\0\x08",
        ];
        assert!(samples.iter().all(|sample| decode(sample, &mut Tuples::default()).is_some()));
        capply_sql::fuzz::bytes(&samples, |message| {
            let mut tuples = Tuples::default();
            if decode(message, &mut tuples).is_some() {
                tuples.old.iter().chain(&tuples.new).for_each(|place| _ = place.cell(message));
            }
        });
    }

    #[test]
    fn a_message_cut_inside_a_tuple_is_refused() {
        for length in (6..15).chain(16..UPDATE.len()) {
            assert_eq!(decode(&UPDATE[..length], &mut Tuples::default()), None, "{length} bytes");
        }
    }
}
