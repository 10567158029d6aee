//! Copies the program's code into a cache, and turns its jumps, calls and returns into ones that stay there.
//!
//! Every cycle in a program holds a backward or an indirect jump or call, so those burn fuel.

use iced_x86::{
    Code, ConditionCode, CpuidFeature, Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction, Mnemonic,
    Register,
};

use super::assembler::{Hole, SPILL_RCX};
use super::{Cache, CacheAddress, Exit, Lookup, Origin, Program, Spilled, Watch, liveness};
use crate::context::{AVX512_STATE, X87_STATE};
use crate::emulate;

const LONGEST_BLOCK: usize = 128;
const MOST_BLOCKS: usize = 8;
const CALL_FUEL: u8 = 24;
const INDIRECT_JUMP_FUEL: u8 = 12;

/// How much one translation holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Extent {
    /// Blocks that fall through into each other, linked to the rest of the cache.
    Trace,
    /// One block, which leaves for the engine.
    Block,
    /// One instruction, which leaves for the engine.
    Instruction,
}

/// Code that is laid out after the trace, so that the trace runs straight through.
enum Aside {
    Leave { from: Hole, target: u64, linkable: bool },
    Taken { from: Hole, branch: Instruction },
    Callee { from: Hole, call: Instruction },
}

pub struct Translator<'a> {
    pub(super) cache: &'a mut Cache,
    pub(super) program: Program<'a>,
    extent: Extent,
    asides: Vec<Aside>,
}

impl<'a> Translator<'a> {
    pub fn new(cache: &'a mut Cache, program: Program<'a>, extent: Extent) -> Self {
        Self { cache, program, extent, asides: Vec::new() }
    }

    /// Gives the translation's entry, and the end of the program's bytes that it was made from.
    pub fn translate(mut self, start: u64) -> (CacheAddress, u64) {
        let entry = self.cache.assembler.here();
        let mut next = start;
        let mut falls_through = true;
        for _ in 0..if self.extent == Extent::Trace { MOST_BLOCKS } else { 1 } {
            (next, falls_through) = self.block(next);
            if !falls_through || self.is_translated(next) || !self.program.memory.is_fixed_code(next) {
                break;
            }
        }
        if falls_through {
            self.jump_to(next);
        }
        while let Some(aside) = self.asides.pop() {
            self.lay_out(aside);
        }
        (entry, next)
    }

    fn is_translated(&self, address: u64) -> bool {
        self.extent == Extent::Trace && self.cache.entries.contains_key(&address)
    }

    /// Gives the block's end, and whether control can fall through it.
    fn block(&mut self, start: u64) -> (u64, bool) {
        let most = if self.extent == Extent::Instruction { 1 } else { LONGEST_BLOCK };
        let code = self.program.memory.available(start, 15 * most, libc::PROT_EXEC);
        let mut instructions = Vec::new();
        for instruction in Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().take(most) {
            if !instructions.is_empty() && self.is_translated(instruction.ip()) {
                break;
            }
            instructions.push(instruction);
            if instruction.flow_control() != FlowControl::Next || emulate::is_emulated(&instruction) {
                break;
            }
        }
        let end = instructions.last().map_or(start, Instruction::next_ip);
        let mut falls_through = true;
        for (index, instruction) in instructions.iter().enumerate() {
            // A jump into the middle of a marked block would skip its mark.
            if self.extent == Extent::Trace && (index == 0 || self.cache.watch != Watch::Blocks) {
                self.cache.entries.insert(instruction.ip(), self.cache.assembler.here());
            }
            self.mark_origin(instruction.ip(), Spilled::None);
            if index == 0 {
                self.probe_block(start..end);
            }
            let bytes = &code[(instruction.ip() - start) as usize..][..instruction.len()];
            falls_through = self.instruction(instruction, bytes, instructions.get(index + 1));
        }
        (end, falls_through)
    }

    pub(super) fn mark_origin(&mut self, instruction: u64, spilled: Spilled) {
        self.cache.origins.push(Origin { start: self.cache.assembler.here(), instruction, spilled });
    }

    /// Whether control can fall through.
    fn instruction(&mut self, instruction: &Instruction, bytes: &[u8], next: Option<&Instruction>) -> bool {
        if emulate::is_emulated(instruction) {
            self.cache.exit_stub(Exit::Emulate(*instruction));
            return false;
        }
        match instruction.flow_control() {
            FlowControl::ConditionalBranch => self.branch(instruction, bytes),
            FlowControl::Call | FlowControl::IndirectCall => self.call(instruction),
            FlowControl::UnconditionalBranch => {
                self.transfer(instruction);
                return false;
            }
            FlowControl::IndirectBranch => {
                self.load_target(instruction);
                self.cache.assembler.burn_into_rcx(INDIRECT_JUMP_FUEL);
                let empty = self.cache.assembler.jump_if_rcx();
                self.look_up(empty);
                return false;
            }
            FlowControl::Return => {
                self.return_from(instruction);
                return false;
            }
            _ => {
                *self.program.extended_mask |= extended_state(instruction);
                self.probe_instruction(instruction, next);
                self.copy(instruction, bytes);
            }
        }
        true
    }

    fn branch(&mut self, branch: &Instruction, bytes: &[u8]) {
        let target = branch.near_branch_target();
        let code = &mut self.cache.assembler;
        if branch.is_jcc_short_or_near() && target > branch.ip() {
            let from = code.jump_if(branch.condition_code());
            if self.probes_branch(branch.ip()) {
                self.asides.push(Aside::Taken { from, branch: *branch });
            } else {
                self.point_at(from, target);
            }
        } else {
            // A loop is mostly taken, so that side is in line.
            let not_taken = if branch.is_jcc_short_or_near() {
                code.jump_unless(branch.condition_code())
            } else {
                // `loop` and `jrcxz` have only a short form, which here skips the jump that follows.
                code.bytes(&bytes[..bytes.len() - 1]);
                code.bytes(&[5]);
                code.jump()
            };
            self.probe_branch(branch, true);
            self.transfer(branch);
            self.cache.assembler.bind(not_taken);
        }
        self.probe_branch(branch, false);
    }

    /// Goes to the instruction's direct target, burning fuel if that lies behind.
    fn transfer(&mut self, instruction: &Instruction) {
        let target = instruction.near_branch_target();
        let Some(distance) = instruction.ip().checked_sub(target) else { return self.jump_to(target) };
        let is_call = instruction.is_call_near();
        // A guess at the instructions in one pass of the loop.
        let fuel = if is_call { CALL_FUEL } else { (distance / 4).clamp(6, 24) as u8 };
        let empty = if is_call || liveness::flags_are_dead(self.program.memory, target) {
            self.cache.assembler.burn(fuel);
            let go_on = self.cache.assembler.jump_if(ConditionCode::ns);
            self.point_at(go_on, target);
            self.cache.assembler.jump()
        } else {
            let code = &mut self.cache.assembler;
            code.store(SPILL_RCX, Register::RCX);
            code.burn_into_rcx(fuel);
            let empty = code.jump_if_rcx();
            code.load(Register::RCX, SPILL_RCX);
            self.jump_to(target);
            let code = &mut self.cache.assembler;
            code.bind(empty);
            code.load(Register::RCX, SPILL_RCX);
            code.jump()
        };
        self.asides.push(Aside::Leave { from: empty, target, linkable: false });
    }

    fn jump_to(&mut self, target: u64) {
        let jump = self.cache.assembler.jump();
        self.point_at(jump, target);
    }

    fn point_at(&mut self, from: Hole, target: u64) {
        self.asides.push(Aside::Leave { from, target, linkable: self.extent == Extent::Trace });
    }

    /// A real `call` keeps the return predictor in step; the aside then swaps in the program's return address.
    fn call(&mut self, call: &Instruction) {
        self.probe_call(call.ip());
        if call.is_call_near_indirect() {
            self.load_target(call);
        }
        let from = self.cache.assembler.call();
        self.asides.push(Aside::Callee { from, call: *call });
        if self.extent == Extent::Trace {
            let landing = (self.cache.assembler.here(), self.cache.assembler.landing(call.next_ip()));
            self.cache.assembler.point(landing.1, self.cache.misses[Lookup::Return as usize]);
            self.cache.return_landings.insert(call.next_ip(), landing);
        }
    }

    fn callee(&mut self, call: &Instruction) {
        self.cache.assembler.move_stack(8);
        let return_address = self.cache.assembler.push_from();
        if call.is_call_near() {
            self.transfer(call);
        } else {
            self.cache.assembler.burn(CALL_FUEL);
            let empty = self.cache.assembler.jump_if(ConditionCode::s);
            self.look_up(empty);
        }
        self.cache.assembler.bind(return_address);
        self.cache.assembler.bytes(&call.next_ip().to_le_bytes());
    }

    fn load_target(&mut self, instruction: &Instruction) {
        self.cache.assembler.spill_pair();
        self.mark_origin(instruction.ip(), Spilled::Pair);
        self.load_operand(instruction, 0, 8);
    }

    /// Jumps to the target in `rax`. The hole is taken when the fuel has run out.
    fn look_up(&mut self, empty: Hole) {
        let miss = self.cache.misses[Lookup::Jump as usize];
        self.cache.assembler.point(empty, miss);
        if self.extent == Extent::Instruction {
            let jump = self.cache.assembler.jump();
            self.cache.assembler.point(jump, miss);
        } else {
            self.cache.assembler.jump_through(self.cache.table_address(Lookup::Jump));
        }
    }

    fn return_from(&mut self, instruction: &Instruction) {
        let table = self.cache.table_address(Lookup::Return);
        let arguments = instruction.stack_pointer_increment() as u32 - 8;
        let code = &mut self.cache.assembler;
        code.spill_pair();
        code.load_return_address();
        if self.extent == Extent::Instruction {
            code.move_stack(arguments + 8);
            let jump = code.jump();
            return code.point(jump, self.cache.misses[Lookup::Return as usize]);
        }
        if arguments > 0 {
            code.move_stack(arguments);
        }
        code.return_through(table);
    }

    fn lay_out(&mut self, aside: Aside) {
        match aside {
            Aside::Leave { from, target, linkable } => {
                let known = self.cache.entries.get(&target).filter(|_| linkable).copied();
                let link = linkable.then_some(from);
                let to = known.unwrap_or_else(|| self.cache.exit_stub(Exit::Direct { target, link }));
                self.cache.assembler.point(from, to);
            }
            Aside::Taken { from, branch } => {
                self.cache.assembler.bind(from);
                self.probe_branch(&branch, true);
                self.jump_to(branch.near_branch_target());
            }
            Aside::Callee { from, call } => {
                self.cache.assembler.bind(from);
                self.callee(&call);
            }
        }
    }
}

/// The XSAVE components that an instruction can change, beyond the registers that every switch saves.
fn extended_state(instruction: &Instruction) -> u32 {
    use CpuidFeature::{AVX512BW, AVX512DQ, AVX512F, FPU, FPU287, FPU387, MMX};
    let needs = |features: &[CpuidFeature]| instruction.cpuid_features().iter().any(|used| features.contains(used));
    if instruction.encoding() == EncodingKind::EVEX || needs(&[AVX512F, AVX512BW, AVX512DQ]) {
        AVX512_STATE
    } else if needs(&[FPU, FPU287, FPU387, MMX]) && instruction.mnemonic() != Mnemonic::Fnstcw
        || instruction.code() == Code::Fxrstor64_m512byte
    {
        // `printf` reads the rounding mode; that alone must not make every switch slow.
        X87_STATE
    } else {
        0
    }
}
