use serde::{Deserialize, Serialize};

/// Which transactions a read of the source saw, on an engine where no single log position says so.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// This transaction and all younger ones were not seen.
    pub first_unseen: u32,
    /// Nor were these, which were still open.
    pub open: Vec<u32>,
    /// In place of those: a server's id, and the offset in its log before which all was seen. A transaction's id then
    /// is that of the server where Capture read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_end: Option<(u32, u64)>,
}

impl Snapshot {
    /// `None` if the offset is one of another server's log.
    pub fn sees_at(&self, transaction: u32, offset: u64) -> Option<bool> {
        self.log_end
            .map_or(Some(self.sees(transaction)), |(server, end)| (server == transaction).then_some(offset < end))
    }

    pub fn sees(&self, transaction: u32) -> bool {
        // Transaction ids wrap around, so age is a signed distance.
        (transaction.wrapping_sub(self.first_unseen) as i32) < 0 && !self.open.contains(&transaction)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_compare_across_the_wraparound() {
        let snapshot = Snapshot { first_unseen: 5, open: vec![u32::MAX], log_end: None };
        let seen = [u32::MAX - 1, u32::MAX, 4, 5, 6].map(|id| snapshot.sees(id));
        assert_eq!(seen, [true, false, true, false, false]);
    }
}
