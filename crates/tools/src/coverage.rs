//! Coverage: each block and branch outcome is marked in the store when it is first reached, or else counted there.
//!
//! A fault takes back what was recorded for the rest of its block, so runs without one pay nothing for that. If the
//! program handles it, the block is translated again with a notice of its own for that rest.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use probity_binary::{Binary, Selection};
use probity_coverage::{NewMarks, Recorder, Store, StoreError};
use probity_engine::iced_x86::FlowControl;
use probity_engine::tool::{Block, Ending, Guest, Point, Tool};
use probity_model::{GuestAddress, LoadedModule, ModuleAddress};
use serde::{Deserialize, Serialize};

use crate::counting::is_fault;

/// No block that the engine shows has more bytes.
const LONGEST_BLOCK: u64 = 4096;
/// Each costs a module's translations. After so many, a handled fault takes no marks back.
const MOST_CUTS: usize = 64;

thread_local! {
    /// The thread's latest notice, and what the latest for a block added to the store.
    static LATEST: RefCell<(Option<usize>, NewMarks)> = RefCell::default();
}

/// What to cover, and where to keep it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CoverageJob {
    /// The store's absolute path.
    pub store: OsString,
    /// The modules to measure; none means all but the language runtimes.
    pub modules: Vec<String>,
    /// Whether to count hits.
    pub counting: bool,
}

enum Mark {
    Block(Range<ModuleAddress>),
    Branch(ModuleAddress, bool),
}

/// A block's module index, end and start.
type Place = (usize, ModuleAddress, ModuleAddress);

pub struct Coverage {
    store: Store,
    selection: Selection,
    counting: bool,
    /// By module index, once a module's first block has been seen. Translated code adds to a recorder's counters
    /// for as long as the process lives.
    recorders: Vec<Option<Option<&'static Recorder>>>,
    /// A notice's tag is its index here.
    marks: Vec<(&'static Recorder, Mark)>,
    /// The instructions at which handled faults took marks back. The program may finish their blocks yet.
    cuts: BTreeSet<GuestAddress>,
    /// The latest of them, until the engine has heard of it.
    new_cut: Option<GuestAddress>,
    /// The blocks' counters. They are sorted only when a fault needs them.
    counters: BTreeMap<Place, &'static AtomicU64>,
    unsorted: Vec<(Place, &'static AtomicU64)>,
}

impl CoverageJob {
    pub(crate) fn tool(self) -> Result<Coverage, StoreError> {
        let (store, selection) = (Store::create(self.store.as_ref())?, Selection { modules: self.modules });
        let (counting, (recorders, marks, cuts, new_cut, counters, unsorted)) = (self.counting, Default::default());
        Ok(Coverage { store, selection, counting, recorders, marks, cuts, new_cut, counters, unsorted })
    }
}

impl Coverage {
    fn recorder(&mut self, index: usize, module: &LoadedModule) -> Option<&'static Recorder> {
        if self.recorders.len() <= index {
            self.recorders.resize(index + 1, None);
        }
        if self.recorders[index].is_none() {
            let opened = self.open(&module.path).inspect_err(|error| self.skip(&module.path, &error.to_string()));
            self.recorders[index] = Some(opened.ok().flatten().map(|recorder| &*Box::leak(Box::new(recorder))));
        }
        self.recorders[index].flatten()
    }

    fn open(&self, path: &Path) -> Result<Option<Recorder>, Box<dyn std::error::Error>> {
        // A rewritten file records itself.
        let binary = self.selection.includes(path).then(|| Binary::open(path)).transpose()?;
        let measured = binary.filter(|binary| !binary.is_rewritten());
        Ok(measured.map(|binary| self.store.recorder(&binary.module_file(), self.counting)).transpose()?)
    }

    /// The program goes on even if the note cannot be written.
    fn skip(&self, path: &Path, reason: &str) {
        self.store.note_skipped(path, reason).ok();
    }

    /// Gives the counter, if it is counted.
    fn watch(
        &mut self,
        block: &mut Block,
        point: Point,
        recorder: &'static Recorder,
        mark: Mark,
    ) -> Option<&'static AtomicU64> {
        let counter = match &mark {
            Mark::Block(range) => recorder.block_counter(range.clone()),
            Mark::Branch(site, taken) => recorder.branch_counter(*site, *taken),
        };
        if let Some(counter) = counter {
            block.count_shared(point, counter);
        } else {
            block.notice(point, self.marks.len() as u64);
            self.marks.push((recorder, mark));
        }
        counter
    }

    /// Takes back what was recorded after the instruction, if the signal is its fault. True if marks went.
    fn take_back(&mut self, signal: i32, guest: &dyn Guest, may_unmark: bool) -> bool {
        let address = GuestAddress(guest.cpu().rip);
        if is_fault(signal, guest.cpu())
            && let Some((index, module)) = LoadedModule::at(guest.modules(), address)
            && let Some(&Some(Some(recorder))) = self.recorders.get(index)
        {
            self.take_back_count(index, recorder, module.to_module(address));
            return may_unmark && self.take_back_mark(recorder, module.to_module(address));
        }
        false
    }

    /// If the thread has met nothing new since it first entered the block, this is taken to be that same pass.
    fn take_back_mark(&self, recorder: &Recorder, fault: ModuleAddress) -> bool {
        LATEST.with_borrow_mut(|(latest, new)| {
            if let Some(tag) = latest.take()
                && let (owner, Mark::Block(range)) = &self.marks[tag]
                && std::ptr::eq(*owner, recorder)
                && range.contains(&fault)
            {
                recorder.take_back(new, fault + 1);
                return true;
            }
            false
        })
    }

    /// Moves one run from a block to its start. Of blocks that overlap any will do, as their counts are added up.
    fn take_back_count(&mut self, index: usize, recorder: &Recorder, fault: ModuleAddress) {
        self.counters.extend(self.unsorted.drain(..));
        let ends = (index, fault + 1, ModuleAddress(0))..(index, fault + LONGEST_BLOCK, ModuleAddress(0));
        for (&(.., start), whole) in self.counters.range(ends).filter(|((.., start), _)| *start <= fault) {
            if let Some(part) = recorder.block_counter(start..fault + 1)
                && whole.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok()
            {
                part.fetch_add(1, Relaxed);
                return;
            }
        }
    }
}

impl Tool for Coverage {
    fn instrument(&mut self, block: &mut Block) {
        let Some((index, module)) = block.module() else { return };
        let Some(recorder) = self.recorder(index, module) else { return };
        let (instructions, mut first) = (block.instructions(), 0);
        for (number, last) in instructions.iter().enumerate() {
            if number + 1 == instructions.len() || self.cuts.contains(&GuestAddress(last.ip())) {
                let [start, end] =
                    [instructions[first].ip(), last.next_ip()].map(|it| module.to_module(GuestAddress(it)));
                if let Some(counter) = self.watch(block, Point::Before(first), recorder, Mark::Block(start..end)) {
                    self.unsorted.push(((index, end, start), counter));
                }
                first = number + 1;
            }
        }
        if block.last().flow_control() == FlowControl::ConditionalBranch {
            let site = module.to_module(GuestAddress(block.last().ip()));
            self.watch(block, Point::Taken, recorder, Mark::Branch(site, true));
            self.watch(block, Point::NotTaken, recorder, Mark::Branch(site, false));
        }
    }

    fn reached(&mut self, tag: u64) {
        LATEST.with_borrow_mut(|(latest, new)| {
            *latest = Some(tag as usize);
            match &self.marks[tag as usize] {
                (recorder, Mark::Block(range)) => recorder.mark_ahead(range.clone(), new),
                (recorder, Mark::Branch(site, taken)) => recorder.mark_branch(*site, *taken),
            }
        });
    }

    fn signalled(&mut self, signal: i32, guest: &mut dyn Guest) {
        let address = GuestAddress(guest.cpu().rip);
        if self.take_back(signal, guest, self.cuts.len() < MOST_CUTS) && self.cuts.insert(address) {
            self.new_cut = Some(address);
        }
    }

    fn outdated_code(&mut self) -> Option<GuestAddress> {
        self.new_cut.take()
    }

    fn end(&mut self, ending: Ending, guest: &mut dyn Guest) {
        if let Ending::Signal(signal) = ending {
            self.take_back(signal, guest, true);
        }
    }

    fn not_followed(&mut self, program: &Path, reason: &str) {
        self.skip(program, reason);
    }
}
