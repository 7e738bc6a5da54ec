//! Global transaction ids, by which another server finds the same place in its own binlog.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug)]
pub enum Gtid {
    MariaDb { domain: u32, server: u32, number: u64 },
    MySql { server: [u8; 16], number: u64 },
}

/// All the transactions up to some place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gtids {
    /// The server and the number of the last in each of MariaDB's domains.
    domains: BTreeMap<u32, (u32, u64)>,
    /// How many each MySQL server has made.
    servers: Vec<([u8; 16], u64)>,
}

impl Gtids {
    /// `None` if the set has holes or tags.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut gtids = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            if let Some((server, range)) = item.split_once(':') {
                let last = if range == "1" { range } else { range.strip_prefix("1-")? };
                gtids.servers.push((hex::decode(server.replace('-', "")).ok()?.try_into().ok()?, last.parse().ok()?));
            } else {
                let (domain, server, number) = item.split('-').collect_tuple()?;
                gtids.domains.insert(domain.parse().ok()?, (server.parse().ok()?, number.parse().ok()?));
            }
        }
        Some(gtids)
    }

    /// Tells whether it could, which it cannot if that would leave a hole.
    #[must_use]
    pub fn add(&mut self, gtid: Gtid) -> bool {
        match gtid {
            Gtid::MariaDb { domain, server, number } => drop(self.domains.insert(domain, (server, number))),
            Gtid::MySql { server, number } => match self.servers.iter_mut().find(|(known, _)| *known == server) {
                Some((_, last)) if number <= last.saturating_add(1) => *last = number.max(*last),
                None if number == 1 => self.servers.push((server, 1)),
                _ => return false,
            },
        }
        true
    }

    pub(super) fn connect_state(&self) -> String {
        self.domains.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}")).join(",")
    }

    /// As COM_BINLOG_DUMP_GTID has them: for each server one interval, without its end.
    pub(super) fn encoded(&self) -> Vec<u8> {
        let interval = |(server, last): &([u8; 16], u64)| {
            [&server[..], [1, 1, last.saturating_add(1)].map(u64::to_le_bytes).as_flattened()].concat()
        };
        (self.servers.len() as u64).to_le_bytes().into_iter().chain(self.servers.iter().flat_map(interval)).collect()
    }
}
