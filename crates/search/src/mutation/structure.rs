//! Finds the units that most text formats are made of: words, numbers, quoted strings, groups and lines.

use std::ops::Range;

use fastrand::Rng;

use crate::shrink::is_printable;

pub(super) const PAIRS: [[u8; 2]; 6] = [*b"()", *b"[]", *b"{}", *b"<>", *b"\"\"", *b"''"];

/// The longest pass of a loop that is recognised when it repeats.
const LONGEST_PERIOD: usize = 12;

pub(super) fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// Whether the start is nearly all printable.
pub(super) fn is_text(bytes: &[u8]) -> bool {
    let start = &bytes[..bytes.len().min(32)];
    start.iter().filter(|&&byte| !is_printable(byte) && byte != b'\r').count() <= start.len() / 8
}

/// The run of bytes of one class that holds `at`; empty if the byte there is not of it.
fn run_at(bytes: &[u8], at: usize, class: impl Fn(u8) -> bool) -> Range<usize> {
    let after = bytes[at..].iter().take_while(|&&byte| class(byte)).count();
    let before = if after == 0 { 0 } else { bytes[..at].iter().rev().take_while(|&&byte| class(byte)).count() };
    at - before..at + after
}

/// Some run of bytes of one class.
pub(super) fn some_run(bytes: &[u8], rng: &mut Rng, class: impl Fn(u8) -> bool) -> Option<Range<usize>> {
    let from = rng.usize(..=bytes.len());
    let at = (from..bytes.len()).chain(0..from).find(|&at| class(bytes[at]))?;
    Some(run_at(bytes, at, class))
}

/// Moves a place out of the middle of a word.
pub(super) fn boundary(bytes: &[u8], at: usize) -> usize {
    let word = run_at(bytes, at, is_word);
    if word.start == at { at } else { word.end }
}

/// The group that opens at `at`, with both its ends.
fn group_at(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    let [open, close] = *PAIRS.iter().find(|pair| pair[0] == bytes[at])?;
    let mut depth = 1;
    let length = bytes[at + 1..].iter().position(|&byte| {
        depth += if byte == close { -1 } else { i32::from(byte == open) };
        depth == 0
    })?;
    Some(at..at + length + 2)
}

/// Some bracketed or quoted group.
pub(super) fn some_group(bytes: &[u8], rng: &mut Rng) -> Option<Range<usize>> {
    let from = rng.usize(..=bytes.len());
    let opens = (from..bytes.len()).chain(0..from).filter(|&at| PAIRS.iter().any(|pair| pair[0] == bytes[at]));
    opens.take(4).find_map(|at| group_at(bytes, at))
}

/// The first pass of the longest stretch that repeats itself, if that is much of the whole.
pub(super) fn repeated_unit(bytes: &[u8]) -> Option<Range<usize>> {
    let mut best = (bytes.len() / 4, None);
    for period in 1..=LONGEST_PERIOD {
        let mut length = 0;
        for at in period..bytes.len() {
            length = if bytes[at] == bytes[at - period] { length + 1 } else { 0 };
            if length > best.0 {
                best = (length, Some(at + 1 - length - period..at + 1 - length));
            }
        }
    }
    best.1
}

/// Some line, or a few neighbouring words, groups and marks.
pub(super) fn some_unit(bytes: &[u8], rng: &mut Rng) -> Option<Range<usize>> {
    if bytes.is_empty() {
        return None;
    }
    let at = rng.usize(..bytes.len());
    if rng.u8(..8) == 0 {
        let line = run_at(bytes, at, |byte| byte != b'\n');
        return Some(line.start..bytes.len().min(line.end + 1));
    }
    let start = run_at(bytes, at, is_word).start;
    let mut end = start;
    while end == start || end < bytes.len() && rng.bool() {
        end = group_at(bytes, end).map_or_else(|| run_at(bytes, end, is_word).end.max(end + 1), |group| group.end);
    }
    Some(start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_unit_of_a_long_repeat_is_found() {
        let nested = format!("x={}1", "{a:".repeat(40));
        assert_eq!(repeated_unit(nested.as_bytes()), Some(2..5));
        assert_eq!(repeated_unit(b"nothing here repeats"), None);
    }
}
