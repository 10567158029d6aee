//! ANTLR's literals and character sets, with Unicode properties and case folding.

use std::sync::LazyLock;

use regex_syntax::hir::{Class as HirClass, HirKind};

use crate::model::CharSet;
use crate::read::class::{any_character, ordered};
use crate::read::cursor::Cursor;
use crate::read::fault::Result;

/// ANTLR 4.13 knows this version of Unicode, so later characters are unassigned to it.
const ASSIGNED: &str = "Age=15.0";
const NEVER_ASSIGNED: u32 = 0x378;
/// A property of a few letters is hundreds of ranges.
const MOST_PROPERTIES: usize = 2000;

/// Refuses a file that names too many Unicode properties.
pub(super) fn count_properties(mut cursor: Cursor) -> Result<()> {
    let is_property =
        |&(at, _): &(usize, &str)| ["\\p{", "\\P{"].iter().any(|mark| cursor.text[at..].starts_with(mark));
    let Some((at, _)) = cursor.text.match_indices('\\').filter(is_property).nth(MOST_PROPERTIES) else { return Ok(()) };
    cursor.at = at;
    cursor.fault(
        at,
        format!("a file may name at most {MOST_PROPERTIES} Unicode properties; give repeated ones a fragment"),
    )
}

/// The literal that starts here with `'`.
pub(super) fn literal(cursor: &mut Cursor) -> Result<Vec<u32>> {
    let start = cursor.at;
    cursor.bump();
    let mut chars = Vec::new();
    while !cursor.eat("'") {
        chars.push(character(cursor, start)?);
    }
    Ok(chars)
}

fn character(cursor: &mut Cursor, start: usize) -> Result<u32> {
    let first = cursor.at;
    match cursor.bump() {
        None | Some('\n') => cursor.fault(start, "this does not end on its line"),
        Some('\\') if cursor.eat("b") => Ok(8),
        Some('\\') if cursor.eat("f") => Ok(12),
        Some('\\') if cursor.peek().is_some_and(|c| c.is_ascii_punctuation()) => Ok(cursor.bump().map_or(0, u32::from)),
        Some('\\') => match cursor.peek().filter(|c| "nrtu".contains(*c)).and_then(|_| cursor.escape()) {
            Some(code) => Ok(code),
            None => cursor.fault(first, "ANTLR has no such escape"),
        },
        Some(c) => Ok(c.into()),
    }
}

/// A set in square brackets.
#[derive(Clone, Debug, Default)]
pub(super) struct Set {
    pub ranges: Vec<(u32, u32)>,
    /// The characters of its properties, which case does not affect.
    pub properties: CharSet,
}

impl Set {
    /// The set that starts here with `[`.
    pub fn read(cursor: &mut Cursor) -> Result<Set> {
        let start = cursor.at;
        cursor.bump();
        let mut set = Set::default();
        while !cursor.eat("]") {
            let first = cursor.at;
            if let Some(mark) = cursor.eat_any(&["\\p{", "\\P{"]) {
                let name = cursor.take_while(|c| !matches!(c, '}' | '\n'));
                cursor.expect("}")?;
                let Some(found) = property(name) else {
                    return cursor.fault(first, format!("unknown Unicode property `{name}`"));
                };
                set.properties =
                    set.properties.union(&if mark == "\\p{" { found } else { any_character().minus(&found) });
                continue;
            }
            let low = character(cursor, start)?;
            let high =
                if !cursor.rest().starts_with("-]") && cursor.eat("-") { character(cursor, start)? } else { low };
            set.ranges.push(ordered(low, high, cursor.span(first))?);
        }
        Ok(set)
    }

    pub fn chars(&self, any_case: bool) -> CharSet {
        let cased = self.ranges.iter().flat_map(|&range| if any_case { both_cases(range) } else { [range; 2] });
        CharSet::new(cased).union(&self.properties)
    }
}

/// A range in lower and in upper case. ANTLR looks only at its ends, and leaves it alone if they disagree.
pub(super) fn both_cases((low, high): (u32, u32)) -> [(u32, u32); 2] {
    fn single(code: u32, mut mapped: impl ExactSizeIterator<Item = char>) -> u32 {
        if mapped.len() == 1 { mapped.next().map_or(code, u32::from) } else { code }
    }
    let lower = |code| char::from_u32(code).map_or(code, |c| single(code, c.to_lowercase()));
    let upper = |code| char::from_u32(code).map_or(code, |c| single(code, c.to_uppercase()));
    let cases = [(lower(low), lower(high)), (upper(low), upper(high))];
    let mixed = (lower(low) == low) != (lower(high) == high);
    let [first, second] = cases.map(|(low, high)| i64::from(high) - i64::from(low));
    if mixed || first != second { [(low, high); 2] } else { cases }
}

fn property(name: &str) -> Option<CharSet> {
    let simple = |name: &str| name.to_ascii_lowercase().replace([' ', '_', '-'], "");
    let name = match simple(name).as_str() {
        "cs" | "surrogate" => return Some(CharSet::default()),
        "emojipresentation=emojidefault" => "Emoji_Presentation",
        "emojipresentation=textdefault" => return Some(property("Emoji")?.minus(&property("Emoji_Presentation")?)),
        "emojipresentation=text" => return Some(any_character().minus(&property("Emoji")?)),
        _ => name,
    };
    let Some(found) = lookup(name) else {
        let name = simple(name);
        let wanted = ["in", "block=", "blk="].iter().find_map(|prefix| name.strip_prefix(prefix))?;
        let next = |block: &unicode_blocks::UnicodeBlock| {
            (block.end() + 1..=char::MAX as u32)
                .step_by(16)
                .filter_map(char::from_u32)
                .find_map(unicode_blocks::find_unicode_block)
        };
        let block = std::iter::successors(Some(unicode_blocks::BASIC_LATIN), next)
            .find(|block| simple(block.name()) == wanted)?;
        return Some(CharSet::range(block.start(), block.end()));
    };
    static LATER: LazyLock<CharSet> = LazyLock::new(|| any_character().minus(&lookup(ASSIGNED).unwrap_or_default()));
    Some(if found.contains(NEVER_ASSIGNED) { found.union(&LATER) } else { found.minus(&LATER) })
}

fn lookup(name: &str) -> Option<CharSet> {
    // The NUL keeps a property of one character from becoming a literal.
    let classes = [format!("\\p{{{name}}}"), format!("[\\x00\\p{{{name}}}]")];
    classes.iter().enumerate().find_map(|(padding, class)| match regex_syntax::parse(class).ok()?.kind() {
        HirKind::Class(HirClass::Unicode(class)) => {
            Some(CharSet::new(class.iter().skip(padding).map(|range| (range.start().into(), range.end().into()))))
        }
        _ => None,
    })
}
