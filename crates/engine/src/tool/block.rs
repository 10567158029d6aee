//! A block of code as a tool sees it, and what the tool can ask of it.

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use iced_x86::Instruction;
use probity_model::{GuestAddress, LoadedModule};

use super::{Shadow, Tool, operands};
use crate::modules::Modules;

/// A place in a [`Block`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    /// Just before the instruction with this index.
    Before(usize),
    /// The block ends in a conditional jump, and that jumps.
    Taken,
    /// It does not.
    NotTaken,
}

#[derive(Clone, Copy, Debug)]
pub enum Request {
    Count { counter: &'static AtomicU64, between_processes: bool },
    Notice(u64),
    Call(u64),
    Record(u64),
    RecordRegister(usize),
    RecordAccesses,
    CheckAccesses(u64),
}

/// What a tool asked of one block, in the order of the points.
#[derive(Default)]
pub struct Requests(Vec<(Point, Request)>);

impl Requests {
    pub fn ask(tool: &mut dyn Tool, instructions: &[Instruction], modules: &Modules, is_fixed: bool) -> Self {
        let module = modules.find(instructions[0].ip()).filter(|_| is_fixed);
        let mut block = Block { instructions, module, requests: Vec::new() };
        tool.instrument(&mut block);
        block.requests.sort_by_key(|request| request.0);
        Self(block.requests)
    }

    pub fn at(&self, point: Point) -> impl Iterator<Item = Request> + Clone + '_ {
        let from = &self.0[self.0.partition_point(|request| request.0 < point)..];
        from.iter().take_while(move |request| request.0 == point).map(|request| request.1)
    }

    /// How many words one run of the block records.
    pub fn words(&self, instructions: &[Instruction]) -> usize {
        let words = |&(point, request): &(Point, Request)| match (point, request) {
            (Point::Before(index), Request::RecordAccesses) => operands(&instructions[index]).len(),
            (_, Request::Record(_) | Request::RecordRegister(_)) => 1,
            _ => 0,
        };
        self.0.iter().map(words).sum()
    }
}

/// A straight run of instructions, entered only at the first. Only the last can jump, call or make a system call.
///
/// Requests at one point are served in the order in which they were made. A tag means whatever the tool likes.
pub struct Block<'a> {
    instructions: &'a [Instruction],
    module: Option<(usize, &'a LoadedModule)>,
    requests: Vec<(Point, Request)>,
}

impl<'a> Block<'a> {
    /// At least one.
    pub fn instructions(&self) -> &'a [Instruction] {
        self.instructions
    }

    /// From the first instruction to just past the last.
    pub fn range(&self) -> Range<GuestAddress> {
        GuestAddress(self.instructions[0].ip())..GuestAddress(self.last().next_ip())
    }

    /// The last instruction.
    pub fn last(&self) -> &'a Instruction {
        &self.instructions[self.instructions.len() - 1]
    }

    /// The file that the code is from, and its index in [`super::Guest::modules`]. Generated code has none.
    pub fn module(&self) -> Option<(usize, &'a LoadedModule)> {
        self.module
    }

    /// Adds 1 to the counter each time. Counts are exact under threads.
    pub fn count(&mut self, point: Point, counter: &'static AtomicU64) {
        self.requests.push((point, Request::Count { counter, between_processes: false }));
    }

    /// The same for a counter in memory that other processes add to, which is slower.
    pub fn count_shared(&mut self, point: Point, counter: &'static AtomicU64) {
        self.requests.push((point, Request::Count { counter, between_processes: true }));
    }

    /// Calls [`Tool::reached`] the first time, and seldom again. Afterwards it costs next to nothing.
    pub fn notice(&mut self, point: Point, tag: u64) {
        self.requests.push((point, Request::Notice(tag)));
    }

    /// Calls [`Tool::called`] before the instruction, each time.
    pub fn call(&mut self, index: usize, tag: u64) {
        self.before(index, Request::Call(tag));
    }

    /// Records this word before the instruction.
    pub fn record(&mut self, index: usize, word: u64) {
        self.before(index, Request::Record(word));
    }

    /// Records a general register, by its index in [`probity_model::Cpu::gpr`].
    pub fn record_register(&mut self, index: usize, register: usize) {
        self.before(index, Request::RecordRegister(register % 16));
    }

    /// Records the address of each of the instruction's [`super::accesses`].
    pub fn record_accesses(&mut self, index: usize) {
        self.before(index, Request::RecordAccesses);
    }

    /// Checks each of the instruction's [`super::accesses`] that may be to the heap, and calls [`Tool::forbidden`]
    /// if it fails. Of an access wider than 32 bytes, the first 32 are checked.
    pub fn check_accesses(&mut self, index: usize, _: &Shadow, tag: u64) {
        self.before(index, Request::CheckAccesses(tag));
    }

    fn before(&mut self, index: usize, request: Request) {
        assert!(index < self.instructions.len(), "the block has no instruction {index}");
        self.requests.push((Point::Before(index), request));
    }
}
