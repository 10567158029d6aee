//! One mask, as the C library compiles it, which is how `sed -E` reads it too.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::ops::Range;

use probity_base::show;

use super::MASKED;

const LONGEST: usize = 500;
/// `RE_DUP_MAX`, as far as POSIX promises it.
const MOST_REPEATS: usize = 255;
/// Repeats of repeats multiply, and the compiler's time and memory can be the square of the result.
const LARGEST: usize = 2000;

#[derive(Debug)]
pub struct Regex(Box<libc::regex_t>);

// SAFETY: the compiled form is owned by this value, and POSIX makes `regexec` safe to call from several threads.
unsafe impl Send for Regex {}
// SAFETY: as above.
unsafe impl Sync for Regex {}

impl Regex {
    pub fn new(text: &str) -> Result<Self, String> {
        check_portable(text)?;
        let source = CString::new(text).map_err(|error| error.to_string())?;
        let mut compiled = Box::new(MaybeUninit::<libc::regex_t>::uninit());
        // SAFETY: the pattern ends in NUL, and `regcomp` fills the structure.
        let code = unsafe { libc::regcomp(compiled.as_mut_ptr(), source.as_ptr(), libc::REG_EXTENDED) };
        if code != 0 {
            let mut message = [0u8; 200];
            // SAFETY: the size is that of the buffer.
            let length = unsafe { libc::regerror(code, compiled.as_ptr(), message.as_mut_ptr().cast(), message.len()) };
            return Err(show(&message[..length.clamp(1, message.len()) - 1]));
        }
        // SAFETY: `regcomp` succeeded.
        let regex = Self(unsafe { compiled.assume_init() });
        match regex.find(b"", 0) {
            Some(_) => Err("it matches the empty text".into()),
            None => Ok(regex),
        }
    }

    fn find(&self, line: &[u8], from: usize) -> Option<Range<usize>> {
        let mut found = libc::regmatch_t { rm_so: from.try_into().ok()?, rm_eo: line.len().try_into().ok()? };
        // SAFETY: with REG_STARTEND the call reads only the bytes up to `rm_eo`, and writes one match.
        let code = unsafe { libc::regexec(&*self.0, line.as_ptr().cast(), 1, &mut found, libc::REG_STARTEND) };
        (code == 0).then_some(found.rm_so as usize..found.rm_eo as usize)
    }

    pub fn apply(&self, bytes: &[u8]) -> Vec<u8> {
        let mut masked = Vec::with_capacity(bytes.len());
        for line in crate::expectation::lines(bytes) {
            let (text, mut copied) = (line.strip_suffix(b"\n").unwrap_or(line), 0);
            while let Some(found) = self.find(text, copied).filter(|found| !found.is_empty()) {
                masked.extend([&text[copied..found.start], MASKED.as_bytes()].into_iter().flatten());
                copied = found.end;
            }
            masked.extend(&line[copied..]);
        }
        masked
    }
}

impl Drop for Regex {
    fn drop(&mut self) {
        // SAFETY: it was compiled, and is not used again.
        unsafe { libc::regfree(&mut *self.0) };
    }
}

/// Refuses what `sed` might read in another way, and what would take long to compile.
fn check_portable(text: &str) -> Result<(), String> {
    if text.len() > LONGEST || text.contains(char::is_control) {
        return Err(format!("it must have at most {LONGEST} bytes, and no control character"));
    }
    // The compiler copies what is repeated, once even for `+`. These are sizes after that, with one for each open group.
    let (mut rest, mut size, mut last, mut groups) = (text.chars(), 0, 0, Vec::new());
    let mut bracket_end = 0;
    while let Some(character) = rest.next() {
        let read = text.len() - rest.as_str().len();
        if character == '\\' && !rest.next().is_some_and(|next| r".[]\(){}*+?|^$/-".contains(next)) {
            return Err(r"a backslash may only quote a special character: for \d write [0-9]".into());
        }
        let copies = match character {
            _ if read <= bracket_end => continue,
            '*' | '?' => 1,
            '+' => 2,
            '{' => {
                let bounds = String::from_iter(rest.by_ref().take_while(|&next| next != '}'));
                let most = bounds.split(',').filter_map(|bound| bound.parse().ok()).max().unwrap_or(1);
                if most > MOST_REPEATS {
                    return Err(format!("it may repeat a part at most {MOST_REPEATS} times"));
                }
                most.max(1) + usize::from(bounds.ends_with(','))
            }
            _ => {
                match character {
                    '(' => groups.push(size),
                    '[' => bracket_end = read + bracket_length(rest.as_str()),
                    _ => {}
                }
                last = groups.pop_if(|_| character == ')').map_or(1, |start| size + 1 - start);
                size += 1;
                continue;
            }
        };
        (size, last) = (size + last * (copies - 1), last * copies);
        if size > LARGEST {
            return Err(format!("with its repeats written out, it may have at most {LARGEST} parts"));
        }
    }
    Ok(())
}

/// The bytes that follow the `[` of a bracket expression, up to its `]`.
fn bracket_length(text: &str) -> usize {
    let start = text.strip_prefix('^').unwrap_or(text);
    let mut rest = start.strip_prefix(']').unwrap_or(start);
    while let Some(at) = rest.find(['[', ']']).filter(|&at| rest[at..].starts_with('[')) {
        rest = &rest[at + 1..];
        let closing = [":]", "=]", ".]"].into_iter().find(|closing| rest.starts_with(&closing[..1]));
        rest = closing.and_then(|closing| rest[1..].split_once(closing)).map_or(rest, |(_, after)| after);
    }
    text.len() - rest.split_once(']').map_or(0, |(_, after)| after.len())
}
