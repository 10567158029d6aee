//! A search as its worker sees it: imports go in, steps are taken, findings come out.

use std::collections::VecDeque;

use probity_model::Case;

use crate::bench::{Bench, Shared, Spent};
use crate::mutation::Mutation;
use crate::mutation::grammar::{Breeding, Grammars};
use crate::shares::Shares;
use crate::solving::Solving;
use crate::{Allowance, Executor, Finding, Settings, Stats, Strategy, Technique};

/// About what one step spends: a millisecond or so.
pub(crate) const STEP_FUEL: u64 = 3_000_000;

/// Solving's fuel counts this many times over when work is shared: much of what it finds, mutation would soon have.
const SOLVING_PRICE: u64 = 3;
/// Mutation gives up after this many runs without a find, if they also took this much fuel (about a second), and
/// this much more for each branch that has gone only one way.
const DROUGHT_RUNS: u64 = 100_000;
const DROUGHT_FUEL: u64 = 3_000_000_000;
const DROUGHT_FUEL_A_BRANCH: u64 = 20_000_000_000;

/// Whether more steps can find anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// They may.
    Working,
    /// Nothing is left to try, until the next import.
    Exhausted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Activity {
    Havoc,
    Operands,
    Distance,
    Solving,
    Grammar,
}

/// One worker's search.
pub struct Search {
    shared: Shared,
    imports: VecDeque<Case>,
    activities: Activities,
}

struct Activities {
    shares: Shares<Activity>,
    /// Made after the first run, when the program's libraries are known, and again once its code is.
    mutation: Option<Mutation>,
    knows_code: bool,
    solving: Solving,
    breeding: Breeding,
}

impl Search {
    /// A search that has run nothing yet.
    pub fn new(settings: Settings, grammars: Grammars) -> Self {
        let solves = settings.strategy == Strategy::Hybrid && settings.uses(Technique::Solving);
        let offered = [
            (Activity::Havoc, 0.6, true),
            (Activity::Operands, 0.1, settings.uses(Technique::Operands)),
            (Activity::Distance, 0.08, settings.uses(Technique::Distance)),
            (Activity::Solving, 0.12, solves),
            (Activity::Grammar, 0.9, !grammars.is_empty()),
        ];
        let chosen = offered.into_iter().filter(|offer| offer.2).map(|(activity, base, _)| (activity, base));
        let shares = Shares::new(chosen, settings.uses(Technique::Yield));
        let breeding = Breeding::new(grammars, &settings);
        let activities =
            Activities { shares, mutation: None, knows_code: false, solving: Solving::new(&settings), breeding };
        Self { shared: Shared::new(settings), imports: VecDeque::new(), activities }
    }

    /// Queues a starting input or another worker's case. Steps run this queue first; a search that has none at its
    /// first step starts from the empty case.
    pub fn import(&mut self, case: Case) {
        self.imports.push_back(case);
    }

    /// Does a millisecond or so of work, or one run or one solver query if that is longer.
    pub fn step(&mut self, executor: &mut dyn Executor, allowance: Allowance) -> Progress {
        let mut bench = Bench { executor, shared: &mut self.shared, left: allowance };
        let progress = if !self.imports.is_empty() {
            self.activities.take_imports(&mut bench, &mut self.imports)
        } else if bench.shared.stats.runs == 0 {
            self.activities.start_from_nothing(&mut bench)
        } else {
            self.activities.step(&mut bench)
        };
        progress.unwrap_or(Progress::Working)
    }

    /// What has been found since the last call.
    pub fn take_findings(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.shared.findings)
    }

    /// Totals so far.
    pub fn stats(&self) -> Stats {
        Stats { covered: self.shared.coverage.order.len(), ..self.shared.stats }
    }
}

fn has_dried_up(Shared { stats, last_find, coverage, .. }: &Shared) -> bool {
    let fuel = DROUGHT_FUEL + DROUGHT_FUEL_A_BRANCH * coverage.one_sided;
    stats.runs - last_find.runs > DROUGHT_RUNS && stats.cost - last_find.cost > fuel.max(4 * last_find.cost)
}

impl Activities {
    fn take_imports(&mut self, bench: &mut Bench, imports: &mut VecDeque<Case>) -> Result<Progress, Spent> {
        let end = bench.shared.stats.cost + STEP_FUEL;
        while let Some(case) = imports.front().filter(|_| bench.shared.stats.cost < end) {
            let trial = bench.try_import(case)?;
            self.solving.start_from(case, trial, bench.shared);
            imports.pop_front();
        }
        Ok(Progress::Working)
    }

    fn start_from_nothing(&mut self, bench: &mut Bench) -> Result<Progress, Spent> {
        let case = Case::default();
        let trial = bench.try_import(&case)?;
        if trial.exited() {
            bench.shared.findings.push(Finding::Kept(case.clone()));
        }
        self.solving.start_from(&case, trial, bench.shared);
        Ok(Progress::Working)
    }

    fn step(&mut self, bench: &mut Bench) -> Result<Progress, Spent> {
        if self.breeding.open(bench, &mut self.solving)? {
            return Ok(Progress::Working);
        }
        if matches!(bench.shared.settings.strategy, Strategy::Pshc | Strategy::Dfs) {
            return self.solving.step(bench);
        }
        let Some(activity) = self.shares.next().filter(|_| !has_dried_up(bench.shared)) else {
            return Ok(Progress::Exhausted);
        };
        if !self.knows_code && bench.executor.knows_code() {
            (self.knows_code, self.mutation) = (true, None);
        }
        let mutation = self.mutation.get_or_insert_with(|| Mutation::new(bench));
        let (cost, gain) = (bench.shared.stats.cost, bench.shared.gain);
        let result = match activity {
            Activity::Havoc => mutation.havoc(bench),
            Activity::Operands => mutation.replace_operands(bench),
            Activity::Distance => mutation.climb(bench),
            Activity::Solving if !self.knows_code => Ok(()),
            Activity::Solving => self.solving.step(bench).map(drop),
            Activity::Grammar => self.breeding.step(mutation, bench),
        };
        for (parent, solved) in self.solving.take_lessons() {
            mutation.learn(&parent, &solved, bench.shared);
        }
        // An activity with nothing to do still lets its turn pass.
        let cost = (bench.shared.stats.cost - cost) * if activity == Activity::Solving { SOLVING_PRICE } else { 1 };
        self.shares.record(activity, if cost == 0 { STEP_FUEL } else { cost }, bench.shared.gain - gain);
        result.map(|()| Progress::Working)
    }
}
