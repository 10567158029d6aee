//! The random changes that can be made to a string of bytes.

use std::io::Write;
use std::ops::Range;

use fastrand::Rng;

use super::structure::{PAIRS, boundary, is_word, some_group, some_run, some_unit};
use super::tokens::Tokens;
use crate::Technique;
use crate::corpus::Entry;
use crate::lottery::skewed;

/// How many bytes of header a length field may leave out, or count although they come before it.
const LENGTH_SLACK: usize = 8;

/// A change, which gives `None` where it does not apply.
pub(super) type Operator = fn(&mut Editor) -> Option<()>;

/// Every operator, with the technique that it belongs to.
pub(super) const OPERATORS: &[(Operator, Option<Technique>)] = &[
    (flip_bit, None),
    (set_random_byte, None),
    (set_likely_byte, None),
    (insert_likely_bytes, None),
    (insert_random_bytes, None),
    (insert_character, None),
    (add_to_integer, None),
    (set_integer, None),
    (delete, None),
    (extend, None),
    (grow_with_lengths, None),
    (copy_within, None),
    (repeat, Some(Technique::Repeats)),
    (put_string, Some(Technique::Strings)),
    (replace_word, Some(Technique::Strings)),
    (put_learnt, Some(Technique::Tokens)),
    (put_foreign_bytes, Some(Technique::Splicing)),
    (cross_over, Some(Technique::Splicing)),
    (join, Some(Technique::Splicing)),
    (put_foreign_unit, Some(Technique::Structure)),
    (replace_group, Some(Technique::Structure)),
    (delete_unit, Some(Technique::Structure)),
    (copy_unit, Some(Technique::Structure)),
    (wrap_unit, Some(Technique::Structure)),
    (extend_list, Some(Technique::Structure)),
    (put_number, Some(Technique::Structure)),
];

/// The bytes being changed, and what changes draw on.
pub(super) struct Editor<'a> {
    pub bytes: &'a mut Vec<u8>,
    /// Where the bytes to be put in are gathered. It starts empty.
    pub piece: &'a mut Vec<u8>,
    pub rng: &'a mut Rng,
    pub tokens: &'a Tokens,
    pub corpus: &'a [Entry],
    /// The most bytes that one change should add.
    pub room: usize,
}

impl<'a> Editor<'a> {
    /// A place between bytes. A parser has often just failed near the end, so that is favoured.
    fn gap(&mut self) -> usize {
        let length = self.bytes.len();
        match self.rng.u8(..4) {
            0 => length + 1 - skewed(self.rng, length + 1),
            _ => self.rng.usize(..=length),
        }
    }

    /// A range of exactly this length.
    fn span(&mut self, length: usize) -> Option<Range<usize>> {
        let last = self.bytes.len().checked_sub(length)?;
        let start = if self.rng.u8(..4) == 0 { last + 1 - skewed(self.rng, last + 1) } else { self.rng.usize(..=last) };
        Some(start..start + length)
    }

    /// A range of at most this length.
    fn short_span(&mut self, most: usize) -> Option<Range<usize>> {
        let length = skewed(self.rng, most.min(self.bytes.len()));
        self.span(length)
    }

    /// The input of some other case, more often one that claims a probe.
    fn foreign(&mut self) -> Option<&'a [u8]> {
        let first = self.rng.choice(self.corpus)?;
        let entry = if first.claims_probe() { first } else { self.rng.choice(self.corpus)? };
        Some(&entry.case.input[..]).filter(|input| !input.is_empty())
    }

    /// A byte that the program compares with, or that some case needs.
    fn likely_byte(&mut self) -> u8 {
        let other = if self.rng.u8(..3) == 0 { self.foreign() } else { None };
        other.and_then(|other| self.rng.choice(other).copied()).unwrap_or_else(|| self.tokens.byte(self.rng))
    }

    fn replace(&mut self, range: Range<usize>) -> Option<()> {
        self.bytes.splice(range, self.piece.iter().copied());
        Some(())
    }

    fn insert(&mut self) -> Option<()> {
        let at = self.gap();
        self.replace(at..at)
    }

    fn insert_or_overwrite(&mut self) -> Option<()> {
        let at = self.gap();
        let end = if self.rng.bool() { at } else { self.bytes.len().min(at + self.piece.len()) };
        self.replace(at..end)
    }

    /// Puts the piece between units or in place of one, and apart from any word that it would run into.
    fn put_as_unit(&mut self) -> Option<()> {
        let range = match some_unit(self.bytes, self.rng) {
            Some(unit) if self.rng.bool() => unit,
            _ => {
                let gap = self.gap();
                let at = boundary(self.bytes, gap);
                at..at
            }
        };
        let joins = |a: Option<&u8>, b: Option<&u8>| a.zip(b).is_some_and(|(&a, &b)| is_word(a) && is_word(b));
        if joins(self.bytes[..range.start].last(), self.piece.first()) {
            self.piece.insert(0, if self.rng.u8(..4) == 0 { self.tokens.byte(self.rng) } else { b' ' });
        }
        if joins(self.piece.last(), self.bytes.get(range.end)) || self.rng.u8(..8) == 0 {
            self.piece.push(if self.rng.u8(..4) == 0 { self.tokens.byte(self.rng) } else { b' ' });
        }
        self.replace(range)
    }

    fn put_token(&mut self, token: &[u8]) -> Option<()> {
        self.piece.extend(token);
        if self.rng.bool() { self.put_as_unit() } else { self.insert_or_overwrite() }
    }

    fn change_integer(&mut self, change: impl FnOnce(u64, &mut Rng) -> u64) -> Option<()> {
        let width = [1, 1, 2, 2, 2, 4, 4, 8][self.rng.usize(..8)];
        let range = self.span(width)?;
        let (field, big_endian) = (&mut self.bytes[range], self.rng.bool());
        let mut value = [0; 8];
        value[..width].copy_from_slice(field);
        if big_endian {
            value[..width].reverse();
        }
        field.copy_from_slice(&change(u64::from_le_bytes(value), self.rng).to_le_bytes()[..width]);
        if big_endian {
            field.reverse();
        }
        Some(())
    }
}

fn flip_bit(editor: &mut Editor) -> Option<()> {
    let at = editor.span(1)?.start;
    editor.bytes[at] ^= 1 << editor.rng.u8(..8);
    Some(())
}

fn set_random_byte(editor: &mut Editor) -> Option<()> {
    let at = editor.span(1)?.start;
    editor.bytes[at] ^= editor.rng.u8(1..);
    Some(())
}

fn set_likely_byte(editor: &mut Editor) -> Option<()> {
    let at = editor.span(1)?.start;
    editor.bytes[at] = editor.likely_byte();
    Some(())
}

fn insert_likely_bytes(editor: &mut Editor) -> Option<()> {
    for _ in 0..skewed(editor.rng, 3) {
        let byte = editor.likely_byte();
        editor.piece.push(byte);
    }
    editor.insert()
}

fn insert_random_bytes(editor: &mut Editor) -> Option<()> {
    editor.piece.resize(skewed(editor.rng, 8), 0);
    editor.rng.fill(editor.piece);
    editor.insert()
}

/// A character of two to four bytes in UTF-8, often at the edge of a range.
fn insert_character(editor: &mut Editor) -> Option<()> {
    let edges =
        ['\u{85}', '\u{a0}', '\u{e9}', '\u{2028}', '\u{2029}', '\u{feff}', '\u{fffd}', '\u{ffff}', '\u{10ffff}'];
    let top = ['\u{7ff}', '\u{ffff}', char::MAX][editor.rng.usize(..3)];
    let character = if editor.rng.bool() { *editor.rng.choice(&edges)? } else { editor.rng.char('\u{80}'..=top) };
    editor.piece.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
    editor.insert()
}

fn add_to_integer(editor: &mut Editor) -> Option<()> {
    editor.change_integer(|value, rng| {
        let step = skewed(rng, 32) as u64;
        if rng.bool() { value.wrapping_add(step) } else { value.wrapping_sub(step) }
    })
}

fn set_integer(editor: &mut Editor) -> Option<()> {
    let length = editor.bytes.len() as u64;
    editor.change_integer(|_, rng| if rng.u8(..8) == 0 { rng.u64(..=length) } else { edge_value(rng) as u64 })
}

/// A small number, or one next to a power of two.
fn edge_value(rng: &mut Rng) -> i64 {
    match rng.u8(..8) {
        0 => 0,
        1 => -(skewed(rng, 4) as i64),
        2..=4 => skewed(rng, 32) as i64,
        5 => 1 << rng.u8(..17),
        _ => (1i64 << [7, 8, 15, 16, 31, 32, 63][rng.usize(..7)]).wrapping_sub(rng.i64(0..=1)),
    }
}

fn delete(editor: &mut Editor) -> Option<()> {
    let range = editor.short_span(editor.bytes.len() / 2)?;
    editor.replace(range)
}

/// Adds a tail, as a format with a header needs before any of its fields matter.
fn extend(editor: &mut Editor) -> Option<()> {
    let start = editor.bytes.len();
    editor.bytes.resize(start + skewed(editor.rng, editor.room).max(4), 0);
    let tail = &mut editor.bytes[start..];
    match editor.rng.u8(..4) {
        0 => editor.rng.fill(tail),
        1 => tail.fill_with(|| editor.rng.u8(..4).saturating_sub(1)),
        _ => tail.fill([0, 1, 0xff, editor.tokens.byte(editor.rng)][editor.rng.usize(..4)]),
    }
    Some(())
}

/// Inserts bytes, and adds their number to some of the earlier bytes that could be the length of what holds them.
fn grow_with_lengths(editor: &mut Editor) -> Option<()> {
    let (at, added, size) = (editor.gap(), skewed(editor.rng, 32), editor.bytes.len());
    for (place, byte) in editor.bytes[..at].iter_mut().enumerate().rev().take(256) {
        let end = place + usize::from(*byte);
        if end + LENGTH_SLACK >= at && end <= size + LENGTH_SLACK && editor.rng.bool() {
            *byte = byte.saturating_add(added as u8);
        }
    }
    let filler = if editor.rng.bool() { 0 } else { editor.likely_byte() };
    editor.piece.resize(added, filler);
    editor.replace(at..at)
}

fn copy_within(editor: &mut Editor) -> Option<()> {
    let range = editor.short_span(editor.room)?;
    editor.piece.extend(&editor.bytes[range]);
    editor.insert_or_overwrite()
}

/// Repeats what may be the bytes of one pass of a loop.
fn repeat(editor: &mut Editor) -> Option<()> {
    let range = if editor.rng.bool() { editor.short_span(8)? } else { some_unit(editor.bytes, editor.rng)? };
    let most = editor.room / range.len();
    for _ in 0..if editor.rng.u8(..4) == 0 { most } else { skewed(editor.rng, most) } {
        editor.piece.extend(&editor.bytes[range.clone()]);
    }
    editor.replace(range.end..range.end)
}

fn put_string(editor: &mut Editor) -> Option<()> {
    let token = editor.tokens.string(editor.rng)?;
    editor.put_token(token)
}

fn replace_word(editor: &mut Editor) -> Option<()> {
    let word = some_run(editor.bytes, editor.rng, is_word)?;
    let near = editor.tokens.neighbour(&editor.bytes[word.clone()], editor.rng).filter(|_| editor.rng.u8(..4) != 0);
    editor.piece.extend(near.or_else(|| editor.tokens.string(editor.rng))?);
    editor.replace(word)
}

fn put_learnt(editor: &mut Editor) -> Option<()> {
    let token = editor.tokens.learnt(editor.rng)?;
    editor.put_token(token)
}

fn put_foreign_bytes(editor: &mut Editor) -> Option<()> {
    let other = editor.foreign()?;
    let start = editor.rng.usize(..other.len());
    editor.piece.extend(&other[start..][..editor.rng.usize(1..=editor.room.min(other.len() - start))]);
    editor.insert_or_overwrite()
}

/// This case's head and another's tail, cut at the same offset or anywhere.
fn cross_over(editor: &mut Editor) -> Option<()> {
    let (other, at) = (editor.foreign()?, editor.gap());
    let from = if at < other.len() && editor.rng.bool() { at } else { editor.rng.usize(..other.len()) };
    editor.piece.extend(other[from..].iter().take(editor.room));
    editor.replace(at..editor.bytes.len())
}

fn join(editor: &mut Editor) -> Option<()> {
    let other = editor.foreign().filter(|other| other.len() <= editor.room)?;
    editor.piece.extend(other);
    let separator = [None, Some(b'\n'), Some(b' ')][editor.rng.usize(..3)];
    match editor.rng.u8(..3) {
        0 => editor.bytes.extend(separator.iter().chain(other)),
        1 => drop(editor.bytes.splice(..0, other.iter().copied().chain(separator))),
        _ => editor.put_as_unit()?,
    }
    Some(())
}

fn put_foreign_unit(editor: &mut Editor) -> Option<()> {
    let other = editor.foreign()?;
    editor.piece.extend(&other[some_unit(other, editor.rng)?]);
    editor.put_as_unit()
}

/// Fills a group with what a group of another case holds, or with a unit of it.
fn replace_group(editor: &mut Editor) -> Option<()> {
    let group = some_group(editor.bytes, editor.rng)?;
    let other = editor.foreign()?;
    let inside =
        some_group(other, editor.rng).map(|group| group.start + 1..group.end - 1).filter(|_| editor.rng.bool());
    editor.piece.extend(&other[inside.or_else(|| some_unit(other, editor.rng))?]);
    editor.replace(group.start + 1..group.end - 1)
}

fn delete_unit(editor: &mut Editor) -> Option<()> {
    let unit = some_unit(editor.bytes, editor.rng)?;
    editor.replace(unit)
}

fn copy_unit(editor: &mut Editor) -> Option<()> {
    editor.piece.extend(&editor.bytes[some_unit(editor.bytes, editor.rng)?]);
    editor.put_as_unit()
}

/// Puts a unit in brackets or quotes, or an empty pair after it.
fn wrap_unit(editor: &mut Editor) -> Option<()> {
    let (unit, [open, close]) = (some_unit(editor.bytes, editor.rng)?, *editor.rng.choice(&PAIRS)?);
    editor.bytes.insert(unit.end, close);
    editor.bytes.insert(if editor.rng.bool() { unit.start } else { unit.end }, open);
    Some(())
}

/// Adds an item at the end of a group: a number, a word, a quoted word or a group of another case.
fn extend_list(editor: &mut Editor) -> Option<()> {
    let group = some_group(editor.bytes, editor.rng)?;
    if group.len() > 2 {
        editor.piece.push(*editor.rng.choice(b",,, ;")?);
    }
    let other = editor.foreign()?;
    match editor.rng.u8(..4) {
        0 => write_number(editor.piece, editor.rng),
        1 => editor.piece.extend(&other[some_run(other, editor.rng, is_word)?]),
        2 => editor.piece.extend(b"\"".iter().chain(&other[some_unit(other, editor.rng)?]).chain(b"\"")),
        _ => editor.piece.extend(&other[some_group(other, editor.rng)?]),
    }
    editor.replace(group.end - 1..group.end - 1)
}

fn put_number(editor: &mut Editor) -> Option<()> {
    write_number(editor.piece, editor.rng);
    match some_run(editor.bytes, editor.rng, |byte| byte.is_ascii_digit()) {
        Some(digits) if editor.rng.u8(..4) != 0 => editor.replace(digits),
        _ => editor.put_as_unit(),
    }
}

/// Appends a number as text, in one of the usual notations.
pub(super) fn write_number(text: &mut Vec<u8>, rng: &mut Rng) {
    let value = edge_value(rng);
    let written = match rng.u8(..16) {
        0 => write!(text, "{value:#x}"),
        1 | 2 => write!(text, "{value}.{}", rng.u8(..10)),
        3 => write!(text, "{}e{}", rng.u8(..10), rng.i32(-400..400) >> rng.u8(..8)),
        4 => write!(text, "{}", rng.u128(..) >> rng.u8(48..120)),
        5 => write!(text, "{}", value.wrapping_neg()),
        _ => write!(text, "{value}"),
    };
    written.expect("a vector takes all that is written");
}
