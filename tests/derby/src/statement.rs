//! Preparing and executing, and a statement's attributes.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Arc;

use crate::abi::{Buffer, Len, NO_DATA, Pointer, Return, SUCCESS, ULen, get_text, put};
use crate::cursor::{Column, Cursor};
use crate::diagnostics::{Diagnostic, Result};
use crate::handles::{Handle, on_statement};
use crate::parameters::{append_value, count_markers};
use crate::wire::{Kind, Link, Reply, Request};

/// The buffers of either the parameters or the columns, by their numbers from 1.
pub struct Bindings {
    pub buffers: BTreeMap<u16, Buffer>,
    pub rows: usize,
    /// 0 where each column has its own array.
    pub row_size: usize,
    pub rows_done: *mut ULen,
    pub statuses: *mut u16,
}

impl Bindings {
    fn new() -> Self {
        Self { buffers: BTreeMap::new(), rows: 1, row_size: 0, rows_done: null_mut(), statuses: null_mut() }
    }

    pub unsafe fn report(&self, done: usize, status: impl Fn(usize) -> u16) {
        unsafe { put(self.rows_done, done as ULen) };
        if !self.statuses.is_null() {
            (0..self.rows).for_each(|row| unsafe { put(self.statuses.add(row), status(row)) });
        }
    }
}

pub struct Statement {
    pub link: Arc<Link>,
    pub id: i32,
    pub parameters: Bindings,
    pub outputs: Bindings,
    pub columns: Vec<Column>,
    pub cursor: Option<Cursor>,
    markers: u16,
    row_count: i32,
    timeout: i32,
}

impl Statement {
    pub fn new(link: Arc<Link>, id: i32) -> Self {
        let (parameters, outputs) = (Bindings::new(), Bindings::new());
        Self { link, id, parameters, outputs, columns: Vec::new(), cursor: None, markers: 0, row_count: -1, timeout: 0 }
    }

    /// Takes in the reply to an execution.
    pub fn open(&mut self, mut reply: Reply) -> Return {
        self.row_count = reply.number();
        let hit_nothing = reply.flag();
        self.columns = Column::read_all(&mut reply);
        self.cursor = (!self.columns.is_empty()).then(|| Cursor::new(self.columns.len(), &mut reply));
        if hit_nothing { NO_DATA } else { SUCCESS }
    }

    /// Never fails: a lost host has no cursor left, and the next statement reports the loss.
    fn close(&mut self) {
        if self.cursor.take().is_some_and(|cursor| cursor.is_open_on_host()) {
            self.link.call(Request::new(Kind::Close, self.id)).ok();
        }
    }

    /// Without `sql`, executes what was prepared.
    unsafe fn execute(&mut self, sql: Option<&str>) -> Result<Return> {
        const PARAM_SUCCESS: u16 = 0;
        const PARAM_ERROR: u16 = 5;
        const PARAM_UNUSED: u16 = 7;

        (self.cursor, self.row_count) = (None, -1);
        let bound = &self.parameters;
        let buffers: Option<Vec<_>> = (1..=self.markers).map(|number| bound.buffers.get(&number)).collect();
        let buffers = buffers.ok_or_else(|| Diagnostic::new("07002", "Wrong number of parameters."))?;
        let rows = if buffers.is_empty() { 1 } else { bound.rows };
        let mut request = Request::new(Kind::Execute, self.id).bytes(sql.map(str::as_bytes)).number(self.timeout);
        request = request.number(rows as i32).number(self.markers.into());
        for row in 0..rows {
            for buffer in &buffers {
                request = unsafe { append_value(request, buffer.at(row, bound.row_size)) }?;
            }
        }
        let reply = self.link.call(request);
        let started = reply.as_ref().map_or_else(|error| error.rows_started, |_| rows);
        let status = |row: usize| match row + 1 {
            number if number > started => PARAM_UNUSED,
            number if number == started && reply.is_err() => PARAM_ERROR,
            _ => PARAM_SUCCESS,
        };
        unsafe { bound.report(started, status) };
        Ok(self.open(reply?))
    }
}

impl Drop for Statement {
    fn drop(&mut self) {
        self.close();
        self.link.send(Request::new(Kind::Free, self.id)).ok();
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLPrepare(handle: *const Handle, sql: *const u8, length: i32) -> Return {
    unsafe {
        on_statement(handle, |statement| {
            statement.cursor = None;
            let sql = get_text(sql, length).unwrap_or_default();
            let mut reply = statement.link.call(Request::new(Kind::Prepare, statement.id).text(&sql))?;
            statement.markers = reply.number() as u16;
            statement.columns = Column::read_all(&mut reply);
            Ok(SUCCESS)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLExecute(handle: *const Handle) -> Return {
    unsafe { on_statement(handle, |statement| statement.execute(None)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLExecDirect(handle: *const Handle, sql: *const u8, length: i32) -> Return {
    unsafe {
        on_statement(handle, |statement| {
            let sql = get_text(sql, length).unwrap_or_default();
            statement.markers = count_markers(&sql);
            statement.execute(Some(&sql))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLNumParams(handle: *const Handle, count: *mut i16) -> Return {
    unsafe {
        on_statement(handle, |statement| {
            put(count, statement.markers as i16);
            Ok(SUCCESS)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLRowCount(handle: *const Handle, count: *mut Len) -> Return {
    unsafe {
        on_statement(handle, |statement| {
            put(count, statement.row_count as Len);
            Ok(SUCCESS)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLMoreResults(handle: *const Handle) -> Return {
    unsafe {
        on_statement(handle, |statement| {
            statement.close();
            Ok(NO_DATA)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLCloseCursor(handle: *const Handle) -> Return {
    unsafe {
        on_statement(handle, |statement| {
            statement.close();
            Ok(SUCCESS)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLFreeStmt(handle: *const Handle, option: u16) -> Return {
    const CLOSE: u16 = 0;
    const UNBIND: u16 = 2;
    const RESET_PARAMS: u16 = 3;
    unsafe {
        on_statement(handle, |statement| {
            match option {
                CLOSE => statement.close(),
                UNBIND => statement.outputs.buffers.clear(),
                RESET_PARAMS => statement.parameters.buffers.clear(),
                _ => return Err(Diagnostic::new("HY092", "Option type out of range.")),
            }
            Ok(SUCCESS)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLSetStmtAttr(handle: *const Handle, attribute: i32, value: Pointer, _: i32) -> Return {
    const QUERY_TIMEOUT: i32 = 0;
    const NOSCAN: i32 = 2;
    const ROW_BIND_TYPE: i32 = 5;
    const PARAM_BIND_TYPE: i32 = 18;
    const PARAM_STATUS_PTR: i32 = 20;
    const PARAMS_PROCESSED_PTR: i32 = 21;
    const PARAMSET_SIZE: i32 = 22;
    const ROW_STATUS_PTR: i32 = 25;
    const ROWS_FETCHED_PTR: i32 = 26;
    const ROW_ARRAY_SIZE: i32 = 27;

    let number = value.addr();
    unsafe {
        on_statement(handle, |statement| {
            match attribute {
                PARAMSET_SIZE | ROW_ARRAY_SIZE if number == 0 => {
                    return Err(Diagnostic::new("HY024", "Invalid attribute value."));
                }
                QUERY_TIMEOUT => statement.timeout = number as i32,
                NOSCAN => {}
                PARAM_BIND_TYPE => statement.parameters.row_size = number,
                PARAM_STATUS_PTR => statement.parameters.statuses = value.cast(),
                PARAMS_PROCESSED_PTR => statement.parameters.rows_done = value.cast(),
                PARAMSET_SIZE => statement.parameters.rows = number,
                ROW_BIND_TYPE => statement.outputs.row_size = number,
                ROW_STATUS_PTR => statement.outputs.statuses = value.cast(),
                ROWS_FETCHED_PTR => statement.outputs.rows_done = value.cast(),
                ROW_ARRAY_SIZE => statement.outputs.rows = number,
                _ => return Err(Diagnostic::unsupported(format_args!("statement attribute {attribute}"))),
            }
            Ok(SUCCESS)
        })
    }
}
