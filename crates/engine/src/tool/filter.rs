//! What a thread remembers so that it can leave out records that tell nothing new.

/// The bytes of addresses over which the slots of a [`LineFilter`] are spread, at most.
const SPAN: u64 = 4096;
const SHORTEST_LINE: u64 = 16;

/// Divides memory into lines, and those among slots, for [`super::Block::record_new_line`]. A tool has one.
#[derive(Clone, Copy, Debug)]
pub struct LineFilter {
    pub(crate) line: u32,
    /// The bits of an address that choose its slot.
    pub(crate) slot_bits: u32,
}

impl LineFilter {
    /// A line is a power of two from 16 to 4,096 bytes. Lines whose numbers differ by a multiple of `sets` share a
    /// slot, and others may.
    pub fn new(line: u64, sets: u64) -> Self {
        assert!(line.is_power_of_two() && (SHORTEST_LINE..=SPAN).contains(&line), "no line has {line} bytes");
        let slots = 1 << sets.trailing_zeros().min((SPAN / line).ilog2());
        Self { line: line as u32, slot_bits: ((slots - 1) * line) as u32 }
    }
}

/// Each thread has one. Zeros stand for nothing.
#[repr(C)]
pub struct Latest {
    /// The start of each slot's line, at the offset that the slot's bits make.
    pub lines: [u64; SPAN as usize / 8],
    /// For [`super::Block::record_change`].
    pub values: [u32; 256],
}

impl Latest {
    pub fn forget(&mut self) {
        self.lines.fill(0);
        self.values.fill(0);
    }
}
