//! Either contender, caught up and streaming to a target of its own.

use capply_tests::cli::Cli;
use capply_tests::database::Database;

use crate::built_in::{self, Subscription};
use crate::lab::{self, Lab, Programs};
use crate::settings::{BUILT_IN, CAPPLY};

pub struct Live<'a> {
    pub programs: Programs,
    subscription: Option<Subscription<'a>>,
    cli: Option<Cli>,
}

impl<'a> Live<'a> {
    /// Runs `schema` on the new source. Any other contender than the two replicates nothing.
    pub fn start(lab: &Lab, contender: &str, schema: &str, source: &Database, target: &'a Database) -> Self {
        source.run(schema);
        let mut live = Self { programs: Programs::default(), subscription: None, cli: None };
        if contender == BUILT_IN {
            target.run(schema);
            built_in::publish(source);
            live.subscription.insert(Subscription::create(&source.url(), target, false)).start_streaming();
        } else if contender == CAPPLY {
            let cli = live.cli.insert(lab.define_set(source, target));
            live.programs = Programs::both(cli);
            cli.run("wait --timeout 600s");
        }
        [source, target].into_iter().for_each(lab::tidy);
        lab.checkpoint();
        live
    }

    pub fn is_replicating(&self) -> bool {
        self.subscription.is_some() || self.cli.is_some()
    }

    /// The target must have caught up.
    pub fn verify_and_stop(self, source: &Database, target: &Database) {
        if self.is_replicating() {
            lab::verify(source, target);
        }
        self.cli.iter().for_each(|cli| cli.status().assert_clean());
        self.subscription.into_iter().for_each(Subscription::remove);
        self.programs.stop();
    }
}
