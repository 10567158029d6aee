//! A block of code as a tool sees it, and what the tool can ask of it.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use iced_x86::Instruction;
use probity_model::{GuestAddress, LoadedModule};

use super::{LineFilter, Shadow, Tool, operands};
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
    RecordAccess(usize),
    RecordNewLine(NewLine),
    RecordChange(Change),
    ForgetLines(LineFilter),
    SetValue(Change),
    CheckAccesses(u64),
}

/// What [`Block::record_new_line`] was given.
#[derive(Clone, Copy, Debug)]
pub struct NewLine {
    pub number: usize,
    pub bytes: u32,
    pub filter: LineFilter,
    pub word: u64,
}

/// What [`Block::record_change`] was given.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub slot: u8,
    pub value: NonZeroU32,
    pub words: [u64; 2],
}

impl Request {
    fn is_plain_record(&self) -> bool {
        matches!(self, Self::Record(_) | Self::RecordRegister(_) | Self::RecordAccess(_))
    }
}

/// What a tool asked of one block.
#[derive(Default)]
pub struct Requests {
    /// In the order of the points.
    list: Vec<(Point, Request)>,
    /// What [`Block::watch_stops`] was given.
    pub stop_tag: Option<u64>,
}

impl Requests {
    pub fn ask(tool: &mut dyn Tool, instructions: &[Instruction], modules: &Modules, is_fixed: bool) -> Self {
        let module = modules.find(instructions[0].ip()).filter(|_| is_fixed);
        let mut block = Block { instructions, module, requests: Vec::new(), stop_tag: None };
        tool.instrument(&mut block);
        block.requests.sort_by_key(|request| request.0);
        let requests = Self { list: block.requests, stop_tag: block.stop_tag };
        if requests.words() > 0 { requests.unfiltered() } else { requests }
    }

    /// Makes all records plain.
    pub fn unfiltered(self) -> Self {
        let (mut plain, mut has_forgotten) = (Vec::with_capacity(self.list.len()), false);
        for &(point, request) in &self.list {
            let mut add = |requests: &[Request]| plain.extend(requests.iter().map(|&request| (point, request)));
            match request {
                Request::RecordNewLine(NewLine { number, filter, word, .. }) => {
                    if !std::mem::replace(&mut has_forgotten, true) {
                        add(&[Request::ForgetLines(filter)]);
                    }
                    add(&[Request::Record(word), Request::RecordAccess(number)]);
                }
                Request::RecordChange(change @ Change { words: [first, second], .. }) => {
                    add(&[Request::SetValue(change), Request::Record(first), Request::Record(second)]);
                }
                _ => add(&[request]),
            }
        }
        Self { list: plain, ..self }
    }

    /// Whether an instruction after this one has a request that is served with spare registers.
    pub fn needs_spares_after(&self, index: usize) -> bool {
        let later = &self.list[self.list.partition_point(|request| request.0 <= Point::Before(index))..];
        later.iter().any(|(_, request)| request.is_plain_record() || matches!(request, Request::RecordNewLine(_)))
    }

    pub fn at(&self, point: Point) -> impl Iterator<Item = Request> + Clone + '_ {
        let from = &self.list[self.list.partition_point(|request| request.0 < point)..];
        from.iter().take_while(move |request| request.0 == point).map(|request| request.1)
    }

    /// How many plain records one run of the block makes.
    pub fn words(&self) -> usize {
        self.list.iter().filter(|(_, request)| request.is_plain_record()).count()
    }
}

/// A straight run of instructions, entered only at the first. Only the last can jump, call or make a system call.
///
/// Requests at one point are served in the order in which they were made. A tag means whatever the tool likes.
pub struct Block<'a> {
    instructions: &'a [Instruction],
    module: Option<(usize, &'a LoadedModule)>,
    requests: Vec<(Point, Request)>,
    stop_tag: Option<u64>,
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

    /// Calls [`Tool::stopped`] whenever a thread leaves the block part of the way through. It costs nothing otherwise.
    pub fn watch_stops(&mut self, tag: u64) {
        self.stop_tag = Some(tag);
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
        for number in 0..operands(&self.instructions[index]).len() {
            self.before(index, Request::RecordAccess(number));
        }
    }

    /// Records the word and the address of one of them, unless its first `bytes` lie in the line that the last such
    /// access to the same slot ended in. They must fit a line.
    ///
    /// This and [`Self::record_change`] are *filtered* records. What is left out always repeats something in the same
    /// call of [`Tool::recorded`], but not all that repeats is left out. A block that has plain records too leaves
    /// nothing out, and this request there makes the filter forget all lines.
    pub fn record_new_line(&mut self, index: usize, number: usize, bytes: u32, filter: LineFilter, word: u64) {
        assert!(number < operands(&self.instructions[index]).len(), "the instruction has no access {number}");
        assert!((1..=filter.line).contains(&bytes), "{bytes} bytes do not fit a line");
        self.before(index, Request::RecordNewLine(NewLine { number, bytes, filter, word }));
    }

    /// Puts the value in the slot and records the words, unless the slot has that value already.
    pub fn record_change(&mut self, index: usize, slot: u8, value: NonZeroU32, words: [u64; 2]) {
        self.before(index, Request::RecordChange(Change { slot, value, words }));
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
