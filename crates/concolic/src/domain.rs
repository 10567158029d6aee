//! The evaluator's domain: numbers that carry expressions, over the engine's memory and its shadow.

use probity_engine::{BadAccess, Machine};
use probity_lift::{Division, Domain, Term, Transfer, Value};
use probity_model::op::{Binary, mask};
use probity_model::{DecisionKind, GuestAddress};
use probity_solver::Expr;

use crate::bounds::Blocks;
use crate::inputs::Meaning;
use crate::record::{Goal, Record};
use crate::shadow::{Cell, Shadow, Source};
use crate::tables::Tables;

/// Fuel for one operation on expressions, and for moving one byte's shadow.
pub(crate) const TERM_COST: u64 = 300;
pub(crate) const CELL_COST: u64 = 15;

/// A number and, if it depends on input, its expression, which may be narrower than the number is used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Traced {
    pub number: u64,
    pub expr: Option<Expr>,
}

impl Value for Traced {
    #[inline(always)]
    fn constant(number: u64) -> Self {
        Self { number, expr: None }
    }

    #[inline(always)]
    fn concrete(self) -> u64 {
        self.number
    }

    #[inline(always)]
    fn is_constant(self) -> bool {
        self.expr.is_none()
    }
}

/// The symbolic side of one run.
pub(crate) struct Symbolic<'a> {
    pub machine: &'a mut Machine,
    pub shadow: Shadow,
    pub record: Record,
    pub tables: Tables,
    pub blocks: Blocks,
    /// The fuel that the symbolic work has cost.
    pub cost: u64,
    /// How far the program has read the input.
    pub input_read: usize,
    /// The stream of the latest `scanf`, if it had one.
    pub scanned: Option<u64>,
    /// How often input has been read in, copied or found to end.
    pub transfers: u64,
}

impl Symbolic<'_> {
    /// A value's expression at a width.
    pub fn expr(&mut self, value: Traced, width: u8) -> Expr {
        match value.expr {
            Some(expr) => self.record.arena.resize(expr, width),
            None => self.record.arena.constant(value.number, width),
        }
    }

    /// The number with its expression. The number rules: an expression that disagrees with it is dropped.
    pub fn traced(&self, expr: Expr, number: u64) -> Traced {
        let agrees = self.record.arena.value(expr) == number;
        debug_assert!(agrees, "{:?} is not {number:#x}", self.record.arena.kind(expr));
        Traced { number, expr: (agrees && self.record.is_symbolic(expr)).then_some(expr) }
    }

    /// The expression of the byte that memory holds at an address.
    pub fn byte(&mut self, address: u64, byte: u8) -> Expr {
        self.cost += TERM_COST;
        let Record { arena, inputs, .. } = &mut self.record;
        match self.shadow.get(address, byte) {
            Some(Source::Case(place)) => inputs.variable(arena, Meaning::Byte(place), byte.into(), 8),
            Some(Source::Part(expr, index)) => arena.extract(expr, 8 * index, 8),
            None => arena.constant(byte.into(), 8),
        }
    }

    #[inline(never)]
    fn load_shadowed(&mut self, address: u64, bytes: &[u8], number: u64) -> Traced {
        let mut whole = None;
        let mut at = 0;
        while at < bytes.len() {
            let source = |offset: usize| self.shadow.get(address + offset as u64, bytes[offset]);
            // Neighbouring bytes of one expression are taken together, so a value comes back as it was stored.
            let (piece, count) = match source(at) {
                Some(Source::Part(expr, first)) => {
                    let follows = |&next: &usize| source(next) == Some(Source::Part(expr, first + (next - at) as u8));
                    let count = 1 + (at + 1..bytes.len()).take_while(follows).count();
                    (self.record.arena.extract(expr, 8 * first, 8 * count as u8), count)
                }
                Some(Source::Case(_)) => (self.byte(address + at as u64, bytes[at]), 1),
                None => {
                    let count = (at..bytes.len()).take_while(|&next| source(next).is_none()).count();
                    (self.record.arena.constant(number >> (8 * at), 8 * count as u8), count)
                }
            };
            whole = Some(whole.map_or(piece, |low| self.record.arena.concat(piece, low)));
            self.cost += TERM_COST;
            at += count;
        }
        whole.map_or(Traced::constant(number), |expr| self.traced(expr, number))
    }

    #[inline(never)]
    fn store_shadow(&mut self, address: u64, bytes: &[u8], value: Traced) {
        self.cost += TERM_COST;
        let expr = self.expr(value, 8 * bytes.len() as u8);
        // Bytes that are zero whatever the input is stay plain, as the upper halves of most registers do.
        let used = (64 - self.record.arena.range(expr).1.leading_zeros()).div_ceil(8) as usize;
        let used = if self.record.is_symbolic(expr) { used } else { 0 };
        self.shadow.clear(address, bytes.len() as u64);
        for (index, &byte) in bytes[..used].iter().enumerate() {
            self.shadow.set(address + index as u64, Cell { source: Source::Part(expr, index as u8), byte });
        }
    }

    /// The condition of a branch or select as it held, unless it is a repeat or turns out not to depend on input.
    fn held(&mut self, site: GuestAddress, condition: Traced) -> Option<Expr> {
        self.cost += TERM_COST;
        let condition = self.expr(condition, 1);
        self.record.is_new(site, condition).then(|| self.record.as_held(condition))
    }

    #[inline(never)]
    fn record_branch(&mut self, site: GuestAddress, condition: Traced, sides: [GuestAddress; 2]) {
        if let Some(held) = self.held(site, condition) {
            let taken = condition.number & 1 == 1;
            let kind = DecisionKind::Branch { taken, other: sides[usize::from(taken)] };
            self.record.decide(site, kind, Goal::Invert(self.record.aim(held)));
            self.record.require(held);
        }
    }
}

impl Domain for Symbolic<'_> {
    type Value = Traced;
    type Stop = BadAccess;

    #[inline]
    fn load(&mut self, site: GuestAddress, address: Traced, bytes: u8) -> Result<Traced, BadAccess> {
        let mut buffer = [0; 8];
        // A length that is known here makes each copy one instruction.
        match (GuestAddress(address.number), bytes) {
            (at, 8) => self.machine.read(at, &mut buffer),
            (at, 4) => self.machine.read(at, &mut buffer[..4]),
            (at, 2) => self.machine.read(at, &mut buffer[..2]),
            (at, _) => self.machine.read(at, &mut buffer[..1]),
        }?;
        let number = u64::from_le_bytes(buffer);
        self.bound_access(site, address, bytes);
        if let Some(expr) = address.expr {
            if let Some(entry) = self.look_up(expr, bytes) {
                return Ok(self.traced(entry, number));
            }
            self.record.pin(expr);
        }
        Ok(match self.shadow.any(address.number, bytes.into()) {
            true => self.load_shadowed(address.number, &buffer[..bytes.into()], number),
            false => Traced::constant(number),
        })
    }

    #[inline]
    fn store(&mut self, site: GuestAddress, address: Traced, bytes: u8, value: Traced) -> Result<(), BadAccess> {
        let stored = &value.number.to_le_bytes()[..bytes.into()];
        match (GuestAddress(address.number), bytes) {
            (at, 8) => self.machine.write(at, &stored[..8]),
            (at, 4) => self.machine.write(at, &stored[..4]),
            (at, _) => self.machine.write(at, stored),
        }?;
        self.bound_access(site, address, bytes);
        self.pin(site, address);
        match value.expr {
            Some(_) => self.store_shadow(address.number, stored, value),
            None => self.shadow.clear(address.number, bytes.into()),
        }
        Ok(())
    }

    #[inline(never)]
    fn build(&mut self, term: Term<Traced>, concrete: u64) -> Traced {
        self.cost += TERM_COST;
        let expr = match term {
            Term::Unary { op, a, from, to } => {
                let a = self.expr(a, from);
                self.record.arena.unary(op, a, to)
            }
            Term::Binary { op, a, b, width } => {
                let (a, b) = (self.expr(a, width), self.expr(b, width));
                self.record.arena.binary(op, a, b)
            }
            Term::Extract { a: Traced { expr: Some(a), .. }, low, width } if low < self.record.arena.width(a) => {
                let width = width.min(self.record.arena.width(a) - low);
                self.record.arena.extract(a, low, width)
            }
            Term::Extract { .. } => return Traced::constant(concrete),
            Term::Concat { high, high_width, low, low_width } => {
                let (high, low) = (self.expr(high, high_width), self.expr(low, low_width));
                self.record.arena.concat(high, low)
            }
            Term::Ite { condition, then, otherwise, width } => {
                let (condition, then) = (self.expr(condition, 1), self.expr(then, width));
                let otherwise = self.expr(otherwise, width);
                self.record.arena.ite(condition, then, otherwise)
            }
        };
        self.traced(expr, concrete)
    }

    #[inline(always)]
    fn branch(&mut self, site: GuestAddress, condition: Traced, taken: GuestAddress, not_taken: GuestAddress) {
        if !condition.is_constant() {
            self.record_branch(site, condition, [taken, not_taken]);
        }
    }

    /// A select is a decision but no condition of the path: its result stays an expression of both outcomes, so that
    /// a later branch on several merged tests is solved in one step.
    #[inline]
    fn select(&mut self, site: GuestAddress, condition: Traced) -> Traced {
        if !condition.is_constant()
            && let Some(held) = self.held(site, condition)
        {
            let kind = DecisionKind::Select { taken: condition.number & 1 == 1 };
            self.record.decide(site, kind, Goal::Invert(self.record.aim(held)));
        }
        condition
    }

    #[inline]
    fn indirect(&mut self, site: GuestAddress, kind: Transfer, target: Traced) {
        let Some(expr) = target.expr.filter(|&expr| self.record.is_new(site, expr)) else { return };
        if kind != Transfer::Return {
            let kind = DecisionKind::Jump { target: GuestAddress(target.number) };
            self.record.decide(site, kind, Goal::OtherTargets(self.record.aim(expr)));
        }
        let same = self.record.arena.with_constant(Binary::Equal, expr, target.number);
        self.record.require(same);
    }

    fn division(&mut self, site: GuestAddress, division: Division<Traced>) {
        let Division { signed, width, high, low, divisor } = division;
        if low.is_constant() && divisor.is_constant() {
            return;
        }
        self.cost += 6 * TERM_COST;
        let (low, divisor, high) =
            (self.expr(low, width), self.expr(divisor, width), high.map(|h| self.expr(h, width)));
        let arena = &mut self.record.arena;
        let mut failures = vec![arena.with_constant(Binary::Equal, divisor, 0)];
        match (signed, high) {
            (true, None) => {
                let least = arena.with_constant(Binary::Equal, low, 1 << (width - 1));
                let minus_one = arena.with_constant(Binary::Equal, divisor, mask(width));
                failures.push(arena.binary(Binary::And, least, minus_one));
            }
            (false, Some(high)) => {
                let fits = arena.binary(Binary::LessUnsigned, high, divisor);
                failures.push(arena.not(fits));
            }
            _ => {}
        }
        if failures.iter().all(|&failure| arena.value(failure) == 0) {
            failures.retain(|&failure| self.record.is_new(site, failure));
            let aims = failures.iter().map(|&failure| self.record.aim(failure)).collect();
            self.record.decide_each(site, DecisionKind::Division, aims);
            failures.into_iter().for_each(|failure| self.record.require(failure));
        }
    }

    #[inline(always)]
    fn pin(&mut self, _: GuestAddress, value: Traced) {
        if let Some(expr) = value.expr {
            self.cost += TERM_COST;
            self.record.pin(expr);
        }
    }
}
