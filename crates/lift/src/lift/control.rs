//! Transfers of control, the stack, string instructions, and instructions that compute nothing.

use iced_x86::{Code, ConditionCode, Mnemonic::*, OpKind, Register};
use probity_model::op::Binary;

use super::builder::{Builder, Val, ZERO};
use super::operands::{slot_of, whole};
use crate::Transfer;
use crate::ir::{Address, End, Op};
use crate::strings::{StringKind, StringOp};

impl Builder<'_> {
    pub(super) fn control(&mut self) -> Option<()> {
        let i = self.i;
        let (target, next) = (i.near_branch_target(), Val::Number(i.next_ip()));
        let growth = i64::from(i.stack_pointer_increment());
        self.end = Some(match i.code() {
            _ if i.is_jcc_short_or_near() => End::Branch(i.condition_code(), target),
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => End::Jump(target),
            Code::Jrcxz_rel8_64 | Code::Jecxz_rel8_64 => {
                let width = if i.mnemonic() == Jrcxz { 64 } else { 32 };
                let empty = self.binary(Binary::Equal, whole(Register::RCX), ZERO, width);
                End::BranchOn(self.slot(empty), target)
            }
            Code::Jmp_rm64 => {
                let target = self.read(0);
                End::Indirect(Transfer::Jump, self.slot(target))
            }
            Code::Call_rel32_64 => {
                self.push(next, growth);
                End::Call(target)
            }
            Code::Call_rm64 if i.op0_register() != Register::RSP => {
                let target = self.read(0);
                self.push(next, growth);
                End::Indirect(Transfer::Call, self.slot(target))
            }
            Code::Retnq | Code::Retnq_imm16 => {
                let target = self.pop(Register::RSP, growth);
                End::Indirect(Transfer::Return, self.slot(target))
            }
            _ => return self.straight(growth),
        });
        Some(())
    }

    fn straight(&mut self, growth: i64) -> Option<()> {
        match self.i.mnemonic() {
            Push if growth == -8 => {
                let value = self.read(0);
                self.push(value, growth);
            }
            Pop if growth == 8 && !self.is_memory(0) => {
                let value = self.pop(Register::RSP, growth);
                self.write(0, value);
            }
            Leave if self.i.code() == Code::Leaveq => {
                let value = self.pop(Register::RBP, 8);
                self.put_register(Register::RBP, value);
            }
            Vzeroupper => self.emit(Op::ZeroUpperHalves),
            Nop | Endbr64 | Endbr32 | Pause | Lfence | Sfence | Mfence | Prefetchnta | Prefetcht0 | Prefetcht1
            | Prefetcht2 | Prefetchw => {}
            _ => return None,
        }
        Some(())
    }

    fn push(&mut self, value: Val, growth: i64) {
        self.store(Address { base: slot_of(Register::RSP), displacement: growth }, value, 64);
        self.move_stack(Register::RSP, growth);
    }

    fn pop(&mut self, top: Register, growth: i64) -> Val {
        let value = self.load(Address { base: slot_of(top), displacement: 0 }, 64);
        self.move_stack(top, growth);
        value
    }

    fn move_stack(&mut self, top: Register, growth: i64) {
        let moved = self.binary_with(Binary::Add, whole(top), growth as u64, 64);
        self.put_register(Register::RSP, moved);
    }

    pub(super) fn string(&mut self) -> Option<()> {
        let i = self.i;
        let kind = match i.mnemonic() {
            Movsb | Movsw | Movsd | Movsq => StringKind::Move,
            Stosb | Stosw | Stosd | Stosq => StringKind::Store,
            Lodsb | Lodsw | Lodsd | Lodsq => StringKind::Load,
            Cmpsb | Cmpsw | Cmpsd | Cmpsq => StringKind::Compare,
            Scasb | Scasw | Scasd | Scasq => StringKind::Scan,
            _ => return None,
        };
        let is_flat = |kind| matches!(kind, OpKind::Register | OpKind::MemorySegRSI | OpKind::MemoryESRDI);
        if i.segment_prefix() == Register::FS || !i.op_kinds().all(is_flat) {
            return None;
        }
        let repeat =
            i.has_repe_prefix().then_some(ConditionCode::e).or(i.has_repne_prefix().then_some(ConditionCode::ne));
        self.end = Some(End::String(StringOp { kind, bytes: i.memory_size().size() as u8, repeat }));
        Some(())
    }
}
