//! Where everything lies in the address space.
//!
//! The sealed layout is fixed, so runs repeat exactly and all workers agree on addresses. It mirrors the native one:
//! stack, mappings and a PIE's heap lie above 4 GiB, and a non-PIE's heap below. The host's own memory is
//! at the top of the address space, far from all of it.

use std::ops::Range;

pub use probity_model::PAGE;

/// The engine's own data. Below 2 GiB, translated code can name it with no base register.
pub const ENGINE_DATA: Range<u64> = 0x7000_0000..0x7400_0000;

/// The code caches. With [`MODULES`] they fit one 2 GiB window, so RIP-relative operands still reach.
pub const CODE_CACHES: Range<u64> = 0x2aaa_8000_0000..0x2aaa_9400_0000;

/// Position-independent executables and libraries.
pub const MODULES: Range<u64> = 0x2aaa_9555_4000..0x2aaa_ff00_0000;

/// The `brk` heap of a position-independent executable.
pub const PIE_HEAP: Range<u64> = 0x2bbb_b555_9000..0x2ccc_0000_0000;

/// Other mappings.
pub const MAPPINGS: Range<u64> = 0x3000_c000_0000..0x3f00_0000_0000;

/// The main thread's stack: 8 MiB, as `ulimit -s` usually has it.
pub const STACK: Range<u64> = 0x3fff_ff7f_f000..0x3fff_ffff_f000;

/// Whether the program may map this range without touching the engine or its host.
pub fn is_for_guest(range: &Range<u64>) -> bool {
    let clear_of = |other: &Range<u64>| range.end <= other.start || other.end <= range.start;
    range.start >= 0x1_0000
        && range.end <= STACK.end
        && clear_of(&ENGINE_DATA)
        && clear_of(&CODE_CACHES)
        && clear_of(&crate::tool::SHADOW)
}

pub const fn page_down(address: u64) -> u64 {
    address & !(PAGE - 1)
}

/// Saturates, so that an absurd size stays absurd.
pub const fn page_up(address: u64) -> u64 {
    page_down(address.saturating_add(PAGE - 1))
}
