//! What `profile` and `cache` share: a counter for each block, and reports of counts by instruction.

mod blocks;
mod costs;
#[allow(unsafe_code)]
mod draft;
mod valgrind;

pub use blocks::{Blocks, Counted, Rescued, Stretch, is_fault, is_repeated};
pub use costs::{Costs, Counts, Row, Tally};
pub use valgrind::{Call, write_cachegrind, write_callgrind};
