//! The sets of a cache. Each lists its lines, the most recently used first, so a line misses if it is not among as
//! many of them as there are ways. 0 stands for no line.

use std::arch::x86_64::*;

/// So many lines make a vector.
pub const LANES: usize = 4;

/// Moves the line to the front. Gives where it was, or else the set's length.
#[inline(always)]
pub fn promote(set: &mut [u64], line: u64) -> usize {
    let mut moved = line;
    for (place, held) in set.iter_mut().enumerate() {
        moved = std::mem::replace(held, moved);
        if moved == line {
            return place;
        }
    }
    set.len()
}

/// The same with no branch.
#[inline]
#[target_feature(enable = "avx2")]
pub fn promote_in_vectors<const VECTORS: usize>(set: &mut [[u64; LANES]; VECTORS], line: u64) -> usize {
    let line = _mm256_set1_epi64x(line as i64);
    let old = set.map(bytemuck::must_cast::<_, __m256i>);
    let mut found = 1_u32 << (LANES * VECTORS);
    for (index, &lines) in old.iter().enumerate() {
        found |= (_mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpeq_epi64(lines, line))) as u32) << (LANES * index);
    }
    let place = found.trailing_zeros() as usize;
    let (mut before, stay) = (line, &STAYS[place.min(MOST_LINES)]);
    for (index, &lines) in old.iter().enumerate() {
        let turned = _mm256_permute4x64_epi64::<0b10_01_00_11>(lines);
        let moved = _mm256_blend_epi32::<0b11>(turned, before);
        set[index] = bytemuck::must_cast(_mm256_blendv_epi8(moved, lines, bytemuck::must_cast(stay[index])));
        before = turned;
    }
    place
}

/// The longest set that [`promote_in_vectors`] takes.
pub const MOST_LINES: usize = 16;

/// For each place, all ones for the lines behind it.
static STAYS: [[[u64; LANES]; MOST_LINES / LANES]; MOST_LINES + 1] = {
    let mut stays = [[[0; LANES]; MOST_LINES / LANES]; MOST_LINES + 1];
    let mut cell = 0;
    while cell < MOST_LINES * MOST_LINES {
        let (place, other) = (cell / MOST_LINES, cell % MOST_LINES);
        stays[place][other / LANES][other % LANES] = if other > place { u64::MAX } else { 0 };
        cell += 1;
    }
    stays
};

/// Sets of one length, the first at the start of a real cache line. Only those that are used take memory.
pub struct Sets {
    lines: Vec<u64>,
    start: usize,
    pub length: usize,
}

impl Sets {
    pub fn new(count: usize, length: usize) -> Self {
        let lines = vec![0; count * length + 8];
        Self { start: lines.as_ptr().addr().wrapping_neg() % 64 / 8, lines, length }
    }

    #[inline(always)]
    pub fn all(&mut self) -> &mut [u64] {
        &mut self.lines[self.start..]
    }

    #[inline(always)]
    pub fn set(&mut self, index: usize) -> &mut [u64] {
        &mut self.lines[self.start + index * self.length..][..self.length]
    }
}
