//! One question for the links: a few conditions, copied out of the arena as a straight-line program.

use rustc_hash::FxHashMap;

use crate::arena::{Arena, Expr, Kind, Node, Table, Variable};
use crate::byte_set::{ByteSet, is_printable};

/// Fuel for evaluating one node once.
pub(crate) const STEP_COST: u64 = 8;

/// Fuel for copying one node into a query.
const COPY_COST: u64 = 120;

/// A variable of a query.
pub(crate) struct Unknown {
    pub variable: Variable,
    /// Its place among the steps.
    pub step: usize,
    pub width: u8,
    /// Its value in the run.
    pub current: u64,
    /// The values allowed, if it is a byte.
    pub domain: ByteSet,
}

impl Unknown {
    pub fn allows(&self, value: u64) -> bool {
        self.width != 8 || self.domain.contains(value as u8)
    }
}

/// A value for each unknown of a query.
pub(crate) type Values = Vec<u64>;

pub(crate) struct Query<'a> {
    /// Operands index this list, and a variable's number indexes `unknowns`.
    pub steps: Vec<Node>,
    /// The steps that must be true.
    pub roots: Vec<usize>,
    pub unknowns: Vec<Unknown>,
    pub tables: &'a [Table],
}

impl<'a> Query<'a> {
    /// Copies the expressions, unless they have more than `most_steps` nodes.
    pub fn new(arena: &'a Arena, roots: &[Expr], most_steps: usize, cost: &mut u64) -> Option<Self> {
        let mut query = Self { steps: Vec::new(), roots: Vec::new(), unknowns: Vec::new(), tables: &arena.tables };
        let mut copies = FxHashMap::<Expr, Expr>::default();
        let mut pending = Vec::new();
        for &root in roots {
            pending.push(root);
            while let Some(&expr) = pending.last() {
                let mut node = arena.nodes[expr.index()];
                if let Some(operand) = node.kind.operands().find(|operand| !copies.contains_key(operand)) {
                    pending.push(operand);
                } else if !copies.contains_key(&pending.pop()?) {
                    node.kind = node.kind.map(|operand| copies[&operand]);
                    copies.insert(expr, Expr(query.steps.len() as u32));
                    query.push(node);
                }
                *cost += COPY_COST / 2;
                if query.steps.len() + pending.len() > most_steps {
                    return None;
                }
            }
            query.roots.push(copies[&root].index());
        }
        Some(query)
    }

    fn push(&mut self, mut node: Node) {
        if let Kind::Variable(variable) = node.kind {
            node.kind = Kind::Variable(Variable(self.unknowns.len() as u32));
            let (step, width, current) = (self.steps.len(), node.width, node.value);
            self.unknowns.push(Unknown { variable, step, width, current, domain: ByteSet::ALL });
        }
        self.steps.push(node);
    }

    /// The run's values, but for bytes that their domains forbid; none if a domain is empty.
    pub fn start(&self) -> Option<Values> {
        let start = |unknown: &Unknown| match unknown.width {
            8 => unknown.domain.best(unknown.current as u8).map(u64::from),
            _ => Some(unknown.current),
        };
        self.unknowns.iter().map(start).collect()
    }

    /// Fills `results` with the value of each step.
    pub fn evaluate(&self, values: &[u64], results: &mut Vec<u64>, cost: &mut u64) {
        *cost += STEP_COST * self.steps.len() as u64;
        results.clear();
        for node in &self.steps {
            let result = match node.kind {
                Kind::Variable(unknown) => values[unknown.0 as usize],
                _ => node.compute(self.tables, |operand| results[operand.index()]),
            };
            results.push(result);
        }
    }

    /// Whether the values are a solution. `results` is left as by [`Query::evaluate`].
    pub fn holds(&self, values: &[u64], results: &mut Vec<u64>, cost: &mut u64) -> bool {
        self.evaluate(values, results, cost);
        self.roots.iter().all(|&root| results[root] == 1)
            && self.unknowns.iter().zip(values).all(|(unknown, &value)| unknown.allows(value))
    }

    /// The values of one byte that give a solution when the other unknowns stay as they are.
    pub fn solutions_for_byte(&self, unknown: usize, values: &[u64], cost: &mut u64) -> ByteSet {
        let (mut results, first) = (Vec::new(), self.unknowns[unknown].step);
        self.evaluate(values, &mut results, cost);
        let mut affected = vec![false; self.steps.len()];
        affected[first] = true;
        let mut users = Vec::new();
        for step in first + 1..self.steps.len() {
            affected[step] = self.steps[step].kind.operands().any(|operand| affected[operand.index()]);
            users.extend(affected[step].then_some(step));
        }
        if self.roots.iter().any(|&root| !affected[root] && results[root] == 0) {
            return ByteSet::NONE;
        }
        let roots: Vec<usize> = self.roots.iter().copied().filter(|&root| affected[root]).collect();
        let domain = self.unknowns[unknown].domain;
        ByteSet::from_fn(|byte| {
            domain.contains(byte) && {
                *cost += STEP_COST * (users.len() as u64 + 1);
                results[first] = byte.into();
                for &step in &users {
                    results[step] = self.steps[step].compute(self.tables, |operand| results[operand.index()]);
                }
                roots.iter().all(|&root| results[root] == 1)
            }
        })
    }

    /// Takes back changes that a solution does not need, and makes the rest small or printable where it can.
    pub fn polish(&self, values: &mut Values, cost: &mut u64) {
        const BUDGET: u64 = 1_000_000;
        let (mut results, limit) = (Vec::new(), *cost + BUDGET);
        let mut attempt = |values: &mut Values, index: usize, value: u64, cost: &mut u64| {
            let old = std::mem::replace(&mut values[index], value);
            let holds = *cost < limit && self.holds(values, &mut results, cost);
            if !holds {
                values[index] = old;
            }
            holds
        };
        for (index, unknown) in self.unknowns.iter().enumerate() {
            if values[index] != unknown.current && unknown.allows(unknown.current) {
                attempt(values, index, unknown.current, cost);
            }
        }
        for (index, unknown) in self.unknowns.iter().enumerate() {
            if values[index] == unknown.current || *cost >= limit {
                continue;
            }
            if unknown.width != 8 {
                let mut failing = unknown.current;
                while failing.abs_diff(values[index]) > 1 {
                    let middle = failing.midpoint(values[index]);
                    if !attempt(values, index, middle, cost) {
                        failing = middle;
                    }
                }
            } else if !is_printable(values[index] as u8) && !self.roots.is_empty() {
                let best = self.solutions_for_byte(index, values, cost).best(unknown.current as u8);
                values[index] = best.map_or(values[index], u64::from);
            }
        }
    }
}
