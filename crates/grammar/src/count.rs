//! How many terminals, productions and derivations a grammar has.

use std::fmt;

use num_bigint::BigUint;
use rustc_hash::FxHashSet;

use crate::analysis::Graph;
use crate::model::{Expr, ExprId, Field, Grammar, Role, Symbol, Value, other_case};

/// Counts with more bits than this, about 10,000 digits, are not worked out.
const MOST_BITS: u64 = 33_220;

/// The sizes of the part of a grammar that its start rule reaches. With a lexer, the rules are the parser's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts {
    /// The rules.
    pub rules: usize,
    /// The distinct terminals: strings, classes, fields and token types.
    pub terminals: usize,
    /// The alternatives of the rules, not counting those within groups.
    pub productions: usize,
    /// The derivations. An ambiguous grammar has fewer sentences than this.
    pub derivations: Derivations,
}

/// A number of derivations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Derivations {
    /// This many.
    Exactly(BigUint),
    /// No more than this, since a subtraction or the lexer may rule some out.
    AtMost(BigUint),
    /// Finitely many, but more than 10^10000.
    Vast,
    /// A repetition or a recursion has no bound.
    Infinite,
    /// The same, but only within a subtraction, which may rule out all but a few.
    PossiblyInfinite,
}

impl fmt::Display for Derivations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Derivations::Exactly(count) => write!(f, "{count}"),
            Derivations::AtMost(count) => write!(f, "at most {count}"),
            Derivations::Vast => f.write_str("finite, but more than 10^10000"),
            Derivations::Infinite => f.write_str("infinite"),
            Derivations::PossiblyInfinite => f.write_str("possibly infinite"),
        }
    }
}

impl Grammar {
    /// Counts what the start rule reaches.
    pub fn count(&self) -> Counts {
        let reached = self.uses().reached_from([self.start]);
        let rules = self.rules.iter().zip(reached).filter(|(rule, reached)| *reached && rule.role == Role::Syntax);
        let bodies: Vec<ExprId> = rules.map(|(rule, _)| rule.body).collect();
        let mut terminals = FxHashSet::default();
        for expr in bodies.iter().flat_map(|&body| self.walk(body)).map(|id| self.expr(id)) {
            match expr {
                Expr::Tokens(types) => terminals.extend(types.chunks(1).map(Symbol::Tokens)),
                _ => terminals.extend(expr.symbol().filter(|_| expr.is_terminal())),
            }
        }
        let alternatives = |&body: &ExprId| if let Expr::Choice(choice) = self.expr(body) { choice.len() } else { 1 };
        Counts {
            rules: bodies.len(),
            terminals: terminals.len(),
            productions: bodies.iter().map(alternatives).sum(),
            derivations: self.derivations(),
        }
    }

    /// Whether `root` leads to a recursion, or to a repetition without a bound.
    fn is_endless(&self, parts: &Graph<ExprId>, root: ExprId) -> bool {
        let on_cycle = parts.components().on_cycle;
        let repeats = |id| matches!(self.expr(id), Expr::Repeat { max: None, .. }) && !parts.children(id).is_empty();
        parts.postorder([root]).into_iter().any(|id| on_cycle[id.index()] || repeats(id))
    }

    fn derivations(&self) -> Derivations {
        let (parts, root) = (self.parts(), self.rule(self.start).body);
        let productive = self.productive(&parts, false);
        if !productive.has(root) {
            return Derivations::Exactly(BigUint::ZERO);
        }
        let parts = Graph::new(self.nodes.len(), |id| {
            parts.children(id).iter().copied().filter(|&part| productive.has(part)).collect()
        });
        let subtracts = |id| matches!(self.expr(id), Expr::Except { .. });
        if self.is_endless(&parts, root) {
            let outside = |id| if subtracts(id) { Vec::new() } else { parts.children(id).to_vec() };
            let is_sure = self.is_endless(&Graph::new(self.nodes.len(), outside), root);
            return if is_sure { Derivations::Infinite } else { Derivations::PossiblyInfinite };
        }
        let order = parts.postorder([root]);
        let mut counts = vec![BigUint::ZERO; self.nodes.len()];
        for &id in &order {
            match combine(self.expr(id), parts.children(id).iter().map(|part| &counts[part.index()])) {
                Some(count) if count.bits() <= MOST_BITS => counts[id.index()] = count,
                _ => return Derivations::Vast,
            }
        }
        let is_bound = order.iter().any(|&id| match self.expr(id) {
            Expr::Tokens(_) => parts.children(id).iter().any(|&part| !matches!(self.expr(part), Expr::Text { .. })),
            _ => subtracts(id),
        });
        let total = counts.swap_remove(root.index());
        if is_bound { Derivations::AtMost(total) } else { Derivations::Exactly(total) }
    }
}

/// An expression's derivations from those of its productive parts, or `None` if there are far too many.
fn combine<'a>(expr: &Expr, mut parts: impl Iterator<Item = &'a BigUint>) -> Option<BigUint> {
    let one = BigUint::from(1u8);
    let values = |value: &Value| match value {
        Value::Range(low, high) => BigUint::from(high - low) + 1u8,
        Value::Computed(_) => BigUint::from(1u8),
    };
    match expr {
        Expr::Text { chars, any_case: true } => {
            Some(one << chars.iter().filter(|&&c| other_case(c, true) != c).count())
        }
        Expr::Class(set) => Some(set.len().into()),
        Expr::Field(Field::Binary { bits, .. }) => Some(bits.iter().map(|(_, value)| values(value)).product()),
        Expr::Field(Field::Digits { value, .. }) => Some(values(value)),
        Expr::Choice(_) | Expr::Tokens(_) => Some(parts.sum()),
        &Expr::Repeat { min, max, .. } => match parts.next().zip(max) {
            None => Some(one),
            Some((each, max)) if *each == one => Some(one + (max - min)),
            Some((each, max)) if (each.bits() - 1) * u64::from(max) > MOST_BITS => None,
            Some((each, max)) => Some((each.pow(max + 1) - each.pow(min)) / (each - one)),
        },
        _ => parts.try_fold(one, |product, part| (product.bits() <= MOST_BITS).then(|| product * part)),
    }
}
