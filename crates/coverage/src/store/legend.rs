//! What a set of probes stands for.
//!
//! A probe sets its byte in the `flags` file. That shows one fact, and facts imply their neighbours in the graph. The
//! byte after the last probe's is set once a process has had the probes installed.

use std::ops::Range;

use probity_model::ModuleAddress;
use serde::{Deserialize, Serialize};

use super::Observed;

/// The flag of a probe that has fired.
pub const FIRED: u8 = 1;
/// The flag of a probe that had to be left out of a running process.
pub const WITHHELD: u8 = 2;

/// Something that a run can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// It enters this many bytes of straight code: a block, or a stretch of one.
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
    /// The distances to what must have been finished before it, and to what must come next; 0 stands for none.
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
    /// Code that was entered, with no sign of how far it ran.
    pub unfinished: Vec<Range<ModuleAddress>>,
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

    /// Adds what the flags show, or gives `None` if the two files do not belong together.
    pub(super) fn read(legend: &[u8], flags: &[u8], observed: &mut Observed) -> Option<()> {
        let legend = Legend::from_bytes(legend)?;
        if flags.len() != legend.probes.len() + 1 {
            return None;
        }
        let (shown, withheld) = (legend.closure(flags, FIRED)?, legend.closure(flags, WITHHELD)?);
        let mut is_finished = vec![false; shown.len()];
        for (fact, index) in legend.facts.iter().zip(0u32..).filter(|&(_, index)| shown[index as usize]) {
            is_finished[index.wrapping_add_signed(fact.implies[0]) as usize] |= fact.implies[0] != 0;
        }
        let (mut address, mut blind) = (ModuleAddress(0), Blind::default());
        for (((fact, shown), is_finished), withheld) in legend.facts.iter().zip(shown).zip(is_finished).zip(withheld) {
            address = address + fact.advance;
            match (fact.event, shown) {
                (Event::Block(length), true) if is_finished => observed.code.push(address..address + length.into()),
                (Event::Block(length), true) => blind.unfinished.push(address..address + length.into()),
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
