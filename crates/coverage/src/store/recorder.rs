//! What the engine writes for one module.
//!
//! `marks` is three bitmaps with a bit for each byte of code: it ran, a jump there was taken, and it was not. `counts`
//! is a table of keys and counters. A key's slot is near its place in the code, so a run touches few pages.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use probity_model::ModuleAddress;

use super::shared::SharedWords;
use super::{ModuleFile, Store, layout};
use crate::StoreError;

const MOST_CODE: u64 = 1 << 31;
const SPARE_SLOTS: usize = 4096;
/// The high half of a key is a block's length, or one of these.
pub(super) const TAKEN: u64 = 0xffff_ffff;
pub(super) const NOT_TAKEN: u64 = 0xffff_fffe;

/// Records one module's coverage. Threads can share it, a forked child can go on using it, and it holds no descriptor.
pub struct Recorder {
    code: Range<ModuleAddress>,
    marks: SharedWords,
    counts: Option<SharedWords>,
}

impl Store {
    /// Registers a module and opens its records, with or without hit counts.
    pub fn recorder(&self, module: &ModuleFile, counting: bool) -> Result<Recorder, StoreError> {
        let length = module.code.end.0.saturating_sub(module.code.start.0);
        if length > MOST_CODE {
            return Err(StoreError::TooLarge { module: module.path.clone() });
        }
        let folder = self.register(module)?;
        let marks = SharedWords::map(&folder.join(layout::MARKS), 3 * (length as usize / 64 + 1), false)?;
        let slots = length as usize / 2 + SPARE_SLOTS;
        let counts = counting.then(|| SharedWords::map(&folder.join(layout::COUNTS), 2 * slots, true)).transpose()?;
        Ok(Recorder { code: module.code.clone(), marks, counts })
    }
}

impl Recorder {
    /// Records that these instructions ran. Addresses outside the module's code are ignored, here and below.
    pub fn mark_block(&self, block: Range<ModuleAddress>) {
        self.words_of(block).for_each(|(index, bits)| self.set(0, index, bits));
    }

    /// Whether any run has marked all of these instructions. A mark never goes.
    pub fn has_block(&self, block: Range<ModuleAddress>) -> bool {
        self.words_of(block).all(|(index, bits)| self.has(0, index, bits))
    }

    /// Records which way the conditional jump at `site` went.
    pub fn mark_branch(&self, site: ModuleAddress, taken: bool) {
        self.words_of(site..site + 1).for_each(|(index, bit)| self.set(if taken { 1 } else { 2 }, index, bit));
    }

    /// Whether any run has marked that.
    pub fn has_branch(&self, site: ModuleAddress, taken: bool) -> bool {
        self.words_of(site..site + 1).all(|(index, bit)| self.has(if taken { 1 } else { 2 }, index, bit))
    }

    /// The counter of these instructions' runs, if counts were asked for and the disk has room. Blocks may overlap;
    /// their counts add up. What has a count needs no mark.
    pub fn block_counter(&self, block: Range<ModuleAddress>) -> Option<&AtomicU64> {
        let offsets = self.offsets(block);
        self.counter(offsets.clone().next()?, offsets.end - offsets.start)
    }

    /// The counter of one outcome of the conditional jump at `site`, if counts were asked for.
    pub fn branch_counter(&self, site: ModuleAddress, taken: bool) -> Option<&AtomicU64> {
        self.counter(self.offsets(site..site + 1).next()?, if taken { TAKEN } else { NOT_TAKEN })
    }

    fn offsets(&self, span: Range<ModuleAddress>) -> Range<u64> {
        let offset = |address: ModuleAddress| address.min(self.code.end).0.saturating_sub(self.code.start.0);
        offset(span.start)..offset(span.end)
    }

    /// The index of each word of a bitmap that stands for some of the span, and its bits that do.
    fn words_of(&self, span: Range<ModuleAddress>) -> impl Iterator<Item = (u64, u64)> {
        let Range { mut start, end } = self.offsets(span);
        std::iter::from_fn(move || {
            let (first, bits) = (start, end.saturating_sub(start).min(64 - start % 64));
            start += bits;
            (bits > 0).then(|| (first / 64, u64::MAX >> (64 - bits) << (first % 64)))
        })
    }

    fn word(&self, bitmap: usize, index: u64) -> &AtomicU64 {
        let words = self.marks.words();
        &words[bitmap * (words.len() / 3) + index as usize]
    }

    fn has(&self, bitmap: usize, index: u64, bits: u64) -> bool {
        self.word(bitmap, index).load(Relaxed) & bits == bits
    }

    fn set(&self, bitmap: usize, index: u64, bits: u64) {
        // The first write to a page of a file is slow, and most runs find little that is new.
        if !self.has(bitmap, index, bits) {
            self.word(bitmap, index).fetch_or(bits, Relaxed);
        }
    }

    fn counter(&self, offset: u64, kind: u64) -> Option<&AtomicU64> {
        let counts = self.counts.as_ref()?;
        let (slots, _) = counts.words().as_chunks::<2>();
        let first = offset as usize / 2;
        let order = (first..slots.len()).chain(0..first).take_while(|&slot| counts.make_room(2 * slot));
        let key = kind << 32 | offset;
        let claims = |owner: &AtomicU64| owner.compare_exchange(0, key, Relaxed, Relaxed).err().unwrap_or(key) == key;
        order.map(|slot| &slots[slot]).find(|[owner, _]| claims(owner)).map(|[_, count]| count)
    }
}
