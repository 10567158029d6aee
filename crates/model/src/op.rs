//! The operations of lifted code and of expressions, and what they compute.
//!
//! A value is 1 to 64 bits wide and is held zero-extended in a `u64`. A condition is 1 bit wide.
//! A float is its IEEE 754 bit pattern, 32 or 64 bits wide.

/// The value with the low `width` bits set.
#[inline]
pub const fn mask(width: u8) -> u64 {
    u64::MAX >> (64 - width)
}

/// The value read as two's complement.
#[inline]
pub const fn signed(value: u64, width: u8) -> i64 {
    (value << (64 - width)) as i64 >> (64 - width)
}

/// An operation on one value. Conversions take the width of their result; the others keep the operand's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Inverts each bit.
    Not,
    /// Two's complement.
    Neg,
    /// The number of set bits.
    CountOnes,
    /// The number of low zero bits; the width, for zero.
    TrailingZeros,
    /// The number of high zero bits; the width, for zero.
    LeadingZeros,
    /// Widens with zeros.
    ZeroExtend,
    /// Widens with the sign.
    SignExtend,
    /// The square root of a float.
    FloatSqrt,
    /// A signed integer as the nearest float.
    IntToFloat,
    /// A float as a signed integer, rounded toward zero; the most negative one if it does not fit.
    FloatToInt,
    /// A float as a float of another width.
    FloatToFloat,
}

/// An operation on two values of one width. Comparisons give 1 bit; the others keep the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// The high half of the unsigned product.
    MulHighUnsigned,
    /// The high half of the signed product.
    MulHighSigned,
    /// Division by zero gives all ones. This and the next three are as in SMT-LIB.
    DivUnsigned,
    /// Division by zero leaves the dividend.
    RemUnsigned,
    DivSigned,
    RemSigned,
    And,
    Or,
    Xor,
    /// Counts are not reduced: one of the width or more shifts every bit out.
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    Equal,
    LessUnsigned,
    LessSigned,
    FloatAdd,
    FloatSub,
    FloatMul,
    FloatDiv,
    /// False if either is NaN.
    FloatEqual,
    /// False if either is NaN.
    FloatLess,
    /// Whether either is NaN.
    FloatUnordered,
}

/// The float with this bit pattern.
pub fn to_float(bits: u64, width: u8) -> f64 {
    if width == 32 { f64::from(f32::from_bits(bits as u32)) } else { f64::from_bits(bits) }
}

/// The bit pattern of the nearest float of this width.
pub fn from_float(value: f64, width: u8) -> u64 {
    if width == 32 { u64::from((value as f32).to_bits()) } else { value.to_bits() }
}

impl Unary {
    /// The result, `to` bits wide, for an operand that is `from` bits wide.
    #[inline(always)]
    pub fn apply(self, a: u64, from: u8, to: u8) -> u64 {
        let result = match self {
            Self::Not => !a,
            Self::Neg => a.wrapping_neg(),
            Self::CountOnes => a.count_ones().into(),
            Self::TrailingZeros => a.trailing_zeros().min(from.into()).into(),
            Self::LeadingZeros => u64::from(a.leading_zeros()) - u64::from(64 - from),
            Self::ZeroExtend => a,
            Self::SignExtend => signed(a, from) as u64,
            Self::FloatSqrt => from_float(to_float(a, from).sqrt(), to),
            Self::IntToFloat if to == 32 => (signed(a, from) as f32).to_bits().into(),
            Self::IntToFloat => (signed(a, from) as f64).to_bits(),
            Self::FloatToInt => {
                let (value, least) = (to_float(a, from).trunc(), 1u64 << (to - 1));
                if value.abs() < least as f64 { value as i64 as u64 } else { least }
            }
            Self::FloatToFloat => from_float(to_float(a, from), to),
        };
        result & mask(to)
    }

    /// Whether it reads or gives a float.
    pub fn is_float(self) -> bool {
        matches!(self, Self::FloatSqrt | Self::IntToFloat | Self::FloatToInt | Self::FloatToFloat)
    }
}

impl Binary {
    /// The result for operands of this width.
    #[inline(always)]
    pub fn apply(self, a: u64, b: u64, width: u8) -> u64 {
        let (sa, sb) = (signed(a, width), signed(b, width));
        // A double has enough digits that rounding twice gives the right single.
        let float = |op: fn(f64, f64) -> f64| {
            let (x, y) = (to_float(a, width), to_float(b, width));
            // Of two NaNs, x86 gives the first.
            from_float(op(x, if x.is_nan() { x } else { y }), width)
        };
        let result = match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::MulHighUnsigned => ((u128::from(a) * u128::from(b)) >> width) as u64,
            Self::MulHighSigned => ((i128::from(sa) * i128::from(sb)) >> width) as u64,
            Self::DivUnsigned => a.checked_div(b).unwrap_or(u64::MAX),
            Self::RemUnsigned => a.checked_rem(b).unwrap_or(a),
            Self::DivSigned if b == 0 => (if sa < 0 { 1 } else { -1i64 }) as u64,
            Self::DivSigned => sa.wrapping_div(sb) as u64,
            Self::RemSigned if b == 0 => a,
            Self::RemSigned => sa.wrapping_rem(sb) as u64,
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft | Self::ShiftRight if b >= width.into() => 0,
            Self::ShiftLeft => a << b,
            Self::ShiftRight => a >> b,
            Self::ShiftRightSigned => (sa >> b.min(63)) as u64,
            Self::Equal => (a == b).into(),
            Self::LessUnsigned => (a < b).into(),
            Self::LessSigned => (sa < sb).into(),
            Self::FloatAdd => float(|x, y| x + y),
            Self::FloatSub => float(|x, y| x - y),
            Self::FloatMul => float(|x, y| x * y),
            Self::FloatDiv => float(|x, y| x / y),
            Self::FloatEqual => (to_float(a, width) == to_float(b, width)).into(),
            Self::FloatLess => (to_float(a, width) < to_float(b, width)).into(),
            Self::FloatUnordered => (to_float(a, width).is_nan() || to_float(b, width).is_nan()).into(),
        };
        result & mask(width)
    }

    /// Whether the result is a condition.
    #[inline]
    pub fn is_comparison(self) -> bool {
        use Binary::*;
        matches!(self, Equal | LessUnsigned | LessSigned | FloatEqual | FloatLess | FloatUnordered)
    }

    /// Whether it reads floats.
    pub fn is_float(self) -> bool {
        use Binary::*;
        matches!(self, FloatAdd | FloatSub | FloatMul | FloatDiv | FloatEqual | FloatLess | FloatUnordered)
    }

    /// Whether the operands may be swapped.
    pub fn commutes(self) -> bool {
        use Binary::*;
        matches!(self, Add | Mul | MulHighUnsigned | MulHighSigned | And | Or | Xor | Equal)
    }
}
