//! Seeded random expressions, judged by evaluating them without the arena and by trying every input.

use fastrand::Rng;
use probity_model::op::Binary::*;
use probity_model::op::Unary::*;
use probity_model::op::{Binary, Unary, mask};
use probity_solver::{Answer, Arena, Chain, Expr, Options, Solver};

const ARITHMETIC: [Binary; 15] = [
    Add,
    Sub,
    Mul,
    MulHighUnsigned,
    MulHighSigned,
    DivUnsigned,
    RemUnsigned,
    DivSigned,
    RemSigned,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
];

/// The variables are a byte and three bits, so that all inputs can be tried.
const INPUTS: u64 = 1 << 11;

/// An expression, and what it should be for each input.
#[derive(Clone)]
struct Term {
    expr: Expr,
    width: u8,
    truth: Vec<u64>,
}

struct Maker {
    arena: Arena,
    random: Rng,
    terms: Vec<Term>,
    input: usize,
}

impl Maker {
    fn new(seed: u64) -> Self {
        let (mut arena, mut random) = (Arena::default(), Rng::with_seed(seed));
        let input = random.u64(..INPUTS);
        let terms = [(0, 8), (8, 3)].map(|(low, width)| Term {
            expr: arena.variable(input >> low, width),
            width,
            truth: (0..INPUTS).map(|input| input >> low & mask(width)).collect(),
        });
        Self { arena, random, terms: terms.to_vec(), input: input as usize }
    }

    fn term(expr: Expr, width: u8, truth: impl Fn(usize) -> u64) -> Term {
        Term { expr, width, truth: (0..INPUTS as usize).map(|input| truth(input) & mask(width)).collect() }
    }

    fn any(&mut self) -> Term {
        let count = self.terms.len();
        self.terms[self.random.usize(..count).max(self.random.usize(..count))].clone()
    }

    fn unary(&mut self, op: Unary, a: &Term, width: u8) -> Term {
        Self::term(self.arena.unary(op, a.expr, width), width, |i| op.apply(a.truth[i], a.width, width))
    }

    fn extract(&mut self, a: &Term, low: u8, width: u8) -> Term {
        Self::term(self.arena.extract(a.expr, low, width), width, |i| a.truth[i] >> low)
    }

    /// A second operand for `a`.
    fn partner(&mut self, a: &Term) -> Term {
        let (other, bits) = (self.any(), self.random.u8(1..=a.width));
        let constants = [0, 1 << (bits - 1), mask(bits), bits.into(), a.truth[self.random.usize(..a.truth.len())]];
        match self.random.usize(..10) {
            pick @ 0..5 => Self::term(self.arena.constant(constants[pick], a.width), a.width, |_| constants[pick]),
            _ if other.width > a.width => self.extract(&other, 0, a.width),
            pick => self.unary([ZeroExtend, SignExtend][pick % 2], &other, a.width),
        }
    }

    fn binary(&mut self, ops: &[Binary]) -> Term {
        let (op, a) = (ops[self.random.usize(..ops.len())], self.any());
        let b = self.partner(&a);
        let (a, b) = if self.random.u8(..4) == 0 { (b, a) } else { (a, b) };
        let width = if op.is_comparison() { 1 } else { a.width };
        Self::term(self.arena.binary(op, a.expr, b.expr), width, |i| op.apply(a.truth[i], b.truth[i], a.width))
    }

    fn condition(&mut self) -> Term {
        self.binary(&[Equal, Equal, LessUnsigned, LessSigned])
    }

    fn grow(&mut self, widest: u8) {
        let (a, b) = (self.any(), self.any());
        let term = match self.random.usize(..16) {
            pick @ 0..2 => {
                let width = self.random.u8(a.width..=widest);
                self.unary([ZeroExtend, SignExtend][pick], &a, width)
            }
            2 => {
                let op = [Not, Neg, CountOnes, TrailingZeros, LeadingZeros][self.random.usize(..5)];
                self.unary(op, &a, a.width)
            }
            3 | 4 => {
                let low = self.random.u8(..a.width) * self.random.u8(..2);
                let width = self.random.u8(1..=a.width - low);
                self.extract(&a, low, width)
            }
            5 | 6 if a.width + b.width <= widest => {
                Self::term(self.arena.concat(a.expr, b.expr), a.width + b.width, |i| a.truth[i] << b.width | b.truth[i])
            }
            7 => {
                let (condition, x, y) = (self.condition(), self.partner(&a), self.partner(&a));
                let expr = self.arena.ite(condition.expr, x.expr, y.expr);
                Self::term(expr, a.width, |i| if condition.truth[i] == 1 { x.truth[i] } else { y.truth[i] })
            }
            8 => {
                let entries: Vec<u64> = (0..self.random.usize(1..300)).map(|_| self.random.u64(3..40)).collect();
                let table = self.arena.table(&entries);
                let entry = |i: usize| *entries.get(a.truth[i] as usize).unwrap_or(&0);
                Self::term(self.arena.lookup(table, a.expr, 8), 8, entry)
            }
            9 => self.condition(),
            10..13 => self.binary(&[Add, Sub, Mul, And, Or, Xor]),
            _ => self.binary(&ARITHMETIC),
        };
        self.terms.push(term);
    }
}

#[test]
fn simplifying_keeps_values_and_bounds_hold() {
    for seed in 0..3000 {
        let mut maker = Maker::new(seed);
        (0..25).for_each(|_| maker.grow(64));
        for term in &maker.terms {
            let (least, most) = maker.arena.range(term.expr);
            assert_eq!(maker.arena.width(term.expr), term.width, "seed {seed}");
            assert_eq!(maker.arena.value(term.expr), term.truth[maker.input], "seed {seed}");
            assert!(term.truth.iter().all(|value| (least..=most).contains(value)), "seed {seed}");
        }
    }
}

#[test]
fn every_stack_of_links_agrees_with_brute_force() {
    let all = Options { cross_check: true, conflicts: 100_000, ..Options::default() };
    let only_sat =
        Options { slice: false, cache: false, value_sets: false, inversion: false, local_search: false, ..all };
    let chains = [all, only_sat, Options { value_sets: false, ..all }].map(Chain::new);
    let (mut found, mut refuted) = (0, 0);
    for seed in 0..1500 {
        let mut maker = Maker::new(seed);
        (0..8).for_each(|_| maker.grow(if seed % 10 == 0 { 64 } else { 16 }));
        let mut conditions: Vec<Term> = (0..5).map(|_| maker.condition()).collect();
        for condition in conditions.iter_mut().filter(|condition| condition.truth[maker.input] == 0) {
            *condition = Maker::term(maker.arena.not(condition.expr), 1, |i| !condition.truth[i]);
        }
        let exprs = conditions.iter().map(|condition| condition.expr).collect();
        let mut solver = Solver::new(maker.arena, exprs, chains[seed as usize % 3].clone());
        for (at, condition) in conditions.iter().enumerate() {
            let keep = |position: usize| position != 1;
            let solves = |input: usize| {
                condition.truth[input] == 0 && (0..at).all(|early| !keep(early) || conditions[early].truth[input] == 1)
            };
            let goal = solver.arena().not(condition.expr);
            match solver.solve(goal, at, &keep) {
                Answer::Found(changes) => {
                    let mut parts = [maker.input & 255, maker.input >> 8];
                    changes.iter().for_each(|&(variable, value)| parts[variable.0 as usize] = value as usize);
                    assert!(solves(parts[1] << 8 | parts[0]), "seed {seed}, condition {at}");
                    found += 1;
                }
                Answer::Infeasible => {
                    assert!(!(0..INPUTS as usize).any(solves), "seed {seed}, condition {at}");
                    refuted += 1;
                }
                Answer::GaveUp => panic!("gave up on seed {seed}, condition {at}"),
            }
        }
    }
    assert!(found > 1000 && refuted > 1000, "{found} found, {refuted} refuted");
}
