//! The control flow of a unit, and the choice of the places that get a probe.
//!
//! A place needs none if others imply it:
//!
//! - places that control always passes together share one;
//! - a branch, or a statement that holds a `?:`, ran if any of its outcomes did;
//! - a join ran if any place before it did.
//!
//! None of these holds across a call that may not return, and whatever can fault counts as such a call. Nor does a
//! probe speak for a later place if anything is computed between them, so even a signal cannot make more seem to have
//! run. With [`crate::Options::fast`], a fault is only something computed, and nothing else is.

use probity_coverage::source::Point;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::edits::Slot;
use crate::library;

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
    pub function: usize,
    pub entry: Entry,
    pub site: Option<Site>,
    /// A decision's probes, of which one is set exactly if this ran.
    pub given: Option<Vec<u32>>,
    /// Whether control may fail to go on from here.
    pub stops: bool,
    /// Whether it computes something, in the middle of which a run may meet its end.
    pub works: bool,
    /// Whether it is already clear that nothing leads here.
    pub dead: bool,
}

/// A call, or anything else that may not come back.
pub struct Call<'a> {
    pub from: NodeId,
    pub caller: &'a [u8],
    /// `None` if it is not known.
    pub callee: Option<Callee<'a>>,
    /// Whether it can only come after its node's [`Choice`].
    pub follows_choice: bool,
}

/// A function that is called by name.
#[derive(Clone, Copy)]
pub struct Callee<'a> {
    pub name: &'a [u8],
    /// Whether it is the compiler's or a system header's. The user's own may have a name of the C library's.
    pub is_system: bool,
}

/// A node, and the outcomes of a `?:` that it always evaluates.
pub type Choice = (NodeId, [NodeId; 2]);

#[derive(Default)]
pub struct Flow<'a> {
    pub nodes: Vec<Node>,
    pub edges: Vec<(NodeId, NodeId)>,
    /// Edges into loops that have no other way in.
    pub loop_entries: Vec<(NodeId, NodeId)>,
    pub calls: Vec<Call<'a>>,
    pub choices: Vec<Choice>,
    /// The functions defined here that no other definition replaces, with the node at which each returns.
    pub exits: Vec<(&'a [u8], NodeId)>,
}

/// A probe, and where it goes.
pub struct Placed {
    pub number: u32,
    pub function: usize,
    pub site: Site,
}

/// How each node is known.
pub struct Plan {
    pub probes: Vec<Placed>,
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
    /// From this member on, nothing works before the last needed one has started.
    sure_of_needed: usize,
    /// From this member on, nothing works at all.
    sure_of_end: usize,
    known: Known,
    /// Whether its point can be made to prove that control left it, and whether a join relies on that.
    can_prove_end: bool,
    must_prove_end: bool,
}

/// How a chain is known to have run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    Not,
    ByDecision,
    ByOutcomes,
    ByChoice([usize; 2]),
    ByWaysIn,
    ByProbe,
}

/// The edges between live nodes.
struct Graph<'a> {
    nodes: &'a [Node],
    before: Vec<Vec<usize>>,
    after: Vec<Vec<usize>>,
    choices: FxHashMap<NodeId, [NodeId; 2]>,
}

impl<'a> Flow<'a> {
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

    /// Marks the calls of functions that may not return, however indirectly. Gives the choices that come before
    /// all such calls of their nodes.
    fn mark_stops(&mut self, live: &[bool]) -> FxHashMap<NodeId, [NodeId; 2]> {
        let mut choices: FxHashMap<_, _> = self.choices.iter().copied().collect();
        choices.retain(|&node, _| !self.nodes[node as usize].stops);
        let mut returns: FxHashMap<_, _> = self.exits.iter().map(|&(name, exit)| (name, live[exit as usize])).collect();
        let (mut pending, mut calls_of) = (Vec::new(), FxHashMap::<_, Vec<_>>::default());
        for call in self.calls.iter().filter(|call| live[call.from as usize]) {
            let comes_back = |&Callee { name, is_system }: &Callee<'a>| {
                *returns.entry(name).or_insert_with(|| is_system && library::returns(name))
            };
            match call.callee.filter(comes_back) {
                Some(callee) => calls_of.entry(callee.name).or_default().push(call),
                None => pending.push(call),
            }
        }
        while let Some(call) = pending.pop() {
            self.nodes[call.from as usize].stops = true;
            if !call.follows_choice {
                choices.remove(&call.from);
            }
            pending.extend(calls_of.remove(call.caller).unwrap_or_default());
        }
        choices
    }

    /// Chooses the probes that it takes to know the `needed` nodes, numbered from `first_probe` on.
    pub fn plan(mut self, live: &[bool], needed: &[bool], first_probe: u32) -> Plan {
        let choices = self.mark_stops(live);
        let none = vec![Vec::new(); self.nodes.len()];
        let mut graph = Graph { nodes: &self.nodes, before: none.clone(), after: none, choices };
        for &(from, to) in self.edges.iter().filter(|edge| live[edge.0 as usize]) {
            graph.after[from as usize].push(to as usize);
            graph.before[to as usize].push(from as usize);
        }
        let mut chains = graph.chains(live, needed, &self.loop_entries);
        graph.choose(&mut chains);
        graph.place(&chains, first_probe)
    }
}

impl Graph<'_> {
    fn has_one_way_in(&self, node: usize) -> bool {
        self.nodes[node].entry == Entry::EdgesOnly && self.before[node].len() == 1
    }

    fn surely_goes_on(&self, node: usize) -> bool {
        !self.nodes[node].stops && self.after[node].len() == 1
    }

    /// In the order of their first members.
    fn chains(&self, live: &[bool], needed: &[bool], loop_entries: &[(NodeId, NodeId)]) -> Vec<Chain> {
        let loop_entries: FxHashSet<_> = loop_entries.iter().map(|&(a, b)| (a as usize, b as usize)).collect();
        let follower = |&node: &usize| {
            let next = self.surely_goes_on(node).then(|| self.after[node][0]);
            next.filter(|&next| self.has_one_way_in(next) || loop_entries.contains(&(node, next)))
        };
        let mut follows = vec![false; live.len()];
        (0..live.len()).filter_map(|node| follower(&node)).for_each(|next| follows[next] = true);
        let mut chains = Vec::new();
        for first in (0..live.len()).filter(|&node| live[node] && !follows[node]) {
            let mut members: Vec<_> = std::iter::successors(Some(first), follower).collect();
            // A decision's probes cannot move, so what follows any work is on its own.
            let work = members.iter().position(|&node| self.nodes[node].works);
            if let Some(work) = work.filter(|work| self.nodes[first].given.is_some() && work + 1 < members.len()) {
                chains.push(self.chain(members.split_off(work + 1), needed));
            }
            chains.push(self.chain(members, needed));
        }
        chains.sort_by_key(|chain| chain.members[0]);
        chains
    }

    fn chain(&self, members: Vec<usize>, needed: &[bool]) -> Chain {
        let past_work = |nodes: &[usize]| nodes.iter().rposition(|&node| self.nodes[node].works).map_or(0, |at| at + 1);
        let last_needed = members.iter().rposition(|&node| needed[node]);
        Chain {
            needed: last_needed.is_some(),
            sure_of_needed: past_work(&members[..last_needed.unwrap_or(0)]),
            sure_of_end: past_work(&members),
            members,
            known: Known::Not,
            can_prove_end: false,
            must_prove_end: false,
        }
    }

    /// The first member from this one on that can take a probe.
    fn site(&self, chain: &Chain, from: usize) -> Option<(usize, Site)> {
        chain.members[from..].iter().find_map(|&node| Some((self.nodes[node].function, self.nodes[node].site?)))
    }

    /// Decides how each chain is known.
    fn choose(&self, chains: &mut [Chain]) {
        let mut chain_of = vec![usize::MAX; self.nodes.len()];
        for (index, chain) in chains.iter().enumerate() {
            chain.members.iter().for_each(|&node| chain_of[node] = index);
        }
        for index in 0..chains.len() {
            let chain = &chains[index];
            let (first, last) = (chain.first(), chain.last());
            let is_known_later =
                |&next: &usize| self.has_one_way_in(next) && chain_of[next] > index && chains[chain_of[next]].needed;
            let leads_here = |&node: &usize| self.surely_goes_on(node) && chains[chain_of[node]].can_prove_end;
            let choice = chain.members[chain.sure_of_needed..].iter().find_map(|&node| {
                let outcomes = self.choices.get(&(node as NodeId))?.map(|outcome| outcome as usize);
                outcomes.iter().all(|&outcome| chains[chain_of[outcome]].needed).then_some(outcomes)
            });
            let known = if self.nodes[first].given.is_some() {
                Known::ByDecision
            } else if !self.nodes[last].stops
                && self.after[last].len() > 1
                && self.after[last].iter().all(is_known_later)
            {
                Known::ByOutcomes
            } else if self.nodes[first].entry == Entry::EdgesOnly
                && chain.sure_of_needed == 0
                && self.before[first].iter().all(leads_here)
            {
                Known::ByWaysIn
            } else if let Some(outcomes) = choice {
                Known::ByChoice(outcomes)
            } else if chain.needed {
                Known::ByProbe
            } else {
                Known::Not
            };
            chains[index].can_prove_end = match known {
                Known::ByDecision | Known::ByWaysIn => chain.sure_of_end == 0,
                Known::ByProbe => self.site(chain, chain.sure_of_end).is_some(),
                Known::ByOutcomes | Known::ByChoice(_) | Known::Not => false,
            };
            chains[index].known = known;
        }
        for index in (0..chains.len()).rev() {
            let chain = &chains[index];
            if chain.known == Known::ByWaysIn && (chain.needed || chain.must_prove_end) {
                self.before[chain.first()].iter().for_each(|&node| chains[chain_of[node]].must_prove_end = true);
            }
        }
    }

    fn place(&self, chains: &[Chain], first_probe: u32) -> Plan {
        let mut plan = Plan { probes: Vec::new(), points: Vec::new(), point_of: vec![None; self.nodes.len()] };
        // A point may name only earlier ones.
        let is_branch = |chain: &&Chain| matches!(chain.known, Known::ByOutcomes | Known::ByChoice(_));
        for chain in chains.iter().filter(|chain| !is_branch(chain)).chain(chains.iter().rev().filter(is_branch)) {
            let any = |nodes: &[usize]| Point::Any(nodes.iter().filter_map(|&node| plan.point_of[node]).collect());
            let point = match chain.known {
                Known::Not => continue,
                Known::ByOutcomes => any(&self.after[chain.last()]),
                Known::ByChoice(outcomes) => any(&outcomes),
                Known::ByWaysIn => any(&self.before[chain.first()]),
                Known::ByDecision => {
                    let given = self.nodes[chain.first()].given.iter().flatten();
                    Point::Any(given.map(|&probe| plan.add(Point::Probe(probe))).collect())
                }
                Known::ByProbe => {
                    let from = if chain.must_prove_end { chain.sure_of_end } else { chain.sure_of_needed };
                    let Some((function, site)) = self.site(chain, from) else { continue };
                    let number = first_probe + plan.probes.len() as u32;
                    plan.probes.push(Placed { number, function, site });
                    Point::Probe(number)
                }
            };
            let point = plan.add(point);
            chain.members.iter().for_each(|&node| plan.point_of[node] = Some(point));
        }
        plan
    }
}

impl Chain {
    fn first(&self) -> usize {
        self.members[0]
    }

    fn last(&self) -> usize {
        self.members[self.members.len() - 1]
    }
}
