//! Emits the operations of one instruction, folding constants.
//!
//! Writes to registers and flags wait for [`Builder::finish`]. So every read sees the state before the instruction,
//! and a fault changes nothing.

use iced_x86::{ConditionCode, Instruction};
use probity_model::op::{Binary, Unary, mask};

use crate::Term;
use crate::compute::{Compute, Numbers};
use crate::flags::{Source, Written};
use crate::ir::{Address, End, Op, Slot};
use crate::packed::Packed;

/// A value at lift time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Val {
    Number(u64),
    /// A slot, and the bits above which it is known to be zero.
    In(Slot, u8),
}

pub(super) const ZERO: Val = Val::Number(0);
pub(super) const ONE: Val = Val::Number(1);
pub(super) const ONES: Val = Val::Number(u64::MAX);

pub(super) struct Builder<'a> {
    pub i: &'a Instruction,
    pub at: u8,
    pub end: Option<End>,
    ops: &'a mut Vec<Op>,
    next_temporary: u8,
    writes: Vec<(Slot, Val)>,
    flags: Option<Op>,
}

impl<'a> Builder<'a> {
    pub fn new(ops: &'a mut Vec<Op>, i: &'a Instruction, at: u8) -> Self {
        Self { i, at, end: None, ops, next_temporary: Slot::FIRST_TEMPORARY.0, writes: Vec::new(), flags: None }
    }

    /// Makes the writes, and gives the block's end if this instruction is it.
    pub fn finish(mut self) -> Option<End> {
        let mut writes = std::mem::take(&mut self.writes);
        writes.retain(|&(to, value)| value != Val::In(to, 64));
        for index in 0..writes.len() {
            if matches!(writes[index].1, Val::In(from, _) if writes[..index].iter().any(|write| write.0 == from)) {
                writes[index].1 = self.copy(writes[index].1);
            }
        }
        self.ops.extend(self.flags);
        self.ops.extend(writes.into_iter().map(|(to, value)| match value {
            Val::Number(number) => Op::Constant { to, number },
            Val::In(a, _) => Op::Move { to, a },
        }));
        self.end
    }

    pub fn set(&mut self, slot: Slot, value: Val) {
        self.writes.retain(|write| write.0 != slot);
        self.writes.push((slot, value));
    }

    /// What a slot will hold after the writes so far.
    pub fn pending(&self, slot: Slot) -> Val {
        self.writes.iter().find(|write| write.0 == slot).map_or(Val::In(slot, 64), |write| write.1)
    }

    pub fn set_flags(&mut self, source: Source, written: Written, width: u8, [a, b, result]: [Val; 3]) {
        self.flags = Some(match (source, written, b) {
            (Source::Sub, Written::All, Val::Number(number)) => {
                Op::CompareWith { a: self.slot(a), width, number: number & mask(width) }
            }
            _ => {
                let [a, b, result] = [a, b, result].map(|value| self.slot(value));
                Op::SetFlags { source, written, width, a, b, result, unless_zero: false }
            }
        });
    }

    /// Sets flags as a shift does: not at all when the count is zero.
    pub fn set_shift_flags(&mut self, source: Source, written: Written, width: u8, values: [Val; 3]) {
        if values[1] != ZERO {
            self.set_flags(source, written, width, values);
        }
        if let Some(Op::SetFlags { unless_zero, .. }) = &mut self.flags {
            *unless_zero = matches!(values[1], Val::In(..));
        }
    }

    pub fn emit(&mut self, op: Op) {
        self.ops.push(op);
    }

    /// The first of `count` new temporaries.
    pub fn temporaries(&mut self, count: u8) -> Slot {
        self.next_temporary += count;
        Slot(self.next_temporary - count)
    }

    /// Emits an operation that leaves `width` bits in a new temporary.
    pub fn define(&mut self, width: u8, op: impl FnOnce(Slot) -> Op) -> Val {
        let to = self.temporaries(1);
        self.emit(op(to));
        Val::In(to, width)
    }

    pub fn slot(&mut self, value: Val) -> Slot {
        match value {
            ZERO => Slot::ZERO,
            Val::In(slot, _) => slot,
            Val::Number(number) => {
                let to = self.temporaries(1);
                self.emit(Op::Constant { to, number });
                to
            }
        }
    }

    pub fn copy(&mut self, value: Val) -> Val {
        let a = self.slot(value);
        self.define(64, |to| Op::Move { to, a })
    }

    pub fn convert_with(&mut self, op: Unary, a: Val, from: u8, width: u8) -> Val {
        match a {
            Val::Number(a) => Val::Number(Term::Unary { op, a, from, to: width }.concrete()),
            Val::In(a, _) => self.define(width, |to| Op::Unary { to, op, a, from, width }),
        }
    }

    pub fn unary(&mut self, op: Unary, a: Val, width: u8) -> Val {
        self.convert_with(op, a, width, width)
    }

    pub fn sign_extend(&mut self, a: Val, from: u8, to: u8) -> Val {
        if from == to { a } else { self.convert_with(Unary::SignExtend, a, from, to) }
    }

    pub fn binary(&mut self, op: Binary, a: Val, b: Val, width: u8) -> Val {
        use Binary::*;
        let bits = if op.is_comparison() { 1 } else { width };
        match (op, a, b) {
            (_, Val::Number(a), Val::Number(b)) => Val::Number(Numbers.binary(op, a, b, width)),
            (Xor | Sub, ..) if a == b => ZERO,
            (And | Or, ..) if a == b => a,
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRight | ShiftRightSigned, _, ZERO) => a,
            (And, _, ZERO) => ZERO,
            (Or, _, ONES) => Val::Number(mask(width)),
            (_, Val::Number(_), _) if op.commutes() => self.binary(op, b, a, width),
            (_, Val::In(a, _), Val::Number(number)) => {
                self.define(bits, |to| Op::BinaryWith { to, op, a, width, number: number & mask(width) })
            }
            _ => {
                let (a, b) = (self.slot(a), self.slot(b));
                self.define(bits, |to| Op::Binary { to, op, a, b, width })
            }
        }
    }

    pub fn binary_with(&mut self, op: Binary, a: Val, number: impl Into<u64>, width: u8) -> Val {
        self.binary(op, a, Val::Number(number.into()), width)
    }

    /// The bits of `b` that are clear in `a`.
    pub fn and_not(&mut self, a: Val, b: Val, width: u8) -> Val {
        let inverse = self.unary(Unary::Not, a, width);
        self.binary(Binary::And, inverse, b, width)
    }

    pub fn extract(&mut self, value: Val, low: u8, width: u8) -> Val {
        match value {
            Val::Number(number) => Val::Number(number >> low & mask(width)),
            Val::In(_, bits) if low == 0 && bits <= width => value,
            Val::In(a, _) => self.define(width, |to| Op::Extract { to, a, low, width }),
        }
    }

    /// Two halves of `width` bits each.
    pub fn concat(&mut self, high: Val, low: Val, width: u8) -> Val {
        if high == ZERO {
            return self.extract(low, 0, width);
        }
        let (high, low) = (self.slot(high), self.slot(low));
        self.define(2 * width, |to| Op::Concat { to, high, high_width: width, low, low_width: width })
    }

    pub fn insert(&mut self, whole: Val, part: Val, low: u8, width: u8) -> Val {
        if width == 64 {
            return part;
        }
        let (whole, part) = (self.slot(whole), self.slot(part));
        self.define(64, |to| Op::Insert { to, whole, part, low, width })
    }

    pub fn ite(&mut self, condition: Val, then: Val, otherwise: Val, width: u8) -> Val {
        let [condition, then, otherwise] = [condition, then, otherwise].map(|value| self.slot(value));
        self.define(width, |to| Op::Ite { to, condition, then, otherwise, width })
    }

    pub fn packed(&mut self, op: Packed, a: Val, b: Val, width: u8) -> Val {
        match op {
            Packed::Each(Binary::Equal) if a == b => ONES,
            Packed::Each(Binary::Sub | Binary::Xor) if a == b => ZERO,
            Packed::Each(op) if width == 64 && !op.is_comparison() => self.binary(op, a, b, 64),
            _ => {
                let (a, b) = (self.slot(a), self.slot(b));
                self.define(64, |to| Op::Packed { to, op, a, b, width })
            }
        }
    }

    pub fn condition(&mut self, code: ConditionCode) -> Val {
        self.define(1, |to| Op::Condition { to, code })
    }

    pub fn load(&mut self, address: Address, width: u8) -> Val {
        let at = self.at;
        self.define(width, |to| Op::Load { to, address, bytes: width / 8, at })
    }

    pub fn store(&mut self, address: Address, value: Val, width: u8) {
        let value = self.slot(value);
        self.emit(Op::Store { value, address, bytes: width / 8, at: self.at });
    }
}
