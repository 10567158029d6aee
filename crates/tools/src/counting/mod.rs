//! What `profile` and `cache` share: a counter for each block, and reports of counts by instruction.

mod blocks;
mod costs;
mod valgrind;

pub use blocks::{Blocks, is_fault, is_repeated};
pub use costs::{Costs, Counts, Row, Tally};
pub use valgrind::{Call, write_cachegrind, write_callgrind};
