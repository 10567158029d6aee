//! The shortest sentence of every expression, by Knuth's generalisation of Dijkstra's algorithm.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::graph::Graph;
use crate::model::{Expr, ExprId, Grammar};

/// The size of a derivation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    /// Characters or tokens.
    pub length: u64,
    /// Expressions.
    pub steps: u64,
}

impl Cost {
    fn plus(self, other: Cost, times: u64) -> Cost {
        Cost {
            length: self.length.saturating_add(other.length.saturating_mul(times)),
            steps: self.steps.saturating_add(other.steps.saturating_mul(times)),
        }
    }
}

/// The cheapest derivations.
#[derive(Default)]
pub(crate) struct Shortest {
    /// `None` where there is no derivation.
    pub costs: Vec<Option<Cost>>,
    /// The alternative that each choice takes. Following these always ends.
    pub ways: Vec<ExprId>,
}

impl Shortest {
    /// Finds the derivations in which every expression passes `allowed`, given its cost.
    pub fn new(grammar: &Grammar, graph: &Graph<ExprId>, allowed: impl Fn(ExprId, Cost) -> bool) -> Self {
        Self::from_leaves(grammar, graph, |id| leaf_length(grammar.expr(id)), allowed)
    }

    /// The same, where `leaf` gives the length of each expression that needs no other.
    pub fn from_leaves(
        grammar: &Grammar,
        graph: &Graph<ExprId>,
        leaf: impl Fn(ExprId) -> Option<u64>,
        allowed: impl Fn(ExprId, Cost) -> bool,
    ) -> Self {
        const STEP: Cost = Cost { length: 0, steps: 1 };
        let mut found = Self { costs: vec![None; grammar.nodes.len()], ways: graph.ids().collect() };
        let mut sums = vec![(0, STEP); grammar.nodes.len()];
        let leaf = |id| leaf(id).map(|length| Reverse((Cost { length, steps: 1 }, id, id)));
        let mut queue: BinaryHeap<_> = graph.ids().filter_map(leaf).collect();
        while let Some(Reverse((cost, id, way))) = queue.pop() {
            if found.costs[id.index()].is_some() || !allowed(id, cost) {
                continue;
            }
            found.costs[id.index()] = Some(cost);
            found.ways[id.index()] = way;
            for &parent in graph.parents(id) {
                let total = match grammar.expr(parent) {
                    Expr::Sequence(items) => {
                        let (known, sum) = &mut sums[parent.index()];
                        (*known, *sum) = (*known + 1, sum.plus(cost, 1));
                        (*known == items.len()).then_some(*sum)
                    }
                    Expr::Repeat { min, .. } => Some(STEP.plus(cost, u64::from(*min))),
                    Expr::Except { base, .. } if *base != id => None,
                    _ => Some(STEP.plus(cost, 1)),
                };
                queue.extend(total.map(|total| Reverse((total, parent, id))));
            }
        }
        found
    }

    pub fn has(&self, id: ExprId) -> bool {
        self.costs[id.index()].is_some()
    }

    /// The length of the shortest sentence, or 0 if there is none.
    pub fn length(&self, id: ExprId) -> u64 {
        self.costs[id.index()].map_or(0, |cost| cost.length)
    }
}

/// The shortest length of an expression that needs no other.
pub(crate) fn leaf_length(expr: &Expr) -> Option<u64> {
    match expr {
        Expr::Text { chars, .. } => Some(chars.len() as u64),
        Expr::Class(_) | Expr::Tokens(_) => Some(1),
        Expr::Field(field) => Some(crate::fields::least_width(field) as u64),
        Expr::End | Expr::Repeat { min: 0, .. } => Some(0),
        Expr::Sequence(items) if items.is_empty() => Some(0),
        _ => None,
    }
}
