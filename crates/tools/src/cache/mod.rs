//! Cache simulation, by Cachegrind's rules.
//!
//! Each word that a block records is one *step*: a fetch from a line of code, or an access to data. A fetch records
//! its step's number, inverted; an access records its address, and is the step after the one before. So one loop
//! serves both, with no branch but for a miss.

mod levels;
mod report;
mod shape;

use probity_engine::iced_x86::Register;
use probity_engine::tool::{Access, Block, Ending, Guest, Tool, accesses};
use probity_model::gpr::{RCX, RDI, RSI};
use serde::{Deserialize, Serialize};

use crate::counting::{Blocks, Row, Tally, is_repeated};
use crate::results::{ResultFolder, Slot};
use levels::Levels;
pub use report::CacheReport;
pub use shape::{BadShape, Shape, Shapes};

const MOST_WAITING: usize = 256;

/// For fetches, reads and writes: how many there were, how many missed the first level, and how many the last.
type Events = [u64; 9];

/// Where a kind of step's three counts start in [`Events`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Fetch = 0,
    Read = 3,
    Write = 6,
}

/// The settings of a simulation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheJob {
    /// Where each process leaves its [`ProcessMisses`].
    pub results: ResultFolder,
    /// The caches. Each process has its own, which its threads share.
    pub shapes: Shapes,
}

/// What one process counted.
#[derive(Serialize, Deserialize)]
pub struct ProcessMisses(Tally<Events>);

#[derive(Clone, Copy)]
enum Step {
    /// Of the line with this address.
    Fetch(u64),
    /// It happens each time that its instruction runs.
    Data(Kind),
    /// A repeated string instruction. Its count, its addresses and, if `is_followed`, where it got to come next.
    Repeat { operands: u8, compares: bool, is_followed: bool },
    /// One operand of that, with the size of an element.
    Element(Kind, u8),
}

/// What the loop needs only after a miss.
struct Detail {
    step: Step,
    instruction: usize,
    /// Events beyond those that follow from the instruction's runs, and misses at each level.
    counts: [u64; 3],
}

pub struct Simulator {
    slot: Slot,
    blocks: Blocks,
    levels: Levels,
    /// For each step, what to add to its word for an address with the tag of its last byte.
    addends: Vec<u64>,
    details: Vec<Detail>,
    /// The step, address and extent of each miss that the last level has yet to see.
    misses: Vec<(usize, u64, u64)>,
}

impl CacheJob {
    pub(crate) fn tool(self) -> Simulator {
        let (slot, levels) = (self.results.slot(), Levels::new(self.shapes));
        Simulator { slot, blocks: Blocks::new(), levels, addends: Vec::new(), details: Vec::new(), misses: Vec::new() }
    }
}

/// An access that changes what it has read cannot miss again, so it counts as a read.
fn kind_of(access: &Access) -> Kind {
    if access.reads { Kind::Read } else { Kind::Write }
}

impl Simulator {
    fn add_step(&mut self, step: Step, instruction: usize, addend: u64) {
        self.addends.push(addend);
        self.details.push(Detail { step, instruction, counts: [0; 3] });
    }

    /// Adds a step that records its own number, and has the tag of this address.
    fn add_numbered(&mut self, block: &mut Block, [first, index]: [usize; 2], step: Step, address: u64) {
        let word = !(self.addends.len() as u64);
        block.record(index, word);
        self.add_step(step, first + index, address.wrapping_sub(word));
    }

    fn add_repeat(&mut self, block: &mut Block, [first, index]: [usize; 2]) {
        let instruction = &block.instructions()[index];
        let (operands, is_followed) = (accesses(instruction), index + 1 < block.instructions().len());
        let step =
            Step::Repeat { operands: operands.len() as u8, compares: instruction.rflags_written() != 0, is_followed };
        // No line has this tag, so the step always leaves the loop.
        self.add_numbered(block, [first, index], step, u64::MAX);
        for access in operands {
            self.add_step(Step::Element(kind_of(&access), access.bytes as u8), first + index, 0);
        }
        block.record_register(index, RCX);
        block.record_accesses(index);
        if is_followed {
            let only_loads = instruction.op0_register() != Register::None && instruction.rflags_written() == 0;
            block.record_register(index + 1, RCX);
            block.record_register(index + 1, if only_loads { RSI } else { RDI });
        }
    }

    /// Runs through the words that hit. Gives how many did, and the step of the one after them or else of the last.
    #[inline(never)]
    fn skip_hits(&mut self, words: &[u64], mut step: usize) -> (usize, usize) {
        let (shift, now) = (self.levels.shift(), self.levels.now);
        let (first, addends) = (&mut *self.levels.first, &self.addends[..]);
        self.levels.now += words.len() as u64;
        for (index, &word) in words.iter().enumerate() {
            let is_numbered = (word as i64) < 0;
            step = std::hint::select_unpredictable(is_numbered, !word as usize, step.wrapping_add(1));
            let Some(addend) = addends.get(step) else { return (index, step) };
            let last = word.wrapping_add(*addend);
            let start = std::hint::select_unpredictable(is_numbered, last, word);
            if !first.hits(start >> shift, last >> shift, now + 1 + index as u64) {
                return (index, step);
            }
        }
        (words.len(), step)
    }

    #[inline]
    fn simulate(&mut self, step: usize, is_code: bool, address: u64, extent: u64) {
        if !self.levels.hits_first(is_code, address, extent) {
            self.misses.push((step, address, extent));
            if self.misses.len() == MOST_WAITING {
                self.settle_misses();
            }
        }
    }

    /// The last level is too large for the real caches, so it is cheaper to visit it for many misses at once.
    fn settle_misses(&mut self) {
        self.levels.warm(self.misses.iter().map(|&(_, address, _)| address));
        for (step, address, extent) in self.misses.drain(..) {
            let counts = &mut self.details[step].counts;
            counts[1] += 1;
            counts[2] += u64::from(!self.levels.hits_last(address, extent));
        }
    }

    /// Each pass is an instruction, and so is finding that the count has run out. Gives the words that are left.
    fn repeat<'a>(&mut self, step: usize, words: &'a [u64]) -> Option<&'a [u64]> {
        let Step::Repeat { operands, compares, is_followed } = self.details[step].step else { return None };
        let (&count, words) = words.split_first()?;
        let (starts, words) = words.split_at_checked(operands.into())?;
        let (after, words) = words.split_at_checked(if is_followed { 2 } else { 0 })?;
        let passes = match after {
            [left, _] => count.wrapping_sub(*left),
            _ if compares => count.min(1),
            // The instruction may have faulted, with a count that no memory has room for.
            _ => count.min(1 << 24),
        };
        let size = |step: Step| if let Step::Element(_, size) = step { u64::from(size) } else { 1 };
        let size = self.details.get(step + 1).map_or(1, |detail| size(detail.step));
        let reached =
            |start: &u64| after.get(1).is_none_or(|end| start.wrapping_add(passes.wrapping_mul(size)) == *end);
        let stride = if starts.iter().any(reached) { size } else { size.wrapping_neg() };
        for pass in 0..passes {
            for (operand, start) in starts.iter().enumerate() {
                self.simulate(step + 1 + operand, false, start.wrapping_add(pass.wrapping_mul(stride)), size - 1);
            }
        }
        self.details[step].counts[0] += if passes == count { passes } else { passes.saturating_sub(1) };
        self.details[step + 1..][..starts.len()].iter_mut().for_each(|element| element.counts[0] += passes);
        Some(words)
    }

    fn rows(&self) -> Vec<Row<Events>> {
        let mut rows = Vec::new();
        for (mut site, stretch, times) in self.blocks.stretches() {
            let mut details = &self.details[self.details.partition_point(|it| it.instruction < stretch.start)..];
            for index in stretch {
                let mut events = Events::default();
                events[0] = times;
                while let Some(detail) = details.first().filter(|detail| detail.instruction == index) {
                    let (kind, each_run) = match detail.step {
                        Step::Fetch(_) | Step::Repeat { .. } => (Kind::Fetch, 0),
                        Step::Data(kind) => (kind, times),
                        Step::Element(kind, _) => (kind, 0),
                    };
                    events[kind as usize] += each_run;
                    events[kind as usize..].iter_mut().zip(detail.counts).for_each(|(sum, count)| *sum += count);
                    details = &details[1..];
                }
                let length = self.blocks.instructions[index].length;
                rows.push(Row(site, vec![length], events));
                site = site.plus(length.into());
            }
        }
        rows
    }
}

impl Tool for Simulator {
    fn instrument(&mut self, block: &mut Block) {
        let (_, first) = self.blocks.count(block);
        let mut fetched = None;
        for (index, instruction) in block.instructions().iter().enumerate() {
            for address in [instruction.ip(), instruction.next_ip() - 1] {
                let line = self.levels.code_line(address);
                if fetched.replace(line) != Some(line) {
                    self.add_numbered(block, [first, index], Step::Fetch(address), self.levels.code_as_data(address));
                }
            }
            if is_repeated(instruction) {
                self.add_repeat(block, [first, index]);
                continue;
            }
            let accesses = accesses(instruction);
            if !accesses.is_empty() {
                block.record_accesses(index);
            }
            for access in accesses {
                self.add_step(Step::Data(kind_of(&access)), first + index, self.levels.extent(access.bytes));
            }
        }
    }

    fn recorded(&mut self, _: u64, mut words: &[u64]) {
        let mut step = 0;
        loop {
            let hits;
            (hits, step) = self.skip_hits(words, step);
            let Some((&word, rest)) = words[hits..].split_first() else { return };
            words = rest;
            match self.details.get(step).map(|detail| detail.step) {
                Some(Step::Fetch(address)) => self.simulate(step, true, address, 0),
                Some(Step::Data(_)) => self.simulate(step, false, word, self.addends[step]),
                Some(Step::Repeat { operands, .. }) => {
                    words = self.repeat(step, words).unwrap_or_default();
                    step += usize::from(operands);
                }
                // An address in the kernel's half, whose access faults.
                Some(Step::Element(..)) | None => {}
            }
        }
    }

    fn signalled(&mut self, signal: i32, guest: &mut dyn Guest) {
        self.blocks.signalled(signal, guest.cpu());
    }

    fn not_followed(&mut self, _: &std::path::Path, _: &str) {
        self.slot.miss();
    }

    fn forked(&mut self) {
        self.slot.forked();
        self.blocks.clear();
        self.settle_misses();
        self.details.iter_mut().for_each(|detail| detail.counts = [0; 3]);
    }

    fn end(&mut self, ending: Ending, guest: &mut dyn Guest) {
        if let Ending::Signal(signal) = ending {
            self.signalled(signal, guest);
        }
        self.settle_misses();
        self.slot.leave(&ProcessMisses(Tally { modules: self.blocks.names.modules(), rows: self.rows() }));
    }
}
