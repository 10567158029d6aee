//! `strlen`, `strchr`, `strstr` and the other functions that look for the first place where something holds.
//!
//! The place found stays a plain number. The function has two choices: to stop earlier, and to stop later.

use probity_lift::{Domain, Value};
use probity_model::op::Binary;
use probity_model::{DecisionKind, GuestAddress};
use probity_solver::Expr;

use crate::domain::{Symbolic, TERM_COST, Traced};

const STOP_EARLIER: DecisionKind = DecisionKind::Summary { choice: 0 };
const STOP_LATER: DecisionKind = DecisionKind::Summary { choice: 1 };

/// The most places at which a search through input is asked to stop, and the same for a constant text.
const STOPS_IN_INPUT: usize = 16;
const STOPS_IN_CONSTANT: usize = 96;

/// The bytes past its end that a search looks at.
const BEYOND: u64 = 8;

/// `strstr` builds at most this many comparisons of bytes.
const MOST_COMPARISONS: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Search {
    Length {
        bounded: bool,
    },
    Byte {
        bounded: bool,
    },
    LastByte,
    Character,
    LastCharacter,
    /// For the first character that is, or is not, among those of the second argument.
    Set {
        member: bool,
    },
    Text,
}

impl Search {
    pub fn apply(self, symbolic: &mut Symbolic, site: GuestAddress, [start, second, third]: [Traced; 3]) {
        symbolic.pin(site, start);
        let (start, sought) = (start.number, second.number as u8);
        let mut limit = |bounded: bool, limit: Traced| match bounded {
            true => {
                symbolic.pin(site, limit);
                limit.number
            }
            false => u64::MAX,
        };
        match self {
            Self::Length { bounded } => {
                let limit = limit(bounded, second);
                let text = symbolic.text(start, limit);
                let text = symbolic.and_beyond(start, text, limit);
                symbolic.find_byte(site, start, &text, Traced::constant(0), false);
            }
            Self::Byte { bounded } => {
                let limit = limit(bounded, third);
                let bytes = symbolic.bytes_through(start, limit, |byte| byte == sought);
                let bytes = symbolic.and_beyond(start, bytes, limit);
                symbolic.find_byte(site, start, &bytes, second, false);
            }
            Self::LastByte => {
                let limit = limit(true, third);
                let bytes = symbolic.bytes(start, limit);
                symbolic.find_byte(site, start, &bytes, second, true);
            }
            Self::Character | Self::LastCharacter => {
                let backward = matches!(self, Self::LastCharacter);
                let text = symbolic.bytes_through(start, u64::MAX, |byte| byte == 0 || byte == sought && !backward);
                symbolic.require_length(start, &text[..text.len().saturating_sub(1)]);
                // A character from input could as well be any later one of a constant text.
                let text = if second.is_constant() { text } else { symbolic.text(start, u64::MAX) };
                symbolic.find_byte(site, start, &text, second, backward);
            }
            Self::Set { member } => symbolic.find_member(site, start, second.number, member),
            Self::Text => symbolic.find_text(site, start, second.number),
        }
    }
}

impl Symbolic<'_> {
    /// Requires each byte of a string to stay a NUL, or to stay none.
    pub(super) fn require_length(&mut self, start: u64, text: &[u8]) {
        if self.is_shadowed(start, text) {
            for byte in self.exprs(start, text) {
                let ends = self.record.arena.with_constant(Binary::Equal, byte, 0);
                self.record.require(ends);
            }
        }
    }

    pub(super) fn exprs(&mut self, start: u64, bytes: &[u8]) -> Vec<Expr> {
        self.cost += TERM_COST * bytes.len() as u64;
        bytes.iter().zip(0..).map(|(&byte, at)| self.byte(start + at, byte)).collect()
    }

    /// Records a search that tests these conditions in order, and stops at the first that holds.
    fn stop_at_first(&mut self, site: GuestAddress, hits: &[Expr], most_stops: usize) {
        let found = hits.iter().position(|&hit| self.record.arena.value(hit) == 1);
        let (missed, rest) = hits.split_at(found.unwrap_or(hits.len()));
        let mut earlier = Vec::new();
        for &hit in missed {
            if earlier.len() < most_stops && self.record.is_symbolic(hit) {
                earlier.push(self.record.aim(hit));
            }
            self.record.require(hit);
        }
        self.record.decide_each(site, STOP_EARLIER, earlier);

        let Some((&hit, beyond)) = rest.split_first() else { return };
        let mut passed = self.record.arena.not(hit);
        let mut later = vec![self.record.aim(passed)];
        for &next in beyond.iter().take(most_stops) {
            let (stops, goes_on) = (self.record.arena.binary(Binary::And, passed, next), self.record.arena.not(next));
            later.push(self.record.aim(stops));
            passed = self.record.arena.binary(Binary::And, passed, goes_on);
        }
        self.record.decide_each(site, STOP_LATER, later);
        self.record.require(hit);
    }

    /// The bytes that a search has seen and a few more, so that it can be asked to stop at those.
    fn and_beyond(&mut self, start: u64, seen: Vec<u8>, limit: u64) -> Vec<u8> {
        if self.is_shadowed(start, &seen) { self.bytes(start, limit.min(seen.len() as u64 + BEYOND)) } else { seen }
    }

    fn find_byte(&mut self, site: GuestAddress, start: u64, bytes: &[u8], sought: Traced, backward: bool) {
        let in_input = self.is_shadowed(start, bytes);
        if in_input || !sought.is_constant() {
            let (sought, mut hits) = (self.expr(sought, 8), self.exprs(start, bytes));
            hits.iter_mut().for_each(|byte| *byte = self.record.arena.binary(Binary::Equal, *byte, sought));
            if backward {
                hits.reverse();
            }
            self.stop_at_first(site, &hits, if in_input { STOPS_IN_INPUT } else { STOPS_IN_CONSTANT });
        }
    }

    fn find_member(&mut self, site: GuestAddress, start: u64, set: u64, member: bool) {
        let mut stops = [u64::from(!member); 256];
        self.text(set, u64::MAX).into_iter().for_each(|byte| stops[usize::from(byte)] = member.into());
        stops[0] = member.into();
        let text = self.bytes_through(start, u64::MAX, |byte| byte == 0 || stops[usize::from(byte)] == 1);
        if self.is_shadowed(start, &text) {
            self.require_length(start, &text[..text.len() - 1]);
            let text = if text.ends_with(&[0]) { text } else { self.and_beyond(start, text, u64::MAX) };
            // A search for members is asked to stop at one of them, and not just at a NUL.
            stops[0] = u64::from(!member);
            let (table, mut hits) = (self.record.arena.table(&stops), self.exprs(start, &text));
            hits.iter_mut().for_each(|byte| *byte = self.record.arena.lookup(table, *byte, 1));
            self.stop_at_first(site, &hits, STOPS_IN_INPUT);
        }
    }

    fn find_text(&mut self, site: GuestAddress, start: u64, needle_start: u64) {
        let (text, mut needle) = (self.text(start, u64::MAX), self.text(needle_start, u64::MAX));
        needle.pop();
        if needle.is_empty() || !self.is_shadowed(start, &text) && !self.is_shadowed(needle_start, &needle) {
            return;
        }
        let found = text.windows(needle.len()).position(|window| window == needle);
        let places = found.map_or(usize::MAX, |at| at + 1).min(MOST_COMPARISONS / needle.len());
        let seen = &text[..text.len().min(places + needle.len() - 1)];
        self.require_length(start, &seen[..seen.len().min(text.len().saturating_sub(1))]);
        let (bytes, needle) = (self.exprs(start, seen), self.exprs(needle_start, &needle));
        let hits: Vec<Expr> = bytes.windows(needle.len()).map(|window| self.all_equal(window, &needle)).collect();
        self.stop_at_first(site, &hits, STOPS_IN_INPUT);
    }

    pub(super) fn all_equal(&mut self, left: &[Expr], right: &[Expr]) -> Expr {
        self.cost += 2 * TERM_COST * left.len() as u64;
        let arena = &mut self.record.arena;
        let all = arena.constant(1, 1);
        left.iter().zip(right).fold(all, |all, (&left, &right)| {
            let equal = arena.binary(Binary::Equal, left, right);
            arena.binary(Binary::And, all, equal)
        })
    }
}
