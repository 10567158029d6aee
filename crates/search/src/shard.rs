//! One part of a search that several machines share. The parts never talk to each other.

use std::hash::{BuildHasher, Hash, Hasher};
use std::str::FromStr;

use probity_model::{Decision, GuestAddress};
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

const MOST_SHARDS: u32 = 1 << 16;
/// The tree is cut this much deeper than it takes to give each part one subtree, as subtrees differ in size.
const SPARE_DEPTH: u32 = 5;
/// The code is dealt out in stretches of this many bytes, about a function each.
const STRETCH: u64 = 2048;

/// Part `index` of `count`, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    index: u32,
    count: u32,
}

impl Shard {
    /// Each part makes other random choices. The first makes those of a search that is not divided.
    pub fn seed(self, seed: u64) -> u64 {
        if self.index == 1 { seed } else { FxBuildHasher.hash_one((seed, self.index)) }
    }

    /// Whether this part works hardest on the branch at this place.
    pub(crate) fn owns(self, site: GuestAddress) -> bool {
        site.0 / STRETCH % u64::from(self.count) == u64::from(self.index - 1)
    }

    /// Solving alone makes no random choices, so it divides the tree of paths. Every part explores the first few
    /// decisions, and they decide which part goes on from there.
    pub(crate) fn prune(self, decisions: &mut Vec<Decision>) {
        let shared = (self.count.ilog2() + SPARE_DEPTH) as usize;
        let mut hasher = FxBuildHasher.build_hasher();
        decisions.iter().take(shared).for_each(|decision| (decision.site, decision.kind).hash(&mut hasher));
        if hasher.finish() % u64::from(self.count) != u64::from(self.index - 1) {
            decisions.truncate(shared);
        }
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse =
            |(index, count): (&str, &str)| Some(Self { index: index.parse().ok()?, count: count.parse().ok()? });
        let is_valid = |shard: &Self| (1..=shard.count).contains(&shard.index) && shard.count <= MOST_SHARDS;
        let shard = text.split_once('/').and_then(parse).filter(is_valid);
        shard.ok_or(format!("expected I/N, such as 2/4, with I from 1 to N, and N at most {MOST_SHARDS}"))
    }
}
