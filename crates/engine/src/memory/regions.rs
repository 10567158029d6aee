//! The program's view of its address space: sorted, disjoint regions.

use std::ops::Range;

use probity_model::GuestAddress;

/// What really lies behind a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// Nothing: the program only reserved the addresses.
    Hollow,
    /// A large mapping that has not been written, and so does not count against the memory limit yet.
    Lazy,
    /// Memory mapped since the snapshot. Restoring unmaps it.
    Fresh,
    /// A file mapped since the snapshot. Restoring unmaps it.
    File,
    /// Memory that is no file's, and that other processes may write. Only the open layer has it.
    Shared,
    /// Memory of the snapshot. It is never really unmapped, and its writes are tracked.
    Snapshot,
}

#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub protection: i32,
    pub backing: Backing,
    /// Holds a file's bytes, so code in it is the same in every run.
    pub from_file: bool,
}

impl Region {
    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }

    pub fn allows(&self, access: i32) -> bool {
        // On x86-64 every accessible page can be read.
        if access == libc::PROT_READ { self.protection != 0 } else { self.protection & access != 0 }
    }

    /// Whether code in it stays the same, so that its translations need no check.
    pub fn is_fixed_code(&self) -> bool {
        self.from_file && self.protection & (libc::PROT_EXEC | libc::PROT_WRITE) == libc::PROT_EXEC
    }

    /// The real protection: never executable, and not writable while a first write must be noticed.
    pub fn host_protection(&self) -> i32 {
        match self.backing {
            _ if self.protection == 0 => libc::PROT_NONE,
            Backing::Fresh | Backing::File => libc::PROT_READ | self.protection & libc::PROT_WRITE,
            _ => libc::PROT_READ,
        }
    }
}

#[derive(Default)]
pub struct Regions(pub Vec<Region>);

impl Regions {
    fn first_ending_after(&self, address: u64) -> usize {
        self.0.partition_point(|region| region.end <= address)
    }

    pub fn find(&self, address: u64) -> Option<&Region> {
        self.0.get(self.first_ending_after(address)).filter(|region| region.start <= address)
    }

    /// The regions that meet the range, cut to it.
    pub fn within(&self, range: &Range<u64>) -> impl Iterator<Item = Region> + use<'_> {
        let Range { start, end } = *range;
        let meeting = self.0[self.first_ending_after(start)..].iter().take_while(move |region| region.start < end);
        meeting.map(move |region| Region { start: region.start.max(start), end: region.end.min(end), ..*region })
    }

    /// How far from the range's start, without a gap, the regions are accepted.
    pub fn reach(&self, range: &Range<u64>, accept: impl Fn(&Region) -> bool) -> u64 {
        let mut reached = range.start;
        for region in self.within(range) {
            if region.start != reached || !accept(&region) {
                break;
            }
            reached = region.end;
        }
        reached
    }

    pub fn is_fixed_code(&self, address: u64) -> bool {
        self.find(address).is_some_and(Region::is_fixed_code)
    }

    /// Up to `most` bytes of executable memory.
    pub fn code(&self, address: u64, most: usize) -> &[u8] {
        let end = self.reach(&(address..address.saturating_add(most as u64)), |region| region.allows(libc::PROT_EXEC));
        if end == address {
            return &[];
        }
        // SAFETY: executable regions are really readable, and none is unmapped while `self` is borrowed.
        unsafe { std::slice::from_raw_parts(address as *const u8, (end - address) as usize) }
    }

    /// What is writable, and the readable anonymous memory that may have been.
    pub fn data(&self) -> Vec<Range<GuestAddress>> {
        let was_written = |region: &Region| {
            !region.from_file && matches!(region.backing, Backing::Fresh | Backing::Shared | Backing::Snapshot)
        };
        let data =
            self.0.iter().filter(|it| it.allows(libc::PROT_WRITE) || it.allows(libc::PROT_READ) && was_written(it));
        data.map(|region| GuestAddress(region.start)..GuestAddress(region.end)).collect()
    }

    /// The parts of the range that no region holds.
    pub fn gaps(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        let mut start = range.start;
        for region in self.within(range) {
            gaps.push(start..region.start);
            start = region.end;
        }
        gaps.push(start..range.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    fn split_at(&mut self, address: u64) -> usize {
        let index = self.first_ending_after(address);
        match self.0.get(index).copied() {
            Some(region) if region.start < address => {
                self.0[index].end = address;
                self.0.insert(index + 1, Region { start: address, ..region });
                index + 1
            }
            _ => index,
        }
    }

    pub fn remove(&mut self, range: &Range<u64>) -> usize {
        let (first, past) = (self.split_at(range.start), self.split_at(range.end));
        self.0.drain(first..past);
        first
    }

    /// Replaces whatever was there.
    pub fn insert(&mut self, region: Region) {
        let index = self.remove(&region.range());
        let traits = |region: &Region| (region.protection, region.backing, region.from_file);
        match index.checked_sub(1).map(|before| &mut self.0[before]) {
            Some(before) if before.end == region.start && traits(before) == traits(&region) => before.end = region.end,
            _ => self.0.insert(index, region),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_page_table() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut regions, mut table) = (Regions::default(), [None; 64]);
        for _ in 0..2000 {
            let start = random.u64(0..63);
            let end = random.u64(start + 1..=64);
            let protection = random.bool().then(|| random.i32(0..3));
            match protection {
                Some(protection) => {
                    regions.insert(Region { start, end, protection, backing: Backing::Fresh, from_file: false });
                }
                None => drop(regions.remove(&(start..end))),
            }
            table[start as usize..end as usize].fill(protection);
            let gaps = regions.gaps(&(0..64));
            for (page, expected) in (0..).zip(table) {
                assert_eq!(regions.find(page).map(|region| region.protection), expected);
                assert_eq!(gaps.iter().any(|gap| gap.contains(&page)), expected.is_none());
            }
        }
    }
}
