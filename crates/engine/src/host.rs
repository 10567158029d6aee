//! The real mappings behind the fixed layout.
//!
//! Every range given here lies in the areas of [`crate::layout`], where no Rust object lives.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

fn mmap(range: &Range<u64>, protection: i32, flags: i32, fd: i32, offset: u64) -> io::Result<()> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_NORESERVE;
    let length = (range.end - range.start) as usize;
    // SAFETY: the range holds no Rust object (see the module's comment).
    let mapped = unsafe { libc::mmap(range.start as *mut _, length, protection, flags, fd, offset as i64) };
    if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn map_zeros(range: &Range<u64>, protection: i32) -> io::Result<()> {
    mmap(range, protection, libc::MAP_FIXED | libc::MAP_ANONYMOUS, -1, 0)
}

pub fn map_file(range: &Range<u64>, protection: i32, file: &File, offset: u64) -> io::Result<()> {
    mmap(range, protection, libc::MAP_FIXED, file.as_raw_fd(), offset)
}

pub fn unmap(range: &Range<u64>) {
    // SAFETY: the range holds no Rust object.
    unsafe { libc::munmap(range.start as *mut _, (range.end - range.start) as usize) };
}

pub fn protect(range: &Range<u64>, protection: i32) -> io::Result<()> {
    // SAFETY: the range holds no Rust object.
    let failed = unsafe { libc::mprotect(range.start as *mut _, (range.end - range.start) as usize, protection) };
    if failed == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Gives the pages back: anonymous ones then read as zeros, and a file's as the file.
pub fn discard(range: &Range<u64>) {
    // SAFETY: the range holds no Rust object.
    unsafe { libc::madvise(range.start as *mut _, (range.end - range.start) as usize, libc::MADV_DONTNEED) };
}

/// One of the engine's own areas, unmapped when dropped.
pub struct Area(Range<u64>);

impl Area {
    pub fn new(range: Range<u64>, protection: i32) -> io::Result<Self> {
        mmap(&range, protection, libc::MAP_FIXED_NOREPLACE | libc::MAP_ANONYMOUS, -1, 0)?;
        Ok(Self(range))
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        unmap(&self.0);
    }
}
