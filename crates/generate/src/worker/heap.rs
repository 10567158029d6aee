//! Runs cases under the heap check: each one that is kept or crashes, those that the solver aimed outside a block, and
//! a sample of the rest.

use std::cell::RefCell;
use std::rc::Rc;

use probity_model::{Case, DefectKind, LoadedModule, Outcome};
use probity_tools::{Finding, HeapCheck, Startup};
use rustc_hash::{FxHashMap, FxHashSet};

use super::runner::Runner;
use super::sighting::blamed;
use crate::protocol::{Failure, Sighting};

/// A checked run costs about this many plain ones, and this much fuel for its heap and the search for leaks.
const SLOWDOWN: u64 = 4;
const OVERHEAD: u64 = 1_500_000;
const FUEL_PER_STARTUP_BLOCK: u64 = 300;
/// The sample takes one part in this many of the plain runs' fuel.
const SAMPLE_SHARE: u64 = 50;

/// The cases that are still to be checked.
pub type Waiting = Rc<RefCell<Vec<Case>>>;

pub struct HeapRuns {
    /// An error says why there is none.
    pub check: Result<HeapCheck, String>,
    overhead: u64,
    pub waiting: Waiting,
    /// The fuel spent at which the next sample is due.
    next_sample: u64,
    /// The size of the smallest case that the supervisor has heard of, for each failure.
    told: FxHashMap<Failure, usize>,
}

impl HeapRuns {
    pub fn new(startup: Startup) -> Self {
        let scanning = startup.blocks().map(|block| FUEL_PER_STARTUP_BLOCK + (block.end.0 - block.start.0) / 2);
        Self {
            overhead: OVERHEAD + scanning.sum::<u64>(),
            check: startup.into_check().map_err(|error| format!("the heap was not checked: {error}")),
            waiting: Rc::default(),
            next_sample: 0,
            told: FxHashMap::default(),
        }
    }

    /// What a checked run costs, given the fuel that it used.
    pub fn cost(&self, fuel: u64) -> u64 {
        SLOWDOWN * fuel + self.overhead
    }

    pub fn want(&self, case: &Case) {
        self.waiting.borrow_mut().push(case.clone());
    }

    /// Hears of a plain run that exited, and of the fuel that all runs have used.
    #[inline]
    pub fn sample(&mut self, case: &Case, fuel: u64, spent: u64) {
        if spent >= self.next_sample {
            self.next_sample = spent + SAMPLE_SHARE * self.cost(fuel);
            self.want(case);
        }
    }
}

/// Checks the waiting cases, and gives what is new or shown by a smaller case than before.
pub fn check_waiting(runner: &mut Runner, fuel: u64) -> Vec<Sighting> {
    let mut news = Vec::new();
    for case in runner.heap.waiting.take() {
        for (failure, finding) in failures(runner, &case, fuel).unwrap_or_default() {
            let smallest = runner.heap.told.entry(failure).or_insert(usize::MAX);
            if case.size() < *smallest {
                *smallest = case.size();
                news.push(sighting(runner.machine.modules(), &case, (failure, finding)));
            }
        }
    }
    news
}

/// All the heap defects of a case, in order.
pub fn examine(runner: &mut Runner, case: &Case) -> Vec<Sighting> {
    examine_within(runner, case, runner.fuel).unwrap_or_default()
}

/// The same with so much fuel. `None` if the check cannot be made.
pub fn examine_within(runner: &mut Runner, case: &Case, fuel: u64) -> Option<Vec<Sighting>> {
    let found = failures(runner, case, fuel)?.into_iter();
    Some(found.map(|found| sighting(runner.machine.modules(), case, found)).collect())
}

/// The heap error that comes before a case's crash, if one does.
pub fn cause_of_crash(runner: &mut Runner, case: &Case) -> Option<Sighting> {
    examine(runner, case).into_iter().find(Sighting::is_heap_error)
}

/// A smaller case with the same defect, if there is one.
pub fn shrink(runner: &mut Runner, case: Case, failure: Failure, effort: u64) -> Option<Sighting> {
    let (mut stop, fuel) = (runner.stop_after(effort), effort.min(runner.fuel));
    let mut holds = |case: &Case| failures(runner, case, fuel).iter().flatten().any(|(found, _)| *found == failure);
    let case = probity_search::shrink(case, &mut holds, &mut stop);
    examine(runner, &case).into_iter().find(|sighting| sighting.failure == failure)
}

fn failures(runner: &mut Runner, case: &Case, fuel: u64) -> Option<Vec<(Failure, Finding)>> {
    let (outcome, mut findings) = runner.run_checked(case, fuel)?;
    if !matches!(outcome, Outcome::Exit(_)) {
        // All that follows the first may be its consequence.
        findings.truncate(1);
    }
    Some(causes(findings, runner.machine.modules()))
}

/// What may be a mere consequence of an error is left out: later errors on the same block, and leaks.
fn causes(mut findings: Vec<Finding>, modules: &[LoadedModule]) -> Vec<(Failure, Finding)> {
    if findings.first().is_some_and(|first| first.kind != DefectKind::Leak) {
        let mut blocks = FxHashSet::default();
        findings.retain(|finding| finding.kind != DefectKind::Leak && blocks.insert(finding.block));
    }
    let place = |finding: Finding| {
        let site = blamed(&finding.stack, modules);
        // What a runtime loses by itself is not the program's fault.
        (site.is_some() || finding.kind != DefectKind::Leak)
            .then_some((Failure::Heap { kind: finding.kind, site }, finding))
    };
    findings.into_iter().filter_map(place).collect()
}

/// The defects among the findings of a checked start. Any case shows them.
pub fn sightings(findings: Vec<Finding>, modules: &[LoadedModule]) -> Vec<Sighting> {
    causes(findings, modules).into_iter().map(|found| sighting(modules, &Case::default(), found)).collect()
}

fn sighting(modules: &[LoadedModule], case: &Case, (failure, finding): (Failure, Finding)) -> Sighting {
    Sighting {
        case: case.clone(),
        failure,
        fuel: 0,
        stack: Vec::new(),
        modules: modules.into(),
        finding: Some(finding),
        panic: None,
    }
}
