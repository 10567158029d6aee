//! The host's real memory and signals.
//!
//! Every range given here is the program's or the engine's own, and holds no Rust object.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use crate::signals::{Action, bit};

fn mmap(range: &Range<u64>, protection: i32, flags: i32, fd: i32, offset: u64) -> io::Result<u64> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_NORESERVE;
    let length = (range.end - range.start) as usize;
    // SAFETY: the range holds no Rust object (see the module's comment).
    let mapped = unsafe { libc::mmap(range.start as *mut _, length, protection, flags, fd, offset as i64) };
    if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(mapped as u64) }
}

pub fn map_zeros(range: &Range<u64>, protection: i32) -> io::Result<()> {
    mmap(range, protection, libc::MAP_FIXED | libc::MAP_ANONYMOUS, -1, 0).map(drop)
}

pub fn map_file(range: &Range<u64>, protection: i32, file: &File, offset: u64) -> io::Result<()> {
    mmap(range, protection, libc::MAP_FIXED, file.as_raw_fd(), offset).map(drop)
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

pub fn prefer_large_pages(range: &Range<u64>) {
    // SAFETY: the advice changes no contents.
    unsafe { libc::madvise(range.start as *mut _, (range.end - range.start) as usize, libc::MADV_HUGEPAGE) };
}

/// One of the engine's own areas, unmapped when dropped.
pub struct Area(Range<u64>);

impl Area {
    pub fn at(range: Range<u64>, protection: i32) -> io::Result<Self> {
        mmap(&range, protection, libc::MAP_FIXED_NOREPLACE | libc::MAP_ANONYMOUS, -1, 0)?;
        Ok(Self(range))
    }

    pub fn anywhere(size: u64, protection: i32) -> io::Result<Self> {
        let start = mmap(&(0..size), protection, libc::MAP_ANONYMOUS, -1, 0)?;
        Ok(Self(start..start + size))
    }

    pub fn range(&self) -> &Range<u64> {
        &self.0
    }

    /// Leaves it mapped.
    pub fn keep(self) -> Range<u64> {
        std::mem::ManuallyDrop::new(self).0.clone()
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        unmap(&self.0);
    }
}

pub fn require_avx() -> Result<(), &'static str> {
    if is_x86_feature_detected!("avx") { Ok(()) } else { Err("probity needs a CPU with AVX") }
}

pub fn thread_id() -> u64 {
    // SAFETY: it has no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) as u64 }
}

pub fn stack_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it writes only the structure.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    limit.rlim_cur
}

/// Gives the old action. This goes past the C library, which keeps two signals for itself.
pub fn swap_action(signal: i32, new: Option<&Action>) -> Action {
    let mut old = Action::default();
    // SAFETY: both have the kernel's layout.
    unsafe {
        libc::syscall(libc::SYS_rt_sigaction, signal, new.map_or(std::ptr::null(), std::ptr::from_ref), &mut old, 8)
    };
    old
}

fn change_mask(how: i32, set: u64) -> u64 {
    let mut old = 0;
    // SAFETY: both are the kernel's 64-bit sets.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &set, &mut old, 8) };
    old
}

/// Blocks all but faults, and gives the old mask.
pub fn block_signals() -> u64 {
    change_mask(libc::SIG_SETMASK, !crate::catch::FAULT_SET)
}

/// Takes the signal's default action.
pub fn raise_by_default(signal: i32) {
    swap_action(signal, Some(&Action::default()));
    // SAFETY: the signal goes to this thread.
    unsafe { libc::syscall(libc::SYS_tkill, thread_id(), signal) };
    change_mask(libc::SIG_UNBLOCK, bit(signal));
}
