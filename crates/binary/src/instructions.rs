//! Decoding a file's instructions, and the addresses that they name.

use iced_x86::{CpuidFeature, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use probity_model::ModuleAddress;

use crate::Binary;
use crate::ranges::Span;

impl Binary {
    /// Decodes the instructions in a span.
    pub fn decoder(&self, span: &Span) -> Decoder<'_> {
        Decoder::with_ip(64, self.bytes_in(span), span.start.0, DecoderOptions::NONE)
    }

    /// The address in this module that an instruction's operands spell out, other than a jump's or call's target.
    pub(crate) fn address_in(&self, instruction: &Instruction) -> Option<ModuleAddress> {
        self.address_where(instruction, |address| !self.bytes_at(address).is_empty())
    }

    /// The same, where a plain number counts only if it passes a test.
    pub(crate) fn address_where(
        &self,
        instruction: &Instruction,
        is_likely: impl Fn(ModuleAddress) -> bool,
    ) -> Option<ModuleAddress> {
        if instruction.memory_base() == Register::RIP {
            return Some(ModuleAddress(instruction.memory_displacement64()));
        }
        if !self.is_fixed() {
            return None;
        }
        let numbers = (0..instruction.op_count()).rev().filter_map(|operand| match instruction.op_kind(operand) {
            OpKind::Memory => Some(instruction.memory_displacement64()),
            OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => Some(instruction.immediate(operand)),
            _ => None,
        });
        numbers.map(ModuleAddress).find(|&address| is_likely(address))
    }
}

/// The target of a direct jump or call.
pub fn direct_target(instruction: &Instruction) -> Option<ModuleAddress> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| ModuleAddress(instruction.near_branch64()))
}

/// The 64-bit register that holds the first operand, or `Register::None`.
pub fn first_register(instruction: &Instruction) -> Register {
    instruction.op0_register().full_register()
}

/// Whether the instruction loads an address itself, and not what is stored there.
pub fn loads_address(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Lea => true,
        Mnemonic::Mov => instruction.op1_kind() != OpKind::Memory,
        _ => false,
    }
}

/// Whether a thread can get to the instruction and not past it. Only integer work on registers and direct jumps cannot
/// fault, block, or be unknown to a processor.
pub fn can_stop(instruction: &Instruction) -> bool {
    use CpuidFeature::{CMOV, INTEL186, INTEL386, INTEL8086, X64};
    use FlowControl::{ConditionalBranch, Next, UnconditionalBranch};
    let is_harmless = |operand| match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).is_gpr(),
        kind => kind <= OpKind::Immediate32to64,
    };
    match instruction.mnemonic() {
        Mnemonic::Lea | Mnemonic::Nop | Mnemonic::Endbr64 => false,
        Mnemonic::Div | Mnemonic::Idiv => true,
        _ => {
            !(0..instruction.op_count()).all(is_harmless)
                || !matches!(instruction.flow_control(), Next | UnconditionalBranch | ConditionalBranch)
                || !matches!(instruction.cpuid_features(), [INTEL8086 | INTEL186 | INTEL386 | X64 | CMOV])
                || instruction.is_stack_instruction()
                || instruction.is_privileged()
        }
    }
}

/// Whether assemblers and linkers use the instruction to fill space.
pub fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}
