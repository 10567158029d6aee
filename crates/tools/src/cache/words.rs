//! What the program's blocks record for a *step*, which is a fetch from a line of code or an access to data.
//!
//! Only steps that are not to the latest line of their set are recorded, since the others change nothing. A record is
//! a [`Word`], and then an access's address or a fetched line's key. That is all that the first level needs, so only a
//! miss has to look its step up.

/// The most bytes of one access that a word can tell of.
pub const LONGEST_ACCESS: u64 = 128;

pub type Record = [u64; 2];

/// From the top: the step's number, an access's extent, and a bit each for a repeat and a fetch.
#[derive(Clone, Copy)]
pub struct Word(pub u64);

impl Word {
    pub fn fetch(step: usize) -> Self {
        Self(Self::access(step, 0).0 | 1)
    }

    /// A repeated string instruction. Its registers follow the record.
    pub fn repeat(step: usize) -> Self {
        Self(Self::access(step, 0).0 | 2)
    }

    /// The extent is from its first byte to its last.
    pub fn access(step: usize, extent: u64) -> Self {
        Self((step as u64 * LONGEST_ACCESS + extent) << 2)
    }

    #[inline(always)]
    pub fn is_fetch(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline(always)]
    pub fn is_repeat(self) -> bool {
        self.0 & 2 != 0
    }

    #[inline(always)]
    pub fn extent(self) -> u64 {
        (self.0 >> 2) % LONGEST_ACCESS
    }

    #[inline(always)]
    pub fn step(self) -> usize {
        ((self.0 >> 2) / LONGEST_ACCESS) as usize
    }
}
