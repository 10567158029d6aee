//! A code cache: copies of the program's code with probes added, linked to each other.
//!
//! No state is carried from one instruction to the next, so every translated instruction is an entry, and nothing
//! is translated twice. An indirect jump or a return looks its target up in a table of *landings*; each landing
//! checks that it is the one meant and otherwise passes on to the next, and the last leaves for the engine.

mod assembler;
mod liveness;
mod probes;
mod relocate;
mod translate;

use std::ops::Range;

use iced_x86::{Instruction, Register};
use probity_model::{GuestAddress, Probe};
use rustc_hash::FxHashMap;

use crate::layout::{CODE_CACHES, ENGINE_DATA};
use crate::memory::Memory;
use crate::modules::Modules;
pub use assembler::CacheAddress;
use assembler::{Assembler, Hole};
pub use probes::{COMPARE_LOG, Counters};
use translate::{Extent, Translator};

/// Which probes a run carries. Each has its own code cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// Counts branches, selects and entries. This is the one for searching.
    Edges,
    /// Logs the operands of comparisons and calls.
    Compares,
    /// Marks blocks and branches, for the coverage report.
    Blocks,
    /// No probes.
    Nothing,
}

impl Watch {
    pub(crate) const ALL: [Self; 4] = [Self::Edges, Self::Compares, Self::Blocks, Self::Nothing];
}

const CODE_SIZE: u64 = (CODE_CACHES.end - CODE_CACHES.start) / Watch::ALL.len() as u64;
/// More than any one trace needs.
const TRACE_ROOM: u64 = 256 << 10;
const TABLE_SLOTS: usize = 1 << 16;
const TABLE_SIZE: u32 = 8 * TABLE_SLOTS as u32;
/// Each cache's share of the engine's data: two tables, then its counters.
const DATA_SIZE: u32 = 12 << 20;
const FIRST_DATA: u32 = COMPARE_LOG.end;
const _: () = assert!(FIRST_DATA as u64 + Watch::ALL.len() as u64 * DATA_SIZE as u64 <= ENGINE_DATA.end);

/// The two kinds of indirect transfer. Each has its own table, as only a jump's arrival is coverage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    Jump,
    Return,
}

/// Why translated code left for the engine.
#[derive(Clone, Copy, Debug)]
pub enum Exit {
    /// For a direct target that is not linked yet, or because the fuel ran out on the way to it.
    Direct { target: u64, link: Option<Hole> },
    /// For the target in `rax`; `rax` and `rcx` are spilled.
    Indirect(Lookup),
    /// For an instruction that the engine carries out.
    Emulate(Instruction),
    /// To have a call's arguments logged.
    Arguments { site: u64, resume: CacheAddress },
}

/// Which of the program's registers lie in spill slots at a faulting instruction.
#[derive(Clone, Copy, Debug)]
pub enum Spilled {
    None,
    /// `rax` and `rcx`.
    Pair,
    Other(Register),
}

/// From here on, the cache's code belongs to this instruction of the program.
#[derive(Clone, Copy)]
pub struct Origin {
    start: CacheAddress,
    pub instruction: u64,
    pub spilled: Spilled,
}

/// What the translator reads and tells.
pub struct Program<'a> {
    pub memory: &'a Memory,
    pub modules: &'a Modules,
    /// The XSAVE components that translated instructions use.
    pub extended_mask: &'a mut u32,
}

pub struct Cache {
    watch: Watch,
    area: Range<u64>,
    data: u32,
    assembler: Assembler,
    misses: [CacheAddress; 2],
    entries: FxHashMap<u64, CacheAddress>,
    /// The landing after each call, and its hole for the next in line. It joins a table at the first return.
    return_landings: FxHashMap<u64, (CacheAddress, Hole)>,
    landed: [FxHashMap<u64, Option<u32>>; 2],
    /// Unlinked translations, with the bytes that they were made from.
    detached: FxHashMap<(u64, Extent), (CacheAddress, Box<[u8]>)>,
    exits: Vec<Exit>,
    origins: Vec<Origin>,
    pub counters: Counters,
}

impl Cache {
    /// The code area and the engine's data must be mapped, and stay so.
    pub fn new(watch: Watch) -> Self {
        let start = CODE_CACHES.start + watch as u64 * CODE_SIZE;
        let data = FIRST_DATA + watch as u32 * DATA_SIZE;
        Self {
            watch,
            area: start..start + CODE_SIZE,
            data,
            assembler: Assembler::new(start),
            misses: [CacheAddress(0); 2],
            entries: FxHashMap::default(),
            return_landings: FxHashMap::default(),
            landed: Default::default(),
            detached: FxHashMap::default(),
            exits: Vec::new(),
            origins: Vec::new(),
            counters: Counters::new(data + 2 * TABLE_SIZE..data + DATA_SIZE),
        }
    }

    /// Forgets every translation. Counters keep their meaning.
    pub fn flush(&mut self) {
        let counters = std::mem::replace(&mut self.counters, Counters::new(0..0));
        *self = Self { counters, ..Self::new(self.watch) };
    }

    /// Readies the cache for a translation. False if it starts afresh, so that old holes are gone.
    fn make_room(&mut self) -> bool {
        if self.assembler.here().0 + TRACE_ROOM > self.area.end {
            self.flush();
        }
        if !self.exits.is_empty() {
            return true;
        }
        for lookup in [Lookup::Jump, Lookup::Return] {
            let miss = self.exit_stub(Exit::Indirect(lookup));
            self.misses[lookup as usize] = miss;
            self.table(lookup).fill(miss.0);
        }
        false
    }

    fn table_address(&self, lookup: Lookup) -> u32 {
        self.data + lookup as u32 * TABLE_SIZE
    }

    fn table(&mut self, lookup: Lookup) -> &mut [u64] {
        // SAFETY: this part of the engine's data is this cache's alone, and no translated code is running.
        unsafe { std::slice::from_raw_parts_mut(self.table_address(lookup) as *mut u64, TABLE_SLOTS) }
    }

    fn exit_stub(&mut self, exit: Exit) -> CacheAddress {
        let stub = self.assembler.here();
        self.assembler.leave(self.exits.len() as u32);
        self.exits.push(exit);
        stub
    }

    pub fn exit(&self, number: u32) -> Exit {
        self.exits[number as usize]
    }

    pub fn origin(&self, at: CacheAddress) -> Origin {
        self.origins[self.origins.partition_point(|origin| origin.start <= at).saturating_sub(1)]
    }

    /// The code to run for the address, or `None` if the program may not execute there.
    pub fn entry(&mut self, address: u64, program: Program) -> Option<CacheAddress> {
        if let Some(&entry) = self.entries.get(&address) {
            return Some(entry);
        }
        if !program.memory.is_fixed_code(address) {
            return self.detached(address, Extent::Block, program);
        }
        self.make_room();
        Some(Translator::new(self, program, Extent::Trace).translate(address).0)
    }

    /// Code that runs one instruction and leaves.
    pub fn single_step(&mut self, address: u64, program: Program) -> Option<CacheAddress> {
        self.detached(address, Extent::Instruction, program)
    }

    /// Generated code may change at any time, so it is never linked, and is compared before each use.
    fn detached(&mut self, address: u64, extent: Extent, program: Program) -> Option<CacheAddress> {
        let memory = program.memory;
        if let Some((entry, bytes)) = self.detached.get(&(address, extent))
            && memory.available(address, bytes.len(), libc::PROT_EXEC) == &bytes[..]
        {
            return Some(*entry);
        }
        memory.available(address, 1, libc::PROT_EXEC).first()?;
        self.make_room();
        let (entry, end) = Translator::new(self, program, extent).translate(address);
        let bytes = memory.available(address, (end - address) as usize, libc::PROT_EXEC);
        self.detached.insert((address, extent), (entry, bytes.into()));
        Some(entry)
    }

    /// Makes a direct jump that left for the engine go straight to its target from now on.
    pub fn link(&mut self, hole: Hole, target: u64, program: Program) {
        if self.make_room()
            && program.memory.is_fixed_code(target)
            && let Some(entry) = self.entry(target, program)
        {
            self.assembler.point(hole, entry);
        }
    }

    /// Counts an indirect transfer that left for the engine, and gives its target a landing.
    pub fn land(&mut self, lookup: Lookup, target: u64, program: Program) {
        let counter = match self.landed[lookup as usize].get(&target) {
            Some(&counter) => counter,
            None if program.memory.is_fixed_code(target) => self.add_landing(lookup, target, program),
            None => None,
        };
        if let Some(counter) = counter {
            self.counters.hit(counter);
        }
    }

    fn add_landing(&mut self, lookup: Lookup, target: u64, program: Program) -> Option<u32> {
        self.make_room();
        let counted = lookup == Lookup::Jump && self.watch == Watch::Edges && program.modules.is_under_test(target);
        let counter = counted.then(|| self.counters.address(Probe::Entry(GuestAddress(target)))).flatten();
        let after_call = self.return_landings.get(&target).filter(|_| lookup == Lookup::Return).copied();
        let (landing, next) = after_call.unwrap_or_else(|| {
            let landing = (self.assembler.here(), self.assembler.landing(target));
            if let Some(counter) = counter {
                self.assembler.count(counter, liveness::flags_are_dead(program.memory, target));
            }
            // A target that is not translated yet follows right here.
            match self.entries.get(&target) {
                Some(&entry) => {
                    let jump = self.assembler.jump();
                    self.assembler.point(jump, entry);
                }
                None => drop(Translator::new(self, program, Extent::Trace).translate(target)),
            }
            landing
        });
        let first = std::mem::replace(&mut self.table(lookup)[target as usize % TABLE_SLOTS], landing.0);
        self.assembler.point(next, CacheAddress(first));
        self.landed[lookup as usize].insert(target, counter);
        counter
    }
}
