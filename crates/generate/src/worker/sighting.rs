//! Finds where a failing case fails.
//!
//! The instruction at which fuel or the stack runs out is chance. So a hang is placed at the outermost loop that is
//! still turning, and stack exhaustion at the call that recurs.

use probity_engine::Watch;
use probity_model::{Bound, Case, Crash, DefectKind, GuestAddress, LoadedModule, Outcome, Probe, Run};
use probity_suite::End;

use super::runner::Runner;
use crate::protocol::{Failure, Sighting};

const MOST_FRAMES: usize = 48;

/// `None` if the case does not fail with this much fuel.
pub fn examine(runner: &mut Runner, case: &Case, fuel: u64) -> Option<Sighting> {
    let located = locate(runner, case, fuel)?;
    // A panic that passes for an exit has been under the heap check already.
    let crash = located.failure.crash().filter(|end| !matches!(end, End::Exit(_)));
    let cause = crash.and_then(|_| super::heap::cause_of_crash(runner, case));
    cause.or(Some(located))
}

/// A smaller case that fails in the same way at the same place.
pub fn shrink(runner: &mut Runner, sighting: Sighting, effort: u64) -> Sighting {
    if sighting.finding.is_some() {
        return sighting;
    }
    let (fuel, wanted, mut stop) = (sighting.fuel, way_and_place(&sighting), runner.stop_after(effort));
    let mut holds = |case: &Case| locate(runner, case, fuel).is_some_and(|found| way_and_place(&found) == wanted);
    let case = probity_search::shrink(sighting.case.clone(), &mut holds, &mut stop);
    if case == sighting.case { sighting } else { examine(runner, &case, fuel).unwrap_or(sighting) }
}

pub fn way_and_place(sighting: &Sighting) -> (Failure, Option<GuestAddress>) {
    (sighting.failure, blamed(&sighting.stack, &sighting.modules))
}

fn locate(runner: &mut Runner, case: &Case, fuel: u64) -> Option<Sighting> {
    let run = runner.run_watching(case, Watch::Edges, fuel);
    place(runner, case, run, fuel, |runner| runner.run_watching(case, Watch::Edges, fuel))
}

/// How and where the run that has just ended failed. `again` repeats it.
pub fn place(
    runner: &mut Runner,
    case: &Case,
    run: Run,
    fuel: u64,
    again: impl FnOnce(&mut Runner) -> Run,
) -> Option<Sighting> {
    let is_out_of_fuel = run.outcome == Outcome::Hang && run.cost >= fuel / 2;
    let outcome = if is_out_of_fuel { runner.run_on(Watch::Blocks, fuel / 4).outcome } else { run.outcome };
    let panic = runner.panic.take();
    let (failure, mut stack) = match (outcome, &panic) {
        (Outcome::Crash(_), Some((panic, end))) => {
            (Failure::Panic { site: panic.site(), end: *end }, stack_of_report(runner, panic.offset, again))
        }
        (Outcome::Crash(Crash { kind, signal, .. }), None) => {
            let mut stack = runner.unwind();
            if kind == DefectKind::StackExhaustion {
                probity_tools::start_at_recursion(&mut stack, runner.machine.modules());
            }
            (Failure::Crash { kind, signal }, stack)
        }
        (Outcome::Hang, _) if is_out_of_fuel => (Failure::Looping, locate_loop(runner)),
        (Outcome::Hang, _) => (Failure::Blocked, runner.unwind()),
        _ => return None,
    };
    stack.truncate(MOST_FRAMES);
    let (modules, panic) = (runner.machine.modules().to_vec(), panic.map(|(panic, _)| panic.into()));
    Some(Sighting { case: case.clone(), failure, fuel, stack, modules, finding: None, panic })
}

/// A panic has unwound its stack by the end, so the run is repeated up to where it writes its report.
fn stack_of_report(
    runner: &mut Runner,
    offset: Option<usize>,
    again: impl FnOnce(&mut Runner) -> Run,
) -> Vec<GuestAddress> {
    runner.machine.stop_at_stderr(offset);
    let has_stopped = offset.is_some() && again(runner).outcome == Outcome::Passed(Bound::Output);
    runner.machine.stop_at_stderr(None);
    if has_stopped { runner.unwind() } else { Vec::new() }
}

pub fn blamed(stack: &[GuestAddress], modules: &[LoadedModule]) -> Option<GuestAddress> {
    stack.iter().copied().find(|&at| LoadedModule::any_tests(modules, at))
}

/// The stack from the outermost function that the last stretch of the run was in, starting at its first such block.
fn locate_loop(runner: &mut Runner) -> Vec<GuestAddress> {
    let mut stack = runner.unwind();
    let probes = runner.machine.probes(Watch::Blocks);
    let block = |hit| if let Probe::Block { start, end } = probes[hit as usize] { Some(start..end) } else { None };
    let turning: Vec<_> = runner.hits(Watch::Blocks).filter_map(block).collect();
    if let Some(depth) = stack.iter().rposition(|at| turning.iter().any(|block| block.contains(at))) {
        stack.drain(..depth);
        if let Some(function) = runner.code.function(runner.machine.modules(), stack[0]) {
            let starts = turning.iter().map(|block| block.start).filter(|start| function.contains(start));
            stack[0] = starts.min().unwrap_or(stack[0]);
        }
    }
    stack
}
