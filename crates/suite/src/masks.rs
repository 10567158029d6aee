//! Masks: parts of a program's output, such as a timestamp, that no test checks.
//!
//! A mask is a POSIX extended regular expression, so that `sed -E` in an exported suite finds the same text. Whatever
//! it matches within a line is replaced by [`MASKED`], in each run and so in what is expected.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use crate::text::show;
use crate::{Behaviour, Entry, Error, Expectation, NativeRun, Pattern, Pool, Result, Stop, Suite};

/// What stands in the place of masked text.
pub const MASKED: &str = "<masked>";

const LONGEST: usize = 500;
/// `RE_DUP_MAX`, as far as POSIX promises it.
const MOST_REPEATS: usize = 255;
/// Repeats of repeats multiply, and the compiler's time and memory can be the square of the result.
const LARGEST: usize = 2000;

/// Masks, ready to be applied in order.
#[derive(Clone, Debug, Default)]
pub struct Masks(Arc<[Regex]>);

#[derive(Debug)]
struct Regex(Box<libc::regex_t>);

// SAFETY: the compiled form is owned by this value, and POSIX makes `regexec` safe to call from several threads.
unsafe impl Send for Regex {}
// SAFETY: as above.
unsafe impl Sync for Regex {}

impl Regex {
    fn new(text: &str) -> Result<Self, String> {
        check_portable(text)?;
        let source = CString::new(text).map_err(|error| error.to_string())?;
        let mut compiled = Box::new(MaybeUninit::<libc::regex_t>::uninit());
        // SAFETY: the pattern ends in NUL, and `regcomp` fills the structure.
        let code = unsafe { libc::regcomp(compiled.as_mut_ptr(), source.as_ptr(), libc::REG_EXTENDED) };
        if code != 0 {
            let mut message = [0u8; 200];
            // SAFETY: the size is that of the buffer.
            let length = unsafe { libc::regerror(code, compiled.as_ptr(), message.as_mut_ptr().cast(), message.len()) };
            return Err(show(&message[..length.clamp(1, message.len()) - 1]));
        }
        // SAFETY: `regcomp` succeeded.
        let regex = Self(unsafe { compiled.assume_init() });
        match regex.find(b"", 0) {
            Some(_) => Err("it matches the empty text".into()),
            None => Ok(regex),
        }
    }

    fn find(&self, line: &[u8], from: usize) -> Option<Range<usize>> {
        let mut found = libc::regmatch_t { rm_so: from.try_into().ok()?, rm_eo: line.len().try_into().ok()? };
        // SAFETY: with REG_STARTEND the call reads only the bytes up to `rm_eo`, and writes one match.
        let code = unsafe { libc::regexec(&*self.0, line.as_ptr().cast(), 1, &mut found, libc::REG_STARTEND) };
        (code == 0).then_some(found.rm_so as usize..found.rm_eo as usize)
    }

    fn apply(&self, bytes: &[u8]) -> Vec<u8> {
        let mut masked = Vec::with_capacity(bytes.len());
        for line in crate::expectation::lines(bytes) {
            let (text, mut copied) = (line.strip_suffix(b"\n").unwrap_or(line), 0);
            while let Some(found) = self.find(text, copied).filter(|found| !found.is_empty()) {
                masked.extend([&text[copied..found.start], MASKED.as_bytes()].into_iter().flatten());
                copied = found.end;
            }
            masked.extend(&line[copied..]);
        }
        masked
    }
}

impl Drop for Regex {
    fn drop(&mut self) {
        // SAFETY: it was compiled, and is not used again.
        unsafe { libc::regfree(&mut *self.0) };
    }
}

/// Refuses what `sed` might read in another way, and what would take long to compile.
fn check_portable(text: &str) -> Result<(), String> {
    if text.len() > LONGEST || text.contains(char::is_control) {
        return Err(format!("it must have at most {LONGEST} bytes, and no control character"));
    }
    // The compiler copies what is repeated, once even for `+`. These are sizes after that, with one for each open group.
    let (mut rest, mut size, mut last, mut groups) = (text.chars(), 0, 0, Vec::new());
    let mut bracket_end = 0;
    while let Some(character) = rest.next() {
        let read = text.len() - rest.as_str().len();
        if character == '\\' && !rest.next().is_some_and(|next| r".[]\(){}*+?|^$/-".contains(next)) {
            return Err(r"a backslash may only quote a special character: for \d write [0-9]".into());
        }
        let copies = match character {
            _ if read <= bracket_end => continue,
            '*' | '?' => 1,
            '+' => 2,
            '{' => {
                let bounds = String::from_iter(rest.by_ref().take_while(|&next| next != '}'));
                let most = bounds.split(',').filter_map(|bound| bound.parse().ok()).max().unwrap_or(1);
                if most > MOST_REPEATS {
                    return Err(format!("it may repeat a part at most {MOST_REPEATS} times"));
                }
                most.max(1) + usize::from(bounds.ends_with(','))
            }
            _ => {
                match character {
                    '(' => groups.push(size),
                    '[' => bracket_end = read + bracket_length(rest.as_str()),
                    _ => {}
                }
                last = groups.pop_if(|_| character == ')').map_or(1, |start| size + 1 - start);
                size += 1;
                continue;
            }
        };
        (size, last) = (size + last * (copies - 1), last * copies);
        if size > LARGEST {
            return Err(format!("with its repeats written out, it may have at most {LARGEST} parts"));
        }
    }
    Ok(())
}

/// The bytes that follow the `[` of a bracket expression, up to its `]`.
fn bracket_length(text: &str) -> usize {
    let start = text.strip_prefix('^').unwrap_or(text);
    let mut rest = start.strip_prefix(']').unwrap_or(start);
    while let Some(at) = rest.find(['[', ']']).filter(|&at| rest[at..].starts_with('[')) {
        rest = &rest[at + 1..];
        let closing = [":]", "=]", ".]"].into_iter().find(|closing| rest.starts_with(&closing[..1]));
        rest = closing.and_then(|closing| rest[1..].split_once(closing)).map_or(rest, |(_, after)| after);
    }
    text.len() - rest.split_once(']').map_or(0, |(_, after)| after.len())
}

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
