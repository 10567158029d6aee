//! Counts by instruction from all processes, summed by function and by line.

use std::hash::Hash;

use indexmap::IndexMap;
use probity_base::printable;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::names::{Line, Lines, ModuleId, Names, Site};

/// An array with a count for each kind of event, instructions first.
pub trait Counts: Copy + Default + AsRef<[u64]> + AsMut<[u64]> {
    fn add(&mut self, other: &Self) {
        self.as_mut().iter_mut().zip(other.as_ref()).for_each(|(sum, count)| *sum += count);
    }
}

impl<const N: usize> Counts for [u64; N] where Self: Default {}

/// Instructions in a row, by the place of the first and their lengths, and the counts that each of them has.
#[derive(Serialize, Deserialize)]
pub struct Row<C>(pub Site, pub Vec<u8>, pub C);

/// What one process counted. Rows may overlap.
#[derive(Serialize, Deserialize)]
pub struct Tally<C> {
    pub modules: Vec<ModuleId>,
    pub rows: Vec<Row<C>>,
}

/// One instruction.
pub struct Cost<C> {
    pub site: Site,
    pub length: u8,
    pub starts_row: bool,
    pub function: usize,
    pub line: Option<Line>,
    pub counts: C,
}

/// Every instruction that ran, in the order of their places.
pub struct Costs<C> {
    pub names: Names,
    pub instructions: Vec<Cost<C>>,
    /// How many processes were counted in part or not at all.
    pub missing: usize,
}

impl<C: Counts> Costs<C> {
    pub fn new<'a>(tallies: impl IntoIterator<Item = &'a Tally<C>>, missing: usize, lines: Lines) -> Self
    where
        C: 'a,
    {
        let mut names = Names::new(lines);
        let mut summed: IndexMap<(Site, &[u8]), C, FxBuildHasher> = IndexMap::default();
        for tally in tallies {
            let modules: Vec<_> = tally.modules.iter().map(|module| names.adopt(module)).collect();
            for Row(site, lengths, counts) in &tally.rows {
                summed.entry((site.renumbered(&modules), lengths)).or_default().add(counts);
            }
        }
        summed.sort_unstable_keys();
        let mut instructions = Vec::new();
        for ((start, lengths), counts) in summed {
            let mut site = start;
            for &length in lengths {
                instructions.push(Cost { site, length, starts_row: site == start, function: 0, line: None, counts });
                site = site.plus(length.into());
            }
        }
        instructions.sort_by_key(|cost| cost.site);
        instructions.dedup_by(|again, first| {
            let is_same = again.site == first.site;
            if is_same {
                first.counts.add(&again.counts);
                first.starts_row |= again.starts_row;
            }
            is_same
        });
        for cost in &mut instructions {
            (cost.function, cost.line) = (names.function_at(cost.site), names.line_at(cost.site));
        }
        Self { names, instructions, missing }
    }

    pub fn total(&self) -> C {
        self.sums(|_| Some(())).pop().map_or_else(C::default, |(_, total)| total)
    }

    /// Sums the instructions that have the same key.
    pub fn sums<K: Hash + Eq>(&self, key: impl Fn(&Cost<C>) -> Option<K>) -> Vec<(K, C)> {
        let mut sums: IndexMap<K, C, FxBuildHasher> = IndexMap::default();
        for cost in &self.instructions {
            if let Some(key) = key(cost) {
                sums.entry(key).or_default().add(&cost.counts);
            }
        }
        sums.into_iter().collect()
    }

    /// The same, the heaviest first.
    fn ranked<K: Hash + Eq>(&self, key: fn(&Cost<C>) -> Option<K>, weight: fn(&C) -> u64) -> Vec<(K, C)> {
        let mut sums = self.sums(key);
        sums.sort_by_key(|(_, counts)| std::cmp::Reverse(weight(counts)));
        sums
    }

    /// The heaviest functions and lines under their headings. `columns` shows counts, or the columns' titles.
    pub fn tables(&self, most: usize, weight: fn(&C) -> u64, columns: impl Fn(Option<&C>) -> String) -> String {
        let names = &self.names;
        let functions = self.ranked(|cost| Some(cost.function), weight).into_iter().map(|(function, counts)| {
            let function = names.function(function);
            (format!("{} ({})", function.name, names.module_name(function.module)), counts)
        });
        let lines = self.ranked(|cost| cost.line, weight).into_iter();
        let lines = lines.map(|(line, counts)| (format!("{}:{}", names.file(line.file), line.number), counts));
        let table = |title: &str, rows: &mut dyn Iterator<Item = (String, C)>| {
            let rows = rows.take(most).take_while(|(_, counts)| weight(counts) > 0);
            let rows: String =
                rows.map(|(name, counts)| format!("{}  {}\n", columns(Some(&counts)), printable(&name))).collect();
            if rows.is_empty() { rows } else { format!("\n{}  {title}\n{rows}", columns(None)) }
        };
        table("function", &mut { functions }) + &table("line", &mut { lines })
    }

    /// The totals as `fields` names them, with lists of all functions and lines that have the same fields.
    pub fn json(&self, weight: fn(&C) -> u64, fields: impl Fn(&C) -> Value) -> Value {
        let names = &self.names;
        let functions = self.ranked(|cost| Some(cost.function), weight).into_iter().map(|(function, counts)| {
            let (function, mut row) = (names.function(function), fields(&counts));
            row["function"] = json!(function.name);
            row["module"] = json!(names.path(function.module).to_string_lossy());
            row["file"] = json!(function.file.map(|file| names.file(file)));
            row
        });
        let lines = self.ranked(|cost| cost.line, weight).into_iter().map(|(line, counts)| {
            let mut row = fields(&counts);
            (row["file"], row["line"]) = (json!(names.file(line.file)), json!(line.number));
            row
        });
        let mut all = fields(&self.total());
        (all["version"], all["functions"], all["lines"]) = (json!(1), functions.collect(), lines.collect());
        all["missing"] = json!(self.missing);
        all
    }
}
