//! Tells the kinds of fault apart.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};
use probity_model::DefectKind;
use probity_model::gpr::RSP;

use super::Sealed;
use crate::context::Fault;
use crate::emulate::register_value;
use crate::layout::STACK;
use crate::memory::Backing;

const NULL_PAGES: u64 = 1 << 16;
/// How far below the stack pointer a probe or the red zone can reach.
const BELOW_STACK_POINTER: u64 = 1 << 16;
/// No frame is larger; a stack pointer further off than this was overwritten, not exhausted.
const LARGEST_FRAME: u64 = 1 << 36;

impl Sealed {
    pub(super) fn classify(&self, fault: &Fault) -> DefectKind {
        match fault.signal {
            libc::SIGFPE => match self.divisor(fault.at) {
                Some(0) => DefectKind::DivisionByZero,
                Some(_) => DefectKind::DivisionOverflow,
                None => DefectKind::Abort,
            },
            libc::SIGILL | libc::SIGTRAP => DefectKind::Abort,
            // A general protection fault gives no address.
            _ if fault.code == libc::SI_KERNEL => DefectKind::InvalidAccess,
            _ if fault.address < NULL_PAGES => DefectKind::NullDereference,
            _ if self.is_past_stack(fault.address) => DefectKind::StackExhaustion,
            _ => DefectKind::InvalidAccess,
        }
    }

    fn is_past_stack(&self, address: u64) -> bool {
        let rsp = self.context.cpu.gpr[RSP];
        let past_main_stack = (STACK.start - LARGEST_FRAME..STACK.start).contains(&address);
        let in_guard = self.memory.regions().find(address).is_some_and(|region| region.backing == Backing::Hollow);
        address >= rsp.saturating_sub(BELOW_STACK_POINTER)
            && (past_main_stack && rsp >= STACK.start - LARGEST_FRAME || in_guard && address.abs_diff(rsp) < 1 << 20)
    }

    /// `None` if the instruction is no integer division.
    fn divisor(&self, at: u64) -> Option<u64> {
        let code = self.memory.regions().code(at, 15);
        let division = Decoder::with_ip(64, code, at, DecoderOptions::NONE).decode();
        let value = |register| register_value(&self.context.cpu, register);
        if !matches!(division.mnemonic(), Mnemonic::Div | Mnemonic::Idiv) {
            None
        } else if division.op0_kind() == OpKind::Register {
            Some(value(division.op0_register()))
        } else {
            let address = division.virtual_address(0, 0, |register, _, _| Some(value(register)))?;
            let bytes = self.memory.bytes(address, division.memory_size().size()).ok()?;
            Some(bytes.iter().rfold(0, |value, byte| value << 8 | u64::from(*byte)))
        }
    }
}
