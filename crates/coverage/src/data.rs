//! What was and was not executed, and how two such records are joined.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use probity_model::ModuleAddress;

use crate::{HitCounts, Obstacle, Unmeasured};

/// For each source file, its lines that have code, and whether each ran.
pub type Lines = BTreeMap<Arc<str>, BTreeMap<u32, bool>>;

/// The coverage of a program and its libraries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// The modules under test, by file name.
    pub modules: BTreeMap<String, ModuleCoverage>,
    /// What source probes saw. Their files have no object code in `modules`.
    pub source: crate::source::SourceCoverage,
}

/// The coverage of one build of an ELF file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModuleCoverage {
    /// Tells builds apart: the build id, or else a hash of the loaded contents.
    pub build: String,
    /// The functions, by entry address.
    pub functions: BTreeMap<ModuleAddress, Function>,
    /// Empty without DWARF.
    pub lines: Lines,
    /// What is neither covered nor known not to be. A suite has none.
    pub unmeasured: Unmeasured,
    /// Empty unless hit counts were asked for. A suite has none.
    pub counts: HitCounts,
    /// By conditional jump: why it went only one way. Only a suite has these.
    pub obstacles: BTreeMap<ModuleAddress, Obstacle>,
    /// The entries of the functions that its own source probes speak for. A suite has dropped those, and has none.
    pub probed: BTreeSet<ModuleAddress>,
}

/// The coverage of one function, with its cold parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Function {
    /// Demangled, or made from the address.
    pub name: String,
    /// Where it starts.
    pub source: Option<SourceLine>,
    /// Whether each basic block ran.
    pub blocks: BTreeMap<ModuleAddress, bool>,
    /// The conditional jumps.
    pub branches: BTreeMap<ModuleAddress, Branch>,
}

/// The two outcomes of a conditional jump.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Branch {
    /// Whether it ever jumped.
    pub taken: bool,
    /// Whether it ever fell through.
    pub not_taken: bool,
    /// The line that it was compiled from.
    pub source: Option<SourceLine>,
}

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLine {
    /// The path as the compiler recorded it.
    pub file: Arc<str>,
    /// Counted from 1.
    pub line: u32,
}

/// Addresses of one build mean nothing in another, so their coverage cannot be joined.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the coverage is of different builds of {module:?} ({:?} and {:?})", builds[0], builds[1])]
pub struct DifferentBuilds {
    /// The module's name.
    pub module: String,
    /// The two builds.
    pub builds: [String; 2],
}

impl Coverage {
    /// Adds what `other` covers. On an error nothing has changed.
    pub fn merge(&mut self, other: Coverage) -> Result<(), DifferentBuilds> {
        for (name, theirs) in &other.modules {
            if let Some(ours) = self.modules.get(name).filter(|ours| ours.build != theirs.build) {
                let builds = [ours.build.clone(), theirs.build.clone()];
                return Err(DifferentBuilds { module: name.clone(), builds });
            }
        }
        self.source.merge(other.source)?;
        for (name, theirs) in other.modules {
            // A renamed copy of a program is still the same program.
            let renamed =
                self.modules.iter().find(|(_, ours)| ours.build == theirs.build).map(|(name, _)| name.clone());
            let name = renamed.filter(|_| !self.modules.contains_key(&name)).unwrap_or(name);
            self.modules.entry(name).or_default().merge(theirs);
        }
        self.prefer_source();
        Ok(())
    }

    /// The lines of all modules. A file that is compiled into several counts once.
    pub fn lines(&self) -> Lines {
        let mut lines: Lines = self.source.files.iter().map(|(path, file)| (path.clone(), file.lines())).collect();
        for module in self.modules.values() {
            merge_lines(&mut lines, &module.lines);
        }
        lines
    }

    /// The functions of all modules.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.modules.values().flat_map(|module| module.functions.values())
    }
}

impl ModuleCoverage {
    fn merge(&mut self, other: ModuleCoverage) {
        self.build = other.build;
        merge_lines(&mut self.lines, &other.lines);
        for (entry, function) in other.functions {
            self.functions.entry(entry).or_default().merge(function);
        }
        self.merge_unmeasured(other.unmeasured);
        self.counts.merge(other.counts);
        self.obstacles.extend(other.obstacles);
        self.probed.extend(other.probed);
    }
}

impl Function {
    /// Whether any of it ran.
    pub fn is_covered(&self) -> bool {
        self.blocks.values().any(|&covered| covered)
    }

    fn merge(&mut self, other: Function) {
        // A stripped copy has the same build id, and knows less.
        if self.name.is_empty() || self.source.is_none() && other.source.is_some() {
            self.name = other.name;
            self.source = other.source;
        }
        for (start, covered) in other.blocks {
            *self.blocks.entry(start).or_default() |= covered;
        }
        for (site, theirs) in other.branches {
            let ours = self.branches.entry(site).or_default();
            ours.taken |= theirs.taken;
            ours.not_taken |= theirs.not_taken;
            ours.source = ours.source.take().or(theirs.source);
        }
    }
}

fn merge_lines(into: &mut Lines, from: &Lines) {
    for (file, lines) in from {
        let ours = into.entry(file.clone()).or_default();
        if ours.is_empty() {
            ours.clone_from(lines);
            continue;
        }
        for (&line, &covered) in lines {
            *ours.entry(line).or_default() |= covered;
        }
    }
}
