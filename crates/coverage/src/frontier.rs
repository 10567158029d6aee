//! The edge of coverage: the branches that have gone only one way, and what stands in the way of the other.

use std::cmp::Reverse;

use probity_model::ModuleAddress;
use serde::{Deserialize, Serialize};

use crate::{Branch, Coverage, Function};

/// Why no test takes a branch's other side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// Its condition held no byte of input.
    Independent,
    /// It tests the result of a call that the system would have to refuse.
    NeedsFailure,
    /// Input went into an instruction of its function that the lifter has no semantics for.
    Unmodelled,
    /// No input takes it after the decisions that led up to it.
    Infeasible,
    /// The solver or the trace ran out of its budget.
    GaveUp,
    /// The solver gave an input for it, but that went elsewhere, crashed or made no test.
    Solved,
    /// There was no time to ask.
    Untried,
}

impl Reason {
    /// As a report words it.
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Independent => "does not depend on input",
            Self::NeedsFailure => "needs a system call to fail",
            Self::Unmodelled => "instruction not modelled",
            Self::Infeasible => "infeasible on the paths tried",
            Self::GaveUp => "solver gave up",
            Self::Solved => "solved, but the input made no test",
            Self::Untried => "not tried in the time",
        }
    }
}

/// What `gen` found out about a branch that went only one way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    /// The uncovered blocks that the other side leads to, counted up to [`Obstacle::MOST_BLOCKS`].
    pub blocks_behind: u32,
    /// Why they were not reached.
    pub reason: Reason,
}

impl Obstacle {
    /// Where counting stops.
    pub const MOST_BLOCKS: u32 = 1000;
}

/// A branch at the edge of coverage.
#[derive(Clone, Copy, Debug)]
pub struct Gap<'a> {
    /// The module's name.
    pub module: &'a str,
    /// The function that holds it.
    pub function: &'a Function,
    /// The conditional jump.
    pub site: ModuleAddress,
    /// The way that it has gone, and its line.
    pub branch: &'a Branch,
    /// What stands in the way.
    pub obstacle: Obstacle,
}

impl Coverage {
    /// The explained branches that have still gone only one way, those with the most code behind them first.
    pub fn frontier(&self) -> Vec<Gap<'_>> {
        let mut gaps = Vec::new();
        for (name, module) in &self.modules {
            for function in module.functions.values() {
                let one_sided = function.branches.iter().filter(|(_, branch)| branch.taken != branch.not_taken);
                gaps.extend(one_sided.filter_map(|(&site, branch)| {
                    Some(Gap { module: name, function, site, branch, obstacle: *module.obstacles.get(&site)? })
                }));
            }
        }
        gaps.sort_by_key(|gap| Reverse(gap.obstacle.blocks_behind));
        gaps
    }
}
