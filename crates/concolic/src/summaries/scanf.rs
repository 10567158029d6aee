//! `scanf` and its kin are interpreted, but a format with several fields would take a path for every character. So
//! each call also offers to put text that matches its whole format where it is about to read.

use probity_model::{DecisionKind, GuestAddress};

use super::numbers::is_space;
use crate::domain::Symbolic;
use crate::inputs::{Edit, Place};
use crate::record::Goal;

const LONGEST_FORMAT: u64 = 1024;

/// The offset of the read pointer in glibc's `FILE`. The end of the buffered bytes follows it.
const READ_POINTER: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) enum From {
    Text,
    Stream,
    StandardInput,
}

impl From {
    pub fn offer_sample(self, symbolic: &mut Symbolic, site: GuestAddress, arguments: [u64; 2], stdin: Option<u64>) {
        let (stream, format) = match self {
            Self::Text => (None, arguments[1]),
            Self::Stream => (Some(arguments[0]), arguments[1]),
            Self::StandardInput => (stdin, arguments[0]),
        };
        let place = match self {
            Self::Text => symbolic.next_place(arguments[0]),
            Self::Stream | Self::StandardInput => stream.and_then(|stream| symbolic.stream_place(stream)),
        };
        symbolic.scanned = stream;
        symbolic.transfers += 1;
        let Some(place) = place else { return };
        let text = sample(&symbolic.text(format, LONGEST_FORMAT));
        // A field that was read before may end right here, and must stay apart from the new one.
        let texts = [[&text[..], b"\n"].concat(), [b"\n", &text[..], b"\n"].concat()];
        let edits = texts.map(|text| Edit { places: place..place, text });
        symbolic.record.decide(site, DecisionKind::Summary { choice: 0 }, Goal::Rewrite(edits.into()));
    }
}

impl Symbolic<'_> {
    /// The place of the `0` that `scanf` has just read. glibc converts a constant in its stead, which has no shadow.
    pub(super) fn scanned_zero(&mut self) -> Option<Place> {
        let place = self.stream_place(self.scanned?)?.checked_sub(1)?;
        self.record.inputs.text_from(place).starts_with(b"0").then_some(place)
    }

    fn next_place(&mut self, address: u64) -> Option<Place> {
        let byte = *self.bytes(address, 1).first()?;
        self.place_at(address, byte)
    }

    fn stream_place(&mut self, stream: u64) -> Option<Place> {
        let pointers = self.bytes(stream.wrapping_add(READ_POINTER), 16);
        let &[next, end] = pointers.as_chunks().0 else { return None };
        match next == end {
            true => Some(self.input_read.min(self.record.inputs.case.input.len()) as Place),
            false => self.next_place(u64::from_le_bytes(next)),
        }
    }
}

/// Text that a format matches.
fn sample(mut format: &[u8]) -> Vec<u8> {
    let (mut text, mut after_field) = (Vec::new(), false);
    while let [first @ 1..=255, rest @ ..] = format {
        format = rest;
        if *first != b'%' {
            text.push(if is_space(*first) { b' ' } else { *first });
            after_field = false;
            continue;
        }
        let (modifiers, rest) = rest.split_at(rest.iter().take_while(|b| b"*$'0123456789hlLqjztm".contains(b)).count());
        let [conversion, rest @ ..] = rest else { break };
        format = rest;
        match conversion {
            b'n' => continue,
            b'%' => text.push(b'%'),
            b'c' => {
                let width: String = modifiers.iter().filter(|b| b.is_ascii_digit()).map(|&b| char::from(b)).collect();
                text.extend(std::iter::repeat_n(b'a', width.parse::<u8>().unwrap_or(1).into()));
            }
            b'[' => {
                let negated = rest.starts_with(b"^");
                let rest = &rest[negated.into()..];
                let Some(end) = rest.iter().skip(1).position(|&byte| byte == b']') else { break };
                let set = &rest[..=end];
                let in_range = |byte: u8| set.windows(3).any(|w| w[1] == b'-' && (w[0]..=w[2]).contains(&byte));
                let mut candidates = (b'a'..=b'z').chain(b'.'..=b'~').chain(b'!'..=b',').chain(1..=b' ');
                text.extend(candidates.find(|&byte| (set.contains(&byte) || in_range(byte)) != negated));
                format = &rest[end + 2..];
            }
            _ => {
                text.extend(after_field.then_some(b' '));
                text.push(if *conversion == b's' { b'a' } else { b'1' });
            }
        }
        after_field = true;
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn samples_match_their_formats() {
        let formats =
            [("%d-%d %x", "1-1 1"), ("%d%lf%s", "1 1 a"), ("k=%9[^,a],%[]0-9]%n;%2c%%", "k=b,0;aa%"), ("%[", "")];
        for (format, text) in formats {
            assert_eq!(super::sample(format.as_bytes()), text.as_bytes());
        }
    }
}
