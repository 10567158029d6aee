//! Ties a fault to the functions that make its call, so that it is found again when other calls come or go.
//!
//! An origin counts only if those functions still make as many calls. Otherwise inlining has likely moved calls from
//! one function to another, and the number is the better guess.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use probity_coverage::{Call, Fault, Origin};
use probity_model::{Case, Outcome};
use probity_tools::FaultSurvey;

use super::runner::Runner;

/// The sorted numbers of a run's calls, by their kind and callers.
pub struct Origins(BTreeMap<(Call, u32), Vec<NonZeroU64>>);

/// Suites hold it, so it must never change: this is FNV-1a.
fn hash(names: &str) -> u32 {
    names.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

impl Origins {
    /// Those of the run without a fault that the survey has just watched.
    pub fn new(runner: &mut Runner, survey: &FaultSurvey) -> Self {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (site, numbers) in survey.visits() {
            let frames = site.frames.iter().flatten();
            let names =
                Vec::from_iter(frames.filter_map(|&at| runner.symbolizer.function_name(at, runner.machine.modules())));
            all.entry((site.call, hash(&names.join("\n")))).or_default().extend(numbers);
        }
        all.values_mut().for_each(|numbers| numbers.sort_unstable());
        Self(all)
    }

    /// The fault with the number and the origin that its call has in this run.
    pub fn locate(&self, fault: Fault) -> Fault {
        let moved = fault.origin.and_then(|Origin { callers, after, of }| {
            self.0.get(&(fault.call, callers)).filter(|numbers| numbers.len() == of)?.get(after).copied()
        });
        let number = moved.unwrap_or(fault.number);
        let origin = self.0.range((fault.call, 0)..=(fault.call, u32::MAX)).find_map(|(&(_, callers), numbers)| {
            Some(Origin { callers, after: numbers.binary_search(&number).ok()?, of: numbers.len() })
        });
        Fault { number, origin: origin.or(fault.origin), ..fault }
    }
}

/// Each fault as it is in this build. The snapshot must be at the entry point.
pub fn locate_all(runner: &mut Runner, runs: &[(Case, Fault)]) -> Vec<Fault> {
    runner.machine.forget_tool();
    let (mut survey, mut known) = (FaultSurvey::default(), BTreeMap::new());
    let mut watch = |case: &Case| {
        survey.begin(None);
        let is_whole = matches!(runner.run_with(case, &mut survey, runner.fuel).outcome, Outcome::Exit(_));
        is_whole.then(|| Origins::new(runner, &survey))
    };
    let locate = |(case, fault): &(Case, Fault)| {
        known
            .entry(case.clone())
            .or_insert_with(|| watch(case))
            .as_ref()
            .map_or(*fault, |origins| origins.locate(*fault))
    };
    runs.iter().map(locate).collect()
}
