//! The control-flow graph of the code under test, and the most unvisited blocks on one way through it.
//!
//! Blocks are fetched when first needed. Loops and recursion fold into strongly connected components, which are
//! numbered so that each comes after all that it leads to. Rescoring is then one pass from the first component that
//! changed, made only when a score is next asked for.

use probity_model::{GuestAddress, Probe};
use rustc_hash::FxHashMap;

use crate::bench::Bench;
use crate::{Block, Executor};

/// A block's index.
pub(super) type NodeId = usize;

/// The price of fetching a block, and of scoring a component, in fuel.
const FETCH_COST: u64 = 1_000;
const SCORE_COST: u64 = 30;

struct Node {
    block: Block,
    /// Its successors and then its callees; `None` until they are first needed.
    links: Option<Vec<NodeId>>,
    successors: usize,
    visited: bool,
    component: Option<usize>,
}

#[derive(Default)]
pub(super) struct Graph {
    nodes: Vec<Node>,
    by_address: FxHashMap<GuestAddress, Option<NodeId>>,
    components: Vec<Vec<NodeId>>,
    /// The scores of the first components; those of the rest are out of date.
    scores: Vec<u32>,
    /// How many of the covered probes have been marked.
    marked: usize,
    /// Work done and not yet charged.
    cost: u64,
}

impl Graph {
    /// The block that holds an address, if that is in the code under test.
    pub fn node(&mut self, executor: &mut dyn Executor, at: GuestAddress) -> Option<NodeId> {
        if let Some(&known) = self.by_address.get(&at) {
            return known;
        }
        self.cost += FETCH_COST;
        let node = executor.block(at).and_then(|block| {
            *self.by_address.entry(block.start).or_insert_with(|| {
                self.nodes.push(Node { block, links: None, successors: 0, visited: false, component: None });
                Some(self.nodes.len() - 1)
            })
        });
        self.by_address.insert(at, node);
        node
    }

    /// Marks the blocks that newly covered probes prove to have run, and charges for the work so far.
    pub fn catch_up(&mut self, bench: &mut Bench) {
        while let Some(&probe) = bench.shared.coverage.order.get(self.marked) {
            self.marked += 1;
            let reached = match bench.executor.probes()[probe as usize] {
                Probe::Branch { site, taken } => [Some(site), self.side(bench.executor, site, taken)],
                Probe::Source { .. } => [None, None],
                Probe::Select { site: at, .. }
                | Probe::Label { site: at, .. }
                | Probe::Entry(at)
                | Probe::Block { start: at, .. } => [Some(at), None],
            };
            for at in reached.into_iter().flatten() {
                if let Some(node) = self.node(bench.executor, at) {
                    self.visit(bench.executor, node);
                }
            }
        }
        bench.shared.stats.cost += std::mem::take(&mut self.cost);
    }

    /// Where one side of a conditional jump leads.
    pub fn side(&mut self, executor: &mut dyn Executor, site: GuestAddress, taken: bool) -> Option<GuestAddress> {
        let node = self.node(executor, site)?;
        let block = &self.nodes[node].block;
        block.successors.iter().copied().find(|&to| (to != block.end) == taken)
    }

    /// Marks a block, and all that must follow it.
    pub fn visit(&mut self, executor: &mut dyn Executor, first: NodeId) {
        let mut pending = vec![first];
        while let Some(id) = pending.pop() {
            let node = &mut self.nodes[id];
            if std::mem::replace(&mut node.visited, true) {
                continue;
            }
            self.scores.truncate(node.component.unwrap_or(usize::MAX));
            let only =
                (node.block.branch.is_none() && node.block.successors.len() == 1).then(|| node.block.successors[0]);
            let next = [only, node.block.callee];
            pending.extend(next.into_iter().flatten().filter_map(|at| self.node(executor, at)));
        }
    }

    /// Adds an indirect jump or call that a run was seen to make.
    pub fn connect(&mut self, executor: &mut dyn Executor, from: NodeId, target: GuestAddress) {
        let Some(to) = self.node(executor, target).filter(|to| !self.links(executor, from).contains(to)) else {
            return;
        };
        let node = &mut self.nodes[from];
        let is_call = node.block.successors == [node.block.end];
        node.links.get_or_insert_default().insert(node.successors, to);
        node.successors += usize::from(!is_call);
        // Only the components from this block's onwards can lead to it.
        let first = node.component.unwrap_or(self.components.len());
        self.scores.truncate(first);
        for id in self.components.drain(first..).flatten() {
            self.nodes[id].component = None;
        }
    }

    pub fn has_unvisited_successor(&mut self, executor: &mut dyn Executor, node: NodeId) -> bool {
        self.links(executor, node);
        self.nodes[node].links.iter().flatten().any(|&next| !self.nodes[next].visited)
    }

    /// The most unvisited blocks on one way from this block to the end of its function, with calls followed.
    pub fn score(&mut self, executor: &mut dyn Executor, node: NodeId) -> u32 {
        let component = self.nodes[node].component.unwrap_or_else(|| self.fold_from(executor, node));
        while self.scores.len() <= component {
            self.scores.push(self.score_component(self.scores.len()));
            self.cost += SCORE_COST;
        }
        self.scores[component]
    }

    /// One way can pass through every block of a loop, and make each block's call, but leaves by one exit.
    fn score_component(&self, component: usize) -> u32 {
        let best = |links: &[NodeId]| {
            let beyond = links.iter().filter_map(|&id| self.nodes[id].component).filter(|&other| other != component);
            beyond.map(|other| self.scores[other]).max().unwrap_or(0)
        };
        let (mut inside, mut after) = (0u32, 0);
        for node in self.components[component].iter().map(|&id| &self.nodes[id]) {
            let (successors, callees) = node.links.as_deref().unwrap_or_default().split_at(node.successors);
            inside = inside.saturating_add(u32::from(!node.visited)).saturating_add(best(callees));
            after = after.max(best(successors));
        }
        inside.saturating_add(after)
    }

    fn links(&mut self, executor: &mut dyn Executor, id: NodeId) -> &[NodeId] {
        if self.nodes[id].links.is_none() {
            let Block { successors, callee, .. } = self.nodes[id].block.clone();
            let mut links: Vec<NodeId> = successors.iter().filter_map(|&at| self.node(executor, at)).collect();
            self.nodes[id].successors = links.len();
            links.extend(callee.and_then(|at| self.node(executor, at)));
            self.nodes[id].links = Some(links);
        }
        self.nodes[id].links.as_deref().unwrap_or_default()
    }

    /// Gabow's path-based algorithm, over the blocks that have no component yet. Gives the root's.
    fn fold_from(&mut self, executor: &mut dyn Executor, root: NodeId) -> usize {
        let mut open = vec![root];
        let mut places = FxHashMap::from_iter([(root, 0)]);
        let mut boundaries = vec![0];
        let mut walk = vec![(root, 0)];
        while let Some((id, link)) = walk.pop() {
            self.cost += SCORE_COST;
            if let Some(&next) = self.links(executor, id).get(link) {
                walk.push((id, link + 1));
                match places.get(&next) {
                    _ if self.nodes[next].component.is_some() => {}
                    Some(&place) => boundaries.truncate(boundaries.partition_point(|&start| start <= place)),
                    None => {
                        places.insert(next, open.len());
                        boundaries.push(open.len());
                        open.push(next);
                        walk.push((next, 0));
                    }
                }
            } else if let Some(start) = boundaries.pop_if(|start| *start == places[&id]) {
                let members = open.split_off(start);
                members.iter().for_each(|&member| self.nodes[member].component = Some(self.components.len()));
                self.components.push(members);
            }
        }
        self.components.len() - 1
    }
}
