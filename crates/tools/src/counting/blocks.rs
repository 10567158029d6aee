//! How often each instruction ran, from one counter for each block.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use probity_engine::iced_x86::{Instruction, Mnemonic};
use probity_engine::tool::{Block, Point};
use probity_model::Cpu;
use probity_model::gpr::RCX;
use rustc_hash::FxHashMap;

use super::Draft;
use crate::names::{Lines, ModuleId, Names, Site};

/// So many counters get a mapping of their own, which lies within reach of the code cache.
const CHUNK: usize = 1 << 17;

/// An instruction of a block.
#[derive(Clone, Copy)]
pub struct Counted {
    pub length: u8,
    pub mnemonic: Mnemonic,
    repeats: bool,
    /// Whether it is a gather or a scatter.
    pub gathers: bool,
}

/// A draft's note on a block: the modules that are new since the last, its place, and its instructions' lengths and
/// mnemonics.
type Note = (Vec<ModuleId>, Site, Vec<(u8, u16)>);

/// What a draft holds.
#[derive(Default)]
pub struct Rescued {
    pub modules: Vec<ModuleId>,
    /// Each block, and its runs.
    pub blocks: Vec<(Site, Vec<Counted>, u64)>,
}

impl Rescued {
    pub fn read(file: &File) -> Option<Self> {
        let ((counts, notes), mut rescued) = (Draft::read(file)?, Self::default());
        let mut notes = notes.as_slice();
        for times in counts {
            let Ok(((modules, site, instructions), rest)) = postcard::take_from_bytes::<Note>(notes) else { break };
            let instruction = |(length, mnemonic): (u8, u16)| {
                Some(Counted {
                    length,
                    mnemonic: usize::from(mnemonic).try_into().ok()?,
                    repeats: false,
                    gathers: false,
                })
            };
            rescued.modules.extend(modules);
            if times > 0 && site.0.is_none_or(|module| (module as usize) < rescued.modules.len()) {
                rescued.blocks.push((site, instructions.into_iter().map(instruction).collect::<Option<_>>()?, times));
            }
            notes = rest;
        }
        Some(rescued)
    }
}

struct Entry {
    site: Site,
    address: u64,
    instructions: Range<usize>,
    counter: &'static AtomicU64,
}

/// Every block that the tool was shown.
pub struct Blocks {
    pub names: Names,
    /// Those of all blocks, in the order in which they were shown.
    pub instructions: Vec<Counted>,
    entries: Vec<Entry>,
    /// Gives the counters until it is full, and how many modules it knows.
    draft: Option<(Draft, usize)>,
    unused: &'static [AtomicU64],
    /// How many faults, and how many other signals, stopped a thread at an address.
    stops: FxHashMap<u64, [u64; 2]>,
}

/// Whether the signal is the doing of the instruction at `rip`. After a system call, `rcx` holds `rip`.
pub fn is_fault(signal: i32, cpu: &Cpu) -> bool {
    matches!(signal, libc::SIGSEGV | libc::SIGBUS | libc::SIGFPE | libc::SIGILL) && cpu.gpr[RCX] != cpu.rip
}

/// Whether it is a string instruction with a repeat prefix.
pub fn is_repeated(instruction: &Instruction) -> bool {
    instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
}

fn new_chunk() -> &'static [AtomicU64] {
    Vec::from_iter(std::iter::repeat_with(AtomicU64::default).take(CHUNK)).leak()
}

impl Blocks {
    pub fn new(draft: Option<Draft>) -> Self {
        let (instructions, entries, stops) = Default::default();
        let (unused, draft) = (if draft.is_some() { &[] } else { new_chunk() }, draft.map(|draft| (draft, 0)));
        Self { names: Names::new(Lines::None), instructions, entries, draft, unused, stops }
    }

    fn counter_in_draft(&mut self, site: Site, first: usize) -> Option<&'static AtomicU64> {
        let (draft, known) = self.draft.as_mut()?;
        let instructions = self.instructions[first..].iter().map(|it| (it.length, it.mnemonic as u16)).collect();
        let note: Note = (self.names.modules_from(*known), site, instructions);
        let counter = draft.add(&postcard::to_extend(&note, Vec::with_capacity(256)).ok()?)?;
        *known += note.0.len();
        Some(counter)
    }

    fn spare_counter(&mut self) -> &'static AtomicU64 {
        if self.unused.is_empty() {
            self.unused = new_chunk();
        }
        self.unused.split_off_first().expect("a chunk is not empty")
    }

    /// Counts the block's runs. Gives its place, and the index of its first instruction.
    pub fn count(&mut self, block: &mut Block) -> (Site, usize) {
        let (site, first) = (self.names.site_of(block), self.instructions.len());
        self.instructions.extend(block.instructions().iter().map(|instruction| Counted {
            length: instruction.len() as u8,
            mnemonic: instruction.mnemonic(),
            repeats: is_repeated(instruction),
            gathers: instruction.is_vsib(),
        }));
        let counter = self.counter_in_draft(site, first).unwrap_or_else(|| self.spare_counter());
        block.count(Point::Before(0), counter);
        let instructions = first..self.instructions.len();
        self.entries.push(Entry { site, address: block.range().start.0, instructions, counter });
        (site, first)
    }

    /// A signal may stop a block that has been counted as a whole.
    pub fn signalled(&mut self, signal: i32, cpu: &Cpu) {
        self.stops.entry(cpu.rip).or_default()[usize::from(!is_fault(signal, cpu))] += 1;
    }

    /// Starts from zero in the child of a `fork`. `file` is for its own draft.
    pub fn forked(&mut self, file: impl FnOnce() -> io::Result<File>) {
        if let Some((draft, _)) = &mut self.draft {
            draft.forked(file());
        }
        self.stops.clear();
        self.entries.iter().for_each(|entry| entry.counter.store(0, Relaxed));
    }

    /// Stretches of [`Self::instructions`] that ran: the place of each, and how often each instruction of it did.
    pub fn stretches(&self) -> Vec<(Site, Range<usize>, u64)> {
        let (mut stretches, mut stops) = (Vec::new(), self.stops.clone());
        for Entry { site, address, instructions, counter } in &self.entries {
            let mut times = counter.load(Relaxed);
            let (mut from, mut from_offset, mut offset) = (instructions.start, 0, 0);
            for index in instructions.clone().filter(|_| !self.stops.is_empty()) {
                let instruction = self.instructions[index];
                // Blocks that overlap end together, so it does not matter from which of them a stop is taken.
                if let Some([faults, others]) = stops.get_mut(&(address + offset)) {
                    // Other signals come only between blocks, and in the middle of a repeat.
                    let is_repeat = instruction.repeats && offset > 0;
                    *faults += if is_repeat { std::mem::take(others) } else { 0 };
                    let stopped = times.min(*faults);
                    if stopped > 0 {
                        stretches.push((site.plus(from_offset), from..index, times));
                        (from, from_offset, times, *faults) = (index, offset, times - stopped, *faults - stopped);
                    }
                }
                offset += u64::from(instruction.length);
            }
            stretches.push((site.plus(from_offset), from..instructions.end, times));
        }
        stretches.retain(|(_, instructions, times)| *times > 0 && !instructions.is_empty());
        stretches
    }
}
