//! Numbers, and the parts of a sentence that depend on other parts.
//!
//! A field names other parts by their rules. The *scope* of such a name is the nearest node above the field
//! whose rule is the named one or can derive it, going by the grammar and not by the sentence. The name stands
//! for the outermost nodes of that rule in the scope, in order. There may be none.

use super::RuleId;

/// A terminal that is a number or a copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    /// Bit fields packed into an integer of 1 to 8 whole bytes. A plain integer is one bit field.
    Binary {
        /// The width and value of each, most significant first.
        bits: Vec<(u32, Value)>,
        /// How the integer is written.
        order: ByteOrder,
    },
    /// A number in ASCII digits. Hexadecimal is written in lower case and read in either.
    Digits {
        /// 8, 10 or 16.
        radix: u32,
        /// The fewest digits, at least 1. Zeros pad to this width and no further.
        width: u32,
        /// The number.
        value: Value,
    },
    /// The text of the first node that the name stands for, which comes before the copy.
    Copy(RuleId),
}

/// The order of an integer's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ByteOrder {
    /// Most significant first.
    Big,
    /// Least significant first.
    Little,
}

/// What number a field holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// Any from the first to the second, inclusive. Both fit the field.
    Range(u64, u64),
    /// One that follows from other parts.
    Computed(Computed),
}

/// `function(parts) * times / per + plus`. A sentence is in the language only if the division is exact and the
/// result fits its field.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Computed {
    /// What is measured.
    pub function: Function,
    /// What it is measured on, joined in this order.
    pub parts: Vec<Part>,
    /// A factor, at least 1.
    pub times: u64,
    /// A divisor, at least 1.
    pub per: u64,
    /// An offset.
    pub plus: i64,
}

/// A measure of some parts. A binary checksum that lies within its own parts counts as zeros there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// The number of bytes.
    Length,
    /// The number of nodes.
    Count,
    /// The Internet checksum of RFC 1071.
    Internet,
    /// CRC-32, as in PNG, gzip and Ethernet.
    Crc32,
    /// Adler-32, as in zlib.
    Adler32,
}

/// An argument of a [`Function`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// The nodes that this name stands for.
    Rule(RuleId),
    /// Bytes that are not in the sentence, as in a pseudo-header.
    Bytes(Vec<u8>),
    /// A constant or computed number that is not in the sentence. Its own parts hold no further field.
    Field(Field),
}

/// One of the numbers packed into a field.
#[derive(Clone, Copy)]
pub(crate) struct Number<'a> {
    pub value: &'a Value,
    shift: u32,
    /// The largest that fits.
    pub mask: u64,
}

impl Number<'_> {
    pub fn of(&self, packed: u64) -> u64 {
        packed >> self.shift & self.mask
    }

    /// `packed` with this number changed. What does not fit is cut off.
    pub fn set(&self, packed: u64, value: u64) -> u64 {
        packed & !(self.mask << self.shift) | (value & self.mask) << self.shift
    }
}

impl Field {
    /// The numbers in this field, least significant first.
    pub(crate) fn numbers(&self) -> impl Iterator<Item = Number<'_>> {
        let (bits, digits): (&[(u32, Value)], _) = match self {
            Field::Binary { bits, .. } => (bits, None),
            Field::Digits { value, .. } => (&[], Some(Number { value, shift: 0, mask: u64::MAX })),
            Field::Copy(_) => (&[], None),
        };
        let mut shift = 0;
        let packed = bits.iter().rev().map(move |(width, value)| {
            shift += width;
            Number { value, shift: shift - width, mask: u64::MAX >> (64 - width) }
        });
        packed.chain(digits)
    }

    /// The computed values directly in this field.
    pub fn computed(&self) -> impl Iterator<Item = &Computed> {
        self.numbers().filter_map(|number| match number.value {
            Value::Computed(computed) => Some(computed),
            Value::Range(..) => None,
        })
    }

    /// The rules that this field names, also in a pseudo-header, each with what measures it. Nothing measures a copy.
    pub fn names(&self) -> Vec<(RuleId, Option<Function>)> {
        if let Field::Copy(rule) = self {
            return vec![(*rule, None)];
        }
        let mut names = Vec::new();
        for computed in self.computed() {
            for part in &computed.parts {
                match part {
                    Part::Rule(rule) => names.push((*rule, Some(computed.function))),
                    Part::Field(inner) => names.extend(inner.names()),
                    Part::Bytes(_) => {}
                }
            }
        }
        names
    }
}
