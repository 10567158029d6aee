//! A position in a grammar's text, and the lexical forms that several notations share.

use super::fault::{Result, fault};
use crate::model::Span;

/// Marks a character that was written as a number from 0x80 to 0xFF, and so may mean a byte.
pub(super) const NUMERIC: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub text: &'a str,
    pub at: usize,
    source: u32,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, source: u32) -> Self {
        Cursor { text, at: 0, source }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// The rest of the line, cut short so that looking ahead at every token stays linear on a huge line.
    pub fn ahead(&self) -> &'a str {
        const FARTHEST: usize = 400;
        let end = self.rest().char_indices().find(|&(at, c)| c == '\n' || at > FARTHEST);
        &self.rest()[..end.map_or(self.rest().len(), |(at, _)| at)]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn previous(&self) -> Option<char> {
        self.text[..self.at].chars().next_back()
    }

    pub fn bump(&mut self) -> Option<char> {
        let c = self.peek()?;
        self.at += c.len_utf8();
        Some(c)
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest().starts_with(prefix);
        self.at += if found { prefix.len() } else { 0 };
        found
    }

    pub fn eat_any(&mut self, prefixes: &[&'static str]) -> Option<&'static str> {
        prefixes.iter().copied().find(|prefix| self.eat(prefix))
    }

    pub fn take_while(&mut self, mut wanted: impl FnMut(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|c| !wanted(c)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    pub fn skip_space(&mut self) -> &'a str {
        self.take_while(is_space)
    }

    pub fn skip_blanks(&mut self) {
        self.take_while(|c| c != '\n' && is_space(c));
    }

    pub fn skip_line(&mut self) {
        self.take_while(|c| c != '\n');
    }

    /// Skips a comment that starts here with `open`, if there is one.
    pub fn skip_comment(&mut self, open: &str, close: &str) -> Result<bool> {
        let start = self.at;
        if !self.eat(open) {
            return Ok(false);
        }
        let Some(length) = self.rest().find(close) else {
            return self.fault(start, format!("this comment has no closing `{close}`"));
        };
        self.at += length + close.len();
        Ok(true)
    }

    pub fn starts_line(&self) -> bool {
        self.text[..self.at].chars().rev().find(|&c| c == '\n' || !is_space(c)).is_none_or(|c| c == '\n')
    }

    pub fn span(&self, start: usize) -> Span {
        Span { source: self.source, start: start as u32, end: self.at as u32 }
    }

    pub fn fault<T>(&self, start: usize, message: impl Into<String>) -> Result<T> {
        fault(self.span(start), message)
    }

    pub fn unexpected<T>(mut self, notation: &str) -> Result<T> {
        let start = self.at;
        match self.bump() {
            Some(c) => self.fault(start, format!("unexpected `{c}` in {notation}")),
            None => self.fault(start, format!("unexpected end of the file in {notation}")),
        }
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { self.fault(self.at, format!("expected `{text}`")) }
    }

    /// The number that starts here, if one does.
    pub fn number<T: TryFrom<u64>>(&mut self, radix: u32) -> Result<Option<T>> {
        let start = self.at;
        let digits = self.take_while(|c| c.is_digit(radix));
        match u64::from_str_radix(digits, radix).ok().and_then(|number| T::try_from(number).ok()) {
            None if !digits.is_empty() => self.fault(start, "this number is too large"),
            number => Ok(number),
        }
    }

    /// A character given by its number.
    pub fn code(&mut self, radix: u32) -> Result<u32> {
        let start = self.at;
        match self.number::<u32>(radix)? {
            Some(code) if code <= char::MAX as u32 => Ok(numeric(code)),
            Some(_) => self.fault(start, "no character has a number above 0x10FFFF"),
            None => self.fault(start, format!("expected a character's number in base {radix}")),
        }
    }

    /// What follows a backslash, if it is a common escape.
    pub fn escape(&mut self) -> Option<u32> {
        let mut next = *self;
        let code = match next.bump()? {
            'n' => 10,
            'r' => 13,
            't' => 9,
            '0' => 0,
            c @ ('\\' | '"' | '\'') => c as u32,
            'x' => numeric(next.hex_digits(2)?),
            'u' if next.eat("{") => next.code(16).ok().filter(|_| next.eat("}"))? & !NUMERIC,
            'u' => next.hex_digits(4)?,
            _ => return None,
        };
        *self = next;
        Some(code)
    }

    fn hex_digits(&mut self, count: usize) -> Option<u32> {
        let digits = self.rest().get(..count).filter(|digits| digits.bytes().all(|c| c.is_ascii_hexdigit()))?;
        self.at += count;
        u32::from_str_radix(digits, 16).ok()
    }

    /// The quoted text that starts here and ends on this line. Three quotes in a row stand for one.
    pub fn quoted(&mut self, escapes: bool) -> Option<Vec<u32>> {
        let mut next = *self;
        let open = next.bump()?;
        let closers = closing_quotes(open)?;
        let mut after = next.rest().chars();
        if let (Some(inner), Some(close)) = (after.next(), after.next())
            && closers.contains(&inner)
            && closers.contains(&close)
            && after.next().is_none_or(ends_item)
        {
            self.at = next.at + inner.len_utf8() + close.len_utf8();
            return Some(vec![if closers.contains(&'"') { '"' } else { '\'' } as u32]);
        }
        // A line of `\' \' ...` would be read to its end from every quote.
        let end = if self.previous() == Some('\\') { self.at + self.ahead().len() } else { self.text.len() };
        let mut chars = Vec::new();
        loop {
            match next.bump().filter(|&c| c != '\n' && next.at <= end)? {
                c if c == open || (!open.is_ascii() && closers.contains(&c)) => break,
                '\\' if escapes => chars.push(next.escape().unwrap_or('\\' as u32)),
                c => chars.push(c as u32),
            }
        }
        *self = next;
        Some(chars)
    }

    /// Whether W3C's `#xN` starts here.
    pub fn at_hash_code(&self) -> bool {
        self.rest().strip_prefix("#x").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_hexdigit()))
    }

    /// `{3}`, `{3,}`, `{,4}` or `{3,4}`, if one starts here.
    pub fn braced_counts(&mut self) -> Result<Option<(u32, Option<u32>)>> {
        let mut next = *self;
        if !next.eat("{") {
            return Ok(None);
        }
        let min = next.number(10)?;
        let ranged = next.eat_any(&[", ", ",", "-", "–", ".."]).is_some();
        let max = if ranged { next.number(10)? } else { min };
        if min.or(max).is_none() || !next.eat("}") {
            return Ok(None);
        }
        *self = next;
        Ok(Some((min.unwrap_or(0), max)))
    }
}

fn numeric(code: u32) -> u32 {
    if (0x80..=0xFF).contains(&code) { code | NUMERIC } else { code }
}

/// White space, with the invisible characters that come along when text is pasted.
pub(super) fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200B}' | '\u{FEFF}' | '\u{1A}')
}

pub(super) fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub(super) fn ends_item(c: char) -> bool {
    is_space(c) || "|)]},;<*+?".contains(c)
}

pub(super) fn closing_quotes(open: char) -> Option<&'static [char]> {
    match open {
        '"' => Some(&['"']),
        '\'' => Some(&['\'']),
        '“' | '”' | '„' => Some(&['”', '“', '"']),
        '‘' | '’' => Some(&['’', '‘', '\'']),
        _ => None,
    }
}

/// A name with each run of white space as one space.
pub(super) fn tidy_name(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}
