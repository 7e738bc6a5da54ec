//! IBMSNAP_SIGNAL: requests that Capture meets in commit order.

use super::Schema;
use super::shape::Logging;
use crate::data::{Position, Value};
use crate::engine::{Session, Sql};
use crate::{Result, sql};

/// The subtype of the signals by which capply marks a moment in the source's history.
const MARKER: &str = "CAPPLY_MARKER";
/// Marks a transaction as an Apply's, as IBM's does. The input is its qualifier and its set's name.
pub const APPLIED: &str = "UPDANY";
/// Ends it, where Capture cannot tell one transaction from the next.
pub const APPLIED_END: &str = "UPDANY_END";
/// Starts the name of a marker at which a set is to stop.
pub const CUT: &str = "cut-";
/// Committed with the before-images that a registration gains. The input is its id, as for the next three.
pub const IMAGES_ADDED: &str = "CAPPLY_IMAGES_ADDED";
const WANT_IMAGES: &str = "CAPPLY_WANT_IMAGES";
const WANT_ROWS: &str = "CAPPLY_WANT_ROWS";
const WANT_CAPTURE: &str = "CAPPLY_WANT_CAPTURE";

/// The condition on IBMSNAP_SIGNAL for an application's mark on a transaction.
pub const IS_PURGE: &str = "upper(trim(SIGNAL_TYPE)) = 'USER' AND upper(trim(SIGNAL_SUBTYPE)) = 'PURGE'";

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
    ImagesAdded,
    Want(Logging),
    /// It means nothing to Capture.
    User,
    Unknown,
}

impl Signal {
    pub fn request(&self) -> Request {
        let word = |text: &str| text.trim().to_ascii_uppercase();
        match (&word(&self.kind)[..], &word(&self.subtype)[..]) {
            ("CMD", "CAPSTART") => Request::CapStart,
            ("CMD", "CAPSTOP") => Request::CapStop,
            ("CMD", "STOP") => Request::Stop,
            ("CMD", MARKER) => Request::Marker,
            ("CMD", IMAGES_ADDED) => Request::ImagesAdded,
            ("CMD", WANT_IMAGES) => Request::Want(Logging::BeforeImages),
            ("CMD", WANT_ROWS) => Request::Want(Logging::WholeRows),
            ("CMD", WANT_CAPTURE) => Request::Want(Logging::Least),
            ("CMD", _) => Request::Unknown,
            _ => Request::User,
        }
    }

    pub fn acknowledge(&self, schema: &Schema, position: Position) -> Sql {
        let state = if matches!(self.request(), Request::Stop | Request::User | Request::Unknown) { "R" } else { "C" };
        let update = "UPDATE ASN.IBMSNAP_SIGNAL SET SIGNAL_STATE = ?, SIGNAL_LSN = ?
                      WHERE SIGNAL_TIME = ? AND SIGNAL_TYPE = ? AND coalesce(SIGNAL_SUBTYPE, '') = ?
                        AND coalesce(SIGNAL_INPUT_IN, '') = ? AND SIGNAL_STATE = 'P'";
        sql!(schema.sql(update), state, position, self.time.clone(), &self.kind, &self.subtype, &self.input)
    }
}

pub fn send(schema: &Schema, kind: &str, subtype: &str, input: &str) -> Sql {
    let insert = "INSERT INTO ASN.IBMSNAP_SIGNAL (SIGNAL_TIME, SIGNAL_STATE, SIGNAL_TYPE, SIGNAL_SUBTYPE, SIGNAL_INPUT_IN) \
                  VALUES ({NOW}, 'P', ?, ?, ?)";
    sql!(schema.sql(insert), kind, subtype, input)
}

/// Capture sees the signal in the log, and nobody sees it in the table.
pub fn mark_applied(schema: &Schema, subtype: &str, set: &super::subscription::SetId) -> [Sql; 2] {
    let input = format!("{} {}", set.qualifier, set.name);
    [
        send(schema, "CMD", subtype, &input),
        sql!(
            schema.sql("DELETE FROM ASN.IBMSNAP_SIGNAL WHERE SIGNAL_SUBTYPE = ? AND SIGNAL_INPUT_IN = ?"),
            subtype,
            input
        ),
    ]
}

pub fn marker(schema: &Schema, name: &str) -> Sql {
    // IBM's Capture gives any signal of the user's its position.
    send(schema, if schema.is_foreign() { "USER" } else { "CMD" }, MARKER, name)
}

/// Asks Capture to log more of a table, or to renew its registration if that has stopped, unless it was asked a moment ago.
pub fn want(db: &mut dyn Session, schema: &Schema, source: i64, logging: Logging) -> Result<()> {
    let (subtype, input) = ([WANT_CAPTURE, WANT_ROWS, WANT_IMAGES][logging as usize], source.to_string());
    let asked = "SELECT 1 FROM ASN.IBMSNAP_SIGNAL WHERE SIGNAL_SUBTYPE = ? AND SIGNAL_INPUT_IN = ?
                 AND (SIGNAL_STATE = 'P' OR SIGNAL_TIME > ?)";
    let lately = db.now()? - jiff::SignedDuration::from_mins(1);
    if !db.exists(sql!(schema.sql(asked), subtype, &input, lately))? {
        db.execute(send(schema, "CMD", subtype, &input))?;
    }
    Ok(())
}

/// A moment in the source's history: everything that committed before it has an earlier position.
pub struct Marker(pub String);

impl Marker {
    pub fn place(db: &mut dyn Session, schema: &Schema) -> Result<Self> {
        Self::named(db, schema, "")
    }

    /// Nothing that commits after it shares its position.
    pub fn cut(db: &mut dyn Session, schema: &Schema) -> Result<Self> {
        Self::named(db, schema, CUT)
    }

    fn named(db: &mut dyn Session, schema: &Schema, prefix: &str) -> Result<Self> {
        let name = format!("{prefix}{:016x}", fastrand::u64(..));
        db.execute(marker(schema, &name))?;
        Ok(Self(name))
    }

    /// Whether Capture has yet to come this far. Its row may be pruned afterwards.
    pub fn is_pending(&self, db: &mut dyn Session, schema: &Schema) -> Result<bool> {
        db.exists(sql!(
            schema.sql("SELECT 1 FROM ASN.IBMSNAP_SIGNAL WHERE SIGNAL_INPUT_IN = ? AND SIGNAL_STATE = 'P'"),
            &self.0
        ))
    }

    /// `None` until Capture has come this far.
    pub fn position(&self, db: &mut dyn Session, schema: &Schema) -> Result<Option<Position>> {
        let position =
            db.value(sql!(schema.sql("SELECT SIGNAL_LSN FROM ASN.IBMSNAP_SIGNAL WHERE SIGNAL_INPUT_IN = ?"), &self.0))?;
        if position.is_some() && schema.is_foreign() {
            // Only then is it pruned.
            db.execute(sql!(
                schema.sql("UPDATE ASN.IBMSNAP_SIGNAL SET SIGNAL_STATE = 'C' WHERE SIGNAL_INPUT_IN = ?"),
                &self.0
            ))?;
        }
        Ok(position)
    }
}
