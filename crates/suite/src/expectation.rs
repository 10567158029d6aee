//! What a test should give, less whatever differs from run to run.

use std::collections::BTreeSet;

use crate::{End, Entry, Files, NativeRun};

/// The expected result of a test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expectation {
    /// The exit status, or `None` for any. A crash or a hang is never expected.
    pub status: Option<u8>,
    /// Standard output.
    pub stdout: Pattern,
    /// Standard error.
    pub stderr: Pattern,
    /// Changes to the scratch folder.
    pub files: Files<Pattern>,
    /// Whether changes under other names are left unchecked.
    pub allows_other_files: bool,
}

/// The expected contents of a stream or file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// These bytes.
    Exact(Vec<u8>),
    /// These lines, each with its line feed if it has one. `None` stands for any one line.
    Lines(Vec<Option<Vec<u8>>>),
    /// Anything.
    Unchecked,
}

pub(crate) fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n')
}

impl Pattern {
    /// The simplest pattern for these lines.
    pub(crate) fn from_lines(lines: Vec<Option<Vec<u8>>>) -> Self {
        if lines.contains(&None) {
            Self::Lines(lines)
        } else {
            Self::Exact(lines.into_iter().flatten().flatten().collect())
        }
    }

    /// Its lines, unless it is wholly unchecked.
    pub(crate) fn lines(&self) -> Option<Vec<Option<&[u8]>>> {
        match self {
            Self::Exact(bytes) => Some(lines(bytes).map(Some).collect()),
            Self::Lines(lines) => Some(lines.iter().map(Option::as_deref).collect()),
            Self::Unchecked => None,
        }
    }

    /// Whether the bytes fit.
    pub fn matches(&self, bytes: &[u8]) -> bool {
        match self {
            Self::Exact(expected) => expected == bytes,
            Self::Lines(expected) => {
                let mut actual = lines(bytes);
                let fits = |wanted: &Option<Vec<u8>>| {
                    actual.next().is_some_and(|line| wanted.as_ref().is_none_or(|w| w == line))
                };
                expected.iter().all(fits) && actual.next().is_none()
            }
            Self::Unchecked => true,
        }
    }

    /// Gives up as little as is sound so that these bytes fit too.
    pub(crate) fn widen(&mut self, bytes: &[u8]) {
        if !self.matches(bytes) {
            *self = self.lines().and_then(|known| common_lines(&known, bytes)).map_or(Self::Unchecked, Self::Lines);
        }
    }

    /// Leaves unchecked what an earlier pattern did, where the two still line up.
    fn keep_gaps(&mut self, earlier: &Self) {
        match (self.lines(), earlier.lines()) {
            (_, None) => *self = Self::Unchecked,
            (Some(now), Some(before)) if now.len() == before.len() => {
                *self = Self::from_lines(
                    now.iter().zip(before).map(|(now, before)| before.and(*now).map(Vec::from)).collect(),
                );
            }
            _ => {}
        }
    }
}

/// The lines that stay, or `None` if there is a sign that they stay only by chance: the data is binary, lines come
/// and go or change places, or none stays.
fn common_lines(known: &[Option<&[u8]>], bytes: &[u8]) -> Option<Vec<Option<Vec<u8>>>> {
    let seen: Vec<_> = lines(bytes).collect();
    if seen.len() != known.len() {
        return None;
    }
    let pairs = || known.iter().zip(&seen);
    let changed =
        || pairs().filter_map(|(known, &seen)| known.filter(|&known| known != seen).map(|known| (known, seen)));
    let is_text = |line: &[u8]| !line.contains(&0) && str::from_utf8(line).is_ok();
    let gone: BTreeSet<_> = changed().map(|(known, _)| known).collect();
    if changed().any(|(known, seen)| !is_text(known) || !is_text(seen) || gone.contains(seen)) {
        return None;
    }
    let common: Vec<_> = pairs().map(|(known, seen)| known.filter(|known| known == seen).map(Vec::from)).collect();
    common.iter().any(Option::is_some).then_some(common)
}

impl Expectation {
    /// Expects exactly what a run gave.
    pub(crate) fn exactly(status: u8, run: NativeRun) -> Self {
        let files = run.files.into_iter().map(|(name, entry)| (name, entry.map(|bytes| Pattern::Exact(bytes.clone()))));
        Self {
            status: Some(status),
            stdout: Pattern::Exact(run.stdout),
            stderr: Pattern::Exact(run.stderr),
            files: files.collect(),
            allows_other_files: false,
        }
    }

    /// False if some part is left unchecked.
    pub fn is_exact(&self) -> bool {
        let files = self.files.values().filter_map(|entry| entry.contents());
        let mut patterns = [&self.stdout, &self.stderr].into_iter().chain(files);
        self.status.is_some()
            && !self.allows_other_files
            && patterns.all(|pattern| matches!(pattern, Pattern::Exact(_)))
    }

    /// Whether a run passes.
    pub fn matches(&self, run: &NativeRun) -> bool {
        let has_file = |(name, wanted): (&Vec<u8>, &Entry<Pattern>)| {
            run.files.get(name).is_some_and(|found| {
                found.kind() == wanted.kind()
                    && wanted.contents().zip(found.contents()).is_none_or(|(w, f)| w.matches(f))
            })
        };
        self.allows_end(run.end)
            && self.stdout.matches(&run.stdout)
            && self.stderr.matches(&run.stderr)
            && self.files.iter().all(has_file)
            && (self.allows_other_files || self.files.len() == run.files.len())
    }

    pub(crate) fn allows_end(&self, end: End) -> bool {
        matches!(end, End::Exit(status) if self.status.is_none_or(|expected| expected == status))
    }

    pub(crate) fn widen_streams(&mut self, status: u8, stdout: &[u8], stderr: &[u8]) {
        self.status = self.status.filter(|&expected| expected == status);
        self.stdout.widen(stdout);
        self.stderr.widen(stderr);
    }

    pub(crate) fn widen_files(&mut self, files: &Files) {
        let before = self.files.len();
        self.files.retain(|name, wanted| {
            let Some(found) = files.get(name).filter(|found| found.kind() == wanted.kind()) else { return false };
            if let (Entry::File(pattern) | Entry::Link(pattern), Some(bytes)) = (wanted, found.contents()) {
                pattern.widen(bytes);
            }
            true
        });
        self.allows_other_files |= self.files.len() != before || files.len() != before;
    }

    /// Leaves unchecked what an earlier expectation did: it may have been found to vary by means that we now lack.
    pub(crate) fn keep_gaps(&mut self, earlier: &Self) {
        self.status = earlier.status.and(self.status);
        self.stdout.keep_gaps(&earlier.stdout);
        self.stderr.keep_gaps(&earlier.stderr);
        if earlier.allows_other_files {
            self.allows_other_files = true;
            self.files.retain(|name, _| earlier.files.contains_key(name));
        }
        for (name, entry) in &mut self.files {
            let before = earlier.files.get(name).and_then(|entry| entry.contents());
            if let (Entry::File(pattern) | Entry::Link(pattern), Some(before)) = (entry, before) {
                pattern.keep_gaps(before);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn widened(first: &[u8], second: &[u8]) -> Pattern {
        let mut pattern = Pattern::Exact(first.to_vec());
        pattern.widen(second);
        pattern
    }

    #[test]
    fn only_the_line_that_varies_is_unchecked() {
        let pattern = widened(b"a\npid 1\nz", b"a\npid 22\nz");
        assert!(pattern.matches(b"a\nanything\nz"));
        for wrong in ["b\npid 1\nz", "a\nz", "a\n1\n2\nz", "a\n1\nz\n", "a\n1\n"] {
            assert!(!pattern.matches(wrong.as_bytes()), "{wrong:?}");
        }
    }

    #[test]
    fn lines_that_may_agree_by_chance_are_not_trusted() {
        assert_eq!(widened(b"a\nb\nc\n", b"b\na\nc\n"), Pattern::Unchecked);
        assert_eq!(widened(b"a\nb\n", b"a\nb\nc\n"), Pattern::Unchecked);
        assert_eq!(widened(b"a\n\xff\x01", b"a\n\xfe\x02"), Pattern::Unchecked);
    }

    #[test]
    fn a_pattern_matches_all_that_widened_it() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let samples: Vec<Vec<u8>> =
                (0..3).map(|_| (0..5).map(|_| b"ab\n\n"[random.usize(..4)]).collect()).collect();
            let mut pattern = Pattern::Exact(samples[0].clone());
            samples.iter().for_each(|sample| pattern.widen(sample));
            assert!(samples.iter().all(|sample| pattern.matches(sample)), "{samples:?}");
        }
    }

    #[test]
    fn an_update_keeps_the_earlier_gaps() {
        let mut now = Pattern::Exact(b"new\nMonday\n".to_vec());
        now.keep_gaps(&widened(b"old\nMonday\n", b"old\nFriday\n"));
        assert_eq!(now, Pattern::Lines(vec![Some(b"new\n".to_vec()), None]));
    }
}
