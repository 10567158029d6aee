//! What a comparison of two programs sets aside, so that it does not hide other differences.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};
use serde::{Deserialize, Serialize};

use crate::expectation::lines;
use crate::{End, Entry, Expectation, NativeRun, Pattern};

/// A number with so many characters is of another sort than a count.
const LONG_NUMBER: usize = 9;
/// `0x` and the digits of an address that the kernel has chosen.
const ADDRESS: usize = 14;

/// A line of output, as two hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    /// Equal for lines that differ only in their numbers.
    pub shape: u64,
    text: u64,
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.chunk_by(|a, b| a.is_ascii_alphanumeric() == b.is_ascii_alphanumeric())
}

fn has_address(line: &[u8]) -> bool {
    words(line).any(|word| word.starts_with(b"0x") && word.len() >= ADDRESS)
}

impl Line {
    /// The lines of a stream.
    pub fn all(bytes: &[u8]) -> impl Iterator<Item = Self> {
        lines(bytes).map(Self::new)
    }

    fn new(line: &[u8]) -> Self {
        let (mut shape, mut text) = (FxHasher::default(), FxHasher::default());
        for word in words(line) {
            shape.write(match word {
                _ if !word.iter().any(u8::is_ascii_digit) => word,
                [b'0', b'x', ..] => b"0x",
                _ if word.len() >= LONG_NUMBER => b"00",
                _ => b"0",
            });
        }
        line.hash(&mut text);
        Self { shape: shape.finish(), text: text.finish() }
    }
}

/// Where a program has written a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outlet {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
    /// Any file, as its name may depend on the input.
    File,
}

/// Picks out a line that differs among those of one shape. Only the first kind that has held on every input is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Pick {
    Text(u64),
    /// The programs write unequally many, so none can be paired.
    All(Outlet),
    /// That with so many before it.
    FromStart(Outlet, usize),
    /// That with so many after it.
    FromEnd(Outlet, usize),
}

/// The lines and statuses that are left out. The default leaves out nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leeway {
    /// The shapes of the lines that have differed on every input, each with what has always picked them out.
    constant: BTreeMap<u64, BTreeSet<Pick>>,
    /// The two statuses, if they have been the same two on every input.
    statuses: Option<[u8; 2]>,
    /// The shapes of lines that vary from run to run. Native runs find that out for themselves.
    varying: BTreeSet<u64>,
    has_varying_addresses: bool,
}

/// The streams and files of a run, the files with their names.
fn parts(run: &NativeRun) -> impl Iterator<Item = ((Outlet, &[u8]), &Vec<u8>)> {
    let files = run.files.iter().filter_map(|(name, entry)| Some(((Outlet::File, &name[..]), entry.contents()?)));
    [((Outlet::Stdout, &[][..]), &run.stdout), ((Outlet::Stderr, &[][..]), &run.stderr)].into_iter().chain(files)
}

/// The lines that one run has more often than the other, in the same stream or file.
fn unshared_lines(runs: [&NativeRun; 2]) -> Vec<&[u8]> {
    let mut counts = BTreeMap::new();
    for (run, step) in runs.into_iter().zip([1, -1]) {
        for (name, bytes) in parts(run) {
            lines(bytes).for_each(|line| *counts.entry((name, line)).or_insert(0) += step);
        }
    }
    counts.into_iter().filter(|&(_, count)| count != 0).map(|((_, line), _)| line).collect()
}

impl Leeway {
    /// All in which the runs of the two programs differ.
    pub(crate) fn between(runs: [&NativeRun; 2]) -> Self {
        let mut leeway = Self::default();
        for Line { shape, text } in unshared_lines(runs).into_iter().map(Line::new) {
            leeway.constant.entry(shape).or_default().insert(Pick::Text(text));
        }
        let mut alike = BTreeMap::<_, [Vec<u64>; 2]>::new();
        for (side, run) in runs.into_iter().enumerate() {
            for (part, bytes) in parts(run) {
                Line::all(bytes).for_each(|line| alike.entry((part, line.shape)).or_default()[side].push(line.text));
            }
        }
        for (((outlet, _), shape), [ours, theirs]) in alike {
            let Some(picks) = leeway.constant.get_mut(&shape) else { continue };
            picks.extend((ours.len() != theirs.len()).then_some(Pick::All(outlet)));
            for index in 0..ours.len().max(theirs.len()) {
                let differs_from_end = ours.iter().nth_back(index) != theirs.iter().nth_back(index);
                picks.extend((ours.get(index) != theirs.get(index)).then_some(Pick::FromStart(outlet, index)));
                picks.extend(differs_from_end.then_some(Pick::FromEnd(outlet, index)));
            }
        }
        if let [End::Exit(ours), End::Exit(theirs)] = runs.map(|run| run.end) {
            leeway.statuses = (ours != theirs).then_some([ours, theirs]);
        }
        leeway
    }

    /// How many things differ on every input.
    pub(crate) fn constants(&self) -> usize {
        self.constant.len() + usize::from(self.statuses.is_some())
    }

    /// Starts from the first input's differences, or keeps those that another input has too.
    pub(crate) fn narrow(&mut self, seen: Self, is_first: bool) {
        if is_first {
            (self.constant, self.statuses) = (seen.constant, seen.statuses);
            return;
        }
        self.statuses = self.statuses.filter(|&statuses| Some(statuses) == seen.statuses);
        self.constant.retain(|shape, picks| {
            picks.retain(|pick| seen.constant.get(shape).is_some_and(|now| now.contains(pick)));
            !picks.is_empty()
        });
    }

    /// Takes back the lines that both programs print and that vary in either. Each comes with two of its runs.
    pub(crate) fn forget_varying(&mut self, programs: [[&NativeRun; 2]; 2]) {
        let printed = programs.map(|[run, _]| {
            BTreeSet::from_iter(parts(run).flat_map(|(_, bytes)| Line::all(bytes)).map(|line| line.shape))
        });
        for line in programs.into_iter().flat_map(unshared_lines).map(Line::new) {
            if printed.iter().all(|shapes| shapes.contains(&line.shape)) {
                self.constant.remove(&line.shape);
            }
        }
    }

    /// Adds the lines in which two runs of one program differ.
    pub(crate) fn add_varying(&mut self, runs: [&NativeRun; 2]) {
        for line in unshared_lines(runs) {
            self.varying.insert(Line::new(line).shape);
            self.has_varying_addresses |= has_address(line);
        }
    }

    /// For each line of a stream or file, whether it is one that differs on every input.
    fn are_constant<'a>(&self, outlet: Outlet, lines: impl Iterator<Item = &'a [u8]>) -> Vec<bool> {
        if self.constant.is_empty() {
            return lines.map(|_| false).collect();
        }
        let lines = Vec::from_iter(lines.map(Line::new));
        // For each shape, how many of its lines have come, and how many are to come.
        let mut counts = FxHashMap::<u64, (usize, usize)>::default();
        lines.iter().for_each(|line| counts.entry(line.shape).or_default().1 += 1);
        let is_constant = |Line { shape, text }| {
            let Some(picks) = self.constant.get(&shape) else { return false };
            let counts = counts.entry(shape).or_default();
            let (before, after) = (counts.0, counts.1 - 1);
            *counts = (before + 1, after);
            picks.first().is_some_and(|kind| {
                picks.contains(&match kind {
                    Pick::Text(_) => Pick::Text(text),
                    Pick::All(_) => Pick::All(outlet),
                    Pick::FromStart(..) => Pick::FromStart(outlet, before),
                    Pick::FromEnd(..) => Pick::FromEnd(outlet, after),
                })
            })
        };
        lines.into_iter().map(is_constant).collect()
    }

    /// The other lines, with their numbers.
    pub(crate) fn kept<'a>(
        &self,
        outlet: Outlet,
        bytes: &'a [u8],
    ) -> impl Iterator<Item = (usize, &'a [u8])> + use<'a> {
        let constant = self.are_constant(outlet, lines(bytes));
        (1..).zip(lines(bytes)).filter(move |&(number, _): &(usize, _)| !constant[number - 1])
    }

    /// The status that stands for this one.
    pub fn status(&self, status: u8) -> u8 {
        self.statuses.filter(|&[_, theirs]| theirs == status).map_or(status, |[ours, _]| ours)
    }

    /// What is compared of a stream or file in the engine, where nothing else shows which lines vary.
    pub fn steady(&self, outlet: Outlet, bytes: Vec<u8>) -> Vec<u8> {
        if self.constant.is_empty() && self.varying.is_empty() {
            return bytes;
        }
        let varies =
            |line| self.has_varying_addresses && has_address(line) || self.varying.contains(&Line::new(line).shape);
        self.kept(outlet, &bytes).map(|(_, line)| line).filter(|line| !varies(line)).flatten().copied().collect()
    }

    /// Whether a run passes, but for what differs on every input.
    pub fn allows(&self, expected: &Expectation, run: NativeRun) -> bool {
        self.strip_expectation(expected.clone(), &run).matches(&self.strip_run(run))
    }

    pub(crate) fn strip_run(&self, mut run: NativeRun) -> NativeRun {
        if let End::Exit(status) = &mut run.end {
            *status = self.status(*status);
        }
        let files = run.files.values_mut().filter_map(Entry::contents_mut).map(|bytes| (Outlet::File, bytes));
        let streams = [(Outlet::Stdout, &mut run.stdout), (Outlet::Stderr, &mut run.stderr)];
        for (outlet, bytes) in streams.into_iter().chain(files) {
            *bytes = self.kept(outlet, bytes).flat_map(|(_, line)| line).copied().collect();
        }
        run
    }

    /// `run` shows what the unchecked lines are.
    pub(crate) fn strip_expectation(&self, mut expected: Expectation, run: &NativeRun) -> Expectation {
        expected.status = expected.status.map(|status| self.status(status));
        let files = expected
            .files
            .iter_mut()
            .filter_map(|(name, entry)| Some((Outlet::File, entry.contents_mut()?, run.files.get(name)?.contents()?)));
        let streams =
            [(Outlet::Stdout, &mut expected.stdout, &run.stdout), (Outlet::Stderr, &mut expected.stderr, &run.stderr)];
        for (outlet, pattern, bytes) in streams.into_iter().chain(files) {
            if let Some(mut kept) = pattern.lines() {
                let mut seen = lines(bytes);
                let whole = kept.iter().map(|line| line.or(seen.next()).unwrap_or_default());
                let mut constant = self.are_constant(outlet, whole).into_iter();
                kept.retain(|_| constant.next() == Some(false));
                *pattern = Pattern::from_lines(kept.into_iter().map(|line| line.map(Vec::from)).collect());
            }
        }
        expected
    }
}
