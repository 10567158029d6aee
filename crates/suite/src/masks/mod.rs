//! Masks: parts of a program's output, such as a timestamp, that no test checks.
//!
//! A mask is a POSIX extended regular expression, so that `sed -E` in an exported suite finds the same text. Whatever
//! it matches within a line is replaced by [`MASKED`], in each run and so in what is expected.

mod regex;

use std::sync::Arc;

use probity_base::show;

use self::regex::Regex;
use crate::{Behaviour, Entry, Error, Expectation, NativeRun, Pattern, Pool, Result, Stop, Suite};

/// What stands in the place of masked text.
pub const MASKED: &str = "<masked>";

/// Masks, ready to be applied in order.
#[derive(Clone, Debug, Default)]
pub struct Masks(Arc<[Regex]>);

impl Masks {
    /// Compiles the masks, or names the first that is not valid.
    pub fn new(masks: &[String]) -> Result<Self> {
        let compile =
            |mask: &String| Regex::new(mask).map_err(|problem| Error::Mask { mask: show(mask.as_bytes()), problem });
        masks.iter().map(compile).collect::<Result<_>>().map(Self)
    }

    /// The bytes with a placeholder for each match.
    pub fn apply(&self, bytes: Vec<u8>) -> Vec<u8> {
        self.0.iter().fold(bytes, |bytes, regex| regex.apply(&bytes))
    }

    pub(crate) fn apply_to_run(&self, run: &mut NativeRun) {
        let files = run.files.values_mut().filter_map(Entry::contents_mut);
        for bytes in [&mut run.stdout, &mut run.stderr].into_iter().chain(files) {
            *bytes = self.apply(std::mem::take(bytes));
        }
    }

    fn apply_to_pattern(&self, pattern: &mut Pattern) {
        if let Some(lines) = pattern.lines() {
            *pattern = Pattern::from_lines(lines.iter().map(|line| line.map(|line| self.apply(line.into()))).collect());
        }
    }
}

impl Suite {
    /// Adds the masks that the suite lacks, and applies them to what its tests expect. Says whether there were any.
    pub fn add_masks(&mut self, masks: &[String]) -> Result<bool> {
        let known = self.target.masks.len();
        self.target.add_masks(masks);
        let new = Masks::new(&self.target.masks[known..])?;
        for test in self.tests.iter_mut().filter(|_| !new.0.is_empty()) {
            let Expectation { stdout, stderr, files, .. } = &mut test.expected;
            let files = files.values_mut().filter_map(Entry::contents_mut);
            [stdout, stderr].into_iter().chain(files).for_each(|pattern| new.apply_to_pattern(pattern));
        }
        Ok(!new.0.is_empty())
    }

    /// Runs the tests that are only partly checked, and checks again whatever a mask has made steady.
    pub fn close_masked_gaps(&mut self, jobs: usize) -> Result<()> {
        let inexact: Vec<_> = self.tests.iter_mut().filter(|test| !test.expected.is_exact()).collect();
        let seen = Pool::new(&self.target, jobs)?.map(&inexact, &Stop::default(), |sandbox, test| {
            sandbox.under(test.fault, |sandbox| sandbox.observe(&test.case)).map(|seen| seen.behaviour())
        })?;
        for (test, behaviour) in inexact.into_iter().zip(seen) {
            let (Some(Behaviour::Test(now)), expected) = (behaviour, &mut test.expected) else { continue };
            close_gaps(&mut expected.stdout, &now.stdout);
            close_gaps(&mut expected.stderr, &now.stderr);
            for (name, entry) in &mut expected.files {
                let pair = entry.contents_mut().zip(now.files.get(name).and_then(Entry::contents));
                pair.into_iter().for_each(|(pattern, now)| close_gaps(pattern, now));
            }
        }
        Ok(())
    }
}

/// A gap with no mask in it has another cause, and stays.
fn close_gaps(pattern: &mut Pattern, now: &Pattern) {
    let has_mask = |line: &&[u8]| memchr::memmem::find(line, MASKED.as_bytes()).is_some();
    match (pattern.lines(), now.lines()) {
        (None, Some(lines)) if lines.iter().flatten().any(has_mask) => *pattern = now.clone(),
        (Some(before), Some(lines)) if before.len() == lines.len() => {
            let closed = before.iter().zip(lines).map(|(before, now)| before.or(now.filter(has_mask)).map(Vec::from));
            *pattern = Pattern::from_lines(closed.collect());
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn sed_masks_the_same_text() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut text: Vec<u8> = (0..5000).map(|_| b"ab01:. \n\xff"[random.usize(..9)]).collect();
        text.push(b'\n');
        for mask in [
            "[0-9]+",
            "^a",
            "b$",
            "a|ab|ab0",
            r"[0-9]{2}(:[0-9]){1,2}",
            r"\.[^ ]*",
            "a.b",
            "(^|:)1",
            "(a){1,99}(b){1,99}",
        ] {
            let mut sed = Command::new("sed");
            sed.args(["-E", &format!("s/{mask}/{MASKED}/g")]).env("LC_ALL", "C");
            let mut sed = sed.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            sed.stdin.take().unwrap().write_all(&text).unwrap();
            let (theirs, ours) = (sed.wait_with_output().unwrap(), Masks::new(&[mask.into()]).unwrap());
            assert!(theirs.stdout != text && ours.apply(text.clone()) == theirs.stdout, "{mask}");
        }
    }

    #[test]
    fn a_mask_that_is_not_portable_is_refused_with_the_reason() {
        for (mask, reason) in [
            (r"\d+", "[0-9]"),
            ("a\\", "backslash"),
            ("a*", "empty"),
            ("(a", "Unmatched"),
            ("a\nw file", "control"),
            ("a{256}", "255"),
            ("((a{200}){200}){200}", "2000"),
            ("a++++++++++++++++++++++++++++++", "2000"),
            ("(a{200}[(][[:alpha:](][]([.].](]){200}", "2000"),
        ] {
            assert!(Masks::new(&[mask.into()]).unwrap_err().to_string().contains(reason), "{mask}");
        }
    }
}
