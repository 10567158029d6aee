//! How a search is set up.

use std::str::FromStr;

use probity_model::Limits;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use crate::Shard;

/// Everything that, with the program, decides what a search does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// How cases are chosen.
    pub strategy: Strategy,
    /// Seeds every random choice. Each worker needs its own.
    pub seed: u64,
    /// The most fuel that a run may use.
    pub fuel: u64,
    /// The most arguments that a case may have.
    pub generated_args: usize,
    /// The part of the search to do, if not all of it.
    pub shard: Option<Shard>,
    /// Techniques that are switched off, for an ablation.
    pub without: Vec<Technique>,
}

impl Default for Settings {
    fn default() -> Self {
        let fuel = Limits::default().fuel();
        Self { strategy: Strategy::default(), seed: 0, fuel, generated_args: 0, shard: None, without: Vec::new() }
    }
}

/// How cases are chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// Mutation and solving, each with a share of the work that follows its recent yield.
    #[default]
    Hybrid,
    /// Solving alone: the shortest prefix whose suffix holds the most unvisited blocks.
    Pshc,
    /// Solving alone: the deepest untried branch of the latest path.
    Dfs,
    /// Mutation alone.
    Random,
}

/// A part of the hybrid search that can be switched off by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Technique {
    /// Symbolic runs and solving.
    Solving,
    /// Solving again with fewer constraints after an infeasible answer.
    Recovery,
    /// Putting one operand of a comparison where the input holds the other.
    Operands,
    /// Keeping cases that come closer to passing a comparison.
    Distance,
    /// Strings from the program's files as tokens.
    Strings,
    /// Tokens learnt from comparisons and from changes that paid.
    Tokens,
    /// Keeping cases that take an edge a new number of times.
    Counts,
    /// Repeating the bytes that one pass of a loop consumed.
    Repeats,
    /// Joining parts of two cases.
    Splicing,
    /// Mutating whole words, lines and bracketed groups.
    Structure,
    /// Shortening a case before it is mutated.
    Trimming,
    /// Giving more work to cases that reach rare edges.
    Rarity,
    /// Sharing work by recent yield, and not evenly.
    Yield,
}

impl Settings {
    pub(crate) fn uses(&self, technique: Technique) -> bool {
        !self.without.contains(&technique)
    }
}

macro_rules! parse_by_name {
    ($($name:ty),*) => {$(
        impl FromStr for $name {
            type Err = serde::de::value::Error;
            fn from_str(name: &str) -> Result<Self, Self::Err> {
                Self::deserialize(name.into_deserializer())
            }
        }
    )*};
}
parse_by_name!(Strategy, Technique);
