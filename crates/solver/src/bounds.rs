//! What is known of an expression's value whatever the variables are: a range, and the bits that can be set.

use crate::arena::{Arena, Kind, Node};
use probity_model::op::{Binary, Unary, mask};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub least: u64,
    pub most: u64,
    /// The bits that can be set.
    pub bits: u64,
}

impl Bounds {
    pub fn exactly(value: u64) -> Self {
        Self { least: value, most: value, bits: value }
    }

    pub fn any(width: u8) -> Self {
        Self::new(0, mask(width), u64::MAX)
    }

    pub fn of_all(values: &[u64]) -> Self {
        values.iter().map(|&value| Self::exactly(value)).reduce(Self::or).unwrap_or(Self::exactly(0))
    }

    fn new(least: u64, most: u64, bits: u64) -> Self {
        let bits = bits & u64::MAX.checked_shr(most.leading_zeros()).unwrap_or(0);
        Self { least, most: most.min(bits), bits }
    }

    fn or(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), most: self.most.max(other.most), bits: self.bits | other.bits }
    }

    pub fn of(node: &Node, arena: &Arena) -> Self {
        let (width, all) = (node.width, mask(node.width));
        match node.kind {
            Kind::Constant(_) | Kind::Variable(_) => node.bounds,
            Kind::Unary(op, a) => {
                let a = arena.bounds(a);
                match op {
                    Unary::Not => Self::new(all - a.most, all - a.least, all),
                    Unary::ZeroExtend => a,
                    Unary::CountOnes | Unary::TrailingZeros | Unary::LeadingZeros => Self::new(0, width.into(), all),
                    _ => Self::any(width),
                }
            }
            Kind::Binary(op, a, b) => Self::of_binary(op, arena.bounds(a), arena.bounds(b), width),
            Kind::Extract(a, low) => match arena.bounds(a) {
                a if a.most >> low <= all => Self::new(a.least >> low, a.most >> low, a.bits >> low),
                a => Self::new(0, all, a.bits >> low),
            },
            Kind::Concat(high, low) => {
                let (high, low, by) = (arena.bounds(high), arena.bounds(low), node.from);
                Self::new(high.least << by | low.least, high.most << by | low.most, high.bits << by | low.bits)
            }
            Kind::Ite(_, a, b) => arena.bounds(a).or(arena.bounds(b)),
            Kind::Lookup(table, index) => {
                let table = &arena.tables[table.0 as usize];
                let inside = arena.bounds(index).most < table.entries.len() as u64;
                if inside { table.bounds } else { table.bounds.or(Self::exactly(0)) }
            }
        }
    }

    fn of_binary(op: Binary, a: Self, b: Self, width: u8) -> Self {
        let all = mask(width);
        // Results that wrap around equally often stay in order.
        let span = |least: u128, most: u128, bits: u64| match least >> width == most >> width {
            true => Self::new(least as u64 & all, most as u64 & all, bits),
            false => Self::new(0, all, bits),
        };
        let above = |zeros: u32| u64::MAX.checked_shl(zeros).unwrap_or(0);
        let [a_least, a_most, b_least, b_most] = [a.least, a.most, b.least, b.most].map(u128::from);
        match op {
            Binary::Add if a.bits & b.bits == 0 => span(a_least + b_least, a_most + b_most, a.bits | b.bits),
            Binary::Add => span(a_least + b_least, a_most + b_most, above((a.bits | b.bits).trailing_zeros())),
            Binary::Sub if a.least >= b.most => Self::new(a.least - b.most, a.most - b.least, all),
            Binary::Mul if b.least == b.most && b.most.is_power_of_two() => {
                span(a_least * b_least, a_most * b_most, a.bits << b.most.trailing_zeros())
            }
            Binary::Mul => {
                span(a_least * b_least, a_most * b_most, above(a.bits.trailing_zeros() + b.bits.trailing_zeros()))
            }
            Binary::MulHighUnsigned => Self::new(0, ((a_most * b_most) >> width) as u64, all),
            Binary::DivUnsigned if b.least > 0 => Self::new(a.least / b.most, a.most / b.least, all),
            Binary::RemUnsigned if b.least > 0 => Self::new(0, a.most.min(b.most - 1), all),
            Binary::RemUnsigned | Binary::ShiftRight => Self::new(0, a.most, all),
            Binary::And => Self::new(0, a.most.min(b.most), a.bits & b.bits),
            Binary::Or => Self::new(a.least.max(b.least), all, a.bits | b.bits),
            Binary::Xor => Self::new(0, all, a.bits | b.bits),
            Binary::Equal if a.most < b.least || b.most < a.least => Self::exactly(0),
            Binary::Equal if b.least == b.most && b.most & !a.bits != 0 => Self::exactly(0),
            Binary::LessUnsigned if a.most < b.least => Self::exactly(1),
            Binary::LessUnsigned if a.least >= b.most => Self::exactly(0),
            _ => Self::any(width),
        }
    }
}
