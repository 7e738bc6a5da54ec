//! ODBC calls with lengths of either width. odbc-api's own buffers assume 8 bytes.

use std::ptr::null_mut;

use capply_tests::database::Database;
use capply_tests::db2::connection_string;
use odbc_api::ConnectionOptions;
use odbc_api::handles::{AsStatementRef, Record, Statement as _};
use odbc_api::sys::{self, CDataType, HStmt, ParamType, Pointer, SqlDataType, SqlReturn, StatementAttribute};

use crate::Len;

pub type Connection = odbc_api::Connection<'static>;

pub fn open(text: &str) -> Result<Connection, odbc_api::Error> {
    odbc_api::environment()?.connect_with_connection_string(text, ConnectionOptions::default())
}

pub fn connect<L: Len>(database: &Database) -> Connection {
    open(&connection_string(&database.db2().url_with(L::WIDTH))).unwrap()
}

/// An array of values for a parameter or a column.
pub struct Array<L> {
    kind: CDataType,
    size: usize,
    data: Vec<u8>,
    /// One more than there are rows, to catch a write past the end.
    lengths: Vec<L>,
}

const GUARD: i32 = 0x5A5A_5A5A;

impl<L: Len> Array<L> {
    pub fn new(kind: CDataType, size: usize, rows: usize) -> Self {
        Self { kind, size, data: vec![0x5A; size * rows], lengths: vec![GUARD.into(); rows + 1] }
    }

    pub fn of(kind: CDataType, values: &[Option<impl AsRef<[u8]>>]) -> Self {
        let size = values.iter().flatten().map(|value| value.as_ref().len()).max().unwrap_or(0).max(1);
        let mut array = Self::new(kind, size, values.len());
        for (at, value) in values.iter().enumerate() {
            let bytes = value.as_ref().map_or(&[][..], AsRef::as_ref);
            array.data[at * size..][..bytes.len()].copy_from_slice(bytes);
            array.lengths[at] = if value.is_some() { bytes.len() as i32 } else { -1 }.into();
        }
        array
    }

    pub fn length(&self, row: usize) -> i64 {
        assert_eq!(self.lengths[self.lengths.len() - 1].into(), i64::from(GUARD));
        self.lengths[row].into()
    }

    pub fn get(&self, row: usize) -> Option<&[u8]> {
        let length = usize::try_from(self.length(row)).ok()?;
        Some(&self.data[row * self.size..][..length.min(self.size)])
    }

    fn parts(&mut self) -> (Pointer, isize, *mut isize) {
        (self.data.as_mut_ptr().cast(), self.size as isize, self.lengths.as_mut_ptr().cast())
    }
}

pub struct Statement<'a> {
    owner: odbc_api::Preallocated<odbc_api::handles::StatementImpl<'a>>,
    pub handle: HStmt,
}

impl<'a> Statement<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        let mut owner = connection.preallocate().unwrap();
        Self { handle: owner.as_stmt_ref().as_sys(), owner }
    }

    pub fn execute(&mut self, sql: &str) -> SqlReturn {
        unsafe { sys::SQLExecDirect(self.handle, sql.as_ptr(), sql.len() as i32) }
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        let code = self.execute(sql);
        self.check(code);
    }

    #[track_caller]
    pub fn check(&mut self, code: SqlReturn) {
        assert_eq!(code, SqlReturn::SUCCESS, "{}", self.record());
    }

    pub fn fetch(&mut self) -> SqlReturn {
        unsafe { sys::SQLFetch(self.handle) }
    }

    /// The SQLSTATE and SQLCODE of the last call.
    pub fn state(&mut self) -> String {
        let record = self.record();
        format!("{} {}", record.state.as_str(), record.native_error)
    }

    fn record(&mut self) -> Record {
        let mut record = Record::with_capacity(512);
        record.fill_from(&self.owner.as_stmt_ref(), 1);
        record
    }

    pub fn set(&mut self, attribute: StatementAttribute, value: usize) {
        let code = unsafe { sys::SQLSetStmtAttr(self.handle, attribute, value as Pointer, 0) };
        self.check(code);
    }

    /// The array must stay until the last execution.
    pub fn bind_parameter<L: Len>(&mut self, number: u16, array: &mut Array<L>) {
        let (data, size, lengths) = array.parts();
        let (input, text) = (ParamType::Input, SqlDataType::VARCHAR);
        let code =
            unsafe { sys::SQLBindParameter(self.handle, number, input, array.kind, text, 1, 0, data, size, lengths) };
        self.check(code);
    }

    /// The array must stay until the last fetch.
    pub fn bind_column<L: Len>(&mut self, number: u16, array: &mut Array<L>) {
        let (data, size, lengths) = array.parts();
        let code = unsafe { sys::SQLBindCol(self.handle, number, array.kind, data, size, lengths) };
        self.check(code);
    }

    pub fn get_data<L: Len>(&mut self, number: u16, array: &mut Array<L>) -> SqlReturn {
        let (data, size, lengths) = array.parts();
        unsafe { sys::SQLGetData(self.handle, number, array.kind, data, size, lengths) }
    }

    /// The rest of the result, each row as text with `|` between its values.
    pub fn lines<L: Len>(&mut self) -> Vec<String> {
        let mut width = 0;
        assert_eq!(unsafe { sys::SQLNumResultCols(self.handle, &mut width) }, SqlReturn::SUCCESS);
        let mut lines = Vec::new();
        let mut value = Array::<L>::new(CDataType::Char, 1000, 1);
        while width > 0 && self.fetch() == SqlReturn::SUCCESS {
            let cell = |number| {
                let code = self.get_data(number, &mut value);
                self.check(code);
                value.get(0).map_or("NULL".into(), |bytes| String::from_utf8_lossy(bytes).into_owned())
            };
            lines.push((1..=width as u16).map(cell).collect::<Vec<_>>().join("|"));
        }
        let code = unsafe { sys::SQLFreeStmt(self.handle, sys::FreeStmtOption::Close) };
        self.check(code);
        lines
    }

    /// The name, type, size and digits of a column.
    pub fn describe<L: Len>(&mut self, number: u16) -> String {
        let (mut name, mut length, mut kind, mut digits) = ([0; 64], 0, SqlDataType(0), 0);
        let mut size = Array::<L>::new(CDataType::Char, 0, 1);
        let (text, place) = (name.as_mut_ptr(), size.parts().2.cast());
        let code = unsafe {
            sys::SQLDescribeCol(self.handle, number, text, 64, &mut length, &mut kind, place, &mut digits, null_mut())
        };
        self.check(code);
        format!("{} {} {} {digits}", String::from_utf8_lossy(&name[..length as usize]), kind.0, size.length(0))
    }

    pub fn row_count<L: Len>(&mut self) -> i64 {
        let mut count = Array::<L>::new(CDataType::Char, 0, 1);
        let code = unsafe { sys::SQLRowCount(self.handle, count.parts().2) };
        self.check(code);
        count.length(0)
    }

    /// Has the driver write a counter into the first length of `array`.
    pub fn count_into<L: Len>(&mut self, attribute: StatementAttribute, array: &mut Array<L>) {
        self.set(attribute, array.parts().2 as usize);
    }
}

/// Runs statements that have semicolons between them, untranslated, and gives the rows of the last.
#[track_caller]
pub fn lines<L: Len>(connection: &Connection, script: &str) -> Vec<String> {
    let mut last = Vec::new();
    for sql in script.split(';') {
        let mut statement = Statement::new(connection);
        statement.run(sql);
        last = statement.lines::<L>();
    }
    last
}

/// The SQLSTATE and SQLCODE of a statement that must fail.
#[track_caller]
pub fn failure(connection: &Connection, sql: &str) -> String {
    let mut statement = Statement::new(connection);
    assert_eq!(statement.execute(sql), SqlReturn::ERROR, "{sql}");
    statement.state()
}
