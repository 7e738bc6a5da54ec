//! Keeps the programs running, and otherwise does only what capply's messages say.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use capply_tests::cli::last_lines;

use capply_tests::process::{Process, Signal};

use super::judge::Judge;
use super::plan::{Plan, Policy, Program};
use super::site::Site;
use super::writers::{Pause, Writers};

/// Status may be healthy with Capture and the set each this far behind.
const LAG_LIMIT: Duration = Duration::from_secs(15);
/// A message may outlast its remedy by this much, before the operator tries that again.
const REPEAT_AFTER: Duration = Duration::from_secs(45);
/// Several remedies may be needed, one after the other.
const PATIENCE: Duration = Duration::from_secs(180);
const RELOADS: &[&str] = &["capture SRC --cold", "refresh ", "reconcile"];
const REPAIRS: &[&str] = &["errors retry ", "compare "];

/// What the faults since the last recovery entitle capply to ask for.
#[derive(Default)]
pub struct Excuses {
    pub reload: bool,
    pub repair: bool,
}

pub struct Operator<'a> {
    plan: &'a Plan,
    site: &'a Site,
    writers: &'a Writers<'a>,
    judge: &'a Judge<'a>,
    /// By `Program`. `None` while it is down on purpose.
    running: [Option<Process>; 2],
    pub excuses: Excuses,
    followed: BTreeMap<String, Instant>,
}

impl<'a> Operator<'a> {
    pub fn new(plan: &'a Plan, site: &'a Site, writers: &'a Writers<'a>, judge: &'a Judge<'a>) -> Self {
        Self {
            plan,
            site,
            writers,
            judge,
            running: [None, None],
            excuses: Excuses::default(),
            followed: BTreeMap::new(),
        }
    }

    /// Kills the one that is running, if any.
    pub fn start(&mut self, program: Program, failpoint: Option<&str>) {
        self.take(program);
        let cli = &self.site.programs;
        let cli = failpoint.map_or(cli.clone(), |setting| cli.with("CAPPLY_FAILPOINT", setting));
        self.running[program as usize] = Some(cli.spawn(["capture SRC", "apply"][program as usize]));
    }

    /// The ends of the running programs' logs.
    fn logs(&self) -> String {
        self.running.iter().flatten().map(|process| last_lines(&process.stderr(), 12)).collect()
    }

    /// Dropping the process is `kill -9`.
    pub fn take(&mut self, program: Program) -> Option<Process> {
        self.running[program as usize].take()
    }

    pub fn put_back(&mut self, program: Program, process: Option<Process>) {
        self.running[program as usize] = process;
    }

    /// Restarts the programs that have ended. One that has got going may end only at a failpoint or a gap.
    pub fn supervise(&mut self) {
        for program in [Program::Capture, Program::Apply] {
            if let Some(ended) = self.running[program as usize].take_if(|process| !process.is_running()) {
                let ended = ended.finish();
                let had_started = ["CPL0101I", "CPL0201I"].iter().any(|code| ended.stderr.contains(code));
                let is_excused = ended.status.signal() == Some(Signal::ABORT.as_raw())
                    || (ended.status.code() == Some(1) && (!had_started || ended.stderr.contains("CPL0903E")));
                assert!(is_excused, "{program:?} gave up, with {}:\n{}", ended.status, ended.stderr);
                self.start(program, None);
            }
        }
    }

    /// Returns once `wait` and `status` say that all is well, and the checker agrees.
    pub fn recover(&mut self) {
        // Lanes are whole only at rest, and a repair needs its rows to hold still.
        let needs_rest = matches!(self.plan.policy, Policy::Lanes(_)) || self.excuses.repair;
        self.recover_beside(needs_rest.then(|| self.writers.pause()));
    }

    /// Gives back the pause of the writers, if there was one or it has made one.
    pub fn recover_beside(&mut self, mut pause: Option<Pause<'a>>) -> Option<Pause<'a>> {
        let started = Instant::now();
        loop {
            self.supervise();
            if started.elapsed() > LAG_LIMIT {
                // On a busy machine the programs may never gain on the writers.
                pause.get_or_insert_with(|| self.writers.pause());
            }
            let committed = self.writers.committed_by(Instant::now());
            let timeout = (started.elapsed() / 2).as_millis().clamp(700, 10_000);
            let waited = self.site.rig.cli.attempt(&format!("wait --timeout {timeout}ms"));
            let Err(report) = self.status() else {
                if waited.status.success() {
                    self.judge.demand(&committed, "`wait` has returned");
                    (self.excuses, self.followed) = Default::default();
                    return pause;
                }
                assert!(started.elapsed() < PATIENCE, "status is healthy, but: {}", waited.text());
                continue;
            };
            self.judge.assert_content();
            assert!(
                started.elapsed() < PATIENCE,
                "following the messages has not helped:\n{report}{}{}",
                waited.text(),
                self.logs()
            );
            self.follow(&report);
        }
    }

    /// Gives the report if it is not healthy.
    pub fn status(&mut self) -> Result<(), String> {
        let overdue = self.writers.committed_by(Instant::now() - 2 * LAG_LIMIT);
        let status = self.site.rig.cli.attempt("status");
        if !status.status.success() {
            return Err(status.text());
        }

        if overdue.iter().any(|&count| count > 0)
            && !matches!(self.plan.policy, Policy::Lanes(_))
            && !self.excuses.reload
        {
            self.judge.demand(&overdue, "status is healthy");
        }
        Ok(())
    }

    fn follow(&mut self, report: &str) {
        let fixes = report.lines().filter_map(|line| line.strip_prefix("fix: "));
        // The operator has taken that advice already, and needs none of its alternatives.
        let fixes = fixes.filter(|fix| !fix.starts_with("change the target table"));
        for command in fixes.flat_map(|fix| fix.split('`').filter_map(|quoted| quoted.strip_prefix("capply "))) {
            let is_among = |commands: &[&str]| commands.iter().any(|start| command.starts_with(start));
            let is_excused = match (is_among(RELOADS), is_among(REPAIRS)) {
                (true, _) => self.excuses.reload,
                (_, true) => self.excuses.repair,
                // Such as skipping a transaction, which the message offers instead of mending the cause.
                _ => continue,
            };
            assert!(is_excused, "checker: no fault accounts for this:\n{report}{}", self.logs());
            if self.followed.get(command).is_some_and(|last| last.elapsed() < REPEAT_AFTER) {
                continue;
            }
            self.followed.insert(command.to_owned(), Instant::now());
            self.judge.allow_a_hole();
            if command.contains("--cold") {
                self.take(Program::Capture);
                self.site.rig.cli.attempt(&format!("{command} --once"));
                self.start(Program::Capture, None);
            } else {
                self.site.rig.cli.attempt(&command.replace('\'', ""));
            }
        }
    }
}
