//! Runs tests with one call failing, to see what more they reach. The snapshot must be at the entry point.

use std::collections::BTreeSet;

use probity_coverage::Fault;
use probity_model::{Case, GuestAddress, LoadedModule, Outcome, Probe, Run};
use probity_tools::FaultSurvey;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::runner::Runner;
use super::sighting;
use crate::protocol::Sighting;

/// The most calls that are tried at one site, over all tests.
const TRIES_PER_SITE: usize = 256;
/// A run with a fault may take this many times the fuel of its test, and this much more.
const PATIENCE: u64 = 16;
const LEAST_FUEL: u64 = 16_000_000;
/// What clearing and reading one counter costs.
const FUEL_PER_PROBE: u64 = 20;
/// If the first does not fail in a replay, another may.
const FAILURES_PER_PLACE: usize = 3;

#[derive(Clone, Serialize, Deserialize)]
pub struct FaultPlan {
    /// Those of the suite that is continued. They are run whatever the effort.
    pub known: Vec<(Case, Fault)>,
    /// The cases in which new faults are tried.
    pub tests: Vec<Case>,
    /// What the tests without a fault reach.
    pub reached: Vec<Probe>,
    /// The fuel for new faults.
    pub effort: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct FaultFindings {
    /// One for each known pair.
    pub known: Vec<Tried>,
    /// No two gain the same.
    pub gains: Vec<Gain>,
    pub failures: Vec<(Fault, Sighting)>,
    /// Whether some call site was not tried at all.
    pub is_cut_short: bool,
    pub modules: Vec<LoadedModule>,
}

#[derive(Serialize, Deserialize)]
pub enum Tried {
    Exited(Gain),
    Failed(Sighting),
    Neither,
}

/// A run with a fault that exited.
#[derive(Serialize, Deserialize)]
pub struct Gain {
    pub case: Case,
    pub fault: Fault,
    /// Where the code under test made the call.
    pub caller: Option<GuestAddress>,
    /// What it reaches and no test without a fault does.
    pub probes: BTreeSet<Probe>,
    pub source_probes: Vec<u8>,
    pub status: u8,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

struct Explorer<'r, 'a> {
    runner: &'r mut Runner<'a>,
    survey: FaultSurvey,
    reached: FxHashSet<Probe>,
}

pub fn explore(runner: &mut Runner, plan: FaultPlan) -> FaultFindings {
    let FaultPlan { known, mut tests, reached, effort } = plan;
    runner.machine.forget_tool();
    let (mut stop, most_fuel) = (runner.stop_after(effort), runner.fuel);
    let mut explorer = Explorer { runner, survey: FaultSurvey::default(), reached: reached.into_iter().collect() };
    let mut findings = FaultFindings::default();
    for (case, fault) in &known {
        let fuel = explorer.run_plainly(case).unwrap_or(LEAST_FUEL);
        findings.known.push(explorer.run(case, *fault, fuel.min(most_fuel)));
    }

    tests.sort_by_key(Case::size);
    let (mut queue, mut tries) = (Vec::new(), FxHashMap::default());
    for case in &tests {
        if stop() {
            findings.is_cut_short = true;
            break;
        }
        let Some(fuel) = explorer.run_plainly(case) else { continue };
        for &(site, fault) in explorer.survey.calls() {
            let round = tries.entry(site).or_insert(0);
            *round += 1;
            queue.extend((*round <= TRIES_PER_SITE).then_some((*round, case, fault, site.frames[0], fuel)));
        }
    }
    // Every site gets its first try before any gets a second.
    queue.sort_by_key(|&(round, ..)| round);

    let (mut gained, mut places) = (FxHashSet::from_iter([BTreeSet::new()]), FxHashMap::default());
    for (round, case, fault, caller, fuel) in queue {
        if stop() {
            findings.is_cut_short |= round == 1;
            break;
        }
        match explorer.run(case, fault, fuel.min(most_fuel)) {
            Tried::Exited(gain) if gained.insert(gain.probes.clone()) => findings.gains.push(Gain { caller, ..gain }),
            Tried::Failed(failed) => {
                let seen =
                    places.entry((failed.failure, sighting::blamed(&failed.stack, &failed.modules))).or_insert(0);
                *seen += 1;
                findings.failures.extend((*seen <= FAILURES_PER_PLACE).then_some((fault, failed)));
            }
            _ => {}
        }
    }
    FaultFindings { modules: explorer.runner.machine.modules().to_vec(), ..findings }
}

impl Explorer<'_, '_> {
    fn watch(&mut self, case: &Case, fault: Option<Fault>, fuel: u64) -> Run {
        self.survey.begin(fault);
        self.runner.spent.update(|spent| spent + FUEL_PER_PROBE * self.survey.probes() as u64);
        self.runner.run_with(case, &mut self.survey, fuel)
    }

    /// If the case exits, gives the fuel for its runs with a fault.
    fn run_plainly(&mut self, case: &Case) -> Option<u64> {
        let run = self.watch(case, None, self.runner.fuel);
        matches!(run.outcome, Outcome::Exit(_)).then(|| run.cost.saturating_mul(PATIENCE) + LEAST_FUEL)
    }

    fn run(&mut self, case: &Case, fault: Fault, fuel: u64) -> Tried {
        let run = self.watch(case, Some(fault), fuel);
        let (runner, case) = (&mut *self.runner, case.clone());
        let Outcome::Exit(status) = run.outcome else {
            let Some((failure, stack)) = sighting::place(runner, run, fuel) else { return Tried::Neither };
            let modules = runner.machine.modules().to_vec();
            return Tried::Failed(Sighting { case, failure, fuel, stack, modules, finding: None });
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
