//! Plain data that every engine shares. Nothing here does I/O.

mod batch;
mod fit;
mod name;
mod position;
mod record;
mod snapshot;
mod table;
mod value;

pub use batch::{Batch, Cell, Operation};
pub use fit::{HAS_NUL, Misfit, NOT_FINITE, ZERO_DATE, exact_float, fit};
pub use name::{NamePart, TableName, parse_name, quote, short_hash, shorten};
pub use position::Position;
pub use record::Record;
pub use snapshot::Snapshot;
pub use table::{Column, Encoding, Field, Form, Index, Kind, Reactions, Table};
pub use value::{FromValue, Row, Value};
