//! Guesses at what an author means, where notations leave that open.

use super::cursor::{Cursor, ends_item, is_space};

/// Whether backslashes in quotes are escapes. They are, unless some terminal is a backslash alone.
pub(super) fn uses_escapes(text: &str) -> bool {
    let is_alone = |(at, found): (usize, &str)| {
        let before = text[..at].chars().next_back();
        before.is_none_or(|c| is_space(c) || "|([{=,".contains(c))
            && text[at + found.len()..].chars().next().is_none_or(ends_item)
    };
    !["\"\\\"", "'\\'", "“\\”", "‘\\’"].into_iter().any(|lone| text.match_indices(lone).any(is_alone))
}

/// What the backslashes of a quoted terminal look like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Backslash {
    /// Each starts an escape, as in `"OK\r\n"`.
    Escape,
    /// An escape runs into a word, as in `"one\ntwo"` and `"\theta"`.
    Either,
    /// One starts no escape, as in `"\dir"`, or a path, as in `"C:\new"`.
    Text,
}

impl Backslash {
    pub fn of(quoted: &str) -> Self {
        let (mut cursor, mut look) = (Cursor::new(quoted, 0), Self::Escape);
        loop {
            cursor.take_while(|c| c != '\\');
            let follows_drive = matches!(quoted.as_bytes()[..cursor.at], [b'"' | b'\'', b'A'..=b'Z', b':']);
            if !cursor.eat("\\") {
                return look;
            }
            let starts_word = matches!(cursor.rest().as_bytes(), [b'n' | b'r' | b't', b'a'..=b'z', ..]);
            if cursor.escape().is_none() || (starts_word && follows_drive) {
                return Self::Text;
            } else if starts_word {
                look = Self::Either;
            }
        }
    }
}

/// Whether the inside of square brackets holds a range such as `a-z`, and nothing that only an option could.
pub(super) fn has_character_range(inside: &str) -> bool {
    let chars: Vec<char> = inside.chars().collect();
    let same_kind = |a: char, b: char| {
        a < b && a.is_alphanumeric() && b.is_alphanumeric() && a.is_numeric() == b.is_numeric()
            || (" !".contains(a) && b == '~')
    };
    chars.windows(3).any(|w| matches!(w[1], '-' | '–') && same_kind(w[0], w[2]))
}
