//! A grammar as a directed graph of expressions, in which a rule's name leads to its body.

use crate::model::{Expr, ExprId, Grammar};

/// Where a derivation can go from `id` in one step.
pub(crate) fn successors(grammar: &Grammar, id: ExprId) -> impl DoubleEndedIterator<Item = ExprId> + '_ {
    let expr = grammar.expr(id);
    let body = if let Expr::Rule(rule) = expr { Some(grammar.rule(*rule).body) } else { None };
    expr.children().chain(body)
}

/// Edges in both directions.
pub(crate) struct Graph {
    forward: Vec<Vec<ExprId>>,
    backward: Vec<Vec<ExprId>>,
}

/// The strongly connected components of a [`Graph`].
pub(crate) struct Components {
    /// Each comes after all that it leads to.
    pub members: Vec<Vec<ExprId>>,
    /// Whether each expression lies on a cycle.
    pub on_cycle: Vec<bool>,
}

impl Graph {
    pub fn new(grammar: &Grammar, edges: impl Fn(ExprId) -> Vec<ExprId>) -> Self {
        let forward: Vec<_> = (0..grammar.nodes.len() as u32).map(|id| edges(ExprId(id))).collect();
        let mut backward = vec![Vec::new(); forward.len()];
        for (from, targets) in forward.iter().enumerate() {
            targets.iter().for_each(|to| backward[to.index()].push(ExprId(from as u32)));
        }
        Self { forward, backward }
    }

    pub fn parents(&self, id: ExprId) -> &[ExprId] {
        &self.backward[id.index()]
    }

    pub fn ids(&self) -> impl Iterator<Item = ExprId> + use<> {
        (0..self.forward.len() as u32).map(ExprId)
    }

    /// Every expression after those it leads to, cycles apart. The search starts at `roots`.
    pub fn postorder(&self, roots: impl Iterator<Item = ExprId>) -> Vec<ExprId> {
        let mut seen = vec![false; self.forward.len()];
        let mut order = Vec::with_capacity(seen.len());
        roots.chain(self.ids()).for_each(|id| visit(&self.forward, id, &mut seen, &mut order));
        order
    }

    /// Which expressions are, or lead to, one that passes `test`.
    pub fn leading_to(&self, test: impl Fn(ExprId) -> bool) -> Vec<bool> {
        let mut seen = vec![false; self.forward.len()];
        self.ids().filter(|&id| test(id)).for_each(|id| visit(&self.backward, id, &mut seen, &mut Vec::new()));
        seen
    }

    /// Kosaraju's algorithm.
    pub fn components(&self) -> Components {
        let mut seen = vec![false; self.forward.len()];
        let mut on_cycle = seen.clone();
        let mut members = Vec::new();
        for id in self.postorder(std::iter::empty()).into_iter().rev() {
            let mut component = Vec::new();
            visit(&self.backward, id, &mut seen, &mut component);
            if component.is_empty() {
                continue;
            }
            if component.len() > 1 || self.forward[id.index()].contains(&id) {
                component.iter().for_each(|member| on_cycle[member.index()] = true);
            }
            members.push(component);
        }
        members.reverse();
        Components { members, on_cycle }
    }
}

/// Appends the unseen part of a depth-first search to `order`, in postorder.
fn visit(edges: &[Vec<ExprId>], root: ExprId, seen: &mut [bool], order: &mut Vec<ExprId>) {
    if std::mem::replace(&mut seen[root.index()], true) {
        return;
    }
    let mut path = vec![(root, edges[root.index()].iter())];
    while let Some((id, rest)) = path.last_mut() {
        match rest.find(|next| !std::mem::replace(&mut seen[next.index()], true)) {
            Some(&next) => path.push((next, edges[next.index()].iter())),
            None => {
                order.push(*id);
                path.pop();
            }
        }
    }
}
