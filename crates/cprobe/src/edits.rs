//! Text to splice into the source. None of it holds a newline, so every token keeps its line.

/// Stands for the name of the probes' array, which is known only when the notes are.
pub const ARRAY: char = '\u{1}';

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

/// The assignment that sets a probe.
pub fn set(probe: impl std::fmt::Display) -> String {
    format!("{ARRAY}[{probe}]=1")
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

    /// Appends `source[from..]` with the edits made, none of which may lie before `from`.
    pub fn apply(&self, source: &[u8], from: usize, array: &str, out: &mut Vec<u8>) {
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
            for (index, piece) in edit.text.split(ARRAY).enumerate() {
                out.extend_from_slice(if index > 0 { array.as_bytes() } else { b"" });
                out.extend_from_slice(piece.as_bytes());
            }
        }
        out.extend_from_slice(&source[done..]);
    }
}

/// A C string literal that holds any bytes.
pub fn literal(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for &byte in bytes {
        if matches!(byte, b' '..=b'~') && !b"\"\\?".contains(&byte) {
            text.push(byte.into());
        } else {
            text.push('\\');
            text.extend([6, 3, 0].map(|shift| char::from(b'0' + (byte >> shift & 7))));
        }
    }
    text + "\""
}
