//! Sets of byte values, and the order in which values are preferred.

/// Whether a byte reads well in a test's input.
pub(crate) fn is_printable(byte: u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\n')
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ByteSet(pub [u64; 4]);

impl ByteSet {
    pub const NONE: Self = Self([0; 4]);
    pub const ALL: Self = Self([u64::MAX; 4]);

    pub fn from_fn(mut holds: impl FnMut(u8) -> bool) -> Self {
        let mut set = Self::NONE;
        (0..=255).filter(|&byte| holds(byte)).for_each(|byte| set.insert(byte));
        set
    }

    pub fn insert(&mut self, byte: u8) {
        self.0[usize::from(byte / 64)] |= 1 << (byte % 64);
    }

    pub fn contains(self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] >> (byte % 64) & 1 == 1
    }

    pub fn len(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn and(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }

    /// `current` if it is a member; else a letter, a digit, another printable byte or any, in that order.
    pub fn best(self, current: u8) -> Option<u8> {
        let preferred = [current..=current, b'a'..=b'z', b'1'..=b'9', b' '..=b'~', b'\n'..=b'\n', 0..=255];
        preferred.into_iter().flatten().find(|&byte| self.contains(byte))
    }
}
