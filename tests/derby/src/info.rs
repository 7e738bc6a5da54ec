//! What the driver says about itself and its server.

use crate::abi::{Pointer, Return, SUCCESS, put, put_text};
use crate::connection::Connection;
use crate::diagnostics::Diagnostic;
use crate::handles::{Handle, on_connection};

enum Info<'a> {
    Text(&'a str),
    Short(u16),
    Long(u32),
}

fn info(connection: &Connection, kind: u16) -> Option<Info<'_>> {
    use Info::{Long, Short, Text};
    Some(match kind {
        1 => Short(0),                        // MAX_CONCURRENT_ACTIVITIES: no limit
        2 | 16 => Text(&connection.database), // DATA_SOURCE_NAME, DATABASE_NAME
        6 => Text("libcapply_derby.so"),      // DRIVER_NAME
        7 | 18 => Text("11.05.0900"),         // DRIVER_VER, DBMS_VER
        13 => Text("DB2"),                    // SERVER_NAME
        14 => Text("\\"),                     // SEARCH_PATTERN_ESCAPE
        17 => Text("DB2/DERBY"),              // DBMS_NAME
        23 => Short(2),                       // CURSOR_COMMIT_BEHAVIOR: preserve
        24 => Short(1),                       // CURSOR_ROLLBACK_BEHAVIOR: close
        25 | 10003 => Text("N"),              // DATA_SOURCE_READ_ONLY, CATALOG_NAME
        26 => Long(2),                        // DEFAULT_TXN_ISOLATION: read committed
        28 => Short(1),                       // IDENTIFIER_CASE: upper
        29 => Text("\""),                     // IDENTIFIER_QUOTE_CHAR
        30..=32 | 35 | 10005 => Short(128),   // MAX_{COLUMN,CURSOR,SCHEMA,TABLE}_NAME_LEN, MAX_IDENTIFIER_LEN
        34 => Short(0),                       // MAX_CATALOG_NAME_LEN
        46 => Short(2),                       // TXN_CAPABLE: DDL too
        47 => Text(&connection.user),         // USER_NAME
        72 => Long(0b1111),                   // TXN_ISOLATION_OPTION: all four
        77 => Text("03.80"),                  // DRIVER_ODBC_VER
        81 => Long(0b0011),                   // GETDATA_EXTENSIONS: any column, any order, but not in a block
        91 => Long(0b11111),                  // SCHEMA_USAGE: everywhere
        92 => Long(0),                        // CATALOG_USAGE
        93 => Short(3),                       // QUOTED_IDENTIFIER_CASE: sensitive
        101 => Short(1012),                   // MAX_COLUMNS_IN_TABLE
        153 => Long(2),                       // PARAM_ARRAY_ROW_COUNTS: one sum
        10000 => Text("1995"),                // XOPEN_CLI_YEAR
        _ => return None,
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLGetInfo(
    handle: *const Handle,
    kind: u16,
    value: Pointer,
    capacity: i16,
    length: *mut i16,
) -> Return {
    unsafe {
        on_connection(handle, |connection| {
            match info(connection, kind).ok_or_else(|| Diagnostic::unsupported(format_args!("information {kind}")))? {
                Info::Text(text) => return Ok(put_text(text, value, capacity, length)),
                Info::Short(number) => {
                    put(value.cast(), number);
                    put(length, 2);
                }
                Info::Long(number) => {
                    put(value.cast(), number);
                    put(length, 4);
                }
            }
            Ok(SUCCESS)
        })
    }
}
