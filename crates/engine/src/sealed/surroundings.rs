//! What the seal fixes that natively differs from run to run, and the seeds that choose other values for it.

use std::path::Path;

use fastrand::Rng;
use probity_model::Target;

use super::Sealed;
use super::threads::Threads;
use super::tree::Node;
use crate::layout::{MAPPINGS, PAGE};
use crate::memory::Source;

const SECOND: u64 = 1_000_000_000;
/// From 2001 that stays short of 2038.
const LATEST_START: u64 = 36 * 365 * 86_400 * SECOND;
/// Enough to span what a program times, and too few to run out its patience. Every digit of a duration changes.
const SLOW_READINGS: u32 = 8;
const SLOW_READING: u64 = 1_111_111_111;
const MOST_PROCESS_IDS: u64 = 1 << 22;
/// Arguments and environment are padded to a multiple of this, so that their size does not move the stack.
const LAUNCH_ROOM: u64 = 1 << 16;

/// One seed for each thing that can vary. With 0 it is as in every other sealed run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seeds {
    /// For the places of modules, heap, mappings and stack.
    pub addresses: u64,
    /// For the date, and how fast the clocks go.
    pub time: u64,
    /// For all that the kernel and the processor give as random.
    pub random: u64,
    /// For the ids of the process, its parent and its threads.
    pub pid: u64,
}

pub struct Surroundings {
    pub process_id: u64,
    /// Nanoseconds that are added to the time of day.
    pub lateness: u64,
    /// Nanoseconds that pass when a clock is read.
    reading_takes: u64,
    /// How many of the next readings take over a second.
    slow_readings: u32,
    /// The error for a change outside the scratch folder.
    pub refusal: i32,
    /// Bytes left out at the start of the heap.
    pub heap_gap: u64,
    /// Bytes left out at the top of the stack.
    pub stack_gap: u64,
    /// Enough of it ends the turn of a thread that starts another.
    pub thread_start_fuel: i64,
    /// Whether new files, which stay in memory, may be made in any folder.
    pub creates_anywhere: bool,
}

impl Default for Surroundings {
    fn default() -> Self {
        let (heap_gap, stack_gap, thread_start_fuel, creates_anywhere) = Default::default();
        Self {
            process_id: 4242,
            lateness: 0,
            reading_takes: 10_000,
            slow_readings: 0,
            refusal: libc::EROFS,
            heap_gap,
            stack_gap,
            thread_start_fuel,
            creates_anywhere,
        }
    }
}

impl Surroundings {
    /// Makes what follows like a run in the other kind of sandbox, and on a far slower machine; or ends either.
    pub fn be_elsewhere(&mut self, other_sandbox: bool, slower: bool) {
        self.refusal = if other_sandbox { libc::EACCES } else { libc::EROFS };
        self.slow_readings = if slower { SLOW_READINGS } else { 0 };
    }

    /// The nanoseconds that pass as a clock is read now.
    pub fn take_reading(&mut self) -> u64 {
        let is_slow = self.slow_readings > 0;
        self.slow_readings -= u32::from(is_slow);
        if is_slow { SLOW_READING } else { self.reading_takes }
    }
}

/// The generator for a seed other than 0.
fn chance(seed: u64) -> Option<Rng> {
    (seed != 0).then(|| Rng::with_seed(seed).fork())
}

impl Sealed {
    /// Call it before the program is loaded.
    pub fn vary(&mut self, seeds: Seeds, target: &Target) {
        let surroundings = &mut self.surroundings;
        let texts = target.command_line(&Default::default()).into_iter().chain(target.env.iter().cloned());
        let launch_size: usize = texts.map(|text| text.len() + 1 + size_of::<u64>()).sum();
        surroundings.stack_gap = (launch_size as u64).wrapping_neg() % LAUNCH_ROOM;
        if let Some(mut chance) = chance(seeds.addresses) {
            surroundings.stack_gap += 16 * chance.u64(..1 << 12);
            surroundings.heap_gap = PAGE * chance.u64(..1 << 15);
            self.modules.skip(PAGE * chance.u64(..1 << 16));
            let unused = MAPPINGS.end - PAGE * chance.u64(1..1 << 24)..MAPPINGS.end;
            self.memory.map(&unused, libc::PROT_NONE, Source::Zeros);
        }
        if let Some(mut chance) = chance(seeds.time) {
            surroundings.lateness = chance.u64(..LATEST_START);
            surroundings.reading_takes = chance.u64(1000..2000) << chance.u32(..12);
        }
        if let Some(mut chance) = chance(seeds.pid) {
            let most = MOST_PROCESS_IDS >> chance.u32(..10);
            surroundings.process_id = chance.u64(300..most);
            self.state.threads = Threads::new(surroundings.process_id);
        }
        if let Some(chance) = chance(seeds.random) {
            self.state.random = chance;
        }
    }

    /// Starts the program in a folder of the machine, and not in the scratch folder.
    pub fn start_in(&mut self, folder: &Path) {
        self.state.tree.working_folder = folder.into();
        self.surroundings.creates_anywhere = true;
    }

    /// Serves the input from now on.
    pub fn give_input(&mut self, input: &[u8]) {
        (self.input, self.has_input, self.needs_input) = (input.into(), true, false);
    }

    /// The files in memory, by path, but for an input that is unchanged.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.state.tree.entries.iter().filter_map(|(path, node)| {
            let Node::File(file) = node else { return None };
            Some((path.as_path(), self.state.tree.files[*file].contents.as_ref()?.as_slice()))
        })
    }
}
