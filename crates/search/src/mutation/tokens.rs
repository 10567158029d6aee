//! The pieces that mutations put into a case: strings from the program, and what the search has learnt.

use fastrand::Rng;
use rustc_hash::{FxHashMap, FxHashSet};

use super::structure::is_word;
use crate::lottery::skewed;

const LONGEST: usize = 32;
/// How many strings to either side are taken to be in the same table.
const TABLE_REACH: usize = 20;
/// The most bytes already matched that are used to tell which keyword is being matched.
const LONGEST_START: usize = 4;
const MOST_LEARNT: usize = 2048;

#[derive(Default)]
pub(super) struct Tokens {
    /// Short strings of the program, in address order. Tables of keywords lie together.
    strings: Vec<Vec<u8>>,
    places: FxHashMap<Vec<u8>, usize>,
    /// The places of the strings, in the order of their bytes.
    sorted: Vec<usize>,
    swept: FxHashSet<usize>,
    /// The user's dictionary.
    given: Vec<Vec<u8>>,
    learnt: Vec<Vec<u8>>,
    known: FxHashSet<Vec<u8>>,
    /// Single bytes that the program compares its input with.
    alphabet: Vec<u8>,
}

impl Tokens {
    /// Keeps the strings that could be keywords, and the quoted parts of those that are messages.
    pub fn from_strings(strings: &[Vec<u8>]) -> Self {
        let mut tokens = Self::default();
        for string in strings {
            let spaces = string.trim_ascii().iter().filter(|&&byte| byte == b' ').count();
            let whole = (spaces == 0 || spaces == 1 && string.len() <= 8).then_some(&string[..]);
            let quoted = string.split(|byte| b"'`\"".contains(byte)).skip(1).step_by(2);
            for token in whole.into_iter().chain(quoted.filter(|part| !part.contains(&b' ') && !part.contains(&b'%'))) {
                if (2..=LONGEST).contains(&token.len()) && !tokens.places.contains_key(token) {
                    tokens.places.insert(token.to_vec(), tokens.strings.len());
                    tokens.strings.push(token.to_vec());
                }
            }
        }
        tokens.sorted = (0..tokens.strings.len()).collect();
        tokens.sorted.sort_by_key(|&place| &tokens.strings[place]);
        tokens
    }

    pub fn with_given(self, given: Vec<Vec<u8>>) -> Self {
        Self { given, ..self }
    }

    pub fn learn(&mut self, token: &[u8], rng: &mut Rng) {
        match token {
            [byte] if !self.alphabet.contains(byte) => self.alphabet.push(*byte),
            _ if (2..=LONGEST).contains(&token.len()) && !self.known.contains(token) => {
                if self.learnt.len() == MOST_LEARNT {
                    self.known.remove(&self.learnt.swap_remove(rng.usize(..MOST_LEARNT)));
                }
                self.known.insert(token.to_vec());
                self.learnt.push(token.to_vec());
            }
            _ => {}
        }
    }

    /// Learns what a change that paid put in, with the rest of any word that it touched.
    pub fn learn_change(&mut self, before: &[u8], after: &[u8], rng: &mut Rng) {
        let mut start = common(before.iter(), after.iter());
        let mut end = after.len() - common(before[start..].iter().rev(), after[start..].iter().rev());
        if start < end {
            start -= after[..=start].iter().rev().take_while(|&&byte| is_word(byte)).count().saturating_sub(1);
            end += after[end - 1..].iter().take_while(|&&byte| is_word(byte)).count().saturating_sub(1);
            if end - start <= LONGEST / 2 {
                self.learn(&after[start..end], rng);
            }
        }
    }

    pub fn string(&self, rng: &mut Rng) -> Option<&[u8]> {
        let is_given = !self.given.is_empty() && (self.strings.is_empty() || rng.bool());
        rng.choice(if is_given { &self.given } else { &self.strings }).map(Vec::as_slice)
    }

    /// A string that lies near this one in the program, and so is likely to be of its kind.
    pub fn neighbour(&self, string: &[u8], rng: &mut Rng) -> Option<&[u8]> {
        let (place, distance) = (*self.places.get(string)?, rng.usize(1..=8) * skewed(rng, 4));
        let place = if rng.bool() { place + distance } else { place.checked_sub(distance)? };
        self.strings.get(place).map(Vec::as_slice)
    }

    /// The strings around this one in the program, the first time that it is asked for.
    pub fn table_around(&mut self, string: &[u8]) -> &[Vec<u8>] {
        match self.places.get(string).filter(|&&place| self.swept.insert(place)) {
            Some(place) => {
                &self.strings[place.saturating_sub(TABLE_REACH)..self.strings.len().min(place + TABLE_REACH)]
            }
            None => &[],
        }
    }

    /// The rest, from `next` on, of the strings whose start ends `before`. Only the longest such start counts.
    pub fn endings(&self, before: &[u8], next: u8) -> impl Iterator<Item = &[u8]> {
        let found = (0..=before.len().min(LONGEST_START)).rev().find_map(|length| {
            let start = [&before[before.len() - length..], &[next]].concat();
            let later = &self.sorted[self.sorted.partition_point(|&place| self.strings[place] < start)..];
            let count = later.partition_point(|&place| self.strings[place].starts_with(&start));
            (count > 0).then(|| later[..count].iter().map(move |&place| &self.strings[place][length..]))
        });
        found.into_iter().flatten().filter(|ending| ending.len() > 1)
    }

    pub fn learnt(&self, rng: &mut Rng) -> Option<&[u8]> {
        rng.choice(&self.learnt).map(Vec::as_slice)
    }

    /// A byte that is likely to mean something.
    pub fn byte(&self, rng: &mut Rng) -> u8 {
        match rng.u8(..4) {
            0 | 1 if !self.alphabet.is_empty() => self.alphabet[rng.usize(..self.alphabet.len())],
            2 => {
                const MARKS: &[u8] = b" \n\t\r!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~01";
                MARKS[rng.usize(..MARKS.len())]
            }
            _ => rng.u8(b' '..=b'~'),
        }
    }
}

/// How many bytes two sequences start with in common.
pub(crate) fn common<'a>(a: impl Iterator<Item = &'a u8>, b: impl Iterator<Item = &'a u8>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).count()
}
