//! Names come from the program's file, so they must not be able to steer a terminal or break a line.

/// Persian and emoji are spelt with these, and a tool that reads a report must find a file of such a name.
const JOINERS: [char; 2] = ['\u{200c}', '\u{200d}'];

/// Whether a character can steer a terminal, break or reorder a line, or hide. XML also forbids U+FFFE and U+FFFF.
pub fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(character, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{fffe}' | '\u{ffff}')
}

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
