//! The profile of a whole command, in each of its forms.

use std::collections::BTreeMap;
use std::io::{self, Write};

use indexmap::IndexMap;
use probity_base::{grouped, printable};
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use super::ProcessProfile;
use crate::Collected;
use crate::counting::{Call, Costs, write_callgrind};
use crate::names::{Lines, Site};

/// The sum of all processes.
pub struct Profile {
    costs: Costs<[u64; 1]>,
    /// By mnemonic, the most frequent first.
    mix: Vec<(String, u64)>,
    calls: Vec<Call>,
    /// Own instructions, by outer stack and innermost function.
    stacks: IndexMap<(Option<usize>, usize), u64, FxBuildHasher>,
}

fn weight(&[instructions]: &[u64; 1]) -> u64 {
    instructions
}

impl Profile {
    /// Sums and names what the processes left.
    pub fn new(Collected { results: processes, missing }: &Collected<ProcessProfile>, lines: Lines) -> Self {
        let mut costs = Costs::new(processes.iter().map(|process| &process.tally), *missing, lines);
        let names = &mut costs.names;
        let mut mix = BTreeMap::<String, u64>::new();
        let mut calls = BTreeMap::<(Site, usize), (u64, u64)>::new();
        let mut stacks = IndexMap::default();
        for process in processes {
            process.mix.iter().for_each(|(mnemonic, times)| *mix.entry(mnemonic.clone()).or_default() += times);
            let Some(graph) = &process.graph else { continue };
            let modules: Vec<_> = process.tally.modules.iter().map(|module| names.adopt(module)).collect();
            for &(site, callee, times, inclusive) in &graph.calls {
                let callee = names.function_at(callee.renumbered(&modules));
                let sums = calls.entry((site.renumbered(&modules), callee)).or_default();
                *sums = (sums.0 + times, sums.1 + inclusive);
            }
            let mut renumbered = Vec::with_capacity(graph.stacks.len());
            for &(outer, function, own) in &graph.stacks {
                let function = names.function_at(function.renumbered(&modules));
                let entry = stacks.entry((outer.map(|outer| renumbered[outer]), function));
                renumbered.push(entry.index());
                *entry.or_default() += own;
            }
        }
        let calls = Vec::from_iter(calls.into_iter().map(|((site, callee), (times, inclusive))| {
            let callee_line = names.line_at(names.function_start(callee)).map_or(0, |line| line.number);
            Call { site, callee, callee_line, times, inclusive }
        }));
        let mut mix = Vec::from_iter(mix);
        mix.sort_by_key(|(_, times)| std::cmp::Reverse(*times));
        Self { costs, mix, calls, stacks }
    }

    /// Each block's start, function, number of instructions and runs; those that ran the most instructions first.
    fn blocks(&self) -> Vec<(Site, usize, u64, u64)> {
        let blocks = self.costs.instructions.chunk_by(|one, next| {
            !next.starts_row && one.site.plus(one.length.into()) == next.site && one.counts == next.counts
        });
        let mut blocks: Vec<_> =
            blocks.map(|all| (all[0].site, all[0].function, all.len() as u64, all[0].counts[0])).collect();
        blocks.sort_by_key(|&(_, _, size, runs)| std::cmp::Reverse(size * runs));
        blocks
    }

    /// The total, and so many rows of each table.
    pub fn text(&self, most: usize) -> String {
        let (names, [total]) = (&self.costs.names, self.costs.total());
        let columns = |counts: Option<&[u64; 1]>| match counts {
            Some(&[count]) => format!("{:>17} {:>5.1}%", grouped(count), 100.0 * count as f64 / total as f64),
            None => format!("{:>17} {:>6}", "instructions", "share"),
        };
        let mut text = format!("{} instructions\n{}", grouped(total), self.costs.tables(most, weight, columns));
        if most == 0 || total == 0 {
            return text;
        }
        text += &format!("\n{}  block\n", columns(None));
        for (site, function, size, runs) in self.blocks().into_iter().take(most) {
            let place = format!("{}+{:#x} in {}", names.module_name(site.0), site.1, names.function(function).name);
            text += &format!("{}  {}, {} runs\n", columns(Some(&[size * runs])), printable(&place), grouped(runs));
        }
        text += &format!("\n{}  mnemonic\n", columns(None));
        text.extend(self.mix.iter().take(most).map(|(name, times)| format!("{}  {name}\n", columns(Some(&[*times])))));
        text
    }

    /// Everything but the calls.
    pub fn json(&self) -> Value {
        let names = &self.costs.names;
        let mut all = self.costs.json(weight, |[instructions]| json!({ "instructions": instructions }));
        let blocks = self.blocks().into_iter().map(|(Site(module, address), function, size, runs)| {
            let (module, function) = (names.path(module).to_string_lossy(), &names.function(function).name);
            json!({ "module": module, "address": address, "function": function, "runs": runs, "instructions": size * runs })
        });
        all["blocks"] = blocks.collect();
        all["mix"] = self.mix.iter().cloned().collect();
        all
    }

    /// For KCachegrind and `callgrind_annotate`.
    pub fn write_callgrind(&self, command: &str, out: impl Write) -> io::Result<()> {
        write_callgrind(&self.costs, &self.calls, command, out)
    }

    /// One line for each stack, as flame graphs are made from.
    pub fn write_folded(&self, mut out: impl Write) -> io::Result<()> {
        let frame = |stack: usize| self.stacks.get_index(stack).map(|(frame, _)| *frame);
        for (&innermost, own) in self.stacks.iter().filter(|(_, own)| **own > 0) {
            let frames = std::iter::successors(Some(innermost), |(outer, _)| frame((*outer)?));
            let mut frames: Vec<_> =
                frames.map(|(_, function)| self.costs.names.function(function).name.replace(';', ",")).collect();
            frames.reverse();
            writeln!(out, "{} {own}", printable(&frames.join(";")))?;
        }
        Ok(())
    }
}
