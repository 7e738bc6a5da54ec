//! Turns the values in the binlog into cells.

use super::json;
use crate::data::{Batch, Cell, Kind};
use crate::engine::mysql::types;
use jiff::Timestamp;
use mysql_common::io::ParseBuf;
use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

/// How the binlog stores a column. A number is a length in bytes, or the digits after the second.
#[derive(Clone, Copy, Debug)]
pub(super) enum Storage {
    Integer(usize),
    Float(usize),
    Decimal {
        precision: usize,
        scale: usize,
    },
    Bit(usize),
    Year,
    Date,
    Time(usize),
    DateTime(usize),
    Timestamp(usize),
    Enum(usize),
    Set(usize),
    /// Holds the length of its length.
    String(usize),
    Json(usize),
}

impl Storage {
    pub fn read(code: u8, details: &mut ParseBuf<'_>) -> Option<Self> {
        let mut next = || details.checked_eat_u8().map(usize::from);
        let string = |longest: usize| Self::String(1 + usize::from(longest > 255));
        let storage = match code {
            1 => Self::Integer(1),
            2 => Self::Integer(2),
            9 => Self::Integer(3),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            4 | 5 => Self::Float(next()?),
            246 => Self::Decimal { precision: next()?, scale: next()? },
            16 => Self::Bit(usize::from(next()? > 0) + next()?),
            13 => Self::Year,
            10 | 14 => Self::Date,
            17 => Self::Timestamp(next()?),
            18 => Self::DateTime(next()?),
            19 => Self::Time(next()?),
            15 | 253 => string(next()? | next()? << 8),
            242 | 252 | 255 => Self::String(next()?),
            245 => Self::Json(next()?),
            // A CHAR keeps the upper bits of its length among those of its type.
            254 => match (next()?, next()?) {
                (247, length) => Self::Enum(length),
                (248, length) => Self::Set(length),
                (upper, lower) => string((!upper & 0x30) << 4 | lower),
            },
            _ => return None,
        };
        Some(storage).filter(Self::is_possible)
    }

    fn is_possible(&self) -> bool {
        match *self {
            Self::Float(length) => length == 4 || length == 8,
            Self::Bit(length) | Self::Enum(length) | Self::Set(length) => length <= 8,
            Self::Time(digits) | Self::DateTime(digits) | Self::Timestamp(digits) => digits <= 6,
            Self::String(prefix) | Self::Json(prefix) => prefix <= 4,
            Self::Integer(_) | Self::Decimal { .. } | Self::Year | Self::Date => true,
        }
    }

    #[inline]
    pub fn take<'a>(self, body: &mut ParseBuf<'a>) -> Option<&'a [u8]> {
        let length = match self {
            Self::Integer(length)
            | Self::Float(length)
            | Self::Bit(length)
            | Self::Enum(length)
            | Self::Set(length) => length,
            Self::Decimal { precision, scale } => decimal_bytes(precision.checked_sub(scale)?) + decimal_bytes(scale),
            Self::Year => 1,
            Self::Date => 3,
            Self::Time(digits) => 3 + digits.div_ceil(2),
            Self::Timestamp(digits) => 4 + digits.div_ceil(2),
            Self::DateTime(digits) => 5 + digits.div_ceil(2),
            Self::String(prefix) | Self::Json(prefix) => little_endian(body.checked_eat(prefix)?) as usize,
        };
        body.checked_eat(length)
    }
}

/// What the catalog knows of a column, and the binlog does not tell.
#[derive(Clone, Debug)]
pub enum Format {
    Number {
        is_unsigned: bool,
    },
    Moment,
    Labels(Vec<String>),
    /// The binlog leaves out the zeros that fill a value up to this length.
    String {
        fixed: usize,
    },
    Uuid,
    Address {
        bytes: usize,
    },
}

impl Format {
    /// `None` for a type that cannot be read from the binlog.
    pub fn of(declared: &str) -> Option<Self> {
        let column = types::column("", declared, None);
        Some(match (column.kind, &column.base[..]) {
            _ if types::has_labels(&column) => Self::Labels(types::labels_of(declared)),
            // It is compressed, or stored as before MySQL 5.6.
            _ if declared.contains("/*") || declared == "year(2)" => return None,
            (Kind::Integer { .. } | Kind::Float { .. } | Kind::Decimal { .. }, base) => {
                Self::Number { is_unsigned: base.ends_with("unsigned") }
            }
            (Kind::Temporal { .. }, _) => Self::Moment,
            (_, "binary") => Self::String { fixed: u8::try_from(types::length(&column)?).ok()?.into() },
            (Kind::Text { .. } | Kind::Bytes, _) | (_, "json") => Self::String { fixed: 0 },
            (_, "uuid") => Self::Uuid,
            (_, "inet4") => Self::Address { bytes: 4 },
            (_, "inet6") => Self::Address { bytes: 16 },
            _ => return None,
        })
    }

    pub(super) fn fits(&self, storage: Storage) -> bool {
        use Storage::*;
        match self {
            Self::Number { .. } => matches!(storage, Integer(_) | Float(_) | Decimal { .. } | Bit(_) | Year),
            Self::Moment => matches!(storage, Date | Time(_) | DateTime(_) | Timestamp(_)),
            Self::Labels(_) => matches!(storage, Enum(_) | Set(_)),
            Self::String { .. } | Self::Uuid | Self::Address { .. } => matches!(storage, String(_) | Json(_)),
        }
    }

    #[inline]
    pub(super) fn push(&self, storage: Storage, bytes: &[u8], batch: &mut Batch) -> Option<()> {
        if let (Self::String { fixed: 0 }, Storage::String(_)) = (self, storage) {
            batch.push(Cell::Value(bytes));
            return Some(());
        }
        let mut outcome = None;
        batch.push_with(|cell| outcome = self.write(storage, bytes, cell));
        outcome
    }

    fn write(&self, storage: Storage, bytes: &[u8], cell: &mut Vec<u8>) -> Option<()> {
        let filled = |length: usize| bytes.iter().copied().chain(std::iter::repeat(0)).take(length.max(bytes.len()));
        match (storage, self) {
            (Storage::Integer(_), Self::Number { is_unsigned: true }) => digits(little_endian(bytes), 1, cell),
            (Storage::Integer(length), _) => {
                let number = (little_endian(bytes) as i64) << (64 - 8 * length) >> (64 - 8 * length);
                cell.extend((number < 0).then_some(b'-'));
                digits(number.unsigned_abs(), 1, cell);
            }
            (Storage::Float(4), _) => {
                write!(cell, "{:e}", f64::from(f32::from_le_bytes(bytes.try_into().ok()?))).ok()?
            }
            (Storage::Float(_), _) => write!(cell, "{:e}", f64::from_le_bytes(bytes.try_into().ok()?)).ok()?,
            (Storage::Decimal { precision, scale }, _) => decimal(bytes, precision, scale, cell)?,
            (Storage::Bit(_), _) => digits(big_endian(bytes), 1, cell),
            (Storage::Year, _) => digits(if bytes[0] == 0 { 0 } else { 1900 + u64::from(bytes[0]) }, 1, cell),
            (Storage::Date, _) => {
                let packed = little_endian(bytes);
                date([packed >> 9, packed >> 5 & 15, packed & 31], cell);
            }
            (Storage::Time(places), _) => {
                let signed = big_endian(bytes) as i64 - (1 << (8 * bytes.len() - 1));
                let (packed, bits) = (signed.unsigned_abs(), 8 * (bytes.len() - 3));
                cell.extend((signed < 0).then_some(b'-'));
                clock(packed >> bits, cell);
                fraction(packed & ((1 << bits) - 1), places, cell);
            }
            (Storage::DateTime(places), _) => {
                date_and_clock(big_endian(&bytes[..5]) & !(1 << 39), cell);
                fraction(big_endian(&bytes[5..]), places, cell);
            }
            (Storage::Timestamp(places), _) => {
                match (big_endian(&bytes[..4]), big_endian(&bytes[4..])) {
                    (0, 0) => date_and_clock(0, cell),
                    (second, _) => {
                        write!(cell, "{}", Timestamp::from_second(second as i64).ok()?.strftime("%F %T")).ok()?
                    }
                }
                fraction(big_endian(&bytes[4..]), places, cell);
            }
            // A lax server stores 0 for a value that is no label.
            (Storage::Enum(_), Self::Labels(labels)) => match little_endian(bytes) as usize {
                0 => {}
                nth => cell.extend_from_slice(labels.get(nth - 1)?.as_bytes()),
            },
            (Storage::Set(_), Self::Labels(labels)) => {
                let chosen = (0..64).filter(|at| little_endian(bytes) >> at & 1 == 1);
                cell.extend(
                    chosen.map(|at| labels.get(at).map(String::as_str)).collect::<Option<Vec<_>>>()?.join(",").bytes(),
                );
            }
            (Storage::Json(_), _) => json::write(bytes, cell)?,
            (_, Self::Uuid) => cell.extend(hex::encode(filled(16).collect::<Vec<_>>()).bytes()),
            (_, Self::Address { bytes: 4 }) => {
                write!(cell, "{}", Ipv4Addr::from(<[u8; 4]>::try_from(Vec::from_iter(filled(4))).ok()?)).ok()?
            }
            (_, Self::Address { .. }) => {
                write!(cell, "{}", Ipv6Addr::from(<[u8; 16]>::try_from(Vec::from_iter(filled(16))).ok()?)).ok()?
            }
            (_, Self::String { fixed }) => cell.extend(filled(*fixed)),
            _ => return None,
        }
        Some(())
    }
}

#[inline]
fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[inline]
fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// With leading zeros up to `least` digits.
#[inline]
fn digits(number: u64, least: usize, cell: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let text = buffer.format(number);
    cell.resize(cell.len() + least.saturating_sub(text.len()), b'0');
    cell.extend_from_slice(text.as_bytes());
}

fn joined(parts: [u64; 3], first_width: usize, mark: u8, cell: &mut Vec<u8>) {
    digits(parts[0], first_width, cell);
    for part in &parts[1..] {
        cell.push(mark);
        digits(*part, 2, cell);
    }
}

fn date(parts: [u64; 3], cell: &mut Vec<u8>) {
    joined(parts, 4, b'-', cell);
}

pub(super) fn clock(packed: u64, cell: &mut Vec<u8>) {
    joined([packed >> 12, packed >> 6 & 63, packed & 63], 2, b':', cell);
}

pub(super) fn date_and_clock(packed: u64, cell: &mut Vec<u8>) {
    let months = packed >> 22;
    date([months / 13, months % 13, packed >> 17 & 31], cell);
    cell.push(b' ');
    clock(packed & 0x1_ffff, cell);
}

/// It is stored with an even number of places.
pub(super) fn fraction(stored: u64, places: usize, cell: &mut Vec<u8>) {
    if places > 0 {
        cell.push(b'.');
        digits(if places % 2 == 1 { stored / 10 } else { stored }, places, cell);
    }
}

/// Nine digits take four bytes.
fn decimal_bytes(digits: usize) -> usize {
    digits / 9 * 4 + (digits % 9).div_ceil(2)
}

/// The first bit is set unless the number is negative, and then all are inverted.
pub(super) fn decimal(mut bytes: &[u8], precision: usize, scale: usize, cell: &mut Vec<u8>) -> Option<()> {
    let (is_negative, mut is_first, whole) = (bytes.first()? & 0x80 == 0, true, precision.checked_sub(scale)?);
    let mut group = |width: usize, cell: &mut Vec<u8>| {
        let stored = bytes.split_off(..decimal_bytes(width))?;
        let (bits, mut number) = (8 * stored.len(), big_endian(stored));
        if bits > 0 {
            number ^=
                if is_negative { (1 << bits) - 1 } else { 0 } ^ u64::from(std::mem::take(&mut is_first)) << (bits - 1);
            digits(number, width, cell);
        }
        Some(())
    };
    cell.extend(is_negative.then_some(b'-'));
    let start = cell.len();
    cell.push(b'0');
    [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9)).try_for_each(|width| group(width, cell))?;
    let zeros = cell[start..cell.len() - 1].iter().take_while(|&&digit| digit == b'0').count();
    cell.drain(start..start + zeros);
    cell.extend((scale > 0).then_some(b'.'));
    std::iter::repeat_n(9, scale / 9).chain([scale % 9]).try_for_each(|width| group(width, cell))
}
