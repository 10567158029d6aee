//! The counts of each step, and a process's result.
//!
//! A miss is counted in private memory. What has changed goes to the draft now and then, from which the counts of a
//! process that leaves no result are read. Most steps never miss, and so cost the draft next to nothing.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::{Events, Kind, Step};
use crate::counting::{Blocks, Counted, Rescued, Row, Stretch, Tally};
use crate::names::ModuleId;

/// Events beyond those that follow from an instruction's runs, and misses at each level.
type Counts = [u64; 3];
/// The index of an instruction, and which of its events are meant.
type Owner = (usize, Kind);
/// Counts, and whether there is also an event each time that the instruction runs.
type Share = (Owner, Counts, bool);

/// What is needed only after a miss.
struct Detail {
    step: Step,
    instruction: usize,
    /// Since they were last saved.
    counts: Counts,
}

impl Detail {
    fn owner(&self) -> Owner {
        match self.step {
            Step::Fetch(_) | Step::Repeat { .. } => (self.instruction, Kind::Fetch),
            Step::Data(kind) | Step::Element(kind, _) => (self.instruction, kind),
        }
    }

    fn is_each_run(&self) -> bool {
        matches!(self.step, Step::Data(_))
    }
}

/// All steps, by number.
#[derive(Default)]
pub struct Details {
    all: Vec<Detail>,
    /// For each, its counters in the draft, once it has had counts to save.
    saved: Vec<Option<&'static [AtomicU64; 3]>>,
    /// The numbers of those that have counts to save.
    changed: Vec<usize>,
}

impl Details {
    /// Gives its number. Steps come in the order of their instructions.
    pub(super) fn add(&mut self, step: Step, instruction: usize) -> usize {
        self.all.push(Detail { step, instruction, counts: [0; 3] });
        self.saved.push(None);
        self.all.len() - 1
    }

    pub(super) fn step(&self, number: usize) -> Option<Step> {
        self.all.get(number).map(|detail| detail.step)
    }

    #[inline]
    pub fn count(&mut self, number: usize, more: Counts) {
        let counts = &mut self.all[number].counts;
        if counts[0] | counts[1] == 0 {
            self.changed.push(number);
        }
        counts.iter_mut().zip(more).for_each(|(count, more)| *count += more);
    }

    /// Tells the draft which accesses the instructions from this one on make each time that they run.
    pub fn remark_on(&self, first: usize, blocks: &mut Blocks) {
        let latest = self.all.iter().rev().take_while(|detail| detail.instruction >= first);
        blocks.remark(latest.filter(|detail| detail.is_each_run()).map(Detail::owner).collect());
    }

    pub fn save(&mut self, blocks: &mut Blocks) {
        for number in self.changed.drain(..) {
            let detail = &mut self.all[number];
            let saved = self.saved[number].get_or_insert_with(|| blocks.counters(detail.owner()));
            for (sum, count) in saved.iter().zip(std::mem::take(&mut detail.counts)) {
                sum.store(sum.load(Relaxed) + count, Relaxed);
            }
        }
    }

    /// Starts from zero.
    pub fn clear(&mut self) {
        self.changed.drain(..).for_each(|number| self.all[number].counts = [0; 3]);
        self.saved.iter().flatten().copied().flatten().for_each(|count| count.store(0, Relaxed));
    }

    pub fn result(&self, blocks: &Blocks) -> ProcessMisses {
        let shares = self.all.iter().zip(&self.saved).map(|(detail, saved)| {
            let sum = |index: usize| detail.counts[index] + saved.map_or(0, |saved| saved[index].load(Relaxed));
            (detail.owner(), std::array::from_fn(sum), detail.is_each_run())
        });
        ProcessMisses::new(blocks.names.modules(), &blocks.instructions, blocks.stretches(), shares)
    }
}

/// What one process counted.
#[derive(Serialize, Deserialize)]
pub struct ProcessMisses {
    pub(super) tally: Tally<Events>,
    /// How many gathers and scatters ran, whose accesses are left out.
    pub(super) gathers: u64,
}

impl ProcessMisses {
    /// The stretches and the shares are in the order of their instructions.
    fn new(
        modules: Vec<ModuleId>,
        instructions: &[Counted],
        stretches: Vec<Stretch>,
        shares: impl Iterator<Item = Share>,
    ) -> Self {
        let (mut rows, mut gathers, mut shares) = (Vec::new(), 0, shares.peekable());
        for (mut site, stretch, times) in stretches {
            while shares.next_if(|&((instruction, _), ..)| instruction < stretch.start).is_some() {}
            for index in stretch {
                let mut events = Events::default();
                events[0] = times;
                while let Some(((_, kind), counts, is_each_run)) = shares.next_if(|share| share.0.0 == index) {
                    events[kind as usize] += if is_each_run { times } else { 0 };
                    events[kind as usize..].iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
                }
                let length = instructions[index].length;
                gathers += if instructions[index].gathers { times } else { 0 };
                rows.push(Row(site, vec![length], events));
                site = site.plus(length.into());
            }
        }
        Self { tally: Tally { modules, rows }, gathers }
    }

    /// The counts so far of a process that has left only its draft.
    pub fn rescue(draft: &File) -> Option<Self> {
        let Rescued { modules, instructions, stretches, others, remarks } = Rescued::read(draft)?;
        let saved = others.into_iter().map(|(owner, counts)| (owner, counts, false));
        let mut shares: Vec<Share> = saved.chain(remarks.into_iter().map(|owner| (owner, [0; 3], true))).collect();
        shares.sort_by_key(|&((instruction, _), ..)| instruction);
        Some(Self::new(modules, &instructions, stretches, shares.into_iter()))
    }
}
