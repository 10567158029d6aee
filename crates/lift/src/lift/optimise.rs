//! Removes flags that nothing reads, temporaries that nothing reads, and moves out of temporaries.

use iced_x86::ConditionCode;

use crate::flags::Written;
use crate::ir::{End, Op, Slot};

/// `firsts` has the index of each instruction's first operation.
pub(super) fn optimise(mut ops: Vec<Op>, firsts: &[usize], end: &End) -> Box<[Op]> {
    let mut live_flags = Written::All as u8;
    let mut read_by_end = match *end {
        End::BranchOn(slot, _) | End::Indirect(_, slot) => Some(slot),
        _ => None,
    };
    let mut reversed = Vec::with_capacity(ops.len());
    for &first in firsts.iter().rev() {
        // This instruction's kept operations, which alone can read its temporaries, are `reversed[own..]`.
        let (own, read_by_end) = (reversed.len(), read_by_end.take());
        for mut op in ops.drain(first..).rev() {
            if !keeps_flags(&op, &mut live_flags) {
                continue;
            }
            let is_pure = op.is_pure();
            if let Some(to) = op.destination().filter(|to| to.is_temporary() && Some(**to) != read_by_end) {
                let mut readers = (own..reversed.len()).filter(|&index| Op::reads(&reversed[index], *to));
                match (readers.next(), readers.next()) {
                    (None, _) if is_pure => continue,
                    (Some(only), None) => {
                        if let Op::Move { to: register, .. } = reversed[only]
                            && reversed[only + 1..].iter().all(|between| between.is_blind_to(register))
                        {
                            *to = register;
                            reversed.remove(only);
                        }
                    }
                    _ => {}
                }
            }
            reversed.push(op);
        }
    }
    reversed.reverse();
    reversed.into()
}

/// Steps the live flags back over an operation, and says whether it is still needed.
fn keeps_flags(op: &Op, live: &mut u8) -> bool {
    let (written, surely) = match *op {
        Op::SetFlags { written, unless_zero, .. } => (written, !unless_zero),
        Op::CompareWith { .. } => (Written::All, true),
        Op::Condition { code, .. } | Op::Select { code, .. } => {
            *live |=
                if matches!(code, ConditionCode::b | ConditionCode::ae) { Written::Carry } else { Written::All } as u8;
            return true;
        }
        _ => return true,
    };
    let needed = *live & written as u8 != 0;
    if surely {
        *live &= !(written as u8);
    }
    needed
}

impl Op {
    /// Whether it can neither fail nor be seen by a hook.
    fn is_pure(&self) -> bool {
        use Op::*;
        !matches!(
            self,
            Load { .. }
                | Store { .. }
                | LoadVector { .. }
                | StoreVector { .. }
                | Divide { .. }
                | CheckFloatMode { .. }
                | Select { .. }
                | Scramble { .. }
        )
    }

    /// Whether it works the same, and leaves the same, if the register is written before it instead of after.
    fn is_blind_to(mut self, register: Slot) -> bool {
        self.is_pure() && !self.reads(register) && self.destination().is_none_or(|to| *to != register)
    }

    /// The slot that it writes, if that is just one.
    fn destination(&mut self) -> Option<&mut Slot> {
        use Op::*;
        match self {
            Constant { to, .. }
            | Move { to, .. }
            | Unary { to, .. }
            | Binary { to, .. }
            | BinaryWith { to, .. }
            | AddScaled { to, .. }
            | Extract { to, .. }
            | Concat { to, .. }
            | Insert { to, .. }
            | Ite { to, .. }
            | Packed { to, .. }
            | SignMask { to, .. }
            | Pick { to, .. }
            | Shuffle { to, .. }
            | Scramble { to, .. }
            | Fused { to, .. }
            | Load { to, .. }
            | Condition { to, .. }
            | Select { to, .. } => Some(to),
            _ => None,
        }
    }

    fn reads(&self, slot: Slot) -> bool {
        use Op::*;
        let in_row = |first: Slot, chunks| slot.0.wrapping_sub(first.0) < chunks;
        match *self {
            Constant { .. } | ZeroUpperHalves | Condition { .. } | Select { .. } | CheckFloatMode { .. } => false,
            Move { a, .. } | Unary { a, .. } | BinaryWith { a, .. } | Extract { a, .. } | CompareWith { a, .. } => {
                a == slot
            }
            Binary { a, b, .. }
            | AddScaled { a, b, .. }
            | Packed { a, b, .. }
            | Scramble { a, b, .. }
            | Concat { high: a, low: b, .. }
            | Insert { whole: a, part: b, .. } => a == slot || b == slot,
            Ite { condition: a, then: b, otherwise: c, .. }
            | Shuffle { low: a, high: b, control: c, .. }
            | SetFlags { a, b, result: c, .. }
            | Divide { high: a, low: b, divisor: c, .. } => [a, b, c].contains(&slot),
            SignMask { first, chunks, .. } => in_row(first, chunks),
            Fused { operands, .. } => operands.contains(&slot),
            Pick { from, .. } => from.contains(&slot),
            Load { address, .. } | LoadVector { address, .. } => address.base == slot,
            Store { value, address, .. } => value == slot || address.base == slot,
            StoreVector { first, chunks, address, .. } => in_row(first, chunks) || address.base == slot,
        }
    }
}
