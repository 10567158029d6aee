//! Explains the branches that the tests take only one way: how much code lies behind each, and why it is not reached.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use probity_coverage::{Obstacle, Reason};
use probity_engine::Watch;
use probity_model::{Case, GuestAddress, Keep, Path, Probe};
use probity_search::Executor;
use rustc_hash::FxHashMap;

use super::fallible;
use super::runner::Runner;
use super::verdicts::{Side, side};

/// A call's result is followed through at most this many branches.
const MOST_TESTS_OF_A_RESULT: usize = 2;

/// `reached` holds the tests' blocks and branches, sorted. Tracing and solving take up to `effort` fuel.
pub fn explain(runner: &mut Runner, tests: &[Case], reached: &[Probe], effort: u64) -> Vec<(GuestAddress, Obstacle)> {
    let sides = |probe: &Probe| if let Probe::Branch { site, taken } = *probe { Some((site, taken)) } else { None };
    let all: BTreeSet<Side> = reached.iter().filter_map(sides).collect();
    let at_startup: BTreeSet<Side> = runner.machine.startup_probes().iter().filter_map(sides).collect();
    let mut uncovered = Uncovered::new(reached);
    let (mut obstacles, mut unknown) = (BTreeMap::new(), BTreeSet::new());
    for &(site, taken) in all.iter().filter(|&&(site, taken)| !all.contains(&(site, !taken))) {
        let Some(block) = runner.block(site) else { continue };
        let other =
            if taken { Some(block.end) } else { block.successors.iter().copied().find(|&next| next != block.end) };
        let blocks_behind = other.map_or(0, |other| uncovered.count_from(runner, other));
        let known = runner.verdicts.of((site, taken));
        if known.is_none() {
            unknown.insert((site, taken));
        }
        let reason = known.unwrap_or(match () {
            _ if follows_fallible_call(runner, site) => Reason::NeedsFailure,
            _ if at_startup.contains(&(site, taken)) => Reason::Independent,
            _ => Reason::Untried,
        });
        obstacles.insert(site, Obstacle { blocks_behind, reason });
    }

    // Tracing is cheap and solving is not, so all tracing comes first.
    let (mut stop, mut decided) = (runner.stop_after(effort), Vec::new());
    for case in tests {
        if unknown.is_empty() || stop() {
            break;
        }
        runner.run_watching(case, Watch::Edges, runner.fuel);
        let probes = runner.machine.probes(Watch::Edges);
        let passed = runner.hits(Watch::Edges).filter_map(|hit| sides(&probes[hit as usize]));
        let passed: Vec<Side> = passed.filter(|side| unknown.remove(side)).collect();
        if passed.is_empty() {
            continue;
        }
        let deciding: BTreeSet<Side> = trace(runner, case).decisions.iter().filter_map(side).collect();
        let blind = runner.tracer.blind_spots().clone();
        for side @ (site, _) in passed {
            let function = runner.code.function(runner.machine.modules(), site).unwrap_or_default();
            let Some(obstacle) = obstacles.get_mut(&site) else { continue };
            obstacle.reason = if deciding.contains(&side) {
                decided.push((Reverse(obstacle.blocks_behind), side, case));
                Reason::Untried
            } else if obstacle.reason == Reason::NeedsFailure {
                Reason::NeedsFailure
            } else if blind.unmodelled.range(function).next().is_some() {
                Reason::Unmodelled
            } else if blind.cut_short {
                Reason::GaveUp
            } else {
                Reason::Independent
            };
        }
    }

    decided.sort();
    for (_, wanted, case) in decided.into_iter().take_while(|_| !stop()) {
        let mut path = trace(runner, case);
        let Some(index) = path.decisions.iter().position(|decision| side(decision) == Some(wanted)) else { continue };
        runner.spent.update(|spent| spent + path.solver.solve(index, Keep::Prefix).cost);
        obstacles.entry(wanted.0).and_modify(|known| known.reason = runner.verdicts.of(wanted).unwrap_or(known.reason));
    }
    obstacles.into_iter().collect()
}

fn trace(runner: &mut Runner, case: &Case) -> Path {
    let path = runner.trace(case, runner.fuel);
    runner.spent.update(|spent| spent + path.run.cost);
    path
}

fn follows_fallible_call(runner: &mut Runner, branch: GuestAddress) -> bool {
    let mut within = branch;
    for _ in 0..MOST_TESTS_OF_A_RESULT {
        let Some(start) = runner.block(within).map(|block| block.start) else { break };
        within = GuestAddress(start.0 - 1);
        if let Some(name) = runner.code.import_called(within) {
            return fallible::is_fallible(name) && fallible::tests_result(&runner.machine, start, branch);
        }
        if runner.block(within).is_none_or(|before| before.branch.is_none()) {
            break;
        }
    }
    false
}

/// The graph of the blocks that no test runs, built as far as it is walked.
struct Uncovered {
    /// The ends of covered code, by its starts.
    covered: BTreeMap<GuestAddress, GuestAddress>,
    numbers: FxHashMap<GuestAddress, usize>,
    nodes: Vec<Node>,
    walks: u32,
}

struct Node {
    start: GuestAddress,
    /// Known once it has been walked.
    next: Option<Vec<usize>>,
    last_walk: u32,
}

impl Uncovered {
    fn new(reached: &[Probe]) -> Self {
        let blocks = reached
            .iter()
            .filter_map(|probe| if let Probe::Block { start, end } = *probe { Some((start, end)) } else { None });
        Self { covered: blocks.collect(), numbers: FxHashMap::default(), nodes: Vec::new(), walks: 0 }
    }

    fn number(&mut self, start: GuestAddress) -> Option<usize> {
        if self.covered.range(..=start).next_back().is_some_and(|(_, &end)| start < end) {
            return None;
        }
        Some(*self.numbers.entry(start).or_insert_with(|| {
            self.nodes.push(Node { start, next: None, last_walk: 0 });
            self.nodes.len() - 1
        }))
    }

    /// How many uncovered blocks can be reached from here through uncovered blocks, with calls followed.
    fn count_from(&mut self, runner: &mut Runner, start: GuestAddress) -> u32 {
        self.walks += 1;
        let (mut waiting, mut count) = (Vec::from_iter(self.number(start)), 0);
        while let Some(node) = waiting.pop().filter(|_| count < Obstacle::MOST_BLOCKS) {
            if std::mem::replace(&mut self.nodes[node].last_walk, self.walks) == self.walks {
                continue;
            }
            count += 1;
            if self.nodes[node].next.is_none() {
                let block = runner.block(self.nodes[node].start).unwrap_or_default();
                let next =
                    block.successors.into_iter().chain(block.callee).filter_map(|next| self.number(next)).collect();
                self.nodes[node].next = Some(next);
            }
            waiting.extend(self.nodes[node].next.iter().flatten());
        }
        count
    }
}
