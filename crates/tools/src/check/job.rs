//! `probity check` inside each process: runs the heap check, and leaves what it finds.

use std::io;
use std::path::Path;

use probity_base::killed_by;
use probity_engine::tool::{Access, Block, Ending, Guest, Shadow, Tool};
use probity_model::{Crash, DefectKind, GuestAddress, LoadedModule};
use serde::{Deserialize, Serialize};

use super::finding::Action;
use super::heap::Heap;
use super::library::Library;
use super::stacks::Stacks;
use super::{Finding, HeapCheck, MOST_ERRORS};
use crate::ResultFolder;
use crate::results::Slot;

/// A larger request fails, as Linux refuses to commit far more than the machine has.
const LARGEST_BLOCK: u64 = 256 << 30;
/// This many errors are each left at once, in case the process is killed; later ones in batches.
const PROMPT_ERRORS: usize = 32;

/// How to check, and where to leave the findings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckJob {
    /// For [`Verdict::collect`](super::Verdict::collect).
    pub results: ResultFolder,
    /// The depth of the stacks of allocations and releases.
    pub frames: usize,
    /// Whether to look for leaks.
    pub leaks: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ProcessResult {
    pub findings: Vec<Finding>,
    pub modules: Vec<LoadedModule>,
    pub notes: Vec<String>,
    /// The process's id.
    pub process: u32,
    /// Whether its heap could not be checked.
    pub is_blind: bool,
    /// The same for a program that a `vfork` child of it started. Such a child has no result of its own.
    pub has_blind_child: bool,
}

impl ProcessResult {
    fn new() -> Self {
        Self { process: std::process::id(), ..Self::default() }
    }
}

pub struct CheckedProcess {
    check: HeapCheck,
    result: ProcessResult,
    slot: Slot,
}

impl CheckJob {
    pub(crate) fn tool(self) -> Result<CheckedProcess, String> {
        let cannot = |error: io::Error| format!("cannot reserve the heap check's 16 TiB of address space: {error}");
        let heap = Heap::new(Shadow::new().map_err(cannot)?, Vec::new(), LARGEST_BLOCK);
        let check = HeapCheck::new(heap, Library::default(), Stacks::new(self.frames), self.leaks);
        Ok(CheckedProcess { check, result: ProcessResult::new(), slot: self.results.slot() })
    }
}

impl CheckedProcess {
    #[inline]
    fn pass_on_errors(&mut self, guest: &dyn Guest) {
        let waiting = self.check.findings.len();
        if waiting >= PROMPT_ERRORS || waiting > 0 && self.result.findings.len() < PROMPT_ERRORS {
            self.leave(guest);
        }
    }

    #[cold]
    fn leave(&mut self, guest: &dyn Guest) {
        self.result.findings.append(&mut self.check.findings);
        self.result.modules = guest.modules().to_vec();
        self.slot.leave(&self.result);
    }
}

impl Tool for CheckedProcess {
    fn instrument(&mut self, block: &mut Block) {
        self.check.instrument(block);
    }

    fn called(&mut self, tag: u64, guest: &mut dyn Guest) {
        self.check.called(tag, guest);
        self.pass_on_errors(guest);
    }

    fn forbidden(&mut self, tag: u64, address: GuestAddress, access: Access, guest: &mut dyn Guest) {
        self.check.forbidden(tag, address, access, guest);
        self.pass_on_errors(guest);
    }

    fn system_call(&mut self, guest: &mut dyn Guest) {
        self.check.system_call(guest);
        self.check.panics.listen(guest, &mut self.check.stacks);
        self.pass_on_errors(guest);
    }

    fn crashed(&mut self, Crash { kind, signal, .. }: Crash, guest: &mut dyn Guest) {
        if kind == DefectKind::Abort
            && let Some(panic) = self.check.panics.finding(None, guest, &mut self.check.stacks)
        {
            return self.check.findings.push(panic);
        }
        let stack = self.check.stacks.take_whole(guest);
        self.check.findings.push(Finding { detail: killed_by(signal), ..Finding::new(kind, Action::Crash, stack) });
    }

    fn forked(&mut self) {
        self.check.findings.clear();
        self.check.panics.reset();
        self.result = ProcessResult::new();
        self.slot.forked();
    }

    fn not_followed(&mut self, program: &Path, reason: &str) {
        self.result.notes.push(format!("{program:?} was not checked: {reason}"));
        let is_child = std::process::id() != self.result.process;
        self.result.is_blind |= !is_child;
        self.result.has_blind_child |= is_child;
        self.slot.leave(&self.result);
    }

    fn end(&mut self, ending: Ending, guest: &mut dyn Guest) {
        self.check.end(ending, guest);
        if !self.check.has_allocated
            && let Some(note) = self.check.library.blind_spot(guest.modules())
        {
            self.result.notes.push(note);
            self.result.is_blind = true;
        }
        if self.check.reported.len() >= MOST_ERRORS {
            self.result.notes.push(format!("only the first {MOST_ERRORS} errors of a process are reported"));
        }
        self.leave(guest);
    }
}
