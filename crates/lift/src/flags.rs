//! Lazy flags. An instruction records its operands; a condition is worked out from them when it is asked for, and
//! at word level, so that `cmp` and `jl` give one signed comparison.

use iced_x86::ConditionCode;
use probity_model::op::{Binary, Unary};

use crate::compute::{Compute, Numbers};
use crate::{Domain, Value};

/// The bits of RFLAGS that arithmetic sets.
pub(crate) const STATUS: u64 = 0x8d5;

/// What set the flags. Unless said otherwise, ZF, SF and PF describe the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Add,
    AddCarry,
    /// The result is not recorded, so that a `cmp` need not compute it.
    Sub,
    SubBorrow,
    /// CF and OF are clear.
    Logic,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    RotateLeft,
    RotateRight,
    MulUnsigned,
    MulSigned,
    /// CF is the low bit of `a`; OF is clear.
    Carry,
    /// ZF says that the result is zero and CF that `a` is; the rest are clear.
    Zeros,
    FloatCompare,
    /// `a` is RFLAGS.
    Bits,
}

/// The flags that an instruction sets, as a set of the three groups that are ever set apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Written {
    Carry = 0b001,
    CarryAndOverflow = 0b011,
    AllButCarry = 0b110,
    All = 0b111,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Record<V> {
    pub source: Source,
    pub width: u8,
    pub a: V,
    pub b: V,
    pub result: V,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Flags<V> {
    main: Record<V>,
    /// Where CF comes from, if not from `main`.
    carry: Option<Record<V>>,
    overflow: Option<Record<V>>,
}

impl<V: Value> Flags<V> {
    pub fn from_bits(rflags: u64) -> Self {
        let bits = V::constant(rflags & STATUS);
        let main = Record { source: Source::Bits, width: 64, a: bits, b: bits, result: bits };
        Self { main, carry: None, overflow: None }
    }

    pub fn to_bits(self) -> u64 {
        use ConditionCode::{b, e, o, p, s};
        let flags = Flags {
            main: self.main.concrete(),
            carry: self.carry.map(Record::concrete),
            overflow: self.overflow.map(Record::concrete),
        };
        let bits = [(b, 0), (p, 2), (e, 6), (s, 7), (o, 11)];
        bits.iter().fold(flags.main.adjust(), |all, &(code, bit)| all | flags.condition(&mut Numbers, code) << bit)
    }

    pub fn is_constant(&self) -> bool {
        let mut records = [Some(self.main), self.carry, self.overflow].into_iter().flatten();
        records.all(|record| record.a.is_constant() && record.b.is_constant() && record.result.is_constant())
    }

    #[inline(always)]
    pub fn set(&mut self, written: Written, record: Record<V>) {
        match written {
            Written::All => (self.main, self.carry, self.overflow) = (record, None, None),
            Written::Carry => self.carry = Some(record),
            Written::CarryAndOverflow => (self.carry, self.overflow) = (Some(record), Some(record)),
            Written::AllButCarry => {
                self.carry.get_or_insert(self.main);
                (self.main, self.overflow) = (record, None);
            }
        }
    }

    #[inline(always)]
    pub fn condition<D: Domain<Value = V>>(&self, d: &mut D, code: ConditionCode) -> V {
        use ConditionCode as C;
        let main @ Record { source, width, a, b, result } = &self.main;
        let (carry, overflow) = (self.carry.as_ref().unwrap_or(main), self.overflow.as_ref().unwrap_or(main));
        let (holds, inverse) = match code {
            C::e | C::ne => (main.zero(d), C::ne),
            C::b | C::ae => (carry.carry(d), C::ae),
            C::s | C::ns => (main.sign(d), C::ns),
            C::o | C::no => (overflow.overflow(d), C::no),
            C::p | C::np => (main.parity(d), C::np),
            C::be | C::a => match (source, self.carry.is_none()) {
                (Source::Sub, true) => (d.binary(Binary::LessUnsigned, *b, *a, *width), C::be),
                (Source::FloatCompare, true) => (d.binary(Binary::FloatLess, *b, *a, *width), C::be),
                _ => {
                    let (carry, zero) = (carry.carry(d), main.zero(d));
                    (d.binary(Binary::Or, carry, zero, 1), C::a)
                }
            },
            C::l | C::ge => (self.less(d), C::ge),
            C::le | C::g => match (source, self.overflow.is_none()) {
                (Source::Sub, true) => (d.binary(Binary::LessSigned, *b, *a, *width), C::le),
                (Source::Logic, true) => (d.binary(Binary::LessSigned, V::constant(0), *result, *width), C::le),
                _ => {
                    let (less, zero) = (self.less(d), main.zero(d));
                    (d.binary(Binary::Or, less, zero, 1), C::g)
                }
            },
            C::None => return V::constant(1),
        };
        if code == inverse { d.not(holds) } else { holds }
    }

    #[inline]
    fn less<D: Domain<Value = V>>(&self, d: &mut D) -> V {
        let main = &self.main;
        match (main.source, &self.overflow) {
            (Source::Sub, None) => d.binary(Binary::LessSigned, main.a, main.b, main.width),
            (Source::Logic, None) => main.sign(d),
            (_, overflow) => {
                let (sign, overflow) = (main.sign(d), overflow.as_ref().unwrap_or(main).overflow(d));
                d.binary(Binary::Xor, sign, overflow, 1)
            }
        }
    }
}

impl Record<u64> {
    /// AF, in its place. No condition reads it.
    fn adjust(&self) -> u64 {
        match self.source {
            Source::Add | Source::AddCarry | Source::Sub | Source::SubBorrow => {
                (self.a ^ self.b ^ self.result(&mut Numbers)) & 0x10
            }
            Source::Bits => self.a & 0x10,
            _ => 0,
        }
    }
}

impl<V: Value> Record<V> {
    fn concrete(self) -> Record<u64> {
        let Self { source, width, a, b, result } = self;
        Record { source, width, a: a.concrete(), b: b.concrete(), result: result.concrete() }
    }

    fn result<D: Domain<Value = V>>(&self, d: &mut D) -> V {
        if self.source == Source::Sub { d.binary(Binary::Sub, self.a, self.b, self.width) } else { self.result }
    }

    fn unordered_or<D: Domain<Value = V>>(&self, d: &mut D, op: Binary) -> V {
        let holds = d.binary(op, self.a, self.b, self.width);
        let unordered = self.parity(d);
        d.binary(Binary::Or, holds, unordered, 1)
    }

    #[inline(always)]
    fn zero<D: Domain<Value = V>>(&self, d: &mut D) -> V {
        match self.source {
            Source::Sub => d.binary(Binary::Equal, self.a, self.b, self.width),
            Source::FloatCompare => self.unordered_or(d, Binary::FloatEqual),
            Source::Bits => d.extract(self.a, 6, 1),
            _ => d.is_zero(self.result, self.width),
        }
    }

    fn sign<D: Domain<Value = V>>(&self, d: &mut D) -> V {
        match self.source {
            Source::FloatCompare | Source::Zeros => V::constant(0),
            Source::Bits => d.extract(self.a, 7, 1),
            _ => {
                let result = self.result(d);
                d.is_negative(result, self.width)
            }
        }
    }

    fn parity<D: Domain<Value = V>>(&self, d: &mut D) -> V {
        match self.source {
            Source::Zeros => V::constant(0),
            Source::FloatCompare => d.binary(Binary::FloatUnordered, self.a, self.b, self.width),
            Source::Bits => d.extract(self.a, 2, 1),
            _ => {
                let result = self.result(d);
                let ones = d.unary(Unary::CountOnes, result, 8, 8);
                d.is_zero(ones, 1)
            }
        }
    }

    fn carry<D: Domain<Value = V>>(&self, d: &mut D) -> V {
        let Self { source, width, a, b, result } = *self;
        match source {
            Source::Add => d.binary(Binary::LessUnsigned, result, a, width),
            Source::Sub => d.binary(Binary::LessUnsigned, a, b, width),
            Source::AddCarry | Source::SubBorrow => {
                // When the two are equal, the third is zero without a carry and all ones with one.
                let (small, large, third) = if source == Source::AddCarry { (result, a, b) } else { (a, b, result) };
                let less = d.binary(Binary::LessUnsigned, small, large, width);
                let equal = d.binary(Binary::Equal, small, large, width);
                d.ite(equal, third, less, 1)
            }
            Source::Logic => V::constant(0),
            Source::ShiftLeft => {
                let count = d.binary_with(Binary::Sub, b, 1, width);
                let last = d.binary(Binary::ShiftLeft, a, count, width);
                d.is_negative(last, width)
            }
            Source::ShiftRight | Source::ShiftRightSigned => {
                let op = if source == Source::ShiftRightSigned { Binary::ShiftRightSigned } else { Binary::ShiftRight };
                let count = d.binary_with(Binary::Sub, b, 1, width);
                let last = d.binary(op, a, count, width);
                d.extract(last, 0, 1)
            }
            Source::RotateLeft => d.extract(result, 0, 1),
            Source::RotateRight => d.is_negative(result, width),
            Source::MulUnsigned => {
                let high = d.binary(Binary::MulHighUnsigned, a, b, width);
                let fits = d.is_zero(high, width);
                d.not(fits)
            }
            Source::MulSigned => {
                let high = d.binary(Binary::MulHighSigned, a, b, width);
                let sign = d.binary_with(Binary::ShiftRightSigned, result, u64::from(width - 1), width);
                let fits = d.binary(Binary::Equal, high, sign, width);
                d.not(fits)
            }
            Source::Carry | Source::Bits => d.extract(a, 0, 1),
            Source::Zeros => d.is_zero(a, width),
            Source::FloatCompare => self.unordered_or(d, Binary::FloatLess),
        }
    }

    fn overflow<D: Domain<Value = V>>(&self, d: &mut D) -> V {
        let Self { source, width, a, b, .. } = *self;
        let result = self.result(d);
        let changed = |d: &mut D, from, to| d.binary(Binary::Xor, from, to, width);
        let in_sign_bit = match source {
            Source::Add | Source::AddCarry => {
                let (first, second) = (changed(d, a, result), changed(d, b, result));
                d.binary(Binary::And, first, second, width)
            }
            Source::Sub | Source::SubBorrow => {
                let (first, second) = (changed(d, a, result), changed(d, a, b));
                d.binary(Binary::And, first, second, width)
            }
            Source::ShiftLeft | Source::ShiftRight | Source::RotateLeft | Source::RotateRight => changed(d, a, result),
            Source::MulUnsigned | Source::MulSigned => return self.carry(d),
            Source::Bits => return d.extract(a, 11, 1),
            Source::Logic | Source::ShiftRightSigned | Source::Carry | Source::Zeros | Source::FloatCompare => {
                return V::constant(0);
            }
        };
        d.is_negative(in_sign_bit, width)
    }
}
