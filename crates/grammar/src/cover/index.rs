//! Finds the goals that a tree meets, without looking at those whose first route it does not take.

use rustc_hash::FxHashMap;

use super::goals::Goal;
use crate::generate::plan::Turn;
use crate::model::{Expr, ExprId};
use crate::{Language, Tree};

/// A trie of the goals' first routes. Its first nodes are the anchors.
pub(super) struct Index {
    edges: FxHashMap<(usize, ExprId), usize>,
    /// For each node, the goals whose first route ends there.
    goals: Vec<Vec<usize>>,
    /// For each anchor, how many goals are left below it.
    left: Vec<usize>,
}

impl Index {
    pub fn new(anchors: usize) -> Self {
        Self { edges: FxHashMap::default(), goals: vec![Vec::new(); anchors], left: vec![0; anchors] }
    }

    pub fn add(&mut self, goal: &Goal, number: usize) {
        let mut node = goal.anchor.index();
        self.left[node] += 1;
        for turn in goal.routes.first().into_iter().flatten() {
            let &Turn::To(id) = turn else { break };
            node = *self.edges.entry((node, id)).or_insert_with(|| {
                self.goals.push(Vec::new());
                self.goals.len() - 1
            });
        }
        self.goals[node].push(number);
    }

    /// Shows `keep` each goal whose first route the tree takes, with the steps where that starts and ends.
    pub fn retain_candidates(&mut self, tree: &Tree, mut keep: impl FnMut(usize, usize, usize) -> bool) {
        let mut pending = Vec::new();
        for (anchor, step) in tree.steps.iter().enumerate() {
            // Bytes and spoilers have numbers beyond all expressions.
            let Some(left) = self.left.get_mut(step.node.index()).filter(|left| **left > 0) else { continue };
            pending.push((step.node.index(), anchor));
            while let Some((node, at)) = pending.pop() {
                *left -= self.goals[node].extract_if(.., |goal| !keep(*goal, anchor, at)).count();
                let follow = |child: usize| Some((*self.edges.get(&(node, tree.steps[child].node))?, child));
                pending.extend(tree.children(at).filter_map(follow));
            }
        }
    }
}

/// Whether a tree meets a goal at the step `anchor`, given that its first route leads to the step `end`.
pub(super) fn has_shape(language: &Language, tree: &Tree, goal: &Goal, anchor: usize, end: usize) -> bool {
    goal.routes.split_first().is_none_or(|(first, others)| {
        first.last().is_none_or(|&turn| matches!(turn, Turn::To(_)) || follows(language, tree, end, &[turn]))
            && others.iter().all(|route| follows(language, tree, anchor, route))
    })
}

/// Whether a route can be followed from a step of a tree.
fn follows(language: &Language, tree: &Tree, at: usize, route: &[Turn]) -> bool {
    // Only a repetition has several children of one expression, so this seldom allocates.
    let (mut next, mut others) = (Some((at, 0)), Vec::new());
    while let Some((at, turns)) = next.take().or_else(|| others.pop()) {
        match (route.get(turns), language.expr(tree.steps[at].node)) {
            (None, _) => return true,
            (Some(&Turn::To(id)), _) => {
                let mut fitting =
                    tree.children(at).filter(|&child| tree.steps[child].node == id).map(|child| (child, turns + 1));
                next = fitting.next();
                others.extend(fitting);
            }
            (Some(&turn), Expr::Repeat { min, .. })
                if tree.children(at).nth(*min as usize).is_some() == (turn == Turn::More) =>
            {
                return true;
            }
            _ => {}
        }
    }
    false
}
