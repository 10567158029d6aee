//! Shifts, rotations, and bit manipulation on general registers.

use iced_x86::{Mnemonic::*, OpKind};
use probity_model::op::{Binary, Unary};

use super::builder::{Builder, ONE, ONES, Val, ZERO};
use super::operands::{Place, slot_of, whole};
use crate::flags::{Source, Written};
use crate::ir::{Address, Op};
use crate::scramble::Scramble;

impl Builder<'_> {
    pub(super) fn bits(&mut self) -> Option<()> {
        let width = self.width(0);
        match self.i.mnemonic() {
            Shl | Sal | Shlx => self.shift(Binary::ShiftLeft, Source::ShiftLeft, width),
            Shr | Shrx => self.shift(Binary::ShiftRight, Source::ShiftRight, width),
            Sar | Sarx => self.shift(Binary::ShiftRightSigned, Source::ShiftRightSigned, width),
            Rol => self.shift(Binary::ShiftLeft, Source::RotateLeft, width),
            Ror | Rorx => self.shift(Binary::ShiftRight, Source::RotateRight, width),
            // At 16 bits the count can pass the width, and processors then differ.
            Shld if width > 16 => self.shift(Binary::ShiftLeft, Source::ShiftLeft, width),
            Shrd if width > 16 => self.shift(Binary::ShiftRight, Source::ShiftRight, width),
            Bt | Bts | Btr | Btc => self.test_bit(width),
            Bsf | Bsr => self.scan(width),
            Tzcnt => self.count(Unary::TrailingZeros, width),
            Lzcnt => self.count(Unary::LeadingZeros, width),
            Popcnt => self.count(Unary::CountOnes, width),
            name @ (Bswap | Movbe) if name == Movbe || width > 16 => {
                let value = self.read(self.i.op_count() - 1);
                let from = [self.slot(value); 4];
                let indices = std::array::from_fn(|byte| (width / 8).wrapping_sub(1 + byte as u8));
                let swapped = self.define(width, |to| Op::Pick { to, from, indices });
                self.write(0, swapped);
            }
            Andn | Blsi | Blsr | Blsmsk | Bzhi | Bextr => self.mask(width),
            Pdep => self.scramble(Scramble::Deposit, width),
            Pext => self.scramble(Scramble::Gather, width),
            Crc32 => self.scramble(Scramble::Crc32, self.width(1)),
            _ => return None,
        }
        Some(())
    }

    fn shift(&mut self, op: Binary, source: Source, width: u8) {
        let place = self.place(0);
        let a = if self.is_avx() { self.read(1) } else { self.get(place) };
        let count = self.read(self.i.op_count() - 1);
        let count = self.extract(count, 0, if width == 64 { 6 } else { 5 });
        let rotates = matches!(source, Source::RotateLeft | Source::RotateRight);
        let distance = if rotates { self.extract(count, 0, width.trailing_zeros() as u8) } else { count };
        let mut result = self.binary(op, a, distance, width);
        if rotates || matches!(self.i.mnemonic(), Shld | Shrd) {
            let fill = if rotates { a } else { self.read(1) };
            let back = if op == Binary::ShiftLeft { Binary::ShiftRight } else { Binary::ShiftLeft };
            let rest = self.binary(Binary::Sub, Val::Number(width.into()), distance, width);
            let fill = self.binary(back, fill, rest, width);
            result = self.binary(Binary::Or, result, fill, width);
        }
        self.put(place, result);
        if !self.is_avx() {
            let written = if rotates { Written::CarryAndOverflow } else { Written::All };
            self.set_shift_flags(source, written, width, [a, count, result]);
        }
    }

    fn test_bit(&mut self, width: u8) {
        let (mut place, index, index_bits) = (self.place(0), self.read(1), width.trailing_zeros() as u8);
        if let (Place::Memory(address, _), OpKind::Register) = (place, self.i.op1_kind()) {
            // A register indexes a bit string, which reaches beyond the operand in both directions.
            let index = self.sign_extend(index, width, 64);
            let word = self.binary_with(Binary::ShiftRightSigned, index, index_bits, 64);
            let b = self.slot(word);
            let base = self.define(64, |to| Op::AddScaled { to, a: address.base, b, shift: index_bits - 3 });
            place = Place::Memory(Address { base: self.slot(base), ..address }, width);
        }
        let (a, index) = (self.get(place), self.extract(index, 0, index_bits));
        let shifted = self.binary(Binary::ShiftRight, a, index, width);
        self.set_carry(shifted);
        if self.i.mnemonic() != Bt {
            let bit = self.binary(Binary::ShiftLeft, ONE, index, width);
            let result = match self.i.mnemonic() {
                Bts => self.binary(Binary::Or, a, bit, width),
                Btc => self.binary(Binary::Xor, a, bit, width),
                _ => self.and_not(bit, a, width),
            };
            self.put(place, result);
        }
    }

    /// With no bit set the destination stays whole, which glibc relies on.
    fn scan(&mut self, width: u8) {
        let (register, a) = (self.i.op0_register(), self.read(1));
        let index = if self.i.mnemonic() == Bsf {
            self.unary(Unary::TrailingZeros, a, width)
        } else {
            let zeros = self.unary(Unary::LeadingZeros, a, width);
            self.binary_with(Binary::Xor, zeros, width - 1, width)
        };
        let (none, found) = (self.binary(Binary::Equal, a, ZERO, width), self.merged(register, index));
        let result = self.ite(none, whole(register), found, 64);
        self.set(slot_of(register), result);
        self.set_flags(Source::Logic, Written::All, width, [ZERO, ZERO, a]);
    }

    fn count(&mut self, op: Unary, width: u8) {
        let a = self.read(1);
        let result = self.unary(op, a, width);
        self.write(0, result);
        let recorded = if op == Unary::CountOnes { [ONE, ZERO, a] } else { [a, ZERO, result] };
        self.set_flags(Source::Zeros, Written::All, width, recorded);
    }

    /// The BMI instructions that keep some of a value's bits.
    fn mask(&mut self, width: u8) {
        let (name, a) = (self.i.mnemonic(), self.read(1));
        let keep_low = |this: &mut Self, value, count| {
            let above = this.binary(Binary::ShiftLeft, ONES, count, width);
            this.and_not(above, value, width)
        };
        let (result, carry) = match name {
            Andn => {
                let b = self.read(2);
                (self.and_not(a, b, width), ZERO)
            }
            Bzhi | Bextr => {
                let control = self.read(2);
                let first = self.extract(control, 0, 8);
                if name == Bzhi {
                    let last_bit = Val::Number(u64::from(width - 1));
                    (keep_low(self, a, first), self.binary(Binary::LessUnsigned, last_bit, first, 8))
                } else {
                    let (shifted, count) =
                        (self.binary(Binary::ShiftRight, a, first, width), self.extract(control, 8, 8));
                    (keep_low(self, shifted, count), ZERO)
                }
            }
            Blsi => {
                let negated = self.unary(Unary::Neg, a, width);
                (self.binary(Binary::And, a, negated, width), self.binary(Binary::LessUnsigned, ZERO, a, width))
            }
            _ => {
                let less = self.binary(Binary::Sub, a, ONE, width);
                let op = if name == Blsr { Binary::And } else { Binary::Xor };
                (self.binary(op, a, less, width), self.binary(Binary::Equal, a, ZERO, width))
            }
        };
        self.write(0, result);
        self.set_flags(Source::Carry, Written::All, width, [carry, ZERO, result]);
    }

    fn scramble(&mut self, op: Scramble, width: u8) {
        let (last, at) = (self.i.op_count() - 1, self.at);
        let (a, b) = (self.read(last - 1), self.read(last));
        let (a, b) = (self.slot(a), self.slot(b));
        let result = self.define(self.width(0), |to| Op::Scramble { to, op, a, b, width, at });
        self.write(0, result);
    }
}
