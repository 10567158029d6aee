//! The tables through which indirect jumps and returns find their targets.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use probity_model::{GuestAddress, Probe};
use rustc_hash::{FxHashMap, FxHashSet};

use super::assembler::{Assembler, CacheAddress, Hole};
use super::translate::{Extent, Translator};
use super::{Cache, Program, Watch, liveness};

const SLOTS: usize = 1 << 16;
pub const TABLE_SIZE: u32 = 8 * SLOTS as u32;

/// The two kinds of indirect transfer. Each has its own table, as only a jump's arrival is coverage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    Jump,
    Return,
}

#[derive(Clone, Copy)]
pub struct Landing {
    pub code: CacheAddress,
    /// Its jump to the next landing with the same low 16 bits.
    pub next: Hole,
    pub counter: Option<u32>,
}

pub struct Landings {
    pub table: u32,
    /// Leaves for the engine.
    pub miss: CacheAddress,
    listed: FxHashMap<u64, Landing>,
    /// The landing after each call. It joins the table at the first return, which keeps the chains short.
    pub prepared: FxHashMap<u64, Landing>,
}

impl Landings {
    pub fn new(table: u32) -> Self {
        Self { table, miss: CacheAddress(0), listed: FxHashMap::default(), prepared: FxHashMap::default() }
    }

    fn slots(&self) -> &[AtomicU64] {
        // SAFETY: this part of the engine's data is this table's alone.
        unsafe { std::slice::from_raw_parts(self.table as *const AtomicU64, SLOTS) }
    }

    pub fn open(&mut self, miss: CacheAddress) {
        self.miss = miss;
        self.slots().iter().for_each(|slot| slot.store(miss.0, Ordering::Relaxed));
    }

    fn chain(&self, target: u64, landing: &Landing, assembler: &mut Assembler) {
        let slot = &self.slots()[target as usize % SLOTS];
        assembler.point(landing.next, CacheAddress(slot.load(Ordering::Relaxed)));
        slot.store(landing.code.0, Ordering::Release);
    }

    pub fn forget(&mut self, changed: &Range<u64>, assembler: &mut Assembler) {
        self.prepared.retain(|target, _| !changed.contains(target));
        let gone = self.listed.extract_if(|target, _| changed.contains(target));
        let broken: FxHashSet<usize> = gone.map(|(target, _)| target as usize % SLOTS).collect();
        broken.iter().for_each(|&slot| self.slots()[slot].store(self.miss.0, Ordering::Relaxed));
        for (&target, landing) in self.listed.iter().filter(|(target, _)| broken.contains(&(**target as usize % SLOTS)))
        {
            self.chain(target, landing, assembler);
        }
    }
}

impl Cache {
    /// Counts an indirect transfer that left for the engine, and gives its target a landing.
    pub(super) fn land(&mut self, lookup: Lookup, target: u64, program: &mut Program) {
        let landing = match self.landings[lookup as usize].listed.get(&target) {
            Some(&landing) => landing,
            None if program.regions.code(target, 1).is_empty() => return,
            None => {
                self.make_room();
                let prepared = self.landings[lookup as usize].prepared.remove(&target);
                let landing = prepared.unwrap_or_else(|| self.new_landing(lookup, target, program));
                let landings = &mut self.landings[lookup as usize];
                landings.chain(target, &landing, &mut self.assembler);
                landings.listed.insert(target, landing);
                landing
            }
        };
        if let Some(counter) = landing.counter {
            self.counters.hit(counter);
        }
    }

    fn new_landing(&mut self, lookup: Lookup, target: u64, program: &mut Program) -> Landing {
        let counted =
            lookup == Lookup::Jump && self.settings.watch == Watch::Edges && program.modules.is_under_test(target);
        let counter = counted.then(|| self.counters.address(Probe::Entry(GuestAddress(target)))).flatten();
        let landing = Landing { code: self.assembler.here(), next: self.assembler.landing(target), counter };
        if let Some(counter) = counter {
            self.assembler.count(counter, liveness::flags_are_dead(program.regions, target));
        }
        // A target that is not translated yet follows right here.
        match self.entries.get(&target) {
            Some(&entry) => self.assembler.jump_to(entry),
            None => drop(Translator::new(self, program, Extent::Trace).translate(target)),
        }
        landing
    }
}
