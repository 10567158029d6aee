//! The interface for tools that watch a program.
//!
//! A tool sees each block of code once, before it first runs, and asks for what it wants to know: counters, records
//! or calls. It never emits machine code. All its methods are called one at a time, even when the program's threads
//! run in parallel; counters, records and checks cost no lock.

mod accesses;
mod block;
mod filter;
mod heap;
mod records;
mod shadow;

use std::ops::Range;
use std::path::Path;

use probity_model::{Cpu, Crash, GuestAddress, LoadedModule};

use crate::memory::BadAccess;
pub use accesses::{Access, accesses};
pub(crate) use accesses::{Operand, operands};
pub use block::{Block, Point};
pub(crate) use block::{Change, NewLine, Request, Requests};
pub(crate) use filter::Latest;
pub use filter::LineFilter;
pub use heap::HeapFunction;
pub(crate) use records::Records;
pub(crate) use shadow::SHADOW;
pub use shadow::Shadow;

/// Watches a program. Every method but [`Tool::instrument`] does nothing unless it is overridden.
#[allow(unused_variables)]
pub trait Tool: Send {
    /// Asks for what the block's runs should tell. Blocks may overlap, one may be shown more than once, and one
    /// that is shown need never run.
    fn instrument(&mut self, block: &mut Block);

    /// The place of a [`Block::notice`] was reached.
    fn reached(&mut self, tag: u64) {}

    /// A thread has left a block with [`Block::watch_stops`] before its last instruction: at a fault, or for a signal
    /// in the middle of a repeat. So many of its bytes ran, with the first byte of an instruction that faulted.
    fn stopped(&mut self, tag: u64, bytes: u64) {}

    /// The instruction of a [`Block::call`] is about to run. Changing `rip` skips the rest of the block.
    fn called(&mut self, tag: u64, guest: &mut dyn Guest) {}

    /// An instruction with [`Block::check_accesses`] is about to touch a byte that the [`Shadow`] forbids.
    fn forbidden(&mut self, tag: u64, address: GuestAddress, access: Access, guest: &mut dyn Guest) {}

    /// The next records of a thread, in order. They come when its buffer is full, before each of its system
    /// calls and signals, and before the end. A block's plain records are never split, though a fault or a skip cuts them short.
    fn recorded(&mut self, thread: u64, records: &[u64]) {}

    /// A system call is about to be made. Its number and arguments are in the registers.
    fn system_call(&mut self, guest: &mut dyn Guest) {}

    /// The seal has just refused a system call that works natively, and nothing before it.
    fn first_refused(&mut self, guest: &mut dyn Guest) {}

    /// A signal's handler is about to start. The registers are still those of the interrupted code.
    fn signalled(&mut self, signal: i32, guest: &mut dyn Guest) {}

    /// A fault, or a signal such as `abort` raises, is about to kill the process. If that came in the handler of a
    /// fault, the crash and the registers are that fault's. A sealed run tells of its crash in its outcome instead.
    fn crashed(&mut self, crash: Crash, guest: &mut dyn Guest) {}

    /// This is the child of a `fork`, with a copy of all that the parent's tool had gathered.
    fn forked(&mut self) {}

    /// The program is about to `exec` a file that cannot be watched, and why: it is a 32-bit or a setuid program.
    fn not_followed(&mut self, program: &Path, reason: &str) {}

    /// The time to write results. No other thread runs. More follows only if an `exec` fails, or if another thread's
    /// `vfork` child is blocked, and so outlives the process in its memory.
    fn end(&mut self, ending: Ending, guest: &mut dyn Guest) {}
}

/// How a process stops being this program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It exits with this status.
    Exit(u8),
    /// This signal kills it.
    Signal(i32),
    /// It becomes another program, which gets a new tool.
    Exec,
}

/// The program, stopped in one thread.
pub trait Guest {
    /// The thread's registers.
    fn cpu(&self) -> &Cpu;

    /// The same, to be changed.
    fn cpu_mut(&mut self) -> &mut Cpu;

    /// The thread's id.
    fn thread(&self) -> u64;

    /// The process's id, which is also that of its main thread.
    fn process(&self) -> u64;

    /// The registers of the other threads, as each last left them with the engine.
    fn other_threads(&self) -> Vec<Cpu>;

    /// Reads as the program would.
    fn read(&self, address: GuestAddress, into: &mut [u8]) -> Result<(), BadAccess>;

    /// The eight bytes at the address, if the program can read them.
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(GuestAddress(address), &mut bytes).ok().map(|()| u64::from_le_bytes(bytes))
    }

    /// Writes as the program would.
    fn write(&mut self, address: GuestAddress, bytes: &[u8]) -> Result<(), BadAccess>;

    /// Every ELF file mapped so far, the executable first. Where two overlap, the later has replaced the earlier.
    fn modules(&self) -> &[LoadedModule];

    /// Where the program may keep data, in order: what it may write, and anonymous memory that it made read-only.
    fn data_memory(&self) -> Vec<Range<GuestAddress>>;

    /// The parts of the range that are worth reading, in order. The rest was never written and holds zeros, or is
    /// not the program's.
    fn touched(&self, range: Range<GuestAddress>) -> Vec<Range<GuestAddress>>;

    /// Maps whole pages of zeros for the program to use.
    fn map(&mut self, size: u64) -> Option<GuestAddress>;

    /// Unmaps whole pages from [`Guest::map`].
    fn unmap(&mut self, range: Range<GuestAddress>);
}

/// A request that needs the tool while the program waits.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Callback {
    Called(u64),
    Forbidden(u64, Access),
}

impl Callback {
    /// With `rip` at the instruction. False if the tool sent the program elsewhere.
    pub(crate) fn make(self, address: u64, tool: &mut dyn Tool, guest: &mut dyn Guest) -> bool {
        let site = guest.cpu().rip;
        match self {
            Self::Called(tag) => tool.called(tag, guest),
            Self::Forbidden(tag, access) => tool.forbidden(tag, GuestAddress(address), access, guest),
        }
        guest.cpu().rip == site
    }
}
