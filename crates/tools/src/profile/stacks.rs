//! Call stacks, rebuilt from a record of each block and its stack pointer.
//!
//! A frame ends when the stack pointer rises above it, so `longjmp` and exceptions need no care of their own. A jump
//! into another function is a call that shares its caller's frame. A return or an indirect jump that lands in no frame
//! of the stack is a switch to another, as coroutines make. Each such stack is like a thread of its own.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use probity_engine::iced_x86::FlowControl;
use probity_engine::tool::Block;
use probity_model::gpr::RSP;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use crate::names::{Names, Site};

/// What runs in a deeper stack is counted at this depth. The call graph has no limit.
const DEEPEST_STACK: usize = 1024;
/// A return, or the jump that ends lazy binding, lands at most this far above its frame.
const RETURN_REACH: u64 = 64;
/// The most bytes that one block, or the frames of `longjmp`, are taken to move the stack pointer by.
const NEARBY: u64 = 512;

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
    way_out: WayOut,
    last: Site,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum WayOut {
    #[default]
    Direct,
    Call,
    Return,
    IndirectJump,
}

#[derive(Clone)]
struct Frame {
    function: usize,
    stack_pointer: u64,
    stack: usize,
    call: Option<usize>,
    /// How many instructions had run on its stack at its start.
    since: u64,
}

#[derive(Clone, Default)]
struct Stack {
    frames: Vec<Frame>,
    instructions: u64,
    last_block: Option<usize>,
}

#[derive(Clone, Default)]
struct Thread {
    stack: Stack,
    /// How the last block ended, and the stack pointer at its start.
    last: (WayOut, u64),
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
    /// The stacks that no thread is on, by the stack pointer of their innermost frame.
    parked: BTreeMap<u64, Stack>,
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
            way_out: match last.flow_control() {
                _ if last.is_call_near() || last.is_call_near_indirect() => WayOut::Call,
                FlowControl::Return => WayOut::Return,
                FlowControl::IndirectBranch => WayOut::IndirectJump,
                _ => WayOut::Direct,
            },
            last: site.plus(last.ip() - block.range().start.0),
        });
    }

    pub fn follow(&mut self, thread: u64, records: &[u64]) {
        self.current = thread;
        let thread = self.threads.entry(thread).or_default();
        for &[index, stack_pointer] in records.as_chunks().0 {
            let block = &self.blocks[index as usize];
            if let Some(function) = block.function {
                thread.arrive(function, stack_pointer, &mut self.parked, &mut self.sums);
                (thread.stack.last_block, thread.last) = (Some(index as usize), (block.way_out, stack_pointer));
            }
            thread.stack.instructions += block.instructions;
            if let Some(frame) = thread.stack.frames.last() {
                self.sums.stacks[frame.stack] += block.instructions;
            }
        }
    }

    pub fn signalled(&mut self, thread: u64) {
        self.threads.entry(thread).or_default().last.0 = WayOut::Call;
    }

    pub fn end_thread(&mut self, thread: u64) {
        self.threads.remove(&thread).into_iter().for_each(|mut thread| thread.stack.unwind(0, &mut self.sums));
    }

    /// The child goes on in the stack of the thread that forked, whose id is now the process's.
    pub fn forked(&mut self) {
        let mut thread = self.threads.remove(&self.current).unwrap_or_default();
        for stack in self.parked.values_mut().chain([&mut thread.stack]) {
            stack.frames.iter_mut().for_each(|frame| frame.since = stack.instructions);
        }
        self.threads = [(std::process::id().into(), thread)].into_iter().collect();
        self.sums.calls.values_mut().for_each(|sums| *sums = [0; 2]);
        self.sums.stacks.values_mut().for_each(|sum| *sum = 0);
    }

    pub fn graph(&self, names: &Names) -> CallGraph {
        let mut sums = self.sums.clone();
        let open = self.threads.values().map(|thread| &thread.stack).chain(self.parked.values());
        open.for_each(|stack| stack.clone().unwind(0, &mut sums));
        let start = |function| names.function_start(function);
        let calls = sums.calls.into_iter().filter(|(_, sums)| *sums != [0; 2]);
        let calls = calls.map(|((from, to), [times, within])| (self.blocks[from].last, start(to), times, within));
        let stacks = sums.stacks.into_iter().map(|((outer, function), own)| (outer, start(function), own));
        CallGraph { calls: calls.collect(), stacks: stacks.collect() }
    }
}

impl Thread {
    fn arrive(&mut self, function: usize, stack_pointer: u64, parked: &mut BTreeMap<u64, Stack>, sums: &mut Sums) {
        let ((way, before), top) = (self.last, self.stack.frames.last());
        if matches!(way, WayOut::Direct | WayOut::IndirectJump) && top.is_some_and(|top| top.function == function) {
            return;
        }
        if way == WayOut::Call {
            return self.stack.enter(function, stack_pointer, sums);
        }
        let stays = |top: u64| {
            top == u64::MAX
                || way == WayOut::Direct
                || stack_pointer.wrapping_sub(top) <= RETURN_REACH
                || way == WayOut::IndirectJump && stack_pointer.abs_diff(before) <= NEARBY
        };
        if let Some(top) = top.map(|top| top.stack_pointer).filter(|&top| !stays(top)) {
            let mut near = parked.range(stack_pointer.saturating_sub(NEARBY)..=stack_pointer).rev();
            let resumed = near.find(|(_, stack)| stack.has_frame(function, stack_pointer)).map(|(&key, _)| key);
            if resumed.is_some() || !self.stack.has_frame(function, stack_pointer) {
                let next = resumed.and_then(|key| parked.remove(&key)).unwrap_or_default();
                // A coroutine that has finished is found out only when its memory is used again.
                if let Some(mut finished) = parked.insert(top, std::mem::replace(&mut self.stack, next)) {
                    finished.unwind(0, sums);
                }
                if resumed.is_none() {
                    return self.stack.enter(function, stack_pointer, sums);
                }
            }
        }
        self.stack.go_on(function, stack_pointer, sums);
    }
}

impl Stack {
    /// Whether the function is the one that would be running at this stack pointer.
    fn has_frame(&self, function: usize, stack_pointer: u64) -> bool {
        let mut live = self.frames.iter().rev().skip_while(|frame| frame.stack_pointer < stack_pointer).peekable();
        let shared = live.peek().map(|frame| frame.stack_pointer);
        live.take_while(|frame| Some(frame.stack_pointer) == shared).any(|frame| frame.function == function)
    }

    /// Arrives in a function by other means than a call.
    fn go_on(&mut self, function: usize, stack_pointer: u64, sums: &mut Sums) {
        let depth = self.frames.len();
        while self.frames.last().is_some_and(|frame| frame.stack_pointer < stack_pointer) {
            self.unwind(self.frames.len() - 1, sums);
        }
        let shared = self.frames.last().map_or(u64::MAX, |frame| frame.stack_pointer);
        let mut sharing = self.frames.iter().rev().take_while(|frame| frame.stack_pointer == shared);
        match sharing.position(|frame| frame.function == function) {
            Some(0) => {}
            Some(above) => self.unwind(self.frames.len() - above, sums),
            // Lazy binding ends so: its frame gives way to that of the function that was called.
            None if self.frames.len() < depth && shared != u64::MAX => self.enter(function, stack_pointer, sums),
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
