//! PSHC: the shortest prefix whose suffix holds the most unvisited blocks.
//!
//! 1. Each decision on a path already run, with its other side untried, is a candidate.
//! 2. Its score is the most unvisited blocks on one way from that other side. A score of 0 drops it.
//! 3. Uncovered edges go first, then the shortest prefix with loops folded, then the highest score.
//! 4. The caller solves for the flip, runs the result and adds its path.
//! 5. An edge is tried a fixed number of times in each bounded call context, earliest occurrence first, which makes
//!    the number of paths independent of trip counts.
//!
//! Coverage only makes a rank worse, so rescoring is lazy: the head of the queue is ranked again, and goes back if
//! it has fallen.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use probity_model::{CallFrame, ContextId, Decision, DecisionKind, GuestAddress};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Graph, NodeId};
use super::paths::Flip;
use super::{Choice, NewPath, Scheduler};
use crate::bench::Bench;

/// How often an edge is tried in one context.
const TRIES: usize = 4;
/// The calls in the code under test that tell contexts apart.
const CONTEXT_CALLS: usize = 2;
/// The calls looked at to find where a path goes on after its function returns.
const MOST_FRAMES: usize = 32;
/// The price of looking at one decision, in fuel.
const DECISION_COST: u64 = 100;

type Context = [Option<NodeId>; CONTEXT_CALLS];

/// The other side of a decision, in a bounded call context.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Edge {
    site: GuestAddress,
    kind: DecisionKind,
    context: Context,
}

struct Candidate {
    flip: Flip,
    /// The different decisions before it, so a loop counts once.
    prefix: usize,
    /// Where the calls under way return to in the code under test, innermost first.
    returns: Rc<[NodeId]>,
}

#[derive(Default)]
struct Attempts {
    made: usize,
    /// Shortest prefix first; no more than may still be tried.
    waiting: Vec<Candidate>,
    /// The rank under which the edge is in the queue.
    queued: Option<Rank>,
}

/// The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    covered: bool,
    prefix: usize,
    score: Reverse<u32>,
}

#[derive(Default)]
pub(super) struct Pshc {
    edges: FxHashMap<Edge, usize>,
    attempts: Vec<Attempts>,
    queue: BinaryHeap<Reverse<(Rank, usize)>>,
}

impl Scheduler for Pshc {
    fn add(&mut self, new: &NewPath, graph: &mut Graph, bench: &mut Bench) {
        bench.shared.stats.cost += DECISION_COST * new.decisions.len() as u64;
        let mut stacks = FxHashMap::default();
        let mut passed = FxHashSet::default();
        let mut changed = Vec::new();
        for (index, decision) in new.decisions.iter().enumerate() {
            let returns: &Rc<[NodeId]> =
                stacks.entry(decision.context).or_insert_with(|| returns(decision.context, new.frames, graph, bench));
            let context = std::array::from_fn(|depth| returns.get(depth).copied());
            passed.insert((decision.site, context));
            if index < new.suffix {
                continue;
            }
            let mut kind = decision.kind;
            if let DecisionKind::Jump { target } = &mut kind {
                if let Some(from) = graph.node(bench.executor, decision.site) {
                    graph.connect(bench.executor, from, *target);
                }
                // Solving asks for every other target at once, so they are one edge.
                *target = GuestAddress(0);
            }
            let edge = Edge { site: decision.site, kind, context };
            let prefix = passed.len();
            changed.extend(self.offer(edge, prefix, || Candidate {
                flip: new.flip(index),
                prefix,
                returns: returns.clone(),
            }));
        }
        for edge in changed {
            self.enqueue(edge, graph, bench);
        }
    }

    fn select(&mut self, graph: &mut Graph, bench: &mut Bench) -> Option<Choice> {
        while let Some(Reverse((queued, edge))) = self.queue.pop() {
            let attempts = &mut self.attempts[edge];
            if attempts.queued.take_if(|rank| *rank == queued).is_none() {
                continue;
            }
            let chosen = attempts.rank(graph, bench).filter(|rank| *rank <= queued).map(|rank| {
                attempts.made += 1;
                Choice { flip: attempts.waiting.remove(0).flip, uncovered: !rank.covered }
            });
            self.enqueue(edge, graph, bench);
            if chosen.is_some() {
                return chosen;
            }
        }
        None
    }

    fn has_uncovered(&self) -> bool {
        self.queue.peek().is_some_and(|Reverse((rank, _))| !rank.covered)
    }

    fn forgive(&mut self) {
        for attempts in self.attempts.iter_mut().filter(|attempts| attempts.made == TRIES) {
            attempts.made -= 1;
        }
    }
}

impl Pshc {
    /// Lets a candidate wait for its edge, unless enough with no longer a prefix do. Gives the edge if it is first.
    fn offer(&mut self, edge: Edge, prefix: usize, candidate: impl FnOnce() -> Candidate) -> Option<usize> {
        let edge = *self.edges.entry(edge).or_insert_with(|| {
            self.attempts.push(Attempts::default());
            self.attempts.len() - 1
        });
        let Attempts { made, waiting, .. } = &mut self.attempts[edge];
        let place = waiting.partition_point(|other| other.prefix <= prefix);
        if place < TRIES - *made {
            waiting.insert(place, candidate());
            waiting.truncate(TRIES - *made);
        }
        (place == 0 && *made < TRIES).then_some(edge)
    }

    fn enqueue(&mut self, edge: usize, graph: &mut Graph, bench: &mut Bench) {
        let attempts = &mut self.attempts[edge];
        let rank = attempts.rank(graph, bench);
        if std::mem::replace(&mut attempts.queued, rank) != rank {
            self.queue.extend(rank.map(|rank| Reverse((rank, edge))));
        }
    }
}

impl Attempts {
    /// The rank of the first candidate, after dropping those that score 0.
    fn rank(&mut self, graph: &mut Graph, bench: &mut Bench) -> Option<Rank> {
        while let Some(candidate) = self.waiting.first() {
            let (uncovered, blocks) = prospect(candidate, self.made == 0, graph, bench);
            // An uncovered edge counts as a block, or an `if` with no `else` would never be skipped.
            let score = blocks.saturating_add(u32::from(uncovered));
            if score > 0 {
                return Some(Rank { covered: !uncovered, prefix: candidate.prefix, score: Reverse(score) });
            }
            self.waiting.remove(0);
        }
        None
    }
}

/// Whether the other side is uncovered, and the most unvisited blocks on one way from it.
fn prospect(candidate: &Candidate, untried: bool, graph: &mut Graph, bench: &mut Bench) -> (bool, u32) {
    let Decision { site, kind, .. } = candidate.flip.decision;
    let (executor, coverage) = (&mut *bench.executor, &bench.shared.coverage);
    let here = graph.node(executor, site);
    let (uncovered, from) = match (kind, here) {
        (DecisionKind::Division | DecisionKind::Bounds, _) => return (true, 0),
        (DecisionKind::Select { taken }, _) => return (here.is_some() && !coverage.has_side(site, !taken), 0),
        (DecisionKind::Branch { taken, other }, Some(_)) => {
            (!coverage.has_side(site, !taken), graph.node(executor, other))
        }
        (DecisionKind::Jump { .. }, Some(node)) => (untried || graph.has_unvisited_successor(executor, node), here),
        // The input may be read before the snapshot's callers are known.
        (DecisionKind::EndOfInput, None) if candidate.returns.is_empty() => {
            return (false, u32::from(coverage.one_sided > 0));
        }
        // A decision inside a library is worth what follows its call.
        _ => (false, here),
    };
    let ways = from.iter().chain(&*candidate.returns);
    let blocks = ways.map(|&node| graph.score(executor, node)).fold(0, u32::saturating_add);
    (uncovered || untried && blocks > 0 && matches!(kind, DecisionKind::Summary { .. }), blocks)
}

fn returns(context: Option<ContextId>, frames: &[CallFrame], graph: &mut Graph, bench: &mut Bench) -> Rc<[NodeId]> {
    let frame = |id: Option<ContextId>| frames.get(id?.0 as usize);
    let stack = std::iter::successors(frame(context), |inner| frame(inner.caller)).take(MOST_FRAMES);
    let nodes: Rc<[NodeId]> = stack.filter_map(|frame| graph.node(bench.executor, frame.return_to)).collect();
    // No probe leads to the code that follows a call made before the snapshot.
    nodes.iter().for_each(|&node| graph.visit(bench.executor, node));
    nodes
}
