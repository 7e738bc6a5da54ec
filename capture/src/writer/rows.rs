//! Builds the rows of one CD table, or of IBMSNAP_UOW.

use capply_sql::control::Schema;
use capply_sql::control::registration::Registration;

use capply_sql::data::{Batch, Cell, Encoding, Field, Operation, Position, Table, Value};
use capply_sql::engine::{Destination, Dialect, Session, Sql};
use capply_sql::{Error, Result, sql};
use jiff::Timestamp;

pub struct Rows {
    pub into: Destination,
    pub batch: Batch,
    dialect: &'static dyn Dialect,
}

impl Rows {
    fn new(table: Table, columns: usize, encoding: Encoding, dialect: &'static dyn Dialect) -> Self {
        let fields = table.columns.into_iter().take(columns).map(|column| Field { column, encoding }).collect();
        Self { batch: Batch::new(columns), into: Destination::append_only(table.name, fields), dialect }
    }

    #[inline]
    fn push_own(&mut self, field: usize, value: &Value<'_>) {
        self.dialect
            .encode(value, &self.into.fields[field], &mut self.batch)
            .expect("our own values fit our own columns");
    }

    /// The columns after the id, the position and the time keep their defaults.
    pub fn for_units_of_work(db: &mut dyn Session, schema: &Schema, encoding: Encoding) -> Result<Self> {
        let table = db
            .describe_one(&schema.table("IBMSNAP_UOW"))?
            .ok_or_else(|| Error::unexpected("absence of IBMSNAP_UOW"))?;
        Ok(Self::new(table, 3, encoding, db.dialect()))
    }

    pub fn push_unit_of_work(&mut self, id: u64, position: Position, time: Timestamp) {
        self.push_own(0, &unit_id(id));
        self.push_own(1, &Value::Bytes(position.to_bytes()[..].into()));
        self.push_own(2, &Value::Time(time));
    }
}

fn unit_id(id: u64) -> Value<'static> {
    Value::Bytes(u128::from(id).to_be_bytes()[6..].to_vec().into())
}

/// `set` is a qualifier and a name.
pub fn applied_unit_of_work(schema: &Schema, (id, position, time): (u64, Position, Timestamp), set: &str) -> Sql {
    let insert = "INSERT INTO ASN.IBMSNAP_UOW (IBMSNAP_UOWID, IBMSNAP_COMMITSEQ, IBMSNAP_LOGMARKER, IBMSNAP_APPLY_QUAL, IBMSNAP_AUTHTKN) \
VALUES (?, ?, ?, ?, ?)";
    let (qualifier, name) = set.split_once(' ').unwrap_or((set, ""));
    sql!(schema.sql(insert), unit_id(id), position, time, qualifier, name)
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
        let (after_images, dialect) = (shape.logged().count(), db.dialect());
        let Some(mut table) = db.describe_one(&source.cd_table)? else { return Ok(None) };
        // Columns that were added later follow the others.
        let names = shape.cd_names(&source.prefix, dialect);
        let Some(columns) = names.iter().map(|name| table.column(name).cloned()).collect() else { return Ok(None) };
        table.columns = columns;
        let rows = Rows::new(table, names.len(), encoding, dialect);
        Ok(Some(Self { rows, after_images, before_images, newest: Position::ZERO }))
    }

    /// Whether it lacks before-images that the registration has gained, and can be replaced.
    pub fn is_outdated(&self, source: &Registration) -> bool {
        self.rows.batch.is_empty() && source.shape.before_images && self.before_images.len() < self.after_images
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
