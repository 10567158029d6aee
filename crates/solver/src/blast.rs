//! The last link: states a query bit by bit and gives it to CaDiCaL, with a budget of conflicts.
//!
//! The result of a float operation is left free. A refutation then still holds, and a solution is checked.

use crate::arena::{Kind, Node};
use crate::byte_set::{ByteSet, is_printable};
use crate::chain::{Link, Reply};
use crate::gates::{Bits, FALSE, Gates, Literal, TRUE, constant, extended, inverted};
use crate::query::{Query, Values};
use probity_model::op::{Binary, Unary, mask};

/// A larger formula is not attempted.
const MOST_LITERALS: usize = 300_000;

const START_COST: u64 = 100_000;
const LITERAL_COST: u64 = 150;
const CONFLICT_COST: u64 = 20_000;

pub(crate) struct BitBlaster {
    pub conflicts: u32,
}

/// Counts conflicts, by the clause that each one teaches.
struct Conflicts(u64);

impl cadical::Callbacks for Conflicts {
    fn max_length(&self) -> i32 {
        i32::MAX
    }

    fn learn(&mut self, _: &[i32]) {
        self.0 += 1;
    }
}

impl Link for BitBlaster {
    fn solve(&self, query: &Query, start: &[u64], cost: &mut u64) -> Reply {
        let mut gates = Gates::new();
        let Some((unknowns, readable)) = encode(query, start, &mut gates) else {
            *cost += LITERAL_COST / 8 * gates.clauses.len() as u64;
            return Reply::Unknown;
        };
        let mut sat = cadical::Solver::new();
        sat.set_callbacks(Some(Conflicts(0)));
        for clause in gates.clauses.split_inclusive(|&literal| literal == 0) {
            sat.add_clause(clause[..clause.len() - 1].iter().copied());
        }
        // Conflicts cost more in a large formula, so it gets fewer.
        let literals = gates.clauses.len() as u64;
        let conflict_cost = CONFLICT_COST + literals;
        let budget = u64::from(self.conflicts) * 2 * CONFLICT_COST / conflict_cost.max(2 * CONFLICT_COST);
        let attempt = |sat: &mut cadical::Solver<Conflicts>, conflicts: u64, assumed: Option<Literal>| {
            sat.set_limit("conflicts", conflicts.min(i32::MAX as u64) as i32).ok()?;
            sat.solve_with(assumed)
        };
        let satisfiable = match attempt(&mut sat, budget / 4 + 1, Some(readable)) {
            Some(true) => Some(true),
            _ => attempt(&mut sat, budget, None),
        };
        let conflicts = sat.get_callbacks().map_or(0, |conflicts| conflicts.0);
        *cost += START_COST + LITERAL_COST * literals + conflict_cost * conflicts;
        match satisfiable {
            Some(true) => {
                let is_set = |bit: Literal| sat.value(bit.abs()).unwrap_or(true) == (bit > 0);
                let number = |bits: &Bits| bits.iter().rev().fold(0, |value, &bit| value << 1 | u64::from(is_set(bit)));
                let values: Values = unknowns.iter().map(number).collect();
                if query.holds(&values, &mut Vec::new(), cost) { Reply::Found(values) } else { Reply::Unknown }
            }
            Some(false) => Reply::Infeasible,
            None => Reply::Unknown,
        }
    }
}

/// Gives the bits of each unknown, and a literal that holds every byte to be printable or unchanged.
fn encode(query: &Query, start: &[u64], gates: &mut Gates) -> Option<(Vec<Bits>, Literal)> {
    // CaDiCaL first tries true for the highest variable, so these signs make it start from the run's values.
    let mut unknowns = Vec::new();
    for (unknown, &value) in query.unknowns.iter().zip(start) {
        unknowns.push(constant(value, unknown.width.into()).iter().map(|sign| sign * gates.fresh()).collect::<Bits>());
    }
    let readable = gates.fresh();
    for (unknown, bits) in query.unknowns.iter().zip(&unknowns).filter(|(unknown, _)| unknown.width == 8) {
        let mut member = |set: ByteSet| {
            gates.lookup((0..=255).map(|byte| if set.contains(byte) { TRUE } else { FALSE }).collect(), bits)
        };
        let liked = ByteSet::from_fn(|byte| is_printable(byte) || unknown.current == byte.into());
        let (allowed, liked) = (member(unknown.domain), unknown.domain.and(liked));
        let liked = if liked == ByteSet::NONE { TRUE } else { member(liked) };
        gates.require(&[allowed]);
        gates.require(&[-readable, liked]);
    }
    let mut steps: Vec<Bits> = Vec::with_capacity(query.steps.len());
    for node in &query.steps {
        let mut bits = encode_step(query, node, &steps, &unknowns, gates);
        let impossible = !node.bounds.bits & mask(node.width);
        bits.iter_mut().enumerate().filter(|(at, _)| impossible >> at & 1 == 1).for_each(|(_, bit)| *bit = FALSE);
        steps.push(bits);
        if gates.clauses.len() > MOST_LITERALS {
            return None;
        }
    }
    query.roots.iter().for_each(|&root| gates.require(&steps[root]));
    Some((unknowns, readable))
}

fn encode_step(query: &Query, node: &Node, steps: &[Bits], unknowns: &[Bits], gates: &mut Gates) -> Bits {
    let width = usize::from(node.width);
    match node.kind {
        Kind::Constant(value) => constant(value, width),
        Kind::Variable(unknown) => unknowns[unknown.0 as usize].clone(),
        Kind::Unary(op, a) => encode_unary(op, &steps[a.index()], width, gates),
        Kind::Binary(op, a, b) => encode_binary(op, &steps[a.index()], &steps[b.index()], width, gates),
        Kind::Extract(a, low) => steps[a.index()][low.into()..][..width].to_vec(),
        Kind::Concat(high, low) => [&steps[low.index()][..], &steps[high.index()]].concat(),
        Kind::Ite(condition, a, b) => {
            gates.select_bits(steps[condition.index()][0], &steps[a.index()], &steps[b.index()])
        }
        Kind::Lookup(table, index) => {
            let entries = &query.tables[table.0 as usize].entries;
            let column = |bit| entries.iter().map(|entry| if entry >> bit & 1 == 1 { TRUE } else { FALSE }).collect();
            (0..width).map(|bit: usize| gates.lookup(column(bit), &steps[index.index()])).collect()
        }
    }
}

fn reversed(a: &[Literal]) -> Bits {
    a.iter().rev().copied().collect()
}

fn sign(a: &[Literal]) -> Literal {
    a[a.len() - 1]
}

fn encode_unary(op: Unary, a: &[Literal], width: usize, gates: &mut Gates) -> Bits {
    match op {
        Unary::Not => inverted(a),
        Unary::Neg => gates.negate_if(TRUE, a),
        Unary::CountOnes => a.iter().fold(constant(0, width), |sum, &bit| gates.add(&sum, &constant(0, width), bit)),
        Unary::TrailingZeros => gates.trailing_zeros(a),
        Unary::LeadingZeros => gates.trailing_zeros(&reversed(a)),
        Unary::ZeroExtend => extended(a, FALSE, width),
        Unary::SignExtend => extended(a, sign(a), width),
        Unary::FloatSqrt | Unary::IntToFloat | Unary::FloatToInt | Unary::FloatToFloat => {
            (0..width).map(|_| gates.fresh()).collect()
        }
    }
}

fn encode_binary(op: Binary, a: &[Literal], b: &[Literal], width: usize, gates: &mut Gates) -> Bits {
    use Binary::*;
    let mut bitwise =
        |gate: fn(&mut Gates, Literal, Literal) -> Literal| a.iter().zip(b).map(|(&a, &b)| gate(gates, a, b)).collect();
    match op {
        And => bitwise(Gates::and),
        Or => bitwise(Gates::or),
        Xor => bitwise(Gates::xor),
        Add => gates.add(a, b, FALSE),
        Sub => gates.add(a, &inverted(b), TRUE),
        Mul => gates.multiply(a, b),
        MulHighUnsigned | MulHighSigned => {
            let [a, b] = [a, b].map(|x| extended(x, if op == MulHighSigned { sign(x) } else { FALSE }, 2 * width));
            gates.multiply(&a, &b).split_off(width)
        }
        DivUnsigned => gates.divide(a, b).0,
        RemUnsigned => gates.divide(a, b).1,
        DivSigned | RemSigned => {
            let [dividend, divisor] = [a, b].map(|x| gates.negate_if(sign(x), x));
            let (quotient, remainder) = gates.divide(&dividend, &divisor);
            let differ = gates.xor(sign(a), sign(b));
            if op == DivSigned { gates.negate_if(differ, &quotient) } else { gates.negate_if(sign(a), &remainder) }
        }
        ShiftLeft => reversed(&gates.shift_right(&reversed(a), b, FALSE)),
        ShiftRight => gates.shift_right(a, b, FALSE),
        ShiftRightSigned => gates.shift_right(a, b, sign(a)),
        Equal => vec![gates.equal(a, b)],
        LessUnsigned => vec![gates.less(a, b)],
        LessSigned => {
            let [a, b] = [a, b].map(|x| extended(&x[..x.len() - 1], -sign(x), x.len()));
            vec![gates.less(&a, &b)]
        }
        FloatAdd | FloatSub | FloatMul | FloatDiv | FloatEqual | FloatLess | FloatUnordered => {
            (0..width).map(|_| gates.fresh()).collect()
        }
    }
}
