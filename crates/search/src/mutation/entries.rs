//! Reshapes an entry of the corpus while its claims hold: shorter, far longer, or with bytes that tell where they are.

use std::collections::VecDeque;

use probity_model::Case;

use super::structure;
use crate::Technique;
use crate::bench::{Bench, Spent};
use crate::corpus::Entry;
use crate::shrink::Shrinker;

/// The most runs spent on shortening a new case. Mutants that happen to be shorter do the rest.
const TRIM_RUNS: u32 = 16;
/// The most runs spent on making a case's bytes differ from each other, and the random bytes put after its end.
const COLOUR_RUNS: usize = 10;
const COLOUR_TAIL: usize = 24;
/// The passes added to a loop to reach a limit: those of 1,000 and 1,024 are common.
const STRETCH_PASSES: usize = 1_100;

/// If an entry takes a loop far by repeating itself, takes it past the usual limits on depth and length.
pub(super) fn stretch(index: usize, bench: &mut Bench) -> Result<(), Spent> {
    let Entry { case, claims, .. } = &bench.shared.corpus.entries[index];
    if bench.shared.settings.uses(Technique::Repeats)
        && claims.iter().any(|claim| claim.is_many())
        && let Some(unit) = structure::repeated_unit(&case.input)
        && case.input.len() < STRETCH_PASSES
    {
        let mut longer = case.clone();
        longer.input.splice(unit.end..unit.end, case.input[unit].repeat(STRETCH_PASSES));
        bench.try_case(&longer)?;
    }
    Ok(())
}

/// Shortens an entry before it is first used.
pub(crate) fn trim(index: usize, bench: &mut Bench) {
    let entry = &mut bench.shared.corpus.entries[index];
    if !std::mem::replace(&mut entry.trimmed, true) && bench.shared.settings.uses(Technique::Trimming) {
        let (case, mut runs) = (entry.case.clone(), TRIM_RUNS);
        let mut accept = |case: &Case| {
            runs = runs.checked_sub(1)?;
            let trial = bench.try_case(case).ok()?;
            Some(bench.reduce(index, case, trial))
        };
        Shrinker { case, accept: &mut accept }.shorten();
    }
}

/// An entry's case with random bytes wherever its claims allow, so that an operand shows where it came from.
pub(super) fn colour(index: usize, bench: &mut Bench) -> Result<Case, Spent> {
    let mut case = bench.shared.corpus.entries[index].case.clone();
    let length = case.input.len();
    // Text seldom repeats a byte so often that its places cannot all be tried.
    let is_text = structure::is_text(&case.input);
    let mut ranges = VecDeque::from_iter(Some(0..length).filter(|range| !range.is_empty()));
    for _ in 0..if is_text { 0 } else { COLOUR_RUNS } {
        let Some(range) = ranges.pop_front() else { break };
        let mut coloured = case.clone();
        bench.shared.rng.fill(&mut coloured.input[range.clone()]);
        let trial = bench.try_case(&coloured)?;
        let entry = &bench.shared.corpus.entries[index];
        if trial.exited() && trial.run.cost <= 2 * entry.cost && entry.claims_hold(bench.executor.counters()) {
            case = coloured;
        } else if range.len() > 1 {
            let middle = range.start + range.len() / 2;
            ranges.extend([middle..range.end, range.start..middle]);
        }
    }
    // A trimmed case often ends just where the program looks next.
    if !is_text || bench.shared.rng.bool() {
        case.input.extend(std::iter::repeat_with(|| bench.shared.rng.u8(..)).take(COLOUR_TAIL));
    }
    Ok(case)
}
