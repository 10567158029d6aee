//! Guesses a solution by working the wanted result back through each operation to the variables.
//!
//! At each operation one operand is given the value that would produce the result if the other stayed as it is.
//! The first attempt takes the shallower operand, which solves magic numbers and stored checksums at once; later
//! attempts choose at random. Repeating the walk settles cases such as `x ^ (x >> 11)`.

use fastrand::Rng;

use crate::arena::{Expr, Kind, Node};
use crate::chain::{Link, Reply};
use crate::query::{Query, STEP_COST};
use crate::simplify::inverse;
use probity_model::op::Binary::{self, *};
use probity_model::op::{Unary, from_float, mask, signed, to_float};

const ATTEMPTS: u64 = 8;
const WALKS: usize = 6;
const BUDGET: u64 = 3_000_000;

pub(crate) struct Inversion;

impl Link for Inversion {
    fn solve(&self, query: &Query, start: &[u64], cost: &mut u64) -> Reply {
        let limit = *cost + BUDGET;
        let mut walk = Walk { query, results: Vec::new(), wanted: Vec::new(), random: None };
        for attempt in 0..ATTEMPTS {
            walk.random = (attempt > 0).then(|| Rng::with_seed(attempt));
            let mut values = start.to_vec();
            for _ in 0..WALKS + query.roots.len() {
                if query.holds(&values, &mut walk.results, cost) {
                    return Reply::Found(values);
                }
                if *cost > limit {
                    return Reply::Unknown;
                }
                if !walk.run(&mut values, cost) {
                    break;
                }
            }
        }
        Reply::Unknown
    }
}

struct Walk<'a> {
    query: &'a Query<'a>,
    results: Vec<u64>,
    /// Steps to change, each with the value that it should have.
    wanted: Vec<(Expr, u64)>,
    random: Option<Rng>,
}

impl Walk<'_> {
    /// Works on the first false root. Says whether any value changed.
    fn run(&mut self, values: &mut [u64], cost: &mut u64) -> bool {
        let Some(&root) = self.query.roots.iter().find(|&&root| self.results[root] == 0) else { return false };
        self.wanted = vec![(Expr(root as u32), 1)];
        let mut changed = false;
        for _ in 0..2 * self.query.steps.len() {
            let Some((step, target)) = self.wanted.pop() else { break };
            *cost += 4 * STEP_COST;
            let node = self.query.steps[step.index()];
            if let Kind::Variable(unknown) = node.kind {
                let index = unknown.0 as usize;
                if self.query.unknowns[index].allows(target) {
                    // Only the bits that differ, so that wishes for different parts of a variable add up.
                    let differing = target ^ self.result(step);
                    let merged = values[index] & !differing | target & differing;
                    values[index] = if self.query.unknowns[index].allows(merged) { merged } else { target };
                    changed = true;
                }
            } else {
                self.descend(&node, self.result(step), target, cost);
            }
        }
        changed
    }

    fn result(&self, step: Expr) -> u64 {
        self.results[step.index()]
    }

    fn node(&self, step: Expr) -> &Node {
        &self.query.steps[step.index()]
    }

    fn want(&mut self, step: Expr, value: u64) {
        let value = value & mask(self.node(step).width);
        if value != self.result(step) {
            self.wanted.push((step, value));
        }
    }

    /// A number below `count`: 0 on the first attempt.
    fn choose(&mut self, count: usize) -> usize {
        self.random.as_mut().map_or(0, |random| random.usize(..count))
    }

    fn descend(&mut self, node: &Node, now: u64, target: u64, cost: &mut u64) {
        match node.kind {
            Kind::Constant(_) | Kind::Variable(_) => {}
            Kind::Unary(op, a) => self.want(a, invert_unary(op, target, node)),
            Kind::Binary(op, a, b) => self.descend_binary(op, a, b, target),
            Kind::Extract(a, low) => self.want(a, self.result(a) ^ (now ^ target) << low),
            Kind::Concat(high, low) => {
                self.want(high, target >> node.from);
                self.want(low, target);
            }
            Kind::Ite(condition, a, b) => {
                let (taken, other) = if self.result(condition) == 1 { (a, b) } else { (b, a) };
                if self.result(other) == target || self.node(taken).depth == 0 || self.choose(4) == 3 {
                    self.want(condition, !self.result(condition));
                    self.want(other, target);
                } else {
                    self.want(taken, target);
                }
            }
            Kind::Lookup(table, index) => {
                let entries = &self.query.tables[table.0 as usize].entries;
                *cost += 2 * entries.len() as u64;
                let first = self.choose(entries.len().max(1));
                let mut order = (first..entries.len()).chain(0..first);
                if let Some(found) = order.find(|&at| entries[at] == target) {
                    self.want(index, found as u64);
                }
            }
        }
    }

    fn descend_binary(&mut self, op: Binary, a: Expr, b: Expr, target: u64) {
        let (left, right) = (*self.node(a), *self.node(b));
        if matches!(op, Or | Xor | Add) && left.bounds.bits & right.bounds.bits == 0 {
            self.want(a, target & left.bounds.bits);
            return self.want(b, target & right.bounds.bits);
        }
        // The bits that neither operand can supply alone.
        let forced = |value: u64| if op == And { value | target } else { value & target };
        let first = match (left.depth, right.depth) {
            (0, _) => false,
            (_, 0) => true,
            _ => (left.depth < right.depth) != (self.choose(3) == 2),
        };
        let (changed, kept) = if first { (a, b) } else { (b, a) };
        let (own, other, width) = (self.result(changed), self.result(kept), left.width);
        let value = match op {
            And | Or => {
                self.want(kept, forced(other));
                if op == And { forced(own) & (target | !forced(other)) } else { forced(own) | target & !other }
            }
            Equal if target == 0 => own ^ 1 << self.choose(width.into()),
            LessUnsigned | LessSigned => {
                let strict = u64::from(target == 1);
                let gap = strict + (1u64 << self.choose(width.min(8).into())) - 1u64;
                if first == (target == 1) { other.wrapping_sub(gap) } else { other.wrapping_add(gap) }
            }
            _ if op.is_float() => {
                let (own, other) = (to_float(own, width), to_float(other, width));
                from_float(invert_float(op, first, own, other, target, width, self.choose(4)), width)
            }
            _ => invert_integer(op, first, own, other, target, width),
        };
        self.want(changed, value);
    }
}

fn invert_unary(op: Unary, target: u64, node: &Node) -> u64 {
    let bit = |at: u64| if at < 64 { 1 << at } else { 0 };
    match op {
        Unary::Not | Unary::Neg => op.apply(target, node.width, node.width),
        Unary::ZeroExtend | Unary::SignExtend => target,
        Unary::CountOnes => u64::wrapping_sub(bit(target), 1),
        Unary::TrailingZeros => bit(target),
        Unary::LeadingZeros => bit((u64::from(node.width) - 1).wrapping_sub(target)),
        Unary::FloatSqrt => FloatMul.apply(target, target, node.width),
        Unary::IntToFloat => Unary::FloatToInt.apply(target, node.width, node.from),
        Unary::FloatToInt => Unary::IntToFloat.apply(target, node.width, node.from),
        Unary::FloatToFloat => op.apply(target, node.width, node.from),
    }
}

/// A value for one operand, the first if `first`, that gives `target` or comes near it.
fn invert_integer(op: Binary, first: bool, own: u64, other: u64, target: u64, width: u8) -> u64 {
    let shift = |op: Binary, value: u64| op.apply(value, other, width);
    match op {
        Equal => other,
        Add => target.wrapping_sub(other),
        Sub if first => target.wrapping_add(other),
        Sub => other.wrapping_sub(target),
        Xor => target ^ other,
        Mul if other == 0 => own.wrapping_add(1),
        Mul if target.is_multiple_of(other) || target.trailing_zeros() < other.trailing_zeros() => target / other,
        Mul => (target >> other.trailing_zeros()).wrapping_mul(inverse(other >> other.trailing_zeros())),
        MulHighUnsigned | MulHighSigned if other != 0 => (u128::from(target) << width).div_ceil(other.into()) as u64,
        DivUnsigned | DivSigned if first => target.wrapping_mul(other),
        DivUnsigned | DivSigned => op.apply(other, target, width),
        RemUnsigned | RemSigned if first => own.wrapping_sub(op.apply(own, other, width)).wrapping_add(target),
        RemUnsigned | RemSigned => other.wrapping_sub(target),
        ShiftLeft if first => shift(ShiftRight, target),
        ShiftRight | ShiftRightSigned if first => shift(ShiftLeft, target),
        ShiftLeft | ShiftRight | ShiftRightSigned => {
            (0..=width.into()).find(|&count| op.apply(other, count, width) == target).unwrap_or(own ^ 1)
        }
        _ => (signed(own, width) / 2) as u64,
    }
}

/// As [`invert_integer`]; `style`, below 4, picks among the values that satisfy an inequality.
fn invert_float(op: Binary, first: bool, own: f64, other: f64, target: u64, width: u8, style: usize) -> f64 {
    let result = to_float(target, width);
    match op {
        FloatAdd => result - other,
        FloatSub if first => result + other,
        FloatSub => other - result,
        FloatMul => result / other,
        FloatDiv if first => result * other,
        FloatDiv => other / result,
        FloatEqual if target == 1 => other,
        FloatEqual => own * 2.0 + 1.0,
        FloatUnordered if target == 1 => f64::NAN,
        FloatUnordered => 1.0,
        _ => {
            let gap = [other.abs().max(f64::from(f32::MIN_POSITIVE)) / 2.0, 1.0, other.abs(), other.abs() / 1e6][style];
            if first == (target == 1) { other - gap } else { other + gap }
        }
    }
}
