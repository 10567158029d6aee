//! Moves instructions out of their place.

use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, OpKind, Register};
use probity_binary::Binary;
use probity_model::ModuleAddress;

use super::format::{Detour, JUMP_SIZE};

/// Keeps a detour's code, with its jumps, inside a cache line.
pub const MOST_MOVED: u32 = 36;

/// How many stretches a detour has room to show, beside these instructions, their outcomes and their block.
pub fn room_for_stretches(window: &[Instruction]) -> usize {
    1 + (MOST_MOVED as usize - window.iter().map(Instruction::len).sum::<usize>()) / JUMP_SIZE as usize
}

/// Whether the instruction does the same anywhere, once an operand relative to it is corrected.
pub fn is_movable(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Next
        && instruction.memory_base() != Register::EIP
        && !instruction.is_privileged()
}

/// Whether a fault in this instruction is likely enough to keep it, and a probe, in place. The frame and the module's
/// variables count as safe to touch here. What is claimed to have run never rests on that.
pub fn may_fault(instruction: &Instruction, has_frame_pointer: bool) -> bool {
    let is_safe_place = instruction.memory_index() == Register::None
        && match instruction.memory_base() {
            Register::RSP | Register::RIP => true,
            Register::RBP => has_frame_pointer,
            _ => instruction.segment_prefix() == Register::FS,
        };
    let is_unsafe = |kind| match kind {
        OpKind::Memory => !is_safe_place && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop),
        kind => kind > OpKind::Immediate32to64,
    };
    let is_plain = matches!(
        instruction.flow_control(),
        FlowControl::Next | FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
    );
    !is_plain
        || instruction.is_privileged()
        || matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
        || instruction.op_kinds().any(is_unsafe)
}

/// Writes a detour's code.
pub struct Builder<'a> {
    binary: &'a Binary,
    origin: u64,
    detour: Detour,
}

impl<'a> Builder<'a> {
    /// For the instructions in `window`, of a text that starts at `origin`.
    pub fn new(binary: &'a Binary, origin: u64, window: &[Instruction], is_lasting: bool) -> Self {
        let mut original = [0; 5];
        original.iter_mut().zip(binary.bytes_at(ModuleAddress(window[0].ip()))).for_each(|(to, from)| *to = *from);
        let covers = window.iter().map(Instruction::len).sum::<usize>() as u8;
        let detour = Detour { covers, is_lasting, original, code: Vec::new(), fixups: 0, probes: Vec::new() };
        Builder { binary, origin, detour }
    }

    /// Adds the window and the jump back. `facts` are what the two sides of its conditional jump are to show, and
    /// `stretches` what is shown on the way to the instructions at some addresses.
    pub fn build(mut self, window: &[Instruction], facts: [Option<u32>; 2], stretches: &[(u64, u32)]) -> Detour {
        let stretch_at = |address| stretches.iter().find(|&&(at, _)| at == address).map(|&(_, fact)| fact);
        for (index, instruction) in window.iter().enumerate() {
            self.pass(stretch_at(instruction.ip()));
            if instruction.flow_control() != FlowControl::ConditionalBranch {
                self.copy(instruction);
                continue;
            }
            let condition = instruction.condition_code() as u8 - ConditionCode::o as u8;
            self.jump(&[0x0f, 0x80 + condition], instruction.near_branch_target());
            self.watch(facts[0]);
            if index + 1 == window.len() {
                self.jump(&[0xe9], instruction.next_ip());
                self.watch(facts[1]);
                return self.detour;
            }
            self.pass(facts[1]);
        }
        let end = window[window.len() - 1].next_ip();
        self.jump(&[0xe9], end);
        self.watch(stretch_at(end));
        self.detour
    }

    /// Adds a probe that is passed on the way to the next instruction.
    pub fn pass(&mut self, fact: Option<u32>) {
        if fact.is_some() {
            self.detour.code.extend([0xe9, 0, 0, 0, 0]);
            self.watch(fact);
        }
    }

    /// For a window that ends in a direct call and a `nop`, whose run is to show `fact`. Also gives the offset in the
    /// code at which the call comes back.
    ///
    /// The callee returns to the window's last five bytes. They start inside the old call, so unwinding finds what it
    /// always did.
    pub fn build_return(mut self, window: &[Instruction], fact: u32) -> (Detour, i8) {
        const PUSH_RAX_TWICE_LEA_RAX: [u8; 5] = [0x50, 0x50, 0x48, 0x8d, 0x05];
        const STORE_RAX_ABOVE_POP_RAX_JUMP: [u8; 7] = [0x48, 0x89, 0x44, 0x24, 0x08, 0x58, 0xe9];
        let (before, [call, nop]) = window.split_last_chunk().expect("the window ends in two instructions");
        before.iter().for_each(|instruction| self.copy(instruction));
        self.jump(&PUSH_RAX_TWICE_LEA_RAX, nop.next_ip() - u64::from(JUMP_SIZE));
        self.jump(&STORE_RAX_ABOVE_POP_RAX_JUMP, call.near_branch_target());
        let landing = self.detour.code.len() as i8;
        self.jump(&[0xe9], nop.next_ip());
        self.watch(Some(fact));
        (self.detour, landing)
    }

    fn copy(&mut self, instruction: &Instruction) {
        let span = ModuleAddress(instruction.ip())..ModuleAddress(instruction.next_ip());
        let start = self.detour.code.len();
        self.detour.code.extend(&self.binary.bytes_at(span.start)[..instruction.len()]);
        if instruction.is_ip_rel_memory_operand() {
            let mut decoder = self.binary.decoder(&span);
            let decoded = decoder.decode();
            self.aim(
                start + decoder.get_constant_offsets(&decoded).displacement_offset(),
                instruction.ip_rel_memory_address(),
            );
        }
    }

    fn jump(&mut self, opcode: &[u8], target: u64) {
        self.detour.code.extend(opcode.iter().chain(&[0; 4]));
        self.aim(self.detour.code.len() - 4, target);
    }

    /// Points an offset in the latest instruction at an address in the module.
    fn aim(&mut self, field: usize, target: u64) {
        let offset = target.wrapping_sub(self.origin + self.detour.code.len() as u64) as u32;
        self.detour.code[field..field + 4].copy_from_slice(&offset.to_le_bytes());
        self.detour.fixups |= 1 << field;
    }

    /// Makes the latest jump's offset a probe.
    fn watch(&mut self, fact: Option<u32>) {
        self.detour.probes.extend(fact.map(|fact| (self.detour.code.len() as u32 - 4, fact)));
    }
}
