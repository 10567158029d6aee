//! Coverage: each block and branch outcome is marked in the store when it is first reached, or else counted there.

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

use probity_binary::{Binary, Selection};
use probity_coverage::{Recorder, Store, StoreError};
use probity_engine::iced_x86::FlowControl;
use probity_engine::tool::{Block, Point, Tool};
use probity_model::{GuestAddress, LoadedModule, ModuleAddress};
use serde::{Deserialize, Serialize};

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

pub struct Coverage {
    store: Store,
    selection: Selection,
    counting: bool,
    /// By module index, once a module's first block has been seen. Translated code adds to a recorder's counters
    /// for as long as the process lives.
    recorders: Vec<Option<Option<&'static Recorder>>>,
    /// A notice's tag is its index here.
    marks: Vec<(&'static Recorder, Mark)>,
}

impl CoverageJob {
    pub(crate) fn tool(self) -> Result<Coverage, StoreError> {
        let (store, selection) = (Store::create(self.store.as_ref())?, Selection { modules: self.modules });
        Ok(Coverage { store, selection, counting: self.counting, recorders: Vec::new(), marks: Vec::new() })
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

    fn watch(&mut self, block: &mut Block, point: Point, recorder: &'static Recorder, mark: Mark) {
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
    }
}

impl Tool for Coverage {
    fn instrument(&mut self, block: &mut Block) {
        let Some((index, module)) = block.module() else { return };
        let Some(recorder) = self.recorder(index, module) else { return };
        let range = module.to_module(block.range().start)..module.to_module(block.range().end);
        self.watch(block, Point::Before(0), recorder, Mark::Block(range));
        if block.last().flow_control() == FlowControl::ConditionalBranch {
            let site = module.to_module(GuestAddress(block.last().ip()));
            self.watch(block, Point::Taken, recorder, Mark::Branch(site, true));
            self.watch(block, Point::NotTaken, recorder, Mark::Branch(site, false));
        }
    }

    fn reached(&mut self, tag: u64) {
        match &self.marks[tag as usize] {
            (recorder, Mark::Block(range)) => recorder.mark_block(range.clone()),
            (recorder, Mark::Branch(site, taken)) => recorder.mark_branch(*site, *taken),
        }
    }

    fn not_followed(&mut self, program: &Path, reason: &str) {
        self.skip(program, reason);
    }
}
