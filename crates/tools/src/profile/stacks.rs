//! Call stacks, rebuilt from a record of each block and its stack pointer.
//!
//! A frame ends when the stack pointer rises above it, so `longjmp` and exceptions need no care of their own. A jump
//! into another function is a call that shares its caller's frame.

use indexmap::IndexMap;
use probity_engine::tool::Block;
use probity_model::gpr::RSP;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use crate::names::{Names, Site};

/// What runs in a deeper stack is counted at this depth. The call graph has no limit.
const DEEPEST_STACK: usize = 1024;

/// The calls of one process. A function is known by its start.
#[derive(Serialize, Deserialize)]
pub struct CallGraph {
    /// The calling instruction, the callee, the calls, and the instructions that ran within them.
    pub calls: Vec<(Site, Site, u64, u64)>,
    /// Each stack: the earlier one that it extends, its innermost function, and the instructions that ran in that.
    pub stacks: Vec<(Option<usize>, Site, u64)>,
}

struct Known {
    /// `None` for a stub, which counts as part of the call that goes through it.
    function: Option<usize>,
    instructions: u64,
    calls: bool,
    last: Site,
}

#[derive(Clone)]
struct Frame {
    function: usize,
    stack_pointer: u64,
    stack: usize,
    call: Option<usize>,
    /// How many instructions the thread had run at its start.
    since: u64,
}

#[derive(Clone, Default)]
struct Thread {
    frames: Vec<Frame>,
    instructions: u64,
    last_block: Option<usize>,
    is_calling: bool,
}

#[derive(Clone, Default)]
struct Sums {
    /// Times and instructions, by calling block and callee.
    calls: IndexMap<(usize, usize), [u64; 2], FxBuildHasher>,
    stacks: IndexMap<(Option<usize>, usize), u64, FxBuildHasher>,
}

#[derive(Default)]
pub struct Stacks {
    blocks: Vec<Known>,
    threads: FxHashMap<u64, Thread>,
    /// The thread that was heard of last.
    current: u64,
    sums: Sums,
}

impl Stacks {
    pub fn instrument(&mut self, block: &mut Block, site: Site, names: &mut Names) {
        block.record(0, self.blocks.len() as u64);
        block.record_register(0, RSP);
        let (function, last) = (names.function_at(site), block.last());
        self.blocks.push(Known {
            function: (!names.is_stub(function)).then_some(function),
            instructions: block.instructions().len() as u64,
            calls: last.is_call_near() || last.is_call_near_indirect(),
            last: site.plus(last.ip() - block.range().start.0),
        });
    }

    pub fn follow(&mut self, thread: u64, records: &[u64]) {
        self.current = thread;
        let thread = self.threads.entry(thread).or_default();
        for &[index, stack_pointer] in records.as_chunks().0 {
            let block = &self.blocks[index as usize];
            if let Some(function) = block.function {
                thread.arrive(function, stack_pointer, &mut self.sums);
                (thread.last_block, thread.is_calling) = (Some(index as usize), block.calls);
            }
            thread.instructions += block.instructions;
            if let Some(frame) = thread.frames.last() {
                self.sums.stacks[frame.stack] += block.instructions;
            }
        }
    }

    pub fn signalled(&mut self, thread: u64) {
        self.threads.entry(thread).or_default().is_calling = true;
    }

    pub fn end_thread(&mut self, thread: u64) {
        self.threads.remove(&thread).into_iter().for_each(|mut thread| thread.unwind(0, &mut self.sums));
    }

    /// The child goes on in the stack of the thread that forked, whose id is now the process's.
    pub fn forked(&mut self) {
        let mut thread = self.threads.remove(&self.current).unwrap_or_default();
        thread.frames.iter_mut().for_each(|frame| frame.since = thread.instructions);
        self.threads = [(std::process::id().into(), thread)].into_iter().collect();
        self.sums.calls.values_mut().for_each(|sums| *sums = [0; 2]);
        self.sums.stacks.values_mut().for_each(|sum| *sum = 0);
    }

    pub fn graph(&self, names: &Names) -> CallGraph {
        let mut sums = self.sums.clone();
        self.threads.values().for_each(|thread| thread.clone().unwind(0, &mut sums));
        let start = |function| names.function_start(function);
        let calls = sums.calls.into_iter().filter(|(_, sums)| *sums != [0; 2]);
        let calls = calls.map(|((from, to), [times, within])| (self.blocks[from].last, start(to), times, within));
        let stacks = sums.stacks.into_iter().map(|((outer, function), own)| (outer, start(function), own));
        CallGraph { calls: calls.collect(), stacks: stacks.collect() }
    }
}

impl Thread {
    fn arrive(&mut self, function: usize, stack_pointer: u64, sums: &mut Sums) {
        if self.is_calling {
            return self.enter(function, stack_pointer, sums);
        }
        while self.frames.last().is_some_and(|frame| frame.stack_pointer < stack_pointer) {
            self.unwind(self.frames.len() - 1, sums);
        }
        let shared = self.frames.last().map_or(u64::MAX, |frame| frame.stack_pointer);
        let mut sharing = self.frames.iter().rev().take_while(|frame| frame.stack_pointer == shared);
        match sharing.position(|frame| frame.function == function) {
            Some(0) => {}
            Some(above) => self.unwind(self.frames.len() - above, sums),
            None => self.enter(function, shared, sums),
        }
    }

    fn enter(&mut self, function: usize, stack_pointer: u64, sums: &mut Sums) {
        let stack = match self.frames.last().map(|frame| frame.stack) {
            Some(outer) if self.frames.len() >= DEEPEST_STACK => outer,
            outer => index_of(&mut sums.stacks, (outer, function)),
        };
        let call = self.last_block.map(|from| index_of(&mut sums.calls, (from, function)));
        call.into_iter().for_each(|call| sums.calls[call][0] += 1);
        self.frames.push(Frame { function, stack_pointer, stack, call, since: self.instructions });
    }

    /// Ends all frames but the outermost so many.
    fn unwind(&mut self, kept: usize, sums: &mut Sums) {
        for frame in self.frames.drain(kept..) {
            frame.call.into_iter().for_each(|call| sums.calls[call][1] += self.instructions - frame.since);
        }
    }
}

/// The index of a key, which is added if it is new.
fn index_of<K: std::hash::Hash + Eq, V: Default>(map: &mut IndexMap<K, V, FxBuildHasher>, key: K) -> usize {
    let entry = map.entry(key);
    let index = entry.index();
    entry.or_default();
    index
}
