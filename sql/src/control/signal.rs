//! IBMSNAP_SIGNAL: requests that Capture meets in commit order.

use super::Schema;
use crate::data::{Position, Value};
use crate::engine::{Session, Sql};
use crate::{Result, sql};

/// The subtype of the signals by which capply marks a moment in the source's history.
const MARKER: &str = "CAPPLY_MARKER";

#[derive(Clone, Debug)]
pub struct Signal {
    /// As the engine stores it: with the rest, it finds the row again.
    pub time: Value<'static>,
    pub kind: String,
    pub subtype: String,
    pub input: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    CapStart,
    CapStop,
    Stop,
    Marker,
    /// A user's own, or a command that Capture does not know.
    Other,
}

impl Signal {
    pub fn request(&self) -> Request {
        let word = |text: &str| text.trim().to_ascii_uppercase();
        match (&word(&self.kind)[..], &word(&self.subtype)[..]) {
            ("CMD", "CAPSTART") => Request::CapStart,
            ("CMD", "CAPSTOP") => Request::CapStop,
            ("CMD", "STOP") => Request::Stop,
            ("CMD", MARKER) => Request::Marker,
            _ => Request::Other,
        }
    }

    pub fn acknowledge(&self, schema: &Schema, position: Position) -> Sql {
        let state = if matches!(self.request(), Request::Stop | Request::Other) { "R" } else { "C" };
        let update = "UPDATE ASN.IBMSNAP_SIGNAL SET SIGNAL_STATE = ?, SIGNAL_LSN = ?
                      WHERE SIGNAL_TIME = ? AND SIGNAL_TYPE = ? AND coalesce(SIGNAL_SUBTYPE, '') = ?
                        AND coalesce(SIGNAL_INPUT_IN, '') = ? AND SIGNAL_STATE = 'P'";
        sql!(schema.sql(update), state, position, self.time.clone(), &self.kind, &self.subtype, &self.input)
    }
}

pub fn send(schema: &Schema, kind: &str, subtype: &str, input: &str) -> Sql {
    let insert = "INSERT INTO ASN.IBMSNAP_SIGNAL (SIGNAL_TYPE, SIGNAL_SUBTYPE, SIGNAL_INPUT_IN) VALUES (?, ?, ?)";
    sql!(schema.sql(insert), kind, subtype, input)
}

pub fn marker(schema: &Schema, name: &str) -> Sql {
    send(schema, "CMD", MARKER, name)
}

/// A moment in the source's history: everything that committed before it has an earlier position.
pub struct Marker(String);

impl Marker {
    pub fn place(db: &mut dyn Session, schema: &Schema) -> Result<Self> {
        let name = format!("{:016x}", fastrand::u64(..));
        db.execute(marker(schema, &name))?;
        Ok(Self(name))
    }

    /// `None` until Capture has come this far.
    pub fn position(&self, db: &mut dyn Session, schema: &Schema) -> Result<Option<Position>> {
        db.value(sql!(schema.sql("SELECT SIGNAL_LSN FROM ASN.IBMSNAP_SIGNAL WHERE SIGNAL_INPUT_IN = ?"), &self.0))
    }
}
