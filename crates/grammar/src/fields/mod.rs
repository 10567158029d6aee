//! Fields whose value follows from other parts of a sentence: lengths, counts, checksums and copies.

mod check;
mod ledger;
mod measure;
mod number;
mod settle;

pub(crate) use check::Mismatch;
pub(crate) use ledger::{Ledger, LedgerMark};
pub(crate) use number::{as_byte_range, draw, least_width, read, write};

use rustc_hash::FxHashSet;

use crate::analysis::Graph;
use crate::model::{Expr, ExprId, Field, Grammar, RuleId};

/// Which rules matter to fields. Only their nodes are recorded as a sentence is made or read.
pub(crate) struct Scopes {
    /// Whether each expression can contain a field or a recorded rule.
    involved: Vec<bool>,
    /// The rules that a field names, and those that can be the scope of such a name.
    recorded: Vec<bool>,
    /// The rules whose text is needed until they end.
    held: Vec<bool>,
    /// For each named rule, the rules that are it or can derive it.
    derivers: Vec<Vec<bool>>,
    /// The rules that each field names.
    names: Vec<Vec<RuleId>>,
    copied: Vec<RuleId>,
}

impl Scopes {
    pub fn new(grammar: &Grammar, graph: &Graph<ExprId>, owners: &[RuleId]) -> Self {
        let none = vec![false; grammar.rules.len()];
        let mut scopes = Self {
            involved: Vec::new(),
            held: none.clone(),
            derivers: vec![Vec::new(); none.len()],
            recorded: none,
            names: vec![Vec::new(); owners.len()],
            copied: Vec::new(),
        };
        let root = ExprId(owners.len() as u32 - 1);
        for id in graph.postorder([root]) {
            let Expr::Field(field) = grammar.expr(id) else { continue };
            for (name, _) in field.names() {
                scopes.names[id.index()].push(name);
                scopes.add_name(grammar, graph, name);
                let is_copy = matches!(field, Field::Copy(_));
                if is_copy && !scopes.copied.contains(&name) {
                    scopes.copied.push(name);
                    scopes.held[name.index()] = true;
                }
                let (mut pending, mut seen) = (vec![id], FxHashSet::default());
                while let Some(inner) = pending.pop() {
                    let rule = owners[inner.index()];
                    if scopes.derives(rule, name) {
                        scopes.recorded[rule.index()] = true;
                        scopes.held[rule.index()] |= !is_copy;
                    } else if seen.insert(rule) {
                        pending.extend(graph.parents(grammar.rule(rule).body));
                    }
                }
            }
        }
        scopes.involved = graph.leading_to(|id| match grammar.expr(id) {
            Expr::Rule(rule) => scopes.is_recorded(*rule),
            expr => matches!(expr, Expr::Field(_)),
        });
        scopes
    }

    pub fn involves(&self, id: ExprId) -> bool {
        self.involved[id.index()]
    }

    pub fn is_recorded(&self, rule: RuleId) -> bool {
        self.recorded[rule.index()]
    }

    /// Whether a field depends on other parts.
    pub fn depends(field: &Field) -> bool {
        matches!(field, Field::Copy(_)) || field.computed().next().is_some()
    }

    fn derives(&self, rule: RuleId, name: RuleId) -> bool {
        self.derivers[name.index()][rule.index()]
    }

    fn add_name(&mut self, grammar: &Grammar, graph: &Graph<ExprId>, name: RuleId) {
        if self.derivers[name.index()].is_empty() {
            let leads = graph.leading_to(|id| id == grammar.rule(name).body);
            self.derivers[name.index()] = grammar.rules.iter().map(|rule| leads[rule.body.index()]).collect();
            self.recorded[name.index()] = true;
        }
    }
}
