//! The two first-level caches.
//!
//! Whether a record hits cannot be predicted, so a batch goes through three loops that have no branch on that:
//!
//! 1. Each record becomes a *key*, which names its line. The key's low bits are its *slot*: its set, and then a bit
//!    that is set for data.
//! 2. Each key is moved to the front of its set, and marked if it missed.
//! 3. The marks become a list.

use std::num::NonZeroU64;

use super::recency::{LANES, MOST_LINES, Sets, promote, promote_in_vectors};
use super::shape::{Shape, Shapes};
use super::words::{Record, Word};

/// The most records that go through the loops together.
pub const BATCH: usize = 512;
/// Marks the key of a repeat, or of an access that touches two lines.
const UNUSUAL: u64 = 1 << 63;

/// How lines become keys.
#[derive(Clone, Copy)]
struct Keys {
    data_shift: u32,
    data_sets: NonZeroU64,
    /// One less than the slots, which are a power of two.
    slot_mask: u16,
}

impl Keys {
    /// For the line that is the nth of its set.
    #[inline(always)]
    fn join(self, nth: u64, set: u64) -> u64 {
        nth.wrapping_mul(u64::from(self.slot_mask) + 1) + 2 * set
    }

    /// Whether the data's sets take every other slot, so that [`Self::of_data`] need not divide.
    fn are_dense(self) -> bool {
        2 * self.data_sets.get() == u64::from(self.slot_mask) + 1
    }

    #[inline(always)]
    fn of_data(self, address: u64, are_dense: bool) -> u64 {
        let line = address >> self.data_shift;
        1 | if are_dense { 2 * line } else { self.join(line / self.data_sets, line % self.data_sets) }
    }

    #[inline(always)]
    fn of_record(self, [word, address]: Record, are_dense: bool) -> u64 {
        let changed = address.wrapping_add(Word(word).extent()) ^ address;
        let unusual = changed << (63 - self.data_shift) | u64::from(Word(word).is_repeat()) << 63;
        if Word(word).is_fetch() { address } else { self.of_data(address, are_dense) | unusual & UNUSUAL }
    }

    #[inline(always)]
    fn of_both_ends(self, [word, address]: Record) -> [u64; 2] {
        [0, Word(word).extent()].map(|offset| self.of_data(address.wrapping_add(offset), self.are_dense()))
    }

    #[inline(always)]
    fn slot(self, key: u64) -> usize {
        usize::from(key as u16 & self.slot_mask)
    }
}

/// What the loops pass on.
struct Batch {
    keys: [u64; BATCH],
    /// 1 for each miss.
    marks: [u8; BATCH + 8],
    misses: [u16; BATCH + 8],
}

pub struct FirstLevel {
    keys: Keys,
    code: Shape,
    /// Of instructions, and of data.
    ways: [usize; 2],
    /// By slot. Both caches' sets are as long as the longer needs.
    sets: Sets,
    batch: Box<Batch>,
}

impl FirstLevel {
    pub fn new(Shapes { i1, d1, .. }: Shapes) -> Self {
        let slots = 2 * i1.sets().max(d1.sets()).get().next_power_of_two();
        Self {
            keys: Keys { data_shift: d1.line.ilog2(), data_sets: d1.sets(), slot_mask: (slots - 1) as u16 },
            code: i1,
            ways: [i1.ways as usize, d1.ways as usize],
            sets: Sets::new(slots as usize, (i1.ways.max(d1.ways) as usize).next_multiple_of(LANES).max(2 * LANES)),
            batch: Box::new(Batch { keys: [0; BATCH], marks: [0; BATCH + 8], misses: [0; BATCH + 8] }),
        }
    }

    /// The key of the line of code with this address.
    pub fn code_key(&self, address: u64) -> u64 {
        let line = address / self.code.line;
        self.keys.join(line / self.code.sets() + 1, line % self.code.sets())
    }

    /// Simulates a batch of records, or those before a repeat. Gives how many, and the indices of the misses.
    #[allow(unsafe_code)]
    pub fn simulate(&mut self, records: &[Record]) -> (usize, &[u16]) {
        let records = &records[..records.len().min(BATCH)];
        let done = if self.sets.length <= MOST_LINES && is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            unsafe { self.run_in_vectors(records) }
        } else {
            let length = self.sets.length;
            self.run(records, |sets, slot, key| promote(&mut sets[slot * length..][..length], key))
        };
        (done, self.batch.list_misses(done))
    }

    #[target_feature(enable = "avx2")]
    fn run_in_vectors(&mut self, records: &[Record]) -> usize {
        match self.sets.length / LANES {
            2 => self.run_with::<2>(records),
            3 => self.run_with::<3>(records),
            _ => self.run_with::<4>(records),
        }
    }

    #[target_feature(enable = "avx2")]
    fn run_with<const VECTORS: usize>(&mut self, records: &[Record]) -> usize {
        self.run(records, |sets, slot, key| {
            promote_in_vectors::<VECTORS>(&mut sets.as_chunks_mut().0.as_chunks_mut().0[slot], key)
        })
    }

    /// Marks the misses, and gives how many records it did.
    #[inline(always)]
    fn run(&mut self, records: &[Record], promote: impl Fn(&mut [u64], usize, u64) -> usize) -> usize {
        let (keys, batch) = (self.keys, &mut *self.batch);
        let pairs = batch.keys.iter_mut().zip(records);
        if keys.are_dense() {
            pairs.for_each(|(key, &record)| *key = keys.of_record(record, true));
        } else {
            pairs.for_each(|(key, &record)| *key = keys.of_record(record, false));
        }

        let (sets, ways) = (self.sets.all(), self.ways);
        for (index, ((&key, mark), record)) in batch.keys.iter().zip(&mut batch.marks).zip(records).enumerate() {
            *mark = u8::from(if key & UNUSUAL == 0 {
                promote(sets, keys.slot(key), key) >= ways[key as usize % 2]
            } else if Word(record[0]).is_repeat() {
                return index;
            } else {
                let [first, last] = keys.of_both_ends(*record);
                promote(sets, keys.slot(first), first).max(promote(sets, keys.slot(last), last)) >= ways[1]
            });
        }
        records.len()
    }
}

/// For each byte, the places of its set bits, and how many they are.
static SET_BITS: ([[u16; 8]; 256], [u8; 256]) = {
    let (mut places, mut counts, mut cell) = ([[0; 8]; 256], [0; 256], 0);
    while cell < 256 * 8 {
        let (byte, bit) = (cell / 8, cell % 8);
        if byte >> bit & 1 != 0 {
            places[byte][counts[byte] as usize] = bit as u16;
            counts[byte] += 1;
        }
        cell += 1;
    }
    (places, counts)
};

impl Batch {
    /// The indices of the misses among so many records, found eight at a time.
    fn list_misses(&mut self, records: usize) -> &[u16] {
        /// Multiplying by this gathers the lowest bit of each byte in the top byte.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        self.marks[records..][..8].fill(0);
        let (mut count, mut firsts) = (0, [0; 8]);
        for &group in &self.marks.as_chunks().0[..records.div_ceil(8)] {
            let bits = (u64::from_le_bytes(group).wrapping_mul(GATHER) >> 56) as usize;
            let indices: [u16; 8] = std::array::from_fn(|lane| SET_BITS.0[bits][lane] + firsts[lane]);
            self.misses[count % BATCH..][..8].copy_from_slice(&indices);
            (count, firsts) = (count + usize::from(SET_BITS.1[bits]), firsts.map(|first| first + 8));
        }
        &self.misses[..count]
    }
}
