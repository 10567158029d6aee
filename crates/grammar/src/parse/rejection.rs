//! Why an input is not in the language.

use std::fmt;

use super::symbols::decode;
use crate::describe::quote;
use crate::model::Alphabet;

/// A message names no more expectations than this.
const MOST_SHOWN: usize = 12;
pub(crate) const END_OF_INPUT: &str = "the end of the input";

/// Where an input leaves the language. It displays as `line:column: expected ..., found ...`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// The first byte that no sentence has there.
    pub offset: usize,
    /// Its line, from 1.
    pub line: usize,
    /// Its column in characters, from 1.
    pub column: usize,
    /// What stands there.
    pub found: String,
    /// What could stand there.
    pub expected: Vec<String>,
    /// Whether a limit on work or memory was reached, so that the input may be in the language after all.
    pub undecided: bool,
}

impl Rejection {
    /// Blames `length` bytes at `offset`, or with 0 the character there.
    pub(crate) fn new(alphabet: Alphabet, text: &[u8], offset: usize, length: usize, expected: Vec<String>) -> Self {
        let (before, rest) = text.split_at(offset);
        let line = before.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let starts_char = |&&byte: &&u8| alphabet == Alphabet::Bytes || byte & 0xC0 != 0x80;
        let found = match rest {
            [] => END_OF_INPUT.to_owned(),
            _ => quote(&rest[..length.max(decode(alphabet, rest).1)]),
        };
        Self {
            offset,
            line: before.iter().filter(|&&byte| byte == b'\n').count() + 1,
            column: line.iter().filter(starts_char).count() + 1,
            found,
            expected,
            undecided: false,
        }
    }

    pub(crate) fn undecided(alphabet: Alphabet, text: &[u8], offset: usize) -> Self {
        Self { undecided: true, ..Self::new(alphabet, text, offset, 0, Vec::new()) }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: ", self.line, self.column)?;
        let (shown, hidden) = self.expected.split_at(self.expected.len().min(MOST_SHOWN));
        match shown {
            _ if self.undecided => {
                return write!(f, "gave up: the input is too large or too ambiguous for this grammar");
            }
            [] => return write!(f, "unexpected {}", self.found),
            [only] => write!(f, "expected {only}")?,
            [most @ .., last] if hidden.is_empty() => write!(f, "expected {} or {last}", most.join(", "))?,
            _ => write!(f, "expected {} or {} more", shown.join(", "), hidden.len())?,
        }
        write!(f, ", found {}", self.found)
    }
}

impl std::error::Error for Rejection {}
