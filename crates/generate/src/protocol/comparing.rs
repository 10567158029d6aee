//! The messages of `--against`.

use probity_model::{Case, GuestAddress};
use probity_search::Settings;
use probity_suite::{Leeway, Line};
use serde::{Deserialize, Serialize};

/// A program counts as hanging once it has used this many times the other's fuel, and this much more.
const SLOWER: u64 = 50;
const HEAD_START: u64 = 4_000_000;

/// What a run gave.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Gave {
    /// Of its status, streams and files; `None` if it did not exit.
    pub digest: Option<u64>,
    /// Byte N is a hash of the lines of standard output whose number leaves N when divided by 8.
    pub lines: [u8; 8],
    pub cost: u64,
}

impl Gave {
    /// The fuel that the other program gets for the same case.
    pub fn fuel_for_other(self) -> u64 {
        self.cost.saturating_mul(SLOWER).saturating_add(HEAD_START)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Round {
    /// For a worker's first round.
    pub begin: Option<(Settings, crate::GrammarFiles)>,
    pub imports: Vec<Case>,
    /// The other program's runs.
    pub theirs: Vec<(Case, Gave)>,
    /// Cases of its own to run and tell of again, as the leeway has changed.
    pub again: Vec<Case>,
    pub leeway: Leeway,
    /// The most runs and symbolic runs that the search may make.
    pub allowance: (u64, u64),
}

#[derive(Default, Serialize, Deserialize)]
pub struct RoundReport {
    pub tried: Vec<(Case, Gave)>,
    pub kept: Vec<Case>,
    pub crashes: Vec<Case>,
    /// Those of the other's runs that end otherwise here, by a new set of edges or as the simplest by way of some edge.
    pub differing: Vec<Case>,
    pub runs: u64,
    pub paths: u64,
    pub covered: u64,
    pub is_exhausted: bool,
}

/// A probe's place, and what tells it from others there. Unlike its index, this is the same in every worker.
pub type Edge = (GuestAddress, u32);

/// One run in detail.
#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub gave: Gave,
    pub edges: Vec<Edge>,
    /// Those of standard output, and then of standard error.
    pub lines: Vec<Line>,
}
