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
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::draft::Draft;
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

/// Some [`Blocks::instructions`] in a row: their place, their indices, and how often each ran.
pub type Stretch = (Site, Range<usize>, u64);

/// What some counters of a draft count.
#[derive(Serialize, Deserialize)]
enum Note<T> {
    /// The modules that are new since the last block, its place, and for each instruction its length, its mnemonic and
    /// whether it gathers.
    Block(Vec<ModuleId>, Site, Vec<(u8, u16, bool)>),
    /// What was given to [`Blocks::counters`].
    Other(T),
    /// What was given to [`Blocks::remark`]. It has no counters.
    Remarks(Vec<T>),
}

/// What a draft holds.
pub struct Rescued<T, const N: usize> {
    pub modules: Vec<ModuleId>,
    pub instructions: Vec<Counted>,
    /// The blocks that ran.
    pub stretches: Vec<Stretch>,
    /// What was given to [`Blocks::counters`], and the counts.
    pub others: Vec<(T, [u64; N])>,
    /// What was given to [`Blocks::remark`].
    pub remarks: Vec<T>,
}

impl<T: DeserializeOwned, const N: usize> Rescued<T, N> {
    pub fn read(file: &File) -> Option<Self> {
        let (counts, notes) = Draft::read(file)?;
        let (modules, instructions, stretches, others, remarks) = Default::default();
        let mut rescued = Self { modules, instructions, stretches, others, remarks };
        let (mut counts, mut notes) = (counts.as_slice(), notes.as_slice());
        while let Ok((note, rest)) = postcard::take_from_bytes(notes)
            && let Some(later) = rescued.add(note, counts)
        {
            (counts, notes) = (later, rest);
        }
        Some(rescued)
    }

    /// Gives the counts after the note's own.
    fn add<'a>(&mut self, note: Note<T>, counts: &'a [u64]) -> Option<&'a [u64]> {
        match note {
            Note::Other(other) => {
                self.others.push((other, *counts.first_chunk()?));
                counts.get(N..)
            }
            Note::Remarks(remarks) => {
                self.remarks.extend(remarks);
                Some(counts)
            }
            Note::Block(modules, site, instructions) => {
                let ((&times, later), first) = (counts.split_first()?, self.instructions.len());
                self.modules.extend(modules);
                for (length, mnemonic, gathers) in instructions {
                    let mnemonic = usize::from(mnemonic).try_into().ok()?;
                    self.instructions.push(Counted { length, mnemonic, repeats: false, gathers });
                }
                if times > 0 && site.0.is_none_or(|module| (module as usize) < self.modules.len()) {
                    self.stretches.push((site, first..self.instructions.len(), times));
                }
                Some(later)
            }
        }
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
    /// Gives the counters until it is full.
    draft: Option<Draft>,
    /// How many modules its notes have named.
    noted_modules: usize,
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

impl Blocks {
    /// The file is for the draft.
    pub fn new(file: io::Result<File>) -> Self {
        let (instructions, entries, noted_modules, unused, stops) = Default::default();
        Self {
            names: Names::new(Lines::None),
            instructions,
            entries,
            draft: Draft::new(file),
            noted_modules,
            unused,
            stops,
        }
    }

    /// Counters for the tool's own use, which outlive the process as those of blocks do.
    pub fn counters<const N: usize>(&mut self, note: impl Serialize) -> &'static [AtomicU64; N] {
        self.counters_for(&Note::Other(note))
    }

    /// Keeps these in the draft too.
    pub fn remark(&mut self, remarks: Vec<impl Serialize>) {
        self.counters_for::<0>(&Note::Remarks(remarks));
    }

    fn counters_for<const N: usize>(&mut self, note: &Note<impl Serialize>) -> &'static [AtomicU64; N] {
        let note = postcard::to_extend(note, Vec::with_capacity(256)).expect("a note is plain data");
        self.draft.as_mut().and_then(|draft| draft.add(&note)).unwrap_or_else(|| {
            if self.unused.len() < N {
                self.unused = Vec::from_iter(std::iter::repeat_with(AtomicU64::default).take(CHUNK)).leak();
            }
            let (counters, unused) = self.unused.split_first_chunk().expect("a chunk has room");
            self.unused = unused;
            counters
        })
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
        let (modules, added) = (self.names.modules_from(self.noted_modules), &self.instructions[first..]);
        self.noted_modules += modules.len();
        let added = added.iter().map(|it| (it.length, it.mnemonic as u16, it.gathers)).collect();
        let [counter] = self.counters_for(&Note::<()>::Block(modules, site, added));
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
        if let Some(draft) = &mut self.draft {
            draft.forked(file());
        }
        self.stops.clear();
        self.entries.iter().for_each(|entry| entry.counter.store(0, Relaxed));
    }

    /// All that ran.
    pub fn stretches(&self) -> Vec<Stretch> {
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
