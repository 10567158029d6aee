//! Runs cases under the heap check with one call failing. The snapshot must be at the entry point.

use probity_coverage::Fault;
use probity_model::Case;
use rustc_hash::FxHashSet;

use super::heap;
use super::runner::Runner;
use crate::protocol::{Failure, Sighting};

/// The heap defects of each run, or `None` where it cannot be checked.
pub fn examine_all(runner: &mut Runner, runs: &[(Case, Option<Fault>)]) -> Vec<Option<Vec<Sighting>>> {
    runner.machine.forget_tool();
    runs.iter().map(|(case, fault)| examine(runner, case, *fault, runner.fuel)).collect()
}

fn examine(runner: &mut Runner, case: &Case, fault: Option<Fault>, fuel: u64) -> Option<Vec<Sighting>> {
    runner.heap.check.as_mut().ok()?.inject(fault);
    heap::examine_within(runner, case, fuel)
}

/// Gathers the heap defects of runs with a fault, each once.
#[derive(Default)]
pub struct Flaws {
    pub found: Vec<(Fault, Sighting)>,
    told: FxHashSet<Failure>,
    /// The cases that have been checked without a fault, and what they show then.
    checked: FxHashSet<Case>,
    without_fault: FxHashSet<Failure>,
}

impl Flaws {
    /// Tells whether the fault leads to a heap error other than a leak. No other tool may have run since the machine
    /// last forgot its tool.
    pub fn check(&mut self, runner: &mut Runner, case: &Case, fault: Fault, fuel: u64) -> bool {
        let sightings = examine(runner, case, Some(fault), fuel).unwrap_or_default();
        if self.blames_fault(&sightings) && self.checked.insert(case.clone()) {
            let plain = examine(runner, case, None, fuel).unwrap_or_default();
            self.without_fault.extend(plain.iter().map(|sighting| sighting.failure));
        }
        let has_error = self.blames_fault(&sightings);
        let news = sightings.into_iter().filter(|sighting| self.told.insert(sighting.failure));
        self.found.extend(news.map(|sighting| (fault, sighting)));
        has_error
    }

    fn blames_fault(&self, sightings: &[Sighting]) -> bool {
        sightings.iter().any(|sighting| sighting.is_heap_error() && !self.without_fault.contains(&sighting.failure))
    }
}
