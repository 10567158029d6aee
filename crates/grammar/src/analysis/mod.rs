//! What follows from a grammar's rules alone: which use which, and which expressions derive any text or none.

mod graph;
mod shortest;

pub(crate) use graph::{Components, Graph, breadth_first};
pub(crate) use shortest::{Cost, Shortest, leaf_length};

use crate::model::{Expr, ExprId, Grammar, Lexer, RuleId};

impl Grammar {
    /// Where a derivation can go from `id` in one step.
    pub(crate) fn successors(&self, id: ExprId) -> impl DoubleEndedIterator<Item = ExprId> + '_ {
        let expr = self.expr(id);
        let body = if let Expr::Rule(rule) = expr { Some(self.rule(*rule).body) } else { None };
        expr.children().chain(body)
    }

    /// Leads from each rule to those that it names, or that spell its tokens.
    pub(crate) fn uses(&self) -> Graph<RuleId> {
        let named = self.named_rules();
        Graph::new(self.rules.len(), |user| {
            let mut uses: Vec<RuleId> = self.walk(self.rule(user).body).flat_map(&named).collect();
            uses.sort_unstable();
            uses.dedup();
            uses
        })
    }

    /// Leads from each expression to those that it takes its text from. For a token, those are lexer rules.
    pub(crate) fn parts(&self) -> Graph<ExprId> {
        let named = self.named_rules();
        Graph::new(self.nodes.len(), |id| match self.expr(id) {
            Expr::Except { base, .. } => vec![*base],
            expr => expr.children().chain(named(id).into_iter().map(|rule| self.rule(rule).body)).collect(),
        })
    }

    /// The derivations through [`parts`](Self::parts). With `lenient`, prose and what is undefined have one.
    pub(crate) fn productive(&self, parts: &Graph<ExprId>, lenient: bool) -> Shortest {
        let leaf = |id| match self.expr(id) {
            Expr::Tokens(_) | Expr::Nothing | Expr::Prose => (lenient && parts.children(id).is_empty()).then_some(1),
            expr => leaf_length(expr),
        };
        Shortest::from_leaves(self, parts, leaf, |_, _| true)
    }

    /// The derivations of the empty text, as if no subtraction but that of the empty text itself ruled any out.
    pub(crate) fn maybe_empty(&self) -> Shortest {
        Shortest::new(self, &self.parts(), |id, cost| match self.expr(id) {
            Expr::Except { excluded, .. } if *self.expr(*excluded) == Expr::Sequence(Vec::new()) => false,
            _ => cost.length == 0,
        })
    }

    /// The first of some rules that can begin with itself, if one can.
    pub(crate) fn left_recursive(&self, mut rules: impl Iterator<Item = RuleId>) -> Option<RuleId> {
        let empty = self.maybe_empty();
        let leading = Graph::new(self.nodes.len(), |id| match self.expr(id) {
            Expr::Sequence(items) => items
                .split_inclusive(|&item| !empty.has(item) || *self.expr(item) == Expr::End)
                .next()
                .unwrap_or_default()
                .to_vec(),
            _ => self.successors(id).collect(),
        });
        let on_cycle = leading.components().on_cycle;
        rules.find(|&rule| on_cycle[self.rule(rule).body.index()])
    }

    /// Gives the rules that an expression itself stands for.
    fn named_rules(&self) -> impl Fn(ExprId) -> Vec<RuleId> {
        let spellings = self.lexer.as_ref().map(Lexer::spellings).unwrap_or_default();
        move |id| match self.expr(id) {
            Expr::Rule(rule) => vec![*rule],
            Expr::Tokens(tokens) => tokens.iter().flat_map(|token| &spellings[token.index()]).copied().collect(),
            _ => Vec::new(),
        }
    }
}
