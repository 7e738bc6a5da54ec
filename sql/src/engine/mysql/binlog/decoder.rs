//! Checks each event, opens compressed transactions, and keeps track of the place.

use super::event::{self, Event, Header};
use super::{LARGEST_EVENT, OFFSET_BITS, corrupt, parts, place_of};
use crate::Result;
use serde::{Deserialize, Serialize};
use std::io::{Cursor, Read};

/// Tells a binlog file from any other with its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp {
    pub server: u32,
    created: u32,
}

#[derive(Default)]
pub(super) struct Decoder {
    pub place: u64,
    pub file: Option<FileStamp>,
    has_checksums: bool,
    /// The rest of a compressed transaction.
    payload: Option<Box<dyn Read>>,
    event: Vec<u8>,
    inflated: Vec<u8>,
}

impl Decoder {
    pub fn new(has_checksums: bool) -> Self {
        Self { has_checksums, ..Self::default() }
    }

    /// The event and the place where it starts.
    #[inline]
    pub fn take<'a>(&'a mut self, mut bytes: &'a [u8]) -> Result<(u64, Event<'a>)> {
        let (header, body) = Header::split(bytes)?;
        if header.kind == event::FORMAT {
            // Its last byte but four names the file's checksum. The server changes it after it has made that.
            self.has_checksums = body.len().checked_sub(5).is_some_and(|at| body[at] == 1);
            self.file = Some(FileStamp { server: header.server, created: header.time });
            return Ok((self.place, Event::Other));
        }
        if self.has_checksums {
            let (rest, sum) = bytes.split_last_chunk().ok_or_else(corrupt)?;
            bytes = Some(rest).filter(|rest| crc32fast::hash(rest) == u32::from_le_bytes(*sum)).ok_or_else(corrupt)?;
        }
        let (_, body) = Header::split(bytes)?;
        if header.kind == event::ROTATE {
            let (offset, name) = body.split_first_chunk().ok_or_else(corrupt)?;
            (self.place, self.file) = (place_of(&String::from_utf8_lossy(name), u64::from_le_bytes(*offset))?, None);
            return Ok((self.place, Event::Other));
        }
        if header.is_in_the_file() {
            // An event gives only the lower 32 bits of its end.
            let (number, offset) = parts(self.place);
            self.place = number << OFFSET_BITS | (offset + u64::from(header.end.wrapping_sub(offset as u32)));
        }
        let start = self.place.saturating_sub(header.size.into());
        if header.kind == event::PAYLOAD {
            let compressed = Cursor::new(event::payload(body).ok_or_else(corrupt)?.to_vec());
            self.payload = Some(Box::new(zstd::Decoder::with_buffer(compressed).map_err(|_| corrupt())?));
            return Ok((start, Event::Other));
        }
        Ok((start, event::parse(&header, body, &mut self.inflated)?))
    }

    /// Reads the next event of a compressed transaction, and tells whether there was one.
    pub fn unpack(&mut self) -> Result<bool> {
        let Some(payload) = &mut self.payload else { return Ok(false) };
        let mut read =
            |bytes: usize, event: &mut Vec<u8>| payload.take(bytes as u64).read_to_end(event).map_err(|_| corrupt());
        self.event.clear();
        if read(event::HEADER, &mut self.event)? == 0 {
            self.payload = None;
            return Ok(false);
        }
        let size = Header::split(&self.event)?.0.size as usize;
        let body = size.checked_sub(event::HEADER).filter(|_| size <= LARGEST_EVENT).ok_or_else(corrupt)?;
        if read(body, &mut self.event)? == body { Ok(true) } else { Err(corrupt()) }
    }

    /// The event that `unpack` has read.
    pub fn unpacked(&mut self) -> Result<(u64, Event<'_>)> {
        let (header, body) = Header::split(&self.event)?;
        Ok((self.place, event::parse(&header, body, &mut self.inflated)?))
    }
}
