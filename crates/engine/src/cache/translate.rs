//! Copies the program's code into a cache, block by block.

use std::sync::atomic::Ordering;

use iced_x86::{Code, CpuidFeature, Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction, Mnemonic};

use super::assembler::{Hole, Switch};
use super::exits::{Exit, Origin, Spilled, Stoppable};
use super::filtering::News;
use super::recording::Spares;
use super::requests::Check;
use super::{Cache, CacheAddress, Program, Watch};
use crate::context::{AVX512_STATE, X87_STATE, extended_mask};
use crate::memory::Regions;
use crate::tool::{Request, Requests};
use crate::{catch, emulate};

const LONGEST_BLOCK: usize = 128;
const LONGEST_INSTRUCTION: usize = 15;
const MOST_BLOCKS: usize = 8;

/// How much one translation holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Blocks that fall through into each other, linked to the rest of the cache.
    Trace,
    /// One instruction, which leaves for the engine.
    Instruction,
}

/// Code that is laid out after the trace, so that the trace runs straight through.
pub enum Aside {
    Leave { from: Hole, target: u64, linkable: bool, notice: Option<u64> },
    Exit { from: Vec<Hole>, exit: Exit },
    Notice { switch: Switch, tag: u64 },
    Taken { from: Hole, branch: Instruction, requests: Vec<Request> },
    Call { from: Hole, target: u64 },
    Check(Check),
    News(News),
}

pub struct Translator<'a, 'p, 't> {
    pub(super) cache: &'a mut Cache,
    pub(super) program: &'a mut Program<'p, 't>,
    pub(super) extent: Extent,
    pub(super) asides: Vec<Aside>,
    /// What the tool asked of the current block.
    pub(super) requests: Requests,
    pub(super) unwritten: u16,
    /// The registers that its records have borrowed.
    pub(super) spares: Option<Spares>,
    /// Whether the flags are borrowed with them.
    pub(super) has_saved_flags: bool,
    /// The address that the program is about to run, until its code has been passed.
    pub(super) imminent: Option<u64>,
}

/// Decodes up to the first instruction that does not just go on to the next, or until `ends_before` says so.
pub fn decode_block(
    regions: &Regions,
    start: u64,
    mut ends_before: impl FnMut(&Instruction) -> bool,
) -> Vec<Instruction> {
    let code = regions.code(start, LONGEST_INSTRUCTION * LONGEST_BLOCK);
    let mut instructions = Vec::with_capacity(16);
    for instruction in Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().take(LONGEST_BLOCK) {
        if !instructions.is_empty() && ends_before(&instruction) {
            break;
        }
        instructions.push(instruction);
        if instruction.flow_control() != FlowControl::Next || emulate::is_emulated(&instruction, true) {
            break;
        }
    }
    instructions
}

impl<'a, 'p, 't> Translator<'a, 'p, 't> {
    pub fn new(cache: &'a mut Cache, program: &'a mut Program<'p, 't>, extent: Extent) -> Self {
        Self {
            cache,
            program,
            extent,
            asides: Vec::new(),
            requests: Requests::default(),
            unwritten: 0,
            spares: None,
            has_saved_flags: false,
            imminent: None,
        }
    }

    /// Gives the translation's entry, and the end of the program's bytes that it was made from.
    pub fn translate(mut self, start: u64) -> (CacheAddress, u64) {
        let regions = self.program.regions;
        let entry = self.cache.assembler.here();
        let follows_on = self.extent == Extent::Trace && regions.is_fixed_code(start);
        self.imminent = Some(start);
        let (mut next, mut falls_through) = self.block(start);
        for _ in 1..MOST_BLOCKS {
            if !falls_through || !follows_on || self.is_translated(next) || !regions.is_fixed_code(next) {
                break;
            }
            (next, falls_through) = self.block(next);
        }
        if falls_through {
            self.jump_to(next);
        }
        while let Some(aside) = self.asides.pop() {
            self.lay_out(aside);
        }
        (self.cache.entries.get(&start).copied().filter(|_| self.extent == Extent::Trace).unwrap_or(entry), next)
    }

    fn is_translated(&self, address: u64) -> bool {
        self.cache.entries.contains_key(&address)
    }

    /// Gives the block's end, and whether control can fall through it.
    fn block(&mut self, start: u64) -> (u64, bool) {
        let regions = self.program.regions;
        let (is_fixed, is_step) = (regions.is_fixed_code(start), self.extent == Extent::Instruction);
        // A jump into the middle of a watched block would skip its probes.
        let is_whole = !is_fixed || self.cache.settings.watch == Watch::Blocks || self.program.tool.is_some();
        let instructions = decode_block(regions, start, |next| is_step || !is_whole && self.is_translated(next.ip()));
        let end = instructions.last().map_or(start, Instruction::next_ip);
        let code = regions.code(start, (end - start) as usize);
        if let Some(tool) = self.program.tool.as_mut().filter(|_| !is_step) {
            self.requests = Requests::ask(*tool, &instructions, self.program.modules, is_fixed);
        }
        if is_fixed || is_step {
            self.mark_entry(start);
        } else {
            self.verify(start, code);
        }
        self.probe_block(start..end);
        self.reserve_records(&instructions);
        let (mut falls_through, first) = (true, self.cache.assembler.here().0);
        for (index, instruction) in instructions.iter().enumerate() {
            if index > 0 && !is_whole {
                self.mark_entry(instruction.ip());
            }
            if let Some(tag) = self.requests.stop_tag.filter(|_| index + 1 == instructions.len() && index > 0) {
                self.cache.stoppable.push(Stoppable { code: first..self.cache.assembler.here().0, start, tag });
            }
            self.serve_before(index, &instructions[index..]);
            self.imminent = None;
            let bytes = &code[(instruction.ip() - start) as usize..][..instruction.len()];
            falls_through = self.instruction(instruction, bytes, instructions.get(index + 1));
        }
        (end, falls_through)
    }

    fn mark_entry(&mut self, address: u64) {
        self.mark_entry_at(address, self.cache.assembler.here());
    }

    fn mark_entry_at(&mut self, address: u64, entry: CacheAddress) {
        if self.extent == Extent::Trace {
            self.cache.entries.insert(address, entry);
            catch::mark_entry(entry.0);
        }
        self.mark_origin_at(entry, address, Spilled::None);
    }

    pub(super) fn mark_origin(&mut self, instruction: u64, spilled: Spilled) {
        self.mark_origin_at(self.cache.assembler.here(), instruction, spilled);
    }

    fn mark_origin_at(&mut self, at: CacheAddress, instruction: u64, spilled: Spilled) {
        let spilled =
            self.spares.map_or(spilled, if self.has_saved_flags { Spilled::SparesAndFlags } else { Spilled::Spares });
        let offset = (at.0 - self.cache.settings.area.start) as u32;
        let said = |last: &Origin| (last.instruction, last.spilled, last.unwritten);
        if self.cache.origins.last().map(said) != Some((instruction, spilled, self.unwritten)) {
            self.cache.origins.push(Origin { instruction, offset, unwritten: self.unwritten, spilled });
        }
    }

    /// Starts a block with a check that its bytes have not changed.
    fn verify(&mut self, start: u64, code: &[u8]) {
        let entry = self.cache.assembler.switch();
        self.mark_entry_at(start, entry.0);
        self.cache.assembler.spill_pair();
        self.mark_origin(start, Spilled::Pair);
        let width = 1 << code.len().min(8).ilog2();
        let mut from = Vec::new();
        for offset in (0..code.len()).step_by(width).map(|offset| offset.min(code.len() - width)) {
            let expected = code[offset..offset + width].iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
            self.cache.assembler.load_rax_from(start + offset as u64, width);
            from.push(self.cache.assembler.jump_unless_rax_is(expected));
        }
        self.cache.assembler.restore_pair();
        self.asides.push(Aside::Exit { from, exit: Exit::Stale { start, entry } });
    }

    /// Whether control can fall through.
    fn instruction(&mut self, instruction: &Instruction, bytes: &[u8], next: Option<&Instruction>) -> bool {
        if emulate::is_emulated(instruction, self.cache.settings.sealed) {
            self.cache.leave(Exit::Emulate(*instruction));
            return false;
        }
        if instruction.flow_control() != FlowControl::Next {
            return self.transfer(instruction, bytes);
        }
        let state = extended_state(instruction);
        if state != 0 {
            extended_mask().fetch_or(state, Ordering::Relaxed);
        }
        self.probe_instruction(instruction, next);
        if instruction.is_string_instruction() && instruction.len() > 1 {
            // Single-stepping a repeat to its end could take seconds.
            self.mark_origin(instruction.ip(), Spilled::None);
            catch::mark_entry(self.cache.assembler.here().0);
        }
        self.copy(instruction, bytes);
        true
    }

    fn lay_out(&mut self, aside: Aside) {
        match aside {
            Aside::Leave { from, target, linkable, notice } => {
                let known = self.cache.entries.get(&target).filter(|_| linkable && notice.is_none()).copied();
                let exit = Exit::Direct { target, link: linkable.then_some(from), notice };
                let to = known.unwrap_or_else(|| self.cache.exit_stub(exit));
                self.cache.assembler.point(from, to);
            }
            Aside::Exit { from, exit } => {
                let stub = self.cache.exit_stub(exit);
                from.into_iter().for_each(|hole| self.cache.assembler.point(hole, stub));
            }
            Aside::Notice { switch, tag } => {
                let stub = self.cache.exit_stub(Exit::Notice { tag, switch });
                self.cache.assembler.set_switch(switch, Some(stub));
            }
            Aside::Taken { from, branch, requests } => {
                self.cache.assembler.bind(from);
                self.take_branch(&branch, requests);
            }
            Aside::Call { from, target } => {
                let link = (self.extent == Extent::Trace).then_some(from);
                let known = link.and_then(|_| self.cache.callees.get(&target).copied());
                let to = known.unwrap_or_else(|| self.cache.exit_stub(Exit::Call { target, link }));
                self.cache.assembler.point(from, to);
            }
            Aside::Check(check) => self.check_exactly(check),
            Aside::News(news) => self.record_news(news),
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
