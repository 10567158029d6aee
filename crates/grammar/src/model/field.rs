//! Numbers, and the parts of a sentence that depend on other parts.
//!
//! A field names other parts by their rules. The *scope* of such a name is the nearest node above the field
//! whose rule is the named one or can derive it, going by the grammar and not by the sentence. The name stands
//! for the outermost nodes of that rule in the scope, in order. There may be none.

use super::RuleId;

/// A terminal that is a number or a copy.
#[derive(Clone, Debug, PartialEq)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    /// Most significant first.
    Big,
    /// Least significant first.
    Little,
}

/// What number a field holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Any from the first to the second, inclusive. Both fit the field.
    Range(u64, u64),
    /// One that follows from other parts.
    Computed(Computed),
}

/// `function(parts) * times / per + plus`. A sentence is in the language only if the division is exact and the
/// result fits its field.
#[derive(Clone, Debug, PartialEq)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    /// The nodes that this name stands for.
    Rule(RuleId),
    /// Bytes that are not in the sentence, as in a pseudo-header.
    Bytes(Vec<u8>),
    /// A constant or computed number that is not in the sentence. Its own parts hold no further field.
    Field(Field),
}

impl Field {
    /// The computed values directly in this field.
    pub fn computed(&self) -> impl Iterator<Item = &Computed> {
        let (bits, digits): (&[(u32, Value)], _) = match self {
            Field::Binary { bits, .. } => (bits, None),
            Field::Digits { value, .. } => (&[], Some(value)),
            Field::Copy(_) => (&[], None),
        };
        bits.iter().map(|(_, value)| value).chain(digits).filter_map(|value| match value {
            Value::Computed(computed) => Some(computed),
            Value::Range(..) => None,
        })
    }
}
