//! Tells which labels of a `switch` a run took, where the compiler made it a test of one bit in a mask.
//!
//! Such labels share one branch, though the source may treat them differently. A counter for each of 64 bits would
//! swell the map, so each `bt` gathers its indices in a word, and only the labels that were taken get counters.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use probity_model::{GuestAddress, Probe};

use super::assembler::{Place, SPILL_OTHER};
use super::probes::Counters;
use super::translate::Translator;

/// For each site: the indices seen, and the mask.
type Words = [u64; 2];
pub const LABELS_SIZE: u32 = 1 << 16;

pub struct Labels {
    area: Range<u32>,
    sites: Vec<u64>,
}

impl Labels {
    pub fn new(area: Range<u32>) -> Self {
        Self { area, sites: Vec::new() }
    }

    fn address(&mut self, site: u64) -> Option<u32> {
        let index = self.sites.iter().position(|&known| known == site).unwrap_or(self.sites.len());
        let address =
            Some(self.area.start + (index * size_of::<Words>()) as u32).filter(|at| self.area.contains(at))?;
        self.sites.extend((index == self.sites.len()).then_some(site));
        Some(address)
    }

    fn words(&mut self) -> (&mut [Words], &[u64]) {
        // SAFETY: the area is mapped and this value's alone, and no translated code runs while it is borrowed.
        (unsafe { std::slice::from_raw_parts_mut(self.area.start as *mut Words, self.sites.len()) }, &self.sites)
    }

    pub fn clear(&mut self) {
        self.words().0.fill([0; 2]);
    }

    /// Adds a hit for each label that was taken since [`Self::clear`].
    pub fn count(&mut self, counters: &mut Counters) {
        let (words, sites) = self.words();
        for (&[seen, mask], &site) in words.iter().zip(sites).filter(|([seen, mask], _)| seen & mask != 0) {
            let labels = (0..64).filter(|label| seen & mask & 1 << label != 0);
            labels.for_each(|label| counters.raise(Probe::Label { site: GuestAddress(site), label }));
        }
    }
}

pub fn is_bit_test(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Bt && instruction.op_kinds().all(|kind| kind == OpKind::Register)
}

impl Translator<'_, '_, '_> {
    /// `bts` changes the same flags as the `bt` that follows.
    pub(super) fn gather_label(&mut self, test: &Instruction) {
        let Some(words) = self.cache.labels.address(test.ip()) else { return };
        let [mask, index] = [test.op0_register(), test.op1_register()].map(Register::full_register);
        let scratch = if index == Register::RCX { Register::RAX } else { Register::RCX };
        let code = &mut self.cache.assembler;
        code.store(Place::Low(words + 8), mask);
        code.store(SPILL_OTHER, scratch);
        code.load(scratch, Place::Low(words));
        code.set_bit(scratch, index);
        code.store(Place::Low(words), scratch);
        code.load(scratch, SPILL_OTHER);
    }
}
