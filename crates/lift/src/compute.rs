//! Operations in a domain. Those on constants are done here, so that the domain sees only the rest.

use probity_model::GuestAddress;
use probity_model::op::{Binary, Unary, mask};

use crate::{Domain, Term, Value};

pub(crate) trait Compute: Domain {
    #[inline(always)]
    fn term(&mut self, term: Term<Self::Value>, constant: bool) -> Self::Value {
        let concrete = term.concrete();
        if constant { Self::Value::constant(concrete) } else { self.build(term, concrete) }
    }

    #[inline(always)]
    fn unary(&mut self, op: Unary, a: Self::Value, from: u8, to: u8) -> Self::Value {
        self.term(Term::Unary { op, a, from, to }, a.is_constant())
    }

    #[inline(always)]
    fn binary(&mut self, op: Binary, a: Self::Value, b: Self::Value, width: u8) -> Self::Value {
        self.term(Term::Binary { op, a, b, width }, a.is_constant() && b.is_constant())
    }

    #[inline(always)]
    fn binary_with(&mut self, op: Binary, a: Self::Value, number: u64, width: u8) -> Self::Value {
        self.binary(op, a, Self::Value::constant(number & mask(width)), width)
    }

    #[inline(always)]
    fn extract(&mut self, a: Self::Value, low: u8, width: u8) -> Self::Value {
        self.term(Term::Extract { a, low, width }, a.is_constant())
    }

    #[inline(always)]
    fn concat(&mut self, high: Self::Value, high_width: u8, low: Self::Value, low_width: u8) -> Self::Value {
        self.term(Term::Concat { high, high_width, low, low_width }, high.is_constant() && low.is_constant())
    }

    #[inline(always)]
    fn ite(&mut self, condition: Self::Value, then: Self::Value, otherwise: Self::Value, width: u8) -> Self::Value {
        if !condition.is_constant() {
            return self.term(Term::Ite { condition, then, otherwise, width }, false);
        }
        let chosen = if condition.concrete() & 1 == 1 { then } else { otherwise };
        if width == 64 { chosen } else { self.extract(chosen, 0, width) }
    }

    #[inline(always)]
    fn widen(&mut self, a: Self::Value, signed: bool, from: u8, to: u8) -> Self::Value {
        if signed { self.unary(Unary::SignExtend, a, from, to) } else { self.extract(a, 0, from) }
    }

    #[inline(always)]
    fn not(&mut self, condition: Self::Value) -> Self::Value {
        self.unary(Unary::Not, condition, 1, 1)
    }

    #[inline(always)]
    fn is_zero(&mut self, a: Self::Value, width: u8) -> Self::Value {
        self.binary_with(Binary::Equal, a, 0, width)
    }

    #[inline(always)]
    fn is_negative(&mut self, a: Self::Value, width: u8) -> Self::Value {
        self.binary_with(Binary::LessSigned, a, 0, width)
    }

    #[inline(always)]
    fn offset(&mut self, address: Self::Value, bytes: i64) -> Self::Value {
        if !address.is_constant() && bytes == 0 {
            return address;
        }
        self.binary_with(Binary::Add, address, bytes as u64, 64)
    }

    /// `whole` with `width` bits from `low` up replaced by `part`.
    #[inline(always)]
    fn insert(&mut self, whole: Self::Value, part: Self::Value, low: u8, width: u8) -> Self::Value {
        if whole.is_constant() && part.is_constant() {
            let field = mask(width) << low;
            return Self::Value::constant(whole.concrete() & !field | part.concrete() << low & field);
        }
        let (mut result, top) = (part, low + width);
        if low > 0 {
            result = self.concat(part, width, whole, low);
        }
        if top < 64 {
            let above = self.extract(whole, top, 64 - top);
            result = self.concat(above, 64 - top, result, top);
        }
        result
    }

    /// Joins `count` lanes of `width` bits, lowest first.
    #[inline(always)]
    fn join(&mut self, count: u8, width: u8, mut lane: impl FnMut(&mut Self, u8) -> Self::Value) -> Self::Value {
        let mut result = lane(self, 0);
        for index in 1..count {
            let next = lane(self, index);
            result = self.concat(next, width, result, index * width);
        }
        result
    }

    fn pinned(&mut self, site: GuestAddress, value: Self::Value) -> u64 {
        if !value.is_constant() {
            self.pin(site, value);
        }
        value.concrete()
    }
}

impl<D: Domain> Compute for D {}

/// The domain of plain numbers with no memory: the fast path for constants.
pub(crate) struct Numbers;

impl Domain for Numbers {
    type Value = u64;
    type Stop = ();

    fn load(&mut self, _: GuestAddress, _: u64, _: u8) -> Result<u64, ()> {
        Err(())
    }

    fn store(&mut self, _: GuestAddress, _: u64, _: u8, _: u64) -> Result<(), ()> {
        Err(())
    }
}
