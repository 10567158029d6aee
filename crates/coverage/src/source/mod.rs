//! Coverage from source probes: functions, statements, branches, conditions and MC/DC.
//!
//! `probity cc` describes each translation unit in [`Notes`]. A running program pairs them with one byte for each
//! probe, as a unit. Units become [`SourceCoverage`], which is keyed by place, so that the copies of a header's
//! function in many units count once.

mod gaps;
mod logic;
mod notes;
mod records;
mod totals;
mod unit;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use gaps::{Gap, Reason};
pub use logic::{Logic, MOST_CONDITIONS, Next, Step};
pub use notes::{At, Item, MOST_WAYS, Meaning, NotedDecision, NotedFile, NotedFunction, Notes, Point, Recording, What};
pub(crate) use records::{read_record, write_records};
pub use unit::{UNITS, UNITS_SECTION, UnitError, dump, noted_functions};

use crate::DifferentBuilds;

/// What source probes saw.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceCoverage {
    /// By absolute path.
    pub files: BTreeMap<Arc<str>, SourceFile>,
}

/// What they saw of one file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFile {
    /// A hash of the file's text; empty if the compiler named a file that could not be read.
    pub digest: String,
    /// Its paths through symbolic links, as compilers were given them. The links may be gone.
    pub aliases: BTreeSet<String>,
    /// Whether runs of an older text were left out.
    pub superseded: bool,
    /// Whether each thing was reached.
    pub parts: BTreeMap<(Site, Part), bool>,
    /// The decisions, with their shapes: a macro can give one place several.
    pub decisions: BTreeMap<(Site, String), Decision>,
}

/// A place in a file that is the same in every unit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site {
    /// Counted from 1.
    pub line: u32,
    /// The function around it.
    pub function: String,
    /// How many of its kind come before it on that line.
    pub ordinal: u32,
}

/// Something that is either reached or not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    /// A function's entry.
    Function,
    /// A statement.
    Statement,
    /// One outcome of a branch, such as `if true` or `case 3`.
    Outcome(String),
    /// A function that has no probes, for this reason.
    Unmeasured(String),
}

/// A Boolean expression, and what is known of each condition in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// From left to right.
    pub conditions: Vec<Condition>,
}

/// An operand of a decision that holds no `&&` or `||` of that decision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    /// After preprocessing, and cut if it is long.
    pub text: String,
    /// A constant is not counted.
    pub constant: bool,
    /// The first condition of the decision that must have the same value; mostly itself.
    pub twin: u32,
    /// Whether it was ever false, and ever true.
    pub seen: [bool; 2],
    /// Whether it ever had each value without being masked.
    pub shown: [bool; 2],
}

impl Condition {
    /// Whether it has been shown to decide its decision independently.
    pub fn is_independent(&self) -> bool {
        self.shown == [true; 2]
    }
}

impl SourceFile {
    /// The lines on which a function or a statement starts, and whether any of those ran.
    pub fn lines(&self) -> BTreeMap<u32, bool> {
        let mut lines = BTreeMap::new();
        for ((site, part), &reached) in &self.parts {
            if matches!(part, Part::Function | Part::Statement) {
                *lines.entry(site.line).or_default() |= reached;
            }
        }
        lines
    }

    fn conflicts_with(&self, other: &SourceFile) -> bool {
        !self.digest.is_empty() && !other.digest.is_empty() && self.digest != other.digest
    }

    fn merge(&mut self, other: SourceFile) {
        self.digest = std::mem::take(&mut self.digest).max(other.digest);
        self.superseded |= other.superseded;
        self.aliases.extend(other.aliases);
        if self.parts.is_empty() && self.decisions.is_empty() {
            (self.parts, self.decisions) = (other.parts, other.decisions);
            return;
        }
        for (key, reached) in other.parts {
            *self.parts.entry(key).or_default() |= reached;
        }
        for (key, theirs) in other.decisions {
            let ours = self.decisions.entry(key).or_insert_with(|| theirs.clone());
            for (ours, theirs) in ours.conditions.iter_mut().zip(theirs.conditions) {
                for value in 0..2 {
                    ours.seen[value] |= theirs.seen[value];
                    ours.shown[value] |= theirs.shown[value];
                }
            }
        }
    }
}

impl SourceCoverage {
    /// Adds what `other` covers. On an error nothing has changed.
    pub fn merge(&mut self, other: SourceCoverage) -> Result<(), DifferentBuilds> {
        for (path, theirs) in &other.files {
            if let Some(ours) = self.files.get(path).filter(|ours| ours.conflicts_with(theirs)) {
                let builds = [ours.digest.clone(), theirs.digest.clone()];
                return Err(DifferentBuilds { module: path.to_string(), builds });
            }
        }
        self.merge_older(other);
        Ok(())
    }

    /// Adds what `older` covers, but for the files that have been edited since.
    pub fn merge_older(&mut self, older: SourceCoverage) {
        for (path, theirs) in older.files {
            let ours = self.files.entry(path).or_default();
            if ours.conflicts_with(&theirs) {
                ours.superseded = true;
            } else {
                ours.merge(theirs);
            }
        }
    }
}
