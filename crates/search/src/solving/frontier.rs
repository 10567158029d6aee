//! Chooses which of the corpus's cases the hybrid search runs symbolically.
//!
//! A symbolic run costs hundreds of plain ones, so it goes to the case that reaches the one-sided branch with the
//! most code behind it, among those that such runs have passed least often.

use probity_model::{Case, Probe};

use super::graph::Graph;
use crate::bench::Bench;
use crate::mutation::trim;

/// The price of looking at one probe, in fuel.
const PROBE_COST: u64 = 150;
/// A longer case is trimmed before it is traced. A shorter one keeps its spare bytes for the solver to use.
const LONGEST_UNTRIMMED: usize = 256;

#[derive(Default)]
pub(super) struct Frontier {
    /// Covered probes whose other side was uncovered when last looked at.
    probes: Vec<u32>,
    /// How many of the covered probes have been looked at.
    known: usize,
    /// How many of them have been looked at for [`Self::untraced`].
    swept: usize,
    /// How many traced cases hit each probe.
    passes: Vec<u32>,
}

impl Frontier {
    /// The case that claims the most promising probe, unless every such probe has been passed already.
    pub fn choose(&mut self, graph: &mut Graph, bench: &mut Bench) -> Option<Case> {
        let coverage = &bench.shared.coverage;
        self.probes.extend(&coverage.order[self.known..]);
        self.known = coverage.order.len();
        self.passes.resize(bench.executor.probes().len(), 0);
        bench.shared.stats.cost += PROBE_COST * self.probes.len() as u64;
        let mut best = None;
        self.probes.retain(|&probe| {
            let (Probe::Branch { site, taken } | Probe::Select { site, taken }) =
                bench.executor.probes()[probe as usize]
            else {
                return false;
            };
            if self.passes[probe as usize] > 0 || coverage.has_side(site, !taken) {
                return false;
            }
            let other = graph.side(bench.executor, site, !taken).and_then(|at| graph.node(bench.executor, at));
            best = best.max(Some((other.map_or(0, |node| graph.score(bench.executor, node)), probe)));
            true
        });
        let (_, probe) = best?;
        self.passes[probe as usize] += 1;
        Some(case_for(probe, bench))
    }

    /// A case that reaches something that no traced case has. Even with every branch there covered, a division or an
    /// index may still be made to fail.
    pub fn untraced(&mut self, bench: &mut Bench) -> Option<Case> {
        let rest = &bench.shared.coverage.order[self.swept..self.known];
        let found = rest.iter().position(|&probe| self.passes[probe as usize] == 0);
        self.swept += found.map_or(rest.len(), |index| index + 1);
        Some(case_for(rest[found?], bench))
    }

    /// Notes the counters of a case that is about to be traced.
    pub fn pass(&mut self, counters: &[u16]) {
        self.passes.resize(counters.len(), 0);
        for (passes, &count) in self.passes.iter_mut().zip(counters) {
            *passes = passes.saturating_add(u32::from(count != 0));
        }
    }
}

fn case_for(probe: u32, bench: &mut Bench) -> Case {
    let owner = bench.shared.corpus.owner(probe);
    if bench.shared.corpus.entries[owner].case.size() > LONGEST_UNTRIMMED {
        trim(owner, bench);
    }
    bench.shared.corpus.entries[owner].case.clone()
}
