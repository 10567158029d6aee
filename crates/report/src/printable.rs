//! Names come from the program's file, so they must not be able to steer a terminal or break a line.

use probity_coverage::is_unsafe;

/// Persian and emoji are spelt with these, and a tool that reads a report must find a file of such a name.
const JOINERS: [char; 2] = ['\u{200c}', '\u{200d}'];

/// The text with unsafe characters written as escapes.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) && !JOINERS.contains(&character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// One line of text for an element or a quoted attribute of XML or HTML.
pub fn markup(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_hides_or_reorders_is_shown_and_a_joiner_is_kept() {
        assert_eq!(printable("a\u{200f}\u{feff}\u{200c}é"), "a\\u{200f}\\u{feff}\u{200c}é");
        assert_eq!(markup("<\u{ffff}"), "&lt;\\u{ffff}");
    }
}
