//! Vector operations, 64 bits at a time. Values that are not constant are taken apart into lanes and joined again, so
//! that each lane keeps its own expression.

use probity_model::op::{Binary, Unary, mask};

use crate::compute::{Compute, Numbers};
use crate::{Domain, Value};

/// An operation on a pair of lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packed {
    /// A comparison gives all ones or zero.
    Each(Binary),
    /// The first lane if the comparison holds of the two, or else the second.
    Min(Binary),
    /// The first lane if the comparison holds of the two swapped, or else the second.
    Max(Binary),
    /// `Add` or `Sub`, saturating.
    SaturateUnsigned(Binary),
    SaturateSigned(Binary),
    Average,
    /// The bits of the second lane that are clear in the first.
    AndNot,
    /// Of the second lane.
    Absolute,
    /// The distance between unsigned lanes.
    Distance,
    /// A signed lane clamped to what half its width holds.
    NarrowUnsigned,
    NarrowSigned,
}

const BYTE_TOPS: u64 = 0x8080_8080_8080_8080;

impl Packed {
    #[inline]
    pub fn apply<D: Domain>(self, d: &mut D, a: D::Value, b: D::Value, width: u8) -> D::Value {
        if a.is_constant() && b.is_constant() {
            return D::Value::constant(self.on_numbers(a.concrete(), b.concrete(), width));
        }
        self.by_lanes(d, a, b, width)
    }

    /// What string functions live on is done for all lanes at once.
    fn on_numbers(self, a: u64, b: u64, width: u8) -> u64 {
        #[inline(always)]
        fn bytewise(a: u64, b: u64, op: impl Fn(u8, u8) -> u8) -> u64 {
            let (a, b) = (a.to_le_bytes(), b.to_le_bytes());
            u64::from_le_bytes(std::array::from_fn(|index| op(a[index], b[index])))
        }
        match (self, width) {
            (Self::Each(Binary::Equal), 8) => bytewise(a, b, |a, b| u8::from(a == b).wrapping_neg()),
            (Self::Min(Binary::LessUnsigned), 8) => bytewise(a, b, u8::min),
            (Self::AndNot, _) => !a & b,
            (Self::Each(op @ (Binary::And | Binary::Or | Binary::Xor)), _) => op.apply(a, b, 64),
            _ => self.by_lanes(&mut Numbers, a, b, width),
        }
    }

    #[inline(never)]
    fn by_lanes<D: Domain>(self, d: &mut D, a: D::Value, b: D::Value, width: u8) -> D::Value {
        d.join(64 / width, width, |d, lane| {
            let (a, b) = (d.extract(a, lane * width, width), d.extract(b, lane * width, width));
            self.on_lane(d, a, b, width)
        })
    }

    fn on_lane<D: Domain>(self, d: &mut D, a: D::Value, b: D::Value, width: u8) -> D::Value {
        let constant = D::Value::constant;
        match self {
            Self::Each(op) if op.is_comparison() => {
                let holds = d.binary(op, a, b, width);
                d.unary(Unary::SignExtend, holds, 1, width)
            }
            Self::Each(op) => d.binary(op, a, b, width),
            Self::Min(less) => {
                let first = d.binary(less, a, b, width);
                d.ite(first, a, b, width)
            }
            Self::Max(less) => {
                let first = d.binary(less, b, a, width);
                d.ite(first, a, b, width)
            }
            Self::SaturateUnsigned(op) | Self::SaturateSigned(op) => {
                let (signed, wide) = (matches!(self, Self::SaturateSigned(_)), 2 * width);
                let (a, b) = (d.widen(a, signed, width, wide), d.widen(b, signed, width, wide));
                let exact = d.binary(op, a, b, wide);
                let clamped = if signed { Self::NarrowSigned } else { Self::NarrowUnsigned }.on_lane(d, exact, b, wide);
                d.extract(clamped, 0, width)
            }
            Self::AndNot => {
                let inverse = d.unary(Unary::Not, a, width, width);
                d.binary(Binary::And, inverse, b, width)
            }
            Self::Average => {
                let sum = d.binary(Binary::Add, a, b, width + 1);
                let rounded = d.binary_with(Binary::Add, sum, 1, width + 1);
                d.extract(rounded, 1, width)
            }
            Self::Absolute => {
                let (negative, negated) = (d.is_negative(b, width), d.unary(Unary::Neg, b, width, width));
                d.ite(negative, negated, b, width)
            }
            Self::Distance => {
                let [least, most] = [Self::Min, Self::Max].map(|op| op(Binary::LessUnsigned).on_lane(d, a, b, width));
                d.binary(Binary::Sub, most, least, width)
            }
            Self::NarrowUnsigned | Self::NarrowSigned => {
                let most = mask(width / 2 - u8::from(self == Self::NarrowSigned));
                let least = if self == Self::NarrowSigned { !most & mask(width) } else { 0 };
                let capped = Self::Min(Binary::LessSigned).on_lane(d, a, constant(most), width);
                Self::Max(Binary::LessSigned).on_lane(d, capped, constant(least), width)
            }
        }
    }
}

/// The top bit of each lane.
#[inline]
pub(crate) fn sign_mask<D: Domain>(d: &mut D, a: D::Value, width: u8) -> D::Value {
    if a.is_constant() && width == 8 {
        // The product carries bit 8k+7 to bit 56+k, and no two of its terms meet.
        return D::Value::constant((a.concrete() & BYTE_TOPS).wrapping_mul(0x0002_0408_1020_4081) >> 56);
    }
    d.join(64 / width, 1, |d, lane| d.extract(a, lane * width + width - 1, 1))
}

#[inline(never)]
pub(crate) fn pick<D: Domain>(d: &mut D, from: [D::Value; 4], indices: [u8; 8]) -> D::Value {
    d.join(8, 8, |d, lane| {
        let index = indices[usize::from(lane)];
        from.get(usize::from(index / 8)).map_or(D::Value::constant(0), |&chunk| d.extract(chunk, index % 8 * 8, 8))
    })
}

#[inline(never)]
pub(crate) fn shuffle<D: Domain>(d: &mut D, low: D::Value, high: D::Value, control: D::Value) -> D::Value {
    if control.is_constant() {
        return pick(d, [low, high, low, high], control.concrete().to_le_bytes().map(|index| index & 0x8f));
    }
    d.join(8, 8, |d, lane| {
        // Each bit of the index halves what is left to choose from.
        let (mut rest, mut upper) = (low, high);
        for bit in (0..4).rev() {
            let (width, chosen) = (8 << bit, d.extract(control, 8 * lane + bit, 1));
            rest = d.ite(chosen, upper, rest, width);
            upper = d.extract(rest, width / 2, width / 2);
        }
        let cleared = d.extract(control, 8 * lane + 7, 1);
        d.ite(cleared, D::Value::constant(0), rest, 8)
    })
}
