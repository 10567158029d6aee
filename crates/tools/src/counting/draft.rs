//! Counters in a shared mapping of a file, with notes on what they count, so that they outlive SIGKILL.
//!
//! The file has a word of zeros, the size of the notes and the number of counters in use; then room for [`COUNTERS`]
//! counters; then the notes. It is sparse. Where it cannot be had, the same memory is private and the counting goes on.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};

const HEAD_WORDS: usize = 3;
const COUNTERS: usize = (1 << 22) - HEAD_WORDS;
const NOTES_AT: usize = 8 * (HEAD_WORDS + COUNTERS);
const SIZE: usize = 64 << 20;
/// The disk is asked for so many bytes at a time, as a full one would otherwise show as a `SIGBUS`.
const STEP: usize = 16 << 10;

pub struct Draft {
    /// The address of the mapping, which stays for the life of the process.
    start: usize,
    counters: usize,
    notes: usize,
    /// Later notes may refer to one that found no room, so they are refused too.
    is_full: bool,
}

/// Maps the file, or else zeros, anywhere or in place of a draft's mapping.
fn map(file: Option<&File>, in_place_of: Option<usize>) -> Option<usize> {
    let (kind, descriptor) = file.map_or((MAP_PRIVATE | MAP_ANONYMOUS, -1), |file| (MAP_SHARED, file.as_raw_fd()));
    let (at, fixed) = in_place_of.map_or((null_mut(), 0), |start| (start as *mut _, MAP_FIXED));
    // SAFETY: it replaces only a draft's own mapping, in which any bytes are valid, by one of the same size and rights.
    let start = unsafe { libc::mmap(at, SIZE, PROT_READ | PROT_WRITE, kind | fixed | MAP_NORESERVE, descriptor, 0) };
    (start != MAP_FAILED).then_some(start as usize)
}

fn map_file(file: io::Result<File>, notes: &[u8], in_place_of: Option<usize>) -> Option<usize> {
    let file = file.ok().filter(|_| probity_base::check_size_limit(SIZE as u64).is_ok())?;
    file.set_len(SIZE as u64).and_then(|()| file.write_all_at(notes, NOTES_AT as u64)).ok()?;
    // Reading ahead would fill the page cache with the file's holes.
    // SAFETY: advice changes no contents.
    map(Some(&file), in_place_of).inspect(|&start| _ = unsafe { libc::madvise(start as _, SIZE, libc::MADV_RANDOM) })
}

impl Draft {
    pub fn new(file: io::Result<File>) -> Option<Self> {
        let start = map_file(file, &[], None).or_else(|| map(None, None))?;
        let mut draft = Self { start, counters: 0, notes: 0, is_full: false };
        draft.make_room(0, 8 * HEAD_WORDS);
        Some(draft)
    }

    fn words(&self) -> &'static [AtomicU64] {
        // SAFETY: the mapping is aligned and never goes, and these words change only atomically.
        unsafe { std::slice::from_raw_parts(self.start as *const AtomicU64, NOTES_AT / 8) }
    }

    fn notes(&mut self) -> &mut [u8] {
        // SAFETY: they lie in the mapping, and only this draft writes them.
        unsafe { std::slice::from_raw_parts_mut((self.start + NOTES_AT) as *mut u8, SIZE - NOTES_AT) }
    }

    /// Adds a note, and gives counters for it. `None` if the draft is full.
    pub fn add<const N: usize>(&mut self, note: &[u8]) -> Option<&'static [AtomicU64; N]> {
        let (index, from, to) = (HEAD_WORDS + self.counters, self.notes, self.notes + note.len());
        let counters = self.words()[index..].first_chunk().filter(|_| !self.is_full && NOTES_AT + to <= SIZE);
        self.is_full = counters.is_none();
        let counters = counters?;
        self.make_room(8 * index, 8 * (index + N));
        self.make_room(NOTES_AT + from, NOTES_AT + to);
        self.notes()[from..to].copy_from_slice(note);
        (self.counters, self.notes) = (self.counters + N, to);
        self.publish();
        Some(counters)
    }

    fn publish(&self) {
        self.words()[1].store(self.notes as u64, Release);
        self.words()[2].store(self.counters as u64, Release);
    }

    /// Gets the disk's room for bytes whose forerunners have theirs, or else leaves the file.
    fn make_room(&mut self, from: usize, to: usize) {
        let (from, to) = (from.next_multiple_of(STEP), to.next_multiple_of(STEP));
        // SAFETY: the range is in the mapping, and the advice changes no contents.
        let fails = || unsafe { libc::madvise((self.start + from) as _, to - from, libc::MADV_POPULATE_WRITE) } != 0;
        if from < to && fails() && io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT) {
            let used = &self.words()[HEAD_WORDS..][..self.counters];
            let counts: Vec<_> = used.iter().map(|it| it.load(Relaxed)).collect();
            map(None, Some(self.start));
            used.iter().zip(counts).for_each(|(counter, count)| counter.store(count, Release));
        }
    }

    /// In the child of a `fork`: leaves the parent's file for this one, with the same notes and all counters at zero.
    pub fn forked(&mut self, file: io::Result<File>) {
        let (start, used, counters) = (self.start, self.notes, std::mem::take(&mut self.counters));
        if map_file(file, &self.notes()[..used], Some(start)).is_none() {
            map(None, Some(start));
        }
        self.make_room(0, 8 * (HEAD_WORDS + counters));
        self.make_room(NOTES_AT + used / STEP * STEP, NOTES_AT + used);
        self.counters = counters;
        self.publish();
    }

    /// The counts and the notes in a file. Its process may still be adding to both.
    pub fn read(file: &File) -> Option<(Vec<u64>, Vec<u8>)> {
        let bytes = |at: usize, size: usize| {
            let mut bytes = vec![0; size.min(SIZE)];
            file.read_exact_at(&mut bytes, at as u64).ok().map(|()| bytes)
        };
        let words = |at: usize, count: usize| {
            Some(Vec::from_iter(bytes(8 * at, 8 * count)?.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))))
        };
        let head = words(0, HEAD_WORDS)?;
        Some((words(HEAD_WORDS, (head[2] as usize).min(COUNTERS))?, bytes(NOTES_AT, head[1] as usize)?))
    }
}
