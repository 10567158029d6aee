//! Which rules use which, and which expressions derive any text.

use crate::model::{Expr, ExprId, Grammar, Outcome, RuleId, TokenId};

pub(crate) struct Graph<'a> {
    grammar: &'a Grammar,
    uses: Vec<Vec<RuleId>>,
    users: Vec<Vec<RuleId>>,
    /// For each token type, the lexer rules that yield it.
    spellings: Vec<Vec<RuleId>>,
}

impl<'a> Graph<'a> {
    pub fn new(grammar: &'a Grammar) -> Self {
        let mut spellings = vec![Vec::new(); grammar.lexer.as_ref().map_or(0, |lexer| lexer.tokens.len())];
        for rule in grammar.lexer.iter().flat_map(|lexer| &lexer.modes).flat_map(|mode| &mode.rules) {
            if let Outcome::Token(token) = rule.outcome {
                spellings[token.index()].push(rule.rule);
            }
        }
        let empty = vec![Vec::new(); grammar.rules.len()];
        let mut graph = Graph { grammar, uses: empty.clone(), users: empty, spellings };
        for user in grammar.rule_ids() {
            let mut uses: Vec<RuleId> = grammar.walk(grammar.rule(user).body).flat_map(|id| graph.named(id)).collect();
            uses.sort_unstable();
            uses.dedup();
            uses.iter().for_each(|used| graph.users[used.index()].push(user));
            graph.uses[user.index()] = uses;
        }
        graph
    }

    pub fn users(&self, rule: RuleId) -> &[RuleId] {
        &self.users[rule.index()]
    }

    pub fn uses(&self, rule: RuleId) -> &[RuleId] {
        &self.uses[rule.index()]
    }

    pub fn spellings(&self, token: TokenId) -> &[RuleId] {
        &self.spellings[token.index()]
    }

    /// The rules that an expression itself stands for.
    fn named(&self, id: ExprId) -> Vec<RuleId> {
        match self.grammar.expr(id) {
            Expr::Rule(rule) => vec![*rule],
            Expr::Tokens(tokens) => tokens.iter().flat_map(|&token| self.spellings(token)).copied().collect(),
            _ => Vec::new(),
        }
    }

    /// The expressions that one derives its text from: its children, or the bodies of the rules that it names.
    pub fn parts(&self, id: ExprId) -> Vec<ExprId> {
        match self.grammar.expr(id) {
            Expr::Except { base, .. } => vec![*base],
            expr => {
                expr.children().chain(self.named(id).into_iter().map(|rule| self.grammar.rule(rule).body)).collect()
            }
        }
    }

    /// For each rule, whether `root` is it or uses it, however indirectly.
    pub fn reached_from(&self, root: RuleId) -> Vec<bool> {
        self.closure([root], |rule| self.uses(rule))
    }

    /// For each rule, whether following `next` from the roots leads to it.
    pub fn closure<'s>(
        &self,
        roots: impl IntoIterator<Item = RuleId>,
        next: impl Fn(RuleId) -> &'s [RuleId],
    ) -> Vec<bool> {
        let mut reached = vec![false; self.uses.len()];
        let mut pending: Vec<RuleId> = roots.into_iter().collect();
        while let Some(rule) = pending.pop() {
            if !std::mem::replace(&mut reached[rule.index()], true) {
                pending.extend(next(rule));
            }
        }
        reached
    }

    /// For each expression, whether it derives some text. With `lenient`, prose and what is undefined do.
    pub fn productive(&self, lenient: bool) -> Vec<bool> {
        self.derivable(|expr, parts| !lenient && parts.is_empty() && matches!(expr, Expr::Nothing | Expr::Tokens(_)))
    }

    /// For each expression, whether it might derive the empty text.
    pub fn maybe_empty(&self) -> Vec<bool> {
        self.derivable(|expr, _| match expr {
            Expr::Text { .. } | Expr::Class(_) | Expr::Tokens(_) | Expr::Nothing => true,
            Expr::Except { excluded, .. } => *self.grammar.expr(*excluded) == Expr::Sequence(Vec::new()),
            _ => false,
        })
    }

    /// For each expression, whether it has a derivation that needs none that `is_barred`, given its parts.
    fn derivable(&self, is_barred: impl Fn(&Expr, &[ExprId]) -> bool) -> Vec<bool> {
        let count = self.grammar.nodes.len();
        let mut parents = vec![Vec::new(); count];
        let mut missing = Vec::with_capacity(count);
        for (index, node) in self.grammar.nodes.iter().enumerate() {
            let parts = self.parts(ExprId(index as u32));
            missing.push(match node.expr {
                _ if is_barred(&node.expr, &parts) => parts.len() + 1,
                Expr::Repeat { min: 0, .. } => 0,
                Expr::Choice(_) | Expr::Tokens(_) => parts.len().min(1),
                _ => parts.len(),
            });
            parts.into_iter().for_each(|part| parents[part.index()].push(index));
        }
        let mut pending: Vec<usize> = (0..count).filter(|&index| missing[index] == 0).collect();
        while let Some(index) = pending.pop() {
            for &parent in &parents[index] {
                if missing[parent] == 1 {
                    pending.push(parent);
                }
                missing[parent] = missing[parent].saturating_sub(1);
            }
        }
        missing.into_iter().map(|missing| missing == 0).collect()
    }
}

/// The nodes that `root` leads to, each after those that it leads to; or else the nodes of a cycle.
pub(crate) fn post_order(
    root: usize,
    finished: &mut [Option<bool>],
    next: impl Fn(usize) -> Vec<usize>,
) -> Result<Vec<usize>, Vec<usize>> {
    let (mut order, mut path) = (Vec::new(), Vec::new());
    let mut pending = vec![(root, false)];
    while let Some((node, leaving)) = pending.pop() {
        match finished[node] {
            _ if leaving => {
                finished[node] = Some(true);
                order.extend(path.pop());
            }
            Some(true) => {}
            Some(false) => {
                path.iter().for_each(|&node| finished[node] = Some(true));
                return Err(path.into_iter().skip_while(|&earlier| earlier != node).collect());
            }
            None => {
                finished[node] = Some(false);
                path.push(node);
                pending.push((node, true));
                pending.extend(next(node).into_iter().map(|node| (node, false)));
            }
        }
    }
    Ok(order)
}
