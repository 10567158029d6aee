//! What a program's threads share, and the view of it that a tool gets.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use probity_model::{Cpu, Crash, GuestAddress, LoadedModule};
use rustc_hash::FxHashMap;

use super::exec::Job;
use super::halting::Member;
use super::mappings::Mappings;
use crate::cache::{Cache, Program};
use crate::context::{Context, Fault, Shared};
use crate::crash::Scene;
use crate::memory::BadAccess;
use crate::tool::{Guest, Tool};
use crate::unchecked::Unchecked;

pub struct Process {
    pub job: Job,
    /// The executable, with no link in its path.
    pub program: PathBuf,
    /// Counts the changes to code that was taken never to change.
    pub code_version: AtomicU64,
    /// Held for short times only, and never across a system call that can block. A thread that may be still takes it
    /// through `Thread::engine`.
    pub engine: Mutex<Engine>,
    /// The thread that halts the others, to end the process or to execute another program. It changes only while the
    /// engine is held.
    pub ender: AtomicU64,
    /// Whether the ender has done waiting for the others.
    pub has_halted: AtomicBool,
    /// The threads that have not seen that, and are about to take the engine.
    pub entrants: AtomicUsize,
    /// Tells the ender of changes to the threads.
    pub halting: Condvar,
}

pub struct Engine {
    pub cache: Cache,
    pub mappings: Mappings,
    pub tool: Box<dyn Tool>,
    /// By id.
    pub threads: FxHashMap<u64, Member>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Engine {
    pub fn translator(&mut self) -> (&mut Cache, Program<'_, 'static>) {
        let Mappings { regions, modules, .. } = &self.mappings;
        (&mut self.cache, Program { regions, modules, tool: Some(&mut *self.tool) })
    }

    pub fn classify(&mut self, context: &mut Context, id: u64, fault: &Fault) -> Crash {
        let guest = Stopped { context, id, mappings: &mut self.mappings, threads: &self.threads };
        Scene { guest: &guest, regions: &guest.mappings.regions, stack: guest.mappings.stack_top }.crash(fault)
    }

    pub fn with_guest<T>(
        &mut self,
        context: &mut Context,
        id: u64,
        tell: impl FnOnce(&mut dyn Tool, &mut dyn Guest) -> T,
    ) -> T {
        tell(&mut *self.tool, &mut Stopped { context, id, mappings: &mut self.mappings, threads: &self.threads })
    }
}

struct Stopped<'a> {
    context: &'a mut Context,
    id: u64,
    mappings: &'a mut Mappings,
    threads: &'a FxHashMap<u64, Member>,
}

impl Guest for Stopped<'_> {
    fn cpu(&self) -> &Cpu {
        &self.context.cpu
    }

    fn cpu_mut(&mut self) -> &mut Cpu {
        &mut self.context.cpu
    }

    fn thread(&self) -> u64 {
        self.id
    }

    fn process(&self) -> u64 {
        std::process::id().into()
    }

    fn other_threads(&self) -> Vec<Cpu> {
        let others = self.threads.iter().filter(|(id, _)| **id != self.id);
        // SAFETY: a thread leaves the list before its data goes. It may be writing, but any bits are a valid `Cpu`.
        others.map(|(_, it)| unsafe { (&raw const (*(it.shared as *const Shared)).cpu).read_volatile() }).collect()
    }

    fn read(&self, address: GuestAddress, into: &mut [u8]) -> Result<(), BadAccess> {
        // Unwinding reads word by word, and a string instruction is slow to start.
        if let Ok(word) = <&mut [u8; 8]>::try_from(&mut *into) {
            *word = Unchecked.load(address.0, 8)?.to_le_bytes();
            return Ok(());
        }
        Unchecked.read(address.0, into)
    }

    fn write(&mut self, address: GuestAddress, bytes: &[u8]) -> Result<(), BadAccess> {
        Unchecked.write(address.0, bytes)
    }

    fn modules(&self) -> &[LoadedModule] {
        self.mappings.modules.loaded()
    }

    fn data_memory(&self) -> Vec<Range<GuestAddress>> {
        self.mappings.regions.data()
    }

    fn touched(&self, range: Range<GuestAddress>) -> Vec<Range<GuestAddress>> {
        let touched = super::pages::touched(&self.mappings.regions, &(range.start.0..range.end.0));
        touched.map_or(vec![range], |parts| {
            parts.into_iter().map(|part| GuestAddress(part.start)..GuestAddress(part.end)).collect()
        })
    }

    fn map(&mut self, size: u64) -> Option<GuestAddress> {
        self.mappings.map_anywhere(size).map(GuestAddress)
    }

    fn unmap(&mut self, range: Range<GuestAddress>) {
        self.mappings.unmap(&(range.start.0..range.end.0));
    }
}
