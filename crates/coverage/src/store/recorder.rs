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

/// What marking one block added: words of the first bitmap, by index.
#[derive(Default)]
pub struct NewMarks(Vec<(u64, u64)>);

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
        self.mark_ahead(block, &mut NewMarks::default());
    }

    /// The same for a block that is only about to run. `new` is replaced by what [`Self::take_back`] needs.
    pub fn mark_ahead(&self, block: Range<ModuleAddress>, new: &mut NewMarks) {
        let Range { mut start, end } = self.offsets(block);
        new.0.clear();
        while start < end {
            let bits = (end - start).min(64 - start % 64);
            new.0.push((start / 64, self.set(0, start / 64, u64::MAX >> (64 - bits) << (start % 64))));
            start += bits;
        }
    }

    /// Undoes the new marks from this address on.
    pub fn take_back(&self, new: &NewMarks, from: ModuleAddress) {
        let from = self.offsets(from..from).start;
        for &(index, bits) in new.0.iter().filter(|(index, _)| *index >= from / 64) {
            let undone = bits & u64::MAX << from.saturating_sub(64 * index);
            self.marks.words()[index as usize].fetch_and(!undone, Relaxed);
        }
    }

    /// Records which way the conditional jump at `site` went.
    pub fn mark_branch(&self, site: ModuleAddress, taken: bool) {
        if let Some(offset) = self.offsets(site..site + 1).next() {
            self.set(if taken { 1 } else { 2 }, offset / 64, 1 << (offset % 64));
        }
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

    /// Gives those of the bits that were clear.
    fn set(&self, bitmap: usize, index: u64, bits: u64) -> u64 {
        let words = self.marks.words();
        let word = &words[bitmap * (words.len() / 3) + index as usize];
        // The first write to a page of a file is slow, and most runs find little that is new.
        let new = bits & !word.load(Relaxed);
        if new != 0 {
            word.fetch_or(new, Relaxed);
        }
        new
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
