//! Reads a row in the text that PostgreSQL gives a record: `(1,"a ""b""",)`.

use capply_sql::data::{Batch, Cell};

/// Replaces `fields`, a batch one cell wide, with the record's. `None` if it is malformed.
pub fn parse(record: &[u8], fields: &mut Batch) -> Option<()> {
    fields.clear();
    let mut rest = record.strip_prefix(b"(")?;
    loop {
        if let Some(mut quoted) = rest.strip_prefix(b"\"") {
            let mut is_closed = false;
            fields.push_with(|field| {
                // Both marks are doubled inside the quotes.
                while let Some(at) = quoted.iter().position(|byte| matches!(byte, b'"' | b'\\')) {
                    is_closed = quoted.get(at + 1) != Some(&quoted[at]);
                    field.extend_from_slice(&quoted[..at + usize::from(!is_closed)]);
                    quoted = &quoted[at + if is_closed { 1 } else { 2 }..];
                    if is_closed {
                        break;
                    }
                }
            });
            rest = is_closed.then_some(quoted)?;
        } else {
            let field = rest.split_off(..rest.iter().position(|byte| matches!(byte, b',' | b')'))?)?;
            fields.push(if field.is_empty() { Cell::Null } else { Cell::Value(field) });
        }
        match rest {
            b")" => return Some(()),
            [b',', more @ ..] => rest = more,
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_and_empty_stay_apart_and_a_cut_record_is_refused() {
        let (record, mut fields) = (br#"(1,,"","a ""b"" \\,)",)"#, Batch::new(1));
        parse(record, &mut fields).unwrap();
        let cells: Vec<_> = (0..fields.len()).map(|field| fields.cell(field, 0)).collect();
        assert_eq!(cells, [Cell::Value(b"1"), Cell::Null, Cell::Value(b""), Cell::Value(br#"a "b" \,)"#), Cell::Null]);
        assert!((0..record.len()).all(|length| parse(&record[..length], &mut fields).is_none()));
    }
}
