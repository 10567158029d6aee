//! Solves a goal against a long path while looking at little of it.
//!
//! The run's own values satisfy every condition, so a change can break only those that it reaches. The goal is
//! solved alone, the change is pushed up through the expressions that use it, and any condition that turns false
//! joins the query for another round. Conditions on one byte never join: they are that byte's set of values.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::arena::{Arena, Expr, Kind, Variable};
use crate::byte_set::ByteSet;
use crate::chain::{Chain, Reply};
use crate::query::Query;
use probity_model::op::{Binary, Unary};

/// No new round starts once a goal has cost this much fuel.
const BUDGET: u64 = 60_000_000;
const MOST_ROUNDS: usize = 40;
const MOST_STEPS: usize = 100_000;
/// Of many broken conditions, this many from each end join the query.
const JOINING: usize = 12;
/// A condition on one byte with more nodes than this is not worth evaluating 256 times.
const MOST_SET_STEPS: usize = 200;

/// What the solver found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The variables to change, in order, with their new values.
    Found(Vec<(Variable, u64)>),
    /// There is no solution.
    Infeasible,
    /// The budget ran out.
    GaveUp,
}

/// Lists of numbers under small keys, in one allocation.
#[derive(Default)]
struct Lists {
    starts: Vec<u32>,
    items: Vec<u32>,
}

impl Lists {
    fn new(keys: usize, pairs: &[(u32, u32)]) -> Self {
        let mut starts = vec![0; keys + 1];
        pairs.iter().for_each(|&(key, _)| starts[key as usize] += 1);
        (1..=keys).for_each(|key| starts[key] += starts[key - 1]);
        let mut items = vec![0; pairs.len()];
        for &(key, item) in pairs.iter().rev() {
            starts[key as usize] -= 1;
            items[starts[key as usize] as usize] = item;
        }
        Self { starts, items }
    }

    fn get(&self, key: u32) -> &[u32] {
        match self.starts.get(key as usize..key as usize + 2) {
            Some(&[start, end]) => &self.items[start as usize..end as usize],
            _ => &[],
        }
    }
}

/// The conditions, split at each `and` into atoms, and the ways from a variable to the atoms that use it.
#[derive(Default)]
struct Index {
    /// By atom: the conditions that it is part of, in order.
    positions: Lists,
    /// By node: the nodes that have it as an operand and lead to an atom.
    users: Lists,
    /// By node: the first condition that it is part of.
    first_use: Vec<u32>,
    /// By variable: the atoms on that byte alone, in order of first use.
    byte_atoms: Lists,
}

/// The earlier conditions that must stay true.
struct Kept<'a> {
    before: usize,
    filter: &'a dyn Fn(usize) -> bool,
}

/// Solves goals against the conditions of one run.
pub struct Solver {
    arena: Arena,
    conditions: Vec<Expr>,
    chain: Chain,
    /// Built at the first goal, as many paths are never asked anything.
    index: Index,
    sets: FxHashMap<Expr, Option<ByteSet>>,
    cost: u64,
}

impl Solver {
    /// Each condition must be true of the arena's own values.
    pub fn new(arena: Arena, conditions: Vec<Expr>, chain: Chain) -> Self {
        debug_assert!(conditions.iter().all(|&condition| arena.value(condition) == 1));
        Self { arena, conditions, chain, index: Index::default(), sets: FxHashMap::default(), cost: 0 }
    }

    /// The expressions, for building goals.
    pub fn arena(&mut self) -> &mut Arena {
        &mut self.arena
    }

    /// The work done since the last call, in fuel: about 0.4 ns a unit.
    pub fn take_cost(&mut self) -> u64 {
        std::mem::take(&mut self.cost)
    }

    /// Roughly the bytes held, once the index is built.
    pub fn memory(&self) -> usize {
        self.arena.memory() + 20 * self.arena.node_count() + 12 * self.conditions.len() + 48 * self.sets.len()
    }

    /// Makes `goal` true, and keeps true each of the first `before` conditions whose position passes `keep`.
    pub fn solve(&mut self, goal: Expr, before: usize, keep: &dyn Fn(usize) -> bool) -> Answer {
        if self.index.first_use.is_empty() && before > 0 {
            self.build_index();
        }
        let (kept, limit) = (Kept { before, filter: keep }, self.cost + BUDGET);
        let mut atoms = split(&mut self.arena, goal);
        for &atom in &atoms {
            let opposite = self.arena.not(atom);
            if self.arena.as_constant(atom) == Some(0) || self.is_kept(opposite, &kept) {
                return Answer::Infeasible;
            }
        }
        if !self.chain.options.slice {
            atoms.extend((0..before).filter(|&position| keep(position)).map(|position| self.conditions[position]));
        }
        for _ in 0..MOST_ROUNDS {
            let changes = match self.solve_atoms(&atoms, &kept) {
                Answer::Found(changes) => changes,
                other => return other,
            };
            let mut broken = self.broken_by(&changes, &kept);
            if broken.is_empty() {
                return Answer::Found(changes);
            }
            if self.cost > limit {
                break;
            }
            if broken.len() > 2 * JOINING {
                broken.drain(JOINING..broken.len() - JOINING);
            }
            atoms.extend(broken);
        }
        Answer::GaveUp
    }

    /// As [`Solver::solve`], through another chain.
    pub fn solve_with(&mut self, chain: &Chain, goal: Expr, before: usize, keep: &dyn Fn(usize) -> bool) -> Answer {
        let own = std::mem::replace(&mut self.chain, chain.clone());
        let answer = self.solve(goal, before, keep);
        self.chain = own;
        answer
    }

    /// Each value that `expr` takes as its one variable, a byte, ranges over what the kept conditions on that byte
    /// allow, with the best byte for it. None if the expression is not of that kind.
    pub fn values_by_byte(
        &mut self,
        expr: Expr,
        before: usize,
        keep: &dyn Fn(usize) -> bool,
    ) -> Option<Vec<(u64, Variable, u8)>> {
        let variable = self.byte_of(expr)?;
        if self.index.first_use.is_empty() {
            self.build_index();
        }
        let domain = self.domain(variable, &Kept { before, filter: keep });
        let query = Query::new(&self.arena, &[expr], MOST_SET_STEPS, &mut self.cost)?;
        let (mut results, mut groups) = (Vec::new(), std::collections::BTreeMap::<u64, ByteSet>::new());
        for byte in (0..=255).filter(|&byte| domain.contains(byte)) {
            query.evaluate(&[byte.into()], &mut results, &mut self.cost);
            groups.entry(results[query.roots[0]]).or_insert(ByteSet::NONE).insert(byte);
        }
        let current = query.unknowns[0].current as u8;
        groups.into_iter().map(|(value, bytes)| Some((value, variable, bytes.best(current)?))).collect()
    }

    fn build_index(&mut self) {
        let mut uses = Vec::new();
        for (position, &condition) in self.conditions.iter().enumerate() {
            uses.extend(split(&mut self.arena, condition).iter().map(|atom| (atom.0, position as u32)));
        }
        let count = self.arena.nodes.len();
        let (mut first_use, mut byte_atoms, mut edges) = (vec![u32::MAX; count], Vec::new(), Vec::new());
        for &(atom, position) in &uses {
            if first_use[atom as usize] == u32::MAX {
                first_use[atom as usize] = position;
                byte_atoms.extend(self.byte_of(Expr(atom)).map(|variable| (variable.0, atom)));
            }
        }
        for (user, node) in self.arena.nodes.iter().enumerate().rev() {
            let used = first_use[user];
            for operand in node.kind.operands().filter(|&operand| self.arena.as_constant(operand).is_none()) {
                first_use[operand.index()] = first_use[operand.index()].min(used);
                edges.extend((used != u32::MAX).then_some((operand.0, user as u32)));
            }
        }
        self.cost += 50 * (count + uses.len()) as u64;
        let (positions, users) = (Lists::new(count, &uses), Lists::new(count, &edges));
        let byte_atoms = Lists::new(self.arena.variables.len(), &byte_atoms);
        self.index = Index { positions, users, first_use, byte_atoms };
    }

    fn is_kept(&mut self, atom: Expr, kept: &Kept) -> bool {
        let earlier = self.index.positions.get(atom.0).iter().take_while(|&&at| (at as usize) < kept.before);
        earlier.inspect(|_| self.cost += 5).any(|&position| (kept.filter)(position as usize))
    }

    fn byte_of(&self, expr: Expr) -> Option<Variable> {
        self.arena.only_variable(expr).filter(|&variable| self.arena.width(self.arena.variable_expr(variable)) == 8)
    }

    /// The values that make an atom true, if it is a small one on a single byte.
    fn set_of(&mut self, atom: Expr) -> Option<ByteSet> {
        self.byte_of(atom).filter(|_| self.chain.options.value_sets)?;
        self.cost += 30;
        *self.sets.entry(atom).or_insert_with(|| {
            let (inner, holds) = match self.arena.kind(atom) {
                Kind::Unary(Unary::Not, inner) => (inner, false),
                _ => (atom, true),
            };
            if let Some((byte, value)) = self.arena.split_constant(Binary::Equal, inner)
                && matches!(self.arena.kind(byte), Kind::Variable(_))
            {
                let mut set = ByteSet::NONE;
                set.insert(value as u8);
                return Some(if holds { set } else { ByteSet(set.0.map(|word| !word)) });
            }
            let query = Query::new(&self.arena, &[atom], MOST_SET_STEPS, &mut self.cost)?;
            Some(query.solutions_for_byte(0, &[0], &mut self.cost))
        })
    }

    fn domain(&mut self, variable: Variable, kept: &Kept) -> ByteSet {
        let mut domain = ByteSet::ALL;
        for at in 0..self.index.byte_atoms.get(variable.0).len() {
            let atom = Expr(self.index.byte_atoms.get(variable.0)[at]);
            if self.index.positions.get(atom.0)[0] as usize >= kept.before {
                break;
            }
            if self.is_kept(atom, kept) {
                domain = domain.and(self.set_of(atom).unwrap_or(ByteSet::ALL));
            }
        }
        domain
    }

    fn solve_atoms(&mut self, atoms: &[Expr], kept: &Kept) -> Answer {
        self.cost += 1000;
        let (mut roots, mut bytes, mut narrowed) = (Vec::new(), Vec::new(), FxHashMap::default());
        for &atom in atoms {
            match (self.set_of(atom), self.byte_of(atom)) {
                (Some(set), Some(variable)) => {
                    bytes.push(self.arena.variable_expr(variable));
                    let domain = narrowed.entry(variable).or_insert(ByteSet::ALL);
                    *domain = set.and(*domain);
                }
                _ => roots.push(atom),
            }
        }
        // The bytes are copied as roots only so that they become unknowns.
        let Some(query) = Query::new(&self.arena, &[&roots[..], &bytes].concat(), MOST_STEPS, &mut self.cost) else {
            return Answer::GaveUp;
        };
        let Query { steps, roots: mut copied, mut unknowns, .. } = query;
        copied.truncate(roots.len());
        for unknown in &mut unknowns {
            let own = narrowed.get(&unknown.variable).unwrap_or(&ByteSet::ALL);
            unknown.domain = own.and(self.domain(unknown.variable, kept));
        }
        let query = Query { steps, roots: copied, unknowns, tables: &self.arena.tables };
        match self.chain.solve(&query, &mut self.cost) {
            Reply::Found(values) => {
                let changed = query.unknowns.iter().zip(values).filter(|(unknown, value)| unknown.current != *value);
                let mut changes: Vec<_> = changed.map(|(unknown, value)| (unknown.variable, value)).collect();
                changes.sort_unstable();
                Answer::Found(changes)
            }
            Reply::Infeasible => Answer::Infeasible,
            Reply::Unknown => Answer::GaveUp,
        }
    }

    /// The kept atoms that the changes make false. Only nodes with a changed operand are evaluated.
    fn broken_by(&mut self, changes: &[(Variable, u64)], kept: &Kept) -> Vec<Expr> {
        let mut values: FxHashMap<Expr, u64> =
            changes.iter().map(|&(variable, value)| (self.arena.variable_expr(variable), value)).collect();
        let mut pending: BinaryHeap<_> = values.keys().copied().map(Reverse).collect();
        let (mut broken, mut last) = (Vec::new(), None);
        while let Some(Reverse(expr)) = pending.pop() {
            self.cost += 60;
            if last.replace(expr) == Some(expr) {
                continue;
            }
            let node = self.arena.nodes[expr.index()];
            if !matches!(node.kind, Kind::Variable(_)) {
                let of = |operand| values.get(&operand).copied().unwrap_or_else(|| self.arena.value(operand));
                let value = node.compute(&self.arena.tables, of);
                if value == node.value {
                    continue;
                }
                values.insert(expr, value);
            }
            if self.is_kept(expr, kept) {
                broken.push(expr);
            }
            let users = self.index.users.get(expr.0);
            self.cost += 3 * users.len() as u64;
            let early = users.iter().filter(|&&user| (self.index.first_use[user as usize] as usize) < kept.before);
            pending.extend(early.map(|&user| Reverse(Expr(user))));
        }
        broken
    }
}

/// Conditions that together say what this one does.
fn split(arena: &mut Arena, condition: Expr) -> Vec<Expr> {
    const MOST_ATOMS: usize = 512;
    let (mut atoms, mut next, mut seen) = (vec![condition], 0, FxHashSet::default());
    while next < atoms.len() && seen.len() < 2 * MOST_ATOMS {
        let parts = match arena.kind(atoms[next]) {
            Kind::Binary(Binary::And, a, b) => Some([a, b]),
            Kind::Unary(Unary::Not, inner) => match arena.kind(inner) {
                Kind::Binary(Binary::Or, a, b) => Some([arena.not(a), arena.not(b)]),
                _ => None,
            },
            _ => None,
        };
        match parts {
            Some(parts) => {
                atoms.swap_remove(next);
                atoms.extend(parts.into_iter().filter(|&part| seen.insert(part)));
            }
            None => next += 1,
        }
    }
    atoms
}
