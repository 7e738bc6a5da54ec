//! Sends many statements in one packet, and builds the next packet while the server works on the last.

use super::connection::{Connection, next_cell, values};
use super::transaction::{Effect, Transaction};
use crate::Result;
use crate::data::Batch;
use crate::engine::Reply;
use mysql_common::io::ParseBuf;
use mysql_common::packets::Column as Heading;

/// The server parses a statement whole before it runs it, and is quickest while that stays in its caches.
const PACKET_BYTES: usize = 128 << 10;

/// Where a statement's result goes: into the reply with this number.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    Nothing,
    Count(usize),
    Values(usize),
    Cells(usize),
}

pub(super) struct Pipeline {
    pub connection: Connection,
    pub transaction: Transaction,
    /// The statements that are yet to be sent.
    text: Vec<u8>,
    queued: Vec<(Wanted, Effect)>,
    sent: Vec<(Wanted, Effect)>,
}

impl Pipeline {
    pub fn new(connection: Connection) -> Self {
        Self { connection, transaction: Transaction::default(), text: Vec::new(), queued: Vec::new(), sent: Vec::new() }
    }

    /// How long a statement should get that could be cut anywhere.
    pub fn room(&self) -> usize {
        PACKET_BYTES.min(self.connection.limit / 2)
    }

    /// The statement must be whole, and end outside any quotes or comment.
    pub fn push(&mut self, statement: &[u8], wanted: Wanted, effect: Effect, replies: &mut [Reply]) -> Result<()> {
        if self.text.len() + statement.len() > self.room() {
            self.send(replies)?;
        }
        if !self.text.is_empty() {
            self.text.push(b';');
        }
        self.text.extend_from_slice(statement);
        self.queued.push((wanted, effect));
        Ok(())
    }

    /// Runs a statement of any other kind.
    pub fn run_alone(&mut self, text: &str, wanted: Wanted, effect: Effect, replies: &mut [Reply]) -> Result<()> {
        self.finish(replies)?;
        let outcome = self.connection.run_alone(text, &mut |headings, row| take(wanted, headings, row, replies))?;
        self.account(wanted, effect, (outcome.count, outcome.headings.len()), replies);
        Ok(())
    }

    pub fn finish(&mut self, replies: &mut [Reply]) -> Result<()> {
        self.send(replies).and_then(|()| self.receive(replies))
    }

    /// Forgets what was to follow a statement that has failed.
    pub fn abandon(&mut self, replies: &mut [Reply]) {
        self.text.clear();
        self.queued.clear();
        self.receive(replies).ok();
    }

    fn send(&mut self, replies: &mut [Reply]) -> Result<()> {
        if self.queued.is_empty() {
            return Ok(());
        }
        self.receive(replies)?;
        self.connection.send_query(&self.text)?;
        self.text.clear();
        self.text.shrink_to(2 * PACKET_BYTES);
        self.sent = std::mem::take(&mut self.queued);
        Ok(())
    }

    fn receive(&mut self, replies: &mut [Reply]) -> Result<()> {
        for (wanted, effect) in std::mem::take(&mut self.sent) {
            let outcome = self.connection.result(&mut |headings, row| take(wanted, headings, row, replies))?;
            self.account(wanted, effect, (outcome.count, outcome.headings.len()), replies);
        }
        Ok(())
    }

    fn account(&mut self, wanted: Wanted, effect: Effect, (count, width): (u64, usize), replies: &mut [Reply]) {
        self.transaction.note(effect, count);
        match wanted {
            Wanted::Nothing => {}
            Wanted::Cells(at) if count == 0 => replies[at].batch = Batch::new(width),
            Wanted::Count(at) | Wanted::Values(at) | Wanted::Cells(at) => replies[at].count += count,
        }
    }
}

#[inline]
fn take(wanted: Wanted, headings: &[Heading], row: &[u8], replies: &mut [Reply]) -> Result<()> {
    match wanted {
        Wanted::Values(at) => values(headings, row).map(|row| replies[at].rows.push(row)),
        Wanted::Cells(at) => push_row(&mut replies[at].batch, headings.len(), row),
        Wanted::Nothing | Wanted::Count(_) => Ok(()),
    }
}

#[inline]
pub(super) fn push_row(batch: &mut Batch, width: usize, row: &[u8]) -> Result<()> {
    if batch.width() != width {
        *batch = Batch::new(width);
    }
    let mut row = ParseBuf(row);
    (0..width).try_for_each(|_| next_cell(&mut row).map(|cell| batch.push(cell)))
}

/// Whether the text is certain to be one statement with one result, and to leave nothing open for the next.
pub(super) fn can_share_a_packet(text: &str) -> bool {
    let mut quote = None;
    let is_plain = |(at, byte): (usize, u8)| {
        match (quote, byte) {
            (None, b'\'' | b'"' | b'`') => quote = Some(byte),
            (Some(open), _) if open == byte => quote = None,
            (None, b';' | b'#') => return false,
            (None, b'-' | b'/') => return !matches!(text.as_bytes()[at..], [b'-', b'-', ..] | [b'/', b'*', ..]),
            _ => {}
        }
        true
    };
    let first = text.split_whitespace().next().unwrap_or_default();
    let known = "SELECT INSERT UPDATE DELETE BEGIN COMMIT ROLLBACK SAVEPOINT RELEASE SET SHOW DO CREATE DROP ALTER";
    known.split(' ').any(|word| word == first) && text.bytes().enumerate().all(is_plain) && quote.is_none()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_statements_share_a_packet() {
        assert!(super::can_share_a_packet(r#"SELECT 'a;''#', "--" - -1 / 2"#));
        for text in ["SELECT 1; SELECT 2", "SELECT '", "SELECT 1 -- x", "SELECT 1 # x", "SELECT /*", "CALL p()", ""] {
            assert!(!super::can_share_a_packet(text), "{text}");
        }
    }
}
