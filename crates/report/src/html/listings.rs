//! The text of each source file with its marks, or its machine code if the text cannot be had.

use std::collections::{BTreeMap, BTreeSet};

use probity_coverage::source::Part;
use probity_coverage::{Branch, ModuleCoverage, Obstacle, Reason, Totals, layout};
use probity_model::ModuleAddress;
use serde::Serialize;

use super::machine::Disassembler;
use crate::Report;
use crate::source::{DecisionDetails, decisions};

/// No listing has more rows. DWARF can name any line at all.
const MOST_ROWS: usize = 4_000_000;

/// A source file, or the functions of a module that have none.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unit {
    pub path: String,
    pub is_module: bool,
    pub totals: Totals,
}

/// Rows count from 1, so that those of source are its lines.
#[derive(Default, Serialize)]
pub struct Listing<'a> {
    pub text: String,
    /// A character for each row: `+` ran, `-` never ran, `?` not measured, or a space.
    pub marks: String,
    pub warning: Option<&'static str>,
    pub counts: BTreeMap<u32, u64>,
    pub jumps: Vec<Jump>,
    /// From source probes: the row, the outcome, and whether it was seen.
    pub outcomes: Vec<(u32, &'a str, bool)>,
    pub decisions: Vec<DecisionDetails<'a>>,
    /// The first row of each changed stretch, and the one after its last.
    pub changed: Vec<(u32, u32)>,
    /// Of machine code: each row's address, or 0.
    pub addresses: Vec<u64>,
    /// Of the machine code of a lost source file: each row's line in that, or 0.
    pub lines: Vec<u32>,
}

/// The row and address of a conditional jump, how often it jumped and fell through, and what stands in its way.
#[derive(Serialize)]
pub struct Jump(u32, ModuleAddress, u64, u64, Option<Why>);

impl Jump {
    pub fn new(row: u32, site: ModuleAddress, branch: &Branch, module: &ModuleCoverage) -> Self {
        let count = |taken, seen: bool| module.counts.outcomes.get(&(site, taken)).copied().unwrap_or(seen.into());
        let why = module.obstacles.get(&site).filter(|_| branch.taken != branch.not_taken);
        Self(row, site, count(true, branch.taken), count(false, branch.not_taken), why.copied().map(Why::from))
    }
}

#[derive(Serialize)]
pub struct Why {
    reason: Reason,
    phrase: &'static str,
    behind: u32,
    /// Whether counting stopped there.
    more: bool,
}

impl From<Obstacle> for Why {
    fn from(Obstacle { blocks_behind: behind, reason }: Obstacle) -> Self {
        Self { reason, phrase: reason.phrase(), behind, more: behind >= Obstacle::MOST_BLOCKS }
    }
}

pub fn all(report: &Report) -> Vec<(Unit, Listing<'_>)> {
    let coverage = &report.coverage;
    let mut marked = mark_sources(report);
    let mut disassembler = Disassembler::new(report);
    let mut all = Vec::new();
    let mut files = coverage.totals_by_file();
    let unmeasured: BTreeSet<_> = coverage.modules.values().flat_map(|module| &module.unmeasured.lines).collect();
    for source in unmeasured {
        files.entry(source.file.clone()).or_default();
    }
    for (path, totals) in files {
        let listing = marked.remove(&*path).unwrap_or_default();
        let listing = match report.sources.read(&path) {
            Some(text) => with_text(listing, report, &path, text),
            None => {
                let warning = if report.sources.is_withheld(&path) {
                    "The source file lies outside the source root or is hidden, so its text is left out. See --embed."
                } else {
                    "The source file was not found, so its text is left out. See --source-root."
                };
                Listing { warning: Some(warning), ..disassembler.file(&path).unwrap_or(listing) }
            }
        };
        all.push((Unit { path: path.to_string(), is_module: false, totals }, listing));
    }
    for (name, module) in &coverage.modules {
        let functions = module.functions.iter().filter(|(_, function)| function.source.is_none());
        let functions = functions.map(|(&entry, function)| (entry, function.clone())).collect();
        let sourceless = ModuleCoverage { functions, ..ModuleCoverage::default() };
        if !sourceless.functions.is_empty() {
            let unit = Unit { path: name.clone(), is_module: true, totals: sourceless.totals() };
            all.push((unit, disassembler.module(name)));
        }
    }
    all
}

/// The marks of every source file, without its text.
fn mark_sources(report: &Report) -> BTreeMap<&str, Listing<'_>> {
    let coverage = &report.coverage;
    let mut listings = BTreeMap::<&str, Listing>::new();
    let mut marks = BTreeMap::<&str, Vec<u8>>::new();
    let mut mark = |file, lines: &mut dyn Iterator<Item = (u32, u8)>| {
        let marks = marks.entry(file).or_default();
        for (line, mark) in lines.filter(|&(line, _)| (1..=MOST_ROWS).contains(&(line as usize))) {
            marks.resize(marks.len().max(line as usize), b' ');
            // What any module ran has run, and what any measured is measured.
            let old = &mut marks[line as usize - 1];
            *old = b"+-?".iter().copied().find(|best| [mark, *old].contains(best)).unwrap_or(mark);
        }
    };
    let of_line = |(&line, &ran): (&u32, &bool)| (line, if ran { b'+' } else { b'-' });
    for module in coverage.modules.values() {
        module.lines.iter().for_each(|(file, lines)| mark(&**file, &mut lines.iter().map(of_line)));
        module.unmeasured.lines.iter().for_each(|at| mark(&at.file, &mut [(at.line, b'?')].into_iter()));
        for (at, &count) in &module.counts.lines {
            let sum = listings.entry(&at.file).or_default().counts.entry(at.line).or_default();
            *sum = sum.saturating_add(count);
        }
        for (&site, branch) in module.functions.values().flat_map(|function| &function.branches) {
            if let Some(at) = &branch.source {
                listings.entry(&at.file).or_default().jumps.push(Jump::new(at.line, site, branch, module));
            }
        }
    }
    for (path, file) in &coverage.source.files {
        mark(path, &mut file.lines().iter().map(of_line));
        let listing = listings.entry(path).or_default();
        listing.decisions = decisions(file);
        for ((site, part), &seen) in &file.parts {
            match part {
                Part::Outcome(label) => listing.outcomes.push((site.line, label, seen)),
                Part::Unmeasured(_) => mark(path, &mut [(site.line, b'?')].into_iter()),
                Part::Function | Part::Statement => {}
            }
        }
    }
    for (file, marks) in marks {
        listings.entry(file).or_default().marks = String::from_utf8_lossy(&marks).into();
    }
    listings
}

fn with_text<'a>(listing: Listing<'a>, report: &Report, path: &str, text: Vec<u8>) -> Listing<'a> {
    let digest = report.coverage.source.files.get(path).map(|file| &file.digest).filter(|digest| !digest.is_empty());
    let is_edited = match digest {
        Some(digest) => *digest != layout::hash(&text),
        None => listing.marks.len() > 1 + text.iter().filter(|&&byte| byte == b'\n').count(),
    };
    let changed = report.changes.iter().filter_map(|changes| changes.files.get(path)).flatten();
    Listing {
        text: String::from_utf8(text).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into()),
        warning: is_edited
            .then_some("This file has been edited since it was measured, so the marks may be out of place."),
        changed: changed.map(|lines| (lines.start, lines.end)).collect(),
        ..listing
    }
}
