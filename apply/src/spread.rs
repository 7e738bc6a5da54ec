//! Spreads sets over the Apply programs that want them.
//!
//! A program that runs at least two sets fewer than another bids for one of that one's, with a short lease beside the
//! set's own. The holder stops the set, and everyone else leaves it to the bidder. Each move narrows a difference, so
//! the moves end. A bid that is not taken up lapses, and is never needed for safety.

use capply_sql::control::Schema;
use capply_sql::control::lease::{self, Holder, Lease};
use capply_sql::control::subscription::{self, Activation, MemberState, Set, SetId};
use capply_sql::engine::Session;
use capply_sql::{Result, Servers};
use itertools::Itertools;
use std::collections::BTreeMap;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// How long a set that could not be moved is left alone.
const RETRY: Duration = Duration::from_secs(10);

/// The leases of the control database, at one moment.
#[derive(Default)]
pub struct Leases(BTreeMap<String, Holder>);

fn bid_name(set: &SetId) -> String {
    format!("BID {}", set.job())
}

impl Leases {
    pub fn read(db: &mut dyn Session, schema: &Schema) -> Result<Self> {
        lease::holders(db, schema).map(Self)
    }

    pub fn is_promised_elsewhere(&self, set: &SetId) -> bool {
        self.bidder(set).is_some_and(|bidder| !bidder.is_this_process())
    }

    fn bidder(&self, set: &SetId) -> Option<&Holder> {
        self.0.get(&bid_name(set)).filter(|bidder| bidder.is_fresh())
    }

    /// Who will be running the set once its bid is honoured.
    fn runner(&self, set: &SetId) -> Option<&Holder> {
        self.bidder(set).or_else(|| self.0.get(&set.job()).filter(|holder| holder.is_alive()))
    }
}

#[derive(Default)]
enum Stage {
    #[default]
    Content,
    /// A set that works where it is must not move to a host that cannot reach its servers. Connecting may take longer
    /// than a lease lasts, so it has a thread.
    Trying(SetId, JoinHandle<bool>),
    Bidding(SetId, Lease),
}

/// This program's attempts to get its share, one set at a time.
#[derive(Default)]
pub struct Bidder {
    stage: Stage,
    tried: BTreeMap<SetId, Instant>,
}

impl Bidder {
    /// `wanted` are those of `all` sets that this program may run.
    pub fn tick(
        &mut self,
        (db, schema): (&mut dyn Session, &Schema),
        servers: &Servers,
        (all, wanted): (&[Set], &[Set]),
        leases: &Leases,
    ) -> Result<()> {
        self.tried.retain(|_, when| when.elapsed() < RETRY);
        let mut candidates = candidates(all, wanted, leases);
        self.stage = match std::mem::take(&mut self.stage) {
            Stage::Content => match candidates.find(|(set, _)| !self.tried.contains_key(&set.id)) {
                Some((set, holder)) => {
                    self.tried.insert(set.id.clone(), Instant::now());
                    let (servers, is_near) = (servers.clone(), holder.is_on_this_host());
                    let names = [set.source_server.clone(), set.target_server.clone()];
                    let trial = move || names.iter().all(|name| can_reach(&servers, name, is_near));
                    Stage::Trying(set.id.clone(), std::thread::spawn(trial))
                }
                None => Stage::Content,
            },
            Stage::Trying(id, trial) if trial.is_finished() => {
                let may_move = trial.join().expect("connecting does not panic")
                    && candidates.any(|(set, _)| set.id == id)
                    // A move would begin the load again.
                    && subscription::members(db, schema, &id)?.iter().all(|member| member.state != MemberState::New);
                match may_move.then(|| Lease::take(db, schema, &bid_name(&id))).transpose()? {
                    Some(Ok(bid)) => Stage::Bidding(id, bid),
                    _ => Stage::Content,
                }
            }
            Stage::Bidding(id, bid)
                if leases.bidder(&id).is_none() || leases.0.get(&id.job()).is_some_and(Holder::is_this_process) =>
            {
                bid.release(db).map(|()| Stage::Content)?
            }
            unfinished => unfinished,
        };
        Ok(())
    }
}

/// The sets whose move here would even things out, each with its holder, from the busiest program on.
fn candidates<'a>(all: &[Set], wanted: &'a [Set], leases: &'a Leases) -> impl Iterator<Item = (&'a Set, &'a Holder)> {
    let runners = || all.iter().filter_map(|set| leases.runner(&set.id));
    let loads = runners().counts_by(|runner| (&runner.host, runner.pid));
    let ours = runners().filter(|runner| runner.is_this_process()).count();
    let load = |holder: &Holder| loads[&(&holder.host, holder.pid)];
    wanted
        .iter()
        // IBM's lock on a qualifier ties its sets to one program.
        .filter(|set| !set.is_among_ibms && set.activation != Activation::Once && leases.bidder(&set.id).is_none())
        .filter_map(|set| Some((set, leases.runner(&set.id)?)))
        .filter(|(_, holder)| load(holder) >= ours + 2)
        .sorted_by_key(|(_, holder)| std::cmp::Reverse(load(holder)))
}

/// On another host, the same path may be another file.
fn can_reach(servers: &Servers, name: &str, is_near: bool) -> bool {
    servers.named(name).is_ok_and(|server| {
        let is_a_file = server.dialect().writes_files() || server.dialect().capabilities().single_writer;
        (is_near || !is_a_file) && server.connect().is_ok()
    })
}
