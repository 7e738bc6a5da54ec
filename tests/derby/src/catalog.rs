//! The catalog functions, which the host answers. Db2 has no catalogs, so those arguments are ignored.

use crate::abi::{Return, get_text};
use crate::handles::{Handle, on_statement};
use crate::wire::{Kind, Request};

unsafe fn ask(handle: *const Handle, function: &str, names: &[(*const u8, i16)]) -> Return {
    unsafe {
        on_statement(handle, |statement| {
            statement.cursor = None;
            let mut request = Request::new(Kind::Catalog, statement.id).text(function).number(names.len() as i32);
            for &(name, length) in names {
                // odbc-api passes an empty name where it means none.
                let name = get_text(name, length.into()).filter(|name| !name.is_empty());
                request = request.bytes(name.as_deref().map(str::as_bytes));
            }
            let reply = statement.link.call(request)?;
            Ok(statement.open(reply))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLTables(
    handle: *const Handle,
    _catalog: *const u8,
    _catalog_length: i16,
    schema: *const u8,
    schema_length: i16,
    table: *const u8,
    table_length: i16,
    types: *const u8,
    types_length: i16,
) -> Return {
    unsafe { ask(handle, "tables", &[(schema, schema_length), (table, table_length), (types, types_length)]) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLColumns(
    handle: *const Handle,
    _catalog: *const u8,
    _catalog_length: i16,
    schema: *const u8,
    schema_length: i16,
    table: *const u8,
    table_length: i16,
    column: *const u8,
    column_length: i16,
) -> Return {
    unsafe { ask(handle, "columns", &[(schema, schema_length), (table, table_length), (column, column_length)]) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLPrimaryKeys(
    handle: *const Handle,
    _catalog: *const u8,
    _catalog_length: i16,
    schema: *const u8,
    schema_length: i16,
    table: *const u8,
    table_length: i16,
) -> Return {
    unsafe { ask(handle, "primary keys", &[(schema, schema_length), (table, table_length)]) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLStatistics(
    handle: *const Handle,
    _catalog: *const u8,
    _catalog_length: i16,
    schema: *const u8,
    schema_length: i16,
    table: *const u8,
    table_length: i16,
    which: u16,
    _accuracy: u16,
) -> Return {
    const INDEX_UNIQUE: u16 = 0;
    let function = if which == INDEX_UNIQUE { "unique indexes" } else { "indexes" };
    unsafe { ask(handle, function, &[(schema, schema_length), (table, table_length)]) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLForeignKeys(
    handle: *const Handle,
    _parent_catalog: *const u8,
    _parent_catalog_length: i16,
    parent_schema: *const u8,
    parent_schema_length: i16,
    parent: *const u8,
    parent_length: i16,
    _child_catalog: *const u8,
    _child_catalog_length: i16,
    child_schema: *const u8,
    child_schema_length: i16,
    child: *const u8,
    child_length: i16,
) -> Return {
    unsafe {
        ask(
            handle,
            "foreign keys",
            &[
                (parent_schema, parent_schema_length),
                (parent, parent_length),
                (child_schema, child_schema_length),
                (child, child_length),
            ],
        )
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn SQLGetTypeInfo(handle: *const Handle, sql_type: i16) -> Return {
    let code = sql_type.to_string();
    unsafe { ask(handle, "types", &[(code.as_ptr(), code.len() as i16)]) }
}
