//! The control flow of a unit, and the choice of the places that get a probe.
//!
//! A place needs none if others imply it:
//!
//! - places that control always passes together share one;
//! - a branch ran if any of its outcomes did;
//! - a join ran if any place before it did.
//!
//! None of these holds across a call that may not return, which is why calls are in the graph.

use probity_coverage::source::Point;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::edits::{Edits, Slot, set};

pub type NodeId = u32;

/// Where a node's probe would go.
#[derive(Clone, Copy)]
pub enum Site {
    /// Before a statement.
    Statement(Slot),
    /// After an `if` that has no `else`.
    Else(Slot),
    /// After a parenthesised condition, for when it has this value.
    Condition(Slot, bool),
    /// Where an expression is wanted.
    Expression(Slot),
}

/// How control can come to a node, other than by an edge.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    EdgesOnly,
    /// It is a function's entry or a label.
    FromAnywhere,
    /// From the middle of this node's statement.
    Within(NodeId),
}

/// A statement, an outcome or a join.
pub struct Node {
    pub entry: Entry,
    pub site: Option<Site>,
    /// A decision's probes, of which one is set exactly if this ran.
    pub given: Option<Vec<u32>>,
    /// Whether control may fail to go on from here.
    pub stops: bool,
    /// Whether it is already clear that nothing leads here.
    pub dead: bool,
}

/// A call, or anything else that may not come back.
pub struct Call<'a> {
    pub from: NodeId,
    pub caller: &'a [u8],
    /// `None` if it is not known.
    pub callee: Option<&'a [u8]>,
}

#[derive(Default)]
pub struct Flow<'a> {
    pub nodes: Vec<Node>,
    pub edges: Vec<(NodeId, NodeId)>,
    /// Edges into loops that have no other way in.
    pub loop_entries: Vec<(NodeId, NodeId)>,
    pub calls: Vec<Call<'a>>,
    /// The functions defined here that no other definition replaces, with the node at which each returns.
    pub exits: Vec<(&'a [u8], NodeId)>,
}

/// How each node is known.
pub struct Plan {
    pub points: Vec<Point>,
    point_of: Vec<Option<u32>>,
}

impl Plan {
    /// `None` for a needed node if no path leads to it.
    pub fn point(&self, node: NodeId) -> Option<u32> {
        self.point_of[node as usize]
    }

    pub fn add(&mut self, point: Point) -> u32 {
        self.points.push(point);
        self.points.len() as u32 - 1
    }
}

/// The nodes that control always passes together, from the first to the last.
struct Chain {
    members: Vec<usize>,
    needed: bool,
}

impl Flow<'_> {
    /// Which nodes some path leads to.
    pub fn live(&self) -> Vec<bool> {
        let mut after = vec![Vec::new(); self.nodes.len()];
        let mut pending = Vec::new();
        self.edges.iter().for_each(|&(from, to)| after[from as usize].push(to as usize));
        for (index, node) in self.nodes.iter().enumerate() {
            match node.entry {
                Entry::FromAnywhere => pending.push(index),
                Entry::Within(outer) => after[outer as usize].push(index),
                Entry::EdgesOnly => {}
            }
        }
        let mut live = vec![false; self.nodes.len()];
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut live[index], true) {
                pending.append(&mut after[index]);
            }
        }
        live
    }

    /// Marks the calls of functions that may not return, however indirectly.
    fn mark_stops(&mut self, live: &[bool]) {
        let returning: FxHashSet<_> =
            self.exits.iter().filter(|exit| live[exit.1 as usize]).map(|exit| exit.0).collect();
        let (mut pending, mut calls_of) = (Vec::new(), FxHashMap::<_, Vec<_>>::default());
        for call in self.calls.iter().filter(|call| live[call.from as usize]) {
            match call.callee.filter(|callee| returning.contains(callee)) {
                Some(callee) => calls_of.entry(callee).or_default().push(call),
                None => pending.push(call),
            }
        }
        while let Some(call) = pending.pop() {
            self.nodes[call.from as usize].stops = true;
            pending.extend(calls_of.remove(call.caller).unwrap_or_default());
        }
    }

    /// Puts in the probes that it takes to know the `needed` nodes, numbered from `probes` on.
    pub fn plan(mut self, live: &[bool], needed: &[bool], probes: &mut u32, edits: &mut Edits) -> Plan {
        self.mark_stops(live);
        let count = self.nodes.len();
        let (mut before, mut after) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        for &(from, to) in self.edges.iter().filter(|edge| live[edge.0 as usize]) {
            after[from as usize].push(to as usize);
            before[to as usize].push(from as usize);
        }
        let only_edges = |node: usize| self.nodes[node].entry == Entry::EdgesOnly;
        let has_one_way_in = |node: usize| only_edges(node) && before[node].len() == 1;
        let surely_goes_on = |node: usize| !self.nodes[node].stops && after[node].len() == 1;

        let loop_entries: FxHashSet<_> = self.loop_entries.iter().map(|&(a, b)| (a as usize, b as usize)).collect();
        let follower = |node: usize| {
            let next = surely_goes_on(node).then(|| after[node][0]);
            next.filter(|&next| has_one_way_in(next) || loop_entries.contains(&(node, next)))
        };
        let mut follows = vec![false; count];
        (0..count).filter_map(follower).for_each(|next| follows[next] = true);
        let mut chain_of = vec![usize::MAX; count];
        let mut chains = Vec::new();
        for first in (0..count).filter(|&node| live[node] && !follows[node]) {
            let members: Vec<_> = std::iter::successors(Some(first), |&node| follower(node)).collect();
            members.iter().for_each(|&node| chain_of[node] = chains.len());
            chains.push(Chain { needed: members.iter().any(|&node| needed[node]), members });
        }

        let mut plan = Plan { points: Vec::new(), point_of: vec![None; count] };
        let mut branches = Vec::new();
        for (index, chain) in chains.iter().enumerate() {
            let (first, last) = (chain.members[0], chain.members[chain.members.len() - 1]);
            let is_known_later =
                |&next: &usize| has_one_way_in(next) && chain_of[next] > index && chains[chain_of[next]].needed;
            let known_before = |&node: &usize| plan.point_of[node].filter(|_| surely_goes_on(node));
            let earlier: Option<Vec<u32>> = before[first].iter().map(known_before).collect();
            let point = if let Some(given) = &self.nodes[first].given {
                let parts = given.iter().map(|&probe| plan.add(Point::Probe(probe))).collect();
                Point::Any(parts)
            } else if !self.nodes[last].stops && after[last].len() > 1 && after[last].iter().all(is_known_later) {
                branches.push(chain);
                continue;
            } else if let Some(earlier) = earlier.filter(|_| only_edges(first)) {
                Point::Any(earlier)
            } else if let Some(site) =
                chain.members.iter().find_map(|&node| self.nodes[node].site).filter(|_| chain.needed)
            {
                site.fill(*probes, edits);
                *probes += 1;
                Point::Probe(*probes - 1)
            } else {
                continue;
            };
            chain.assign(point, &mut plan);
        }
        for chain in branches.into_iter().rev() {
            let outcomes = &after[chain.members[chain.members.len() - 1]];
            chain.assign(Point::Any(outcomes.iter().filter_map(|&next| plan.point_of[next]).collect()), &mut plan);
        }
        plan
    }
}

impl Chain {
    fn assign(&self, point: Point, plan: &mut Plan) {
        let point = plan.add(point);
        self.members.iter().for_each(|&node| plan.point_of[node] = Some(point));
    }
}

impl Site {
    fn fill(self, probe: u32, edits: &mut Edits) {
        let set = set(probe);
        let (slot, text) = match self {
            Self::Statement(slot) => (slot, format!("{set};")),
            Self::Else(slot) => (slot, format!("else{{{set};}}")),
            Self::Condition(slot, true) => (slot, format!("&&({set},1)")),
            Self::Condition(slot, false) => (slot, format!("||({set},0)")),
            Self::Expression(slot) => (slot, set),
        };
        *edits.text(slot) = text;
    }
}
