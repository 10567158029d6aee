//! Memory that a worker shares with the supervisor. It costs no system call to use, and it outlives the worker, so
//! the supervisor can tell what a dead one was running.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use memmap2::MmapRaw;
use probity_model::Case;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::protocol::Activity;

/// Room for the running case. Only the pages that a case touches take memory.
const CASE_ROOM: usize = 64 << 20;

/// A number that one side writes and the other reads.
#[repr(transparent)]
pub struct Cell(AtomicU64);

impl Cell {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Not an atomic addition, which a single writer does not need.
    pub fn add(&self, more: u64) {
        self.set(self.get().wrapping_add(more));
    }
}

/// Totals of a search.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub runs: u64,
    pub paths: u64,
    /// In fuel.
    pub cost: u64,
    /// Probes that were reached.
    pub covered: u64,
}

impl Counts {
    /// The totals of two searches that share their finds.
    pub fn plus(self, other: Self) -> Self {
        Self {
            runs: self.runs.saturating_add(other.runs),
            paths: self.paths.saturating_add(other.paths),
            cost: self.cost.saturating_add(other.cost),
            covered: self.covered.max(other.covered),
        }
    }

    /// Fuel enough to see where a hang loops: far more than a usual run takes, and at most `limit`.
    pub fn patience(&self, limit: u64) -> u64 {
        (self.cost / self.runs.max(1)).saturating_mul(16).max(16_000_000).min(limit)
    }
}

#[repr(C)]
pub struct Header {
    /// How many orders the supervisor has sent.
    pub orders: Cell,
    /// Not zero when the supervisor wants the worker to stop shrinking.
    pub hurry: Cell,
    /// Grows as long as the worker gets on.
    pub beats: Cell,
    runs: Cell,
    paths: Cell,
    cost: Cell,
    covered: Cell,
    activity: Cell,
    input_length: Cell,
    case_length: Cell,
}

pub struct Board(MmapRaw);

impl Board {
    /// A new board, and the file by which a worker opens it.
    pub fn create() -> io::Result<(Self, File)> {
        let file = File::from(memfd_create("probity-board", MemfdFlags::CLOEXEC)?);
        file.set_len((size_of::<Header>() + CASE_ROOM) as u64)?;
        Ok((Self::open(&file)?, file))
    }

    pub fn open(file: &File) -> io::Result<Self> {
        let map = MmapRaw::map_raw(file)?;
        if map.len() != size_of::<Header>() + CASE_ROOM {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(Self(map))
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned, long enough and lives as long as `self`. A header holds only atomics,
        // for which any bits are valid and which another process may change.
        unsafe { &*self.0.as_ptr().cast() }
    }

    fn room(&self) -> &[AtomicU8] {
        // SAFETY: as in `header`; `open` checked that this much follows it.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().add(size_of::<Header>()).cast(), CASE_ROOM) }
    }

    pub fn counts(&self) -> Counts {
        let Header { runs, paths, cost, covered, .. } = self.header();
        Counts { runs: runs.get(), paths: paths.get(), cost: cost.get(), covered: covered.get() }
    }

    pub fn set_counts(&self, counts: Counts) {
        let header = self.header();
        header.runs.set(counts.runs);
        header.paths.set(counts.paths);
        header.cost.set(counts.cost);
        header.covered.set(counts.covered);
    }

    /// Notes the case that is about to run. Only the worker calls this.
    pub fn post(&self, activity: Activity, case: &Case) {
        let header = self.header();
        header.beats.add(1);
        header.activity.set(0);
        if case.size() > CASE_ROOM {
            return;
        }
        let mut length = 0;
        let mut put = |bytes: &[u8]| {
            let to = &self.room()[length..length + bytes.len()];
            // SAFETY: `to` is as long as `bytes` and may be changed through a shared reference. The worker has one
            // thread, and the supervisor reads here only once the worker is dead.
            unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), to.as_ptr().cast_mut().cast(), bytes.len()) };
            length += bytes.len();
        };
        put(&case.input);
        for arg in &case.args {
            put(arg);
            put(&[0]);
        }
        header.input_length.set(case.input.len() as u64);
        header.case_length.set(length as u64);
        header.activity.set(activity as u64);
    }

    /// What a dead worker posted last, unless a wild write has spoilt it.
    pub fn last_posted(&self) -> Option<(Activity, Case)> {
        let header = self.header();
        let activity = [Activity::Run, Activity::Trace].into_iter().find(|&a| a as u64 == header.activity.get())?;
        let posted = self.room().get(..header.case_length.get() as usize)?;
        let bytes: Vec<u8> = posted.iter().map(|byte| byte.load(Relaxed)).collect();
        let (input, args) = bytes.split_at_checked(header.input_length.get() as usize)?;
        let args = args.split_inclusive(|&byte| byte == 0).map(|arg| arg[..arg.len() - 1].to_vec()).collect();
        Some((activity, Case { input: input.to_vec(), args }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_case_outlives_the_side_that_posted_it() {
        let (supervisor, file) = Board::create().unwrap();
        assert_eq!(supervisor.last_posted(), None);
        let case = Case { input: b"a\0b".to_vec(), args: vec![b"-x".to_vec(), Vec::new()] };
        let worker = Board::open(&file).unwrap();
        worker.post(Activity::Run, &Case::from_input("a longer one"));
        worker.post(Activity::Trace, &case);
        drop(worker);
        assert_eq!(supervisor.last_posted(), Some((Activity::Trace, case)));

        supervisor.header().case_length.set(u64::MAX);
        assert_eq!(supervisor.last_posted(), None);
    }
}
