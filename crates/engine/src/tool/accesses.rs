//! The memory that an instruction touches.

use iced_x86::{Instruction, InstructionInfoFactory, OpAccess, Register, UsedMemory};
use probity_model::Cpu;

use crate::emulate::register_value;

/// One memory operand, named or implied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Its size; for a repeated string instruction, that of one element. 0 where the instruction does not say.
    pub bytes: u32,
    /// Whether it is read.
    pub reads: bool,
    /// Whether it is written.
    pub writes: bool,
    /// Whether the access may not happen, or only in part: under a mask, or a repeat count.
    pub conditional: bool,
}

/// The accesses of an instruction, less those of gathers, scatters and `xlat`.
pub fn accesses(instruction: &Instruction) -> Vec<Access> {
    operands(instruction).iter().map(|operand| operand.access).collect()
}

pub struct Operand {
    pub access: Access,
    pub memory: UsedMemory,
}

impl Operand {
    pub fn address(&self, cpu: &Cpu) -> u64 {
        self.memory.virtual_address(0, |register, _, _| Some(register_value(cpu, register))).unwrap_or(0)
    }

    pub fn checked_bytes(&self) -> u32 {
        self.access.bytes.clamp(1, 32)
    }

    /// Whether it is neither a fixed address, nor relative to the stack or thread pointer.
    pub fn may_be_heap(&self) -> bool {
        let (base, index) = (self.memory.base(), self.memory.index());
        base != Register::RSP && self.memory.segment() != Register::FS && [base, index] != [Register::None; 2]
    }
}

pub fn operands(instruction: &Instruction) -> Vec<Operand> {
    use OpAccess::*;
    let is_plain = |memory: &&UsedMemory| memory.vsib_size() == 0 && memory.index() != Register::AL;
    let describe = |&memory: &UsedMemory| {
        let size = if instruction.is_string_instruction() { instruction.memory_size() } else { memory.memory_size() };
        let masked =
            instruction.op_mask() != Register::None || instruction.op_count() == 3 && is_masked_move(instruction);
        let access = Access {
            bytes: size.size() as u32,
            reads: matches!(memory.access(), Read | CondRead | ReadWrite | ReadCondWrite),
            writes: matches!(memory.access(), Write | CondWrite | ReadWrite | ReadCondWrite),
            conditional: masked || matches!(memory.access(), CondRead | CondWrite),
        };
        Operand { access, memory }
    };
    let mut factory = InstructionInfoFactory::new();
    let operands = factory.info(instruction).used_memory().iter().filter(is_plain).map(describe);
    operands.filter(|operand| operand.access.reads || operand.access.writes).collect()
}

fn is_masked_move(instruction: &Instruction) -> bool {
    use iced_x86::Mnemonic::{Vmaskmovpd, Vmaskmovps, Vpmaskmovd, Vpmaskmovq};
    matches!(instruction.mnemonic(), Vmaskmovpd | Vmaskmovps | Vpmaskmovd | Vpmaskmovq)
}
