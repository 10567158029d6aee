//! Runs tests with one call failing, to see what more they reach and what goes wrong. The snapshot must be at the entry
//! point.
//!
//! Faults are tried in batches: first with the real allocator, as in a replay, and then under the heap check. Each change
//! of tool means translating the program again, so there are few batches.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use probity_coverage::Fault;
use probity_model::{Bound, Case, GuestAddress, Outcome, Probe, Run};
use probity_tools::FaultSurvey;
use rustc_hash::{FxHashMap, FxHashSet};

use super::error_paths::Flaws;
use super::origins::Origins;
use super::runner::Runner;
use super::sighting;
use crate::protocol::{Failure, FaultFindings, FaultPlan, Gain, Tried};

/// The most calls that are tried at one site, over all tests.
const TRIES_PER_SITE: usize = 256;
/// Which tries at each site a batch has.
const BATCHES: [RangeInclusive<usize>; 3] = [1..=1, 2..=6, 7..=TRIES_PER_SITE];
/// A run with a fault may take this many times the fuel of its test, and this much more.
const PATIENCE: u64 = 16;
const LEAST_FUEL: u64 = 16_000_000;
/// What clearing and reading one counter costs.
const FUEL_PER_PROBE: u64 = 20;
/// If the first does not fail in a replay, another may.
const FAILURES_PER_PLACE: usize = 3;

/// A fault to try.
struct Trial<'t> {
    /// How many there are at its site, up to this one.
    round: usize,
    case: &'t Case,
    fault: Fault,
    caller: Option<GuestAddress>,
    fuel: u64,
}

struct Explorer<'r, 'a> {
    runner: &'r mut Runner<'a>,
    survey: FaultSurvey,
    reached: FxHashSet<Probe>,
    gained: FxHashSet<BTreeSet<Probe>>,
    /// How many runs have failed in each way and place.
    places: FxHashMap<(Failure, Option<GuestAddress>), usize>,
    flaws: Flaws,
    findings: FaultFindings,
}

pub fn explore(runner: &mut Runner, plan: FaultPlan) -> FaultFindings {
    let FaultPlan { known, mut tests, reached, effort } = plan;
    runner.machine.forget_tool();
    let (survey, places, flaws, findings) = Default::default();
    let (reached, gained) = (reached.into_iter().collect(), FxHashSet::from_iter([BTreeSet::new()]));
    let mut explorer = Explorer { runner, survey, reached, gained, places, flaws, findings };
    for (case, fault) in &known {
        let fuel = explorer.run_plainly(case).unwrap_or(LEAST_FUEL.min(explorer.runner.fuel));
        let tried = explorer.run(case, *fault, fuel);
        explorer.findings.known.push(tried);
    }

    tests.sort_by_key(Case::size);
    let (mut for_trying, mut for_checking) = (effort, effort);
    let mut trials = explorer.spend(&mut for_trying, |explorer, stop| explorer.list(&tests, stop));
    // Every site gets its first try before any gets a second.
    trials.sort_by_key(|trial| trial.round);
    for rounds in BATCHES {
        let batch = trials.iter().filter(|trial| rounds.contains(&trial.round));
        let tried = explorer.spend(&mut for_trying, |explorer, stop| explorer.try_all(batch, stop));
        explorer.spend(&mut for_checking, |explorer, stop| explorer.check_all(tried, stop));
    }
    let Explorer { runner, flaws, findings, .. } = explorer;
    FaultFindings { modules: runner.machine.modules().to_vec(), flaws: flaws.found, ..findings }
}

/// Says when to stop.
type Stop<'s> = &'s mut dyn FnMut() -> bool;

impl Explorer<'_, '_> {
    /// Takes what `work` uses from `effort`.
    fn spend<T>(&mut self, effort: &mut u64, work: impl FnOnce(&mut Self, Stop) -> T) -> T {
        let (before, mut stop) = (self.runner.spent.get(), self.runner.stop_after(*effort));
        let result = work(self, &mut stop);
        *effort = effort.saturating_sub(self.runner.spent.get() - before);
        result
    }

    fn list<'t>(&mut self, tests: &'t [Case], stop: Stop) -> Vec<Trial<'t>> {
        let (mut trials, mut tries) = (Vec::new(), FxHashMap::default());
        for case in tests {
            if stop() {
                self.findings.is_cut_short = true;
                break;
            }
            let Some(fuel) = self.run_plainly(case) else { continue };
            let origins = Origins::new(self.runner, &self.survey);
            for &(site, fault) in self.survey.calls() {
                let round = *tries.entry(site).and_modify(|round| *round += 1).or_insert(1);
                trials.extend((round <= TRIES_PER_SITE).then_some(Trial {
                    round,
                    case,
                    fault: origins.locate(fault),
                    caller: site.frames[0],
                    fuel,
                }));
            }
        }
        trials
    }

    /// Gives the trials that are worth checking. One that exits and gains nothing new has [`Tried::Neither`].
    fn try_all<'t>(&mut self, trials: impl Iterator<Item = &'t Trial<'t>>, stop: Stop) -> Vec<(&'t Trial<'t>, Tried)> {
        let mut all = Vec::new();
        for trial in trials {
            if stop() {
                self.findings.is_cut_short |= trial.round == 1;
                break;
            }
            match self.run(trial.case, trial.fault, trial.fuel) {
                Tried::Exited(gain) if self.gained.insert(gain.probes.clone()) => {
                    all.push((trial, Tried::Exited(Gain { caller: trial.caller, ..gain })));
                }
                Tried::Exited(_) => all.push((trial, Tried::Neither)),
                Tried::Failed(failed) => {
                    let place = sighting::way_and_place(&failed);
                    let seen = *self.places.entry(place).and_modify(|seen| *seen += 1).or_insert(1);
                    all.extend((seen <= FAILURES_PER_PLACE).then_some((trial, Tried::Failed(failed))));
                }
                Tried::Neither => {}
            }
        }
        all
    }

    /// Keeps what was tried, but for the runs with a heap error: that is their defect, and they make no test.
    fn check_all(&mut self, mut tried: Vec<(&Trial, Tried)>, stop: Stop) {
        if tried.is_empty() {
            return;
        }
        self.runner.machine.forget_tool();
        tried.sort_by_key(|(_, tried)| matches!(tried, Tried::Neither));
        for (&Trial { round, case, fault, fuel, .. }, tried) in tried {
            let is_checked = match &tried {
                Tried::Failed(failed) => failed.failure.crash().is_some(),
                _ if stop() => {
                    self.findings.has_unchecked |= round == 1;
                    false
                }
                _ => true,
            };
            match tried {
                _ if is_checked && self.flaws.check(self.runner, case, fault, fuel) => {}
                Tried::Exited(gain) => self.findings.gains.push(gain),
                Tried::Failed(failed) => self.findings.failures.push((fault, failed)),
                Tried::Neither => {}
            }
        }
        self.runner.machine.forget_tool();
    }

    fn watch(&mut self, case: &Case, fault: Option<Fault>, fuel: u64) -> Run {
        self.survey.begin(fault);
        self.runner.spent.update(|spent| spent + FUEL_PER_PROBE * self.survey.probes() as u64);
        self.runner.run_with(case, &mut self.survey, fuel)
    }

    /// If the case exits, gives the fuel for its runs with a fault.
    fn run_plainly(&mut self, case: &Case) -> Option<u64> {
        let run = self.watch(case, None, self.runner.fuel);
        if run.outcome == Outcome::Passed(Bound::Fence) && self.runner.learn_own_paths() {
            return self.run_plainly(case);
        }
        let fuel = run.cost.saturating_mul(PATIENCE) + LEAST_FUEL;
        matches!(run.outcome, Outcome::Exit(_)).then_some(fuel.min(self.runner.fuel))
    }

    fn run(&mut self, case: &Case, fault: Fault, fuel: u64) -> Tried {
        let run = self.watch(case, Some(fault), fuel);
        let (runner, case) = (&mut *self.runner, case.clone());
        let Outcome::Exit(status) = run.outcome else {
            let again = |runner: &mut Runner| {
                self.survey.begin(Some(fault));
                runner.run_with(&case, &mut self.survey, fuel)
            };
            return sighting::place(runner, &case, run, fuel, again).map_or(Tried::Neither, Tried::Failed);
        };
        runner.source_probes.count(&mut runner.machine);
        runner.source_probes.keep(&runner.machine);
        Tried::Exited(Gain {
            case,
            fault,
            caller: None,
            probes: self.survey.reached().filter(|probe| !self.reached.contains(probe)).collect(),
            source_probes: runner.source_probes.take_dump(),
            status,
            stdout: runner.machine.stdout().to_vec(),
            stderr: runner.machine.stderr().to_vec(),
        })
    }
}
