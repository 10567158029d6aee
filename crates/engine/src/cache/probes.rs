//! Counters, and the code that feeds them and the compare log.

use std::mem::offset_of;
use std::ops::Range;

use iced_x86::{ConditionCode, Instruction, Mnemonic, OpKind, Register};
use probity_model::{Compare, GuestAddress, Probe};
use rustc_hash::FxHashMap;

use super::assembler::{LOG_CURSOR, SPILL_OTHER, SPILL_RAX};
use super::exits::{Exit, Spilled};
use super::translate::Translator;
use super::{Watch, labels, liveness};
use crate::layout::ENGINE_DATA;

/// Room for 131,072 [`Compare`] records.
pub const COMPARE_LOG: Range<u32> = ENGINE_DATA.start as u32 + (2 << 20)..ENGINE_DATA.start as u32 + (6 << 20);

/// How often one run logs each comparison, and each call.
const COMPARES_PER_SITE: u16 = 128;
const CALLS_PER_SITE: u16 = 128;

/// One 16-bit counter for each probe, in the order in which they were translated: dense, with no collisions.
pub struct Counters {
    area: Range<u32>,
    probes: Vec<Probe>,
    addresses: FxHashMap<Probe, u32>,
}

impl Counters {
    pub fn new(area: Range<u32>) -> Self {
        Self { area, probes: Vec::new(), addresses: FxHashMap::default() }
    }

    /// `None` once the millions of counters are used up.
    pub fn address(&mut self, probe: Probe) -> Option<u32> {
        let next = self.area.start + 2 * self.probes.len() as u32;
        if next == self.area.end {
            return self.addresses.get(&probe).copied();
        }
        Some(*self.addresses.entry(probe).or_insert_with(|| {
            self.probes.push(probe);
            next
        }))
    }

    pub fn probes(&self) -> &[Probe] {
        &self.probes
    }

    pub fn counts(&self) -> &[u16] {
        // SAFETY: the area is mapped and this value's alone, and no translated code runs while it is borrowed.
        unsafe { std::slice::from_raw_parts(self.area.start as *const u16, self.probes.len()) }
    }

    fn counts_mut(&mut self) -> &mut [u16] {
        // SAFETY: as in `counts`.
        unsafe { std::slice::from_raw_parts_mut(self.area.start as *mut u16, self.probes.len()) }
    }

    pub fn hit(&mut self, address: u32) {
        let index = (address - self.area.start) as usize / 2;
        let count = &mut self.counts_mut()[index];
        *count = count.wrapping_add(1);
    }

    pub fn raise(&mut self, probe: Probe) {
        if let Some(counter) = self.address(probe) {
            self.hit(counter);
        }
    }

    pub fn clear(&mut self) {
        self.counts_mut().fill(0);
    }
}

impl Translator<'_, '_, '_> {
    fn watches(&self, watch: Watch, address: u64) -> bool {
        self.cache.settings.watch == watch && self.program.modules.is_under_test(address)
    }

    pub(super) fn probe_block(&mut self, block: Range<u64>) {
        let probe = Probe::Block { start: GuestAddress(block.start), end: GuestAddress(block.end) };
        if self.watches(Watch::Blocks, block.start)
            && let Some(counter) = self.cache.counters.address(probe)
        {
            self.cache.assembler.mark(counter);
        }
    }

    pub(super) fn probes_branch(&self, site: u64) -> bool {
        self.watches(Watch::Edges, site) || self.watches(Watch::Blocks, site)
    }

    pub(super) fn probe_branch(&mut self, branch: &Instruction, taken: bool) {
        if self.probes_branch(branch.ip())
            && let Some(counter) = self.cache.counters.address(Probe::Branch { site: GuestAddress(branch.ip()), taken })
        {
            if self.cache.settings.watch == Watch::Blocks {
                return self.cache.assembler.mark(counter);
            }
            let next = if taken { branch.near_branch_target() } else { branch.next_ip() };
            self.cache.assembler.count(counter, liveness::flags_are_dead(self.program.regions, next));
        }
    }

    /// Probes an instruction that does not transfer control.
    pub(super) fn probe_instruction(&mut self, instruction: &Instruction, next: Option<&Instruction>) {
        let site = GuestAddress(instruction.ip());
        if instruction.condition_code() != ConditionCode::None && self.watches(Watch::Edges, site.0) {
            // The two are always made together, so they are neighbours.
            let pair = [false, true].map(|taken| self.cache.counters.address(Probe::Select { site, taken }));
            if let [Some(first), Some(_)] = pair {
                self.cache.assembler.mark_condition(first, instruction.condition_code());
            }
        }
        if labels::is_bit_test(instruction) && self.watches(Watch::Edges, site.0) {
            self.gather_label(instruction);
        }
        let decides = || next.is_some_and(|next| next.condition_code() != ConditionCode::None);
        let compares = match instruction.mnemonic() {
            Mnemonic::Cmp => true,
            Mnemonic::Sub | Mnemonic::Xor => decides(),
            _ => false,
        };
        if compares && self.watches(Watch::Compares, site.0) {
            self.log_compare(instruction);
        }
    }

    /// The comparison itself overwrites the flags, so this may.
    fn log_compare(&mut self, compare: &Instruction) {
        let Some(counter) = self.cache.counters.address(Probe::Entry(GuestAddress(compare.ip()))) else { return };
        let bytes = match compare.op0_kind() {
            OpKind::Register => compare.op0_register().size(),
            _ => compare.memory_size().size(),
        };
        let constant = compare.try_immediate(1).ok();
        let enough = self.cache.assembler.count_up_to(counter, COMPARES_PER_SITE);
        self.cache.assembler.spill_pair();
        self.mark_origin(compare.ip(), Spilled::Pair);
        self.load_operand(Register::RAX, compare, 0, bytes);
        self.cache.assembler.store(SPILL_OTHER, Register::RAX);
        self.cache.assembler.load(Register::RAX, SPILL_RAX);
        match constant {
            Some(value) => self.cache.assembler.constant(Register::RAX, value & u64::MAX >> (64 - 8 * bytes)),
            None => self.load_operand(Register::RAX, compare, 1, bytes),
        }
        let code = &mut self.cache.assembler;
        code.load(Register::RCX, LOG_CURSOR);
        let room = code.jump_if_below(Register::RCX, COMPARE_LOG.end);
        let full = code.jump();
        code.bind(room);
        code.store_field(offset_of!(Compare, right) as i32, Register::RAX);
        code.load(Register::RAX, SPILL_OTHER);
        code.store_field(offset_of!(Compare, left) as i32, Register::RAX);
        code.constant(Register::RAX, compare.ip());
        code.store_field(offset_of!(Compare, site) as i32, Register::RAX);
        const _: () = assert!(offset_of!(Compare, constant) == offset_of!(Compare, bytes) + 1);
        code.constant(Register::RAX, bytes as u64 | u64::from(constant.is_some()) << 8);
        code.store_field(offset_of!(Compare, bytes) as i32, Register::RAX);
        code.advance(Register::RCX, size_of::<Compare>() as i32);
        code.store(LOG_CURSOR, Register::RCX);
        code.bind(full);
        code.restore_pair();
        code.bind(enough);
        self.mark_origin(compare.ip(), Spilled::None);
    }

    /// Leaves for the engine if the call's first two arguments may be pointers.
    pub(super) fn probe_call(&mut self, site: u64) {
        if self.watches(Watch::Compares, site)
            && liveness::flags_are_dead(self.program.regions, site)
            && let Some(counter) = self.cache.counters.address(Probe::Entry(GuestAddress(site)))
        {
            let code = &mut self.cache.assembler;
            let skips = [
                code.jump_if_below(Register::RDI, 0x1_0000),
                code.jump_if_below(Register::RSI, 0x1_0000),
                code.count_up_to(counter, CALLS_PER_SITE),
            ];
            code.leave(self.cache.exits.len() as u32);
            self.cache.exits.push(Exit::Arguments { site, resume: code.here() });
            skips.into_iter().for_each(|skip| code.bind(skip));
        }
    }
}
