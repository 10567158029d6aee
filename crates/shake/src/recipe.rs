//! What can be varied, and the text that names one choice of it all.

use std::fmt;
use std::str::FromStr;

use probity_engine::{Schedule, Variation};
use serde::Serialize;

const PLAIN: &str = "plain";

/// Something that natively differs from run to run, or from build to build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Factor {
    /// What a new stack frame holds.
    UninitialisedStack,
    /// What a new heap block holds.
    UninitialisedHeap,
    /// Where things are in memory.
    Addresses,
    /// What the clocks show.
    Time,
    /// What the kernel and the processor give as random.
    Random,
    /// The ids of the process and its threads.
    Pid,
    /// When threads take turns.
    Schedule,
}

impl Factor {
    /// In the order in which they are tried. What is left in fresh memory depends on all the others, so it is first.
    pub const ALL: [Self; 7] = [
        Self::UninitialisedStack,
        Self::UninitialisedHeap,
        Self::Addresses,
        Self::Time,
        Self::Random,
        Self::Pid,
        Self::Schedule,
    ];

    fn key(self) -> &'static str {
        ["stack", "heap", "addresses", "time", "random", "pid", "schedule"][self as usize]
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// All that makes one run differ from another. As text it is, say, `stack=1,time=7`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recipe {
    /// The seed for fresh stack; with 0, it holds what was left there.
    pub(crate) stack: u64,
    /// The same for fresh heap.
    pub(crate) heap: u64,
    pub(crate) variation: Variation,
}

impl Recipe {
    fn seed(&mut self, factor: Factor) -> Option<&mut u64> {
        let seeds = &mut self.variation.seeds;
        Some(match factor {
            Factor::UninitialisedStack => &mut self.stack,
            Factor::UninitialisedHeap => &mut self.heap,
            Factor::Addresses => &mut seeds.addresses,
            Factor::Time => &mut seeds.time,
            Factor::Random => &mut seeds.random,
            Factor::Pid => &mut seeds.pid,
            Factor::Schedule => return None,
        })
    }

    pub(crate) fn with(mut self, factor: Factor, seed: u64) -> Self {
        match self.seed(factor) {
            Some(slot) => *slot = seed,
            None => self.variation.schedule = Schedule::Random { seed, switches: u64::MAX },
        }
        self
    }

    pub(crate) fn scheduled(self, schedule: Schedule) -> Self {
        Self { variation: Variation { schedule, ..self.variation }, ..self }
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut recipe = *self;
        let value = |factor| match (recipe.seed(factor).copied(), self.variation.schedule) {
            (Some(0), _) | (None, Schedule::Long) => None,
            (Some(seed), _) | (None, Schedule::Random { seed, switches: u64::MAX }) => Some(seed.to_string()),
            (None, Schedule::Short) => Some("short".into()),
            (None, Schedule::Random { seed, switches }) => Some(format!("{seed}:{switches}")),
        };
        let parts = Factor::ALL.into_iter().zip(Factor::ALL.map(value));
        let parts: Vec<_> = parts.filter_map(|(factor, value)| Some(format!("{}={}", factor.key(), value?))).collect();
        f.write_str(&if parts.is_empty() { PLAIN.into() } else { parts.join(",") })
    }
}

/// The text is no [`Recipe`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a setting such as time=7; the names are stack, heap, addresses, time, random, pid and schedule")]
pub struct BadRecipe(String);

impl FromStr for Recipe {
    type Err = BadRecipe;

    fn from_str(text: &str) -> Result<Self, BadRecipe> {
        let add = |recipe: Self, part: &str| {
            let (key, value) = part.split_once('=')?;
            let factor = Factor::ALL.into_iter().find(|factor| factor.key() == key)?;
            Some(match (factor, value.split_once(':')) {
                (Factor::Schedule, None) if value == "short" => recipe.scheduled(Schedule::Short),
                (Factor::Schedule, Some((seed, switches))) => {
                    recipe.scheduled(Schedule::Random { seed: seed.parse().ok()?, switches: switches.parse().ok()? })
                }
                _ => recipe.with(factor, value.parse().ok()?),
            })
        };
        let mut parts = text.split(',').filter(|&part| part != PLAIN);
        parts.try_fold(Self::default(), |recipe, part| add(recipe, part).ok_or_else(|| BadRecipe(part.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_names_each_recipe() {
        for text in
            ["plain", "stack=1,heap=2,addresses=3,time=4,random=5,pid=6,schedule=7", "schedule=short", "schedule=1:0"]
        {
            assert_eq!(text.parse::<Recipe>().unwrap().to_string(), text);
        }
        for text in ["", "time", "time=-1", "pid=short", "pid=1:2", "moon=1"] {
            assert!(text.parse::<Recipe>().is_err(), "{text}");
        }
    }
}
