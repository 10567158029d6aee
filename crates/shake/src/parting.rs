//! Where two runs first go different ways.

use probity_binary::Backtrace;
use probity_coverage::Place;
use probity_engine::tool::Block;
use probity_engine::{Schedule, StartError};
use probity_model::{GuestAddress, ModuleAddress};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{Recipe, Subject, Witness};

/// So many blocks of a run are remembered, at four bytes each.
const LONGEST_ROUTE: usize = 1 << 26;

/// The first difference between two runs.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "at", rename_all = "kebab-case")]
pub enum Parting {
    /// After this place the program's own code goes on differently, or not at all.
    Branch(Place),
    /// The program's own code takes the same way in both; only its data differs.
    Data,
    /// One run switches to another thread here, and the other does not.
    Switch(Place),
}

/// The blocks of the program's own code that one run went through, which a second run is held against.
#[derive(Default)]
pub struct Route {
    /// The last instruction of each block, with its module's index.
    ends: Vec<(usize, ModuleAddress)>,
    numbers: FxHashMap<(usize, ModuleAddress), u64>,
    taken: Vec<u32>,
    /// In the second run: how many blocks have been the same.
    matched: Option<usize>,
    has_parted: bool,
}

impl Route {
    pub fn instrument(&mut self, block: &mut Block) {
        let start = block.range().start;
        let Some((index, module)) = block.module().filter(|(_, module)| module.is_under_test(start)) else { return };
        let number = *self.numbers.entry((index, module.to_module(start))).or_insert_with(|| {
            self.ends.push((index, module.to_module(GuestAddress(block.last().ip()))));
            self.ends.len() as u64 - 1
        });
        block.record(0, number);
    }

    pub fn follow(&mut self, records: &[u64]) {
        let blocks = records.iter().map(|&number| number as u32);
        match &mut self.matched {
            None => self.taken.extend(blocks.take(LONGEST_ROUTE - self.taken.len())),
            Some(_) if self.has_parted => {}
            Some(matched) => {
                let same = blocks.zip(&self.taken[*matched..]).take_while(|(block, taken)| block == *taken).count();
                *matched += same;
                self.has_parted = same < records.len();
            }
        }
    }
}

impl Subject<'_> {
    /// `None` if the runs are too long to tell.
    pub(crate) fn part(&mut self, one: &Witness, other: &Witness) -> Result<Option<Parting>, StartError> {
        let mut route = Route::default();
        self.try_out(one.recipe, Some(&mut route), |trial, supplies| trial.finish(supplies))?;
        route.matched = Some(0);
        let (trial, _) = self.try_out(other.recipe, Some(&mut route), |trial, supplies| trial.finish(supplies))?;
        let matched = route.matched.unwrap_or(0);
        if matched == LONGEST_ROUTE {
            return Ok(None);
        }
        // A run that is only cut short by a crash has parted there.
        let shorter = match (route.has_parted, matched == route.taken.len()) {
            (false, true) if one.place == other.place => return Ok(Some(Parting::Data)),
            (false, true) => other.place.as_ref().or(one.place.as_ref()),
            (false, false) => other.place.as_ref(),
            (true, true) => one.place.as_ref(),
            (true, false) => None,
        };
        let last_common = || {
            let (module, address) = route.ends[route.taken[matched.checked_sub(1)?] as usize];
            let addresses = vec![trial.guest().modules().get(module)?.to_guest(address)];
            Some(self.blame(&Backtrace { addresses }, trial.guest()))
        };
        Ok(shorter.cloned().or_else(last_common).map(Parting::Branch))
    }

    /// Finds a switch of a random schedule before which the run is bound for the usual behaviour, and after which not.
    pub(crate) fn find_switch(&mut self, usual: &Witness, other: &Witness) -> Result<Option<Parting>, StartError> {
        let Schedule::Random { seed, .. } = other.recipe.variation.schedule else { return Ok(None) };
        let up_to = |switches| -> Recipe { other.recipe.scheduled(Schedule::Random { seed, switches }) };
        let (mut harmless, mut harmful) = (0, other.switches + 1);
        while harmful - harmless > 1 {
            let middle = harmless.midpoint(harmful);
            *if self.run(up_to(middle))?.behaviour == usual.behaviour { &mut harmless } else { &mut harmful } = middle;
        }
        let (trial, reached) =
            self.try_out(up_to(harmful), None, |trial, supplies| trial.run_to_last_switch(supplies))?;
        Ok(reached.ok().map(|()| Parting::Switch(self.place_of(trial.guest()))))
    }
}
