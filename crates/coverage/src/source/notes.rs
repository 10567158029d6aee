//! What the probes of one translation unit stand for.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Condition, Decision, Logic, Part, Site, SourceCoverage, SourceFile};

/// The most probes of [`Recording::Ways`]. Every decision of up to 12 conditions has fewer ways.
pub const MOST_WAYS: u64 = 512;

/// The legend of a unit's probes. It is compiled into the program, so a report needs no file from the build.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notes {
    /// How many probes there are.
    pub probes: u32,
    /// The files that [`At`] names.
    pub files: Vec<NotedFile>,
    /// The points that items name.
    pub points: Vec<Point>,
    /// The functions.
    pub functions: Vec<NotedFunction>,
}

/// A source file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotedFile {
    /// Absolute, with links resolved.
    pub path: String,
    /// The path that DWARF gives it, if that is another.
    pub alias: Option<String>,
    /// As in [`SourceFile::digest`].
    pub digest: String,
}

/// A line of one of [`Notes::files`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct At {
    pub file: u32,
    pub line: u32,
}

/// How to tell whether control came to a place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Point {
    /// This probe is set.
    Probe(u32),
    /// Any of these earlier points was reached.
    Any(Vec<u32>),
}

/// A function and what is measured in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct NotedFunction {
    pub name: String,
    pub items: Vec<Item>,
}

/// One thing that is measured.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// Where it starts.
    pub at: At,
    /// What it is.
    pub what: What,
    /// If not 0, it is in this arm of a choice that the compiler makes, and counts only once the arm has run.
    pub arm: u32,
}

/// The kinds of [`Item`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum What {
    /// A part, and the point at which it is reached.
    Part(Part, u32),
    /// A decision.
    Decision(Box<NotedDecision>),
}

/// A decision and its probes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotedDecision {
    /// As [`Logic::parse`] reads it.
    pub shape: String,
    /// With nothing seen.
    pub conditions: Vec<Condition>,
    /// Where its evaluations leave their marks.
    pub recording: Recording,
}

/// How a decision is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recording {
    /// One condition: the points at which it was false and true.
    Points([u32; 2]),
    /// From this probe on, one for each of [`Logic::ways`].
    Ways(u32),
    /// From this probe on, four rows with one for each condition: it was false; it was true; it was unmasked when the
    /// decision was false; and when it was true.
    Rows(u32),
}

/// The values that a probe proves conditions to have had, and whether each was unmasked.
pub type Meaning = Vec<(super::Step, bool)>;

impl NotedDecision {
    /// Each of its own probes, and what that means.
    pub fn meanings(&self) -> Option<Vec<(u32, Meaning)>> {
        let logic = Logic::parse(&self.shape).filter(|logic| logic.conditions() == self.conditions.len())?;
        let (first, meanings): (u32, Vec<_>) = match self.recording {
            Recording::Points(_) => return Some(Vec::new()),
            Recording::Ways(_) if logic.ways() > MOST_WAYS => return None,
            Recording::Ways(first) => {
                let meaning = |number| {
                    let (steps, _) = logic.way(number);
                    let unmasked: Vec<_> = logic.unmasked(&steps).collect();
                    steps.iter().map(|step| (*step, unmasked.contains(step))).collect()
                };
                (first, (0..logic.ways()).map(meaning).collect())
            }
            Recording::Rows(first) => {
                let negated = self.negations();
                let row = |(value, unmasked): (bool, bool)| {
                    let meaning = move |(index, &negated)| vec![((index, value ^ (unmasked & negated)), unmasked)];
                    negated.iter().enumerate().map(meaning)
                };
                (
                    first,
                    [(false, false), (true, false), (false, true), (true, true)].into_iter().flat_map(row).collect(),
                )
            }
        };
        Some((first..u32::MAX).zip(meanings).collect())
    }

    /// Whether each condition is under an odd number of `!`, in a shape that is well formed.
    fn negations(&self) -> Vec<bool> {
        let (mut pending, mut negated) = (vec![false], Vec::new());
        for symbol in self.shape.bytes().rev() {
            let outer = pending.pop().unwrap_or_default();
            match symbol {
                b'c' => negated.push(outer),
                b'!' => pending.push(!outer),
                _ => pending.extend([outer; 2]),
            }
        }
        negated.reverse();
        negated
    }

    fn read(&self, probes: &[u8], points: &[bool]) -> Option<Decision> {
        let mut conditions = self.conditions.clone();
        if let Recording::Points([no, yes]) = self.recording {
            let only = conditions.first_mut()?;
            only.seen = [*points.get(no as usize)?, *points.get(yes as usize)?];
            only.shown = only.seen;
        }
        for (probe, meaning) in self.meanings()? {
            if *probes.get(probe as usize)? != 0 {
                for ((index, value), unmasked) in meaning {
                    conditions[index].seen[usize::from(value)] = true;
                    conditions[index].shown[usize::from(value)] |= unmasked;
                }
            }
        }
        Some(Decision { conditions })
    }
}

impl Notes {
    /// The decisions of all functions.
    pub fn decisions(&self) -> impl Iterator<Item = &NotedDecision> {
        self.functions.iter().flat_map(|function| &function.items).filter_map(|item| match &item.what {
            What::Decision(decision) => Some(&**decision),
            What::Part(..) => None,
        })
    }

    /// The lines that these values of the probes show to have run. They may repeat.
    pub fn lines_run(&self, probes: &[u8]) -> impl Iterator<Item = At> {
        let points = self.points_reached(probes).unwrap_or_default();
        self.functions.iter().flat_map(|function| &function.items).filter_map(move |item| match item.what {
            What::Part(Part::Function | Part::Statement, point) => points.get(point as usize)?.then_some(item.at),
            _ => None,
        })
    }

    fn points_reached(&self, probes: &[u8]) -> Option<Vec<bool>> {
        let mut points = Vec::with_capacity(self.points.len());
        for point in &self.points {
            points.push(match point {
                Point::Probe(probe) => *probes.get(*probe as usize)? != 0,
                Point::Any(others) => others.iter().try_fold(false, |any, &at| Some(any | points.get(at as usize)?))?,
            });
        }
        Some(points)
    }

    /// What these values of the probes mean; `None` if the notes contradict themselves.
    pub fn read(&self, probes: &[u8]) -> Option<SourceCoverage> {
        let points = self.points_reached(probes)?;
        let mut files = BTreeMap::new();
        for function in &self.functions {
            self.read_function(function, probes, &points, &mut files)?;
        }
        // Two names of one file, such as `a/../b.h` and `b.h`, have one path.
        let mut coverage = SourceCoverage::default();
        for (index, file) in files {
            let NotedFile { path, alias, .. } = &self.files[index as usize];
            let file = SourceFile { aliases: alias.iter().cloned().collect(), ..file };
            coverage.files.entry(path.as_str().into()).or_default().merge(file);
        }
        Some(coverage)
    }

    fn read_function(
        &self,
        function: &NotedFunction,
        probes: &[u8],
        points: &[bool],
        files: &mut BTreeMap<u32, SourceFile>,
    ) -> Option<()> {
        let mut live_arms = BTreeSet::from([0]);
        for item in function.items.iter().filter(|item| item.arm != 0) {
            let reached = match &item.what {
                What::Part(_, point) => *points.get(*point as usize)?,
                What::Decision(decision) => decision.read(probes, points)?.is_reached(),
            };
            live_arms.extend(reached.then_some(item.arm));
        }
        let mut ordinals = FxHashMap::default();
        for item in &function.items {
            let kind = if let What::Part(part, _) = &item.what { Some(discriminant(part)) } else { None };
            let ordinal = *ordinals.entry((item.at, kind)).and_modify(|count| *count += 1).or_insert(0);
            if !live_arms.contains(&item.arm) {
                continue;
            }
            let site = Site { line: item.at.line, function: function.name.clone(), ordinal };
            let digest = &self.files.get(item.at.file as usize)?.digest;
            let file = files.entry(item.at.file);
            let file = file.or_insert_with(|| SourceFile { digest: digest.clone(), ..SourceFile::default() });
            match &item.what {
                What::Part(part, point) => {
                    *file.parts.entry((site, part.clone())).or_default() |= *points.get(*point as usize)?
                }
                What::Decision(decision) => {
                    file.decisions.insert((site, decision.shape.clone()), decision.read(probes, points)?);
                }
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_ways_than_get_probes_are_damage() {
        let meanings = |pairs: usize| {
            let (shape, conditions) =
                (format!("cc|{}", "cc|&".repeat(pairs - 1)), vec![Condition::default(); 2 * pairs]);
            NotedDecision { shape, conditions, recording: Recording::Ways(0) }.meanings().map(|all| all.len())
        };
        assert_eq!((meanings(8), meanings(9)), (Some(511), None));
    }
}
