//! The three kinds of handle, and what every call on one does first and last.

use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::abi::{ERROR, INVALID_HANDLE, Pointer, Return, SUCCESS, SUCCESS_WITH_INFO, put};
use crate::connection::Connection;
use crate::diagnostics::{Diagnostic, Result};
use crate::statement::Statement;
use crate::wire::{Kind, Link, Request};

pub struct Handle {
    pub diagnostic: Mutex<Option<Diagnostic>>,
    body: Body,
}

enum Body {
    Environment,
    Connection(Mutex<Connection>),
    /// The link and the number are also outside the lock, so that another thread can cancel.
    Statement(Arc<Link>, i32, Box<Mutex<Statement>>),
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

unsafe fn call(handle: *const Handle, work: impl FnOnce(&Body) -> Result<Return>) -> Return {
    let Some(handle) = (unsafe { handle.as_ref() }) else { return INVALID_HANDLE };
    let (code, diagnostic) = match work(&handle.body) {
        // The only warning that this driver gives.
        Ok(SUCCESS_WITH_INFO) => (SUCCESS_WITH_INFO, Some(Diagnostic::truncated())),
        Ok(code) => (code, None),
        Err(error) => (ERROR, Some(error)),
    };
    *lock(&handle.diagnostic) = diagnostic;
    code
}

pub unsafe fn on_connection(handle: *const Handle, work: impl FnOnce(&mut Connection) -> Result<Return>) -> Return {
    unsafe {
        call(handle, |body| match body {
            Body::Connection(connection) => work(&mut lock(connection)),
            _ => Ok(INVALID_HANDLE),
        })
    }
}

pub unsafe fn on_statement(handle: *const Handle, work: impl FnOnce(&mut Statement) -> Result<Return>) -> Return {
    unsafe {
        call(handle, |body| match body {
            Body::Statement(_, _, statement) => work(&mut lock(statement)),
            _ => Ok(INVALID_HANDLE),
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLAllocHandle(kind: i16, parent: *const Handle, out: *mut *mut Handle) -> Return {
    static NEXT_STATEMENT: AtomicI32 = AtomicI32::new(1);
    let give = |body| {
        unsafe { put(out, Box::into_raw(Box::new(Handle { diagnostic: Mutex::default(), body }))) };
        SUCCESS
    };
    match kind {
        1 => give(Body::Environment),
        2 => give(Body::Connection(Mutex::default())),
        3 => unsafe {
            on_connection(parent, |connection| {
                let (link, id) = (connection.link()?, NEXT_STATEMENT.fetch_add(1, Ordering::Relaxed));
                Ok(give(Body::Statement(link.clone(), id, Box::new(Mutex::new(Statement::new(link.clone(), id))))))
            })
        },
        _ => unsafe { call(parent, |_| Err(Diagnostic::unsupported("descriptors"))) },
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLFreeHandle(_kind: i16, handle: *mut Handle) -> Return {
    if handle.is_null() {
        return INVALID_HANDLE;
    }
    drop(unsafe { Box::from_raw(handle) });
    SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLSetEnvAttr(handle: *const Handle, _attribute: i32, _value: Pointer, _: i32) -> Return {
    unsafe { call(handle, |_| Ok(SUCCESS)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLCancel(handle: *const Handle) -> Return {
    let Some(Handle { body: Body::Statement(link, id, _), .. }) = (unsafe { handle.as_ref() }) else {
        return INVALID_HANDLE;
    };
    if link.send(Request::new(Kind::Cancel, *id)).is_ok() { SUCCESS } else { ERROR }
}
