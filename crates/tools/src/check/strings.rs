//! The C library's string functions.
//!
//! Their vector code reads past the ends of strings, so its accesses say nothing. Instead, each call is judged by the
//! bytes that a plain loop would touch. The real function then runs unchecked.

use probity_engine::tool::Guest;
use probity_model::gpr::{RDI, RDX, RSI};

use super::{Action, HeapCheck};

#[derive(Clone, Copy)]
pub struct StringFunction {
    job: Job,
    /// The bytes in a character.
    width: u64,
    /// The register that holds the most characters to look at.
    limit: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Job {
    Length,
    /// Looks for a character, and perhaps ends at a NUL too.
    Find {
        text: bool,
    },
    FindLast,
    /// Looks for a member of a set, or for one that is not.
    FindAny {
        member: bool,
    },
    FindText,
    Compare {
        text: bool,
        any_case: bool,
    },
    Copy,
    Append,
}

use Job::*;

const fn narrow(job: Job, limit: Option<usize>) -> StringFunction {
    StringFunction { job, width: 1, limit }
}

const fn wide(job: Job, limit: Option<usize>) -> StringFunction {
    StringFunction { job, width: 4, limit }
}

const COMPARE_BYTES: Job = Compare { text: false, any_case: false };
const COMPARE_TEXT: Job = Compare { text: true, any_case: false };
const COMPARE_LETTERS: Job = Compare { text: true, any_case: true };

pub const STRING_FUNCTIONS: &[(StringFunction, &str)] = &[
    (narrow(Length, None), "strlen strrchr"),
    (narrow(Length, Some(RSI)), "strnlen"),
    (wide(Length, None), "wcslen wcsrchr"),
    (wide(Length, Some(RSI)), "wcsnlen"),
    (narrow(Find { text: true }, None), "strchr strchrnul"),
    (wide(Find { text: true }, None), "wcschr"),
    (narrow(Find { text: false }, None), "rawmemchr __rawmemchr"),
    (narrow(Find { text: false }, Some(RDX)), "memchr"),
    (wide(Find { text: false }, Some(RDX)), "wmemchr"),
    (narrow(FindLast, Some(RDX)), "memrchr __memrchr"),
    (narrow(FindAny { member: true }, None), "strcspn strpbrk"),
    (narrow(FindAny { member: false }, None), "strspn"),
    (narrow(FindText, None), "strstr"),
    (narrow(COMPARE_BYTES, Some(RDX)), "memcmp __memcmpeq"),
    (wide(COMPARE_BYTES, Some(RDX)), "wmemcmp"),
    (narrow(COMPARE_TEXT, None), "strcmp"),
    (narrow(COMPARE_TEXT, Some(RDX)), "strncmp"),
    (wide(COMPARE_TEXT, None), "wcscmp"),
    (wide(COMPARE_TEXT, Some(RDX)), "wcsncmp"),
    (narrow(COMPARE_LETTERS, None), "strcasecmp strcasecmp_l"),
    (narrow(COMPARE_LETTERS, Some(RDX)), "strncasecmp strncasecmp_l"),
    (narrow(Copy, None), "strcpy stpcpy"),
    (narrow(Copy, Some(RDX)), "strncpy stpncpy"),
    (wide(Copy, None), "wcscpy wcpcpy"),
    (wide(Copy, Some(RDX)), "wcsncpy wcpncpy"),
    (narrow(Append, None), "strcat"),
    (narrow(Append, Some(RDX)), "strncat"),
    (wide(Append, None), "wcscat"),
    (wide(Append, Some(RDX)), "wcsncat"),
];

/// Up to this many bytes, it is quicker to see that all are allowed than to see how many are touched.
const SHORT: u64 = 512;

/// The characters from an address on, until memory ends.
struct Characters<'a> {
    guest: &'a dyn Guest,
    next: u64,
    /// What is left of the aligned word that holds `next`, and how many bytes that is.
    rest: u64,
    left: u64,
    width: u64,
}

impl<'a> Characters<'a> {
    fn new(guest: &'a dyn Guest, start: u64, width: u64) -> Self {
        Self { guest, next: start, rest: 0, left: 0, width }
    }

    #[inline]
    fn byte(&mut self) -> Option<u32> {
        if self.left == 0 {
            (self.rest, self.left) = (self.guest.word(self.next & !7)? >> (self.next % 8 * 8), 8 - self.next % 8);
            self.next = self.next.wrapping_add(self.left);
        }
        let byte = self.rest as u8;
        (self.rest, self.left) = (self.rest >> 8, self.left - 1);
        Some(byte.into())
    }
}

impl Iterator for Characters<'_> {
    type Item = u32;

    #[inline]
    fn next(&mut self) -> Option<u32> {
        match self.width {
            1 => self.byte(),
            _ => Some(self.byte()? | self.byte()? << 8 | self.byte()? << 16 | self.byte()? << 24),
        }
    }
}

/// How many items there are through the first that `is_last`, up to the limit.
#[inline]
fn count_through<T>(items: impl Iterator<Item = T>, limit: u64, mut is_last: impl FnMut(T) -> bool) -> u64 {
    let mut count = 0;
    for item in items.take(limit as usize) {
        count += 1;
        if is_last(item) {
            break;
        }
    }
    count
}

/// The bytes of the string at an address, with its NUL.
pub fn text_size(guest: &dyn Guest, address: u64) -> u64 {
    count_through(Characters::new(guest, address, 1), u64::MAX, |character| character == 0)
}

/// Other letters depend on the locale. Taking them to differ can only end a comparison early.
fn lower(character: u32) -> u32 {
    (character as u8).to_ascii_lowercase().into()
}

impl HeapCheck {
    /// With `rip` at the function's first instruction.
    pub(super) fn check_string(&mut self, function: StringFunction, guest: &dyn Guest) {
        let StringFunction { job, width, limit } = function;
        let (first, second) = (guest.cpu().gpr[RDI], guest.cpu().gpr[RSI]);
        let most = limit.map_or(u64::MAX, |register| guest.cpu().gpr[register]);
        let is_safe = |start: u64| {
            !self.heap.may_hold(start)
                || job != Append && most <= SHORT && self.first_forbidden(start, most * width).is_none()
        };
        let takes_two = !matches!(job, Length | Find { .. } | FindLast);
        if is_safe(first) && (!takes_two || is_safe(second)) {
            return;
        }
        let at = |start| Characters::new(guest, start, width);
        let length = |start, most| count_through(at(start), most, |character| character == 0);
        let wanted = if width == 1 { second as u8 as u32 } else { second as u32 };
        let mut touch = |start: u64, characters: u64, writes| {
            self.check_range(start, characters.saturating_mul(width), writes, Action::String, guest);
        };
        match job {
            Length => touch(first, length(first, most), false),
            Find { text } => touch(first, count_through(at(first), most, |it| it == wanted || text && it == 0), false),
            FindLast => {
                let backwards = (0..most).rev().map_while(|offset| at(first.wrapping_add(offset)).next());
                let count = count_through(backwards, most, |it| it == wanted);
                touch(first.wrapping_add(most - count), count, false);
            }
            FindAny { member } => {
                let mut set = [false; 256];
                at(second).take_while(|&it| it != 0).for_each(|it| set[it as usize] = true);
                touch(second, length(second, most), false);
                touch(first, count_through(at(first), most, |it| it == 0 || set[it as usize] == member), false);
            }
            FindText => {
                let (needle, mut seen): (Vec<_>, _) = (at(second).take_while(|&it| it != 0).collect(), Vec::new());
                let is_last = |it| {
                    seen.push(it);
                    it == 0 || needle.last() == Some(&it) && seen.ends_with(&needle)
                };
                touch(second, needle.len() as u64 + 1, false);
                touch(first, if needle.is_empty() { 0 } else { count_through(at(first), most, is_last) }, false);
            }
            Compare { text, any_case } => {
                let is_last = |(a, b)| text && a == 0 || a != b && !(any_case && lower(a) == lower(b));
                let count = count_through(at(first).zip(at(second)), most, is_last);
                touch(first, count, false);
                touch(second, count, false);
            }
            Copy => {
                let count = length(second, most);
                touch(second, count, false);
                touch(first, if limit.is_some() { most } else { count }, true);
            }
            Append => {
                let kept = length(first, u64::MAX);
                let added = at(second).take(most as usize).take_while(|&it| it != 0).count() as u64;
                touch(first, kept, false);
                touch(second, most.min(added + 1), false);
                touch(first.wrapping_add(kept.saturating_sub(1) * width), added + 1, true);
            }
        }
    }
}
