//! Reads whole files, but none so large that it must be a mistake.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The most mebibytes in a file that probity wrote.
pub const LARGEST_STORED: u64 = 1024;
const LARGEST_SOURCE: u64 = 128;

/// The contents of a file or pipe, or an error that names the limit if there are more than so many mebibytes.
pub fn read_within(path: &Path, mebibytes: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    read_stream_within(&file, file.metadata()?.len(), mebibytes)
}

/// The same for a stream that is expected to have this length.
pub fn read_stream_within(stream: impl Read, length: u64, mebibytes: u64) -> io::Result<Vec<u8>> {
    let (most, mut bytes) = (mebibytes << 20, Vec::new());
    if length <= most {
        bytes.try_reserve_exact(length as usize)?;
        if stream.take(most + 1).read_to_end(&mut bytes)? as u64 <= most {
            return Ok(bytes);
        }
    }
    Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than the limit of {mebibytes} MiB")))
}

/// The same for UTF-8 text that probity wrote.
pub fn read_stored_text(path: &Path) -> io::Result<String> {
    String::from_utf8(read_within(path, LARGEST_STORED)?).map_err(io::Error::other)
}

/// A source file that debug information names. A `#line` can name anything, so only a regular file with a size is read.
pub fn read_source(path: &Path) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|found| found.is_file() && found.len() > 0)?;
    read_within(path, LARGEST_SOURCE).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_at_the_limit_is_read_and_a_larger_or_endless_one_is_not() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(1 << 20).unwrap();
        assert_eq!(read_within(file.path(), 1).unwrap().len(), 1 << 20);
        file.as_file().set_len((1 << 20) + 1).unwrap();
        for path in [file.path(), "/dev/zero".as_ref()] {
            assert_eq!(read_within(path, 1).map(drop).unwrap_err().to_string(), "it is larger than the limit of 1 MiB");
        }
    }
}
