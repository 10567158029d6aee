//! Grammar files, and places in them.

use std::fmt;
use std::ops::Range;

const STRIDE: usize = 256;

/// The text of one grammar file.
#[derive(Clone, Debug)]
pub struct Source {
    /// The file's name, for messages.
    pub name: String,
    /// Its text.
    pub text: String,
    line_starts: Vec<u32>,
    /// How many characters start before each stride, so that a column far along a line is found at once.
    strides: Vec<usize>,
}

/// A run of bytes in a [`Source`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    /// Which source.
    pub source: u32,
    /// The first byte.
    pub start: u32,
    /// The byte after the last.
    pub end: u32,
}

/// A span as a person finds it. It displays as `file:line:column`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The file's name.
    pub file: String,
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
}

impl Source {
    /// Indexes the lines of a text shorter than 4 GiB.
    pub fn new(name: String, text: String) -> Self {
        let breaks = text.match_indices('\n').map(|(at, _)| at as u32 + 1);
        let line_starts = std::iter::once(0).chain(breaks).collect();
        let strides = text.as_bytes().chunks(STRIDE).scan(0, |count, bytes| {
            *count += characters(bytes);
            Some(*count)
        });
        Source { name, line_starts, strides: std::iter::once(0).chain(strides).collect(), text }
    }

    /// Where a span starts.
    pub fn place(&self, span: Span) -> Place {
        let line = self.line_starts.partition_point(|&start| start <= span.start);
        let before = |at: u32| {
            let stride = at as usize / STRIDE;
            self.strides[stride] + characters(&self.text.as_bytes()[stride * STRIDE..at as usize])
        };
        Place { file: self.name.clone(), line, column: before(span.start) - before(self.line_starts[line - 1]) + 1 }
    }
}

/// How many characters start in some bytes of UTF-8.
fn characters(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| byte.leading_ones() != 1).count()
}

impl Span {
    /// The bytes, as a range.
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// From the start of this span to the end of a later one in the same source.
    pub fn to(self, last: Span) -> Span {
        if last.source == self.source { Span { end: last.end.max(self.end), ..self } } else { self }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}
