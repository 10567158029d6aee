//! Depth-first search, the classic baseline: flip the deepest untried decision of the latest path.

use std::collections::VecDeque;

use super::graph::Graph;
use super::paths::Flip;
use super::{Choice, NewPath, Scheduler};
use crate::bench::Bench;

/// Past this many untried decisions the shallowest are forgotten; no run is long enough to come back to them.
const MOST_UNTRIED: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Dfs {
    untried: VecDeque<Flip>,
}

impl Scheduler for Dfs {
    fn add(&mut self, new: &NewPath, _: &mut Graph, _: &mut Bench) {
        self.untried.extend((new.suffix..new.decisions.len()).map(|index| new.flip(index)));
        self.untried.drain(..self.untried.len().saturating_sub(MOST_UNTRIED));
    }

    fn select(&mut self, _: &mut Graph, _: &mut Bench) -> Option<Choice> {
        self.untried.pop_back().map(|flip| Choice { flip, uncovered: false })
    }
}
