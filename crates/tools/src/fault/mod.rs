//! Makes one call fail. The same tool serves the search for faults and their replay, so both count calls alike.

mod job;
mod survey;

use std::num::NonZeroU64;

use probity_binary::{Binary, SymbolKind};
use probity_coverage::{Call, Fault};
use probity_engine::iced_x86::Mnemonic;
use probity_engine::tool::{Block, Guest, HeapFunction, Tool};
use probity_model::gpr::{RAX, RDI};
use probity_model::{Cpu, GuestAddress, LoadedModule};
use rustc_hash::FxHashMap;

use crate::check::IMPOSSIBLE_SIZE;
pub use job::{FaultJob, exec_with_fault};
pub use survey::{CallSite, FaultSurvey};

// Any other tag is an index in `HeapFunction::ALL`.
const ENTRY: u64 = u64::MAX;
const SYSTEM_CALL: u64 = u64::MAX - 1;
const SYSTEM_CALL_BYTES: u64 = 2;

/// The tool. Without a fault it only counts.
#[derive(Default)]
pub struct Injector {
    fault: Option<Fault>,
    /// By kind. There are none before the entry point, as the dynamic linker's calls depend on the machine.
    counts: Option<[u64; 4]>,
    /// The tags of each module's hooked addresses.
    hooks: FxHashMap<usize, FxHashMap<GuestAddress, u64>>,
}

impl Injector {
    /// Counts the call that is about to be made and tells which it is. If it is the fault, it fails.
    fn meet(&mut self, tag: u64, cpu: &mut Cpu) -> Option<Fault> {
        if tag == ENTRY {
            self.counts = Some([0; 4]);
            return None;
        }
        let size = HeapFunction::ALL.get(tag as usize).map(|(_, function)| function.size_register());
        let (call, register, failing) = match size {
            // A null result is no failure here, and `realloc` frees.
            Some(size) if cpu.gpr[size] == 0 => return None,
            Some(size) => (Call::Malloc, size, IMPOSSIBLE_SIZE),
            None => system_call(cpu).map(|(call, error)| (call, RAX, -i64::from(error) as u64))?,
        };
        let count = &mut self.counts.as_mut()?[call as usize];
        *count += 1;
        let this = Fault { call, number: NonZeroU64::new(*count)? };
        if self.fault == Some(this) {
            cpu.gpr[register] = failing;
            cpu.rip += if tag == SYSTEM_CALL { SYSTEM_CALL_BYTES } else { 0 };
        }
        Some(this)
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
    let mut hooks = FxHashMap::from_iter((index == 0).then(|| (module.to_guest(binary.entry()), ENTRY)));
    for (tag, (name, _)) in (0..).zip(HeapFunction::ALL).filter(|(_, (_, it))| *it != HeapFunction::UsableSize) {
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
        self.meet(tag, guest.cpu_mut());
    }

    fn forked(&mut self) {
        self.fault = None;
    }
}
