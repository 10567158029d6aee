//! Reads which lines a diff of git's adds.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The new side of each hunk, by file.
pub fn hunks(diff: &[u8]) -> BTreeMap<PathBuf, Vec<Range<u32>>> {
    let (mut files, mut file) = (BTreeMap::<_, Vec<_>>::new(), PathBuf::new());
    for line in diff.split(|&byte| byte == b'\n') {
        if let Some(name) = line.strip_prefix(b"+++ ") {
            file = path_of(&unquote(name.strip_suffix(b"\t").unwrap_or(name)));
        } else if line.starts_with(b"@@ ") {
            files.entry(file.clone()).or_default().extend(new_side(&String::from_utf8_lossy(line)));
        }
    }
    files
}

/// Of a heading such as `@@ -3 +4,2 @@`; `None` if it only removes lines.
fn new_side(heading: &str) -> Option<Range<u32>> {
    let side = heading.split(' ').nth(2)?.strip_prefix('+')?;
    let (start, length) = side.split_once(',').unwrap_or((side, "1"));
    let start: u32 = start.parse().ok()?;
    Some(start..start.checked_add(length.parse().ok()?)?).filter(|lines| !lines.is_empty())
}

/// Git writes an unusual name as a C string.
fn unquote(name: &[u8]) -> Vec<u8> {
    let [b'"', inside @ .., b'"'] = name else { return name.to_vec() };
    let (mut bytes, mut rest) = (Vec::new(), inside.iter().copied());
    while let Some(byte) = rest.next() {
        bytes.push(match if byte == b'\\' { rest.next() } else { None } {
            None => byte,
            Some(first @ b'0'..=b'3') => rest.by_ref().take(2).fold(first & 3, |value, digit| value << 3 | digit & 7),
            Some(letter) => {
                b"abtnvfr".iter().zip(7..).find(|&(&named, _)| named == letter).map_or(letter, |(_, code)| code)
            }
        });
    }
    bytes
}

/// A path as git printed it.
pub fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
