//! Input-to-state replacement: where a case holds one operand of a comparison, put the other.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use fastrand::Rng;
use probity_model::{Case, Compare, TextCompare};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::structure::{is_word, some_run};
use super::tokens::{Tokens, common};
use crate::bench::{Bench, Shared};
use crate::shrink::is_printable;

/// The most edits taken from one log.
const MOST_EDITS: usize = 48;
/// The most places tried for one operand.
const MOST_PLACES: usize = 3;
/// The most keywords tried for one byte.
const MOST_ENDINGS: usize = 4;
/// The most bytes searched for the operands of one log.
const MOST_SEARCHED: usize = 1 << 21;
/// The most that an input is stretched to when its size is compared.
const LONGEST_RESIZE: u64 = 8192;
const TRY_SLOTS: usize = 1 << 16;

/// One replacement.
pub(super) struct Edit {
    field: usize,
    range: Range<usize>,
    bytes: Vec<u8>,
    /// Where its tries are counted.
    slot: usize,
}

impl Edit {
    pub fn apply(&self, case: &mut Case) {
        case.field_mut(self.field).splice(self.range.clone(), self.bytes.iter().copied());
    }
}

pub(super) struct Operands {
    /// Hashes of the comparisons that the empty case makes too, which say nothing about the input.
    background: FxHashSet<u64>,
    /// How often each aim has been tried, by its hash.
    tries: Vec<u32>,
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

impl Operands {
    /// Takes the executor's log as that of the empty case.
    pub fn new(bench: &Bench) -> Self {
        let background = bench.executor.compares().iter().map(hash).collect();
        Self { background, tries: vec![0; TRY_SLOTS] }
    }

    /// The edits that the executor's log suggests for a case, the least tried last.
    pub fn edits(&mut self, case: &Case, tokens: &mut Tokens, bench: &mut Bench) -> Vec<Edit> {
        let Shared { coverage, rng, stats, .. } = &mut *bench.shared;
        let mut finder = Finder { case, rng, tokens, edits: Vec::new(), slot: 0, searched: 0 };
        let mut seen = FxHashSet::default();
        // What has often been tried is tried ever more seldom, and less still if its branch has gone both ways.
        let is_due = |finder: &mut Finder, aim: u64, open: bool| {
            finder.slot = aim as usize % TRY_SLOTS;
            finder.searched < MOST_SEARCHED && finder.rng.u32(..=self.tries[finder.slot]) < if open { 24 } else { 4 }
        };
        for compare in bench.executor.text_compares().iter().rev() {
            let aim = hash((compare.site, [0, 1].map(|side| compare.constant[side].then_some(compare.texts[side]))));
            if seen.insert(hash(compare)) && is_due(&mut finder, aim, coverage.is_open(compare.site)) {
                finder.text(compare, 0);
                finder.text(compare, 1);
            }
        }
        let compares = bench.executor.compares();
        for (index, compare) in compares.iter().enumerate().rev().filter(|(_, compare)| compare.left != compare.right) {
            let key = hash(compare);
            // A read past the end gives what the empty case gave.
            if (compare.left != 0 || !compare.constant) && self.background.contains(&key) || !seen.insert(key) {
                continue;
            }
            let open = coverage.is_open(compare.site);
            let directions = [(compare.left, compare.right), (compare.right, compare.left)];
            for (observed, wanted) in directions.into_iter().take(if compare.constant { 1 } else { 2 }) {
                // Wider variables have too many values for each to be an aim of its own. Bytes are often compared
                // in a shared routine, whose callers the comparisons just before tell apart.
                let aim = match compare {
                    Compare { constant: true, .. } => wanted,
                    Compare { bytes: 1, .. } => {
                        compares[index.saturating_sub(3)..index].iter().fold(wanted, |aim, near| hash((aim, near.site)))
                    }
                    _ => 0,
                };
                if is_due(&mut finder, hash((compare.site, aim)), open) {
                    finder.integer(compare, observed, wanted, open);
                }
            }
        }
        stats.cost += (4 * finder.searched + 400 * (seen.len() + finder.edits.len())) as u64;
        let mut edits = finder.edits;
        rng.shuffle(&mut edits);
        edits.sort_by_key(|edit| self.tries[edit.slot]);
        let mut made = FxHashSet::default();
        edits.retain(|edit| made.len() < MOST_EDITS && made.insert(hash((edit.field, &edit.range, &edit.bytes))));
        edits.iter().for_each(|edit| self.tries[edit.slot] = self.tries[edit.slot].saturating_add(1));
        edits.reverse();
        edits
    }
}

/// Looks for operands in one case.
struct Finder<'a> {
    case: &'a Case,
    rng: &'a mut Rng,
    tokens: &'a mut Tokens,
    edits: Vec<Edit>,
    slot: usize,
    searched: usize,
}

impl Finder<'_> {
    fn integer(&mut self, compare: &Compare, observed: u64, wanted: u64, open: bool) {
        let full = usize::from(compare.bytes);
        let least = width(observed, full).max(width(wanted, full));
        if least == 1 && !compare.constant {
            self.complete_keyword(observed as u8, wanted as u8);
        }
        // An ordering is often changed only by going one past.
        let wanted = if open { wanted.wrapping_add_signed([0, 0, 1, -1][self.rng.usize(..4)]) } else { wanted };
        let (from, to) = (observed.to_le_bytes(), wanted.to_le_bytes());
        // The widest match is the least likely to be chance.
        for width in [8, 4, 3, 2, 1].into_iter().filter(|width| (least..=full).contains(width)) {
            let (from_big, to_big) = (observed.to_be_bytes(), wanted.to_be_bytes());
            let little = self.replace(&from[..width], &to[..width]);
            let big = width > 1 && self.replace(&from_big[8 - width..], &to_big[8 - width..]);
            if compare.constant && wanted == compare.right && (little || big) {
                self.tokens.learn(if little { &to[..least] } else { &to_big[8 - least..] }, self.rng);
            }
            if little || big {
                break;
            }
        }
        if full > 1 {
            let (observed, wanted) = (signed(observed, full), signed(wanted, full));
            self.replace_number(&observed.to_string(), &wanted.to_string());
            if open && compare.constant {
                self.shift_number(wanted.wrapping_sub(observed));
            }
            if observed > 9 && wanted > 0 {
                self.replace_number(&format!("{observed:x}"), &format!("{wanted:x}"));
            }
        }
        let size = self.case.input.len();
        if open && full >= 4 && observed == size as u64 && wanted <= LONGEST_RESIZE {
            let wanted = wanted as usize;
            self.push(0, size.min(wanted)..size, &vec![0; wanted.saturating_sub(size)]);
        }
        if compare.constant && open && matches!(signed(observed, full), 0 | -1) {
            self.push(0, size..size, &to[..least]);
        }
    }

    /// A byte that is compared with a variable may be matched against a keyword, whose rest the log cannot show.
    fn complete_keyword(&mut self, observed: u8, wanted: u8) {
        if !wanted.is_ascii_graphic() {
            return;
        }
        for (index, at) in self.places(&[observed]) {
            let (before, rest) = self.case.field(index).split_at(at);
            let word = rest.iter().take_while(|&&byte| is_word(byte)).count().max(1);
            let endings = self.rng.choose_multiple(self.tokens.endings(before, wanted), MOST_ENDINGS);
            let edit =
                |ending: &[u8]| Edit { field: index, range: at..at + word, bytes: ending.into(), slot: self.slot };
            self.edits.extend(endings.into_iter().map(edit));
        }
    }

    fn text(&mut self, compare: &TextCompare, side: usize) {
        let (observed, wanted) = (&compare.texts[side], &compare.texts[1 - side]);
        let string = until_nul(wanted);
        let is_text = string.len() > 1 && string.iter().all(|&byte| is_printable(byte));
        if compare.constant[side] || !compare.constant[1 - side] && !is_text {
            return;
        }
        let counted = usize::try_from(compare.length).ok().and_then(|length| wanted.get(..length));
        let wanted = counted.filter(|counted| counted.len() > string.len() && !is_text).unwrap_or(string);
        let start = until_nul(observed);
        if wanted.is_empty() || observed.starts_with(wanted) && start.len() <= wanted.len() {
            return;
        }
        let places = if start.is_empty() && compare.constant[1 - side] {
            (0..=self.case.args.len()).map(|index| (index, self.case.field(index).len())).collect()
        } else {
            self.places(&start[..start.len().min(4)])
        };
        if compare.constant[1 - side] && !start.is_empty() && !places.is_empty() {
            self.tokens.learn(wanted, self.rng);
        }
        for (index, at) in places {
            let rest = &self.case.field(index)[at..];
            let word = rest.iter().take_while(|&&byte| is_word(byte)).count();
            for length in [common(start.iter(), rest.iter()), word, wanted.len().min(rest.len()), 0] {
                self.push(index, at..at + length, wanted);
            }
            let end = at + rest.len();
            self.push(index, end..end, wanted);
        }
    }

    fn replace(&mut self, from: &[u8], to: &[u8]) -> bool {
        let places = self.places(from);
        places.iter().for_each(|&(index, at)| self.push(index, at..at + from.len(), to));
        !places.is_empty()
    }

    /// Replaces a number that is written out, where it is not part of a longer one.
    fn replace_number(&mut self, from: &str, to: &str) {
        for (index, at) in self.places(from.as_bytes()) {
            let bytes = self.case.field(index);
            let before = bytes[..at].iter().rev().find(|&&byte| byte != b'0');
            if ![before, bytes.get(at + from.len())].into_iter().flatten().any(u8::is_ascii_digit) {
                self.push(index, at..at + from.len(), to.as_bytes());
            }
        }
    }

    /// A range check subtracts its lower bound first, so the operand is in no case. Some number that is written out
    /// is moved by the operands' difference instead.
    fn shift_number(&mut self, difference: i64) -> Option<()> {
        let radix = if self.rng.bool() { 10 } else { 16 };
        let index = self.rng.usize(..=self.case.args.len());
        let bytes = self.case.field(index);
        let range = some_run(bytes, self.rng, |byte| char::from(byte).is_digit(radix))?;
        let value = i64::from_str_radix(str::from_utf8(&bytes[range.clone()]).ok()?, radix).ok()?;
        let (moved, digits) = (value.wrapping_add(difference), range.len());
        let text = if radix == 10 { moved.to_string() } else { format!("{moved:016x}").split_off(16 - digits.min(16)) };
        self.push(index, range, text.as_bytes());
        Some(())
    }

    /// A fair sample of the fields and offsets at which the case holds these bytes.
    fn places(&mut self, needle: &[u8]) -> Vec<(usize, usize)> {
        let (mut places, mut found) = (Vec::new(), 0);
        let Some(&first) = needle.first() else { return places };
        for index in 0..=self.case.args.len() {
            let bytes = self.case.field(index);
            self.searched += bytes.len();
            for at in (0..bytes.len()).filter(|&at| bytes[at] == first && bytes[at..].starts_with(needle)) {
                found += 1;
                if found <= MOST_PLACES {
                    places.push((index, at));
                } else if let Some(place) = places.get_mut(self.rng.usize(..found)) {
                    *place = (index, at);
                }
            }
        }
        places
    }

    fn push(&mut self, field: usize, range: Range<usize>, bytes: &[u8]) {
        self.edits.push(Edit { field, range, bytes: bytes.to_vec(), slot: self.slot });
    }
}

pub(super) fn until_nul(text: &[u8]) -> &[u8] {
    &text[..text.iter().position(|&byte| byte == 0).unwrap_or(text.len())]
}

/// An operand of this many bytes, with its sign extended.
pub(super) fn signed(value: u64, bytes: usize) -> i64 {
    let unused = 64 - 8 * bytes.clamp(1, 8);
    (value << unused) as i64 >> unused
}

/// The fewest bytes from which zero or sign extension gives an operand of `full` bytes.
fn width(value: u64, full: usize) -> usize {
    (1..full).find(|&bytes| value >> (8 * bytes) == 0 || signed(value, bytes) == signed(value, full)).unwrap_or(full)
}
