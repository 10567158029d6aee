//! Which bytes of the program's memory depend on input, and how.

use std::ops::Range;

use probity_solver::Expr;
use rustc_hash::FxHashMap;

use crate::inputs::Place;

const PAGE: u64 = 1024;

/// Pages are looked up only if their slot in a filter of this size is set.
const FILTER: usize = 4096;

/// Where a byte came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// Straight from the case. It gets a variable only when it is read.
    Case(Place),
    /// This byte of an expression, counted from the lowest.
    Part(Expr, u8),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cell {
    pub source: Source,
    /// What the byte was. Native code overwrites memory unseen, so a cell that disagrees with memory is stale.
    pub byte: u8,
}

struct Page {
    /// A bit for each cell that is in use.
    used: [u64; PAGE as usize / 64],
    cells: [Cell; PAGE as usize],
}

pub(crate) struct Shadow {
    pages: FxHashMap<u64, Box<Page>>,
    filter: Box<[bool; FILTER]>,
}

/// The range in pieces that each lie in one word of a page's bitmap: the page, the word, and the bits.
fn words(range: Range<u64>) -> impl Iterator<Item = (u64, usize, u64)> {
    let mut at = range.start;
    std::iter::from_fn(move || {
        let count = range.end.checked_sub(at).filter(|&left| left > 0)?.min(64 - at % 64);
        let piece = (at / PAGE, (at % PAGE / 64) as usize, u64::MAX >> (64 - count) << (at % 64));
        at += count;
        Some(piece)
    })
}

impl Shadow {
    pub fn new() -> Self {
        Self { pages: FxHashMap::default(), filter: Box::new([false; FILTER]) }
    }

    pub fn memory(&self) -> usize {
        self.pages.len() * size_of::<Page>()
    }

    #[inline]
    fn page(&self, number: u64) -> Option<&Page> {
        if self.filter[number as usize % FILTER] { self.pages.get(&number).map(|page| &**page) } else { None }
    }

    /// The parts of a range that have pages, in order, however large the range is.
    fn paged(&self, start: u64, length: u64) -> Vec<Range<u64>> {
        let end = start.saturating_add(length);
        let mut numbers: Vec<u64> = match length / PAGE < self.pages.len() as u64 {
            true => (start / PAGE..end.div_ceil(PAGE)).filter(|&number| self.page(number).is_some()).collect(),
            false => self.pages.keys().copied().collect(),
        };
        numbers.sort_unstable();
        numbers.iter().map(|number| start.max(number * PAGE)..end.min((number + 1) * PAGE)).collect()
    }

    /// Whether any byte of a range has a cell.
    #[inline]
    pub fn any(&self, start: u64, length: u64) -> bool {
        !self.is_surely_plain(start, length) && self.any_in_pages(start, length)
    }

    /// A quick test that settles most accesses.
    #[inline(always)]
    fn is_surely_plain(&self, start: u64, length: u64) -> bool {
        length <= PAGE - start % PAGE && !self.filter[(start / PAGE) as usize % FILTER]
    }

    fn any_in_pages(&self, start: u64, length: u64) -> bool {
        let used =
            |(number, word, bits): (u64, usize, u64)| self.page(number).is_some_and(|p| p.used[word] & bits != 0);
        match length <= 8 * PAGE {
            true => words(start..start.saturating_add(length)).any(used),
            false => self.paged(start, length).into_iter().flat_map(words).any(used),
        }
    }

    /// The source of a byte, if memory still holds what it was recorded with.
    pub fn get(&self, address: u64, byte: u8) -> Option<Source> {
        self.cell(address).filter(|cell| cell.byte == byte).map(|cell| cell.source)
    }

    fn cell(&self, address: u64) -> Option<Cell> {
        let (page, at) = (self.page(address / PAGE)?, (address % PAGE) as usize);
        (page.used[at / 64] >> (at % 64) & 1 == 1).then(|| page.cells[at])
    }

    pub fn set(&mut self, address: u64, cell: Cell) {
        let (number, at) = (address / PAGE, (address % PAGE) as usize);
        self.filter[number as usize % FILTER] = true;
        let page = self
            .pages
            .entry(number)
            .or_insert_with(|| Box::new(Page { used: [0; PAGE as usize / 64], cells: [cell; PAGE as usize] }));
        page.used[at / 64] |= 1 << (at % 64);
        page.cells[at] = cell;
    }

    #[inline]
    pub fn clear(&mut self, start: u64, length: u64) {
        if !self.is_surely_plain(start, length) {
            self.clear_in_pages(start, length);
        }
    }

    fn clear_in_pages(&mut self, start: u64, length: u64) {
        if length <= PAGE {
            self.clear_words(start..start.saturating_add(length));
        } else {
            self.paged(start, length).into_iter().for_each(|range| self.clear_words(range));
        }
    }

    #[inline]
    fn clear_words(&mut self, range: Range<u64>) {
        for (number, word, bits) in words(range) {
            if self.filter[number as usize % FILTER]
                && let Some(page) = self.pages.get_mut(&number)
            {
                page.used[word] &= !bits;
            }
        }
    }

    /// Copies cells as `memmove` does bytes. Gives how many there were.
    pub fn copy(&mut self, to: u64, from: u64, length: u64) -> usize {
        let mut cells = Vec::new();
        if self.any(from, length) {
            let addresses = self.paged(from, length).into_iter().flatten();
            cells.extend(addresses.filter_map(|address| Some((address - from, self.cell(address)?))));
        }
        self.clear(to, length);
        cells.iter().for_each(|&(offset, cell)| self.set(to.wrapping_add(offset), cell));
        cells.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_an_array_of_cells() {
        const SIZE: u64 = 20 * PAGE;
        let (mut shadow, mut model) = (Shadow::new(), vec![None; 2 * SIZE as usize]);
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..3000 {
            let (start, to, length) = (random.u64(..SIZE), random.u64(..SIZE), random.u64(..SIZE) >> random.u32(..14));
            let range = start as usize..(start + length) as usize;
            assert_eq!(shadow.any(start, length), model[range.clone()].iter().any(Option::is_some));
            assert_eq!(shadow.get(start, 7), model[start as usize]);
            assert_eq!(shadow.get(start, 8), None);
            match round % 8 {
                0 => {
                    shadow.clear(start, length);
                    model[range].fill(None);
                }
                1 => {
                    shadow.copy(to, start, length);
                    model.copy_within(range, to as usize);
                }
                _ => (start..start + length.min(99)).for_each(|address| {
                    let source = Source::Case(address as Place);
                    shadow.set(address, Cell { source, byte: 7 });
                    model[address as usize] = Some(source);
                }),
            }
        }
    }
}
