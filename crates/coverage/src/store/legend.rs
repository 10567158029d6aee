//! What a set of probes stands for.
//!
//! A probe sets its byte in the `flags` file. That shows one fact, and facts imply their neighbours in the graph. The
//! byte after the last probe's is set once a process has had the probes installed.

use std::collections::BTreeSet;
use std::ops::Range;

use probity_model::ModuleAddress;
use serde::{Deserialize, Serialize};

use super::Observed;

/// The flag of a probe that has fired.
pub const FIRED: u8 = 1;
/// The flag of a probe that had to be left out of a running process.
pub const WITHHELD: u8 = 2;
/// The flag of a probe that has fired, but whose block no run is known to have finished. It is installed again.
pub const CUT_SHORT: u8 = 4;

/// Something that a run can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// It enters the block of this many bytes.
    Block(u32),
    /// The conditional jump is taken.
    Taken,
    /// The conditional jump falls through.
    NotTaken,
}

/// An event at a place. Its numbers are relative, which keeps them short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fact {
    /// Bytes from the place of the fact before it, or from address 0.
    pub advance: u64,
    /// What happens there.
    pub event: Event,
    /// Whether some probe is sure to show it.
    pub measured: bool,
    /// The distances to the facts that follow from it; 0 stands for none.
    pub implies: [i32; 2],
}

/// The meaning of one module's probes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Legend {
    /// In the order of their addresses.
    pub facts: Vec<Fact>,
    /// For each flag, the fact that it shows.
    pub probes: Vec<Option<u32>>,
}

/// The code that one set of probes does not watch. Sorted.
#[derive(Clone, Debug, Default)]
pub struct Blind {
    /// Blocks.
    pub code: Vec<Range<ModuleAddress>>,
    /// Conditional jumps.
    pub branches: Vec<ModuleAddress>,
}

impl Legend {
    /// The contents of its file.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a vector takes any number of bytes")
    }

    /// Reads the contents of its file.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    /// The blocks that a probe shows to run after it, with no sign that they have been finished.
    pub fn blocks_ahead(&self, probe: u32) -> Vec<Range<ModuleAddress>> {
        let Some(&Some(first)) = self.probes.get(probe as usize) else { return Vec::new() };
        let (mut blocks, mut met, mut index) = (Vec::new(), BTreeSet::new(), first);
        while let Some(fact) = self.facts.get(index as usize).filter(|_| met.insert(index)) {
            let [before, after] = fact.implies.map(|distance| index.wrapping_add_signed(distance));
            match fact.event {
                Event::Block(length) => {
                    let start = ModuleAddress(self.facts[..=index as usize].iter().map(|fact| fact.advance).sum());
                    blocks.push(start..start + length.into());
                }
                // The jump ends its own block, even if it leads back there.
                _ => drop(met.insert(before)),
            }
            index = after;
        }
        blocks
    }

    /// Adds what the flags show, or gives `None` if the two files do not belong together. A block that was only ever
    /// cut short counts up to the last of the `stops` in it.
    pub(super) fn read(
        legend: &[u8],
        flags: &[u8],
        stops: &BTreeSet<ModuleAddress>,
        observed: &mut Observed,
    ) -> Option<()> {
        let legend = Legend::from_bytes(legend)?;
        if flags.len() != legend.probes.len() + 1 {
            return None;
        }
        let (shown, withheld) = (legend.closure(flags, FIRED)?, legend.closure(flags, WITHHELD)?);
        let started = legend.closure(flags, CUT_SHORT)?;
        let (mut address, mut blind) = (ModuleAddress(0), Blind::default());
        for (((fact, shown), started), withheld) in legend.facts.iter().zip(shown).zip(started).zip(withheld) {
            address = address + fact.advance;
            match (fact.event, shown || started) {
                (Event::Block(length), true) => {
                    let end = address + length.into();
                    let stop = if shown { None } else { stops.range(address..end.max(address)).next_back() };
                    observed.code.push(address..stop.map_or(end, |&stop| stop + 1));
                }
                (outcome, true) => observed.outcomes.push((address, outcome == Event::Taken)),
                _ if fact.measured && !withheld => {}
                (Event::Block(length), _) => blind.code.push(address..address + length.into()),
                _ => blind.branches.push(address),
            }
        }
        observed.watchers.push(blind);
        Some(())
    }

    /// The facts that follow from the probes with this flag.
    fn closure(&self, flags: &[u8], wanted: u8) -> Option<Vec<bool>> {
        let mut holds = vec![false; self.facts.len()];
        let flagged = self.probes.iter().zip(flags).filter(|&(_, &flag)| flag == wanted);
        let mut pending: Vec<u32> = flagged.filter_map(|(&fact, _)| fact).collect();
        while let Some(index) = pending.pop() {
            if !std::mem::replace(holds.get_mut(index as usize)?, true) {
                pending.extend(self.facts[index as usize].implies.map(|distance| index.wrapping_add_signed(distance)));
            }
        }
        Some(holds)
    }
}
