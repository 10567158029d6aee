//! Counts of what is covered.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Branch, Coverage, Function, Lines, ModuleCoverage};

/// How many of something are covered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// Those that ran.
    pub covered: u64,
    /// All of them.
    pub total: u64,
}

impl Extend<bool> for Count {
    fn extend<I: IntoIterator<Item = bool>>(&mut self, items: I) {
        for covered in items {
            self.covered += u64::from(covered);
            self.total += 1;
        }
    }
}

impl FromIterator<bool> for Count {
    fn from_iter<I: IntoIterator<Item = bool>>(items: I) -> Self {
        let mut count = Self::default();
        count.extend(items);
        count
    }
}

/// The measures. Only source probes give the last three.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Source lines that have code; none without DWARF.
    pub lines: Count,
    /// Functions.
    pub functions: Count,
    /// Basic blocks.
    pub blocks: Count,
    /// Outcomes of conditional jumps, two for each.
    pub branches: Count,
    /// Statements.
    #[serde(default)]
    pub statements: Count,
    /// Values of conditions, two for each.
    #[serde(default)]
    pub conditions: Count,
    /// Conditions; covered are those shown to decide their decision independently.
    #[serde(default)]
    pub mcdc: Count,
}

impl Totals {
    fn of<'a>(functions: impl Iterator<Item = &'a Function>, lines: &Lines) -> Self {
        let lines = lines.values().flat_map(BTreeMap::values).copied().collect();
        let mut totals = Self { lines, ..Self::default() };
        for function in functions {
            totals.add_function(function);
            totals.branches.extend(function.branches.values().flat_map(Branch::outcomes));
        }
        totals
    }

    fn add_function(&mut self, function: &Function) {
        self.functions.extend([function.is_covered()]);
        self.blocks.extend(function.blocks.values().copied());
    }
}

impl Branch {
    /// Whether it was seen to jump, and to fall through.
    pub fn outcomes(&self) -> [bool; 2] {
        [self.taken, self.not_taken]
    }
}

impl ModuleCoverage {
    /// The totals of this module.
    pub fn totals(&self) -> Totals {
        Totals::of(self.functions.values(), &self.lines)
    }
}

impl Coverage {
    /// The totals of all modules.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::of(self.functions(), &self.lines());
        self.source.files.values().for_each(|file| file.add_to(&mut totals));
        totals
    }

    /// The totals of each source file. Blocks count in the file in which their function starts.
    pub fn totals_by_file(&self) -> BTreeMap<Arc<str>, Totals> {
        let mut files = BTreeMap::<Arc<str>, Totals>::new();
        for (file, lines) in self.lines() {
            files.entry(file).or_default().lines = lines.into_values().collect();
        }
        for (path, file) in &self.source.files {
            file.add_to(files.entry(path.clone()).or_default());
        }
        for function in self.functions() {
            if let Some(source) = &function.source {
                files.entry(source.file.clone()).or_default().add_function(function);
            }
            for branch in function.branches.values() {
                if let Some(source) = &branch.source {
                    files.entry(source.file.clone()).or_default().branches.extend(branch.outcomes());
                }
            }
        }
        files
    }
}
