//! Builds the rows of one CD table, or of IBMSNAP_UOW.

use capply_sql::Result;
use capply_sql::control::Schema;
use capply_sql::control::registration::Registration;
use capply_sql::control::shape::{COMMITSEQ, own_column};
use capply_sql::data::{Batch, Cell, Encoding, Field, Kind, Operation, Position, Value};
use capply_sql::engine::{Destination, Dialect, Session};
use jiff::Timestamp;

pub struct Rows {
    pub into: Destination,
    pub batch: Batch,
    dialect: &'static dyn Dialect,
}

impl Rows {
    fn new(into: Destination, dialect: &'static dyn Dialect) -> Self {
        Self { batch: Batch::new(into.fields.len()), into, dialect }
    }

    #[inline]
    fn push_own(&mut self, field: usize, value: &Value<'_>) {
        self.dialect
            .encode(value, &self.into.fields[field], &mut self.batch)
            .expect("our own values fit our own columns");
    }

    pub fn for_units_of_work(schema: &Schema, encoding: Encoding) -> Self {
        let columns = [("IBMSNAP_UOWID", Kind::Bytes), (COMMITSEQ, Kind::Bytes), ("IBMSNAP_LOGMARKER", Kind::Any)];
        let fields = columns.map(|(name, kind)| Field { column: own_column(name, kind, schema.dialect()), encoding });
        Self::new(Destination::append_only(schema.table("IBMSNAP_UOW"), fields.into()), schema.dialect())
    }

    pub fn push_unit_of_work(&mut self, id: u64, position: Position, time: Timestamp) {
        self.push_own(0, &Value::Bytes(u128::from(id).to_be_bytes()[6..].into()));
        self.push_own(1, &Value::Bytes(position.to_bytes()[..].into()));
        self.push_own(2, &Value::Time(time));
    }
}

pub struct ChangeRows {
    pub rows: Rows,
    after_images: usize,
    /// The after-image that each before-image belongs to.
    before_images: Vec<usize>,
    /// The last transaction that has a row here.
    pub newest: Position,
}

impl ChangeRows {
    /// `None` if the CD table is not as it was made.
    pub fn open(db: &mut dyn Session, source: &Registration, encoding: Encoding) -> Result<Option<Self>> {
        let shape = &source.shape;
        let before_images: Vec<_> =
            shape.logged().enumerate().filter(|(_, name)| shape.has_before_image(name)).map(|(at, _)| at).collect();
        let after_images = shape.logged().count();
        let table = db
            .describe_one(&source.cd_table)?
            .filter(|table| table.columns.len() == after_images + before_images.len() + 4);
        let Some(table) = table else { return Ok(None) };
        let fields = table.columns.into_iter().map(|column| Field { column, encoding }).collect();
        let rows = Rows::new(Destination::append_only(table.name, fields), db.dialect());
        Ok(Some(Self { rows, after_images, before_images, newest: Position::ZERO }))
    }

    /// `new` and `old` give the cell of each logged column. A delete's values go into the after-images, as IBM has it.
    #[inline]
    pub fn push<'a>(
        &mut self,
        (commit, intent): (Position, Position),
        operation: Operation,
        new: impl Fn(usize) -> Cell<'a>,
        old: impl Fn(usize) -> Cell<'a>,
    ) {
        self.newest = commit;
        let rows = &mut self.rows;
        rows.push_own(0, &Value::Bytes(commit.to_bytes()[..].into()));
        rows.push_own(1, &Value::Bytes(intent.to_bytes()[..].into()));
        rows.push_own(2, &Value::Text(operation.code().into()));
        let mut unsent = Vec::new();
        for column in 0..self.after_images {
            let cell = match operation {
                Operation::Insert | Operation::Update => new(column),
                Operation::Delete => old(column),
                Operation::Truncate => Cell::Null,
            };
            rows.batch.push(match cell {
                Cell::Unsent if matches!(old(column), Cell::Value(_)) => old(column),
                Cell::Unsent => {
                    unsent.resize(column / 8 + 1, 0_u8);
                    unsent[column / 8] |= 1 << (column % 8);
                    Cell::Null
                }
                cell => cell,
            });
        }
        for &column in &self.before_images {
            rows.batch.push(if operation == Operation::Update { old(column) } else { Cell::Null });
        }
        if unsent.is_empty() {
            rows.batch.push(Cell::Null);
        } else {
            rows.push_own(rows.into.fields.len() - 1, &Value::Bytes(unsent.into()));
        }
    }
}
