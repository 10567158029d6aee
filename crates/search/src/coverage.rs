//! What all runs so far have covered, and whether one more adds to it.
//!
//! The question is asked after every run, so it is one branch-free pass that the compiler turns into vector code.

use std::collections::BTreeMap;

use probity_model::{GuestAddress, Probe};
use rustc_hash::FxHashSet;

use crate::{Settings, Technique};

/// A probe of another shard counts as this many times more common.
const FOREIGN: f64 = 8.0;
/// Counts from here up share a bucket.
const TOP_COUNT: u16 = 129;
/// Up to here every new highest count is kept, which leads byte by byte through a loop that checks a signature.
const TOP_RECORD: u16 = 16;
/// How far a comparison may lie before the branch or select that uses it.
const FLAGS_REACH: u64 = 48;
/// The longest conditional jump. One that follows another this closely uses the same comparison.
const JUMP_BYTES: u64 = 6;

/// Something that a case was the first to do: hit a probe a number of times in a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub probe: u32,
    least: u16,
    most: u16,
}

impl Claim {
    /// Whether the probe itself was new, and not only its count.
    pub fn is_probe(self) -> bool {
        (self.least, self.most) == (1, u16::MAX)
    }

    /// Whether it is a count in one of the two top buckets.
    pub fn is_many(self) -> bool {
        self.least > TOP_COUNT / 2
    }

    /// Whether it is a highest count so far.
    pub fn is_record(self) -> bool {
        (2..=TOP_RECORD).contains(&self.least) && self.most == u16::MAX
    }

    pub fn holds(self, counters: &[u16]) -> bool {
        (self.least..=self.most).contains(&counters[self.probe as usize])
    }
}

/// A number whose highest bit names the count's bucket: 1, 2, 3-4, 5-8, and so on.
fn spread(count: u16) -> u16 {
    let count = at_most(count, TOP_COUNT);
    count.wrapping_add(count.saturating_sub(1))
}

/// `min`, in operations that SSE2 has for unsigned words.
fn at_most(count: u16, top: u16) -> u16 {
    count.wrapping_sub(count.saturating_sub(top))
}

/// The buckets and highest counts seen of each probe.
#[derive(Default)]
pub(crate) struct Seen {
    buckets: Vec<u16>,
    records: Vec<u16>,
}

impl Seen {
    /// Whether [`absorb`](Self::absorb) would find anything.
    pub fn is_new(&mut self, counters: &[u16]) -> bool {
        self.grow(counters.len());
        let news = counters.iter().zip(&self.buckets).zip(&self.records).map(|((&count, &seen), &record)| {
            // The unseen bits outweigh the seen ones exactly when the highest bit is among them.
            let bits = spread(count);
            (bits & !seen).saturating_sub(bits & seen) | at_most(count, TOP_RECORD).saturating_sub(record)
        });
        news.fold(0, |any, new| any | new) != 0
    }

    /// Adds a run and says what was new. Without `counts`, only probes are.
    pub fn absorb(&mut self, counters: &[u16], counts: bool) -> Vec<Claim> {
        self.grow(counters.len());
        let mut claims = Vec::new();
        for (index, &count) in counters.iter().enumerate().filter(|(_, count)| **count != 0) {
            let (seen, record) = (&mut self.buckets[index], &mut self.records[index]);
            let mut claim = |least, most| claims.push(Claim { probe: index as u32, least, most });
            let bucket = 1 << spread(count).ilog2();
            let capped = count.min(TOP_RECORD);
            if *seen == 0 {
                claim(1, u16::MAX);
            }
            if counts && *seen != 0 && *seen & bucket == 0 {
                claim(bucket / 2 + 1, if count < TOP_COUNT { bucket } else { u16::MAX });
            }
            if counts && capped > (*record).max(1) {
                claim(capped, u16::MAX);
            }
            (*seen, *record) = if counts { (*seen | bucket, capped.max(*record)) } else { (u16::MAX, TOP_RECORD) };
        }
        claims
    }

    /// Whether the run hit a probe that is not among these.
    pub fn lacks_probe(&mut self, counters: &[u16]) -> bool {
        self.grow(counters.len());
        counters.iter().zip(&self.buckets).fold(false, |any, (&count, &seen)| any | (count != 0) & (seen == 0))
    }

    fn grow(&mut self, probes: usize) {
        if self.buckets.len() < probes {
            self.buckets.resize(probes, 0);
            self.records.resize(probes, 0);
        }
    }
}

/// The coverage of the runs that exited.
#[derive(Default)]
pub(crate) struct Coverage {
    pub seen: Seen,
    /// The indices of the covered probes, in the order in which they were first hit.
    pub order: Vec<u32>,
    /// For each branch and select reached, whether it has gone each way.
    sides: BTreeMap<GuestAddress, [bool; 2]>,
    /// How many of them have gone only one way.
    pub one_sided: u64,
    /// How many sampled runs hit each probe.
    hits: Vec<u32>,
    /// The covered probes that another shard works hardest on.
    foreign: FxHashSet<u32>,
}

impl Coverage {
    pub fn absorb(&mut self, counters: &[u16], probes: &[Probe], settings: &Settings) -> Vec<Claim> {
        let claims = self.seen.absorb(counters, settings.uses(Technique::Counts));
        for claim in claims.iter().filter(|claim| claim.is_probe()) {
            self.order.push(claim.probe);
            if let Probe::Branch { site, taken } | Probe::Select { site, taken } = probes[claim.probe as usize] {
                self.foreign.extend(settings.shard.filter(|shard| !shard.owns(site)).map(|_| claim.probe));
                let sides = self.sides.entry(site).or_default();
                self.one_sided -= u64::from(sides[0] != sides[1]);
                sides[usize::from(taken)] = true;
                self.one_sided += u64::from(sides[0] != sides[1]);
            }
        }
        claims
    }

    /// Counts a run towards how common each probe is.
    pub fn sample(&mut self, counters: &[u16]) {
        self.hits.resize(counters.len(), 0);
        for (hits, &count) in self.hits.iter_mut().zip(counters) {
            *hits = hits.wrapping_add(u32::from(count != 0));
        }
    }

    /// How much work a probe has had, or can be left to other shards, in sampled runs.
    pub fn familiarity(&self, probe: u32) -> f64 {
        let hits = f64::from(self.hits.get(probe as usize).copied().unwrap_or(0)) + 8.0;
        if self.foreign.contains(&probe) { hits * FOREIGN } else { hits }
    }

    pub fn has_side(&self, site: GuestAddress, taken: bool) -> bool {
        self.sides.get(&site).is_some_and(|sides| sides[usize::from(taken)])
    }

    /// Whether what uses the comparison or call at this address has gone only one way.
    pub fn is_open(&self, compare: GuestAddress) -> bool {
        let mut users = self.sides.range(compare..compare + FLAGS_REACH);
        users.next().is_some_and(|(&first, sides)| {
            let second = users.next().filter(|(site, _)| **site <= first + JUMP_BYTES);
            sides[0] != sides[1] || second.is_some_and(|(_, sides)| sides[0] != sides[1])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_check_agrees_with_the_claims_and_they_hold() {
        let mut rng = fastrand::Rng::with_seed(1);
        for counts in [true, false] {
            let mut seen = Seen::default();
            for round in 0..20_000 {
                let mut counters = vec![0; 1 + round / 200];
                counters[rng.usize(..=round / 200)] = rng.u16(..) >> rng.u32(..16);
                let new = seen.is_new(&counters);
                let claims = seen.absorb(&counters, counts);
                assert_eq!(new, !claims.is_empty(), "{counters:?}");
                assert!(claims.iter().all(|claim| claim.holds(&counters)), "{counters:?} {claims:?}");
                assert!(!seen.is_new(&counters));
            }
        }
    }
}
