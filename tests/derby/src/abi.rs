//! ODBC's C types and codes, and access to the caller's memory, which need not be aligned.

use std::ffi::{CStr, c_void};

#[cfg(not(feature = "four-byte-lengths"))]
mod width {
    pub type Len = isize;
    pub type ULen = usize;
}
#[cfg(feature = "four-byte-lengths")]
mod width {
    pub type Len = i32;
    pub type ULen = u32;
}
pub use width::{Len, ULen};

pub type Pointer = *mut c_void;
pub type Return = i16;

pub const SUCCESS: Return = 0;
pub const SUCCESS_WITH_INFO: Return = 1;
pub const NO_DATA: Return = 100;
pub const ERROR: Return = -1;
pub const INVALID_HANDLE: Return = -2;

pub const NULL_DATA: Len = -1;
pub const NULL_TERMINATED: Len = -3;

/// The types of a caller's buffers.
pub mod c {
    pub const CHAR: i16 = 1;
    pub const WCHAR: i16 = -8;
    pub const BINARY: i16 = -2;
    pub const BIT: i16 = -7;
    pub const SHORT: i16 = 5;
    pub const SSHORT: i16 = -15;
    pub const LONG: i16 = 4;
    pub const SLONG: i16 = -16;
    pub const SBIGINT: i16 = -25;
    pub const FLOAT: i16 = 7;
    pub const DOUBLE: i16 = 8;

    pub fn fixed_size(kind: i16) -> Option<usize> {
        match kind {
            BIT => Some(1),
            SHORT | SSHORT => Some(2),
            LONG | SLONG | FLOAT => Some(4),
            SBIGINT | DOUBLE => Some(8),
            _ => None,
        }
    }
}

/// A buffer for a parameter or a column, or the first of an array of them.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub kind: i16,
    pub data: Pointer,
    pub capacity: usize,
    pub indicator: *mut Len,
}

impl Buffer {
    pub fn new(kind: i16, data: Pointer, capacity: Len, indicator: *mut Len) -> Self {
        Self { kind, data, capacity: c::fixed_size(kind).unwrap_or(capacity.max(0) as usize), indicator }
    }

    /// `row_size` is 0 where each column has its own array.
    pub fn at(self, row: usize, row_size: usize) -> Self {
        fn step<T>(pointer: *mut T, bytes: usize) -> *mut T {
            if pointer.is_null() { pointer } else { pointer.wrapping_byte_add(bytes) }
        }
        let (data, indicator) = if row_size == 0 { (self.capacity, size_of::<Len>()) } else { (row_size, row_size) };
        Self { data: step(self.data, row * data), indicator: step(self.indicator, row * indicator), ..self }
    }
}

/// Does nothing for a null pointer.
pub unsafe fn put<T>(place: *mut T, value: T) {
    if !place.is_null() {
        unsafe { place.write_unaligned(value) }
    }
}

/// A negative length means that the text ends with a NUL.
pub unsafe fn get_text(text: *const u8, length: i32) -> Option<String> {
    if text.is_null() {
        return None;
    }
    let bytes = match usize::try_from(length) {
        Ok(length) => unsafe { std::slice::from_raw_parts(text, length) },
        Err(_) => unsafe { CStr::from_ptr(text.cast()) }.to_bytes(),
    };
    Some(String::from_utf8_lossy(bytes).into())
}

/// Writes what fits, a NUL, and the full length.
pub unsafe fn put_text(text: &str, place: Pointer, capacity: i16, length: *mut i16) -> Return {
    unsafe { put(length, text.len().min(i16::MAX as usize) as i16) };
    if place.is_null() {
        return SUCCESS;
    }
    let Ok(room) = usize::try_from(capacity - 1) else { return SUCCESS_WITH_INFO };
    let count = text.len().min(room);
    unsafe {
        place.cast::<u8>().copy_from(text.as_ptr(), count);
        place.cast::<u8>().add(count).write(0);
    }
    if count < text.len() { SUCCESS_WITH_INFO } else { SUCCESS }
}
