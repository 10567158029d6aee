//! Character classes and ranges, as they are written.

use super::cursor::{Cursor, NUMERIC};
use super::fault::{Result, fault};
use crate::model::{CharSet, Expr, Span};

/// A character class as it is written, which tells more about the alphabet than its set does.
#[derive(Clone, Debug)]
pub(super) struct Class {
    pub negated: bool,
    pub ranges: Vec<(u32, u32)>,
}

impl Class {
    pub fn range(low: u32, high: u32, span: Span) -> Result<Class> {
        Ok(Class { negated: false, ranges: vec![ordered(low, high, span)?] })
    }

    pub fn expr(&self) -> Expr {
        let set = CharSet::new(self.ranges.iter().map(|&(low, high)| (low & !NUMERIC, high & !NUMERIC)));
        Expr::Class(if self.negated { any_character().minus(&set) } else { set })
    }
}

pub(super) fn ordered(low: u32, high: u32, span: Span) -> Result<(u32, u32)> {
    if low & !NUMERIC <= high & !NUMERIC { Ok((low, high)) } else { fault(span, "this range runs backwards") }
}

pub(super) fn any_character() -> CharSet {
    CharSet::range(0, char::MAX as u32)
}

impl Cursor<'_> {
    /// The character class that starts here with `[`.
    pub fn class(&mut self, escapes: bool) -> Result<Class> {
        let start = self.at;
        self.bump();
        let mut class = Class { negated: self.eat("^"), ranges: Vec::new() };
        while !self.eat("]") {
            let first = self.at;
            let low = self.class_member(start, escapes)?;
            let is_range = !self.rest().starts_with("-]") && self.eat_any(&["-", "–"]).is_some();
            let high = if is_range { self.class_member(start, escapes)? } else { low };
            class.ranges.push(ordered(low, high, self.span(first))?);
        }
        Ok(class)
    }

    fn class_member(&mut self, start: usize, escapes: bool) -> Result<u32> {
        if self.at_hash_code() {
            self.at += 2;
            return self.code(16);
        }
        match self.bump() {
            None | Some('\n') => self.fault(start, "this character class has no closing `]`"),
            Some('\\') if escapes => {
                let plain = |cursor: &mut Self| cursor.eat_any(&["]", "[", "-", "^", "/", "."]);
                Ok(self.escape().or_else(|| plain(self).map(|c| c.as_bytes()[0].into())).unwrap_or('\\' as u32))
            }
            Some(c) => Ok(c as u32),
        }
    }
}
