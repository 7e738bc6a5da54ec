/// What a member's target holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TargetKind {
    #[default]
    Copy,
    /// A copy with each row's commit time.
    PointInTime,
    /// A complete one starts with the table's rows. A condensed one has only the last change to each key.
    Ccd {
        complete: bool,
        condensed: bool,
    },
    /// Every change, with old values and who made it.
    Audit,
    BaseAggregate,
    ChangeAggregate,
}

impl TargetKind {
    pub const WORDS: [&str; 6] = ["copy", "point-in-time", "ccd", "audit", "base-aggregate", "change-aggregate"];
    const ALL: [Self; 6] = [
        Self::Copy,
        Self::PointInTime,
        Self::Ccd { complete: true, condensed: true },
        Self::Audit,
        Self::BaseAggregate,
        Self::ChangeAggregate,
    ];

    pub fn parse(word: &str) -> Option<Self> {
        Self::WORDS.iter().position(|known| known.eq_ignore_ascii_case(word)).map(|at| Self::ALL[at])
    }

    pub fn word(self) -> &'static str {
        let is_alike = |kind: &Self| std::mem::discriminant(kind) == std::mem::discriminant(&self);
        Self::WORDS[Self::ALL.iter().position(is_alike).expect("all kinds are listed")]
    }

    /// From IBM's TARGET_STRUCTURE, TARGET_COMPLETE and TARGET_CONDENSED.
    pub(super) fn from_codes(structure: i32, complete: bool, condensed: bool, is_audit: bool) -> Option<Self> {
        Some(match structure {
            1 | 8 if complete && condensed => Self::Copy,
            4 if complete && condensed => Self::PointInTime,
            3 | 9 if is_audit && !complete && !condensed => Self::Audit,
            3 | 9 => Self::Ccd { complete, condensed },
            5 => Self::BaseAggregate,
            6 => Self::ChangeAggregate,
            _ => return None,
        })
    }

    pub fn structure(self) -> i32 {
        match self {
            Self::Copy => 8,
            Self::PointInTime => 4,
            Self::Ccd { .. } | Self::Audit => 3,
            Self::BaseAggregate => 5,
            Self::ChangeAggregate => 6,
        }
    }

    /// Whether it is loaded.
    pub fn is_complete(self) -> bool {
        !matches!(self, Self::Ccd { complete: false, .. } | Self::Audit | Self::ChangeAggregate)
    }

    /// Whether a row is found again by its key. Any other target only ever gains rows.
    pub fn is_condensed(self) -> bool {
        matches!(self, Self::Copy | Self::PointInTime | Self::Ccd { condensed: true, .. })
    }

    /// Whether its rows are changes, each with its operation.
    pub fn records_changes(self) -> bool {
        matches!(self, Self::Ccd { .. } | Self::Audit)
    }

    pub fn is_aggregate(self) -> bool {
        matches!(self, Self::BaseAggregate | Self::ChangeAggregate)
    }

    /// Whether it holds changes that no load could bring back.
    pub fn is_history(self) -> bool {
        self != Self::BaseAggregate && !(self.is_complete() && self.is_condensed())
    }
}
