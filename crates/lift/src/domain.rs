//! What the evaluator is generic over: its values, its memory, and who watches its decisions.
//!
//! Every value has a concrete number, and the evaluator always follows it. It computes those numbers itself, so a
//! domain hears of an operation only when an operand is not a constant.
//!
//! A value has no width of its own: it is an unsigned number. Each use names a width and reads that many low bits. A
//! domain whose expressions have widths therefore cuts or zero-extends each operand to the width named.

use probity_model::GuestAddress;
use probity_model::op::{Binary, Unary, mask};

/// A number of up to 64 bits, and whatever a domain knows about where it came from.
pub trait Value: Copy {
    /// A number that depends on nothing.
    fn constant(number: u64) -> Self;

    /// The number in this run.
    fn concrete(self) -> u64;

    /// Whether the number is the same in every run.
    fn is_constant(self) -> bool;
}

impl Value for u64 {
    #[inline(always)]
    fn constant(number: u64) -> Self {
        number
    }

    #[inline(always)]
    fn concrete(self) -> u64 {
        self
    }

    #[inline(always)]
    fn is_constant(self) -> bool {
        true
    }
}

/// One operation on values. Widths are in bits, from 1 to 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Term<V> {
    /// `op` of `from` bits of `a`, giving `to` bits. It is never `ZeroExtend`, which changes no number.
    Unary { op: Unary, a: V, from: u8, to: u8 },
    /// `op` of `width` bits of each operand, giving as many, or one bit for a comparison.
    Binary { op: Binary, a: V, b: V, width: u8 },
    /// `width` bits of `a` from bit `low` up. They may lie above all that `a`'s expression has, and are then zero.
    Extract { a: V, low: u8, width: u8 },
    /// `high_width` bits of `high` above `low_width` bits of `low`.
    Concat { high: V, high_width: u8, low: V, low_width: u8 },
    /// `width` bits of `then` if the one bit of `condition` is set, or else of `otherwise`.
    Ite { condition: V, then: V, otherwise: V, width: u8 },
}

impl<V: Value> Term<V> {
    /// The result in this run.
    #[inline(always)]
    pub fn concrete(self) -> u64 {
        let cut = |value: V, width| value.concrete() & mask(width);
        match self {
            Self::Unary { op, a, from, to } => op.apply(cut(a, from), from, to),
            Self::Binary { op, a, b, width } => op.apply(cut(a, width), cut(b, width), width),
            Self::Extract { a, low, width } => a.concrete() >> low & mask(width),
            Self::Concat { high, high_width, low, low_width } => {
                cut(high, high_width) << low_width | cut(low, low_width)
            }
            Self::Ite { condition, then, otherwise, width } => {
                cut(if cut(condition, 1) == 1 { then } else { otherwise }, width)
            }
        }
    }
}

/// The operands of a `div` or `idiv`, before it may trap.
#[derive(Clone, Copy, Debug)]
pub struct Division<V> {
    /// Whether it is `idiv`.
    pub signed: bool,
    /// The bits of each operand.
    pub width: u8,
    /// The dividend's upper half, unless in this run it merely extends the lower.
    pub high: Option<V>,
    /// The dividend, or its lower half.
    pub low: V,
    /// The divisor.
    pub divisor: V,
}

/// The kinds of indirect transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Transfer {
    Jump,
    Call,
    Return,
}

/// Memory and observers for the evaluator. Each `site` is the address of the instruction being evaluated.
///
/// Hooks are called for constant operands too, unless they say otherwise.
#[allow(unused_variables)]
pub trait Domain {
    /// What registers and memory hold.
    type Value: Value;
    /// Why an access was refused.
    type Stop;

    /// Reads 1, 2, 4 or 8 bytes, little-endian and zero-extended. Vectors are read 8 bytes at a time.
    fn load(&mut self, site: GuestAddress, address: Self::Value, bytes: u8) -> Result<Self::Value, Self::Stop>;

    /// Writes the low 1, 2, 4 or 8 bytes of a value.
    fn store(
        &mut self,
        site: GuestAddress,
        address: Self::Value,
        bytes: u8,
        value: Self::Value,
    ) -> Result<(), Self::Stop>;

    /// The value of a term with an operand that is not constant. Its number must be `concrete`.
    ///
    /// Vector bytes travel as concatenations of eight, so a domain keeps them apart by simplifying an extract of a
    /// concatenation.
    fn build(&mut self, term: Term<Self::Value>, concrete: u64) -> Self::Value {
        Self::Value::constant(concrete)
    }

    /// A conditional jump, which goes to `taken` if the one bit of `condition` is set. Each comparison of a repeated
    /// `cmps` or `scas` is a jump to itself.
    fn branch(&mut self, site: GuestAddress, condition: Self::Value, taken: GuestAddress, not_taken: GuestAddress) {}

    /// The one-bit condition of a `cmov` or `setcc`. Gives the condition to go on with: the same, or its number as a
    /// constant.
    fn select(&mut self, site: GuestAddress, condition: Self::Value) -> Self::Value {
        condition
    }

    /// A transfer to a computed 64-bit address.
    fn indirect(&mut self, site: GuestAddress, kind: Transfer, target: Self::Value) {}

    /// A division that is about to be tried.
    fn division(&mut self, site: GuestAddress, division: Division<Self::Value>) {}

    /// The evaluator goes on with just the number of this 64-bit value, which is not constant: a repeat count, the
    /// mask of `pdep` or `pext`, or an operand of a true 128-bit division.
    fn pin(&mut self, site: GuestAddress, value: Self::Value) {}
}
