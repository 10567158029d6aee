//! The cases worth mutating, and how much work each deserves.
//!
//! A case is here for what it was the first to do, its claims. A smaller case that meets them all takes its place.

use fastrand::Rng;
use probity_model::Case;

use crate::coverage::{Claim, Coverage};
use crate::lottery::Lottery;

/// Past either bound, a case that claims only counts displaces another such case.
const MOST_ENTRIES: usize = 8192;
const MOST_BYTES: usize = 32 << 20;
/// What a new count is worth beside a new probe.
const COUNT_WORTH: f64 = 0.05;

pub(crate) struct Entry {
    pub case: Case,
    pub cost: u64,
    /// The least that it has cost, which a smaller case in its place may at most double.
    pub least_cost: u64,
    pub claims: Vec<Claim>,
    /// Batches of mutations made from it.
    pub visits: u32,
    pub trimmed: bool,
    /// Its size when the caller last saw it.
    pub reported_size: usize,
}

impl Entry {
    pub fn claims_probe(&self) -> bool {
        self.claims.iter().any(|claim| claim.is_probe())
    }

    /// Whether it only took some loop further than before.
    pub fn claims_record(&self) -> bool {
        !self.claims_probe() && self.claims.iter().any(|claim| claim.is_record())
    }

    pub fn claims_hold(&self, counters: &[u16]) -> bool {
        self.claims.iter().all(|claim| claim.holds(counters))
    }

    fn weight(&self, coverage: Option<&Coverage>, usual_cost: f64) -> f64 {
        let worth = self.claims.iter().map(|claim| {
            let hits = coverage.map_or(1.0, |coverage| coverage.familiarity(claim.probe));
            (if claim.is_probe() { 1.0 } else { COUNT_WORTH * COUNT_WORTH }) / (hits * hits.sqrt())
        });
        let speed = (usual_cost / self.cost as f64).min(1.0);
        (worth.sum::<f64>() * speed / f64::from(self.visits + 1)).sqrt()
    }
}

#[derive(Default)]
pub(crate) struct Corpus {
    pub entries: Vec<Entry>,
    /// The entry that claims each probe. Such entries are never displaced.
    owners: Vec<u32>,
    bytes: usize,
    /// The sum of the logarithms of the costs of the entries that claim a probe, so that a few slow ones do not set what is
    /// usual. The others are there for being long.
    log_costs: u64,
    costed: u64,
    lottery: Lottery,
    draws_left: usize,
}

impl Corpus {
    /// Adds an entry, unless there is no room for one of so little worth.
    pub fn add(&mut self, entry: Entry, rng: &mut Rng) -> Option<usize> {
        let full = self.entries.len() >= MOST_ENTRIES || self.bytes > MOST_BYTES;
        let mut index = self.entries.len();
        if full && !entry.claims_probe() {
            index = (0..8).map(|_| rng.usize(..index)).find(|&other| {
                let other = &self.entries[other];
                !other.claims_probe() && (self.bytes <= MOST_BYTES || other.case.size() >= entry.case.size())
            })?;
            self.bytes -= self.entries[index].case.size();
        }
        for claim in entry.claims.iter().filter(|claim| claim.is_probe()) {
            self.owners.resize(self.owners.len().max(claim.probe as usize + 1), 0);
            self.owners[claim.probe as usize] = index as u32;
        }
        self.bytes += entry.case.size();
        if entry.claims_probe() {
            self.log_costs += u64::from(entry.cost.ilog2());
            self.costed += 1;
        }
        self.draws_left = self.draws_left.saturating_sub(if entry.claims_probe() { 16 } else { 1 });
        match self.entries.get_mut(index) {
            Some(displaced) => *displaced = entry,
            None => self.entries.push(entry),
        }
        Some(index)
    }

    /// Puts another case that meets an entry's claims in its place.
    pub fn replace(&mut self, index: usize, case: &Case, cost: u64) {
        let entry = &mut self.entries[index];
        self.bytes = self.bytes - entry.case.size() + case.size();
        if entry.claims_probe() {
            self.log_costs = self.log_costs - u64::from(entry.cost.ilog2()) + u64::from(cost.ilog2());
        }
        entry.case.clone_from(case);
        (entry.cost, entry.least_cost) = (cost, cost.min(entry.least_cost));
    }

    /// The entry that claims a covered probe.
    pub fn owner(&self, probe: u32) -> usize {
        self.owners[probe as usize] as usize
    }

    /// About the geometric mean of the entries' costs, rounded up.
    pub fn usual_cost(&self) -> Option<u64> {
        // The one entry of a program without a branch claims nothing.
        let only = || Some(2 * self.entries.first()?.cost);
        (self.costed > 0).then(|| 2 << self.log_costs.div_ceil(self.costed)).or_else(only)
    }

    /// Draws an entry, favouring the fast, the little tried and, given `coverage`, those with rare claims.
    pub fn draw(&mut self, coverage: Option<&Coverage>, rng: &mut Rng) -> Option<usize> {
        let usual_cost = self.usual_cost()? as f64;
        if self.draws_left == 0 {
            self.lottery.refill(self.entries.iter().map(|entry| entry.weight(coverage, usual_cost)));
            self.draws_left = 1 + self.entries.len() / 32;
        }
        self.draws_left -= 1;
        self.lottery.draw(rng)
    }
}
