//! What only some ways of measuring know about a module: hit counts, and the code that they could not watch.

use std::collections::{BTreeMap, BTreeSet};

use probity_model::ModuleAddress;

use crate::{Coverage, ModuleCoverage, SourceLine};

/// Code that no run could watch. It is in none of the module's other tables, so it counts in no total.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unmeasured {
    /// Source lines.
    pub lines: BTreeSet<SourceLine>,
    /// The entries of functions.
    pub functions: BTreeSet<ModuleAddress>,
    /// The starts of blocks.
    pub blocks: BTreeSet<ModuleAddress>,
    /// Conditional jumps.
    pub branches: BTreeSet<ModuleAddress>,
}

/// How often code ran, in the runs that counted. What is left out ran in none of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HitCounts {
    /// The most frequent statement of a line, summed over the functions that have one.
    pub lines: BTreeMap<SourceLine, u64>,
    /// By start.
    pub blocks: BTreeMap<ModuleAddress, u64>,
    /// By conditional jump, and whether it jumped.
    pub outcomes: BTreeMap<(ModuleAddress, bool), u64>,
}

impl HitCounts {
    pub(crate) fn merge(&mut self, other: HitCounts) {
        add(&mut self.lines, other.lines);
        add(&mut self.blocks, other.blocks);
        add(&mut self.outcomes, other.outcomes);
    }
}

fn add<K: Ord>(into: &mut BTreeMap<K, u64>, from: BTreeMap<K, u64>) {
    for (key, count) in from {
        let sum = into.entry(key).or_default();
        *sum = sum.saturating_add(count);
    }
}

impl Coverage {
    /// How often a line ran in all modules, if a run that counted reached it.
    pub fn line_count(&self, source: &SourceLine) -> Option<u64> {
        self.modules.values().filter_map(|module| module.counts.lines.get(source).copied()).reduce(u64::saturating_add)
    }
}

impl ModuleCoverage {
    /// What either side measured is measured. The other tables must be merged first.
    pub(crate) fn merge_unmeasured(&mut self, other: Unmeasured) {
        let Unmeasured { lines, functions, blocks, branches } = &mut self.unmeasured;
        lines.extend(other.lines);
        functions.extend(other.functions);
        blocks.extend(other.blocks);
        branches.extend(other.branches);
        lines.retain(|source| !self.lines.get(&source.file).is_some_and(|file| file.contains_key(&source.line)));
        for (entry, function) in &self.functions {
            functions.remove(entry);
            for start in function.blocks.keys() {
                blocks.remove(start);
            }
            for site in function.branches.keys() {
                branches.remove(site);
            }
        }
    }
}
