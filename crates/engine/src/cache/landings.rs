//! The tables through which indirect jumps, calls and returns find their targets.
//!
//! The low 16 bits of a target select a chain of *landings*. Each checks whether it is the one meant and otherwise
//! passes on to the next; the last leaves for the engine. A check is quicker if it may change the flags. So indirect
//! calls, which pass nothing in them, have their own table, and in a chain of returns the landings that need the flags
//! come first.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use iced_x86::{ConditionCode, Register};
use probity_model::{GuestAddress, Probe};
use rustc_hash::{FxHashMap, FxHashSet};

use super::assembler::{Assembler, CacheAddress, Hole, SPILL_RCX};
use super::exits::Exit;
use super::transfers::CALL_FUEL;
use super::translate::{Extent, Translator};
use super::{Cache, Program, Watch, liveness};

const SLOTS: usize = 1 << 16;
pub const TABLE_SIZE: u32 = 8 * SLOTS as u32;

/// The kinds of indirect transfer, and how each hands its target to a landing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// In `rax`, with `rax` and `rcx` spilled.
    Jump,
    /// In the third spill slot, with `rcx` spilled and one word too many on the stack.
    Call,
    /// On the stack, with `rcx` spilled. The first landing pops it into `rcx`.
    Return,
}

impl Lookup {
    pub const ALL: [Self; 3] = [Self::Jump, Self::Call, Self::Return];
}

#[derive(Clone, Copy)]
pub struct Landing {
    pub code: CacheAddress,
    /// Its jump to the next in the chain.
    pub next: Hole,
    pub counter: Option<u32>,
    pub comes_first: bool,
}

pub struct Landings {
    pub table: u32,
    /// Leaves for the engine.
    pub miss: CacheAddress,
    /// How many bytes of a landing's start its predecessor in a chain skips.
    skipped: u64,
    listed: FxHashMap<u64, Landing>,
    /// For each chain with landings that come first: the last one's jump, and where that goes.
    joints: FxHashMap<usize, (Hole, CacheAddress)>,
    /// The landing after each call. It joins its chain at the first return, which keeps the chains short.
    prepared: FxHashMap<u64, Landing>,
}

impl Landings {
    pub fn new(lookup: Lookup, data: u32) -> Self {
        Self {
            table: data + lookup as u32 * TABLE_SIZE,
            miss: CacheAddress(0),
            skipped: (lookup == Lookup::Return).into(),
            listed: FxHashMap::default(),
            joints: FxHashMap::default(),
            prepared: FxHashMap::default(),
        }
    }

    fn slots(&self) -> &'static [AtomicU64] {
        // SAFETY: this part of the engine's data is this table's alone, and outlives the cache.
        unsafe { std::slice::from_raw_parts(self.table as *const AtomicU64, SLOTS) }
    }

    pub fn open(&mut self, miss: CacheAddress) {
        self.miss = miss;
        self.slots().iter().for_each(|slot| slot.store(miss.0, Ordering::Relaxed));
    }

    pub fn prepare(&mut self, target: u64, landing: Landing, assembler: &mut Assembler) {
        if self.listed.contains_key(&target) {
            // The CPU predicts a return to this one, but nothing sends it here.
        } else if landing.comes_first {
            self.list(target, landing, assembler);
        } else {
            self.prepared.insert(target, landing);
        }
    }

    fn list(&mut self, target: u64, landing: Landing, assembler: &mut Assembler) {
        let index = target as usize % SLOTS;
        if let Some((joint, rest)) = self.joints.get_mut(&index).filter(|_| !landing.comes_first) {
            assembler.point(landing.next, *rest);
            *rest = CacheAddress(landing.code.0 + self.skipped);
            assembler.point(*joint, *rest);
        } else {
            let rest = CacheAddress(self.slots()[index].load(Ordering::Relaxed) + self.skipped);
            assembler.point(landing.next, rest);
            self.slots()[index].store(landing.code.0, Ordering::Release);
            if landing.comes_first {
                self.joints.entry(index).or_insert((landing.next, rest));
            }
        }
        self.listed.insert(target, landing);
    }

    pub fn forget(&mut self, changed: &Range<u64>, assembler: &mut Assembler) {
        self.prepared.retain(|target, _| !changed.contains(target));
        let gone = self.listed.extract_if(|target, _| changed.contains(target));
        let broken: FxHashSet<usize> = gone.map(|(target, _)| target as usize % SLOTS).collect();
        for index in &broken {
            self.slots()[*index].store(self.miss.0, Ordering::Relaxed);
            self.joints.remove(index);
        }
        let mut rest: Vec<_> =
            self.listed.extract_if(|target, _| broken.contains(&(*target as usize % SLOTS))).collect();
        rest.sort_by_key(|(_, landing)| !landing.comes_first);
        rest.into_iter().for_each(|(target, landing)| self.list(target, landing, assembler));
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
                self.landings[lookup as usize].list(target, landing, &mut self.assembler);
                landing
            }
        };
        if let Some(counter) = landing.counter {
            self.counters.hit(counter);
        }
    }

    /// The check of a return to the address, at the assembler's place. `constant` holds the address.
    pub(super) fn return_landing(&mut self, target: u64, constant: CacheAddress, program: &Program) -> Landing {
        let (code, comes_first) = (self.assembler.here(), !liveness::flags_are_dead(program.regions, target));
        let next = match comes_first {
            true => self.assembler.return_landing_keeping_flags(target),
            false => self.assembler.return_landing(constant),
        };
        Landing { code, next, counter: None, comes_first }
    }

    fn new_landing(&mut self, lookup: Lookup, target: u64, program: &mut Program) -> Landing {
        if lookup == Lookup::Return {
            let constant = self.constant(target);
            let landing = self.return_landing(target, constant, program);
            self.go_on_at(target, program);
            return landing;
        }
        let counted = self.settings.watch == Watch::Edges && program.modules.is_under_test(target);
        let counter = counted.then(|| self.counters.address(Probe::Entry(GuestAddress(target)))).flatten();
        let code = self.assembler.here();
        let next =
            if lookup == Lookup::Call { self.assembler.call_landing(target) } else { self.assembler.landing(target) };
        if let Some(counter) = counter {
            self.assembler.count(counter, lookup == Lookup::Call || liveness::flags_are_dead(program.regions, target));
        }
        if lookup == Lookup::Call {
            self.start_callee(target, program);
        } else {
            self.go_on_at(target, program);
        }
        Landing { code, next, counter, comes_first: false }
    }

    /// Where calls to the address go. `None` if the program may not execute there.
    pub(super) fn callee(&mut self, target: u64, program: &mut Program) -> Option<CacheAddress> {
        program.regions.code(target, 1).first()?;
        Some(self.callees.get(&target).copied().unwrap_or_else(|| self.start_callee(target, program)))
    }

    /// Drops the cache's own return address, which leaves the program's on top of the stack.
    fn start_callee(&mut self, target: u64, program: &mut Program) -> CacheAddress {
        let start = self.assembler.here();
        self.callees.entry(target).or_insert(start);
        self.assembler.move_stack(8);
        if self.settings.sealed && !liveness::callee_ignores_flags(program.regions, target) {
            // Such a callee is short, so the next check of the fuel comes soon enough.
            self.assembler.store(SPILL_RCX, Register::RCX);
            self.assembler.burn_unchecked(CALL_FUEL);
            self.assembler.load(Register::RCX, SPILL_RCX);
        } else if self.settings.sealed {
            self.assembler.burn(CALL_FUEL);
            let empty = self.assembler.jump_if(ConditionCode::s);
            let stub = self.exit_stub(Exit::Direct { target, link: None, notice: None });
            self.assembler.point(empty, stub);
        }
        self.go_on_at(target, program);
        start
    }

    /// A target that is not translated yet follows right here.
    fn go_on_at(&mut self, target: u64, program: &mut Program) {
        match self.entries.get(&target) {
            Some(&entry) => self.assembler.jump_to(entry),
            None => drop(Translator::new(self, program, Extent::Trace).translate(target)),
        }
    }
}
