//! Describing and fetching a result.

use crate::abi::{Buffer, Len, NO_DATA, Pointer, Return, SUCCESS, SUCCESS_WITH_INFO, ULen, put, put_text};
use crate::convert::{encode, store};
use crate::cursor::{Column, Progress};
use crate::diagnostics::{Diagnostic, Result};
use crate::handles::{Handle, on_statement};
use crate::statement::Statement;

fn column(columns: &[Column], number: u16) -> Result<&Column> {
    columns.get(usize::from(number).wrapping_sub(1)).ok_or_else(|| Diagnostic::new("07009", "Invalid column number."))
}

fn no_cursor() -> Diagnostic {
    Diagnostic::new("24000", "Invalid cursor state.")
}

unsafe fn fetch(statement: &mut Statement) -> Result<Return> {
    const ROW_SUCCESS: u16 = 0;
    const ROW_NOROW: u16 = 3;
    const ROW_SUCCESS_WITH_INFO: u16 = 6;

    let Statement { link, id, outputs, columns, cursor, .. } = statement;
    let cursor = cursor.as_mut().ok_or_else(no_cursor)?;
    let mut rows = cursor.next_rows(link, *id, outputs.rows)?;
    let mut statuses = vec![ROW_SUCCESS; rows.len()];
    for (at, row) in rows.iter().enumerate() {
        for (&number, buffer) in &outputs.buffers {
            let column = column(columns, number)?;
            let value = row[usize::from(number) - 1].as_deref();
            let value = value.map(|value| encode(value, column, buffer.kind)).transpose()?;
            if unsafe { store(value.as_deref(), column, buffer.at(at, outputs.row_size)) }?.is_some() {
                statuses[at] = ROW_SUCCESS_WITH_INFO;
            }
        }
    }
    unsafe { outputs.report(rows.len(), |row| statuses.get(row).copied().unwrap_or(ROW_NOROW)) };
    cursor.current = rows.pop().filter(|_| outputs.rows == 1);
    Ok(match statuses.iter().max() {
        None => NO_DATA,
        Some(&ROW_SUCCESS) => SUCCESS,
        Some(_) => SUCCESS_WITH_INFO,
    })
}

unsafe fn get_data(statement: &mut Statement, number: u16, buffer: Buffer) -> Result<Return> {
    let column = column(&statement.columns, number)?;
    let cursor = statement.cursor.as_mut().ok_or_else(no_cursor)?;
    let row = cursor.current.as_ref().ok_or_else(|| Diagnostic::new("HY109", "The cursor is not on a single row."))?;
    let progress = match &mut cursor.progress {
        Some(progress) if (progress.column, progress.kind) == (number, buffer.kind) => progress,
        other => {
            let value = row[usize::from(number) - 1].as_deref();
            let value = value.map(|value| encode(value, column, buffer.kind)).transpose()?.map(Vec::from);
            other.insert(Progress { column: number, kind: buffer.kind, value, offset: Some(0) })
        }
    };
    let Some(offset) = progress.offset else { return Ok(NO_DATA) };
    let rest = progress.value.as_deref().map(|value| &value[offset..]);
    progress.offset = unsafe { store(rest, column, buffer) }?.map(|count| offset + count);
    Ok(if progress.offset.is_some() { SUCCESS_WITH_INFO } else { SUCCESS })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLFetch(handle: *const Handle) -> Return {
    unsafe { on_statement(handle, |statement| fetch(statement)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLGetData(
    handle: *const Handle,
    number: u16,
    kind: i16,
    data: Pointer,
    capacity: Len,
    indicator: *mut Len,
) -> Return {
    let buffer = Buffer::new(kind, data, capacity, indicator);
    unsafe { on_statement(handle, |statement| get_data(statement, number, buffer)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLBindCol(
    handle: *const Handle,
    number: u16,
    kind: i16,
    data: Pointer,
    capacity: Len,
    indicator: *mut Len,
) -> Return {
    unsafe {
        on_statement(handle, |statement| {
            if data.is_null() && indicator.is_null() {
                statement.outputs.buffers.remove(&number);
            } else {
                statement.outputs.buffers.insert(number, Buffer::new(kind, data, capacity, indicator));
            }
            Ok(SUCCESS)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLNumResultCols(handle: *const Handle, count: *mut i16) -> Return {
    unsafe {
        on_statement(handle, |statement| {
            put(count, statement.columns.len() as i16);
            Ok(SUCCESS)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLDescribeCol(
    handle: *const Handle,
    number: u16,
    name: Pointer,
    capacity: i16,
    name_length: *mut i16,
    sql_type: *mut i16,
    size: *mut ULen,
    digits: *mut i16,
    nullable: *mut i16,
) -> Return {
    unsafe {
        on_statement(handle, |statement| {
            let column = column(&statement.columns, number)?;
            put(sql_type, column.sql_type);
            put(size, column.size as ULen);
            put(digits, column.digits);
            put(nullable, column.nullable);
            Ok(put_text(&column.name, name, capacity, name_length))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLColAttribute(
    handle: *const Handle,
    number: u16,
    field: u16,
    text: Pointer,
    capacity: i16,
    length: *mut i16,
    numeric: *mut Len,
) -> Return {
    unsafe {
        on_statement(handle, |statement| {
            let column = column(&statement.columns, number)?;
            let value = match field {
                18 | 1011 => return Ok(put_text(&column.name, text, capacity, length)), // LABEL, NAME
                2 | 1002 => column.sql_type.into(),                                     // CONCISE_TYPE, TYPE
                6 => column.display_size(),                                             // DISPLAY_SIZE
                8 => (!column.is_number()).into(),                                      // UNSIGNED
                1013 if column.is_text() => column.size.saturating_mul(3),              // OCTET_LENGTH
                1003 | 1005 | 1013 => column.size, // LENGTH, PRECISION, OCTET_LENGTH
                1006 => column.digits.into(),      // SCALE
                1008 => column.nullable.into(),    // NULLABLE
                _ => return Err(Diagnostic::unsupported(format_args!("column attribute {field}"))),
            };
            put(numeric, value as Len);
            Ok(SUCCESS)
        })
    }
}
