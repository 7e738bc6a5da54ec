//! Puts a write's rows into protocol messages: as COPY data, or as one array for each column.

use super::types::{TEXT, reads_as_text_in_binary};
use super::wire::Wire;
use crate::Result;
use crate::data::{Cell, Encoding, Field};
use crate::engine::Write;
use bytes::{BufMut, BytesMut};

const COPY_MESSAGE: usize = 64 << 10;

/// Appends a message whose body `write` appends.
#[inline]
pub(super) fn message(output: &mut BytesMut, tag: u8, write: impl FnOnce(&mut BytesMut)) {
    output.put_u8(tag);
    counted(output, size_of::<u32>(), write);
}

/// Puts the length of what `write` appends, plus `extra`, in front of it.
#[inline]
fn counted(output: &mut BytesMut, extra: usize, write: impl FnOnce(&mut BytesMut)) {
    let start = output.len();
    output.put_u32(0);
    write(output);
    let length = u32::try_from(output.len() - start - 4 + extra).expect("batches are cut long before 4 GB");
    output[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// The COPY format that takes all of these fields as they are, if one does.
pub(super) fn copy_format(fields: &[Field]) -> Option<Encoding> {
    if fields.iter().all(|field| field.encoding == Encoding::Binary || reads_as_text_in_binary(&field.column)) {
        Some(Encoding::Binary)
    } else {
        fields.iter().all(|field| field.encoding == Encoding::Text).then_some(Encoding::Text)
    }
}

pub(super) fn send_copy_data(wire: &mut Wire, write: &Write<'_>, format: Encoding) -> Result<()> {
    let width = write.into.fields.len();
    if format == Encoding::Binary {
        message(&mut wire.output, b'd', |output| output.put_slice(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0"));
    }
    let mut rows = write.row_numbers();
    while rows.len() > 0 {
        message(&mut wire.output, b'd', |output| {
            let full = output.len() + COPY_MESSAGE;
            while output.len() < full
                && let Some(row) = rows.next()
            {
                if format == Encoding::Binary {
                    output.put_u16(width as u16);
                    output.put_slice(write.batch.framed(row, 0..width));
                } else {
                    put_text_row(output, (0..width).map(|column| write.batch.cell(row, column)));
                }
            }
        });
        wire.flush_if_full()?;
    }
    message(&mut wire.output, b'c', |_| {});
    Ok(())
}

fn put_text_row<'a>(output: &mut BytesMut, cells: impl Iterator<Item = Cell<'a>>) {
    for cell in cells {
        match cell {
            Cell::Value(mut text) => {
                while let Some(at) = text.iter().position(|byte| matches!(byte, b'\\' | b'\n' | b'\r' | b'\t')) {
                    output.put_slice(&text[..at]);
                    output.put_slice(match text[at] {
                        b'\n' => b"\\n",
                        b'\r' => b"\\r",
                        b'\t' => b"\\t",
                        _ => b"\\\\",
                    });
                    text = &text[at + 1..];
                }
                output.put_slice(text);
            }
            Cell::Null => output.put_slice(b"\\N"),
            Cell::Unsent => unreachable!("only whole rows are inserted"),
        }
        output.put_u8(b'\t');
    }
    *output.last_mut().expect("a row has a field") = b'\n';
}

/// Appends the binary parameters of a Bind message: the cells of a single row, or else an array for each cell.
pub(super) fn put_parameters(output: &mut BytesMut, write: &Write<'_>, cells: &[usize]) {
    output.put_slice(&[0, 1, 0, 1]);
    output.put_u16(cells.len() as u16);
    let count = write.row_numbers().len();
    for &cell in cells {
        let put_cells = |output: &mut BytesMut| {
            write.row_numbers().for_each(|row| output.put_slice(write.batch.framed(row, cell..cell + 1)));
        };
        if count == 1 {
            put_cells(output);
            continue;
        }
        let field = write.into.field(cell);
        let element_type = if field.encoding == Encoding::Binary { field.column.type_id } else { TEXT };
        counted(output, 0, |output| {
            let (dimensions, may_hold_null, first_index) = (1, 1, 1);
            for number in [dimensions, may_hold_null, element_type, count as u32, first_index] {
                output.put_u32(number);
            }
            put_cells(output);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_ends_a_field_or_a_row_of_copy_text() {
        crate::fuzz::bytes(&[&b"a\tb\\N\r\n\\.\n"[..], b"\\N"], |value| {
            let mut row = BytesMut::new();
            put_text_row(&mut row, [Cell::Value(value), Cell::Null].into_iter());
            let (mut field, mut read) = (row.strip_suffix(b"\t\\N\n").unwrap().iter(), Vec::new());
            while let Some(&byte) = field.next() {
                assert!(!b"\t\r\n".contains(&byte));
                let unescape = |code: &u8| b"\t\r\n\\"[b"trn\\".iter().position(|known| known == code).unwrap()];
                read.push(if byte == b'\\' { unescape(field.next().unwrap()) } else { byte });
            }
            assert_eq!(read, value);
        });
    }
}
