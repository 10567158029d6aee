//! Operations that go bit by bit, and so are too long to lift as a row of simpler ones.

use probity_model::GuestAddress;
use probity_model::op::{Binary, Unary, mask};

use crate::compute::Compute;
use crate::{Domain, Value};

/// CRC-32C, reflected.
const POLYNOMIAL: u64 = 0x82f6_3b78;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scramble {
    /// Adds the bits of `b` to the checksum `a`.
    Crc32,
    /// Spreads the low bits of `a` over the set bits of `b`.
    Deposit,
    /// Packs the bits of `a` that are set in `b`.
    Gather,
    /// One half of the 128-bit product of `a` and `b` without carries.
    Carryless { high: bool },
}

impl Scramble {
    #[inline(never)]
    pub fn apply<D: Domain>(self, d: &mut D, site: GuestAddress, a: D::Value, b: D::Value, width: u8) -> D::Value {
        if let Self::Carryless { high } = self {
            return carryless(d, a, b, high);
        }
        if self == Self::Crc32 {
            let (checksum, data) = (d.extract(a, 0, 32), d.extract(b, 0, width));
            let wide = width.max(32);
            return (0..width).fold(d.binary(Binary::Xor, checksum, data, wide), |rest, _| {
                let odd = d.unary(Unary::SignExtend, rest, 1, wide);
                let (reduction, shifted) =
                    (d.binary_with(Binary::And, odd, POLYNOMIAL, wide), d.extract(rest, 1, wide - 1));
                d.binary(Binary::Xor, shifted, reduction, wide)
            });
        }
        let (mut rest, mut packed, mut result) = (d.pinned(site, b) & mask(width), 0, D::Value::constant(0));
        while rest != 0 {
            let spread = rest.trailing_zeros() as u8;
            let run = (rest >> spread).trailing_ones() as u8;
            let (from, to) = if self == Self::Deposit { (packed, spread) } else { (spread, packed) };
            let field = d.extract(a, from, run);
            result = if to == 0 { field } else { d.concat(field, run, result, to) };
            rest &= !(mask(run) << spread);
            packed += run;
        }
        result
    }
}

fn carryless<D: Domain>(d: &mut D, a: D::Value, b: D::Value, high: bool) -> D::Value {
    // One factor of a checksum is a constant, whose clear bits then cost no terms.
    let (a, b) = if a.is_constant() { (b, a) } else { (a, b) };
    let bits = (u64::from(high)..64).filter(|bit| !b.is_constant() || b.concrete() >> bit & 1 == 1);
    bits.fold(D::Value::constant(0), |sum, bit| {
        let (shift, count) = if high { (Binary::ShiftRight, 64 - bit) } else { (Binary::ShiftLeft, bit) };
        let (shifted, is_set) = (d.binary_with(shift, a, count, 64), d.extract(b, bit as u8, 1));
        let part = d.ite(is_set, shifted, D::Value::constant(0), 64);
        d.binary(Binary::Xor, sum, part, 64)
    })
}
