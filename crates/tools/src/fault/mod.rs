//! Makes one call fail. The same tool serves the search for faults, the heap check and the replay, so all count calls
//! alike.

mod job;
mod survey;

use std::num::NonZeroU64;

use probity_binary::{Binary, SymbolKind, Walker};
use probity_coverage::{Call, Fault};
use probity_engine::iced_x86::Mnemonic;
use probity_engine::tool::{Block, Guest, HeapFunction, Tool};
use probity_model::gpr::{RAX, RDI, RSP};
use probity_model::{Cpu, GuestAddress, LoadedModule};
use rustc_hash::FxHashMap;

use crate::check::IMPOSSIBLE_SIZE;
pub use job::{FaultJob, exec_with_fault};
pub use survey::{CallSite, FaultSurvey};

// Tags are high, so that another tool can have the low ones. Those of `HeapFunction::ALL` come first.
const FIRST_TAG: u64 = 1 << 63;
const ENTRY: u64 = u64::MAX;
const SYSTEM_CALL: u64 = u64::MAX - 1;
const START_COUNTING: u64 = u64::MAX - 2;
const SYSTEM_CALL_BYTES: u64 = 2;
/// The most stack that lies between an allocator's caller and another allocator to which it passes the request.
const ALLOCATOR_FRAMES: u64 = 256;
/// The most calls that do, with both allocators.
const ALLOCATOR_DEPTH: usize = 8;

/// A call of an allocator.
#[derive(Clone, Copy)]
struct Allocation {
    function: HeapFunction,
    size: u64,
    rsp: u64,
    return_address: Option<u64>,
}

impl Allocation {
    /// Whether this call is still under way, and has handed its request on, as `realloc` of null does to `malloc`.
    fn makes(&self, later: &Self, guest: &dyn Guest, walker: &mut Walker) -> bool {
        ![HeapFunction::Malloc, later.function].contains(&self.function)
            && [self.size, IMPOSSIBLE_SIZE].contains(&later.size)
            && self.rsp.wrapping_sub(later.rsp) <= ALLOCATOR_FRAMES
            && guest.word(self.rsp) == self.return_address
            && (self.rsp == later.rsp || self.has_frame(guest, walker))
    }

    /// A return address may outlast its call, in a later function's uninitialised local. Where the allocator has no
    /// unwind tables, that cannot be told.
    fn has_frame(&self, guest: &dyn Guest, walker: &mut Walker) -> bool {
        let mut stack = [GuestAddress(0); ALLOCATOR_DEPTH];
        let depth = walker.walk(guest.cpu(), guest.modules(), |address| guest.word(address), &mut stack);
        depth == 1 || stack[..depth].iter().any(|call| Some(call.0 + 1) == self.return_address)
    }
}

/// The tool. Without a fault it only counts.
#[derive(Default)]
pub struct Injector {
    fault: Option<Fault>,
    /// By kind. There are none while the dynamic linker or the C library starts, as their calls depend on the machine.
    counts: Option<[u64; 4]>,
    /// The tags of each module's hooked addresses.
    hooks: FxHashMap<usize, FxHashMap<GuestAddress, u64>>,
    /// Each thread's last one that counted.
    allocations: FxHashMap<u64, Allocation>,
    walker: Walker,
}

impl Injector {
    /// Sets the fault for the next run from the entry point.
    pub(crate) fn aim(&mut self, fault: Option<Fault>) {
        self.fault = fault.map(Fault::bare);
    }

    pub(crate) fn owns(tag: u64) -> bool {
        tag >= FIRST_TAG
    }

    pub(crate) fn fails_next(&self, call: Call) -> bool {
        self.fault.is_some() && self.next(call) == self.fault
    }

    fn next(&self, call: Call) -> Option<Fault> {
        Some(Fault { call, number: NonZeroU64::new(self.counts?[call as usize] + 1)?, origin: None })
    }

    /// Counts a call, and tells which it is.
    pub(crate) fn count(&mut self, call: Call) -> Option<Fault> {
        let this = self.next(call)?;
        self.counts.as_mut()?[call as usize] = this.number.get();
        Some(this)
    }

    /// Counts the call that is about to be made and tells which it is. If it is the fault, it fails.
    fn meet(&mut self, tag: u64, guest: &mut dyn Guest) -> Option<Fault> {
        if tag == ENTRY || tag == START_COUNTING {
            self.counts = (tag == START_COUNTING).then_some([0; 4]);
            self.allocations.clear();
            return None;
        }
        let (call, register, failing) = match HeapFunction::ALL.get((tag - FIRST_TAG) as usize) {
            Some(&(_, function)) if !self.is_request(function, guest) => return None,
            Some((_, function)) => (Call::Malloc, function.size_register(), IMPOSSIBLE_SIZE),
            None => system_call(guest.cpu()).map(|(call, error)| (call, RAX, -i64::from(error) as u64))?,
        };
        let this = self.count(call)?;
        if self.fault == Some(this) {
            let cpu = guest.cpu_mut();
            cpu.gpr[register] = failing;
            cpu.rip += if tag == SYSTEM_CALL { SYSTEM_CALL_BYTES } else { 0 };
        }
        Some(this)
    }

    /// Whether the call asks for memory anew. Which allocators call others depends on the C library, and under the heap
    /// check none does.
    fn is_request(&mut self, function: HeapFunction, guest: &dyn Guest) -> bool {
        let (gpr, thread) = (&guest.cpu().gpr, guest.thread());
        let (size, _) = function.request(gpr);
        let this = Allocation { function, size, rsp: gpr[RSP], return_address: guest.word(gpr[RSP]) };
        let last = self.allocations.get(&thread);
        // For no bytes, a null result is no failure, and `realloc` frees.
        let is_new = size != 0 && !last.is_some_and(|last| last.makes(&this, guest, &mut self.walker));
        self.allocations.extend(is_new.then_some((thread, this)));
        is_new
    }
}

/// The kind of the system call in the registers, and the error with which it fails.
fn system_call(cpu: &Cpu) -> Option<(Call, i32)> {
    match cpu.gpr[RAX] as i64 {
        libc::SYS_read | libc::SYS_pread64 | libc::SYS_readv | libc::SYS_preadv => Some((Call::Read, libc::EIO)),
        libc::SYS_write | libc::SYS_pwrite64 | libc::SYS_writev | libc::SYS_pwritev => {
            (cpu.gpr[RDI] as i32 != libc::STDERR_FILENO).then_some((Call::Write, libc::ENOSPC))
        }
        libc::SYS_open | libc::SYS_openat | libc::SYS_creat => Some((Call::Open, libc::EACCES)),
        _ => None,
    }
}

fn find_hooks(index: usize, module: &LoadedModule) -> FxHashMap<GuestAddress, u64> {
    let Ok(binary) = Binary::open(&module.path) else { return FxHashMap::default() };
    let mut hooks = FxHashMap::default();
    if index == 0 {
        // A C library that is linked in starts after the entry point, and calls `_init` when it is ready.
        let function = |name| binary.symbols_named(name).find(|symbol| symbol.kind == SymbolKind::Function);
        let ready = function("__libc_start_main").and(function("_init")).map_or(binary.entry(), |init| init.address);
        hooks.insert(module.to_guest(binary.entry()), ENTRY);
        hooks.insert(module.to_guest(ready), START_COUNTING);
    }
    for (tag, (name, _)) in (FIRST_TAG..).zip(HeapFunction::ALL).filter(|(_, (_, it))| *it != HeapFunction::UsableSize)
    {
        let functions = binary.symbols_named(name).filter(|symbol| symbol.kind == SymbolKind::Function);
        hooks.extend(functions.map(|symbol| (module.to_guest(symbol.address), tag)));
    }
    hooks
}

impl Tool for Injector {
    fn instrument(&mut self, block: &mut Block) {
        if let Some((index, module)) = block.module()
            && let Some(&tag) =
                self.hooks.entry(index).or_insert_with(|| find_hooks(index, module)).get(&block.range().start)
        {
            block.call(0, tag);
        }
        if block.last().mnemonic() == Mnemonic::Syscall {
            block.call(block.instructions().len() - 1, SYSTEM_CALL);
        }
    }

    fn called(&mut self, tag: u64, guest: &mut dyn Guest) {
        self.meet(tag, guest);
    }

    fn forked(&mut self) {
        self.fault = None;
    }
}
