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

    pub const LAST: Self = Self { epoch: u64::MAX, offset: u64::MAX };

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.epoch) << 64 | u128::from(self.offset)).to_be_bytes()
    }

    /// IBM's older positions have 10 bytes.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (epoch, offset) = bytes.split_last_chunk()?;
        let epoch = match *epoch {
            [high, low] => u16::from_be_bytes([high, low]).into(),
            _ => u64::from_be_bytes(epoch.try_into().ok()?),
        };
        Some(Self { epoch, offset: u64::from_be_bytes(*offset) })
    }

    /// Reads what `Display` writes, or the bytes in hexadecimal.
    pub fn parse(text: &str) -> Option<Self> {
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        match text.split_once(':') {
            Some((epoch, offset)) if !offset.contains(':') => {
                Some(Self { epoch: number(epoch)?, offset: number(offset)? })
            }
            _ => {
                Self::from_bytes(&hex::decode(text.trim_start_matches(['x', 'X', '\\']).replace([':', '\''], "")).ok()?)
            }
        }
    }

    /// The position just before.
    #[must_use]
    pub fn previous(self) -> Self {
        Self::from_bytes(&u128::from_be_bytes(self.to_bytes()).saturating_sub(1).to_be_bytes()).expect("16 bytes")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_position_that_is_read_reads_back() {
        let samples = ["1:2A", "x'0000:0000:0000:0001:0000:0000:0000:002a'", "\\x0001000000000000002a"];
        assert!(samples.iter().all(|text| Position::parse(text) == Some(Position { epoch: 1, offset: 42 })));
        crate::fuzz::text(&samples, |text| {
            if let Some(position) = Position::parse(text) {
                assert_eq!(Position::parse(&position.to_string()), Some(position));
            }
        });
    }
}
