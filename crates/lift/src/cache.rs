//! Lifted blocks by address.

use probity_model::GuestAddress;
use rustc_hash::FxHashMap;

use crate::Block;

/// Bytes of code fetched for one block. A longer run of instructions becomes several blocks.
const WINDOW: usize = 256;

/// Lifts each block once.
#[derive(Debug, Default)]
pub struct BlockCache {
    blocks: FxHashMap<GuestAddress, Block>,
}

impl BlockCache {
    /// The block at an address. For a new one, `fetch` copies the code there into a buffer and says how many bytes it
    /// could; with too few for an instruction, the block asks for a native step.
    #[inline]
    pub fn get(&mut self, address: GuestAddress, fetch: impl FnOnce(&mut [u8]) -> usize) -> &Block {
        self.blocks.entry(address).or_insert_with(|| {
            let mut code = [0; WINDOW];
            let length = fetch(&mut code).min(WINDOW);
            Block::lift(&code[..length], address)
        })
    }

    /// Forgets every block.
    pub fn clear(&mut self) {
        self.blocks.clear();
    }
}
