//! Tells whether a program's read-only data spells a path, so that the program can have come to it by itself.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use memchr::{memchr, memmem};

/// Any program's data holds most shorter texts by chance.
const SHORTEST_SPELLED: usize = 4;
/// A format with fewer letters of its own, such as `%s/%s`, leaves the whole name to the case.
const FEWEST_LETTERS: usize = 2;
/// Their folders belong to users or to the system, and not to a program that mentions one.
const SHARED: [&str; 3] = ["/", "/home", "/var"];

/// What the code under test knows before it has any input.
pub struct Constants<'a> {
    /// Its read-only memory.
    pub regions: Vec<&'a [u8]>,
    /// Those that it was loaded from.
    pub folders: Vec<&'a Path>,
}

impl Constants<'_> {
    /// Whether they hold the path whole or from the code's own folder on, or as a folder and a name or a format.
    pub fn spell(&self, path: &Path) -> bool {
        let holds_parts = |(folder, name)| {
            self.hold(bytes(folder))
                && (self.hold(bytes(name)) || is_for_data(folder) && self.hold_but_for_numbers(bytes(name)))
        };
        self.hold(bytes(path))
            || path.parent().zip(path.file_name().map(Path::new)).is_some_and(holds_parts)
            || self.folders.iter().filter_map(|folder| path.strip_prefix(folder).ok()).any(|it| self.hold(bytes(it)))
            || self.format(path)
    }

    fn hold(&self, text: &[u8]) -> bool {
        text.len() >= SHORTEST_SPELLED && self.regions.iter().any(|region| memmem::find(region, text).is_some())
    }

    /// A name such as `level12.txt`, in a language that joins strings or does not end them.
    fn hold_but_for_numbers(&self, name: &[u8]) -> bool {
        let mut pieces = name.split(u8::is_ascii_digit).filter(|piece| !piece.is_empty()).peekable();
        pieces.peek().is_some() && pieces.all(|piece| self.hold(piece))
    }

    /// Whether a `printf` format leads to the path from a constant folder.
    fn format(&self, path: &Path) -> bool {
        let texts = || self.regions.iter().flat_map(|region| region.split(|&byte| byte == 0));
        let formats = || texts().filter(|text| memchr(b'%', text).is_some());
        path.ancestors().skip(1).take_while(|folder| is_for_data(folder)).any(|folder| {
            let (start, rest) = bytes(path).split_at(bytes(folder).len());
            // The start of a longer path, such as a source file's, does not count.
            let is_whole = [&b"\0"[..], b"/\0"].iter().any(|end| self.hold(&[start, end].concat()));
            let is_home = self.folders.contains(&folder);
            self.hold(start) && formats().filter_map(|it| it.strip_prefix(start)).any(|it| is_named_by(it, rest))
                || (is_whole || is_home)
                    && formats().any(|format| {
                        let format = format.strip_prefix(b"%s").unwrap_or(format);
                        let format = format.strip_prefix(b"/").unwrap_or(format);
                        // Anything may lie beside a program, so there the name must also begin as a constant.
                        (is_whole || !format.starts_with(b"%")) && is_named_by(format, &rest[1..])
                    })
        })
    }
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// Whether a folder is open to all, and can be one program's own.
fn is_for_data(folder: &Path) -> bool {
    folder.parent().is_some_and(|parent| !SHARED.iter().any(|shared| parent == Path::new(shared)))
        && folder.metadata().is_ok_and(|folder| folder.mode() & libc::S_IXOTH != 0)
}

/// Whether the format can print the name, with no `/` in a conversion, and does not leave all of it open.
fn is_named_by(mut format: &[u8], name: &[u8]) -> bool {
    // The lengths of the starts of the name that the format so far can print, in rising order.
    let (mut ends, mut letters) = (vec![0], 0);
    while let ([first, rest @ ..], false) = (format, ends.is_empty()) {
        let (fits, repeats): (&dyn Fn(u8) -> bool, bool) = if *first == b'%' {
            let Some(at) = rest.iter().position(|byte| !b"0123456789-+#.*hljz".contains(byte)) else { return false };
            format = &rest[at + 1..];
            match rest[at] {
                b'c' => (&|byte| byte != b'/', false),
                b's' => (&|byte| byte != b'/', true),
                b'd' | b'i' | b'u' | b'o' => (&|byte| byte.is_ascii_digit() || byte == b'-', true),
                b'x' | b'X' => (&|byte| byte.is_ascii_hexdigit(), true),
                _ => return false,
            }
        } else {
            (format, letters) = (rest, letters + usize::from(first.is_ascii_alphabetic()));
            (&|byte| byte == *first, false)
        };
        let mut next = Vec::new();
        for (at, &byte) in name.iter().enumerate().skip(ends[0]) {
            if fits(byte) && (ends.binary_search(&at).is_ok() || repeats && next.last() == Some(&at)) {
                next.push(at + 1);
            }
        }
        ends = next;
    }
    letters >= FEWEST_LETTERS && ends.last() == Some(&name.len())
}
