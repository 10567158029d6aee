//! Text to splice into the source. None of it holds a newline, so every token keeps its line.

/// Stands for the name of the probes' array, which is known only when the notes are.
pub const ARRAY: char = '\u{1}';
/// Stand for what comes before and after a probe in the expression that sets it.
const SET: [char; 2] = ['\u{2}', '\u{3}'];

/// An edit whose text may still change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(usize);

/// The order of edits at one offset.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    /// Ends what came before. An inner construct is finished, and so edited, first.
    Closing,
    /// Starts a statement. An outer one is met first.
    Leading,
    /// Starts an expression. An outer one is wrapped last, and so these go in reverse.
    Opening,
}

struct Edit {
    offset: u32,
    side: Side,
    text: String,
}

#[derive(Default)]
pub struct Edits(Vec<Edit>);

/// The expression that sets a probe.
pub fn set(probe: impl std::fmt::Display) -> String {
    format!("{}{ARRAY}[{probe}]{}", SET[0], SET[1])
}

impl Edits {
    fn add(&mut self, offset: u32, side: Side, text: impl Into<String>) -> Slot {
        self.0.push(Edit { offset, side, text: text.into() });
        Slot(self.0.len() - 1)
    }

    pub fn close(&mut self, offset: u32, text: impl Into<String>) -> Slot {
        self.add(offset, Side::Closing, text)
    }

    pub fn lead(&mut self, offset: u32, text: impl Into<String>) -> Slot {
        self.add(offset, Side::Leading, text)
    }

    pub fn open(&mut self, offset: u32, text: impl Into<String>) -> Slot {
        self.add(offset, Side::Opening, text)
    }

    pub fn text(&mut self, slot: Slot) -> &mut String {
        &mut self.0[slot.0].text
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn truncate(&mut self, count: usize) {
        self.0.truncate(count);
    }

    /// Appends `source[from..]` with the edits made, none of which may lie before `from`. `set` goes around a probe.
    pub fn apply(&self, source: &[u8], from: usize, array: &str, set: &[String; 2], out: &mut Vec<u8>) {
        let mut edits: Vec<_> = (0isize..).zip(&self.0).filter(|(_, edit)| !edit.text.is_empty()).collect();
        edits.sort_unstable_by_key(|&(age, edit)| {
            (edit.offset, edit.side, if edit.side == Side::Opening { -age } else { age })
        });
        let mut done = from;
        for (_, edit) in edits {
            out.extend_from_slice(&source[done..edit.offset as usize]);
            done = edit.offset as usize;
            if out.last().is_some_and(|last| last.is_ascii_alphanumeric() || *last == b'_') {
                out.push(b' ');
            }
            for byte in edit.text.bytes() {
                match [ARRAY, SET[0], SET[1]].iter().position(|&mark| mark == char::from(byte)) {
                    Some(mark) => out.extend_from_slice([array, &set[0], &set[1]][mark].as_bytes()),
                    None => out.push(byte),
                }
            }
        }
        out.extend_from_slice(&source[done..]);
    }
}

/// A string literal of C or assembly that holds any bytes. In Intel's syntax, Clang would drop a `$` from assembly.
pub fn literal(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for &byte in bytes {
        if matches!(byte, b' '..=b'~') && !b"\"\\?$".contains(&byte) {
            text.push(byte.into());
        } else {
            text.push('\\');
            text.extend([6, 3, 0].map(|shift| char::from(b'0' + (byte >> shift & 7))));
        }
    }
    text + "\""
}
