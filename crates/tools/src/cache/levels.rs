//! The simulated caches: least recently used lines go, and a write that misses brings its line in.
//!
//! Nearly every access hits the first level, so a hit takes no search and no reordering. A table of hints says where
//! a line was last found, and each way keeps the time of its last use.

use super::shape::{MOST_FIRST_LINES, Shape, Shapes};

const SLOTS: usize = 2 * MOST_FIRST_LINES as usize;
/// Sets the instruction cache's tags apart. It is above every address.
const CODE: u64 = 1 << 50;

#[derive(Clone, Copy)]
struct Sets {
    count: u64,
    ways: usize,
    shift: u32,
}

impl Sets {
    fn new(shape: Shape) -> Self {
        Self { count: shape.lines() / shape.ways, ways: shape.ways as usize, shift: shape.line.ilog2() }
    }

    /// The first way of a line's set.
    #[inline]
    fn place(&self, line: u64) -> usize {
        let set = if self.count & (self.count - 1) == 0 { line & (self.count - 1) } else { line % self.count };
        set as usize * self.ways
    }
}

/// Both first-level caches: the ways for data, then those for instructions.
pub struct FirstLevel {
    hints: [u16; SLOTS],
    tags: [u64; SLOTS],
    used: [u64; SLOTS],
}

impl FirstLevel {
    /// Uses the line if both tags are its own and the hint is right.
    #[inline(always)]
    pub fn hits(&mut self, first_tag: u64, last_tag: u64, now: u64) -> bool {
        let way = usize::from(self.hints[usize::from(first_tag as u16)]);
        let hits = self.tags[way] == last_tag && first_tag == last_tag;
        if hits {
            self.used[way] = now;
        }
        hits
    }
}

pub struct Levels {
    pub first: Box<FirstLevel>,
    /// Counts accesses.
    pub now: u64,
    /// For data, and for instructions.
    first_sets: [Sets; 2],
    last_sets: Sets,
    /// Each set's lines, the most recent first. They are inverted, so that untouched memory holds none.
    last: Vec<u64>,
    /// Of a longer access only this much is simulated, so that it touches at most two lines.
    longest: u64,
}

impl Levels {
    pub fn new(Shapes { i1, d1, ll }: Shapes) -> Self {
        Self {
            first: Box::new(FirstLevel { hints: [0; SLOTS], tags: [u64::MAX; SLOTS], used: [0; SLOTS] }),
            now: 0,
            first_sets: [d1, i1].map(Sets::new),
            last_sets: Sets::new(ll),
            last: vec![0; ll.lines() as usize],
            longest: i1.line.min(d1.line).min(ll.line),
        }
    }

    /// A data address shifted right by this is its tag.
    pub fn shift(&self) -> u32 {
        self.first_sets[0].shift
    }

    pub fn code_line(&self, address: u64) -> u64 {
        address >> self.first_sets[1].shift
    }

    /// The address that has the tag of this code, if it is shifted as data is.
    pub fn code_as_data(&self, address: u64) -> u64 {
        (self.code_line(address) | CODE) << self.shift()
    }

    /// From an access's first byte to its last.
    pub fn extent(&self, bytes: u32) -> u64 {
        u64::from(bytes).clamp(1, self.longest) - 1
    }

    /// Whether an access hits the first level. One to two lines misses if either does.
    #[inline]
    pub fn hits_first(&mut self, is_code: bool, address: u64, extent: u64) -> bool {
        let shift = self.first_sets[usize::from(is_code)].shift;
        let (line, next) = (address >> shift, address.wrapping_add(extent) >> shift);
        self.use_first(is_code, line) & (line == next || self.use_first(is_code, next))
    }

    /// The same for the last level.
    #[inline]
    pub fn hits_last(&mut self, address: u64, extent: u64) -> bool {
        let (line, next) = (address >> self.last_sets.shift, address.wrapping_add(extent) >> self.last_sets.shift);
        self.use_last(line) & (line == next || self.use_last(next))
    }

    /// Reads the last level's sets for these addresses, so that the real caches fetch them all at once.
    pub fn warm(&self, addresses: impl Iterator<Item = u64>) {
        let sets = self.last_sets;
        let places = addresses.map(|address| sets.place(address >> sets.shift));
        std::hint::black_box(places.fold(0, |all, place| all ^ self.last[place]));
    }

    #[inline]
    fn use_first(&mut self, is_code: bool, line: u64) -> bool {
        self.now += 1;
        let tag = if is_code { line | CODE } else { line };
        let first = &mut *self.first;
        if first.hits(tag, tag, self.now) {
            return true;
        }
        let sets = self.first_sets[usize::from(is_code)];
        let start = sets.place(line) + if is_code { SLOTS / 2 } else { 0 };
        let set = start..start + sets.ways;
        // The least of these keys is the line's own way, or else the oldest. No branch depends on the data.
        let ways = first.tags[set.clone()].iter().zip(&first.used[set]).zip(0..);
        let key = |((&held, &used), way): ((&u64, &u64), u64)| (u64::from(held != tag) * (used + 1)) << 10 | way;
        let least = ways.map(key).fold(u64::MAX, u64::min);
        let way = start + (least & 1023) as usize;
        (first.hints[usize::from(tag as u16)], first.tags[way], first.used[way]) = (way as u16, tag, self.now);
        least >> 10 == 0
    }

    #[inline]
    fn use_last(&mut self, line: u64) -> bool {
        let mut moved = !line;
        for way in &mut self.last[self.last_sets.place(line)..][..self.last_sets.ways] {
            moved = std::mem::replace(way, moved);
            if moved == !line {
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lines in the order of their last use.
    struct Plain(Shape, Vec<u64>);

    impl Plain {
        fn access(&mut self, address: u64, extent: u64) -> bool {
            let Self(shape, order) = self;
            let sets = shape.lines() / shape.ways;
            let mut hits = true;
            for line in address / shape.line..=(address + extent) / shape.line {
                let set = order.iter().rev().filter(|&other| other % sets == line % sets);
                hits &= set.take(shape.ways as usize).any(|&other| other == line);
                order.retain(|&other| other != line);
                order.push(line);
            }
            hits
        }
    }

    #[test]
    fn agrees_with_lists_of_lines() {
        let mut random = fastrand::Rng::with_seed(3);
        for shapes in [["512,2,64", "768,4,32", "3072,3,128"], ["64,1,16", "512,8,64", "2048,4,64"]] {
            let [i1, d1, ll] = shapes.map(|shape| shape.parse().unwrap());
            let mut levels = Levels::new(Shapes { i1, d1, ll });
            let [mut code, mut data, mut last] = [i1, d1, ll].map(|shape| Plain(shape, Vec::new()));
            for _ in 0..20_000 {
                // Lines that are 4 MiB apart share a hint.
                let (is_code, address) = (random.bool(), random.u64(..1500) + (random.u64(..3) << 22));
                let extent = levels.extent(random.u32(..40));
                let first = if is_code { &mut code } else { &mut data };
                assert_eq!(levels.hits_first(is_code, address, extent), first.access(address, extent));
                assert_eq!(levels.hits_last(address, extent), last.access(address, extent));
            }
        }
    }
}
