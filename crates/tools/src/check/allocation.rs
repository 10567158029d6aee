//! The `malloc` family and C++'s operators, carried out on the check's own heap.

use probity_engine::tool::{Guest, HeapFunction};
use probity_model::gpr::{RAX, RDI, RSI};
use probity_model::{Cpu, DefectKind, GuestAddress};

use super::heap::{BlockId, Family, MARGIN, PAGE};
use super::stacks::StackId;
use super::{Action, HeapCheck};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allocator {
    C(HeapFunction),
    New { family: Family, aligned: bool },
    Free(Family),
}

use Allocator::*;
use HeapFunction::*;

/// Those of the C library.
pub fn allocators() -> impl Iterator<Item = (Allocator, &'static str)> {
    HeapFunction::ALL.into_iter().map(|(name, function)| (C(function), name)).chain([(Free(Family::Malloc), "free")])
}

pub const OPERATORS: &[(Allocator, &str)] = &[
    (New { family: Family::New, aligned: false }, "_Znwm _ZnwmRKSt9nothrow_t"),
    (New { family: Family::NewArray, aligned: false }, "_Znam _ZnamRKSt9nothrow_t"),
    (New { family: Family::New, aligned: true }, "_ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t"),
    (New { family: Family::NewArray, aligned: true }, "_ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t"),
    (
        Free(Family::New),
        "_ZdlPv _ZdlPvm _ZdlPvRKSt9nothrow_t _ZdlPvSt11align_val_t _ZdlPvmSt11align_val_t \
         _ZdlPvSt11align_val_tRKSt9nothrow_t",
    ),
    (
        Free(Family::NewArray),
        "_ZdaPv _ZdaPvm _ZdaPvRKSt9nothrow_t _ZdaPvSt11align_val_t _ZdaPvmSt11align_val_t \
         _ZdaPvSt11align_val_tRKSt9nothrow_t",
    ),
];

/// Asked for this much, a real allocator fails in its own way and sets `errno`. Rounding it up does not wrap around.
pub const IMPOSSIBLE_SIZE: u64 = 1 << 63;
const EINVAL: u64 = 22;
static ZEROS: [u8; PAGE as usize] = [0; PAGE as usize];

impl Allocator {
    pub fn is_operator(self) -> bool {
        matches!(self, New { .. } | Free(Family::New | Family::NewArray))
    }

    /// The register that holds the size, or its last factor.
    fn size_register(self) -> usize {
        if let C(function) = self { function.size_register() } else { RDI }
    }

    /// The size and the alignment that a call asks for.
    pub fn request(self, cpu: &Cpu) -> (u64, u64) {
        let (size, alignment) = match self {
            C(function) => function.request(&cpu.gpr),
            New { aligned: true, .. } => (cpu.gpr[RDI], cpu.gpr[RSI]),
            _ => (cpu.gpr[RDI], 0),
        };
        (size, alignment.clamp(MARGIN, IMPOSSIBLE_SIZE).next_power_of_two())
    }
}

impl Family {
    /// The names of the functions that allocate and release.
    fn names(self) -> [&'static str; 2] {
        match self {
            Self::New => ["new", "delete"],
            Self::NewArray => ["new[]", "delete[]"],
            Self::Malloc => ["malloc", "free"],
        }
    }
}

impl HeapCheck {
    /// With `rip` at the function's first instruction.
    pub(super) fn replace(&mut self, allocator: Allocator, way_out: GuestAddress, guest: &mut dyn Guest) {
        if allocator.is_operator() && !self.library.has_standard_operators(guest.modules()) {
            return;
        }
        let result = self.carry_out(allocator, guest);
        let cpu = guest.cpu_mut();
        match result {
            Some(result) => (cpu.gpr[RAX], cpu.rip) = (result, way_out.0),
            // The real function is left to fail, as it knows how: by `errno`, a handler or an exception.
            None => cpu.gpr[allocator.size_register()] = IMPOSSIBLE_SIZE,
        }
        if result.is_none() && allocator == C(Realloc) {
            cpu.gpr[RDI] = 0;
        }
    }

    fn carry_out(&mut self, allocator: Allocator, guest: &mut dyn Guest) -> Option<u64> {
        let (first, second, request) = (guest.cpu().gpr[RDI], guest.cpu().gpr[RSI], allocator.request(guest.cpu()));
        match allocator {
            Free(_) if first == 0 => return Some(0),
            C(UsableSize) => return Some(self.live_block(first).map_or(0, |id| self.heap.block(id).size)),
            C(PosixMemalign) if second < 8 || !second.is_power_of_two() => return Some(EINVAL),
            _ => self.has_allocated = true,
        }
        let stack = self.stacks.take(guest);
        let family = match allocator {
            Free(family) => {
                if let Some(id) = self.block_to_free(first, family, guest) {
                    self.heap.free(guest, id, stack);
                }
                return Some(0);
            }
            C(Realloc) if first != 0 => return self.reallocate(first, second, stack, guest),
            New { family, .. } => family,
            _ => Family::Malloc,
        };
        let (start, is_zero) = self.heap.allocate(guest, request, family, stack)?;
        if allocator == C(Calloc) && !is_zero {
            for offset in (0..request.0).step_by(ZEROS.len()) {
                guest.write(GuestAddress(start + offset), &ZEROS[..(request.0 - offset).min(PAGE) as usize]).ok()?;
            }
        } else if allocator == C(PosixMemalign) {
            return guest.write(GuestAddress(first), &start.to_le_bytes()).ok().map(|()| 0);
        }
        Some(start)
    }

    fn reallocate(&mut self, old: u64, size: u64, stack: StackId, guest: &mut dyn Guest) -> Option<u64> {
        let id = self.block_to_free(old, Family::Malloc, guest)?;
        if self.heap.grow(id, size, stack) {
            return Some(old);
        }
        let new = if size == 0 { 0 } else { self.heap.allocate(guest, (size, MARGIN), Family::Malloc, stack)?.0 };
        let kept = size.min(self.heap.block(id).size);
        for offset in (0..kept).step_by(self.buffer.len()) {
            let length = self.buffer.len().min((kept - offset) as usize);
            guest.read(GuestAddress(old + offset), &mut self.buffer[..length]).ok()?;
            guest.write(GuestAddress(new + offset), &self.buffer[..length]).ok()?;
        }
        self.heap.free(guest, id, stack);
        Some(new)
    }

    pub(super) fn live_block(&mut self, start: u64) -> Option<BlockId> {
        let id = self.heap.find(start)?;
        let block = self.heap.block(id);
        (block.start == start && block.freed.is_none()).then_some(id)
    }

    /// Reports whatever is wrong with this release.
    fn block_to_free(&mut self, address: u64, family: Family, guest: &dyn Guest) -> Option<BlockId> {
        let [_, release] = family.names();
        let Some(id) = self.live_block(address) else {
            let block = self.heap.nearest(address);
            let is_again = block.is_some_and(|block| block.start == address);
            let kind = if is_again { DefectKind::DoubleFree } else { DefectKind::InvalidFree };
            self.report(kind, Action::Free, address, block, guest, || format!("{release} of an address"));
            return None;
        };
        let block = *self.heap.block(id);
        if family != block.family && self.library.has_standard_operators(guest.modules()) {
            let describe = || format!("{release} of what {} gave,", block.family.names()[0]);
            self.report(DefectKind::MismatchedFree, Action::Free, address, Some(block), guest, describe);
        }
        Some(id)
    }
}
