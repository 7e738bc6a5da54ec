//! Errors and warnings, and the functions that report them.

use crate::abi::{INVALID_HANDLE, NO_DATA, Pointer, Return, SUCCESS, put, put_text};
use crate::handles::{Handle, lock};

pub type Result<T> = std::result::Result<T, Diagnostic>;

#[derive(Clone)]
pub struct Diagnostic {
    pub state: String,
    pub code: i32,
    pub message: String,
    /// How many rows of parameters were started. The last of them failed.
    pub rows_started: usize,
}

impl Diagnostic {
    /// One that the driver raises itself.
    pub fn new(state: &str, text: impl std::fmt::Display) -> Self {
        let message = format!("[IBM][CLI Driver] {text}  SQLSTATE={state}");
        Self { state: state.into(), code: -99999, message, rows_started: 0 }
    }

    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::new("HYC00", format_args!("The test driver does not support {what}."))
    }

    pub fn truncated() -> Self {
        Self::new("01004", "Data truncated.")
    }

    pub fn communication(state: &str, cause: impl std::fmt::Display) -> Self {
        Self { code: -30081, ..Self::new(state, format_args!("SQL30081N  A communication error: {cause}.")) }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLGetDiagRec(
    _kind: i16,
    handle: *const Handle,
    number: i16,
    state: Pointer,
    code: *mut i32,
    message: Pointer,
    capacity: i16,
    length: *mut i16,
) -> Return {
    let Some(handle) = (unsafe { handle.as_ref() }) else { return INVALID_HANDLE };
    let Some(record) = lock(&handle.diagnostic).clone().filter(|_| number == 1) else { return NO_DATA };
    unsafe {
        put_text(&record.state, state, 6, std::ptr::null_mut());
        put(code, record.code);
        put_text(&record.message, message, capacity, length)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLGetDiagField(
    _kind: i16,
    handle: *const Handle,
    number: i16,
    field: i16,
    value: Pointer,
    capacity: i16,
    length: *mut i16,
) -> Return {
    const NUMBER: i16 = 2;
    const SQLSTATE: i16 = 4;
    const NATIVE: i16 = 5;
    const MESSAGE_TEXT: i16 = 6;

    let Some(handle) = (unsafe { handle.as_ref() }) else { return INVALID_HANDLE };
    let record = lock(&handle.diagnostic).clone();
    unsafe {
        match (field, number, record) {
            (NUMBER, _, record) => put(value.cast(), i32::from(record.is_some())),
            (NATIVE, 1, Some(record)) => put(value.cast(), record.code),
            (SQLSTATE, 1, Some(record)) => return put_text(&record.state, value, capacity, length),
            (MESSAGE_TEXT, 1, Some(record)) => return put_text(&record.message, value, capacity, length),
            _ => return NO_DATA,
        }
    }
    SUCCESS
}
