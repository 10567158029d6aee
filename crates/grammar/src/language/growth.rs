//! Where a sentence can grow, for sentences of a given size.
//!
//! Each expression has a rank: 0 if it is finite, and higher the more lists lie within each other in it. Size goes to
//! the parts of highest rank, so a document gets more members and not longer strings.

use crate::analysis::{Components, Graph};
use crate::model::{Expr, ExprId, Grammar};

/// A bounded repetition with this much room counts as a weak list.
const WIDE: u32 = 16;

#[derive(Default)]
pub(crate) struct Growth {
    ranks: Vec<u32>,
    /// Whether each expression can end with itself, as the rest of a right-recursive list does.
    tails: Vec<bool>,
}

impl Growth {
    /// `edges` gives only the steps that a derivation can take.
    pub fn new(grammar: &Grammar, edges: &dyn Fn(ExprId) -> Vec<ExprId>, components: &Components<ExprId>) -> Self {
        let mut ranks = vec![0; grammar.nodes.len()];
        for members in &components.members {
            let inner = members.iter().flat_map(|&id| edges(id)).map(|child| ranks[child.index()]).max();
            let rank = match (inner, grammar.expr(members[0])) {
                (None, _) => 0,
                (Some(inner), _) if components.on_cycle[members[0].index()] => inner + 2,
                (Some(inner), Expr::Repeat { max: None, .. }) => inner + 2,
                (Some(inner), Expr::Repeat { min, max: Some(max), .. }) if max - min >= WIDE => inner.max(1),
                (Some(inner), _) => inner,
            };
            members.iter().for_each(|member| ranks[member.index()] = rank);
        }
        let last = |id: ExprId| match grammar.expr(id) {
            Expr::Sequence(_) => edges(id).pop().into_iter().collect(),
            Expr::Repeat { max, .. } if *max != Some(1) => Vec::new(),
            _ => edges(id),
        };
        Self { ranks, tails: Graph::new(grammar.nodes.len(), last).components().on_cycle }
    }

    pub fn rank(&self, id: ExprId) -> u32 {
        self.ranks[id.index()]
    }

    pub fn is_tail(&self, id: ExprId) -> bool {
        self.tails[id.index()]
    }
}
