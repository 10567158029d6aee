//! Asks the kernel which pages the program has touched.
//!
//! `mincore` would not do, as it takes a page in swap for one that was never there.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::layout::{PAGE, page_down};
use crate::memory::{Backing, Regions};

const PAGES_AT_ONCE: u64 = 1 << 13;
/// Bits of an entry of `pagemap`.
const PRESENT_OR_SWAPPED: u64 = 3 << 62;

/// The parts of the range that may hold anything but zeros. `None` if the kernel does not say.
pub fn touched(regions: &Regions, range: &Range<u64>) -> Option<Vec<Range<u64>>> {
    let page_map = File::open("/proc/thread-self/pagemap").ok()?;
    let (mut parts, mut entries) = (Vec::<Range<u64>>::new(), Vec::new());
    for region in regions.within(range) {
        // A file's pages, and those shared with another process, have contents before they are touched.
        if region.backing != Backing::Fresh {
            parts.push(region.range());
            continue;
        }
        for start in (page_down(region.start)..region.end).step_by((PAGES_AT_ONCE * PAGE) as usize) {
            entries.resize((region.end - start).div_ceil(PAGE).min(PAGES_AT_ONCE) as usize, [0; 8]);
            page_map.read_exact_at(entries.as_flattened_mut(), start / PAGE * 8).ok()?;
            let pages = (start..).step_by(PAGE as usize).zip(&entries);
            for (page, _) in pages.filter(|(_, entry)| u64::from_le_bytes(**entry) & PRESENT_OR_SWAPPED != 0) {
                let part = page.max(region.start)..region.end.min(page + PAGE);
                match parts.last_mut() {
                    Some(last) if last.end == part.start => last.end = part.end,
                    _ => parts.push(part),
                }
            }
        }
    }
    Some(parts)
}
