use std::fmt;

/// A place in a source's history. Its 16 bytes compare as the two numbers do.
///
/// `epoch` rises with each cold start, so a position never goes backwards even if the log's own numbers do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub epoch: u64,
    pub offset: u64,
}

impl Position {
    pub const ZERO: Self = Self { epoch: 0, offset: 0 };

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.epoch) << 64 | u128::from(self.offset)).to_be_bytes()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let number = u128::from_be_bytes(bytes.try_into().ok()?);
        Some(Self { epoch: (number >> 64) as u64, offset: number as u64 })
    }

    #[must_use]
    pub fn at(self, offset: u64) -> Self {
        Self { offset, ..self }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}:{:X}", self.epoch, self.offset)
    }
}
