//! The codes of messages. Users' alerts depend on them, so none is ever changed or used again.

use crate::{Error, ErrorKind};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(&'static str);

impl Code {
    pub const CAPTURE_STARTED: Self = Self("CPL0101I");
    pub const CAPTURE_STOPPED: Self = Self("CPL0102I");
    pub const CAPTURING: Self = Self("CPL0103I");
    pub const NOT_CAPTURING: Self = Self("CPL0104I");
    pub const TABLE_CHANGED: Self = Self("CPL0105I");
    pub const REGISTERED: Self = Self("CPL0106I");
    pub const NOT_REGISTERED: Self = Self("CPL0107W");
    pub const SIGNAL_IGNORED: Self = Self("CPL0108W");
    pub const COLD_START: Self = Self("CPL0109W");
    pub const EXPIRED: Self = Self("CPL0110W");
    pub const STAGING_DAMAGED: Self = Self("CPL0111W");
    pub const FAILED_OVER: Self = Self("CPL0112W");
    pub const SET_STARTED: Self = Self("CPL0201I");
    pub const LOADED: Self = Self("CPL0202I");
    pub const FOLLOWING: Self = Self("CPL0203I");
    pub const TARGET_ALTERED: Self = Self("CPL0204I");
    pub const MEMBER_ENDED: Self = Self("CPL0205W");
    pub const OUT_OF_SYNC: Self = Self("CPL0206W");
    pub const PUT_ASIDE: Self = Self("CPL0207W");
    pub const UNSETTLED: Self = Self("CPL0208W");
    pub const SMALLER_STEPS: Self = Self("CPL0209W");
    pub const INDEX_LOST: Self = Self("CPL0210W");
    pub const EVENT_WAITS: Self = Self("CPL0211W");
    pub const NO_SUCH_QUALIFIER: Self = Self("CPL0212W");
    pub const STANDING_BY: Self = Self("CPL0301I");
    pub const TAKEN_OVER: Self = Self("CPL0302W");
    pub const ORDERED: Self = Self("CPL0303I");
    pub const AWAITS_WRITER: Self = Self("CPL0304I");
    pub const LISTENING: Self = Self("CPL0305I");
    pub const OPEN_SERVERS_FILE: Self = Self("CPL0306W");
    pub const KEYWORD_IGNORED: Self = Self("CPL0307W");
    pub const ALERT_STARTED: Self = Self("CPL0401W");
    pub const ALERT_CLEARED: Self = Self("CPL0402I");
    pub const NOT_NOTIFIED: Self = Self("CPL0403W");
    pub const OUTAGE: Self = Self("CPL0901W");
    pub const REFUSED: Self = Self("CPL0902E");
    pub const GAP: Self = Self("CPL0903E");
    pub const SETUP: Self = Self("CPL0904E");
    pub const USAGE: Self = Self("CPL0905E");

    pub fn of(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Outage | ErrorKind::Stale | ErrorKind::Stopped => Self::OUTAGE,
            ErrorKind::Duplicate | ErrorKind::Refused => Self::REFUSED,
            ErrorKind::Gap => Self::GAP,
            ErrorKind::Setup => Self::SETUP,
            ErrorKind::Usage => Self::USAGE,
        }
    }

    /// As the trace tables have it.
    pub fn severity(self) -> &'static str {
        match &self.0[7..] {
            "I" => "INFO",
            "W" => "WARNING",
            _ => "ERROR",
        }
    }

    /// Writes to the program's log.
    pub fn log(self, message: impl fmt::Display) {
        match self.severity() {
            "INFO" => tracing::info!(code = %self, "{message}"),
            "WARNING" => tracing::warn!(code = %self, "{message}"),
            _ => tracing::error!(code = %self, "{message}"),
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}
