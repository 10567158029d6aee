//! How many terminals, productions and derivations a grammar has.

use std::fmt;

use num_bigint::BigUint;
use rustc_hash::FxHashSet;

use crate::lint::{Graph, post_order};
use crate::model::{Expr, ExprId, Field, Grammar, Role, Value};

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
}

impl fmt::Display for Derivations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Derivations::Exactly(count) => write!(f, "{count}"),
            Derivations::AtMost(count) => write!(f, "at most {count}"),
            Derivations::Vast => f.write_str("finite, but more than 10^10000"),
            Derivations::Infinite => f.write_str("infinite"),
        }
    }
}

impl Grammar {
    /// Counts what the start rule reaches.
    pub fn count(&self) -> Counts {
        let graph = Graph::new(self);
        let reached = graph.reached_from(self.start);
        let rules = self.rules.iter().zip(reached).filter(|(rule, reached)| *reached && rule.role == Role::Syntax);
        let bodies: Vec<ExprId> = rules.map(|(rule, _)| rule.body).collect();
        let (mut texts, mut classes, mut tokens) = (FxHashSet::default(), FxHashSet::default(), FxHashSet::default());
        let mut fields = 0;
        for id in bodies.iter().flat_map(|&body| self.walk(body)) {
            match self.expr(id) {
                Expr::Text { chars, any_case } => drop(texts.insert((chars, any_case))),
                Expr::Class(set) => drop(classes.insert(set)),
                Expr::Tokens(types) => tokens.extend(types.iter().copied()),
                Expr::Field(_) => fields += 1,
                _ => {}
            }
        }
        let alternatives = |&body: &ExprId| if let Expr::Choice(choice) = self.expr(body) { choice.len() } else { 1 };
        Counts {
            rules: bodies.len(),
            terminals: texts.len() + classes.len() + tokens.len() + fields,
            productions: bodies.iter().map(alternatives).sum(),
            derivations: self.derivations(&graph),
        }
    }

    fn derivations(&self, graph: &Graph) -> Derivations {
        let productive = graph.productive(false);
        let root = self.rule(self.start).body.index();
        if !productive[root] {
            return Derivations::Exactly(BigUint::ZERO);
        }
        let parts = |index: usize| -> Vec<usize> {
            graph.parts(ExprId(index as u32)).into_iter().map(ExprId::index).filter(|&part| productive[part]).collect()
        };
        let Ok(order) = post_order(root, &mut vec![None; self.nodes.len()], parts) else {
            return Derivations::Infinite;
        };
        let exprs = || order.iter().map(|&index| (index, &self.nodes[index].expr));
        if exprs().any(|(index, expr)| matches!(expr, Expr::Repeat { max: None, .. }) && !parts(index).is_empty()) {
            return Derivations::Infinite;
        }
        let mut counts = vec![BigUint::ZERO; self.nodes.len()];
        for (index, expr) in exprs() {
            match combine(expr, parts(index).into_iter().map(|part| &counts[part])) {
                Some(count) if count.bits() <= MOST_BITS => counts[index] = count,
                _ => return Derivations::Vast,
            }
        }
        let is_bound = exprs().any(|(index, expr)| match expr {
            Expr::Tokens(_) => parts(index).into_iter().any(|part| !matches!(self.nodes[part].expr, Expr::Text { .. })),
            _ => matches!(expr, Expr::Except { .. }),
        });
        let total = counts.swap_remove(root);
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
            Some(one << chars.iter().filter(|&&c| u8::try_from(c).is_ok_and(|c| c.is_ascii_alphabetic())).count())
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
