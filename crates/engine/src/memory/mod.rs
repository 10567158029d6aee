//! The program's memory: checked access, mapping, the limit, and the snapshot.
//!
//! The program's addresses are the host's, so translated code needs no checks. What the program believes is in
//! [`Regions`]; the real protection is stricter wherever a first write must be noticed.

mod dirty;
mod regions;

use std::fs::File;
use std::ops::Range;

use libc::{PROT_READ, PROT_WRITE};
use probity_model::GuestAddress;

use crate::host;
use crate::layout::{self, PAGE, page_down, page_up};
use dirty::DirtyPages;
pub use regions::{Backing, Region, Regions};

/// A larger mapping counts against the limit only as it is written, this much at a time.
const LAZY_CHUNK: u64 = 1 << 20;
/// Well below the kernel's own limit on mappings.
const MOST_REGIONS: usize = 8192;
/// The most pages that one fault opens, when the program writes page after page.
const LONGEST_STREAK: u64 = 256;

/// The program could not make this access: it would fault at the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadAccess(pub GuestAddress);

/// Where a new mapping's bytes come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Zeros,
    Bytes(&'a [u8]),
    File(&'a File, u64),
}

#[derive(Default)]
pub struct Memory {
    regions: Regions,
    snapshot: Regions,
    changed: bool,
    dirty: DirtyPages,
    /// Parts of the snapshot whose real protection this run changed.
    reprotected: Vec<Range<u64>>,
    /// The pages that the last write fault opened.
    streak: Range<u64>,
    limit: u64,
    /// The run needs more than the limit, or than the host can give. It must end.
    pub exhausted: bool,
    /// Code that was taken never to change may have changed.
    pub code_changed: bool,
}

impl Memory {
    pub fn new(limit: u64) -> Self {
        let mut memory = Self::default();
        memory.limit = limit;
        memory
    }

    pub fn regions(&self) -> &Regions {
        &self.regions
    }

    fn check(&self, address: u64, length: usize, access: i32) -> Result<Range<u64>, BadAccess> {
        let range = address..address.checked_add(length as u64).ok_or(BadAccess(GuestAddress(address)))?;
        let reached = self.regions.reach(&range, |region| region.allows(access));
        if reached >= range.end { Ok(range) } else { Err(BadAccess(GuestAddress(reached))) }
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<&[u8], BadAccess> {
        if length == 0 {
            return Ok(&[]);
        }
        self.check(address, length, PROT_READ)?;
        // SAFETY: the range is really readable, and the program cannot run while `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts(address as *const u8, length) })
    }

    pub fn bytes_mut(&mut self, address: u64, length: usize) -> Result<&mut [u8], BadAccess> {
        if length == 0 {
            return Ok(&mut []);
        }
        let range = self.check(address, length, PROT_WRITE)?;
        for page in (page_down(range.start)..range.end).step_by(PAGE as usize) {
            if !self.dirty.is_hot(page) || !self.reprotected.is_empty() {
                self.open_for_write(page);
            }
            if self.exhausted {
                return Err(BadAccess(GuestAddress(page)));
            }
        }
        // SAFETY: the range is really writable now, and the program cannot run while `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, length) })
    }

    /// As many of `most` bytes as can be read.
    pub fn available(&self, address: u64, most: usize) -> &[u8] {
        let range = address..address.saturating_add(most as u64);
        let reached = self.regions.reach(&range, |region| region.allows(PROT_READ));
        self.bytes(address, (reached - address) as usize).unwrap_or_default()
    }

    pub fn words<const N: usize>(&self, address: u64) -> Result<[u64; N], BadAccess> {
        let (words, _) = self.bytes(address, 8 * N)?.as_chunks();
        Ok(std::array::from_fn(|index| u64::from_le_bytes(words[index])))
    }

    pub fn int(&self, address: u64) -> Result<u32, BadAccess> {
        Ok(u32::from_le_bytes(self.bytes(address, 4)?.as_chunks().0[0]))
    }

    /// Makes a page that the program may write really writable. False if nothing held the write back.
    pub fn open_for_write(&mut self, address: u64) -> bool {
        let Some(&region) = self.regions.find(address).filter(|region| region.allows(PROT_WRITE)) else { return false };
        match region.backing {
            Backing::Lazy => {
                let start = address & !(LAZY_CHUNK - 1);
                let (start, end) = (start.max(region.start), (start + LAZY_CHUNK).min(region.end));
                let chunk = Region { start, end, backing: Backing::Fresh, ..region };
                self.exhausted |= host::protect(&chunk.range(), chunk.host_protection()).is_err();
                self.insert(chunk);
            }
            Backing::Snapshot => self.open_snapshot_pages(page_down(address), &region),
            Backing::Hollow | Backing::Fresh | Backing::File | Backing::Shared => return false,
        }
        true
    }

    fn open_snapshot_pages(&mut self, page: u64, region: &Region) {
        let longer = (2 * (self.streak.end - self.streak.start)).min(LONGEST_STREAK * PAGE);
        self.streak = if page == self.streak.end {
            page..(page + longer).min(region.end)
        } else if page + PAGE == self.streak.start {
            (page + PAGE).saturating_sub(longer).max(region.start)..page + PAGE
        } else {
            page..page + PAGE
        };
        let bulk = self.streak.end - self.streak.start >= 32 * PAGE;
        for page in self.streak.clone().step_by(PAGE as usize) {
            // SAFETY: the page is in a writable region, and those are really readable.
            unsafe { self.dirty.save(page, bulk) };
        }
        if host::protect(&self.streak, PROT_READ | PROT_WRITE).is_err() {
            self.exhausted = true;
            self.reprotected.push(self.streak.clone());
        }
        self.exhausted |= self.dirty.bytes() > self.limit.max(64 << 20);
    }

    fn insert(&mut self, region: Region) {
        self.changed = true;
        self.regions.insert(region);
        let fresh = self.regions.0.iter().filter(|region| region.backing == Backing::Fresh);
        let used: u64 = fresh.map(|region| region.end - region.start).sum();
        self.exhausted |= used > self.limit || self.regions.0.len() > MOST_REGIONS;
    }

    /// Whether nothing lies in the range, neither now nor in the snapshot.
    pub fn is_free(&self, range: &Range<u64>) -> bool {
        layout::is_for_guest(range) && self.regions.within(range).chain(self.snapshot.within(range)).next().is_none()
    }

    /// The highest free range of this size, as Linux would choose.
    pub fn find_free(&self, size: u64) -> Option<Range<u64>> {
        let mut gaps = self.regions.gaps(&layout::MAPPINGS).into_iter().rev();
        let fit = gaps.find_map(|gap| self.snapshot.gaps(&gap).into_iter().rfind(|gap| gap.end - gap.start >= size))?;
        Some(fit.end - size..fit.end)
    }

    /// Maps whole pages, replacing whatever was there. The range must be [`layout::is_for_guest`].
    pub fn map(&mut self, range: &Range<u64>, protection: i32, source: Source) {
        self.unmap(range);
        let kept: Vec<Region> = self.snapshot.within(range).filter(|old| old.backing == Backing::Snapshot).collect();
        let backing = match source {
            Source::Zeros if protection == 0 => Backing::Hollow,
            Source::Zeros if range.end - range.start > 2 * LAZY_CHUNK => Backing::Lazy,
            Source::File(..) => Backing::File,
            _ => Backing::Fresh,
        };
        for part in Regions(kept.clone()).gaps(range) {
            let from_file = backing == Backing::File;
            let region = Region { start: part.start, end: part.end, protection, backing, from_file };
            let mapped = match source {
                _ if backing == Backing::Hollow => Ok(()),
                Source::Zeros => host::map_zeros(&part, region.host_protection()),
                Source::Bytes(_) => host::map_zeros(&part, PROT_READ | PROT_WRITE),
                Source::File(file, offset) => {
                    host::map_file(&part, region.host_protection(), file, offset + (part.start - range.start))
                }
            };
            if mapped.is_err() {
                self.exhausted = true;
                return;
            }
            if let Source::Bytes(_) = source {
                self.fill(region, source, part.start - range.start);
            } else {
                self.insert(region);
            }
        }
        // The snapshot's pages must stay mapped, so they are overwritten instead.
        for old in kept {
            let region = Region { protection, from_file: false, ..old };
            self.apply_protection(Region { protection: PROT_READ | PROT_WRITE, ..region });
            self.zero(&old.range());
            self.fill(region, source, old.start - range.start);
        }
    }

    /// Copies the source into a zeroed, really writable region, and then gives that its protection.
    fn fill(&mut self, region: Region, source: Source, skip: u64) {
        self.insert(Region { protection: PROT_READ | PROT_WRITE, ..region });
        let size = (region.end - region.start) as usize;
        match source {
            Source::Zeros => {}
            Source::Bytes(bytes) => {
                let bytes = bytes.get(skip as usize..).unwrap_or_default();
                if let Ok(target) = self.bytes_mut(region.start, size.min(bytes.len())) {
                    target.copy_from_slice(&bytes[..target.len()]);
                }
            }
            Source::File(file, offset) => {
                let target = self.bytes_mut(region.start, size).unwrap_or_default();
                self.exhausted |= std::os::unix::fs::FileExt::read_at(file, target, offset + skip).is_err();
            }
        }
        self.apply_protection(region);
    }

    pub fn unmap(&mut self, range: &Range<u64>) {
        for region in self.regions.within(range) {
            if !matches!(region.backing, Backing::Snapshot | Backing::Hollow) {
                host::unmap(&region.range());
            }
        }
        self.changed = true;
        self.regions.remove(range);
    }

    /// False if part of the range is not mapped.
    pub fn protect(&mut self, range: &Range<u64>, protection: i32) -> bool {
        if self.regions.reach(range, |_| true) < range.end {
            return false;
        }
        for old in self.regions.within(range).collect::<Vec<_>>() {
            if old.backing == Backing::Hollow {
                self.map(&old.range(), protection, Source::Zeros);
            } else if old.protection != protection {
                let opens_code = old.is_fixed_code() && protection & PROT_WRITE != 0;
                self.code_changed |= opens_code;
                // Text relocations before the snapshot are the same for every run; later patches are not.
                let from_file = old.from_file && (!opens_code || self.snapshot.0.is_empty());
                self.apply_protection(Region { protection, from_file, ..old });
            }
        }
        true
    }

    fn apply_protection(&mut self, region: Region) {
        if region.backing == Backing::Snapshot {
            self.reprotected.push(region.range());
        }
        self.exhausted |= host::protect(&region.range(), region.host_protection()).is_err();
        self.insert(region);
    }

    /// Makes the writable, anonymous pages of the range read as zeros.
    pub fn zero(&mut self, range: &Range<u64>) {
        for region in self.regions.within(range).collect::<Vec<_>>() {
            match region.backing {
                Backing::Snapshot if region.allows(PROT_WRITE) && !region.from_file => {
                    for page in region.range().step_by(PAGE as usize) {
                        // SAFETY: the page is in a writable region, and those are really readable.
                        if !unsafe { self.dirty.is_blank(page) } {
                            self.bytes_mut(page, PAGE as usize).unwrap_or_default().fill(0);
                        }
                    }
                }
                Backing::Fresh | Backing::File => host::discard(&region.range()),
                _ => {}
            }
        }
    }

    /// Maps zeroed read-write pages over the bytes of the range.
    pub fn map_data(&mut self, range: &Range<u64>) {
        let pages = page_down(range.start)..page_up(range.end);
        if !pages.is_empty() {
            self.map(&pages, PROT_READ | PROT_WRITE, Source::Zeros);
        }
    }

    pub fn take_snapshot(&mut self) {
        for mut region in std::mem::take(&mut self.regions.0) {
            if region.backing != Backing::Hollow {
                region.backing = Backing::Snapshot;
                self.exhausted |= host::protect(&region.range(), region.host_protection()).is_err();
            }
            self.regions.insert(region);
        }
        self.snapshot.0.clone_from(&self.regions.0);
    }

    pub fn restore(&mut self) {
        if std::mem::take(&mut self.changed) {
            for region in &self.regions.0 {
                if !matches!(region.backing, Backing::Snapshot | Backing::Hollow) {
                    host::unmap(&region.range());
                }
            }
            self.regions.0.clone_from(&self.snapshot.0);
        }
        let mut failed = false;
        for range in &self.reprotected {
            for page in self.dirty.expire(range) {
                failed |= host::protect(&(page..page + PAGE), PROT_READ | PROT_WRITE).is_err();
            }
        }
        assert!(!failed, "the host refuses to make the snapshot's pages writable");
        // SAFETY: a hot page loses its write permission only within `reprotected`, which was just undone.
        let cooled = unsafe { self.dirty.restore() };
        for range in cooled.iter().chain(&self.reprotected) {
            for region in self.snapshot.within(range) {
                failed |= host::protect(&region.range(), region.host_protection()).is_err();
            }
        }
        assert!(!failed, "the host refuses to write-protect the snapshot's pages");
        self.reprotected.clear();
        self.streak = 0..0;
        self.exhausted = false;
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        for region in self.regions.0.iter().chain(&self.snapshot.0) {
            host::unmap(&region.range());
        }
    }
}
