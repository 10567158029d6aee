//! Cache simulation, by Cachegrind's rules.
//!
//! Translated code drops the fetches and accesses that go to the latest line of their set, which are most. The first
//! level takes the others in batches, and only its misses go on to the last level and are counted for their
//! instructions.

mod first;
mod levels;
mod misses;
mod recency;
mod report;
mod shape;
mod words;

use std::num::NonZeroU32;

use probity_engine::iced_x86::Register;
use probity_engine::tool::{Access, Block, Ending, Guest, LineFilter, Tool, accesses};
use probity_model::gpr::{RCX, RDI, RSI};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::counting::{Blocks, is_repeated};
use crate::results::{ResultFolder, Slot};
use first::BATCH;
use levels::Levels;
use misses::Details;
pub use misses::ProcessMisses;
pub use report::CacheReport;
pub use shape::{BadShape, Shape, Shapes};
use words::{Record, Word};

/// So many passes of a repeated string instruction are simulated at once.
const PASSES: u64 = 256;
/// The counts go to the draft at each system call, and after so many words of records.
const MOST_UNSAVED: usize = 1 << 22;

/// For fetches, reads and writes: how many there were, how many missed the first level, and how many the last.
type Events = [u64; 9];

/// Where a kind of step's three counts start in [`Events`].
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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

pub struct Simulator {
    slot: Slot,
    blocks: Blocks,
    levels: Levels,
    details: Details,
    unsaved_words: usize,
    filter: LineFilter,
    /// One less than the slots that the lines of code are spread over. All lines of a set share one.
    code_slots: u8,
    code_line: u64,
    /// A number for each line of code.
    code_lines: FxHashMap<u64, NonZeroU32>,
    /// The records for some passes of a repeat.
    passes: Vec<Record>,
}

impl CacheJob {
    pub(crate) fn tool(self) -> Simulator {
        let (Shapes { i1, d1, .. }, slot) = (self.shapes, self.results.slot());
        Simulator {
            blocks: Blocks::new(slot.open()),
            slot,
            levels: Levels::new(self.shapes),
            details: Details::default(),
            unsaved_words: 0,
            filter: LineFilter::new(d1.line, d1.sets().get()),
            code_slots: ((1_u64 << i1.sets().trailing_zeros()) - 1) as u8,
            code_line: i1.line,
            code_lines: FxHashMap::default(),
            passes: Vec::new(),
        }
    }
}

/// An access that changes what it has read cannot miss again, so it counts as a read.
fn kind_of(access: &Access) -> Kind {
    if access.reads { Kind::Read } else { Kind::Write }
}

/// Simulates the records up to any repeat, and gives how many those are.
fn simulate(levels: &mut Levels, details: &mut Details, records: &[Record]) -> usize {
    let mut start = 0;
    loop {
        let (done, misses) = levels.first.simulate(&records[start..]);
        levels.last.warm(misses.iter().map(|&index| records[start + usize::from(index)][1]));
        for &index in misses {
            let [word, address] = records[start + usize::from(index)];
            let (step, extent) = (Word(word).step(), Word(word).extent());
            let address = if let Some(Step::Fetch(code)) = details.step(step) { code } else { address };
            details.count(step, [0, 1, levels.last.misses(address, extent).into()]);
        }
        start += done;
        if done < BATCH {
            return start;
        }
    }
}

impl Simulator {
    fn add_fetch(&mut self, block: &mut Block, [first, index]: [usize; 2], address: u64) {
        let (line, next) = (address / self.code_line, NonZeroU32::MIN.saturating_add(self.code_lines.len() as u32));
        let word = Word::fetch(self.details.add(Step::Fetch(address), first + index));
        let (number, key) = (*self.code_lines.entry(line).or_insert(next), self.levels.first.code_key(address));
        block.record_change(index, line as u8 & self.code_slots, number, [word.0, key]);
    }

    fn add_repeat(&mut self, block: &mut Block, [first, index]: [usize; 2]) {
        let instruction = &block.instructions()[index];
        let (operands, is_followed) = (accesses(instruction), index + 1 < block.instructions().len());
        let step =
            Step::Repeat { operands: operands.len() as u8, compares: instruction.rflags_written() != 0, is_followed };
        // With the plain records that follow, this makes the filter forget the lines that the passes may displace.
        block.record_new_line(index, 0, 1, self.filter, Word::repeat(self.details.add(step, first + index)).0);
        for access in operands {
            self.details.add(Step::Element(kind_of(&access), access.bytes as u8), first + index);
        }
        block.record_register(index, RCX);
        block.record_accesses(index);
        if is_followed {
            let only_loads = instruction.op0_register() != Register::None && instruction.rflags_written() == 0;
            block.record_register(index + 1, RCX);
            block.record_register(index + 1, if only_loads { RSI } else { RDI });
        }
    }

    /// Each pass is an instruction, and so is finding that the count has run out. Gives the words that are left.
    fn repeat<'a>(&mut self, step: usize, words: &'a [u64]) -> Option<&'a [u64]> {
        let Step::Repeat { operands, compares, is_followed } = self.details.step(step)? else { return None };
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
        let size = self.details.step(step + 1).map_or(1, size);
        let reached =
            |start: &u64| after.get(1).is_none_or(|end| start.wrapping_add(passes.wrapping_mul(size)) == *end);
        let stride = if starts.iter().any(reached) { size } else { size.wrapping_neg() };
        for from in (0..passes).step_by(PASSES as usize) {
            self.passes.clear();
            for offset in (from..passes.min(from + PASSES)).map(|pass| pass.wrapping_mul(stride)) {
                let record = |(start, step): (&u64, _)| [Word::access(step, size - 1).0, start.wrapping_add(offset)];
                self.passes.extend(starts.iter().zip(step + 1..).map(record));
            }
            simulate(&mut self.levels, &mut self.details, &self.passes);
        }
        self.details.count(step, [if passes == count { passes } else { passes.saturating_sub(1) }, 0, 0]);
        (1..=starts.len()).for_each(|operand| self.details.count(step + operand, [passes, 0, 0]));
        Some(words)
    }

    fn save(&mut self) {
        self.unsaved_words = 0;
        self.details.save(&mut self.blocks);
    }
}

impl Tool for Simulator {
    fn instrument(&mut self, block: &mut Block) {
        let (_, first) = self.blocks.count(block);
        let mut fetched = None;
        for (index, instruction) in block.instructions().iter().enumerate() {
            for address in [instruction.ip(), instruction.next_ip() - 1] {
                let line = Some(address / self.code_line);
                if std::mem::replace(&mut fetched, line) != line {
                    self.add_fetch(block, [first, index], address);
                }
            }
            if is_repeated(instruction) {
                self.add_repeat(block, [first, index]);
                continue;
            }
            for (number, access) in accesses(instruction).iter().enumerate() {
                let extent = self.levels.extent(access.bytes);
                let word = Word::access(self.details.add(Step::Data(kind_of(access)), first + index), extent);
                block.record_new_line(index, number, extent as u32 + 1, self.filter, word.0);
            }
        }
        self.details.remark_on(first, &mut self.blocks);
    }

    fn recorded(&mut self, _: u64, mut words: &[u64]) {
        self.unsaved_words += words.len();
        if self.unsaved_words > MOST_UNSAVED {
            self.save();
        }
        loop {
            let done = simulate(&mut self.levels, &mut self.details, words.as_chunks().0);
            let [word, _, rest @ ..] = &words[2 * done..] else { return };
            words = self.repeat(Word(*word).step(), rest).unwrap_or_default();
        }
    }

    fn system_call(&mut self, _: &mut dyn Guest) {
        self.save();
    }

    fn signalled(&mut self, signal: i32, guest: &mut dyn Guest) {
        self.blocks.signalled(signal, guest.cpu());
    }

    fn not_followed(&mut self, _: &std::path::Path, _: &str) {
        self.slot.miss();
    }

    fn forked(&mut self) {
        self.slot.forked();
        self.blocks.forked(|| self.slot.open());
        self.details.clear();
    }

    fn end(&mut self, ending: Ending, guest: &mut dyn Guest) {
        if let Ending::Signal(signal) = ending {
            self.signalled(signal, guest);
        }
        self.slot.leave(&self.details.result(&self.blocks));
    }
}
