//! Who has which bytes of the text.

use std::ops::Range;

use iced_x86::FlowControl;
use probity_binary::{Binary, Exit, is_padding};
use probity_model::ModuleAddress;

use super::PAGE;
use super::format::JUMP_SIZE;
use super::graph::Graph;

const CACHE_LINE: u64 = 64;
/// Functions are aligned to no more than this, so a longer gap is something else.
const MOST_PADDING: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Byte {
    /// Data, or code that is left alone.
    Foreign,
    /// Part of an instruction that is still free to move.
    Code,
    /// A probe starts here, so only a detour that also starts here may take it.
    Anchor,
    /// The start of a detour or of a jump whose offset is a probe. Only a probe may lie over it.
    Fixed,
    /// Never runs while its detour is in place.
    Moved,
    /// Never runs, and is free.
    Padding,
    /// Padding that a probe lies over.
    Spare,
    /// A slot.
    Slot,
}

pub struct Space {
    origin: u64,
    bytes: Vec<Byte>,
}

impl Space {
    pub fn new(binary: &Binary, graph: &Graph, text: &Range<u64>) -> Self {
        let mut space = Space { origin: text.start, bytes: vec![Byte::Foreign; (text.end - text.start) as usize] };
        for (index, block) in graph.blocks.iter().enumerate().filter(|&(index, _)| graph.is_usable[index]) {
            let (start, end) = (space.offset(block.start), space.offset(block.end));
            space.set(start..end, Byte::Code);
            let next = graph.blocks.get(index + 1).map_or(text.end, |next| next.start.0.min(text.end));
            if next > block.end.0 && !matches!(block.exit, Exit::Branch | Exit::Call { .. }) {
                let padding_end = space.offset(padding_after(binary, graph, block.last..ModuleAddress(next)));
                space.set(end..padding_end, Byte::Padding);
                space.set(end..(start + JUMP_SIZE).clamp(end, padding_end), Byte::Spare);
            }
        }
        space
    }

    pub fn offset(&self, address: ModuleAddress) -> u32 {
        (address.0 - self.origin) as u32
    }

    pub fn address(&self, offset: u32) -> ModuleAddress {
        ModuleAddress(self.origin + u64::from(offset))
    }

    pub fn at(&self, offset: u32) -> Byte {
        self.bytes.get(offset as usize).copied().unwrap_or(Byte::Foreign)
    }

    pub fn all(&self, mut range: Range<u32>, is_wanted: impl Fn(Byte) -> bool) -> bool {
        range.all(|offset| is_wanted(self.at(offset)))
    }

    pub fn set(&mut self, range: Range<u32>, byte: Byte) {
        self.bytes[range.start as usize..range.end as usize].fill(byte);
    }

    pub fn replace(&mut self, range: Range<u32>, old: Byte, new: Byte) {
        self.bytes[range.start as usize..range.end as usize]
            .iter_mut()
            .filter(|byte| **byte == old)
            .for_each(|byte| *byte = new);
    }

    /// Whether one store can change these bytes under a running thread.
    pub fn is_atomic(&self, at: u32, length: u32) -> bool {
        self.address(at).0 % CACHE_LINE + u64::from(length) <= CACHE_LINE
    }

    /// The offsets of the page that holds `at`. Nothing crosses a page, so each can be patched on its own.
    pub fn page(&self, at: u32) -> Range<u32> {
        let into = (self.address(at).0 % PAGE) as u32;
        at.saturating_sub(into)..at + (PAGE as u32 - into)
    }

    /// Where a slot may start, for a short jump that ends at `end`.
    pub fn reach(&self, end: u32) -> Range<u32> {
        let page = self.page(end - 1);
        end.saturating_sub(128).max(page.start)..(end + 128).min(page.end.saturating_sub(JUMP_SIZE - 1))
    }

    /// Takes a slot out of the padding.
    pub fn take_slot(&mut self, reach: Range<u32>) -> Option<u32> {
        let near = &self.bytes[reach.start as usize..self.bytes.len().min((reach.end + JUMP_SIZE - 1) as usize)];
        let slot = reach.start + near.windows(JUMP_SIZE as usize).position(|bytes| bytes == [Byte::Padding; 5])? as u32;
        self.set(slot..slot + JUMP_SIZE, Byte::Slot);
        Some(slot)
    }
}

/// The end of the padding that follows the first instruction in `span`, if control cannot run into it.
fn padding_after(binary: &Binary, graph: &Graph, span: Range<ModuleAddress>) -> ModuleAddress {
    let mut decoder = binary.decoder(&span);
    let last = decoder.decode();
    let start = last.next_ip();
    if !matches!(
        last.flow_control(),
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return
    ) {
        return ModuleAddress(start);
    }
    let padding = decoder.iter().take_while(|it| is_padding(it) && it.next_ip() - start <= MOST_PADDING);
    let end = padding.last().map_or(start, |it| it.next_ip());
    let named = &graph.survey.named;
    let first_named = named.get(named.partition_point(|address| address.0 < start));
    ModuleAddress(first_named.map_or(end, |address| address.0.min(end)))
}
