//! The snapshot's pages that runs write to.
//!
//! A write fault costs as much as a hundred page copies. So a page faults once, and is then left writable and
//! copied back after every run until its lease ends. A page that faults again soon gets twice the lease.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::layout::PAGE;

const FIRST_LEASE: u64 = 64;
const LONGEST_LEASE: u64 = 2048;
const RUNS_BETWEEN_SWEEPS: u64 = 32;

type Page = [u8; PAGE as usize];

struct HotPage {
    address: u64,
    /// `None` stands for zeros.
    original: Option<Box<Page>>,
    expires: u64,
}

#[derive(Clone, Copy, Default)]
struct History {
    hot: bool,
    /// The snapshot is known to hold only zeros here.
    blank: bool,
    lease: u64,
    cooled_at: u64,
}

#[derive(Default)]
pub struct DirtyPages {
    hot: Vec<HotPage>,
    history: FxHashMap<u64, History>,
    runs: u64,
    sweep_due: bool,
}

impl DirtyPages {
    pub fn is_hot(&self, page: u64) -> bool {
        self.history.get(&page).is_some_and(|history| history.hot)
    }

    /// Whether a page of the snapshot holds only zeros now. One that no run writes is read only once.
    ///
    /// # Safety
    /// The page must be readable.
    pub unsafe fn is_blank(&mut self, address: u64) -> bool {
        // SAFETY: the caller promises a readable page.
        let is_blank = || unsafe { *(address as *const Page) == [0; PAGE as usize] };
        let history = self.history.entry(address).or_default();
        if history.hot {
            return is_blank();
        }
        history.blank = history.blank || is_blank();
        history.blank
    }

    pub fn bytes(&self) -> u64 {
        self.hot.len() as u64 * PAGE
    }

    /// Saves a page before its first write. A page of a `bulk` write is not expected to be written again.
    ///
    /// # Safety
    /// The page must be readable.
    pub unsafe fn save(&mut self, address: u64, bulk: bool) {
        let history = self.history.entry(address).or_default();
        if history.hot {
            return;
        }
        let soon = self.runs - history.cooled_at < FIRST_LEASE;
        history.lease = if soon { (history.lease * 2).clamp(FIRST_LEASE, LONGEST_LEASE) } else { FIRST_LEASE };
        history.hot = true;
        self.sweep_due |= bulk;
        // SAFETY: the caller promises a readable page.
        let page = unsafe { &*(address as *const Page) };
        let original = (*page != [0; PAGE as usize]).then(|| Box::new(*page));
        self.hot.push(HotPage { address, original, expires: if bulk { 0 } else { self.runs + history.lease } });
    }

    /// Ends the leases of the pages in the range, and gives those pages.
    pub fn expire(&mut self, range: &Range<u64>) -> Vec<u64> {
        self.sweep_due = true;
        let inside = self.hot.iter_mut().filter(|page| range.contains(&page.address));
        inside
            .map(|page| {
                page.expires = 0;
                page.address
            })
            .collect()
    }

    /// Copies every hot page back, and gives the ranges that must be write-protected again.
    ///
    /// # Safety
    /// Every hot page must be writable.
    pub unsafe fn restore(&mut self) -> Vec<Range<u64>> {
        for page in &self.hot {
            // SAFETY: the caller promises a writable page, and no reference to the program's memory is live.
            let target = unsafe { &mut *(page.address as *mut Page) };
            match &page.original {
                Some(original) => target.copy_from_slice(&original[..]),
                None => target.fill(0),
            }
        }
        self.runs += 1;
        if std::mem::take(&mut self.sweep_due) || self.runs.is_multiple_of(RUNS_BETWEEN_SWEEPS) {
            self.sweep()
        } else {
            Vec::new()
        }
    }

    fn sweep(&mut self) -> Vec<Range<u64>> {
        self.hot.sort_unstable_by_key(|page| page.address);
        let mut cooled: Vec<Range<u64>> = Vec::new();
        for page in self.hot.extract_if(.., |page| page.expires <= self.runs) {
            let history = self.history.entry(page.address).or_default();
            (history.hot, history.cooled_at) = (false, self.runs);
            match cooled.last_mut() {
                Some(last) if last.end == page.address => last.end += PAGE,
                _ => cooled.push(page.address..page.address + PAGE),
            }
        }
        if self.history.len() > 4 * self.hot.len() + 65536 {
            self.history.retain(|_, history| history.hot);
        }
        cooled
    }
}
