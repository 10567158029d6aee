//! Whether an expression is constant, and its value where that is plain without knowing any type.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// It is computed at run time.
    Variable,
    /// The compiler knows it, and we do not: `sizeof(long)`.
    Constant,
    /// A number from 0 to 32767, which every `int` holds.
    Known(u16),
    /// A constant that is not zero, such as a string.
    NonZero,
}

impl Value {
    pub fn of(number: i64) -> Self {
        i16::try_from(number).ok().and_then(|number| u16::try_from(number).ok()).map_or(Self::Constant, Self::Known)
    }

    pub fn of_literal(text: &[u8]) -> Self {
        let digits = str::from_utf8(text).unwrap_or_default().trim_end_matches(['u', 'U', 'l', 'L']);
        let (digits, radix) = match digits.as_bytes() {
            [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
            [b'0', ..] => (digits, 8),
            _ => (digits, 10),
        };
        match u64::from_str_radix(digits, radix) {
            Ok(number @ ..=0x7fff) => Self::Known(number as u16),
            Ok(_) => Self::NonZero,
            Err(_) => Self::Constant,
        }
    }

    pub fn truth(self) -> Option<bool> {
        match self {
            Self::Known(number) => Some(number != 0),
            Self::NonZero => Some(true),
            Self::Variable | Self::Constant => None,
        }
    }

    /// Whether it is surely neither 0 nor -1.
    pub fn is_safe_divisor(self) -> bool {
        matches!(self, Self::Known(1..))
    }

    /// Constant if both are, with nothing known of the value.
    pub fn with(self, other: Self) -> Self {
        if self == Self::Variable || other == Self::Variable { Self::Variable } else { Self::Constant }
    }

    pub fn blurred(self) -> Self {
        self.with(self)
    }

    /// After a cast, which leaves only 0 and 1 surely as they were.
    pub fn converted(self) -> Self {
        if matches!(self, Self::Known(0 | 1)) { self } else { self.blurred() }
    }

    pub fn negated(self) -> Self {
        self.truth().map_or(self, |truth| Self::Known((!truth).into()))
    }

    /// Division is left out: a cast may have made an operand a float.
    pub fn apply(self, operator: &[u8], other: Self) -> Self {
        let (Self::Known(left), Self::Known(right)) = (self, other) else { return self.with(other) };
        let (left, right) = (i64::from(left), i64::from(right));
        Self::of(match operator {
            b"+" => left + right,
            b"-" => left - right,
            b"*" => left * right,
            b"&" => left & right,
            b"|" => left | right,
            b"^" => left ^ right,
            b"<<" if right < 16 => left << right,
            b">>" if right < 16 => left >> right,
            b"==" => (left == right).into(),
            b"!=" => (left != right).into(),
            b"<" => (left < right).into(),
            b">" => (left > right).into(),
            b"<=" => (left <= right).into(),
            b">=" => (left >= right).into(),
            _ => return Self::Constant,
        })
    }
}
