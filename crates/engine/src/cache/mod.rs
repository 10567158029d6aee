//! A code cache: copies of the program's code with probes added, linked to each other.
//!
//! No state is carried from one instruction to the next, so unless whole blocks are being watched, every translated
//! instruction is an entry and nothing is translated twice. Code that is no file's may change at any time, so each block of it first checks that
//! its bytes are still the same.

mod assembler;
mod exits;
mod filtering;
mod labels;
mod landings;
mod liveness;
mod probes;
mod recording;
mod relocate;
mod requests;
mod transfers;
mod translate;

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::layout::ENGINE_DATA;
use crate::memory::Regions;
use crate::modules::Modules;
use crate::tool::Tool;
pub use assembler::CacheAddress;
use assembler::{Assembler, Hole};
pub use exits::Event;
use exits::{Exit, Origin, Stoppable};
use labels::{LABELS_SIZE, Labels};
use landings::{Landings, Lookup, TABLE_SIZE};
pub use probes::{COMPARE_LOG, Counters};
pub use translate::decode_block;
use translate::{Extent, Translator};

/// Which probes a sealed run carries. Each has its own code cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// Counts branches, selects, labels and entries. This is the one for searching.
    Edges,
    /// Logs the operands of comparisons and calls.
    Compares,
    /// Marks blocks and branches, for the coverage report.
    Blocks,
    /// No probes.
    Nothing,
}

/// More than any one trace needs.
const TRACE_ROOM: u64 = 1 << 20;
/// Each cache's share of the engine's data: its tables, its counters and its labels.
const DATA_SIZE: u32 = 10 << 20;
pub const MOST_CACHES: usize = 5;
/// One holds a cache's tables, which are written whole.
const LARGE_PAGE: u32 = 2 << 20;
const _: () = assert!(COMPARE_LOG.end.is_multiple_of(LARGE_PAGE) && DATA_SIZE.is_multiple_of(LARGE_PAGE));
const _: () = assert!(COMPARE_LOG.end as u64 + MOST_CACHES as u64 * DATA_SIZE as u64 <= ENGINE_DATA.end);

/// What the translator reads.
pub struct Program<'a, 't> {
    pub regions: &'a Regions,
    pub modules: &'a Modules,
    /// A cache is always given the same tool, or never one.
    pub tool: Option<&'a mut (dyn Tool + 't)>,
}

#[derive(Clone)]
pub struct Settings {
    pub watch: Watch,
    /// Whether the code burns fuel, and leaves the instructions that tell time and chance to the engine.
    pub sealed: bool,
    /// Whether several threads may be running the code.
    pub threaded: bool,
    /// The writable, executable memory for the code.
    pub area: Range<u64>,
    /// Which share of the engine's data is this cache's.
    pub index: usize,
}

pub struct Cache {
    settings: Settings,
    /// The area holds the program's code, then the exit stubs, which seldom run, and then constants.
    assembler: Assembler,
    stubs: Assembler,
    constants: Assembler,
    limits: [u64; 3],
    entries: FxHashMap<u64, CacheAddress>,
    /// The code for each call. Blocks that overlap share it, since the return table knows one landing for each.
    calls: FxHashMap<u64, CacheAddress>,
    /// Where the calls to each function go.
    callees: FxHashMap<u64, CacheAddress>,
    landings: [Landings; Lookup::ALL.len()],
    /// Code that runs one instruction and leaves, with the bytes that it was made from.
    steps: FxHashMap<u64, (CacheAddress, Box<[u8]>)>,
    exits: Vec<Exit>,
    origins: Vec<Origin>,
    /// In the order of their code.
    stoppable: Vec<Stoppable>,
    /// Whether any code adds to a tool's counter in a way that threads could spoil.
    counts_plainly: bool,
    pub counters: Counters,
    pub labels: Labels,
}

impl Cache {
    /// The code area and the engine's data must be mapped, and stay so.
    pub fn new(settings: Settings) -> Self {
        let data = COMPARE_LOG.end + settings.index as u32 * DATA_SIZE;
        let Range { start, end } = settings.area;
        let limits = [9, 15, 16].map(|sixteenths| start + (end - start) / 16 * sixteenths);
        // Large pages spare the CPU's instruction TLB, and hundreds of page faults. Few programs fill one with stubs.
        crate::host::prefer_large_pages(&(start..limits[0]));
        crate::host::prefer_large_pages(&(data.into()..u64::from(data + LARGE_PAGE)));
        Self {
            assembler: Assembler::new(start),
            stubs: Assembler::new(limits[0]),
            constants: Assembler::new(limits[1]),
            limits,
            callees: FxHashMap::default(),
            settings,
            entries: FxHashMap::default(),
            calls: FxHashMap::default(),
            landings: Lookup::ALL.map(|lookup| Landings::new(lookup, data)),
            steps: FxHashMap::default(),
            exits: Vec::new(),
            origins: Vec::new(),
            stoppable: Vec::new(),
            counts_plainly: false,
            counters: Counters::new(data + Lookup::ALL.len() as u32 * TABLE_SIZE..data + DATA_SIZE - LABELS_SIZE),
            labels: Labels::new(data + DATA_SIZE - LABELS_SIZE..data + DATA_SIZE),
        }
    }

    /// Forgets every translation and reuses the memory, so no thread may be in it. Counters keep their meaning.
    pub fn flush(&mut self) {
        let counters = std::mem::replace(&mut self.counters, Counters::new(0..0));
        *self = Self { counters, ..Self::new(self.settings.clone()) };
    }

    /// Forgets the translations of code that has changed. A thread that is in one runs on until its next return.
    pub fn forget(&mut self, changed: &Range<u64>) {
        self.entries.retain(|address, _| !changed.contains(address));
        self.calls.retain(|address, _| !changed.contains(address));
        self.callees.retain(|address, _| !changed.contains(address));
        for landings in &mut self.landings {
            landings.forget(changed, &mut self.assembler);
        }
    }

    /// Call it before the second thread starts.
    pub fn expect_threads(&mut self) {
        if !std::mem::replace(&mut self.settings.threaded, true) && self.counts_plainly {
            self.forget(&(0..u64::MAX));
        }
    }

    /// Readies the cache for a translation. False if it starts afresh, so that old holes are gone.
    fn make_room(&mut self) -> bool {
        let parts = [&self.assembler, &self.stubs, &self.constants];
        if parts.into_iter().zip(self.limits).any(|(part, limit)| part.here().0 + TRACE_ROOM > limit) {
            assert!(!self.settings.threaded, "the program's threads have run more code than the code cache holds");
            self.flush();
        }
        if !self.exits.is_empty() {
            return true;
        }
        for lookup in Lookup::ALL {
            let miss = self.stubs.here();
            if lookup == Lookup::Return {
                self.stubs.pop_rcx();
            }
            self.exit_stub(Exit::Indirect(lookup));
            self.landings[lookup as usize].open(miss);
        }
        false
    }

    fn exit_stub(&mut self, exit: Exit) -> CacheAddress {
        let stub = self.stubs.here();
        self.stubs.leave(self.exits.len() as u32);
        self.exits.push(exit);
        stub
    }

    /// The same in line.
    fn leave(&mut self, exit: Exit) {
        self.assembler.leave(self.exits.len() as u32);
        self.exits.push(exit);
    }

    fn constant(&mut self, value: u64) -> CacheAddress {
        let place = self.constants.here();
        self.constants.bytes(&value.to_le_bytes());
        place
    }

    pub fn has_entry(&self, address: u64) -> bool {
        self.entries.contains_key(&address)
    }

    /// The code to run for the address, or `None` if the program may not execute there.
    pub fn entry(&mut self, address: u64, program: &mut Program) -> Option<CacheAddress> {
        if let Some(&entry) = self.entries.get(&address) {
            return Some(entry);
        }
        program.regions.code(address, 1).first()?;
        self.make_room();
        Some(Translator::new(self, program, Extent::Trace).translate(address).0)
    }

    /// Code that runs one instruction, with nothing added for a tool, and leaves.
    pub fn single_step(&mut self, address: u64, program: &mut Program) -> Option<CacheAddress> {
        let regions = program.regions;
        if let Some((entry, bytes)) = self.steps.get(&address)
            && regions.code(address, bytes.len()) == &bytes[..]
        {
            return Some(*entry);
        }
        regions.code(address, 1).first()?;
        self.make_room();
        let (entry, end) = Translator::new(self, program, Extent::Instruction).translate(address);
        self.steps.insert(address, (entry, regions.code(address, (end - address) as usize).into()));
        Some(entry)
    }

    /// Makes a direct jump that left for the engine go straight to its target from now on.
    fn link(&mut self, hole: Hole, target: u64, program: &mut Program) {
        if self.make_room()
            && let Some(entry) = self.entry(target, program)
        {
            self.assembler.point(hole, entry);
        }
    }
}
