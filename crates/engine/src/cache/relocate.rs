//! Makes an instruction mean the same from the cache: RIP-relative operands, and `fs:` as `gs:`.

use iced_x86::{Code, Encoder, Instruction, InstructionInfoFactory, MemoryOperand, OpKind, Register, UsedMemory};

use super::assembler::SPILL_OTHER;
use super::exits::{Exit, Spilled};
use super::translate::Translator;

impl Translator<'_, '_, '_> {
    pub(super) fn copy(&mut self, instruction: &Instruction, bytes: &[u8]) {
        if !instruction.is_ip_rel_memory_operand() && instruction.segment_prefix() != Register::FS {
            return self.cache.assembler.bytes(bytes);
        }
        if !self.is_out_of_reach(instruction) {
            return self.encode(*instruction);
        }
        let mut factory = InstructionInfoFactory::new();
        let used = factory.info(instruction).used_registers();
        let is_unused = |spare: &Register| used.iter().all(|used| used.register().full_register() != *spare);
        // None of these needs a REX prefix, which `ah` and its kin forbid; no instruction uses all four.
        let spare = [Register::RSI, Register::RDI, Register::RBX].into_iter().find(is_unused).unwrap_or(Register::RBP);
        self.cache.assembler.store(SPILL_OTHER, spare);
        self.mark_origin(instruction.ip(), Spilled::Other(spare));
        self.encode_through(*instruction, spare);
        self.cache.assembler.load(spare, SPILL_OTHER);
    }

    /// Loads an operand into a 64-bit register, zero-extended.
    pub(super) fn load_operand(&mut self, full: Register, instruction: &Instruction, operand: u32, bytes: usize) {
        let (code, target) = match bytes {
            1 => (Code::Movzx_r32_rm8, full.full_register32()),
            2 => (Code::Movzx_r32_rm16, full.full_register32()),
            4 => (Code::Mov_r32_rm32, full.full_register32()),
            _ => (Code::Mov_r64_rm64, full),
        };
        let mut load = *instruction;
        load.set_code(code);
        load.set_has_lock_prefix(false);
        load.set_has_repe_prefix(false);
        load.set_has_repne_prefix(false);
        load.set_op1_kind(instruction.op_kind(operand));
        load.set_op1_register(instruction.op_register(operand));
        load.set_op0_kind(OpKind::Register);
        load.set_op0_register(target);
        if load.op1_kind() == OpKind::Memory && self.is_out_of_reach(&load) {
            self.encode_through(load, full);
        } else {
            self.encode(load);
        }
    }

    /// Loads an operand's address, less any segment's base.
    pub(super) fn load_address(&mut self, target: Register, memory: &UsedMemory) {
        let (base, index) = (memory.base(), memory.index());
        if [base, index] == [Register::None; 2] {
            return self.cache.assembler.constant(target, memory.displacement());
        }
        let displacement = i64::from(memory.displacement() as i32);
        let operand = MemoryOperand::with_base_index_scale_displ_size(base, index, memory.scale(), displacement, 1);
        self.encode(Instruction::with2(Code::Lea_r64_m, target, operand).unwrap_or_default());
    }

    pub(super) fn is_out_of_reach(&self, instruction: &Instruction) -> bool {
        let target = instruction.ip_rel_memory_address();
        instruction.is_ip_rel_memory_operand() && !self.cache.assembler.is_near(target) && target > i32::MAX as u64
    }

    fn encode_through(&mut self, mut instruction: Instruction, base: Register) {
        self.cache.assembler.constant(base, instruction.ip_rel_memory_address());
        instruction.set_memory_base(base);
        instruction.set_memory_displacement64(0);
        instruction.set_memory_displ_size(0);
        self.encode(instruction);
    }

    fn encode(&mut self, mut instruction: Instruction) {
        if instruction.segment_prefix() == Register::FS {
            instruction.set_segment_prefix(Register::GS);
        }
        if instruction.is_ip_rel_memory_operand() && !self.cache.assembler.is_near(instruction.ip_rel_memory_address())
        {
            // A non-PIE lies below 2 GiB, where a plain address does.
            instruction.set_memory_base(Register::None);
        }
        let mut encoder = Encoder::new(64);
        if encoder.encode(&instruction, self.cache.assembler.here().0).is_ok() {
            self.cache.assembler.bytes(&encoder.take_buffer());
        } else {
            instruction.set_code(Code::Ud2);
            self.return_spares();
            self.cache.leave(Exit::Emulate(instruction));
        }
    }
}
