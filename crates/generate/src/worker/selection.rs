//! Chooses the tests, and measures those that were chosen.

use std::collections::BTreeSet;

use probity_engine::{Machine, Watch};
use probity_model::{Case, GuestAddress, Outcome, Probe};
use probity_search::Cover;
use probity_suite::{End, NativeRun};

use super::runner::Runner;
use crate::protocol::{Entrant, Repeat, Review, Reviewed};

/// The fewest candidates that reach what the `kept` cases do not, shrunk with up to `effort` fuel.
pub fn select(runner: &mut Runner, kept: &[Case], candidates: Vec<Case>, effort: u64) -> Vec<Case> {
    runner.source_probes.choosing = true;
    let mut reached = Vec::new();
    for case in kept {
        let hits = edges(runner, case).unwrap_or_default();
        reached.resize(runner.machine.probes(Watch::Edges).len(), false);
        hits.into_iter().for_each(|hit| reached[hit as usize] = true);
    }

    runner.hidden = (0..).zip(reached).filter(|&(_, reached)| reached).map(|(index, _)| index).collect();
    let (fuel, mut stop) = (runner.fuel, runner.stop_after(effort));
    let chosen = probity_search::minimise(runner, candidates, fuel, &mut stop);
    runner.hidden.clear();
    runner.source_probes.choosing = false;

    // Where nothing is kept, even a program without a single branch gets a test.
    chosen.into_iter().filter(|chosen| kept.is_empty() || !chosen.unique.is_empty()).map(|chosen| chosen.case).collect()
}

pub fn review(runner: &mut Runner, entrants: &[Entrant]) -> Review {
    runner.source_probes.choosing = true;
    let hits: Vec<_> = entrants.iter().map(|entrant| edges(runner, &entrant.case)).collect();
    let mut cover = Cover::default();
    hits.iter().flatten().for_each(|own| cover.add(own));

    let mut stays = vec![true; entrants.len()];
    let mut left = entrants.len();
    for (index, entrant) in entrants.iter().enumerate().rev() {
        if !entrant.pinned && left > 1 && hits[index].as_ref().is_some_and(|own| cover.drop_if_needless(own)) {
            stays[index] = false;
            left -= 1;
        }
    }

    let mut reached = Vec::new();
    let mut measure = |index: usize| {
        let probes = runner.machine.probes(Watch::Edges);
        let unique = hits[index].iter().flat_map(|own| cover.unique(own));
        // A source probe lies in no function, so it cannot name a test.
        let in_code = unique.map(|hit| probes[hit as usize]).filter(|probe| !matches!(probe, Probe::Source { .. }));
        let unique = in_code.map(place).collect();
        let outcome = runner.run_watching(&entrants[index].case, Watch::Blocks, runner.fuel).outcome;
        let status = if let Outcome::Exit(status) = outcome { Some(status) } else { None };
        if status.is_some() {
            reached.resize(runner.machine.probes(Watch::Blocks).len(), false);
            runner.hits(Watch::Blocks).for_each(|hit| reached[hit as usize] = true);
            runner.source_probes.keep(&runner.machine);
        }
        let first = status.filter(|_| entrants[index].is_new).and_then(|status| repeat(&runner.machine, status));
        let others = first.as_ref().map(|first| repeats_elsewhere(runner, &entrants[index].case, first));
        let repeats = first.into_iter().chain(others.into_iter().flatten()).collect();
        Reviewed { unique, repeats }
    };
    let tests = stays.iter().enumerate().map(|(index, stays)| stays.then(|| measure(index))).collect();

    runner.source_probes.choosing = false;
    let source_probes = runner.source_probes.take_dump();

    let machine = &runner.machine;
    let startup = if entrants.is_empty() { &[] } else { machine.startup_probes() };
    let after = machine.probes(Watch::Blocks).iter().zip(reached).filter(|&(_, hit)| hit).map(|(probe, _)| probe);
    let reached: BTreeSet<Probe> = startup.iter().chain(after).copied().collect();
    Review {
        tests,
        source_probes,
        reached: reached.into_iter().collect(),
        modules: machine.modules().to_vec(),
        notes: runner.notes(),
    }
}

/// What the program says when the seal refuses it something is no sign that its results vary.
fn repeat(machine: &Machine, status: u8) -> Option<Repeat> {
    machine.was_faithful().then(|| (status, [machine.stdout().into(), machine.stderr().into()]))
}

/// A run in the other kind of sandbox, and perhaps on a slower machine.
fn run_elsewhere(runner: &mut Runner, case: &Case, slower: bool) -> Option<Repeat> {
    runner.machine.be_elsewhere(true, slower);
    let outcome = runner.run_watching(case, Watch::Blocks, runner.fuel).outcome;
    runner.machine.be_elsewhere(false, false);
    if let Outcome::Exit(status) = outcome { repeat(&runner.machine, status) } else { None }
}

/// A slower machine counts only for lines that change in place. Another status or more lines are likely those of a
/// deadline or a progress report, which a real run does not meet. All that the other sandbox changes counts.
fn repeats_elsewhere(runner: &mut Runner, case: &Case, first: &Repeat) -> Vec<Repeat> {
    let slow = run_elsewhere(runner, case, true);
    if slow.as_ref() == Some(first) {
        return Vec::new();
    }
    let (status, usual) = first;
    let mut slow = slow.filter(|(other, _)| other == status);
    let lines = |bytes: &[u8]| bytes.split_inclusive(|&byte| byte == b'\n').count();
    let streams = slow.iter_mut().flat_map(|(_, streams)| streams).zip(usual);
    for (stream, usual) in streams.filter(|(stream, usual)| lines(stream) != lines(usual)) {
        stream.clone_from(usual);
    }
    slow.into_iter().chain(run_elsewhere(runner, case, false)).collect()
}

/// What a native run should give, if the sealed one exits with no file changed and nothing refused.
pub fn as_native(runner: &mut Runner, case: &Case) -> Option<NativeRun> {
    let Outcome::Exit(status) = runner.run_watching(case, Watch::Edges, runner.fuel).outcome else { return None };
    let Runner { machine, masks, .. } = runner;
    (machine.was_faithful() && !machine.changed_files()).then(|| {
        let [stdout, stderr] = [machine.stdout(), machine.stderr()].map(|bytes| masks.apply(bytes.into()));
        NativeRun { end: End::Exit(status), stdout, stderr, files: Default::default() }
    })
}

/// The counters that a case raises, if it exits.
fn edges(runner: &mut Runner, case: &Case) -> Option<Vec<u32>> {
    let outcome = runner.run_watching(case, Watch::Edges, runner.fuel).outcome;
    matches!(outcome, Outcome::Exit(_)).then(|| runner.hits(Watch::Edges).collect())
}

pub fn place(probe: Probe) -> GuestAddress {
    match probe {
        Probe::Branch { site, .. } | Probe::Select { site, .. } | Probe::Label { site, .. } => site,
        Probe::Entry(start) | Probe::Block { start, .. } | Probe::Source { unit: start, .. } => start,
    }
}
