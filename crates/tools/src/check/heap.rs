//! The allocator that stands in for the program's.
//!
//! Each block has a slot of its own, in which all but the block is forbidden. Slots of one size fill a span. What is
//! known of a block is kept outside the program's memory, so no overflow can spoil it. A freed slot waits in
//! quarantine before it is used again.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use probity_engine::tool::{Guest, Shadow};
use probity_model::GuestAddress;
use rustc_hash::FxHashMap;

use super::stacks::StackId;

/// The least forbidden space on each side of a block, which is also the usual alignment.
pub const MARGIN: u64 = 16;
pub use probity_model::PAGE;
/// Spans start at multiples of this. It is the size of all but those that hold one large block.
const GRANULE: u64 = 1 << 18;
const LARGEST_SLOT: u64 = GRANULE / 2;
const GRANULES_AT_ONCE: u64 = 32;
const QUARANTINE: u64 = 20 << 20;
/// A larger block goes straight back to the system.
const LARGEST_IN_QUARANTINE: u64 = 256 << 20;

/// The functions that made a block. Only their own counterpart may release it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Malloc,
    New,
    NewArray,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub start: u64,
    pub size: u64,
    pub allocated: StackId,
    pub freed: Option<StackId>,
    pub family: Family,
    /// For the search for leaks.
    pub is_marked: bool,
}

impl Block {
    pub fn new(start: u64, size: u64, family: Family, allocated: StackId) -> Self {
        Self { start, size, allocated, freed: None, family, is_marked: false }
    }

    pub fn end(&self) -> u64 {
        self.start + self.size
    }

    /// Whether a pointer to this address keeps the block.
    pub fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size.max(1)
    }

    fn distance(&self, address: u64) -> u64 {
        self.start.saturating_sub(address).max(address.saturating_sub(self.end()))
    }
}

/// A span, and a slot in it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockId(u32, u32);

/// The span that holds the adopted blocks, which have no slots.
const ADOPTED: u32 = 0;

#[derive(Default)]
struct Span {
    start: u64,
    slot: u64,
    /// By slot. Those that were never used come last, and have no entry.
    blocks: Vec<Block>,
    vacant: Vec<u32>,
    /// A large block's own mapping.
    mapping: Option<Range<u64>>,
}

impl Span {
    fn is_full(&self) -> bool {
        self.vacant.is_empty() && (self.blocks.len() as u64 + 1) * self.slot > GRANULE
    }
}

/// The spans of one slot size that have room.
#[derive(Default)]
struct Class {
    current: Option<u32>,
    others: BTreeSet<u32>,
}

pub struct Heap {
    pub shadow: Shadow,
    spans: Vec<Span>,
    by_granule: FxHashMap<u64, u32>,
    /// By slot size.
    classes: FxHashMap<u64, Class>,
    /// Spans in which every slot is vacant, and entries of `spans` whose mapping is gone.
    empty: Vec<u32>,
    unmapped: Vec<u32>,
    /// The mappings from which spans are cut, and what is left of the last.
    regions: Vec<Range<u64>>,
    uncut: Range<u64>,
    /// Small blocks, then large ones; oldest first.
    quarantine: [VecDeque<BlockId>; 2],
    quarantined: u64,
    /// A larger request fails.
    largest: u64,
    /// Every block lies within this.
    bounds: Range<u64>,
}

pub fn addresses(range: Range<u64>) -> Range<GuestAddress> {
    GuestAddress(range.start)..GuestAddress(range.end)
}

/// Rounds up to one of eight sizes for each doubling.
fn slot_size(needed: u64) -> u64 {
    needed.next_multiple_of((needed.next_power_of_two() / 16).max(MARGIN))
}

impl Heap {
    /// `adopted` holds the blocks that the program's own allocator has made, in order. That must never run again.
    pub fn new(mut shadow: Shadow, adopted: Vec<Block>, largest: u64) -> Self {
        // What lies beside a block in the same page is the allocator's, unless it is another block.
        for block in &adopted {
            let before = (block.start - MARGIN).max(block.start / PAGE * PAGE);
            shadow.forbid(addresses(before..(block.end() + 2 * MARGIN).min(block.end().next_multiple_of(PAGE))));
        }
        adopted.iter().for_each(|block| shadow.allow(addresses(block.start..block.end())));
        let first = adopted.first().map_or(u64::MAX, |block| block.start - MARGIN);
        Self {
            shadow,
            bounds: first..adopted.last().map_or(0, |block| block.end() + 2 * MARGIN),
            spans: vec![Span { blocks: adopted, ..Span::default() }],
            by_granule: FxHashMap::default(),
            classes: FxHashMap::default(),
            empty: Vec::new(),
            unmapped: Vec::new(),
            regions: Vec::new(),
            uncut: 0..0,
            quarantine: Default::default(),
            quarantined: 0,
            largest,
        }
    }

    /// Goes back to the adopted blocks alone. The caller sees to it that the mappings are gone.
    pub fn reset(&mut self) {
        for span in self.spans.drain(1..) {
            self.shadow.allow(addresses(span.mapping.unwrap_or(span.start..span.start + GRANULE)));
        }
        for block in &mut self.spans[ADOPTED as usize].blocks {
            block.is_marked = false;
            if block.freed.take().is_some() {
                self.shadow.allow(addresses(block.start..block.end()));
            }
        }
        self.by_granule.clear();
        self.classes.clear();
        (self.empty, self.unmapped, self.regions, self.quarantine) = Default::default();
        (self.uncut, self.quarantined) = (0..0, 0);
    }

    pub fn block(&mut self, BlockId(span, slot): BlockId) -> &mut Block {
        &mut self.spans[span as usize].blocks[slot as usize]
    }

    /// The blocks that have not been freed.
    pub fn live(&self) -> impl Iterator<Item = BlockId> {
        self.spans.iter().zip(0..).flat_map(|(span, index)| {
            let live = span.blocks.iter().zip(0..).filter(|(block, _)| block.freed.is_none());
            live.map(move |(_, slot)| BlockId(index, slot))
        })
    }

    /// All the memory that is the heap's, in no order.
    pub fn memory(&self) -> impl Iterator<Item = Range<u64>> {
        let adopted = self.spans[ADOPTED as usize].blocks.iter().map(|block| block.start..block.end());
        adopted.chain(self.regions.iter().cloned()).chain(self.spans.iter().filter_map(|span| span.mapping.clone()))
    }

    /// False for most addresses that have nothing to do with the heap.
    #[inline]
    pub fn may_hold(&self, address: u64) -> bool {
        self.bounds.contains(&address)
    }

    /// The block that the address is in, if it is in any. Otherwise it may be one nearby.
    #[inline]
    pub fn find(&self, address: u64) -> Option<BlockId> {
        let Some(&index) = self.by_granule.get(&(address / GRANULE)) else {
            let after = self.spans[ADOPTED as usize].blocks.partition_point(|block| block.start <= address);
            return Some(BlockId(ADOPTED, after.checked_sub(1)? as u32));
        };
        let span = &self.spans[index as usize];
        let slot = ((address - span.start) / span.slot).min(span.blocks.len() as u64 - 1);
        Some(BlockId(index, slot as u32))
    }

    /// The block that an access to a forbidden address was most likely meant for.
    pub fn nearest(&self, address: u64) -> Option<Block> {
        let BlockId(span, slot) = self.find(address).unwrap_or(BlockId(ADOPTED, 0));
        let near = self.spans[span as usize].blocks.iter().skip((slot as usize).saturating_sub(1)).take(3);
        let near = near.filter(|block| span != ADOPTED || block.distance(address) <= 2 * MARGIN);
        near.min_by_key(|block| (!block.holds(address), block.freed.is_some(), block.distance(address))).copied()
    }

    /// Gives the block's start, and whether it is known to hold zeros. `alignment` is a power of two.
    pub fn allocate(
        &mut self,
        guest: &mut dyn Guest,
        (size, alignment): (u64, u64),
        family: Family,
        stack: StackId,
    ) -> Option<(u64, bool)> {
        if size > self.largest || alignment > self.largest {
            return None;
        }
        let needed = size + alignment.max(MARGIN) + MARGIN;
        let is_large = needed > LARGEST_SLOT;
        let index =
            if is_large { self.map_span(guest, needed + 2 * PAGE)? } else { self.span_with_room(guest, needed)? };
        let span = &mut self.spans[index as usize];
        let slot = span.vacant.pop().unwrap_or(span.blocks.len() as u32);
        let before = if is_large { PAGE } else { MARGIN };
        let start = (span.start + u64::from(slot) * span.slot + before + alignment - 1) & !(alignment - 1);
        let block = Block::new(start, size, family, stack);
        match span.blocks.get_mut(slot as usize) {
            Some(old) => *old = block,
            None => span.blocks.push(block),
        }
        if is_large {
            self.shadow.forbid(addresses(start - PAGE..start));
            self.shadow.forbid(addresses(block.end()..block.end() + PAGE));
        } else {
            self.shadow.allow(addresses(start..block.end()));
        }
        Some((start, is_large))
    }

    /// Lets a large block grow where it is, if there is room. Small ones always move, which shows stale pointers.
    pub fn grow(&mut self, id: BlockId, size: u64, stack: StackId) -> bool {
        let (old, span) = (*self.block(id), &self.spans[id.0 as usize]);
        let fits = span.mapping.is_some() && (old.size..=span.start + span.slot - PAGE - old.start).contains(&size);
        if fits {
            *self.block(id) = Block { size, allocated: stack, ..old };
            self.shadow.allow(addresses(old.end()..old.start + size));
            self.shadow.forbid(addresses(old.start + size..old.start + size + PAGE));
        }
        fits
    }

    pub fn free(&mut self, guest: &mut dyn Guest, id: BlockId, stack: StackId) {
        let block = self.block(id);
        block.freed = Some(stack);
        let (range, span) = (block.start..block.end(), &self.spans[id.0 as usize]);
        let (slot, is_large) = (span.slot, span.mapping.is_some());
        if slot > LARGEST_IN_QUARANTINE {
            return self.release(guest, id);
        }
        self.shadow.forbid(addresses(range));
        if id.0 == ADOPTED {
            return;
        }
        // Large blocks leave first, so that one of them does not drive out thousands of small ones.
        while self.quarantined + if is_large { 0 } else { slot } > QUARANTINE
            && let Some(oldest) = self.quarantine.iter_mut().rev().find_map(VecDeque::pop_front)
        {
            self.quarantined -= self.spans[oldest.0 as usize].slot;
            self.release(guest, oldest);
        }
        self.quarantine[usize::from(is_large)].push_back(id);
        self.quarantined += slot;
    }

    fn release(&mut self, guest: &mut dyn Guest, BlockId(index, slot): BlockId) {
        let span = &mut self.spans[index as usize];
        if let Some(mapping) = span.mapping.clone() {
            for granule in span.start / GRANULE..(span.start + span.slot) / GRANULE {
                self.by_granule.remove(&granule);
            }
            *span = Span { mapping: Some(0..0), ..Span::default() };
            self.shadow.allow(addresses(mapping.clone()));
            guest.unmap(addresses(mapping));
            return self.unmapped.push(index);
        }
        let was_full = span.is_full();
        span.vacant.push(slot);
        let is_empty = span.vacant.len() == span.blocks.len();
        if was_full || is_empty {
            let class = self.classes.entry(span.slot).or_default();
            if class.current != Some(index) && is_empty {
                class.others.remove(&index);
                self.empty.push(index);
            } else if class.current != Some(index) {
                class.others.insert(index);
            }
        }
    }

    fn span_with_room(&mut self, guest: &mut dyn Guest, needed: u64) -> Option<u32> {
        let slot = slot_size(needed);
        let class = self.classes.entry(slot).or_default();
        if let Some(current) = class.current.filter(|&current| !self.spans[current as usize].is_full()) {
            return Some(current);
        }
        let index = class.others.pop_first().or_else(|| {
            let index = self.empty.pop().or_else(|| self.cut_span(guest))?;
            let span = &mut self.spans[index as usize];
            *span = Span { start: span.start, slot, ..Span::default() };
            Some(index)
        });
        self.classes.entry(slot).or_default().current = index;
        index
    }

    fn cut_span(&mut self, guest: &mut dyn Guest) -> Option<u32> {
        if self.uncut.is_empty() {
            let (region, start) = self.map(guest, GRANULES_AT_ONCE * GRANULE)?;
            self.regions.push(region);
            self.uncut = start..start + GRANULES_AT_ONCE * GRANULE;
        }
        let (start, index) = (self.uncut.start, self.spans.len() as u32);
        self.uncut.start += GRANULE;
        self.shadow.forbid(addresses(start..start + GRANULE));
        self.by_granule.insert(start / GRANULE, index);
        self.spans.push(Span { start, ..Span::default() });
        Some(index)
    }

    fn map_span(&mut self, guest: &mut dyn Guest, needed: u64) -> Option<u32> {
        let slot = slot_size(needed).next_multiple_of(GRANULE);
        let (mapping, start) = self.map(guest, slot)?;
        let index = self.unmapped.pop().unwrap_or_else(|| {
            self.spans.push(Span::default());
            self.spans.len() as u32 - 1
        });
        self.spans[index as usize] = Span { start, slot, mapping: Some(mapping), ..Span::default() };
        self.by_granule.extend((start / GRANULE..(start + slot) / GRANULE).map(|granule| (granule, index)));
        Some(index)
    }

    /// A mapping, and the start of this many bytes of whole granules in it.
    fn map(&mut self, guest: &mut dyn Guest, size: u64) -> Option<(Range<u64>, u64)> {
        let start = guest.map(size + GRANULE)?.0;
        let end = start + size + GRANULE;
        self.bounds = self.bounds.start.min(start)..self.bounds.end.max(end);
        Some((start..end, start.next_multiple_of(GRANULE)))
    }
}
