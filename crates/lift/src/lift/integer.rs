//! Moves and arithmetic on general registers.

use iced_x86::{ConditionCode, Mnemonic::*, Register};
use probity_model::op::{Binary, Unary};

use super::builder::{Builder, ONE, Val, ZERO};
use super::operands::{Place, accumulators, slot_of, whole};
use crate::flags::{Source, Written};
use crate::ir::Op;

impl Builder<'_> {
    pub(super) fn integer(&mut self) -> Option<()> {
        let width = self.width(0);
        match self.i.mnemonic() {
            Mov | Movnti => {
                let value = self.read(1);
                self.write(0, value);
            }
            Movzx => {
                let value = self.read(1);
                let value = self.extract(value, 0, self.width(1));
                self.write(0, value);
            }
            Movsx | Movsxd => {
                let value = self.read(1);
                let value = self.sign_extend(value, self.width(1), width);
                self.write(0, value);
            }
            Lea => {
                let offset = self.offset();
                let value = self.sum(offset, width);
                self.write(0, value);
            }
            Xchg => {
                let (first, second) = (self.place(0), self.place(1));
                let (a, b) = (self.get(first), self.get(second));
                self.put(first, b);
                self.put(second, a);
            }
            Add | Xadd | Inc => self.arithmetic(Binary::Add, Source::Add),
            Adc => self.arithmetic(Binary::Add, Source::AddCarry),

            Sub | Dec => self.arithmetic(Binary::Sub, Source::Sub),
            Sbb => self.arithmetic(Binary::Sub, Source::SubBorrow),
            And | Test => self.arithmetic(Binary::And, Source::Logic),
            Or => self.arithmetic(Binary::Or, Source::Logic),
            Xor => self.arithmetic(Binary::Xor, Source::Logic),
            Cmp => {
                let (a, b) = (self.read(0), self.read(1));
                self.set_flags(Source::Sub, Written::All, width, [a, b, ZERO]);
            }
            name @ (Neg | Not) => {
                let place = self.place(0);
                let a = self.get(place);
                let result = self.unary(if name == Neg { Unary::Neg } else { Unary::Not }, a, width);
                self.put(place, result);
                if name == Neg {
                    self.set_flags(Source::Sub, Written::All, width, [ZERO, a, ZERO]);
                }
            }
            Cmpxchg => self.compare_and_exchange(width),
            Mul => self.multiply(Binary::MulHighUnsigned, Source::MulUnsigned, width),
            Imul => self.multiply(Binary::MulHighSigned, Source::MulSigned, width),
            Mulx => {
                let (a, b) = (whole(Register::RDX), self.read(2));
                for (operand, op) in [(1, Binary::Mul), (0, Binary::MulHighUnsigned)] {
                    let half = self.binary(op, a, b, width);
                    self.write(operand, half);
                }
            }
            Div => self.divide(false, width),
            Idiv => self.divide(true, width),
            Cbw => self.extend_accumulator(16),
            Cwde => self.extend_accumulator(32),
            Cdqe => self.extend_accumulator(64),
            Cwd => self.spread_sign(16),
            Cdq => self.spread_sign(32),
            Cqo => self.spread_sign(64),
            Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova | Cmovs | Cmovns | Cmovp | Cmovnp
            | Cmovl | Cmovge | Cmovle | Cmovg => {
                let (old, new, condition) = (self.read(0), self.read(1), self.select());
                let value = self.ite(condition, new, old, width);
                self.write(0, value);
            }
            Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta | Sets | Setns | Setp | Setnp | Setl | Setge
            | Setle | Setg => {
                let condition = self.select();
                self.write(0, condition);
            }
            Clc => self.set_carry(ZERO),
            Stc => self.set_carry(ONE),
            Cmc => {
                let clear = self.condition(ConditionCode::ae);
                self.set_carry(clear);
            }
            _ => return None,
        }
        Some(())
    }

    pub(super) fn set_carry(&mut self, bit: Val) {
        self.set_flags(Source::Carry, Written::Carry, 1, [bit, ZERO, ZERO]);
    }

    fn select(&mut self) -> Val {
        let (code, at) = (self.i.condition_code(), self.at);
        self.define(1, |to| Op::Select { to, code, at })
    }

    fn arithmetic(&mut self, op: Binary, source: Source) {
        let (name, width, place) = (self.i.mnemonic(), self.width(0), self.place(0));
        let by_one = matches!(name, Inc | Dec);
        let (mut a, mut b) = (self.get(place), if by_one { ONE } else { self.read(1) });
        if op == Binary::Sub && a == b {
            // `sbb eax, eax` does not depend on EAX.
            (a, b) = (ZERO, ZERO);
        }
        let mut result = self.binary(op, a, b, width);
        if matches!(name, Adc | Sbb) {
            let carry = self.condition(ConditionCode::b);
            result = self.binary(op, result, carry, width);
        }
        if name == Xadd {
            self.write(1, a);
        }
        if name != Test {
            self.put(place, result);
        }
        let recorded = match source {
            Source::Logic => [ZERO, ZERO, result],
            Source::Sub => [a, b, ZERO],
            _ => [a, b, result],
        };
        self.set_flags(source, if by_one { Written::AllButCarry } else { Written::All }, width, recorded);
    }

    fn compare_and_exchange(&mut self, width: u8) {
        let (place, rax) = (self.place(0), whole(Register::RAX));
        let (old, new) = (self.get(place), self.read(1));
        let equal = self.binary(Binary::Equal, rax, old, width);
        self.set_flags(Source::Sub, Written::All, width, [rax, old, ZERO]);
        // The register that is not chosen keeps even its upper half.
        let mut put_if = |register, value, when_equal| {
            let (kept, changed) = (self.pending(slot_of(register)), self.merged(register, value));
            let (then, otherwise) = if when_equal { (changed, kept) } else { (kept, changed) };
            let chosen = self.ite(equal, then, otherwise, 64);
            self.set(slot_of(register), chosen);
        };
        put_if(accumulators(width).0, old, false);
        if let Place::Register(register) = place {
            put_if(register, new, true);
        } else {
            let chosen = self.ite(equal, new, old, width);
            self.put(place, chosen);
        }
    }

    fn multiply(&mut self, high: Binary, source: Source, width: u8) {
        let last = self.i.op_count() - 1;
        let (a, b) = (if last == 0 { whole(Register::RAX) } else { self.read(last - 1) }, self.read(last));
        let result = self.binary(Binary::Mul, a, b, width);
        self.set_flags(source, Written::All, width, [a, b, result]);
        if last > 0 {
            return self.write(0, result);
        }
        let high = self.binary(high, a, b, width);
        self.put_accumulators(result, high, width);
    }

    fn divide(&mut self, signed: bool, width: u8) {
        let (high, divisor) = (self.get(Place::Register(accumulators(width).1)), self.read(0));
        let (high, low, divisor) = (self.slot(high), slot_of(Register::RAX), self.slot(divisor));
        let first = self.temporaries(2);
        self.emit(Op::Divide { first, signed, high, low, divisor, width, at: self.at });
        self.put_accumulators(Val::In(first, width), Val::In(first.plus(1), width), width);
    }

    fn put_accumulators(&mut self, low: Val, high: Val, width: u8) {
        self.put_register(accumulators(width).0, low);
        self.put_register(accumulators(width).1, high);
    }

    fn extend_accumulator(&mut self, width: u8) {
        let value = self.sign_extend(whole(Register::RAX), width / 2, width);
        self.put_register(accumulators(width).0, value);
    }

    fn spread_sign(&mut self, width: u8) {
        let sign = self.binary_with(Binary::ShiftRightSigned, whole(Register::RAX), width - 1, width);
        self.put_register(accumulators(width).1, sign);
    }
}
