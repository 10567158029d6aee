//! Brings the blocks that a sealed program makes before its snapshot under the check.
//!
//! Plain runs start from the same snapshot, so the real allocator must make those blocks. This tool only looks on. In a
//! checked run the real allocator never runs again, which leaves its headers and padding free to serve as margins.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use probity_engine::tool::HeapFunction::{PosixMemalign, Realloc, UsableSize};
use probity_engine::tool::{Block, Guest, Point, Shadow, Tool};
use probity_model::GuestAddress;
use probity_model::gpr::{RAX, RDI, RSP};
use rustc_hash::FxHashMap;

use super::HeapCheck;
use super::allocation::Allocator;
use super::heap::{self, Family, Heap};
use super::library::{Hook, Library};
use super::stacks::{StackId, Stacks, USUAL_FRAMES};

/// The seal refuses a larger mapping.
const LARGEST_BLOCK: u64 = 16 << 30;
/// The tag of the `ret` to which an observed call returns first.
const RETURNED: u64 = u64::MAX;

struct Call {
    allocator: Allocator,
    first_argument: u64,
    size: u64,
    family: Family,
    stack: StackId,
    /// The stack pointer when it has returned.
    rsp: u64,
}

/// Watches a program from its first instruction to its snapshot.
pub struct Startup {
    library: Library,
    stacks: Stacks,
    sites: Vec<(Allocator, GuestAddress)>,
    /// By thread.
    calls: FxHashMap<u64, Call>,
    /// For each thread that is in a C++ operator, which one. The operator calls `malloc` next.
    operators: FxHashMap<u64, Family>,
    blocks: BTreeMap<u64, heap::Block>,
    has_allocated: bool,
    may_have_erred: bool,
}

impl Default for Startup {
    fn default() -> Self {
        let (library, stacks) = (Library::default(), Stacks::new(2 * USUAL_FRAMES));
        let (sites, calls, operators, blocks, has_allocated, may_have_erred) = Default::default();
        Self { library, stacks, sites, calls, operators, blocks, has_allocated, may_have_erred }
    }
}

impl Startup {
    /// The blocks that are live, in order.
    pub fn blocks(&self) -> impl Iterator<Item = Range<GuestAddress>> {
        self.blocks.values().map(|block| heap::addresses(block.start..block.end()))
    }

    /// Whether code under test has run since the first allocation. Only [`Self::own_check`] can tell if it did wrong.
    pub fn may_have_erred(&self) -> bool {
        self.may_have_erred
    }

    /// A check that watches the way to the snapshot in place of this tool.
    pub fn own_check() -> io::Result<HeapCheck> {
        Self::default().into_check()
    }

    /// The check for runs from the snapshot.
    pub fn into_check(self) -> io::Result<HeapCheck> {
        let heap = Heap::new(Shadow::new()?, self.blocks.into_values().collect(), LARGEST_BLOCK);
        Ok(HeapCheck::new(heap, self.library, self.stacks, true))
    }

    /// Puts another return address on the stack, which stays aligned.
    fn enter(&mut self, allocator: Allocator, way_out: GuestAddress, guest: &mut dyn Guest) {
        let (first_argument, rsp, (size, _)) =
            (guest.cpu().gpr[RDI], guest.cpu().gpr[RSP], allocator.request(guest.cpu()));
        self.has_allocated = true;
        if let Allocator::New { family, .. } = allocator {
            // `new[]` goes on to `new`.
            self.operators.entry(guest.thread()).or_insert(family);
        } else if matches!(allocator, Allocator::Free(_)) {
            self.blocks.remove(&first_argument);
        } else if allocator != Allocator::C(UsableSize) && !self.calls.contains_key(&guest.thread()) {
            let (stack, family) =
                (self.stacks.take(guest), self.operators.remove(&guest.thread()).unwrap_or(Family::Malloc));
            if guest.write(GuestAddress(rsp.wrapping_sub(16)), &way_out.0.to_le_bytes()).is_ok() {
                guest.cpu_mut().gpr[RSP] -= 16;
                self.calls
                    .insert(guest.thread(), Call { allocator, first_argument, size, family, stack, rsp: rsp - 8 });
            }
        }
    }

    fn leave(&mut self, guest: &mut dyn Guest) {
        let (thread, result) = (guest.thread(), guest.cpu().gpr[RAX]);
        // The `ret` may also be one of the function's own.
        if self.calls.get(&thread).is_none_or(|call| call.rsp != guest.cpu().gpr[RSP]) {
            return;
        }
        let Some(Call { allocator, first_argument, size, family, stack, .. }) = self.calls.remove(&thread) else {
            return;
        };
        guest.cpu_mut().gpr[RSP] += 8;
        let start = match allocator {
            Allocator::C(PosixMemalign) => guest.word(first_argument).filter(|_| result as u32 == 0).unwrap_or(0),
            _ => result,
        };
        if allocator == Allocator::C(Realloc) && (start != 0 || size == 0) {
            self.blocks.remove(&first_argument);
        }
        if start != 0 {
            self.blocks.insert(start, heap::Block::new(start, size, family, stack));
        }
    }
}

impl Tool for Startup {
    fn instrument(&mut self, block: &mut Block) {
        let Some((index, loaded)) = block.module() else { return };
        let (module, start) = (self.library.module(index, loaded), block.range().start);
        if !self.may_have_erred && loaded.is_under_test(start) {
            block.notice(Point::Before(0), 0);
        }
        if module.ways_out.contains(&start) {
            block.call(0, RETURNED);
        } else if let Some(&Hook::Allocator(allocator, way_out)) = module.hooks.get(&start.0) {
            block.call(0, self.sites.len() as u64);
            self.sites.push((allocator, way_out));
        }
    }

    fn reached(&mut self, _: u64) {
        self.may_have_erred |= self.has_allocated;
    }

    fn called(&mut self, tag: u64, guest: &mut dyn Guest) {
        match self.sites.get(tag as usize) {
            Some(&(allocator, way_out)) => self.enter(allocator, way_out, guest),
            None => self.leave(guest),
        }
    }
}
