//! The C library's allocator, for tools that watch or replace it.

use probity_model::gpr::{RDI, RDX, RSI};

use crate::layout::PAGE;

/// A function that makes a block, or measures one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum HeapFunction {
    Malloc,
    Calloc,
    Realloc,
    Memalign,
    PosixMemalign,
    Valloc,
    Pvalloc,
    UsableSize,
}

impl HeapFunction {
    /// Each by its symbol.
    pub const ALL: [(&str, Self); 9] = [
        ("malloc", Self::Malloc),
        ("calloc", Self::Calloc),
        ("realloc", Self::Realloc),
        ("memalign", Self::Memalign),
        ("aligned_alloc", Self::Memalign),
        ("posix_memalign", Self::PosixMemalign),
        ("valloc", Self::Valloc),
        ("pvalloc", Self::Pvalloc),
        ("malloc_usable_size", Self::UsableSize),
    ];

    /// The register that holds the size of the new block, or its last factor.
    pub fn size_register(self) -> usize {
        match self {
            Self::Calloc | Self::Realloc | Self::Memalign => RSI,
            Self::PosixMemalign => RDX,
            _ => RDI,
        }
    }

    /// The size and the alignment that a call with these registers asks for. Any alignment will do for 0.
    #[inline]
    pub fn request(self, gpr: &[u64; 16]) -> (u64, u64) {
        let size = gpr[self.size_register()];
        match self {
            Self::Malloc | Self::Realloc => (size, 0),
            Self::Calloc => (size.saturating_mul(gpr[RDI]), 0),
            Self::Memalign => (size, gpr[RDI]),
            Self::PosixMemalign => (size, gpr[RSI]),
            Self::Valloc => (size, PAGE),
            Self::Pvalloc => (size.checked_next_multiple_of(PAGE).unwrap_or(size), PAGE),
            Self::UsableSize => (0, 0),
        }
    }
}
