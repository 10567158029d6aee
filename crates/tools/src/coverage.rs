//! Coverage: a block is marked in the store once it has run to its last instruction, or else counted there.
//!
//! Of a block that is stopped on the way, the engine tells how much ran. So no mark is ever wrong, and what any run has
//! marked is not watched again.

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use probity_binary::{Binary, Selection};
use probity_coverage::{Recorder, Store, StoreError};
use probity_engine::iced_x86::FlowControl;
use probity_engine::tool::{Block, Point, Tool};
use probity_model::{GuestAddress, LoadedModule, ModuleAddress};
use serde::{Deserialize, Serialize};

/// A tag is a block's index times this, plus one of the three below.
const EVENTS: u64 = 3;
const ENDED: u64 = 0;
const TAKEN: u64 = 1;
const NOT_TAKEN: u64 = 2;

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

/// A block of which something is still to be recorded.
struct Watched {
    recorder: &'static Recorder,
    code: Range<ModuleAddress>,
    last: ModuleAddress,
    counter: Option<&'static AtomicU64>,
}

pub struct Coverage {
    store: Store,
    selection: Selection,
    counting: bool,
    /// By module index, once a module's first block has been seen. Translated code adds to a recorder's counters
    /// for as long as the process lives.
    recorders: Vec<Option<Option<&'static Recorder>>>,
    watched: Vec<Watched>,
}

impl CoverageJob {
    pub(crate) fn tool(self) -> Result<Coverage, StoreError> {
        let (store, selection) = (Store::create(self.store.as_ref())?, Selection { modules: self.modules });
        Ok(Coverage { store, selection, counting: self.counting, recorders: Vec::new(), watched: Vec::new() })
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
}

impl Tool for Coverage {
    fn instrument(&mut self, block: &mut Block) {
        let Some((index, module)) = block.module() else { return };
        let Some(recorder) = self.recorder(index, module) else { return };
        let [start, last, end] = [block.range().start, GuestAddress(block.last().ip()), block.range().end]
            .map(|address| module.to_module(address));
        let (tag, counter) = (EVENTS * self.watched.len() as u64, recorder.block_counter(start..end));
        let is_new = counter.is_none() && !recorder.has_block(start..end);
        let mut is_watched = is_new || counter.is_some();
        if is_watched {
            block.watch_stops(tag);
        }
        if let Some(counter) = counter {
            block.count_shared(Point::Before(0), counter);
        }
        if block.last().flow_control() == FlowControl::ConditionalBranch {
            for (point, event) in [(Point::Taken, TAKEN), (Point::NotTaken, NOT_TAKEN)] {
                let counter = recorder.branch_counter(last, event == TAKEN);
                if let Some(counter) = counter {
                    block.count_shared(point, counter);
                }
                if is_new || counter.is_none() && !recorder.has_branch(last, event == TAKEN) {
                    block.notice(point, tag + event);
                    is_watched = true;
                }
            }
        } else if is_new {
            block.notice(Point::Before(block.instructions().len() - 1), tag + ENDED);
        }
        self.watched.extend(is_watched.then_some(Watched { recorder, code: start..end, last, counter }));
    }

    fn reached(&mut self, tag: u64) {
        let Watched { recorder, code, last, .. } = &self.watched[(tag / EVENTS) as usize];
        recorder.mark_block(code.clone());
        if tag % EVENTS != ENDED {
            recorder.mark_branch(*last, tag % EVENTS == TAKEN);
        }
    }

    fn stopped(&mut self, tag: u64, bytes: u64) {
        let Watched { recorder, code, counter, .. } = &self.watched[(tag / EVENTS) as usize];
        let part = code.start..code.start + bytes;
        // The run was counted as a whole when it began.
        if let Some(whole) = counter {
            whole.fetch_sub(1, Relaxed);
        }
        if part.is_empty() {
            return;
        }
        match recorder.block_counter(part.clone()) {
            Some(counter) => drop(counter.fetch_add(1, Relaxed)),
            None => recorder.mark_block(part),
        }
    }

    fn not_followed(&mut self, program: &Path, reason: &str) {
        self.skip(program, reason);
    }
}
