//! Any bytes as text that is safe in a terminal, a suite's files or a shell command.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::printable::is_unsafe;

/// Writes unsafe characters and bytes that are not UTF-8 as `\xNN`, and a backslash before each of `special`.
fn encode(bytes: &[u8], special: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    let hex =
        |text: &mut String, bytes: &[u8]| bytes.iter().for_each(|byte| write!(text, "\\x{byte:02x}").unwrap_or(()));
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\t' => text.push_str("\\t"),
                '\n' => text.push_str("\\n"),
                '\r' => text.push_str("\\r"),
                _ if special.contains(&character) => text.extend(['\\', character]),
                _ if is_unsafe(character) => hex(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes()),
                _ => text.push(character),
            }
        }
        hex(&mut text, chunk.invalid());
    }
    text
}

/// One line of text for a message.
pub fn show(bytes: &[u8]) -> String {
    encode(bytes, &[])
}

/// A path for a message.
pub fn show_path(path: &Path) -> String {
    show(path.as_os_str().as_bytes())
}

/// One line of text from which [`unescape`] gets the bytes back. It never ends in a space, which editors trim.
pub fn escape(bytes: &[u8]) -> String {
    match bytes.strip_suffix(b" ") {
        Some(rest) => encode(rest, &['\\']) + "\\x20",
        None => encode(bytes, &['\\']),
    }
}

/// The inverse of [`escape`], or `None` if an escape is malformed.
pub fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.bytes();
    let digit = |byte: Option<u8>| char::from(byte?).to_digit(16);
    while let Some(byte) = rest.next() {
        bytes.push(match byte {
            b'\\' => match rest.next()? {
                b'\\' => b'\\',
                b't' => b'\t',
                b'n' => b'\n',
                b'r' => b'\r',
                b'x' => (digit(rest.next())? << 4 | digit(rest.next())?) as u8,
                _ => return None,
            },
            plain => plain,
        });
    }
    Some(bytes)
}

/// One word of a shell command. Only bytes that cannot be shown need `$'...'`, which older `dash` lacks.
pub fn shell_word(word: impl AsRef<std::ffi::OsStr>) -> String {
    let bytes = word.as_ref().as_bytes();
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+./:,@".contains(byte);
    match str::from_utf8(bytes) {
        Ok(text) if !text.is_empty() && bytes.iter().all(is_plain) => text.to_owned(),
        Ok(text) if !text.contains(is_unsafe) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => format!("$'{}'", encode(bytes, &['\\', '\''])),
    }
}

/// A command as a shell would take it.
pub fn command_line(command: &[std::ffi::OsString]) -> String {
    Vec::from_iter(command.iter().map(shell_word)).join(" ")
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    fn awkward_bytes(random: &mut fastrand::Rng) -> Vec<u8> {
        const PIECES: [&[u8]; 14] = [
            b"\\",
            b"x",
            b"4",
            b" ",
            b"\n",
            b"\r",
            b"\x1b",
            b"\xff",
            b"\xc2\x9b",
            b"\xc3\xa9",
            b"'",
            b"$HOME",
            b"*",
            b"!",
        ];
        (0..random.usize(..6)).flat_map(|_| PIECES[random.usize(..PIECES.len())].to_vec()).collect()
    }

    #[test]
    fn escaped_bytes_are_one_safe_line_and_come_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let bytes = awkward_bytes(&mut random);
            let text = escape(&bytes);
            assert!(!text.contains(char::is_control) && !text.ends_with(' '), "{text:?}");
            assert_eq!(unescape(&text), Some(bytes));
        }
        assert_eq!([r"\", r"\q", r"\x4", r"\xg0"].map(unescape), [None, None, None, None]);
    }

    #[test]
    fn bash_reads_shell_words_back() {
        let mut random = fastrand::Rng::with_seed(2);
        let words: Vec<_> = (0..500).map(|_| awkward_bytes(&mut random)).collect();
        let quoted: Vec<_> = words.iter().map(|word| shell_word(std::ffi::OsString::from_vec(word.clone()))).collect();
        let script = format!(r"printf '%s\0' {}", quoted.join(" "));
        let Ok(output) = std::process::Command::new("bash").args(["-c", &script]).output() else { return };
        assert_eq!(output.stdout, [words.join(&0), vec![0]].concat());
    }
}
